"""Test that readers parse the metadata, apply the orientation and report the discarded features."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.io.exif import EXIF_PREFIX, has_gps_position
from imgcompress.io.reader import read_pillow_image
from tests.helpers.image_files import (
    HEIC_FILE,
    MAX_TEST_PIXELS,
    SRGB_PROFILE,
    assert_pixels_equal,
    decode_image,
    encode_animation,
    encode_with_pillow,
    insert_png_chunk,
    make_camera_exif,
    make_noise,
    parse_exif,
)

BT2100_PQ_CICP = bytes([9, 16, 0, 1])
ORIENTATION_ROTATE_CLOCKWISE = 6
ROTATED_EXIF = make_camera_exif(ORIENTATION_ROTATE_CLOCKWISE)


def test_heic_code_points_become_cicp():
    assert decode_image(HEIC_FILE).metadata.cicp == BT2100_PQ_CICP


def test_heic_orientation_is_reset():
    assert parse_exif(decode_image(HEIC_FILE).metadata.exif)[ExifTags.Base.Orientation] == 1


def test_avif_code_points_become_cicp():
    data = imagecodecs.avif_encode(make_noise(8, 8, 3), level=80, primaries=9, transfer=16, speed=10)

    assert decode_image(data).metadata.cicp == BT2100_PQ_CICP


def test_srgb_avif_has_no_cicp():
    assert decode_image(encode_with_pillow(make_noise(8, 8, 3), "avif")).metadata.cicp is None


@pytest.mark.parametrize("format_name", ["jpeg", "png", "webp", "tiff", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(format_name, orientation):
    data = encode_with_pillow(make_noise(8, 12, 3), format_name, exif=make_camera_exif(orientation))

    image = decode_image(data)

    pillow_image = Image.open(io.BytesIO(data))
    assert_pixels_equal(image, np.asarray(ImageOps.exif_transpose(pillow_image)))
    assert parse_exif(image.metadata.exif).get(ExifTags.Base.Orientation, 1) == 1
    assert has_gps_position(image.metadata)


def test_rotation_changes_only_orientation_and_axis_tags():
    xmp = b'<x tiff:Orientation="6" a="6"/>'
    data = encode_with_pillow(make_noise(8, 12, 3), "jpeg", exif=ROTATED_EXIF, xmp=xmp, dpi=(100, 200))

    metadata = decode_image(data).metadata

    exif = parse_exif(metadata.exif)
    assert metadata.dpi == (200, 100)
    assert exif[ExifTags.Base.XResolution] == 200
    assert exif[ExifTags.Base.YResolution] == 100
    assert exif.get_ifd(ExifTags.IFD.Exif) == {
        ExifTags.Base.MakerNote: b"opaque maker note",
        ExifTags.Base.ExifImageWidth: 8,
        ExifTags.Base.ExifImageHeight: 12,
    }
    assert metadata.exif.index(b"opaque") == ROTATED_EXIF.removeprefix(EXIF_PREFIX).index(b"opaque")
    assert metadata.xmp == b'<x tiff:Orientation="1" a="6"/>'


def test_png_color_chunks_are_preserved_and_text_is_reported():
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Title", "A title")
    png_info.add_itxt("XML:com.adobe.xmp", "<xmp/>", zip=True)
    data = encode_with_pillow(make_noise(4, 4, 3), "png", pnginfo=png_info, icc_profile=SRGB_PROFILE)
    data = insert_png_chunk(data, b"gAMA", b"\0\1\0\0")
    data = insert_png_chunk(data, b"cICP", BT2100_PQ_CICP)

    image = decode_image(data)

    assert image.metadata == Metadata(icc=SRGB_PROFILE, gamma=b"\0\1\0\0", cicp=BT2100_PQ_CICP, xmp=b"<xmp/>")
    assert image.discarded_features == (DiscardedFeature.TEXT_CHUNKS,)


def test_png_metadata_is_equal_for_file_and_pillow_image():
    exif = make_camera_exif()
    gamma = struct.pack(">I", 45455)
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n", zip=True)
    png_info.add_itxt("XML:com.adobe.xmp", "<é/>")
    data = encode_with_pillow(make_noise(4, 4, 3), "png", pnginfo=png_info)
    data = insert_png_chunk(data, b"gAMA", gamma)
    expected_metadata = Metadata(gamma=gamma, dpi=(100, 200), exif=exif.removeprefix(EXIF_PREFIX), xmp="<é/>".encode())

    assert decode_image(data).metadata == expected_metadata
    assert read_pillow_image(Image.open(io.BytesIO(data)), max_pixels=MAX_TEST_PIXELS).metadata == expected_metadata


@pytest.mark.parametrize(
    ("trailer", "expected_features"),
    [
        (b"", ()),
        (b"\0\0\0\x18ftypmp42", (DiscardedFeature.MOTION_VIDEO,)),
        (
            encode_with_pillow(make_noise(8, 8), "jpeg", xmp=b"ns.adobe.com/hdr-gain-map/1.0/"),
            (DiscardedFeature.GAIN_MAP,),
        ),
    ],
    ids=["empty", "video", "gain-map"],
)
def test_jpeg_trailer_is_reported(trailer, expected_features):
    data = encode_with_pillow(make_noise(8, 8, 3), "jpeg") + trailer

    assert decode_image(data).discarded_features == expected_features


def test_mpo_decodes_primary_image_and_reports_additional_images():
    frames = make_noise(2, 8, 8, 3)

    image = decode_image(encode_animation(frames, "mpo"))

    assert_pixels_equal(image, decode_image(encode_with_pillow(frames[0], "jpeg")).to_array())
    assert image.discarded_features == (DiscardedFeature.ADDITIONAL_IMAGES,)


def test_orientation_does_not_modify_pillow_image():
    array = make_noise(8, 12, 3)
    pillow_image = Image.open(io.BytesIO(encode_with_pillow(array, "png", exif=ROTATED_EXIF)))

    image = read_pillow_image(pillow_image, max_pixels=MAX_TEST_PIXELS)

    assert_pixels_equal(image, np.rot90(array, -1))
    assert pillow_image.size == (12, 8)
    assert pillow_image.getexif()[ExifTags.Base.Orientation] == ORIENTATION_ROTATE_CLOCKWISE


def test_orientation_of_pillow_image_can_be_disabled():
    array = make_noise(8, 12, 3)
    xmp = b'<x tiff:Orientation="6"/>'
    pillow_image = Image.fromarray(array)
    pillow_image.info |= {"exif": ROTATED_EXIF, "xmp": xmp}

    image = read_pillow_image(pillow_image, max_pixels=MAX_TEST_PIXELS, apply_orientation=False)

    assert_pixels_equal(image, array)
    assert image.metadata == Metadata(dpi=(100, 200), exif=ROTATED_EXIF.removeprefix(EXIF_PREFIX), xmp=xmp)


def test_pillow_dpi_of_none_is_ignored():
    pillow_image = Image.new("L", (2, 2))
    pillow_image.info["dpi"] = None

    assert read_pillow_image(pillow_image, max_pixels=MAX_TEST_PIXELS).metadata == Metadata()


@pytest.mark.parametrize(
    ("metadata", "is_position_expected"),
    [
        (Metadata(), False),
        (Metadata(exif=make_camera_exif().removeprefix(EXIF_PREFIX)), True),
        (Metadata(exif=make_camera_exif(latitude=0.0).removeprefix(EXIF_PREFIX)), False),
        (Metadata(exif=b"II*\0\xff\xff\xff\xff"), False),
        (Metadata(xmp=b'<a exif:GPSLatitude="48,8.1N"/>'), True),
        (Metadata(xmp=b"<drone-dji:GpsLongitude>-0.5</drone-dji:GpsLongitude>"), True),
        (Metadata(xmp=b'<a exif:GPSLatitude="" exif:GPSVersionID="2.2"/>'), False),
    ],
    ids=["empty", "exif", "exif-zero", "exif-invalid", "xmp-attribute", "xmp-element", "xmp-empty"],
)
def test_gps_position_requires_nonzero_coordinate(metadata, is_position_expected):
    assert has_gps_position(metadata) is is_position_expected
