"""Cache directories for executable code, which no other user may be able to modify."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_PRIVATE_MODE = 0o700
_SHARED_WRITE_BITS = stat.S_IWGRP | stat.S_IWOTH
_ROOT_USER_ID = 0


def create_cache_directory(name: str, preferred_parents: Sequence[Path]) -> Path | None:
    """Create or reuse a writable directory that no other user can modify or replace.

    Parameters
    ----------
    name : str
        The part of the directory name that identifies its content.
    preferred_parents : sequence of Path
        The parent directories to try before the user's cache directory and the temporary directory.

    Returns
    -------
    Path or None
        The directory without symbolic links, or None if no parent directory is usable.
    """
    user_suffix = "" if sys.platform == "win32" else f"-{os.geteuid()}"
    for parent_directory in _iter_parent_directories(preferred_parents):
        with suppress(OSError, RuntimeError):
            directory = parent_directory.resolve() / f"imgcompress-{name}{user_suffix}"
            if _create_private_directory(directory):
                return directory
    return None


def _iter_parent_directories(preferred_parents: Sequence[Path]) -> Iterator[Path]:
    yield from preferred_parents
    xdg_directory = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if xdg_directory.is_absolute():
        yield xdg_directory
    home_directory = os.path.expanduser("~")
    if os.path.isabs(home_directory) and os.path.isdir(home_directory):
        yield Path(home_directory, ".cache")
    with suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir())


def _create_private_directory(directory: Path) -> bool:
    """Create `directory` if its ancestors are protected, and return whether it is private and writable."""
    for ancestor in reversed(directory.parents):
        if not ancestor.exists():
            ancestor.mkdir(_PRIVATE_MODE, exist_ok=True)
        if not _is_protected(ancestor, allow_sticky=True):
            return False
    directory.mkdir(_PRIVATE_MODE, exist_ok=True)
    return _is_protected(directory, allow_sticky=False) and os.access(directory, os.W_OK)


def _is_protected(directory: Path, *, allow_sticky: bool) -> bool:
    """Return whether only this user and root can replace the entries that this user creates in `directory`."""
    if sys.platform == "win32":  # The mode does not describe the access control list.
        return True
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid not in (_ROOT_USER_ID, os.geteuid()):
        return False
    is_sticky = bool(status.st_mode & stat.S_ISVTX)
    return not status.st_mode & _SHARED_WRITE_BITS or (allow_sticky and is_sticky)
