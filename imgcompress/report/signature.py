"""Recognition of report files that imgcompress wrote, which are the only files that a new report may overwrite."""

import re
from pathlib import Path

from imgcompress.report.export import CSV_SCHEMAS

GENERATOR_NAME = "imgcompress report"
# These formats have no field for a signature, so such a file is replaced only by identical contents.
UNSIGNED_SUFFIXES = (".npy", ".lrk")

_SCAN_BYTES = 1 << 16  # The number of bytes to read at both the start and the end of a file.
_SIGNATURE_PATTERNS = (
    rb"\x89PNG.{,64}tEXtSoftware\0%b" % GENERATOR_NAME.encode(),
    rb"<\?xml .{,1000}<dc:title>%b</dc:title>" % GENERATOR_NAME.encode(),
    rb"%%PDF.*/Creator \(%b\)" % GENERATOR_NAME.encode(),
    rb'<!doctype html>.{,200}<meta name="generator" content="%b">' % GENERATOR_NAME.encode(),
    rb"(II[*+]\0|MM\0[*+]).*%b\0" % GENERATOR_NAME.encode(),
    rb"name(,component_\d+)+\r\n",
)
_CSV_PREFIX_COLUMN_COUNT = 5
_MIN_CSV_COLUMN_COUNT = 10


def is_report(path: Path) -> bool:
    """Return whether `path` is a readable CSV table, plot, component TIFF or HTML page that imgcompress wrote."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            leading_data = file.read(_SCAN_BYTES)
            trailing_offset = max(len(leading_data), path.stat().st_size - _SCAN_BYTES)
            file.seek(trailing_offset)
            trailing_data = file.read()
    except OSError:
        return False
    data = leading_data + trailing_data
    return _has_report_csv_header(data) or any(re.match(pattern, data, re.DOTALL) for pattern in _SIGNATURE_PATTERNS)


def _has_report_csv_header(data: bytes) -> bool:
    """Return whether `data` starts with the header row of one of the CSV schemas.

    A subset of the columns matches, because new versions only add columns. An unknown column indicates that the user
    has edited the file.
    """
    header_line, _, _ = data.partition(b"\r\n")
    columns = tuple(header_line.decode("latin-1").split(","))
    if len(columns) < _MIN_CSV_COLUMN_COUNT:
        return False
    prefix = columns[:_CSV_PREFIX_COLUMN_COUNT]
    return any(prefix == schema[:_CSV_PREFIX_COLUMN_COUNT] and set(columns) <= set(schema) for schema in CSV_SCHEMAS)
