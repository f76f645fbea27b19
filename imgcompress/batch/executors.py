"""Local worker pools: threads of the current process, or worker processes."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from imgcompress.exceptions import ImgcompressError
from imgcompress.utils.resources import get_available_memory

_MEMORY_BUDGET_FRACTION = 0.7
_IDLE_WORKER_BYTES = 100_000_000  # A worker with its libraries loaded, before it reads an image.
_MAX_WINDOWS_WORKER_COUNT = 61  # The limit of ProcessPoolExecutor.
_IN_FLIGHT_JOBS_PER_WORKER = 4
_COMMIT_THREADS_PER_WORKER = 2
_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class PoolLostError(ImgcompressError):
    """The worker pool is unavailable, so no further job can run."""


class WorkerPool(NamedTuple):
    """An executor with the limits for scheduling jobs on it.

    Attributes
    ----------
    executor : Executor
        Runs the jobs.
    job_thread_count : int
        Number of threads that each job may use.
    max_in_flight_count : int
        Maximum number of submitted, unfinished jobs. It exceeds the worker count, so that no worker is idle.
    memory_budget_bytes : float or None
        Limit on the total estimated memory of the in-flight jobs.
    check_health : callable
        Raises PoolLostError if the pool is unavailable.
    commit_executor : Executor or None
        Flushes and renames the output files. If None, each job commits its output files in the worker.
    """

    executor: Executor
    job_thread_count: int
    max_in_flight_count: int
    memory_budget_bytes: float | None = None
    check_health: Callable[[], None] = lambda: None
    commit_executor: Executor | None = None


@contextmanager
def start_thread_pool(job_count: int, cpu_count: int) -> Iterator[WorkerPool]:
    """Start threads, even for one job. On the main thread, a long LAPACK call would delay the handling of SIGINT."""
    worker_count = min(job_count, cpu_count)
    executor = ThreadPoolExecutor(worker_count)
    yield WorkerPool(executor, cpu_count // worker_count, _IN_FLIGHT_JOBS_PER_WORKER * worker_count)
    executor.shutdown()


@contextmanager
def start_process_pool(job_count: int, cpu_count: int) -> Iterator[WorkerPool]:
    """Start as many worker processes as `job_count`, `cpu_count` and the available memory allow."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import resource_tracker

    available_bytes = get_available_memory()
    worker_count = _choose_worker_count(job_count, cpu_count, available_bytes)
    if os.name == "posix":
        resource_tracker.ensure_running()  # Starting the tracker unblocks signals, so it precedes the signal mask.
    unrelated_processes = set(multiprocessing.active_children())
    executor = None
    commit_executor = ThreadPoolExecutor(_COMMIT_THREADS_PER_WORKER * worker_count)
    try:
        with block_termination_signals():
            context = multiprocessing.get_context("spawn")
            log_level = logging.getLogger("imgcompress").getEffectiveLevel()
            executor = ProcessPoolExecutor(worker_count, context, _initialize_worker, (log_level,))
        yield WorkerPool(
            executor,
            job_thread_count=cpu_count // worker_count,
            max_in_flight_count=_IN_FLIGHT_JOBS_PER_WORKER * worker_count,
            memory_budget_bytes=_MEMORY_BUDGET_FRACTION * (available_bytes - worker_count * _IDLE_WORKER_BYTES),
            commit_executor=commit_executor,
        )
    finally:
        # Killing is safe: idle workers have no state, and the runner deletes the temporary files of busy workers.
        with block_termination_signals():
            for worker in set(multiprocessing.active_children()) - unrelated_processes:
                worker.kill()
            if executor:
                executor.shutdown()
            commit_executor.shutdown()


def _choose_worker_count(job_count: int, cpu_count: int, available_bytes: int) -> int:
    """Return the number of workers. Idle workers may use at most half of `available_bytes`."""
    memory_limited_count = available_bytes // 2 // _IDLE_WORKER_BYTES
    worker_count = max(1, min(job_count, cpu_count, memory_limited_count))
    if sys.platform == "win32":
        worker_count = min(worker_count, _MAX_WINDOWS_WORKER_COUNT)
    return worker_count


@contextmanager
def block_termination_signals() -> Iterator[None]:
    """Defer SIGINT and SIGTERM until the context exits. Workers and threads started in it inherit the signal mask."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TERMINATION_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(log_level: int) -> None:
    logging.getLogger("imgcompress").setLevel(log_level)
    # Ctrl-C signals the entire process group, but only the parent process handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _TERMINATION_SIGNALS)
    threading.Thread(target=_exit_after_parent_process, daemon=True).start()


def _exit_after_parent_process() -> None:
    import multiprocessing

    parent_process = multiprocessing.parent_process()
    if parent_process:
        parent_process.join()
        os._exit(1)
