"""All eigenvalues of a Gram matrix, and the exact Gram matrix of 8-bit samples from float32 products."""

import numpy as np

from imgcompress.utils.parallel import map_parallel, split_into_blocks

# The magnitude of a term is at most 255², so a sum of 256 terms is an integer below 2²⁴, which float32 represents.
_EXACT_SUM_LENGTH = 256
_PANEL_HEIGHT = 384
_MIN_FAST_SIDE = 1024  # Below this side, the Gram matrix has a negligible cost.
_MAX_FAST_SIZE = 1 << 26  # The number of values in the float32 copy.
# If the side is a multiple of this length, the rows share cache sets, which slows LAPACK by a sixth.
_ALIASING_LENGTH = 256
_PADDING_LENGTH = 8


def compute_eigenvalues(gram_matrix: np.ndarray) -> np.ndarray:
    """Return the eigenvalues in ascending order. Only the lower triangle of `gram_matrix` is read."""
    side = len(gram_matrix)
    if side % _ALIASING_LENGTH == 0:
        gram_matrix = np.pad(gram_matrix, (0, _PADDING_LENGTH))  # This adds eigenvalues of 0, which are the smallest.
    return np.linalg.eigvalsh(gram_matrix)[-side:]


def is_large_byte_matrix(values: np.ndarray) -> bool:
    """Return whether `compute_byte_gram_matrix` applies to `values`, and is faster than a float64 product."""
    return values.dtype.itemsize == 1 and min(values.shape) >= _MIN_FAST_SIDE and values.size <= _MAX_FAST_SIZE


def compute_byte_gram_matrix(values: np.ndarray, is_centered: bool) -> np.ndarray:
    """Compute the smaller Gram matrix of an 8-bit matrix, as accurately as in float64 and in half the time.

    Parameters
    ----------
    values : ndarray of shape (row_count, column_count)
        8-bit integers.
    is_centered : bool
        Whether to subtract the column means first.

    Returns
    -------
    ndarray of shape (short_side, short_side)
        Only the lower triangle is defined.
    """
    row_count, column_count = values.shape
    # The matrix is S + 1·rᵀ, where S is an integer matrix, and r is the remainder of the rounded column means.
    mean = values.sum(axis=0, dtype=np.int64) / row_count if is_centered else np.zeros(column_count)
    rounded_mean = np.rint(mean)
    remainder = rounded_mean - mean
    integer_matrix = np.subtract(values, rounded_mean, dtype=np.float32)
    if row_count < column_count:
        gram_matrix = _multiply_exactly(integer_matrix.T)
        if is_centered:
            row_terms = np.einsum("ij,j->i", integer_matrix, remainder) + remainder @ remainder / 2
            gram_matrix += row_terms
            gram_matrix += row_terms[:, None]
    else:
        gram_matrix = _multiply_exactly(integer_matrix)
        if is_centered:
            gram_matrix -= np.outer(row_count * remainder, remainder)
    return gram_matrix


def _multiply_exactly(tall_matrix: np.ndarray) -> np.ndarray:
    """Return the lower triangle of AᵀA in float64, for a float32 matrix A of integers from -255 to 255."""
    long_side, short_side = tall_matrix.shape
    gram_matrix = np.zeros((short_side, short_side))

    def compute_panel(panel_slice: slice) -> None:
        panel = gram_matrix[panel_slice, : panel_slice.stop]
        product = np.empty(panel.shape, np.float32)
        for row_slice in split_into_blocks(long_side, 1, _EXACT_SUM_LENGTH):
            block = tall_matrix[row_slice]
            panel += np.matmul(block[:, panel_slice].T, block[:, : panel_slice.stop], out=product)

    map_parallel(compute_panel, split_into_blocks(short_side, 1, _PANEL_HEIGHT))
    return gram_matrix
