"""The manifests of a run of `compress` that writes to an archive.

Before any job runs, the manifests list the new inputs as pending, so that `verify` detects an interrupted run. The
entries of completed jobs are recorded periodically. If the process is killed, the next run recovers the remaining
entries from the stored files.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from imgcompress.batch.archive_directories import create_archive_directory
from imgcompress.batch.archive_listing import create_unlisted_entries, list_directory
from imgcompress.batch.archive_names import (
    LEGACY_MARKER_NAME,
    MANIFEST_NAME,
    is_archive_directory,
    is_name_too_long,
    shorten_name,
)
from imgcompress.batch.archive_task import ArchiveTask
from imgcompress.batch.discovery import DiscoveryResult
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job, JobResult
from imgcompress.batch.manifest import DamagedArchiveError, FileEntry, Manifest, read_manifest
from imgcompress.batch.manifest_writer import ManifestChange, apply_manifest_changes, lock_manifest, write_manifest
from imgcompress.batch.output_options import OutputOptions
from imgcompress.batch.permissions import Permissions
from imgcompress.batch.restored_files import find_manifest_entry
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import ImgcompressError
from imgcompress.options.types import EncodeOptions

_RECORDING_INTERVAL_SECONDS = 30
_REBUILD_ADVICE = "replace it from a backup, or delete it to rebuild it from the stored files"


@dataclass
class _DirectoryPlan:
    """What a run adds to one archive directory."""

    source: InputFile | None = None  # None if the directory mirrors no input directory.
    is_complete: bool = False  # `input_names` has all files that remain in the input directory.
    input_names: set[str] = field(default_factory=set)
    subdirectory_names: set[str] = field(default_factory=set)


class ArchiveUpdate:
    """Maintains the manifests of the directories that the jobs of `discovery` write to.

    Attributes
    ----------
    error_results : list of JobResult
        Failures that do not belong to a job.
    """

    def __init__(self, output_options: OutputOptions, options: EncodeOptions, discovery: DiscoveryResult) -> None:
        self.error_results: list[JobResult] = []
        self._output_options = output_options
        self._options = options
        self._plans = _plan_directories(discovery)
        self._manifests: dict[Path, Manifest] = {}
        self._errors: dict[Path, str] = {}
        self._changes: dict[Path, list[ManifestChange]] = defaultdict(list)
        self._recording_time = time.monotonic()

    @property
    def has_existing_archive(self) -> bool:
        """Whether one of the top output directories is already an archive."""
        return any(is_archive_directory(self._output_options.absolute_directory / top) for top in self._list_tops())

    def prepare_jobs(self, jobs: Sequence[Job]) -> list[Job]:
        """Create the directories and their manifests, and return `jobs` with an `ArchiveTask` each."""
        for top_directory in self._list_tops():
            # The output directory itself may contain unrelated subdirectories.
            self._prepare_tree(top_directory, self._plans[top_directory], owns_subdirectories=top_directory != Path())
        entries_by_directory = {path: manifest.index_by_stored_name() for path, manifest in self._manifests.items()}
        return [self._prepare_job(job, entries_by_directory) for job in jobs]

    def add_results(self, results: Iterable[JobResult]) -> None:
        """Queue the manifest changes of `results`, and record the queue if the recording interval has elapsed."""
        for result in results:
            if result.manifest_change is not None and not self._output_options.dry_run:
                self._changes[result.manifest_change.directory].append(result.manifest_change)
        if time.monotonic() - self._recording_time > _RECORDING_INTERVAL_SECONDS:
            self.record_changes()

    def record_changes(self) -> None:
        """Write the queued changes to the manifests."""
        for directory, changes in list(self._changes.items()):
            display_directory = self._output_options.directory / directory.relative_to(
                self._output_options.absolute_directory
            )
            try:
                for change in apply_manifest_changes(directory, changes):
                    message = "a concurrent run has archived a different file with this name"
                    self.error_results.append(JobResult(str(display_directory / change.input_name), error=message))
            except ImgcompressError as error:
                self.error_results.append(JobResult(str(display_directory), error=str(error)))
            del self._changes[directory]
        self._recording_time = time.monotonic()

    def _list_tops(self) -> list[Path]:
        return [path for path in self._plans if path == Path() or path.parent not in self._plans]

    def _prepare_tree(self, top_directory: Path, top_plan: _DirectoryPlan, *, owns_subdirectories: bool) -> None:
        """Prepare `top_directory` and its descendants, including those that have no input directory any more."""
        directory = self._output_options.absolute_directory / top_directory
        has_marker = os.path.isfile(directory / LEGACY_MARKER_NAME)
        owns_subdirectories = owns_subdirectories or has_marker
        error_count = len(self._errors)
        try:
            subdirectory_names = self._prepare_directory(top_directory, top_plan, owns_subdirectories)
        except ImgcompressError as error:
            subdirectory_names = top_plan.subdirectory_names
            self._add_directory_error(top_directory, top_plan, error)
        for name in sorted(subdirectory_names):
            plan = self._plans.get(top_directory / name) or _DirectoryPlan(is_complete=top_plan.is_complete)
            self._prepare_tree(top_directory / name, plan, owns_subdirectories=True)
        if has_marker and len(self._errors) == error_count and not self._output_options.dry_run:
            with suppress(OSError):
                (directory / LEGACY_MARKER_NAME).unlink()

    def _add_directory_error(self, path: Path, plan: _DirectoryPlan, error: ImgcompressError) -> None:
        display_path = self._output_options.directory / path
        message = f"{error}; {_REBUILD_ADVICE}" if isinstance(error, DamagedArchiveError) else str(error)
        self._errors[path] = f"{display_path}: {message}"
        if not plan.input_names:  # Otherwise, each job reports the error.
            self.error_results.append(JobResult(str(display_path), error=message))

    def _prepare_directory(self, path: Path, plan: _DirectoryPlan, owns_subdirectories: bool) -> set[str]:
        """Create one directory and update its manifest. Return the names of the subdirectories to prepare."""
        directory = self._output_options.absolute_directory / path
        permissions = Permissions()
        if not self._output_options.dry_run:
            permissions = create_archive_directory(path, plan.source, self._output_options)
        stored_manifest = read_manifest(directory)
        addition = _create_addition(directory, plan, stored_manifest or Manifest(), owns_subdirectories)
        manifest = _merge_manifests(stored_manifest, addition, is_complete=plan.is_complete)
        if manifest != stored_manifest and not self._output_options.dry_run:
            with lock_manifest(directory):
                manifest = _merge_manifests(read_manifest(directory), addition, is_complete=plan.is_complete)
                write_manifest(directory, manifest, list(addition.files.values()), permissions)
        self._manifests[path] = manifest
        return addition.directories | plan.subdirectory_names

    def _prepare_job(self, job: Job, entries_by_directory: dict[Path, dict[str, FileEntry]]) -> Job:
        assert isinstance(job.task, WritingTask)
        storage_task = job.task
        input_file = replace(job.input_files[0], in_archive=True)
        relative_path = PurePosixPath(job.relative_path)
        name = relative_path.name
        directory = Path(relative_path.parent)
        stored_names = _list_stored_names(storage_task, job)
        if any(map(is_name_too_long, stored_names)):
            job = replace(job, relative_path=str(relative_path.with_name(shorten_name(name))))
            stored_names = _list_stored_names(storage_task, job)
        manifest = self._manifests.get(directory, Manifest())
        error = self._errors.get(directory)
        error = error or _find_name_conflict(name, stored_names, manifest, entries_by_directory[directory])
        entry = find_manifest_entry(manifest, input_file.absolute_path, name)
        is_pending = name in manifest.pending_names
        task = ArchiveTask(self._output_options, storage_task, self._options, name, entry, is_pending, stored_names)
        return replace(job, task=task, input_files=(replace(input_file, error=input_file.error or error),))


def create_archive_update(
    output_options: OutputOptions, options: EncodeOptions, discovery: DiscoveryResult
) -> ArchiveUpdate | None:
    """Return the update for a run of `compress` that creates an archive or adds to one, and otherwise None."""
    if output_options.is_single_file or output_options.writes_image:
        return None
    archive_update = ArchiveUpdate(output_options, options, discovery)
    return archive_update if output_options.copy_others or archive_update.has_existing_archive else None


def _plan_directories(discovery: DiscoveryResult) -> dict[Path, _DirectoryPlan]:
    """Return the plan of each output directory, by its path relative to the output directory of the command."""
    plans: dict[Path, _DirectoryPlan] = defaultdict(_DirectoryPlan)

    def add_mirrored_directories(child: InputFile) -> None:
        for path in child.list_mirrored_directories():
            source_path = os.path.join(child.root_directory, path)
            relative_path = "" if path == Path() else path.as_posix()
            plans[path].source = InputFile(
                source_path, relative_path, source_path, child.root_directory, child.is_root_mirrored, in_archive=True
            )

    for directory in discovery.archive_directories:
        add_mirrored_directories(directory.create_child(MANIFEST_NAME))
        plans[Path(directory.relative_path)].is_complete = True
    for input_file in discovery.input_files:
        path = Path(input_file.relative_path)
        if plans[path.parent].source is None:
            add_mirrored_directories(input_file)
        if path.name:
            plans[path.parent].input_names.add(path.name)
    for path in plans:
        if path != Path() and path.parent in plans:
            plans[path.parent].subdirectory_names.add(path.name)
    return dict(plans)


def _create_addition(
    directory: Path, plan: _DirectoryPlan, stored_manifest: Manifest, owns_subdirectories: bool
) -> Manifest:
    """Return the records for the inputs of `plan`, and for the unlisted files and the subdirectories of `directory`."""
    addition = Manifest(directories=set(plan.subdirectory_names), pending_names=set(plan.input_names))
    if plan.source is not None:
        addition.mtime_ns = plan.source.get_mtime_ns()
        addition.mode = plan.source.get_permissions().mode
    if not directory.is_dir():  # In a dry run.
        return addition
    if plan.source is None and owns_subdirectories and stored_manifest.mtime_ns is None:
        addition.mtime_ns = directory.stat().st_mtime_ns  # Writing the manifest changes the only record of it.
    listing = list_directory(directory)
    addition.directories -= listing.file_names  # Their creation will fail.
    known_records = replace(stored_manifest, pending_names=stored_manifest.pending_names | plan.input_names)
    for entry in create_unlisted_entries(directory, listing.file_names, known_records):
        addition.files[entry.name] = entry
    for name in listing.directory_names:
        if owns_subdirectories or name in stored_manifest.directories or is_archive_directory(directory / name):
            addition.directories.add(name)
    return addition


def _merge_manifests(stored_manifest: Manifest | None, addition: Manifest, *, is_complete: bool) -> Manifest:
    """Return the union, in which stored entries have precedence. If `is_complete`, old pending names are dropped."""
    stored_manifest = stored_manifest or Manifest()
    stored_names = stored_manifest.index_by_stored_name()
    files = {name: entry for name, entry in addition.files.items() if entry.stored_name not in stored_names}
    files |= stored_manifest.files
    pending_names = addition.pending_names if is_complete else addition.pending_names | stored_manifest.pending_names
    return Manifest(
        mtime_ns=stored_manifest.mtime_ns if addition.mtime_ns is None else addition.mtime_ns,
        mode=stored_manifest.mode if addition.mode is None else addition.mode,
        files=files,
        directories=stored_manifest.directories | addition.directories,
        pending_names=pending_names.difference(files),
    )


def _list_stored_names(storage_task: WritingTask, job: Job) -> tuple[str, ...]:
    return tuple({path.name: None for path in storage_task.list_output_paths(job)})


def _find_name_conflict(
    name: str, stored_names: Sequence[str], manifest: Manifest, entries_by_stored_name: dict[str, FileEntry]
) -> str | None:
    if name in manifest.directories:
        return "the archive has a directory with this name; rename this file"
    for stored_name in stored_names:
        entry = entries_by_stored_name.get(stored_name)
        if entry is not None and entry.name != name:
            return f"the archive stores {entry.name} as {stored_name}; rename this file"
    return None
