"""Matrices of one stack that are factorized together, because each is too small to amortize a solver."""

from collections.abc import Sequence

import numpy as np

from imgcompress.backends.batch_solver import BatchSvdSolver
from imgcompress.backends.factors import Factors
from imgcompress.backends.solver import TruncatedSvdSolver
from imgcompress.codecs.lowrank.batching import MAX_BATCHED_MATRIX_SIZE, split_into_batches
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.options.target import Rank

# `BatchSvdSolver` does not scale its input. In this range of peaks, float64 represents the squares of the samples.
_MIN_PEAK = 1e-100
_MAX_MAGNITUDE = 1e100

MatrixBatch = Sequence[ImageMatrix]  # Several elements have the same shape and spec, and no mask.


def group_into_batches(matrices: Sequence[ImageMatrix]) -> list[MatrixBatch]:
    """Partition the matrices of one stack, in order."""
    if all(map(_supports_batch_solver, matrices)):
        return [matrices[batch_slice] for batch_slice in split_into_batches(len(matrices), matrices[0].size)]
    return [[matrix] for matrix in matrices]


def create_batch_solver(batch: MatrixBatch) -> BatchSvdSolver | TruncatedSvdSolver:
    """Create a solver that computes components on demand. The method must be truncatable."""
    # A search queries the solver many times, so the batch solver is faster even for one small matrix.
    return _create_shared_solver(batch) if _supports_batch_solver(batch[0]) else batch[0].create_solver()


def compute_batch_factors(batch: MatrixBatch, ranks: Sequence[Rank]) -> list[Sequence[Factors]]:
    """Return, for each of `ranks`, the factors of all matrices."""
    numeric_ranks = [rank for rank in ranks if not isinstance(rank, str)]
    if len(batch) == 1 or not numeric_ranks:
        return list(zip(*(matrix.compute_factors(ranks) for matrix in batch), strict=True))
    solver = _create_shared_solver(batch)
    return [compute_batch_factors(batch, [rank])[0] if isinstance(rank, str) else solver.solve(rank) for rank in ranks]


def _supports_batch_solver(matrix: ImageMatrix) -> bool:
    spec = matrix.spec
    supports_options = matrix.options.method.is_truncatable and not matrix.options.standardize
    supports_range = spec.peak > _MIN_PEAK and max(spec.high, -spec.low) < _MAX_MAGNITUDE
    is_small = matrix.size <= MAX_BATCHED_MATRIX_SIZE and len(matrix.row_counts) == 1
    return supports_options and supports_range and is_small and matrix.support is None


def _create_shared_solver(batch: MatrixBatch) -> BatchSvdSolver:
    values = np.array([matrix.load_shifted_values() for matrix in batch])
    return BatchSvdSolver(values, is_centered=batch[0].options.method.name == "pca")
