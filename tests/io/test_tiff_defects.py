"""Damaged and nonstandard TIFF files decode completely or raise, and display color maps never change samples."""

import io
import logging
import math
import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from imgcompress.exceptions import InputError
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.metadata_selection import strip_metadata
from tests.helpers.image_files import (
    assert_pixels_equal,
    decode_image,
    encode_tiff,
    encode_with_pillow,
    make_camera_exif,
    make_noise,
    overwrite_tiff_tag,
    write_to_bytes,
)

RGB_PIXELS = make_noise(32, 48, 3)
OFFSET_BEYOND_FILE = 10**6

IMAGE_LENGTH_TAG = 257
COMPRESSION_TAG = 259
PHOTOMETRIC_TAG = 262
STRIP_OFFSETS_TAG = 273
ROWS_PER_STRIP_TAG = 278
STRIP_BYTE_COUNTS_TAG = 279
X_RESOLUTION_TAG = 282
COLOR_MAP_TAG = 320
TILE_BYTE_COUNTS_TAG = 325
YCBCR_COEFFICIENTS_TAG = 529
YCBCR_SUBSAMPLING_TAG = 530
REFERENCE_BLACK_WHITE_TAG = 532
METAMORPH_UIC1_TAG = 33628
ICC_PROFILE_TAG = 34675
PRIVATE_TAG = 65000


def overwrite_tag_element(data, tag_code, index, value):
    """Return a TIFF file in which element `index` of the tag `tag_code` of the first page is `value`."""

    def replace_element(values):
        new_values = list(values)
        new_values[index] = value
        return tuple(new_values)

    return overwrite_tiff_tag(data, tag_code, values=replace_element)


def decode_rgb_with_libtiff(data):
    return imagecodecs.tiff_decode(data, asrgb=True)[..., :3]


def encode_rationals(numerators, denominator):
    """Return the flat tuple of numerators and denominators that tifffile expects for a RATIONAL tag."""
    return tuple(term for numerator in numerators for term in (numerator, denominator))


