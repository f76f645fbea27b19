"""Creation and rendering of Matplotlib figures in the style that is common to all plots."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

from imgcompress.report.signature import GENERATOR_NAME

SCREEN_DPI = 90
FILE_DPI = 150
FONT_SIZE = 10

_RC_PARAMS = {
    "text.parse_math": False,  # A file name may contain dollar signs.
    "text.usetex": False,
    "font.size": FONT_SIZE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "imgcompress",
}
_METADATA_BY_FORMAT: dict[str, dict[str, str | None]] = {
    "png": {"Software": GENERATOR_NAME},
    "svg": {"Creator": GENERATOR_NAME, "Date": None},
    "pdf": {"Creator": GENERATOR_NAME, "CreationDate": None},
}


class ReportFigure(Figure):
    """A figure that Jupyter can display. Jupyter displays a plain `Figure` only after pyplot has been used."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png", SCREEN_DPI)


@contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@contextmanager
def create_figure(width_inches: float, height_inches: float) -> Iterator[ReportFigure]:
    """Create an empty figure. The report style applies only to artists that are added inside the context."""
    with _apply_style():
        yield ReportFigure(figsize=(width_inches, height_inches), layout="constrained")


def render_figure(figure: Figure, suffix: str, dpi: int = FILE_DPI) -> bytes:
    """Render a figure to a file that `is_report` recognizes.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        The figure to render.
    suffix : {"png", "svg", "pdf"}
        File format. The case and a leading dot are ignored.
    dpi : int, default 150
        Resolution of raster graphics in dots per inch.

    Returns
    -------
    bytes
        Contents of the file.
    """
    file_format = suffix.lower().lstrip(".")
    buffer = io.BytesIO()
    with _apply_style():
        figure.savefig(buffer, format=file_format, dpi=dpi, metadata=_METADATA_BY_FORMAT[file_format])
    return buffer.getvalue()
