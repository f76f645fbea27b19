"""Commands on directories: output paths, parallel execution and the summary."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from tests.batch.helpers import linux_only, read_csv_rows, write_image

PRINTABLE_NAMES = [
    "a.jpg",
    "a.png",
    "x/same.png",
    "y/same.png",
    "IMG.JPG",
    "b[copy].png",
    ":smile:.png",
    "=1+1.png",
    "with space é.png",
    "[bold]x.png",
]
ESCAPED_NAMES = {os.fsdecode(b"caf\xe9.png"): r"caf\xe9.png", "ansi\x1b[31m.png": r"ansi\x1b[31m.png"}


@linux_only
def test_special_names_are_processed_and_invalid_files_are_reported(run_cli, read_directory_tree, small_photo):
    image_names = [*PRINTABLE_NAMES, *ESCAPED_NAMES, "photo.png", "small.png"]
    for name in [*image_names, ".hidden/h.png", "._a.png"]:
        write_image(name, small_photo)
    os.symlink(".", "x/loop")
    Path("notes.txt").write_text("text")
    Path("truncated.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    unprocessed_count = 5  # Two hidden files, the link, the text file and the truncated file.

    result = run_cli("svd . a.png -r 2 --csv report.csv")

    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    expected_outputs = {f"{name}.svd-r2.{suffix}" for name in image_names for suffix in ("lrk", "png")}
    assert set(read_directory_tree("compressed")) == expected_outputs
    for display_name in [*PRINTABLE_NAMES, *ESCAPED_NAMES.values()]:
        assert display_name in result.stdout
    assert f"{unprocessed_count} files have no corresponding output: 1 failed" in result.stdout
    csv_rows = read_csv_rows("report.csv")
    assert len(csv_rows) == len(image_names) + unprocessed_count
    assert "'=1+1.png" in [row["input"] for row in csv_rows]

    json_rows = run_cli("svd . -r 2 --json").json_rows
    processed_inputs = [row["input"] for row in json_rows if not row["reason"]]
    assert sorted(processed_inputs) == sorted([*image_names, "truncated.png"])


def test_output_mirrors_directory_tree_like_cp(run_cli, read_directory_tree, small_photo):
    write_image("in/nested/a.png", small_photo)
    expected_paths = {
        "in": "in/nested/a.png.lrk",
        "in/": "in/nested/a.png.lrk",
        "in/.": "nested/a.png.lrk",
        "in/*/*.png": "nested/a.png.lrk",
    }

    for index, (input_argument, expected_path) in enumerate(expected_paths.items()):
        output_directory = f"out{index}"
        result = run_cli("compress", input_argument, "-o", output_directory)
        assert result.exit_code == 0
        assert list(read_directory_tree(output_directory)) == [expected_path]


def test_directory_without_images_is_error(run_cli):
    os.mkdir("empty")

    result = run_cli("svd empty")

    assert result.exit_code == 1
    assert result.stderr == "Error: empty: no image found\n"


def test_output_name_collision_is_rejected_before_writing(run_cli, read_directory_tree):
    run_cli("compress small.png --size 3KB -o a.jpg.lrk")
    run_cli("compress small.png --size 3KB -o a.jpg.png.lrk")

    result = run_cli("decompress a.jpg.lrk a.jpg.png.lrk")

    assert result.exit_code == 2
    assert "would both be named" in result.stderr
    assert read_directory_tree("restored") == {}


def test_outputs_are_independent_of_worker_count(run_cli, read_directory_tree, album_directory):
    serial_rows = run_cli("pca album/?.bmp -r 9 --json -j 1 -o serial").json_rows
    parallel_rows = run_cli("pca album/?.bmp -r 9 --json -j 3 -o parallel").json_rows

    assert [Path(row["input"]).name for row in parallel_rows] == [f"{index}.bmp" for index in range(10)]
    assert [row["psnr"] for row in parallel_rows] == [row["psnr"] for row in serial_rows]
    assert read_directory_tree("parallel") == read_directory_tree("serial")


def test_large_batch_summary_lists_totals_lowest_psnr_and_failures(run_cli):
    image_count = 30
    gradient = np.arange(64) * 3
    noise = np.random.default_rng(0).random((64, 64))
    for index in range(image_count):
        scaled_noise = noise * 60 / (index + 1)
        pixels = (gradient + scaled_noise).astype(np.uint8)
        write_image(f"batch/{index}.png", pixels)
    Path("batch/empty.png").touch()

    result = run_cli("svd batch -r 2")
    summary = result.stdout.replace(os.sep, "/")

    assert f"5 of {image_count} results with the lowest PSNR" in summary
    assert [index for index in range(image_count) if f"/{index}.png" in summary] == [0, 1, 2, 3, 4]
    assert f"Total of {image_count}" in summary
    assert "Failed: batch/empty.png" in summary


def test_summary_lists_outputs_larger_than_their_inputs(run_cli):
    Image.open("small.png").save("low_quality.jpg", quality=5)

    summary = run_cli("svd low_quality.jpg photo.png -r 30").stdout

    assert os.path.getsize("compressed/low_quality.jpg.svd-r30.lrk") > os.path.getsize("low_quality.jpg")
    assert "1 result is larger than its input: low_quality.jpg\n" in summary


def test_skip_if_larger_omits_output_larger_than_input(run_cli, read_directory_tree):
    Image.open("small.png").save("low_quality.jpg", quality=5)

    result = run_cli("svd low_quality.jpg photo.png -r 30 --skip-if-larger --no-image")

    assert result.exit_code == 0
    assert list(read_directory_tree("compressed")) == ["photo.png.svd-r30.lrk"]
    assert "1 file has no corresponding output: 1 would be larger" in result.stdout


def test_dry_run_lists_outputs_without_writing(run_cli):
    result = run_cli("svd small.png -r 1 -o out --dry-run")

    assert result.stdout.replace(os.sep, "/").splitlines() == [
        "Would write out/small.png.svd-r1.lrk",
        "Would write out/small.png.svd-r1.png",
    ]
    assert not list(Path().glob("out*"))
