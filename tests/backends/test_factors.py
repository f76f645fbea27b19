"""Reconstruction from factors, and projection of new rows onto them."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from sklearn.decomposition import PCA, TruncatedSVD, non_negative_factorization

import imgcompress as ic
from imgcompress.options.methods import METHODS

parametrize_methods = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def training_rows(camera):
    """A matrix of shape (64, 128)."""
    return camera[::8, ::4].astype(float)


@pytest.fixture(scope="module")
def new_rows(camera):
    """A matrix of shape (64, 128), with the image rows halfway between the training rows."""
    return camera[4::8, ::4].astype(float)


@pytest.mark.parametrize(
    ("method", "reference_estimator"), [("svd", TruncatedSVD(9, algorithm="arpack")), ("pca", PCA(9))]
)
def test_transform_matches_scikit_learn(training_rows, new_rows, method, reference_estimator):
    expected_left = reference_estimator.fit(training_rows).transform(new_rows)

    factors = getattr(ic, method)(training_rows, 9)

    np.testing.assert_allclose(factors.transform(new_rows), expected_left, atol=1e-6)
    np.testing.assert_allclose(
        factors.inverse_transform(expected_left), reference_estimator.inverse_transform(expected_left), atol=1e-6
    )
    np.testing.assert_allclose(
        factors.explained_variance_ratio, reference_estimator.explained_variance_ratio_, atol=1e-9
    )


@pytest.mark.parametrize("method", ["svd", "pca"])
def test_truncated_reconstruction_matches_lower_rank_factorization(training_rows, method):
    factorize = getattr(ic, method)

    reconstruction = factorize(training_rows, 9).reconstruct(rank=3)

    np.testing.assert_allclose(reconstruction, factorize(training_rows, 3).reconstruct(), atol=1e-6)


@pytest.mark.parametrize("rank", [1, 9, 40, 64])
def test_nmf_transform_matches_non_negative_least_squares(training_rows, new_rows, rank):
    factors = ic.nmf(training_rows, rank)
    solutions = [nnls(factors.right.T, row) for row in new_rows]
    optimal_residual_norms = [residual_norm for _, residual_norm in solutions]

    left = factors.transform(new_rows)

    assert left.min() >= 0
    residual_norms = np.linalg.norm(factors.inverse_transform(left) - new_rows, axis=1)
    np.testing.assert_allclose(residual_norms, optimal_residual_norms, rtol=1e-6)


def test_nmf_transform_minimizes_kl_loss_of_fit(training_rows, new_rows):
    factors = ic.nmf(training_rows, 9, loss="kl")
    options = {"update_H": False, "solver": "mu", "beta_loss": "kullback-leibler", "max_iter": 5000, "tol": 1e-7}
    reference_left, _, _ = non_negative_factorization(new_rows, H=factors.right, n_components=9, **options)
    reference_divergence = kl_div(new_rows, reference_left @ factors.right).sum()

    left = factors.transform(new_rows)
    divergence = kl_div(new_rows, left @ factors.right).sum()

    assert divergence == pytest.approx(reference_divergence, rel=5e-3)


def test_vq_transform_selects_nearest_prototype_with_large_offset(training_rows, new_rows):
    factors = ic.vq(training_rows + 1e9, 9)
    expected_labels = cdist(new_rows + 1e9, factors.right).argmin(axis=1)

    np.testing.assert_array_equal(factors.transform(new_rows + 1e9), np.eye(9)[expected_labels])


def test_vq_reconstruction_uses_requested_prototype_count(training_rows):
    factors = ic.vq(training_rows + 1e9, 9)

    assert len(np.unique(factors.reconstruct(rank=3), axis=0)) == 3
    np.testing.assert_array_equal(factors.reconstruct(rank=9), factors.reconstruct())


@parametrize_methods
def test_explained_variance_ratios_sum_to_variance_of_reconstruction(training_rows, method):
    factors = getattr(ic, method)(training_rows, 9)
    reconstruction_variance = factors.reconstruct().var(axis=0).sum()
    total_variance = training_rows.var(axis=0).sum()
    expected_sum = reconstruction_variance / total_variance

    assert factors.explained_variance_ratio.sum() == pytest.approx(expected_sum)


@parametrize_methods
def test_repr_is_shorter_than_80_characters(training_rows, method):
    factors = getattr(ic, method)(training_rows, 9)
    assert len(repr(factors)) < 80


@parametrize_methods
@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_transform_is_accurate_at_extreme_magnitudes(training_rows, method, scale):
    matrix = training_rows * scale
    factors = getattr(ic, method)(matrix, 5)

    round_trip_matrix = factors.inverse_transform(factors.transform(matrix))
    round_trip_error = np.abs(round_trip_matrix - matrix).mean()
    reconstruction_error = np.abs(factors.reconstruct() - matrix).mean()

    assert round_trip_error <= 1.05 * reconstruction_error
    assert np.isfinite(factors.explained_variance_ratio).all()


@parametrize_methods
@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        pytest.param(np.ones(128), "reshape", id="one-dimensional"),
        pytest.param(np.ones((2, 5)), "128 columns", id="column-count-mismatch"),
        pytest.param([[np.nan] * 128], "NaN", id="nan"),
    ],
)
def test_transform_of_invalid_rows_raises_input_error(training_rows, method, rows, expected_message):
    factors = getattr(ic, method)(training_rows, 3)

    with pytest.raises(ic.InputError, match=expected_message):
        factors.transform(rows)
