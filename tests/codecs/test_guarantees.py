"""The lossless and error-bound guarantees, checked with exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import imgcompress as ic
from imgcompress.codecs import registry
from imgcompress.codecs.patch.decoder import decode_stacks
from tests.helpers.arrays import make_edge_case_array, make_smooth_array
from tests.helpers.lrk import append_crc32, parse_file_chunks

pytestmark = pytest.mark.filterwarnings("error")

SEED_COUNT = 132
CHECKSUM_BYTES = 4
FALLBACK_CHUNK_TYPE = b"PRD2"
# For these seeds, the codec under test creates no candidate, because it does not support the value range or the bound.
FALLBACK_SEEDS = {
    b"GRD2": {8, 18, 30, 42, 74, 84, 118, 128, 130},
    b"STCK": {9, 11, 21, 25, 27, 29, 37, 49, 53, 69, 73, 75, 81, 107, 109, 113, 117, 121, 125, 129},
}


def compute_max_error(original_samples, decoded_samples):
    """Return the exact maximum absolute error, after checking that non-finite samples are bitwise unchanged."""
    assert decoded_samples.shape == original_samples.shape
    assert decoded_samples.dtype == original_samples.dtype
    unsigned_dtype = f"u{original_samples.itemsize}"
    is_changed = original_samples.view(unsigned_dtype) != decoded_samples.view(unsigned_dtype)
    assert np.isfinite(original_samples[is_changed]).all()
    value_pairs = zip(original_samples[is_changed].tolist(), decoded_samples[is_changed].tolist(), strict=True)
    errors = (Fraction(original_value) - Fraction(decoded_value) for original_value, decoded_value in value_pairs)
    return max(map(abs, errors), default=0)


def compute_finite_range(values):
    """Return the exact difference between the largest and the smallest finite value."""
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        return 0
    min_value = Fraction(finite_values.min().item())
    max_value = Fraction(finite_values.max().item())
    return max_value - min_value


def select_bounded_codec(seed):
    """Return the chunk type of the codec that the case with `seed` tests."""
    return b"STCK" if seed % 2 else b"GRD2"


def select_relative_bound(rng):
    return rng.choice([1e-9, 1e-4, 0.003, 0.02, 0.3, 1])


def assert_expected_codec(data, seed):
    """Check that the codec under test wrote `data`, because the lossless fallback meets every bound trivially."""
    chunk_type = select_bounded_codec(seed)
    expected_chunk_type = FALLBACK_CHUNK_TYPE if seed in FALLBACK_SEEDS[chunk_type] else chunk_type
    assert expected_chunk_type in parse_file_chunks(data)


@pytest.fixture
def restrict_codecs(monkeypatch):
    """A function that disables all codecs except the codec of `chunk_type` and the lossless fallback."""

    def enable_codec(chunk_type):
        codecs = [codec for codec in registry.CODECS if codec.chunk_type in (chunk_type, FALLBACK_CHUNK_TYPE)]
        monkeypatch.setattr(registry, "CODECS", codecs)

    return enable_codec


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_lossless_target_preserves_every_bit(restrict_codecs, seed):
    if seed % 2:
        restrict_codecs(b"PRD2")
    values = make_edge_case_array(seed)

    decoded_samples = ic.decompress(ic.compress(values, lossless=True))

    assert decoded_samples.shape == values.shape
    assert decoded_samples.dtype == values.dtype
    assert decoded_samples.tobytes() == values.tobytes()


@pytest.mark.parametrize("seed", [seed for seed in range(SEED_COUNT) if seed % 3])
def test_no_sample_exceeds_absolute_bound(restrict_codecs, seed):
    restrict_codecs(select_bounded_codec(seed))
    values = make_edge_case_array(1000 + seed)
    rng = np.random.default_rng(seed)
    sorted_finite_values = np.sort(values[np.isfinite(values)])
    trimmed_values = sorted_finite_values[2::7][1:-1]
    relative_bound = Fraction(select_relative_bound(rng))
    absolute_bound = compute_finite_range(trimmed_values) * relative_bound
    max_error = float(min(absolute_bound, 1e300))
    if max_error == 0:
        max_error = rng.choice([0.4, 1, 2.5, 1e30])

    data = ic.compress(values, max_error=max_error)

    assert_expected_codec(data, seed)
    decoded_samples = ic.decompress(data).reshape(values.shape)
    assert compute_max_error(values, decoded_samples) <= max_error


@pytest.mark.parametrize("seed", range(0, SEED_COUNT, 3))
def test_no_sample_exceeds_relative_bound(restrict_codecs, seed):
    restrict_codecs(select_bounded_codec(seed))
    values = make_edge_case_array(1000 + seed)
    relative_bound = select_relative_bound(np.random.default_rng(seed))

    data = ic.compress(values, max_error=f"{100 * relative_bound:g}%")

    assert_expected_codec(data, seed)
    decoded_samples = ic.decompress(data).reshape(values.shape)
    rounding_tolerance = Fraction(1, 10**14)
    max_relative_error = Fraction(f"{relative_bound:g}") * (1 + rounding_tolerance)
    for band, decoded_band in zip(np.moveaxis(values, 3, 0), np.moveaxis(decoded_samples, 3, 0), strict=True):
        assert compute_max_error(band, decoded_band) <= compute_finite_range(band) * max_relative_error


@pytest.mark.parametrize("relative_drift", [-1e-5, 1e-5])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_bound_tolerates_platform_dependent_rounding(monkeypatch, dtype, relative_drift):
    signal = make_smooth_array((20, 48, 48, 1), np.random.default_rng(0), noise_std=0.004)
    values = (signal * 2000 + 3000).astype(dtype)
    data = ic.compress(values, max_error=20)
    assert b"STCK" in parse_file_chunks(data)
    decoded_without_drift = ic.decompress(data)

    def decode_stacks_with_drift(payload, specs):
        return [array + np.float32(relative_drift * specs[0].peak) for array in decode_stacks(payload, specs)]

    monkeypatch.setattr("imgcompress.codecs.stack.bounded.decode_stacks", decode_stacks_with_drift)
    decoded_samples = ic.decompress(data)

    assert not np.array_equal(decoded_samples, decoded_without_drift)
    assert 19 < compute_max_error(values, decoded_samples) <= 20


@pytest.mark.parametrize(
    ("target", "expected_max_error"),
    [pytest.param({"lossless": True}, 0, id="lossless"), pytest.param({"max_error": 3}, 3, id="max_error")],
)
def test_guarantee_covers_color_of_transparent_pixels(small_photo, target, expected_max_error):
    alpha = np.where(small_photo[..., 0] > 128, 255, 0).astype(np.uint8)
    rgba = np.dstack([small_photo, alpha])

    result = ic.approximate(Image.fromarray(rgba), "compress", **target)

    assert compute_max_error(rgba, ic.decompress(result.data)) == expected_max_error
    assert result.max_error == expected_max_error
    assert not result.notes


@pytest.mark.parametrize("band_axis", ["channels", "frames"])
def test_relative_bound_applies_to_range_of_each_band(band_axis):
    signal = make_smooth_array((2, 64, 64, 1), np.random.default_rng(1), noise_std=0.01)
    amplitudes = np.reshape([30000, 100], (2, 1, 1, 1))
    bands = (signal * amplitudes + 30000).astype(np.uint16)
    if band_axis == "frames":
        values = bands
        reduction_axes = (1, 2, 3)
    else:
        values = bands.swapaxes(0, 3)[0]
        reduction_axes = (0, 1)

    decoded_samples = ic.decompress(ic.compress(values, max_error="2%"))

    max_errors = np.abs(decoded_samples.astype(int) - values).max(axis=reduction_axes)
    bounds = np.floor(0.02 * np.ptp(bands, axis=(1, 2, 3)))
    assert (max_errors <= bounds).all()
    assert (max_errors > 0.9 * bounds).all()


@pytest.mark.parametrize("chunk_type", [b"PRD2", b"GRD2", b"STCK", b"WEBP", b"JPXL"])
def test_corrupted_payload_decodes_or_raises_input_error(restrict_codecs, chunk_type):
    restrict_codecs(chunk_type)
    rng = np.random.default_rng(2)
    values = make_smooth_array((6, 24, 24, 1), rng, noise_std=0.002).astype(np.float32)
    if chunk_type in (b"WEBP", b"JPXL"):
        values = np.rint(3 * values + 3).astype(np.uint8)
    max_error = 0.03 if chunk_type in (b"GRD2", b"STCK") else 0
    data = ic.compress(values, max_error=max_error)
    payload = parse_file_chunks(data)[chunk_type]
    payload_offset = data.index(payload)

    rejected_count = 0
    for byte_index in [*range(40), *rng.integers(len(payload), size=60)]:
        corrupted_data = bytearray(data[:-CHECKSUM_BYTES])
        corrupted_data[payload_offset + byte_index] ^= 1 << rng.integers(8)
        try:
            decoded_samples = ic.decompress(append_crc32(corrupted_data))
        except ic.InputError:
            rejected_count += 1
        else:
            assert decoded_samples.shape == values.shape

    assert rejected_count > 15


def test_bound_is_met_with_collinear_neighbors():
    rows, columns = np.ogrid[:32, :32]
    gradients = np.stack(np.broadcast_arrays(rows, columns, columns[:, ::-1]), axis=-1)
    values = (gradients // 4 * 9362).astype(np.uint16)

    decoded_samples = ic.decompress(ic.compress(values, max_error=2))

    assert compute_max_error(values, decoded_samples) <= 2
