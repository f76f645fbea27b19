"""`BatchSvdSolver` agrees with LAPACK and with the solver of a single matrix."""

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.backends.batch_solver import BatchSvdSolver
from imgcompress.options.target import EnergyFraction

SHAPES = [(12, 12), (9, 20), (20, 9), (1, 6), (6, 1)]


def create_batch(shape):
    """Create matrices of rank 0 to 7, of full rank, and with a dominant offset."""
    rng = np.random.default_rng(0)
    row_count, column_count = shape
    matrices = [rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, column_count)) for rank in range(8)]
    return np.array([*matrices, rng.random(shape), 1e6 + rng.random(shape), np.full(shape, 0.1)])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("is_centered", [False, True])
@pytest.mark.parametrize("rank", [1, 4, 50])
def test_factors_match_lapack(shape, is_centered, rank):
    matrices = create_batch(shape)

    factorizations = BatchSvdSolver(matrices, is_centered=is_centered).solve(rank)

    for matrix, factors in zip(matrices, factorizations, strict=True):
        deviations = matrix - matrix.mean(axis=0)
        singular_values = np.linalg.svd(deviations if is_centered else matrix, compute_uv=False)
        optimal_rmse = np.linalg.norm(singular_values[rank:]) / np.sqrt(matrix.size)
        np.testing.assert_allclose(factors.s, singular_values[:rank], rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(factors.right @ factors.right.T, np.eye(factors.rank), atol=1e-6)
        assert np.sqrt(np.mean((matrix - factors.reconstruct()) ** 2)) == pytest.approx(optimal_rmse, abs=1e-8)
        assert factors.rmse == pytest.approx(optimal_rmse, abs=1e-8)
        assert factors.centered_rms == pytest.approx(deviations.std(), abs=1e-8)
        assert factors.rms == pytest.approx(np.sqrt(np.mean(matrix**2)))


@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
@pytest.mark.parametrize(
    ("method", "target", "rank"),
    [("svd", "variance", 0.9), ("svd", "energy", EnergyFraction(0.9)), ("pca", "variance", 0.9), ("pca", "rank", 3)],
)
def test_ranks_and_signs_match_single_matrix(shape, method, target, rank):
    matrices = np.random.default_rng(0).integers(0, 256, (10, *shape), np.uint8)

    factorizations = BatchSvdSolver(matrices, is_centered=method == "pca").solve(rank)

    for matrix, factors in zip(matrices, factorizations, strict=True):
        expected_factors = getattr(ic, method)(matrix.astype(float), **{target: rank})
        np.testing.assert_allclose(factors.left, expected_factors.left, atol=1e-7)
        np.testing.assert_allclose(factors.right, expected_factors.right, atol=1e-9)


def test_threshold_selects_one_rank_per_matrix():
    matrices = np.array([np.diag([5, 4, 3]), np.diag([5, 1, 0]), np.diag([1, 0, 0])])

    factorizations = BatchSvdSolver(matrices, is_centered=False).solve_above_threshold(4)

    assert [factors.rank for factors in factorizations] == [3, 1, 1]
