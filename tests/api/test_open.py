"""`open` indexes like the array that `decompress` returns, and decodes only what an index selects."""

import pickle
from pathlib import Path

import dask.array
import numpy as np
import pytest

import imgcompress as ic
from imgcompress.codecs.lowrank import decoder
from imgcompress.image import slabs

MAX_COMPARED_SIZE = 1_000_000
STORED_PATHS = sorted((Path(__file__).parents[1] / "stored").rglob("*.lrk"))


def generate_key(rng, shape):
    def generate_element(length):
        start, stop = rng.integers(-length, length + 1, 2).tolist()
        choices = [
            int(rng.integers(-length, length)),
            slice(start, stop, int(rng.choice([-2, -1, 1, 3]))),
            slice(None),
            rng.integers(-length, length, 3).tolist(),
        ]
        return choices[rng.integers(len(choices))]

    key = [generate_element(length) for length in shape]
    start, stop = np.sort(rng.integers(len(shape) + 1, size=2))
    key[start:stop] = [Ellipsis]
    key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def assert_indexes_like(array, expected_array):
    rng = np.random.default_rng(0)
    assert (array.shape, array.dtype, array.ndim) == (expected_array.shape, expected_array.dtype, expected_array.ndim)
    row_mask = rng.random(len(expected_array)) < 0.5
    for key in [0, -1, row_mask, *(generate_key(rng, array.shape) for _ in range(6))]:
        np.testing.assert_allclose(array[key], expected_array[key], rtol=1e-12, strict=True, err_msg=str(key))


def test_stored_files_index_like_their_decoded_arrays():
    for path in STORED_PATHS:
        try:
            expected_array = ic.decompress(path)
        except ic.InputError:  # The embedded file has an unsupported feature.
            continue
        if isinstance(expected_array, list):
            with pytest.raises(ic.InputError, match="pages differ"):
                ic.open(path)
        elif expected_array.size < MAX_COMPARED_SIZE:
            assert_indexes_like(ic.open(path), expected_array)


@pytest.mark.parametrize("axes", ["TZYXC", "TCZYX", "ZYXTC"])
def test_slabs_with_several_frame_axes_index_like_the_array(monkeypatch, axes):
    monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 2000)
    array = np.random.default_rng(0).integers(0, 999, (7, 5, 8, 9, 6), np.uint16)
    assert_indexes_like(ic.open(ic.compress(array, axes=axes)), array)


@pytest.fixture(scope="module")
def digits():
    return np.random.default_rng(0).integers(0, 256, (3000, 12, 12), np.uint8)


@pytest.mark.parametrize("max_memory", [None, "3MB"])
def test_one_frame_multiplies_one_row(monkeypatch, digits, max_memory):
    result = ic.approximate(digits, "pca", layout="images", rank=5, max_memory=max_memory)
    expected_frames = result.pixels
    frame_counts = []
    reconstruct_stack = decoder.reconstruct_stack

    def record_frame_count(stack, layout):
        frame_counts.append(stack.spec.frame_count)
        return reconstruct_stack(stack, layout)

    monkeypatch.setattr(decoder, "reconstruct_stack", record_frame_count)

    np.testing.assert_array_equal(ic.open(result.data)[2500], expected_frames[2500])
    np.testing.assert_array_equal(ic.decompress(result.data, frames=slice(7, 8)), expected_frames[7:8])
    assert frame_counts == [1, 1]


@pytest.mark.parametrize(
    ("method", "options"),
    [("svd", {}), ("pca", {"max_memory": "3MB"}), ("pca", {"standardize": True}), ("nmf", {}), ("vq", {})],
    ids=str,
)
def test_factors_reconstruct_the_file(digits, method, options):
    result = ic.approximate(digits - np.float32(50), method, layout="images", rank=5, factors=True, **options)

    (factors,) = ic.open(result.data).factors

    np.testing.assert_allclose(factors.reconstruct().clip(-50, 205).reshape(digits.shape), result.pixels, atol=1e-3)
    if method in ("svd", "pca"):
        np.testing.assert_allclose(factors.s, result.factors[0].s, rtol=1e-2)


def test_dask_and_pickle_accept_the_array(tmp_path, digits):
    (tmp_path / "digits.lrk").write_bytes(ic.approximate(digits, "svd", layout="images", rank=5).data)
    array = pickle.loads(pickle.dumps(ic.open(tmp_path / "digits.lrk")))

    assert dask.array.from_array(array, chunks=(500, 12, 12)).sum().compute() == np.asarray(array).sum()
    assert array.info.ranks == [5]
    assert ic.open(ic.compress(digits[0])).factors == ()
    with pytest.raises(IndexError):
        array[3000]
