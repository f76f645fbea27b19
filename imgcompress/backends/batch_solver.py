"""The truncated SVDs of many small matrices of one shape, for which a solver per matrix would be mostly overhead."""

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.backends.rank_selection import select_rank_by_residual
from imgcompress.backends.solver import compute_canonical_signs, compute_max_residual
from imgcompress.backends.subspaces import compute_eigenpairs

_MIN_RELATIVE_ENERGY = 1e-10  # The Gram matrix does not resolve a smaller fraction of the total energy.


class BatchSvdSolver:
    """The equivalent of `TruncatedSvdSolver` for a batch of matrices, from their Gram matrices in float64.

    Parameters
    ----------
    matrices : ndarray of shape (matrix_count, row_count, column_count)
        Finite real values whose squares do not overflow float64.
    is_centered : bool
        Whether to subtract the column means of each matrix, as PCA does.

    Attributes
    ----------
    energy : ndarray of shape (matrix_count,)
        Sum of all squared singular values of each matrix, after centering.
    """

    scale = 1.0  # The matrices are not scaled.

    def __init__(self, matrices: np.ndarray, *, is_centered: bool) -> None:
        _, row_count, column_count = matrices.shape
        self._matrices = matrices
        self._is_centered = is_centered
        self._is_wide = row_count < column_count
        # The mean of differences from the first row is exact for equal rows, whose variance is then 0.
        deviations = np.subtract(matrices, matrices[:, :1], dtype=np.float64)
        mean_offsets = np.einsum("nij->nj", deviations) / row_count
        deviations -= mean_offsets[:, None]
        self._means = matrices[:, 0] + mean_offsets
        self._variances = np.einsum("nij,nij->n", deviations, deviations)
        self._uncentered_energies = self._variances + row_count * np.vecdot(self._means, self._means)
        self.energy = self._variances if is_centered else self._uncentered_energies
        values = self._create_values()
        self._energies, self._bases = compute_eigenpairs(values @ values.mT if self._is_wide else values.mT @ values)

    def solve(self, rank: int | float) -> list[Factors]:
        """Compute the factors of each matrix for a component count, or for a fraction of the variance or energy."""
        matrix_count, max_rank = self._energies.shape
        if isinstance(rank, int):
            return self._build_factors(np.full(matrix_count, min(rank, max_rank)))
        max_residuals = compute_max_residual(rank, self.energy, self._variances)
        ranks = map(select_rank_by_residual, self._energies, self.energy, max_residuals)
        return self._build_factors(np.fromiter(ranks, int))

    def compute_energies_above(self, threshold: float) -> np.ndarray:
        """Return one row of leading energies per matrix, as many as the matrix with the highest rank has."""
        return self._energies[:, : self._select_ranks_above(threshold).max()]

    def solve_above_threshold(self, threshold: float) -> list[Factors]:
        """Compute the factors of each matrix for the energies that exceed `threshold`, and at least for the largest."""
        return self._build_factors(self._select_ranks_above(threshold))

    def _select_ranks_above(self, threshold: float) -> np.ndarray:
        return np.maximum((self._energies > threshold).sum(axis=1), 1)

    def _create_values(self) -> np.ndarray:
        return self._matrices - self._means[:, None] if self._is_centered else self._matrices.astype(np.float64)

    def _build_factors(self, ranks: np.ndarray) -> list[Factors]:
        left, energies, right = self._compute_components(ranks)
        signs = compute_canonical_signs(right.reshape(-1, right.shape[2])).reshape(len(right), -1, 1)
        codes = (left * signs).mT
        right = right * signs
        singular_values = np.sqrt(energies)
        residuals = energies.sum(axis=1, where=np.arange(energies.shape[1]) >= ranks[:, None])
        sums_of_squares = np.array([residuals, self._variances, self._uncentered_energies])
        rmse_values, centered_rms_values, rms_values = np.sqrt(sums_of_squares / self._matrices[0].size).tolist()
        return [
            Factors(
                codes[index, :, :rank],
                right[index, :rank],
                rmse_values[index],
                centered_rms_values[index],
                self._means[index] if self._is_centered else None,
                singular_values[index, :rank],
                rms=rms_values[index],
            )
            for index, rank in enumerate(ranks.tolist())
        ]

    def _compute_components(self, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (UΣ)ᵀ, all energies, and Vᵀ of each matrix. The factors have ``ranks.max()`` components."""
        max_rank = ranks.max()
        values = self._create_values()
        energies = self._energies.copy()
        bases = self._bases[:, :max_rank].copy()
        if self._is_wide:
            right = bases @ values
            norms = np.sqrt(np.vecdot(right, right))[..., None]
            np.divide(right, norms, out=right, where=norms > 0)
            left = bases * norms
        else:
            left = bases @ values.mT
            right = bases
        # The first discarded energy determines the accuracy of the residual.
        boundary_energies = energies[np.arange(len(ranks)), np.minimum(ranks, energies.shape[1] - 1)]
        is_unresolved = boundary_energies <= _MIN_RELATIVE_ENERGY * self.energy
        if is_unresolved.any():
            left_vectors, singular_values, right_vectors = np.linalg.svd(values[is_unresolved], full_matrices=False)
            left[is_unresolved] = (left_vectors.mT * singular_values[..., None])[:, :max_rank]
            energies[is_unresolved] = singular_values**2
            right[is_unresolved] = right_vectors[:, :max_rank]
        return left, energies, right
