"""Conversion of job results to the rows of the JSON and CSV schemas."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from imgcompress.batch.jobs import JobResult
from imgcompress.pipeline.results import CompressionMetrics, FileInfo, FileSummary
from imgcompress.report import export
from imgcompress.report.export import Row

if TYPE_CHECKING:
    from imgcompress.analysis.spectrum import Spectrum
    from imgcompress.batch.verdicts import VerifyOutcome


def build_row(job_result: JobResult[Any], columns: Sequence[str]) -> Row:
    """Convert a job result to a row.

    Parameters
    ----------
    job_result : JobResult
        A result of the command that `columns` belongs to.
    columns : sequence of str
        One of the schemas in `imgcompress.report.export` that have one row per result.

    Returns
    -------
    dict
        A value for each of `columns`, which is None if the column does not apply to this result.
    """
    payload_values = _export_payload(job_result.payload, columns)
    job_values = {
        "input": job_result.display_path,
        "status": job_result.status,
        "error": job_result.error or payload_values.get("error"),
        "reason": job_result.skip_reason,
        "seconds": job_result.elapsed_seconds,
        "notes": job_result.notes,
        "image": _format_path(job_result.image_path),
        "image_bytes": job_result.image_bytes,
        "lrk": _format_path(job_result.lrk_path),
        "copy": _format_path(job_result.copy_path),
    }
    return export.select_columns(payload_values | job_values, columns)


def build_spectrum_row(job_result: "JobResult[Spectrum]") -> Row:
    """Return the row of `variance --json` for one input."""
    return build_row(job_result, export.SPECTRUM_COLUMNS)


def build_component_rows(job_result: "JobResult[Spectrum]") -> Iterator[Row]:
    """Yield the rows of `variance --csv`: one per component, or a single status row if there is no spectrum."""
    status_values: Row = {
        "input": job_result.display_path,
        "status": job_result.status,
        "error": job_result.error,
        "reason": job_result.skip_reason,
    }
    if job_result.payload is None:
        yield status_values
        return
    for component_values in export.export_components(job_result.payload):
        yield status_values | component_values


def _export_payload(payload: Any, columns: Sequence[str]) -> Row:
    if payload is None:
        return {}
    if isinstance(payload, CompressionMetrics):
        return export.export_metrics(payload)
    if isinstance(payload, FileInfo):
        return export.export_file_info(payload)
    if isinstance(payload, FileSummary):
        return export.export_file_summary(payload)
    # The schema identifies the remaining payload types. Importing their modules would delay every other command.
    if columns == export.SPECTRUM_COLUMNS:
        return export.export_spectrum(payload)
    if columns == export.COMPARE_COLUMNS:
        return export.export_comparison_entry(payload)
    if columns == export.VERIFY_COLUMNS:
        return _export_verify_outcome(payload)
    raise TypeError(
        f"payload has type {type(payload).__name__} and columns are {', '.join(columns)}; "
        "expected CompressionMetrics, FileInfo, FileSummary, or the columns of variance, compare or verify"
    )


def _export_verify_outcome(outcome: "VerifyOutcome") -> Row:
    metric_values = export.export_metrics(outcome.metrics) if outcome.metrics else {}
    return metric_values | {
        "verdict": outcome.verdict,
        "counterpart": outcome.output_path,
        "identical": outcome.is_identical,
        "input_bytes": outcome.input_bytes,
        "counterpart_bytes": outcome.output_bytes,
        "lost": outcome.discarded_data,
    }


def _format_path(path: Path | None) -> str | None:
    return None if path is None else str(path)
