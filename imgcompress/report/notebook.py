"""Conversion of terminal tables to plain text, and to HTML with a plot for Jupyter."""

import base64
import html
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONSOLE_WIDTH = 100


def render_text(renderables: Iterable[RenderableType]) -> str:
    """Return `renderables` as plain text for a console that is `CONSOLE_WIDTH` characters wide."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=CONSOLE_WIDTH, soft_wrap=True, color_system=None, force_jupyter=False)
    for renderable in renderables:
        console.print(renderable)
    return buffer.getvalue().rstrip()


def render_html(renderables: Iterable[RenderableType], figure: "Figure | None") -> str:
    """Return an HTML fragment with `figure` as an embedded PNG image, followed by `renderables` as plain text."""
    table_html = f"<pre>{html.escape(render_text(renderables))}</pre>"
    if figure is None:
        return table_html

    from imgcompress.report.figures import SCREEN_DPI, render_figure

    png_data = render_figure(figure, "png", SCREEN_DPI)
    png_base64 = base64.b64encode(png_data).decode()
    return f'<img src="data:image/png;base64,{png_base64}" alt="{html.escape(figure.get_suptitle())}">\n{table_html}'
