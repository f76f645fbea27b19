"""Tests of the JPEG template, with byte comparisons and with Pillow and imagecodecs as reference decoders."""

import io
import re
import struct
from contextlib import suppress
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import MemorySource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.templates.base import TemplateError
from imgcompress.templates.round_trip import create_template, parse_template, restore_file
from tests.helpers.image_files import decode_image, make_camera_exif, make_cmyk_profile, make_noise

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
START_OF_SCAN = b"\xff\xda"
APP1 = 0xE1
APP2 = 0xE2
APP14 = 0xEE
COMMENT = 0xFE
METADATA_MARKERS = [*range(0xE0, 0xF0), COMMENT]
MP_ENTRY_TAG = 0xB002
VIDEO = b"\0\0\0\x18ftypmp42" + bytes(range(256)) + END_OF_IMAGE + START_OF_IMAGE
MAX_MEAN_ERROR = 4


def encode_jpeg(pixels, mode=None, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, "jpeg", **{"quality": 90, **options})
    return buffer.getvalue()


def encode_segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def prepend_segments(data, *segments):
    return b"".join([START_OF_IMAGE, *segments, data.removeprefix(START_OF_IMAGE)])


def remove_first_segment(data):
    (length,) = struct.unpack_from(">H", data, 4)
    return START_OF_IMAGE + data[4 + length :]


def open_jpeg(data):
    return Image.open(io.BytesIO(data))


def compute_mean_error(actual_pixels, expected_pixels):
    return np.abs(np.asarray(actual_pixels, float) - np.asarray(expected_pixels, float)).mean()


def create_jpeg_template(data, *, is_lossless=False):
    source = MemorySource(decode_image(data))
    _, stored_template = create_template(io.BytesIO(data), "jpeg", source, is_lossless=is_lossless)
    return stored_template, source


def restore_jpeg(data):
    """Restore `data` from its template and its decoded frame. There is no fallback to an embedded file."""
    stored_template, source = create_jpeg_template(data)
    file = io.BytesIO()
    restore_file(stored_template, source, file, quality=95)
    return file.getvalue()


def encode_mpf_segment(byte_order, locations):
    """Return an MPF segment with one MP entry for each (size, offset) pair."""
    tiff_header = {"<": b"II*\0", ">": b"MM\0*"}[byte_order] + struct.pack(byte_order + "I", 8)
    image_count_entry = struct.pack(byte_order + "HHII", 0xB001, 4, 1, len(locations))
    table_entry = struct.pack(byte_order + "HHII", MP_ENTRY_TAG, 7, 16 * len(locations), 38)
    ifd = struct.pack(byte_order + "H", 2) + image_count_entry + table_entry + bytes(4)
    table = b"".join(struct.pack(byte_order + "4xII4x", *location) for location in locations)
    return encode_segment(APP2, b"MPF\0" + tiff_header + ifd + table)


def append_mpf_image(primary_image, secondary_image, byte_order, padding=b""):
    primary_bytes = len(primary_image) + len(encode_mpf_segment(byte_order, [(0, 0), (0, 0)]))
    mp_header_offset = 10
    secondary_location = (len(secondary_image), primary_bytes + len(padding) - mp_header_offset)
    mpf_segment = encode_mpf_segment(byte_order, [(primary_bytes, 0), secondary_location])
    return prepend_segments(primary_image, mpf_segment) + padding + secondary_image


@pytest.mark.parametrize("seed", range(40))
def test_random_segments_and_trailer_are_restored(seed, small_photo):
    rng = np.random.default_rng(seed)
    mode = str(rng.choice(["L", "RGB"]))
    data = encode_jpeg(small_photo, mode, progressive=seed % 2, subsampling=seed % 3, restart_marker_rows=seed % 5)
    segments = [
        encode_segment(rng.choice(METADATA_MARKERS), rng.bytes(rng.choice([0, 30, 65533])))
        for _ in range(rng.integers(6))
    ]
    trailer = rng.bytes(rng.choice([0, 1, 3000]))
    exif_segment = encode_segment(APP1, make_camera_exif(int(rng.integers(1, 9))))
    data = prepend_segments(data, *segments, exif_segment) + trailer

    restored_data = restore_jpeg(data)

    restored_image = open_jpeg(restored_data)
    assert restored_data.startswith(b"".join([START_OF_IMAGE, *segments, exif_segment]))
    assert restored_data.endswith(END_OF_IMAGE + trailer)
    assert restored_image.applist == open_jpeg(data).applist
    assert restored_image.mode == mode
    assert restored_image.info.get("progressive", 0) == seed % 2
    assert JpegImagePlugin.get_sampling(restored_image) == JpegImagePlugin.get_sampling(open_jpeg(data))
    assert compute_mean_error(restored_image, open_jpeg(data)) < MAX_MEAN_ERROR


