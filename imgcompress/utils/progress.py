"""The progress within one job, which library code reports and the progress bar of the CLI polls.

The state belongs to the process. The CLI runs a single job on a thread, and counts jobs if there are several.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

ItemT = TypeVar("ItemT")


class JobProgress(NamedTuple):
    """The current stage of a job, and the number of its steps that are complete."""

    description: str
    completed_count: int
    total_count: int


_latest_progress: JobProgress | None = None


def report_progress(description: str, completed_count: int, total_count: int) -> None:
    """Record the progress of the current stage. The call is cheap, prints nothing, and is valid on any thread.

    Parameters
    ----------
    description : str
        The name of the stage, such as "Pass 1 of 2".
    completed_count, total_count : int
        The number of completed steps, and the number of all steps of the stage.
    """
    global _latest_progress
    _latest_progress = JobProgress(description, completed_count, total_count)


def track_progress(steps: Iterable[ItemT], total_count: int) -> Iterator[ItemT]:
    """Yield `steps`, and report each one under the description of the current stage."""
    for completed_count, step in enumerate(steps, 1):
        report_progress(_latest_progress.description if _latest_progress else "", completed_count, total_count)
        yield step


def get_progress() -> JobProgress | None:
    """Return the latest report, or None if there was none since `reset_progress`."""
    return _latest_progress


def reset_progress() -> None:
    """Discard the latest report."""
    global _latest_progress
    _latest_progress = None
