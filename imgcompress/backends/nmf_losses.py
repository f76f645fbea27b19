"""The two objectives of NMF, A ≈ LᵀS, with their multiplicative updates.

A has shape (long_side, short_side), and is split into row blocks. The long factor L is split like A, and is updated
block by block. Those updates also yield the sums from which the short factor S is updated, in the same pass.
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from imgcompress.backends.products import multiply_blockwise
from imgcompress.utils.blocks import Blocks, sum_terms
from imgcompress.utils.parallel import split_into_blocks

_INNER_UPDATE_COUNT = 3  # The projection dominates the cost, so several updates reuse it.
_MAX_EXTRAPOLATION_RATIO = 4
_KL_BLOCK_SIZE = 1 << 17
_MIN_KL_RATIO = 1e-30  # The logarithm of A / LᵀS must be finite where A is 0.
_MAX_BLOCK_ROW_SIZE = 2048  # Longer rows do not reduce the row count of a block further.


class FactorPair(NamedTuple):
    """The factors during the iteration."""

    long: Blocks[np.ndarray]  # The blocks of L, which has shape (rank, long_side).
    short: np.ndarray  # S, of shape (rank, short_side).


class Loss(Protocol):
    """An objective function of NMF."""

    def compute_objective(self, factors: FactorPair) -> float:
        """Compute the objective of the factors."""

    def update_factors(self, factors: FactorPair, previous: FactorPair, momentum: float) -> tuple[FactorPair, float]:
        """Extrapolate from `previous` beyond `factors`, apply one iteration, and return that and its objective."""

    def estimate_optimality_gap(self, objective: float) -> float:
        """Estimate the distance of `objective` from the optimum. The tolerance is relative to this value."""


class FrobeniusLoss:
    """The objective ‖A − LᵀS‖².

    A is `blocks`, times `basis` unless it is None. `energy` is ‖A‖², and `lower_bound` is the objective of the
    truncated SVD. Updates clip the factors to at least `min_entry`.
    """

    def __init__(
        self, blocks: Blocks[np.ndarray], basis: np.ndarray | None, energy: float, lower_bound: float, min_entry: float
    ) -> None:
        self._blocks = blocks
        self._basis = basis
        self._energy = energy
        self._lower_bound = lower_bound
        self._min_entry = min_entry

    def compute_objective(self, factors: FactorPair) -> float:
        products = self._blocks.sum(_compute_long_products, factors.long)
        return self._compute_objective_from_products(
            factors.short, *self._split_products(products, factors.short.dtype)
        )

    def update_factors(self, factors: FactorPair, previous: FactorPair, momentum: float) -> tuple[FactorPair, float]:
        short = _extrapolate_factor(factors.short, previous.short, momentum)
        reduced_short = short if self._basis is None else short @ self._basis.T
        update_block = partial(_update_frobenius_block, reduced_short, short @ short.T, momentum, self._min_entry)
        long, products = self._blocks.store_and_reduce(update_block, sum_terms, factors.long, previous.long)
        projection, gram_matrix = self._split_products(products, short.dtype)
        _apply_frobenius_updates(short, projection, gram_matrix, self._min_entry)
        return FactorPair(long, short), self._compute_objective_from_products(short, projection, gram_matrix)

    def estimate_optimality_gap(self, objective: float) -> float:
        # The gap is at least 1% of the objective, because the objective can attain the lower bound.
        return max(objective - self._lower_bound, objective / 100)

    def _split_products(self, products: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Convert the sum of `_compute_long_products` to LA and LLᵀ."""
        rank = len(products)
        projection = products[:, rank:].astype(dtype)
        gram_matrix = products[:, :rank].astype(dtype)
        return (projection if self._basis is None else projection @ self._basis), gram_matrix

    def _compute_objective_from_products(
        self, short: np.ndarray, projection: np.ndarray, gram_matrix: np.ndarray
    ) -> float:
        """Compute the objective from `projection`, which is LA, and `gram_matrix`, which is LLᵀ."""
        terms = gram_matrix @ short - 2 * projection
        column_terms = np.einsum("ij,ij->j", short, terms)
        return self._energy + float(column_terms.sum(dtype=np.float64))


