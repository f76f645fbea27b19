"""Verification of a result: it is decoded from its file, and compared with its original."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imgcompress.codecs.base import EncoderStats
from imgcompress.exceptions import DamagedFileError, InputError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.slabs import regroup_frames
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack
from imgcompress.io.exif import has_gps_position
from imgcompress.io.metadata_selection import has_georeferencing
from imgcompress.lrk.provenance import Provenance
from imgcompress.metrics.distortion import is_bitwise_equal
from imgcompress.options.target import PER_SAMPLE_KINDS, TargetKind
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.decode import LrkSource, open_lrk
from imgcompress.pipeline.files import compute_digest, open_input, read_file_info
from imgcompress.pipeline.load import open_image
from imgcompress.pipeline.measure import create_exact_metrics, merge_slab_metrics
from imgcompress.pipeline.preservation import Preservation
from imgcompress.pipeline.results import CompressionMetrics
from imgcompress.pipeline.slab_metrics import SlabMetrics, measure_stacks
from imgcompress.templates.base import FileTemplate, TemplateError
from imgcompress.templates.registry import TEMPLATE_CLASSES
from imgcompress.templates.round_trip import compare_restored_file, has_same_content, parse_template, restore_file
from imgcompress.templates.scratch_file import create_scratch_file
from imgcompress.utils.parallel import imap_parallel

# Every codec preserves these exactly.
_GUARANTEED_FEATURES = (DiscardedFeature.ALPHA, DiscardedFeature.MASKED_SAMPLES)
_SAMPLE_FEATURES = (*_GUARANTEED_FEATURES, DiscardedFeature.TRANSPARENT_COLOR)


class MismatchError(InputError):
    """The result is valid, but does not correspond to the original."""


class OriginalError(InputError):
    """The original cannot be read."""


class VerificationResult(NamedTuple):
    """The differences between a result and its original."""

    metrics: CompressionMetrics
    discarded_features: tuple[DiscardedFeature, ...]  # All differences other than the distortion in `metrics`.
    is_identical: bool  # The result restores the original file byte for byte.
    violation: str | None = None  # A guarantee of the result's target that does not hold for this original.
    is_equivalent: bool = False  # An image file differs from the original only by lossless recompression.


class _SlabComparison(NamedTuple):
    metrics: SlabMetrics
    discarded_features: list[DiscardedFeature]  # Differences in the samples that the metrics exclude.


def verify_lrk(
    original_path: Path, result_path: Path, provenance: Provenance | None, max_pixels: int
) -> VerificationResult:
    """Compare a .lrk file with its original, which is read with the options that `provenance` records."""
    result = open_lrk(result_path, max_pixels)
    restorable_file = result.restorable_file
    # If the original is itself a .lrk file, its source file is not the original.
    is_nested = provenance is not None and provenance.format == "lrk"
    is_exact = restorable_file is not None and restorable_file.is_exact and not is_nested
    if is_exact and _is_unstripped_source(original_path, provenance):
        return _verify_restored_file(original_path, result)

    is_result_gray = result.placeholder.is_gray  # Decodes the result, so that its errors precede the original's.
    summary = result.get_file_summary()
    options = ReadOptions(
        max_pixels=max_pixels,
        gray=is_result_gray,
        frames_first=summary.layout == "images",
        preserve_transparent_color=provenance is not None and provenance.target in PER_SAMPLE_KINDS,
    )
    if provenance is not None:
        options = provenance.restore_read_options(options)
    verification = _compare_with_original(original_path, options, result, summary.codec, result.size_bytes)
    if restorable_file and not result.is_embedded:
        # The template contains everything that the reader discards. Only converted samples remain a loss.
        template = _load_validated_template(result)
        sample_features = [feature for feature in verification.discarded_features if feature in _SAMPLE_FEATURES]
        verification = verification._replace(discarded_features=(*template.discarded_features, *sample_features))
    return verification._replace(violation=_find_violation(result, provenance, verification))


def _is_unstripped_source(original_path: Path, provenance: Provenance | None) -> bool:
    """Return whether `provenance` records the digest of `original_path`, and does not record `--strip`."""
    if provenance is None or provenance.is_stripped:
        return False
    return provenance.digest == compute_digest(original_path)


def _verify_restored_file(original_path: Path, result: LrkSource) -> VerificationResult:
    """Restore the source file as `decompress` does, and compare it with the original without any image reader."""
    summary = result.get_file_summary()
    with open_input(original_path) as original_file:
        if not result.is_embedded:
            is_identical = compare_restored_file(result.lrk_file.parse_template(), result, original_file)
        elif result.read_embedded_file() == original_file.read():
            is_identical = True
        else:
            raise DamagedFileError("the embedded file differs from the original; expected identical bytes")
    metrics = create_exact_metrics(summary.header, summary.codec, result.size_bytes, original_path.stat().st_size)
    return VerificationResult(metrics, discarded_features=(), is_identical=is_identical)


def _load_validated_template(result: LrkSource) -> FileTemplate:
    """Return the template after a trial restoration. A streamable result skips the trial, to avoid a second decode."""
    stored_template = result.lrk_file.parse_template()
    if result.is_streamable:
        return parse_template(stored_template, result.placeholder)
    with create_scratch_file() as scratch_file:
        return restore_file(stored_template, result, scratch_file)


def verify_image(original_path: Path, result_path: Path, max_pixels: int) -> VerificationResult:
    """Compare an image file in any supported format with its original."""
    with open_image(result_path, ReadOptions(max_pixels, physical=True)) as result:
        file_info = result.file_info
        options = ReadOptions(max_pixels, gray=result.placeholder.is_gray, physical=True)
        size_bytes = file_info.size_bytes or 0
        verification = _compare_with_original(original_path, options, result, file_info.format_name, size_bytes)
        original_info = read_file_info(original_path)
        if file_info.digest == original_info.digest:
            metrics = replace(verification.metrics, exact=True)
            return VerificationResult(metrics, discarded_features=(), is_identical=True)
        if file_info.format_name != original_info.format_name or file_info.format_name not in TEMPLATE_CLASSES:
            return verification
        if {DiscardedFeature.ALPHA, DiscardedFeature.COLOR}.intersection(verification.discarded_features):
            return verification  # The templates of files with different channels always differ.
        if verification.metrics.exact and _has_same_content(original_path, result_path, result, is_lossless=True):
            return verification._replace(is_equivalent=True)
        if _has_same_content(original_path, result_path, result, is_lossless=False):
            return verification
    # The reader reports only absent content, but not a changed value.
    return verification._replace(
        discarded_features=(*verification.discarded_features, DiscardedFeature.CHANGED_CONTENT)
    )


def _has_same_content(original_path: Path, result_path: Path, result: ImageSource, *, is_lossless: bool) -> bool:
    """Compare two files of one format by their templates. Without a template, equality is not established."""
    format_name = result.file_info.format_name
    with open_input(original_path) as original_file, open_input(result_path) as result_file, suppress(TemplateError):
        return has_same_content(original_file, result_file, format_name, result, is_lossless=is_lossless)
    return False


def _find_violation(result: LrkSource, provenance: Provenance | None, verification: VerificationResult) -> str | None:
    max_error = verification.metrics.max_error
    error_bound = _get_error_bound(result, provenance)
    if max_error > error_bound:
        return f"a sample has an error of {max_error:g}, but the target guarantees at most {error_bound:g}"
    for feature in _GUARANTEED_FEATURES:
        if feature in verification.discarded_features:
            return f"the result differs from the original in its {feature}; expected identical values"
    return None


def _get_error_bound(result: LrkSource, provenance: Provenance | None) -> float:
    if result.is_lossless:
        return 0
    if provenance is None or provenance.target not in PER_SAMPLE_KINDS:
        return math.inf
    if provenance.target == TargetKind.MAX_RELATIVE_ERROR:
        # The bound is a fraction of each band's range, which is at most the peak.
        max_range = max(spec.peak for spec in result.specs) * (1 + 1e-15)
        return provenance.value * max_range
    return provenance.value


def _compare_with_original(
    original_path: Path, options: ReadOptions, result: ImageSource, codec_name: str, size_bytes: int
) -> VerificationResult:
    with ExitStack() as exit_stack:
        try:
            original_source = exit_stack.enter_context(open_image(original_path, options))
            original_image = original_source.placeholder if result.is_streamable else original_source.read_frames()
        except InputError as error:
            raise OriginalError(error) from error
        _check_shapes(original_image, result.placeholder)

        def compare_slab_pair(pair: tuple[FrameStack, FrameStack]) -> _SlabComparison:
            original_stack, decoded_stack = pair
            return _compare_stacks(original_image.replace_stacks(original_stack), [decoded_stack], codec_name)

        if result.is_streamable:
            slab_pairs = _align_slabs(original_source.iter_slabs(), result.iter_slabs())
            comparisons = list(imap_parallel(compare_slab_pair, slab_pairs))
        else:
            comparisons = [_compare_stacks(original_image, result.read_frames().stacks, codec_name)]

    metrics = merge_slab_metrics(
        original_image, [comparison.metrics for comparison in comparisons], size_bytes, Preservation()
    )
    if not math.isfinite(metrics.rmse):
        raise MismatchError("the result has NaN or infinity where the original has finite values")
    sample_features = [feature for comparison in comparisons for feature in comparison.discarded_features]
    features = [*_list_discarded_properties(original_image, result.placeholder), *sample_features]
    metrics = replace(metrics, exact=metrics.exact and not sample_features, notes=())
    return VerificationResult(metrics, tuple(dict.fromkeys(features)), is_identical=False)


def _align_slabs(
    original_slabs: Iterator[FrameStack], decoded_slabs: Iterator[FrameStack]
) -> Iterator[tuple[FrameStack, FrameStack]]:
    """Yield each original slab with the same frames of the decoded slabs, whose boundaries may differ."""
    pending_slabs: list[FrameStack] = []

    def generate_frame_counts() -> Iterator[int]:
        for original_slab in original_slabs:
            pending_slabs.append(original_slab)
            yield original_slab.frame_count

    for decoded_slab in regroup_frames(decoded_slabs, generate_frame_counts()):
        yield pending_slabs.pop(), decoded_slab


def _check_shapes(original_image: ImageData, result_image: ImageData) -> None:
    original_description = _describe_shapes(original_image)
    result_description = _describe_shapes(result_image)
    if original_description != result_description:
        raise MismatchError(f"the original is {original_description}, but the result is {result_description}")


def _describe_shapes(image: ImageData) -> str:
    """Describe the frame counts, sizes and dtypes. Alpha is omitted, because its loss is reported separately."""
    descriptions = []
    for stack in image.stacks:
        description = FrameStack(stack.data).describe_frame()
        if stack.frame_count != 1:
            description = f"{stack.frame_count:,} frames of {description}"
        descriptions.append(description)
    return "; ".join(descriptions)


def _compare_stacks(
    original_image: ImageData, decoded_stacks: Sequence[FrameStack], codec_name: str
) -> _SlabComparison:
    metrics = measure_stacks(original_image, decoded_stacks, codec_name, EncoderStats())
    features = [DiscardedFeature.TRANSPARENT_COLOR] if metrics.discards_transparent_color else []
    for index, (original_stack, decoded_stack) in enumerate(zip(original_image.stacks, decoded_stacks, strict=True)):
        if not _preserves_alpha(original_stack, decoded_stack):
            features.append(DiscardedFeature.ALPHA)
        mask = original_image.preprocessed_stacks[index].outlier_mask if metrics.outlier_count else None
        if mask is not None and not is_bitwise_equal(original_stack.data[mask], decoded_stack.data[mask]):
            features.append(DiscardedFeature.MASKED_SAMPLES)
    return _SlabComparison(metrics, features)


def _preserves_alpha(original_stack: FrameStack, decoded_stack: FrameStack) -> bool:
    if original_stack.alpha is None:
        return True
    return decoded_stack.alpha is not None and is_bitwise_equal(original_stack.alpha, decoded_stack.alpha)


def _list_discarded_properties(original_image: ImageData, result_image: ImageData) -> list[DiscardedFeature]:
    """Return the features of `original_image`, other than its samples, that `result_image` lacks."""
    features = [DiscardedFeature.COLOR] if original_image.is_converted_to_gray else []
    features += [
        feature for feature in original_image.discarded_features if feature not in result_image.discarded_features
    ]
    result_fields = result_image.metadata.list_present_fields()
    features += [field.feature for field in original_image.metadata.list_present_fields() if field not in result_fields]
    format_name = result_image.file_info.format_name
    # Another format can serialize the same value differently, and a template covers all values.
    if format_name and format_name == original_image.file_info.format_name and format_name not in TEMPLATE_CLASSES:
        for field in original_image.metadata.list_present_fields():
            if getattr(original_image.metadata, field.attribute) != getattr(result_image.metadata, field.attribute):
                features.append(field.feature)
    both_have_exif = bool(original_image.metadata.exif) and bool(result_image.metadata.exif)
    if both_have_exif and has_gps_position(original_image.metadata) and not has_gps_position(result_image.metadata):
        features.append(DiscardedFeature.GPS_POSITION)
    if has_georeferencing(original_image.metadata) and not has_georeferencing(result_image.metadata):
        features.append(DiscardedFeature.GEOREFERENCING)
    if original_image.durations and not result_image.durations:
        features.append(DiscardedFeature.FRAME_TIMING)
    return features
