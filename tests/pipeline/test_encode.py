"""Edge cases of targets and inputs in the encoding pipeline."""

import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image
from skimage.metrics import peak_signal_noise_ratio

import imgcompress as ic


def test_psnr_target_is_met_when_rate_control_subsamples_image(photo):
    large_photo = np.tile(photo, (3, 3, 1))[:, :1400]
    decoded_samples = ic.decompress(ic.compress(large_photo, psnr=31))
    assert 0 <= peak_signal_noise_ratio(large_photo, decoded_samples) - 31 <= 0.1


def test_unreachable_psnr_error_reports_reachable_psnr():
    values = np.random.default_rng(0).random((20, 30))

    with pytest.raises(ic.TargetError, match="400 dB cannot be reached") as exception_info:
        ic.approximate(values, "svd", psnr=400)

    psnr_match = re.search(r"highest PSNR is ([\d.]+)", str(exception_info.value))
    max_psnr = float(psnr_match[1])
    assert max_psnr > 100
    assert ic.approximate(values, "svd", psnr=max_psnr).psnr >= max_psnr


@pytest.mark.parametrize("method", ["svd", "compress"])
def test_alpha_and_non_finite_samples_round_trip_together(tmp_path, small_photo, method):
    height, width, _ = small_photo.shape
    alpha = np.linspace(-0.2, 1, height * width).clip(0).reshape(height, width)
    rgba = np.dstack([small_photo / 255, alpha]).astype("f4")
    rgba[40, 7, 1] = np.nan
    rgba[50, 9, 2] = np.inf
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, rgba, photometric="rgb", extrasamples=["unassalpha"])

    decoded_samples = ic.decompress(ic.approximate(path, method, psnr=45).data)

    assert np.array_equal(decoded_samples[..., 3], rgba[..., 3])
    assert np.isnan(decoded_samples[40, 7, 1])
    assert decoded_samples[50, 9, 2] == np.inf
    is_measured = np.isfinite(rgba[..., :3]) & (rgba[..., 3:] > 0)
    assert (
        peak_signal_noise_ratio(rgba[..., :3][is_measured], decoded_samples[..., :3][is_measured], data_range=1) >= 45
    )


@pytest.mark.parametrize(("camera_models", "expected_model"), [(["A", "A"], "A"), (["A", "B"], None)])
def test_collection_preserves_exif_only_if_identical(run_cli, small_photo, camera_models, expected_model):
    Path("collection").mkdir()
    for index, camera_model in enumerate(camera_models):
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = camera_model
        Image.fromarray(small_photo + index).save(f"collection/{index}.png", exif=exif)

    (row,) = run_cli("pca collection --layout images --json").json_rows

    has_exif_note = any("EXIF" in note for note in row["notes"])
    assert has_exif_note == (expected_model is None)
    decompress_result = run_cli("decompress", row["lrk"])
    assert decompress_result.exit_code == 0
    for index in range(len(camera_models)):
        restored_exif = Image.open(f"restored/collection/{index}.png").getexif()
        assert restored_exif.get(ExifTags.Base.Model) == expected_model
