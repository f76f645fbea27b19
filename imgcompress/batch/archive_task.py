"""The task that stores one file in an archive. It compares the file with its manifest entry, and derives a new one."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from imgcompress.batch.archive_listing import UnlistedFile, create_file_entry, is_original_of
from imgcompress.batch.digests import compute_prefix_sha256, compute_sha256, is_stored_file_intact
from imgcompress.batch.jobs import Job, JobResult, SkipReason
from imgcompress.batch.manifest import FileEntry, StorageType, format_target
from imgcompress.batch.manifest_writer import ManifestChange
from imgcompress.batch.permissions import Permissions
from imgcompress.batch.restored_files import is_restored_file
from imgcompress.batch.writer import PendingRename
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import InputError, OutputError
from imgcompress.options.target import TargetKind
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.files import buffer_pipe, translate_os_errors

_NOT_EXECUTABLE = Permissions(0o666)
_DIFFERENT_FILE_ADVICE = "rename this file to keep both. --force destroys the archived one, which may be its only copy"


@dataclass(frozen=True)
class ArchiveTask(WritingTask):
    """Wraps the task that encodes or copies one input. Its results have a `manifest_change`.

    Attributes
    ----------
    storage_task : WritingTask
        The `EncodeTask` or `CopyTask`.
    options : EncodeOptions
        Options of the command.
    name : str
        Name of the input. The `relative_path` of the job ends with a shorter name if this one is too long.
    entry : FileEntry or None
        Result of `find_manifest_entry`.
    is_pending : bool
        Whether the manifest lists `name` as pending.
    stored_names : tuple of str
        Names of the files that `storage_task` might write.
    """

    storage_task: WritingTask
    options: EncodeOptions
    name: str
    entry: FileEntry | None
    is_pending: bool
    stored_names: tuple[str, ...]

    def get_output_stem(self, job: Job) -> Path:
        return self.storage_task.get_output_stem(job)

    def list_output_paths(self, job: Job) -> list[Path]:
        return self.storage_task.list_output_paths(job)

    def find_completed_results(self, job: Job) -> list[JobResult]:
        entry = self.entry
        if entry is None or not self.output_options.skip_existing or not job.has_regular_files:
            return []
        with suppress(InputError):
            sha256 = compute_sha256(job.get_input())
            is_original = entry.name == self.name and entry.matches_original(sha256)
            is_current = is_original and self._has_requested_encoding(entry, job)
            is_known_restoration = sha256 in entry.restored_sha256 and self._accepts_restored_file(entry)
            if (is_current or is_known_restoration) and is_stored_file_intact(self._get_directory(job), entry):
                return [self._skip_input(job, entry, sha256)]
        return []

    def process_job(self, job: Job) -> list[JobResult]:
        job = _buffer_input(job)
        entry = self.entry
        if entry is None:
            return self._store_input(job, None, may_replace=False)
        sha256 = compute_sha256(job.get_input())
        is_intact = is_stored_file_intact(self._get_directory(job), entry)
        may_skip = self.output_options.skip_existing or not self.output_options.force
        if is_intact and may_skip and self._is_encoding_needless(job, entry, sha256):
            return [self._skip_input(job, entry, sha256)]
        if entry.name != self.name:
            return self._store_input(job, None, may_replace=False)
        may_replace = self.output_options.force or self._check_replacement(job, entry, sha256, is_intact=is_intact)
        return self._store_input(job, entry, may_replace=may_replace)

    def _get_directory(self, job: Job) -> Path:
        return self.output_options.base_directory / self.get_output_stem(job).parent

    def _has_requested_encoding(self, entry: FileEntry, job: Job) -> bool:
        if entry.storage_type == StorageType.COPY:
            # An exact copy meets every quality target, but does not apply --strip or --gray.
            return job.input_files[0].is_copy or not self.options.format_tokens()
        return entry.target == self._format_target() and entry.options == self.options.format_tokens()

    def _accepts_restored_file(self, entry: FileEntry) -> bool:
        """Return whether `entry` meets the options for a file that was restored from it, and so has no further loss."""
        is_target_met = self.options.target.kind == TargetKind.LOSSLESS or entry.target == self._format_target()
        return is_target_met and set(self.options.format_tokens().split()) <= set(entry.options.split())

    def _format_target(self) -> str:
        return format_target(self.options.target.kind.value, self.options.target.value)

    def _is_encoding_needless(self, job: Job, entry: FileEntry, sha256: str) -> bool:
        """Return whether the input is an image that the intact `entry` stores as a copy, or was restored from it."""
        if entry.name == self.name and entry.matches_original(sha256):
            is_copied_image = entry.storage_type == StorageType.COPY and not job.input_files[0].is_copy
            return is_copied_image and self._has_requested_encoding(entry, job)
        lrk_path = self._get_directory(job) / entry.stored_name
        max_pixels = self.options.read_options.max_pixels
        return self._accepts_restored_file(entry) and is_restored_file(self.name, sha256, lrk_path, entry, max_pixels)

    def _check_replacement(self, job: Job, entry: FileEntry, sha256: str, *, is_intact: bool) -> bool:
        """Return whether the input extends the original of `entry`. Raise OutputError if replacing it loses data."""
        stored_path = self.get_output_stem(job).parent / entry.stored_name
        if not is_intact and os.path.lexists(self.output_options.base_directory / stored_path):
            # A run that was killed may have written it from this input. The writer rejects any other contents.
            return False
        is_original = entry.matches_original(sha256)
        is_extended = not is_original and _starts_with_original(job.get_input(), entry)
        if not entry.sha256:
            raise OutputError(f"{stored_path} does not record its original, which may differ; {_DIFFERENT_FILE_ADVICE}")
        if not (is_original or is_extended or sha256 in entry.restored_sha256):
            raise OutputError(f"{stored_path} stores a different file with this name; {_DIFFERENT_FILE_ADVICE}")
        if is_intact and entry.storage_type == StorageType.LRK and not self._has_requested_encoding(entry, job):
            raise OutputError(_format_options_error(stored_path, f"{entry.target} {entry.options}".strip()))
        return is_extended

    def _store_input(self, job: Job, entry: FileEntry | None, *, may_replace: bool) -> list[JobResult]:
        """Encode or copy the input. `may_replace` allows the loss of the stored file of `entry`."""
        # The commit of this task decides whether a file may be replaced.
        storage_options = replace(self.output_options, force=True, skip_existing=False)
        storage_task = replace(self.storage_task, output_options=storage_options)
        renames: list[PendingRename] = []
        (result,) = storage_task.process_job(replace(job, task=storage_task, deferred_renames=renames))
        if not renames:
            return [result]
        (rename,) = renames
        stored_name = rename.output_path.name
        is_forced = may_replace and entry is not None and entry.stored_name == stored_name
        assert job.deferred_renames is not None  # `execute_job` commits or discards them.
        job.deferred_renames.append(rename._replace(is_forced=is_forced))
        storage_type = StorageType.COPY if result.copy_path else StorageType.LRK
        new_entry = create_file_entry(rename.temp_path, UnlistedFile(stored_name, self.name, storage_type))
        sha256 = new_entry.sha256 if result.copy_path else compute_sha256(job.get_input())
        if not new_entry.matches_original(sha256):
            raise InputError("the file changed while it was being archived")
        new_entry = _describe_input(new_entry, job, sha256, rename.temp_path)
        obsolete_names = self._find_redundant_files(job, new_entry)
        if entry is not None and entry.stored_name != stored_name:
            if may_replace:
                obsolete_names += (entry.stored_name,)
            elif entry.storage_type == StorageType.COPY and is_stored_file_intact(self._get_directory(job), entry):
                raise OutputError(_format_options_error(rename.output_path.with_name(entry.stored_name), "a copy"))
        change = ManifestChange(self._get_directory(job), self.name, new_entry, entry, obsolete_names)
        return [replace(result, manifest_change=change)]

    def _skip_input(self, job: Job, entry: FileEntry, sha256: str) -> JobResult:
        stored_path = self.get_output_stem(job).parent / entry.stored_name
        self.update_output_attributes([stored_path], job)
        new_entry = _describe_input(entry, job, sha256, self.output_options.base_directory / stored_path)
        obsolete_names = self._find_redundant_files(job, entry)
        change = None
        if new_entry != entry or obsolete_names or self.is_pending:
            change = ManifestChange(self._get_directory(job), self.name, new_entry, entry, obsolete_names)
        result: JobResult = JobResult(job.display_path, skip_reason=SkipReason.OUTPUT_EXISTS, manifest_change=change)
        if entry.storage_type == StorageType.COPY:
            return replace(result, copy_path=stored_path)
        return replace(result, lrk_path=stored_path)

    def _find_redundant_files(self, job: Job, entry: FileEntry) -> tuple[str, ...]:
        """Return the other stored forms of the input: a complete or truncated copy, or a .lrk file beside its copy."""
        redundant_names = []
        directory = self._get_directory(job)
        for stored_name in self.stored_names:
            path = directory / stored_name
            if stored_name == entry.stored_name or job.protected_paths or not os.path.isfile(path):
                continue
            with suppress(InputError, OSError):
                is_prefix = compute_prefix_sha256(job.get_input(), path.stat().st_size) == compute_sha256(path)
                if is_prefix or (entry.storage_type == StorageType.COPY and is_original_of(job.get_input(), path)):
                    redundant_names.append(stored_name)
        return tuple(redundant_names)


def _buffer_input(job: Job) -> Job:
    """Return `job` with an input that can be read repeatedly."""
    file = job.get_input()
    contents = buffer_pipe(file) if isinstance(file, Path) else file
    if isinstance(contents, Path):
        return job
    (input_file,) = job.input_files
    permissions = input_file.get_permissions() & _NOT_EXECUTABLE
    buffered_file = replace(input_file, source=contents, permissions_override=permissions)
    return replace(job, input_files=(buffered_file,))


def _starts_with_original(file: Path | bytes, entry: FileEntry) -> bool:
    return entry.size is not None and entry.matches_original(compute_prefix_sha256(file, entry.size))


def _describe_input(entry: FileEntry, job: Job, sha256: str, stored_path: Path) -> FileEntry:
    """Return `entry` with the attributes of the input, which is its original or was restored from it."""
    file = job.get_input()
    with translate_os_errors():
        size = len(file) if isinstance(file, bytes) else file.stat().st_size
        permissions = job.input_files[0].get_permissions().convert_to_group(stored_path.stat().st_gid)
        mtime_ns = job.compute_mtime_ns()
    entry = replace(entry, mode=permissions.mode, mtime_ns=entry.mtime_ns if mtime_ns is None else mtime_ns)
    if not entry.matches_original(sha256):
        return replace(entry, restored_sha256=tuple(sorted({*entry.restored_sha256, sha256})))
    return entry if entry.storage_type == StorageType.COPY else replace(entry, size=size, sha256=sha256)


def _format_options_error(stored_path: Path, description: str) -> str:
    return f"{stored_path} stores this file with other options ({description}); --force replaces it"
