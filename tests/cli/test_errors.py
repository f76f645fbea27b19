"""Exit codes and messages for invalid arguments, invalid inputs and unwritable outputs."""

import os
import subprocess
from pathlib import Path

import pytest

import imgcompress as ic
from tests.batch.helpers import CLI_COMMAND

MAX_FILE_BYTES = 10_000


@pytest.mark.parametrize(
    "arguments",
    [
        "svd small.png -r 0",
        "pca small.png --variance 1.5",
        "svd small.png -r 2 --psnr 30",
        "nmf small.png --psnr 30",
        "compress small.png -q 101",
        "svd small.png -r 1,2 -o a.png",
        "svd small.png photo.png -o a.lrk",
        "svd small.png -o a.png --format tiff",
        "svd small.png -o a.heic",
        "svd small.png -o a.lrk --no-lrk",
        "svd small.png --plot a.txt",
        "svd small.png photo.png --plot a.png",
        "svd small.png -j 0",
        "svd small.png -o - --factors",
        "svd small.png --csv -",
        "svd small.png --psnr 30 --psnr 40",
        "decompress a.lrk -o b.lrk",
        "svd",
        "shrink small.png",
    ],
)
def test_usage_error_prints_one_line_and_writes_nothing(run_cli, read_directory_tree, arguments):
    result = run_cli(arguments)

    assert result.exit_code == 2
    assert result.stderr.count("\n") == 1
    assert list(read_directory_tree(".")) == ["photo.png", "small.png"]


@pytest.mark.parametrize("suffix", ["jpg", "JPEG", "webp", "avif"])
def test_compress_rejects_lossy_output_suffix(run_cli, suffix):
    result = run_cli(f"compress photo.png -o out.{suffix} --size 10KB")

    assert result.exit_code == 2
    assert "decompress" in result.stderr
    assert not os.path.exists(f"out.{suffix}")


@pytest.mark.parametrize("command_name", ["svd", "compress", "decompress", "info", "variance", "compare"])
@pytest.mark.parametrize("input_name", ["missing.png", "empty.png", "truncated.png", "text.png", "truncated.lrk"])
def test_invalid_input_prints_one_line_and_writes_nothing(run_cli, command_name, input_name):
    png_data = Path("small.png").read_bytes()
    contents_by_name = {
        "empty.png": b"",
        "truncated.png": png_data[:900],
        "text.png": b"hello",
        "truncated.lrk": ic.compress(png_data)[:-9],
    }
    if input_name in contents_by_name:
        Path(input_name).write_bytes(contents_by_name[input_name])

    result = run_cli(command_name, input_name)

    assert result.exit_code == 1
    assert result.stdout == ""
    assert result.stderr.startswith(f"Error: {input_name}: ")
    assert result.stderr.count("\n") == 1
    assert "internal error" not in result.stderr
    assert not os.path.exists("compressed")


def test_input_exceeding_pixel_limit_is_rejected(run_cli):
    compress_result = run_cli("compress small.png")
    assert compress_result.exit_code == 0

    for arguments in ("svd small.png", "decompress compressed/small.png.lrk", "svd compressed/small.png.lrk"):
        result = run_cli(f"{arguments} --max-pixels 5k")
        assert "exceed the limit of 5,000" in result.stderr


def test_existing_output_with_different_contents_requires_force(run_cli, read_directory_tree):
    lrk_path = Path("compressed/small.png.svd-r2.lrk")
    single_rank_result = run_cli("svd small.png -r 2")
    assert single_rank_result.exit_code == 0
    two_rank_result = run_cli("svd small.png -r 1,2")
    assert two_rank_result.exit_code == 0
    lrk_path.write_bytes(b"user data")
    expected_files = read_directory_tree("compressed")

    result = run_cli("svd small.png -r 2,3")
    assert result.exit_code == 1
    assert "--force" in result.stderr
    assert read_directory_tree("compressed") == expected_files

    forced_result = run_cli("svd small.png -r 2 --force")
    assert forced_result.exit_code == 0
    assert ic.decompress(lrk_path).shape == (61, 83, 3)


@pytest.mark.parametrize("options", ["-o small.png", "-o ./link.png", "--csv link.csv", "--plot link.png"])
def test_input_is_not_overwritten_with_force(run_cli, read_directory_tree, options):
    os.link("small.png", "link.png")
    os.link("small.png", "link.csv")
    expected_files = read_directory_tree(".")

    result = run_cli(f"svd small.png -r 1 --force {options}")

    assert result.exit_code != 0
    assert "never overwritten" in result.stderr
    assert read_directory_tree(".") == expected_files


def test_output_directory_below_regular_file_is_error(run_cli):
    result = run_cli("svd small.png -o photo.png/subdirectory")

    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert "cannot write photo.png" in result.stderr


@pytest.mark.parametrize("format_name", ["png", "tiff", "npy", "jpeg"])
def test_write_failure_leaves_no_files(working_directory, read_directory_tree, format_name):
    resource = pytest.importorskip("resource")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))

    command = [*CLI_COMMAND, "svd", "photo.png", "-r", "5", "--format", format_name]
    process = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_file_size)

    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "File too large" in process.stderr
    assert read_directory_tree("compressed") == {}
