"""Input files, and the directory structure and permissions that their outputs inherit."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from imgcompress.batch.manifest import FileEntry
from imgcompress.batch.permissions import Permissions, intersect_permissions
from imgcompress.exceptions import InputError


@dataclass(frozen=True, slots=True)
class InputFile:
    """A discovered file or directory, or the data from standard input.

    Attributes
    ----------
    display_path : str
        Path for messages and reports, derived from the command-line argument.
    relative_path : str
        POSIX path relative to `root_directory`. It is the path that ``cp -r`` would create in the output directory.
    source : str or bytes
        Absolute path, or the data from standard input.
    root_directory : str
        Directory that `relative_path` starts from.
    is_root_mirrored : bool
        Whether `root_directory` itself was searched, so that the output directory corresponds to it.
    error : str or None
        Reason why the input cannot be read, such as a directory that could not be listed.
    permissions_override : Permissions or None
        Permissions of standard input, permissions that another file restricts, or those from a manifest.
    in_archive : bool
        Whether the file is written to or restored from an archive, which preserves its permissions.
    is_copy : bool
        Whether the archive stores the file unchanged.
    manifest_entry : FileEntry or None
        The entry that lists this file as its stored file.
    mtime_ns_override : int or None
        Modification time from a manifest.
    notes : tuple of str
        Messages for the user, which are added to the results of this input.
    """

    display_path: str
    relative_path: str
    source: str | bytes
    root_directory: str = ""
    is_root_mirrored: bool = False
    error: str | None = None
    permissions_override: Permissions | None = None
    in_archive: bool = False
    is_copy: bool = False
    manifest_entry: FileEntry | None = None
    mtime_ns_override: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def absolute_path(self) -> str:
        """The absolute path, or an empty string for standard input."""
        return self.source if isinstance(self.source, str) else ""

    def get_path_or_bytes(self) -> Path | bytes:
        """Return the argument for the readers, or raise InputError if discovery recorded an error."""
        if self.error:
            raise InputError(self.error)
        return self.source if isinstance(self.source, bytes) else Path(self.source)

    def get_permissions(self) -> Permissions:
        """Return the permissions that bound those of the outputs."""
        return self.permissions_override or Permissions.from_file(self.absolute_path)

    def get_mtime_ns(self) -> int | None:
        """Return the modification time that the outputs inherit, or None if there is none."""
        if self.mtime_ns_override is not None:
            return self.mtime_ns_override
        try:
            return os.stat(self.absolute_path).st_mtime_ns
        except OSError:
            return None

    def create_child(self, name: str, manifest_entry: FileEntry | None = None) -> "InputFile":
        """Return the input for the entry `name` of this directory."""
        return InputFile(
            name if self.display_path == os.curdir else os.path.join(self.display_path, name),
            posixpath.join(self.relative_path, name),
            os.path.join(self.absolute_path, name),
            self.root_directory,
            self.is_root_mirrored,
            in_archive=self.in_archive,
            manifest_entry=manifest_entry,
        )

    def list_mirrored_directories(self) -> list[Path]:
        """Return the parent directories that the output mirrors, relative to `root_directory`, outermost first."""
        directories = list(reversed(Path(self.relative_path).parents))
        return directories if self.is_root_mirrored else directories[1:]


def intersect_directory_permissions(input_files: Sequence[InputFile]) -> Permissions:
    """Return the bound that the parent directories of `input_files` impose on a file outside their tree.

    A restrictive directory also protects the permissive files in it.
    """
    directories = {
        input_file.root_directory / directory
        for input_file in input_files
        for directory in input_file.list_mirrored_directories()
    }
    return intersect_permissions(
        Permissions.from_file(directory).derive_entry_permissions() for directory in directories
    )


def intersect_input_permissions(input_files: Sequence[InputFile]) -> Permissions:
    """Return the permissions for a file that is derived from all `input_files`, such as a collection or a report."""
    file_permissions = intersect_permissions(input_file.get_permissions() for input_file in input_files)
    return file_permissions & intersect_directory_permissions(input_files)


def create_output_directories(input_file: InputFile, output_directory: Path, run_id: str) -> Permissions:
    """Mirror the parent directories of `input_file` in `output_directory`, and return its output permissions."""
    input_permissions = input_file.get_permissions()
    directory_bound = _mirror_directories(
        input_file.root_directory,
        tuple(input_file.list_mirrored_directories()),
        output_directory,
        run_id,
        input_file.in_archive,
    )
    return input_permissions & directory_bound


@lru_cache(maxsize=1)
def _mirror_directories(
    root_directory: str, directories: tuple[Path, ...], output_directory: Path, run_id: str, preserve_mode: bool
) -> Permissions:
    """Create `directories` in `output_directory`, and return the bound on the permissions of files in the last one.

    The result is cached for consecutive files of a directory. `run_id` only limits the cache to one invocation.
    """
    is_root_mirrored = Path() in directories
    unrestricted_directory = output_directory.parent if is_root_mirrored else output_directory
    Permissions().create_directory(unrestricted_directory)
    file_permissions = Permissions()
    for directory in directories:
        input_directory = root_directory / directory
        input_permissions = replace(Permissions.from_file(input_directory), preserve_mode=preserve_mode)
        input_permissions.create_directory(output_directory / directory)
        input_bound = input_permissions.derive_entry_permissions()
        output_bound = Permissions.from_file(output_directory / directory).derive_entry_permissions()
        # An existing output directory can be more permissive than its input directory. Restrict the files instead.
        is_more_permissive = (output_bound & input_bound).mode != output_bound.mode
        if is_more_permissive and not output_directory.is_relative_to(input_directory):
            file_permissions &= input_bound
    return replace(file_permissions, preserve_mode=preserve_mode)
