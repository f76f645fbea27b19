"""The text and notebook representations that all results share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from imgcompress.image.data import ImageData
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.results import FileSummary
from imgcompress.report.formatting import format_dimensions, format_ranks
from imgcompress.utils.units import format_bytes

if TYPE_CHECKING:
    from rich.console import RenderableType


class PlotContext(NamedTuple):
    """The input name, input image and options that the plots of a result require."""

    name: str
    image: ImageData
    options: EncodeOptions


class DisplayMixin:
    """Implements `__str__` as the table of the CLI, and `_repr_html_` as that table with the plot."""

    def _format_table(self) -> Iterable["RenderableType"]:
        raise NotImplementedError

    def __str__(self) -> str:
        from imgcompress.report.notebook import render_text

        return render_text(self._format_table())

    def _repr_html_(self) -> str:
        from imgcompress.report.notebook import render_html

        figure = self.plot() if hasattr(self, "plot") else None
        return render_html(self._format_table(), figure)


def format_file_summary(summary: FileSummary) -> str:
    """Return the dimensions, the method and the size of a .lrk file, for a `repr`."""
    dimensions = format_dimensions(summary.width, summary.height, summary.channels, summary.frames)
    encoding = summary.codec
    if summary.layout:
        encoding = f"{summary.method} on {summary.layout}, rank {format_ranks(summary.ranks)}"
    return f"{dimensions}; {encoding}; {format_bytes(summary.lrk_bytes)}"