@pytest.fixture
def disabled_logging():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits", "zstd", "jpeg"])
@pytest.mark.parametrize("rows_per_strip", [16, 32])
@pytest.mark.parametrize(("strip_index", "byte_count"), [(0, 0), (-1, 0), (0, 60000), (-1, 60000)])
def test_invalid_strip_byte_count_is_repaired(compression, rows_per_strip, strip_index, byte_count):
    data = encode_tiff(RGB_PIXELS, compression=compression, rowsperstrip=rows_per_strip)
    damaged_data = overwrite_tag_element(data, STRIP_BYTE_COUNTS_TAG, strip_index, byte_count)
    assert_pixels_equal(decode_image(damaged_data), tifffile.imread(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("options", "tag_code", "byte_counts"),
    [
        ({}, STRIP_BYTE_COUNTS_TAG, 4 * RGB_PIXELS.size),
        ({"rowsperstrip": 16}, STRIP_BYTE_COUNTS_TAG, (0, 0)),
        ({"tile": (16, 16)}, TILE_BYTE_COUNTS_TAG, (0,) * 6),
    ],
)
def test_uncompressed_segments_do_not_require_valid_byte_counts(options, tag_code, byte_counts):
    data = overwrite_tiff_tag(encode_tiff(RGB_PIXELS, **options), tag_code, values=byte_counts)
    assert_pixels_equal(decode_image(data), RGB_PIXELS)


@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits", "zstd"])
@pytest.mark.parametrize("planar_configuration", ["contig", "separate"])
def test_padded_last_strip_is_cropped(compression, planar_configuration):
    array = RGB_PIXELS if planar_configuration == "contig" else np.moveaxis(RGB_PIXELS, 2, 0)
    data = encode_tiff(
        array, photometric="rgb", planarconfig=planar_configuration, compression=compression, rowsperstrip=16
    )
    padded_data = overwrite_tiff_tag(data, IMAGE_LENGTH_TAG, values=21)
    assert_pixels_equal(decode_image(padded_data), RGB_PIXELS[:21])


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_zero_rows_per_strip_denotes_a_single_strip(compression):
    data = overwrite_tiff_tag(encode_tiff(RGB_PIXELS, compression=compression), ROWS_PER_STRIP_TAG, values=0)
    assert_pixels_equal(decode_image(data), RGB_PIXELS)


def test_strip_with_zero_offset_is_rejected():
    data = encode_tiff(RGB_PIXELS, compression="zlib", rowsperstrip=16)
    damaged_data = overwrite_tag_element(data, STRIP_OFFSETS_TAG, 1, 0)
    with pytest.raises(InputError, match="strip or tile 1 is missing"):
        decode_image(damaged_data)


def test_sparse_tiles_decode_to_zeros():
    tile = make_noise(16, 16)
    data = encode_tiff(iter([tile, None]), shape=(16, 32), dtype="uint8", tile=(16, 16), compression="zlib")
    assert_pixels_equal(decode_image(data), np.hstack([tile, np.zeros_like(tile)]))


def test_strip_that_would_overlap_an_ifd_is_rejected():
    data = encode_with_pillow(make_noise(8, 8), "tiff", compression="packbits")
    data = overwrite_tiff_tag(data, COMPRESSION_TAG, values=int(tifffile.COMPRESSION.NONE))
    data = overwrite_tiff_tag(data, IMAGE_LENGTH_TAG, values=12)
    data = overwrite_tiff_tag(data, ROWS_PER_STRIP_TAG, values=12)
    with pytest.raises(InputError, match="truncated"):
        decode_image(data)


@pytest.mark.parametrize("compression", ["jpeg", "group3", "group4", "tiff_ccitt"])
def test_truncated_strip_is_rejected(compression):
    if compression == "jpeg":
        array = RGB_PIXELS
        pillow_mode = "RGB"
    else:
        column_thresholds = np.arange(68, 257, 4)
        array = make_noise(32, 48) > column_thresholds
        pillow_mode = "L"
    data = encode_with_pillow(array, "tiff", compression=compression)
    expected_pixels = np.asarray(Image.open(io.BytesIO(data)).convert(pillow_mode))

    assert_pixels_equal(decode_image(data), expected_pixels)
    for byte_count in range(100, 160):
        with pytest.raises(InputError, match="truncated"):
            decode_image(overwrite_tiff_tag(data, STRIP_BYTE_COUNTS_TAG, values=byte_count))


@pytest.mark.parametrize("tag_code", [PRIVATE_TAG, ICC_PROFILE_TAG, X_RESOLUTION_TAG])
def test_damaged_optional_tag_is_reported(tag_code):
    private_tags = [(PRIVATE_TAG, "B", 100, bytes(100))] if tag_code == PRIVATE_TAG else []
    data = encode_tiff(RGB_PIXELS, iccprofile=bytes(200), extratags=private_tags)

    image = decode_image(overwrite_tiff_tag(data, tag_code, offset=OFFSET_BEYOND_FILE))

    assert_pixels_equal(image, RGB_PIXELS)
    assert image.discarded_features == (DiscardedFeature.DAMAGED_METADATA,)


def make_file_with_missing_pages():
    data = encode_tiff(make_noise(6, 8, 8), compression="zlib", metadata=None)
    fourth_ifd_offset = tifffile.TiffFile(io.BytesIO(data)).pages[3].offset
    return data[:fourth_ifd_offset]


def make_truncated_imagej_stack():
    return encode_tiff(make_noise(6, 8, 8), imagej=True, truncate=True)[:-100]


def make_file_with_missing_palette():
    data = encode_tiff(make_noise(8, 8), colormap=make_noise(3, 256, dtype="uint16"))
    return overwrite_tiff_tag(data, COLOR_MAP_TAG, offset=OFFSET_BEYOND_FILE)


def make_file_with_missing_strips():
    data = encode_tiff(RGB_PIXELS, compression="zlib", rowsperstrip=8)
    return overwrite_tiff_tag(data, STRIP_OFFSETS_TAG, values=lambda offsets: offsets[:2])


@pytest.mark.usefixtures("disabled_logging")
@pytest.mark.parametrize(
    "make_file",
    [
        make_file_with_missing_pages,
        make_truncated_imagej_stack,
        make_file_with_missing_palette,
        make_file_with_missing_strips,
    ],
)
def test_damage_detection_does_not_depend_on_logging(make_file):
    data = make_file()
    with pytest.raises(InputError, match="truncated"):
        decode_image(data)


def test_imagej_stack_requires_only_its_first_ifd():
    frames = make_noise(6, 8, 8)
    assert_pixels_equal(decode_image(encode_tiff(frames, imagej=True)[:-200]), frames)


def test_single_file_of_an_ome_dataset_decodes_to_its_page():
    page = make_noise(8, 8, dtype="uint16")
    ome_xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        '<Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="8" SizeY="8" SizeZ="4" SizeC="1" SizeT="1">'
        '<TiffData IFD="0" PlaneCount="1"/></Pixels></Image></OME>'
    )
    data = encode_tiff(page, description=ome_xml, metadata=None, extratags=[(METAMORPH_UIC1_TAG, "I", 2, (0, 0))])
    assert_pixels_equal(decode_image(data), page)


