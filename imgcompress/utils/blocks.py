"""One interface for data that is split into blocks, whether they are in memory, in a temporary file or on a cluster.

An algorithm maps a function over the blocks, and combines the small results. The function must be picklable, and must
not modify a block, because a cluster can evaluate it again after the loss of a worker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from imgcompress.utils.parallel import imap_parallel

BlockT = TypeVar("BlockT")
ResultT = TypeVar("ResultT")
ReductionT = TypeVar("ReductionT")


class Blocks(ABC, Generic[BlockT]):
    """An ordered sequence of blocks.

    Like the built-in `map`, the methods call ``function(block, *elements)`` with one element of each of `arguments`.
    An argument is a sequence with one element per block, or the result of `store` for the same blocks.
    """

    is_in_memory = False  # There is a single block, which is in the memory of this process.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def iterate(self, function: Callable[..., ResultT], *arguments: Any) -> Iterator[ResultT]:
        """Yield the result for each block in order."""

    @abstractmethod
    def store_and_reduce(
        self,
        function: Callable[..., tuple[ResultT, Any]],
        reduce: Callable[[Iterator[Any]], ReductionT],
        *arguments: Any,
    ) -> tuple["Blocks[ResultT]", ReductionT]:
        """Store the first result of `function` next to each block, and pass the second results to `reduce`."""

    @abstractmethod
    def split_columns(
        self, function: Callable[..., np.ndarray], row_count: int, column_slices: Sequence[slice], *arguments: Any
    ) -> "Blocks[np.ndarray]":
        """Return the column blocks of the matrix whose row blocks are the results of `function`."""

    @abstractmethod
    def select(self, indices: Sequence[int]) -> "Blocks[BlockT]":
        """Return the blocks at `indices`."""

    def store(self, function: Callable[..., ResultT], *arguments: Any) -> "Blocks[ResultT]":
        """Store the result of `function` next to each block."""
        stored_blocks, _ = self.store_and_reduce(partial(_append_empty_summary, function), list, *arguments)
        return stored_blocks

    def transform(self, function: Callable[..., ResultT], *arguments: Any) -> "Blocks[ResultT]":
        """Return the results of `function` as blocks, which are recomputed on each use unless they are in memory.

        `arguments` must be sequences.
        """
        if self.is_in_memory:
            return self.store(function, *arguments)
        return _TransformedBlocks(self, function, arguments)

    def sum(self, function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """Sum the results of `function` in block order."""
        return sum_terms(self.iterate(function, *arguments))


class LocalBlocks(Blocks[BlockT]):
    """Blocks that threads process. Stored results are in memory if the blocks are, and otherwise in a temporary file.

    Parameters
    ----------
    read_block : callable
        Returns the block at an index. It must be thread-safe.
    block_count : int
    is_in_memory : bool, default False
    """

    def __init__(self, read_block: Callable[[int], BlockT], block_count: int, *, is_in_memory: bool = False) -> None:
        self._read_block = read_block
        self._block_count = block_count
        self.is_in_memory = is_in_memory

    @classmethod
    def from_value(cls, block: BlockT) -> "LocalBlocks[BlockT]":
        """Wrap data that is in memory as a single block."""
        return cls([block].__getitem__, 1, is_in_memory=True)

    def __len__(self) -> int:
        return self._block_count

    def __getitem__(self, index: int) -> BlockT:
        return self._read_block(index)

    def iterate(self, function: Callable[..., ResultT], *arguments: Any) -> Iterator[ResultT]:
        def process_block(index: int) -> ResultT:
            return function(self[index], *(argument[index] for argument in arguments))

        if self.is_in_memory:  # Such a block is large, and `function` parallelizes its processing.
            return map(process_block, range(len(self)))
        from imgcompress.utils.progress import track_progress

        return track_progress(imap_parallel(process_block, range(len(self))), len(self))

    def store_and_reduce(
        self,
        function: Callable[..., tuple[ResultT, Any]],
        reduce: Callable[[Iterator[Any]], ReductionT],
        *arguments: Any,
    ) -> tuple["Blocks[ResultT]", ReductionT]:
        storage = self._create_storage()

        def generate_summaries() -> Iterator[Any]:
            for block, summary in self.iterate(function, *arguments):
                storage.append(block)
                yield summary

        reduction = reduce(generate_summaries())
        return LocalBlocks(storage.__getitem__, len(self), is_in_memory=self.is_in_memory), reduction

    def split_columns(
        self, function: Callable[..., np.ndarray], row_count: int, column_slices: Sequence[slice], *arguments: Any
    ) -> "Blocks[np.ndarray]":
        from imgcompress.utils.scratch import ColumnBlockFile

        column_blocks = ColumnBlockFile(row_count, column_slices)
        for row_block in self.iterate(function, *arguments):
            column_blocks.append_rows(row_block)
        return LocalBlocks(column_blocks.read_block, len(column_slices))

    def select(self, indices: Sequence[int]) -> "Blocks[BlockT]":
        return LocalBlocks(lambda index: self[indices[index]], len(indices), is_in_memory=self.is_in_memory)

    def _create_storage(self) -> Any:
        if self.is_in_memory:
            return []
        from imgcompress.utils.scratch import ObjectFile

        return ObjectFile()


class _TransformedBlocks(Blocks[BlockT]):
    def __init__(self, source: Blocks[Any], transform: Callable[..., BlockT], arguments: tuple[Any, ...]) -> None:
        self._source = source
        self._transform = transform
        self._arguments = arguments

    def __len__(self) -> int:
        return len(self._source)

    def iterate(self, function: Callable[..., ResultT], *arguments: Any) -> Iterator[ResultT]:
        return self._source.iterate(self._compose(function), *self._arguments, *arguments)

    def store_and_reduce(
        self,
        function: Callable[..., tuple[ResultT, Any]],
        reduce: Callable[[Iterator[Any]], ReductionT],
        *arguments: Any,
    ) -> tuple["Blocks[ResultT]", ReductionT]:
        return self._source.store_and_reduce(self._compose(function), reduce, *self._arguments, *arguments)

    def split_columns(
        self, function: Callable[..., np.ndarray], row_count: int, column_slices: Sequence[slice], *arguments: Any
    ) -> "Blocks[np.ndarray]":
        composed_function = self._compose(function)
        return self._source.split_columns(composed_function, row_count, column_slices, *self._arguments, *arguments)

    def select(self, indices: Sequence[int]) -> "Blocks[BlockT]":
        arguments = tuple([argument[index] for index in indices] for argument in self._arguments)
        return _TransformedBlocks(self._source.select(indices), self._transform, arguments)

    def _compose(self, function: Callable[..., ResultT]) -> Callable[..., ResultT]:
        return partial(_apply_after_transform, function, self._transform, len(self._arguments))


def sum_terms(terms: Iterable[np.ndarray]) -> np.ndarray:
    """Sum arrays in order, in float64 if there are several. The first array may be overwritten."""
    term_iterator = iter(terms)
    total = next(term_iterator)
    for term in term_iterator:
        total = total.astype(np.float64, copy=False)
        total += term
    return total


def _append_empty_summary(function: Callable[..., ResultT], *arguments: Any) -> tuple[ResultT, None]:
    return function(*arguments), None


def _apply_after_transform(
    function: Callable[..., ResultT], transform: Callable[..., Any], argument_count: int, block: Any, *arguments: Any
) -> ResultT:
    return function(transform(block, *arguments[:argument_count]), *arguments[argument_count:])
