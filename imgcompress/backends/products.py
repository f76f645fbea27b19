"""Products with a matrix A in its tall orientation, of shape (long_side, short_side).

Block boundaries depend only on the shapes, so results do not depend on the thread count.
"""

from functools import lru_cache, partial
from typing import Protocol

import numpy as np

from imgcompress.backends.matrix import ScaledMatrix, sum_over_blocks
from imgcompress.utils.parallel import map_parallel, split_into_blocks

MAX_CACHE_RESIDENT_SIZE = 1 << 21  # The number of values of the largest matrix that fits in the CPU cache.
_MAX_BLOCK_COLUMN_SIZE = 1 << 13  # Longer columns do not reduce the column count of a block further.
_STRIP_SIZE = 1 << 20  # The number of values that are converted to floating point at once.
_MAX_GRAM_STRIP_SIZE = 1 << 22  # Unless AᵀA itself is larger.
_MAX_GRAM_PARTITION_COUNT = 4
_MAX_CACHED_WEIGHT_COUNT = 2048  # Per vector.


class TallView:
    """A block of a ScaledMatrix as floats of shape (long_side, short_side), which are converted on access.

    The block is transposed if the matrix is wide, and centered if `mean` is not None.
    """

    def __init__(self, block: np.ndarray, mean: np.ndarray | None, *, is_transposed: bool, dtype: np.dtype) -> None:
        self._values = block.T if is_transposed else block
        self._mean = mean
        self._is_transposed = is_transposed
        self.dtype = dtype
        self.long_side, self.short_side = self._values.shape

    def __getitem__(self, row_slice: slice) -> np.ndarray:
        """Return the rows in `row_slice`. The result may be a view; do not modify it."""
        rows = self._values[row_slice]
        if self._mean is None:
            return rows.astype(self.dtype, copy=False)
        mean = self._mean[row_slice, None] if self._is_transposed else self._mean
        return np.subtract(rows, mean, dtype=self.dtype)

    def to_array(self) -> np.ndarray:
        """Return all rows as a contiguous array, in C or Fortran order."""
        rows = self[:]
        return rows if rows.flags.forc else rows.copy("K")

    def split_into_strips(self, strip_size: int = _STRIP_SIZE) -> list[slice]:
        """Return row slices of about `strip_size` values."""
        return split_into_blocks(self.long_side, self.short_side, strip_size)


class TallMatrix:
    """A ScaledMatrix as blocks of `TallView`, which are optionally centered."""

    def __init__(self, matrix: ScaledMatrix, dtype: np.dtype, *, is_centered: bool = False) -> None:
        self.block_matrix = matrix.block_matrix
        self.dtype = dtype
        self.short_side, self.long_side = sorted(self.block_matrix.shape)
        blocks = self.block_matrix.blocks
        means = (
            self.block_matrix.split_column_vector(matrix.mean.astype(dtype)) if is_centered else [None] * len(blocks)
        )
        self.views = blocks.transform(partial(TallView, is_transposed=self.block_matrix.is_wide, dtype=dtype), means)

    def compute_gram_matrix(self) -> np.ndarray:
        """Compute AᵀA in float64."""
        return self.views.sum(_compute_gram_matrix)

    def project(self, basis: np.ndarray) -> np.ndarray:
        """Compute ``basis @ A.T``."""
        return self.block_matrix.concatenate(self.views.iterate(partial(project_view, basis)))


