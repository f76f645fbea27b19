"""Adaptive quantization by visual masking: a patch in which errors are less visible has a higher step index.

The bitstream stores the step indices, so only the encoder evaluates this model. Its parameters were tuned jointly with
the step weights in training/.
"""

import numpy as np

from imgcompress.codecs.patch.transform import PATCH_AREA, PATCH_SIZE, POSITION_FREQUENCIES
from imgcompress.image.blur import BLUR_RADIUS, blur_planes, downsample_planes
from imgcompress.image.xyb import BLACK_RESPONSE

STEP_INDEX_COUNT = 8
FLAT_STEP_INDEX = 2  # The step index of a flat patch. The lower indices are reserved for point features.

# The masking strength is a linear function of the logarithms of the following patch statistics.
_BAND_EDGE_FREQUENCIES = np.array([[2.5], [5], [10], [PATCH_SIZE * 2]])
_BAND_AVERAGING_MATRIX = (
    (_BAND_EDGE_FREQUENCIES[:-1] < POSITION_FREQUENCIES) & (_BAND_EDGE_FREQUENCIES[1:] >= POSITION_FREQUENCIES)
).astype(np.float32)
_BAND_AVERAGING_MATRIX /= _BAND_AVERAGING_MATRIX.sum(axis=1, keepdims=True)
_BAND_ENERGY_OFFSETS = (1e-4 / (1 + _BAND_EDGE_FREQUENCIES[:-1])).astype(np.float32)
_BAND_ENERGY_WEIGHTS = np.array([0.14, 0.316, -0.221], np.float32)
_HALF_SCALE_FLAT_VARIANCE = 4.5e-4
_HALF_SCALE_FLATNESS_WEIGHT = 0.873
_QUARTER_SCALE_FLAT_VARIANCE = 4e-5
_QUARTER_SCALE_FLATNESS_WEIGHT = 0.326
_PEAK_CONTRAST_OFFSET = 0.01
_PEAK_CONTRAST_WEIGHT = 0.514
_MEAN_CONTRAST_OFFSET = 0.001
_MEAN_CONTRAST_WEIGHT = 0.172
_MEAN_LUMA_WEIGHT = 0.247
_MASKING_BIAS = 1.23

_CONTRAST_DISTANCE = 2  # In samples.
_MIN_POINT_CONTRAST = 0.05  # In Y; about 15 levels of 8-bit sRGB.
_CONTRAST_OCTAVES_PER_STEP_INDEX = 2
_MIN_POINT_CREST_FACTOR = 10  # The ratio of the peak contrast to the mean contrast of the patch.
_MAX_RING_VARIATION = 0.2  # The range of the ring around a point feature, relative to the amplitude of the feature.
_RING_RADIUS = 3
_RING_ROW_OFFSETS = np.array([-3, -2, 0, 2, 3, 2, 0, -2])[:, None]
_RING_COLUMN_OFFSETS = np.array([0, 2, 3, 2, 0, -2, -3, -2])[:, None]


