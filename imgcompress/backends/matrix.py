"""The input matrix of the back ends, with its moments.

Block boundaries depend only on the shapes, so results do not depend on the thread count.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from imgcompress.backends.block_matrix import BlockMatrix
from imgcompress.backends.factors import Factors
from imgcompress.exceptions import NON_FINITE_MESSAGE, InputError
from imgcompress.utils.blocks import sum_terms
from imgcompress.utils.parallel import map_parallel, split_into_blocks

BlockT = TypeVar("BlockT")

# In this range, products neither overflow nor underflow in float32.
_MIN_MEAN_SQUARE = 1e-12
_MAX_MEAN_SQUARE = 1e12

_SHIFTED_BLOCK_SIZE = 1 << 16
_UNSHIFTED_BLOCK_SIZE = 1 << 19
_MAX_UNSHIFTED_ROW_COUNT = 1024  # Longer float32 sums accumulate significant rounding error.
_MIN_UNSHIFTED_VARIANCE_FRACTION = 1 / 64  # Relative to the energy.
_MAX_PARTITION_COUNT = 4
_MIN_PARTITION_SIZE = 1 << 20
_DOT_PRODUCT_LENGTH = 1024
_MIN_RELATIVE_DEVIATION = 1e-14  # A column with a smaller standard deviation, relative to its mean, is constant.


class _Moments(NamedTuple):
    mean: np.ndarray  # Of each column.
    variance: float  # The sum of squares about `mean`.
    row_count: int


class ScaledMatrix:
    """A matrix in its original dtype, scaled to prevent overflow and underflow, with its first two moments.

    Parameters
    ----------
    values : ndarray of shape (row_count, column_count), or BlockMatrix
        Real values.

    Attributes
    ----------
    block_matrix : BlockMatrix
        The input divided by `scale`.
    scale : float
        A power of two, which is 1 except for extreme magnitudes.
    float_dtype : dtype
        float32 for float32 and for inputs of up to 16 bits, and otherwise float64.
    mean : ndarray of shape (column_count,)
        Column means of `block_matrix`.
    variance : float
        Sum of squares of `block_matrix` about `mean`.
    energy : float
        Sum of squares of `block_matrix`.

    Raises
    ------
    InputError
        If `values` contains NaN or infinity.
    """

    def __init__(self, values: np.ndarray | BlockMatrix) -> None:
        self.block_matrix = BlockMatrix.from_array(values) if isinstance(values, np.ndarray) else values
        self.scale = 1.0
        self.row_count, self.column_count = values.shape
        self.size = self.row_count * self.column_count
        self.float_dtype = np.promote_types(values.dtype, np.float32)
        self._standardization: tuple[np.ndarray, np.ndarray] | None = None
        # A second pass over a stored matrix would cost more than the unshifted sums save.
        self._compute_moments(is_precise=not self.block_matrix.blocks.is_in_memory)
        if not _MIN_MEAN_SQUARE < self.energy / self.size < _MAX_MEAN_SQUARE:
            self._normalize_magnitude()

    @property
    def rms(self) -> float:
        """The root mean square of the unscaled input."""
        return self._convert_to_rms(self.energy)

    def _normalize_magnitude(self) -> None:
        blocks = self.block_matrix.blocks
        max_magnitude = float(np.max(list(blocks.iterate(_compute_max_magnitude))))
        if not math.isfinite(max_magnitude):
            raise InputError(NON_FINITE_MESSAGE)
        if max_magnitude > 0:
            exponent = math.frexp(max_magnitude)[1] - 1
            scaled_blocks = blocks.transform(partial(np.ldexp, dtype=self.float_dtype), [-exponent] * len(blocks))
            self.block_matrix = self.block_matrix._replace(blocks=scaled_blocks, dtype=self.float_dtype)
            self.scale = 2.0**exponent
            self._compute_moments(is_precise=self._has_precise_moments)

    def refine_moments(self) -> None:
        """Recompute the moments from shifted sums, which do not cancel. Equal rows then have the variance 0."""
        if not self._has_precise_moments:
            self._compute_moments(is_precise=True)

    @np.errstate(all="ignore")
    def _compute_moments(self, *, is_precise: bool) -> None:
        block_moments = self.block_matrix.blocks.iterate(partial(_compute_block_moments, is_precise=is_precise))
        if self.block_matrix.is_wide:
            means, variances, _ = zip(*block_moments, strict=True)
            moments = _Moments(np.concatenate(means), sum(variances), self.row_count)
        else:
            moments = reduce(_merge_moments, block_moments)
        self._has_precise_moments = is_precise
        self.mean = moments.mean
        self.variance = moments.variance
        self.energy = self.variance + self.row_count * float(self.mean @ self.mean)

    def standardize(self) -> "ScaledMatrix":
        """Return the matrix with zero mean and unit variance in each column. Its factors have `scale` set."""
        self.refine_moments()
        matrix = self.block_matrix
        block_means = matrix.split_column_vector(self.mean)
        deviations = np.sqrt(matrix.sum_columns(_sum_squared_deviations, block_means) / self.row_count)
        is_constant = deviations <= _MIN_RELATIVE_DEVIATION * np.abs(self.mean)
        # A constant column has no weight at any scale, so it receives one that suits the magnitude of the matrix.
        deviations[is_constant] = deviations[~is_constant].min(initial=np.ptp(self.mean) + deviations.max()) or 1
        standardize_block = partial(_standardize_block, dtype=self.float_dtype)
        blocks = matrix.blocks.transform(standardize_block, block_means, matrix.split_column_vector(deviations))
        standardized_matrix = ScaledMatrix(matrix._replace(blocks=blocks, dtype=self.float_dtype))
        standardized_matrix._standardization = (self.mean * self.scale, deviations * self.scale)
        return standardized_matrix

    def build_factors(
        self,
        codes: np.ndarray,
        right: np.ndarray,
        squared_error: float | None = None,
        *,
        is_centered: bool = False,
        singular_values: np.ndarray | None = None,
    ) -> Factors:
        """Convert factors of `block_matrix` to Factors of the unscaled input.

        `squared_error` is the sum of squared errors in the units of `block_matrix`. It is computed if it is None.
        """
        mean = self.mean.astype(right.dtype) if is_centered else None
        centered_rms = self._convert_to_rms(self.variance)
        if squared_error is None:
            rmse = self.compute_rmse(Factors(codes, right, 0.0, centered_rms, mean))
        else:
            rmse = self._convert_to_rms(squared_error)
        unscaled_singular_values = None if singular_values is None else singular_values * self.scale
        factors = Factors(codes, right, rmse, centered_rms, mean, unscaled_singular_values, rms=self.rms)
        if self._standardization is not None:
            original_mean, deviations = self._standardization
            return replace(factors, mean=original_mean, scale=deviations)
        if self.scale == 1:
            return factors
        scale = np.float64(self.scale)
        if codes.ndim == 1:
            return replace(factors, right=right * scale)
        unscaled_mean = None if mean is None else mean * scale
        return replace(factors, codes=codes * scale, mean=unscaled_mean)

    def compute_rmse(self, factors: Factors, factor_scale: float = 1.0) -> float:
        """Compute the RMSE, in the units of the input, of `factors` of ``block_matrix * factor_scale``."""
        matrix = self.block_matrix
        select_block = factors.select_columns if matrix.is_wide else factors.select_rows
        block_factors = list(map(select_block, matrix.block_slices))
        squared_errors = matrix.blocks.iterate(partial(_compute_squared_error, factor_scale), block_factors)
        return self._convert_to_rms(sum(squared_errors))

    def _convert_to_rms(self, sum_of_squares: float) -> float:
        return self.scale * math.sqrt(max(sum_of_squares, 0) / self.size)


@np.errstate(all="ignore")
def _compute_block_moments(block: np.ndarray, *, is_precise: bool) -> _Moments:
    """Compute the moments about an estimate of the mean, or from unshifted sums, which are three times as fast."""
    row_count, column_count = block.shape
    row_slices = split_into_blocks(row_count, column_count, _UNSHIFTED_BLOCK_SIZE)
    if not is_precise and row_slices[0].stop <= _MAX_UNSHIFTED_ROW_COUNT:
        moments = _accumulate_moments(block, None, row_slices)
        energy = moments.variance + row_count * (moments.mean @ moments.mean)
        if moments.variance > _MIN_UNSHIFTED_VARIANCE_FRACTION * energy:
            return moments
    first_row = block[0].astype(np.promote_types(block.dtype, np.float32))
    row_stride = max(1, row_count // 8)
    sampled_rows = block[row_count // 16 :: row_stride]
    estimated_mean = first_row + (sampled_rows - first_row).mean(axis=0)
    return _accumulate_moments(block, estimated_mean, split_into_blocks(row_count, column_count, _SHIFTED_BLOCK_SIZE))


def _accumulate_moments(block: np.ndarray, origin: np.ndarray | None, row_slices: list[slice]) -> _Moments:
    partition_count = min(_MAX_PARTITION_COUNT, block.size // _MIN_PARTITION_SIZE)
    sums = sum_over_blocks(partial(_compute_sums, block, origin), row_slices, partition_count)
    mean_offset = sums[:-1] / len(block)
    offset_energy = len(block) * (mean_offset @ mean_offset)
    mean = mean_offset if origin is None else origin + mean_offset
    return _Moments(mean, max(float(sums[-1] - offset_energy), 0.0), len(block))


@np.errstate(all="ignore")  # The floating-point error state is thread-local.
def _compute_sums(block: np.ndarray, origin: np.ndarray | None, row_slice: slice) -> np.ndarray:
    """Return the column sums about `origin`, followed by the sum of squares."""
    if origin is None:
        rows = np.asarray(block[row_slice], np.promote_types(block.dtype, np.float32), "C")
    else:
        rows = np.subtract(block[row_slice], origin, order="C")
    sums = np.empty(rows.shape[1] + 1)
    sums[:-1] = np.ones(len(rows), rows.dtype) @ rows
    sums[-1] = compute_sum_of_squares(rows)
    return sums


def _merge_moments(first: _Moments, second: _Moments) -> _Moments:
    """Combine the moments of two row blocks without cancellation (Chan, Golub and LeVeque, 1983)."""
    row_count = first.row_count + second.row_count
    difference = second.mean - first.mean
    second_weight = second.row_count / row_count
    between_variance = first.row_count * second_weight * float(difference @ difference)
    variance = first.variance + second.variance + between_variance
    return _Moments(first.mean + second_weight * difference, variance, row_count)


def _compute_max_magnitude(block: np.ndarray) -> float:
    return float(np.max(np.abs([float(block.min()), float(block.max())])))


def _sum_squared_deviations(block: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return sum_terms(np.square(block[row_slice] - mean).sum(axis=0) for row_slice in split_into_blocks(*block.shape))


def _standardize_block(block: np.ndarray, mean: np.ndarray, deviations: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    standardized_block = np.empty(block.shape, dtype)
    for row_slice in split_into_blocks(*block.shape):
        standardized_block[row_slice] = (block[row_slice] - mean) / deviations
    return standardized_block


def _compute_squared_error(factor_scale: float, block: np.ndarray, factors: Factors) -> float:
    squared_error = 0.0
    for row_slice in split_into_blocks(*block.shape):
        approximation = factors.select_rows(row_slice).reconstruct()
        squared_error += compute_sum_of_squares(block[row_slice] - approximation / factor_scale)
    return squared_error


def compute_sum_of_squares(array: np.ndarray) -> float:
    """Compute the sum of squares from short dot products, which keeps the float32 rounding error negligible."""
    flat_values = array.reshape(-1)
    aligned_length = len(flat_values) // _DOT_PRODUCT_LENGTH * _DOT_PRODUCT_LENGTH
    segments = flat_values[:aligned_length].reshape(-1, _DOT_PRODUCT_LENGTH)
    remainder = flat_values[aligned_length:]
    segment_sum = np.vecdot(segments, segments).sum(dtype=np.float64)
    return float(segment_sum) + float(remainder @ remainder)


def sum_over_blocks(
    compute_term: Callable[[BlockT], np.ndarray], blocks: Sequence[BlockT], max_partition_count: int
) -> np.ndarray:
    """Sum ``compute_term(block)`` in float64, from at most `max_partition_count` partial sums computed in parallel.

    The arrays that `compute_term` returns may be overwritten.
    """

    def sum_partition(partition: Sequence[BlockT]) -> np.ndarray:
        partial_sum = compute_term(partition[0]).astype(np.float64, copy=False)
        for block in partition[1:]:
            partial_sum += compute_term(block)
        return partial_sum

    partition_count = min(max_partition_count, len(blocks))
    if partition_count <= 1:
        return sum_partition(blocks)
    partitions = [blocks[start::partition_count] for start in range(partition_count)]
    first_sum, *remaining_sums = map_parallel(sum_partition, partitions)
    return sum(remaining_sums, first_sum)
