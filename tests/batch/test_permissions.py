"""Outputs are at most as permissive as their inputs."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.batch.helpers import (
    ARCHIVE_ARGUMENTS,
    CLI_COMMAND,
    MANIFEST_NAME,
    get_file_mode,
    linux_only,
    run_with_skip_existing,
    write_image,
)

pytestmark = linux_only


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def collect_file_modes(directory):
    return {get_file_mode(path) for path in Path(directory).rglob("*") if path.is_file()}


def find_secondary_group_id():
    """Return a group other than the effective group that this process can assign to a file, or None."""
    if os.geteuid() == 0:
        return os.getegid() + 1
    secondary_group_ids = set(os.getgroups()) - {os.getegid()}
    return min(secondary_group_ids, default=None)


@pytest.mark.parametrize(
    "arguments",
    [
        "compress small.png -o out/a.lrk --csv out/a.csv",
        "svd small.png -r 1,2 -o out --factors --plot out/a.svg --basis out/b.png",
        "variance small.png --html out/a.html --plot out/a.pdf --csv out/a.csv",
        "compare small.png --size 6KB --plot out/a.png",
        "variance photo.png small.png --csv out/a.csv",
        "svd small.png duplicate.png --layout images -r 1 -o out",
        "decompress small.lrk -o out",
        "info small.lrk --csv out/a.csv",
    ],
)
def test_all_outputs_of_private_input_are_private(run_cli, arguments):
    shutil.copy("small.png", "duplicate.png")
    os.chmod("small.png", 0o600)
    run_cli("svd small.png -r 1 -o small.lrk")

    result = run_cli(arguments)

    assert result.exit_code == 0
    assert collect_file_modes("out") == {0o600}


@pytest.mark.parametrize(
    ("input_mode", "expected_mode"), [(0o640, 0o640), (0o604, 0o604), (0o444, 0o444), (0o777, 0o644)], ids=oct
)
def test_output_inherits_input_mode_restricted_by_umask(run_cli, input_mode, expected_mode):
    os.chmod("small.png", input_mode)

    run_cli("svd small.png -r 1")

    assert collect_file_modes("compressed") == {expected_mode}


def test_output_is_private_before_first_write(run_cli, monkeypatch):
    recorded_modes = []
    original_savez = np.savez

    def record_mode_and_save_arrays(file, **arrays):
        recorded_modes.append(get_file_mode(file.fileno()))
        original_savez(file, **arrays)

    monkeypatch.setattr(np, "savez", record_mode_and_save_arrays)
    os.chmod("small.png", 0o600)

    run_cli("svd small.png -r 1 --factors")

    assert recorded_modes == [0o600]


def test_replaced_output_has_intersection_of_previous_mode_and_input_mode(run_cli):
    arguments = "svd small.png -r 1 --csv out/a.csv -o out"
    run_cli(arguments)

    os.chmod("small.png", 0o600)
    run_cli(arguments)
    assert collect_file_modes("out") == {0o600}

    os.chmod("small.png", 0o644)
    run_cli(arguments, "--force")
    assert collect_file_modes("out") == {0o600}


@pytest.mark.parametrize(
    ("input_argument", "mirrored_directory"), [("in", "out/in"), ("in/.", "out"), ("in/**/*.png", "out")]
)
def test_mirrored_directories_inherit_input_modes(run_cli, small_photo, input_argument, mirrored_directory):
    write_image("in/private/a.png", small_photo)
    os.chmod("in", 0o750)
    os.chmod("in/private", 0o700)

    run_cli("svd -r 1 -o out --csv a.csv", input_argument)

    assert get_file_mode(mirrored_directory) == 0o750
    assert get_file_mode(f"{mirrored_directory}/private") == 0o700
    assert get_file_mode("a.csv") == 0o600


def test_files_are_restricted_if_existing_output_directory_is_more_permissive(run_cli, small_photo):
    write_image("in/a.png", small_photo)
    os.chmod("in", 0o700)
    os.makedirs("out/in")

    run_cli("svd in -r 1 -o out")

    assert get_file_mode("out/in") == 0o755
    assert collect_file_modes("out") == {0o600}


@pytest.mark.parametrize("options", ["", "--copy-others"])
def test_resumed_run_applies_tightened_file_mode(run_cli, options):
    run_cli(f"compress small.png -o out {options}")
    assert collect_file_modes("out") == {0o644}
    os.chmod("small.png", 0o600)

    assert run_with_skip_existing(run_cli, f"compress small.png -o out {options}") == ["skipped"]

    assert collect_file_modes("out") == {0o600}


def test_resumed_archive_and_restoration_apply_tightened_modes(run_cli, small_photo):
    write_image("family/private/a.png", small_photo)
    Path("family/b.txt").write_text("secret")
    restore_arguments = "decompress archive/family -o restored -j 1"
    run_cli(ARCHIVE_ARGUMENTS)
    run_cli(restore_arguments)
    os.chmod("family/private", 0o700)
    os.chmod("family/b.txt", 0o600)

    assert run_with_skip_existing(run_cli, ARCHIVE_ARGUMENTS) == ["skipped"] * 2
    assert run_with_skip_existing(run_cli, restore_arguments) == ["skipped"] * 2

    for directory in ("archive/family", "restored/family"):
        assert get_file_mode(f"{directory}/private") == 0o700
        assert get_file_mode(f"{directory}/b.txt") == 0o600
    assert get_file_mode(f"archive/family/{MANIFEST_NAME}") == 0o600


def test_group_bits_are_not_granted_to_different_group(run_cli):
    group_id = find_secondary_group_id()
    if group_id is None:
        pytest.skip("requires membership of a second group")
    os.chown("small.png", uid=-1, gid=group_id)
    os.chmod("small.png", 0o640)

    run_cli("svd small.png -r 1")

    assert collect_file_modes("compressed") == {0o600}


def test_stdin_output_inherits_mode_of_redirected_file_and_is_private_for_pipe(working_directory):
    command = [*CLI_COMMAND, "svd", "-", "-r", "1", "-o"]
    os.chmod("small.png", 0o640)

    with open("small.png", "rb") as input_file:
        subprocess.run([*command, "file.lrk"], stdin=input_file, check=True)
    subprocess.run([*command, "pipe.lrk"], input=Path("small.png").read_bytes(), check=True)
    subprocess.run([*CLI_COMMAND, "compress", "-", "--copy-others", "-o", "archive"], input=b"text", check=True)

    assert collect_file_modes("archive") == {0o600}
    assert get_file_mode("file.lrk") == 0o640
    assert get_file_mode("pipe.lrk") == 0o600
