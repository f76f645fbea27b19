"""The perceptual metric SSIMULACRA 2 (Sneyers, 2022).

A score of 100 means identical images, 80 means no visible difference side by side, and 50 means fair quality. The
reference of the tests is the PyPI package `ssimulacra2`, whose boundary handling this module follows: mirroring at the
top and bottom, and zeros at the left and right.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from imgcompress.image import xyb
from imgcompress.image.blur import BLUR_RADIUS, blur_planes, downsample_planes
from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack
from imgcompress.utils.parallel import map_parallel, split_into_blocks

_MAX_SCALE_COUNT = 6
_MIN_SCALE_SIDE = 8
_MIN_IMAGE_SIDE = 113  # A smaller image lacks the scales with the largest weights.
_MAX_FRAME_COUNT = 8
_TILE_HEIGHT = 64
_TILE_WIDTH = 2048
_PLANE_COUNT = 3
_MAP_COUNT = 3
_BACKGROUND_LEVEL = 128
_SSIM_STABILIZER = 0.0009
# The metric scales and offsets the planes X, Y and B so that they are positive.
_LMS_TO_SCALED_XYB = xyb.LMS_TO_YXB[[1, 0, 2]] * np.array([[14], [1], [1]], np.float32)
_XYB_OFFSETS = np.array([0.42, 0.01 - xyb.BLACK_RESPONSE, 0.55], np.float32)[:, None, None]
# One row per scale of X, then of Y, then of B. The columns are the 1-norms, then the 4-norms, of three error maps:
# structural dissimilarity, added detail and lost detail.
_WEIGHTS = np.array(
    [
        [0, 0.00074, 0, 0, 0.00078, 0],
        [0, 0.00044, 0, 1.10417, 0.00066, 0.00015],
        [0, 0.0016, 0, 1.84225, 11.4412, 0],
        [0.0008, 0.00018, 0, 1.87876, 10.9491, 0],
        [0.00073, 0.967794, 0, 0.00014, 0.998177, 0.00032],
        [0.00046, 0, 0, 0.0014, 0, 0],
        [0, 0, 0, 7.46689, 0, 17.4458],
        [0.00062, 0, 0, 6.68368, 0.00038, 1.02789],
        [225.205, 0, 0, 19.2132, 0.0011, 0.0012],
        [176.393, 0, 0, 24.433, 0.285208, 0.00045],
        [0, 0, 0, 34.7791, 44.8356, 0],
        [0, 0, 0, 0, 0, 0],
        [0, 0.00087, 0, 0, 0, 0],
        [0, 0.00053, 0, 0.00017, 0, 0],
        [0, 0, 0, 0.00042, 0.0017, 0],
        [0.0021, 0, 0, 8.82698, 23.1924, 0],
        [95.108, 0.986398, 0.983438, 0.0012, 171.267, 0.980786],
        [0, 0, 0, 0.00051, 0, 0.00011],
    ]
)


def compute_image_ssimulacra2_scores(
    original_image: ImageData, decoded_images: Sequence[ImageData]
) -> list[float | None]:
    """Compute the mean score of at most 8 evenly spaced frames, which are interpreted as sRGB.

    Parameters
    ----------
    original_image : ImageData
        The reference, which is processed only once. Transparent pixels are composited over a gray background.
    decoded_images : sequence of ImageData
        Images with the shape of `original_image`.

    Returns
    -------
    list of float or None
        The score of each image, or None unless all frames are 8-bit gray or RGB with at least 113 pixels per side.
    """
    if not decoded_images:
        return []
    frame_locations = []
    for stack_index, stack in enumerate(original_image.stacks):
        frame_count, height, width, channel_count = stack.data.shape
        if stack.data.dtype != np.uint8 or channel_count not in (1, 3) or min(height, width) < _MIN_IMAGE_SIDE:
            return [None] * len(decoded_images)
        frame_locations += [(stack_index, frame_index) for frame_index in range(frame_count)]
    frame_step = math.ceil(len(frame_locations) / _MAX_FRAME_COUNT)
    images = [original_image, *decoded_images]
    scores_by_frame = [
        _compute_scores([_composite_frame(image.stacks[stack_index], frame_index) for image in images])
        for stack_index, frame_index in frame_locations[::frame_step]
    ]
    return np.mean(scores_by_frame, axis=0).tolist()


def compute_ssimulacra2(original_pixels: np.ndarray, decoded_pixels: np.ndarray) -> float:
    """Compute the score of two sRGB images.

    Parameters
    ----------
    original_pixels, decoded_pixels : ndarray of shape (height, width, 1) or (height, width, 3)
        uint8 samples, with at least 8 pixels per side.

    Returns
    -------
    float
        The score, which is at most 100.
    """
    (score,) = _compute_scores([original_pixels, decoded_pixels])
    return score


def _compute_scores(frames: Sequence[np.ndarray]) -> list[float]:
    """Return the score of each of ``frames[1:]`` relative to the original, ``frames[0]``."""
    images = [np.broadcast_to(frame, (*frame.shape[:2], _PLANE_COUNT)).transpose(2, 0, 1) for frame in frames]
    min_side = min(frames[0].shape[:2])
    scale_count = sum(math.ceil(min_side / 2**index) >= _MIN_SCALE_SIDE for index in range(_MAX_SCALE_COUNT))
    # As in the reference, the weights are used consecutively even if a small image lacks some scales.
    weights = _WEIGHTS[: _PLANE_COUNT * scale_count].reshape(_PLANE_COUNT, scale_count, -1)
    weighted_errors = np.zeros(len(frames) - 1)
    for scale_weights in weights.swapaxes(0, 1):
        norms, images = _measure_scale(images, scale_weights)
        weighted_errors += 0.95623826 * (norms * scale_weights).sum(axis=(1, 2))
    mapped_errors = 2.32676564 * weighted_errors - 0.020884521 * weighted_errors**2 + 6.2484966e-5 * weighted_errors**3
    scores = 100 - 10 * mapped_errors**0.62763365
    # Near 100, the score mapping would amplify float32 rounding errors.
    is_identical = [np.array_equal(frames[0], frame) for frame in frames[1:]]
    return np.where(is_identical, 100.0, scores).tolist()


def _composite_frame(stack: FrameStack, frame_index: int) -> np.ndarray:
    """Return a frame composited over the gray background."""
    if stack.alpha is None:
        return stack.data[frame_index]
    opacity = stack.alpha[frame_index, ..., None] / np.float32(255)
    composited_frame = stack.data[frame_index] * opacity
    composited_frame += _BACKGROUND_LEVEL * (1 - opacity)
    return np.rint(composited_frame).astype(np.uint8)


def _measure_scale(images: list[np.ndarray], weights: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the error norms of ``images[1:]``, of shape (count, 3, 6), and all images at half resolution.

    The images have shape (3, height, width), and are uint8 sRGB or float32 linear RGB. The downsampled images are
    linear RGB. A norm whose entry in `weights` is 0 may be returned as 0.
    """
    _, height, width = images[0].shape
    mirrored_row_indices = np.pad(np.arange(height), BLUR_RADIUS, mode="symmetric")
    downsampled_images = np.empty((len(images), _PLANE_COUNT, (height + 1) // 2, (width + 1) // 2), np.float32)
    needs_structure = [bool(plane_weights[::_MAP_COUNT].any()) for plane_weights in weights]

    def convert_tile(image_index: int, row_slice: slice, column_slice: slice) -> np.ndarray:
        """Return the XYB planes of a tile with its margin, and write the tile to `downsampled_images`."""
        row_indices = mirrored_row_indices[row_slice.start : row_slice.stop + 2 * BLUR_RADIUS]
        left_margin = min(BLUR_RADIUS, column_slice.start)
        tile_width = column_slice.stop - column_slice.start
        tile = images[image_index][:, row_indices, column_slice.start - left_margin : column_slice.stop + BLUR_RADIUS]
        if tile.dtype == np.uint8:
            tile = xyb.UINT8_TO_LINEAR_TABLE.take(tile)
        interior = tile[:, BLUR_RADIUS:-BLUR_RADIUS, left_margin : left_margin + tile_width]
        half_rows, half_columns = (slice(part.start // 2, (part.stop + 1) // 2) for part in (row_slice, column_slice))
        downsampled_images[image_index, :, half_rows, half_columns] = downsample_planes(interior)
        tile = xyb.apply_color_matrix(_LMS_TO_SCALED_XYB, xyb.convert_linear_to_lms(tile))
        planes = np.zeros((_PLANE_COUNT, len(row_indices), tile_width + 2 * BLUR_RADIUS), np.float32)
        first_column = BLUR_RADIUS - left_margin
        np.add(tile, _XYB_OFFSETS, out=planes[:, :, first_column : first_column + tile.shape[2]])
        return planes

    def measure_tile(region: tuple[slice, slice]) -> np.ndarray:
        originals = [_FilteredPlane.from_plane(plane) for plane in convert_tile(0, *region)]
        error_sums = np.empty((len(images) - 1, *weights.shape))
        for image_index, image_sums in enumerate(error_sums, start=1):
            for plane_index, plane in enumerate(convert_tile(image_index, *region)):
                decoded = _FilteredPlane.from_plane(plane)
                image_sums[plane_index] = _sum_error_maps(originals[plane_index], decoded, needs_structure[plane_index])
        return error_sums

    regions = product(split_into_blocks(height, 1, _TILE_HEIGHT), split_into_blocks(width, 1, _TILE_WIDTH))
    mean_errors = sum(map_parallel(measure_tile, regions)) / (height * width)
    norm_exponents = np.repeat([1, 0.25], _MAP_COUNT)
    return mean_errors**norm_exponents, list(downsampled_images)


class _FilteredPlane(NamedTuple):
    """One XYB plane of a tile."""

    padded_values: np.ndarray
    mean: np.ndarray  # The blurred plane, without the margin.
    detail: np.ndarray  # 1 + |value − mean|.

    @classmethod
    def from_plane(cls, padded_values: np.ndarray) -> "_FilteredPlane":
        (mean,) = blur_planes(padded_values[None])
        detail = np.abs(padded_values[BLUR_RADIUS:-BLUR_RADIUS, BLUR_RADIUS:-BLUR_RADIUS] - mean)
        detail += 1
        return cls(padded_values, mean, detail)


def _compute_dissimilarity(original: _FilteredPlane, decoded: _FilteredPlane) -> np.ndarray:
    """Return the map of 1 − SSIM.

    The formulas use the difference of the planes, so that float32 rounding does not dominate a small error.
    """
    moments = np.empty((2, *original.padded_values.shape), np.float32)
    np.add(np.square(original.padded_values), np.square(decoded.padded_values), out=moments[0])
    np.square(original.padded_values - decoded.padded_values, out=moments[1])
    mean_energy, mean_squared_error = blur_planes(moments)
    luminance_error = np.square(original.mean - decoded.mean)
    stabilized_variance = mean_energy - original.mean**2 - decoded.mean**2 + _SSIM_STABILIZER
    structure_error = (mean_squared_error - luminance_error) / stabilized_variance
    return luminance_error + structure_error * (1 - luminance_error)


def _sum_error_maps(original: _FilteredPlane, decoded: _FilteredPlane, needs_structure: bool) -> np.ndarray:
    """Return the sums, then the sums of fourth powers, of the three error maps. The first is 0 unless it is needed."""
    detail_change = decoded.detail / original.detail
    detail_change -= 1
    added_detail = detail_change.clip(0, np.inf)
    maps_by_index = {1: added_detail, 2: added_detail - detail_change}
    if needs_structure:
        maps_by_index[0] = _compute_dissimilarity(original, decoded).clip(0, np.inf)
    sums = np.zeros((2, _MAP_COUNT))
    for index, error_map in maps_by_index.items():
        errors = error_map.ravel()
        squared_errors = np.square(errors)
        sums[0, index] = errors @ np.ones_like(errors)
        sums[1, index] = squared_errors @ squared_errors
    return sums.ravel()
