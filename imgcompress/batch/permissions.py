"""File permissions, and creation of files and directories that are at most as permissive as their inputs."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from imgcompress.batch.syncing import sync_directory

_ALL_BITS = 0o777
_OWNER_BITS = 0o700
_NON_OWNER_BITS = 0o077
_READ_BITS = 0o444
_READ_WRITE_BITS = 0o666
_NON_OWNER_EXECUTE_BITS = 0o011
# Windows can neither replace nor delete a read-only file.
_REQUIRED_FILE_BITS = stat.S_IRUSR | stat.S_IWUSR if os.name == "nt" else stat.S_IRUSR


@dataclass(frozen=True, slots=True)
class Permissions:
    """An upper bound on the permissions of new files and directories.

    Attributes
    ----------
    mode : int
        POSIX permission bits.
    group_id : int or None
        Group that the group bits apply to. None if the group bits equal the bits for other users.
    preserve_mode : bool
        If True, ignore the umask and preserve the execute bits, like ``cp -p``.
    """

    mode: int = _ALL_BITS
    group_id: int | None = None
    preserve_mode: bool = False

    @classmethod
    def from_file(cls, file: Path | str | int) -> "Permissions":
        """Return the permissions of a path or file descriptor.

        A missing file imposes no restriction. A pipe or device is private, because its data may be confidential.
        """
        try:
            file_stat = os.stat(file)
        except OSError:
            return cls()
        if not (stat.S_ISREG(file_stat.st_mode) or stat.S_ISDIR(file_stat.st_mode)):
            return PRIVATE_PERMISSIONS
        permissions = cls(file_stat.st_mode & _ALL_BITS, file_stat.st_gid)
        if _has_access_control_list(file):
            # The group bits are then the mask for all named users, not the permissions of the owning group.
            return permissions.convert_to_group(None)
        return permissions

    def __and__(self, other: "Permissions") -> "Permissions":
        """Return the permissions that both operands grant."""
        group_ids = {self.group_id, other.group_id} - {None}
        group_id = group_ids.pop() if len(group_ids) == 1 else None
        mode = self.convert_to_group(group_id).mode & other.convert_to_group(group_id).mode
        return Permissions(mode, group_id, self.preserve_mode or other.preserve_mode)

    def convert_to_group(self, group_id: int | None) -> "Permissions":
        """Return the permissions for a file owned by `group_id`.

        If `group_id` differs from `self.group_id`, the group and other bits are both set to their intersection.
        """
        if group_id == self.group_id:
            return self
        common_bits = self.mode & (self.mode >> 3) & stat.S_IRWXO
        mode = (self.mode & _OWNER_BITS) | (common_bits << 3) | common_bits
        return Permissions(mode, None, self.preserve_mode)

    def derive_entry_permissions(self) -> "Permissions":
        """Return the bound that a directory imposes on its entries: all bits for users who can traverse it."""
        execute_bits = self.mode & _NON_OWNER_EXECUTE_BITS
        mode = _OWNER_BITS | (execute_bits << 2) | (execute_bits << 1) | execute_bits
        return Permissions(mode, self.group_id)

    def derive_directory_permissions(self) -> "Permissions":
        """Return the permissions for the parent directory of a file: users who can read the file can traverse it."""
        execute_bits = (self.mode & _READ_BITS) >> 2
        return Permissions(self.mode | execute_bits, self.group_id)

    def create_file(self, path: Path) -> BinaryIO:
        """Create `path` exclusively and return it opened for reading and writing."""
        mode = (self.mode & _READ_WRITE_BITS) | _REQUIRED_FILE_BITS
        file = open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        # The group is known only after creation.
        group_permissions = self.convert_to_group(os.fstat(file.fileno()).st_gid)
        if group_permissions.mode != self.mode:
            # Another process may already have opened the file, so recreate it instead of calling chmod.
            file.close()
            path.unlink()
            return group_permissions.create_file(path)
        if self.preserve_mode:
            _set_mode_if_supported(path, mode | self.mode)
        return file

    def create_directory(self, path: Path) -> None:
        """Create `path` and its missing parents, writable by the owner. Existing directories are not modified."""
        if path.is_dir():
            return
        if path.parent != path:  # A missing Windows drive is its own parent, and `mkdir` reports it.
            Permissions(self.mode, self.group_id).create_directory(path.parent)
        path.mkdir(self.mode | _OWNER_BITS, exist_ok=True)
        sync_directory(path.parent)
        directory_stat = path.stat()
        actual_mode = stat.S_IMODE(directory_stat.st_mode)
        non_owner_bits = self.convert_to_group(directory_stat.st_gid).mode & _NON_OWNER_BITS
        if not self.preserve_mode:
            non_owner_bits &= actual_mode  # The umask has been applied to `actual_mode`.
        expected_mode = (actual_mode & ~_NON_OWNER_BITS) | non_owner_bits
        if expected_mode != actual_mode:
            _set_mode_if_supported(path, expected_mode)

    def restrict_path(self, path: Path) -> None:
        """Remove the permissions that `self` does not grant from an existing file or directory."""
        with suppress(OSError):
            path_stat = path.stat()
            required_bits = _OWNER_BITS if stat.S_ISDIR(path_stat.st_mode) else _REQUIRED_FILE_BITS
            excess_bits = (
                path_stat.st_mode & _ALL_BITS & ~(self.convert_to_group(path_stat.st_gid).mode | required_bits)
            )
            if excess_bits:
                path.chmod(stat.S_IMODE(path_stat.st_mode) & ~excess_bits)


PRIVATE_PERMISSIONS = Permissions(_OWNER_BITS)


def intersect_permissions(operands: Iterable[Permissions]) -> Permissions:
    """Return the permissions that all `operands` grant."""
    intersection = Permissions()
    for permissions in operands:
        intersection &= permissions
    return intersection


def _set_mode_if_supported(path: Path, mode: int) -> None:
    with suppress(OSError):  # Some file systems have no permission bits.
        path.chmod(mode)


def _has_access_control_list(file: Path | str | int) -> bool:
    try:
        return hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(file)
    except OSError:
        return False
