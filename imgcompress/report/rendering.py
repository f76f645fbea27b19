"""Conversion of samples with any dtype and band count to the 8-bit RGB of plots, pages and thumbnails.

Worker processes import this module to render thumbnails, so it must not import Matplotlib.
"""

import math
from collections.abc import Sequence

import numpy as np
from skimage.exposure import rescale_intensity
from skimage.measure import block_reduce
from skimage.util import montage

from imgcompress.image.data import ImageData
from imgcompress.image.stack import StackSpec
from imgcompress.io.color import convert_rgb_to_srgb
from imgcompress.io.pixels import get_full_scale

MAX_LEVEL = 255
MAX_THUMBNAIL_COUNT = 2000

_THUMBNAIL_SIZE = 160
# The maximum number of samples per thumbnail pixel and axis. It prevents aliasing, and bounds the cost of averaging.
_THUMBNAIL_OVERSAMPLING = 6
_FULL_FRAME = (slice(None), slice(None))


def select_display_bands(channel_count: int) -> list[int]:
    """Return the index of the band to display as gray, or the indices of the bands for red, green and blue.

    For more than three channels, the bands are evenly spaced, and the highest index is displayed as red.
    """
    if channel_count < 3:
        return [0]
    if channel_count == 3:
        return [0, 1, 2]
    if channel_count == 4:
        return [2, 1, 0]
    return [channel_count * sixths // 6 for sixths in (5, 3, 1)]


def downsample_array(array: np.ndarray, factor: int, axes: Sequence[int] = (0, 1)) -> np.ndarray:
    """Return the means of blocks with length `factor` along `axes`. An incomplete last block is discarded."""
    if factor == 1:
        return array
    block_shape = tuple(min(factor, length) if axis in axes else 1 for axis, length in enumerate(array.shape))
    complete_block_region = tuple(
        slice(length // block_length * block_length)
        for length, block_length in zip(array.shape, block_shape, strict=True)
    )
    return block_reduce(array[complete_block_region], block_shape, np.mean, func_kwargs={"dtype": np.float64})


def rescale_to_uint8(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map the range from `low` to `high` linearly to the levels 0 to 255."""
    levels = rescale_intensity(values.astype(np.float64), in_range=(low, high), out_range=(0, MAX_LEVEL))
    return np.rint(levels).astype(np.uint8)


def arrange_tiles(tiles: Sequence[np.ndarray], column_count: int, gap_width: int) -> np.ndarray:
    """Arrange 8-bit tiles of shape (height, width, channel_count) in row-major order on a white background."""
    grid_shape = (math.ceil(len(tiles) / column_count), column_count)
    fill_color = [MAX_LEVEL] * tiles[0].shape[-1]
    return montage(np.array(tiles), fill=fill_color, grid_shape=grid_shape, padding_width=gap_width, channel_axis=-1)


def convert_to_levels(frame: np.ndarray, spec: StackSpec, downsample_factor: int = 1) -> np.ndarray:
    """Return the display bands of a frame (height, width, channel_count), with the range of `spec` as 0 to 255."""
    with np.errstate(all="ignore"):  # Masked samples can have any value.
        band_indices = select_display_bands(frame.shape[-1])
        bands = np.nan_to_num(frame[..., band_indices])
        bands = bands.clip(spec.low, spec.high)
        bands = downsample_array(bands, downsample_factor)
        return rescale_to_uint8(bands, spec.low, spec.low + spec.peak)


def compute_opacity(alpha: np.ndarray, downsample_factor: int) -> np.ndarray:
    """Return an alpha plane as floating-point values from 0 to 1."""
    full_scale = get_full_scale(alpha.dtype)
    alpha = downsample_array(np.nan_to_num(alpha), downsample_factor)
    alpha = alpha.clip(0, full_scale)
    return alpha / full_scale


def broadcast_to_rgb(levels: np.ndarray) -> np.ndarray:
    """Return a read-only view with three channels of an array with shape (height, width, 1 or 3)."""
    return np.broadcast_to(levels, (*levels.shape[:2], 3))


def render_frame(
    original_image: ImageData,
    image: ImageData,
    *,
    frame_index: int = 0,
    region: tuple[slice, slice] = _FULL_FRAME,
    downsample_factor: int = 1,
) -> np.ndarray:
    """Render one frame as 8-bit sRGB, composited on white.

    Parameters
    ----------
    original_image : ImageData
        Defines the value range and the color space.
    image : ImageData
        The image to render: `original_image` or a reconstruction of it.
    frame_index : int, default 0
        Index of the frame in the first stack.
    region : tuple of slice, optional
        Rows and columns to render. The default is the complete frame.
    downsample_factor : int, default 1
        Side length of the block that is averaged for each output pixel.

    Returns
    -------
    ndarray of shape (height, width, 3)
    """
    stack = image.stacks[0]
    levels = convert_to_levels(stack.data[frame_index][region], original_image.specs[0], downsample_factor)
    rgb_levels = convert_rgb_to_srgb(broadcast_to_rgb(levels), original_image.metadata)
    if stack.alpha is None:
        return rgb_levels
    opacity = compute_opacity(stack.alpha[frame_index][region], downsample_factor)
    composited_levels = MAX_LEVEL - (MAX_LEVEL - rgb_levels) * opacity[..., None]
    np.rint(composited_levels, out=composited_levels)
    return composited_levels.astype(np.uint8)


def render_thumbnail(image: ImageData) -> np.ndarray:
    """Return the first frame as 8-bit sRGB, with a height and width below twice `_THUMBNAIL_SIZE`."""
    spec = image.stacks[0].spec
    max_length = max(spec.height, spec.width)
    stride = math.ceil(max_length / (_THUMBNAIL_OVERSAMPLING * _THUMBNAIL_SIZE))
    subsampling_slice = slice(None, None, stride)
    downsample_factor = max(1, max_length // stride // _THUMBNAIL_SIZE)
    return render_frame(
        image, image, region=(subsampling_slice, subsampling_slice), downsample_factor=downsample_factor
    )
