"""Exact PCA of rows that arrive in batches."""

import math

import numpy as np

from imgcompress.backends.factors import Factors, cast_factors
from imgcompress.backends.rank_selection import select_rank_by_residual, select_rank_by_rule
from imgcompress.backends.solver import compute_canonical_signs
from imgcompress.backends.subspaces import convert_to_energies
from imgcompress.options.target import Rank

_RELATIVE_ROUNDING_ERROR = 1e-13


class ScatterMatrix:
    """The mean of all rows so far, and the sum S of the outer products of their deviations from it.

    While there are fewer rows than columns, S is stored as rows R with ``S = R.T @ R``, which is smaller.

    Attributes
    ----------
    row_count : int
    variance : float
        The trace of S.
    """

    def __init__(self, column_count: int, dtype: np.dtype) -> None:
        self.row_count = 0
        self.variance = 0.0
        self._dtype = dtype
        self._mean = np.zeros(column_count)
        self._pending_rows: list[np.ndarray] = []
        self._matrix: np.ndarray | None = None

    def add_rows(self, rows: np.ndarray) -> None:
        """Merge a batch without cancellation (Chan, Golub and LeVeque, 1983)."""
        total_count = self.row_count + len(rows)
        batch_mean = rows.mean(axis=0, dtype=np.float64)
        mean_difference = batch_mean - self._mean
        # The deviations sum to 0, so an offset adds only its outer product: the scatter between the two means.
        offset = math.sqrt(self.row_count / total_count) * mean_difference
        deviations = rows - batch_mean
        deviations += offset
        self._mean += mean_difference * len(rows) / total_count
        self.row_count = total_count
        self.variance += float(np.vdot(deviations, deviations))
        self._pending_rows.append(deviations)
        if total_count >= len(self._mean):
            pending_rows = np.concatenate(self._pending_rows)
            term = pending_rows.T @ pending_rows
            self._matrix = term if self._matrix is None else self._matrix + term
            self._pending_rows.clear()

    def compute_factors(self, rank: Rank | None) -> Factors:
        """Return the principal axes for a component count, a fraction of the variance, "auto" or "mle".

        The result has no scores, because the rows are not retained.
        """
        if self._matrix is None:
            _, singular_values, axes = np.linalg.svd(np.concatenate(self._pending_rows), full_matrices=False)
            energies = np.square(singular_values)
        else:
            eigenvalues, eigenvectors = np.linalg.eigh(self._matrix)
            energies = convert_to_energies(eigenvalues)
            axes = eigenvectors.T[::-1]
        if isinstance(rank, float):
            max_residual = (1 - rank + _RELATIVE_ROUNDING_ERROR) * self.variance
            rank = select_rank_by_residual(energies, float(energies.sum()), max_residual)
        elif isinstance(rank, str):
            rank = select_rank_by_rule(rank, energies, (self.row_count - 1, len(self._mean)))
        right = axes[:rank] * compute_canonical_signs(axes[:rank])
        size = self.row_count * len(self._mean)
        factors = Factors(
            codes=np.zeros((0, len(right))),
            right=right,
            rmse=math.sqrt(energies[len(right) :].sum() / size),
            centered_rms=math.sqrt(self.variance / size),
            mean=self._mean.copy(),
            singular_values=np.sqrt(energies[:rank]),
        )
        return cast_factors(factors, self._dtype)
