"""Round trips, rate control and determinism of the patch codec."""

import math

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.codecs.patch import mosaic, quantization
from imgcompress.codecs.patch.codec import get_payload_info
from imgcompress.codecs.patch.decoder import decode_stacks
from imgcompress.codecs.patch.encoder import PatchEncoder, create_encoder
from imgcompress.codecs.patch.postfilter import PostFilter
from imgcompress.codecs.patch.rate_estimation import compute_log_histogram
from imgcompress.exceptions import InputError
from imgcompress.utils.parallel import limit_threads
from tests.helpers.patch import encode_and_decode, encode_and_decode_jpeg, make_noise, make_stack, measure_psnr


def get_payload_details(payload, array):
    return get_payload_info(memoryview(payload), [make_stack(array).spec]).details


def compute_row_mse(original_samples, decoded_samples):
    errors = decoded_samples - original_samples.astype(float)
    return np.square(errors).mean(axis=(1, 2))


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 1, 3), (1, 40, 3), (40, 1, 2), (17, 31, 3), (2, 3, 40), (7, 5, 70, 1), (900, 2, 1, 3)]
)
def test_min_step_is_lossless_for_noise(shape):
    noise = make_noise(*shape)

    _, decoded_samples = encode_and_decode(None, noise)

    np.testing.assert_array_equal(decoded_samples, noise)


@pytest.mark.parametrize(
    ("dtype", "min_value", "max_value"),
    [
        ("u2", 0, 65535),
        ("i2", -32768, 32767),
        ("i4", -(2**31), 2**31 - 1),
        ("u8", 2**40, 2**41),
        ("f4", -1e30, 1e30),
        ("f8", 1e-200, 3e-200),
    ],
)
def test_min_step_exceeds_100_db_at_high_bit_depth(dtype, min_value, max_value):
    peak = max_value - min_value
    normalized_samples = np.random.default_rng(1).random((20, 35, 2))
    original_samples = (min_value + normalized_samples * peak).astype(dtype)

    _, decoded_samples = encode_and_decode(None, original_samples)

    assert measure_psnr(original_samples / peak, decoded_samples / peak, peak=1) > 100


def test_payload_contains_stacks_of_different_shapes_and_dtypes(small_photo):
    float_image = small_photo[:20, :, :1].astype(np.float32) / 7

    _, decoded_photo, decoded_float_image = encode_and_decode(0.01, small_photo, float_image)

    assert measure_psnr(small_photo, decoded_photo) > 40
    assert measure_psnr(float_image, decoded_float_image, peak=np.ptp(float_image)) > 40


def test_constant_image_is_exact_in_under_100_bytes():
    image = np.broadcast_to(np.uint8([200, 30, 77]), (300, 400, 3))

    payload, decoded_samples = encode_and_decode(0.14, image)

    np.testing.assert_array_equal(decoded_samples, image)
    assert len(payload) < 100


def test_plane_count_equals_spectral_rank_of_cube(small_photo):
    spectra = np.random.default_rng(2).random((3, 1024))
    cube = (small_photo[:32, :32] @ spectra).astype(np.float32)

    payload, decoded_samples = encode_and_decode(0.001, cube)

    assert get_payload_details(payload, cube)["planes"] == "3"
    assert measure_psnr(cube, decoded_samples, peak=np.ptp(cube)) > 60


def test_channel_count_above_limit_raises():
    with pytest.raises(InputError, match="1,024 channels"):
        create_encoder([make_stack(make_noise(2, 2, 1025))])


@pytest.mark.parametrize("quality", [20, 75])
def test_size_is_below_45_percent_of_jpeg_at_equal_psnr(photo, quality):
    jpeg_data, jpeg_image = encode_and_decode_jpeg(photo, quality)

    data = ic.compress(photo, psnr=measure_psnr(photo, jpeg_image))

    assert len(data) < 0.45 * len(jpeg_data)


@pytest.mark.parametrize("target_psnr", [25, 37, 50])
def test_psnr_and_size_targets_converge_within_nine_trials(cropped_photo, target_psnr, monkeypatch):
    trial_steps = []
    encode_at_step = PatchEncoder.encode_at_step

    def record_trial(encoder, step):
        trial_steps.append(step)
        return encode_at_step(encoder, step)

    monkeypatch.setattr(PatchEncoder, "encode_at_step", record_trial)

    psnr_target_data = ic.compress(cropped_photo, psnr=target_psnr)
    target_bytes = len(psnr_target_data)
    size_target_data = ic.compress(cropped_photo, size=target_bytes)

    achieved_psnr = measure_psnr(cropped_photo, ic.decompress(psnr_target_data))
    assert 0 <= achieved_psnr - target_psnr <= 0.1
    assert 0.98 * target_bytes <= len(size_target_data) <= target_bytes
    assert 2 <= len(trial_steps) <= 9


