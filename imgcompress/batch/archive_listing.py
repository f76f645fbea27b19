"""The files of an archive directory that its manifest does not list.

They are all files of a release 2.0.0 archive, and the last results of a run that was killed.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from imgcompress.batch.archive_names import is_control_file_name, shorten_name, unescape_copy_name
from imgcompress.batch.digests import compute_sha256
from imgcompress.batch.manifest import FileEntry, Manifest, StorageType, format_target
from imgcompress.batch.output_names import LRK_SUFFIX, derive_decoded_stem, remove_gray_tag
from imgcompress.batch.permissions import Permissions
from imgcompress.exceptions import InputError
from imgcompress.lrk.provenance import DIGEST_BYTES
from imgcompress.pipeline.files import translate_os_errors
from imgcompress.pipeline.provenance import read_provenance

_UNLIMITED_PIXELS = 2**63  # Reading the provenance allocates no image.


class DirectoryListing(NamedTuple):
    """The names in a directory, except those of control files."""

    file_names: set[str]
    directory_names: set[str]
    special_names: set[str]  # Symbolic links, pipes and devices.


class UnlistedFile(NamedTuple):
    """A stored file, and the name of its original according to its own name."""

    stored_name: str
    name: str
    storage_type: StorageType


def list_directory(directory: Path | str) -> DirectoryListing:
    """Classify the entries of `directory` without following links. Raise InputError if it cannot be read."""
    listing = DirectoryListing(set(), set(), set())
    with translate_os_errors(), os.scandir(directory) as children:
        for child in children:
            if child.is_dir(follow_symlinks=False):
                listing.directory_names.add(child.name)
            elif not is_control_file_name(child.name):
                names = listing.file_names if child.is_file(follow_symlinks=False) else listing.special_names
                names.add(child.name)
    return listing


def find_unlisted_files(directory: Path, stored_names: Iterable[str], manifest: Manifest) -> list[UnlistedFile]:
    """Return the `stored_names` that `manifest` does not list.

    Of several files with the same original name, the first has precedence: a .lrk file, because a copy next to it is
    usually an incomplete download, unless the copy is the exact original of that .lrk file.
    """
    unlisted_names = set(stored_names).difference(manifest.index_by_stored_name())
    if not unlisted_names:
        return []
    pending_names_by_short_name = {shorten_name(name): name for name in manifest.pending_names}
    unlisted_files = []
    for stored_name in unlisted_names:
        is_lrk = os.path.splitext(stored_name)[1].lower() == LRK_SUFFIX
        name = _infer_lrk_original_name(stored_name) if is_lrk else unescape_copy_name(stored_name)
        name = pending_names_by_short_name.get(name, name)
        unlisted_files.append(UnlistedFile(stored_name, name, StorageType.LRK if is_lrk else StorageType.COPY))

    def compute_precedence(unlisted_file: UnlistedFile) -> tuple[int, int, str]:
        lrk_name = unlisted_file.stored_name + LRK_SUFFIX
        if unlisted_file.storage_type == StorageType.LRK:
            rank = 1
        elif lrk_name in unlisted_names and is_original_of(directory / unlisted_file.stored_name, directory / lrk_name):
            rank = 0
        else:
            rank = 2
        return rank, len(unlisted_file.stored_name), unlisted_file.stored_name

    return sorted(unlisted_files, key=compute_precedence)


def _infer_lrk_original_name(stored_name: str) -> str:
    stem = derive_decoded_stem(stored_name)
    untagged_stem = remove_gray_tag(stem)
    return untagged_stem if untagged_stem.strip(".") else stem


def is_original_of(file: Path | bytes, lrk_path: Path) -> bool:
    """Return whether `lrk_path` is a valid .lrk file that records the digest of `file`."""
    with suppress(InputError):
        provenance = read_provenance(lrk_path, _UNLIMITED_PIXELS)
        if provenance is not None and provenance.digest:
            return compute_sha256(file).startswith(provenance.digest.hex())
    return False


def create_unlisted_entries(directory: Path, file_names: Collection[str], manifest: Manifest) -> Iterator[FileEntry]:
    """Yield entries for the unlisted `file_names`, except damaged files and second files for one original."""
    names = set(manifest.files)
    for unlisted_file in find_unlisted_files(directory, file_names, manifest):
        if unlisted_file.name not in names:
            with suppress(InputError):
                entry = create_file_entry(directory / unlisted_file.stored_name, unlisted_file)
                names.add(entry.name)
                yield entry


def create_file_entry(path: Path, unlisted_file: UnlistedFile) -> FileEntry:
    """Return the entry with everything that the stored file at `path` records about its original."""
    with translate_os_errors():
        file_stat = path.stat()
    stored_sha256 = compute_sha256(path)
    is_copy = unlisted_file.storage_type == StorageType.COPY
    provenance = None if is_copy else read_provenance(path, _UNLIMITED_PIXELS)
    sha256_prefix = provenance.digest.hex() if provenance and len(provenance.digest) == DIGEST_BYTES else ""
    return FileEntry(
        storage_type=unlisted_file.storage_type,
        name=unlisted_file.name,
        size=file_stat.st_size if is_copy else None,
        mtime_ns=file_stat.st_mtime_ns,
        mode=Permissions.from_file(path).mode,
        sha256=stored_sha256 if is_copy else sha256_prefix,
        stored_name=unlisted_file.stored_name,
        stored_size=file_stat.st_size,
        stored_sha256=stored_sha256,
        target=format_target(provenance.target, provenance.value) if provenance else "",
        options=provenance.options if provenance else "",
    )
