"""Repeated runs on one archive: restored trees, changed inputs, name conflicts and long names."""

import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
from PIL import Image

from imgcompress.batch.decode_task import DecodeTask
from tests.batch.helpers import (
    ARCHIVE_ARGUMENTS,
    MANIFEST_NAME,
    RESTORE_ARGUMENTS,
    check_archive,
    flip_middle_bit,
    linux_only,
    read_pixels,
    run_with_skip_existing,
    write_image,
)
from tests.helpers.image_files import HEIC_FILE, encode_with_pillow

pytestmark = pytest.mark.usefixtures("thread_workers")

LOSSY_TARGET = "--psnr 30"


@pytest.fixture(autouse=True)
def original_directory(working_directory):
    """The directory family/, which contains the document other.txt."""
    os.mkdir("family")
    Path("family/other.txt").write_text("other")


@pytest.fixture
def jpeg_data(small_photo):
    return encode_with_pillow(small_photo, "JPEG", quality=100)


def list_stored_names():
    return sorted(set(os.listdir("archive/family")) - {MANIFEST_NAME, "other.txt"})


def assert_archive_restores(run_cli, read_directory_tree):
    """Assert that both forms of `verify` pass, and that the restored tree has the names of the originals."""
    assert check_archive(run_cli) == {}
    assert run_cli("verify family archive").exit_code == 0
    assert run_cli(RESTORE_ARGUMENTS).exit_code == 0
    assert list(read_directory_tree("restored/family")) == list(read_directory_tree("family"))


def write_heic(path):
    """Write a HEIC file with a trailing `free` box, so that encoding its samples is smaller than embedding it."""
    box_bytes = 20_000
    padding = np.random.default_rng(0).bytes(box_bytes - 8)
    Path(path).write_bytes(HEIC_FILE + box_bytes.to_bytes(4) + b"free" + padding)


@pytest.mark.parametrize("restore_options", ["--format original", ""])
@pytest.mark.parametrize("target", ["", LOSSY_TARGET])
def test_only_new_photo_is_added_to_restored_tree(
    run_cli, read_directory_tree, monkeypatch, small_photo, jpeg_data, target, restore_options
):
    for name in ("a.png", "b.bmp", "c.gif", "d.webp", "e.avif"):
        write_image(f"family/{name}", small_photo[:32, :32])
    tifffile.imwrite("family/f.tif", small_photo, compression="zlib", compressionargs={"level": 1})
    Path("family/g.jpg").write_bytes(jpeg_data)
    write_heic("family/h.heic")
    arguments = f"{ARCHIVE_ARGUMENTS} {target}"
    run_cli(arguments)
    original_files = read_directory_tree("family")
    stored_names = list_stored_names()
    shutil.rmtree("family")
    run_cli(f"decompress archive/family -o . {restore_options}")
    assert read_directory_tree("family") != original_files
    assert os.path.exists("family/h.heic") == (not target)
    write_image("family/new.png", small_photo[::-1])

    rows = run_cli(arguments, "--skip-existing", "--json").json_rows

    assert {row["input"]: row["status"] for row in rows if row["status"] != "skipped"} == {"family/new.png": "ok"}
    assert list_stored_names() == [*stored_names, "new.png.lrk"]
    assert check_archive(run_cli) == {}
    assert run_cli("verify family archive").exit_code == 0
    monkeypatch.setattr(DecodeTask, "process_job", Mock(side_effect=AssertionError("the digest is not recorded")))
    assert set(run_with_skip_existing(run_cli, arguments)) == {"skipped"}


def test_edited_restored_file_is_not_skipped(run_cli, small_photo):
    write_heic("family/a.heic")
    arguments = f"{ARCHIVE_ARGUMENTS} {LOSSY_TARGET}"
    run_cli(arguments)
    os.remove("family/a.heic")
    write_image("family/a.heic.png", small_photo)
    assert run_cli("verify family archive").exit_code == 1

    assert run_with_skip_existing(run_cli, arguments) == ["ok", "skipped"]

    assert list_stored_names() == ["a.heic.lrk", "a.heic.png.lrk"]