class KrylovProducts(Protocol):
    """The products of block Lanczos. Both implementations span the same subspace, within rounding."""

    def compute_next_block(self) -> np.ndarray:
        """Return the last block of the basis times AᵀA, or initially random combinations of the rows of A."""

    def append_block(self, basis: np.ndarray, start: int) -> np.ndarray:
        """Register the block ``basis[start:]``, and return ``basis[start:] @ AᵀA @ basis.T``."""

    def project_combinations(self, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Return ``weights @ basis @ A.T`` for leading rows of the registered basis."""


class _InMemoryProducts:
    """Retains a floating-point copy of A and the projection of the basis, which minimizes the number of products."""

    def __init__(self, view: TallView, block_size: int, max_size: int, seed: int) -> None:
        self._matrix = view.to_array()
        self._projection = np.empty((max_size, view.long_side), view.dtype)
        draw_weights = _get_cached_weights if view.long_side <= _MAX_CACHED_WEIGHT_COUNT else _draw_weights
        self._last_projection = draw_weights((block_size, view.long_side), view.dtype, seed)

    def compute_next_block(self) -> np.ndarray:
        return _multiply_thin(self._last_projection, self._matrix)

    def append_block(self, basis: np.ndarray, start: int) -> np.ndarray:
        self._last_projection = _multiply_thin(basis[start:], self._matrix.T)
        self._projection[start : len(basis)] = self._last_projection
        return (self._projection[: len(basis)] @ self._last_projection.T).T

    def project_combinations(self, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return weights @ self._projection[: len(basis)]


class _StreamedProducts:
    """Retains nothing along the long side, and computes both products of a step in one pass."""

    def __init__(self, matrix: TallMatrix, block_size: int, seed: int) -> None:
        self._matrix = matrix
        combine_rows = partial(_combine_random_rows, (block_size, matrix.long_side), seed)
        self._next_block = matrix.views.sum(combine_rows, matrix.block_matrix.block_slices)

    def compute_next_block(self) -> np.ndarray:
        return self._next_block.astype(self._matrix.dtype)

    def append_block(self, basis: np.ndarray, start: int) -> np.ndarray:
        self._next_block = self._matrix.views.sum(partial(_multiply_by_gram_matrix, basis[start:]))
        return self._next_block @ basis.T

    def project_combinations(self, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return self._matrix.project(weights @ basis)


def create_krylov_products(matrix: TallMatrix, block_size: int, max_size: int, seed: int) -> KrylovProducts:
    """Return the implementation that suits the storage of `matrix`, for a basis of at most `max_size` rows."""
    if not matrix.views.is_in_memory:
        return _StreamedProducts(matrix, block_size, seed)
    (view,) = matrix.views.iterate(lambda view: view)
    return _InMemoryProducts(view, block_size, max_size, seed)


def project_view(basis: np.ndarray, view: TallView) -> np.ndarray:
    """Compute ``basis @ view.T``, of shape (rank, long_side)."""
    projection = np.empty((len(basis), view.long_side), view.dtype)

    def project_strip(row_slice: slice) -> None:
        np.matmul(basis, view[row_slice].T, out=projection[:, row_slice])

    map_parallel(project_strip, view.split_into_strips(max(_STRIP_SIZE, basis.size)))
    return projection


def multiply_blockwise(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute ``left @ right`` in the dtype of `left`, in parallel over blocks of columns."""
    product = np.empty((len(left), right.shape[1]), left.dtype)

    def multiply_block(column_slice: slice) -> None:
        np.matmul(left, right[:, column_slice], out=product[:, column_slice])

    column_size = min(len(right), _MAX_BLOCK_COLUMN_SIZE)
    column_slices = split_into_blocks(right.shape[1], column_size, MAX_CACHE_RESIDENT_SIZE)
    map_parallel(multiply_block, column_slices)
    return product


def _multiply_thin(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute ``left @ right`` for a `left` with few rows."""
    if right.size <= MAX_CACHE_RESIDENT_SIZE:
        return (right.T @ left.T).T  # While `right` fits in the cache, BLAS is 25% faster on the transposed product.
    return multiply_blockwise(left, right)


def _compute_gram_matrix(view: TallView) -> np.ndarray:
    def compute_term(row_slice: slice) -> np.ndarray:
        rows = view[row_slice]
        return rows.T @ rows

    # Every additional strip costs one pass over AᵀA in memory, so a strip is several times as large as AᵀA.
    gram_size = view.short_side**2
    row_slices = view.split_into_strips(max(_STRIP_SIZE, min(8 * gram_size, _MAX_GRAM_STRIP_SIZE), 2 * gram_size))
    partition_count = min(_MAX_GRAM_PARTITION_COUNT, view.long_side // (4 * view.short_side))
    return sum_over_blocks(compute_term, row_slices, partition_count)


def _multiply_by_gram_matrix(vectors: np.ndarray, view: TallView) -> np.ndarray:
    def compute_term(row_slice: slice) -> np.ndarray:
        rows = view[row_slice]
        return (vectors @ rows.T) @ rows

    return sum_over_blocks(compute_term, view.split_into_strips(MAX_CACHE_RESIDENT_SIZE), max_partition_count=1)


def _draw_weights(shape: tuple[int, int], dtype: np.dtype, seed: int) -> np.ndarray:
    """Return the read-only random matrix whose product with A is the initial Lanczos block."""
    weights = np.random.default_rng(seed).random(shape, dtype) - 0.5
    weights.flags.writeable = False
    return weights


# The channels and frames of an image have equal shapes, and seeding is a significant cost for a small matrix.
_get_cached_weights = lru_cache(maxsize=8)(_draw_weights)


def _combine_random_rows(shape: tuple[int, int], seed: int, view: TallView, block_slice: slice) -> np.ndarray:
    """Multiply a block by its columns of the matrix that `_draw_weights` returns."""
    vector_count, long_side = shape
    offsets = range(block_slice.start, vector_count * long_side, long_side)
    weights = np.array([_draw_uniform_values(seed, offset, view.long_side, view.dtype) for offset in offsets]) - 0.5
    row_slices = view.split_into_strips(MAX_CACHE_RESIDENT_SIZE)
    return sum_over_blocks(lambda row_slice: weights[:, row_slice] @ view[row_slice], row_slices, max_partition_count=1)


def _draw_uniform_values(seed: int, offset: int, count: int, dtype: np.dtype) -> np.ndarray:
    """Return ``default_rng(seed).random(offset + count, dtype)[offset:]`` without generating the skipped values."""
    step_count, skipped_count = divmod(offset, 8 // dtype.itemsize)  # One step of the generator yields 64 bits.
    rng = np.random.Generator(np.random.PCG64(seed).advance(step_count))
    return rng.random(skipped_count + count, dtype)[skipped_count:]
