"""The JSON and CSV schemas, and the mapping of library results to their keys.

Keys and their order are a public interface. They are listed explicitly, so that renaming an attribute cannot change
the output.
"""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from imgcompress.report.formatting import escape_control_characters

if TYPE_CHECKING:
    import numpy as np

    from imgcompress.analysis.comparison import ComparisonEntry
    from imgcompress.analysis.spectrum import Curve, Spectrum
    from imgcompress.lrk.provenance import Provenance
    from imgcompress.pipeline.results import CompressionMetrics, FileInfo, FileSummary, ImageDimensions

Row = dict[str, object]

STATUS_COLUMNS = ("input", "status", "error")
_DIMENSION_COLUMNS = ("width", "height", "channels", "frames", "peak")

# svd, pca, nmf, vq, compress and decompress.
RESULT_COLUMNS = (
    *STATUS_COLUMNS,
    "method",
    "layout",
    "ranks",
    "explained",
    *_DIMENSION_COLUMNS,
    "rmse",
    "max_error",
    "psnr",
    "ssim",
    "values_stored",
    "values_original",
    "input_bytes",
    "raw_bytes",
    "lrk_bytes",
    "bpp",
    "ratio",
    "saving",
    "seconds",
    "image",
    "lrk",
    "notes",
    "codec",
    "exact",
    "worst_psnr",
    "image_bytes",
    "reason",
    "content",
    "copy",
    "energy",
)
INFO_COLUMNS = (
    *STATUS_COLUMNS,
    "version",
    "method",
    "layout",
    "ranks",
    *_DIMENSION_COLUMNS,
    "dtype",
    "alpha",
    "masked",
    "metadata",
    "gps",
    "raw_bytes",
    "lrk_bytes",
    "bpp",
    "ratio",
    "codec",
    "details",
    "origin",
    "names",
    "reason",
    "date_taken",
    "camera",
    "caption",
    "keywords",
)
VERIFY_COLUMNS = (
    *STATUS_COLUMNS,
    "verdict",
    "counterpart",
    "codec",
    "identical",
    "exact",
    "rmse",
    "max_error",
    "psnr",
    "worst_psnr",
    "ssim",
    "input_bytes",
    "counterpart_bytes",
    "lost",
    "notes",
    "seconds",
)
COMPARE_COLUMNS = (
    *STATUS_COLUMNS,
    "method",
    "ranks",
    "quality",
    "rmse",
    "max_error",
    "psnr",
    "ssim",
    "lrk_bytes",
    "bpp",
    "ratio",
    "seconds",
    "ssimulacra2",
    "explained",
    "values_stored",
)
# variance --json, with one row per input.
SPECTRUM_COLUMNS = (
    *STATUS_COLUMNS,
    "method",
    "layout",
    *_DIMENSION_COLUMNS,
    "values_original",
    "ranks_for",
    "auto_ranks",
    "seconds",
    "reason",
    "singular_values",
    "cumulative",
    "energy",
    "pooled_rank_for",
    "energy_ranks_for",
    "pooled_energy_rank_for",
)
# variance --csv, with one row per component of each matrix.
COMPONENT_COLUMNS = (
    *STATUS_COLUMNS,
    "matrix",
    "component",
    "singular_value",
    "share",
    "cumulative",
    "energy",
    "rmse",
    "psnr",
    "spectral_norm",
    "values_stored",
    "reason",
    "energy_share",
)
CSV_SCHEMAS = (RESULT_COLUMNS, INFO_COLUMNS, VERIFY_COLUMNS, COMPARE_COLUMNS, COMPONENT_COLUMNS)

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def select_columns(values: Mapping[str, object], columns: Sequence[str]) -> Row:
    """Return a row with exactly the keys in `columns`, in that order.

    Missing values become None. So does infinity, the PSNR of identical images, which JSON cannot represent.
    """
    row = {column: values.get(column) for column in columns}
    return {column: None if value == math.inf else value for column, value in row.items()}


def export_metrics(metrics: "CompressionMetrics") -> Row:
    """Return the values of `metrics` by key."""
    return export_file_summary(metrics) | {
        "explained": metrics.explained,
        "energy": metrics.energy,
        "rmse": metrics.rmse,
        "max_error": metrics.max_error,
        "psnr": metrics.psnr,
        "worst_psnr": metrics.worst_psnr,
        "ssim": metrics.ssim,
        "exact": metrics.exact,
        "content": metrics.content,
        "values_stored": metrics.values_stored,
        "input_bytes": metrics.input_bytes,
        "saving": metrics.saving,
    }


def export_file_info(file_info: "FileInfo") -> Row:
    """Return the values of `file_info` by key."""
    return export_file_summary(file_info) | {
        "version": file_info.version,
        "dtype": file_info.dtype or None,
        "alpha": file_info.alpha,
        "masked": file_info.masked,
        "metadata": file_info.metadata,
        "gps": file_info.gps,
        "details": dict(file_info.details),
        "origin": _export_provenance(file_info.origin) if file_info.origin else None,
        "names": file_info.names,
        "date_taken": file_info.date_taken,
        "camera": file_info.camera,
        "caption": file_info.caption,
        "keywords": file_info.keywords,
    }