@pytest.mark.parametrize("target", ["", LOSSY_TARGET])
def test_completed_file_supersedes_its_truncated_copy(run_cli, read_directory_tree, jpeg_data, target):
    Path("family/a.jpg").write_bytes(jpeg_data[: len(jpeg_data) // 2])
    run_cli(f"{ARCHIVE_ARGUMENTS} {target}")
    assert list_stored_names() == ["a.jpg"]
    Path("family/a.jpg").write_bytes(jpeg_data)

    assert run_with_skip_existing(run_cli, f"{ARCHIVE_ARGUMENTS} {target}") == ["ok", "skipped"]

    assert list_stored_names() == ["a.jpg.lrk"]
    assert_archive_restores(run_cli, read_directory_tree)


@pytest.mark.parametrize("resume_options", ["", "--skip-existing", "--force"])
@pytest.mark.parametrize("run_options", [("--skip-if-larger", ""), ("", "--skip-if-larger")])
def test_runs_with_and_without_skip_if_larger_store_one_file(
    run_cli, read_directory_tree, small_photo, run_options, resume_options
):
    Image.fromarray(small_photo).save("family/a.webp", quality=1)

    for options in run_options:
        assert run_cli(f"{ARCHIVE_ARGUMENTS} {options} {resume_options}").exit_code == 0

    assert len(list_stored_names()) == 1
    assert_archive_restores(run_cli, read_directory_tree)
    assert Path("restored/family/a.webp").read_bytes() == Path("family/a.webp").read_bytes()


def test_copy_does_not_satisfy_strip(run_cli, small_photo):
    Image.fromarray(small_photo).save("family/a.webp", quality=1)
    run_cli(ARCHIVE_ARGUMENTS, "--skip-if-larger")

    assert run_with_skip_existing(run_cli, f"{ARCHIVE_ARGUMENTS} --strip") == ["error", "skipped"]
    assert list_stored_names() == ["a.webp"]
    assert run_with_skip_existing(run_cli, f"{ARCHIVE_ARGUMENTS} --strip --force") == ["ok", "skipped"]
    assert list_stored_names() == ["a.webp.lrk"]


@pytest.mark.parametrize("options", ["--copy-others", ""])
def test_converted_file_does_not_displace_file_with_its_name(run_cli, read_directory_tree, small_photo, options):
    write_heic("family/a.heic")
    write_image("family/a.heic.png", small_photo)
    arguments = f"compress family -o archive {LOSSY_TARGET} {options}"
    run_cli(arguments)

    result = run_cli(RESTORE_ARGUMENTS)

    assert result.exit_code == 0
    assert "renamed to a~1.heic" in result.stdout
    assert read_pixels("restored/family/a.heic.png").shape == small_photo.shape
    assert read_pixels("restored/family/a~1.heic.png").shape == (128, 64, 4)


def test_renamed_restored_file_is_not_archived_again(run_cli, small_photo):
    write_heic("family/a.heic")
    write_image("family/a.heic.png", small_photo)
    arguments = f"{ARCHIVE_ARGUMENTS} {LOSSY_TARGET}"
    run_cli(arguments)
    shutil.rmtree("family")
    run_cli("decompress archive/family --format original -o .")

    assert run_with_skip_existing(run_cli, arguments) == ["skipped"] * 3


@pytest.mark.parametrize("options", ["--copy-others --skip-existing", "--copy-others", "--copy-others --gray", ""])
def test_different_photo_under_archived_name_is_refused(run_cli, read_directory_tree, small_photo, options):
    write_image("family/a.png", small_photo)
    run_cli(ARCHIVE_ARGUMENTS)
    archived_data = Path("archive/family/a.png.lrk").read_bytes()
    write_image("family/a.png", small_photo[::-1])
    write_image("family/b.png", small_photo)

    result = run_cli(f"compress family -o archive {options}")

    assert result.exit_code == 1
    assert result.stderr == (
        "Error: family/a.png: archive/family/a.png.lrk stores a different file with this name; rename this file to"
        " keep both. --force destroys the archived one, which may be its only copy\n"
    )
    assert Path("archive/family/a.png.lrk").read_bytes() == archived_data
    assert len(list_stored_names()) == 2
    assert run_cli(f"compress family -o archive --force {options}").exit_code == 0
    assert len(list_stored_names()) == 2
    assert_archive_restores(run_cli, read_directory_tree)


def test_conflict_outside_archive_warns_of_force(run_cli, small_photo):
    run_cli("compress small.png")
    write_image("small.png", small_photo[::-1])

    assert "--force destroys them, even if they are the only copy" in run_cli("compress small.png").stderr


def test_unreadable_file_does_not_displace_archived_photo(run_cli, jpeg_data):
    Path("family/a.jpg").write_bytes(jpeg_data)
    run_cli(ARCHIVE_ARGUMENTS)
    Path("family/a.jpg").write_bytes(jpeg_data[:100])

    assert run_with_skip_existing(run_cli, ARCHIVE_ARGUMENTS) == ["error", "skipped"]

    assert list_stored_names() == ["a.jpg.lrk"]


def test_missing_file_is_stored_again_and_damaged_file_requires_force(run_cli, read_directory_tree, small_photo):
    write_image("family/a.png", small_photo)
    run_cli(ARCHIVE_ARGUMENTS)
    os.remove("archive/family/a.png.lrk")
    flip_middle_bit("archive/family/other.txt")

    assert run_with_skip_existing(run_cli, ARCHIVE_ARGUMENTS) == ["ok", "error"]
    assert run_with_skip_existing(run_cli, f"{ARCHIVE_ARGUMENTS} --force") == ["skipped", "ok"]

    assert_archive_restores(run_cli, read_directory_tree)


def test_conflict_between_file_and_directory_affects_no_other_file(run_cli, small_photo):
    write_image("family/a.png", small_photo)
    run_cli(ARCHIVE_ARGUMENTS)
    for name in ("other.txt", "a.png"):
        os.remove(f"family/{name}")
        write_image(f"family/{name}/b.png", small_photo)
    Path("family/z.txt").write_text("z")

    assert run_with_skip_existing(run_cli, ARCHIVE_ARGUMENTS) == ["ok", "error", "ok"]
    run_cli(RESTORE_ARGUMENTS)

    assert set(os.listdir("restored/family")) == {"a.png", "a~1.png", "other.txt", "z.txt"}
    for name in ("other.txt", "a.png"):
        shutil.rmtree(f"family/{name}")
    run_cli(ARCHIVE_ARGUMENTS, "--skip-existing")
    assert check_archive(run_cli) == {}


@linux_only
@pytest.mark.parametrize("options", ["", "--gray"])
def test_names_of_up_to_255_bytes_round_trip(run_cli, read_directory_tree, small_photo, options):
    for name_bytes in range(250, 256):
        write_image(f"family/{'a' * (name_bytes - 4)}.png", small_photo[:8, :8])
        Path("family", "b" * (name_bytes - 4) + ".lrk").write_text(str(name_bytes))
    write_image(f"family/{'日' * 83}aa.png", small_photo[:8, :8])
    Path("family", "c" * 255).write_text("c")

    assert run_cli(f"{ARCHIVE_ARGUMENTS} {options}").exit_code == 0

    assert_archive_restores(run_cli, read_directory_tree)
    assert set(run_with_skip_existing(run_cli, f"{ARCHIVE_ARGUMENTS} {options}")) == {"skipped"}
    os.remove(f"archive/family/{MANIFEST_NAME}")
    assert set(run_with_skip_existing(run_cli, f"{ARCHIVE_ARGUMENTS} {options}")) == {"skipped"}


@linux_only
def test_long_name_is_shortened_for_suffix_of_converted_file(run_cli):
    write_heic(f"family/{'a' * 250}.heic")
    run_cli(f"{ARCHIVE_ARGUMENTS} {LOSSY_TARGET}")

    assert run_cli(RESTORE_ARGUMENTS).exit_code == 0

    assert len(list(Path("restored/family").glob("aaa*~1.heic.png"))) == 1
