"""The SHA-256 digests that manifests record, and the comparison of a stored file with its entry."""

import hashlib
import io
import os
import stat
from pathlib import Path
from typing import cast

from imgcompress.batch.manifest import DamagedArchiveError, FileEntry
from imgcompress.exceptions import InputError
from imgcompress.pipeline.files import open_input, translate_os_errors

_BLOCK_BYTES = 2**20


def compute_sha256(file: Path | bytes) -> str:
    """Return the hexadecimal digest of `file`."""
    with open_input(file) as stream:
        return hashlib.file_digest(cast(io.BufferedIOBase, stream), "sha256").hexdigest()


def compute_prefix_sha256(file: Path | bytes, prefix_bytes: int) -> str:
    """Return the hexadecimal digest of the first `prefix_bytes` bytes of `file`, or of all of a shorter file."""
    digest = hashlib.sha256()
    with open_input(file) as stream:
        while block := stream.read(min(_BLOCK_BYTES, prefix_bytes - stream.tell())):
            digest.update(block)
    return digest.hexdigest()


def check_stored_file(path: Path, entry: FileEntry) -> None:
    """Raise InputError unless `path` is a regular file with the stored size and digest of `entry`."""
    with translate_os_errors():
        file_stat = os.lstat(path)
    if not stat.S_ISREG(file_stat.st_mode):
        raise DamagedArchiveError("damaged: a link, directory or device; expected a regular file")
    if file_stat.st_size != entry.stored_size:
        raise DamagedArchiveError(
            f"damaged: it has {file_stat.st_size:,} bytes; the manifest lists {entry.stored_size:,}"
        )
    if compute_sha256(path) != entry.stored_sha256:
        raise DamagedArchiveError("damaged: its SHA-256 digest differs from the one in the manifest")


def is_stored_file_intact(directory: Path, entry: FileEntry) -> bool:
    """Return whether the stored file of `entry` in `directory` passes `check_stored_file`."""
    try:
        check_stored_file(directory / entry.stored_name, entry)
    except InputError:
        return False
    return True
