"""The functions that a worker pool calls to execute one job."""

import time
from dataclasses import replace
from typing import NamedTuple

from imgcompress.batch.jobs import Job, JobResult
from imgcompress.batch.writer import PendingRename
from imgcompress.batch.writing_task import WritingTask
from imgcompress.exceptions import ImgcompressError
from imgcompress.utils.parallel import limit_threads


class StagedJob(NamedTuple):
    """The results of a job whose output files still have their temporary names."""

    results: list[JobResult]
    renames: list[PendingRename]


def run_job(job: Job, thread_count: int | None = None) -> list[JobResult]:
    """Run `job` with at most `thread_count` threads. An exception becomes an error result, so other jobs continue."""
    start_time = time.perf_counter()
    try:
        with limit_threads(thread_count):
            results = job.task.execute_job(job)
    except ImgcompressError as error:
        results = [job.create_error_result(str(error))]
    except MemoryError:
        results = [job.create_error_result("there is not enough memory")]
    except Exception as error:
        results = [job.create_error_result(f"internal error in imgcompress: {type(error).__name__}: {error}")]
    elapsed_seconds = time.perf_counter() - start_time
    mean_seconds = elapsed_seconds / len(results)
    return [_apply_default_duration(result, mean_seconds) for result in results]


def _apply_default_duration(result: JobResult, default_seconds: float) -> JobResult:
    if result.elapsed_seconds:
        return result
    return replace(result, elapsed_seconds=default_seconds)


def stage_job(job: Job, thread_count: int) -> StagedJob:
    """Run `job` without renaming its files, so that the worker can start another job while `commit_job` syncs them."""
    renames: list[PendingRename] = []
    results = run_job(replace(job, deferred_renames=renames), thread_count)
    return StagedJob(results, renames)


def commit_job(job: Job, staged_job: StagedJob) -> list[JobResult]:
    """Flush and rename the files of `staged_job`, and return its results, or an error result on failure."""
    if isinstance(job.task, WritingTask):
        try:
            job.task.create_writer(job).commit_renames(staged_job.renames)
        except ImgcompressError as error:
            return [job.create_error_result(str(error))]
    return staged_job.results
