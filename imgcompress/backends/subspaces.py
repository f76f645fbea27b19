"""The leading singular subspace of a tall matrix A, from its Gram matrix or by block Lanczos iteration.

A has shape (long_side, short_side). `energies` are squared singular values in descending order.
"""

import math
from functools import lru_cache
from typing import Protocol

import numpy as np

from imgcompress.backends.products import MAX_CACHE_RESIDENT_SIZE, KrylovProducts, TallMatrix, create_krylov_products
from imgcompress.utils.caching import cached_property
from imgcompress.utils.parallel import raise_malloc_trim_threshold

# BLAS kernels process multiples of 8 vectors.
_NARROW_BLOCK_SIZE = 8
WIDE_BLOCK_SIZE = 16

_MAX_ORTHOGONALIZATION_PASS_COUNT = 8  # One pass is typical, and five suffice for a rank-deficient matrix.
_MIN_SINGLE_PROJECTION_EIGENVALUE_RATIO = 1e-4
_MAX_CONVERGENCE_RATIO = 0.9  # The energy gain of a block, relative to the gain of the previous block.
_LARGE_MATRIX_SIZE = 1 << 25
_MAX_CHEAP_GRAM_SIDE = 1024


class Subspace(Protocol):
    """An approximation of the leading right singular vectors of A."""

    @property
    def energies(self) -> np.ndarray:
        """The energies of the components, in descending order."""

    def compute_basis(self, rank: int) -> np.ndarray:
        """Return the leading vectors as orthonormal rows, of shape (rank, short_side)."""

    def compute_projection(self, rank: int) -> np.ndarray:
        """Return the projection of A onto `compute_basis`, of shape (rank, long_side)."""


class GramSubspace:
    """The exact subspace from the eigenvectors of AᵀA, which is built in blocks but squares the condition number."""

    def __init__(self, matrix: TallMatrix) -> None:
        self._matrix = matrix

    @cached_property
    def _eigenpairs(self) -> tuple[np.ndarray, np.ndarray]:
        return compute_eigenpairs(self._matrix.compute_gram_matrix())

    @property
    def energies(self) -> np.ndarray:
        energies, _ = self._eigenpairs
        return energies

    def compute_basis(self, rank: int) -> np.ndarray:
        _, eigenvectors = self._eigenpairs
        return eigenvectors[:rank].astype(self._matrix.dtype, order="C")

    def compute_projection(self, rank: int) -> np.ndarray:
        return self._matrix.project(self.compute_basis(rank))


