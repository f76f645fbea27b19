"""The truncated SVD solver of SVD, PCA and the NMF initialization.

It uses the fastest method that meets `_TOLERANCE`: block Lanczos before the Gram matrix, and float32 before float64.
An energy is a squared singular value, and the residual is the energy that a truncation discards.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.products import TallMatrix
from imgcompress.backends.rank_selection import select_rank_by_residual, select_rank_by_rule
from imgcompress.backends.subspaces import (
    WIDE_BLOCK_SIZE,
    BlockLanczos,
    GramSubspace,
    Subspace,
    convert_to_energies,
    estimate_min_basis_size,
    list_checkpoint_sizes,
    select_block_size,
)
from imgcompress.options.target import EnergyFraction, Rank
from imgcompress.utils.caching import cached_property
from imgcompress.utils.parallel import split_into_blocks

EnergyT = TypeVar("EnergyT", float, np.ndarray)

_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)
# Lanczos stops when further blocks would reduce the residual by less than this fraction; 1e-3 is 0.004 dB.
_TOLERANCE = {_FLOAT32: 1e-3, _FLOAT64: 1e-6}
# The rounding error of a sum of energies, and the smallest residual that it resolves, relative to the total energy.
_RELATIVE_ROUNDING_ERROR = {_FLOAT32: 1e-6, _FLOAT64: 1e-14}
_MIN_RELATIVE_RESIDUAL = {_FLOAT32: 3e-5, _FLOAT64: 1e-10}

_MIN_RESOLVED_SINGULAR_VALUE_RATIO = 1e-5
_MAX_REFINED_PROJECTION_SIZE = 1 << 20
_SIGN_TIE_RATIO = 0.9999

_RankRule = Callable[[np.ndarray], int]  # Maps energies to a rank.


class TruncatedSvdSolver:
    """A solver for any number of truncations of one matrix, which caches its intermediate results.

    Parameters
    ----------
    matrix : ScaledMatrix
        The matrix to decompose.
    is_centered : bool
        Whether to subtract the column means, as PCA does.
    seed : int
        Seed of the initial Lanczos block.

    Attributes
    ----------
    energy : float
        Sum of all squared singular values of ``matrix.block_matrix``, after centering.
    scale : float
        The ratio of the input to ``matrix.block_matrix``.
    max_rank : int
        The smaller dimension of the matrix.
    """

    def __init__(self, matrix: ScaledMatrix, *, is_centered: bool, seed: int) -> None:
        self.matrix = matrix
        self.scale = matrix.scale
        self.is_centered = is_centered
        self._seed = seed
        if is_centered:
            matrix.refine_moments()  # Every residual is a difference from the variance.
        self.energy = matrix.variance if is_centered else matrix.energy
        self.max_rank, self._long_side = sorted(matrix.block_matrix.shape)
        self._is_wide = matrix.block_matrix.is_wide
        self._gram_subspaces: dict[np.dtype, GramSubspace] = {}
        self._lanczos_bases: dict[tuple[np.dtype, int], BlockLanczos] = {}
        self._cached_truncation: tuple[Subspace, int] | None = None
        self._cached_factors: Factors | None = None

    @cached_property
    def spectrum(self) -> np.ndarray:
        """All squared singular values of ``matrix.block_matrix``, in descending order."""
        from imgcompress.backends.eigenvalues import compute_byte_gram_matrix, compute_eigenvalues, is_large_byte_matrix

        block_matrix = self.matrix.block_matrix
        if block_matrix.blocks.is_in_memory and is_large_byte_matrix(block_matrix.to_array()):
            gram_matrix = compute_byte_gram_matrix(block_matrix.to_array(), self.is_centered)
        else:
            gram_matrix = self._create_tall_matrix(_FLOAT64).compute_gram_matrix()
        return convert_to_energies(compute_eigenvalues(gram_matrix))

    def solve(self, rank: Rank) -> Factors:
        """Compute the factors for a component count, a fraction of the variance or energy, "auto" or "mle"."""
        if isinstance(rank, float):
            return self._build_factors(*self._find_subspace_for_fraction(rank))
        component_count = min(rank, self.max_rank) if isinstance(rank, int) else self.select_rank(rank)
        return self._build_factors(*self._find_subspace_at_rank(component_count))

    def compute_energies_above(self, threshold: float) -> np.ndarray:
        """Compute the energies that exceed `threshold`. The largest energy is always included."""
        subspace, rank = self._find_subspace_above_threshold(threshold)
        return subspace.energies[:rank]

    def solve_above_threshold(self, threshold: float) -> Factors:
        """Compute the factors for `compute_energies_above`. The last result is cached, because a search repeats it."""
        truncation = self._find_subspace_above_threshold(threshold)
        if self._cached_factors is None or truncation != self._cached_truncation:
            self._cached_factors = self._build_factors(*truncation)
            self._cached_truncation = truncation
        return self._cached_factors

    def compute_sketch_basis(self, rank: int) -> tuple[np.ndarray, float]:
        """Return orthonormal rows along the shorter axis whose first `rank` solve for that rank, and their residual.

        The additional rows may be unconverged.
        """
        subspace, _ = self._find_subspace_at_rank(rank)
        sketch_rank = min(len(subspace.energies), 2 * rank + 32)
        residual = self.energy - float(subspace.energies[:rank].sum())
        return subspace.compute_basis(sketch_rank), max(residual, 0)

    def select_rank(self, criterion: Rank) -> int:
        """Select the rank for a fraction of the variance or energy, "auto" or "mle" from the complete spectrum."""
        if isinstance(criterion, float):
            max_residual = self.compute_max_residual(criterion)
            return select_rank_by_residual(self.spectrum, float(self.spectrum.sum()), max_residual)
        # Centering removes one degree of freedom from the rows.
        row_count = self.matrix.row_count - 1 if self.is_centered else self.matrix.row_count
        return select_rank_by_rule(str(criterion), self.spectrum, (row_count, self.matrix.column_count))

    def compute_max_residual(self, fraction: float) -> float:
        """Compute the largest residual that retains `fraction` of the variance, or of the energy if it is one."""
        return compute_max_residual(fraction, self.energy, self.matrix.variance)

    def _find_subspace_for_fraction(self, fraction: float) -> tuple[Subspace, int]:
        max_residual = self.compute_max_residual(fraction)
        return self._find_converged_subspace(
            lambda energies: select_rank_by_residual(energies, self.energy, max_residual), max_residual
        )

    def _find_subspace_at_rank(self, rank: int) -> tuple[Subspace, int]:
        block_size = select_block_size(rank, self.matrix.size)
        return self._find_converged_subspace(lambda _: rank, block_size=block_size)

    def _find_subspace_above_threshold(self, threshold: float) -> tuple[Subspace, int]:
        def select_threshold_rank(energies: np.ndarray) -> int:
            rank = int(np.count_nonzero(energies > threshold))
            return max(1, rank)

        return self._find_converged_subspace(select_threshold_rank)

    def _find_converged_subspace(
        self, rank_rule: _RankRule, max_residual: float | None = None, block_size: int = WIDE_BLOCK_SIZE
    ) -> tuple[Subspace, int]:
        """Return the first subspace that is accurate at the rank that `rank_rule` selects, and that rank.

        With `max_residual`, the rank must also satisfy that bound, and ``rank - 1`` must exceed it by more than the
        estimated error.
        """
        min_rank = rank_rule(np.zeros(0))
        dtypes: list[np.dtype] = [_FLOAT64]
        if self.matrix.float_dtype == _FLOAT32 and min_rank < self.max_rank:
            dtypes.insert(0, _FLOAT32)
        tolerance = _TOLERANCE[self.matrix.float_dtype]
        for dtype in dtypes:
            rounding_error = _RELATIVE_ROUNDING_ERROR[dtype] * self.energy
            for subspace, rank, energy_error in self._generate_subspaces(dtype, rank_rule, min_rank, block_size):
                residual = self.energy - float(subspace.energies[:rank].sum())
                if dtype == _FLOAT32 and residual < _MIN_RELATIVE_RESIDUAL[_FLOAT32] * self.energy:
                    break
                if energy_error > max(tolerance * residual, _RELATIVE_ROUNDING_ERROR[_FLOAT64] * self.energy):
                    continue
                if max_residual is None:
                    return subspace, rank
                is_sufficient = max_residual - residual > rounding_error
                lower_rank_excess = residual + subspace.energies[rank - 1] - max_residual
                is_minimal = rank == 1 or lower_rank_excess > 2 * energy_error + rounding_error
                if is_sufficient and is_minimal:
                    return subspace, rank
                if dtype == _FLOAT32 and 2 * energy_error < rounding_error / 10:
                    break  # Only a higher precision can decide whether the residual is within the bound.
        return subspace, rank

    def _generate_subspaces(
        self, dtype: np.dtype, rank_rule: _RankRule, min_rank: int, block_size: int
    ) -> Iterator[tuple[Subspace, int, float]]:
        """Yield (subspace, rank, estimate of the missing energy) with increasing accuracy. The last one is exact."""
        basis_sizes = list_checkpoint_sizes(self._long_side, self.max_rank, block_size)
        for basis_size in basis_sizes:
            max_basis_size = basis_sizes[-1]
            if 2 * min_rank > max_basis_size:
                break
            if basis_size < estimate_min_basis_size(min_rank, block_size):
                continue
            lanczos_basis = self._get_lanczos_basis(dtype, block_size, max_basis_size)
            ritz_subspace = lanczos_basis.compute_subspace(basis_size)
            rank = rank_rule(ritz_subspace.energies)
            if ritz_subspace.has_unresolved_multiplicity(rank, _RELATIVE_ROUNDING_ERROR[dtype] * self.energy):
                break
            if basis_size >= estimate_min_basis_size(rank, block_size):
                yield ritz_subspace, rank, ritz_subspace.estimate_remaining_energy(rank)
            else:
                min_rank = max(min_rank, rank * 2 // 3)
        if dtype not in self._gram_subspaces:
            self._gram_subspaces[dtype] = GramSubspace(self._create_tall_matrix(dtype))
        gram_subspace = self._gram_subspaces[dtype]
        yield gram_subspace, rank_rule(gram_subspace.energies), 0.0

    def _create_tall_matrix(self, dtype: np.dtype) -> TallMatrix:
        return TallMatrix(self.matrix, dtype, is_centered=self.is_centered)

    def _get_lanczos_basis(self, dtype: np.dtype, block_size: int, max_basis_size: int) -> BlockLanczos:
        key = (dtype, block_size)
        if key not in self._lanczos_bases:
            tall_matrix = self._create_tall_matrix(dtype)
            self._lanczos_bases[key] = BlockLanczos(tall_matrix, block_size, max_basis_size, self._seed)
        return self._lanczos_bases[key]

    def _build_factors(self, subspace: Subspace, rank: int) -> Factors:
        left, singular_values, right = self._compute_components(subspace, rank)
        signs = compute_canonical_signs(right)
        left *= signs
        right *= signs
        residual: float | None = 0.0
        if rank < self.max_rank:
            residual = self.energy - float(singular_values @ singular_values)
            if residual < _MIN_RELATIVE_RESIDUAL[self.matrix.float_dtype] * self.energy:
                residual = None  # The subtraction is inaccurate, so `build_factors` measures the error directly.
        return self.matrix.build_factors(
            left.T, right, residual, is_centered=self.is_centered, singular_values=singular_values
        )

    def _compute_components(self, subspace: Subspace, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (UΣ)ᵀ of shape (rank, row_count), the singular values, and Vᵀ of shape (rank, column_count)."""
        basis = subspace.compute_basis(rank)
        projection = subspace.compute_projection(rank)
        singular_values = np.sqrt(subspace.energies[:rank])
        is_ill_conditioned = singular_values[-1] <= _MIN_RESOLVED_SINGULAR_VALUE_RATIO * singular_values[0]
        if is_ill_conditioned and projection.size <= _MAX_REFINED_PROJECTION_SIZE:
            # Squaring has made the smallest singular values inaccurate. The product of the factors is unaffected, so
            # only projections of at most `_MAX_REFINED_PROJECTION_SIZE` values are refined.
            long_vectors, singular_values, rotation = np.linalg.svd(projection.T, full_matrices=False)
            basis = rotation @ basis
            if self._is_wide:
                return basis * singular_values[:, None], singular_values, long_vectors.T
            return (long_vectors * singular_values).T, singular_values, basis
        if self._is_wide:
            norms = np.sqrt(np.vecdot(projection, projection))[:, None]
            np.divide(projection, norms, out=projection, where=norms > 0)
            return basis * norms, singular_values, projection
        return projection, singular_values, basis


def compute_max_residual(fraction: float, energy: EnergyT, variance: EnergyT) -> EnergyT:
    """Compute the largest residual that retains `fraction` of `variance`, or an `EnergyFraction` of `energy`."""
    total = energy if isinstance(fraction, EnergyFraction) else variance
    rounding_margin = 10 * _RELATIVE_ROUNDING_ERROR[_FLOAT64] * energy
    return (1 - fraction) * total + rounding_margin


def compute_canonical_signs(vectors: np.ndarray) -> np.ndarray:
    """Return the signs (rank, 1) that make the entry of maximum magnitude in every row positive.

    If several magnitudes are within `_SIGN_TIE_RATIO` of the maximum, the first determines the sign.
    """
    row_slices = split_into_blocks(*vectors.shape)
    if len(row_slices) > 1:
        return np.concatenate([compute_canonical_signs(vectors[row_slice]) for row_slice in row_slices])
    magnitudes = np.abs(vectors)
    is_near_max = magnitudes >= _SIGN_TIE_RATIO * magnitudes.max(axis=1, keepdims=True)
    pivots = vectors[np.arange(len(vectors)), is_near_max.argmax(axis=1)]
    return np.copysign(1, pivots)[:, None]
