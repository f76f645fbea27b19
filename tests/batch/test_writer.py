"""Atomic output with concurrent writers, crashes, and file systems that lack a feature."""

import errno
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from tests.batch.helpers import CLI_COMMAND, linux_only, write_image

LRK_PATH = Path("compressed/small.png.svd-r1.lrk")
TWO_RANK_ARGUMENTS = "svd small.png -r 1,2 --factors"
CONCURRENT_CONTENTS = b"written by another process"
CRASH_DURING_WRITE_SCRIPT = """
import os

import numpy

import imgcompress.cli

numpy.savez = lambda *args, **kwargs: os._exit(9)
imgcompress.cli.main()
"""


def mock_os_error(monkeypatch, function_name, error_number):
    """Replace a function of `os` with a mock that raises OSError, and return the mock."""
    failing_function = Mock(side_effect=OSError(error_number, os.strerror(error_number)))
    monkeypatch.setattr(os, function_name, failing_function)
    return failing_function


def register_write_callback(monkeypatch, callback):
    """Make a command with `TWO_RANK_ARGUMENTS` call `callback` once, after it has staged all files of rank 1."""
    original_savez = np.savez
    call_count = 0

    def save_arrays_with_callback(file, **arrays):
        nonlocal call_count
        call_count += 1
        if call_count == 2:
            callback()
        original_savez(file, **arrays)

    monkeypatch.setattr(np, "savez", save_arrays_with_callback)


def simulate_case_insensitive_lookup(monkeypatch):
    """Make `os.lstat` ignore the case of the last path component."""
    original_lstat = os.lstat

    def stat_path_ignoring_case(path, **kwargs):
        directory, name = os.path.split(path)
        entry_names = os.listdir(directory) if os.path.isdir(directory) else []
        matching_name = next((entry_name for entry_name in entry_names if entry_name.lower() == name.lower()), name)
        return original_lstat(os.path.join(directory, matching_name), **kwargs)

    monkeypatch.setattr(os, "lstat", stat_path_ignoring_case)
    # On a case-insensitive file system, `realpath` preserves the case of its argument.
    monkeypatch.setattr(os.path, "realpath", lambda path, **kwargs: os.path.abspath(path))


@pytest.fixture
def case_colliding_inputs(working_directory, small_photo):
    """Two different images, in/a.png and in/A.png."""
    write_image("in/a.png", small_photo)
    write_image("in/A.png", small_photo[::-1])


@pytest.mark.parametrize(("input_arguments", "expected_file_count"), [("small.png", 4), ("small.png photo.png", 7)])
def test_complete_file_is_synced_before_rename(run_cli, monkeypatch, input_arguments, expected_file_count):
    synced_bytes_by_inode = {}

    def record_sync_of_temp_file(descriptor):
        file_stat = os.fstat(descriptor)
        is_renamed = any(path.stat().st_ino == file_stat.st_ino for path in Path().glob("out/[!.]*"))
        if not is_renamed and stat.S_ISREG(file_stat.st_mode):
            synced_bytes_by_inode[file_stat.st_ino] = file_stat.st_size

    monkeypatch.setattr(os, "fsync", record_sync_of_temp_file)

    run_cli(f"svd {input_arguments} -r 1 -o out --factors --csv out/a.csv")

    assert len(synced_bytes_by_inode) == expected_file_count
    assert synced_bytes_by_inode == {path.stat().st_ino: path.stat().st_size for path in Path("out").iterdir()}


@pytest.mark.parametrize("input_arguments", ["small.png", "small.png photo.png"])
def test_fsync_failure_leaves_no_files(run_cli, read_directory_tree, monkeypatch, input_arguments):
    mock_os_error(monkeypatch, "fsync", errno.ENOSPC)

    result = run_cli(f"svd {input_arguments} -r 1")

    assert result.exit_code == 1
    assert "No space left" in result.stderr
    assert read_directory_tree("compressed") == {}


@pytest.mark.parametrize("supports_hard_links", [True, False])
def test_output_does_not_replace_concurrently_created_file(
    run_cli, read_directory_tree, monkeypatch, supports_hard_links
):
    if not supports_hard_links:
        mock_os_error(monkeypatch, "link", errno.EPERM)
    register_write_callback(monkeypatch, lambda: LRK_PATH.write_bytes(CONCURRENT_CONTENTS))

    result = run_cli(TWO_RANK_ARGUMENTS)

    assert result.exit_code == 1
    assert "--force" in result.stderr
    assert LRK_PATH.read_bytes() == CONCURRENT_CONTENTS
    assert [name for name in read_directory_tree("compressed") if name.startswith(".")] == []


def test_report_does_not_replace_concurrently_created_file(run_cli, monkeypatch):
    report_path = Path("a.csv")
    register_write_callback(monkeypatch, lambda: report_path.write_bytes(CONCURRENT_CONTENTS))

    result = run_cli(TWO_RANK_ARGUMENTS, "--csv", report_path)

    assert result.exit_code == 1
    assert report_path.read_bytes() == CONCURRENT_CONTENTS


