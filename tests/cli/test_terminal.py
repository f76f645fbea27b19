"""The text that the CLI prints: JSON rows, tables, help and shell completion."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import imgcompress as ic
from imgcompress.cli.application import cli
from imgcompress.utils.units import format_bytes
from tests.batch.helpers import CLI_COMMAND, read_pixels

EXPECTED_JSON_KEYS = """input status error method layout ranks explained width height channels frames peak rmse
max_error psnr ssim values_stored values_original input_bytes raw_bytes lrk_bytes bpp ratio saving seconds image lrk
notes codec exact worst_psnr image_bytes reason content copy energy"""
ANSI_YELLOW = "\x1b[33m"


def test_json_row_matches_output_files(run_cli, photo):
    (row,) = run_cli("svd photo.png -r 5 --json").json_rows

    assert list(row) == EXPECTED_JSON_KEYS.split()
    assert Path(row["lrk"]) == Path("compressed/photo.png.svd-r5.lrk")
    assert Path(row["image"]) == Path("compressed/photo.png.svd-r5.png")

    reconstruction = read_pixels(row["image"])
    assert row["psnr"] == pytest.approx(peak_signal_noise_ratio(photo, reconstruction))
    assert row["ssim"] == pytest.approx(structural_similarity(photo, reconstruction, channel_axis=2), abs=1e-5)

    height, width, _ = photo.shape
    assert row["lrk_bytes"] == os.path.getsize(row["lrk"])
    assert row["input_bytes"] == os.path.getsize("photo.png")
    assert row["saving"] == 1 - row["lrk_bytes"] / row["input_bytes"]
    assert row["ratio"] == photo.size / row["lrk_bytes"]
    assert row["bpp"] == 8 * row["lrk_bytes"] / (height * width)
    assert os.stat(row["lrk"]).st_mtime_ns == os.stat("photo.png").st_mtime_ns

    decompress_result = run_cli("decompress", row["lrk"])
    assert decompress_result.exit_code == 0
    assert np.array_equal(read_pixels("restored/photo.png.svd-r5.png"), reconstruction)


def test_result_table_has_one_row_per_rank_and_fits_80_columns(run_cli):
    result = run_cli("svd small.png -r 1,20,900")

    lines = result.stdout.splitlines()
    table_lines = lines[1:6]
    header, _separator, rank_1_row, _rank_20_row, full_rank_row = table_lines
    assert " ".join(header.split()) == "Rank Energy Explained PSNR dB SSIM Values Image .lrk Saving"
    assert max(len(line) for line in table_lines) <= 80
    assert "435 (2.9%)" in rank_1_row
    assert "exact" in full_rank_row
    assert "larger" in full_rank_row
    assert "rank 900 is above the largest possible, so 61 was used" in result.stdout
    assert "for viewing" in lines[-1]


@pytest.mark.parametrize(
    "arguments",
    ["svd small.png -r 2", "svd small.png -o a.jpg", "compress small.png -o a.png", "decompress a.lrk --format tiff"],
)
def test_reported_image_size_equals_file_size(run_cli, arguments):
    run_cli("svd small.png -r 2 -o a.lrk")

    (row,) = run_cli(arguments, "--json").json_rows

    assert row["image_bytes"] == os.path.getsize(row["image"])
    assert format_bytes(row["image_bytes"]) in run_cli(arguments).stdout


def test_no_color_variable_disables_color(run_cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    color_result = run_cli("svd small.png -r 99")
    assert ANSI_YELLOW in color_result.stdout

    monkeypatch.setenv("NO_COLOR", "1")
    no_color_result = run_cli("svd small.png -r 99")
    assert ANSI_YELLOW not in no_color_result.stdout


@pytest.mark.parametrize("command_name", cli.commands)
def test_help_contains_example(run_cli, command_name):
    help_text = run_cli(command_name, "--help").stdout

    _, _, example_section = help_text.partition("Example")
    assert f"  imgcompress {command_name} " in example_section


def test_version_option_prints_package_version(run_cli):
    assert run_cli("--version").stdout == f"imgcompress, version {ic.__version__}\n"


def test_bash_completion_completes_option_name(working_directory):
    completion_environment = {
        "_IMGCOMPRESS_COMPLETE": "bash_complete",
        "COMP_WORDS": "imgcompress svd --lay",
        "COMP_CWORD": "2",
    }

    process = subprocess.run(CLI_COMMAND, env=os.environ | completion_environment, capture_output=True, text=True)

    assert process.stdout == "plain,--layout\n"
