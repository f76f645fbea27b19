"""The reconstruction of one slab, and its distortion."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.codecs.base import EncoderStats
from imgcompress.exceptions import TargetError
from imgcompress.image.data import ImageData
from imgcompress.image.nodata import restore_masked_samples
from imgcompress.image.stack import FrameStack
from imgcompress.lrk.header import Header
from imgcompress.metrics.distortion import ErrorMetrics, compute_errors, compute_worst_psnr, is_bitwise_equal
from imgcompress.metrics.ssim import compute_ssim, supports_ssim
from imgcompress.options.methods import COMPRESS_NAME
from imgcompress.pipeline.selection import EncodedSlab


class SlabMetrics(NamedTuple):
    """The measurements of one slab. Squared quantities are divided by the square of the slab's peak."""

    header: Header
    codec_name: str
    stats: EncoderStats
    content: str | None
    is_identical: bool
    ssim: float | None
    mse: float = 0
    sample_count: int = 0  # The number of samples in `mse`.
    max_error: float = 0.0
    worst_psnr: float = math.inf
    centered_sum_of_squares: float = 0  # Only computed if `stats.explained` is None.
    outlier_count: int = 0
    discards_transparent_color: bool = False
    physical_error_norm: float | None = None  # For scaled samples: the root of the sum of the squared errors.


def measure_slab(slab: EncodedSlab, decoded_stacks: Sequence[FrameStack] | None = None) -> SlabMetrics:
    """Measure an encoded slab. `decoded_stacks` is the result of `reconstruct_slab`, if the caller already has it."""
    return measure_stacks(slab.image, decoded_stacks or reconstruct_slab(slab), slab.codec.name, slab.candidate.stats)


def reconstruct_slab(slab: EncodedSlab) -> list[FrameStack]:
    """Return the stacks that decoding the slab produces."""
    original_stacks = slab.image.stacks
    decoded_stacks = []
    for index, (original_stack, samples) in enumerate(zip(original_stacks, slab.candidate.reconstruction, strict=True)):
        if slab.is_lossless:
            # Users delete originals after a lossless run, so the codec's output is verified.
            if not is_bitwise_equal(original_stack.interleave_alpha(), samples):
                raise TargetError(
                    f"the {slab.codec.name} codec did not restore every sample of stack {index}; "
                    "expected bitwise equality, so no file was written"
                )
            decoded_stacks.append(FrameStack.from_interleaved(samples, original_stack.alpha is not None))
        else:
            preprocessed_stack = slab.image.preprocessed_stacks[index]
            mask = preprocessed_stack.outlier_mask
            outliers = None if mask is None else original_stack.data[mask]
            restore_masked_samples(
                samples, preprocessed_stack.nodata_value, preprocessed_stack.spec.high, mask, outliers
            )
            decoded_stacks.append(FrameStack(samples, original_stack.alpha))
    return decoded_stacks


def measure_stacks(
    image: ImageData,
    decoded_stacks: Sequence[FrameStack],
    codec_name: str,
    stats: EncoderStats,
    ssim_frame_indices: np.ndarray | None = None,
) -> SlabMetrics:
    """Compare `decoded_stacks` with the stacks of `image`. `compute_ssim` documents `ssim_frame_indices`."""
    original_arrays = [stack.data for stack in image.stacks]
    decoded_arrays = [stack.data for stack in decoded_stacks]
    metrics = SlabMetrics(
        header=Header.from_image(image),
        codec_name=codec_name,
        stats=stats,
        content=image.content.kind if stats.method == COMPRESS_NAME else None,
        is_identical=all(map(is_bitwise_equal, original_arrays, decoded_arrays)),
        ssim=None,
    )
    if metrics.is_identical:
        ssim = 1.0 if any(map(supports_ssim, decoded_arrays)) else None
        return metrics._replace(ssim=ssim)

    errors = compute_errors(image.preprocessed_stacks, decoded_arrays)
    changes_transparent_color = not image.preserve_transparent_color and any(
        map(_changes_transparent_color, image.stacks, decoded_arrays)
    )
    metrics = metrics._replace(
        ssim=compute_ssim(image.preprocessed_stacks, decoded_arrays, ssim_frame_indices),
        mse=errors.mse,
        sample_count=errors.sample_count,
        max_error=errors.max_error,
        worst_psnr=compute_worst_psnr(image.preprocessed_stacks, errors),
        centered_sum_of_squares=_compute_centered_sum_of_squares(image) if stats.explained is None else 0,
        outlier_count=count_outliers(image),
        discards_transparent_color=changes_transparent_color,
    )
    return _convert_errors_to_physical(metrics, image, errors)


def _convert_errors_to_physical(metrics: SlabMetrics, image: ImageData, errors: ErrorMetrics) -> SlabMetrics:
    if not image.metadata.scalings:
        return metrics
    scales = np.abs([scaling.scale for scaling in image.metadata.scalings])
    stored_norms = np.sqrt(errors.stack_squared_error_sums) * [spec.peak for spec in image.specs]
    return metrics._replace(
        max_error=float(max(scales * errors.stack_max_errors)), physical_error_norm=math.hypot(*scales * stored_norms)
    )


def discards_transparent_color(slab: EncodedSlab) -> bool:
    """Return whether the encoding changes the color of transparent pixels. Decode only if they differ in color."""
    if slab.is_lossless or slab.image.preserve_transparent_color:
        return False
    if not any(map(_has_multiple_transparent_colors, slab.image.stacks)):
        return False
    return any(map(_changes_transparent_color, slab.image.stacks, slab.candidate.reconstruction))


def count_outliers(image: ImageData) -> int:
    """Return the number of samples that are stored losslessly and excluded from the metrics."""
    masks = (stack.outlier_mask for stack in image.preprocessed_stacks)
    return sum(int(np.count_nonzero(mask)) for mask in masks if mask is not None)


def _has_multiple_transparent_colors(stack: FrameStack) -> bool:
    """Return whether the transparent pixels have more than one color. A single color is only a background."""
    if stack.alpha is None or stack.alpha.all():
        return False
    transparent_pixels = stack.data[stack.alpha == 0]
    return bool((transparent_pixels != transparent_pixels[0]).any())


def _changes_transparent_color(original_stack: FrameStack, decoded_samples: np.ndarray) -> bool:
    if not _has_multiple_transparent_colors(original_stack):
        return False
    is_transparent = original_stack.alpha == 0
    return not is_bitwise_equal(original_stack.data[is_transparent], decoded_samples[is_transparent])


def _compute_centered_sum_of_squares(image: ImageData) -> float:
    """Return the sum of squares about the column means of each plane, divided by the squared peak."""
    sum_of_squares = 0.0
    for stack in image.preprocessed_stacks:
        for frame in stack.values:
            # With the channels interleaved, one matrix has the columns of all planes.
            matrix = ScaledMatrix(frame.reshape(len(frame), -1))
            if matrix.variance:
                relative_norm = math.sqrt(matrix.variance) * matrix.scale / stack.spec.peak
                sum_of_squares += relative_norm**2
    return sum_of_squares
