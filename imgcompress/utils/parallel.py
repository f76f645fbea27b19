"""Deterministic multithreading.

Block boundaries depend only on the data, and BLAS is limited to one thread, so results do not depend on the CPU count.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_MIN_PARALLEL_ITEM_SIZE = 1 << 13  # With fewer values per item, contention for the GIL dominates.
_TRIM_THRESHOLD_ALLOCATION_BYTES = 8 << 20

_thread_state = threading.local()


def split_into_blocks(item_count: int, item_size: int, block_size: int = 1 << 20) -> list[slice]:
    """Split `item_count` items of `item_size` values into consecutive slices of about `block_size` values."""
    block_item_count = max(block_size // max(item_size, 1), 1)
    if 0 < item_count <= block_item_count:
        return [slice(0, item_count)]
    return [slice(start, min(start + block_item_count, item_count)) for start in range(0, item_count, block_item_count)]


class ProcessWideSetting:
    """A reference-counted context manager for a setting that affects all threads.

    The first thread that enters applies the setting, and the last thread that exits restores the previous state.
    """

    def __init__(self, apply_setting: Callable[[], AbstractContextManager[object]]) -> None:
        self._apply_setting = apply_setting
        self._lock = threading.Lock()
        self._reference_count = 0
        self._exit_stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                setting_context = self._apply_setting()
                self._exit_stack.enter_context(setting_context)
            self._reference_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._exit_stack.close()


@cache
def _get_blas_controller() -> "ThreadpoolController":
    import numpy  # noqa: F401 - The controller detects only BLAS libraries that are already loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _set_blas_thread_counts(thread_counts: Iterable[int]) -> None:
    from threadpoolctl import OpenBLASController

    # threadpoolctl reserves OpenBLAS for the first thread that configures it, but any thread may be the last to exit.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, thread_count in zip(_get_blas_controller().lib_controllers, thread_counts, strict=True):
        library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()


@contextmanager
def _limit_blas_to_one_thread() -> Iterator[None]:
    previous_thread_counts = [library.num_threads for library in _get_blas_controller().lib_controllers]
    _set_blas_thread_counts([1] * len(previous_thread_counts))
    try:
        yield
    finally:
        _set_blas_thread_counts(previous_thread_counts)


_single_threaded_blas = ProcessWideSetting(_limit_blas_to_one_thread)


@cache
def raise_malloc_trim_threshold() -> None:
    """Allocate and free one large buffer, which raises the dynamic mmap and trim thresholds of glibc.

    Otherwise glibc returns freed memory to the kernel and faults it in again, which takes a third of the run time on
    small photos. The buffer is never written, so it has no cost with any allocator.
    """
    bytes(_TRIM_THRESHOLD_ALLOCATION_BYTES)


@contextmanager
def limit_threads(thread_count: int | None = None) -> Iterator[None]:
    """Limit BLAS to one thread, and set the thread count of `map_parallel` and `imap_parallel`.

    Parameters
    ----------
    thread_count : int, optional
        Number of threads. The default is the limit of the enclosing context, or the CPU count if there is none.
    """
    raise_malloc_trim_threshold()
    outer_thread_count = getattr(_thread_state, "thread_count", None)
    _thread_state.thread_count = thread_count or outer_thread_count or _get_cpu_count()
    try:
        with _single_threaded_blas:
            yield
    finally:
        _thread_state.thread_count = outer_thread_count


def _get_cpu_count() -> int:
    from imgcompress.utils.resources import get_cpu_count  # `svd` on a small matrix does not need this module.

    return get_cpu_count()


def get_thread_count() -> int:
    """Return the number of threads that the calling thread may use, which is 1 outside `limit_threads`."""
    return getattr(_thread_state, "thread_count", None) or 1


def map_parallel(
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], item_size: int = _MIN_PARALLEL_ITEM_SIZE
) -> list[ResultT]:
    """Apply `function` to all `items`, on threads inside `limit_threads` and sequentially outside it.

    Parameters
    ----------
    function : callable
        Function of one argument. If it calls `map_parallel`, the nested calls divide the thread limit.
    items : iterable
        Arguments of `function`.
    item_size : int, optional
        Number of array values per item. Small items are processed sequentially.

    Returns
    -------
    list
        Results in the order of `items`.
    """
    arguments = list(items)
    max_thread_count = get_thread_count()
    thread_count = min(max_thread_count, len(arguments))
    if thread_count <= 1 or item_size < _MIN_PARALLEL_ITEM_SIZE:
        return [function(argument) for argument in arguments]
    if len(arguments) == max_thread_count + 1 and max_thread_count == _get_cpu_count():
        thread_count += 1  # One extra thread is faster than processing the last item sequentially.
    with _open_thread_pool(thread_count) as pool:
        return list(pool.map(function, arguments))


def imap_parallel(function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> Iterator[ResultT]:
    """Yield the results of `map_parallel` lazily, consuming `items` only as threads become idle to bound memory."""
    thread_count = get_thread_count()
    pending_futures: deque[Future[ResultT]] = deque()
    with _open_thread_pool(thread_count) as pool:
        for argument in items:
            pending_futures.append(pool.submit(function, argument))
            if len(pending_futures) > thread_count:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()


@contextmanager
def _open_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose workers divide the thread limit of the caller equally."""
    nested_thread_count = max(1, get_thread_count() // thread_count)
    pool = ThreadPoolExecutor(thread_count, initializer=_set_thread_count, initargs=(nested_thread_count,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _set_thread_count(thread_count: int) -> None:
    _thread_state.thread_count = thread_count
