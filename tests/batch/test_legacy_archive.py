"""An archive from release 2.0.0, which has a marker file instead of manifests."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.batch.helpers import (
    ARCHIVE_ARGUMENTS,
    MANIFEST_NAME,
    check_archive,
    flip_middle_bit,
    get_file_mode,
    linux_only,
    read_pixels,
    write_image,
)

pytestmark = [linux_only, pytest.mark.usefixtures("thread_workers")]

STORED_ARCHIVE_PATH = Path(__file__).parent.parent / "stored" / "archive-2.0.0.tar.gz"
EXACT_NAMES = [".hidden", "2019/clip.mov", "2019/download.jpg", "icon.webp", "notes.lrk"]
TRUNCATED_COPY_BYTES = 650


@pytest.fixture(autouse=True)
def legacy_archive(working_directory):
    with tarfile.open(STORED_ARCHIVE_PATH) as tar_file:
        tar_file.extractall(filter="data")


def assert_tree_is_restored(run_cli, read_directory_tree, extra_names):
    result = run_cli("decompress archive/family -o restored -j 1")
    assert result.exit_code == 0
    original_files = read_directory_tree("family")
    restored_files = read_directory_tree("restored/family")
    assert set(restored_files) == {*EXACT_NAMES, "2019/beach.jpg.png", "scan.bmp.png", *extra_names}
    for name in EXACT_NAMES:
        assert restored_files[name] == original_files[name]
        assert os.path.getmtime(f"restored/family/{name}") == os.path.getmtime(f"family/{name}")
    np.testing.assert_array_equal(read_pixels("restored/family/scan.bmp.png"), read_pixels("family/scan.bmp"))
    np.testing.assert_array_equal(read_pixels("restored/family/2019/beach.jpg.png"), read_pixels("beach.png"))
    assert get_file_mode("restored/family/.hidden") == 0o600
    assert os.listdir("restored/family/empty") == []
    assert os.path.getmtime("restored/family/2019") == os.path.getmtime("family/2019")


def test_archive_restores_whole_despite_duplicate_names(run_cli, read_directory_tree):
    assert_tree_is_restored(run_cli, read_directory_tree, ["2019/download~1.jpg"])

    assert os.path.getsize("restored/family/2019/download~1.jpg") == TRUNCATED_COPY_BYTES
    assert run_cli("verify family archive").exit_code == 0


def test_archive_without_manifests_is_not_reported_as_intact(run_cli):
    result = run_cli("verify archive")

    assert result.exit_code == 1
    assert f"no {MANIFEST_NAME} found" in result.stderr


def test_run_with_originals_adds_manifests_and_removes_duplicates(run_cli, read_directory_tree):
    result = run_cli(ARCHIVE_ARGUMENTS, "--skip-existing", "--json")

    # The lossy default of release 2.0.0 does not meet the lossless default.
    statuses = {Path(row["input"]).name: row["status"] for row in result.json_rows if row["status"] != "skipped"}
    assert statuses == {"beach.jpg": "error"}
    assert not os.path.exists("archive/family/.imgcompress-archive")
    assert check_archive(run_cli) == {}
    assert run_cli("verify family archive").exit_code == 0
    assert_tree_is_restored(run_cli, read_directory_tree, [])


@pytest.mark.parametrize("options", ["--copy-others", ""])
def test_run_without_originals_lists_all_directories(run_cli, read_directory_tree, small_photo, options):
    write_image("new/family/new.png", small_photo)

    assert run_cli(f"compress new/family -o archive {options}").exit_code == 0

    assert check_archive(run_cli) == {"family/2019/download.jpg": "unlisted", "family/icon.webp.lrk": "unlisted"}
    assert_tree_is_restored(run_cli, read_directory_tree, ["new.png", "2019/download~1.jpg"])


def test_damaged_result_is_not_listed(run_cli, small_photo):
    flip_middle_bit("archive/family/scan.bmp.lrk")
    write_image("new/family/new.png", small_photo)

    run_cli("compress new/family -o archive --copy-others")

    assert check_archive(run_cli)["family/scan.bmp.lrk"] == "unlisted"


def test_restored_tree_is_recognized(run_cli):
    os.remove("archive/family/2019/download.jpg")
    shutil.rmtree("family")
    run_cli("decompress archive/family --format original -o .")

    result = run_cli(ARCHIVE_ARGUMENTS, "--skip-existing", "--json")

    assert {row["status"] for row in result.json_rows} == {"skipped"}
