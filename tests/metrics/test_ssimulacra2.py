"""SSIMULACRA 2, compared with the reference implementation from PyPI."""

import io

import numpy as np
import pytest
import ssimulacra2 as reference_implementation
from PIL import Image
from scipy.ndimage import gaussian_filter

from imgcompress.image.blur import BLUR_RADIUS, blur_planes
from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack
from imgcompress.metrics.ssimulacra2 import compute_image_ssimulacra2_scores, compute_ssimulacra2


def compute_reference_score(original_samples, decoded_samples, directory):
    original_path = directory / "original.png"
    decoded_path = directory / "decoded.png"
    Image.fromarray(original_samples).save(original_path)
    Image.fromarray(decoded_samples).save(decoded_path)
    return reference_implementation.compute_ssimulacra2(original_path, decoded_path)


def make_image(frames, alpha=None):
    return ImageData((FrameStack(frames, alpha),))


@pytest.mark.parametrize(
    ("height", "width", "mode", "quality"),
    [(400, 300, "RGB", 90), (257, 263, "RGB", 10), (61, 83, "RGB", 50), (8, 21, "RGB", 50), (150, 131, "L", 70)],
)
def test_jpeg_score_matches_reference(photo, tmp_path, height, width, mode, quality):
    image = Image.fromarray(photo[:height, 200 : 200 + width]).convert(mode)
    jpeg_file = io.BytesIO()
    image.save(jpeg_file, "JPEG", quality=quality)
    original_samples = np.asarray(image)
    decoded_samples = np.asarray(Image.open(jpeg_file))

    score = compute_ssimulacra2(np.atleast_3d(original_samples), np.atleast_3d(decoded_samples))

    assert score == pytest.approx(compute_reference_score(original_samples, decoded_samples, tmp_path), abs=0.05)


def test_identical_images_score_100(small_photo):
    assert compute_ssimulacra2(small_photo, small_photo) == 100


def test_score_of_identical_images_is_near_100_without_early_return(small_photo, monkeypatch):
    monkeypatch.setattr(np, "array_equal", lambda first_array, second_array: False)

    assert compute_ssimulacra2(small_photo, small_photo.copy()) == pytest.approx(100, abs=0.01)


def test_score_decreases_from_100_with_error_of_one_sample(small_photo, tmp_path):
    previous_score = 100
    for error_bit in (1, 4, 16, 64):
        decoded_samples = small_photo.copy()
        decoded_samples[30, 40, 1] ^= error_bit

        score = compute_ssimulacra2(small_photo, decoded_samples)

        assert score < previous_score
        assert score == pytest.approx(compute_reference_score(small_photo, decoded_samples, tmp_path), abs=0.05)
        previous_score = score


def test_color_of_transparent_pixels_is_ignored(photo):
    original_samples = photo[None, :120, :130]
    decoded_samples = original_samples.copy()
    decoded_samples[:, :40] = 0
    alpha = np.full((1, 120, 130), 255, np.uint8)
    alpha[:, :40] = 0

    (masked_score,) = compute_image_ssimulacra2_scores(
        make_image(original_samples, alpha), [make_image(decoded_samples, alpha)]
    )
    (opaque_score,) = compute_image_ssimulacra2_scores(make_image(original_samples), [make_image(decoded_samples)])

    assert masked_score == 100
    assert opaque_score < 50


def test_score_does_not_depend_on_tile_width(photo, monkeypatch):
    original_samples = photo[:151, :203]
    expected_score = compute_ssimulacra2(original_samples, original_samples & 248)

    monkeypatch.setattr("imgcompress.metrics.ssimulacra2._TILE_WIDTH", 50)

    assert compute_ssimulacra2(original_samples, original_samples & 248) == pytest.approx(expected_score, abs=1e-3)


@pytest.mark.parametrize("shape", [(1, 11, 11), (2, 26, 42), (3, 50, 31)])
def test_blur_matches_scipy(shape):
    planes = np.random.default_rng(0).random(shape, np.float32)
    interior_slice = slice(BLUR_RADIUS, -BLUR_RADIUS)
    expected_planes = gaussian_filter(planes, 1.5, radius=BLUR_RADIUS, axes=(1, 2))[:, interior_slice, interior_slice]

    np.testing.assert_allclose(blur_planes(planes), expected_planes, atol=1e-6)
