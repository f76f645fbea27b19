"""Preparation of stacks for lossy codecs: value ranges, outlier masks and inpainting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgcompress.image.inlier_range import Interval, compute_inlier_range
from imgcompress.image.metadata import Metadata
from imgcompress.image.nodata import parse_nodata_value
from imgcompress.image.spikes import find_measured_outliers, unmask_coherent_signal
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.utils.caching import cached_property
from imgcompress.utils.parallel import split_into_blocks


@dataclass(frozen=True, eq=False)
class PreprocessedStack:
    """The input of a lossy codec: finite samples within the range of `spec`."""

    values: np.ndarray  # In the stack's shape and dtype. Excluded samples are inpainted.
    spec: StackSpec
    outlier_mask: np.ndarray | None = None  # Non-finite values, hot pixels and no-data; these are stored losslessly.
    excluded_mask: np.ndarray | None = None  # Outliers and transparent pixels; the metrics exclude these.
    nodata_value: np.generic | None = None
    has_bands_as_frames: bool = False  # The frames may be different bands, regardless of the frame count.

    @cached_property
    def plane_extrema(self) -> np.ndarray:
        """The minimum and the maximum of each plane, with shape (2, frame_count, channel_count)."""
        return np.stack([reduce_planes(np.min, self.values), reduce_planes(np.max, self.values)])

    @property
    def relative_plane_ranges(self) -> np.ndarray:
        """The range of each plane divided by the peak, with shape (frame_count, channel_count)."""
        return compute_range_width(*self.plane_extrema) / self.spec.peak


def reduce_planes(reduce: Callable[..., np.ndarray], samples: np.ndarray) -> np.ndarray:
    """Apply a NumPy reduction to each plane of a 4-D array. The result has shape (frame_count, channel_count)."""
    if samples.shape[3] == 1:
        return reduce(samples, axis=(1, 2))
    # NumPy is slow along a short last axis, so the height is reduced first.
    return reduce(reduce(samples, axis=1), axis=1)


def compute_range_width(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return ``high - low`` as float64, without overflow and without cancellation in large integers."""
    if high.dtype.kind == "f":
        return np.subtract(high, low, dtype=np.float64)
    return (high - low).view(f"u{high.itemsize}").astype(np.float64)


class StackMasks(NamedTuple):
    """The masks of `PreprocessedStack`. A mask is None instead of entirely false."""

    outlier_mask: np.ndarray | None
    excluded_mask: np.ndarray | None


def compute_inlier_ranges(
    stacks: Sequence[FrameStack], metadata: Metadata, preserve_transparent_color: bool
) -> dict[np.dtype, Interval]:
    """Return one range for each dtype, so that all pages of a document have the same peak."""
    valid_samples_by_dtype: dict[np.dtype, list[np.ndarray]] = {}
    for stack in stacks:
        samples = stack.data
        if samples.itemsize > 1:  # The range of 8-bit data does not depend on the samples.
            samples = select_valid_samples(stack, metadata, preserve_transparent_color)
        valid_samples_by_dtype.setdefault(samples.dtype, []).append(samples)
    return {dtype: compute_inlier_range(dtype, arrays) for dtype, arrays in valid_samples_by_dtype.items()}


def compute_unmasked_range(samples: np.ndarray, excluded_mask: np.ndarray | None) -> list[float]:
    """Return the minimum and the maximum of the samples that are not excluded, or an empty list if there are none."""
    unmasked_samples = samples if excluded_mask is None else samples[~excluded_mask]
    return [unmasked_samples.min().item(), unmasked_samples.max().item()] if unmasked_samples.size else []


def select_valid_samples(stack: FrameStack, metadata: Metadata, preserve_transparent_color: bool) -> np.ndarray:
    """Return the samples that are neither transparent nor equal to the declared no-data value."""
    samples = stack.data
    transparent_mask = _compute_transparent_mask(stack, preserve_transparent_color)
    if transparent_mask is not None:
        samples = samples[~transparent_mask]
    nodata_value = parse_nodata_value(metadata, samples.dtype)
    if nodata_value is not None:
        samples = samples[samples != nodata_value]
    return samples


def _compute_transparent_mask(stack: FrameStack, preserve_transparent_color: bool) -> np.ndarray | None:
    if preserve_transparent_color or stack.alpha is None or stack.alpha.all():
        return None
    return stack.alpha == 0


def compute_masks(
    stack: FrameStack,
    inlier_range: Interval,
    metadata: Metadata,
    *,
    preserve_transparent_color: bool,
    masks_only_spikes: bool,
    stuck_indices: np.ndarray | None,
) -> StackMasks:
    """Mask the outliers and the transparent pixels of `stack`."""
    nodata_value = parse_nodata_value(metadata, stack.data.dtype)
    outlier_mask = _compute_outlier_mask(stack.data, inlier_range, nodata_value)
    if outlier_mask is not None and masks_only_spikes:
        unmask_coherent_signal(stack.data, outlier_mask, inlier_range, nodata_value, stuck_indices)
    excluded_mask = outlier_mask
    transparent_mask = _compute_transparent_mask(stack, preserve_transparent_color)
    if transparent_mask is not None:
        transparent_mask = np.broadcast_to(transparent_mask[..., None], stack.data.shape)
        excluded_mask = transparent_mask if outlier_mask is None else outlier_mask | transparent_mask
        if outlier_mask is not None and nodata_value is None:
            outlier_mask = outlier_mask & ~transparent_mask
    return StackMasks(_discard_empty_mask(outlier_mask), _discard_empty_mask(excluded_mask))


