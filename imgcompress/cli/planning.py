"""The first phase of a command: discover the inputs, create the jobs and validate the report paths."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imgcompress.batch.discovery import DiscoveryResult, SkippedFile, derive_collection_name, discover_inputs
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job, JobResult, SkipReason, Task
from imgcompress.batch.output_names import LRK_SUFFIX
from imgcompress.batch.output_options import DEFAULT_DECODE_DIRECTORY, DEFAULT_ENCODE_DIRECTORY, OutputOptions
from imgcompress.batch.permissions import PRIVATE_PERMISSIONS, Permissions
from imgcompress.batch.planning import CollectionName, check_reports_are_not_inputs, collect_input_ids, plan_jobs
from imgcompress.batch.restore_planning import apply_manifests
from imgcompress.batch.scanner import DiscoveryOptions
from imgcompress.batch.writer import is_stream
from imgcompress.batch.writing_task import WritingTask
from imgcompress.cli.options import CommandOptions
from imgcompress.exceptions import InputError, UsageError
from imgcompress.io.registry import get_input_suffixes, get_suffix
from imgcompress.report.formatting import format_truncated_list
from imgcompress.report.signature import UNSIGNED_SUFFIXES, is_report


class BatchPlan(NamedTuple):
    """The jobs of a command, with their discovered inputs, options and report paths."""

    jobs: Sequence[Job]
    discovery: DiscoveryResult
    command_options: CommandOptions
    report_paths: Sequence[Path]
    output_options: OutputOptions | None = None  # None for a read-only command.
    skipped_results: Sequence[JobResult] = ()  # For discovered files that have no job.

    @property
    def is_collection(self) -> bool:
        """Whether all inputs form a single job."""
        return any(job.is_collection for job in self.jobs[:1])

    @property
    def is_dry_run(self) -> bool:
        """Whether no file may be written."""
        return self.output_options is not None and self.output_options.dry_run

    @property
    def is_stdout_reserved(self) -> bool:
        """Whether standard output receives the output file, so that all text is written to standard error."""
        return self.output_options is not None and self.output_options.to_stdout


def plan_batch(
    task: Task,
    arguments: Sequence[str],
    command_options: CommandOptions,
    *,
    reads_lrk: bool = False,
    as_collection: bool = False,
    extra_report_paths: Iterable[Path | None] = (),
    basis_path: Path | None = None,
) -> BatchPlan:
    """Plan the jobs that apply `task` to the INPUT `arguments`.

    Parameters
    ----------
    task : Task
        Operation to apply.
    arguments : sequence of str
        Files, directories, glob patterns, or "-".
    command_options : CommandOptions
        Execution and report options.
    reads_lrk : bool, default False
        Search directories for .lrk files instead of images.
    as_collection : bool, default False
        Process multiple inputs as one job.
    extra_report_paths : iterable of Path or None, optional
        Reports other than the CSV file. None represents an omitted option.
    basis_path : Path, optional
        A file whose contents are copied into every output.

    Returns
    -------
    BatchPlan
    """
    _enable_garbage_collection()
    output_options = task.output_options if isinstance(task, WritingTask) else None
    if output_options and output_options.to_stdout and sys.stdout.isatty():
        raise UsageError("-o - would write binary data to the terminal; redirect standard output")
    report_paths = [path for path in (command_options.csv_path, *extra_report_paths) if path]
    discovery_options = _create_discovery_options(output_options, report_paths, reads_lrk=reads_lrk)
    stdin_file = _read_stdin() if "-" in arguments else None
    discovery = discover_inputs(arguments, discovery_options, stdin_file)
    if discovery_options.restores_archives:
        discovery = apply_manifests(discovery)
    # A read-only command has no outputs that could be missing, so it reports only files with an input suffix.
    skipped_results: list[JobResult] = [
        JobResult(skipped_file.input_file.display_path, skip_reason=skipped_file.reason)
        for skipped_file in discovery.skipped_files
        if output_options or _is_skipped_input(skipped_file, discovery_options)
    ]
    if not discovery.input_files:
        raise InputError(_format_no_input_message(arguments, skipped_results, reads_lrk=reads_lrk))
    if basis_path:
        discovery = _restrict_input_permissions(discovery, Permissions.from_file(basis_path))
    collection_name = None
    if as_collection and (discovery.has_searched_directory or len(discovery.input_files) > 1):
        collection_name = CollectionName(arguments[0], derive_collection_name(arguments))
    renames_conflicts = discovery_options.restores_archives and discovery.has_searched_directory
    jobs = plan_jobs(
        task, discovery.input_files, collection_name, report_paths, basis_path, renames_conflicts=renames_conflicts
    )
    _check_reports_are_replaceable(report_paths, command_options)
    if output_options and output_options.is_single_file and len(jobs) > 1:
        destination = output_options.file_path or "-"
        raise UsageError(f"-o {destination} names one file, but there are {len(jobs):,} inputs; expected a directory")
    return BatchPlan(jobs, discovery, command_options, report_paths, output_options, skipped_results)


def plan_verification(
    create_jobs: Callable[[list[Path]], tuple[DiscoveryResult, list[Job]]], command_options: CommandOptions
) -> BatchPlan:
    """Plan the jobs of verify. `create_jobs` receives the existing reports that the command will replace."""
    _enable_garbage_collection()
    report_paths = [command_options.csv_path] if command_options.csv_path else []
    discovery, jobs = create_jobs(list(filter(is_report, report_paths)))
    if report_paths:
        check_reports_are_not_inputs(report_paths, collect_input_ids(discovery.input_files))
    _check_reports_are_replaceable(report_paths, command_options)
    return BatchPlan(jobs, discovery, command_options, report_paths)


def can_replace_report(path: Path, command_options: CommandOptions) -> bool:
    """Return whether a report may replace the existing file at `path`."""
    return command_options.force or is_report(path)


def _check_reports_are_replaceable(report_paths: Sequence[Path], command_options: CommandOptions) -> None:
    """Raise UsageError if one of `report_paths` cannot be replaced. The writer repeats this check before renaming."""
    for path in report_paths:
        if path.suffix.lower() in UNSIGNED_SUFFIXES:
            continue
        if os.path.exists(path) and not is_stream(path) and not can_replace_report(path, command_options):
            raise UsageError(f"{path} exists and is not an imgcompress report; --force replaces it")


def _enable_garbage_collection() -> None:
    """Freeze the imported objects and enable the garbage collector, which `main` disables during imports."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _create_discovery_options(
    output_options: OutputOptions | None, report_paths: Sequence[Path], *, reads_lrk: bool
) -> DiscoveryOptions:
    output_directory = output_options.directory if output_options and not output_options.is_single_file else None
    creates_archive = output_options is not None and output_options.copy_others
    if creates_archive:
        excluded_directories = []
    elif reads_lrk:
        excluded_directories = [DEFAULT_DECODE_DIRECTORY]
    else:
        excluded_directories = [DEFAULT_ENCODE_DIRECTORY, DEFAULT_DECODE_DIRECTORY]
    suffixes = {LRK_SUFFIX} if reads_lrk else get_input_suffixes()
    return DiscoveryOptions(
        suffixes=suffixes,
        output_directory=output_directory,
        excluded_directories=excluded_directories,
        report_paths=list(filter(is_report, report_paths)),
        creates_archive=creates_archive,
        restores_archives=reads_lrk and output_directory is not None,
    )


