"""Test that readers reject files with missing pixel data, and accept files whose pixel data is intact."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image

from imgcompress.exceptions import InputError
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.exif import EXIF_PREFIX
from tests.helpers.image_files import (
    HEIC_FILE,
    SRGB_PROFILE,
    assert_pixels_equal,
    decode_image,
    decode_with_pillow,
    encode_animation,
    encode_npy,
    encode_with_pillow,
    insert_png_chunk,
    make_camera_exif,
    make_cmyk_profile,
    make_noise,
    make_png_chunk,
    parse_exif,
)

RGB = make_noise(40, 56, 3)

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
START_OF_SCAN = b"\xff\xda"
DEFINE_HUFFMAN_TABLE = b"\xff\xc4"
RESTART_1 = b"\xff\xd1"
RESTART_2 = b"\xff\xd2"
RESTART_3 = b"\xff\xd3"
APP1 = b"\xff\xe1"
APP2 = b"\xff\xe2"

JPEG_FILES = {
    "baseline": encode_with_pillow(RGB, "jpeg"),
    "odd-size": encode_with_pillow(RGB[:33, :49], "jpeg"),
    "gray": encode_with_pillow(RGB[..., 0], "jpeg"),
    "cmyk": encode_with_pillow(Image.fromarray(RGB).convert("CMYK"), "jpeg"),
    "restart-markers": encode_with_pillow(RGB, "jpeg", restart_marker_blocks=2),
    "progressive": encode_with_pillow(RGB, "jpeg", progressive=True),
    "12-bit": imagecodecs.jpeg8_encode(RGB.astype(np.uint16) * 16, bitspersample=12),
}
PNG_FILE = encode_with_pillow(RGB, "png")
WEBP_FILE = encode_with_pillow(RGB, "webp", lossless=True, exif=make_camera_exif())
ANIMATED_WEBP_FILE = encode_animation([RGB, ~RGB], "webp", lossless=True, exif=make_camera_exif())
AVIF_FILE = encode_with_pillow(RGB, "avif", exif=make_camera_exif())
GIF_FILE = encode_with_pillow(RGB[..., 0], "gif")

PNG_WITHOUT_IEND = PNG_FILE.removesuffix(make_png_chunk(b"IEND", b""))
GIF_WITHOUT_TRAILER = GIF_FILE.removesuffix(b";")
INVALID_GIF_DATA = b"invalid data, with block introducers! It has both, too"


def insert_jpeg_segments(data, marker, *payloads):
    """Return `data` with one segment per payload directly after the start-of-image marker."""
    segments = [marker + struct.pack(">H", len(payload) + 2) + payload for payload in payloads]
    return START_OF_IMAGE + b"".join(segments) + data.removeprefix(START_OF_IMAGE)


def zero_fill_suffix(data, offset):
    """Return `data` with all bytes from `offset` set to zero, as after an interrupted download."""
    return data[:offset].ljust(len(data), b"\0")


def make_bmp_with_truncated_profile():
    height, width, _ = RGB.shape
    pixel_data = RGB[::-1, :, ::-1].tobytes()  # BMP stores BGR rows from bottom to top.
    file_header_bytes = 14
    v5_header_bytes = 124
    profile_offset = v5_header_bytes + len(pixel_data)
    file_header = struct.pack("<2s8xI", b"BM", file_header_bytes + v5_header_bytes)
    image_fields = struct.pack("<IiiHH40x", v5_header_bytes, width, height, 1, 24)
    profile_fields = struct.pack("<4s52xII4x", b"DEBM", profile_offset, len(SRGB_PROFILE))
    return file_header + image_fields + profile_fields + pixel_data + SRGB_PROFILE[:100]


def encode_cropped_avif(x_offset, y_offset, orientation):
    """Encode RGB with a 32×24 `clap` box, which replaces an ICC profile because Pillow cannot write `clap`."""
    placeholder_profile = b"?" * 28
    data = encode_with_pillow(RGB, "avif", icc_profile=placeholder_profile, exif=make_camera_exif(orientation))
    clean_aperture = struct.pack(">IIIIiIiI", 32, 1, 24, 1, x_offset, 1, y_offset, 1)
    data = bytearray(data.replace(b"colrprof" + placeholder_profile, b"clap" + clean_aperture))
    # The association of the primary item with `clap` must be marked as essential.
    associations_offset = data.index(b"ipma") + 15
    clap_property_index = 4
    essential_flag = 0x80
    data[data.index(clap_property_index, associations_offset)] |= essential_flag
    return bytes(data)


def encode_webp_with_zeros_in_bitstream():
    gray = np.zeros((200, 200), np.uint8)
    gray[:90] = make_noise(90, 200) // 64
    return imagecodecs.webp_encode(np.dstack([gray] * 3), lossless=True, method=0, level=0)


def encode_webp_with_padded_chunk():
    chunk_header_bytes = 8
    size_field_bytes = 4
    _, _, size_and_bitstream = encode_with_pillow(RGB, "webp").partition(b"VP8 ")
    payload = size_and_bitstream[size_field_bytes:] + bytes(200)
    riff_bytes = len(b"WEBP") + chunk_header_bytes + len(payload)
    return struct.pack("<4sI8sI", b"RIFF", riff_bytes, b"WEBPVP8 ", len(payload)) + payload


@pytest.mark.parametrize("variant", JPEG_FILES)
@pytest.mark.parametrize("suffix", [END_OF_IMAGE, bytes(9000)], ids=["end-marker", "zeros"])
def test_truncated_jpeg_scan_is_rejected(variant, suffix):
    data = JPEG_FILES[variant]
    scan_midpoint = (data.index(START_OF_SCAN) + len(data)) // 2

    with pytest.raises(InputError, match="truncated"):
        decode_image(data[:scan_midpoint] + suffix)


def test_jpeg_truncated_at_restart_marker_is_rejected():
    data = JPEG_FILES["restart-markers"]

    with pytest.raises(InputError, match="truncated"):
        decode_image(data[: data.index(RESTART_2)] + END_OF_IMAGE)


@pytest.mark.parametrize("is_progressive", [False, True])
def test_jpeg_with_missing_restart_intervals_is_rejected(is_progressive):
    data = encode_with_pillow(RGB, "jpeg", restart_marker_blocks=1, progressive=is_progressive)

    assert_pixels_equal(decode_image(data), decode_with_pillow(data))
    with pytest.raises(InputError, match="restart interval is missing"):
        decode_image(data[: data.index(RESTART_1)] + data[data.index(RESTART_3) :])


@pytest.mark.parametrize("variant", JPEG_FILES)
@pytest.mark.parametrize("trailer", [b"", b"trailer" + bytes(40), JPEG_FILES["gray"]], ids=["empty", "text", "image"])
def test_jpeg_without_end_marker_is_decoded(variant, trailer):
    data = JPEG_FILES[variant]

    image = decode_image(data.removesuffix(END_OF_IMAGE) + trailer)

    assert_pixels_equal(image, decode_image(data).to_array())


def test_mid_gray_jpeg_is_not_reported_as_truncated():
    mid_gray = np.full((20, 20, 3), 128, np.uint8)

    assert_pixels_equal(decode_image(encode_with_pillow(mid_gray, "jpeg")), mid_gray)


def test_progressive_jpeg_may_omit_last_refinement_scan():
    complete_data = JPEG_FILES["progressive"]
    data = complete_data[: complete_data.rindex(DEFINE_HUFFMAN_TABLE)] + END_OF_IMAGE

    assert_pixels_equal(decode_image(data), decode_with_pillow(data))


def test_jpeg_exif_fragments_are_joined_without_duplicate():
    timestamp = "2020:01:02 03:04:05"
    exif = Image.Exif()
    exif.update({ExifTags.Base.ImageDescription: "long" * 17000, ExifTags.Base.DateTime: timestamp})
    exif_data = exif.tobytes().removeprefix(EXIF_PREFIX)
    payloads = [EXIF_PREFIX + exif_data[:65000], EXIF_PREFIX + exif_data[65000:], make_camera_exif()]

    metadata = decode_image(insert_jpeg_segments(JPEG_FILES["baseline"], APP1, *payloads)).metadata

    assert metadata.exif == exif_data
    assert parse_exif(metadata.exif)[ExifTags.Base.DateTime] == timestamp


def test_jpeg_profile_with_missing_fragment_is_discarded():
    first_of_two_fragments = b"ICC_PROFILE\0\1\2" + SRGB_PROFILE[:300]

    image = decode_image(insert_jpeg_segments(JPEG_FILES["baseline"], APP2, first_of_two_fragments))

    assert image.metadata.icc is None
    assert image.discarded_features == (DiscardedFeature.DAMAGED_METADATA,)


def test_cmyk_with_invalid_profile_uses_uncalibrated_formula():
    data = encode_with_pillow(Image.fromarray(RGB).convert("CMYK"), "tiff", icc_profile=make_cmyk_profile()[:200])

    assert_pixels_equal(decode_image(data), RGB)


# Maps a test ID to a damaged file and a valid file with the same pixels.
DAMAGED_METADATA_CASES = {
    "png-profile": (insert_png_chunk(PNG_FILE, b"iCCP", b"name\0\0" + zlib.compress(SRGB_PROFILE)[:-30]), PNG_FILE),
    "png-xmp": (insert_png_chunk(PNG_FILE, b"zTXt", b"XML:com.adobe.xmp\0\0not deflated"), PNG_FILE),
    "png-raw-exif": (insert_png_chunk(PNG_FILE, b"tEXt", b"Raw profile type exif\0\nexif\n2\nxyz"), PNG_FILE),
    "png-gamma": (insert_png_chunk(PNG_FILE, b"gAMA", b"\1"), PNG_FILE),
    "png-checksum": (insert_png_chunk(PNG_FILE, b"tEXt", b"Title\0right").replace(b"right", b"wrong"), PNG_FILE),
    "png-missing-iend": (PNG_WITHOUT_IEND, PNG_FILE),
    "png-trailing-data": (PNG_WITHOUT_IEND + b"\0\0\0\1TEXT and more", PNG_FILE),
    "gif-missing-trailer": (GIF_WITHOUT_TRAILER, GIF_FILE),
    "gif-truncated-comment": (GIF_WITHOUT_TRAILER + b"!\xfe", GIF_FILE),
    "gif-invalid-data": (GIF_WITHOUT_TRAILER + INVALID_GIF_DATA, GIF_FILE),
    "gif-invalid-data-before-trailer": (GIF_WITHOUT_TRAILER + INVALID_GIF_DATA + b";", GIF_FILE),
    "webp-zero-filled-exif": (zero_fill_suffix(WEBP_FILE, WEBP_FILE.index(b"EXIF")), WEBP_FILE),
    "webp-truncated-exif": (WEBP_FILE[:-20], WEBP_FILE),
    "animated-webp-truncated-exif": (ANIMATED_WEBP_FILE[:-20], ANIMATED_WEBP_FILE),
    "avif-invalid-exif": (AVIF_FILE.replace(b"MM\0*", b"MM\0?"), AVIF_FILE),
    "heic-truncated-exif": (HEIC_FILE[:-5], HEIC_FILE),
    "bmp-truncated-profile": (make_bmp_with_truncated_profile(), PNG_FILE),
}


@pytest.mark.parametrize("case_id", DAMAGED_METADATA_CASES)
def test_damage_outside_pixel_data_is_reported(case_id):
    damaged_data, valid_data = DAMAGED_METADATA_CASES[case_id]

    image = decode_image(damaged_data)

    assert_pixels_equal(image, decode_image(valid_data).to_array())
    assert image.discarded_features[-1] == DiscardedFeature.DAMAGED_METADATA


@pytest.mark.parametrize("data", [HEIC_FILE, encode_with_pillow(RGB, "avif")], ids=["heic", "avif"])
def test_zero_filled_heif_item_is_rejected(data):
    with pytest.raises(InputError, match="truncated"):
        decode_image(zero_fill_suffix(data, -150))


def test_heic_with_truncated_video_is_decoded():
    image = decode_image(HEIC_FILE + b"\0\1\0\0mpvd" + bytes(50))

    assert_pixels_equal(image, decode_image(HEIC_FILE).to_array())
    assert image.discarded_features == (DiscardedFeature.MOTION_VIDEO,)


@pytest.mark.parametrize(
    ("x_offset", "y_offset", "orientation", "rotation_count"), [(0, 0, 1, 0), (-5, 3, 1, 0), (4, -2, 8, 1)]
)
def test_avif_crop_precedes_rotation(x_offset, y_offset, orientation, rotation_count):
    uncropped_pixels = decode_image(encode_with_pillow(RGB, "avif")).to_array()
    cropped_pixels = uncropped_pixels[8 + y_offset : 32 + y_offset, 12 + x_offset : 44 + x_offset]

    image = decode_image(encode_cropped_avif(x_offset, y_offset, orientation))

    assert_pixels_equal(image, np.rot90(cropped_pixels, rotation_count))


def test_pgm_sample_above_maxval_is_rejected():
    with pytest.raises(InputError, match="damaged"):
        decode_image(b"P5 2 1 9\n\1\x20")


def test_additional_npy_array_is_reported():
    image = decode_image(encode_npy(RGB) + encode_npy(RGB[:2]))

    assert_pixels_equal(image, RGB)
    assert image.discarded_features == (DiscardedFeature.ADDITIONAL_ARRAYS,)


def test_additional_netpbm_image_is_reported():
    image = decode_image(encode_with_pillow(RGB, "ppm") + b"P5 1 1 255\n?")

    assert image.discarded_features == (DiscardedFeature.ADDITIONAL_IMAGES,)


def test_trailing_newline_in_netpbm_is_not_reported():
    assert decode_image(b"P4 3 1\n\xa0\n").discarded_features == ()


@pytest.mark.parametrize("is_lossless", [False, True])
@pytest.mark.parametrize(
    "frames",
    [[RGB], [make_noise(40, 56, 4)], [RGB, ~RGB, RGB[::-1]], list(make_noise(2, 40, 56, 4))],
    ids=["rgb", "rgba", "animated-rgb", "animated-rgba"],
)
@pytest.mark.parametrize("zero_fraction", [0.1, 0.3, 0.6])
def test_zero_filled_webp_bitstream_is_rejected(is_lossless, frames, zero_fraction):
    # The division makes the histogram nonuniform, as in every image except white noise.
    data = encode_animation([255 // (frame | 1) for frame in frames], "webp", lossless=is_lossless)
    zero_byte_count = int(zero_fraction * len(data))

    with pytest.raises(InputError, match=r"truncated|damaged"):
        decode_image(zero_fill_suffix(data, -zero_byte_count))


def test_zeros_after_complete_webp_frame_are_reported():
    image = decode_image(zero_fill_suffix(ANIMATED_WEBP_FILE, ANIMATED_WEBP_FILE.rindex(b"ANMF")))

    assert_pixels_equal(image, RGB)
    assert image.discarded_features == (DiscardedFeature.ZEROED_FRAMES,)


@pytest.mark.parametrize(
    "data",
    [
        encode_webp_with_zeros_in_bitstream(),
        encode_webp_with_padded_chunk(),
        encode_with_pillow(RGB, "webp") + bytes(200),
    ],
    ids=["bitstream", "chunk-padding", "file-padding"],
)
def test_valid_webp_may_end_with_zeros(data):
    assert data.endswith(bytes(100))
    assert_pixels_equal(decode_image(data), decode_with_pillow(data))


def test_png_index_outside_palette_matches_pillow():
    chunks = [
        make_png_chunk(b"IHDR", struct.pack(">IIBB3x", 3, 1, 8, 3)),  # The image is 3×1 with 8-bit palette indices.
        make_png_chunk(b"PLTE", b"abcxyz"),
        make_png_chunk(b"tRNS", b"\5"),
        make_png_chunk(b"IDAT", zlib.compress(b"\0\0\1\7")),
        make_png_chunk(b"IEND", b""),
    ]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(chunks)

    pillow_image = Image.open(io.BytesIO(data)).convert("RGBA")
    assert_pixels_equal(decode_image(data), np.asarray(pillow_image))