def export_comparison_entry(entry: "ComparisonEntry") -> Row:
    """Return the values of `entry` by key. An entry without a result has a `method` and an `error` only."""
    metric_values = export_metrics(entry.result.metrics) if entry.result else {}
    return metric_values | {
        "error": entry.problem,
        "method": entry.method,
        "quality": entry.quality,
        "ssimulacra2": entry.ssimulacra2,
    }


def export_spectrum(spectrum: "Spectrum") -> Row:
    """Return the values of `spectrum` by key, with one list per matrix for each curve."""
    return _export_dimensions(spectrum) | {
        "method": spectrum.method,
        "layout": spectrum.layout,
        "ranks_for": spectrum.ranks_for,
        "pooled_rank_for": spectrum.pooled_rank_for,
        "energy_ranks_for": spectrum.energy_ranks_for,
        "pooled_energy_rank_for": spectrum.pooled_energy_rank_for,
        "auto_ranks": spectrum.auto_ranks,
        "singular_values": [curve.singular_value.tolist() for curve in spectrum.curves],
        "cumulative": [curve.cumulative.tolist() for curve in spectrum.curves],
        "energy": [curve.energy.tolist() for curve in spectrum.curves],
    }


def export_components(spectrum: "Spectrum") -> Iterator[Row]:
    """Yield the finite values of each component by key. Matrices are numbered from 0, and components from 1."""
    for matrix_index, curve in enumerate(spectrum.curves):
        values_by_column = _export_curve(curve)
        for component_number, values in enumerate(zip(*values_by_column.values(), strict=True), start=1):
            row = {column: value for column, value in zip(values_by_column, values, strict=True) if value != math.inf}
            yield {"matrix": matrix_index, "component": component_number, **row}


def _export_curve(curve: "Curve") -> dict[str, list[float]]:
    return {
        "singular_value": curve.singular_value.tolist(),
        "share": curve.share.tolist(),
        "cumulative": curve.cumulative.tolist(),
        "energy": curve.energy.tolist(),
        "energy_share": curve.energy_share.tolist(),
        "rmse": curve.rmse.tolist(),
        "psnr": curve.psnr.tolist(),
        "spectral_norm": curve.spectral_norm.tolist(),
        "values_stored": curve.values_stored.tolist(),
    }


def _export_dimensions(dimensions: "ImageDimensions") -> Row:
    return {
        "width": dimensions.width,
        "height": dimensions.height,
        "channels": dimensions.channels,
        "frames": dimensions.frames,
        "peak": dimensions.peak,
        "values_original": dimensions.values_original,
        "raw_bytes": dimensions.raw_bytes,
    }


def export_file_summary(summary: "FileSummary") -> Row:
    """Return the values of `summary` by key. The dimensions of a file that cannot be decoded are omitted."""
    row: Row = {
        "codec": summary.codec,
        "method": summary.method,
        "layout": summary.layout,
        "ranks": summary.ranks,
        "lrk_bytes": summary.lrk_bytes,
    }
    if summary.frames:
        row |= _export_dimensions(summary) | {"bpp": summary.bpp, "ratio": summary.ratio}
    return row


def _export_provenance(provenance: "Provenance") -> Row:
    return {
        "target": provenance.target,
        "value": provenance.value,
        "options": provenance.options,
        "format": provenance.format,
        "digest": provenance.digest.hex(),
    }


def serialize_json_line(row: Row) -> str:
    """Return `row` as one line of JSON, without a line terminator."""
    return json.dumps(row)


def serialize_csv(columns: Sequence[str], rows: Iterable[Row]) -> bytes:
    """Serialize rows as a CSV file.

    Parameters
    ----------
    columns : sequence of str
        The header row.
    rows : iterable of dict
        Values by column. A missing value or None becomes an empty cell. Lists and dictionaries are joined into text.

    Returns
    -------
    bytes
        Contents of the file, in UTF-8.
    """
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, columns)
    writer.writeheader()
    writer.writerows({column: _format_csv_cell(value) for column, value in row.items()} for row in rows)
    return buffer.getvalue().encode()


def serialize_numeric_csv(columns: Sequence[str], names: Sequence[str], values: "np.ndarray") -> bytes:
    """Serialize the matrix `values` as a CSV file, after a column "name". NaN becomes an empty cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["name", *columns])
    number_format = "%.9g" if values.itemsize <= 4 else "%r"
    row_format = ",".join([number_format] * len(columns))
    for name, row in zip(names, values, strict=True):
        numbers = (row_format % tuple(row.tolist())).replace("nan", "")
        writer.writerow([_format_csv_cell(name), *numbers.split(",")])
    return buffer.getvalue().encode()


def _format_csv_cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        value = [f"{key}: {element}" for key, element in value.items()]
    if isinstance(value, list | tuple):
        separator = " " if value and isinstance(value[0], int) else " | "
        value = separator.join(map(str, value))
    text = escape_control_characters(value)
    # The apostrophe prevents a spreadsheet from evaluating the text as a formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
