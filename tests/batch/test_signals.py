"""Commands that are interrupted by a signal or by a closed output pipe."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.batch.helpers import (
    PROCESS_TIMEOUT_SECONDS,
    SIGINT_EXIT_CODE,
    linux_only,
    run_with_skip_existing,
    start_cli_process,
    wait_for_processes,
)

pytestmark = linux_only

JOB_START_DELAY_SECONDS = 2
# Installed as sitecustomize.py, this script sends SIGINT to a starting worker and then to the CLI's process group.
INTERRUPT_WORKER_SCRIPT = """
import os
import signal
import sys

if "--multiprocessing-fork" in sys.orig_argv:
    signal.raise_signal(signal.SIGINT)
    os.killpg(0, signal.SIGINT)
"""
INTERRUPT_IMPORT_TEMPLATE = """
import signal
import sys

def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == {module_name!r}:
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt_import)

from imgcompress.cli import main

main()
"""


def assert_sigint_exits_cleanly(process, read_directory_tree):
    """Send SIGINT to the process group, and assert that no message, worker or temporary file remains."""
    workers = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)

    assert process.returncode == SIGINT_EXIT_CODE
    assert stderr.strip() == b""
    assert wait_for_processes(workers) == []
    assert all(name.endswith((".lrk", ".png")) for name in read_directory_tree("compressed"))


def test_sigint_during_batch_exits_cleanly(album_directory, read_directory_tree):
    process = start_cli_process("svd", "album", "-r", "300", "--json")
    process.stdout.readline()

    assert_sigint_exits_cleanly(process, read_directory_tree)


def test_sigint_during_single_job_exits_cleanly(album_directory, read_directory_tree):
    process = start_cli_process("nmf", "album/0.bmp", "--tol", "0", "--max-iter", "99999", "--loss", "kl", "--json")
    time.sleep(JOB_START_DELAY_SECONDS)

    assert_sigint_exits_cleanly(process, read_directory_tree)


def test_sigint_during_worker_startup_exits_silently(working_directory, monkeypatch):
    (working_directory / "sitecustomize.py").write_text(INTERRUPT_WORKER_SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(working_directory), prepend=os.pathsep)

    process = start_cli_process("compress", "photo.png", "small.png", "-j", "2")
    # `communicate` also waits until every worker has closed its copy of the pipes.
    _, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)

    assert process.returncode == SIGINT_EXIT_CODE
    assert stderr == b""


@pytest.mark.parametrize("module_name", ["click", "numpy", "matplotlib"])
def test_sigint_during_import_exits_silently(working_directory, module_name):
    script = INTERRUPT_IMPORT_TEMPLATE.format(module_name=module_name)
    command = [sys.executable, "-c", script, "svd", "small.png", "--plot", "plot.png"]

    process = subprocess.run(command, capture_output=True)

    assert process.returncode == SIGINT_EXIT_CODE
    assert process.stderr == b""


def test_skip_existing_resumes_after_sigkill(run_cli, album_directory, read_directory_tree):
    process = start_cli_process("svd", "album", "-r", "40", "--json")
    process.stdout.readline()
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)
    assert wait_for_processes(workers) == []

    statuses = run_with_skip_existing(run_cli, "svd album -r 40")

    assert set(statuses) == {"ok", "skipped"}
    run_cli("svd album -r 40 -o uninterrupted")
    assert read_directory_tree("compressed") == read_directory_tree("uninterrupted")


def test_closed_stdout_pipe_exits_silently_without_temp_files(album_directory, read_directory_tree):
    process = start_cli_process("svd", "album", "-r", "40", "--json")
    process.stdout.readline()

    process.stdout.close()
    stderr = process.stderr.read()
    process.wait(timeout=PROCESS_TIMEOUT_SECONDS)

    assert stderr == b""
    assert [name for name in read_directory_tree("compressed") if name.endswith(".part")] == []
