"""`--skip-existing` skips an input only if all of its outputs were written from it, with the same options."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.batch.helpers import VERSION_1_LRK_PATH, overwrite_preserving_mtime, read_pixels, run_with_skip_existing
from tests.helpers.image_files import encode_with_pillow, make_camera_exif

LRK_PATH = Path("compressed/small.png.lrk")
ARCHIVE_IMAGE_ARGUMENTS = "compress small.png --copy-others"
VERSION_BYTE_OFFSET = 4


def truncate_last_byte(path):
    overwrite_preserving_mtime(path, path.read_bytes()[:-1])


def write_current_output(run_cli, arguments):
    """Run a command, and assert that `--skip-existing` accepts its output."""
    run_cli(arguments)
    statuses = run_with_skip_existing(run_cli, arguments)
    assert statuses == ["skipped"]


def assert_output_is_replaced_only_with_force(run_cli, read_directory_tree, arguments):
    expected_files = read_directory_tree("compressed")
    unforced_statuses = run_with_skip_existing(run_cli, arguments)
    assert unforced_statuses == ["error"]
    assert read_directory_tree("compressed") == expected_files
    forced_statuses = run_with_skip_existing(run_cli, f"{arguments} --force")
    assert forced_statuses == ["ok"]
    repeated_statuses = run_with_skip_existing(run_cli, arguments)
    assert repeated_statuses == ["skipped"]


@pytest.mark.parametrize("options", ["--strip", "-q 50", "--photo-quality 85"])
def test_output_with_different_options_is_not_skipped(run_cli, read_directory_tree, options):
    write_current_output(run_cli, ARCHIVE_IMAGE_ARGUMENTS)

    assert_output_is_replaced_only_with_force(run_cli, read_directory_tree, f"{ARCHIVE_IMAGE_ARGUMENTS} {options}")


def test_truncated_output_is_not_skipped(run_cli, read_directory_tree):
    write_current_output(run_cli, ARCHIVE_IMAGE_ARGUMENTS)

    truncate_last_byte(LRK_PATH)

    assert_output_is_replaced_only_with_force(run_cli, read_directory_tree, ARCHIVE_IMAGE_ARGUMENTS)


def test_modified_image_with_same_mtime_is_not_skipped(run_cli, read_directory_tree, small_photo):
    write_current_output(run_cli, ARCHIVE_IMAGE_ARGUMENTS)

    flipped_png_data = encode_with_pillow(small_photo[::-1], "PNG")
    overwrite_preserving_mtime("small.png", flipped_png_data)

    assert_output_is_replaced_only_with_force(run_cli, read_directory_tree, ARCHIVE_IMAGE_ARGUMENTS)


def test_modified_copy_input_with_same_mtime_is_not_skipped(run_cli, read_directory_tree):
    arguments = "compress a.pdf --copy-others"
    Path("a.pdf").write_bytes(b"%PDF-1")
    write_current_output(run_cli, arguments)

    overwrite_preserving_mtime("a.pdf", b"%PDF-2")

    assert_output_is_replaced_only_with_force(run_cli, read_directory_tree, arguments)


def test_empty_output_is_replaced_and_mtime_is_updated(run_cli):
    run_cli("compress small.png")
    overwrite_preserving_mtime(LRK_PATH, b"")
    statuses = run_with_skip_existing(run_cli, "compress small.png")
    assert statuses == ["ok"]

    mtime_seconds = 10**9
    os.utime("small.png", (mtime_seconds, mtime_seconds))
    statuses = run_with_skip_existing(run_cli, "compress small.png")
    assert statuses == ["skipped"]
    assert LRK_PATH.stat().st_mtime == mtime_seconds


@pytest.mark.parametrize("options", ["--lossless", "-q 75", "--lossless --copy-others"])
def test_version_1_output_is_not_skipped(run_cli, options):
    LRK_PATH.parent.mkdir()
    shutil.copy(VERSION_1_LRK_PATH, LRK_PATH)
    shutil.copystat("small.png", LRK_PATH)
    assert LRK_PATH.read_bytes()[VERSION_BYTE_OFFSET] == 1

    statuses = run_with_skip_existing(run_cli, f"compress small.png {options}")

    assert statuses == ["error"]
    assert LRK_PATH.read_bytes() == VERSION_1_LRK_PATH.read_bytes()


@pytest.mark.parametrize("options", ["", "--copy-others"])
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_stale_restored_file_is_not_skipped(run_cli, small_photo, name, options):
    Image.fromarray(small_photo).save(name)
    run_cli(f"compress {name} {options}")
    write_current_output(run_cli, "decompress compressed")
    overwrite_preserving_mtime(name, encode_with_pillow(small_photo[::-1], Image.open(name).format))
    run_cli(f"compress {name} --force {options}")

    assert run_with_skip_existing(run_cli, "decompress compressed") == ["error"]
    assert run_with_skip_existing(run_cli, "decompress compressed --force") == ["ok"]
    np.testing.assert_array_equal(read_pixels(f"restored/compressed/{name}"), read_pixels(name))


def test_restored_file_with_position_does_not_satisfy_strip(run_cli, small_photo):
    Image.fromarray(small_photo).save("a.jpg", exif=make_camera_exif())
    run_cli("compress a.jpg")
    write_current_output(run_cli, "decompress compressed")
    assert Image.open("restored/compressed/a.jpg").getexif().get_ifd(ExifTags.IFD.GPSInfo)

    assert run_with_skip_existing(run_cli, "decompress compressed --strip") == ["error"]
    assert run_with_skip_existing(run_cli, "decompress compressed --strip --force") == ["ok"]
    assert not Image.open("restored/compressed/a.jpg").getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert run_with_skip_existing(run_cli, "decompress compressed --strip") == ["skipped"]


def test_reconstruction_without_lrk_is_compared_by_contents(run_cli, read_directory_tree, small_photo):
    arguments = "svd small.png -r 1 --no-lrk"
    write_current_output(run_cli, arguments)

    overwrite_preserving_mtime("small.png", encode_with_pillow(small_photo[::-1], "PNG"))

    assert_output_is_replaced_only_with_force(run_cli, read_directory_tree, arguments)


def test_input_is_skipped_only_if_all_requested_outputs_exist(run_cli):
    run_cli("svd small.png -r 3 --no-image")
    statuses = run_with_skip_existing(run_cli, "svd small.png -r 3")
    assert statuses == ["ok"]

    run_cli("decompress compressed -r 1")
    statuses = run_with_skip_existing(run_cli, "decompress compressed --force")
    assert statuses == ["ok"]
    statuses = run_with_skip_existing(run_cli, "decompress compressed --force")
    assert statuses == ["skipped"]


def test_lossless_output_does_not_satisfy_original_format(run_cli, small_photo):
    Image.fromarray(small_photo).save("a.jpg", quality=100)
    run_cli("compress a.jpg -q 85")

    statuses = run_with_skip_existing(run_cli, "decompress compressed")
    assert statuses == ["ok"]
    statuses = run_with_skip_existing(run_cli, "decompress compressed --format original")
    assert statuses == ["ok"]
    statuses = run_with_skip_existing(run_cli, "decompress compressed --format original")
    assert statuses == ["skipped"]
