"""Archiving a directory tree with `--copy-others`, and restoring it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import imgcompress as ic
from tests.batch.helpers import (
    ARCHIVE_ARGUMENTS,
    MANIFEST_NAME,
    get_file_mode,
    linux_only,
    run_with_skip_existing,
    write_image,
)
from tests.helpers.image_files import make_camera_exif, make_noise

COPIED_FILES = {
    "letter $1 [a].pdf": b"%PDF-1.4",
    "2019/clip.MOV": b"\0\0\0\x14ftypqt  ",
    "2019/beach.jpg.xmp": b"<sidecar/>",
    "2019/beach.jpg.lrk": b"collides with an output",
    "2019/beach.jpg.lrk.copy": b"collides with a renamed copy",
    "2019/.imgcompress-archive": b"collides with the marker of release 2.0.0",
    f"2019/{MANIFEST_NAME}": b"collides with the manifest",
    "2019/._beach.jpg": b"\0\5\x16\7",
    "truncated.jpg": b"\xff\xd8\xff",
    "restored/.nomedia": b"",
    "run.sh": b"#!/bin/sh",
}
DIRECTORY_MODES = (0o775, 0o700)
FILE_MODES = (0o664, 0o600, 0o755, 0o444)
BASE_MTIME_NS = 10**18 + 123
MTIME_STEP_NS = 10**10
PATHS_PER_MTIME = 3
MAX_LOSSY_MEAN_ERROR = 6


@pytest.fixture
def mixed_directory_tree(working_directory, photo, small_photo):
    """The directory family/, with many image formats, other files, empty directories, modes and modification times."""
    non_utf8_name = os.fsdecode(b"caf\xe9\n.PNG")
    for name in ("scan.png", "a.bmp", "b.ppm", "c.tiff", "d.avif", ".thumbs/e.png", non_utf8_name):
        write_image(f"family/{name}", small_photo)
    os.makedirs("family/2019/empty/nested")
    os.mkdir("family/restored")
    for name in ("2019/beach.jpg", "misnamed.png", "old.JPEG"):
        Image.fromarray(photo[:200, :200]).save(f"family/{name}", "JPEG", quality=98, exif=make_camera_exif())
    write_image("family/drawing.gif", photo[100:228, 200:328])
    thresholded_pixels = (small_photo // 128 * 255).astype(np.uint8)
    Image.fromarray(thresholded_pixels).save("family/drawing.webp", lossless=True, method=0, quality=0)
    np.save("family/depth.npy", make_noise(9, 9).astype(np.float32))
    for name, contents in COPIED_FILES.items():
        Path("family", name).write_bytes(contents)
    for index, path in enumerate(sorted(Path("family").rglob("*"))):
        modes = DIRECTORY_MODES if path.is_dir() else FILE_MODES
        path.chmod(modes[index % len(modes)])
        mtime_ns = BASE_MTIME_NS + index // PATHS_PER_MTIME * MTIME_STEP_NS
        os.utime(path, ns=(0, mtime_ns))


def collect_modes_and_mtimes(directory):
    paths = [Path(directory), *Path(directory).rglob("*")]
    return {path.relative_to(directory): (path.stat().st_mode, path.stat().st_mtime_ns) for path in paths}


def assert_image_is_restored(restored_path, original_path):
    with Image.open(restored_path) as restored_image, Image.open(original_path) as original_image:
        assert restored_image.format == original_image.format
        assert restored_image.getexif().get(ExifTags.Base.Make) == original_image.getexif().get(ExifTags.Base.Make)
        restored_pixels = np.asarray(restored_image.convert("RGB"), int)
        original_pixels = np.asarray(original_image.convert("RGB"))
        mean_error = np.abs(restored_pixels - original_pixels).mean()
        if original_path.stem == "drawing":
            assert mean_error == 0
        elif restored_image.format in ("JPEG", "AVIF"):
            assert mean_error < MAX_LOSSY_MEAN_ERROR
        else:
            # A lossless format adds no error to that of the .lrk file.
            expected_pixels = ic.decompress(ic.compress(original_path))
            np.testing.assert_array_equal(restored_image, expected_pixels)


@linux_only
def test_tree_round_trips_with_names_formats_mtimes_and_modes(run_cli, read_directory_tree, mixed_directory_tree):
    expected_attributes = collect_modes_and_mtimes("family")
    original_files = read_directory_tree("family")

    archive_result = run_cli(ARCHIVE_ARGUMENTS)
    assert archive_result.exit_code == 0
    repeated_statuses = run_with_skip_existing(run_cli, ARCHIVE_ARGUMENTS)
    assert set(repeated_statuses) == {"skipped"}
    verification_rows = run_cli("verify family archive -j 1 --json").json_rows
    assert len(verification_rows) == len(original_files)
    verify_result = run_cli("verify family archive/family -j 1")
    assert verify_result.exit_code == 0
    shutil.move("family", "originals")
    decompress_result = run_cli("decompress archive/family --format original -o . -j 1")
    assert decompress_result.exit_code == 0

    assert collect_modes_and_mtimes("family") == expected_attributes
    for name, contents in original_files.items():
        restored_path = Path("family", name)
        original_path = Path("originals", name)
        if name in COPIED_FILES or name.startswith("."):
            assert restored_path.read_bytes() == contents
        elif name.endswith(".npy"):
            assert np.array_equal(np.load(restored_path), np.load(original_path))
        else:
            assert_image_is_restored(restored_path, original_path)


def test_decompress_copies_other_files_only_from_archive_or_on_request(run_cli, read_directory_tree, small_photo):
    write_image("family/sub/a.png", small_photo)
    Path("family/sub/a.pdf").write_bytes(b"%PDF")
    dry_run_result = run_cli(ARCHIVE_ARGUMENTS, "--dry-run")
    assert dry_run_result.exit_code == 0
    assert not os.path.exists("archive")

    run_cli(ARCHIVE_ARGUMENTS)
    run_cli("decompress archive/family/sub -o with_manifest -j 1")
    assert list(read_directory_tree("with_manifest")) == ["sub/a.pdf", "sub/a.png"]

    os.remove(f"archive/family/{MANIFEST_NAME}")
    os.remove(f"archive/family/sub/{MANIFEST_NAME}")
    result = run_cli("decompress archive/family/sub -o without_manifest")
    assert "1 file has no corresponding output" in result.stdout
    assert list(read_directory_tree("without_manifest")) == ["sub/a.png"]

    run_cli("decompress archive/family/sub -o requested --copy-others -j 1")
    assert list(read_directory_tree("requested")) == ["sub/a.pdf", "sub/a.png"]


def test_archive_inside_input_directory_excludes_itself(run_cli, read_directory_tree):
    for _ in range(2):
        archive_result = run_cli("compress . --copy-others -o .archive -j 1")
        assert archive_result.exit_code == 0
        assert list(read_directory_tree(".archive")) == [MANIFEST_NAME, "photo.png.lrk", "small.png.lrk"]

    result = run_cli("verify . .archive -j 1")

    assert result.exit_code == 0
    assert "also deletes the archive" in result.stdout


@pytest.mark.parametrize("options", ["-o .", "-o a.lrk", "-o -", "--format png"])
def test_copy_others_rejects_incompatible_output_options(run_cli, read_directory_tree, options):
    result = run_cli(f"compress small.png --copy-others {options}")

    assert result.exit_code == 2
    assert list(read_directory_tree(".")) == ["photo.png", "small.png"]


def test_skip_if_larger_copies_input_unless_metadata_is_stripped(run_cli, read_directory_tree, small_photo):
    Image.fromarray(small_photo).save("a.webp", quality=1)
    arguments = "compress a.webp --copy-others --skip-if-larger"

    initial_statuses = run_with_skip_existing(run_cli, arguments)
    assert initial_statuses == ["ok"]
    repeated_statuses = run_with_skip_existing(run_cli, arguments)
    assert repeated_statuses == ["skipped"]
    assert read_directory_tree("compressed")["a.webp"] == Path("a.webp").read_bytes()

    run_cli(f"{arguments} --strip -o stripped")
    assert list(read_directory_tree("stripped")) == ["a.webp.lrk", MANIFEST_NAME]


@linux_only
def test_archive_does_not_widen_permissions_of_existing_directory(run_cli, small_photo):
    write_image("family/a.png", small_photo)
    os.makedirs("archive/family", mode=0o700)

    run_cli(ARCHIVE_ARGUMENTS)

    assert get_file_mode("archive/family") == 0o700


def test_contact_sheet_shows_thumbnail_and_name_of_each_file(run_cli):
    colors_by_name = {"red $x$.png": (200, 0, 0), "sub/green.png": (0, 200, 0)}
    for name, color in colors_by_name.items():
        write_image(f"family/{name}", np.full((700, 1100, 3), color, np.uint8))
    run_cli(ARCHIVE_ARGUMENTS)
    Path("archive/family/empty.png.lrk").touch()

    png_result = run_cli("info archive --plot sheet.png -j 1")
    assert png_result.exit_code == 1
    sheet_pixels = np.asarray(Image.open("sheet.png").convert("RGB"))
    for color in colors_by_name.values():
        matching_pixel_count = (sheet_pixels == color).all(axis=-1).sum()
        assert matching_pixel_count > 10_000

    svg_result = run_cli("info archive --plot sheet.svg -j 1")
    assert svg_result.exit_code == 1
    svg_text = Path("sheet.svg").read_text(encoding="utf-8")
    for label in ("red $x$.png", "green.png", "empty.png", "cannot be read"):
        assert f">{label}<" in svg_text
