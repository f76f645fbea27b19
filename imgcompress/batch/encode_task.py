"""The task of svd, pca, nmf, vq and compress."""

import io
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from imgcompress.batch.copy_task import CopyTask
from imgcompress.batch.jobs import Job, JobResult, SkipReason
from imgcompress.batch.output_names import FACTORS_SUFFIX, LRK_SUFFIX, append_suffix, format_output_stem
from imgcompress.batch.writer import AtomicWriter
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import format_loss_notes
from imgcompress.io.metadata_selection import select_reconstruction_metadata
from imgcompress.io.registry import get_default_suffix, list_lossy_formats
from imgcompress.io.writer import check_format_support, select_lossless_format, write_image
from imgcompress.options.target import Target, TargetKind
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.embedding import can_embed_unsupported_file, embed_unsupported_file
from imgcompress.pipeline.encode import STREAMING_TARGET_KINDS
from imgcompress.pipeline.encoding_results import generate_results
from imgcompress.pipeline.factor_export import get_named_factors
from imgcompress.pipeline.files import buffer_pipe, read_file_info
from imgcompress.pipeline.load import open_image
from imgcompress.pipeline.measure import create_exact_metrics, write_and_measure
from imgcompress.pipeline.memory_policy import find_option_obstacle
from imgcompress.pipeline.preservation import format_embedding_note
from imgcompress.pipeline.provenance import is_result_of
from imgcompress.pipeline.results import CompressionMetrics, EncodingResult

if TYPE_CHECKING:
    from imgcompress.pipeline.slab_set import SlabSet

EncodeJobResult = JobResult[CompressionMetrics]

_LOSSLESS_PHOTO_NOTE = (
    "photos are stored losslessly; --photo-quality 85 makes JPEG, HEIC, AVIF and lossy WebP photos much smaller, "
    "and -q 85 any image"
)


