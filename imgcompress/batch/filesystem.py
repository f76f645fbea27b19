"""Comparison of paths and modification times under the rules of the file system that stores them.

Case folding and Unicode normalization are probed with an empty file, and only if the result of a comparison depends on
them.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from imgcompress.batch.permissions import PRIVATE_PERMISSIONS
from imgcompress.batch.temp_files import generate_run_id, generate_temp_path

OwnerT = TypeVar("OwnerT")
FileId = tuple[int, int]  # Device and inode.

_MAX_MTIME_RESOLUTION_NS = 2 * 10**9  # FAT.
# File systems and copy tools round modification times to one of these resolutions.
_MTIME_RESOLUTIONS_NS = (1, 100, 10**3, 10**6, 10**7, 10**9, _MAX_MTIME_RESOLUTION_NS)
_CASE_PROBE_NAMES = ("a", "A")
_NORMALIZATION_PROBE_NAMES = ("\xe9", "e\u0301")


def get_file_id(path: Path | str) -> FileId | None:
    """Return an ID that is equal for all names and links of one file, or None if `path` is inaccessible."""
    try:
        file_stat = os.stat(path)
    except OSError:
        return None
    return file_stat.st_dev, file_stat.st_ino


def collect_file_ids(paths: Iterable[Path | str]) -> set[FileId]:
    """Return the IDs of the accessible files among `paths`."""
    return {file_id for file_id in map(get_file_id, paths) if file_id is not None}


class PathCollisionDetector(Generic[OwnerT]):
    """A registry of planned output paths that detects paths which refer to the same directory entry."""

    def __init__(self) -> None:
        self._entries_by_folded_path: dict[str, list[tuple[str, OwnerT]]] = defaultdict(list)
        self._resolve_directory = cache(os.path.realpath)

    def register_path(self, path: Path, owner: OwnerT) -> list[OwnerT]:
        """Register `path` for `owner`, and return the owners of all previously registered colliding paths."""
        if os.path.islink(path):
            real_path = os.path.realpath(path)
        else:
            directory, file_name = os.path.split(path)
            real_path = os.path.join(self._resolve_directory(directory), file_name)
        folded_path = unicodedata.normalize("NFD", real_path).casefold()
        entries = self._entries_by_folded_path[folded_path]
        colliding_owners = [
            registered_owner
            for registered_path, registered_owner in entries
            if _are_equivalent_paths(Path(registered_path), Path(real_path))
        ]
        entries.append((real_path, owner))
        return colliding_owners


def _are_equivalent_paths(first_path: Path, second_path: Path) -> bool:
    """Return whether two paths that differ at most in case or Unicode normalization refer to the same entry."""
    for depth, (first_name, second_name) in enumerate(zip(first_path.parts, second_path.parts, strict=True)):
        if first_name == second_name:
            continue
        differs_in_case = unicodedata.normalize("NFD", first_name) != unicodedata.normalize("NFD", second_name)
        probe_names = _CASE_PROBE_NAMES if differs_in_case else _NORMALIZATION_PROBE_NAMES
        parent_directory = Path(*first_path.parts[:depth])
        if not _treats_names_as_equal(parent_directory, *probe_names):
            return False
    return True


def _treats_names_as_equal(directory: Path, first_name: str, second_name: str) -> bool:
    with suppress(OSError), _create_probe_file(directory, first_name) as probe_path:
        alternative_stem = probe_path.stem.removesuffix(first_name) + second_name
        return os.path.lexists(probe_path.with_stem(alternative_stem))
    return False


def has_matching_mtime(output_path: Path | str, input_path: Path | str) -> bool:
    """Return whether `output_path` has the modification time of `input_path`, possibly rounded, without probing."""
    try:
        output_mtime_ns = os.stat(output_path).st_mtime_ns
        input_mtime_ns = os.stat(input_path).st_mtime_ns
    except OSError:
        return False
    difference_ns = abs(output_mtime_ns - input_mtime_ns)
    return any(
        output_mtime_ns % resolution_ns == 0 and difference_ns < resolution_ns
        for resolution_ns in _MTIME_RESOLUTIONS_NS
    )


def set_mtime(path: Path, mtime_ns: int) -> None:
    """Set the access and modification times of `path`. Raises OSError on some network and MTP file systems."""
    os.utime(path, ns=(mtime_ns, mtime_ns))


@contextmanager
def _create_probe_file(directory: Path, stem_suffix: str) -> Iterator[Path]:
    """Create an empty temporary file in `directory`, or in its nearest existing ancestor."""
    candidate_directories = (directory, *directory.parents)
    existing_directory = next(filter(os.path.isdir, candidate_directories), directory)
    path = generate_temp_path(existing_directory, generate_run_id())
    path = path.with_stem(path.stem + stem_suffix)
    PRIVATE_PERMISSIONS.create_file(path).close()
    try:
        yield path
    finally:
        path.unlink()
