"""A matrix in blocks, and the conversion of arrays that are not in memory: memory-mapped, Zarr, HDF5 and Dask."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from imgcompress.backends.factors import validate_matrix
from imgcompress.exceptions import InputError
from imgcompress.utils.blocks import Blocks, LocalBlocks
from imgcompress.utils.parallel import limit_threads, split_into_blocks
from imgcompress.utils.units import format_bytes

BLOCK_SIZE = 1 << 23  # In values. Each thread holds one block, and at most one floating-point copy of it.
_MIN_BLOCK_COLUMN_COUNT = 1024  # Narrower blocks would fragment the writes to a temporary file.
_QUANTIZED_VALUE_BYTES = 2
_MAX_CHUNK_ROW_SIZE = 1 << 26  # In values. Blocks are aligned with the chunks of a stored array up to this size.


class BlockMatrix(NamedTuple):
    """A matrix that is split along its longer axis: into row blocks if it is tall, and into column blocks otherwise.

    Every algorithm then combines only results whose size depends on the shorter axis.
    """

    blocks: Blocks[np.ndarray]
    block_slices: Sequence[slice]  # Along the longer axis.
    shape: tuple[int, int]
    dtype: np.dtype
    max_memory_bytes: int | None = None  # A limit on the factors, which are in memory even if the blocks are not.

    @classmethod
    def from_array(cls, values: np.ndarray) -> "BlockMatrix":
        """Wrap an array in memory as a single block."""
        row_count, column_count = values.shape
        block_slice = slice(0, max(values.shape))
        return cls(LocalBlocks.from_value(values), [block_slice], (row_count, column_count), values.dtype)

    @classmethod
    def from_row_blocks(
        cls, blocks: Blocks[np.ndarray], row_counts: Sequence[int], column_count: int, dtype: np.dtype
    ) -> "BlockMatrix":
        """Wrap row blocks. A wide matrix is rearranged, in a temporary file or among the workers of a cluster."""
        row_count = sum(row_counts)
        shape = (row_count, column_count)
        if row_count >= column_count:
            return cls(blocks, convert_to_slices(row_counts), shape, dtype)
        if blocks.is_in_memory:
            return cls(blocks, [slice(0, column_count)], shape, dtype)
        row_block_size = min(max(row_counts) * column_count, BLOCK_SIZE)
        block_size = max(row_block_size, row_count * _MIN_BLOCK_COLUMN_COUNT)
        column_slices = split_into_blocks(column_count, row_count, block_size)
        return cls(blocks.split_columns(np.asarray, row_count, column_slices), column_slices, shape, dtype)

    @property
    def is_wide(self) -> bool:
        return self.shape[0] < self.shape[1]

    def split_column_vector(self, vector: np.ndarray) -> list[np.ndarray]:
        """Return, for each block, the entries of `vector` that belong to its columns."""
        return [vector[block_slice] if self.is_wide else vector for block_slice in self.block_slices]

    def sum_columns(self, function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """Combine the results of a `function` that sums over the rows of a block."""
        if self.is_wide:
            return self.concatenate(self.blocks.iterate(function, *arguments))
        return self.blocks.sum(function, *arguments)

    def concatenate(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        """Concatenate one array per block along the last axis, without holding all of them at once."""
        result = None
        for block_slice, part in zip(self.block_slices, parts, strict=True):
            if len(self.block_slices) == 1:
                return part
            if result is None:
                self.check_factor_size(math.prod(part.shape[:-1]), part.dtype)
                result = np.empty((*part.shape[:-1], max(self.shape)), part.dtype)
            result[..., block_slice] = part
        assert result is not None
        return result

    def check_factor_size(self, rank: int, dtype: np.dtype) -> None:
        """Raise InputError if `rank` components and their quantized copy exceed `max_memory_bytes`."""
        required_bytes = rank * sum(self.shape) * (dtype.itemsize + _QUANTIZED_VALUE_BYTES)
        check_memory(f"the factors of rank {rank:,}", required_bytes, self.max_memory_bytes)

    def to_array(self) -> np.ndarray:
        """Load the complete matrix."""
        if self.is_wide:
            return self.concatenate(self.blocks.iterate(np.asarray))
        return self.concatenate(self.blocks.iterate(np.transpose)).T


def open_matrix(matrix: Any, *, is_read_repeatedly: bool = False) -> BlockMatrix:
    """Validate the argument of `svd`, `pca` or `nmf`. An array in a file or on a cluster is not loaded.

    With `is_read_repeatedly`, the blocks of a chunked array are decoded or computed once, into a temporary file.
    """
    if not _is_stored_array(matrix):
        return BlockMatrix.from_array(validate_matrix(matrix))
    if hasattr(matrix, "isel"):  # An xarray.DataArray. An HDF5 dataset also has the attribute `dims`.
        return open_matrix(matrix.data, is_read_repeatedly=is_read_repeatedly)
    if hasattr(matrix, "compute_chunk_sizes") and np.isnan(matrix.shape).any():
        matrix = matrix.copy().compute_chunk_sizes()
    corner_shape = [min(length, 1) for length in matrix.shape]
    dtype = validate_matrix(np.zeros(corner_shape, matrix.dtype.newbyteorder("="))).dtype
    client = _find_dask_client(matrix)
    if client is not None:
        return _distribute_dask_array(matrix, dtype, client)

    row_count, column_count = matrix.shape
    row_slices = _split_stored_rows(matrix)

    def read_block(index: int) -> np.ndarray:
        return _convert_block(matrix[row_slices[index]], dtype)

    if len(row_slices) == 1:
        return BlockMatrix.from_array(read_block(0))
    blocks: Blocks[np.ndarray] = LocalBlocks(read_block, len(row_slices))
    if is_read_repeatedly and hasattr(matrix, "chunks") and row_count >= column_count:
        blocks = blocks.store(np.asarray)
    row_counts = [row_slice.stop - row_slice.start for row_slice in row_slices]
    return BlockMatrix.from_row_blocks(blocks, row_counts, column_count, dtype)


def limit_block_threads(matrix: Any) -> AbstractContextManager[None]:
    """Return a context in which threads process the blocks of a stored array. For other arrays, BLAS is parallel."""
    return limit_threads() if _is_stored_array(matrix) else nullcontext()


def check_memory(subject: str, required_bytes: int, max_memory_bytes: int | None) -> None:
    """Raise InputError if `subject`, a plural noun phrase, requires more than `max_memory_bytes`."""
    if max_memory_bytes is not None and required_bytes > max_memory_bytes:
        raise InputError(
            f"{subject} require {format_bytes(required_bytes)} of memory, which exceeds the limit of "
            f"{format_bytes(max_memory_bytes)}; --max-memory raises it, and --resize or --gray reduces the size"
        )


def convert_to_slices(lengths: Iterable[int]) -> list[slice]:
    """Return consecutive slices with `lengths`, starting at 0."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def _is_stored_array(matrix: Any) -> bool:
    is_chunked = hasattr(matrix, "chunks") and isinstance(getattr(matrix, "dtype", None), np.dtype)
    return is_chunked or isinstance(matrix, np.memmap)


