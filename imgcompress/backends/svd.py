"""Truncated singular value decomposition: the optimal approximation at a fixed rank (Eckart–Young)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from imgcompress.backends.block_matrix import limit_block_threads, open_matrix
from imgcompress.backends.factors import Factors, cast_factors
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.parameters import BackendOptions, parse_backend_options, parse_rank_or_fraction
from imgcompress.backends.solver import TruncatedSvdSolver
from imgcompress.options.target import Rank


def svd(
    matrix: ArrayLike,
    rank: int | str | None = None,
    *,
    energy: float | str | None = None,
    variance: float | str | None = None,
    seed: int = 0,
) -> Factors:
    """Compute the truncated singular value decomposition of `matrix`.

    If none of `rank`, `energy` and `variance` is specified, all components are returned.

    Parameters
    ----------
    matrix : array-like of shape (row_count, column_count)
        Finite real values. Rows are samples. A memory-mapped, Zarr, HDF5 or Dask array is processed in blocks.
    rank : int or "auto", optional
        Number of components, clipped to ``min(matrix.shape)``. "auto" applies the Gavish–Donoho threshold, which
        retains the components above the level of white noise.
    energy : float or str, optional
        Select the smallest rank whose squared singular values have this fraction of Σσ², such as 0.99 or "99%".
    variance : float or str, optional
        Select the smallest rank that explains this fraction of the variance about the column means.
    seed : int, default 0
        Seed of the initial Lanczos block.

    Returns
    -------
    Factors
        ``left @ right`` approximates `matrix`. `right` has orthonormal rows, and `left` is U times `singular_values`.
        The dtype is float32 for float32 and for inputs of up to 16 bits, and otherwise float64.

    Raises
    ------
    UsageError
        If an option is invalid, or if more than one of `rank`, `energy` and `variance` is specified.
    InputError
        If `matrix` is not a non-empty 2-D array of finite real values.

    Examples
    --------
    >>> svd([[3, 2, 2], [2, 3, -2]], rank=2).singular_values
    array([5., 3.])
    >>> svd([[3, 2, 2], [2, 3, -2]], rank=1)
    <Factors of a 2 × 3 matrix: rank 1, 73.53% of the energy>
    """
    options = parse_backend_options(seed=seed)
    requested_rank = parse_rank_or_fraction("svd", rank, variance, energy)
    with limit_block_threads(matrix):
        values = open_matrix(matrix)
        [factors] = factorize_matrix(ScaledMatrix(values), [requested_rank or min(values.shape)], options)
    return cast_factors(factors, values.dtype)


def create_solver(matrix: ScaledMatrix, seed: int) -> TruncatedSvdSolver:
    """Create a solver for the uncentered matrix."""
    return TruncatedSvdSolver(matrix, is_centered=False, seed=seed)


def factorize_matrix(matrix: ScaledMatrix, ranks: Sequence[Rank], options: BackendOptions) -> list[Factors]:
    """Compute the factors for all `ranks` with one solver."""
    solver = create_solver(matrix, options.seed)
    return [solver.solve(rank) for rank in ranks]


def count_stored_values(shape: tuple[int, ...], rank: int) -> int:
    """Return the number of values in U, s and Vᵀ."""
    row_count, column_count = shape
    return rank * (row_count + column_count + 1)


def export_factors(factors: Factors) -> dict[str, np.ndarray]:
    """Return U, s and Vt. A projection onto the basis of another matrix is not an SVD, so it has scores and Vt."""
    if factors.singular_values is None:
        return {"scores": factors.left, "Vt": factors.right}
    return {"U": factors.U, "s": factors.s, "Vt": factors.Vt}
