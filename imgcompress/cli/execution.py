"""The remaining phases of a command: run the planned jobs, print the summary and write the reports."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from imgcompress.batch.archive_directories import copy_directory_mtimes, create_restored_directories
from imgcompress.batch.executors import PoolLostError
from imgcompress.batch.inputs import intersect_directory_permissions, intersect_input_permissions
from imgcompress.batch.jobs import JobResult, SkipReason
from imgcompress.batch.permissions import Permissions
from imgcompress.batch.runner import run_jobs
from imgcompress.batch.writer import write_single_file
from imgcompress.cli.missing_outputs import format_missing_outputs
from imgcompress.cli.planning import BatchPlan, can_replace_report
from imgcompress.cli.progress import ProgressBar
from imgcompress.cli.rows import build_row
from imgcompress.cli.signals import exit_if_signaled, unwind_on_signal
from imgcompress.report.export import Row, serialize_csv, serialize_json_line
from imgcompress.report.formatting import escape_control_characters
from imgcompress.utils.resources import get_cpu_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import Console, RenderableType

    from imgcompress.batch.archive_update import ArchiveUpdate

RowBuilder = Callable[[JobResult], Row]
SummaryFormatter = Callable[[Sequence[JobResult]], Iterable["RenderableType"]]


class BatchOutcome(NamedTuple):
    """The results of running a `BatchPlan`."""

    job_results: Sequence[JobResult]
    skipped_results: Sequence[JobResult]  # For discovered files that are not in `job_results`.
    is_pool_lost: bool

    @property
    def exit_code(self) -> int:
        """1 if a job failed or the worker pool was lost, and otherwise 0."""
        has_failed = self.is_pool_lost or any(result.error for result in self.job_results)
        return 1 if has_failed else 0


def run_batch(
    plan: BatchPlan,
    columns: Sequence[str],
    build_json_row: RowBuilder | None = None,
    build_csv_rows: Callable[[JobResult], Iterable[Row]] | None = None,
    archive_update: "ArchiveUpdate | None" = None,
) -> BatchOutcome:
    """Run the jobs of `plan`, print JSON rows and errors as the results arrive, and write the CSV file.

    Parameters
    ----------
    plan : BatchPlan
        Jobs and options.
    columns : sequence of str
        Columns of the CSV file.
    build_json_row : callable, optional
        Returns the JSON object for a result. The default has the keys `columns`.
    build_csv_rows : callable, optional
        Returns the CSV rows for a result. The default is one row, equal to the JSON object.
    archive_update : ArchiveUpdate, optional
        Records the results in the manifests of an archive.

    Returns
    -------
    BatchOutcome
    """
    build_json_row = build_json_row or partial(build_row, columns=columns)
    # Without a handler, `logging` prints the warnings of the library, such as the compilation message, to stderr.
    logging.getLogger("imgcompress").setLevel(logging.ERROR if plan.command_options.quiet else logging.NOTSET)
    output_options = None if plan.is_dry_run else plan.output_options
    with unwind_on_signal(), closing(ProgressBar(len(plan.jobs), quiet=plan.command_options.quiet)) as progress_bar:
        directory_results: list[JobResult] = []
        if archive_update is not None:
            plan = plan._replace(jobs=archive_update.prepare_jobs(plan.jobs))
        elif output_options:
            directory_results += create_restored_directories(plan.discovery.archive_directories, output_options)
        outcome = _collect_results(plan, build_json_row, progress_bar, archive_update)
        if archive_update is not None:
            directory_results += archive_update.error_results
        if output_options:
            copy_directory_mtimes(plan.discovery.archive_directories, output_options)
        outcome = outcome._replace(job_results=[*outcome.job_results, *directory_results])
        for result in [*directory_results, *outcome.skipped_results]:
            _print_result(plan, result, build_json_row, progress_bar)
    if plan.command_options.csv_path and not plan.is_dry_run:
        results = [*outcome.job_results, *outcome.skipped_results]
        if build_csv_rows is None:
            rows: Iterable[Row] = map(build_json_row, results)
        else:
            rows = (row for result in results for row in build_csv_rows(result))
        _write_csv(plan, plan.command_options.csv_path, serialize_csv(columns, rows))
    return outcome


def _collect_results(
    plan: BatchPlan, build_json_row: RowBuilder, progress_bar: ProgressBar, archive_update: "ArchiveUpdate | None"
) -> BatchOutcome:
    def report_progress(completed_count: int) -> None:
        exit_if_signaled()
        progress_bar.update_progress(completed_count)

    cpu_count = plan.command_options.cpu_count or get_cpu_count()
    job_results = []
    is_pool_lost = False
    try:
        runner = run_jobs(plan.jobs, cpu_count, plan.command_options.scheduler_address, report_progress)
        with closing(runner):
            for results in runner:
                job_results += results
                if archive_update is not None:
                    archive_update.add_results(results)
                for result in results:
                    _print_result(plan, result, build_json_row, progress_bar)
    except PoolLostError as error:
        is_pool_lost = True
        progress_bar.print_line(escape_control_characters(f"Error: {error}"), to_stderr=True)
    finally:
        if archive_update is not None:
            archive_update.record_changes()
    skipped_results = [*_list_unwritten_members(plan, job_results), *plan.skipped_results]
    return BatchOutcome(job_results, skipped_results, is_pool_lost)


def _print_result(plan: BatchPlan, result: JobResult, build_json_row: RowBuilder, progress_bar: ProgressBar) -> None:
    if result.stdout_data is not None:
        click.echo(result.stdout_data, nl=False)
    if plan.command_options.prints_json:
        json_line = serialize_json_line(build_json_row(result))
        progress_bar.print_line(json_line, to_stderr=plan.is_stdout_reserved)
    if result.error:
        message = escape_control_characters(f"Error: {result.display_path}: {result.error}")
        progress_bar.print_line(message, to_stderr=True)


def _list_unwritten_members(plan: BatchPlan, job_results: Sequence[JobResult]) -> list[JobResult]:
    """Return a skipped result for each member of a collection that produced no output."""
    if plan.output_options is None or not plan.is_collection:
        return []
    if any(result.output_paths or result.stdout_data for result in job_results):
        return []
    return [
        JobResult(input_file.display_path, skip_reason=SkipReason.COLLECTION_NOT_WRITTEN)
        for input_file in plan.discovery.input_files
    ]


def create_console(plan: BatchPlan) -> "Console":
    """Return the console that `print_summary` writes to."""
    from rich.console import Console

    return Console(stderr=plan.is_stdout_reserved, soft_wrap=True)


def print_summary(plan: BatchPlan, outcome: BatchOutcome, format_summary: SummaryFormatter) -> None:
    """Print the summary of the job results, unless `--json` is set, and list the inputs that have no output."""
    if plan.command_options.quiet:
        return
    if plan.command_options.prints_summary:
        console = create_console(plan)
        for renderable in format_summary(outcome.job_results):
            console.print(renderable)
        if plan.is_dry_run:
            for path in plan.report_paths:
                click.echo(f"Would write {escape_control_characters(path)}", err=plan.is_stdout_reserved)
    _print_missing_outputs(plan, outcome)


def _print_missing_outputs(plan: BatchPlan, outcome: BatchOutcome) -> None:
    discovery = plan.discovery
    writes_files = plan.output_options is not None
    is_single_input = not (
        discovery.has_searched_directory or len(discovery.input_files) > 1 or outcome.skipped_results
    )
    results = list(outcome.skipped_results)
    # The result of a single input has already been printed, and a collection is represented by its members.
    if writes_files and not (is_single_input or plan.is_collection or plan.is_stdout_reserved):
        results = [*outcome.job_results, *results]
    for line in format_missing_outputs(results, writes_files=writes_files):
        click.echo(line, err=plan.command_options.prints_json or plan.is_stdout_reserved)


def write_report(plan: BatchPlan, path: Path, data: bytes) -> None:
    """Write a report that is derived from all inputs of `plan`, and print its path."""
    _write_report_file(plan, path, data, intersect_input_permissions(plan.discovery.input_files))
    if plan.command_options.prints_summary:
        click.echo(f"Wrote {escape_control_characters(path)}", err=plan.is_stdout_reserved)


def write_plot(plan: BatchPlan, path: Path, figure: "Figure") -> None:
    """Write `figure` as a report, in the format that the suffix of `path` specifies."""
    from imgcompress.report.figures import render_figure

    write_report(plan, path, render_figure(figure, path.suffix))


def _write_csv(plan: BatchPlan, path: Path, data: bytes) -> None:
    # The CSV file also lists the skipped files, so their directories restrict its permissions.
    skipped_files = [skipped_file.input_file for skipped_file in plan.discovery.skipped_files]
    input_permissions = intersect_input_permissions(plan.discovery.input_files)
    permissions = input_permissions & intersect_directory_permissions(skipped_files)
    _write_report_file(plan, path, data, permissions)


def _write_report_file(plan: BatchPlan, path: Path, data: bytes, permissions: Permissions) -> None:
    with unwind_on_signal():
        write_single_file(path, data, permissions, partial(can_replace_report, command_options=plan.command_options))
