"""The files that the viewer serves. Requests identify a file by an ID from this catalog, never by a path."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from imgcompress.batch.archive_names import is_control_file_name, unescape_copy_name
from imgcompress.batch.manifest import read_manifest
from imgcompress.batch.output_names import LRK_SUFFIX, derive_decoded_stem
from imgcompress.exceptions import InputError
from imgcompress.io.registry import infer_input_format
from imgcompress.pipeline.files import translate_os_errors

_ID_BYTES = 8
_TAG_SEPARATOR = "~"


class CatalogEntry(NamedTuple):
    """One version of a file. Caches use it as a key, so a modified file does not match."""

    id: str
    relative_path: str  # In POSIX form.
    original_name: str  # The name of the file before it was compressed or copied into the archive.
    path: str
    size_bytes: int
    mtime_ns: int

    @property
    def is_lrk(self) -> bool:
        return self.relative_path.lower().endswith(LRK_SUFFIX)

    @property
    def is_image(self) -> bool:
        return self.is_lrk or bool(infer_input_format(self.relative_path))

    @property
    def directory(self) -> str:
        return self.relative_path.rpartition("/")[0]


class Catalog:
    """The regular files in a directory tree, or a single file.

    Parameters
    ----------
    path : Path
        The directory or the file. It may itself be a symbolic link.

    Raises
    ------
    InputError
        If `path` is neither a readable directory nor a readable regular file.
    """

    def __init__(self, path: Path) -> None:
        self.title = Path(os.path.abspath(path)).name or str(path)
        self._root = Path(os.path.realpath(path))
        self._entries_by_id: dict[str, CatalogEntry] = {}
        with translate_os_errors():
            mode = self._root.stat().st_mode
            if stat.S_ISDIR(mode):
                os.scandir(self._root).close()
            elif stat.S_ISREG(mode):
                self._root.open("rb").close()
            else:
                raise InputError("a pipe or a device; expected a directory or a regular file")

    def scan_entries(self) -> list[CatalogEntry]:
        """List the files again, and return them."""
        if self._root.is_dir():
            entries = list(self._iter_entries())
        else:
            entries = list(_iter_existing_entries("", {self.title: str(self._root)}, {}))
        self._entries_by_id = {entry.id: entry for entry in entries}
        return entries

    def resolve_entry(self, entry_id: str) -> CatalogEntry | None:
        """Return the current version of a listed file, or None unless it is still a regular file inside the root."""
        entry = self._entries_by_id.get(entry_id)
        if entry is None:
            return None
        # Any component of the path may have been replaced by a link since the scan.
        real_path = Path(os.path.realpath(entry.path))
        try:
            status = real_path.stat()
        except OSError:
            return None
        if not (real_path.is_relative_to(self._root) and stat.S_ISREG(status.st_mode)):
            return None
        return entry._replace(path=str(real_path), size_bytes=status.st_size, mtime_ns=status.st_mtime_ns)

    def _iter_entries(self) -> Iterator[CatalogEntry]:
        """Yield the visible files of the tree. Links to directories are not followed."""
        pending_directories = [""]
        while pending_directories:
            directory = pending_directories.pop()
            paths_by_name = {}
            for child in _list_visible_children(self._root / directory):
                if child.is_symlink() and not Path(os.path.realpath(child)).is_relative_to(self._root):
                    continue
                if child.is_dir(follow_symlinks=False):
                    pending_directories.append(f"{directory}{child.name}/")
                else:
                    paths_by_name[child.name] = child.path
            # Only a name with a tag differs from its original, so most manifests need not be parsed.
            has_tagged_name = any(_TAG_SEPARATOR in name for name in paths_by_name)
            original_names = _read_original_names(self._root / directory) if has_tagged_name else {}
            yield from _iter_existing_entries(directory, paths_by_name, original_names)


def _iter_existing_entries(
    directory: str, paths_by_name: dict[str, str], original_names: dict[str, str]
) -> Iterator[CatalogEntry]:
    """Yield an entry for each regular file. `directory` is empty or ends with a slash."""
    for name, path in paths_by_name.items():
        try:
            status = os.stat(path)
        except OSError:  # A broken link, or a file that was deleted during the scan.
            continue
        if not stat.S_ISREG(status.st_mode):
            continue
        relative_path = directory + name
        entry_id = hashlib.blake2b(os.fsencode(relative_path), digest_size=_ID_BYTES).hexdigest()
        original_name = original_names.get(name) or _derive_original_name(name)
        yield CatalogEntry(entry_id, relative_path, original_name, path, status.st_size, status.st_mtime_ns)


def _derive_original_name(name: str) -> str:
    return derive_decoded_stem(name) if name.lower().endswith(LRK_SUFFIX) else unescape_copy_name(name)


def _read_original_names(directory: Path) -> dict[str, str]:
    """Return the original names in the manifest of `directory` by their stored names."""
    try:
        manifest = read_manifest(directory)
    except InputError:
        return {}
    return {entry.stored_name: entry.name for entry in manifest.files.values()} if manifest else {}


def _list_visible_children(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as children:
            return [
                child for child in children if not child.name.startswith(".") and not is_control_file_name(child.name)
            ]
    except OSError:
        return []
