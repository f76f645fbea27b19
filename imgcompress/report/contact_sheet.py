"""A grid of thumbnails with file names, as an overview of an archive."""

import math
import os
from collections.abc import Sequence

import numpy as np
from matplotlib.image import BboxImage
from matplotlib.transforms import Bbox, TransformedBbox

from imgcompress.report.figures import ReportFigure, create_figure
from imgcompress.report.formatting import escape_control_characters, format_count
from imgcompress.report.rendering import MAX_THUMBNAIL_COUNT

_THUMBNAIL_INCHES = 1.07
_GAP_INCHES = 0.1
_CAPTION_INCHES = 0.3
_CAPTION_OFFSET_INCHES = 0.03
_TITLE_INCHES = 0.4
_COLUMN_INCHES = _THUMBNAIL_INCHES + _GAP_INCHES
_ROW_INCHES = _THUMBNAIL_INCHES + _CAPTION_INCHES + _GAP_INCHES
_GRID_ASPECT_RATIO = 1.5  # The column count divided by the row count.
_MIN_COLUMN_COUNT = 4
_MAX_LINE_LENGTH = 24


def plot_contact_sheet(thumbnails: Sequence[tuple[str, np.ndarray | None]], file_count: int) -> ReportFigure:
    """Plot thumbnails in row-major order, captioned with their paths relative to the common directory.

    Parameters
    ----------
    thumbnails : sequence of (str, ndarray or None)
        At least one pair of a path and an 8-bit RGB thumbnail, which is None for an unreadable file. Only the first
        `MAX_THUMBNAIL_COUNT` pairs are plotted.
    file_count : int
        Total number of files for the title, including those without a thumbnail.

    Returns
    -------
    ReportFigure
    """
    thumbnails = thumbnails[:MAX_THUMBNAIL_COUNT]
    directories = [os.path.dirname(os.path.abspath(path)) for path, _ in thumbnails]
    common_directory = os.path.commonpath(directories)
    title = _format_sheet_title(common_directory, len(thumbnails), file_count)
    ideal_column_count = math.sqrt(_GRID_ASPECT_RATIO * len(thumbnails))
    column_count = max(math.ceil(ideal_column_count), _MIN_COLUMN_COUNT)
    row_count = math.ceil(len(thumbnails) / column_count)
    height_inches = row_count * _ROW_INCHES + _TITLE_INCHES

    with create_figure(column_count * _COLUMN_INCHES + _GAP_INCHES, height_inches) as figure:
        figure.set_layout_engine("none")
        inch_transform = figure.dpi_scale_trans
        title_y = height_inches - _TITLE_INCHES / 2
        figure.text(_GAP_INCHES, title_y, title, transform=inch_transform, fontweight="bold", va="center")
        for index, (path, thumbnail) in enumerate(thumbnails):
            row_index, column_index = divmod(index, column_count)
            center_x = _GAP_INCHES + column_index * _COLUMN_INCHES + _THUMBNAIL_INCHES / 2
            bottom_y = height_inches - _TITLE_INCHES - row_index * _ROW_INCHES - _THUMBNAIL_INCHES
            _draw_thumbnail(figure, thumbnail, center_x, bottom_y)
            caption = _format_caption(os.path.relpath(path, common_directory))
            caption_y = bottom_y - _CAPTION_OFFSET_INCHES
            figure.text(center_x, caption_y, caption, transform=inch_transform, ha="center", va="top", size=5.5)
        return figure


def _format_sheet_title(directory: str, thumbnail_count: int, file_count: int) -> str:
    count_text = format_count(file_count, "image")
    if thumbnail_count != file_count:
        count_text = f"{thumbnail_count:,} of {count_text}"
    return escape_control_characters(f"{os.path.basename(directory)}: {count_text}")


def _draw_thumbnail(figure: ReportFigure, thumbnail: np.ndarray | None, center_x: float, bottom_y: float) -> None:
    """Draw a thumbnail, or an error label if it is None. The coordinates are in inches."""
    inch_transform = figure.dpi_scale_trans
    if thumbnail is None:
        center_y = bottom_y + _THUMBNAIL_INCHES / 2
        figure.text(center_x, center_y, "cannot be read", transform=inch_transform, ha="center", size=7, color="red")
        return
    height, width, _ = thumbnail.shape
    height_inches = _THUMBNAIL_INCHES * height / max(height, width)
    width_inches = _THUMBNAIL_INCHES * width / max(height, width)
    bounds = Bbox.from_bounds(center_x - width_inches / 2, bottom_y, width_inches, height_inches)
    # Matplotlib 3.9 rejects the dtype object of an unpickled array. The view has NumPy's canonical uint8 object.
    artist = BboxImage(TransformedBbox(bounds, inch_transform), data=thumbnail.view("uint8"))
    figure.add_artist(artist)


def _format_caption(path: str) -> str:
    """Return `path` on at most three lines. A long directory is truncated at the start, the least specific end."""
    display_path = escape_control_characters(path).removesuffix(".lrk")
    directory, file_name = os.path.split(display_path)
    lines = []
    if directory:
        directory_line = directory + os.sep
        if len(directory_line) > _MAX_LINE_LENGTH:
            directory_line = "…" + directory_line[1 - _MAX_LINE_LENGTH :]
        lines.append(directory_line)
    if len(file_name) > 2 * _MAX_LINE_LENGTH:
        file_name = f"{file_name[:_MAX_LINE_LENGTH]}…{file_name[1 - _MAX_LINE_LENGTH :]}"
    if len(file_name) > _MAX_LINE_LENGTH:
        split_index = len(file_name) // 2
        lines += [file_name[:split_index], file_name[split_index:]]
    elif file_name:
        lines.append(file_name)
    return "\n".join(lines)
