"""Execution on a Dask cluster that each test starts on the loopback interface."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from tests.batch.helpers import (
    ALBUM_IMAGE_COUNT,
    PROCESS_TIMEOUT_SECONDS,
    SIGINT_EXIT_CODE,
    linux_only,
    read_csv_rows,
    start_cli_process,
    wait_until,
)

LOOPBACK_HOST = "127.0.0.1"
DASHBOARD_ADDRESS = f"{LOOPBACK_HOST}:0"
SCHEDULER_FILE = Path("scheduler.json")
BATCH_TIMEOUT_SECONDS = 120
CLUSTER_LOSS_TIMEOUT_SECONDS = 60
MIN_OUTPUT_COUNT = 3
SHORT_RESTART_TIMEOUT_SCRIPT = """
import imgcompress.batch.cluster
import imgcompress.cli

imgcompress.batch.cluster._WORKER_RESTART_TIMEOUT_SECONDS = 1
imgcompress.cli.main()
"""


class DaskCluster(NamedTuple):
    processes_by_role: dict[str, subprocess.Popen]
    scheduler_address: str


def start_dask_process(*arguments):
    options = ["--host", LOOPBACK_HOST, "--dashboard-address", DASHBOARD_ADDRESS, "--scheduler-file", SCHEDULER_FILE]
    return subprocess.Popen([sys.executable, "-m", "dask", *arguments, *options], stderr=subprocess.DEVNULL)


def is_scheduler_file_complete():
    return SCHEDULER_FILE.exists() and SCHEDULER_FILE.read_text().endswith("}")


@pytest.fixture
def dask_cluster(working_directory):
    """A scheduler and one worker, in separate processes that a test can kill."""
    processes_by_role = {
        "scheduler": start_dask_process("scheduler", "--port", "0"),
        "worker": start_dask_process("worker", "--no-nanny", "--nthreads", "1"),
    }
    try:
        wait_until(is_scheduler_file_complete)
        scheduler_info = json.loads(SCHEDULER_FILE.read_text())
        yield DaskCluster(processes_by_role, scheduler_info["address"])
    finally:
        for process in processes_by_role.values():
            process.kill()
            process.wait()


def start_cluster_batch(cluster):
    """Start compressing album/ on `cluster`, and return the CLI process after `MIN_OUTPUT_COUNT` outputs exist."""
    arguments = ["compress", "album", "--scheduler", cluster.scheduler_address, "--csv", "report.csv"]
    process = start_cli_process(*arguments, command=[sys.executable, "-c", SHORT_RESTART_TIMEOUT_SCRIPT])

    def has_outputs_or_exited():
        output_paths = list(Path().glob("compressed/album/*.lrk"))
        return len(output_paths) >= MIN_OUTPUT_COUNT or process.poll() is not None

    wait_until(has_outputs_or_exited)
    return process


def test_cluster_output_equals_local_output_after_worker_is_killed(
    run_cli, album_directory, read_directory_tree, tmp_path_factory
):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host=LOOPBACK_HOST,
        dashboard_address=DASHBOARD_ADDRESS,
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        worker_directory = tmp_path_factory.mktemp("worker_directory")
        client.run(os.chdir, worker_directory)
        pids_by_worker = client.run(os.getpid)
        worker_pid = next(iter(pids_by_worker.values()))
        process = start_cli_process("svd", "album", "-r", "40", "--json", "--scheduler", cluster.scheduler_address)
        process.stdout.readline()
        psutil.Process(worker_pid).kill()
        _, stderr = process.communicate(timeout=BATCH_TIMEOUT_SECONDS)

    assert process.returncode == 0, stderr
    run_cli("svd album -r 40 -o local")
    assert read_directory_tree("compressed") == read_directory_tree("local")


def test_missing_dask_error_contains_install_command(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)

    # The port is reserved, so that a regression cannot connect to an unrelated service.
    with socket.create_server((LOOPBACK_HOST, 0)) as server:
        host, port = server.getsockname()
        result = run_cli(f"svd small.png --scheduler tcp://{host}:{port}")

    assert "pip install '.[cluster]'" in result.stderr


@pytest.mark.parametrize("killed_role", ["scheduler", "worker"])
def test_lost_cluster_prints_one_error_and_summary(album_directory, dask_cluster, killed_role):
    process = start_cluster_batch(dask_cluster)

    dask_cluster.processes_by_role[killed_role].kill()
    try:
        stdout, stderr = process.communicate(timeout=CLUSTER_LOSS_TIMEOUT_SECONDS)
    finally:
        process.kill()

    assert process.returncode == 1, stderr
    assert stderr.count(b"\n") == 1, stderr
    assert b"Dask scheduler" in stderr
    rows = read_csv_rows("report.csv")
    assert len(rows) == ALBUM_IMAGE_COUNT
    output_paths = [row["lrk"] for row in rows if row["status"] == "ok"]
    assert output_paths
    assert all(os.path.exists(path) for path in output_paths)
    unfinished_count = ALBUM_IMAGE_COUNT - len(output_paths)
    assert f"no corresponding output: {unfinished_count} not finished".encode() in stdout


@linux_only
def test_sigint_exits_silently_with_unresponsive_scheduler(album_directory, dask_cluster):
    process = start_cluster_batch(dask_cluster)

    # A stopped scheduler also ignores the close request of the client.
    dask_cluster.processes_by_role["scheduler"].send_signal(signal.SIGSTOP)
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)

    assert process.returncode == SIGINT_EXIT_CODE
    assert stderr == b""
