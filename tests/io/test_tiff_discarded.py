"""The TIFF reader reports all tags and pages that it does not preserve, and nothing for an ordinary file."""

import io

import pytest
import rasterio
import tifffile
from PIL import Image

from imgcompress.image.metadata import DiscardedFeature
from tests.helpers.image_files import (
    decode_image,
    encode_tiff,
    encode_with_pillow,
    make_camera_exif,
    make_noise,
    write_to_bytes,
)

GRAY_PIXELS = make_noise(32, 48)
RGB_PIXELS = make_noise(32, 48, 3)
FRAMES = make_noise(5, 32, 48, dtype="uint16")

BLACK_LEVEL_TAG = (50714, "H", 1, 4800)
PRIVATE_TAG = (65009, "d", 1, 0.25)
ARTIST_TAG = (315, "s", 0, "name")
ORIENTATION_TAG = (274, "H", 1, 6)
PIXEL_SCALE_TAG = (33550, "d", 3, (10, 10, 0))
COARSE_PIXEL_SCALE_TAG = (33550, "d", 3, (30, 30, 0))


def encode_pages(*page_options):
    """Return a TIFF file with one page of GRAY_PIXELS for each dictionary of ``TiffWriter.write`` options."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for options in page_options:
            writer.write(GRAY_PIXELS, **{"metadata": None, **options})
    return file.getvalue()


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (GRAY_PIXELS, {"resolution": (300, 300), "datetime": True}),
        (GRAY_PIXELS, {"description": "caption", "metadata": None}),
        (GRAY_PIXELS, {"metadata": {"exposure": 10}}),
        (GRAY_PIXELS, {"extratags": [ORIENTATION_TAG, (280, "H", 1, 0), (281, "H", 1, 255)]}),
        (GRAY_PIXELS, {"colormap": make_noise(3, 256, dtype="uint16")}),
        (RGB_PIXELS, {"compression": "jpeg", "tile": (16, 16)}),
        (FRAMES, {"resolution": (300, 300)}),
        (FRAMES, {"truncate": True}),
        (FRAMES, {"imagej": True, "resolution": (2.5, 2.5), "metadata": {"unit": "um", "Labels": list("abcde")}}),
        (FRAMES, {"ome": True}),
    ],
)
def test_ordinary_tifffile_output_has_no_discarded_features(array, options):
    assert decode_image(encode_tiff(array, **options)).discarded_features == ()


@pytest.mark.parametrize(
    ("mode", "compression"), [("1", "group4"), ("P", None), ("RGBA", "tiff_lzw"), ("RGB", "jpeg"), ("F", None)]
)
def test_ordinary_pillow_output_has_no_discarded_features(mode, compression):
    page = Image.fromarray(RGB_PIXELS).convert(mode)
    options = {"compression": compression, "dpi": (300, 300), "save_all": True, "append_images": [page]}
    assert decode_image(encode_with_pillow(page, "tiff", **options)).discarded_features == ()


@pytest.mark.parametrize("compression", ["none", "deflate", "jpeg", "lerc", "webp"])
def test_ordinary_gdal_output_has_no_discarded_features(tmp_path, compression):
    profile = {"dtype": "uint8", "crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10), "nodata": 0}
    with rasterio.open(tmp_path / "map.tif", "w", "GTiff", 48, 32, 3, compress=compression, **profile) as dataset:
        dataset.write(RGB_PIXELS.transpose(2, 0, 1))
        dataset.update_tags(sensor="test")
    assert decode_image(tmp_path / "map.tif").discarded_features == ()


@pytest.mark.parametrize(
    "options", [{"metadata": {}}, {"extratags": [PIXEL_SCALE_TAG], "description": "caption", "resolution": (72, 72)}]
)
def test_identical_tags_of_later_pages_are_not_reported(options):
    assert decode_image(encode_pages(options, options)).discarded_features == ()


@pytest.mark.parametrize(
    ("array", "options"),
    [
        pytest.param(GRAY_PIXELS, {"extratags": [BLACK_LEVEL_TAG]}, id="black level"),
        pytest.param(GRAY_PIXELS, {"extratags": [PRIVATE_TAG]}, id="private tag"),
        pytest.param(GRAY_PIXELS, {"extratags": [(281, "H", 1, 100)]}, id="MaxSampleValue"),
        pytest.param(GRAY_PIXELS, {"extratags": [PIXEL_SCALE_TAG, ORIENTATION_TAG]}, id="unapplied orientation"),
        pytest.param(GRAY_PIXELS, {"resolution": (4, 2), "resolutionunit": "none"}, id="unitless resolution"),
        pytest.param(GRAY_PIXELS, {"description": "caption"}, id="second description"),
        pytest.param(make_noise(8, 8, 4), {"photometric": "rgb", "extrasamples": [0]}, id="RGB with extra band"),
    ],
)
def test_unpreserved_tag_is_reported(array, options):
    assert decode_image(encode_tiff(array, **options)).discarded_features == (DiscardedFeature.OTHER_TAGS,)


@pytest.mark.parametrize(
    ("first_options", "later_options"),
    [
        ({"extratags": [PIXEL_SCALE_TAG]}, {"extratags": [COARSE_PIXEL_SCALE_TAG]}),
        ({"resolution": (200, 200)}, {"resolution": (300, 300)}),
        ({"description": "exposure_ms=10"}, {"description": "exposure_ms=20"}),
        ({}, {"datetime": "2020:01:01 10:00:01"}),
        ({}, {"extratags": [PRIVATE_TAG]}),
    ],
)
def test_differing_tag_of_a_later_page_is_reported(first_options, later_options):
    image = decode_image(encode_pages(first_options, first_options, later_options))
    assert image.discarded_features == (DiscardedFeature.LATER_PAGE_TAGS,)


def test_tags_of_a_leading_thumbnail_are_reported():
    image = decode_image(encode_pages({"subfiletype": 1, "subifds": 1, "extratags": [ARTIST_TAG]}, {}))
    assert image.discarded_features == (DiscardedFeature.REDUCED_PAGES, DiscardedFeature.OTHER_TAGS)


@pytest.mark.parametrize(
    ("subfile_type", "expected_features"),
    [(1, (DiscardedFeature.REDUCED_PAGES,)), (0, (DiscardedFeature.REDUCED_PAGES, DiscardedFeature.ADDITIONAL_IMAGES))],
)
def test_sub_ifd_of_a_later_page_is_reported(subfile_type, expected_features):
    image = decode_image(encode_pages({}, {"subifds": 1}, {"subfiletype": subfile_type}))
    assert image.discarded_features == expected_features


def test_undecoded_ome_label_is_reported_and_removed_from_the_xml():
    file = io.BytesIO()
    with tifffile.TiffWriter(file, ome=True) as writer:
        writer.write(FRAMES, metadata={"axes": "ZYX", "PhysicalSizeX": 0.25})
        writer.write(RGB_PIXELS, subfiletype=1, metadata={"Name": "label"})

    image = decode_image(file.getvalue())
    restored_data, _ = write_to_bytes(image, "tiff")
    restored_tiff = tifffile.TiffFile(io.BytesIO(restored_data))

    assert image.discarded_features == (DiscardedFeature.REDUCED_PAGES, DiscardedFeature.ADDITIONAL_IMAGES)
    assert [series.shape for series in restored_tiff.series] == [FRAMES.shape]
    assert 'Name="label"' not in restored_tiff.ome_metadata
    assert 'PhysicalSizeX="0.25"' in restored_tiff.ome_metadata


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(encode_tiff(FRAMES, bigtiff=True, byteorder=">", tile=(16, 16)), id="BigTIFF"),
        pytest.param(encode_tiff(FRAMES, imagej=True, truncate=True), id="single IFD"),
        pytest.param(encode_tiff(FRAMES, ome=True), id="OME"),
        pytest.param(encode_tiff(FRAMES), id="contiguous stack"),
        pytest.param(encode_tiff(FRAMES[:2], rowsperstrip=4), id="2 pages with 8 strips"),
        pytest.param(encode_tiff(make_noise(5, 8, 8, 3), rowsperstrip=4), id="RGB stack with 2 strips"),
        pytest.param(encode_tiff(FRAMES, imagej=True, colormap=make_noise(3, 256, dtype="uint16")), id="ImageJ"),
        pytest.param(encode_with_pillow(RGB_PIXELS, "tiff", exif=make_camera_exif()), id="EXIF"),
        pytest.param(encode_pages({"subifds": 1}, {"subfiletype": 1}), id="SubIFD"),
    ],
)
def test_trailer_is_reported_unless_it_is_padding(data):
    assert DiscardedFeature.TRAILER not in decode_image(data).discarded_features
    assert DiscardedFeature.TRAILER not in decode_image(data + bytes(9)).discarded_features
    assert DiscardedFeature.TRAILER in decode_image(data + b"appended").discarded_features


def test_cloud_optimized_geotiff_has_no_trailer(tmp_path):
    profile = {"dtype": "uint8", "crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10)}
    with rasterio.open(tmp_path / "map.tif", "w", "COG", 48, 32, 1, compress="deflate", **profile) as dataset:
        dataset.write(GRAY_PIXELS, 1)
    assert decode_image(tmp_path / "map.tif").discarded_features == ()
