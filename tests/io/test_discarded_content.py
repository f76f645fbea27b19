"""Readers report all content that is neither structural nor stored in `Metadata`."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from imgcompress.image.metadata import DiscardedFeature
from tests.helpers.image_files import (
    HEIC_FILE,
    SRGB_PROFILE,
    decode_image,
    encode_animation,
    encode_with_pillow,
    insert_png_chunk,
    make_camera_exif,
    make_noise,
)

RGB = make_noise(16, 16, 3)
RGBA = make_noise(16, 16, 4)
METADATA = {"exif": make_camera_exif(), "xmp": b"<x/>", "icc_profile": SRGB_PROFILE}
FILES = {name: encode_with_pillow(RGB, name) for name in ("jpeg", "png", "webp", "gif", "bmp", "ppm", "avif")}
PROGRESSIVE_JPEG = encode_with_pillow(RGB, "jpeg", progressive=True)
AVIF_WITH_METADATA = encode_with_pillow(RGBA, "avif", **METADATA)
RGBA_BMP = encode_with_pillow(RGBA, "bmp")
ANIMATED_AVIF = encode_animation([RGBA, ~RGBA], "avif", **METADATA)


def insert_jpeg_segment(data, marker, payload, offset=2):
    segment = struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload
    return data[:offset] + segment + data[offset:]


def append_webp_chunk(data, chunk_type, payload):
    body = data[8:] + chunk_type + struct.pack("<I", len(payload)) + payload
    return b"RIFF" + struct.pack("<I", len(body)) + body


def insert_bmp_gap(data, gap):
    (data_offset,) = struct.unpack_from("<I", data, 10)
    return data[:10] + struct.pack("<I", data_offset + len(gap)) + data[14:data_offset] + gap + data[data_offset:]


def encode_heic(frames, **options):
    heif_file = pillow_heif.HeifFile()
    for frame in frames:
        heif_file.add_from_pillow(Image.fromarray(frame))
    file = io.BytesIO()
    heif_file.save(file, **options)
    return file.getvalue()


ORDINARY_FILES = {
    **FILES,
    **{f"{name}-padding": data + bytes(20) for name, data in FILES.items()},
    **{f"{name}-metadata": encode_with_pillow(RGB, name, **METADATA) for name in ("jpeg", "png", "webp")},
    **{f"{name}-animated": encode_animation([RGBA, ~RGBA], name, loop=0) for name in ("png", "gif", "webp")},
    **{f"{name}-palette": encode_with_pillow(Image.fromarray(RGB).convert("P"), name) for name in ("png", "bmp")},
    "jpeg-progressive": PROGRESSIVE_JPEG,
    "jpeg-adobe": encode_with_pillow(RGB, "jpeg", keep_rgb=True),
    "jpeg-without-eoi": FILES["jpeg"][:-2],
    "avif-metadata": AVIF_WITH_METADATA,
    "avif-animated": ANIMATED_AVIF,
    "heic": HEIC_FILE,
    "pgm-ascii": b"P2 2 1 255 7 200\n",
    "pbm-ascii": b"P1 2 1 0 1\n",
}
FILES_BY_FEATURE = {
    DiscardedFeature.TRAILER: {
        **{name: FILES[name] + b"serial 1234" for name in ("jpeg", "png", "webp", "gif", "bmp", "ppm")},
        "jpeg-without-eoi": FILES["jpeg"][:-2] + b"serial 1234",
        "pgm-ascii": b"P2 2 1 255 7 200 13\n",
    },
    DiscardedFeature.OTHER_SEGMENTS: {
        "flir": insert_jpeg_segment(FILES["jpeg"], 0xE1, b"FLIR\0raster"),
        "between-scans": insert_jpeg_segment(PROGRESSIVE_JPEG, 0xE4, b"raster", PROGRESSIVE_JPEG.rindex(b"\xff\xda")),
        "before-eoi": insert_jpeg_segment(FILES["jpeg"], 0xE4, b"raster", offset=-2),
        "second-exif": insert_jpeg_segment(ORDINARY_FILES["jpeg-metadata"], 0xE1, make_camera_exif(latitude=1.0)),
    },
    DiscardedFeature.COMMENT: {
        "jpeg-before-eoi": insert_jpeg_segment(FILES["jpeg"], 0xFE, b"caption", offset=-2),
        "pgm": b"P5\n# caption\n1 1 255 a",
    },
    DiscardedFeature.OTHER_CHUNKS: {
        "png-private": insert_png_chunk(FILES["png"], b"prVt", b"content"),
        "png-second-exif": insert_png_chunk(ORDINARY_FILES["png-metadata"], b"eXIf", make_camera_exif(latitude=1.0)),
        "webp": append_webp_chunk(FILES["webp"], b"PSAI", b"layers"),
        "bmp": insert_bmp_gap(FILES["bmp"], b"content!"),
    },
    DiscardedFeature.TEXT_CHUNKS: {
        "png-raw-profile": insert_png_chunk(FILES["png"], b"tEXt", b"Raw profile type APP1\0\nAPP1\n2\nabcd"),
    },
    DiscardedFeature.OTHER_EXTENSIONS: {"gif": FILES["gif"][:-1] + b"!\xff\x0bAPPLICATION\2ab\0;"},
    DiscardedFeature.PIXEL_ASPECT_RATIO: {"gif": FILES["gif"][:12] + b"\x71" + FILES["gif"][13:]},
    DiscardedFeature.ALPHA: {"bmp-undeclared": RGBA_BMP[:30] + bytes(4) + RGBA_BMP[34:]},  # The compression is 0.
    DiscardedFeature.OTHER_BOXES: {
        "avif-box": FILES["avif"] + b"\0\0\0\x0csefdtext",
        "avif-unreferenced-data": FILES["avif"] + b"\0\0\0\x0cmdattext",
        "avif-trailer": FILES["avif"] + b"serial 1234",
        "avif-short-trailer": FILES["avif"] + b"1234",
        "avif-mime-item": AVIF_WITH_METADATA.replace(b"application/rdf+xml", b"application/geojson"),
        "avif-auxiliary-image": AVIF_WITH_METADATA.replace(b"auxiliary:alpha", b"auxiliary:other"),
        "avif-audio-track": ANIMATED_AVIF.replace(b"auxv", b"soun"),
        "heic-item": HEIC_FILE.replace(b"Exif", b"priv", 1),
        "heic-trailer": HEIC_FILE + b"serial 1234",
    },
}


@pytest.mark.parametrize("file_id", ORDINARY_FILES)
def test_ordinary_file_has_no_discarded_features(file_id):
    assert decode_image(ORDINARY_FILES[file_id]).discarded_features == ()


@pytest.mark.parametrize(
    ("data", "expected_feature"),
    [
        pytest.param(data, feature, id=f"{feature.name}-{file_id}")
        for feature, files in FILES_BY_FEATURE.items()
        for file_id, data in files.items()
    ],
)
def test_uninterpreted_content_is_reported(data, expected_feature):
    assert decode_image(data).discarded_features == (expected_feature,)


def test_heic_with_two_images_and_thumbnails_has_no_discarded_features():
    frame = np.tile(RGBA, (8, 8, 1))

    image = decode_image(encode_heic([frame, ~frame], thumbnails=[64]))

    assert image.frame_count == 2
    assert image.discarded_features == ()
