"""The metrics of a result that is never in memory as a whole, with the frames that SSIM and the plots sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.backends.block_matrix import convert_to_slices
from imgcompress.codecs.base import EncoderStats
from imgcompress.image.data import ImageData
from imgcompress.image.preprocessing import compute_range_width
from imgcompress.image.stack import FrameStack, concatenate_stacks
from imgcompress.lrk.header import Header, StackHeader
from imgcompress.metrics.distortion import compute_errors, compute_min_plane_psnr
from imgcompress.metrics.ssim import select_ssim_frames
from imgcompress.pipeline.selection import EncodedSlab
from imgcompress.pipeline.slab_metrics import SlabMetrics, measure_stacks, reconstruct_slab
from imgcompress.pipeline.slab_set import SlabSet

_PREVIEW_FRAME_COUNT = 10
_MAX_PREVIEW_SIDE = 1024
_MAX_PREVIEW_BYTES = 16_000_000
_MAX_PREVIEW_MEMORY_FRACTION = 0.03  # The original and the reconstruction each have a preview.


class SamplingPlan(NamedTuple):
    """The parts of one slab that are sampled. Indices are relative to the slab."""

    ssim_frame_indices: np.ndarray
    preview_region: tuple[np.ndarray, slice, slice]  # Frames, rows and columns.
    is_strip: bool


class _BandErrors(NamedTuple):
    """The errors of one strip, from which those of complete bands are computed. The last axis indexes the bands."""

    squared_error_sums: np.ndarray
    sample_counts: np.ndarray
    extrema: np.ndarray


class SampledMetrics(NamedTuple):
    """The measurements of one slab."""

    metrics: SlabMetrics
    sample_count: int  # The weight of `metrics.mse`.
    ssim_weight: int
    band_errors: _BandErrors | None
    original_preview: FrameStack
    decoded_preview: FrameStack


def plan_sampling(slabs: SlabSet) -> list[SamplingPlan]:
    """Return the plan of each slab. Together, they sample the same frames for SSIM as an image in memory."""
    spec = slabs.spec
    full_preview_bytes = spec.replace_frame_count(min(spec.frame_count, _PREVIEW_FRAME_COUNT)).size_bytes
    max_preview_bytes = min(_MAX_PREVIEW_BYTES, _MAX_PREVIEW_MEMORY_FRACTION * slabs.max_memory_bytes)
    side_stride = max(spec.height, spec.width) / _MAX_PREVIEW_SIDE
    stride = math.ceil(max(side_stride, math.sqrt(full_preview_bytes / max_preview_bytes)))
    strided_slice = slice(0, None, stride)
    if slabs.has_strips:
        first_frame = np.zeros(1, int)
        return [
            SamplingPlan(first_frame, (first_frame, slice(-rows.start % stride, None, stride), strided_slice), True)
            for rows in convert_to_slices(slab_spec.height for slab_spec in slabs.slab_specs)
        ]

    def select_local_indices(indices: np.ndarray, frames: slice) -> np.ndarray:
        return indices[(indices >= frames.start) & (indices < frames.stop)] - frames.start

    ssim_indices = select_ssim_frames(spec.frame_count)
    preview_indices = np.unique(np.linspace(0, spec.frame_count - 1, _PREVIEW_FRAME_COUNT).round().astype(int))
    plans = []
    for frames in convert_to_slices(slab_spec.frame_count for slab_spec in slabs.slab_specs):
        preview_region = (select_local_indices(preview_indices, frames), strided_slice, strided_slice)
        plans.append(SamplingPlan(select_local_indices(ssim_indices, frames), preview_region, is_strip=False))
    return plans


def measure_sampled_slab(slab: EncodedSlab, plan: SamplingPlan) -> SampledMetrics:
    """Reconstruct and measure a slab of a factorization."""
    image = slab.image
    (decoded_stack,) = reconstruct_slab(slab)
    stats = EncoderStats(method="", explained=math.nan)  # `combine_sampled_metrics` replaces it.
    metrics = measure_stacks(image, [decoded_stack], slab.codec.name, stats, plan.ssim_frame_indices)
    (stack,) = image.preprocessed_stacks
    band_errors = None
    if plan.is_strip:
        errors = compute_errors([stack], [decoded_stack.data])
        sample_counts = np.full(stack.spec.channel_count, stack.spec.pixel_count)
        if stack.excluded_mask is not None:
            sample_counts -= stack.excluded_mask.sum(axis=(0, 1, 2))
        band_errors = _BandErrors(errors.plane_mse[0][0] * sample_counts, sample_counts, stack.plane_extrema[:, 0])
    excluded_count = 0 if stack.excluded_mask is None else int(np.count_nonzero(stack.excluded_mask))
    sample_count = stack.spec.sample_count - excluded_count
    return SampledMetrics(
        metrics,
        sample_count=sample_count,
        ssim_weight=sample_count if plan.is_strip else len(plan.ssim_frame_indices),
        band_errors=band_errors,
        original_preview=_extract_region(image.stacks[0], plan),
        decoded_preview=_extract_region(decoded_stack, plan),
    )


def combine_sampled_metrics(slabs: SlabSet, samples: Sequence[SampledMetrics], stats: EncoderStats) -> SlabMetrics:
    """Return the metrics of the complete stack, as if it were one slab."""
    slab_metrics = [sample.metrics for sample in samples]
    stack_header = StackHeader(slabs.spec, has_mask=slabs.outlier_count > 0)
    sample_count = sum(sample.sample_count for sample in samples)
    ssim_samples = [sample for sample in samples if sample.metrics.ssim is not None and sample.ssim_weight]
    ssim_sum = sum((sample.metrics.ssim or 0) * sample.ssim_weight for sample in ssim_samples)
    worst_psnr = min(metrics.worst_psnr for metrics in slab_metrics)
    if slabs.has_strips:
        band_errors = [sample.band_errors for sample in samples if sample.band_errors]
        worst_psnr = _compute_worst_band_psnr(band_errors, slabs.spec.peak)
    return SlabMetrics(
        header=Header.from_image(slabs.placeholder)._replace(stacks=(stack_header,)),
        codec_name=slab_metrics[0].codec_name,
        stats=stats,
        content=None,
        is_identical=all(metrics.is_identical for metrics in slab_metrics),
        ssim=ssim_sum / sum(sample.ssim_weight for sample in ssim_samples) if ssim_samples else None,
        mse=sum(sample.metrics.mse * sample.sample_count for sample in samples) / max(sample_count, 1),
        sample_count=sample_count,
        max_error=max(metrics.max_error for metrics in slab_metrics),
        worst_psnr=worst_psnr,
        outlier_count=slabs.outlier_count,
        discards_transparent_color=any(metrics.discards_transparent_color for metrics in slab_metrics),
    )


def assemble_previews(slabs: SlabSet, samples: Sequence[SampledMetrics]) -> tuple[ImageData, ImageData]:
    """Return the sampled frames of the original and of the reconstruction, with the properties of the image."""
    axis = 1 if slabs.has_strips else 0
    original_stack = concatenate_stacks([sample.original_preview for sample in samples], axis)
    decoded_stack = concatenate_stacks([sample.decoded_preview for sample in samples], axis)
    return slabs.placeholder.replace_stacks(original_stack), slabs.placeholder.replace_stacks(decoded_stack)


def _extract_region(stack: FrameStack, plan: SamplingPlan) -> FrameStack:
    alpha = None if stack.alpha is None else stack.alpha[plan.preview_region]
    return FrameStack(stack.data[plan.preview_region], alpha)


def _compute_worst_band_psnr(strips: Sequence[_BandErrors], peak: float) -> float:
    squared_error_sums, sample_counts, extrema = map(np.array, zip(*strips, strict=True))
    band_mse = squared_error_sums.sum(axis=0) / sample_counts.sum(axis=0).clip(1)
    # A strip without valid samples in a band does not contribute to the range of that band.
    has_samples = sample_counts > 0
    low = extrema[:, 0].min(axis=0, where=has_samples, initial=extrema.max())
    high = extrema[:, 1].max(axis=0, where=has_samples, initial=extrema.min())
    return compute_min_plane_psnr(band_mse, compute_range_width(low, np.maximum(low, high)) / peak)
