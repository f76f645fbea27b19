"""Helpers for tests that run the CLI on files, in this process or in a subprocess."""

import csv
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

CLI_COMMAND = [sys.executable, "-m", "imgcompress"]
ARCHIVE_ARGUMENTS = "compress family -o archive --copy-others -j 1"
RESTORE_ARGUMENTS = "decompress archive/family --format original -o restored -j 1"
VERSION_1_LRK_PATH = Path(__file__).parent.parent / "stored" / "svd-planes.lrk"
MANIFEST_NAME = "imgcompress-manifest.jsonl"
ALBUM_IMAGE_COUNT = 40
SIGINT_EXIT_CODE = 130
PROCESS_TIMEOUT_SECONDS = 30

_EXIT_TIMEOUT_SECONDS = 10
_EXIT_POLL_INTERVAL_SECONDS = 0.05
_CONDITION_TIMEOUT_SECONDS = 60
_CONDITION_POLL_INTERVAL_SECONDS = 0.002

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux file names and signals")


def write_image(path, pixels):
    """Write `pixels` in the format that the suffix of `path` specifies, creating missing parent directories."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def read_pixels(file):
    with Image.open(file) as image:
        return np.asarray(image)


def read_csv_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def get_file_mode(file):
    """Return the permission bits of a path or file descriptor."""
    return stat.S_IMODE(os.stat(file).st_mode)


def overwrite_preserving_mtime(path, contents):
    file_stat = os.stat(path)
    Path(path).write_bytes(contents)
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))


def flip_middle_bit(path):
    contents = bytearray(Path(path).read_bytes())
    contents[len(contents) // 2] ^= 1
    overwrite_preserving_mtime(path, contents)


def check_archive(run_cli, directory="archive"):
    """Run `verify ARCHIVE`, check its exit code, and return the verdict of each failure by its relative path."""
    result = run_cli(f"verify {directory} --json")
    failed_rows = [row for row in result.json_rows if row["status"] != "ok"]
    assert result.exit_code == (1 if failed_rows else 0)
    return {Path(row["input"]).relative_to(directory).as_posix(): row["verdict"] for row in failed_rows}


def run_with_skip_existing(run_cli, arguments):
    """Run a command with `--skip-existing`, and return the status of each JSON row."""
    result = run_cli(arguments, "--skip-existing", "--json")
    return [row["status"] for row in result.json_rows]


def start_cli_process(*arguments, command=CLI_COMMAND):
    """Start the CLI in a new session, so that a signal to its process group does not reach pytest."""
    return subprocess.Popen(
        [*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    )


def wait_for_processes(processes):
    """Wait until all psutil `processes` have exited, and return the processes that still run after the timeout."""
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while True:
        running_processes = [process for process in processes if _is_process_running(process)]
        if not running_processes or time.monotonic() >= deadline:
            return running_processes
        time.sleep(_EXIT_POLL_INTERVAL_SECONDS)


def _is_process_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(predicate):
    """Poll `predicate` until it returns True, and fail the test after the timeout."""
    deadline = time.monotonic() + _CONDITION_TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"{predicate.__name__} is false after {_CONDITION_TIMEOUT_SECONDS} s"
        time.sleep(_CONDITION_POLL_INTERVAL_SECONDS)
