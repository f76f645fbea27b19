"""Accuracy of the truncated SVD solver, through `svd` and `pca`."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import imgcompress as ic
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.parameters import BackendOptions
from imgcompress.backends.registry import BACKENDS
from imgcompress.utils.parallel import limit_threads

MAX_ERROR_RATIO = 1.0023  # The ratio to the optimal squared error that corresponds to 0.01 dB.


def compute_squared_error(matrix, factors):
    return np.sum((matrix.astype(float) - factors.reconstruct()) ** 2)


def compute_exact_energies(matrix, method):
    """Compute the squared singular values with LAPACK in float64, after centering if `method` is "pca"."""
    values = matrix.astype(float)
    if method == "pca":
        values -= values.mean(axis=0)
    return np.linalg.svd(values, compute_uv=False) ** 2


def make_samples_with_covariance(covariance, row_count=400):
    """Create rows whose sample covariance is exactly `covariance`, and whose mean is 7."""
    noise = np.random.default_rng(0).normal(size=(row_count, len(covariance)))
    centered_noise = noise - noise.mean(axis=0)
    whitened_noise = np.linalg.qr(centered_noise).Q * np.sqrt(row_count - 1)
    return whitened_noise @ np.linalg.cholesky(covariance).T + 7


def test_svd_matches_textbook_example():
    factors = ic.svd([[3, 2, 2], [2, 3, -2]], rank=2)

    np.testing.assert_allclose(factors.singular_values, [5, 3])
    np.testing.assert_allclose(factors.right[0], [0.5**0.5, 0.5**0.5, 0], atol=1e-12)
    assert factors.mean is None


@pytest.mark.parametrize("shape", [(50, 70), (70, 50), (4, 9)])
def test_svd_without_target_returns_all_components(shape):
    matrix = np.random.default_rng(0).normal(size=shape)

    factors = ic.svd(matrix)

    assert factors.rank == min(shape)
    np.testing.assert_allclose(factors.singular_values, np.linalg.svd(matrix, compute_uv=False))
    np.testing.assert_allclose(factors.reconstruct(), matrix, atol=1e-10)


def test_pca_without_target_explains_95_percent(camera):
    assert ic.pca(camera).rank == ic.pca(camera, variance=0.95).rank


def test_pca_recovers_eigenvectors_of_covariance():
    matrix = make_samples_with_covariance(np.array([[2, 1], [1, 2]]))
    factors = ic.pca(matrix, rank=2)

    np.testing.assert_allclose(factors.singular_values**2 / 399, [3, 1])
    np.testing.assert_allclose(factors.right * 2**0.5, [[1, 1], [1, -1]])
    np.testing.assert_allclose(factors.mean, [7, 7])


def test_pca_explained_variance_matches_covariance():
    matrix = make_samples_with_covariance(np.diag([1000, 10, 1, 0.1]))

    assert ic.pca(matrix, rank=1).explained == pytest.approx(1000 / 1011.1)


@pytest.mark.parametrize(("variance", "expected_rank"), [(0.95, 1), ("99%", 2), (0.9995, 3), (1, 4)])
def test_variance_selects_smallest_sufficient_rank(variance, expected_rank):
    matrix = make_samples_with_covariance(np.diag([1000, 10, 1, 0.1]))

    assert ic.pca(matrix, variance=variance).rank == expected_rank


@pytest.mark.parametrize("rank", [1, 5, 40])
def test_spectral_norm_of_error_equals_next_singular_value(camera, rank):
    factors = ic.svd(camera.astype(float), rank=rank)
    residuals = camera - factors.reconstruct()
    singular_values = np.linalg.svd(camera, compute_uv=False)

    assert np.linalg.norm(residuals, 2) == pytest.approx(singular_values[rank], rel=1e-5)


@pytest.mark.parametrize("method", ["svd", "pca"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_error_on_photos_is_within_hundredth_of_decibel_of_optimum(photo, camera, method, dtype):
    for plane in (photo[..., 1], photo[..., 2].T, camera):
        energies = compute_exact_energies(plane, method)
        for rank in (1, 2, 5, 20, 50, 100, 200):
            optimal_error = energies[rank:].sum()

            factors = getattr(ic, method)(plane.astype(dtype), rank=rank)

            error_ratio = compute_squared_error(plane, factors) / optimal_error
            assert 10 * np.log10(error_ratio) < 0.01
            assert factors.rmse**2 * plane.size == pytest.approx(optimal_error, rel=0.005)
            np.testing.assert_allclose(factors.right @ factors.right.T, np.eye(rank), atol=2e-3)


def test_rank_list_matches_separate_factorizations(camera):
    factorize = BACKENDS["svd"].factorize

    for factors in factorize(ScaledMatrix(camera), [50, 1, 200, 5], BackendOptions()):
        [expected_factors] = factorize(ScaledMatrix(camera), [factors.rank], BackendOptions())
        np.testing.assert_array_equal(factors.left, expected_factors.left)
        np.testing.assert_array_equal(factors.right, expected_factors.right)


@pytest.mark.parametrize("seed", range(12))
def test_error_is_near_optimum_for_degenerate_spectra(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.integers(200, 700, 2)
    true_rank = int(rng.integers(1, 60))
    low_rank_matrix = rng.normal(size=(row_count, true_rank)) @ rng.normal(size=(true_rank, column_count))
    white_noise = rng.normal(size=(row_count, column_count))
    block_diagonal_matrix = np.kron(np.eye(40), rng.random((12, 15)))  # Every singular value has multiplicity 40.
    rank_one_matrix = rng.random((row_count, 1)) * rng.random(column_count)
    offset_matrix = 1e4 + rank_one_matrix + 0.01 * rng.random((row_count, column_count))
    matrices = [low_rank_matrix, white_noise, block_diagonal_matrix, offset_matrix]
    matrix = matrices[seed % len(matrices)].astype(np.float32)
    energies = compute_exact_energies(matrix, "svd")

    for rank in (3, 30, 45):
        squared_error = compute_squared_error(matrix, ic.svd(matrix, rank=rank))
        assert squared_error <= MAX_ERROR_RATIO * energies[rank:].sum() + 1e-12 * energies.sum()


@pytest.mark.parametrize("seed", range(16))
def test_error_is_near_optimum_for_cluster_of_about_block_size(seed):
    # Lanczos stagnates temporarily before it separates a cluster or finds the last copy of a singular value.
    rng = np.random.default_rng(seed)
    cluster_size = int(rng.integers(5, 65))
    cluster_width = (0, 0.002, 0.03, 0.3)[seed % 4]
    cluster_values = 1 + cluster_width * rng.random(cluster_size)
    tail_values = 0.3 / np.sqrt(np.arange(cluster_size, 400))
    singular_values = np.sort(np.append(cluster_values, tail_values))[::-1]
    left_vectors = np.linalg.qr(rng.normal(size=(500, 400))).Q
    right_vectors = np.linalg.qr(rng.normal(size=(400, 400))).Q
    matrix = ((left_vectors * singular_values) @ right_vectors.T).astype(np.float32)

    for rank in (3, 5, 8, 12, 20, 30):
        squared_error = compute_squared_error(matrix, ic.svd(matrix, rank=rank, seed=seed))
        assert squared_error <= MAX_ERROR_RATIO * np.sum(singular_values[rank:] ** 2)


@pytest.mark.parametrize("seed", range(30))
def test_error_is_near_optimum_for_few_distinct_rows_and_columns(seed):
    # The rounding errors of such a matrix lie in the span of the current basis, so they cannot extend it.
    rng = np.random.default_rng(seed)
    distinct_row_count, distinct_column_count = rng.integers(2, 45, 2)
    distinct_values = rng.integers(0, 256, (distinct_row_count, distinct_column_count), np.uint8)
    row_indices = rng.integers(0, distinct_values.shape[0], 300)
    column_indices = rng.integers(0, distinct_values.shape[1], 300)
    repeated_indices = np.ix_(row_indices, column_indices)
    matrix = np.pad(distinct_values, 130) if seed % 2 == 1 else distinct_values[repeated_indices]
    energies = compute_exact_energies(matrix, "pca")

    for rank in (5, 30):
        squared_error = compute_squared_error(matrix, ic.pca(matrix, rank=rank))
        assert squared_error <= MAX_ERROR_RATIO * energies[rank:].sum() + 1e-3


@pytest.mark.parametrize("method", ["svd", "pca"])
@pytest.mark.parametrize("noise_level", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("offset", [0, 7, 1000])
def test_metrics_are_accurate_for_small_residual(method, noise_level, offset):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 400))
    noise = noise_level * rng.normal(size=signal.shape)
    matrix = (signal + noise + offset).astype(np.float32)
    residual_energy = compute_exact_energies(matrix, method)[4:].sum()
    expected_rmse = np.sqrt(residual_energy / matrix.size)
    column_variances = matrix.astype(float).var(axis=0)
    expected_centered_rms = np.sqrt(column_variances.mean())

    factors = getattr(ic, method)(matrix, rank=4)

    assert factors.rmse == pytest.approx(expected_rmse, rel=0.01, abs=1e-7)
    assert factors.centered_rms == pytest.approx(expected_centered_rms, rel=1e-5)


@pytest.mark.parametrize("method", ["svd", "pca", "nmf"])
def test_factors_are_independent_of_thread_count(camera, method):
    matrix = np.kron(camera, np.ones((3, 3), np.float32))
    factorize = getattr(ic, method)

    with limit_threads(1):
        serial_factors = factorize(matrix, rank=4)
    with limit_threads(3):
        parallel_factors = factorize(matrix, rank=4)
    with threadpool_limits(2):  # Outside `limit_threads`, svd and pca use the threads of BLAS.
        parallel_blas_factors = factorize(matrix, rank=4)

    np.testing.assert_array_equal(parallel_factors.reconstruct(), serial_factors.reconstruct())
    assert parallel_blas_factors.rmse == pytest.approx(serial_factors.rmse, rel=1e-4)


@pytest.mark.parametrize("scale", [1e-200, 1e-25, 1e25, 1e200])
def test_pca_is_scale_equivariant(small_photo, scale):
    matrix = small_photo[..., 0].astype(float)
    expected_factors = ic.pca(matrix, rank=4)

    scaled_factors = ic.pca(matrix * scale, rank=4)

    np.testing.assert_allclose(scaled_factors.reconstruct() / scale, expected_factors.reconstruct(), atol=1e-6)
    np.testing.assert_allclose(scaled_factors.singular_values / scale, expected_factors.singular_values)
