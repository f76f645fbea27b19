"""The perceptual mode of the patch codec."""

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt, gaussian_filter

import imgcompress as ic
from imgcompress.codecs.patch.encoder import create_encoder
from imgcompress.codecs.patch.masking import FLAT_STEP_INDEX, select_step_indices
from imgcompress.metrics.ssimulacra2 import compute_ssimulacra2
from tests.helpers.patch import encode_and_decode, encode_and_decode_jpeg, make_noise, make_stack, measure_psnr

DISPLAY_GAMMA = 2.2


def reconstruct_image(image, quality=85):
    """Return the reconstruction of the patch codec, even if `compress` would select another codec."""
    encoder = create_encoder([make_stack(np.atleast_3d(image))], is_perceptual=True)
    (reconstruction,) = encoder.encode_at_step(encoder.get_step_for_quality(quality)).reconstruction
    return reconstruction.reshape(image.shape)


def measure_ssimulacra2(original_samples, decoded_samples):
    return compute_ssimulacra2(np.atleast_3d(original_samples), np.atleast_3d(decoded_samples))


def apply_display_gamma(linear_values, white_level):
    return (linear_values / white_level).clip(0, 1) ** (1 / DISPLAY_GAMMA)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 3), (1, 40, 3), (40, 1, 1), (17, 31, 3), (7, 5, 70, 1)])
def test_min_step_error_is_at_most_one_level_for_noise(shape):
    noise = make_noise(*shape)

    _, decoded_samples = encode_and_decode(None, noise, is_perceptual=True)

    assert np.abs(decoded_samples - noise.astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "min_value", "max_value"),
    [
        ("u2", 0, 65535),
        ("i2", -32768, 32767),
        ("u8", 2**40, 2**41),
        ("f2", 0, 6e4),
        ("f4", -1e30, 1e30),
        ("f4", 0, 1e-30),
        ("f4", -2, -1),
        ("f8", 1e-200, 3e-200),
        ("f8", 0, 1e190),
    ],
)
@pytest.mark.parametrize("exponent", [1, 5])
def test_round_trip_exceeds_40_db_for_any_dtype_and_range(small_photo, dtype, min_value, max_value, exponent):
    peak = np.float64(max_value - min_value)
    normalized_samples = (small_photo / 255) ** exponent
    original_samples = (min_value + normalized_samples * peak).astype(dtype)

    _, decoded_samples = encode_and_decode(0.0003, original_samples, is_perceptual=True)

    assert measure_psnr(original_samples / peak, decoded_samples / peak, peak=1) > 40


@pytest.mark.parametrize("quality", [50, 75, 90])
@pytest.mark.parametrize("fixture_name", ["photo", "camera"])
def test_quality_matches_jpeg_score_at_smaller_size(request, fixture_name, quality):
    image = request.getfixturevalue(fixture_name)
    jpeg_data, jpeg_image = encode_and_decode_jpeg(image, quality)

    data = ic.compress(image, quality=quality)

    assert measure_ssimulacra2(image, ic.decompress(data)) > measure_ssimulacra2(image, jpeg_image) - 4
    assert len(data) < 0.75 * len(jpeg_data)


def test_size_target_optimizes_perceptual_quality_and_psnr_target_optimizes_mse(photo):
    psnr_target_data = ic.compress(photo, psnr=33)
    target_bytes = len(psnr_target_data)

    size_target_data = ic.compress(photo, size=target_bytes)

    psnr_target_image = ic.decompress(psnr_target_data)
    size_target_image = ic.decompress(size_target_data)
    assert 0.98 * target_bytes <= len(size_target_data) <= target_bytes
    assert measure_ssimulacra2(photo, size_target_image) > measure_ssimulacra2(photo, psnr_target_image) + 3
    assert measure_psnr(photo, size_target_image) < 33


def test_16_bit_score_matches_8_bit_score(photo):
    expected_score = measure_ssimulacra2(photo, reconstruct_image(photo))

    decoded_samples = reconstruct_image(photo.astype(np.uint16) * 257)

    decoded_8_bit_samples = np.rint(decoded_samples / 257).astype(np.uint8)
    score = measure_ssimulacra2(photo, decoded_8_bit_samples)
    assert score == pytest.approx(expected_score, abs=1)


@pytest.mark.parametrize("white_level", [1e-3, 1, 5e4])
def test_linear_light_with_hdr_highlight_preserves_shadows(photo, white_level):
    linear_image = (photo / 255) ** DISPLAY_GAMMA
    linear_image[:40, :200] *= 50
    linear_image *= white_level

    decoded_samples = reconstruct_image(linear_image.astype(np.float32))

    expected_display_values = apply_display_gamma(linear_image, white_level)
    assert measure_psnr(expected_display_values, apply_display_gamma(decoded_samples, white_level), peak=1) > 30


@pytest.mark.parametrize(("background_level", "contrast_sign"), [(12, 1), (230, -1)])
def test_point_features_retain_half_of_their_amplitude(background_level, contrast_sign):
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[10:200:24, 10:300:24] + rng.integers(8, size=(2, 8, 13))
    impulses = np.zeros((216, 320))
    impulses[rows, columns] = rng.uniform(60, 170, rows.shape)
    noise = rng.normal(0, 1, impulses.shape)
    point_features = contrast_sign * gaussian_filter(impulses, 0.6)
    image = np.rint(background_level + point_features + noise).astype(np.uint8)

    decoded_samples = reconstruct_image(image)

    original_amplitudes = image[rows, columns].astype(float) - background_level
    decoded_amplitudes = decoded_samples[rows, columns].astype(float) - background_level
    assert np.count_nonzero(decoded_amplitudes / original_amplitudes < 0.5) <= 3


@pytest.mark.parametrize("quality", [40, 85])
@pytest.mark.parametrize("background_level", [0, 255])
def test_saturated_background_decodes_exactly(photo, background_level, quality):
    image = np.full((300, 400, 3), background_level, np.uint8)
    image[90:200, 130:270] = photo[140:250, 230:370]
    is_background = (image == background_level).all(axis=2)
    is_distant_background = distance_transform_edt(is_background) > 24

    decoded_samples = reconstruct_image(image, quality)

    is_changed = (decoded_samples[is_distant_background] != background_level).any(axis=1)
    assert is_changed.mean() < 0.01


def test_texture_has_higher_step_index_than_flat_patch_or_isolated_line():
    luma = np.full((16, 144), 0.5, np.float32)
    luma[:, 72] = 0.7
    noise = np.random.default_rng(0).normal(0, 0.4, (16, 32))
    luma[:, 112:] += gaussian_filter(noise, 1.5)
    coefficients = np.zeros((256, 9), np.float32)

    flat_index, line_index, texture_index = select_step_indices(luma, coefficients)[[0, 4, 8]]

    assert flat_index == FLAT_STEP_INDEX
    assert flat_index <= line_index
    assert line_index < texture_index
