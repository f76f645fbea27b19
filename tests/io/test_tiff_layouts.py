"""Sparse segments, SubIFD images, OME masks, planar JPEG and LERC alpha decode as in GDAL and tifffile."""

import io
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import tifffile

from imgcompress.exceptions import InputError
from imgcompress.image.metadata import DiscardedFeature
from tests.helpers.image_files import assert_pixels_equal, decode_image, encode_tiff, make_noise, write_to_bytes

GEOREFERENCING = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}
FLOAT32_MAX = float(np.finfo(np.float32).max)
TILE_OPTIONS = {"tiled": True, "blockxsize": 16, "blockysize": 16}
FULL_IMAGE = make_noise(24, 32, 3)


def write_geotiff(path, bands, height=40, width=48, **options):
    """Write `bands` of shape (band_count, row_count, column_count) at the origin of a `height` x `width` GeoTIFF."""
    band_count, row_count, column_count = bands.shape
    profile = {"dtype": bands.dtype, **GEOREFERENCING, **options}
    with rasterio.open(path, "w", "GTiff", width, height, band_count, **profile) as dataset:
        if bands.size:
            dataset.write(bands, window=((0, row_count), (0, column_count)))


def read_with_gdal(path):
    with rasterio.open(path) as dataset:
        return np.moveaxis(dataset.read(), 0, 2).squeeze()


def encode_thumbnail_with_sub_ifds(*sub_pages):
    """Return a TIFF file whose first IFD is a thumbnail. Each of `sub_pages` is (array, options of ``write``)."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(FULL_IMAGE[::4, ::4], subfiletype=1, subifds=len(sub_pages), metadata=None)
        for array, options in sub_pages:
            writer.write(array, metadata=None, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("uint8", None),
        ("uint8", 255),
        ("int8", 127),
        ("int16", 32767),
        ("int16", -9999),
        ("int32", 2**31 - 1),
        ("float32", FLOAT32_MAX),
        ("float32", -FLOAT32_MAX),
        ("float32", -3.4e38),
        ("float32", np.nan),
        ("float32", -np.inf),
        ("float64", -1e300),
    ],
)
@pytest.mark.parametrize("options", [TILE_OPTIONS, {"blockysize": 16, "compress": "deflate"}, {"blockysize": 40}])
@pytest.mark.parametrize("written_row_count", [0, 16])
def test_absent_segments_decode_to_the_nodata_value(tmp_path, dtype, nodata, options, written_row_count):
    path = tmp_path / "sparse.tif"
    write_geotiff(path, np.ones((1, written_row_count, 16), dtype), nodata=nodata, sparse_ok=True, **options)
    assert_pixels_equal(decode_image(path), read_with_gdal(path))


@pytest.mark.parametrize("band_count", [3, 4])
@pytest.mark.parametrize("options", [TILE_OPTIONS, {"blockysize": 16}])
def test_planar_jpeg_matches_gdal(tmp_path, band_count, options):
    path = tmp_path / "planar.tif"
    write_geotiff(path, make_noise(band_count, 40, 48), compress="jpeg", interleave="band", **options)
    np.testing.assert_allclose(decode_image(path).to_array(), read_with_gdal(path), atol=1)


@pytest.mark.parametrize("compression", ["lerc", "lerc_deflate", "lerc_zstd"])
@pytest.mark.parametrize("band_count", [2, 4])
@pytest.mark.parametrize("alpha_values", [(0, 255), (255,), (0,), (0, 100, 255)])
@pytest.mark.parametrize("options", [TILE_OPTIONS, {"blockysize": 13}, {"interleave": "band"}])
def test_lerc_with_alpha_matches_gdal(tmp_path, compression, band_count, alpha_values, options):
    path = tmp_path / "lerc.tif"
    bands = make_noise(band_count, 40, 48).copy()
    bands[-1] = np.resize(alpha_values, (40, 48))
    write_geotiff(path, bands, compress=compression, alpha="yes", **options)
    assert_pixels_equal(decode_image(path), read_with_gdal(path))


def test_full_image_in_a_sub_ifd_replaces_the_thumbnail():
    data = encode_thumbnail_with_sub_ifds((FULL_IMAGE[::2, ::2], {"subfiletype": 1}), (FULL_IMAGE, {}))

    image = decode_image(data)

    assert_pixels_equal(image, FULL_IMAGE)
    assert image.discarded_features == (DiscardedFeature.REDUCED_PAGES,)


@pytest.mark.parametrize("removed_bytes", [100, FULL_IMAGE.size + 200])
def test_truncated_sub_ifd_image_is_rejected(removed_bytes):
    data = encode_thumbnail_with_sub_ifds((FULL_IMAGE, {}))
    with pytest.raises(InputError, match="truncated"):
        decode_image(data[:-removed_bytes])


def test_ome_mask_is_not_inverted_and_is_written_as_uint8():
    mask = make_noise(3, 8, 16) > 200

    image = decode_image(encode_tiff(mask, ome=True, metadata={"axes": "ZYX"}))
    restored_data, _ = write_to_bytes(image, "tiff")
    restored_tiff = tifffile.TiffFile(io.BytesIO(restored_data))

    assert_pixels_equal(image, mask * np.uint8(255))
    assert 'Type="uint8"' in restored_tiff.ome_metadata
    np.testing.assert_array_equal(restored_tiff.asarray(), mask * np.uint8(255), strict=True)


def test_writer_replaces_a_stored_bit_pixel_type():
    image = decode_image(encode_tiff(make_noise(8, 16), ome=True))
    stack_tags = image.metadata.stack_tags.replace(b'Type="uint8"', b'Type="bit"  ')

    data, _ = write_to_bytes(replace(image, metadata=replace(image.metadata, stack_tags=stack_tags)), "tiff")

    assert 'Type="uint8"' in tifffile.TiffFile(io.BytesIO(data)).ome_metadata
