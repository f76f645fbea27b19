"""Mean squared error, maximum error and PSNR, computed in blocks. Outliers and transparent pixels are excluded."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgcompress.image.preprocessing import PreprocessedStack, reduce_planes
from imgcompress.utils.parallel import map_parallel, split_into_blocks

_BLOCK_SAMPLE_COUNT = 1 << 17


class ErrorMetrics(NamedTuple):
    """The distortion of an image. Squared errors are relative to the squared peak of their stack."""

    mse: float
    max_error: float  # The maximum absolute error, in the units of the samples.
    sample_count: int  # The number of samples that are not excluded.
    plane_mse: list[np.ndarray]  # One array of shape (frame_count, channel_count) per stack.
    stack_max_errors: list[float]
    stack_squared_error_sums: list[float]


class _PlaneErrors(NamedTuple):
    """The errors of a stack or of a block. The arrays have shape (frame_count, channel_count)."""

    squared_error_sums: np.ndarray
    sample_counts: np.ndarray | int  # An integer applies to all planes.
    max_error: float


def compute_errors(stacks: Sequence[PreprocessedStack], decoded_arrays: Sequence[np.ndarray]) -> ErrorMetrics:
    """Compute the mean squared error and the maximum absolute error of decoded stacks.

    Parameters
    ----------
    stacks : sequence of PreprocessedStack
        The original stacks, with their excluded samples.
    decoded_arrays : sequence of ndarray of shape (frame_count, height, width, channel_count)
        The decoded samples of every stack, in its dtype.

    Returns
    -------
    ErrorMetrics
        The errors over all stacks, and the mean squared error of every plane.
    """
    stack_errors = list(map(_compute_stack_errors, stacks, decoded_arrays))
    stack_sample_counts = [np.sum(errors.sample_counts) for errors in stack_errors]
    sample_count = int(sum(stack_sample_counts))
    squared_error_sum = sum(errors.squared_error_sums.sum() for errors in stack_errors)
    return ErrorMetrics(
        mse=float(squared_error_sum / max(sample_count, 1)),
        max_error=max(errors.max_error for errors in stack_errors),
        sample_count=sample_count,
        plane_mse=[errors.squared_error_sums / np.maximum(errors.sample_counts, 1) for errors in stack_errors],
        stack_max_errors=[errors.max_error for errors in stack_errors],
        stack_squared_error_sums=[float(errors.squared_error_sums.sum()) for errors in stack_errors],
    )


def compute_psnr(mse: float) -> float:
    """Compute the PSNR in decibels from a mean squared error that is relative to the squared peak."""
    return math.inf if mse == 0 else -10 * math.log10(mse)


def compute_worst_psnr(stacks: Sequence[PreprocessedStack], errors: ErrorMetrics) -> float:
    """Compute the minimum PSNR of all planes, each relative to its range. A constant plane uses the peak instead."""
    return min(map(compute_min_plane_psnr, errors.plane_mse, (stack.relative_plane_ranges for stack in stacks)))


def compute_min_plane_psnr(plane_mse: np.ndarray, plane_ranges: np.ndarray) -> float:
    """Compute `compute_worst_psnr` from the errors and the ranges of planes, which are both relative to the peak."""
    plane_ranges = np.where(plane_ranges > 0, plane_ranges, 1)
    relative_plane_mse = plane_mse / plane_ranges / plane_ranges
    return compute_psnr(float(relative_plane_mse.max()))


def is_bitwise_equal(first_array: np.ndarray, second_array: np.ndarray) -> bool:
    """Return whether two arrays have the same shape and bits. Blocks bound the memory use and allow an early exit."""
    if first_array.shape != second_array.shape:
        return False
    unsigned_dtype = f"u{first_array.itemsize}"
    return all(
        np.array_equal(first_array[block_slice].view(unsigned_dtype), second_array[block_slice].view(unsigned_dtype))
        for block_slice in split_into_blocks(len(first_array), first_array[:1].size)
    )


def _compute_stack_errors(stack: PreprocessedStack, decoded_samples: np.ndarray) -> _PlaneErrors:
    frame_count, height, width, channel_count = stack.spec.shape
    regions = [
        (frame_slice, row_slice)
        for frame_slice in split_into_blocks(frame_count, height * width * channel_count, _BLOCK_SAMPLE_COUNT)
        for row_slice in split_into_blocks(height, width * channel_count, _BLOCK_SAMPLE_COUNT)
    ]
    region_errors = map_parallel(partial(_compute_region_errors, stack, decoded_samples), regions)
    squared_error_sums = np.zeros((frame_count, channel_count))
    sample_counts = np.zeros((frame_count, channel_count), int)
    max_error = 0.0
    for (frame_slice, _), errors in zip(regions, region_errors, strict=True):
        squared_error_sums[frame_slice] += errors.squared_error_sums
        sample_counts[frame_slice] += errors.sample_counts
        max_error = max(max_error, errors.max_error)
    return _PlaneErrors(squared_error_sums, sample_counts, max_error)


@np.errstate(all="ignore")  # Excluded samples may have any value.
def _compute_region_errors(
    stack: PreprocessedStack, decoded_samples: np.ndarray, region: tuple[slice, slice]
) -> _PlaneErrors:
    errors = _compute_absolute_errors(stack.values[region], decoded_samples[region])
    frame_count, height, width, channel_count = errors.shape
    sample_counts: np.ndarray | int = height * width
    if stack.excluded_mask is not None:
        errors[stack.excluded_mask[region]] = 0
        sample_counts = height * width - reduce_planes(np.sum, stack.excluded_mask[region])
    max_error = float(errors.max())
    # Small integers are normalized after the summation, so that the sum is exact.
    is_small_integer = errors.itemsize <= 2
    float_errors = errors.astype(np.float64) if is_small_integer else errors / stack.spec.peak
    if channel_count == 1:
        planes = float_errors.reshape(frame_count, 1, -1)
        squared_error_sums = np.vecdot(planes, planes)
    else:
        squared_error_sums = reduce_planes(np.add.reduce, np.square(float_errors, out=float_errors))
    if is_small_integer:
        squared_error_sums /= stack.spec.peak**2
    return _PlaneErrors(squared_error_sums, sample_counts, max_error)


def _compute_absolute_errors(original_samples: np.ndarray, decoded_samples: np.ndarray) -> np.ndarray:
    """Return the magnitude of the difference: exactly, as unsigned integers, or for floats as float64."""
    if original_samples.dtype.kind == "f":
        errors = np.subtract(original_samples, decoded_samples, dtype=np.float64)
        return np.abs(errors, out=errors)
    errors = np.maximum(original_samples, decoded_samples)
    errors -= np.minimum(original_samples, decoded_samples)
    return errors.view(f"u{errors.itemsize}")
