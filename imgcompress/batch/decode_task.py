"""The task of decompress."""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from imgcompress.batch.filesystem import PathCollisionDetector
from imgcompress.batch.jobs import Job, JobResult, SkipReason
from imgcompress.batch.output_formats import (
    OutputFormatChoice,
    choose_member_format,
    choose_output_format,
    format_reencoding_note,
)
from imgcompress.batch.output_names import derive_decoded_stem, ensure_format_suffix, ensure_image_suffix
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import ImgcompressError, InputError, OutputError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, format_loss_notes
from imgcompress.image.slabs import regroup_frames
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.io.gzip_signature import GZIP_SUFFIX
from imgcompress.io.metadata_selection import strip_metadata
from imgcompress.io.registry import (
    DEFAULT_QUALITY,
    ORIGINAL_FORMAT,
    has_lossless_mode,
    infer_input_format,
    is_instrument_format,
    list_lossy_formats,
)
from imgcompress.io.resizing import exceeds_size, shrink_image
from imgcompress.io.writer import can_stream
from imgcompress.pipeline.collection import split_collection
from imgcompress.pipeline.decode import LrkSource, open_lrk
from imgcompress.pipeline.files import compute_digest
from imgcompress.pipeline.restore import write_source_file
from imgcompress.pipeline.results import FileSummary

DecodeJobResult = JobResult[FileSummary]


class _OutputFile(NamedTuple):
    path: Path
    write_contents: Callable[[BinaryIO], tuple[str, ...]]  # Returns the notes for the user.


class _LrkPreview(NamedTuple):
    """The properties of a .lrk file that determine its output names."""

    restored_format: str | None = None  # Set if the source file is restored.
    member_names: Sequence[str] = ()
    original_digest: bytes = b""  # Set if the file stores its original without loss.


