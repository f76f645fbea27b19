"""Matrices in files and on a cluster have the same factors as matrices in memory, and are never loaded completely."""

import os
import signal
import threading
import tracemalloc
from collections import Counter
from functools import partial

import dask.array
import h5py
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, get_task_stream
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import imgcompress as ic
from imgcompress.backends import block_matrix

SHAPES = [(3000, 90), (90, 3000), (900, 700)]
CALLS = {
    "svd": lambda matrix: ic.svd(matrix, 6),
    "pca": lambda matrix: ic.pca(matrix, variance=0.9),
    "standardized": lambda matrix: ic.pca(matrix, 6, standardize=True),
    "nmf": lambda matrix: ic.nmf(matrix, 6, max_iter=12),
    "kl": lambda matrix: ic.nmf(matrix, 3, loss="kl", max_iter=5),
}


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(block_matrix, "BLOCK_SIZE", 60_000)
    monkeypatch.setattr(block_matrix, "_MIN_BLOCK_COLUMN_COUNT", 1)


@pytest.fixture(scope="module")
def client():
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster:
        yield Client(cluster, set_as_default=False)


def create_matrix(shape, dtype=np.float64):
    rng = np.random.default_rng(0)
    left = rng.random((shape[0], 12)) ** 4 * 0.8 ** np.arange(12)
    return (60 * left @ rng.random((12, shape[1])) ** 2 + rng.random(shape)).astype(dtype)


def assert_same_factors(factors, expected_factors, tolerance=1e-7):
    assert factors.rank == expected_factors.rank
    assert factors.rmse == pytest.approx(expected_factors.rmse, rel=tolerance)
    assert factors.explained == pytest.approx(expected_factors.explained, rel=tolerance)
    for name in ("left", "right"):
        expected_factor = getattr(expected_factors, name)
        np.testing.assert_allclose(getattr(factors, name), expected_factor, atol=tolerance * abs(expected_factor).max())


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_memory_mapped_matrix_has_the_in_memory_factors(tmp_path, call, shape):
    matrix = create_matrix(shape)
    np.save(tmp_path / "matrix.npy", matrix)
    assert_same_factors(call(np.load(tmp_path / "matrix.npy", mmap_mode="r")), call(matrix))


@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
@pytest.mark.parametrize("dtype", ["u1", ">f4"])
@pytest.mark.parametrize("convert", [zarr.array, dask.array.from_array], ids=["zarr", "dask"])
def test_chunked_matrix_has_the_singular_values_of_numpy(convert, dtype, shape):
    matrix = create_matrix(shape, dtype)
    expected_values = np.linalg.svd(matrix.astype(float), compute_uv=False)[:5]
    np.testing.assert_allclose(ic.svd(convert(matrix, chunks=(32, 50)), 5).s, expected_values, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
@pytest.mark.parametrize("chunk_shape", [None, (32, 50)], ids=["contiguous", "chunked"])
def test_hdf5_dataset_has_the_singular_values_of_numpy(tmp_path, chunk_shape, shape):
    matrix = create_matrix(shape, ">f4")
    expected_values = np.linalg.svd(matrix.astype(float), compute_uv=False)[:5]
    with h5py.File(tmp_path / "matrix.h5", "w") as file:
        dataset = file.create_dataset("matrix", data=matrix, chunks=chunk_shape)
        np.testing.assert_allclose(ic.svd(dataset, 5).s, expected_values, rtol=1e-4)
        np.testing.assert_allclose(ic.nmf(dataset, 2).rmse, ic.nmf(matrix, 2).rmse, rtol=1e-2)


@pytest.mark.parametrize("shape", [(60_000, 200), (200, 60_000)], ids=str)
@pytest.mark.parametrize("method", [ic.pca, partial(ic.nmf, max_iter=4)], ids=["pca", "nmf"])
def test_stored_matrix_is_not_loaded(tmp_path, method, shape):
    matrix = create_matrix(shape, np.float32)
    np.save(tmp_path / "matrix.npy", matrix)
    tracemalloc.start()
    try:
        method(np.load(tmp_path / "matrix.npy", mmap_mode="r"), 3)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < matrix.nbytes / 3


@pytest.mark.parametrize("magnitude", [1e-200, 1e200])
def test_stored_matrix_of_extreme_magnitude_is_scaled(magnitude):
    matrix = create_matrix(SHAPES[0])
    factors = ic.pca(zarr.array(matrix * magnitude, chunks=(100, 90)), 3)
    np.testing.assert_allclose(factors.s / magnitude, ic.pca(matrix, 3).s)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.zeros((4, 4, 4)), "2 dimensions"),
        (np.zeros((4, 4), complex), "real numbers"),
        (np.pad(np.full((1, 1), np.nan), ((2000, 0), (90, 0))), "NaN"),
    ],
)
def test_invalid_stored_matrix_is_rejected(matrix, message):
    with pytest.raises(ic.InputError, match=message):
        ic.svd(dask.array.from_array(matrix, chunks=100), 2)


def test_standardized_pca_matches_scikit_learn():
    matrix = create_matrix((400, 10)) * 10.0 ** np.arange(-5, 5)
    matrix[:, 4] = 7
    standardized_matrix = StandardScaler().fit_transform(matrix)
    expected_model = PCA(4).fit(standardized_matrix)

    factors = ic.pca(matrix, 4, standardize=True)

    np.testing.assert_allclose(factors.explained_variance_ratio, expected_model.explained_variance_ratio_)
    np.testing.assert_allclose(factors.transform(matrix), expected_model.transform(standardized_matrix), atol=1e-9)
    np.testing.assert_allclose(ic.pca(matrix, 10, standardize=True).reconstruct(), matrix, rtol=1e-9)


@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
@pytest.mark.parametrize("name", ["pca", "standardized", "nmf"])
def test_cluster_shares_the_work_and_returns_the_local_factors(client, monkeypatch, name, shape):
    monkeypatch.setattr("distributed.default_client", lambda: client)
    matrix = create_matrix(shape)

    with get_task_stream(client) as task_stream:
        factors = CALLS[name](dask.array.from_array(matrix, chunks=(45, 500) if shape[0] < 100 else (250, 90)))

    assert_same_factors(factors, CALLS[name](matrix))
    assert len(Counter(task["worker"] for task in task_stream.data)) == 2


def test_loss_of_a_worker_does_not_change_the_result(client, monkeypatch):
    monkeypatch.setattr("distributed.default_client", lambda: client)
    matrix = create_matrix(SHAPES[0])
    worker_id = next(iter(client.run(os.getpid).values()))
    timer = threading.Timer(0.3, os.kill, [worker_id, signal.SIGTERM])

    timer.start()
    factors = ic.nmf(dask.array.from_array(matrix, chunks=(750, 90)), 6, tol=0, max_iter=40)

    assert timer.finished.is_set()
    assert_same_factors(factors, ic.nmf(matrix, 6, tol=0, max_iter=40))
