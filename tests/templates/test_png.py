"""Tests of the PNG template, with zlib, libpng and Pillow as reference decoders."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageSequence

from imgcompress.image.metadata import DiscardedFeature
from imgcompress.templates.base import TemplateError
from tests.helpers.image_files import (
    decode_with_pillow,
    encode_animation,
    encode_with_pillow,
    insert_png_chunk,
    make_camera_exif,
    make_noise,
    make_png_chunk,
)
from tests.templates.raster_helpers import (
    assert_mutations_are_handled,
    pack_bits,
    restore_losslessly,
    restore_with_noise,
)

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY, RGB, PALETTE, GRAY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
SAMPLES_PER_PIXEL = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGB_ALPHA: 4}
LAYOUTS = [
    *((color_type, bit_depth) for color_type in (GRAY, PALETTE) for bit_depth in (1, 2, 4, 8)),
    *((color_type, bit_depth) for color_type in (RGB, GRAY_ALPHA, RGB_ALPHA) for bit_depth in (8, 16)),
    (GRAY, 16),
]
# The top, left, row step and column step of each pass.
ADAM7_PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
TRAILER = b"trailing data"


def encode_png(samples, color_type, bit_depth, chunks=(), *, is_interlaced=False, stream_suffix=b"", padding_rng=None):
    """Encode `samples` of shape (height, width, samples_per_pixel), with two IDAT chunks and a trailer."""
    height, width, _ = samples.shape
    filtered_data = b""
    for top, left, row_step, column_step in ADAM7_PASSES if is_interlaced else [(0, 0, 1, 1)]:
        pass_samples = samples[top::row_step, left::column_step]
        if pass_samples.size:
            row_bytes = (pass_samples[0].size * bit_depth + 7) // 8
            rows = pack_bits(pass_samples.reshape(len(pass_samples), -1), bit_depth, row_bytes, padding_rng)
            filtered_data += np.pad(rows, ((0, 0), (1, 0))).tobytes()
    stream = zlib.compress(filtered_data) + stream_suffix
    header = struct.pack(">IIBB2x?", width, height, bit_depth, color_type, is_interlaced)
    all_chunks = [(b"IHDR", header), *chunks, (b"IDAT", stream[:5]), (b"IDAT", stream[5:])]
    all_chunks += [(b"tEXt", b"Comment\0after IDAT"), (b"IEND", b"")]
    return SIGNATURE + b"".join(make_png_chunk(*chunk) for chunk in all_chunks) + TRAILER


def list_chunks(data, excluded_types=(b"IDAT",)):
    """Return the type and the payload of each chunk, and finally the trailer with the type None."""
    chunks = []
    offset = len(SIGNATURE)
    chunk_type = None
    while chunk_type != b"IEND":
        payload_bytes, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type not in excluded_types:
            chunks.append((chunk_type, data[offset + 8 : offset + 8 + payload_bytes]))
        offset += 12 + payload_bytes
    return [*chunks, (None, data[offset:])]


def decode_stored_samples(data, color_type):
    """Return the indices of a palette image, and otherwise the samples at full depth."""
    return decode_with_pillow(data) if color_type == PALETTE else imagecodecs.png_decode(data)


def make_random_png(color_type, bit_depth, rng):
    height, width = rng.integers(1, 20, 2)
    samples = rng.integers(0, 1 << bit_depth, (height, width, SAMPLES_PER_PIXEL[color_type]))
    chunks = [(b"prVt", rng.bytes(rng.integers(30)))]
    if color_type == PALETTE:
        # Few levels result in duplicate entries, and one channel results in a gray palette.
        levels = rng.integers(0, rng.choice([2, 256]), (1 << bit_depth, rng.choice([1, 3])), np.uint8)
        chunks.append((b"PLTE", np.broadcast_to(levels, (len(levels), 3)).tobytes()))
        if rng.integers(2):
            chunks.append((b"tRNS", rng.bytes(rng.integers(1, len(levels) + 1))))
    elif color_type in (GRAY, RGB) and rng.integers(2):
        chunks.append((b"tRNS", samples[0, 0].astype(">u2").tobytes()))
    chunks.append((b"eXIf", make_camera_exif(int(rng.integers(1, 9))).removeprefix(b"Exif\0\0")))
    return encode_png(samples, color_type, bit_depth, chunks, is_interlaced=rng.integers(2), padding_rng=rng)


def make_palette_png(colors, chunks=()):
    indices = np.arange(35).reshape(5, 7, 1) % 4
    return encode_png(indices, PALETTE, 2, [(b"PLTE", bytes(colors)), *chunks])


def make_animated_png(**options):
    data = encode_animation(make_noise(3, 6, 7, 3), "PNG", duration=40, loop=2, **options)
    return insert_png_chunk(data, b"prVt", b"private") + TRAILER


@pytest.mark.parametrize(("color_type", "bit_depth"), LAYOUTS)
def test_random_files_keep_their_samples_and_chunks(color_type, bit_depth):
    rng = np.random.default_rng([color_type, bit_depth])
    for _ in range(20):
        data = make_random_png(color_type, bit_depth, rng)

        restored_data = restore_losslessly(data, "png")

        assert list_chunks(restored_data) == list_chunks(data)
        expected_samples = decode_stored_samples(data, color_type)
        np.testing.assert_array_equal(decode_stored_samples(restored_data, color_type), expected_samples, strict=True)


def test_filtered_image_with_several_data_chunks_keeps_its_samples():
    pixels = make_noise(700, 600, 3)

    restored_data = restore_losslessly(encode_with_pillow(pixels, "PNG"), "png")

    np.testing.assert_array_equal(decode_with_pillow(restored_data), pixels)


def test_chunk_with_invalid_checksum_is_kept_and_not_interpreted():
    exif_chunk = make_png_chunk(b"eXIf", make_camera_exif(orientation=6))
    damaged_chunk = exif_chunk[:-4] + bytes(4)
    data = encode_png(make_noise(5, 7, 1), GRAY, 8, [(b"eXIf", make_camera_exif(orientation=6))])

    restored_data = restore_losslessly(data.replace(exif_chunk, damaged_chunk), "png")

    assert damaged_chunk in restored_data


def test_data_after_the_zlib_stream_is_rejected():
    data = encode_png(make_noise(5, 7, 1), GRAY, 8, stream_suffix=b"hidden")

    with pytest.raises(TemplateError, match="after the last scanline"):
        restore_losslessly(data, "png")


def test_animation_has_no_lossless_template():
    with pytest.raises(TemplateError, match="animated"):
        restore_losslessly(make_animated_png(), "png")


def test_lossy_target_keeps_an_interlaced_truecolor_layout():
    data = encode_png(make_noise(9, 11, 4), RGB_ALPHA, 8, [(b"prVt", b"private")], is_interlaced=True)

    restored_data, expected_pixels, _ = restore_with_noise(data, "png")

    assert list_chunks(restored_data) == list_chunks(data)
    np.testing.assert_array_equal(decode_with_pillow(restored_data), expected_pixels)


@pytest.mark.parametrize(("color_type", "bit_depth"), LAYOUTS)
def test_lossy_target_stores_any_samples_and_keeps_ancillary_chunks(color_type, bit_depth):
    rng = np.random.default_rng([color_type, bit_depth])
    layout_types = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
    for _ in range(5):
        data = make_random_png(color_type, bit_depth, rng)

        restored_data, expected_pixels, _ = restore_with_noise(data, "png")

        assert list_chunks(restored_data, layout_types) == list_chunks(data, layout_types)
        restored_pixels = imagecodecs.png_decode(restored_data)
        np.testing.assert_array_equal(np.sort(restored_pixels, axis=None), np.sort(expected_pixels, axis=None))


@pytest.mark.parametrize(
    ("colors", "expected_bits", "expected_background"),
    [(range(12), b"\5\6\5\x08", b"\0\3\0\4\0\5"), ([0] * 3 + [9] * 9, b"\6\x08", b"\0\x09")],
    ids=["color", "gray"],
)
def test_lossy_target_adapts_the_chunks_of_a_palette(colors, expected_bits, expected_background):
    chunks = [(b"sBIT", b"\5\6\5"), (b"tRNS", b"\x80"), (b"bKGD", b"\1"), (b"hIST", bytes(8))]

    restored_data, expected_pixels, _ = restore_with_noise(make_palette_png(colors, chunks), "png")

    expected_chunks = [(b"sBIT", expected_bits), (b"bKGD", expected_background)]
    assert list_chunks(restored_data, (b"IHDR", b"IDAT", b"tEXt", b"IEND")) == [*expected_chunks, (None, TRAILER)]
    np.testing.assert_array_equal(decode_with_pillow(restored_data), expected_pixels)


def test_lossy_target_scales_a_low_depth_background():
    data = encode_png(make_noise(5, 7, 1) % 4, GRAY, 2, [(b"bKGD", b"\0\2")])

    restored_data, _, _ = restore_with_noise(data, "png")

    assert (b"bKGD", b"\0\xaa") in list_chunks(restored_data)


def test_lossy_target_keeps_an_animation_and_its_chunks():
    data = make_animated_png()

    restored_data, expected_frames, _ = restore_with_noise(data, "png")

    frame_types = (b"IDAT", b"fcTL", b"fdAT")
    assert list_chunks(restored_data, frame_types) == list_chunks(data, frame_types)
    image = Image.open(io.BytesIO(restored_data))
    assert image.info["duration"] == 40
    np.testing.assert_array_equal([np.asarray(frame) for frame in ImageSequence.Iterator(image)], expected_frames)


def test_lossy_target_reports_the_fallback_image():
    _, _, template = restore_with_noise(make_animated_png(default_image=True), "png")

    assert template.discarded_features == (DiscardedFeature.FALLBACK_IMAGE,)


@pytest.mark.parametrize("is_lossless", [True, False])
@pytest.mark.parametrize(("color_type", "bit_depth"), [(PALETTE, 4), (GRAY, 2), (RGB_ALPHA, 16)])
def test_mutated_template_is_rejected_or_bounded(color_type, bit_depth, is_lossless):
    data = make_random_png(color_type, bit_depth, np.random.default_rng(1))

    assert_mutations_are_handled(data, "png", is_lossless=is_lossless)
