"""Scheduling of jobs on a worker pool, with bounded memory and results in input order."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from imgcompress.batch.cluster import connect_to_cluster
from imgcompress.batch.executors import (
    PoolLostError,
    WorkerPool,
    block_termination_signals,
    start_process_pool,
    start_thread_pool,
)
from imgcompress.batch.jobs import Job, JobResult, SkipReason
from imgcompress.batch.temp_files import remove_stale_temp_files
from imgcompress.batch.worker import StagedJob, commit_job, run_job, stage_job
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import ImgcompressError
from imgcompress.pipeline.load import estimate_decoded_bytes

_PEAK_MEMORY_FACTOR = 10  # Estimated peak memory of a job, relative to the size of its decoded input.
_POLL_INTERVAL_SECONDS = 0.2


def run_jobs(
    jobs: Sequence[Job], cpu_count: int, scheduler_address: str | None, on_progress: Callable[[int], None]
) -> Generator[list[JobResult], None, None]:
    """Run `jobs` and yield their results in order. Closing the generator stops the workers.

    Parameters
    ----------
    jobs : sequence of Job
        Jobs to run.
    cpu_count : int
        Number of local CPUs to use.
    scheduler_address : str or None
        Address of a Dask scheduler. If None, the jobs run locally.
    on_progress : callable
        Called several times per second with the number of completed jobs.

    Yields
    ------
    list of JobResult
        The results of one job.

    Raises
    ------
    PoolLostError
        If the cluster is lost. It is raised after results have been yielded for all jobs.
    """
    if scheduler_address and len(jobs) == 1 and jobs[0].is_collection and jobs[0].task.distributes_collections:
        jobs = [replace(jobs[0], scheduler_address=scheduler_address)]
        scheduler_address = None
    scheduler = _JobScheduler(jobs, on_progress)
    start_pool: Callable[[], AbstractContextManager[WorkerPool]]
    if scheduler_address:
        start_pool = partial(connect_to_cluster, scheduler_address)
    elif len(jobs) == 1 or all(job.task.releases_gil for job in jobs):
        start_pool = partial(start_thread_pool, len(jobs), cpu_count)
    else:
        start_pool = partial(start_process_pool, scheduler.pending_count, cpu_count)
    try:
        yield from scheduler.pop_ready_results()
        while scheduler.pending_count:
            with start_pool() as pool:
                yield from scheduler.run_pending_jobs(pool)
    except PoolLostError:
        yield from scheduler.iterate_remaining_results()
        raise
    finally:
        _remove_temp_files(jobs)


def _remove_temp_files(jobs: Sequence[Job]) -> None:
    task = jobs[0].task if jobs else None
    if isinstance(task, WritingTask) and not task.output_options.dry_run:
        remove_stale_temp_files((task.get_output_stem(job).parent for job in jobs), task.output_options.run_id)


class _JobScheduler:
    """The state of one call to `run_jobs`. Jobs are identified by their index."""

    def __init__(self, jobs: Sequence[Job], on_progress: Callable[[int], None]) -> None:
        self._jobs = jobs
        self._on_progress = on_progress
        self._completed_results: dict[int, list[JobResult]] = {}
        self._pending_indices: deque[int] = deque()
        self._in_flight_indices: dict[Future[Any], int] = {}
        self._yielded_count = 0
        self._is_pool_broken = False
        # Any in-flight job can have caused a worker crash. Each is retried in isolation, and fails on a second crash.
        self._isolated_retry_indices: set[int] = set()
        self._memory_estimates: dict[int, int] = {}
        for index, job in enumerate(jobs):
            # This check can read the entire input file, so progress is reported.
            results = job.task.find_completed_results(job)
            if results:
                self._completed_results[index] = results
                on_progress(len(self._completed_results))
            else:
                self._pending_indices.append(index)

    @property
    def pending_count(self) -> int:
        """The number of jobs that are waiting to be submitted."""
        return len(self._pending_indices)

    def pop_ready_results(self) -> Iterator[list[JobResult]]:
        """Yield the results of the completed jobs that are next in input order."""
        while self._yielded_count in self._completed_results:
            results = self._completed_results.pop(self._yielded_count)
            self._yielded_count += 1
            yield results

    def iterate_remaining_results(self) -> Iterator[list[JobResult]]:
        """Yield the results of all remaining jobs, and mark the incomplete jobs as not finished."""
        for index in range(self._yielded_count, len(self._jobs)):
            if index in self._completed_results:
                yield self._completed_results[index]
            else:
                yield [JobResult(self._jobs[index].display_path, skip_reason=SkipReason.NOT_FINISHED)]

    def run_pending_jobs(self, pool: WorkerPool) -> Iterator[list[JobResult]]:
        """Run jobs and yield their results until none is pending or `pool` is broken."""
        self._is_pool_broken = False
        while self._in_flight_indices or (self._pending_indices and not self._is_pool_broken):
            self._submit_jobs(pool)
            finished_futures = wait(self._in_flight_indices, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done
            for future in finished_futures:
                if not future.cancelled():
                    self._handle_finished_future(future, pool)
            self._on_progress(self._yielded_count + len(self._completed_results))
            yield from self.pop_ready_results()
            if any(future.cancelled() for future in finished_futures):
                raise PoolLostError("the Dask scheduler was lost or has canceled the jobs")
            if self._in_flight_indices:
                pool.check_health()

    def _submit_jobs(self, pool: WorkerPool) -> None:
        job_function: Callable[[Job, int], object] = stage_job if pool.commit_executor else run_job
        try:
            while not self._is_pool_broken and self._pending_indices and self._can_submit_next_job(pool):
                job = self._jobs[self._pending_indices[0]]
                with block_termination_signals():  # `submit` can start a worker process.
                    future = pool.executor.submit(job_function, job, pool.job_thread_count)
                self._in_flight_indices[future] = self._pending_indices.popleft()
        except BrokenExecutor:
            self._is_pool_broken = True

    def _handle_finished_future(self, future: Future[Any], pool: WorkerPool) -> None:
        index = self._in_flight_indices.pop(future)
        error = future.exception()
        if error is not None:
            self._handle_pool_error(index, error)
        elif pool.commit_executor and isinstance(future.result(), StagedJob):
            # `submit` can start a thread, which must not receive the signals intended for the main thread.
            with block_termination_signals():
                commit_future = pool.commit_executor.submit(commit_job, self._jobs[index], future.result())
                self._in_flight_indices[commit_future] = index
        else:
            self._complete_job(index, future.result())

    def _handle_pool_error(self, index: int, error: BaseException) -> None:
        """Retry the job at `index` once.

        Jobs do not raise, so `error` is from the pool. Dask, for example, discards the results of a terminated worker.
        """
        if isinstance(error, BrokenExecutor):
            self._is_pool_broken = True
        if index in self._isolated_retry_indices or _is_dask_killed_worker(error):
            error_result = self._jobs[index].create_error_result(_format_pool_error(error))
            self._complete_job(index, [error_result])
        else:
            self._isolated_retry_indices.add(index)
            self._pending_indices.appendleft(index)

    def _complete_job(self, index: int, results: list[JobResult]) -> None:
        self._completed_results[index] = results
        self._memory_estimates.pop(index, None)

    def _can_submit_next_job(self, pool: WorkerPool) -> bool:
        if not self._in_flight_indices:
            return True
        indices = [*self._in_flight_indices.values(), self._pending_indices[0]]
        if len(indices) > pool.max_in_flight_count or self._isolated_retry_indices.intersection(indices):
            return False
        return pool.memory_budget_bytes is None or self._estimate_total_memory(indices) <= pool.memory_budget_bytes

    def _estimate_total_memory(self, indices: Collection[int]) -> int:
        for index in indices:
            if index not in self._memory_estimates:
                self._memory_estimates[index] = _estimate_job_memory(self._jobs[index])
        return sum(self._memory_estimates[index] for index in indices)


def _estimate_job_memory(job: Job) -> int:
    """Return the estimated peak memory of `job` in bytes."""
    source = job.input_files[0].source
    if isinstance(source, bytes):
        return 0
    try:
        return _PEAK_MEMORY_FACTOR * estimate_decoded_bytes(Path(source))
    except ImgcompressError:  # The job will fail immediately and report this error.
        return 0


def _is_dask_killed_worker(error: BaseException) -> bool:
    """Return whether `error` reports that Dask has already retried the job on several workers."""
    return type(error).__name__ == "KilledWorker"


def _format_pool_error(error: BaseException) -> str:
    if isinstance(error, BrokenExecutor) or _is_dask_killed_worker(error):
        return "the worker process terminated unexpectedly, possibly because it ran out of memory"
    return f"the worker failed: {type(error).__name__}: {error}"
