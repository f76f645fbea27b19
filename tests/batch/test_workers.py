"""Job scheduling on worker processes: crashes, retries and memory limits."""

import concurrent.futures
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from imgcompress.batch import executors, runner
from imgcompress.batch.executors import WorkerPool, start_process_pool
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job, JobResult, Task
from imgcompress.batch.runner import run_jobs

CRASHING_JOB_NAME = "crash"
JOB_DURATION_SECONDS = 0.05


class TimeInterval(NamedTuple):
    start_time: float
    end_time: float


class SleepTask(Task):
    """A task that returns its execution interval, or terminates its process for the job `CRASHING_JOB_NAME`."""

    def process_job(self, job):
        if job.relative_path == CRASHING_JOB_NAME:
            os._exit(9)
        start_time = time.time()
        time.sleep(JOB_DURATION_SECONDS)
        return [JobResult(job.display_path, TimeInterval(start_time, time.time()))]


class FailOnceExecutor(ThreadPoolExecutor):
    """An executor that fails the first submission of `failing_job_name`, as Dask does if a worker disconnects."""

    def __init__(self, failing_job_name):
        super().__init__(max_workers=2)
        self.has_failed = False
        self._failing_job_name = failing_job_name

    def submit(self, function, job, thread_count):
        return super().submit(self._execute_job, function, job, thread_count)

    def _execute_job(self, function, job, thread_count):
        if job.relative_path == self._failing_job_name and not self.has_failed:
            self.has_failed = True
            raise ValueError("not enough values to unpack")
        return function(job, thread_count)


def run_sleep_jobs(job_names, input_path=""):
    """Run one `SleepTask` job for each name on two CPUs, and return the results in order."""
    jobs = [
        Job(SleepTask(), [InputFile(name, name, input_path)], display_path=name, relative_path=name)
        for name in job_names
    ]
    result_lists = run_jobs(jobs, cpu_count=2, scheduler_address=None, on_progress=lambda completed_count: None)
    return [results[0] for results in result_lists]


def test_worker_crash_fails_only_its_job():
    job_names = ["a", "b", CRASHING_JOB_NAME, "c", "d", "e"]

    results = run_sleep_jobs(job_names)

    assert [result.display_path for result in results] == job_names
    (failed_result,) = [result for result in results if result.error]
    assert failed_result.display_path == CRASHING_JOB_NAME
    assert "terminated unexpectedly" in failed_result.error


def test_jobs_exceeding_memory_budget_run_sequentially(working_directory, monkeypatch):
    monkeypatch.setattr(executors, "_MEMORY_BUDGET_FRACTION", 1e-9)
    job_names = ["a", "b", "c", "d", "e", "f"]

    results = run_sleep_jobs(job_names, str(working_directory / "photo.png"))

    assert len(results) == len(job_names)
    for previous_result, next_result in pairwise(results):
        assert previous_result.payload.end_time <= next_result.payload.start_time


def test_job_is_retried_after_pool_error(monkeypatch):
    job_names = ["a", "b", "c"]

    with FailOnceExecutor(failing_job_name="b") as executor:
        pool = WorkerPool(executor, job_thread_count=1, max_in_flight_count=4)
        monkeypatch.setattr(runner, "start_process_pool", lambda job_count, cpu_count: nullcontext(pool))
        results = run_sleep_jobs(job_names)

    assert executor.has_failed
    assert [result.display_path for result in results] == job_names
    assert {result.status for result in results} == {"ok"}


@pytest.mark.parametrize(
    ("platform", "available_bytes", "expected_worker_count"),
    [("linux", 10**12, 128), ("win32", 10**12, 61), ("linux", 10**9, 5)],
)
def test_worker_count_is_limited_by_cpus_platform_and_memory(
    monkeypatch, platform, available_bytes, expected_worker_count
):
    worker_counts = []

    def record_worker_count(worker_count, *args, **kwargs):
        worker_counts.append(worker_count)

    monkeypatch.setattr(executors, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(executors, "get_available_memory", lambda: available_bytes)
    monkeypatch.setattr(concurrent.futures, "ProcessPoolExecutor", record_worker_count)

    with start_process_pool(job_count=500, cpu_count=128) as pool:
        assert worker_counts == [expected_worker_count]
        assert 0 < pool.memory_budget_bytes < available_bytes
