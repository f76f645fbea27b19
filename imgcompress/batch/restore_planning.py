"""Application of the manifests to the inputs of `decompress`: their names, times, permissions and digests."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path

from imgcompress.batch.archive_listing import UnlistedFile, find_unlisted_files, is_original_of
from imgcompress.batch.archive_names import MANIFEST_NAME, add_number_tag, is_control_file_name
from imgcompress.batch.discovery import DiscoveryResult
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.manifest import FileEntry, Manifest, StorageType, read_manifest
from imgcompress.batch.output_names import LRK_SUFFIX
from imgcompress.batch.permissions import Permissions
from imgcompress.exceptions import InputError

MISSING_MESSAGE = "missing, but listed in the manifest"
PENDING_MESSAGE = "missing, because the run that found it failed or was interrupted; repeat it with --skip-existing"
_UNLISTED_NOTE = "not listed in the manifest, so its digest was not checked"
LINK_MESSAGE = "reached through a symbolic link; an archive contains only regular files and directories"


def apply_manifests(discovery: DiscoveryResult) -> DiscoveryResult:
    """Return `discovery` with the recorded attributes of all archived files, and a failing input per missing file."""
    is_linked = cache(is_linked_from_archive)
    scanned_directories = {directory.absolute_path: directory for directory in discovery.archive_directories}
    files_by_directory: dict[str, list[InputFile]] = defaultdict(list, {path: [] for path in scanned_directories})
    input_files = []
    for input_file in discovery.input_files:
        if input_file.in_archive and not input_file.error:
            files_by_directory[os.path.dirname(input_file.absolute_path)].append(input_file)
        else:
            input_files.append(input_file)
    directories = []
    for path, stored_files in files_by_directory.items():
        if is_linked(path):
            input_files += [replace(stored_file, error=LINK_MESSAGE) for stored_file in stored_files]
            continue
        restorer = _DirectoryRestorer(Path(path), scanned_directories.get(path), stored_files)
        input_files += restorer.list_input_files()
        if path in scanned_directories:
            directories.append(restorer.describe_directory(scanned_directories[path]))
    return discovery._replace(input_files=input_files, archive_directories=directories)


def is_linked_from_archive(path: str) -> bool:
    """Return whether `path` passes through a symbolic link in a directory that has a manifest."""
    return any(
        os.path.islink(component) and os.path.lexists(component.parent / MANIFEST_NAME)
        for component in (Path(path), *Path(path).parents)
    )


class _DirectoryRestorer:
    """Plans the restoration of `stored_files` in `path`. If `directory` is set, they are all its files."""

    def __init__(self, path: Path, directory: InputFile | None, stored_files: Sequence[InputFile]) -> None:
        self._path = path
        self._directory = directory
        self._stored_files = {os.path.basename(file.absolute_path): file for file in stored_files}
        self._manifest_error = None
        try:
            manifest = read_manifest(path)
        except InputError as error:
            manifest = None
            self._manifest_error = f"{error}; the files next to it are restored unchecked, by their stored names"
        self._has_manifest = manifest is not None
        self._manifest = manifest or Manifest()

    def describe_directory(self, directory: InputFile) -> InputFile:
        """Return `directory` with its recorded modification time and permissions."""
        permissions = None if self._manifest.mode is None else _restrict_mode(self._manifest.mode, directory)
        return replace(directory, mtime_ns_override=self._manifest.mtime_ns, permissions_override=permissions)

    def list_input_files(self) -> Iterator[InputFile]:
        """Yield the inputs. The `relative_path` of each ends with the name of its original, and .lrk if it has one."""
        entries = self._manifest.index_by_stored_name()
        stored_names = [name for name in self._stored_files if not is_control_file_name(name)]
        unlisted_files = find_unlisted_files(self._path, stored_names, self._manifest)
        names = self._assign_names(unlisted_files)
        storage_types = {file.stored_name: file.storage_type for file in unlisted_files}
        for stored_name in stored_names:
            stored_file = self._stored_files[stored_name]
            if stored_name in entries:
                yield self._describe_listed_file(stored_file, entries[stored_name], names[stored_name])
            elif stored_name in names:
                yield self._describe_unlisted_file(stored_file, storage_types[stored_name], names[stored_name])
        if self._manifest_error and self._stored_files:
            any_file = next(iter(self._stored_files.values()))
            display_path = os.path.dirname(any_file.display_path) or os.curdir
            yield replace(any_file, display_path=display_path, is_copy=True, error=self._manifest_error)
        if self._directory is not None:
            yield from self._list_missing_files(self._directory, {file.name for file in unlisted_files})

    def _assign_names(self, unlisted_files: Sequence[UnlistedFile]) -> dict[str, tuple[str, str]]:
        """Return the original name and the distinct output name of each stored file, except for duplicates."""
        listed_files = [
            UnlistedFile(entry.stored_name, entry.name, entry.storage_type) for entry in self._manifest.files.values()
        ]
        stored_files = [*listed_files, *unlisted_files]
        reserved_names = {stored_file.name for stored_file in stored_files} | self._manifest.directories
        owners: dict[str, str] = {}
        names = {}
        for stored_name, name, _ in stored_files:
            output_name = name
            if name in owners and self._is_duplicate(stored_name, owners[name]):
                continue
            if name in owners or name in self._manifest.directories:
                numbered_names = (add_number_tag(name, number) for number in count(1))
                output_name = next(candidate for candidate in numbered_names if candidate not in reserved_names)
                reserved_names.add(output_name)
            owners.setdefault(name, stored_name)
            names[stored_name] = (name, output_name)
        return names

    def _is_duplicate(self, stored_name: str, owner_name: str) -> bool:
        """Return whether `stored_name` is the .lrk file of the copy `owner_name`, which is also being restored."""
        return owner_name in self._stored_files and is_original_of(self._path / owner_name, self._path / stored_name)

    def _describe_listed_file(self, stored_file: InputFile, entry: FileEntry, names: tuple[str, str]) -> InputFile:
        return replace(
            _rename_input(stored_file, entry.storage_type, *names),
            manifest_entry=entry,
            mtime_ns_override=entry.mtime_ns,
            permissions_override=_restrict_mode(entry.mode, stored_file),
        )

    def _describe_unlisted_file(
        self, stored_file: InputFile, storage_type: StorageType, names: tuple[str, str]
    ) -> InputFile:
        input_file = _rename_input(stored_file, storage_type, *names)
        if not self._has_manifest:
            return input_file
        if os.path.islink(stored_file.absolute_path):
            return replace(input_file, error=LINK_MESSAGE)
        return replace(input_file, notes=(*input_file.notes, _UNLISTED_NOTE))

    def _list_missing_files(self, directory: InputFile, unlisted_names: set[str]) -> Iterator[InputFile]:
        missing_names = [name for name in self._manifest.index_by_stored_name() if name not in self._stored_files]
        for name in sorted(self._manifest.directories):
            if not os.path.isdir(self._path / name):
                missing_names.append(name)
            elif not os.path.lexists(self._path / name / MANIFEST_NAME):
                missing_names.append(f"{name}/{MANIFEST_NAME}")
        for name in missing_names:
            yield replace(directory.create_child(name), is_copy=True, error=MISSING_MESSAGE)
        for name in sorted(self._manifest.pending_names - unlisted_names):
            yield replace(directory.create_child(name), is_copy=True, error=PENDING_MESSAGE)


def _rename_input(stored_file: InputFile, storage_type: StorageType, name: str, output_name: str) -> InputFile:
    is_copy = storage_type == StorageType.COPY
    file_name = output_name if is_copy else output_name + LRK_SUFFIX
    relative_path = posixpath.join(posixpath.dirname(stored_file.relative_path), file_name)
    notes = () if output_name == name else (f"restored as {output_name}, because the archive has another {name}",)
    return replace(stored_file, relative_path=relative_path, is_copy=is_copy, notes=notes)


def _restrict_mode(recorded_mode: int, stored_file: InputFile) -> Permissions:
    """Return `recorded_mode` without the bits of the users who cannot read `stored_file`."""
    stored_permissions = stored_file.get_permissions()
    reader_bound = stored_permissions.derive_directory_permissions().derive_entry_permissions()
    return Permissions(recorded_mode & reader_bound.mode, stored_permissions.group_id)
