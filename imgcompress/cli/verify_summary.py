"""The terminal summary of the job results of verify."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from imgcompress.batch.jobs import JobResult
from imgcompress.batch.verdicts import Verdict, VerifyOutcome
from imgcompress.cli.summary import WORST_RESULT_COUNT, format_job_notes
from imgcompress.report.formatting import format_count, format_truncated_list
from imgcompress.report.grid import MetricsTable, TableRow, make_line
from imgcompress.report.tables import NamedMetrics, format_metric_cells
from imgcompress.utils.units import format_bytes

_COLUMNS = ("Codec", "RMSE", "Max error", "PSNR dB", "Worst band", "SSIM", "Size", "Saving")
_NESTED_ARCHIVE_WARNING = (
    "Note: the archive is inside the directory of the originals, so deleting that directory also deletes the archive."
)


def format_verify_summary(
    job_results: Sequence[JobResult[VerifyOutcome]], *, compares_directories: bool, is_archive_nested: bool
) -> Iterator[RenderableType]:
    """Format the results of verify.

    Parameters
    ----------
    job_results : sequence of JobResult
        One result per pair of an original and a corresponding output, and one per original without an output.
    compares_directories : bool
        Whether the arguments are two directories instead of two files.
    is_archive_nested : bool
        Whether any output is inside the directory of the originals.

    Yields
    ------
    rich.console.RenderableType
        The metrics, the notes and the discarded data. For directories, also the totals and the overall verdict.
    """
    valid_results = [result for result in job_results if result.status == "ok"]
    named_outcomes = [(result.display_path, result.payload) for result in valid_results if result.payload]
    outcomes = [outcome for _, outcome in named_outcomes]
    measured_results = [NamedMetrics(path, outcome.metrics) for path, outcome in named_outcomes if outcome.metrics]
    lossy_results = [result for result in measured_results if result.metrics.max_error]
    discarded_counts = Counter(label for outcome in outcomes for label in outcome.discarded_data)

    if compares_directories:
        yield from _format_worst_results(lossy_results)
    elif measured_results:
        table_rows = [_build_table_row(result._replace(name="")) for result in measured_results]
        yield MetricsTable(_COLUMNS, table_rows)
    yield from format_job_notes(valid_results, include_paths=compares_directories)
    if compares_directories and outcomes:
        yield _format_totals(named_outcomes)
    elif outcomes and outcomes[0].is_identical:
        yield make_line("The original is restored byte for byte.")
    if discarded_counts:
        yield _format_discarded_data(discarded_counts, include_counts=compares_directories)
    if is_archive_nested:
        yield make_line(_NESTED_ARCHIVE_WARNING, "yellow")
    if compares_directories:
        yield from _format_verdict(job_results, has_losses=bool(lossy_results or discarded_counts))


def format_archive_summary(job_results: Sequence[JobResult[VerifyOutcome]]) -> Iterator[Text]:
    """Yield the total size of the intact files of `verify ARCHIVE`, and the other files by verdict."""
    failed_results = [result for result in job_results if result.status != "ok"]
    sizes = [result.payload.output_bytes or 0 for result in job_results if result.status == "ok" and result.payload]
    intact_files = f"{format_count(len(sizes), 'intact file')} ({format_bytes(sum(sizes))})"
    if not failed_results:
        yield make_line(f"The archive matches its manifests: {intact_files}.", "bold green")
        return
    failure_count = format_count(len(failed_results), "failure")
    yield make_line(f"The archive does not match its manifests: {failure_count}, {intact_files}.", "bold red")
    paths_by_verdict = _group_paths_by_verdict(failed_results)
    yield from _format_failed_paths(paths_by_verdict)
    if Verdict.UNLISTED in paths_by_verdict:
        yield make_line("The next compress --copy-others lists an unlisted file, unless it is damaged or a duplicate.")


def _format_worst_results(lossy_results: Sequence[NamedMetrics]) -> Iterator[RenderableType]:
    lossy_count = len(lossy_results)
    if lossy_count > WORST_RESULT_COUNT:
        heading = f"The {WORST_RESULT_COUNT} of {lossy_count:,} lossy results with the lowest PSNR in any band:"
        yield make_line(heading, "bold")
    worst_results = sorted(lossy_results, key=lambda result: result.metrics.worst_psnr)[:WORST_RESULT_COUNT]
    if worst_results:
        yield MetricsTable(_COLUMNS, [_build_table_row(result) for result in worst_results])


def _build_table_row(result: NamedMetrics) -> TableRow:
    cells_by_column = format_metric_cells(result.metrics)
    cells_by_column["Size"] = cells_by_column[".lrk"]  # The verified file can have any format.
    return TableRow(result.name, [cells_by_column[column] for column in _COLUMNS])


def _format_totals(named_outcomes: Sequence[tuple[str, VerifyOutcome]]) -> Text:
    outcomes = [outcome for _, outcome in named_outcomes]
    identical_count = sum(bool(outcome.is_identical) for outcome in outcomes)
    lossy_count = sum(not outcome.metrics.exact for outcome in outcomes if outcome.metrics)
    counts_by_fidelity = {
        "byte for byte": identical_count,
        "with identical pixels": len(outcomes) - identical_count - lossy_count,
        "with irreversible loss": lossy_count,
    }
    count_list = ", ".join(f"{count:,} {fidelity}" for fidelity, count in counts_by_fidelity.items() if count)
    # An original with several outputs is counted once.
    input_bytes_by_path = {path: outcome.input_bytes or 0 for path, outcome in named_outcomes}
    input_size = format_bytes(sum(input_bytes_by_path.values()))
    output_size = format_bytes(sum(outcome.output_bytes or 0 for outcome in outcomes))
    return make_line(f"Stored {input_size} in {output_size}: {count_list}.")


def _format_discarded_data(discarded_counts: Counter[str], *, include_counts: bool) -> Text:
    labels = []
    for label, file_count in discarded_counts.most_common():
        count_suffix = f" ({format_count(file_count, 'file')})" if include_counts else ""
        labels.append(f"{label}{count_suffix}")
    return make_line(f"Not kept: {', '.join(labels)}.", "yellow")


def _format_verdict(job_results: Sequence[JobResult[VerifyOutcome]], *, has_losses: bool) -> Iterator[Text]:
    failed_results = [result for result in job_results if result.status != "ok"]
    original_count = len({result.display_path for result in job_results})
    if not failed_results:
        subject = "The 1 original is" if original_count == 1 else f"All {original_count:,} originals are"
        qualification = ", with the losses above" if has_losses else ""
        yield make_line(f"{subject} in the archive and valid{qualification}.", "bold green")
        return

    failed_count = len({result.display_path for result in failed_results})
    warning = f"Do not delete the originals: the archive fails for {failed_count:,} of {original_count:,}."
    yield make_line(warning, "bold red")
    paths_by_verdict = _group_paths_by_verdict(failed_results)
    yield from _format_failed_paths(paths_by_verdict)
    if Verdict.MISSING in paths_by_verdict:
        yield make_line("compress --copy-others --skip-existing adds the missing files.")


def _group_paths_by_verdict(failed_results: Sequence[JobResult[VerifyOutcome]]) -> dict[str, list[str]]:
    paths_by_verdict: dict[str, list[str]] = defaultdict(list)
    for result in failed_results:
        verdict = result.payload.verdict if result.payload else "not checked"
        paths_by_verdict[verdict].append(result.display_path)
    return paths_by_verdict


def _format_failed_paths(paths_by_verdict: dict[str, list[str]]) -> Iterator[Text]:
    for verdict, paths in paths_by_verdict.items():
        yield make_line(f"  {len(paths):,} {verdict}: {format_truncated_list(paths)}")
