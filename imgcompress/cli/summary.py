"""The terminal summaries of the job results of all commands except verify."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from imgcompress.batch.jobs import JobResult, SkipReason
from imgcompress.image.data import ImageData
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.results import CompressionMetrics, FileInfo, FileSummary
from imgcompress.report.formatting import (
    format_count,
    format_psnr,
    format_saving,
    format_ssim,
    format_truncated_list,
    format_value_count,
)
from imgcompress.report.grid import make_line
from imgcompress.report.layout_note import format_layout_notes
from imgcompress.report.tables import (
    NamedCells,
    NamedMetrics,
    build_metrics_table,
    format_file_info,
    format_input_heading,
    format_notes,
)
from imgcompress.utils.units import format_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from imgcompress.analysis.comparison import ComparisonEntry
    from imgcompress.analysis.spectrum import Spectrum

WORST_RESULT_COUNT = 5

_MAX_LISTED_RESULT_COUNT = 24  # The height of a standard terminal.
_MAX_LISTED_OUTPUT_COUNT = 3


def format_encode_summary(
    job_results: Sequence[JobResult[CompressionMetrics]], *, is_stripped: bool = False, has_default_layout: bool = False
) -> Iterator[RenderableType]:
    """Yield the metrics, the notes and the outputs of svd, pca, nmf, vq or compress. `is_stripped` is --strip."""
    has_multiple_inputs = len({result.display_path for result in job_results}) > 1
    if has_multiple_inputs:
        yield from _format_multi_input_table(job_results)
    else:
        yield from _format_single_input_table(job_results)
    yield from format_job_notes(job_results, include_paths=has_multiple_inputs)
    if has_default_layout:
        yield from _format_layout_notes(job_results, include_paths=has_multiple_inputs)
    yield from _format_outcomes(job_results, is_stripped)
    if has_multiple_inputs:
        yield from _format_size_increases(job_results)


def format_decode_summary(
    job_results: Sequence[JobResult[FileSummary]], *, is_stripped: bool = False
) -> Iterator[RenderableType]:
    """Yield the notes and the outputs of decompress. `is_stripped` is --strip."""
    yield from format_job_notes(job_results, include_paths=len(job_results) > 1)
    yield from _format_outcomes(job_results, is_stripped)


def format_info_summary(job_results: Sequence[JobResult[FileInfo]]) -> Iterator[RenderableType]:
    """Yield the properties of each readable file, separated by empty lines."""
    readable_files = [(result.display_path, result.payload) for result in job_results if result.payload]
    for index, (path, file_info) in enumerate(readable_files):
        if index > 0:
            yield make_line("")
        yield from format_file_info(path, file_info)


def format_info_totals(job_results: Sequence[JobResult[FileInfo]]) -> Iterator[RenderableType]:
    """Yield one line of totals, which replaces the properties of each file if there is a contact sheet."""
    file_infos = [result.payload for result in job_results if result.payload]
    file_count_text = format_count(len(file_infos), "valid file")
    total_size = format_bytes(sum(file_info.lrk_bytes for file_info in file_infos))
    geotagged_count = sum(file_info.gps for file_info in file_infos)
    yield make_line(f"{file_count_text}, {total_size}; {geotagged_count:,} with a GPS or map position.")


def plot_thumbnails(job_results: Sequence[JobResult[FileInfo]]) -> "Figure":
    """Return the contact sheet of the results that have a thumbnail or an error."""
    from imgcompress.report.contact_sheet import plot_contact_sheet

    thumbnails = [
        (result.display_path, result.thumbnail)
        for result in job_results
        if result.thumbnail is not None or result.error
    ]
    return plot_contact_sheet(thumbnails, len(job_results))


def format_variance_summary(
    job_results: Sequence["JobResult[Spectrum]"], console_width: int, *, ascii_only: bool, has_default_layout: bool
) -> Iterator[RenderableType]:
    """Yield the spectrum of a single input, or the required ranks of several inputs, followed by the notes."""
    # The import is deferred, so that the other commands do not load the module at start-up.
    from imgcompress.report.analysis_tables import format_spectra, format_spectrum

    named_spectra = [(result.display_path, result.payload) for result in job_results if result.payload]
    if len(job_results) == len(named_spectra) == 1:
        path, spectrum = named_spectra[0]
        yield from format_spectrum(path, spectrum, console_width, ascii_only=ascii_only)
    elif named_spectra:
        yield from format_spectra(named_spectra)
    yield from format_job_notes(job_results, include_paths=len(job_results) > 1)
    if has_default_layout:
        yield from _format_layout_notes(job_results, include_paths=len(job_results) > 1)


def format_compare_summary(
    job_results: Sequence["JobResult[ComparisonEntry]"], image: ImageData, options: EncodeOptions
) -> Iterator[RenderableType]:
    """Yield the comparison table of `image`. There is one job result per method."""
    from imgcompress.report.analysis_tables import format_comparison

    entries = [result.payload for result in job_results if result.payload]
    yield from format_comparison(job_results[0].display_path, image, options, entries)


def format_job_notes(job_results: Sequence[JobResult[object]], *, include_paths: bool) -> Iterator[Text]:
    """Yield one line per distinct note, prefixed with its input path if `include_paths` is true."""
    return format_notes(((result.display_path, result.notes) for result in job_results), include_names=include_paths)


def _format_layout_notes(
    job_results: Sequence["JobResult[CompressionMetrics | Spectrum]"], *, include_paths: bool
) -> Iterator[Text]:
    named_notes = [
        (result.display_path, format_layout_notes(result.payload, result.payload.layout))
        for result in job_results
        if result.payload
    ]
    return format_notes(named_notes, include_names=include_paths)


def _format_single_input_table(job_results: Sequence[JobResult[CompressionMetrics]]) -> Iterator[RenderableType]:
    rows = [NamedMetrics("", result.payload, result.image_bytes) for result in job_results if result.payload]
    if rows:
        yield format_input_heading(job_results[0].display_path, rows[0].metrics)
        yield build_metrics_table(rows)


def _format_multi_input_table(job_results: Sequence[JobResult[CompressionMetrics]]) -> Iterator[RenderableType]:
    rows = [
        NamedMetrics(result.display_path, result.payload, result.image_bytes)
        for result in job_results
        if result.payload
    ]
    if len(rows) > _MAX_LISTED_RESULT_COUNT:
        yield make_line(f"The {WORST_RESULT_COUNT} of {len(rows):,} results with the lowest PSNR in any band:", "bold")
        rows = sorted(rows, key=lambda row: row.metrics.worst_psnr)[:WORST_RESULT_COUNT]
    if rows:
        yield build_metrics_table(rows, _format_totals(job_results))


def _format_totals(job_results: Sequence[JobResult[CompressionMetrics]]) -> NamedCells | None:
    """Return the totals of the results that were not skipped, or None if there are none."""
    named_metrics = [
        (result.display_path, result.payload) for result in job_results if result.payload and not result.skip_reason
    ]
    if not named_metrics:
        return None
    all_metrics = [metrics for _, metrics in named_metrics]
    finite_psnrs = [metrics.psnr for metrics in all_metrics if math.isfinite(metrics.psnr)]
    ssims = [metrics.ssim for metrics in all_metrics if metrics.ssim is not None]
    stored_value_count = sum(metrics.values_stored or 0 for metrics in all_metrics)
    original_value_count = sum(metrics.values_original for metrics in all_metrics)
    lrk_bytes = sum(metrics.lrk_bytes for metrics in all_metrics)
    input_bytes = sum(metrics.input_bytes or 0 for metrics in all_metrics)
    mean_psnr = sum(finite_psnrs) / len(finite_psnrs) if finite_psnrs else None
    mean_ssim = sum(ssims) / len(ssims) if ssims else None
    cells_by_column = {
        "PSNR dB": "" if mean_psnr is None else format_psnr(mean_psnr),
        "SSIM": format_ssim(mean_ssim),
        "Values": format_value_count(stored_value_count, original_value_count),
        "Image": _format_total_image_size(job_results),
        ".lrk": format_bytes(lrk_bytes),
        "Saving": format_saving(lrk_bytes, input_bytes),
    }
    # A rank list has several results per input, but the row name counts the size of each input once.
    input_bytes_by_path = {path: metrics.input_bytes or 0 for path, metrics in named_metrics}
    distinct_input_size = format_bytes(sum(input_bytes_by_path.values()))
    return NamedCells(f"Total of {len(all_metrics):,} from {distinct_input_size} (mean PSNR, SSIM)", cells_by_column)


def _format_total_image_size(job_results: Sequence[JobResult[object]]) -> str:
    return format_bytes(sum(result.image_bytes or 0 for result in job_results))


def _format_size_increases(job_results: Sequence[JobResult[CompressionMetrics]]) -> Iterator[Text]:
    """Yield a warning if any .lrk file that was written is larger than its input."""
    written_results = [result for result in job_results if result.lrk_path and not result.skip_reason]
    paths = [result.display_path for result in written_results if result.payload and (result.payload.saving or 0) < 0]
    if paths:
        statement = format_count(len(paths), "result is larger than its input", "results are larger than their inputs")
        distinct_paths = list(dict.fromkeys(paths))
        yield make_line(f"{statement}: {format_truncated_list(distinct_paths)}", "yellow")


def _format_outcomes(job_results: Sequence[JobResult[object]], is_stripped: bool) -> Iterator[Text]:
    """Yield lines on the skipped results, the written and copied files, and the failures."""
    yield from _format_skipped_results(job_results)

    written_results = [
        result for result in job_results if result.status == "ok" and result.output_paths and not result.copy_path
    ]
    if written_results:
        yield make_line(_format_written_files(written_results))

    copy_sizes = [result.copy_bytes for result in job_results if result.copy_bytes is not None]
    if copy_sizes:
        yield make_line(f"Copied {format_count(len(copy_sizes), 'other file')} ({format_bytes(sum(copy_sizes))}).")
    copied_paths = [result.display_path for result in job_results if result.copy_path]
    if is_stripped and copied_paths:
        file_count_text = format_count(len(copied_paths), "copied file")
        yield make_line(
            f"Note: --strip does not modify the {file_count_text}, whose metadata may include a GPS position: "
            f"{format_truncated_list(copied_paths)}",
            "yellow",
        )
    # With more results than terminal rows, the messages on standard error are no longer visible.
    if len(job_results) > _MAX_LISTED_RESULT_COUNT:
        for result in job_results:
            if result.error:
                yield make_line(f"Failed: {result.display_path}: {result.error}", "red")


def _format_skipped_results(job_results: Sequence[JobResult[object]]) -> Iterator[Text]:
    for result in job_results:
        if result.skip_reason == SkipReason.DRY_RUN:
            for path in result.output_paths:
                yield make_line(f"Would write {path}")

    counts_by_reason = Counter(result.skip_reason for result in job_results)
    explanations = {
        SkipReason.OUTPUT_EXISTS: "already done",
        SkipReason.NO_SIZE_REDUCTION: "not smaller than the input",
    }
    for reason, explanation in explanations.items():
        if counts_by_reason[reason]:
            yield make_line(f"Skipped {format_count(counts_by_reason[reason], 'result')}: {explanation}.")


def _format_written_files(written_results: Sequence[JobResult[object]]) -> str:
    paths = [path for result in written_results for path in result.output_paths]
    first_result = written_results[0]
    if isinstance(first_result.payload, CompressionMetrics):
        size_suffix = ""  # The table of metrics shows the sizes.
        suffixes_by_path = {first_result.lrk_path: " (the compressed file)", first_result.image_path: " (for viewing)"}
    else:
        size_suffix = f" ({_format_total_image_size(written_results)})"
        suffixes_by_path = {}

    if len(written_results) == 1 and len(paths) <= _MAX_LISTED_OUTPUT_COUNT:
        path_list = " and ".join(f"{path}{suffixes_by_path.get(path, '')}" for path in paths)
        return f"Wrote {path_list}{size_suffix}"

    common_directory = os.path.commonpath([path.parent for path in paths]) or os.curdir
    message = f"Wrote {format_count(len(paths), 'file')}{size_suffix} in {os.path.join(common_directory, '')}"
    if first_result.lrk_path and first_result.image_path:
        return f"{message}: each .lrk is a compressed file, each image is for viewing."
    return f"{message}."
