"""A Dask cluster as a worker pool, with health checks that prevent waiting indefinitely for a lost cluster."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from imgcompress.batch.executors import PoolLostError, WorkerPool
from imgcompress.exceptions import ImgcompressError, UsageError

if TYPE_CHECKING:
    from distributed import Client

    from imgcompress.pipeline.slab_set import SlabStorage

_CONNECT_TIMEOUT_SECONDS = 10
# A busy scheduler can respond slowly, whereas the connection to a terminated one fails before this timeout.
_QUERY_TIMEOUT_SECONDS = 60
_CLOSE_TIMEOUT_SECONDS = 2
_WORKER_START_TIMEOUT_SECONDS = 120
_WORKER_RESTART_TIMEOUT_SECONDS = 15
_HEALTH_CHECK_INTERVAL_SECONDS = 1
_MIN_IN_FLIGHT_LIMIT = 64
_IN_FLIGHT_JOBS_PER_THREAD = 2


@contextmanager
def connect_to_cluster(address: str) -> Iterator[WorkerPool]:
    """Connect to the Dask scheduler at `address`, and yield its workers as a pool."""
    with _open_client(address) as client:
        executor = _MonitoredExecutor(client, address)
        thread_count = executor.query_thread_count()
        yield WorkerPool(
            executor,
            job_thread_count=1,
            max_in_flight_count=max(_MIN_IN_FLIGHT_LIMIT, _IN_FLIGHT_JOBS_PER_THREAD * thread_count),
            check_health=executor.check_health,
        )


@contextmanager
def connect_to_slab_storage(address: str) -> Iterator["SlabStorage"]:
    """Connect to the Dask scheduler at `address`, and yield its workers as the storage of one collection."""
    from imgcompress.pipeline.slab_set import SlabStorage
    from imgcompress.utils.cluster_blocks import ClusterBlocks

    with _open_client(address) as client:
        from distributed import KilledWorker

        monitor = _MonitoredExecutor(client, address)
        create_blocks = partial(ClusterBlocks, client, check_health=monitor.check_health)
        try:
            yield SlabStorage(create_blocks, monitor.query_thread_count())
        except CancelledError as error:
            raise PoolLostError(f"the Dask scheduler at {address} was lost or has canceled the tasks") from error
        except KilledWorker as error:
            raise PoolLostError("several workers terminated unexpectedly, possibly out of memory") from error


@contextmanager
def _open_client(address: str) -> Iterator["Client"]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError(
            "--scheduler requires Dask: in the imgcompress source directory, run pip install '.[cluster]'"
        ) from None
    with _disable_logging():
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ImgcompressError(f"cannot connect to a Dask scheduler at {address}: {error}") from error
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close(timeout=_CLOSE_TIMEOUT_SECONDS)


@contextmanager
def _disable_logging() -> Iterator[None]:
    """Disable all logging, because Dask's threads log a traceback for each broken connection."""
    previous_level = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(previous_level)


class _MonitoredExecutor(Executor):
    """A Dask executor that raises PoolLostError if the scheduler or all workers are lost."""

    def __init__(self, client: "Client", address: str) -> None:
        self._client = client
        self._address = address
        self._executor = client.get_executor(pure=False)
        self._last_query_time = time.monotonic()
        self._worker_deadline = self._last_query_time + _WORKER_START_TIMEOUT_SECONDS

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with self._translate_connection_errors():
            return self._executor.submit(function, *args, **kwargs)

    def query_thread_count(self) -> int:
        """Return the total number of worker threads, and extend the worker deadline if it is nonzero."""
        with self._translate_connection_errors():
            thread_counts_by_worker = self._client.nthreads(callback_timeout=_QUERY_TIMEOUT_SECONDS)
            thread_count = sum(thread_counts_by_worker.values())
        self._last_query_time = time.monotonic()
        if thread_count:
            self._worker_deadline = self._last_query_time + _WORKER_RESTART_TIMEOUT_SECONDS
        return thread_count

    def check_health(self) -> None:
        """Raise PoolLostError if the connection is lost, or if there is no worker after the deadline."""
        if time.monotonic() <= self._last_query_time + _HEALTH_CHECK_INTERVAL_SECONDS:
            return
        thread_count = self.query_thread_count()
        if thread_count == 0 and self._last_query_time > self._worker_deadline:
            raise PoolLostError(f"the Dask scheduler at {self._address} has no workers; expected at least 1")

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        if self._client.status != "running":
            raise self._create_connection_error()
        try:
            yield
        except Exception as error:  # Dask has no common exception type for connection failures.
            raise self._create_connection_error() from error

    def _create_connection_error(self) -> PoolLostError:
        return PoolLostError(f"the connection to the Dask scheduler at {self._address} was lost")
