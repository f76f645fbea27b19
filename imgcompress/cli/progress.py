"""A terminal progress bar that appears after a short delay."""

import sys
import time
from typing import TYPE_CHECKING

import click

from imgcompress.utils.progress import get_progress, reset_progress

if TYPE_CHECKING:
    from rich.progress import Progress

_INITIAL_DELAY_SECONDS = 0.6
_REFRESH_INTERVAL_SECONDS = 0.1


class ProgressBar:
    """A progress bar on standard error. It is redrawn only by `update_progress`, so it needs no thread.

    It counts jobs. For a single job, it shows the stage that the job has passed to `report_progress`.
    """

    def __init__(self, job_count: int, *, quiet: bool) -> None:
        self._job_count = job_count
        self._is_enabled = not quiet and sys.stderr.isatty()
        self._next_refresh_time = time.monotonic() + _INITIAL_DELAY_SECONDS
        self._display: Progress | None = None
        reset_progress()

    def update_progress(self, completed_count: int) -> None:
        """Redraw the bar if the refresh interval has elapsed."""
        if not self._is_enabled or time.monotonic() < self._next_refresh_time:
            return
        self._next_refresh_time = time.monotonic() + _REFRESH_INTERVAL_SECONDS
        if self._display is None:
            self._display = self._create_display()
        self._display.start()
        (task_id,) = self._display.task_ids
        if self._job_count > 1:
            self._display.update(task_id, completed=completed_count)
        elif stage := get_progress():
            self._display.update(
                task_id, description=stage.description, completed=stage.completed_count, total=stage.total_count
            )
        self._display.tasks[0].finished_time = None  # Otherwise, the first complete stage stops the clock.
        self._display.refresh()

    def print_line(self, message: str, *, to_stderr: bool) -> None:
        """Print `message`. If its stream is a terminal, the bar is hidden until the next update."""
        if to_stderr or sys.stdout.isatty():
            self.close()
        click.echo(message, err=to_stderr)

    def close(self) -> None:
        """Remove the bar from the terminal."""
        if self._display is not None:
            self._display.stop()

    def _create_display(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        columns: list[progress.ProgressColumn] = [progress.SpinnerColumn(), progress.BarColumn()]
        if self._job_count > 1:
            columns += [progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), progress.TextColumn("remaining")]
            total_count = self._job_count
        else:
            columns += [
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.TimeElapsedColumn(),
            ]
            total_count = None
        display = progress.Progress(
            *columns,
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        display.add_task("", total=total_count)
        return display
