"""Accuracy and convergence of NMF."""

import numpy as np
import pytest
from scipy.special import kl_div
from sklearn.decomposition import NMF

import imgcompress as ic

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_sparse_matrix(seed, density):
    rng = np.random.default_rng(seed)
    values = rng.random((40, 50))
    is_nonzero = rng.random(values.shape) < density
    return np.where(is_nonzero, values, 0)


def compute_objective(matrix, approximation, loss):
    if loss == "kl":
        return kl_div(matrix, approximation).sum()
    return np.sum((matrix - approximation) ** 2)


def test_negative_value_raises_input_error():
    with pytest.raises(ic.InputError, match="without negative values, but the minimum is -1"):
        ic.nmf([[1, -1], [2, 3]], rank=1)


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
@pytest.mark.parametrize(
    "sparse_matrix",
    [None, make_sparse_matrix(1, 0.3), make_sparse_matrix(2, 0.6), make_sparse_matrix(3, 0.9)],
    ids=["photo", "density-0.3", "density-0.6", "density-0.9"],
)
def test_iterations_reduce_objective_with_non_negative_factors(camera, loss, sparse_matrix):
    matrix = camera[::2, ::2].astype(float) if sparse_matrix is None else sparse_matrix

    objectives_by_max_iter = {}
    for max_iter in (0, 1, 2, 60):
        factors = ic.nmf(matrix, rank=5, loss=loss, max_iter=max_iter, tol=0)
        assert factors.left.min() >= 0
        assert factors.right.min() >= 0
        objectives_by_max_iter[max_iter] = compute_objective(matrix, factors.reconstruct(), loss)

    assert objectives_by_max_iter[1] < objectives_by_max_iter[0]
    assert objectives_by_max_iter[2] < objectives_by_max_iter[0]
    assert objectives_by_max_iter[60] < objectives_by_max_iter[2]


@pytest.mark.parametrize("rank", [5, 20, 50])
def test_frobenius_error_does_not_exceed_200_scikit_learn_updates(photo, rank):
    plane = photo[..., 1].astype(np.float32)
    reference_nmf = NMF(rank, solver="mu", max_iter=200, tol=0, random_state=0).fit(plane)

    factors = ic.nmf(plane, rank=rank)

    assert factors.converged
    assert np.linalg.norm(plane - factors.reconstruct()) <= reference_nmf.reconstruction_err_


def test_kl_divergence_does_not_exceed_200_scikit_learn_updates(camera):
    plane = camera[::2, ::2].astype(float)
    reference_nmf = NMF(10, solver="mu", beta_loss="kullback-leibler", max_iter=200, tol=0, random_state=0)
    reference_left = reference_nmf.fit_transform(plane)
    reference_divergence = compute_objective(plane, reference_left @ reference_nmf.components_, "kl")

    factors = ic.nmf(plane, rank=10, loss="kl")

    assert compute_objective(plane, factors.reconstruct(), "kl") <= reference_divergence


def test_factors_report_reaching_max_iter(small_photo):
    factors = ic.nmf(small_photo[..., 0], rank=5, max_iter=2)

    assert factors.converged is False
    assert factors.iterations == 2


def test_approximate_reports_reaching_max_iter(small_photo):
    result = ic.approximate(small_photo, "nmf", rank=5, max_iter=2)

    assert "not converged after 2 iterations" in result.notes[0]


def test_error_is_near_svd_error_with_large_constant_offset(camera):
    matrix = camera[100:356, 100:356].astype(np.float32) + 3000

    assert ic.nmf(matrix, rank=10).rmse < 1.2 * ic.svd(matrix, rank=10).rmse
