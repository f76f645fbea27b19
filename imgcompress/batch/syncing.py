"""Flushing of files and directory entries to storage."""

import errno
import os
from contextlib import suppress
from pathlib import Path

_FSYNC_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


def sync_file(path: Path) -> None:
    """Flush the contents of the file at `path`."""
    _sync_path(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)


def sync_directory(path: Path) -> None:
    """Flush the entries of the directory at `path`, so that a rename or a new entry survives a power failure."""
    with suppress(PermissionError):  # Windows opens no directory, and POSIX none without read permission.
        _sync_path(path, os.O_RDONLY)


def _sync_path(path: Path, open_flags: int) -> None:
    descriptor = os.open(path, open_flags)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _FSYNC_UNSUPPORTED_ERRNOS:
            raise
    finally:
        os.close(descriptor)
