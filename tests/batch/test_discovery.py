"""Input discovery from glob patterns and directories, and the reporting of skipped files."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.batch.helpers import CLI_COMMAND, PROCESS_TIMEOUT_SECONDS, linux_only, read_csv_rows, write_image


def list_inputs(result):
    return [row["input"] for row in result.json_rows]


@pytest.mark.parametrize(
    "input_arguments", ["t/**/*.png", "t/*/a.png", "t/x/a.png t/y/a.png", "t/x/*.png t/y/*.png", "t/*"]
)
def test_files_with_equal_names_preserve_relative_paths(run_cli, read_directory_tree, small_photo, input_arguments):
    write_image("t/x/a.png", small_photo)
    write_image("t/y/a.png", small_photo[::-1])

    result = run_cli(f"svd {input_arguments} -r 1 --no-image")

    assert result.exit_code == 0
    assert list(read_directory_tree("compressed")) == ["x/a.png.svd-r1.lrk", "y/a.png.svd-r1.lrk"]


def test_directories_with_equal_names_preserve_relative_paths(run_cli, read_directory_tree, small_photo):
    write_image("x/raw/a.png", small_photo)
    write_image("y/raw/a.png", small_photo)

    run_cli("svd x/raw y/raw -r 1 --no-image")

    assert list(read_directory_tree("compressed")) == ["x/raw/a.png.svd-r1.lrk", "y/raw/a.png.svd-r1.lrk"]


def test_pattern_with_parent_reference_writes_inside_output_directory(run_cli, read_directory_tree):
    os.mkdir("t")

    run_cli("svd t*/../small.png -r 1 --no-image")

    assert list(read_directory_tree("compressed")) == ["small.png.svd-r1.lrk"]


def test_existing_file_name_takes_precedence_over_pattern(run_cli, small_photo):
    write_image("a[1].png", small_photo)
    write_image("a1.png", small_photo)

    assert list_inputs(run_cli("variance a[1].png --json")) == ["a[1].png"]
    assert list_inputs(run_cli("variance a[12].png --json")) == ["a1.png"]


@pytest.mark.parametrize(
    "arguments",
    ["svd . -r 1 -o .", "svd **/*.png -r 1", "compress . -o . --format png", "compress *.png -o . --format png"],
)
def test_previous_outputs_are_not_discovered_as_inputs(run_cli, arguments):
    for _ in range(2):
        result = run_cli(arguments, "--json")
        assert list_inputs(result) == ["photo.png", "small.png"]


def test_original_with_method_name_is_discovered_but_tagged_outputs_are_not(run_cli, small_photo):
    write_image("figure.pca-result.png", small_photo)

    for arguments in ("svd . --size 2KB", "pca . --gray --layout pixels", "svd . -r auto", "svd . --psnr 32.5", "vq ."):
        result = run_cli(f"{arguments} -o . --json")
        assert list_inputs(result) == ["figure.pca-result.png", "photo.png", "small.png"]


@pytest.mark.parametrize("input_argument", [".", "*.png"])
def test_original_with_valid_name_tag_is_discovered(run_cli, small_photo, input_argument):
    write_image("scan.pca-2x.png", small_photo)

    for _ in range(2):
        rows = run_cli("svd -r 1 -o . --json", input_argument).json_rows
        statuses_by_input = {row["input"]: row["status"] for row in rows}
        assert statuses_by_input == {"photo.png": "ok", "scan.pca-2x.png": "ok", "small.png": "ok"}


def test_file_matching_output_pattern_with_different_mtime_is_reported(run_cli, small_photo):
    write_image("small.png.pca-2x.png", small_photo)
    os.utime("small.png.pca-2x.png", (1e9, 1e9))

    result = run_cli("svd . -r 1 -o .")

    assert "named like a result: small.png.pca-2x.png" in result.stdout


@pytest.mark.parametrize("options", ["", "--dry-run"], ids=["write", "dry-run"])
@pytest.mark.parametrize("input_argument", [".", "**/*.png"])
def test_skipped_files_are_reported_with_reason(run_cli, small_photo, input_argument, options):
    expected_reasons = {str(Path("restored/a.png")): "in an output folder", str(Path(".private/a.png")): "hidden"}
    for path in expected_reasons:
        write_image(path, small_photo)
    arguments = f"svd -r 1 {input_argument} {options}"

    # The second invocation must not report the outputs of the first invocation.
    for _ in range(2):
        summary = run_cli(arguments).stdout
        assert "2 files have no corresponding output" in summary
        for path, reason in expected_reasons.items():
            assert f"{reason}: {path}" in summary

    rows = run_cli(arguments, "--json").json_rows
    assert {row["input"]: row["reason"] for row in rows if not row["lrk"]} == expected_reasons


def test_files_in_skipped_directories_are_counted_by_reason(run_cli, small_photo):
    for path in ("restored/a.png", ".private/a.png", ".private/b.png"):
        write_image(path, small_photo)

    for _ in range(2):
        summary = run_cli("svd . -r 1").stdout
        assert "3 files have no corresponding output: 2 hidden, 1 in an output folder" in summary


def test_skipped_file_list_is_truncated_in_summary_and_complete_in_csv(run_cli):
    text_file_names = [f"{index}.txt" for index in range(12)]
    for name in text_file_names:
        Path(name).touch()

    for _ in range(2):
        summary = run_cli("svd . -r 1 --csv report.csv").stdout
        assert "of another type: 0.txt, 1.txt, 2.txt and 9 more" in summary

    skipped_rows = [row for row in read_csv_rows("report.csv") if row["status"] == "skipped"]
    assert [row["input"] for row in skipped_rows] == text_file_names
    assert {row["reason"] for row in skipped_rows} == {"of another type"}


def test_members_of_failed_collection_are_reported_as_skipped(run_cli):
    _collection_row, *member_rows = run_cli("svd photo.png small.png --layout images -r 1 --json").json_rows

    assert [row["input"] for row in member_rows] == ["photo.png", "small.png"]
    assert {row["status"] for row in member_rows} == {"skipped"}


@linux_only
@pytest.mark.parametrize("input_argument", ["in", "in/*.png"])
def test_links_to_pipes_and_devices_are_skipped(working_directory, small_photo, input_argument):
    write_image("in/a.png", small_photo)
    os.mkfifo("pipe")
    os.symlink("../pipe", "in/pipe.png")
    os.symlink(os.devnull, "in/device.png")
    command = [*CLI_COMMAND, "svd", input_argument, "-r", "1"]

    process = subprocess.run(command, capture_output=True, text=True, timeout=PROCESS_TIMEOUT_SECONDS)

    assert process.returncode == 0
    assert "a pipe or device: in/device.png, in/pipe.png" in process.stdout
