"""`Blocks` in the memory of Dask workers.

Blocks are futures and never scattered data, so the scheduler can recompute those of a lost worker.
"""

import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imgcompress.utils.blocks import Blocks, BlockT, ReductionT, ResultT
from imgcompress.utils.parallel import limit_threads
from imgcompress.utils.progress import track_progress

if TYPE_CHECKING:
    from distributed import Client, Future

_HEALTH_CHECK_INTERVAL_SECONDS = 1


class ClusterBlocks(Blocks[BlockT]):
    """Blocks that the workers of a cluster store and process.

    Parameters
    ----------
    client : distributed.Client
    blocks : sequence
        For each block, a future or a small value.
    check_health : callable, optional
        Called periodically while waiting for a result. It raises an exception if the cluster is lost.
    """

    def __init__(self, client: "Client", blocks: Sequence[Any], check_health: Callable[[], None] | None = None) -> None:
        self._client = client
        self._blocks = blocks
        self._check_health = check_health

    def __len__(self) -> int:
        return len(self._blocks)

    def iterate(self, function: Callable[..., ResultT], *arguments: Any) -> Iterator[ResultT]:
        return self._gather_results(self._submit_tasks(function, arguments))

    def store_and_reduce(
        self,
        function: Callable[..., tuple[ResultT, Any]],
        reduce: Callable[[Iterator[Any]], ReductionT],
        *arguments: Any,
    ) -> tuple["Blocks[ResultT]", ReductionT]:
        pairs = self._submit_tasks(function, arguments)
        stored_blocks = self._client.map(operator.getitem, pairs, [0] * len(pairs))
        summaries = self._client.map(operator.getitem, pairs, [1] * len(pairs))
        del pairs  # Releases the pairs on the workers.
        reduction = reduce(self._gather_results(summaries))
        return ClusterBlocks(self._client, stored_blocks, self._check_health), reduction

    def split_columns(
        self, function: Callable[..., np.ndarray], row_count: int, column_slices: Sequence[slice], *arguments: Any
    ) -> "Blocks[np.ndarray]":
        import dask.array

        row_blocks = self._submit_tasks(function, arguments)
        descriptions = self._client.map(operator.attrgetter("shape", "dtype"), row_blocks)
        row_arrays = [
            dask.array.from_delayed(row_block, shape, dtype)
            for row_block, (shape, dtype) in zip(row_blocks, self._gather_results(descriptions), strict=True)
        ]
        column_counts = tuple(column_slice.stop - column_slice.start for column_slice in column_slices)
        matrix = dask.array.concatenate(row_arrays).rechunk((row_count, column_counts), method="tasks")
        return ClusterBlocks(self._client, compute_chunks(self._client, matrix), self._check_health)

    def select(self, indices: Sequence[int]) -> "Blocks[BlockT]":
        return ClusterBlocks(self._client, [self._blocks[index] for index in indices], self._check_health)

    def _submit_tasks(self, function: Callable[..., Any], arguments: Sequence[Any]) -> list["Future"]:
        elements = [argument._blocks if isinstance(argument, ClusterBlocks) else argument for argument in arguments]
        with warnings.catch_warnings():
            # Dask recommends scattering a basis of more than 10 MB, but scattered data does not survive its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.map(_Task(function), self._blocks, *elements, pure=False, key="imgcompress")

    def _gather_results(self, futures: list["Future"]) -> Iterator[Any]:
        """Yield the results in order, and release each one on its worker. Empties `futures`."""
        pending_futures = deque(futures)
        futures.clear()
        results = (self._wait_for_result(pending_futures.popleft()) for _ in range(len(pending_futures)))
        return track_progress(results, len(pending_futures))

    def _wait_for_result(self, future: "Future") -> Any:
        while True:
            try:
                return future.result(timeout=_HEALTH_CHECK_INTERVAL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
                if self._check_health is not None:
                    self._check_health()


class _Task:
    """A function that runs on one thread, because the worker processes several blocks at once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        with limit_threads(1):
            return self._function(*arguments)


def compute_chunks(client: "Client", array: Any) -> list["Future"]:
    """Start computing a Dask array on the cluster, and return the future of each chunk in C order."""
    return client.compute(list(array.to_delayed().ravel()))