@pytest.mark.parametrize(
    "image",
    [make_noise(40, 50, 3), make_noise(1, 1), make_noise(3, 5, 3), np.full((33, 20), 9, np.uint8)],
    ids=["noise", "single_pixel", "smaller_than_patch", "constant"],
)
def test_edge_case_images_meet_psnr_and_size_targets(image):
    decoded_samples = ic.decompress(ic.compress(image, psnr=40))
    assert measure_psnr(image, decoded_samples) >= 40
    assert len(ic.compress(image, size=150)) <= 150


def test_postfilter_increases_psnr(cropped_photo, monkeypatch):
    encoder = create_encoder([make_stack(cropped_photo)])

    (filtered_frames,) = encoder.encode_at_step(0.14).reconstruction
    monkeypatch.setattr(PostFilter, "filter_planes", lambda *_: None)
    (unfiltered_frames,) = encoder.encode_at_step(0.14).reconstruction

    assert measure_psnr(cropped_photo, filtered_frames[0]) > measure_psnr(cropped_photo, unfiltered_frames[0]) + 0.2


@pytest.mark.parametrize(
    ("image", "step", "expected_ranks", "expected_value_count"),
    [(make_noise(32, 48, 2), 1e-5, [256, 256], 32 * 48 * 2), (np.zeros((32, 48, 2), np.uint8), 0.01, [1], 6)],
    ids=["noise", "constant"],
)
def test_stats_count_coded_values(image, step, expected_ranks, expected_value_count):
    stats = create_encoder([make_stack(image)]).encode_at_step(step).stats

    assert stats.ranks == expected_ranks
    assert stats.values_stored == expected_value_count


def test_strips_and_tiles_cause_no_seams_and_thread_count_does_not_change_payload(photo, monkeypatch, is_perceptual):
    # In shorter rows, the random variation of the row MSE would be as large as the effect of a seam.
    image = np.tile(photo[100:260], (1, 2, 1))
    step = 0.006 if is_perceptual else 0.04
    reference_payload, reference_image = encode_and_decode(step, image, is_perceptual=is_perceptual)

    monkeypatch.setattr(mosaic, "_STRIP_SAMPLE_COUNT", 1)
    monkeypatch.setattr(mosaic, "_MIN_STRIP_ROW_COUNT", 3)
    (multi_strip_image,) = decode_stacks(memoryview(reference_payload), [make_stack(image).spec])
    assert np.abs(multi_strip_image - reference_image.astype(int)).max() <= 1

    monkeypatch.setattr(quantization, "_MAX_TILE_WORKLOAD", 20_000)
    with limit_threads(1):
        sequential_payload, multi_tile_image = encode_and_decode(step, image, is_perceptual=is_perceptual)
    with limit_threads(3):
        parallel_payload, _ = encode_and_decode(step, image, is_perceptual=is_perceptual)
    assert parallel_payload == sequential_payload
    assert int(get_payload_details(sequential_payload, image)["tiles"]) >= 4
    expected_row_mse = compute_row_mse(image, reference_image)
    np.testing.assert_allclose(compute_row_mse(image, multi_tile_image), expected_row_mse, rtol=0.3)


@pytest.mark.parametrize("shape", [(1, 1, 70_000, 3), (1, 9000, 3, 1), (2, 4, 4097, 2)])
def test_folding_round_trips_and_bounds_padding_of_thin_images(shape):
    noise = make_noise(*shape)
    folded_patch_count = mosaic.FrameMosaic(shape).patch_count
    unfolded_patch_count = mosaic.FrameMosaic(shape, allow_folding=False).patch_count

    _, decoded_samples = encode_and_decode(None, noise)

    np.testing.assert_array_equal(decoded_samples, noise)
    assert folded_patch_count < unfolded_patch_count
    assert folded_patch_count * 256 <= math.prod(shape[:3]) + 16 * 4096


def test_log_histogram_returns_centers_and_fractions_of_nonempty_bins():
    values = np.array([[1, 1.2], [1.3, 8]], np.float32)

    bin_centers, fractions = compute_log_histogram(values, dropped_bit_count=21)

    np.testing.assert_array_equal(bin_centers, [1.125, 1.375, 9])
    np.testing.assert_array_equal(fractions, [0.5, 0.25, 0.25])