@pytest.mark.parametrize("orientation", range(1, 9))
def test_face_region_covers_the_same_pixels(orientation, run_cli, photo):
    pixels = photo[:192, :256].copy()
    pixels[24:72, 160:224] = (255, 0, 255)
    xmp = b'<mwg-rs:Area stArea:x="0.75" stArea:y="0.25" stArea:w="0.25" stArea:h="0.25" tiff:Orientation="%d"/>'
    data = encode_jpeg(pixels, quality=100, exif=make_camera_exif(orientation), xmp=xmp % orientation)
    Path("face.jpg").write_bytes(data)

    run_cli("compress face.jpg -o face.lrk --photo-quality 85")
    run_cli("decompress face.lrk -o restored.jpg")

    restored_data = Path("restored.jpg").read_bytes()
    restored_image = open_jpeg(restored_data)
    x, y, width, height = map(float, re.findall(rb'stArea:\w="(.*?)"', restored_image.info["xmp"]))
    relative_box = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    pixel_box = relative_box * np.tile(restored_image.size, 2)
    face_image = restored_image.crop(tuple(pixel_box))
    assert restored_data != data
    assert restored_image.applist == open_jpeg(data).applist
    assert compute_mean_error(face_image, (255, 0, 255)) < 10


def test_jfif_segment_is_not_added(small_photo):
    data = remove_first_segment(encode_jpeg(small_photo))
    assert open_jpeg(restore_jpeg(data)).applist == []


@pytest.mark.parametrize(
    ("marker_sequence", "is_progressive"),
    [(START_OF_SCAN, True), (END_OF_IMAGE, True), (END_OF_IMAGE, False)],
    ids=["between_scans", "after_last_scan", "after_single_scan"],
)
def test_segments_after_a_scan_remain_outside_the_header(marker_sequence, is_progressive, small_photo):
    data = encode_jpeg(small_photo, progressive=is_progressive)
    segments = encode_segment(APP1, make_camera_exif(6)) + encode_segment(COMMENT, b"marker " + END_OF_IMAGE)
    offset = data.rindex(marker_sequence)

    restored_data = restore_jpeg(data[:offset] + segments + data[offset:] + VIDEO)

    assert restored_data.index(segments) > restored_data.index(START_OF_SCAN)
    assert restored_data.endswith(END_OF_IMAGE + VIDEO)
    assert compute_mean_error(open_jpeg(restored_data), open_jpeg(data)) < MAX_MEAN_ERROR


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("source_quality", [30, 100])
def test_mp_entries_locate_the_images(byte_order, source_quality, small_photo):
    gain_map = encode_jpeg(small_photo[::2, ::2], "L")
    padding = bytes(7)
    data = append_mpf_image(encode_jpeg(small_photo, quality=source_quality), gain_map, byte_order, padding) + VIDEO

    restored_data = restore_jpeg(data)

    primary_entry, gain_map_entry = open_jpeg(restored_data).mpinfo[MP_ENTRY_TAG]
    gain_map_offset = restored_data.index(b"MPF\0") + 4 + gain_map_entry["DataOffset"]
    assert primary_entry["DataOffset"] == 0
    assert restored_data[primary_entry["Size"] :] == padding + gain_map + VIDEO
    assert restored_data[gain_map_offset : gain_map_offset + gain_map_entry["Size"]] == gain_map


def test_mp_entry_outside_the_trailer_is_unchanged(small_photo):
    data = prepend_segments(encode_jpeg(small_photo), encode_mpf_segment(">", [(1, 0), (500, 900_000)]))
    assert struct.pack(">II", 500, 900_000) in restore_jpeg(data)


@pytest.mark.parametrize("color_model_source", ["adobe_segment", "component_ids"])
def test_rgb_components_remain_rgb(color_model_source, small_photo):
    data = encode_jpeg(small_photo, keep_rgb=True)
    if color_model_source == "component_ids":
        data = remove_first_segment(data)
    restored_image = open_jpeg(restore_jpeg(data))
    assert restored_image.applist == open_jpeg(data).applist
    assert compute_mean_error(restored_image, small_photo) < MAX_MEAN_ERROR + 1


def test_jfif_segment_overrides_the_adobe_transform(small_photo):
    data = prepend_segments(encode_jpeg(small_photo), encode_segment(APP14, b"Adobe\0d" + bytes(5)))
    assert compute_mean_error(open_jpeg(restore_jpeg(data)), open_jpeg(data)) < MAX_MEAN_ERROR