@dataclass(frozen=True)
class EncodeTask(WritingTask):
    """Encodes the input once per target, and writes the .lrk files, reconstructions and factors."""

    options: EncodeOptions
    retains_images: bool = False  # The job results include the original and the reconstruction, for plots.

    @property
    def distributes_collections(self) -> bool:
        return self.options.factorization is not None and find_option_obstacle(self.options) is None

    def get_output_stem(self, job: Job) -> Path:
        return self.output_options.get_stem_path(job.relative_path)

    def list_output_paths(self, job: Job) -> list[Path]:
        paths = []
        for target in self.options.targets:
            for planned_result in self._list_possible_results(job, target):
                paths += planned_result.output_paths
        if self.output_options.copy_others:
            paths += CopyTask(self.output_options).list_output_paths(job)
        return paths

    def find_completed_results(self, job: Job) -> list[EncodeJobResult]:
        if not self.output_options.skip_existing or self.retains_images or not job.has_regular_files:
            return []
        get_digest = cache(job.compute_input_digest)
        results = []
        for target in self.options.targets:
            result = self._find_completed_result(job, target, get_digest)
            if result is None:
                return []
            results.append(result)
        self.update_output_attributes([path for result in results for path in result.output_paths], job)
        return results

    def process_job(self, job: Job) -> list[EncodeJobResult]:
        if not self.output_options.copy_others:
            return self._encode_input(job)
        try:
            results = self._encode_input(job)
        except InputError as error:
            return self._copy_input(job, f"copied unchanged, because it cannot be read: {error}")
        if results[0].skip_reason == SkipReason.NO_SIZE_REDUCTION:
            return self._copy_input(job, "copied unchanged, because the .lrk file would not be smaller")
        return results

    @property
    def _skips_larger_outputs(self) -> bool:
        # An archive replaces a skipped output with a copy of the input, which would undo --strip or --gray.
        copy_would_undo_options = self.output_options.copy_others and bool(self.options.format_tokens())
        return self.output_options.skip_if_larger and not copy_would_undo_options

    def _plan_result(self, job: Job, target: Target, image_format: str | None) -> EncodeJobResult:
        """Return a result that contains only the output paths for `target`."""
        output_options = self.output_options
        stem = output_options.get_stem_path(format_output_stem(job.relative_path, self.options, target))
        image_path = None
        if output_options.writes_image and image_format:
            image_path = output_options.file_path or append_suffix(stem, get_default_suffix(image_format))
        lrk_path = None
        if output_options.writes_lrk and not output_options.to_stdout:
            lrk_path = output_options.file_path or append_suffix(stem, LRK_SUFFIX)
        extra_paths = (append_suffix(stem, FACTORS_SUFFIX),) if output_options.writes_factors else ()
        return JobResult(job.display_path, image_path=image_path, lrk_path=lrk_path, extra_paths=extra_paths)

    def _list_possible_results(self, job: Job, target: Target) -> list[EncodeJobResult]:
        return [
            self._plan_result(job, target, image_format) for image_format in self.output_options.list_possible_formats()
        ]

    def _find_completed_result(
        self, job: Job, target: Target, get_digest: Callable[[], bytes]
    ) -> EncodeJobResult | None:
        for planned_result in self._list_possible_results(job, target):
            if self._is_completed(planned_result, job, target, get_digest):
                return replace(planned_result, skip_reason=SkipReason.OUTPUT_EXISTS)
        return None

    def _is_completed(
        self, planned_result: EncodeJobResult, job: Job, target: Target, get_digest: Callable[[], bytes]
    ) -> bool:
        """Return whether the outputs exist, and the provenance of their .lrk file matches the input."""
        if planned_result.lrk_path is None or not self.are_outputs_present(planned_result.output_paths, job):
            return False
        lrk_path = self.output_options.base_directory / planned_result.lrk_path
        try:
            return is_result_of(lrk_path, self.options, target, get_digest)
        except InputError:
            return False

    def _copy_input(self, job: Job, note: str) -> list[EncodeJobResult]:
        return [replace(result, notes=(note,)) for result in CopyTask(self.output_options).process_job(job)]

    def _encode_input(self, job: Job) -> list[EncodeJobResult]:
        mtime_ns = job.compute_mtime_ns()
        if self.options.factorization:
            with job.open_factorization_input(self.options) as image_or_slabs:
                return self._encode_decoded_input(job, image_or_slabs, mtime_ns)
        if not self._allows_streaming(job):
            return self._encode_decoded_input(job, job.read_input_image(self.options.read_options), mtime_ns)
        file = job.get_input()
        if isinstance(file, Path):
            file = buffer_pipe(file)
        try:
            with open_image(file, self.options.read_options) as source:
                if source.is_streamable:
                    write_slabs = partial(write_and_measure, source, self.options)
                    return [self._write_lrk(job, write_slabs, mtime_ns)]
                image = source.read_frames()
        except UnsupportedImageError as error:
            if not can_embed_unsupported_file(file, self.options):
                raise
            write_embedded_file = partial(_write_unsupported_file, file, self.options, str(error))
            return [self._write_lrk(job, write_embedded_file, mtime_ns)]
        return self._encode_decoded_input(job, image, mtime_ns)

    def _allows_streaming(self, job: Job) -> bool:
        """Return whether only a .lrk file is required, and each slab can meet the target independently."""
        if job.is_collection or self.output_options.writes_image or self.retains_images:
            return False
        return self.options.target.kind in STREAMING_TARGET_KINDS

    def _write_lrk(
        self, job: Job, write_lrk: Callable[[BinaryIO], CompressionMetrics], mtime_ns: int | None
    ) -> EncodeJobResult:
        """Call `write_lrk` with the temporary file, or with a buffer for standard output."""
        planned_result = self._plan_result(job, self.options.target, image_format=None)
        if self.output_options.dry_run:
            return replace(planned_result, skip_reason=SkipReason.DRY_RUN)
        if planned_result.lrk_path is None:
            buffer = io.BytesIO()
            metrics = write_lrk(buffer)
            planned_result = replace(planned_result, stdout_data=buffer.getvalue())
        else:
            with self.create_writer(job) as writer:
                metrics = writer.write_file(planned_result.lrk_path, write_lrk, mtime_ns)
                if self._should_skip_larger_output(metrics):
                    writer.discard_files()
                    return _create_no_reduction_result(job, metrics)
        return replace(planned_result, payload=metrics, notes=self._collect_notes(metrics))

    def _encode_decoded_input(
        self, job: Job, image: "ImageData | SlabSet", mtime_ns: int | None
    ) -> list[EncodeJobResult]:
        """Encode `image` for each target. No directory or file is created before the first encoding succeeds."""
        placeholder = image if isinstance(image, ImageData) else image.placeholder
        image_format = self.output_options.image_format or select_lossless_format(placeholder)
        if self.output_options.writes_image:
            check_format_support(placeholder, image_format)
        if self.output_options.dry_run:
            planned_results = (self._plan_result(job, target, image_format) for target in self.options.targets)
            return [replace(result, skip_reason=SkipReason.DRY_RUN) for result in planned_results]
        results = []
        with self.create_writer(job) as writer:
            encoding_results = generate_results(image, self.options)
            for target in self.options.targets:
                original_image, encoding_result = next(encoding_results)
                if self._should_skip_larger_output(encoding_result.metrics):
                    result = _create_no_reduction_result(job, encoding_result.metrics)
                else:
                    planned_result = self._plan_result(job, target, image_format)
                    # Each thread that decodes the reconstruction holds one slab.
                    with nullcontext() if isinstance(image, ImageData) else image.limit_threads():
                        result = self._write_outputs(writer, planned_result, encoding_result, image_format, mtime_ns)
                if self.retains_images:
                    result = replace(result, original_image=original_image, encoding_result=encoding_result)
                results.append(result)
                del encoding_result  # Release the reconstruction before the next target is encoded.
        return results

    def _write_outputs(
        self,
        writer: AtomicWriter,
        planned_result: EncodeJobResult,
        encoding_result: EncodingResult,
        image_format: str,
        mtime_ns: int | None,
    ) -> EncodeJobResult:
        """Write the files of `planned_result`, and return it with the metrics and notes."""
        notes = self._collect_notes(encoding_result.metrics)
        image_bytes = None
        for factors_path in planned_result.extra_paths:
            writer.write_file(factors_path, partial(_write_factors, encoding_result), mtime_ns)
        if planned_result.image_path is not None:
            write_reconstruction = partial(_write_reconstruction, encoding_result, image_format)
            notes += writer.write_file(planned_result.image_path, write_reconstruction, mtime_ns)
            image_bytes = writer.file_sizes[planned_result.image_path]
        if planned_result.lrk_path is not None:
            writer.write_file(planned_result.lrk_path, lambda file: file.write(encoding_result.data), mtime_ns)
        return replace(
            planned_result,
            payload=encoding_result.metrics,
            image_bytes=image_bytes,
            notes=notes,
            stdout_data=encoding_result.data if self.output_options.to_stdout else None,
        )

    def _should_skip_larger_output(self, metrics: CompressionMetrics) -> bool:
        return self._skips_larger_outputs and metrics.lrk_bytes >= (metrics.input_bytes or 0)

    def _collect_notes(self, metrics: CompressionMetrics) -> tuple[str, ...]:
        if metrics.content == "photo" and self.options.target.kind == TargetKind.LOSSLESS:
            return (*metrics.notes, _LOSSLESS_PHOTO_NOTE)
        return metrics.notes


