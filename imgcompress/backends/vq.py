"""Vector quantization: k-means clustering as a factorization with a one-hot left factor."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from imgcompress.backends.factors import Factors, cast_factors, validate_matrix
from imgcompress.backends.kmeans import Clustering, refine_centers
from imgcompress.backends.kmeans_init import initialize_centers
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.parameters import BackendOptions, parse_backend_options, parse_rank
from imgcompress.options.methods import DEFAULT_RANK
from imgcompress.options.target import Rank
from imgcompress.utils.parallel import limit_threads

_MAX_INITIALIZATION_COUNT = 3
_SAMPLE_TOLERANCE = 2e-4
_MIN_FULL_MATRIX_TOLERANCE = 1.5e-3
_TOLERANCE_COST_DIVISOR = 1e11  # The tolerance is at least the number of distances per iteration divided by this.


def vq(matrix: ArrayLike, rank: int | None = None, *, seed: int = 0) -> Factors:
    """Approximate every row of `matrix` by one of `rank` prototypes, which k-means computes.

    Parameters
    ----------
    matrix : array-like of shape (row_count, column_count)
        Finite real values. Rows are samples.
    rank : int, optional
        Number of prototypes, clipped to `row_count`. The default is 32.
    seed : int, default 0
        Seed of the row sampling and of the k-means++ initialization.

    Returns
    -------
    Factors
        ``right[codes]`` approximates `matrix`: the rows of `right` are the prototypes, and `codes` contains the
        prototype index of every row. The dtype of `right` is float32 for float32 and for inputs of up to 16 bits, and
        otherwise float64.

    Raises
    ------
    UsageError
        If an option is invalid.
    InputError
        If `matrix` is not a non-empty 2-D array of finite real values.

    Examples
    --------
    >>> vq([[0, 0], [9, 9], [0, 2], [9, 7]], rank=2).codes
    array([0, 1, 0, 1], dtype=int32)
    """
    options = parse_backend_options(seed=seed)
    requested_rank = DEFAULT_RANK if rank is None else parse_rank("vq", rank)
    with limit_threads():  # The run time is mainly outside BLAS, so threads over blocks are faster than BLAS threads.
        values = validate_matrix(matrix)
        [factors] = factorize_matrix(ScaledMatrix(values), [requested_rank], options)
    return cast_factors(factors, values.dtype)


def factorize_matrix(matrix: ScaledMatrix, ranks: Sequence[Rank], options: BackendOptions) -> list[Factors]:
    """Compute the factors for all `ranks`, which must be integers."""
    return [_fit_factors(matrix, min(int(rank), matrix.row_count), options.seed) for rank in ranks]


def count_stored_values(shape: tuple[int, ...], rank: int) -> int:
    """Return the number of values in the labels and the prototypes."""
    row_count, column_count = shape
    return row_count + rank * column_count


def export_factors(factors: Factors) -> dict[str, np.ndarray]:
    """Return the labels, and the prototypes as H."""
    return {"labels": factors.codes, "H": factors.right}


def _fit_factors(matrix: ScaledMatrix, rank: int, seed: int) -> Factors:
    values = matrix.block_matrix.to_array()
    if rank == matrix.row_count:
        prototypes = values.astype(matrix.float_dtype)
        return matrix.build_factors(np.arange(rank), prototypes, squared_error=0)
    origin = matrix.mean.astype(matrix.float_dtype)
    clustering = _cluster_rows(values, origin, rank, np.random.default_rng(seed))
    # Prototypes are sorted by brightness, so that neighboring rows have similar labels, which compress better.
    brightness_order = np.argsort(clustering.centers.sum(axis=1), kind="stable")
    prototypes = (clustering.centers[brightness_order] + origin).astype(matrix.float_dtype)
    label_mapping = np.argsort(brightness_order).astype(np.int32)
    factors = matrix.build_factors(label_mapping[clustering.labels], prototypes)
    return replace(factors, iterations=clustering.iteration_count)


def _cluster_rows(rows: np.ndarray, origin: np.ndarray, cluster_count: int, rng: "np.random.Generator") -> Clustering:
    """Cluster a sample of `rows`, and refine the lowest-inertia result on all rows, relative to `origin`."""
    training_row_count = max(min(300 * cluster_count, 80_000), 8000, 12 * cluster_count)
    initialization_row_count = max(min(40 * cluster_count, 8000 + 8 * cluster_count), 4000)
    training_rows = _sample_rows(rows, training_row_count, rng)

    def cluster_training_rows() -> Clustering:
        centered_rows = _sample_rows(rows, initialization_row_count, rng) - origin
        centers = initialize_centers(centered_rows, cluster_count, rng)
        del centered_rows
        return refine_centers(training_rows, origin, centers, _SAMPLE_TOLERANCE)

    # If the sample is a small fraction of the rows, additional initializations have a negligible cost.
    extra_initialization_count = len(rows) // (10 * len(training_rows))
    initialization_count = min(1 + extra_initialization_count, _MAX_INITIALIZATION_COUNT)
    sample_clusterings = [cluster_training_rows() for _ in range(initialization_count)]
    best_clustering = min(sample_clusterings, key=attrgetter("inertia"))
    if len(training_rows) == len(rows):
        return best_clustering
    # `tolerance` grows with the cost of an iteration, so that large inputs stop after fewer iterations.
    tolerance = max(_MIN_FULL_MATRIX_TOLERANCE, len(rows) * cluster_count / _TOLERANCE_COST_DIVISOR)
    clustering = refine_centers(rows, origin, best_clustering.centers, tolerance)
    return clustering._replace(iteration_count=best_clustering.iteration_count + clustering.iteration_count)


def _sample_rows(rows: np.ndarray, sample_count: int, rng: "np.random.Generator") -> np.ndarray:
    """Return a stratified sample of `sample_count` rows, or all rows if the sample would exceed half of them."""
    if 2 * sample_count > len(rows):
        return rows
    # One row per stratum covers an image more evenly than independent draws.
    stratum_length = len(rows) / sample_count
    stratum_positions = np.arange(sample_count) + rng.random(sample_count)
    row_positions = stratum_positions * stratum_length
    return rows[row_positions.astype(np.intp)]
