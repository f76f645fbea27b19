"""The metrics of a complete file, from its actual bytes and the samples that they decode to."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, format_loss_notes
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.image.stack import FrameStack, concatenate_stacks
from imgcompress.lrk.header import Header
from imgcompress.metrics.distortion import compute_psnr
from imgcompress.metrics.ssim import supports_ssim
from imgcompress.options.methods import COMPRESS_NAME
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.embedding import EmbeddedFile
from imgcompress.pipeline.encode import EncodedFile, write_smallest
from imgcompress.pipeline.preservation import Preservation
from imgcompress.pipeline.results import CompressionMetrics, EncodingResult, merge_codec_names, merge_ranks
from imgcompress.pipeline.slab_metrics import SlabMetrics, measure_slab, reconstruct_slab
from imgcompress.utils.parallel import map_parallel

# A result with at least this PSNR that explains less than this fraction of the variance gets a note.
_LOW_CONTRAST_MIN_PSNR = 30
_LOW_CONTRAST_MAX_EXPLAINED = 0.5


def measure_result(image: ImageData, encoded_file: EncodedFile) -> EncodingResult:
    """Reconstruct `encoded_file`, and compare it with `image`."""
    data, slabs, preservation = encoded_file
    if preservation.embedded_file is not None:
        metrics = _describe_embedded_image(MemorySource(image), preservation.embedded_file, preservation)
        return EncodingResult(data=data, image=image, factors=(), shifts=(), metrics=metrics)
    stacks_by_slab = map_parallel(reconstruct_slab, slabs)
    slab_metrics = list(map(measure_slab, slabs, stacks_by_slab))
    if len(stacks_by_slab) == 1:
        (decoded_stacks,) = stacks_by_slab
    else:
        decoded_stacks = [concatenate_stacks([stack for (stack,) in stacks_by_slab])]
    return create_result(image, data, decoded_stacks, slab_metrics, preservation)


def write_and_measure(source: ImageSource, options: EncodeOptions, file: BinaryIO) -> CompressionMetrics:
    """Call `write_smallest`, and measure each slab before it is released."""
    slab_metrics, preservation = write_smallest(source, options, file, measure_slab)
    if preservation.embedded_file is not None:
        return _describe_embedded_image(source, preservation.embedded_file, preservation)
    return merge_slab_metrics(source.placeholder, slab_metrics, file.tell(), preservation)


def create_result(
    image: ImageData,
    data: bytes,
    decoded_stacks: Sequence[FrameStack],
    slab_metrics: Sequence[SlabMetrics],
    preservation: Preservation,
) -> EncodingResult:
    """Assemble the result for the file `data`, which encodes `image`."""
    stats = slab_metrics[0].stats
    return EncodingResult(
        data=data,
        image=image.replace_stacks(*decoded_stacks),
        factors=stats.factors,
        shifts=stats.shifts,
        metrics=merge_slab_metrics(image, slab_metrics, len(data), preservation),
    )


def create_exact_metrics(
    header: Header, codec_name: str, size_bytes: int, input_bytes: int | None
) -> CompressionMetrics:
    """Return the metrics of a file whose sample data has been compared with its source byte for byte."""
    has_ssim = any(supports_ssim(FrameStack.from_spec(spec).data) for spec in header.specs)
    return CompressionMetrics(
        header=header,
        lrk_bytes=size_bytes,
        codec=codec_name,
        method=COMPRESS_NAME,
        layout=None,
        ranks=None,
        explained=1.0,
        rmse=0.0,
        max_error=0.0,
        worst_psnr=math.inf,
        exact=True,
        psnr=math.inf,
        ssim=1.0 if has_ssim else None,
        content=None,
        values_stored=None,
        input_bytes=input_bytes,
    )


def _describe_embedded_image(
    source: ImageSource, embedded_file: EmbeddedFile, preservation: Preservation
) -> CompressionMetrics:
    image = source.placeholder
    data, codec_name, header = embedded_file
    return replace(
        create_exact_metrics(header, codec_name, len(data), image.file_info.size_bytes),
        exact=preservation.is_complete or not image.is_converted,
        content="measurement" if source.is_streamable else image.content.kind,
        notes=image.read_warnings + preservation.notes + format_loss_notes(preservation.discarded_features, ".lrk"),
    )


def merge_slab_metrics(
    image: ImageData, slabs: Sequence[SlabMetrics], size_bytes: int, preservation: Preservation
) -> CompressionMetrics:
    """Combine the metrics of all slabs. Only the properties of `image` are used, so it may be a placeholder."""
    header = Header.from_slab_headers([slab.header for slab in slabs])
    stats = slabs[0].stats
    peak = header.specs[0].peak
    sample_count = sum(spec.sample_count for spec in header.specs)

    # Each slab is normalized by its own peak. These factors convert its squares to the peak of the file.
    peak_factors = [(slab.header.specs[0].peak / peak) ** 2 for slab in slabs]
    slab_error_sums = [slab.mse * slab.sample_count for slab in slabs]
    squared_error_sum = float(np.dot(slab_error_sums, peak_factors))
    compared_sample_count = sum(map(_count_compared_samples, slabs))
    mse = squared_error_sum / max(compared_sample_count, 1)
    explained = stats.explained
    if explained is None:
        sum_of_squares = float(np.dot([slab.centered_sum_of_squares for slab in slabs], peak_factors))
        explained = 1 - mse * sample_count / sum_of_squares if sum_of_squares else 1.0
    psnr = compute_psnr(mse)
    rmse = math.sqrt(mse) * peak
    if physical_norms := [slab.physical_error_norm for slab in slabs if slab.physical_error_norm]:
        rmse = math.hypot(*physical_norms) / math.sqrt(compared_sample_count)

    notes = stats.notes + image.read_warnings + _format_preservation_notes(preservation, slabs, sample_count)
    if explained < _LOW_CONTRAST_MAX_EXPLAINED and psnr >= _LOW_CONTRAST_MIN_PSNR:
        notes += ("the image has low contrast, so this PSNR preserves little of its variance; specify a higher PSNR",)
    return CompressionMetrics(
        header=header,
        lrk_bytes=size_bytes,
        codec=merge_codec_names(slab.codec_name for slab in slabs),
        method=stats.method,
        layout=stats.layout,
        ranks=merge_ranks(slab.stats.ranks for slab in slabs),
        notes=notes,
        explained=explained,
        energy=stats.energy,
        rmse=rmse,
        sample_scale=abs(image.metadata.scalings[0].scale) if image.metadata.scalings else 1,
        max_error=max(slab.max_error for slab in slabs),
        worst_psnr=min(slab.worst_psnr for slab in slabs),
        exact=all(slab.is_identical for slab in slabs) and (preservation.is_complete or not image.is_converted),
        psnr=psnr,
        ssim=_compute_mean_ssim(slabs),
        content=slabs[len(slabs) // 2].content,
        values_stored=_count_stored_values(slabs),
        input_bytes=image.file_info.size_bytes,
    )


def _count_compared_samples(slab: SlabMetrics) -> int:
    """Return the slab's weight in the MSE. An identical slab is not measured, so all its samples count."""
    return slab.header.specs[0].sample_count if slab.is_identical else slab.sample_count


