"""Modification of a manifest under a lock, so that concurrent runs retain each other's entries."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from stat import S_IRUSR, S_IWUSR
from typing import NamedTuple

from imgcompress.batch.archive_names import LOCK_NAME, MANIFEST_NAME
from imgcompress.batch.digests import is_stored_file_intact
from imgcompress.batch.manifest import FileEntry, Manifest, read_manifest, serialize_manifest
from imgcompress.batch.permissions import Permissions, intersect_permissions
from imgcompress.batch.temp_files import generate_run_id
from imgcompress.batch.writer import AtomicWriter, translate_write_errors
from imgcompress.exceptions import OutputError

_LOCK_TIMEOUT_SECONDS = 600


class ManifestChange(NamedTuple):
    """The effect of one job on the manifest of its output directory.

    Attributes
    ----------
    directory : Path
        Absolute path of the archive directory.
    input_name : str
        Name of the input, which is no longer pending. It differs from `entry.name` for a converted restored file.
    entry : FileEntry
        New entry.
    previous_entry : FileEntry or None
        Entry that the manifest had when the job was planned.
    obsolete_names : tuple of str
        Files in `directory` that `entry` supersedes.
    """

    directory: Path
    input_name: str
    entry: FileEntry
    previous_entry: FileEntry | None
    obsolete_names: tuple[str, ...] = ()


@contextmanager
def lock_manifest(directory: Path) -> Iterator[None]:
    """Hold the exclusive lock on the manifest of `directory`. The operating system releases it after a crash."""
    from filelock import FileLock, Timeout

    lock_path = directory / LOCK_NAME
    with translate_write_errors(directory / MANIFEST_NAME):
        try:
            lock = FileLock(lock_path).acquire(_LOCK_TIMEOUT_SECONDS)
        except Timeout as error:
            raise OutputError(f"another process has held {lock_path} for {_LOCK_TIMEOUT_SECONDS} s") from error
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # filelock makes a waiting process retry if its file was unlinked.
                lock_path.unlink()


def write_manifest(
    directory: Path, manifest: Manifest, changed_entries: Sequence[FileEntry], directory_permissions: Permissions
) -> None:
    """Replace the manifest of `directory` atomically. The caller holds the lock.

    A digest can reveal the contents of a short file, so the manifest is at most as permissive as the previous
    manifest, `directory_permissions` and the stored files of `changed_entries`.
    """
    file_permissions = (Permissions.from_file(directory / entry.stored_name) for entry in changed_entries)
    permissions = intersect_permissions([directory_permissions, Permissions.from_file(directory), *file_permissions])
    permissions = replace(permissions, mode=permissions.mode | S_IRUSR | S_IWUSR, preserve_mode=False)
    with AtomicWriter(
        directory, directory, generate_run_id(), prepare_directory=lambda: permissions, can_replace=lambda _: True
    ) as writer:
        writer.write_file(directory / MANIFEST_NAME, lambda file: file.write(serialize_manifest(manifest)))


def apply_manifest_changes(directory: Path, changes: Sequence[ManifestChange]) -> list[ManifestChange]:
    """Record `changes`, delete the files that they supersede, and return those that a concurrent run contradicts."""
    applied_changes = []
    rejected_changes = []
    with lock_manifest(directory):
        manifest = read_manifest(directory) or Manifest()
        for change in changes:
            current_entry = manifest.files.get(change.entry.name)
            if _is_applicable(change, current_entry):
                manifest.files[change.entry.name] = change.entry
                manifest.pending_names.discard(change.input_name)
                applied_changes.append(change)
            elif current_entry is None or not current_entry.matches_original(change.entry.sha256):
                rejected_changes.append(change)
        write_manifest(directory, manifest, [change.entry for change in applied_changes], Permissions())
        obsolete_names = {name for change in applied_changes for name in change.obsolete_names}
        for name in obsolete_names.difference(manifest.index_by_stored_name()):
            with translate_write_errors(directory / name):
                (directory / name).unlink(missing_ok=True)
    return rejected_changes


def _is_applicable(change: ManifestChange, current_entry: FileEntry | None) -> bool:
    """Return whether `change` still describes the directory, which a concurrent run may have modified."""
    if current_entry is None or current_entry == change.previous_entry:
        return os.path.isfile(change.directory / change.entry.stored_name)
    if current_entry.stored_name != change.entry.stored_name:
        return False
    return is_stored_file_intact(change.directory, change.entry)
