"""Test that files, arrays and Pillow images decode to the correct samples, bit depth, alpha and color."""

import io
import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.reader import open_array, open_image_file, read_pillow_image
from imgcompress.options.types import ReadOptions
from tests.helpers.image_files import (
    HEIC_FILE,
    MAX_TEST_PIXELS,
    SRGB_PROFILE,
    assert_pixels_equal,
    decode_image,
    decode_with_pillow,
    encode_animation,
    encode_npy,
    encode_tiff,
    encode_with_pillow,
    insert_png_chunk,
    make_cmyk_profile,
    make_noise,
)


def scale_samples_to_uint16(samples, bit_depth):
    scale_factor = 65535 / (2**bit_depth - 1)
    return np.rint(samples * scale_factor).astype(np.uint16)


def get_declared_size_bytes(path):
    with open_image_file(path, ReadOptions()) as source:
        return sum(spec.size_bytes for spec in source.specs)


@pytest.mark.parametrize("format_name", ["png", "tiff", "bmp", "ppm", "jpeg", "webp", "avif"])
@pytest.mark.parametrize("shape", [(9, 14), (9, 14, 3)])
def test_8_bit_file_matches_pillow(format_name, shape):
    data = encode_with_pillow(make_noise(*shape), format_name)

    assert_pixels_equal(decode_image(data), decode_with_pillow(data))


@pytest.mark.parametrize("options", [{"lossless": True, "exact": True}, {"quality": 50}], ids=["lossless", "lossy"])
@pytest.mark.parametrize("is_opaque", [False, True])
def test_webp_alpha_matches_pillow(options, is_opaque):
    rgba = make_noise(9, 14, 4)
    if is_opaque:
        rgba[..., 3] = 255
    data = encode_with_pillow(rgba, "webp", **options)

    assert_pixels_equal(decode_image(data), decode_with_pillow(data))


@pytest.mark.parametrize(("channel_count", "has_alpha"), [(1, False), (2, True), (3, False), (4, True)])
def test_png_preserves_16_bit_samples(channel_count, has_alpha):
    array = make_noise(5, 6, channel_count, dtype="uint16").squeeze()

    image = decode_image(imagecodecs.png_encode(array))

    assert_pixels_equal(image, array)
    assert image.stacks[0].spec.has_alpha == has_alpha


def test_png_color_key_compares_all_16_bits():
    array = np.array([[[1000, 2000, 3000], [1000, 2000, 3001]]], np.uint16)
    data = insert_png_chunk(imagecodecs.png_encode(array), b"tRNS", struct.pack(">3H", 1000, 2000, 3000))

    assert decode_image(data).stacks[0].alpha.tolist() == [[[0, 65535]]]


@pytest.mark.parametrize("format_name", ["png", "gif", "bmp", "tiff"])
@pytest.mark.parametrize(
    ("palette", "expected_pixels"),
    [
        ([10, 20, 30, 40, 50, 60, 70, 80, 90], [[[70, 80, 90], [10, 20, 30], [40, 50, 60]]]),
        ([9, 9, 9, 200, 200, 200, 77, 77, 77], [[77, 9, 200]]),
    ],
    ids=["color", "gray"],
)
def test_palette_is_expanded(format_name, palette, expected_pixels):
    palette_image = Image.frombytes("P", (3, 1), bytes([2, 0, 1]))
    palette_image.putpalette(palette)

    assert_pixels_equal(decode_image(encode_with_pillow(palette_image, format_name)), np.uint8(expected_pixels))


@pytest.mark.parametrize("format_name", ["png", "gif", "bmp", "tiff"])
def test_bilevel_file_decodes_to_0_and_255(format_name):
    data = encode_with_pillow(np.array([[True, False]]), format_name)

    assert_pixels_equal(decode_image(data), np.uint8([[255, 0]]))


@pytest.mark.parametrize("format_name", ["png", "gif"])
def test_transparent_palette_index_becomes_alpha(format_name):
    palette_image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    palette_image.putpalette([10, 20, 30, 40, 50, 60])

    image = decode_image(encode_with_pillow(palette_image, format_name, transparency=1))

    assert image.stacks[0].alpha.tolist() == [[[255, 0]]]


@pytest.mark.parametrize(
    ("data", "expected_pixels"),
    [
        (b"P5 2 1 4095\n" + struct.pack(">2H", 417, 4030), np.uint16([[417, 4030]])),
        (b"P6\n1 1\n65535\n" + struct.pack(">3H", 1, 258, 65535), np.uint16([[[1, 258, 65535]]])),
        (b"P2\n# a comment\n3 1\n15\n0 5 15\n", np.uint8([[0, 85, 255]])),
        (b"P4\n3 1\n\xa0", np.uint8([[0, 255, 0]])),
        (b"P1\n3 1\n1 0 1\n", np.uint8([[0, 255, 0]])),
        (b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n\7\5", np.uint8([[[7, 5]]])),
    ],
    ids=["pgm-12-bit", "ppm-16-bit", "pgm-ascii", "pbm", "pbm-ascii", "pam"],
)
def test_netpbm_variants_are_decoded(data, expected_pixels):
    assert_pixels_equal(decode_image(data), expected_pixels)


@pytest.mark.parametrize("bit_depth", [10, 12])
@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3), (8, 8, 4), (2, 8, 8, 3)])
def test_high_bit_depth_avif_is_scaled_to_16_bits(bit_depth, shape):
    array = make_noise(*shape, dtype="uint16") >> (16 - bit_depth)

    image = decode_image(imagecodecs.avif_encode(array, level=100, bitspersample=bit_depth, speed=10))

    assert_pixels_equal(image, scale_samples_to_uint16(array, bit_depth))


