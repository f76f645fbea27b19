"""Behavior that all backends have in common, and validation of their arguments."""

import subprocess
import sys

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.backends.registry import BACKENDS
from imgcompress.options.methods import METHODS

parametrize_methods = pytest.mark.parametrize("method", METHODS)


def factorize_matrix(method, matrix, *arguments, **options):
    return getattr(ic, method)(matrix, *arguments, **options)


@pytest.fixture
def plane(small_photo):
    """A uint8 matrix of shape (61, 83)."""
    return small_photo[..., 0]


def test_every_method_has_backend():
    assert BACKENDS.keys() == METHODS.keys()


@parametrize_methods
def test_only_truncatable_backends_have_solver(method):
    assert (BACKENDS[method].create_solver is not None) == METHODS[method].is_truncatable


@parametrize_methods
def test_factor_attributes_are_consistent(plane, method):
    matrix = plane.astype(np.float32)

    factors = factorize_matrix(method, matrix, rank=6)

    assert factors.rank == 6
    assert factors.left.shape == (61, 6)
    assert factors.right.shape == (6, 83)
    assert (factors.mean is not None) == (method == "pca")
    column_means = 0 if factors.mean is None else factors.mean
    expected_reconstruction = factors.left @ factors.right + column_means
    np.testing.assert_allclose(factors.reconstruct(), expected_reconstruction, atol=1e-3)
    squared_error = np.sum((matrix - expected_reconstruction) ** 2)
    total_variance = np.sum((matrix - matrix.mean(axis=0)) ** 2)
    assert factors.explained == pytest.approx(1 - squared_error / total_variance, abs=1e-4)


@parametrize_methods
def test_input_is_not_modified(plane, method):
    matrix = plane.astype(np.float32)

    factorize_matrix(method, matrix, rank=6)

    np.testing.assert_array_equal(matrix, plane)


@parametrize_methods
@pytest.mark.parametrize(
    ("input_dtype", "expected_dtype"),
    [(np.uint16, np.float32), (np.float32, np.float32), (np.int32, np.float64), (np.float64, np.float64)],
)
def test_result_dtype_follows_input_dtype(plane, method, input_dtype, expected_dtype):
    factors = factorize_matrix(method, plane.astype(input_dtype), rank=6)

    assert factors.left.dtype == expected_dtype
    assert factors.right.dtype == expected_dtype


@parametrize_methods
def test_result_is_deterministic(camera, method):
    first_factors = factorize_matrix(method, camera, rank=8)
    second_factors = factorize_matrix(method, camera, rank=8)

    np.testing.assert_array_equal(first_factors.left, second_factors.left)
    np.testing.assert_array_equal(first_factors.right, second_factors.right)


@parametrize_methods
def test_rank_above_maximum_is_clipped_and_exact(plane, method):
    factors = factorize_matrix(method, plane, rank=500)

    assert factors.rank == 61
    np.testing.assert_allclose(factors.reconstruct(), plane, atol=1e-3)


@pytest.mark.parametrize("method", ["nmf", "vq"])
def test_default_rank_is_32(plane, method):
    assert factorize_matrix(method, plane).rank == 32


@parametrize_methods
@pytest.mark.parametrize("rank", ["5", 5.0, np.int64(5), np.array(5), [5]], ids=repr)
def test_rank_accepts_text_and_numpy_values(plane, method, rank):
    assert factorize_matrix(method, plane, rank).rank == 5


def test_options_accept_text_uppercase_and_none(plane):
    factors = ic.nmf(plane, 3, loss="KL", max_iter="2", tol=None, seed=None)

    assert factors.loss == "kl"
    assert factors.iterations == 2
    assert ic.pca(plane, "AUTO").rank == ic.pca(plane, "auto").rank


@pytest.mark.parametrize(
    ("method", "options", "expected_message"),
    [
        ("svd", {"rank": 0}, "rank must be an integer of at least 1, not 0"),
        ("svd", {"rank": 2.5}, "rank must be an integer of at least 1, not 2.5"),
        ("svd", {"rank": "mle"}, "rank mle is for pca, not svd"),
        ("svd", {"rank": [2, 3]}, "requires one rank or a variance"),
        ("svd", {"rank": "1,000"}, "rank 1,000 is ambiguous"),
        ("pca", {"rank": 2, "variance": 0.9}, "one target"),
        ("pca", {"variance": 95}, "variance must be above 0 and at most 1"),
        ("nmf", {"loss": "l1"}, "loss must be one of frobenius, kl"),
        ("nmf", {"max_iter": -1}, "max_iter must be an integer of at least 0"),
        ("nmf", {"tol": -1}, "tol must be at least 0"),
        ("vq", {"rank": "auto"}, "rank auto is for svd and pca, not vq"),
        ("vq", {"seed": -1}, "seed must be an integer of at least 0"),
    ],
)
def test_invalid_option_raises_usage_error(plane, method, options, expected_message):
    with pytest.raises(ic.UsageError, match=expected_message):
        factorize_matrix(method, plane, **options)


@parametrize_methods
@pytest.mark.parametrize(
    ("matrix", "expected_message"),
    [
        pytest.param(np.zeros((4, 4, 3)), "approximate", id="three-dimensional"),
        pytest.param(np.zeros((0, 3)), "real numbers", id="empty"),
        pytest.param([[1, np.nan]], "NaN", id="nan"),
        pytest.param([[1, np.inf], [0, 0]], "infinity", id="infinite"),
        pytest.param([[1j]], "real numbers", id="complex"),
        pytest.param([[1, 2], [3]], "differ in length", id="ragged"),
    ],
)
def test_invalid_matrix_raises_input_error(method, matrix, expected_message):
    with pytest.raises(ic.InputError, match=expected_message):
        factorize_matrix(method, matrix, rank=1)


def test_svd_imports_no_image_or_codec_modules():
    script = "import sys; import imgcompress as ic; ic.svd([[1, 2], [3, 4]], 2); print(*sys.modules)"

    process = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)

    module_names = [name for name in process.stdout.split() if name.startswith("imgcompress")]
    subpackages = {name.split(".")[1] for name in module_names if "." in name}
    assert subpackages == {"backends", "exceptions", "options", "utils"}
    assert len(module_names) <= 20
