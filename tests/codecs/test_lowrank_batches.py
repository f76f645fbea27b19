"""Stacks of small frames, which are encoded in batches, have the results of frames that are encoded one by one."""

import numpy as np
import pytest
from skimage.metrics import structural_similarity

import imgcompress as ic
from imgcompress.codecs.lowrank import batching


def create_frames(shape=(12, 14, 18, 2), dtype=np.uint8):
    """Create noisy frames. The first is constant, and the second has rank 1."""
    rng = np.random.default_rng(0)
    frames = rng.random(shape) * rng.random((shape[0], shape[1], 1, shape[3])) * 255
    frames[0] = 9
    frames[1] = 10 * np.arange(shape[2])[:, None]
    return frames.astype(dtype)


@pytest.fixture(autouse=True)
def use_several_batches(monkeypatch):
    monkeypatch.setattr(batching, "_VALUES_PER_BATCH", 3000)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("method", ["svd", "pca"])
@pytest.mark.parametrize(
    "target", [{"rank": 3}, {"rank": 14}, {"rank": "auto"}, {"variance": 0.8}, {"psnr": 25}, {"size": "3KB"}], ids=str
)
def test_batches_match_separate_matrices(monkeypatch, method, target, dtype):
    frames = create_frames(dtype=dtype)

    result = ic.approximate(frames, method=method, **target)

    monkeypatch.setattr(batching, "_MIN_BATCHED_MATRIX_COUNT", 1000)
    expected_result = ic.approximate(frames, method=method, **target)
    assert result.metrics.ranks == expected_result.metrics.ranks
    assert result.metrics.rmse == pytest.approx(expected_result.metrics.rmse, rel=1e-3, abs=1e-4)
    assert len(result.data) == pytest.approx(len(expected_result.data), rel=0.01)
    np.testing.assert_array_equal(ic.decompress(result.data), result.image.to_array())


def test_each_frame_is_its_truncated_svd():
    frames = create_frames((30, 14, 18, 1), np.float64)
    left, singular_values, right = np.linalg.svd(frames[..., 0], full_matrices=False)
    expected_frames = (left[..., :4] * singular_values[:, None, :4] @ right[:, :4]).clip(frames.min(), frames.max())

    decoded_frames = ic.decompress(ic.approximate(frames, method="svd", rank=4).data)

    np.testing.assert_allclose(decoded_frames.reshape(expected_frames.shape), expected_frames, atol=2)


def test_ssim_is_the_mean_over_the_frames():
    frames = create_frames()

    result = ic.approximate(frames, method="svd", rank=3)

    frame_pairs = zip(frames, ic.decompress(result.data), strict=True)
    expected_ssims = [structural_similarity(*pair, channel_axis=2) for pair in frame_pairs]
    assert result.metrics.ssim == pytest.approx(np.mean(expected_ssims), abs=1e-4)