def _convert_block(block: Any, dtype: np.dtype) -> np.ndarray:
    return validate_matrix(np.asanyarray(block)).astype(dtype, copy=False)


def _split_stored_rows(matrix: Any) -> list[slice]:
    """Split the rows at chunk boundaries where possible, so that no chunk is decoded twice per pass."""
    row_count, column_count = matrix.shape
    chunk_shape = getattr(matrix, "chunksize", None) or getattr(matrix, "chunks", None) or (1, 1)
    chunk_row_count = chunk_shape[0]
    if chunk_row_count * column_count > _MAX_CHUNK_ROW_SIZE:
        return split_into_blocks(row_count, column_count, _MAX_CHUNK_ROW_SIZE)
    block_row_count = max(BLOCK_SIZE // (chunk_row_count * column_count), 1) * chunk_row_count
    return split_into_blocks(row_count, 1, block_row_count)


def _find_dask_client(matrix: Any) -> Any:
    """Return the default client of a Dask cluster if `matrix` is a Dask array, and otherwise None."""
    if not hasattr(matrix, "rechunk") or "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _distribute_dask_array(matrix: Any, dtype: np.dtype, client: Any) -> BlockMatrix:
    from imgcompress.utils.cluster_blocks import ClusterBlocks, compute_chunks

    row_count, column_count = matrix.shape
    long_axis = int(row_count < column_count)
    short_axis = 1 - long_axis
    if matrix.numblocks[short_axis] > 1:
        matrix = matrix.rechunk({short_axis: -1, long_axis: "auto"}, block_size_limit=BLOCK_SIZE * dtype.itemsize)
    lengths = matrix.chunks[long_axis]
    futures = [future for future, length in zip(compute_chunks(client, matrix), lengths, strict=True) if length]
    blocks = ClusterBlocks[np.ndarray](client, futures).transform(_convert_block, [dtype] * len(futures))
    return BlockMatrix(blocks, convert_to_slices(filter(None, lengths)), (row_count, column_count), dtype)
