"""The rule for processing several small matrices in one array operation. Batches depend only on the shapes."""

from imgcompress.utils.parallel import split_into_blocks

MAX_BATCHED_MATRIX_SIZE = 1 << 13
_MIN_BATCHED_MATRIX_COUNT = 8
_VALUES_PER_BATCH = 1 << 17


def split_into_batches(matrix_count: int, matrix_size: int) -> list[slice]:
    """Partition matrices of `matrix_size` values. Unless they are many and small, each batch has length 1."""
    is_batched = matrix_count >= _MIN_BATCHED_MATRIX_COUNT and matrix_size <= MAX_BATCHED_MATRIX_SIZE
    return split_into_blocks(matrix_count, matrix_size, _VALUES_PER_BATCH if is_batched else 1)
