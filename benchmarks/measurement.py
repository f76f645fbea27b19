"""Measurement of time and peak memory, and Markdown output.

This module must not import NumPy, because a child process inherits the peak memory of its parent.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

_REPOSITORY_DIRECTORY = Path(__file__).parent.parent
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_DEFAULT_REPEAT_COUNT = 3
_DEFAULT_TIME_LIMIT_SECONDS = 5.0
_MILLISECOND_FORMAT_LIMIT_SECONDS = 0.9995  # At three significant digits, this rounds to 1 s.
_IMAGE_SUFFIXES = (".png", ".jpg")


class ProcessMeasurement(NamedTuple):
    """The resource usage and the output of a command."""

    elapsed_seconds: float
    peak_megabytes: float  # The peak resident set size of the largest process.
    stdout: str = ""


def measure_call_seconds(
    function: Callable[[], object],
    repeat_count: int = _DEFAULT_REPEAT_COUNT,
    time_limit_seconds: float = _DEFAULT_TIME_LIMIT_SECONDS,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return the minimum duration of up to `repeat_count` calls. No call starts after `time_limit_seconds`."""
    durations: list[float] = []
    while len(durations) < repeat_count and sum(durations) < time_limit_seconds:
        start_time = clock()
        function()
        durations.append(clock() - start_time)
    return min(durations)


def measure_module(
    module_name: str, *arguments: object, repeat_count: int = _DEFAULT_REPEAT_COUNT
) -> ProcessMeasurement:
    """Return the fastest of up to `repeat_count` executions of `python -m module_name`.

    No execution starts after `_DEFAULT_TIME_LIMIT_SECONDS`. Paths in `arguments` must be absolute, because each
    execution has an empty temporary working directory.
    """
    command = [sys.executable, "-m", module_name, *map(str, arguments)]
    measurements: list[ProcessMeasurement] = []
    total_seconds = 0.0
    while len(measurements) < repeat_count and total_seconds < _DEFAULT_TIME_LIMIT_SECONDS:
        measurement = _measure_process(command)
        measurements.append(measurement)
        total_seconds += measurement.elapsed_seconds
    return min(measurements, key=lambda measurement: measurement.elapsed_seconds)


def _measure_process(command: Sequence[str]) -> ProcessMeasurement:
    """Execute `command` once, and raise CalledProcessError if its exit code is not 0."""
    environment = os.environ | {"PYTHONPATH": str(_REPOSITORY_DIRECTORY)}
    with tempfile.TemporaryDirectory() as working_directory, tempfile.TemporaryFile("w+") as stdout_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, cwd=working_directory, stdout=stdout_file, env=environment)
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
        elapsed_seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, command)
        stdout_file.seek(0)
        peak_megabytes = resource_usage.ru_maxrss * _RSS_UNIT_BYTES / 1e6
        return ProcessMeasurement(elapsed_seconds, peak_megabytes, stdout_file.read())


def generate_input(generator_name: str, source_path: Path, output_path: Path, *arguments: int) -> Path:
    """Execute a generator of `benchmarks.input_generation` in a child process, and return `output_path`."""
    module_name = "benchmarks.input_generation"
    measure_module(module_name, generator_name, source_path.resolve(), output_path, *arguments, repeat_count=1)
    return output_path


def list_image_paths(directory: Path) -> list[Path]:
    """Return the sorted absolute paths of the PNG and JPEG files in `directory`."""
    return sorted(path for path in directory.resolve().iterdir() if path.suffix.lower() in _IMAGE_SUFFIXES)


def format_duration(seconds: float) -> str:
    """Format a duration with three significant digits, in milliseconds or seconds."""
    if seconds < _MILLISECOND_FORMAT_LIMIT_SECONDS:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table. Each row is flushed as soon as `rows` yields it."""
    print("|", " | ".join(headings), "|")
    print("|---" * len(headings) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