def test_cmyk_is_restored_as_srgb_without_its_profile(small_photo):
    data = encode_jpeg(small_photo, "CMYK", icc_profile=make_cmyk_profile(), comment=b"proof")
    stored_template, source = create_jpeg_template(data)

    restored_image = open_jpeg(restore_jpeg(data))

    assert parse_template(stored_template, source.placeholder).discarded_features == (DiscardedFeature.CMYK,)
    assert "icc_profile" not in restored_image.info
    assert restored_image.info["adobe_transform"] == 1
    assert restored_image.info["comment"] == b"proof"
    assert compute_mean_error(restored_image, source.read_frames().stacks[0].data[0]) < MAX_MEAN_ERROR


@pytest.mark.parametrize("color_space", ["GRAYSCALE", "YCbCr", "RGB"])
def test_12_bit_samples_remain_12_bit(color_space, small_photo):
    scale = 2 ** (12 - 8)
    pixels = small_photo.astype(np.uint16) * scale
    if color_space == "GRAYSCALE":
        pixels = pixels[..., 0].copy()
    data = bytes(imagecodecs.jpeg8_encode(pixels, level=90, bitspersample=12, outcolorspace=color_space))

    restored_data = restore_jpeg(data + VIDEO)

    restored_pixels = imagecodecs.jpeg8_decode(restored_data)
    assert restored_data.endswith(VIDEO)
    assert compute_mean_error(restored_pixels, imagecodecs.jpeg8_decode(data)) < scale * MAX_MEAN_ERROR


@pytest.mark.parametrize(("subsampling", "expected_sampling"), [("440", 0), ("411", 1)])
def test_unsupported_subsampling_becomes_finer(subsampling, expected_sampling, small_photo):
    data = bytes(imagecodecs.jpeg8_encode(small_photo, subsampling=subsampling))
    assert JpegImagePlugin.get_sampling(open_jpeg(restore_jpeg(data))) == expected_sampling


def test_progressive_noise_is_restored():
    data = encode_jpeg(make_noise(400, 400, 3), quality=30, progressive=True, keep_rgb=True)
    stored_template, _ = create_jpeg_template(data)
    source = MemorySource(ImageData((FrameStack(make_noise(1, 400, 400, 3)),)))
    file = io.BytesIO()
    restore_file(stored_template, source, file, quality=94)
    assert compute_mean_error(Image.open(file), source.read_frames().stacks[0].data[0]) < MAX_MEAN_ERROR


def test_lossless_target_has_no_template(small_photo):
    with pytest.raises(TemplateError, match="cannot restore the samples exactly"):
        create_jpeg_template(encode_jpeg(small_photo), is_lossless=True)


def test_lossless_process_has_no_template(small_photo):
    with pytest.raises(TemplateError, match="lossless JPEG process"):
        create_jpeg_template(bytes(imagecodecs.jpeg8_encode(small_photo, lossless=True)))


def test_missing_end_marker_has_no_template(small_photo):
    with pytest.raises(TemplateError, match="no end-of-image marker"):
        create_jpeg_template(encode_jpeg(small_photo).removesuffix(END_OF_IMAGE))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (StackSpec((2, 8, 8, 3), np.dtype("uint8")), "frame_count is 2"),
        (StackSpec((1, 8, 8, 1), np.dtype("uint8")), "channel_count is 1"),
        (StackSpec((1, 8, 8, 3), np.dtype("float32")), "dtype is float32"),
        (StackSpec((1, 8, 8, 3), np.dtype("uint8"), has_alpha=True), "alpha channel"),
        (StackSpec((1, 8, 65501, 3), np.dtype("uint8")), "65501×8"),
    ],
)
def test_mismatched_image_is_rejected(spec, message, small_photo):
    stored_template, _ = create_jpeg_template(encode_jpeg(small_photo))
    with pytest.raises(DamagedFileError, match=message):
        parse_template(stored_template, ImageData((FrameStack.from_spec(spec),)))


def test_mutated_template_raises_only_damaged_file_error(small_photo):
    pixels = small_photo[:16, :24]
    data = append_mpf_image(encode_jpeg(pixels), b"image", "<")
    stored_template, source = create_jpeg_template(data)
    rng = np.random.default_rng(0)
    for _ in range(3000):
        template_data = bytearray(stored_template.data)
        for offset in rng.integers(len(template_data), size=rng.integers(1, 4)):
            template_data[offset : offset + rng.choice([1, 1, 1, 0, 2])] = rng.bytes(1)
        file = io.BytesIO()
        with suppress(DamagedFileError):
            restore_file(stored_template._replace(data=bytes(template_data)), source, file, quality=95)
        assert file.tell() < 4 * len(data)
