"""The task that copies a file unchanged into or out of an archive."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from imgcompress.batch.archive_names import escape_copy_name
from imgcompress.batch.digests import compute_sha256
from imgcompress.batch.jobs import Job, JobResult, SkipReason
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import InputError
from imgcompress.pipeline.files import open_input


@dataclass(frozen=True)
class CopyTask(WritingTask):
    """Copies the input into an archive if the command writes .lrk files, and otherwise out of an archive."""

    def get_output_stem(self, job: Job) -> Path:
        copy_name = escape_copy_name(job.relative_path) if self.output_options.writes_lrk else job.relative_path
        return self.output_options.directory / copy_name

    def list_output_paths(self, job: Job) -> list[Path]:
        return [self.get_output_stem(job)]

    def find_completed_results(self, job: Job) -> list[JobResult]:
        if not self.output_options.skip_existing or job.protected_paths or not job.has_regular_files:
            return []
        copy_path = self.get_output_stem(job)
        with suppress(InputError):
            if is_identical_copy(job.get_input(), self.output_options.base_directory / copy_path):
                self.update_output_attributes([copy_path], job)
                return [JobResult(job.display_path, skip_reason=SkipReason.OUTPUT_EXISTS, copy_path=copy_path)]
        return []

    def process_job(self, job: Job) -> list[JobResult]:
        copy_path = self.get_output_stem(job)
        mtime_ns = job.compute_mtime_ns()
        with open_input(job.get_input()) as input_stream:
            if self.output_options.dry_run:
                return [JobResult(job.display_path, skip_reason=SkipReason.DRY_RUN, copy_path=copy_path)]
            with self.create_writer(job) as writer:
                writer.write_file(copy_path, lambda file: shutil.copyfileobj(input_stream, file), mtime_ns)
        return [JobResult(job.display_path, copy_path=copy_path, copy_bytes=writer.file_sizes[copy_path])]


def is_identical_copy(original_input: Path | bytes, copy_path: Path) -> bool:
    """Return whether `copy_path` is a regular file with the same digest as `original_input`."""
    return os.path.isfile(copy_path) and compute_sha256(original_input) == compute_sha256(copy_path)
