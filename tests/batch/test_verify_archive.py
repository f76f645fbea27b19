"""`verify` on directories succeeds only if the archive contains a valid output for every original."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgcompress as ic
from imgcompress.image.stack import FrameStack
from imgcompress.pipeline.decode import LrkSource
from tests.batch.helpers import (
    ARCHIVE_ARGUMENTS,
    MANIFEST_NAME,
    VERSION_1_LRK_PATH,
    flip_middle_bit,
    linux_only,
    overwrite_preserving_mtime,
    write_image,
)
from tests.helpers.image_files import encode_with_pillow, make_camera_exif

VERIFY_ARGUMENTS = "verify family archive -j 1"
LRK_PATH = Path("archive/family/a.png.lrk")
RED_CHANNEL = 0
ALPHA_CHANNEL = 3


@pytest.fixture
def original_directory(working_directory, small_photo):
    """The directory family/, which contains the image a.png and the document b.pdf."""
    write_image("family/a.png", small_photo)
    Path("family/b.pdf").write_bytes(b"%PDF-1")
    return working_directory / "family"


def collect_failed_verdicts(run_cli):
    """Run `verify`, check its exit code, and return the verdict of each failed original by file name."""
    result = run_cli(VERIFY_ARGUMENTS, "--json")
    verdicts = {Path(row["input"]).name: row["verdict"] for row in result.json_rows if row["status"] != "ok"}
    expected_exit_code = 1 if verdicts else 0
    assert result.exit_code == expected_exit_code
    return verdicts


def overwrite_png(path, pixels):
    """Replace the pixels of a PNG file without changing its modification time."""
    overwrite_preserving_mtime(path, encode_with_pillow(Image.fromarray(pixels), "PNG"))


def test_missing_damaged_and_mismatched_outputs_are_detected(run_cli, original_directory, small_photo):
    for shift, name in enumerate(("missing", "empty", "damaged", "modified", "replaced"), start=1):
        write_image(f"family/{name}.png", np.roll(small_photo, shift, axis=1))
    run_cli(ARCHIVE_ARGUMENTS)
    assert collect_failed_verdicts(run_cli) == {}

    os.remove("archive/family/missing.png.lrk")
    overwrite_preserving_mtime("archive/family/empty.png.lrk", b"")
    flip_middle_bit("archive/family/damaged.png.lrk")
    overwrite_png("family/modified.png", small_photo)
    overwrite_preserving_mtime("archive/family/replaced.png.lrk", LRK_PATH.read_bytes())
    overwrite_preserving_mtime("archive/family/b.pdf", b"%PDF-2")
    write_image("family/new.png", small_photo)
    write_image("family/.hidden/hidden.png", small_photo)
    Path("family/notes.txt").touch()
    os.mkdir("family/empty_directory")

    assert collect_failed_verdicts(run_cli) == {
        "missing.png": "missing",
        "new.png": "missing",
        "hidden.png": "missing",
        "notes.txt": "missing",
        "empty_directory": "missing",
        "empty.png": "damaged",
        "damaged.png": "damaged",
        "modified.png": "mismatched",
        "replaced.png": "mismatched",
        "b.pdf": "mismatched",
    }
    assert "Do not delete the originals: the archive fails for 10 of 11." in run_cli(VERIFY_ARGUMENTS).stdout

    run_cli(ARCHIVE_ARGUMENTS, "--skip-existing", "--force")
    assert collect_failed_verdicts(run_cli) == {}


@linux_only
def test_links_and_pipes_fail_verification(run_cli, original_directory, small_photo):
    write_image("external/linked.png", small_photo)
    os.symlink("../external", "family/directory_link")
    run_cli("compress family -o archive")
    os.symlink("../../family/b.pdf", "archive/family/b.pdf")
    assert collect_failed_verdicts(run_cli) == {"linked.png": "missing", "b.pdf": "missing"}

    os.remove("archive/family/b.pdf")
    os.symlink("../family", "external/cycle")
    os.symlink("nonexistent", "family/dangling")
    os.mkfifo("family/.pipe")
    archive_result = run_cli(ARCHIVE_ARGUMENTS)
    assert archive_result.exit_code == 1
    assert collect_failed_verdicts(run_cli) == {"cycle": "unreadable", "dangling": "unreadable", ".pipe": "unreadable"}


def test_unreadable_directory_fails_verify_and_compress(run_cli, original_directory, monkeypatch):
    os.mkdir("family/.restricted")
    run_cli(ARCHIVE_ARGUMENTS)
    original_scandir = os.scandir

    def scan_unrestricted_directory(path):
        if str(path).endswith(".restricted"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unrestricted_directory)

    assert collect_failed_verdicts(run_cli) == {".restricted": "unreadable"}
    assert run_cli(ARCHIVE_ARGUMENTS).exit_code == 1


def test_directory_verifies_against_itself_only_if_it_contains_outputs(run_cli, original_directory):
    assert run_cli("verify family family -j 1").exit_code == 1

    os.remove("family/b.pdf")
    run_cli("compress family -o .")

    assert run_cli("verify family family").exit_code == 0
    assert run_cli("verify family .").exit_code == 0


@pytest.mark.parametrize(
    ("paths", "expected_exit_code"), [("empty family", 1), ("family nonexistent", 1), ("family small.png", 2)]
)
def test_invalid_directory_arguments_fail(run_cli, original_directory, paths, expected_exit_code):
    os.remove("family/b.pdf")
    run_cli("compress family -o .")
    os.mkdir("empty")

    assert run_cli(f"verify {paths}").exit_code == expected_exit_code


@pytest.mark.parametrize(
    ("arguments", "expected_losses"),
    [("compress -q 85", []), ("compress --gray", ["color"]), ("compress -q 85 --strip", ["EXIF"])],
)
def test_metrics_equal_those_of_encoding_with_recorded_options(run_cli, small_photo, arguments, expected_losses):
    os.mkdir("family")
    Image.fromarray(small_photo).save("family/a.png", exif=make_camera_exif())
    (encode_row,) = run_cli(f"{arguments} family -o archive --json").json_rows

    (verify_row,) = run_cli(VERIFY_ARGUMENTS, "--json").json_rows

    assert verify_row["verdict"] == "ok"
    assert [loss for loss in verify_row["lost"] if loss != "resolution"] == expected_losses
    for key in ("psnr", "ssim", "max_error", "worst_psnr", "exact", "codec"):
        assert verify_row[key] == encode_row[key], key
    assert "1 with irreversible loss" in run_cli(VERIFY_ARGUMENTS).stdout


@pytest.mark.parametrize("arguments", ["svd -r 1", "pca -r 9", "nmf -r 1", "vq -r 2"])
def test_factorization_is_not_accepted_as_archive(run_cli, original_directory, arguments):
    os.remove("family/b.pdf")
    (encode_row,) = run_cli(f"{arguments} family -o archive --json").json_rows

    assert collect_failed_verdicts(run_cli) == {"a.png": "missing"}
    assert "low-rank approximation" in run_cli(VERIFY_ARGUMENTS).stderr
    (file_row,) = run_cli("verify family/a.png --json", encode_row["lrk"]).json_rows
    assert file_row["psnr"] == encode_row["psnr"]


def test_copy_that_decompress_would_skip_fails_verification(run_cli, original_directory):
    run_cli(ARCHIVE_ARGUMENTS)

    os.remove(f"archive/family/{MANIFEST_NAME}")

    assert collect_failed_verdicts(run_cli) == {"b.pdf": "missing"}


def test_lossless_grayscale_conversion_is_reported_as_irreversible(run_cli, original_directory):
    run_cli(ARCHIVE_ARGUMENTS, "--gray", "--lossless")

    assert "1 byte for byte, 1 with irreversible loss" in run_cli(VERIFY_ARGUMENTS).stdout


def test_version_1_output_requires_matching_mtime_and_similar_pixels(run_cli):
    LRK_PATH.parent.mkdir(parents=True)
    shutil.copy(VERSION_1_LRK_PATH, LRK_PATH)
    pixels = ic.decompress(LRK_PATH)
    write_image("family/a.png", pixels ^ 1)
    os.utime(LRK_PATH, (1e9, 1e9))
    assert collect_failed_verdicts(run_cli) == {"a.png": "mismatched"}

    shutil.copystat("family/a.png", LRK_PATH)
    assert collect_failed_verdicts(run_cli) == {}

    # The next photo of a burst has similar pixels and an mtime that is only 2 seconds later.
    later_mtime_ns = LRK_PATH.stat().st_mtime_ns + 2 * 10**9
    os.utime("family/a.png", ns=(later_mtime_ns, later_mtime_ns))
    assert collect_failed_verdicts(run_cli) == {"a.png": "mismatched"}

    shutil.copystat(LRK_PATH, "family/a.png")
    overwrite_png("family/a.png", ~pixels)
    assert collect_failed_verdicts(run_cli) == {"a.png": "mismatched"}


def test_output_without_digest_requires_matching_alpha(run_cli, small_photo):
    # The color channels of an icon can be constant, so that only alpha identifies it.
    icon_pixels = np.dstack([np.zeros_like(small_photo), small_photo[..., 0]])
    LRK_PATH.parent.mkdir(parents=True)
    LRK_PATH.write_bytes(ic.compress(Image.fromarray(icon_pixels), lossless=True))
    write_image("family/a.png", icon_pixels)
    assert collect_failed_verdicts(run_cli) == {}

    overwrite_png("family/a.png", icon_pixels[::-1])
    shutil.copystat("family/a.png", LRK_PATH)
    assert collect_failed_verdicts(run_cli) == {"a.png": "mismatched"}


@pytest.mark.parametrize(
    ("options", "corrupted_channel"),
    [
        ("", RED_CHANNEL),
        ("--lossless", ALPHA_CHANNEL),
        ("--max-error 1%", RED_CHANNEL),
        ("--max-error 2", RED_CHANNEL),
        ("--psnr 20", ALPHA_CHANNEL),
    ],
)
def test_decoder_that_violates_guarantee_is_detected(run_cli, monkeypatch, small_photo, options, corrupted_channel):
    os.mkdir("family")
    nonzero_alpha = small_photo[..., 0] | 1
    rgba_pixels = np.dstack([small_photo, nonzero_alpha])
    samples = rgba_pixels.astype(np.uint16) * 16
    tifffile.imwrite("family/a.tif", samples, photometric="rgb", extrasamples=["unassalpha"])
    run_cli(f"compress family -o archive {options}")
    assert collect_failed_verdicts(run_cli) == {}
    original_read_frames = LrkSource.read_frames

    def read_corrupted_frames(source, frames=None):
        image = original_read_frames(source, frames)
        (stack,) = image.stacks
        pixels = stack.interleave_alpha()
        pixels[0, 0, 0, corrupted_channel] ^= 128
        return image.replace_stacks(FrameStack.from_interleaved(pixels, has_alpha=True))

    monkeypatch.setattr(LrkSource, "read_frames", read_corrupted_frames)

    assert collect_failed_verdicts(run_cli) == {"a.tif": "damaged"}
