"""Terminal tables of compression metrics and of .lrk file information."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from imgcompress.image.metadata import METADATA_FIELDS
from imgcompress.lrk.provenance import Provenance
from imgcompress.options.methods import COMPRESS_NAME
from imgcompress.pipeline.results import CompressionMetrics, FileInfo
from imgcompress.report.formatting import (
    format_count,
    format_dimensions,
    format_percent,
    format_psnr,
    format_ranks,
    format_saving,
    format_significant_digits,
    format_ssim,
    format_title,
    format_value_count,
)
from imgcompress.report.grid import MetricsTable, TableRow, make_line
from imgcompress.utils.units import format_bytes

_WORST_BAND_MARGIN_DB = 6  # The "Worst band" column appears if a band is this far below the overall PSNR.
_MAX_LISTED_RANK_COUNT = 8
_METADATA_LABELS = {field.json_name: field.label for field in METADATA_FIELDS}


class NamedMetrics(NamedTuple):
    """The metrics of one result, with its row name and the size of its reconstruction file, if there is one."""

    name: str
    metrics: CompressionMetrics
    image_bytes: int | None = None


class NamedCells(NamedTuple):
    """The cells of one row by column heading. Absent columns are left empty."""

    name: str
    cells_by_column: Mapping[str, str]


def format_results(name: str, results: Sequence[CompressionMetrics]) -> Iterator[RenderableType]:
    """Format the results of one input.

    Parameters
    ----------
    name : str
        Name of the input, or an empty string for an array.
    results : sequence of CompressionMetrics
        At least one result.

    Yields
    ------
    rich.console.RenderableType
        A heading, a table with one row per result, and the notes of the results.
    """
    yield format_input_heading(name, results[0])
    yield build_metrics_table([NamedMetrics("", metrics) for metrics in results])
    yield from format_notes(((name, metrics.notes) for metrics in results), include_names=False)


def format_input_heading(name: str, metrics: CompressionMetrics) -> Text:
    """Return a heading with the name, the dimensions and the size of the input that `metrics` refers to."""
    size = format_bytes(metrics.input_bytes or metrics.raw_bytes)
    if not metrics.frames:  # The file was embedded without decoding.
        return make_line(format_title(name, size), "bold")
    dimensions = format_dimensions(metrics.width, metrics.height, metrics.channels, metrics.frames)
    value_count_text = format_count(metrics.values_original, "value")
    return make_line(format_title(name, f"{dimensions}, {value_count_text}, {size}"), "bold")


def build_metrics_table(results: Sequence[NamedMetrics], totals: NamedCells | None = None) -> MetricsTable:
    """Return a table with one row per result, and only the columns that are informative for these results."""
    columns = _select_informative_columns(results)

    def build_row(name: str, cells_by_column: Mapping[str, str]) -> TableRow:
        return TableRow(name, [cells_by_column.get(column, "") for column in columns])

    rows = [build_row(result.name, format_metric_cells(result.metrics, result.image_bytes)) for result in results]
    total_row = build_row(totals.name, totals.cells_by_column) if totals else None
    return MetricsTable(columns, rows, total_row, optional_column="RMSE")  # The PSNR has the same information.


def _select_informative_columns(results: Sequence[NamedMetrics]) -> list[str]:
    all_metrics = [result.metrics for result in results]
    compress_metrics = [metrics for metrics in all_metrics if metrics.method == COMPRESS_NAME]
    has_factorization = len(compress_metrics) < len(all_metrics)
    has_distortion = has_factorization or any(metrics.rmse for metrics in all_metrics)
    is_max_error_relevant = any(
        metrics.content in ("measurement", "graphic") or not metrics.ranks for metrics in compress_metrics
    )
    visibility_by_column = {
        "Codec": bool(compress_metrics),
        "Rank": has_factorization,
        "Energy": any(metrics.energy is not None for metrics in all_metrics),
        "Explained": has_distortion,
        "RMSE": has_distortion,
        "Max error": is_max_error_relevant,
        "PSNR dB": True,
        "Worst band": any(metrics.worst_psnr < metrics.psnr - _WORST_BAND_MARGIN_DB for metrics in all_metrics),
        "SSIM": has_distortion,
        "Values": not is_max_error_relevant,
        "Image": any(result.image_bytes for result in results),
        ".lrk": True,
        "Saving": any(metrics.input_bytes for metrics in all_metrics),
    }
    return [column for column, is_visible in visibility_by_column.items() if is_visible]


def format_metric_cells(metrics: CompressionMetrics, image_bytes: int | None = None) -> dict[str, str]:
    """Return the table cells of one result by column heading."""
    return {
        "Codec": metrics.codec,
        "Rank": format_ranks(metrics.ranks),
        "Energy": "" if metrics.energy is None else format_percent(metrics.energy),
        "Explained": format_percent(metrics.explained),
        "RMSE": format_significant_digits(metrics.rmse),
        "Max error": f"{metrics.max_error:.6g}",
        "PSNR dB": format_psnr(metrics.psnr) if metrics.exact or metrics.max_error else "∞",
        "Worst band": format_psnr(metrics.worst_psnr) if metrics.max_error else "",
        "SSIM": format_ssim(metrics.ssim),
        "Values": format_value_count(metrics.values_stored, metrics.values_original),
        "Image": format_bytes(image_bytes) if image_bytes else "",
        ".lrk": format_bytes(metrics.lrk_bytes),
        "Saving": format_saving(metrics.lrk_bytes, metrics.input_bytes or 1),
    }


def format_notes(named_notes: Iterable[tuple[str, Sequence[str]]], *, include_names: bool) -> Iterator[Text]:
    """Yield one line per distinct note in `named_notes`, which are pairs of an input name and its notes.

    A note that applies to several inputs always names the first of them. A note on a single input names it only
    if `include_names` is true.
    """
    names_by_note: dict[str, list[str]] = defaultdict(list)
    for name, notes in named_notes:
        for note in notes:
            names_by_note[note].append(name)

    for note, names in names_by_note.items():
        additional_input_count = len(set(names)) - 1
        if additional_input_count:
            prefix = f"{names[0]} and {additional_input_count:,} more: "
        elif include_names:
            prefix = f"{names[0]}: "
        else:
            prefix = ""
        yield make_line(f"Note: {prefix}{note}.", "yellow")


def format_file_info(name: str, file_info: FileInfo) -> Iterator[RenderableType]:
    """Format the properties of a .lrk file.

    Parameters
    ----------
    name : str
        Name of the file.
    file_info : FileInfo
        Properties of the file.

    Yields
    ------
    rich.console.RenderableType
        A heading, and a table with one row per property.
    """
    yield make_line(name, "bold")
    table = Table.grid(padding=(0, 2), pad_edge=True)
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for label, text in _list_file_properties(file_info):
        table.add_row(label, make_line(text))
    yield table


def _list_file_properties(file_info: FileInfo) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each property that applies to the file."""
    yield "Image", _format_image_properties(file_info)
    if file_info.names:
        image_count_text = format_count(len(file_info.names), "image")
        yield "Collection", f"{image_count_text}, from {file_info.names[0]} to {file_info.names[-1]}"
    if file_info.date_taken:
        yield "Date taken", file_info.date_taken.replace("T", " ")
    if file_info.camera:
        yield "Camera", file_info.camera
    if file_info.caption:
        yield "Caption", file_info.caption
    if file_info.keywords:
        yield "Keywords", ", ".join(file_info.keywords)
    method_text = f"{file_info.method} on {file_info.layout}" if file_info.layout else file_info.method
    yield "Method", method_text
    yield "Codec", file_info.codec
    if file_info.ranks:
        yield "Ranks", _format_rank_list(file_info.ranks)
    for key, text in file_info.details.items():
        yield key.capitalize(), text
    if file_info.origin:
        yield from _list_provenance_properties(file_info.origin)
    size = f"{file_info.lrk_bytes:,} bytes"
    if file_info.frames:
        size += f", {file_info.bpp:.3f} bits per pixel, ratio {format_significant_digits(file_info.ratio)}"
    yield "Size", size
    yield "Metadata", ", ".join(_METADATA_LABELS[json_name] for json_name in file_info.metadata) or "none"
    if file_info.gps:
        yield "Location", "contains a GPS or map position; compress with --strip to remove it"
    yield "Format", f"version {file_info.version}, checksum correct"


def _format_image_properties(file_info: FileInfo) -> str:
    if not file_info.frames:
        return "has a feature that imgcompress cannot decode"
    dimensions = format_dimensions(file_info.width, file_info.height, file_info.channels, file_info.frames)
    properties = [dimensions, file_info.dtype]
    if file_info.alpha:
        properties.append("with alpha")
    if file_info.masked:
        properties.append("with masked samples")
    return ", ".join(properties)


def _format_rank_list(ranks: Sequence[int]) -> str:
    if len(ranks) <= _MAX_LISTED_RANK_COUNT:
        return ", ".join(map(str, ranks))
    return f"{format_ranks(ranks)} in {len(ranks):,} matrices"


def _list_provenance_properties(provenance: Provenance) -> Iterator[tuple[str, str]]:
    target_value = f"{provenance.value:.12g}" if provenance.value else ""
    yield "Made with", " ".join(filter(None, [provenance.target, target_value, provenance.options]))
    if provenance.format:
        yield "Made from", f"a {provenance.format.upper()} file whose SHA-256 starts with {provenance.digest.hex()}"
