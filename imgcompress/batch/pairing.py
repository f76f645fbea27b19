"""Creation of the jobs of `verify`: each original is paired with the corresponding files in the archive."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from imgcompress.batch.archive_names import MANIFEST_NAME, escape_copy_name, is_in_archive
from imgcompress.batch.discovery import DiscoveryResult, SkippedFile, discover_inputs
from imgcompress.batch.filesystem import get_file_id
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job, SkipReason, Task
from imgcompress.batch.manifest import Manifest, StorageType, read_manifest
from imgcompress.batch.output_names import LRK_SUFFIX, list_possible_input_names
from imgcompress.batch.restore_planning import LINK_MESSAGE, is_linked_from_archive
from imgcompress.batch.restored_files import find_manifest_entry
from imgcompress.batch.scanner import DiscoveryOptions
from imgcompress.exceptions import InputError, UsageError
from imgcompress.io.registry import infer_input_format


class _FilePair(NamedTuple):
    original_file: InputFile
    output_files: Sequence[InputFile]


def plan_verify_jobs(
    task: Task, original_path: str, result_path: str, report_paths: Collection[Path]
) -> tuple[DiscoveryResult, list[Job]]:
    """Create one job per original. The inputs of a job are the original followed by its corresponding outputs.

    Parameters
    ----------
    task : Task
        Task of all jobs.
    original_path, result_path : str
        Two files or two directories.
    report_paths : collection of Path
        Existing reports that the command will replace. They do not count as originals.

    Returns
    -------
    discovery : DiscoveryResult
        All files that the jobs read.
    jobs : list of Job
    """
    for path in (original_path, result_path):
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or directory")
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise InputError(f"{path}: unsupported file type; expected a regular file or a directory")
    is_directory = os.path.isdir(original_path)
    if is_directory != os.path.isdir(result_path):
        directory_path, file_path = (original_path, result_path) if is_directory else (result_path, original_path)
        raise UsageError(
            f"verify requires two files or two directories, but {directory_path} is a directory and {file_path} a file"
        )
    if is_directory:
        pairs = _pair_directories(original_path, result_path, report_paths)
    else:
        pairs = [_pair_files(original_path, result_path)]
    jobs = [
        Job(task, (original_file, *output_files), original_file.display_path, original_file.relative_path)
        for original_file, output_files in pairs
    ]
    input_files = [input_file for job in jobs for input_file in job.input_files]
    return DiscoveryResult(input_files, has_searched_directory=is_directory), jobs


def _pair_files(original_path: str, result_path: str) -> _FilePair:
    original_file = InputFile(original_path, os.path.basename(original_path), os.path.abspath(original_path))
    output_file = InputFile(result_path, os.path.basename(result_path), os.path.abspath(result_path))
    has_copy_name = output_file.relative_path == escape_copy_name(original_file.relative_path)
    if has_copy_name and not infer_input_format(original_file.relative_path):
        is_same_file = os.path.realpath(original_path) == os.path.realpath(result_path)
        error = _format_same_file_error(result_path) if is_same_file else None
        output_file = replace(output_file, is_copy=True, error=error)
    return _FilePair(original_file, [output_file])


def _pair_directories(original_path: str, result_path: str, report_paths: Collection[Path]) -> list[_FilePair]:
    # The archive can be a subdirectory of the original directory, or the same directory.
    is_same_directory = get_file_id(original_path) == get_file_id(result_path)
    options = DiscoveryOptions(
        suffixes=(),
        output_directory=None if is_same_directory else Path(result_path),
        report_paths=report_paths,
        creates_archive=True,
    )
    discovery = discover_inputs([original_path], options)
    original_root = os.path.realpath(original_path)
    original_files = [*discovery.input_files, *map(_create_unarchivable_input, discovery.skipped_files)]
    relative_paths = {
        input_file.absolute_path: os.path.relpath(input_file.absolute_path, original_root)
        for input_file in [*original_files, *discovery.archive_directories]
    }
    # `compress photos -o archive` writes to archive/photos, and `result_path` can be either of these directories.
    original_directory_name = os.path.basename(os.path.abspath(original_path))
    nested_path = os.path.join(result_path, original_directory_name)
    original_relative_paths = [relative_paths[original_file.absolute_path] for original_file in original_files]
    archive_index = max(
        (_ArchiveIndex(directory, original_root) for directory in (result_path, nested_path)),
        key=lambda candidate: candidate.count_archived_files(original_relative_paths),
    )
    pairs = [
        _FilePair(original_file, archive_index.find_output_files(relative_paths[original_file.absolute_path]))
        for original_file in original_files
    ]
    pairs = _reject_unrestorable_copies(_remove_outputs_from_originals(pairs))
    if not pairs:
        raise InputError(f"{original_path}: no file found; expected at least 1 original")
    missing_directories = _find_missing_directories(
        discovery.archive_directories, relative_paths, archive_index.directory
    )
    return pairs + [_FilePair(directory, []) for directory in missing_directories]


def _create_unarchivable_input(skipped_file: SkippedFile) -> InputFile:
    file_type = "a cyclic directory link" if skipped_file.reason == SkipReason.DIRECTORY_LINK else "a pipe or device"
    return replace(skipped_file.input_file, error=f"{file_type}, which an archive cannot store")


def _remove_outputs_from_originals(pairs: list[_FilePair]) -> list[_FilePair]:
    """Remove the pairs whose original is the .lrk file of another original."""
    lrk_paths = {output_file.source for pair in pairs for output_file in pair.output_files if not output_file.is_copy}
    return [pair for pair in pairs if pair.original_file.source not in lrk_paths]


def _reject_unrestorable_copies(pairs: list[_FilePair]) -> list[_FilePair]:
    """Add an error to each copy that accompanies .lrk files outside an archive, because `decompress` skips it."""
    if all(output_file.is_copy for pair in pairs for output_file in pair.output_files):
        return pairs
    is_restorable = cache(is_in_archive)

    def check_output_file(output_file: InputFile) -> InputFile:
        if not output_file.is_copy or output_file.error or is_restorable(os.path.dirname(output_file.absolute_path)):
            return output_file
        return replace(output_file, error=f"{output_file.display_path} has no manifest, so decompress would skip it")

    return [pair._replace(output_files=list(map(check_output_file, pair.output_files))) for pair in pairs]


def _find_missing_directories(
    directories: Sequence[InputFile], relative_paths: Mapping[str, str], archive_directory: str
) -> Iterator[InputFile]:
    """Yield the empty `directories` that do not exist in `archive_directory`."""
    nonempty_directories = {os.path.dirname(path) or os.curdir for path in relative_paths.values()}
    for directory in directories:
        relative_path = relative_paths[directory.absolute_path]
        archived_path = os.path.join(archive_directory, relative_path)
        if relative_path not in nonempty_directories and not os.path.isdir(archived_path):
            yield directory


def _format_same_file_error(display_path: str) -> str:
    return f"{display_path} is the original itself; expected a separate copy"


class _ArchiveIndex:
    """Finds the files in an archive directory that correspond to the files under `original_root`."""

    def __init__(self, directory: str, original_root: str) -> None:
        self.directory = directory
        self._real_directory = os.path.realpath(directory)
        self._original_root = original_root
        self._get_lrk_index = cache(self._build_lrk_index)
        self._get_manifest = cache(self._read_manifest)

    def count_archived_files(self, relative_paths: Sequence[str]) -> int:
        """Return the number of originals at `relative_paths` that have a corresponding output."""
        return sum(1 for relative_path in relative_paths if self.find_output_files(relative_path))

    def find_output_files(self, relative_path: str) -> list[InputFile]:
        """Return the stored file that the manifest lists for an original. Without a manifest, search by name."""
        subdirectory, original_name = os.path.split(relative_path)
        manifest, error = self._get_manifest(subdirectory)
        original_path = os.path.join(self._original_root, relative_path)
        entry = find_manifest_entry(manifest, original_path, original_name) if manifest else None
        if entry is not None:
            output_file = self._create_output_file(relative_path, entry.stored_name)
            return [replace(output_file, is_copy=entry.storage_type == StorageType.COPY, manifest_entry=entry)]
        output_files = self._find_outputs_by_name(relative_path)
        if manifest is not None:
            error = f"not listed in {os.path.join(self.directory, subdirectory, MANIFEST_NAME)}"
        return [replace(output_file, error=output_file.error or error) for output_file in output_files]

    def _read_manifest(self, subdirectory: str) -> tuple[Manifest | None, str | None]:
        """Return the manifest of `subdirectory`, or the reason why `decompress` would not use it."""
        directory = os.path.join(self.directory, subdirectory)
        if is_linked_from_archive(os.path.join(self._real_directory, subdirectory)):
            return None, f"{directory}: {LINK_MESSAGE}"
        try:
            manifest = read_manifest(directory)
        except InputError as error:
            return None, f"{directory}: {error}"
        if manifest is None and subdirectory:
            parent_subdirectory, name = os.path.split(subdirectory)
            parent_manifest, _ = self._get_manifest(parent_subdirectory)
            if parent_manifest is not None and name in parent_manifest.directories:
                return None, f"{directory}: {MANIFEST_NAME} is missing"
        return manifest, None

    def _find_outputs_by_name(self, relative_path: str) -> list[InputFile]:
        """Return the first available of: the untagged .lrk file, a valid copy, all outputs with a name tag."""
        subdirectory, original_name = os.path.split(relative_path)
        lrk_names = self._get_lrk_index(subdirectory).get(original_name, [])
        if original_name + LRK_SUFFIX in lrk_names:
            return [self._create_output_file(relative_path, original_name + LRK_SUFFIX)]
        tagged_outputs = [self._create_output_file(relative_path, lrk_name) for lrk_name in lrk_names]
        copy_name = escape_copy_name(original_name)
        if not os.path.lexists(os.path.join(self.directory, subdirectory, copy_name)):
            return tagged_outputs
        copy_file = replace(self._create_output_file(relative_path, copy_name), is_copy=True)
        return tagged_outputs if copy_file.error and tagged_outputs else [copy_file]

    def _build_lrk_index(self, subdirectory: str) -> dict[str, list[str]]:
        """Return the names of the .lrk files in `subdirectory`, by the name of each possible original."""
        lrk_names_by_original = defaultdict(list)
        with suppress(OSError):
            for file_name in sorted(os.listdir(os.path.join(self.directory, subdirectory))):
                for original_name in list_possible_input_names(file_name):
                    lrk_names_by_original[original_name].append(file_name)
        return lrk_names_by_original

    def _create_output_file(self, original_relative_path: str, file_name: str) -> InputFile:
        subdirectory = os.path.dirname(original_relative_path)
        display_path = os.path.join(self.directory, subdirectory, file_name)
        real_path = Path(os.path.realpath(display_path))
        error = None
        if not os.path.lexists(display_path):
            error = f"{display_path} is missing"
        elif not os.path.isfile(real_path):
            error = f"{display_path} is not a regular file"
        elif str(real_path) == os.path.realpath(os.path.join(self._original_root, original_relative_path)):
            error = _format_same_file_error(display_path)
        elif real_path.is_relative_to(self._original_root) and not real_path.is_relative_to(self._real_directory):
            error = f"{display_path} is only a link to a file in the original directory; expected a separate file"
        absolute_path = os.path.join(self._real_directory, subdirectory, file_name)
        return InputFile(display_path, file_name, absolute_path, error=error)
