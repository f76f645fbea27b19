"""The compression efficiency of the predictive codec."""

import gc
import weakref

import imagecodecs
import numpy as np
import pytest

import imgcompress as ic
from imgcompress.codecs.predictive import volume
from imgcompress.codecs.predictive.blocks import list_block_regions
from imgcompress.codecs.predictive.size_estimation import plan_bounded_quantization
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader
from imgcompress.options.target import Target, TargetKind
from tests.helpers.arrays import make_smooth_array


def measure_bits_per_sample(values):
    """Return the rate of the encoded volume, after checking that it round-trips bit for bit."""
    data = volume.encode_volume(values)
    decoded_values = volume.decode_volume(BinaryReader(data), values.shape, values.dtype)
    assert decoded_values.tobytes() == values.tobytes()
    return 8 * len(data) / values.size


@pytest.mark.parametrize("noise_std", [2, 40, 3000])
def test_rate_of_gradient_with_gaussian_noise_is_near_noise_entropy(noise_std):
    rng = np.random.default_rng(0)
    gradient = 20 * np.arange(150)[:, None]
    noise = rng.normal(size=(4, 150, 150, 1)) * noise_std
    values = np.rint(noise + gradient).astype(np.int32)
    noise_entropy = np.log2(noise_std * np.sqrt(2 * np.pi * np.e))

    assert 0 < measure_bits_per_sample(values) - noise_entropy < 0.25


@pytest.mark.parametrize(
    "rescale_values",
    [
        pytest.param(lambda values: values.astype(np.uint16) * 257, id="uint16"),
        pytest.param(lambda values: values / np.float32(255), id="float32"),
        pytest.param(lambda values: values * 1e-3 - 0.1, id="float64"),
    ],
)
def test_unused_values_do_not_increase_rate(camera, rescale_values):
    values = camera[None, :200, :200, None]

    assert measure_bits_per_sample(rescale_values(values)) < measure_bits_per_sample(values) + 0.3


@pytest.mark.parametrize("variant", ["signed", "noisy", "scattered_nan", "nan_region", "float32_as_float64"])
def test_float_rate_is_at_most_3_percent_above_pcodec(variant):
    rng = np.random.default_rng(1)
    noise_std = 1 if variant == "noisy" else 1e-4
    values = make_smooth_array((1, 200, 200, 1), rng, noise_std).astype(np.float32)
    if variant == "scattered_nan":
        values[rng.random(values.shape) < 0.01] = np.nan
    elif variant == "nan_region":
        values[:, 50:150, :120] = np.nan
    elif variant == "float32_as_float64":
        values = values.astype(np.float64)
    pcodec_bits_per_sample = 8 * len(imagecodecs.pcodec_encode(values)) / values.size

    assert measure_bits_per_sample(values) < 1.03 * pcodec_bits_per_sample


def test_stack_with_many_blocks_round_trips(monkeypatch):
    monkeypatch.setattr(volume, "_TARGET_BLOCK_SAMPLE_COUNT", 6000)
    monkeypatch.setattr(volume, "_DEFAULT_BLOCK_WIDTH", 16)
    signal = make_smooth_array((13, 30, 41, 3), np.random.default_rng(2), noise_std=0.01)
    values = (signal * 999).astype(np.int16)

    block_shape = volume._select_block_shape((39, 30, 41), period=3)
    assert len(list_block_regions(values.shape, block_shape)) > 8
    assert measure_bits_per_sample(values) < 9


def test_high_psnr_target_is_met_by_uniform_quantization():
    signal = make_smooth_array((1, 200, 200, 1), np.random.default_rng(3), noise_std=0.05)
    values = (signal * 9000).astype(np.int16)
    values[:, :, :90] = -9000

    result = ic.approximate(values, "compress", psnr=70)

    errors = ic.decompress(result.data) - values.astype(float)
    mse = np.square(errors).mean()
    peak = float(np.ptp(values))
    psnr = 10 * np.log10(peak**2 / mse)
    assert result.codec == "predictive"
    assert 70 <= psnr < 70.2


def test_quantization_plan_is_cached_per_target_until_stack_is_released():
    values = np.arange(64, dtype=np.uint8).reshape(1, 8, 8, 1)
    stack = PreprocessedStack(values, StackSpec(values.shape, values.dtype, low=0, high=255))
    target = Target(TargetKind.MAX_ERROR, 1)

    quantizer_reference = weakref.ref(plan_bounded_quantization(stack, target).quantizer)

    assert plan_bounded_quantization(stack, target).quantizer is quantizer_reference()
    assert plan_bounded_quantization(stack, Target(TargetKind.MAX_ERROR, 2)).quantizer.steps.item() == 5
    del stack
    gc.collect()
    assert quantizer_reference() is None
