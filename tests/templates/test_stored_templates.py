"""Tests that the files in tests/stored/templates/ restore the source files next to them."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from tests.templates.test_tiff_relocation import list_framed_segments

STORED_DIRECTORY = Path(__file__).parent.parent / "stored" / "templates"


def restore_stored_file(run_cli, name):
    result = run_cli("decompress --format original -o restored/", STORED_DIRECTORY / f"{name}.lrk")
    assert result.exit_code == 0
    return Path("restored", name)


@pytest.mark.parametrize("name", ["cmyk.tif", "fortran.npy", "comment.ppm", "rgb.bmp"])
def test_uncompressed_file_has_same_bytes(run_cli, name):
    restored_path = restore_stored_file(run_cli, name)

    assert restored_path.read_bytes() == (STORED_DIRECTORY / name).read_bytes()


def test_tiff_has_same_pages_tags_and_trailer(run_cli):
    restored_path = restore_stored_file(run_cli, "pyramid.tif")

    with tifffile.TiffFile(restored_path) as tiff, tifffile.TiffFile(STORED_DIRECTORY / "pyramid.tif") as source_tiff:
        for page, source_page in zip(tiff.pages, source_tiff.pages, strict=True):
            np.testing.assert_array_equal(page.asarray(), source_page.asarray())
        assert tiff.pages.first.tags[65000].value == "private"
    assert restored_path.read_bytes().endswith(b"trailer")


@pytest.mark.parametrize(("name", "max_mean_error"), [("trailer.png", 0), ("trailer.jpg", 5)])
def test_compressed_file_has_pixels_and_trailer(run_cli, name, max_mean_error):
    restored_path = restore_stored_file(run_cli, name)

    errors = np.asarray(Image.open(restored_path), int) - np.asarray(Image.open(STORED_DIRECTORY / name))
    assert np.abs(errors).mean() <= max_mean_error
    assert restored_path.read_bytes().endswith(b"trailer")


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_cog_has_its_layout_and_mask_band(run_cli):
    source_path = STORED_DIRECTORY / "cog.tif"
    restored_path = restore_stored_file(run_cli, "cog.tif")
    run_cli("decompress --strip -o stripped.tif", STORED_DIRECTORY / "cog.tif.lrk")

    assert list_framed_segments(restored_path.read_bytes()) == list_framed_segments(source_path.read_bytes())
    with rasterio.open("stripped.tif") as dataset, rasterio.open(source_path) as source_dataset:
        np.testing.assert_array_equal(dataset.read(), source_dataset.read())
        np.testing.assert_array_equal(dataset.read_masks(), source_dataset.read_masks())