def _compute_mean_ssim(slabs: Sequence[SlabMetrics]) -> float | None:
    """Return the mean over the frames that have an SSIM."""
    weighted_sum = 0.0
    frame_count = 0
    for slab in slabs:
        if slab.ssim is not None:
            weighted_sum += slab.ssim * slab.header.frame_count
            frame_count += slab.header.frame_count
    return weighted_sum / frame_count if frame_count else None


def _count_stored_values(slabs: Sequence[SlabMetrics]) -> int | None:
    value_counts = [slab.stats.values_stored for slab in slabs if slab.stats.values_stored is not None]
    return sum(value_counts) if len(value_counts) == len(slabs) else None


def _format_preservation_notes(
    preservation: Preservation, slabs: Sequence[SlabMetrics], sample_count: int
) -> tuple[str, ...]:
    features = list(preservation.discarded_features)
    if any(slab.discards_transparent_color for slab in slabs):
        features.append(DiscardedFeature.TRANSPARENT_COLOR)
    outlier_count = sum(slab.outlier_count for slab in slabs)
    return preservation.notes + format_loss_notes(features, ".lrk") + format_outlier_notes(outlier_count, sample_count)


def format_outlier_notes(outlier_count: int, sample_count: int) -> tuple[str, ...]:
    """Return a note on the masked samples, or no note if there are none."""
    if not outlier_count:
        return ()
    return (
        f"{outlier_count:,} of {sample_count:,} samples are NaN, no-data or outliers: "
        "they are stored exactly, and excluded from the metrics",
    )