def select_step_indices(luma: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the step index of each patch of the Y plane `luma`, whose sides are multiples of `PATCH_SIZE`.

    `coefficients` is the transform of `luma`, with shape (positions, patches). Low-frequency contrast reduces the
    visibility of errors, whereas high-frequency noise and isolated edges increase it.
    """
    padded_luma = np.pad(luma, _RING_RADIUS, mode="reflect")
    contrast = _compute_local_contrast(padded_luma)
    peak_contrast = reduce_patches(np.maximum, contrast)
    mean_contrast = reduce_patches(np.add, contrast) / PATCH_AREA
    masking_strength = _compute_masking_strength(luma, coefficients, peak_contrast, mean_contrast)
    step_indices = np.rint(FLAT_STEP_INDEX + masking_strength).clip(FLAT_STEP_INDEX, STEP_INDEX_COUNT - 1)

    # The energy of a point feature, such as a star, is distributed over all coefficients. At the regular steps, each
    # of them would be quantized to zero.
    has_sharp_peak = peak_contrast > np.maximum(_MIN_POINT_CREST_FACTOR * mean_contrast, _MIN_POINT_CONTRAST)
    point_patch_indices = _find_point_feature_patches(padded_luma, contrast, np.flatnonzero(has_sharp_peak))
    contrast_octaves = np.log2(peak_contrast[point_patch_indices] / _MIN_POINT_CONTRAST)
    point_step_indices = contrast_octaves // _CONTRAST_OCTAVES_PER_STEP_INDEX
    step_indices[point_patch_indices] = np.minimum(step_indices[point_patch_indices], point_step_indices)
    return step_indices.astype(np.uint8)


def reduce_patches(operation: np.ufunc, plane: np.ndarray, patch_size: int = PATCH_SIZE) -> np.ndarray:
    """Reduce each square patch of `plane` to one value with `operation`, and return the values in raster order."""
    # NumPy is slow along a short last axis, so the height is reduced first.
    reduced_rows = operation.reduce(plane.reshape(-1, patch_size, plane.shape[1]), axis=1)
    return operation.reduce(reduced_rows.reshape(-1, patch_size).T.copy())


def _compute_masking_strength(
    luma: np.ndarray, coefficients: np.ndarray, peak_contrast: np.ndarray, mean_contrast: np.ndarray
) -> np.ndarray:
    """Return the masking strength of each patch, in step indices above `FLAT_STEP_INDEX`."""
    half_scale_planes = downsample_planes(luma[None])
    half_scale_luma = half_scale_planes[0]
    band_energies = _BAND_AVERAGING_MATRIX @ np.square(coefficients)
    half_scale_flatness = _compute_flatness(half_scale_luma, PATCH_SIZE // 2, _HALF_SCALE_FLAT_VARIANCE)
    quarter_scale_luma = downsample_planes(half_scale_planes)[0]
    quarter_scale_flatness = _compute_flatness(quarter_scale_luma, PATCH_SIZE // 4, _QUARTER_SCALE_FLAT_VARIANCE)
    mean_luma = reduce_patches(np.add, half_scale_luma, PATCH_SIZE // 2) * 4 / PATCH_AREA
    masking_strength = _BAND_ENERGY_WEIGHTS @ np.log(band_energies + _BAND_ENERGY_OFFSETS)
    weighted_statistics = [
        (_HALF_SCALE_FLATNESS_WEIGHT, half_scale_flatness),
        (_QUARTER_SCALE_FLATNESS_WEIGHT, quarter_scale_flatness),
        (_PEAK_CONTRAST_WEIGHT, peak_contrast + _PEAK_CONTRAST_OFFSET),
        (_MEAN_CONTRAST_WEIGHT, mean_contrast + _MEAN_CONTRAST_OFFSET),
        (_MEAN_LUMA_WEIGHT, np.maximum(mean_luma, BLACK_RESPONSE)),
    ]
    for weight, statistic in weighted_statistics:
        masking_strength = masking_strength - weight * np.log(statistic)
    return masking_strength - _MASKING_BIAS


def _compute_flatness(plane: np.ndarray, patch_size: int, flat_variance: float) -> np.ndarray:
    """Return the patch means of ``flat_variance / (local_variance + flat_variance)``, which is 1 for a flat patch.

    Averaging this ratio instead of the variance keeps the step fine in a patch that has a flat region next to an edge.
    """
    plane = np.pad(plane, BLUR_RADIUS, mode="symmetric")
    local_mean, local_mean_square = blur_planes(np.array([plane, np.square(plane)]))
    local_variance = np.maximum(local_mean_square - np.square(local_mean), 0)
    flatness = flat_variance / (local_variance + flat_variance)
    return reduce_patches(np.add, flatness, patch_size) / patch_size**2


def _compute_local_contrast(padded_luma: np.ndarray) -> np.ndarray:
    """Return the absolute difference between each sample and the mean of the four samples at `_CONTRAST_DISTANCE`."""
    center_slice = slice(_RING_RADIUS, -_RING_RADIUS)
    preceding_slice = slice(_RING_RADIUS - _CONTRAST_DISTANCE, -_RING_RADIUS - _CONTRAST_DISTANCE)
    following_slice = slice(_RING_RADIUS + _CONTRAST_DISTANCE, -_RING_RADIUS + _CONTRAST_DISTANCE)
    contrast = padded_luma[preceding_slice, center_slice] + padded_luma[following_slice, center_slice]
    contrast += padded_luma[center_slice, preceding_slice]
    contrast += padded_luma[center_slice, following_slice]
    contrast *= 0.25
    contrast -= padded_luma[center_slice, center_slice]
    return np.abs(contrast, out=contrast)


def _find_point_feature_patches(padded_luma: np.ndarray, contrast: np.ndarray, patch_indices: np.ndarray) -> np.ndarray:
    """Return the `patch_indices` whose contrast peak is an isolated point, and not on a line or an edge."""
    patch_row_indices, patch_column_indices = np.divmod(patch_indices, contrast.shape[1] // PATCH_SIZE)
    patch_grid = contrast.reshape(len(contrast) // PATCH_SIZE, PATCH_SIZE, -1, PATCH_SIZE)
    peak_offsets = patch_grid[patch_row_indices, :, patch_column_indices].reshape(-1, PATCH_AREA).argmax(axis=1)
    row_offsets, column_offsets = np.divmod(peak_offsets, PATCH_SIZE)
    peak_row_indices = patch_row_indices * PATCH_SIZE + row_offsets + _RING_RADIUS
    peak_column_indices = patch_column_indices * PATCH_SIZE + column_offsets + _RING_RADIUS
    ring_luma = padded_luma[peak_row_indices + _RING_ROW_OFFSETS, peak_column_indices + _RING_COLUMN_OFFSETS]
    amplitudes = padded_luma[peak_row_indices, peak_column_indices] - ring_luma
    is_isolated = np.ptp(amplitudes, axis=0) < _MAX_RING_VARIATION * np.abs(amplitudes.mean(axis=0))
    return patch_indices[is_isolated]