def _create_no_reduction_result(job: Job, metrics: CompressionMetrics) -> EncodeJobResult:
    return JobResult(job.display_path, metrics, skip_reason=SkipReason.NO_SIZE_REDUCTION, notes=metrics.notes)


def _write_unsupported_file(
    source_file: Path | bytes, options: EncodeOptions, reason: str, file: BinaryIO
) -> CompressionMetrics:
    """Embed a valid file that cannot be decoded for `reason`."""
    file_info = read_file_info(source_file)
    data, codec_name, header = embed_unsupported_file(file_info, options)
    file.write(data)
    metrics = create_exact_metrics(header, codec_name, len(data), file_info.size_bytes)
    return replace(metrics, notes=(format_embedding_note(f"it cannot be decoded: {reason}"),))


def _write_factors(encoding_result: EncodingResult, file: BinaryIO) -> None:
    np.savez(file, allow_pickle=False, **get_named_factors(encoding_result))


def _write_reconstruction(encoding_result: EncodingResult, image_format: str, file: BinaryIO) -> tuple[str, ...]:
    """Write the decoded image to `file`, and return notes on what `image_format` does not preserve."""
    metadata = select_reconstruction_metadata(encoding_result.image.metadata)
    source = encoding_result.open_decoded_image().replace_metadata(metadata)
    discarded_features = write_image(source, file, image_format)
    notes = format_loss_notes(discarded_features, "image")
    if image_format in list_lossy_formats():
        notes += (f"{image_format} adds further loss; the metrics are those of the .lrk file",)
    return notes