class KullbackLeiblerLoss:
    """The objective Σ A log(A / LᵀS) − A + LᵀS, evaluated in strips of rows so that LᵀS is never stored completely.

    A is `blocks`. Updates clip the factors to at least `min_entry`.
    """

    def __init__(self, blocks: Blocks[np.ndarray], min_entry: float) -> None:
        self._blocks = blocks.transform(np.ascontiguousarray)
        self._min_entry = min_entry

    def compute_objective(self, factors: FactorPair) -> float:
        return sum(self._blocks.iterate(partial(_compute_kl_divergence, factors.short), factors.long))

    def update_factors(self, factors: FactorPair, previous: FactorPair, momentum: float) -> tuple[FactorPair, float]:
        short = _extrapolate_factor(factors.short, previous.short, momentum)
        update_block = partial(_update_kl_block, short, momentum, self._min_entry)
        long, sums = self._blocks.store_and_reduce(update_block, sum_terms, factors.long, previous.long)
        update_ratios = (sums[:, 1:] / sums[:, :1]).astype(short.dtype)
        updated_factors = FactorPair(long, np.maximum(short * update_ratios, self._min_entry))
        return updated_factors, self.compute_objective(updated_factors)

    def estimate_optimality_gap(self, objective: float) -> float:
        return objective / 20  # No lower bound is known, so the gap is assumed to be 5% of the objective.


def _extrapolate_factor(factor: np.ndarray, previous_factor: np.ndarray, momentum: float) -> np.ndarray:
    """Return a new array that repeats the fraction `momentum` of the last relative change. Entries stay positive."""
    extrapolated_factor = np.minimum(factor / previous_factor, _MAX_EXTRAPOLATION_RATIO)
    extrapolated_factor *= momentum
    extrapolated_factor += 1 - momentum
    extrapolated_factor *= factor
    return extrapolated_factor


def _update_frobenius_block(
    short: np.ndarray,
    gram_matrix: np.ndarray,
    momentum: float,
    min_entry: float,
    block: np.ndarray,
    long: np.ndarray,
    previous_long: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the updated block of the long factor, and its `_compute_long_products`."""
    long = _extrapolate_factor(long, previous_long, momentum)
    _apply_frobenius_updates(long, multiply_blockwise(short, block.T), gram_matrix, min_entry)
    return long, _compute_long_products(block, long)


def _compute_long_products(block: np.ndarray, long: np.ndarray) -> np.ndarray:
    """Return the terms of LLᵀ and LA for one block, side by side."""
    return np.concatenate([long @ long.T, multiply_blockwise(long, block)], axis=1)


def _apply_frobenius_updates(
    factor: np.ndarray, projection: np.ndarray, gram_matrix: np.ndarray, min_entry: float
) -> None:
    for _ in range(_INNER_UPDATE_COUNT):
        update_ratios = gram_matrix @ factor  # The denominator, which the division overwrites.
        np.divide(projection, update_ratios, out=update_ratios)
        factor *= update_ratios
        np.maximum(factor, min_entry, out=factor)


def _update_kl_block(
    short: np.ndarray, momentum: float, min_entry: float, block: np.ndarray, long: np.ndarray, previous_long: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the updated block of the long factor, and its row sums next to the numerator of the short update."""
    long = _extrapolate_factor(long, previous_long, momentum)
    short_numerator = np.zeros_like(short)
    short_sums = short.sum(axis=1, keepdims=True)
    for row_slice in _split_into_strips(block):
        rows = block[row_slice]
        long_strip = long[:, row_slice]
        long_numerator = short @ _compute_kl_ratios(rows, long_strip, short).T
        long_strip *= long_numerator / short_sums
        np.maximum(long_strip, min_entry, out=long_strip)
        short_numerator += long_strip @ _compute_kl_ratios(rows, long_strip, short)
    return long, np.concatenate([long.sum(axis=1, keepdims=True), short_numerator], axis=1)


def _compute_kl_divergence(short: np.ndarray, block: np.ndarray, long: np.ndarray) -> float:
    divergence = 0.0
    for row_slice in _split_into_strips(block):
        rows = block[row_slice]
        approximation = long[:, row_slice].T @ short
        terms = np.maximum(rows / approximation, _MIN_KL_RATIO)
        terms = np.log(terms)
        terms *= rows
        terms += approximation - rows
        divergence += float(terms.sum())
    return divergence


def _compute_kl_ratios(rows: np.ndarray, long_strip: np.ndarray, short: np.ndarray) -> np.ndarray:
    """Compute A / LᵀS for some `rows` of A and the corresponding columns `long_strip` of L."""
    return rows / (long_strip.T @ short)


def _split_into_strips(block: np.ndarray) -> list[slice]:
    row_count, column_count = block.shape
    return split_into_blocks(row_count, min(column_count, _MAX_BLOCK_ROW_SIZE), _KL_BLOCK_SIZE)
