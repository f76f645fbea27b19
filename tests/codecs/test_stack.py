"""The axis mappings and the compression efficiency of the stack codec."""

from pathlib import Path

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.codecs.stack.axis_mapping import COLUMN_MODE, FRAME_MODE, PLANE_GROUP_MODE, ROW_MODE, AxisMapping
from tests.helpers.arrays import make_smooth_array
from tests.helpers.lrk import parse_file_chunks

TARGETS = [
    pytest.param({"lossless": True}, id="lossless"),
    pytest.param({"max_error": 30}, id="max_error"),
    pytest.param({"psnr": 45}, id="psnr"),
]


@pytest.fixture(scope="module")
def spectral_cube(camera):
    """A noisy mixture of three materials with smooth spectra, with shape (24, 64, 80)."""
    rng = np.random.default_rng(0)
    abundances = np.stack([camera[top : top + 64, 200:280] for top in (100, 200, 300)], axis=-1)
    spectra = 3 + 3 * make_smooth_array((3, 24), rng)
    noise = rng.normal(size=(64, 80, 24))
    return np.moveaxis(abundances @ spectra + noise, 2, 0).astype(np.int16)


@pytest.mark.parametrize(
    ("axis_mode", "group_size"),
    [
        pytest.param(PLANE_GROUP_MODE, 1, id="single_planes"),
        pytest.param(PLANE_GROUP_MODE, 4, id="padded_plane_group"),
        pytest.param(PLANE_GROUP_MODE, 6, id="all_planes"),
        pytest.param(FRAME_MODE, 1, id="frames"),
        pytest.param(ROW_MODE, 1, id="rows"),
        pytest.param(COLUMN_MODE, 1, id="columns"),
    ],
)
def test_axis_mapping_round_trips(axis_mode, group_size):
    values = np.arange(3 * 4 * 5 * 2).reshape(3, 4, 5, 2)
    mapping = AxisMapping(values.shape, axis_mode, group_size)

    remapped_values = mapping.remap_axes(values)

    assert remapped_values.shape == mapping.remapped_shape
    assert np.array_equal(mapping.restore_axes(remapped_values), values)


@pytest.mark.parametrize("target", TARGETS)
def test_size_is_independent_of_whether_planes_are_frames_or_channels(spectral_cube, target):
    frame_layout_bytes = len(ic.compress(spectral_cube[..., None], **target))
    channel_layout_bytes = len(ic.compress(np.moveaxis(spectral_cube, 0, 2), **target))

    assert frame_layout_bytes == pytest.approx(channel_layout_bytes, rel=0.03)


@pytest.mark.parametrize("target", TARGETS)
def test_16_duplicate_frames_increase_size_by_less_than_60_percent(spectral_cube, target):
    single_frame = spectral_cube[:1, ..., None]
    duplicate_frames = single_frame.repeat(16, axis=0)

    single_frame_bytes = len(ic.compress(single_frame, **target))
    duplicate_frame_bytes = len(ic.compress(duplicate_frames, **target))

    assert duplicate_frame_bytes < 1.6 * single_frame_bytes


def test_size_target_exploits_correlation_between_frames(spectral_cube):
    max_bytes = 4800
    plane_results = [ic.approximate(plane, "compress", size=max_bytes // len(spectral_cube)) for plane in spectral_cube]

    result = ic.approximate(spectral_cube[..., None], "compress", size=max_bytes)

    assert result.codec == "stack"
    assert 0.98 * max_bytes < len(result.data) <= max_bytes
    assert np.array_equal(ic.decompress(result.data), result.pixels)
    assert result.rmse < np.mean([plane_result.rmse for plane_result in plane_results]) / 3


def test_channel_count_may_exceed_patch_codec_limit():
    values = make_smooth_array((1, 8, 8, 1500), np.random.default_rng(1))[0]

    assert ic.approximate(values, "compress", psnr=40).psnr >= 40


@pytest.mark.parametrize("max_error", [20, "1%"])
def test_large_stack_is_coded_in_strips_within_bound(monkeypatch, max_error):
    monkeypatch.setattr("imgcompress.codecs.stack.bounded._MAX_UNSPLIT_SAMPLE_COUNT", 1000)
    monkeypatch.setattr("imgcompress.codecs.stack.strips._STRIP_SAMPLE_COUNT", 50_000)
    signal = make_smooth_array((1, 270, 90, 6), np.random.default_rng(0), noise_std=0.004)
    values = (signal[0] * 2000 + 3000).astype(np.uint16)

    data = ic.compress(values, max_error=max_error)

    assert parse_file_chunks(data)[b"STRP"][0] == 96  # The strip height.
    bounds = max_error if max_error == 20 else 0.01 * np.ptp(values, axis=(0, 1))
    assert (np.abs(ic.decompress(data).astype(int) - values) <= bounds).all()


def test_stored_strips_decode_to_source_within_bound():
    directory = Path(__file__).parent.parent / "stored" / "raster"

    with np.load(directory / "samples.npz") as source_arrays:
        errors = ic.decompress(directory / "strips-max-error-20.lrk").astype(int) - source_arrays["strips-max-error-20"]

    assert np.abs(errors).max() <= 20
