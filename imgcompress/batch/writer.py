"""Atomic file output: a complete temporary file is renamed, and overwrites a file only if `can_replace` allows it."""

import filecmp
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, TypeVar

from imgcompress.batch.filesystem import set_mtime
from imgcompress.batch.permissions import PRIVATE_PERMISSIONS, Permissions
from imgcompress.batch.syncing import sync_directory, sync_file
from imgcompress.batch.temp_files import generate_run_id, generate_temp_path, remove_stale_temp_files
from imgcompress.exceptions import OutputError

ReturnT = TypeVar("ReturnT")

_STDOUT_AND_STDERR_DESCRIPTORS = (1, 2)


class PendingRename(NamedTuple):
    """A temporary file and the path that it is renamed to on commit."""

    temp_path: Path
    output_path: Path
    directory_permissions: Permissions  # For missing parent directories of `output_path`.
    is_forced: bool = False  # Replace an existing file regardless of `can_replace`.


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError to an OutputError that names `path`."""
    try:
        yield
    except FileExistsError as error:
        raise OutputError(f"cannot write {path}: a parent path exists and is not a directory") from error
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


class AtomicWriter:
    """A context manager that writes temporary files and renames them, in order, once all are complete.

    Parameters
    ----------
    base_directory : Path
        Directory that all other paths are relative to.
    temp_directory : Path
        Directory of the temporary files.
    run_id : str
        ID to include in the names of the temporary files.
    prepare_directory : callable
        Creates `temp_directory` and returns the permissions for new files. Called before the first file is written.
    can_replace : callable
        Returns whether an existing file with different contents may be replaced.
    protected_paths : collection of Path, optional
        Output paths that must not be written because they are inputs.
    deferred_renames : list of PendingRename, optional
        If provided, the renames are appended to this list on exit, for a later call to `commit_renames`.

    Attributes
    ----------
    file_sizes : dict
        Size in bytes of each written file, by output path.
    """

    def __init__(
        self,
        base_directory: Path,
        temp_directory: Path,
        run_id: str,
        *,
        prepare_directory: Callable[[], Permissions],
        can_replace: Callable[[Path], bool],
        protected_paths: Collection[Path] = (),
        deferred_renames: list[PendingRename] | None = None,
    ) -> None:
        self.file_sizes: dict[Path, int] = {}
        self._base_directory = base_directory
        self._temp_directory = temp_directory
        self._run_id = run_id
        self._prepare_directory = prepare_directory
        self._can_replace = can_replace
        self._protected_paths = protected_paths
        self._deferred_renames = deferred_renames
        self._permissions: Permissions | None = None
        self._renames: list[PendingRename] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is not None:
            self.discard_files()
        elif self._deferred_renames is not None:
            self._deferred_renames.extend(self._renames)
        else:
            self.commit_renames(self._renames)

    def write_file(
        self, output_path: Path, write_contents: Callable[[BinaryIO], ReturnT], mtime_ns: int | None = None
    ) -> ReturnT:
        """Call `write_contents` on a new temporary file for `output_path`, and return its return value."""
        if output_path in self._protected_paths:
            raise OutputError(f"{output_path} is an input, and an input is never overwritten")
        temp_path = generate_temp_path(self._base_directory / self._temp_directory, self._run_id)
        with translate_write_errors(output_path):
            if self._permissions is None:
                self._permissions = self._prepare_directory()
            directory_permissions = self._permissions.derive_directory_permissions()
            self._renames.append(PendingRename(temp_path, output_path, directory_permissions))
            # Replacing a file must not widen its permissions.
            file_permissions = self._permissions & Permissions.from_file(self._base_directory / output_path)
            with file_permissions.create_file(temp_path) as file:
                return_value = write_contents(file)
            self.file_sizes[output_path] = temp_path.stat().st_size
            if mtime_ns is not None:
                with suppress(OSError):
                    set_mtime(temp_path, mtime_ns)
            self._check_destination(self._renames[-1])
        return return_value

    def discard_files(self) -> None:
        """Delete all temporary files of this writer."""
        remove_temp_files(self._renames)
        self._renames.clear()

    def commit_renames(self, renames: list[PendingRename]) -> None:
        """Flush all temporary files of `renames` to storage, rename them, and flush their directories."""
        try:
            for rename in renames:
                with translate_write_errors(rename.output_path):
                    sync_file(rename.temp_path)
            for rename in renames:
                with translate_write_errors(rename.output_path):
                    self._rename_file(rename)
            for directory in {rename.output_path.parent for rename in renames}:
                with translate_write_errors(directory):
                    sync_directory(self._base_directory / directory)
        finally:
            remove_temp_files(renames)

    def _rename_file(self, rename: PendingRename) -> None:
        destination = self._base_directory / rename.output_path
        rename.directory_permissions.create_directory(destination.parent)
        if not _link_new_file(rename.temp_path, destination):
            self._check_destination(rename)
            rename.temp_path.replace(destination)

    def _check_destination(self, rename: PendingRename) -> None:
        """Raise OutputError if the output path of `rename` exists and must not be replaced."""
        destination = self._base_directory / rename.output_path
        if not os.path.lexists(destination):
            return
        if destination.is_dir():
            raise OutputError(f"cannot write {rename.output_path}: it is a directory; expected a file path")
        if not (rename.is_forced or self._can_replace(destination) or is_redundant(rename, self._base_directory)):
            raise OutputError(
                f"{rename.output_path} exists with different contents; --force destroys them, even if they are the"
                " only copy"
            )


def is_redundant(rename: PendingRename, base_directory: Path) -> bool:
    """Return whether the output path of `rename` already has the contents of its temporary file."""
    destination = base_directory / rename.output_path
    with translate_write_errors(rename.output_path):
        return destination.is_file() and filecmp.cmp(rename.temp_path, destination, shallow=False)


def remove_temp_files(renames: list[PendingRename]) -> None:
    """Delete the temporary files of `renames`."""
    for rename in renames:
        with suppress(OSError):
            rename.temp_path.unlink()


def _link_new_file(temp_path: Path, destination: Path) -> bool:
    """Link `temp_path` to `destination`, or return False if it exists. Unlike a rename, a link never overwrites."""
    try:
        os.link(temp_path, destination)
    except FileExistsError:
        return False
    except OSError:  # The file system has no hard links.
        return _rename_to_new_file(temp_path, destination)
    return True


def _rename_to_new_file(temp_path: Path, destination: Path) -> bool:
    """Create `destination` exclusively and rename `temp_path` to it, or return False if `destination` exists."""
    try:
        PRIVATE_PERMISSIONS.create_file(destination).close()
    except FileExistsError:
        return False
    try:
        temp_path.replace(destination)
    except OSError:
        destination.unlink()
        raise
    return True


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a pipe, or the target of standard output or standard error."""
    try:
        path_stat = path.stat()
        if any(os.path.samestat(path_stat, os.fstat(descriptor)) for descriptor in _STDOUT_AND_STDERR_DESCRIPTORS):
            return True
        return not path.is_file()
    except OSError:
        return False


def write_single_file(path: Path, data: bytes, permissions: Permissions, can_replace: Callable[[Path], bool]) -> None:
    """Write `data` to `path` atomically, following a symbolic link. If `path` is a stream, append to it."""
    with translate_write_errors(path):
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        destination = path.resolve() if path.is_symlink() else path
        Permissions().create_directory(destination.parent)
    run_id = generate_run_id()
    writer = AtomicWriter(
        Path(), destination.parent, run_id, prepare_directory=lambda: permissions, can_replace=can_replace
    )
    with writer:
        writer.write_file(destination, lambda file: file.write(data))
    remove_stale_temp_files([destination.parent], run_id)