class RitzSubspace:
    """The Rayleigh–Ritz approximation in the leading rows of a Lanczos basis."""

    def __init__(
        self, basis: np.ndarray, products: KrylovProducts, projected_gram: np.ndarray, block_size: int
    ) -> None:
        self._products = products
        self._basis = basis
        self._block_size = block_size
        self.energies, self._rotation = compute_eigenpairs(projected_gram)
        self._last_block_mean_energy = float(projected_gram[-block_size:, -block_size:].trace()) / block_size

    def compute_basis(self, rank: int) -> np.ndarray:
        return self._rotation[:rank].astype(self._basis.dtype, order="C") @ self._basis

    def compute_projection(self, rank: int) -> np.ndarray:
        rotation = self._rotation[:rank].astype(self._basis.dtype, order="C")
        return self._products.project_combinations(rotation, self._basis)

    def estimate_remaining_energy(self, rank: int) -> float:
        """Estimate how much a larger basis would add to the `rank` leading energies, assuming geometric convergence.

        Component i converges slowly if the mean energy of the last block, or `next_energy`, is close to `energies[i]`.
        The exponents are fitted to photos and to flat and clustered spectra.
        """
        # For a typical rank, Python floats are faster than array operations.
        next_energy = float(self.energies[rank + self._block_size // 2 - 1])
        last_block_coordinates = self._rotation[:rank, -self._block_size :]
        last_block_fractions = np.vecdot(last_block_coordinates, last_block_coordinates)
        remaining_energy = 0.0
        for energy, last_block_fraction in zip(self.energies.tolist(), last_block_fractions.tolist(), strict=False):
            if energy == 0:
                break
            last_block_ratio = 3 * min(self._last_block_mean_energy / energy, 1) ** 3
            next_energy_ratio = (next_energy / energy) ** 6
            convergence_ratio = min(max(last_block_ratio, next_energy_ratio), _MAX_CONVERGENCE_RATIO)
            remaining_energy += energy * last_block_fraction * convergence_ratio / (1 - convergence_ratio)
        return remaining_energy

    def has_unresolved_multiplicity(self, rank: int, rounding_error: float) -> bool:
        """Return whether one of the `rank` leading energies may have more copies than the basis contains.

        Block Lanczos finds at most `block_size` copies of an eigenvalue. The last copy converges slowly, as does a
        larger cluster. A cluster of ``block_size - 1`` energies may therefore indicate an unresolved multiplicity.
        `max_cluster_width` grows with the distance from ``energies[rank - 1]``, because a missing copy then causes a
        larger error.
        """
        energies = self.energies[:rank].tolist()
        if len(energies) <= self._block_size:
            return False
        clusters = zip(energies, energies[self._block_size - 2 : -1], strict=False)
        for max_energy, min_energy in clusters:
            cluster_width = max_energy - min_energy
            max_cluster_width = 1e-3 * max_energy + 0.05 * (min_energy - energies[-1])
            if min_energy > rounding_error and cluster_width < max_cluster_width:
                return True
        return False


class BlockLanczos:
    """A Krylov basis of AᵀA that grows in blocks of a fixed size, with full reorthogonalization.

    The leading rows do not depend on the final size. One basis is therefore reused for multiple ranks and for the rank
    search, and the result for a rank is bitwise independent of the other ranks.
    """

    def __init__(self, matrix: TallMatrix, block_size: int, max_size: int, seed: int) -> None:
        raise_malloc_trim_threshold()
        self._products = create_krylov_products(matrix, block_size, max_size, seed)
        self._block_size = block_size
        self._seed = seed
        # The operating system commits only the pages that are written.
        self._basis = np.empty((max_size, matrix.short_side), matrix.dtype)
        # Only the lower triangle of basis @ AᵀA @ basis.T is stored.
        self._projected_gram = np.empty((max_size, max_size))
        self._basis_size = 0
        self._subspaces: dict[int, RitzSubspace] = {}

    def compute_subspace(self, basis_size: int) -> RitzSubspace:
        """Return the subspace of the first `basis_size` basis vectors, extending the basis as required."""
        while self._basis_size < basis_size:
            self._extend_basis()
        if basis_size not in self._subspaces:
            self._subspaces[basis_size] = RitzSubspace(
                self._basis[:basis_size],
                self._products,
                self._projected_gram[:basis_size, :basis_size],
                self._block_size,
            )
        return self._subspaces[basis_size]

    def _extend_basis(self) -> None:
        start = self._basis_size
        stop = start + self._block_size
        block = np.ascontiguousarray(self._products.compute_next_block())
        if start > 0:
            last_block_slice = slice(start - self._block_size, start)
            last_two_blocks_slice = slice(max(start - 2 * self._block_size, 0), start)
            # In exact arithmetic, the new block overlaps only the last two, with coefficients that are already known.
            coefficients = self._projected_gram[last_block_slice, last_two_blocks_slice].astype(self._basis.dtype)
            block -= coefficients @ self._basis[last_two_blocks_slice]
        self._basis[start:stop] = self._orthonormalize_block(block)
        self._projected_gram[start:stop, :stop] = self._products.append_block(self._basis[:stop], start)
        self._basis_size = stop

    @cached_property
    def _rng(self) -> "np.random.Generator":  # The quotes defer the import of `numpy.random`.
        return np.random.default_rng([self._seed, 1])

    def _orthonormalize_block(self, block: np.ndarray) -> np.ndarray:
        """Return orthonormal rows that extend the basis to span `block`. Random rows replace dependent directions."""
        basis = self._basis[: self._basis_size]
        # Normalizing a direction with a small eigenvalue amplifies rounding errors. The rows of a float32 block are
        # orthonormalized in float64, so `min_eigenvalue_ratio` is lower.
        min_eigenvalue_ratio = 1e-8 if block.dtype == np.float32 else _MIN_SINGLE_PROJECTION_EIGENVALUE_RATIO
        is_normalized = False
        for _ in range(_MAX_ORTHOGONALIZATION_PASS_COUNT):
            overlap_energy = 0.0
            if len(basis) > 0:
                overlap = block @ basis.T
                overlap_energy = float(np.vdot(overlap, overlap))
                block = block - overlap @ basis
            residual = block.astype(np.float64, copy=False)
            eigenvalues, eigenvectors = np.linalg.eigh(residual @ residual.T)
            reference_energy = float(eigenvalues[-1]) + overlap_energy
            if eigenvalues[0] > min_eigenvalue_ratio * reference_energy:
                whitening_matrix = (eigenvectors / np.sqrt(eigenvalues)).T
                block = (whitening_matrix @ residual).astype(block.dtype, copy=False)
                if eigenvalues[0] < _MIN_SINGLE_PROJECTION_EIGENVALUE_RATIO * reference_energy and len(basis) > 0:
                    # The amplified overlap is so small that its removal does not change the norms.
                    block -= block @ basis.T @ basis
                return block
            # If the projection halves the norm of an orthonormal row, that row consisted only of rounding errors.
            dependence_threshold = 0.25 if is_normalized else 1e-13 * eigenvalues[-1]
            is_dependent = eigenvalues <= dependence_threshold
            norms = np.sqrt(np.where(is_dependent, 1, eigenvalues))
            whitening_matrix = (eigenvectors / norms).T
            block = (whitening_matrix @ residual).astype(block.dtype)
            is_normalized = not is_dependent.any()
            if not is_normalized:
                block[is_dependent] = self._rng.random(block[is_dependent].shape) - 0.5
        return block


def select_block_size(rank: int, matrix_size: int) -> int:
    """Select the block size: a narrow block needs fewer vectors, and a wide block fewer passes over the matrix."""
    max_narrow_rank = 64 if matrix_size <= MAX_CACHE_RESIDENT_SIZE else 24
    return _NARROW_BLOCK_SIZE if rank <= max_narrow_rank else WIDE_BLOCK_SIZE


@lru_cache
def list_checkpoint_sizes(long_side: int, short_side: int, block_size: int) -> tuple[int, ...]:
    """Return the basis sizes at which to test convergence, up to the size at which the Gram matrix is cheaper."""
    matrix_size = long_side * short_side
    if matrix_size > _LARGE_MATRIX_SIZE and short_side <= _MAX_CHEAP_GRAM_SIDE:
        # At this `short_side`, the few passes of the Gram matrix outweigh its additional arithmetic.
        return ()
    # The costs are measured, in float32 operations of a matrix product.
    gram_cost = short_side**2 * (long_side + 18 * short_side)
    checkpoint_sizes = []
    basis_size = block_size
    while basis_size <= short_side // 2:
        lanczos_cost = basis_size * (7 * matrix_size + 60 * basis_size**2 + 1_000_000)
        if lanczos_cost >= gram_cost:
            break
        checkpoint_sizes.append(basis_size)
        # The interval between convergence tests grows with `test_cost_in_blocks`, which amortizes their cost.
        test_cost_in_blocks = 90 * basis_size**2 // matrix_size
        max_interval_block_count = basis_size // (4 * block_size)
        interval_block_count = max(1, min(test_cost_in_blocks, max_interval_block_count))
        basis_size += block_size * interval_block_count
    return tuple(checkpoint_sizes[2:])


def estimate_min_basis_size(rank: int, block_size: int) -> float:
    """Estimate the basis size below which convergence at `rank` is improbable, so that the test is skipped."""
    return 1.1 * rank + 2.4 * math.sqrt(block_size * rank) + 3


def convert_to_energies(ascending_eigenvalues: np.ndarray) -> np.ndarray:
    """Reverse the eigenvalues of a Gram matrix, and clip negative rounding errors to 0."""
    return np.maximum(ascending_eigenvalues[..., ::-1], 0)


def compute_eigenpairs(gram_matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the energies, and the eigenvectors as rows, of a matrix or a batch. Only the lower triangle is read."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
    return convert_to_energies(eigenvalues), eigenvectors.mT[..., ::-1, :]
