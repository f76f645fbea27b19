"""The samples of a matrix that are not masked: the rows and columns that have any, and the errors at those samples."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from imgcompress.backends.block_matrix import convert_to_slices
from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.quantized_factors import QuantizedFactors
from imgcompress.utils.blocks import Blocks
from imgcompress.utils.parallel import split_into_blocks

_NO_LABEL = -1


class MatrixBlock(NamedTuple):
    """Consecutive rows of a matrix."""

    values: np.ndarray  # In the dtype of the image. Excluded samples are inpainted.
    excluded_mask: np.ndarray | None


class Support(NamedTuple):
    """The rows and the columns of a matrix that have a valid sample. Only their submatrix is factorized."""

    is_valid_row: np.ndarray
    is_valid_column: np.ndarray

    def expand_factors(self, factors: Factors, fill_value: float = np.nan) -> Factors:
        """Convert factors of the submatrix to those of the matrix, with `fill_value` in the other rows and columns."""
        missing_code = _NO_LABEL if factors.codes.ndim == 1 else fill_value
        return replace(
            factors,
            codes=_expand_last_axis(factors.codes.T, self.is_valid_row, missing_code).T,
            right=_expand_last_axis(factors.right, self.is_valid_column, fill_value),
            mean=self._expand_columns(factors.mean, fill_value),
            scale=self._expand_columns(factors.scale, fill_value),
        )

    def expand_quantized_factors(self, factors: QuantizedFactors) -> QuantizedFactors:
        """Convert integer factors of the submatrix to those of the matrix, with 0 in the other rows and columns."""
        return factors._replace(
            left=_expand_last_axis(factors.left, self.is_valid_row, 0),
            right=_expand_last_axis(factors.right, self.is_valid_column, 0),
            mean=self._expand_columns(factors.mean, 0),
            column_scales=self._expand_columns(factors.column_scales, 1),
        )

    def _expand_columns(self, vector: np.ndarray | None, fill_value: float) -> np.ndarray | None:
        return None if vector is None else _expand_last_axis(vector, self.is_valid_column, fill_value)


class ValidSubmatrix(NamedTuple):
    """The result of `select_valid_submatrix`."""

    blocks: Blocks[MatrixBlock]
    row_counts: list[int]
    support: Support
    valid_sample_count: int


def select_valid_submatrix(blocks: Blocks[MatrixBlock], *, keeps_columns: bool) -> ValidSubmatrix | None:
    """Remove the rows and the columns whose samples are all excluded. Return None if no sample is valid."""
    row_masks = []
    column_counts = 0
    for is_valid_row, block_column_counts in blocks.iterate(_count_valid_samples):
        row_masks.append(is_valid_row)
        column_counts += block_column_counts
    indices = [index for index, is_valid_row in enumerate(row_masks) if is_valid_row.any()]
    if not indices:
        return None
    support = Support(np.concatenate(row_masks), np.logical_or(column_counts, keeps_columns))
    row_masks = [row_masks[index] for index in indices]
    selected_blocks = blocks.select(indices).transform(partial(_select_submatrix, support.is_valid_column), row_masks)
    row_counts = [int(is_valid_row.sum()) for is_valid_row in row_masks]
    return ValidSubmatrix(selected_blocks, row_counts, support, int(np.sum(column_counts)))


def compute_valid_mean(blocks: Blocks[MatrixBlock], shift: float, peak: float) -> np.ndarray:
    """Compute the mean of the valid samples of each column, minus `shift`."""
    sums, counts = blocks.sum(partial(_sum_valid_columns, shift, peak))
    return peak * sums / counts.clip(1)


def measure_valid_samples(
    blocks: Blocks[MatrixBlock], row_counts: list[int], factors: Factors, center: np.ndarray, shift: float, peak: float
) -> Factors:
    """Return `factors` with the RMS of the error, of the deviation from `center` and of the values at valid samples."""
    block_factors = list(map(factors.select_rows, convert_to_slices(row_counts)))
    # Standardized errors are already of order 1, and the others are normalized to prevent an overflow.
    unit = peak if factors.scale is None else 1
    divisor = peak if factors.scale is None else factors.scale
    *sums_of_squares, sample_count = blocks.sum(partial(_sum_valid_squares, center, shift, divisor), block_factors)
    rmse, centered_rms, rms = (unit * np.sqrt(np.array(sums_of_squares) / max(sample_count, 1))).tolist()
    return replace(factors, rmse=rmse, centered_rms=centered_rms, rms=rms)


def _expand_last_axis(array: np.ndarray, is_valid: np.ndarray, fill_value: float) -> np.ndarray:
    if is_valid.all():
        return array
    expanded_array = np.full((*array.shape[:-1], len(is_valid)), fill_value, array.dtype)
    expanded_array[..., is_valid] = array
    return expanded_array


def _count_valid_samples(block: MatrixBlock) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row has a valid sample, and the number of valid samples in each column."""
    row_count, column_count = block.values.shape
    if block.excluded_mask is None:
        return np.ones(row_count, bool), np.full(column_count, row_count)
    return block.excluded_mask.sum(axis=1) < column_count, row_count - block.excluded_mask.sum(axis=0)


def _select_submatrix(is_valid_column: np.ndarray, block: MatrixBlock, is_valid_row: np.ndarray) -> MatrixBlock:
    def select_entries(array: np.ndarray) -> np.ndarray:
        rows = array if is_valid_row.all() else array[is_valid_row]
        return rows if is_valid_column.all() else rows.compress(is_valid_column, axis=1)

    excluded_mask = None if block.excluded_mask is None else select_entries(block.excluded_mask)
    return MatrixBlock(select_entries(block.values), excluded_mask)


def _sum_valid_columns(shift: float, peak: float, block: MatrixBlock) -> np.ndarray:
    """Return the normalized sum and the count of the valid samples of each column."""
    sums = np.zeros((2, block.values.shape[1]))
    for row_slice in split_into_blocks(*block.values.shape):
        values = (block.values[row_slice] - np.float64(shift)) / peak
        is_valid = _get_valid_mask(block, row_slice)
        sums += [values.sum(axis=0, where=is_valid), is_valid.sum(axis=0)]
    return sums


@np.errstate(over="ignore")  # The peak of a constant image is 1 regardless of its value.
def _sum_valid_squares(
    center: np.ndarray, shift: float, divisor: np.ndarray | float, block: MatrixBlock, factors: Factors
) -> np.ndarray:
    """Return the sums of the squared errors, deviations and values, followed by the number of valid samples."""
    sums = np.zeros(4)
    for row_slice in split_into_blocks(*block.values.shape):
        values = block.values[row_slice] - np.float64(shift)
        is_valid = _get_valid_mask(block, row_slice)
        weights = is_valid / divisor
        for index, reference in enumerate((factors.select_rows(row_slice).reconstruct(), center, 0)):
            differences = (values - reference) * weights
            sums[index] += np.vdot(differences, differences)
        sums[-1] += np.count_nonzero(is_valid)
    return sums


def _get_valid_mask(block: MatrixBlock, row_slice: slice) -> np.ndarray:
    if block.excluded_mask is None:
        return np.ones(block.values[row_slice].shape, bool)
    return ~block.excluded_mask[row_slice]
