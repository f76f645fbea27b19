"""Principal component analysis: the truncated SVD of a matrix after subtracting its column means."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from imgcompress.backends import svd
from imgcompress.backends.block_matrix import limit_block_threads, open_matrix
from imgcompress.backends.factors import Factors, cast_factors
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.parameters import BackendOptions, parse_backend_options, parse_rank_or_fraction
from imgcompress.backends.solver import TruncatedSvdSolver
from imgcompress.options.methods import DEFAULT_VARIANCE
from imgcompress.options.target import Rank


def pca(
    matrix: ArrayLike,
    rank: int | str | None = None,
    *,
    variance: float | str | None = None,
    standardize: bool = False,
    seed: int = 0,
) -> Factors:
    """Compute the principal components of the rows of `matrix`.

    If neither `rank` nor `variance` is specified, `variance` is 0.95.

    Parameters
    ----------
    matrix : array-like of shape (row_count, column_count)
        Finite real values. Rows are samples. A memory-mapped, Zarr, HDF5 or Dask array is processed in blocks.
    rank : int, "auto" or "mle", optional
        Number of components, clipped to ``min(matrix.shape)``. "auto" applies the Gavish–Donoho threshold, and "mle"
        applies Minka's maximum likelihood estimate.
    variance : float or str, optional
        Select the smallest rank that explains this fraction of the variance, such as 0.95 or "95%".
    standardize : bool, default False
        Whether to scale every column to unit variance first, which is PCA of the correlation matrix. The standard
        deviations are `scale` of the result.
    seed : int, default 0
        Seed of the initial Lanczos block.

    Returns
    -------
    Factors
        ``left @ right + mean`` approximates `matrix`. The rows of `right` are the principal axes, and `left` contains
        the scores. The dtype is float32 for float32 and for inputs of up to 16 bits, and otherwise float64.

    Raises
    ------
    UsageError
        If an option is invalid, or if both `rank` and `variance` are specified.
    InputError
        If `matrix` is not a non-empty 2-D array of finite real values.

    Examples
    --------
    >>> factors = pca([[1, 2], [2, 4], [3, 6]], variance="99%")
    >>> factors.rank, factors.mean
    (1, array([2., 4.]))
    """
    options = parse_backend_options(seed=seed)
    requested_rank = parse_rank_or_fraction("pca", rank, variance)
    if requested_rank is None:
        requested_rank = DEFAULT_VARIANCE
    with limit_block_threads(matrix):
        values = open_matrix(matrix)
        scaled_matrix = ScaledMatrix(values)
        if standardize:
            scaled_matrix = scaled_matrix.standardize()
        [factors] = factorize_matrix(scaled_matrix, [requested_rank], options)
    return cast_factors(factors, values.dtype)


def create_solver(matrix: ScaledMatrix, seed: int) -> TruncatedSvdSolver:
    """Create a solver for the centered matrix."""
    return TruncatedSvdSolver(matrix, is_centered=True, seed=seed)


def factorize_matrix(matrix: ScaledMatrix, ranks: Sequence[Rank], options: BackendOptions) -> list[Factors]:
    """Compute the factors for all `ranks` with one solver."""
    solver = create_solver(matrix, options.seed)
    return [solver.solve(rank) for rank in ranks]


def count_stored_values(shape: tuple[int, ...], rank: int) -> int:
    """Return the number of values in the scores, the components and the mean."""
    row_count, column_count = shape
    return rank * (row_count + column_count) + column_count


def export_factors(factors: Factors) -> dict[str, np.ndarray]:
    """Return the arrays of the SVD, the mean, and the standard deviations if the columns were standardized."""
    arrays = {**svd.export_factors(factors), "mean": np.asarray(factors.mean)}
    return arrays if factors.scale is None else arrays | {"scale": factors.scale}
