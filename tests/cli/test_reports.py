"""Report paths: which existing files a CSV file, plot or HTML page may replace."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.batch.helpers import CLI_COMMAND, write_image

USER_CONTENTS = b"user data"


@pytest.mark.parametrize(
    "arguments", ["compress --csv", "variance --html", "svd --plot", "svd --basis", "compare --plot"]
)
def test_report_option_does_not_overwrite_existing_image(run_cli, read_directory_tree, arguments):
    expected_files = read_directory_tree(".")

    # The report path is omitted, so the option consumes photo.png.
    result = run_cli(arguments, "photo.png", "small.png")

    assert result.exit_code == 2
    assert result.stderr.count("\n") == 1
    assert read_directory_tree(".") == expected_files


@pytest.mark.parametrize("arguments", ["compress --csv a.txt", "variance --html a.png", "svd --basis a.jpg"])
def test_invalid_report_suffix_is_rejected_before_writing(run_cli, read_directory_tree, arguments):
    expected_files = read_directory_tree(".")

    result = run_cli(arguments, "small.png", "--force")

    assert result.exit_code == 2
    assert "does not end in" in result.stderr
    assert read_directory_tree(".") == expected_files


@pytest.mark.parametrize(
    ("arguments", "report_name"),
    [
        ("svd -r 1 --csv", "a.csv"),
        ("svd -r 1 --plot", "a.png"),
        ("svd -r 1 --basis", "a.png"),
        ("variance --plot", "a.svg"),
        ("variance --plot", "a.pdf"),
        ("variance --html", "a.html"),
        ("variance --csv", "a.csv"),
        ("compare --size 6KB --csv", "a.csv"),
    ],
)
def test_report_replaces_previous_report_but_other_file_requires_force(run_cli, small_photo, arguments, report_name):
    report_path = Path(report_name)
    report_path.write_bytes(USER_CONTENTS)

    result = run_cli(arguments, report_path, "small.png")
    assert result.exit_code == 2
    assert "--force" in result.stderr
    assert report_path.read_bytes() == USER_CONTENTS
    assert not os.path.exists("compressed")

    forced_result = run_cli(arguments, report_path, "small.png", "--force")
    assert forced_result.exit_code == 0
    previous_report = report_path.read_bytes()

    write_image("other.png", small_photo[::-1, :50])
    replacement_result = run_cli(arguments, report_path, "other.png")
    assert replacement_result.exit_code == 0
    assert report_path.read_bytes() not in (previous_report, USER_CONTENTS)


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_unrelated_matplotlib_figure_is_not_replaced(run_cli, suffix):
    from matplotlib.figure import Figure

    Figure().savefig(f"a.{suffix}")

    assert run_cli(f"variance small.png --plot a.{suffix}").exit_code == 2


def test_csv_report_with_added_column_is_not_replaced(run_cli):
    report_path = Path("a.csv")
    run_cli("svd small.png -r 1 --csv", report_path)
    report_path.write_bytes(report_path.read_bytes().replace(b"\r\n", b",comment\r\n"))

    assert run_cli("svd small.png -r 1 --csv", report_path).exit_code == 2


def test_report_to_redirected_stdout_is_appended(working_directory):
    log_path = Path("log.txt")
    log_path.write_text("previous line\n")
    command = [*CLI_COMMAND, "svd", "small.png", "-r", "1", "-r", "2", "--csv", "/dev/stdout"]

    with log_path.open("a") as log_file:
        subprocess.run(command, stdout=log_file, check=True)

    first_column = [line.split(",")[0] for line in log_path.read_text().splitlines()]
    assert first_column[:4] == ["previous line", "input", "small.png", "small.png"]