def test_page_extracted_from_an_imagej_stack_decodes_to_one_frame():
    page = make_noise(8, 8, dtype="uint16")
    data = encode_tiff(page, description="ImageJ=1.54\nimages=4\nslices=4\n", metadata=None)
    assert_pixels_equal(decode_image(data), page)


@pytest.mark.parametrize(("block_width", "block_height"), [(2, 2), (2, 1), (4, 2)])
@pytest.mark.parametrize("compression", ["lzw", "zlib"])
@pytest.mark.parametrize(("height", "width"), [(16, 24), (13, 23)])
def test_subsampled_ycbcr_matches_libtiff(block_width, block_height, compression, height, width):
    compress_strip = {"lzw": imagecodecs.lzw_encode, "zlib": imagecodecs.zlib_encode}[compression]
    block_bytes = block_width * block_height + 2  # The luma samples, Cb and Cr.
    block_row_bytes = math.ceil(width / block_width) * block_bytes
    strips = (
        compress_strip(make_noise(math.ceil(strip_height / block_height), block_row_bytes, 1).tobytes())
        for strip_height in (8, height - 8)
    )
    options = {"shape": (height, width, 3), "dtype": "uint8", "photometric": "ycbcr", "subsampling": (1, 1)}
    data = encode_tiff(strips, compression=compression, rowsperstrip=8, **options)
    data = overwrite_tiff_tag(data, YCBCR_SUBSAMPLING_TAG, values=(block_width, block_height))

    np.testing.assert_allclose(decode_image(data).to_array(), decode_rgb_with_libtiff(data), atol=1)


@pytest.mark.parametrize(
    ("reference_black_white", "luma_coefficients"),
    [((16, 235, 128, 240, 128, 240), (2990, 5870, 1140)), ((0, 255, 128, 255, 128, 255), (2126, 7152, 722))],
)
def test_ycbcr_conversion_uses_declared_range_and_coefficients(reference_black_white, luma_coefficients):
    coefficients_tag = (YCBCR_COEFFICIENTS_TAG, "2I", 3, encode_rationals(luma_coefficients, 10000))
    data = encode_tiff(RGB_PIXELS // 2 + 64, photometric="ycbcr", subsampling=(1, 1), extratags=[coefficients_tag])
    data = overwrite_tiff_tag(data, REFERENCE_BLACK_WHITE_TAG, values=encode_rationals(reference_black_white, 1))

    np.testing.assert_allclose(decode_image(data).to_array(), decode_rgb_with_libtiff(data), atol=3)


@pytest.mark.parametrize(
    "exif", [None, make_camera_exif().removeprefix(b"Exif\0\0")], ids=["without EXIF", "with EXIF"]
)
@pytest.mark.parametrize(
    ("dtype", "level_count", "options"),
    [
        ("uint16", 65536, {"photometric": "palette"}),
        ("uint8", 256, {"imagej": True, "byteorder": ">"}),
        ("uint16", 256, {"imagej": True}),
        ("uint8", 256, {"description": '<?xml version="1.0"?><OME></OME>', "metadata": None}),
    ],
)
def test_display_color_map_round_trips_as_metadata(dtype, level_count, options, exif):
    samples = make_noise(2, 6, 7, dtype=dtype)
    color_map = make_noise(3, level_count, dtype="uint16")

    image = decode_image(encode_tiff(samples, colormap=color_map, **options))
    image_with_exif = replace(image, metadata=replace(image.metadata, exif=exif))
    data, discarded_features = write_to_bytes(image_with_exif, "tiff")
    restored_image = decode_image(data)
    _, npy_discarded_features = write_to_bytes(image, "npy")

    assert_pixels_equal(image, samples)
    assert strip_metadata(image.metadata).color_map == color_map.astype("<u2").tobytes()
    assert_pixels_equal(restored_image, samples)
    assert restored_image.metadata.color_map == image.metadata.color_map
    assert discarded_features == ()
    np.testing.assert_array_equal(tifffile.TiffFile(io.BytesIO(data)).pages.first.colormap, color_map)
    assert DiscardedFeature.COLOR_MAP in npy_discarded_features


def test_imagej_white_is_zero_becomes_an_inverting_color_map():
    samples = make_noise(6, 7)
    white_is_zero = int(tifffile.PHOTOMETRIC.MINISWHITE)

    image = decode_image(overwrite_tiff_tag(encode_tiff(samples, imagej=True), PHOTOMETRIC_TAG, values=white_is_zero))

    assert_pixels_equal(image, samples)
    assert image.metadata.color_map == struct.pack("<256H", *range(65535, -1, -257)) * 3
