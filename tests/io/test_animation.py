"""Test the compositing, the timing and the error recovery of APNG, GIF, WebP and AVIF animations."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import GifImagePlugin, Image, ImageSequence
from PIL.PngImagePlugin import Blend, Disposal

from imgcompress.exceptions import InputError
from tests.helpers.image_files import (
    assert_pixels_equal,
    decode_image,
    encode_animation,
    insert_png_chunk,
    make_noise,
    make_png_chunk,
)

RGB = make_noise(40, 56, 3)
RED = [255, 0, 0]
BLUE = [0, 0, 255]
BLACK = [0, 0, 0]
GIF_DISPOSE_BACKGROUND = 2
GIF_DISPOSE_PREVIOUS = 3


def encode_gif_frame(palette, palette_index, **options):
    """Return the blocks of a 2×2 frame filled with `palette_index`. `palette` is a list of RGB colors."""
    palette_image = Image.new("P", (2, 2), palette_index)
    palette_image.putpalette(np.uint8(palette).tobytes())
    return b"".join(GifImagePlugin.getdata(palette_image, duration=100, include_color_table=True, **options))


def make_gif(*blocks, width=2):
    """Return a GIF file of height 2 that contains `blocks`."""
    return struct.pack("<6sHH3x", b"GIF89a", width, 2) + b"".join(blocks) + b";"


def make_frame_control(sequence_number, width, height, left=0, top=0, disposal=Disposal.OP_NONE):
    """Return an fcTL payload with a delay of 1/10 s."""
    return struct.pack(">5I2H2B", sequence_number, width, height, left, top, 1, 10, disposal, Blend.OP_SOURCE)


def encode_apng_with_declared_frame_count(frames, declared_frame_count):
    valid_chunk = make_png_chunk(b"acTL", struct.pack(">II", len(frames), 0))
    modified_chunk = make_png_chunk(b"acTL", struct.pack(">II", declared_frame_count, 0))
    return encode_animation(frames, "png").replace(valid_chunk, modified_chunk)


@pytest.mark.parametrize(("format_name", "expected_loop_count"), [("png", 3), ("webp", 3), ("gif", 4)])
def test_frames_and_timing_are_preserved(format_name, expected_loop_count):
    frames = np.repeat(make_noise(1, 6, 7, 3), 3, axis=0)
    frames[1, 2:4, 3] = 9
    frames[2, 0] = 9

    image = decode_image(encode_animation(frames, format_name, duration=[20, 50, 1000], loop=3, lossless=True))

    np.testing.assert_array_equal(image.stacks[0].data, frames)
    assert image.durations == (20, 50, 1000)
    assert image.loop_count == expected_loop_count


def test_avif_timing_is_preserved():
    image = decode_image(encode_animation(make_noise(3, 8, 8, 3), "avif", duration=[20, 50, 1000]))

    assert image.frame_count == 3
    assert image.durations == (20, 50, 1000)
    assert image.loop_count == 0


@pytest.mark.parametrize("disposal", Disposal)
@pytest.mark.parametrize("blend", Blend)
def test_apng_applies_disposal_and_blending(disposal, blend):
    frames = make_noise(4, 6, 7, 4)
    frames[..., 3] = 255
    frames[make_noise(4, 6, 7) > 128] = 0
    data = encode_animation(frames, "png", disposal=[Disposal.OP_NONE, disposal, disposal, disposal], blend=blend)

    canvases = decode_image(data).to_array()

    for index in (2, 3):
        if blend == Blend.OP_SOURCE or disposal == Disposal.OP_BACKGROUND:
            background = 0
        elif disposal == Disposal.OP_PREVIOUS:
            background = frames[0]
        else:
            background = canvases[index - 1]
        np.testing.assert_array_equal(canvases[index], np.where(frames[index, ..., 3:], frames[index], background))


def test_uncovered_apng_region_is_transparent():
    # The first frame is cleared, and the second frame is one pixel.
    data = imagecodecs.png_encode(RGB).removesuffix(make_png_chunk(b"IEND", b""))
    data = insert_png_chunk(data, b"fcTL", make_frame_control(0, width=56, height=40, disposal=Disposal.OP_BACKGROUND))
    data = insert_png_chunk(data, b"acTL", struct.pack(">II", 2, 0))
    data += make_png_chunk(b"fcTL", make_frame_control(1, width=1, height=1, left=4, top=3))
    data += make_png_chunk(b"fdAT", struct.pack(">I", 2) + zlib.compress(b"\0rgb"))
    data += make_png_chunk(b"IEND", b"")

    alpha = decode_image(data).stacks[0].alpha

    assert alpha[0].min() == 255
    assert np.argwhere(alpha[1]).tolist() == [[3, 4]]


@pytest.mark.parametrize("declared_frame_count", [0, 1, 2])
def test_apng_with_low_declared_frame_count_decodes_all_frames(declared_frame_count):
    frames = np.stack([RGB, ~RGB, RGB[::-1]])

    assert_pixels_equal(decode_image(encode_apng_with_declared_frame_count(frames, declared_frame_count)), frames)


def test_apng_with_missing_frame_is_rejected():
    data = encode_apng_with_declared_frame_count([RGB, ~RGB, RGB[::-1]], declared_frame_count=4)

    with pytest.raises(InputError, match="3 of 4 frames"):
        decode_image(data)


def test_gif_background_disposal_is_transparent():
    data = make_gif(
        encode_gif_frame([RED, BLACK], 0, disposal=GIF_DISPOSE_BACKGROUND),
        encode_gif_frame([RED, BLACK], 1, transparency=1),
        encode_gif_frame([BLUE, BLACK], 0),
    )

    assert decode_image(data).to_array()[:, 1, 1].tolist() == [[*RED, 255], [*BLACK, 0], [*BLUE, 255]]


def test_gif_previous_disposal_restores_canvas():
    data = make_gif(
        encode_gif_frame([RED, BLACK], 0),
        encode_gif_frame([BLUE, BLACK], 0, disposal=GIF_DISPOSE_PREVIOUS),
        encode_gif_frame([RED, BLACK], 1, transparency=1),
    )

    assert decode_image(data).to_array()[:, 0, 0].tolist() == [RED, BLUE, RED]


def test_gif_color_frame_may_follow_gray_frame():
    gray_palette = [[level, level, level] for level in range(256)]
    data = make_gif(encode_gif_frame(gray_palette, 90), encode_gif_frame([BLACK, RED], 1))

    assert decode_image(data).to_array()[:, 0, 0].tolist() == [[90, 90, 90], RED]


def test_uncovered_gif_region_is_transparent():
    data = make_gif(encode_gif_frame([RED, BLACK], 0), width=3)

    assert decode_image(data).to_array()[0, :, 3].tolist() == [255, 255, 0]


def test_gif_parsing_resumes_after_invalid_data():
    invalid_data = b"invalid data, with block introducers! It has both, too"
    data = make_gif(encode_gif_frame([RED, BLACK], 0), invalid_data, encode_gif_frame([BLUE, BLACK], 0))

    assert decode_image(data).to_array()[:, 0, 0].tolist() == [RED, BLUE]


def test_gif_index_outside_palette_is_rejected():
    with pytest.raises(InputError, match=r"damaged .* palette indices reach 9"):
        decode_image(make_gif(encode_gif_frame([RED, BLACK], 9)))


@pytest.mark.parametrize(
    "options", [{"lossless": True}, {"quality": 60}, {"minimize_size": True}], ids=["lossless", "lossy", "minimized"]
)
@pytest.mark.parametrize("channel_count", [3, 4])
def test_webp_compositing_matches_libwebp(options, channel_count):
    frames = np.repeat(make_noise(1, 24, 24, channel_count), 4, axis=0)
    frames[1, 4:9, 6:12] = 255
    frames[2, 10:, 3:9] = 70
    frames[3, :12] = 0
    data = encode_animation(frames, "webp", **options)
    pillow_frames = ImageSequence.Iterator(Image.open(io.BytesIO(data)))
    expected_canvases = np.stack([np.asarray(frame) for frame in pillow_frames])
    visible_mask = expected_canvases[..., 3:] > 0 if channel_count == 4 else True

    canvases = decode_image(data).to_array()

    np.testing.assert_array_equal(canvases * visible_mask, expected_canvases * visible_mask, strict=True)