def test_temp_files_of_running_process_are_preserved(run_cli, read_directory_tree, monkeypatch):
    register_write_callback(
        monkeypatch, lambda: subprocess.run([*CLI_COMMAND, "svd", "small.png", "-r", "3"], check=True)
    )

    result = run_cli(TWO_RANK_ARGUMENTS)

    assert result.exit_code == 0
    expected_names = {f"small.png.svd-r{rank}.{suffix}" for rank in (1, 2) for suffix in ("lrk", "npz", "png")}
    expected_names |= {"small.png.svd-r3.lrk", "small.png.svd-r3.png"}
    assert set(read_directory_tree("compressed")) == expected_names


def test_temp_files_of_crashed_process_are_removed(run_cli, read_directory_tree):
    subprocess.run([sys.executable, "-c", CRASH_DURING_WRITE_SCRIPT, "svd", "photo.png", "-r", "1", "--factors"])
    assert [Path(name).suffix for name in read_directory_tree("compressed")] == [".part"]

    run_cli("svd small.png -r 1 --no-image")

    assert list(read_directory_tree("compressed")) == [LRK_PATH.name]


@pytest.mark.parametrize(
    ("function_name", "arguments"),
    [
        ("utime", "svd small.png -r 1"),
        ("link", "svd small.png -r 1"),
        # Only an archive sets the modes of its files and directories explicitly.
        ("chmod", "compress family --copy-others -j 1"),
    ],
)
def test_unsupported_system_call_does_not_change_output(
    run_cli, read_directory_tree, monkeypatch, small_photo, function_name, arguments
):
    write_image("family/a.png", small_photo)
    Path("family/b.pdf").write_bytes(b"%PDF-1")
    os.chmod("family", 0o777)  # The umask clears some bits of 0o777, so the output directory requires chmod.
    run_cli(arguments, "-o", "expected")
    failing_function = mock_os_error(monkeypatch, function_name, errno.EPERM)

    for _ in range(2):
        result = run_cli(arguments, "--skip-existing")
        assert result.exit_code == 0

    failing_function.assert_called()
    assert read_directory_tree("compressed") == read_directory_tree("expected")


@linux_only
@pytest.mark.parametrize("arguments", ["compress family", "compress family small.png --copy-others"])
def test_every_directory_is_synced_after_it_gains_an_entry(run_cli, monkeypatch, small_photo, arguments):
    write_image("family/nested/a.png", small_photo)
    synced_paths = set()

    def record_directory_entries(descriptor):
        synced_path = Path(f"/proc/self/fd/{descriptor}").resolve()
        if synced_path.is_dir():
            synced_paths.update(synced_path.iterdir())

    monkeypatch.setattr(os, "fsync", record_directory_entries)

    run_cli(f"{arguments} -o out/archive -j 1")

    output_directory = Path("out").resolve()
    assert output_directory / "archive/family/nested/a.png.lrk" in synced_paths
    assert {output_directory, *output_directory.rglob("*")} <= synced_paths


def test_missing_root_directory_is_error(run_cli, monkeypatch):
    # On Windows, the root of an absent drive is not a directory, and is its own parent.
    monkeypatch.setattr(Path, "is_dir", lambda path: False)
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=FileNotFoundError(errno.ENOENT, "The drive was not found")))

    result = run_cli("compress small.png -o out")

    assert result.exit_code == 1
    assert result.stderr == "Error: small.png: cannot write out/small.png.lrk: The drive was not found\n"


@linux_only
@pytest.mark.parametrize("arguments", ["svd in -r 1", "svd in/a.png -r 1 --plot out/a.png --basis out/A.png"])
def test_output_names_collide_on_case_insensitive_file_system(
    run_cli, read_directory_tree, case_colliding_inputs, monkeypatch, arguments
):
    case_sensitive_result = run_cli(arguments, "-o", "out")
    assert case_sensitive_result.exit_code == 0
    shutil.rmtree("out")
    simulate_case_insensitive_lookup(monkeypatch)

    result = run_cli(arguments, "-o", "out", "--force")

    assert result.exit_code == 2
    assert "be named" in result.stderr
    assert read_directory_tree("out") == {}


@linux_only
def test_collection_member_names_collide_on_case_insensitive_file_system(
    run_cli, read_directory_tree, case_colliding_inputs, monkeypatch
):
    run_cli("svd in --layout images -r 2 -o collection.lrk")
    run_cli("decompress collection.lrk -o case_sensitive")
    assert list(read_directory_tree("case_sensitive")) == ["in/A.png", "in/a.png"]
    simulate_case_insensitive_lookup(monkeypatch)

    result = run_cli("decompress collection.lrk --force")

    assert result.exit_code == 1
    assert "equal on this file system" in result.stderr
    assert read_directory_tree("restored") == {}


@linux_only
def test_name_collision_in_archive_affects_only_one_file(run_cli, case_colliding_inputs, monkeypatch):
    Path("in/z.txt").write_text("z")
    simulate_case_insensitive_lookup(monkeypatch)

    rows = run_cli("compress in -o out --copy-others --json -j 1").json_rows

    assert [row["status"] for row in rows] == ["ok", "error", "ok"]
    assert "would both be named" in rows[1]["error"]
