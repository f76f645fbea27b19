"""Layout and drawing of the image panels in plots of results and of comparisons."""

import math

import numpy as np
from matplotlib.axes import Axes

from imgcompress.image.data import ImageData
from imgcompress.report.figures import FONT_SIZE
from imgcompress.report.rendering import broadcast_to_rgb, render_frame

PANEL_INCHES = 3.3
CAPTION_INCHES = 0.55

_MAX_PANEL_PIXELS = 1500
_MAX_SINGLE_ROW_PANEL_COUNT = 3
_MIN_ASPECT_RATIO = 0.3
_MAX_ASPECT_RATIO = 2


def compute_grid_shape(panel_count: int) -> tuple[int, int]:
    """Return the row count and the column count of a grid that is approximately square, or a single short row."""
    if panel_count <= _MAX_SINGLE_ROW_PANEL_COUNT:
        return 1, panel_count
    column_count = math.ceil(math.sqrt(panel_count))
    return math.ceil(panel_count / column_count), column_count


def compute_aspect_ratio(image: ImageData) -> float:
    """Return the height divided by the width, clipped to `_MIN_ASPECT_RATIO` and `_MAX_ASPECT_RATIO`."""
    spec = image.specs[0]
    return min(max(spec.height / spec.width, _MIN_ASPECT_RATIO), _MAX_ASPECT_RATIO)


def format_caption_psnr(psnr: float) -> str:
    """Return a PSNR with one decimal and its unit, or "exact" if it is infinite."""
    return "exact" if math.isinf(psnr) else f"{psnr:.1f} dB"


def draw_first_frame(axes: Axes, original_image: ImageData, image: ImageData, title: str = "") -> None:
    """Draw frame 0 of `image` in the value range of `original_image`. Data coordinates are full-size pixels."""
    spec = original_image.specs[0]
    downsample_factor = math.ceil(max(spec.height, spec.width) / _MAX_PANEL_PIXELS)
    levels = render_frame(original_image, image, downsample_factor=downsample_factor)
    draw_levels(axes, levels, title)
    axes.images[0].set_extent((0, spec.width, spec.height, 0))


def draw_levels(axes: Axes, levels: np.ndarray, title: str = "") -> None:
    """Draw an 8-bit array of shape (height, width, 1 or 3), and hide the axis lines."""
    axes.imshow(broadcast_to_rgb(levels))
    axes.set_title(title, fontsize=FONT_SIZE)
    axes.set_axis_off()