def _read_stdin() -> InputFile:
    try:
        permissions = Permissions.from_file(sys.stdin.fileno())
    except OSError:  # `sys.stdin` was replaced by an object without a file descriptor.
        permissions = PRIVATE_PERMISSIONS
    return InputFile("-", "stdin", sys.stdin.buffer.read(), permissions_override=permissions)


def _is_skipped_input(skipped_file: SkippedFile, options: DiscoveryOptions) -> bool:
    if skipped_file.reason not in (SkipReason.IN_OUTPUT_DIRECTORY, SkipReason.SPECIAL_FILE):
        return False
    return get_suffix(skipped_file.input_file.relative_path) in options.suffixes


def _format_no_input_message(arguments: Sequence[str], skipped_results: Sequence[JobResult], *, reads_lrk: bool) -> str:
    file_type = ".lrk file" if reads_lrk else "image"
    message = f"{', '.join(arguments)}: no {file_type} found"
    if skipped_results:
        descriptions = [f"{result.display_path} ({result.skip_reason})" for result in skipped_results]
        message += f"; skipped {format_truncated_list(descriptions)}"
    return message


def _restrict_input_permissions(discovery: DiscoveryResult, permissions: Permissions) -> DiscoveryResult:
    input_files = [
        replace(input_file, permissions_override=input_file.get_permissions() & permissions)
        for input_file in discovery.input_files
    ]
    return discovery._replace(input_files=input_files)
