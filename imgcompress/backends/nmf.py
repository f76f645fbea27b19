"""Non-negative matrix factorization, A ≈ WH, by Lee and Seung's multiplicative updates with extrapolation.

The iteration works on the tall orientation of A. The long factor, of shape (rank, long_side), stays with the blocks of
the matrix, and only the short factor, of shape (rank, short_side), is shared.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from imgcompress.backends import svd
from imgcompress.backends.block_matrix import open_matrix
from imgcompress.backends.factors import Factors, cast_factors
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.nmf_losses import FactorPair, FrobeniusLoss, KullbackLeiblerLoss, Loss
from imgcompress.backends.parameters import BackendOptions, parse_backend_options, parse_rank
from imgcompress.backends.products import TallMatrix, TallView, project_view
from imgcompress.backends.solver import TruncatedSvdSolver
from imgcompress.exceptions import InputError
from imgcompress.options.methods import DEFAULT_LOSS, DEFAULT_MAX_ITER, DEFAULT_RANK, DEFAULT_TOL
from imgcompress.options.target import Rank
from imgcompress.utils.blocks import Blocks
from imgcompress.utils.parallel import limit_threads

# A multiplicative update cannot change a zero, so entries have a minimum. Both are relative to `typical_entry`.
_MIN_RELATIVE_ENTRY = 1e-6
_MIN_RELATIVE_INITIAL_ENTRY = 0.5
_CONVERGENCE_WINDOW = 3  # The tolerance applies to the mean decrease of the objective over this many iterations.
# The objective is a difference from the energy, so float32 cannot resolve it below this fraction of the energy.
_MIN_FLOAT32_RELATIVE_OBJECTIVE = 1e-4


def nmf(
    matrix: ArrayLike,
    rank: int | None = None,
    *,
    loss: str = DEFAULT_LOSS,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
) -> Factors:
    """Compute a non-negative factorization of `matrix`.

    Parameters
    ----------
    matrix : array-like of shape (row_count, column_count)
        Finite non-negative values. Rows are samples. A memory-mapped, Zarr, HDF5 or Dask array is processed in
        blocks.
    rank : int, optional
        Number of components, clipped to ``min(matrix.shape)``. The default is 32.
    loss : {"frobenius", "kl"}, default "frobenius"
        The objective: the squared error, or the generalized Kullback–Leibler divergence.
    max_iter : int, default 300
        Maximum number of iterations. If it is reached before convergence, `converged` of the result is False.
    tol : float, default 0.03
        Stop when an iteration reduces the objective by less than this fraction of its estimated distance from the
        optimum.
    seed : int, default 0
        Seed of the truncated SVD that initializes the factors.

    Returns
    -------
    Factors
        ``left @ right`` approximates `matrix`, and both factors are non-negative. The dtype is float32 for float32 and
        for inputs of up to 16 bits, and otherwise float64.

    Raises
    ------
    UsageError
        If an option is invalid.
    InputError
        If `matrix` is not a non-empty 2-D array of finite non-negative values.

    Examples
    --------
    >>> nmf([[1, 2], [2, 4], [3, 6]], rank=1).reconstruct().round(3)
    array([[1., 2.],
           [2., 4.],
           [3., 6.]])
    """
    options = parse_backend_options(seed=seed, loss=loss, max_iter=max_iter, tol=tol)
    requested_rank = DEFAULT_RANK if rank is None else parse_rank("nmf", rank)
    with limit_threads():  # With a multithreaded BLAS, the stopping iteration could depend on the thread count.
        values = open_matrix(matrix, is_read_repeatedly=True)
        [factors] = factorize_matrix(ScaledMatrix(values), [requested_rank], options)
    return cast_factors(factors, values.dtype)


def factorize_matrix(matrix: ScaledMatrix, ranks: Sequence[Rank], options: BackendOptions) -> list[Factors]:
    """Compute the factors for all `ranks`, which must be integers. The initializations use one SVD solver."""
    min_value = min(matrix.block_matrix.blocks.iterate(np.min))
    if min_value < 0:
        raise InputError(
            f"nmf requires a matrix without negative values, but the minimum is {float(min_value) * matrix.scale:g}; "
            "approximate() shifts an image with negative samples"
        )
    solver = svd.create_solver(matrix, options.seed)
    factorizations = []
    for rank in map(int, ranks):
        if rank >= solver.max_rank or matrix.variance == 0:
            factors = _build_exact_factors(matrix, min(rank, solver.max_rank))
        else:
            factors = _fit_factors(solver, rank, options)
        factorizations.append(replace(factors, loss=options.loss))
    return factorizations


def count_stored_values(shape: tuple[int, ...], rank: int) -> int:
    """Return the number of values in W and H."""
    row_count, column_count = shape
    return rank * (row_count + column_count)


def export_factors(factors: Factors) -> dict[str, np.ndarray]:
    """Return W and H."""
    return {"W": factors.left, "H": factors.right}


def _build_exact_factors(matrix: ScaledMatrix, rank: int) -> Factors:
    """Return the trivial factorization of a matrix whose rows are all equal, or of any matrix at full rank."""
    if matrix.variance == 0:
        left = np.zeros((matrix.row_count, rank), matrix.float_dtype)
        left[:, 0] = 1
        right = np.eye(rank, 1, dtype=matrix.float_dtype) * matrix.mean.astype(matrix.float_dtype)
        return matrix.build_factors(left, right, squared_error=0)
    values = matrix.block_matrix.to_array().astype(matrix.float_dtype)
    identity = np.eye(rank, dtype=values.dtype)
    if rank == matrix.row_count:
        return matrix.build_factors(identity, values, squared_error=0)
    return matrix.build_factors(values, identity, squared_error=0)


def _fit_factors(solver: TruncatedSvdSolver, rank: int, options: BackendOptions) -> Factors:
    matrix = solver.matrix
    basis, lower_bound = solver.compute_sketch_basis(rank)
    needs_float64 = lower_bound <= _MIN_FLOAT32_RELATIVE_OBJECTIVE * matrix.energy
    basis = basis.astype(np.float64 if needs_float64 else matrix.float_dtype)
    views = TallMatrix(matrix, basis.dtype).views
    uses_sketch = options.loss != "kl" and 2 * len(basis) * sum(matrix.block_matrix.shape) < matrix.size
    projections = views.store(partial(project_view, basis if uses_sketch else basis[:rank]))
    blocks = views.transform(TallView.to_array)

    typical_entry = math.sqrt(matrix.mean.mean() / rank)
    min_entry = _MIN_RELATIVE_ENTRY * typical_entry
    # If the matrix has a large constant offset, an unscaled `min_initial_entry` would exceed its standard deviation.
    relative_variation = min(1, 4 * math.sqrt(matrix.variance / matrix.energy))
    min_initial_entry = _MIN_RELATIVE_INITIAL_ENTRY * typical_entry * relative_variation
    factor_pair = _initialize_nndsvd(projections, basis[:rank], max(matrix.block_matrix.shape), min_initial_entry)

    sketch_iteration_count = 0
    loss: Loss
    if options.loss == "kl":
        loss = KullbackLeiblerLoss(blocks, min_entry)
    else:
        loss = FrobeniusLoss(blocks, None, matrix.energy, lower_bound, min_entry)
    if uses_sketch:
        # Products with the low-rank sketch are cheap, so the first iterations use it instead of the matrix.
        sketch_loss = FrobeniusLoss(projections.transform(np.transpose), basis, matrix.energy, lower_bound, min_entry)
        sketch_pair, sketch_iteration_count, _ = _minimize_loss(
            sketch_loss, factor_pair, options.max_iter // 2, options.tol / 2
        )
        factor_pair = min(factor_pair, sketch_pair, key=loss.compute_objective)
        del sketch_loss, sketch_pair
    del projections

    remaining_iteration_count = options.max_iter - sketch_iteration_count
    factor_pair, iteration_count, has_converged = _minimize_loss(
        loss, factor_pair, remaining_iteration_count, options.tol
    )
    factors = _collect_factors(matrix, factor_pair)
    return replace(factors, iterations=sketch_iteration_count + iteration_count, converged=has_converged)


def _minimize_loss(loss: Loss, factor_pair: FactorPair, max_iter: int, tol: float) -> tuple[FactorPair, int, bool]:
    """Apply extrapolated updates, and return the factors, the iteration count, and whether they have converged.

    A step that increases the objective is rejected, and resets the momentum.
    """
    previous_pair = factor_pair
    objectives = [loss.compute_objective(factor_pair)]
    accepted_step_count = 0  # Since the last reset of the momentum.
    for iteration in range(1, max_iter + 1):
        momentum = accepted_step_count / (accepted_step_count + 3)
        candidate_pair, objective = loss.update_factors(factor_pair, previous_pair, momentum)
        if objective <= objectives[-1]:
            previous_pair = factor_pair
            factor_pair = candidate_pair
            accepted_step_count += 1
            objectives.append(objective)
            if _has_converged(objectives, tol * loss.estimate_optimality_gap(objective)):
                return factor_pair, iteration, True
        elif accepted_step_count > 0:
            accepted_step_count = 0
        else:
            # An update without momentum cannot increase the objective, so only rounding error remains.
            return factor_pair, iteration, True
    return factor_pair, max_iter, False


def _has_converged(objectives: list[float], min_decrease: float) -> bool:
    """Return whether the mean decrease over the last _CONVERGENCE_WINDOW iterations is below `min_decrease`."""
    if len(objectives) <= _CONVERGENCE_WINDOW:
        return False
    decreases = -np.diff(objectives[-_CONVERGENCE_WINDOW - 1 :])
    # Small but growing decreases indicate an initial plateau, not convergence.
    return bool(decreases[-1] <= decreases[-2] and decreases.mean() < min_decrease)


def _initialize_nndsvd(
    projections: Blocks[np.ndarray], basis: np.ndarray, long_side: int, min_entry: float
) -> FactorPair:
    """Return the dominant non-negative section of every singular component, clipped to at least `min_entry`.

    This is NNDSVD (Boutsidis and Gallopoulos, 2008). The leading rows of `projections` are the long singular vectors,
    scaled by the singular values, and `basis` has the short ones.
    """
    rank, short_side = basis.shape
    long_norms = np.sqrt(projections.sum(partial(_sum_section_squares, rank)))
    short_norms = np.sqrt(_sum_section_squares(rank, basis))
    section_indices = np.argmax(long_norms * short_norms, axis=0)
    dominant_sections = (section_indices, np.arange(rank))
    signs = np.where(section_indices == 0, 1, -1)
    # Rescale every component so that the entries of both factors have the same root mean square.
    norm_ratios = long_norms[dominant_sections].clip(min_entry) / short_norms[dominant_sections].clip(1e-6)
    balancing_scales = np.sqrt(norm_ratios * math.sqrt(short_side / long_side))
    long_factor = projections.store(partial(_scale_and_clip_rows, signs / balancing_scales, min_entry))
    return FactorPair(long_factor, _scale_and_clip_rows(signs * balancing_scales, min_entry, basis))


def _sum_section_squares(rank: int, vectors: np.ndarray) -> np.ndarray:
    """Return the squared norms of the positive and the negative entries of the first rows, with shape (2, rank)."""
    sections = (vectors[:rank].clip(min=0), vectors[:rank].clip(max=0))
    return np.array([np.vecdot(section, section) for section in sections], np.float64)


def _scale_and_clip_rows(row_scales: np.ndarray, min_entry: float, vectors: np.ndarray) -> np.ndarray:
    scaled_vectors = vectors[: len(row_scales)] * row_scales[:, None].astype(vectors.dtype)
    return scaled_vectors.clip(min_entry, out=scaled_vectors)


def _collect_factors(matrix: ScaledMatrix, factor_pair: FactorPair) -> Factors:
    """Assemble the factors, with the components sorted by descending Frobenius norm."""
    long_blocks, short_factor = factor_pair
    long_squares, _ = long_blocks.sum(partial(_sum_section_squares, len(short_factor)))
    component_order = np.argsort(-long_squares * np.vecdot(short_factor, short_factor), kind="stable")
    long_factor = matrix.block_matrix.concatenate(
        long_blocks.iterate(partial(np.take, indices=component_order, axis=0))
    )
    if matrix.block_matrix.is_wide:
        return matrix.build_factors(short_factor[component_order].T, long_factor)
    return matrix.build_factors(long_factor.T, short_factor[component_order])
