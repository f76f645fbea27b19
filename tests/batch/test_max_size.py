"""`decompress --max-size`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from tests.helpers.descriptions import encode_photo, make_exif, make_xmp
from tests.helpers.image_files import make_adobe_rgb_profile


@pytest.fixture
def camera_jpeg(working_directory, photo):
    """A 400×600 portrait photo with a position, a caption, a color profile and a trailer."""
    options = {"exif": make_exif(orientation=6, latitude=48.0), "xmp": make_xmp("secret"), "comment": "secret"}
    Path("a.jpg").write_bytes(encode_photo(photo, icc_profile=make_adobe_rgb_profile(), **options) + b"secret")
    return ImageOps.exif_transpose(Image.open("a.jpg"))


@pytest.mark.parametrize("options", ["", "--photo-quality 90"])
@pytest.mark.parametrize(("max_size", "expected_size"), [(150, (100, 150)), (600, (400, 600)), (5000, (400, 600))])
def test_photo_is_an_upright_jpeg_without_private_data(run_cli, camera_jpeg, options, max_size, expected_size):
    run_cli(f"compress a.jpg {options}")

    assert run_cli(f"decompress compressed/a.jpg.lrk --max-size {max_size}").exit_code == 0

    image = Image.open("restored/a.jpg")
    assert image.format == "JPEG"
    assert image.info["icc_profile"] == make_adobe_rgb_profile()
    assert not image.getexif().get_ifd(0x8825)
    assert b"secret" not in Path("restored/a.jpg").read_bytes()
    pixels = np.asarray(ImageOps.exif_transpose(image), float)
    assert pixels.shape[1::-1] == expected_size
    assert np.abs(pixels - camera_jpeg.resize(expected_size)).mean() < 4


def test_archive_keeps_names_and_formats(run_cli, camera_jpeg):
    Path("photos").mkdir()
    for name in ("a.jpg", "photo.png", "small.png"):
        shutil.copy(name, "photos")
    run_cli("compress photos -o archive --copy-others")

    assert run_cli("decompress archive/photos --max-size 90 -q 80").exit_code == 0

    sizes = {path.name: Image.open(path).size for path in Path("restored/photos").iterdir()}
    assert sizes == {"a.jpg": (60, 90), "photo.png": (90, 60), "small.png": (83, 61)}
    assert np.array_equal(Image.open("restored/photos/small.png"), Image.open("small.png"))


def test_skip_existing_does_not_accept_the_full_size_file(run_cli, camera_jpeg):
    run_cli("compress a.jpg")
    run_cli("decompress compressed/a.jpg.lrk")

    assert run_cli("decompress compressed/a.jpg.lrk --max-size 100 --skip-existing").exit_code == 1


def test_output_suffix_selects_the_format(run_cli, camera_jpeg):
    run_cli("compress a.jpg")
    run_cli("decompress compressed/a.jpg.lrk --max-size 30 -o b.png")

    assert (Image.open("b.png").format, Image.open("b.png").size) == ("PNG", (20, 30))


def test_long_stack_keeps_its_frames_and_dtype(run_cli, monkeypatch):
    monkeypatch.setattr("imgcompress.image.slabs.SLAB_SAMPLE_COUNT", 8 * 20 * 40)
    stack = np.broadcast_to(1000 * np.arange(32, dtype=np.uint16)[:, None, None], (32, 20, 40))
    tifffile.imwrite("a.tif", stack, metadata={"axes": "ZYX"})
    run_cli("compress a.tif")
    run_cli("decompress compressed/a.tif.lrk --max-size 10")

    resized_stack = tifffile.imread("restored/a.tif")

    assert resized_stack.dtype == np.uint16
    assert np.array_equal(resized_stack, stack[:, :5, :10])


def test_collection_members_are_resized(run_cli):
    shutil.copy("small.png", "other.png")
    run_cli("pca small.png other.png --layout images -r 1 -o set.lrk")
    run_cli("decompress set.lrk --max-size 40")

    assert [Image.open(path).size for path in Path("restored").rglob("*.png")] == [(40, 29)] * 2


@pytest.mark.parametrize("value", ["0", "1.5", "large"])
def test_invalid_size_is_a_usage_error(run_cli, value):
    result = run_cli(f"decompress a.lrk --max-size {value}")

    assert result.exit_code == 2
    assert "--max-size" in result.stderr
