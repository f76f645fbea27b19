"""Traversal of the directories and glob patterns in the INPUT arguments."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from imgcompress.batch.archive_names import is_in_archive
from imgcompress.batch.filesystem import FileId, collect_file_ids, get_file_id
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import SkipReason
from imgcompress.exceptions import InputError
from imgcompress.io.registry import (
    SIGNATURE_BYTES,
    get_default_suffix,
    get_suffix,
    identify_format,
    list_ambiguous_formats,
)

_NATURAL_SORT_DIGIT_COUNT = 20
_DICOM_INDEX_NAME = "DICOMDIR"  # It has the signature of a DICOM file, but is never an image.


class DiscoveryOptions(NamedTuple):
    """The rules for selecting input files.

    Attributes
    ----------
    suffixes : collection of str
        Lowercase suffixes that a directory search selects.
    output_directory : Path or None
        Output directory of the command. Directory searches and glob patterns select nothing from it.
    excluded_directories : collection of Path
        Additional directories that are excluded like `output_directory`.
    report_paths : collection of Path
        Existing reports that the command will replace. They are ignored.
    creates_archive : bool
        Select all files and follow links to directories. Files with other suffixes are marked as copies.
    restores_archives : bool
        Apply `creates_archive` to directories that are in an archive.
    """

    suffixes: Collection[str]
    output_directory: Path | None
    excluded_directories: Collection[Path] = ()
    report_paths: Collection[Path] = ()
    creates_archive: bool = False
    restores_archives: bool = False


class ScanEntry(NamedTuple):
    """A file that the scanner visited, or a directory of an archive."""

    input_file: InputFile
    skip_reason: SkipReason | None = None
    is_archive_directory: bool = False

    @property
    def is_selected(self) -> bool:
        """Whether the entry is a file to process."""
        return self.skip_reason is None and not self.is_archive_directory


class DirectoryScanner:
    """Lists the files that each INPUT argument refers to.

    Attributes
    ----------
    explicit_paths : set of str
        Absolute paths of the files that were named directly.
    has_searched_directory : bool
        Whether any directory has been searched.
    """

    def __init__(self, options: DiscoveryOptions) -> None:
        self.explicit_paths: set[str] = set()
        self.has_searched_directory = False
        self._options = options
        output_directories = filter(None, [options.output_directory, *options.excluded_directories])
        self._output_directory_ids = collect_file_ids(output_directories)
        self._ancestor_ids_by_directory: dict[str, set[FileId | None]] = {}
        self._is_in_archive = cache(is_in_archive)
        self._identify_file = cache(_identify_file)

    def scan_argument(self, argument: str) -> Iterable[ScanEntry]:
        """Return the entries for a file name, a directory name or a glob pattern."""
        if matched_paths := expand_glob(argument):
            return self._scan_glob_matches(argument, matched_paths)
        if os.path.isdir(argument):
            return self._scan_directory(_create_directory_input(argument), None)
        parent_directory = os.path.dirname(os.path.abspath(argument))
        input_file = _create_file_input(argument, parent_directory, is_root_mirrored=False)
        self.explicit_paths.add(input_file.absolute_path)
        return [ScanEntry(input_file)]

    def is_archive_directory(self, directory: str) -> bool:
        """Return whether all files in `directory` are selected, because it is being archived or restored."""
        return self._options.creates_archive or (self._options.restores_archives and self._is_in_archive(directory))

    def has_input_type(self, path: str) -> bool:
        """Return whether a directory search selects `path`, by its suffix or, if that is ambiguous, by its content."""
        suffixes = self._options.suffixes
        if get_suffix(path) in suffixes:
            return True
        format_names = [name for name in list_ambiguous_formats(path) if get_default_suffix(name) in suffixes]
        return bool(format_names) and self._identify_file(path) in format_names

    def get_ancestor_ids(self, directory: str) -> set[FileId | None]:
        """Return the file IDs of `directory` and all its ancestors. Equivalent paths have equal IDs."""
        if directory not in self._ancestor_ids_by_directory:
            parent_directory = os.path.dirname(directory)
            parent_ids = self.get_ancestor_ids(parent_directory) if parent_directory != directory else set()
            self._ancestor_ids_by_directory[directory] = {get_file_id(directory)} | parent_ids
        return self._ancestor_ids_by_directory[directory]

    def _scan_glob_matches(self, pattern: str, matched_paths: list[str]) -> Iterator[ScanEntry]:
        """Yield the entries for `matched_paths`, with paths relative to the literal directory prefix of `pattern`."""
        literal_prefix = re.split(r"[*?[]", os.path.expanduser(pattern))[0]
        root_directory = os.path.abspath(os.path.dirname(literal_prefix))
        # An output directory in the literal prefix was requested explicitly.
        excluded_ids = self._output_directory_ids - self.get_ancestor_ids(os.path.realpath(root_directory))
        visible_paths = set(expand_glob(pattern, include_hidden=False))
        for input_file in _deduplicate_glob_matches(matched_paths, root_directory):
            path = input_file.absolute_path
            is_directory = os.path.isdir(path)
            directory = os.path.realpath(path) if is_directory else os.path.dirname(path)
            skip_reason = None
            if excluded_ids & self.get_ancestor_ids(directory):
                skip_reason = SkipReason.IN_OUTPUT_DIRECTORY
            elif not is_directory and _is_special_file(path):
                skip_reason = SkipReason.SPECIAL_FILE
            elif input_file.display_path not in visible_paths:
                skip_reason = SkipReason.HIDDEN
            if is_directory:
                yield from self._scan_directory(replace(input_file, source=directory), skip_reason)
            else:
                yield ScanEntry(input_file, skip_reason)

    def _scan_directory(self, directory: InputFile, inherited_reason: SkipReason | None) -> Iterator[ScanEntry]:
        """Yield the entries under `directory` recursively. `inherited_reason` applies to all of them."""
        self.has_searched_directory = True
        try:
            with os.scandir(directory.absolute_path) as listing:
                child_entries = sorted(listing, key=_compute_natural_sort_key)
        except OSError as error:
            unreadable_directory = replace(directory, error=f"the directory cannot be read: {error.strerror}")
            yield ScanEntry(unreadable_directory, inherited_reason)
            return
        in_archive = self.is_archive_directory(directory.absolute_path)
        if in_archive and inherited_reason != SkipReason.IN_OUTPUT_DIRECTORY:
            yield ScanEntry(directory, is_archive_directory=True)
        for child in child_entries:
            yield from self._scan_child(child, directory, inherited_reason, in_archive=in_archive)

    def _scan_child(
        self, child: os.DirEntry[str], parent: InputFile, skip_reason: SkipReason | None, *, in_archive: bool
    ) -> Iterable[ScanEntry]:
        input_file = parent.create_child(child.name)
        if skip_reason is None and child.name.startswith("."):
            skip_reason = SkipReason.HIDDEN
        file_type_reason = _classify_file_type(child)
        is_link_to_follow = (
            in_archive
            and file_type_reason == SkipReason.DIRECTORY_LINK
            and not self._is_cyclic_link(child, parent.absolute_path)
        )
        if is_link_to_follow or child.is_dir(follow_symlinks=False):
            if get_file_id(child.path) in self._output_directory_ids:
                skip_reason = SkipReason.IN_OUTPUT_DIRECTORY
            return self._scan_directory(input_file, skip_reason)
        # An archive includes hidden files, so `file_type_reason` takes precedence over HIDDEN.
        if in_archive and file_type_reason and skip_reason != SkipReason.IN_OUTPUT_DIRECTORY:
            return [ScanEntry(input_file, file_type_reason)]
        skip_reason = skip_reason or file_type_reason
        if skip_reason is None and not self.has_input_type(child.path):
            skip_reason = SkipReason.UNMATCHED_FILE_TYPE
        return [ScanEntry(input_file, skip_reason)]

    def _is_cyclic_link(self, link: os.DirEntry[str], directory: str) -> bool:
        """Return whether `link` points to an ancestor of `directory`, on the traversed path or on the real path."""
        ancestor_ids = self.get_ancestor_ids(directory) | self.get_ancestor_ids(os.path.realpath(directory))
        return get_file_id(link.path) in ancestor_ids


def expand_glob(argument: str, *, include_hidden: bool = True) -> list[str]:
    """Return the matches of a pattern that the shell did not expand. An existing path is never treated as a pattern."""
    if os.path.lexists(argument):
        return []
    return glob.glob(os.path.expanduser(argument), recursive=True, include_hidden=include_hidden)


def _deduplicate_glob_matches(matched_paths: list[str], root_directory: str) -> list[InputFile]:
    """Return one input per file, sorted by path. Of several links to a file, the shortest path is used."""
    input_files_by_source = {}
    for path in sorted(matched_paths, key=len, reverse=True):
        input_file = _create_file_input(path, root_directory, is_root_mirrored=True)
        input_files_by_source[input_file.source] = input_file
    return sorted(input_files_by_source.values(), key=lambda input_file: input_file.display_path)


def _create_file_input(display_path: str, root_directory: str, *, is_root_mirrored: bool) -> InputFile:
    directory, file_name = os.path.split(display_path.rstrip("/" + os.sep))
    components = Path(os.path.relpath(display_path or os.curdir, root_directory)).parts
    # A pattern can contain "..", but its outputs must stay inside the output directory.
    relative_path = "/".join(component for component in components if component != os.pardir)
    absolute_path = os.path.join(os.path.realpath(directory), file_name)
    return InputFile(display_path, relative_path, absolute_path, root_directory, is_root_mirrored)


def _create_directory_input(argument: str) -> InputFile:
    real_path = os.path.realpath(argument)
    if os.path.basename(argument.rstrip("/" + os.sep)) in (os.curdir, os.pardir, ""):
        # The argument has no name to mirror, so its contents map directly to the output directory.
        return InputFile(argument, "", real_path, root_directory=real_path, is_root_mirrored=True)
    root_directory, directory_name = os.path.split(os.path.abspath(argument))
    return InputFile(argument, directory_name, real_path, root_directory, is_root_mirrored=not directory_name)


def _classify_file_type(entry: os.DirEntry[str]) -> SkipReason | None:
    """Return the skip reason for the file type of `entry`, or None for a regular file or a broken link."""
    if entry.is_file(follow_symlinks=False):
        return None
    if os.path.isdir(entry.path):
        return SkipReason.DIRECTORY_LINK
    if _is_special_file(entry.path):
        return SkipReason.SPECIAL_FILE
    return None


def _identify_file(path: str) -> str | None:
    """Return the image format of a regular file, or None if it has none or cannot be read."""
    if os.path.basename(path).upper() == _DICOM_INDEX_NAME or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return identify_format(file.read(SIGNATURE_BYTES))
    except (OSError, InputError):
        return None


def _is_special_file(path: str) -> bool:
    """Return whether reading `path` could block indefinitely. A broken link is selected, and its job fails."""
    return os.path.exists(path) and not os.path.isfile(path)


def _compute_natural_sort_key(entry: os.DirEntry[str]) -> tuple[list[str], str]:
    """Return a key that orders numbers by value, so that "2" precedes "10"."""
    tokens = re.split(r"(\d+)", entry.name)
    padded_tokens = [token.zfill(_NATURAL_SORT_DIGIT_COUNT) if token.isdigit() else token for token in tokens]
    return padded_tokens, entry.name