def count_outlier_frames(stack: FrameStack, inlier_range: Interval, metadata: Metadata) -> tuple[np.ndarray, ...]:
    """Return the flat indices in a frame that have outliers other than no-data, and the number of frames of each."""
    nodata_value = parse_nodata_value(metadata, stack.data.dtype)
    outlier_mask = _compute_outlier_mask(stack.data, inlier_range, nodata_value)
    flat_indices = np.empty(0, np.intp)
    if outlier_mask is not None:
        flat_indices = np.flatnonzero(find_measured_outliers(stack.data, outlier_mask, inlier_range, nodata_value))
    return np.unique(flat_indices % stack.data[0].size, return_counts=True)


def preprocess_stack(
    stack: FrameStack, spec: StackSpec, masks: StackMasks, metadata: Metadata, *, has_bands_as_frames: bool
) -> PreprocessedStack:
    """Inpaint the excluded samples of `stack`."""
    outlier_mask, excluded_mask = masks
    values = stack.data if excluded_mask is None else _inpaint_masked_samples(stack.data, excluded_mask, spec)
    nodata_value = parse_nodata_value(metadata, spec.dtype)
    return PreprocessedStack(values, spec, outlier_mask, excluded_mask, nodata_value, has_bands_as_frames)


def _discard_empty_mask(mask: np.ndarray | None) -> np.ndarray | None:
    return mask if mask is not None and mask.any() else None


def _compute_outlier_mask(
    samples: np.ndarray, inlier_range: Interval, nodata_value: np.generic | None
) -> np.ndarray | None:
    if samples.itemsize == 1:
        return None if nodata_value is None else _discard_empty_mask(samples == nodata_value)
    low, high = inlier_range
    # The negated comparison is also true for NaN.
    outlier_mask = ~((samples >= low) & (samples <= high))
    if nodata_value is not None:
        outlier_mask |= samples == nodata_value
    return _discard_empty_mask(outlier_mask)


def _inpaint_masked_samples(samples: np.ndarray, mask: np.ndarray, spec: StackSpec) -> np.ndarray:
    """Return a copy of `samples` with the masked values interpolated from the unmasked values of the same plane."""
    inpainted_samples = samples.copy()
    for frame_slice in split_into_blocks(spec.frame_count, spec.height * spec.width):
        for channel_index in range(spec.channel_count):
            planes = inpainted_samples[frame_slice, ..., channel_index]
            plane_mask = mask[frame_slice, ..., channel_index]
            if not plane_mask.any():
                continue
            planes[plane_mask] = spec.low
            normalized_planes = ((planes - np.float64(spec.low)) / spec.peak).astype(np.float32)
            weights = (~plane_mask).astype(np.float32)
            interpolated_values = _interpolate_from_pyramid(normalized_planes, weights)[plane_mask]
            planes[plane_mask] = spec.round_to_samples(interpolated_values * np.float64(spec.peak) + spec.low)
    return inpainted_samples


def _interpolate_from_pyramid(weighted_sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted means of 3-D arrays, with samples of weight 0 upsampled from the next pyramid level."""
    is_valid = weights > 0
    means = np.divide(weighted_sums, weights, out=np.zeros_like(weighted_sums), where=is_valid)
    _, height, width = weighted_sums.shape
    if is_valid.all() or height == width == 1:
        return means
    coarse_means = _interpolate_from_pyramid(_sum_2x2_blocks(weighted_sums), _sum_2x2_blocks(weights))
    upsampled_means = _upsample_axis(_upsample_axis(coarse_means, axis=2), axis=1)
    np.copyto(means, upsampled_means[:, :height, :width], where=~is_valid)
    return means


def _sum_2x2_blocks(planes: np.ndarray) -> np.ndarray:
    _, height, width = planes.shape
    row_sums = planes[:, ::2].copy()
    row_sums[:, : height // 2] += planes[:, 1::2]
    block_sums = row_sums[:, :, ::2].copy()
    block_sums[:, :, : width // 2] += row_sums[:, :, 1::2]
    return block_sums


def _upsample_axis(planes: np.ndarray, axis: int) -> np.ndarray:
    """Double the length of `axis` by linear interpolation."""
    upsampled_planes = np.repeat(planes, 2, axis)
    fine_view = np.moveaxis(upsampled_planes, axis, 0)
    coarse_view = np.moveaxis(planes, axis, 0)
    offsets = (coarse_view[1:] - coarse_view[:-1]) / 4
    fine_view[1:-1:2] += offsets
    fine_view[2::2] -= offsets
    return upsampled_planes
