"""Tests of the BMP template, with byte comparisons and Pillow as the reference decoder."""

import struct

import numpy as np
import pytest

from imgcompress.templates.base import TemplateError
from tests.helpers.image_files import decode_with_pillow, encode_with_pillow, make_adobe_rgb_profile, make_noise
from tests.templates.raster_helpers import assert_mutations_are_handled, restore_losslessly, restore_with_noise

FILE_HEADER_BYTES = 14
CORE_HEADER_BYTES = 12
INFO_HEADER_BYTES = 40
V5_HEADER_BYTES = 124
RLE8_COMPRESSION = 1
BITFIELDS_COMPRESSION = 3
RGB_565_MASKS = (0xF800, 0x7E0, 0x1F, 0)
BGRA_MASKS = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
XBGR_MASKS = (0xFF000000, 0xFF0000, 0xFF00, 0)
# The header size, the bits per pixel and the channel masks.
LAYOUTS = [
    *((CORE_HEADER_BYTES, bits_per_pixel, None) for bits_per_pixel in (1, 4, 8, 24)),
    *((INFO_HEADER_BYTES, bits_per_pixel, None) for bits_per_pixel in (1, 4, 8, 16, 24, 32)),
    (INFO_HEADER_BYTES, 16, RGB_565_MASKS),
    (INFO_HEADER_BYTES, 32, XBGR_MASKS),
    (V5_HEADER_BYTES, 8, None),
    (V5_HEADER_BYTES, 32, BGRA_MASKS),
    (V5_HEADER_BYTES, 32, (0, 0, 0, 0)),
]


def assemble_bmp(header, pixel_array, suffix=b""):
    data_offset = FILE_HEADER_BYTES + len(header)
    file_bytes = data_offset + len(pixel_array) + len(suffix)
    return struct.pack("<2sI4xI", b"BM", file_bytes, data_offset) + header + pixel_array + suffix


def make_random_bmp(header_bytes, bits_per_pixel, masks, rng):
    """Return a file with random pixels and padding, a gap before the pixel array, and an ICC profile after it."""
    height, width = rng.integers(1, 20, 2)
    pixel_array = rng.bytes(height * ((width * bits_per_pixel + 31) // 32 * 4))
    palette_and_gap = b"gap"
    if bits_per_pixel <= 8:
        entry_bytes = 3 if header_bytes == CORE_HEADER_BYTES else 4
        # Few levels result in duplicate entries.
        palette = rng.integers(1, rng.choice([3, 256]), entry_bytes << bits_per_pixel, np.uint8)
        palette_and_gap = palette.tobytes() + b"gap"
    profile = make_adobe_rgb_profile()
    if header_bytes == CORE_HEADER_BYTES:
        header = struct.pack("<I4H", header_bytes, width, height, 1, bits_per_pixel)
    else:
        compression = BITFIELDS_COMPRESSION if masks else 0
        signed_height = height * rng.choice([-1, 1])
        header = struct.pack("<IiiHHI20x", header_bytes, width, signed_height, 1, bits_per_pixel, compression)
        if header_bytes == V5_HEADER_BYTES:
            profile_offset = header_bytes + len(palette_and_gap) + len(pixel_array)
            header += struct.pack("<4I4s52xII4x", *(masks or BGRA_MASKS), b"DEBM", profile_offset, len(profile))
        elif masks:
            header += struct.pack("<3I", *masks[:3])
    return assemble_bmp(header + palette_and_gap, pixel_array, profile)


@pytest.mark.parametrize(("header_bytes", "bits_per_pixel", "masks"), LAYOUTS)
def test_random_files_keep_their_bytes(header_bytes, bits_per_pixel, masks):
    rng = np.random.default_rng([header_bytes, bits_per_pixel])
    for _ in range(15):
        data = make_random_bmp(header_bytes, bits_per_pixel, masks, rng)

        assert restore_losslessly(data, "bmp") == data


@pytest.mark.parametrize(
    "pixels", [make_noise(5, 7) > 127, make_noise(5, 7), make_noise(700, 601, 4)], ids=["bitmap", "gray", "two_blocks"]
)
def test_pillow_files_keep_their_bytes(pixels):
    data = encode_with_pillow(pixels, "BMP")

    assert restore_losslessly(data, "bmp") == data


def test_run_length_encoded_file_has_no_template():
    header = struct.pack("<IiiHHI12xI4x", INFO_HEADER_BYTES, 4, 1, 1, 8, RLE8_COMPRESSION, 3)

    with pytest.raises(TemplateError, match="compression is 1"):
        restore_losslessly(assemble_bmp(header + bytes(range(12)), b"\4\1\0\1"), "bmp")


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (5, 7, 4)])
def test_lossy_target_keeps_a_layout_with_8_bits_per_channel(shape):
    data = encode_with_pillow(make_noise(*shape), "BMP") + b"trailer"

    restored_data, expected_pixels, _ = restore_with_noise(data, "bmp")

    assert restored_data.startswith(data[: FILE_HEADER_BYTES + INFO_HEADER_BYTES])
    assert restored_data.endswith(b"trailer")
    np.testing.assert_array_equal(decode_with_pillow(restored_data), expected_pixels)


@pytest.mark.parametrize("bits_per_pixel", [1, 8, 16])
def test_lossy_target_has_no_template_for_a_limited_set_of_colors(bits_per_pixel):
    data = make_random_bmp(INFO_HEADER_BYTES, bits_per_pixel, None, np.random.default_rng(0))

    with pytest.raises(TemplateError, match="cannot store modified colors"):
        restore_with_noise(data, "bmp")


@pytest.mark.parametrize(
    ("header_bytes", "bits_per_pixel", "masks"),
    [(CORE_HEADER_BYTES, 4, None), (INFO_HEADER_BYTES, 16, RGB_565_MASKS), (V5_HEADER_BYTES, 32, BGRA_MASKS)],
)
def test_mutated_template_is_rejected_or_bounded(header_bytes, bits_per_pixel, masks):
    data = make_random_bmp(header_bytes, bits_per_pixel, masks, np.random.default_rng(0))

    assert_mutations_are_handled(data, "bmp")
