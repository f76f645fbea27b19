"""Expansion of the INPUT arguments into the files to process and the files to skip."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imgcompress.batch.filesystem import collect_file_ids, get_file_id
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import SkipReason
from imgcompress.batch.output_names import LRK_SUFFIX
from imgcompress.batch.previous_outputs import PreviousOutputDetector
from imgcompress.batch.scanner import DirectoryScanner, DiscoveryOptions, ScanEntry, expand_glob


class SkippedFile(NamedTuple):
    """A discovered file that is not processed."""

    input_file: InputFile
    reason: SkipReason


class DiscoveryResult(NamedTuple):
    """The files that the INPUT arguments refer to."""

    input_files: Sequence[InputFile]
    skipped_files: Sequence[SkippedFile] = ()
    archive_directories: Sequence[InputFile] = ()
    has_searched_directory: bool = False


def discover_inputs(
    arguments: Sequence[str], options: DiscoveryOptions, stdin_file: InputFile | None = None
) -> DiscoveryResult:
    """Find the input files of a command.

    Parameters
    ----------
    arguments : sequence of str
        Files, directories, glob patterns, or "-". An explicitly named file is always selected; if it does not exist,
        its job reports the error.
    options : DiscoveryOptions
        Selection rules.
    stdin_file : InputFile, optional
        The input for the argument "-".

    Returns
    -------
    DiscoveryResult
        Files in argument order, each listed once.
    """
    scanner = DirectoryScanner(options)
    entries_by_source: dict[str | bytes, ScanEntry] = {}
    for argument in arguments:
        entries = [ScanEntry(stdin_file)] if argument == "-" and stdin_file else scanner.scan_argument(argument)
        for entry in entries:
            previous_entry = entries_by_source.get(entry.input_file.source)
            if previous_entry is None or (entry.is_selected and not previous_entry.is_selected):
                entries_by_source[entry.input_file.source] = entry
    return _classify_entries(entries_by_source.values(), scanner, options)


def _classify_entries(
    entries: Collection[ScanEntry], scanner: DirectoryScanner, options: DiscoveryOptions
) -> DiscoveryResult:
    entry_filter = _EntryFilter(entries, scanner, options)
    input_files = []
    skipped_files = []
    archive_directories = []
    for entry in entries:
        if entry.is_archive_directory:
            archive_directories.append(replace(entry.input_file, in_archive=True))
            continue
        filtered_entry = entry_filter.filter_entry(entry)
        if filtered_entry is None:
            continue
        if filtered_entry.skip_reason:
            skipped_files.append(SkippedFile(filtered_entry.input_file, filtered_entry.skip_reason))
        else:
            input_files.append(filtered_entry.input_file)
    common_root = _find_disambiguating_root(input_files)
    if common_root is not None:
        input_files = [_rebase_input_file(input_file, common_root) for input_file in input_files]
        archive_directories = [_rebase_input_file(directory, common_root) for directory in archive_directories]
    return DiscoveryResult(input_files, skipped_files, archive_directories, scanner.has_searched_directory)


class _EntryFilter:
    """Applies the rules for archives, reports and previous outputs, which depend on the complete scan."""

    def __init__(self, entries: Collection[ScanEntry], scanner: DirectoryScanner, options: DiscoveryOptions) -> None:
        self._scanner = scanner
        self._options = options
        self._is_decoding = LRK_SUFFIX in options.suffixes
        self._report_ids = collect_file_ids(options.report_paths)
        self._output_directory_id = get_file_id(options.output_directory) if options.output_directory else None
        selected_paths = (entry.input_file.absolute_path for entry in entries if entry.is_selected)
        self._detector = PreviousOutputDetector(filter(None, selected_paths))

    def filter_entry(self, entry: ScanEntry) -> ScanEntry | None:
        """Return `entry` with its final skip reason, or None if it is omitted without being reported."""
        path = entry.input_file.absolute_path
        if not path:
            return entry
        is_explicit = path in self._scanner.explicit_paths
        if not is_explicit and self._report_ids and get_file_id(path) in self._report_ids:
            return None
        if self._scanner.is_archive_directory(os.path.dirname(path)):
            return self._filter_archive_entry(entry, path)
        if is_explicit:
            return entry
        if self._is_decoding:
            return None if entry.skip_reason and self._detector.is_decoded_image(path) else entry
        return self._filter_encoder_outputs(entry, path)

    def _filter_archive_entry(self, entry: ScanEntry, path: str) -> ScanEntry | None:
        skip_reason = entry.skip_reason
        if skip_reason == SkipReason.IN_OUTPUT_DIRECTORY and self._options.creates_archive:
            return None
        is_hidden_original = skip_reason == SkipReason.HIDDEN and not self._is_decoding
        is_copy = is_hidden_original or not self._scanner.has_input_type(path)
        if skip_reason in (SkipReason.UNMATCHED_FILE_TYPE, SkipReason.HIDDEN):
            skip_reason = None
        return ScanEntry(replace(entry.input_file, in_archive=True, is_copy=is_copy), skip_reason)

    def _filter_encoder_outputs(self, entry: ScanEntry, path: str) -> ScanEntry | None:
        if entry.skip_reason != SkipReason.IN_OUTPUT_DIRECTORY and not self._is_under_output_directory(path):
            return entry
        if self._detector.is_encoder_output(path):
            return None
        if entry.skip_reason is None and self._detector.has_output_name(path):
            return ScanEntry(entry.input_file, SkipReason.MATCHES_OUTPUT_PATTERN)
        return entry

    def _is_under_output_directory(self, path: str) -> bool:
        """Return whether the output directory contains `path`. With `-o .`, it also contains the inputs."""
        if self._output_directory_id is None:
            return False
        return self._output_directory_id in self._scanner.get_ancestor_ids(os.path.dirname(path))


def _find_disambiguating_root(input_files: Sequence[InputFile]) -> str | None:
    """Return the common ancestor of the root directories if two inputs have the same relative path."""
    unique_relative_paths = {input_file.relative_path for input_file in input_files}
    if len(unique_relative_paths) == len(input_files):
        return None
    root_directories = [input_file.root_directory for input_file in input_files if input_file.root_directory]
    try:
        return os.path.commonpath(root_directories)
    except ValueError:  # The paths are on different drives.
        return None


def _rebase_input_file(input_file: InputFile, root_directory: str) -> InputFile:
    """Make `input_file.relative_path` relative to `root_directory`, if its current root is a descendant."""
    current_root = input_file.root_directory
    if current_root == root_directory or not Path(current_root).is_relative_to(root_directory):
        return input_file
    absolute_path = Path(current_root, input_file.relative_path)
    relative_path = absolute_path.relative_to(root_directory).as_posix()
    return replace(input_file, relative_path=relative_path, root_directory=root_directory, is_root_mirrored=False)


def derive_collection_name(arguments: Sequence[str]) -> str:
    """Return the output name of a collection, which is the name of its first INPUT argument."""
    first_path = min(expand_glob(arguments[0], include_hidden=False), default=arguments[0])
    if first_path == "-":
        return "stdin"
    return os.path.basename(os.path.abspath(first_path)) or "images"
