"""`verify` on one original and one result."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import imgcompress as ic
from imgcompress.image import slabs
from tests.batch.helpers import (
    linux_only,
    overwrite_preserving_mtime,
    read_pixels,
    run_with_skip_existing,
    write_image,
)

FRAME_SHAPE = (24, 24)
PIXEL_LIMIT_OPTION = "--max-pixels 10000"  # Above the pixel count of one slab, and below that of the stack.


def set_slab_frame_count(monkeypatch, frame_count):
    height, width = FRAME_SHAPE
    monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", frame_count * height * width)


@pytest.mark.parametrize("options", ["--lossless", "--max-error 3"])
def test_stack_exceeding_pixel_limit_is_verified_by_slab(run_cli, monkeypatch, options):
    set_slab_frame_count(monkeypatch, 8)
    stack = np.random.default_rng(0).poisson(50, (40, *FRAME_SHAPE)).astype(np.uint16)
    np.save("a.npy", stack)
    lrk_path = Path("compressed/a.npy.lrk")
    compress_arguments = f"compress a.npy --axes ZYX {options} {PIXEL_LIMIT_OPTION}"
    verify_arguments = f"verify a.npy {lrk_path} {PIXEL_LIMIT_OPTION} --json"

    (compress_row,) = run_cli(compress_arguments, "--json", "--skip-existing").json_rows
    (verify_row,) = run_cli(verify_arguments).json_rows
    decoded_stack = ic.decompress(lrk_path).astype(int)
    expected_max_error = np.abs(decoded_stack - stack).max()
    assert compress_row["max_error"] == expected_max_error
    assert verify_row["max_error"] == expected_max_error
    statuses = run_with_skip_existing(run_cli, compress_arguments)
    assert statuses == ["skipped"]

    damaged_contents = bytearray(lrk_path.read_bytes())
    damaged_contents[200:202] = b"?!"
    overwrite_preserving_mtime(lrk_path, damaged_contents)
    (verify_row,) = run_cli(verify_arguments).json_rows
    assert verify_row["verdict"] == "damaged"
    assert run_with_skip_existing(run_cli, compress_arguments) == ["error"]


def test_stacks_with_different_slab_boundaries_are_aligned(run_cli, monkeypatch):
    set_slab_frame_count(monkeypatch, 8)
    stack = np.random.default_rng(0).integers(0, 9, (41, *FRAME_SHAPE)).astype(np.uint16)
    tifffile.imwrite("a.tif", stack)
    run_cli("compress a.tif -o a.lrk")
    injected_error = 5
    stack[-1, 0, 0] += injected_error
    tifffile.imwrite("b.tif", stack)
    set_slab_frame_count(monkeypatch, 13)

    (lrk_row,) = run_cli(f"verify a.tif a.lrk {PIXEL_LIMIT_OPTION} --json").json_rows
    (tiff_row,) = run_cli(f"verify a.tif b.tif {PIXEL_LIMIT_OPTION} --json").json_rows

    assert lrk_row["max_error"] == 0
    assert tiff_row["max_error"] == injected_error


@pytest.fixture
def denoising_row(run_cli, small_photo):
    """The JSON row of a low-rank approximation of noisy.png, which is small.png with Gaussian noise."""
    noise = np.random.default_rng(0).normal(0, 20, small_photo.shape)
    noisy_pixels = (small_photo + noise).clip(0, 255)
    write_image("noisy.png", noisy_pixels.astype(np.uint8))
    (row,) = run_cli("svd noisy.png -r 9 --json").json_rows
    return row


@pytest.mark.parametrize("output_key", ["image", "lrk"])
def test_metrics_against_different_original_match_scikit_image(run_cli, small_photo, denoising_row, output_key):
    denoised_pixels = read_pixels(denoising_row["image"])

    (row,) = run_cli("verify small.png --json", denoising_row[output_key]).json_rows

    assert row["psnr"] == pytest.approx(peak_signal_noise_ratio(small_photo, denoised_pixels))
    assert row["ssim"] == pytest.approx(structural_similarity(small_photo, denoised_pixels, channel_axis=-1), abs=1e-4)


def test_different_original_is_note_for_factorization_and_error_for_compress(run_cli, denoising_row):
    (row,) = run_cli("verify small.png --json", denoising_row["lrk"]).json_rows
    assert "made from a different file" in row["notes"][0]

    run_cli("compress noisy.png -o other.lrk")
    assert "made from a different file" in run_cli("verify small.png other.lrk").stderr


def test_factorization_named_after_modified_original_fails(run_cli, small_photo, denoising_row):
    write_image("noisy.png", small_photo)

    assert run_cli("verify noisy.png", denoising_row["lrk"]).exit_code == 1


def test_size_mismatch_error_contains_size(run_cli):
    assert "83×61" in run_cli("verify small.png photo.png").stderr


def test_discarded_alpha_is_reported(run_cli, small_photo):
    nonzero_alpha = small_photo[..., 0] | 1
    write_image("rgba.png", np.dstack([small_photo, nonzero_alpha]))

    (row,) = run_cli("verify rgba.png small.png --json").json_rows

    assert row["exact"] is False
    assert row["lost"] == ["transparency"]


def test_nan_mismatch_is_reported(run_cli, small_photo):
    samples = small_photo[..., 0].astype(float)
    np.save("finite.npy", samples)
    np.save("masked.npy", np.where(samples > 200, np.nan, samples))

    assert "NaN" in run_cli("verify finite.npy masked.npy").stderr
    (row,) = run_cli("verify masked.npy finite.npy --json").json_rows
    assert row["lost"] == ["NaN, no-data or outlier samples"]


@linux_only
def test_symlink_to_original_is_not_accepted_as_copy(run_cli):
    os.mkdir("family")
    Path("family/b.pdf").write_bytes(b"%PDF-1")
    os.symlink("family/b.pdf", "b.pdf")
    assert "the original itself" in run_cli("verify family/b.pdf b.pdf").stderr

    os.remove("b.pdf")
    shutil.copy("family/b.pdf", "b.pdf")
    assert run_cli("verify family/b.pdf b.pdf").exit_code == 0
