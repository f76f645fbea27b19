"""The base class of the tasks that write output files."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imgcompress.batch.digests import check_stored_file
from imgcompress.batch.filesystem import set_mtime
from imgcompress.batch.inputs import create_output_directories, intersect_input_permissions
from imgcompress.batch.jobs import Job, JobResult, SkipReason, Task
from imgcompress.batch.output_options import OutputOptions
from imgcompress.batch.permissions import Permissions
from imgcompress.batch.writer import AtomicWriter, PendingRename, is_redundant, remove_temp_files


@dataclass(frozen=True)
class WritingTask(Task):
    """A task that writes files. All its paths are relative to `output_options.base_directory`."""

    output_options: OutputOptions

    @abstractmethod
    def get_output_stem(self, job: Job) -> Path:
        """Return the base path of the outputs of `job`. Temporary files are created in its parent directory."""

    @abstractmethod
    def list_output_paths(self, job: Job) -> list[Path]:
        """Return every path that `job` might write."""

    def execute_job(self, job: Job) -> list[JobResult]:
        """Check the input against its manifest, and process it. `--skip-existing` retains identical outputs."""
        input_file = job.input_files[0]
        if input_file.manifest_entry is not None:
            check_stored_file(Path(input_file.absolute_path), input_file.manifest_entry)
        renames: list[PendingRename] = []
        try:
            results = self.process_job(replace(job, deferred_renames=renames))
            is_skipped = self._are_renames_skippable(renames)
        except BaseException:
            remove_temp_files(renames)
            raise
        if is_skipped:
            remove_temp_files(renames)
            self.update_output_attributes([rename.output_path for rename in renames], job)
            return [_mark_as_existing(result) for result in results]
        if job.deferred_renames is None:
            self.create_writer(job).commit_renames(renames)
        else:
            job.deferred_renames.extend(renames)
        return [replace(result, notes=input_file.notes + result.notes) for result in results]

    def create_writer(self, job: Job) -> AtomicWriter:
        """Return the writer for the outputs of `job`. It creates no directory until a file is written."""
        return AtomicWriter(
            self.output_options.base_directory,
            self.get_output_stem(job).parent,
            self.output_options.run_id,
            prepare_directory=partial(self._prepare_directory, job),
            can_replace=self._can_replace,
            protected_paths=job.protected_paths,
            deferred_renames=job.deferred_renames,
        )

    def are_outputs_present(self, paths: Sequence[Path], job: Job) -> bool:
        """Return whether `paths` is nonempty and contains only nonempty files that are not inputs."""
        if not paths or not job.protected_paths.isdisjoint(paths):
            return False
        absolute_paths = (self.output_options.base_directory / path for path in paths)
        return all(os.path.isfile(path) and os.path.getsize(path) > 0 for path in absolute_paths)

    def update_output_attributes(self, paths: Sequence[Path], job: Job) -> None:
        """Apply the input's modification time and permissions, which can change while its contents do not."""
        if self.output_options.dry_run:
            return
        mtime_ns = job.compute_mtime_ns()
        for path in paths:
            absolute_path = self.output_options.base_directory / path
            with suppress(OSError):
                self._prepare_directory(job).restrict_path(absolute_path)
                if mtime_ns is not None and absolute_path.stat().st_mtime_ns != mtime_ns:
                    set_mtime(absolute_path, mtime_ns)

    def _are_renames_skippable(self, renames: Sequence[PendingRename]) -> bool:
        if not (self.output_options.skip_existing and renames):
            return False
        return all(is_redundant(rename, self.output_options.base_directory) for rename in renames)

    def _prepare_directory(self, job: Job) -> Permissions:
        if job.is_collection or self.output_options.is_single_file:
            Permissions().create_directory(self.output_options.absolute_directory)
            return intersect_input_permissions(job.input_files)
        return create_output_directories(
            job.input_files[0], self.output_options.absolute_directory, self.output_options.run_id
        )

    def _can_replace(self, path: Path) -> bool:
        if self.output_options.force:
            return True
        # A crash or a full file system can leave an empty file, and overwriting an empty file loses no data.
        return self.output_options.skip_existing and os.path.isfile(path) and os.path.getsize(path) == 0


def _mark_as_existing(result: JobResult) -> JobResult:
    if result.skip_reason or result.encoding_result:  # A plot requires the metrics.
        return result
    return replace(
        result, payload=None, skip_reason=SkipReason.OUTPUT_EXISTS, image_bytes=None, copy_bytes=None, notes=()
    )
