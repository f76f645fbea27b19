"""A complete file with an unsupported feature raises UnsupportedImageError, and a damaged one raises InputError."""

import io
import pickle
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from imgcompress.exceptions import InputError, UnsupportedImageError
from tests.helpers.image_files import decode_image, encode_npy, encode_with_pillow, insert_png_chunk, make_noise

RGB = make_noise(16, 16, 3)
FILES = {name: encode_with_pillow(RGB, name) for name in ("jpeg", "png", "webp", "avif")}
JPEG_WITHOUT_HEIGHT = FILES["jpeg"].replace(b"\xff\xc0\0\x11\x08\0\x10", b"\xff\xc0\0\x11\x08\0\0")


def encode_npz(*arrays):
    file = io.BytesIO()
    np.savez(file, *arrays)
    return file.getvalue()


def encode_bmp(bits_per_pixel, compression, pixel_data, masks=b""):
    """Return a BMP file of 16×16 pixels with a 40-byte header."""
    info_header = struct.pack("<IiiHHII16x", 40, 16, 16, 1, bits_per_pixel, compression, len(pixel_data))
    data_offset = 14 + len(info_header) + len(masks)
    file_header = struct.pack("<2sI4xI", b"BM", data_offset + len(pixel_data), data_offset)
    return file_header + info_header + masks + pixel_data


# Each key is a pattern that matches the error message.
UNSUPPORTED_FILES = {
    "complex128": encode_npy(np.zeros((20, 30), complex)),
    "structured": encode_npy(np.zeros((20, 30), "i1,f4")),
    "type str": encode_npy(np.zeros((20, 30), "U3")),
    "datetime64": encode_npy(np.zeros((20, 30), "datetime64[s]")),
    "type object": encode_npy(np.full((20, 30), None)),
    r"shape \(50,\)": encode_npy(np.zeros(50)),
    "2 to 5 axes": encode_npy(np.zeros((2,) * 6)),
    "2 arrays": encode_npz(RGB, RGB),
    "complex64": encode_npz(np.zeros((20, 30), np.complex64)),
    "hierarchical": FILES["jpeg"].replace(b"\xff\xc0", b"\xff\xc5"),
    "SOF11": FILES["jpeg"].replace(b"\xff\xc0", b"\xff\xcb"),
    "JPEG-LS": FILES["jpeg"].replace(b"\xff\xc0", b"\xff\xf7"),
    "DNL": JPEG_WITHOUT_HEIGHT[:-2] + b"\xff\xdc\0\4\0\x10\xff\xd9",
    "fractional subsampling": FILES["jpeg"].replace(b"\1\x22\0\2\x11", b"\1\x31\0\2\x21"),
    "PNG compression": encode_bmp(0, 5, FILES["png"]),
    "JPEG compression": encode_bmp(0, 4, FILES["jpeg"]),
    "64 bits per pixel": encode_bmp(64, 0, bytes(16 * 16 * 8)),
    "channel masks": encode_bmp(16, 3, bytes(16 * 16 * 2), struct.pack("<3I", 0xF00, 0xF0, 0xF)),
    "CgBI": insert_png_chunk(FILES["png"], b"CgBI", bytes(4)),
    "1,000,001": encode_with_pillow(Image.new("L", (1_000_001, 1)), "png"),
}
DECODER_NAMES = {"jpeg": "jpeg8_decode", "png": "png_decode", "webp": "webp_decode", "avif": "avif_decode"}


def assert_rejected_as_damaged(data):
    with pytest.raises(InputError) as error_info:
        decode_image(data)
    assert error_info.type is InputError


@pytest.mark.parametrize("expected_message", UNSUPPORTED_FILES)
def test_error_names_unsupported_feature(expected_message):
    with pytest.raises(UnsupportedImageError, match=expected_message):
        decode_image(UNSUPPORTED_FILES[expected_message])


@pytest.mark.parametrize("file_id", UNSUPPORTED_FILES)
def test_truncated_file_with_unsupported_feature_is_damaged(file_id):
    assert_rejected_as_damaged(UNSUPPORTED_FILES[file_id][:-30])


def test_npz_with_invalid_checksum_is_damaged():
    assert_rejected_as_damaged(encode_npz(RGB, ~RGB).replace(RGB.tobytes(), bytes(RGB.size)))


def test_jpeg_without_height_or_dnl_segment_is_damaged():
    assert_rejected_as_damaged(JPEG_WITHOUT_HEIGHT)


def test_bmp_with_undefined_compression_is_damaged():
    assert_rejected_as_damaged(encode_bmp(24, 99, RGB.tobytes()))


def test_object_array_is_not_unpickled(monkeypatch):
    monkeypatch.delattr(pickle, "load")
    monkeypatch.delattr(pickle, "loads")

    with pytest.raises(UnsupportedImageError):
        decode_image(UNSUPPORTED_FILES["type object"])


@pytest.mark.parametrize("format_name", DECODER_NAMES)
def test_missing_decoder_is_unsupported_only_for_a_complete_file(format_name, monkeypatch):
    decoder_name = DECODER_NAMES[format_name]

    def raise_import_error(*args, **kwargs):
        raise imagecodecs.DelayedImportError(decoder_name)

    monkeypatch.setattr(imagecodecs, decoder_name, raise_import_error)

    with pytest.raises(UnsupportedImageError, match=decoder_name):
        decode_image(FILES[format_name])
    assert_rejected_as_damaged(FILES[format_name][:-30])
