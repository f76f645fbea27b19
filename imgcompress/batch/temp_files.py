"""Temporary file names. Each contains a run ID, which distinguishes stale files from those of a running process."""

import os
import platform
import re
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_TEMP_NAME_PATTERN = re.compile(
    r"\.imgcompress-(?P<run_id>(?P<host_id>[0-9a-f]{8})(-(?P<process_id>\d{1,9})-\w+)?)-\w+\.part"
)
_STALE_AGE_SECONDS = 7 * 24 * 3600


def generate_run_id() -> str:
    """Return a unique ID for one CLI invocation. Its workers use the same ID, also on other hosts."""
    return f"{_compute_host_id()}-{os.getpid()}-{os.urandom(4).hex()}"


def generate_temp_path(directory: Path, run_id: str) -> Path:
    """Return a random path for a temporary file of `run_id` in `directory`."""
    return directory / f".imgcompress-{run_id}-{os.urandom(6).hex()}.part"


def is_temp_name(file_name: str) -> bool:
    """Return whether `file_name` has the pattern of `generate_temp_path`."""
    return _TEMP_NAME_PATTERN.fullmatch(file_name) is not None


def remove_stale_temp_files(directories: Iterable[Path], finished_run_id: str) -> None:
    """Delete the temporary files of `finished_run_id` and of processes that were killed."""
    for directory in set(directories):
        try:
            file_names = os.listdir(directory)
        except OSError:
            continue
        for file_name in file_names:
            name_match = _TEMP_NAME_PATTERN.fullmatch(file_name)
            if name_match is None:
                continue
            path = directory / file_name
            with suppress(OSError):
                if name_match["run_id"] == finished_run_id or _is_stale(path, name_match):
                    path.unlink()


def _is_stale(path: Path, name_match: re.Match[str]) -> bool:
    if name_match["host_id"] == _compute_host_id() and name_match["process_id"]:
        import psutil

        return not psutil.pid_exists(int(name_match["process_id"]))
    # Processes on other hosts cannot be queried. Use ctime, because mtime is copied from the input file.
    return time.time() - path.stat().st_ctime > _STALE_AGE_SECONDS


def _compute_host_id() -> str:
    """Return a checksum of the host name and the PID namespace, since containers can have the same host name."""
    pid_namespace = os.path.realpath("/proc/self/ns/pid").rpartition(":")[2]
    host_identifier = os.fsencode(platform.node() + pid_namespace)
    checksum = zlib.crc32(host_identifier)
    return f"{checksum:08x}"
