"""The directories of an archive and of a restored tree, which have the permissions and times of their inputs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgcompress.batch.archive_names import MANIFEST_NAME, is_archive_directory
from imgcompress.batch.filesystem import set_mtime
from imgcompress.batch.inputs import InputFile, create_output_directories
from imgcompress.batch.jobs import JobResult
from imgcompress.batch.output_options import OutputOptions
from imgcompress.batch.permissions import Permissions
from imgcompress.batch.writer import translate_write_errors
from imgcompress.exceptions import OutputError


def create_archive_directory(path: Path, source: InputFile | None, output_options: OutputOptions) -> Permissions:
    """Create the directory `path` in the output directory, and return the bound on the permissions of its manifest.

    An existing archive directory loses the permissions that the input directory `source` no longer grants.
    """
    directory = output_options.absolute_directory / path
    with translate_write_errors(output_options.directory / path):
        if source is None:
            Permissions().create_directory(directory)
            return Permissions()
        if is_archive_directory(directory):
            source.get_permissions().restrict_path(directory)
        child = source.create_child(MANIFEST_NAME)
        return create_output_directories(child, output_options.absolute_directory, output_options.run_id)


def create_restored_directories(directories: Sequence[InputFile], output_options: OutputOptions) -> Iterator[JobResult]:
    """Create the mirrors of the archive `directories`, parents first, and yield a result for each failure."""
    for directory in directories:
        path = output_options.absolute_directory / directory.relative_path
        permissions = replace(directory.get_permissions(), preserve_mode=True)
        try:
            with translate_write_errors(output_options.directory / directory.relative_path):
                if directory.relative_path:
                    create_output_directories(directory, output_options.absolute_directory, output_options.run_id)
                else:
                    Permissions().create_directory(path.parent)
                permissions.create_directory(path)
        except OutputError as error:
            yield JobResult(directory.display_path, error=str(error))
        if output_options.skip_existing and directory.relative_path:
            permissions.restrict_path(path)


def copy_directory_mtimes(directories: Sequence[InputFile], output_options: OutputOptions) -> None:
    """Set the modification times of the mirrors of `directories`. Any later write to a directory changes its time."""
    for directory in directories:
        path = output_options.absolute_directory / directory.relative_path
        mtime_ns = directory.get_mtime_ns()
        if mtime_ns is not None and path.is_dir():
            with suppress(OSError):
                set_mtime(path, mtime_ns)