@dataclass(frozen=True)
class DecodeTask(WritingTask):
    """Decodes a .lrk file to one image, or to one image per member of a collection."""

    max_pixels: int
    rank: int | None = None
    frames: slice | None = None
    strip: bool = False
    quality: int | None = None
    max_size: int | None = None  # The limit on the longest side. Requires `strip`.

    def get_output_stem(self, job: Job) -> Path:
        return self.output_options.get_stem_path(derive_decoded_stem(job.relative_path))

    def list_output_paths(self, job: Job) -> list[Path]:
        return [path for paths in self._list_paths_per_image(job) for path in paths]

    def find_completed_results(self, job: Job) -> list[DecodeJobResult]:
        """Skip the job if its output is the original itself. Any other output is compared after decoding."""
        if not self.output_options.skip_existing or self.strip or not job.has_regular_files:
            return []
        preview = self._preview_input(job)
        if not preview.original_digest or preview.restored_format is None or self.output_options.to_stdout:
            return []
        path = self.output_options.file_path or ensure_image_suffix(self.get_output_stem(job), preview.restored_format)
        with suppress(InputError):
            absolute_path = self.output_options.base_directory / path
            if self.are_outputs_present([path], job) and compute_digest(absolute_path) == preview.original_digest:
                self.update_output_attributes([path], job)
                return [JobResult(job.display_path, skip_reason=SkipReason.OUTPUT_EXISTS, image_path=path)]
        return []

    def process_job(self, job: Job) -> list[DecodeJobResult]:
        mtime_ns = job.compute_mtime_ns()
        source = open_lrk(job.get_input(), self.max_pixels, rank=self.rank, frames=self.frames)
        summary = source.get_file_summary()
        output_files = self._plan_output_files(job, source)
        result = JobResult(job.display_path, summary)
        if not self.output_options.to_stdout:
            result = _attach_image_paths(result, [output_file.path for output_file in output_files])
        if self.output_options.dry_run:
            return [replace(result, skip_reason=SkipReason.DRY_RUN)]
        notes = list(summary.notes)
        if self.output_options.to_stdout:
            buffer = io.BytesIO()
            notes += output_files[0].write_contents(buffer)
            data = buffer.getvalue()
            return [replace(result, notes=tuple(notes), stdout_data=data, image_bytes=len(data))]
        with self.create_writer(job) as writer:
            for output_file in output_files:
                notes += writer.write_file(output_file.path, output_file.write_contents, mtime_ns)
        unique_notes = tuple(dict.fromkeys(notes))
        return [replace(result, notes=unique_notes, image_bytes=sum(writer.file_sizes.values()))]

    @property
    def _is_partial_decode(self) -> bool:
        return self.rank is not None or self.frames is not None

    def _exceeds_max_size(self, source: LrkSource) -> bool:
        # Unlike `source.specs`, the summary does not decode an embedded file.
        return self.max_size is not None and exceeds_size(source.get_file_summary().header.specs, self.max_size)

    def _list_paths_per_image(self, job: Job) -> list[list[Path]]:
        """Return the possible output paths of each image in the file, without decoding it."""
        if self.output_options.is_single_file:
            return [[self.output_options.file_path]] if self.output_options.file_path else []
        stem = self.get_output_stem(job)
        preview = self._preview_input(job)
        if preview.restored_format is not None:
            return [[ensure_image_suffix(stem, preview.restored_format)]]
        if preview.member_names:
            member_stems = [stem.parent / name for name in dict.fromkeys(preview.member_names)]
            return [[path, *self._list_suffixed_paths(path)] for path in member_stems if path.name]
        if self.output_options.image_format == ORIGINAL_FORMAT:
            return [[stem, *self._list_suffixed_paths(stem)]]
        return [self._list_suffixed_paths(stem)]

    def _list_suffixed_paths(self, stem: Path) -> list[Path]:
        return [ensure_format_suffix(stem, format_name) for format_name in self.output_options.list_possible_formats()]

    def _preview_input(self, job: Job) -> _LrkPreview:
        """Read the header of the input. Only `process_job` may read a pipe or report an invalid file."""
        try:
            path_or_bytes = job.get_input()
            if isinstance(path_or_bytes, Path) and not os.path.isfile(path_or_bytes):
                return _LrkPreview()
            source = open_lrk(path_or_bytes, self.max_pixels)
            provenance = source.provenance
            is_exact = source.restorable_file is not None and source.restorable_file.is_exact
            original_digest = provenance.digest if is_exact and provenance and not provenance.options else b""
            return _LrkPreview(self._find_restored_format(source), source.frame_names, original_digest)
        except ImgcompressError:
            return _LrkPreview()

    def _find_restored_format(self, source: LrkSource) -> str | None:
        """Return the format of the source file if the options allow restoring it, or None to convert the samples."""
        restorable_file = source.restorable_file
        if restorable_file is None or self._is_partial_decode or self._exceeds_max_size(source):
            return None
        format_name = restorable_file.format_name
        # Only a JPEG file can be stripped without decoding it.
        if self.strip and not (source.is_embedded and format_name == "jpeg"):
            return None
        requested_format = self.output_options.image_format
        if requested_format is None:  # The default adds no loss.
            is_requested = restorable_file.is_exact or format_name not in list_lossy_formats()
        elif requested_format == format_name:
            is_requested = not (self.quality and source.is_embedded)
        else:
            is_requested = requested_format == ORIGINAL_FORMAT
        return format_name if is_requested else None

    def _restore_source_file(self, source: LrkSource, format_name: str, path: Path, file: BinaryIO) -> tuple[str, ...]:
        quality = self.quality or DEFAULT_QUALITY
        use_gzip = None
        if is_instrument_format(format_name) and infer_input_format(path) and not self.output_options.to_stdout:
            use_gzip = path.suffix.lower() == GZIP_SUFFIX  # nibabel selects the decompressor by the suffix.
        discarded_features = write_source_file(source, file, quality, strip=self.strip, use_gzip=use_gzip)
        notes = format_loss_notes(discarded_features, "image")
        if not source.is_embedded and format_name in list_lossy_formats():
            return (format_reencoding_note(format_name, quality), *notes)
        return notes

    def _plan_output_files(self, job: Job, lrk_source: LrkSource) -> list[_OutputFile]:
        stem = self.get_output_stem(job)
        restored_format = self._find_restored_format(lrk_source)
        if restored_format is not None:
            path = self.output_options.file_path or ensure_image_suffix(stem, restored_format)
            return [_OutputFile(path, partial(self._restore_source_file, lrk_source, restored_format, path))]
        source: ImageSource = lrk_source
        has_member_files = bool(lrk_source.frame_names) and not self.output_options.is_single_file
        if self.max_size and self._exceeds_max_size(lrk_source):
            source = MemorySource(shrink_image(lrk_source, self.max_size))
        elif not has_member_files and not self._can_stream(job, lrk_source):
            source = MemorySource(lrk_source.read_frames())
        if self.strip:
            source = source.replace_metadata(strip_metadata(source.placeholder.metadata))
        if has_member_files:
            return self._plan_member_files(stem.parent, source)
        choice = self._choose_format(job, lrk_source, source.placeholder)
        discarded_features = list(source.discarded_features)
        restorable_file = lrk_source.restorable_file
        if restorable_file and restorable_file.has_template_only_content and not self.strip:
            discarded_features.append(DiscardedFeature.TEMPLATE_CONTENT)
        choice = choice._replace(notes=format_loss_notes(discarded_features, "image") + choice.notes)
        path = self.output_options.file_path or choice.build_path(stem)
        return [_OutputFile(path, partial(choice.write_source, source))]

    def _can_stream(self, job: Job, source: LrkSource) -> bool:
        """Return whether the slabs of `source` can be decoded while the output is written."""
        return can_stream(source, self._choose_format(job, source, source.placeholder).format_name)

    def _choose_format(self, job: Job, source: LrkSource, image: ImageData) -> OutputFormatChoice:
        original_format = source.provenance.format if source.provenance else ""
        if original_format in ("", "lrk"):
            # A file of version 1 does not record the original format, but its name contains the original suffix.
            original_format = infer_input_format(self.get_output_stem(job))
        # `source.is_lossless` reads every slab, so it is read only if `original_format` has a lossless mode.
        is_lossless = has_lossless_mode(original_format) and source.is_lossless
        return choose_output_format(
            image, self.output_options.image_format, self.quality, original_format, is_lossless=is_lossless
        )

    def _plan_member_files(self, directory: Path, source: ImageSource) -> list[_OutputFile]:
        """Return the file of each member. They must be written in order, because that decodes each slab once."""
        members = list(split_collection(source.placeholder))
        stacks = regroup_frames(source.iter_slabs(), (image.frame_count for _, image in members))

        def write_member(choice: OutputFormatChoice, image: ImageData, file: BinaryIO) -> tuple[str, ...]:
            return choice.write_source(MemorySource(image.replace_stacks(next(stacks))), file)

        real_directory = (self.output_options.base_directory / directory).resolve()
        detector = PathCollisionDetector[Path]()
        output_files = []
        for member_name, image in members:
            _check_member_name(member_name, real_directory)
            choice = choose_member_format(image, self.output_options.image_format, self.quality, member_name)
            path = choice.build_path(directory / member_name)
            if colliding_paths := detector.register_path(self.output_options.base_directory / path, path):
                raise OutputError(_format_member_collision(colliding_paths[0], path))
            output_files.append(_OutputFile(path, partial(write_member, choice, image)))
        return output_files


def _attach_image_paths(result: DecodeJobResult, paths: Sequence[Path]) -> DecodeJobResult:
    return replace(result, image_path=paths[0], extra_paths=tuple(paths[1:]))


def _check_member_name(member_name: str, real_directory: Path) -> None:
    """Raise InputError unless `member_name` resolves to a path inside `real_directory`."""
    components = PurePosixPath(member_name).parts
    if (
        not components
        or ".." in components
        or not (real_directory / member_name).resolve().is_relative_to(real_directory)
    ):
        raise InputError(
            f"the image name {member_name!r} refers to a path outside the output directory; "
            "expected a relative path inside it"
        )


def _format_member_collision(first_path: Path, second_path: Path) -> str:
    # Compare strings, because WindowsPath equality ignores case.
    if str(first_path) == str(second_path):
        return f"two of its images would be named {second_path}; specify a --format that results in distinct names"
    return f"two of its images would be named {first_path} and {second_path}, which are equal on this file system"
