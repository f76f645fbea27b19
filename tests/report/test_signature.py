"""Tests of the recognition of report files."""

from pathlib import Path

import pytest

from imgcompress.report.signature import is_report


@pytest.mark.parametrize(
    ("arguments", "file_name"),
    [
        ("variance --plot", "report.png"),
        ("variance --plot", "report.svg"),
        ("variance --plot", "report.pdf"),
        ("variance --html", "report.html"),
        ("variance --csv", "report.csv"),
        ("svd -r 2 --csv", "report.csv"),
        ("svd -r 2 --basis", "report.png"),
    ],
)
def test_written_report_is_recognized(run_cli, arguments, file_name):
    run_cli(arguments, file_name, "small.png")

    assert is_report(Path(file_name))


@pytest.mark.parametrize(
    "contents",
    [
        b"<!doctype html>\n<title>photo.png: rank by rank</title>\n<style>",
        b'<?xml version="1.0"?><dc:title>Matplotlib v3.9.0</dc:title><text x="0">photo.png: PCA on planes</text>',
    ],
    ids=["html", "svg"],
)
def test_file_without_generator_name_is_not_recognized(tmp_path, contents):
    path = tmp_path / "report"
    path.write_bytes(contents)

    assert not is_report(path)