def test_heic_preserves_bit_depth_and_alpha_and_is_rotated_once():
    expected_pixels = np.empty((128, 64, 4), np.uint16)
    expected_pixels[:64] = [1023, 0, 512, 1023]
    expected_pixels[64:] = [1, 2, 3, 100]

    assert_pixels_equal(decode_image(HEIC_FILE), scale_samples_to_uint16(expected_pixels, bit_depth=10))


@pytest.mark.parametrize(("format_name", "quality"), [("jpeg", 100), ("tiff", None)])
def test_cmyk_without_profile_uses_uncalibrated_formula(format_name, quality):
    cmyk_image = Image.new("CMYK", (8, 8), (255, 0, 102, 51))

    image = decode_image(encode_with_pillow(cmyk_image, format_name, quality=quality))

    assert image.to_array()[0, 0].tolist() == [0, 204, 122]
    assert image.discarded_features == (DiscardedFeature.CMYK,)


@pytest.mark.parametrize("format_name", ["jpeg", "tiff"])
def test_cmyk_is_converted_with_embedded_profile(format_name):
    cmyk_image = Image.frombytes("CMYK", (8, 8), make_noise(8, 8, 4).tobytes())
    data = encode_with_pillow(cmyk_image, format_name, icc_profile=make_cmyk_profile())
    pillow_image = Image.open(io.BytesIO(data))
    expected_image = ImageCms.profileToProfile(
        pillow_image, io.BytesIO(make_cmyk_profile()), io.BytesIO(SRGB_PROFILE), outputMode="RGB"
    )

    image = decode_image(data)

    np.testing.assert_allclose(image.to_array(), np.asarray(expected_image), atol=1)
    assert np.ptp(image.to_array(), axis=-1).max() <= 1  # The profile maps every value to gray.
    assert image.metadata.icc is None


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_lab_is_converted_to_srgb(dtype):
    full_scale = np.iinfo(dtype).max
    chroma_scale = (full_scale + 1) / 256
    channel_scales = [full_scale / 100, chroma_scale, chroma_scale]
    lab = np.array([[[100, 0, 0], [50, 0, 0], [50, 20, -30]]]) * channel_scales
    lab_samples = np.rint(lab).astype(int).astype(dtype)

    rgb = decode_image(encode_tiff(lab_samples, photometric="cielab")).to_array()

    np.testing.assert_allclose(rgb / full_scale * 255, [[[255, 255, 255], [119, 119, 119], [133, 108, 170]]], atol=2)


@pytest.mark.parametrize(
    ("shape", "frames_first", "expected_stack_shape"),
    [
        ((4, 5), False, (1, 4, 5, 1)),
        ((4, 5), True, (1, 4, 5, 1)),
        ((4, 5, 1), False, (1, 4, 5, 1)),
        ((4, 5, 4), False, (1, 4, 5, 4)),
        ((4, 5, 4), True, (4, 5, 4, 1)),
        ((1, 5, 4), True, (1, 5, 4, 1)),
        ((1, 4, 5, 1), False, (1, 4, 5, 1)),
        ((2, 4, 5, 3), False, (2, 4, 5, 3)),
    ],
)
@pytest.mark.parametrize(("dtype", "memory_order"), [("<i2", "C"), ("<i2", "F"), (">i2", "C")])
def test_array_shape_round_trips(shape, frames_first, expected_stack_shape, dtype, memory_order):
    expected_pixels = make_noise(*shape, dtype="int16")
    array = expected_pixels.astype(dtype, order=memory_order)

    array_image = open_array(array, ReadOptions(frames_first=frames_first)).read_frames()
    file_image = decode_image(encode_npy(array), frames_first=frames_first)

    assert array_image.default_format == ""
    assert file_image.default_format == "npy"
    for image in (array_image, file_image):
        assert image.stacks[0].data.shape == expected_stack_shape
        assert_pixels_equal(image, expected_pixels)


def test_boolean_array_is_converted_to_0_and_255():
    image = open_array(np.array([[True, False]]), ReadOptions()).read_frames()

    assert_pixels_equal(image, np.uint8([[255, 0]]))


def test_big_endian_npy_is_read_without_copy(tmp_path):
    path = tmp_path / "cube.npy"
    np.save(path, np.zeros((500, 500, 8), ">f4"))

    tracemalloc.start()
    decode_image(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert get_declared_size_bytes(path) == 8_000_000
    assert 8_000_000 < peak_bytes < 9_000_000


@pytest.mark.parametrize("format_name", ["png", "gif", "webp", "tiff", "avif"])
def test_specs_include_all_frames_regardless_of_suffix(format_name, tmp_path):
    path = tmp_path / "frames.JPG"
    path.write_bytes(encode_animation(make_noise(5, 10, 20, 3), format_name))
    pixel_count = 5 * 10 * 20

    assert 3 * pixel_count <= get_declared_size_bytes(path) <= 4 * pixel_count


@pytest.mark.parametrize(
    ("mode", "expected_mode"),
    [
        ("1", "L"),
        ("L", "L"),
        ("LA", "LA"),
        ("P", "RGB"),
        ("RGB", "RGB"),
        ("RGBA", "RGBA"),
        ("RGBX", "RGB"),
        ("CMYK", "RGB"),
        ("YCbCr", "RGB"),
        ("HSV", "RGB"),
    ],
)
def test_pillow_mode_is_converted_to_gray_or_rgb(mode, expected_mode):
    pillow_image = Image.fromarray(make_noise(6, 7, 3)).convert(mode)

    image = read_pillow_image(pillow_image, max_pixels=MAX_TEST_PIXELS)

    assert_pixels_equal(image, np.asarray(pillow_image.convert(expected_mode)))
