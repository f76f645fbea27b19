"""The jobs of `verify ARCHIVE`, which compare an archive with its manifests and decode nothing."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from imgcompress.batch.archive_listing import DirectoryListing, list_directory
from imgcompress.batch.archive_names import MANIFEST_NAME
from imgcompress.batch.digests import check_stored_file
from imgcompress.batch.discovery import DiscoveryResult
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job, JobResult, Task
from imgcompress.batch.manifest import DamagedArchiveError, Manifest, read_manifest
from imgcompress.batch.restore_planning import MISSING_MESSAGE, PENDING_MESSAGE
from imgcompress.batch.verdicts import Verdict, VerifyJobResult, VerifyOutcome
from imgcompress.exceptions import InputError, UsageError

# A job checks several small files, because scheduling a job takes longer than hashing one.
_MAX_JOB_FILE_COUNT = 256
_MAX_JOB_BYTES = 2**24
_UNLISTED_MESSAGE = "not listed in a manifest"


@dataclass(frozen=True)
class _DigestTask(Task):
    """Compares each input file with its `manifest_entry`."""

    releases_gil = True

    def process_job(self, job: Job) -> list[VerifyJobResult]:
        return [_check_file(stored_file) for stored_file in job.input_files]


@dataclass(frozen=True)
class _ReportTask(Task):
    """Reports the failures that the traversal of the archive has found."""

    releases_gil = True
    results: Sequence[VerifyJobResult]

    def process_job(self, job: Job) -> list[VerifyJobResult]:
        return list(self.results)


def plan_archive_check(archive_path: str) -> tuple[DiscoveryResult, list[Job]]:
    """Return the stored files under the directory `archive_path`, and the jobs that check them."""
    if not os.path.exists(archive_path):
        raise InputError(f"{archive_path}: no such file or directory")
    if not os.path.isdir(archive_path):
        raise UsageError(f"{archive_path} is a file; expected an archive directory, or an original and its result")
    traversal = _ArchiveTraversal()
    real_path = os.path.realpath(archive_path)
    traversal.visit_tree(InputFile(archive_path, "", real_path, real_path, is_root_mirrored=True))
    if not traversal.has_found_manifest:
        raise InputError(
            f"{archive_path}: no {MANIFEST_NAME} found; compress --copy-others writes manifests, also into an archive"
            " from release 2.0.0"
        )
    jobs = [Job(_DigestTask(), files, archive_path, "") for files in _group_files(traversal.stored_files)]
    if traversal.failures:
        jobs.append(Job(_ReportTask(traversal.failures), (), archive_path, ""))
    return DiscoveryResult(traversal.stored_files, has_searched_directory=True), jobs


class _ArchiveTraversal:
    """Compares the names in a directory tree with its manifests. It follows no symbolic link."""

    def __init__(self) -> None:
        self.stored_files: list[InputFile] = []
        self.failures: list[VerifyJobResult] = []
        self.has_found_manifest = False

    def visit_tree(self, directory: InputFile, *, is_listed: bool = False) -> None:
        """Collect the listed files and the failures under `directory`. If `is_listed`, it requires a manifest."""
        try:
            listing = list_directory(directory.absolute_path)
        except InputError as error:
            self._add_failure(directory, Verdict.UNREADABLE, str(error))
            return
        manifest = None
        try:
            manifest = read_manifest(directory.absolute_path)
        except InputError as error:
            self.has_found_manifest = True
            self._add_failure(directory, _classify_error(error), str(error))
        else:
            if manifest is not None:
                self.has_found_manifest = True
            elif is_listed:
                self._add_failure(directory.create_child(MANIFEST_NAME), Verdict.MISSING, "the manifest is missing")
            self._compare_names(directory, listing, manifest or Manifest())
        for name in sorted(listing.directory_names):
            is_child_listed = manifest is not None and name in manifest.directories
            self.visit_tree(directory.create_child(name), is_listed=is_child_listed)

    def _compare_names(self, directory: InputFile, listing: DirectoryListing, manifest: Manifest) -> None:
        entries = manifest.index_by_stored_name()
        present_names = listing.file_names | listing.special_names
        for stored_name, entry in entries.items():
            stored_file = directory.create_child(stored_name, manifest_entry=entry)
            if stored_name in present_names:
                self.stored_files.append(stored_file)
            else:
                self._add_failure(stored_file, Verdict.MISSING, MISSING_MESSAGE)
        for name in sorted(manifest.directories - listing.directory_names):
            self._add_failure(directory.create_child(name), Verdict.MISSING, f"the directory is {MISSING_MESSAGE}")
        for name in sorted(manifest.pending_names):
            self._add_failure(directory.create_child(name), Verdict.MISSING, PENDING_MESSAGE)
        for name in sorted(present_names.difference(entries)):
            self._add_failure(directory.create_child(name), Verdict.UNLISTED, _UNLISTED_MESSAGE)

    def _add_failure(self, file: InputFile, verdict: Verdict, message: str) -> None:
        self.failures.append(JobResult(file.display_path, VerifyOutcome(verdict), error=message))


def _group_files(stored_files: Sequence[InputFile]) -> Iterator[list[InputFile]]:
    group: list[InputFile] = []
    group_bytes = 0
    for stored_file in stored_files:
        assert stored_file.manifest_entry is not None
        group.append(stored_file)
        group_bytes += stored_file.manifest_entry.stored_size
        if len(group) == _MAX_JOB_FILE_COUNT or group_bytes >= _MAX_JOB_BYTES:
            yield group
            group = []
            group_bytes = 0
    if group:
        yield group


def _check_file(stored_file: InputFile) -> VerifyJobResult:
    entry = stored_file.manifest_entry
    assert entry is not None
    path = stored_file.display_path
    try:
        check_stored_file(Path(stored_file.absolute_path), entry)
    except InputError as error:
        return JobResult(path, VerifyOutcome(_classify_error(error), path), error=str(error))
    return JobResult(path, VerifyOutcome(Verdict.OK, path, input_bytes=entry.size, output_bytes=entry.stored_size))


def _classify_error(error: InputError) -> Verdict:
    return Verdict.DAMAGED if isinstance(error, DamagedArchiveError) else Verdict.UNREADABLE
