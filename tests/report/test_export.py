"""Tests of the mapping of results to the JSON and CSV schemas."""

import csv
from pathlib import Path

import pytest

from imgcompress.report import export


def read_csv_rows(path):
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(lines))


@pytest.mark.parametrize(
    ("arguments", "expected_details", "expected_cell"),
    [
        ("svd -r 2", {}, ""),
        ("svd -r 2 --layout patches --patch 4", {"patch": "4"}, "patch: 4"),
    ],
)
def test_info_exports_details_as_mapping(run_cli, arguments, expected_details, expected_cell):
    run_cli(f"{arguments} small.png -o result.lrk")

    (json_row,) = run_cli("info result.lrk --json --csv info.csv").json_rows

    (csv_row,) = read_csv_rows("info.csv")
    assert json_row["details"] == expected_details
    assert csv_row["details"] == expected_cell


def test_unreadable_file_has_all_keys_and_null_details(run_cli):
    Path("invalid.lrk").write_bytes(b"invalid")

    (row,) = run_cli("info invalid.lrk --json").json_rows

    assert tuple(row) == export.INFO_COLUMNS
    assert {key for key, value in row.items() if value is not None} == {"input", "status", "error"}


@pytest.mark.parametrize(
    ("arguments", "expected_null_keys"),
    [
        ("svd small.png -r 2", {"error", "reason", "content", "copy"}),
        ("info result.lrk", {"error", "reason", "date_taken", "camera", "caption"}),
        ("verify small.png result.lrk", {"error"}),
        ("variance small.png", {"error", "reason"}),
    ],
)
def test_applicable_keys_have_values(run_cli, arguments, expected_null_keys):
    run_cli("svd small.png -r 2 -o result.lrk")

    (row,) = run_cli(f"{arguments} --json").json_rows

    assert {key for key, value in row.items() if value is None} == expected_null_keys


def test_comparison_entry_without_result_has_method_and_error(run_cli):
    rows = run_cli("compare small.png --size 200 --gray --json").json_rows

    (jpeg_row,) = (row for row in rows if row["method"] == "jpeg")
    assert tuple(jpeg_row) == export.COMPARE_COLUMNS
    assert jpeg_row["status"] == "skipped"
    assert "cannot be reached" in jpeg_row["error"]
    assert jpeg_row["lrk_bytes"] is None


def test_json_serialization_rejects_unmapped_object():
    with pytest.raises(TypeError, match="not JSON serializable"):
        export.serialize_json_line({"details": object()})
