"""The writers: lossless round trips, metadata, discarded features and capability checks."""

import errno
import io
import re
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageSequence

from imgcompress.exceptions import UnsupportedFormatError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import MemorySource
from imgcompress.image.stack import FrameStack
from imgcompress.io.exif import EXIF_PREFIX, has_gps_position
from imgcompress.io.registry import list_output_formats
from imgcompress.io.writer import check_format_support, select_lossless_format, write_image
from tests.helpers.image_files import (
    SRGB_PROFILE,
    assert_pixels_equal,
    decode_image,
    make_camera_exif,
    make_noise,
    parse_exif,
    write_to_bytes,
)

METADATA = Metadata(icc=SRGB_PROFILE, dpi=(254, 127), exif=make_camera_exif().removeprefix(EXIF_PREFIX), xmp=b"<xmp/>")
HDR_METADATA_WITH_LARGE_XMP = replace(METADATA, cicp=b"\x09\x10\0\1", xmp=bytes(70_000))


def make_stack(frame_count=1, channel_count=3, dtype="uint8", has_alpha=False, frame_shape=(6, 7)):
    data = make_noise(frame_count, *frame_shape, channel_count, dtype=dtype)
    alpha = make_noise(frame_count, *frame_shape, dtype=dtype) if has_alpha else None
    return FrameStack(data, alpha)


def make_image(**stack_options):
    return ImageData((make_stack(**stack_options),))


def make_repeated_frames():
    """Return three RGB frames, of which the first two are identical."""
    return make_noise(2, 6, 7, 3)[[0, 0, 1]]


def round_trip_image(image, format_name):
    data, _ = write_to_bytes(image, format_name)
    return decode_image(data)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int8", "int32", "uint64", "float16", "float32", "float64"])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_default_format_round_trips_exactly(dtype, channel_count, has_alpha):
    image = make_image(channel_count=channel_count, dtype=dtype, has_alpha=has_alpha)
    is_png_compatible = dtype in ("uint8", "uint16") and channel_count in (1, 3)
    expected_format = "png" if is_png_compatible else "tiff"

    format_name = select_lossless_format(image)
    data, discarded_features = write_to_bytes(image, format_name)
    restored_image = decode_image(data)
    reference_pixels = imagecodecs.png_decode(data) if is_png_compatible else tifffile.imread(io.BytesIO(data))

    assert format_name == expected_format
    assert_pixels_equal(restored_image, image.to_array())
    assert (restored_image.stacks[0].alpha is not None) == has_alpha
    assert discarded_features == ()
    assert_pixels_equal(image, reference_pixels)


@pytest.mark.parametrize("format_name", ["png", "tiff"])
@pytest.mark.parametrize("frame_shape", [(1, 1), (1, 3), (3, 1), (3, 3), (4, 4)])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("frame_count", [1, 3])
def test_axes_with_ambiguous_lengths_round_trip(format_name, frame_shape, channel_count, frame_count):
    image = make_image(frame_count=frame_count, channel_count=channel_count, frame_shape=frame_shape)
    restored_image = round_trip_image(image, format_name)
    np.testing.assert_array_equal(restored_image.stacks[0].data, image.stacks[0].data, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_apng_preserves_identical_frames_and_exact_timing(dtype):
    frame = make_stack(dtype=dtype, has_alpha=True)
    stack = FrameStack(np.repeat(frame.data, 4, axis=0), np.repeat(frame.alpha, 4, axis=0))
    image = ImageData((stack,), durations=(0, 1000 / 30, 70, 90_000), loop_count=2)

    data, _ = write_to_bytes(image, "png")
    restored_image = decode_image(data)
    pillow_frames = ImageSequence.Iterator(Image.open(io.BytesIO(data)))

    assert select_lossless_format(image) == "png"
    assert_pixels_equal(restored_image, image.to_array())
    assert restored_image.durations == image.durations
    assert restored_image.loop_count == 2
    assert [pillow_frame.info["duration"] for pillow_frame in pillow_frames] == pytest.approx(image.durations)


def test_png_with_multiple_data_chunks_round_trips():
    image = replace(make_image(frame_count=2, frame_shape=(600, 600)), durations=(10, 10))
    assert_pixels_equal(round_trip_image(image, "png"), image.to_array())


def test_constant_png_is_compressed():
    image = ImageData((FrameStack(np.full((1, 1000, 1000, 3), 99, np.uint8)),))
    data, _ = write_to_bytes(image, "png")
    assert len(data) < 20_000


def test_tiff_preserves_mixed_pages_and_metadata():
    stacks = (
        make_stack(frame_count=2),
        make_stack(channel_count=1, dtype="float32", frame_shape=(3, 9)),
        make_stack(has_alpha=True),
    )
    image = ImageData(stacks, METADATA)

    restored_image = round_trip_image(image, "tiff")

    assert select_lossless_format(image) == "tiff"
    for stack, restored_stack in zip(stacks, restored_image.stacks, strict=True):
        np.testing.assert_array_equal(restored_stack.interleave_alpha(), stack.interleave_alpha(), strict=True)
    assert round_trip_image(restored_image, "tiff").metadata == restored_image.metadata


@pytest.mark.parametrize(
    ("stacks", "default_format", "expected_format"),
    [
        pytest.param((make_stack(),), "tiff", "tiff", id="TIFF source"),
        pytest.param((make_stack(),), "npy", "npy", id="npy source"),
        pytest.param((make_stack(), make_stack(channel_count=1)), "npy", "tiff", id="npy source with mixed frames"),
        pytest.param((make_stack(frame_count=2),), "", "tiff", id="untimed frames"),
    ],
)
def test_lossless_format_prefers_the_source_format(stacks, default_format, expected_format):
    assert select_lossless_format(ImageData(stacks, default_format=default_format)) == expected_format


@pytest.mark.parametrize("format_name", ["png", "tiff", "jpeg", "webp", "avif"])
def test_metadata_round_trips(format_name):
    data, discarded_features = write_to_bytes(replace(make_image(), metadata=METADATA), format_name)
    pillow_image = Image.open(io.BytesIO(data))
    restored_metadata = decode_image(data).metadata
    exif_ifd = parse_exif(restored_metadata.exif).get_ifd(ExifTags.IFD.Exif)

    assert pillow_image.info["icc_profile"] == SRGB_PROFILE
    assert pillow_image.info["xmp"] == b"<xmp/>"
    assert pillow_image.getexif()[ExifTags.Base.Make] == "Maker"
    assert exif_ifd[ExifTags.Base.MakerNote] == b"opaque maker note"
    assert has_gps_position(restored_metadata)
    if format_name in ("webp", "avif"):
        assert discarded_features == (DiscardedFeature.RESOLUTION,)
    else:
        assert restored_metadata.dpi == pytest.approx(METADATA.dpi)
        assert discarded_features == ()


@pytest.mark.parametrize(
    ("image", "format_name", "expected_features"),
    [
        pytest.param(
            replace(make_image(), metadata=HDR_METADATA_WITH_LARGE_XMP),
            "jpeg",
            (DiscardedFeature.CICP, DiscardedFeature.XMP),
            id="cICP and oversized XMP",
        ),
        pytest.param(
            replace(make_image(), metadata=HDR_METADATA_WITH_LARGE_XMP),
            "npy",
            (
                DiscardedFeature.ICC_PROFILE,
                DiscardedFeature.CICP,
                DiscardedFeature.RESOLUTION,
                DiscardedFeature.EXIF,
                DiscardedFeature.XMP,
            ),
            id="format without metadata",
        ),
        pytest.param(
            replace(make_image(), metadata=Metadata(dpi=(9e9, 1))),
            "tiff",
            (DiscardedFeature.RESOLUTION,),
            id="resolution out of range",
        ),
        pytest.param(
            replace(make_image(frame_count=2), durations=(5, 5)),
            "tiff",
            (DiscardedFeature.FRAME_TIMING,),
            id="frame timing",
        ),
        pytest.param(
            replace(make_image(channel_count=1), metadata=Metadata(icc=SRGB_PROFILE)),
            "png",
            (DiscardedFeature.ICC_PROFILE,),
            id="RGB profile for gray image",
        ),
        pytest.param(make_image(frame_shape=(30, 30)), "gif", (DiscardedFeature.EXCESS_COLORS,), id="palette overflow"),
        pytest.param(
            ImageData((FrameStack(make_repeated_frames()),), durations=(20, 30, 40)),
            "webp",
            (DiscardedFeature.REPEATED_FRAMES,),
            id="repeated frames",
        ),
    ],
)
def test_discarded_features_are_reported(image, format_name, expected_features):
    _, discarded_features = write_to_bytes(image, format_name)
    assert discarded_features == expected_features


@pytest.mark.parametrize(
    ("format_name", "stack_options"),
    [
        ("bmp", {}),
        ("gif", {}),
        ("pnm", {"dtype": "uint16"}),
        ("pnm", {"channel_count": 1}),
        ("npy", {"channel_count": 5}),
    ],
)
def test_other_lossless_formats_round_trip_exactly(format_name, stack_options):
    image = make_image(**stack_options)

    data, discarded_features = write_to_bytes(image, format_name)

    assert_pixels_equal(decode_image(data), image.to_array())
    assert discarded_features == ()


@pytest.mark.parametrize("loop_count", [0, 1, 3])
def test_gif_preserves_frames_transparency_and_loop_count(loop_count):
    frames = make_repeated_frames()
    is_opaque = frames[..., 0] > 99
    alpha = np.where(is_opaque, 255, 0).astype(np.uint8)
    image = ImageData((FrameStack(frames, alpha),), durations=(20, 30, 40), loop_count=loop_count)

    data, discarded_features = write_to_bytes(image, "gif")
    restored_image = decode_image(data)

    np.testing.assert_array_equal(restored_image.stacks[0].alpha, alpha)
    np.testing.assert_array_equal(restored_image.stacks[0].data[is_opaque], frames[is_opaque])
    assert restored_image.durations == (20, 30, 40)
    assert restored_image.loop_count == loop_count
    assert discarded_features == ()


@pytest.mark.parametrize(
    ("format_name", "stack_options", "expected_message"),
    [
        ("jpeg", {"has_alpha": True}, "jpeg cannot store transparency; use png, tiff, webp, npy, avif or jxl"),
        ("jpeg", {"frame_count": 2}, "jpeg cannot store 2 frames; use png, tiff, webp, npy, avif or gif"),
        ("webp", {"dtype": "uint16"}, "webp cannot store uint16 samples; use png, tiff, npy, pnm or jxl"),
        ("png", {"dtype": "float32"}, "png cannot store float32 samples; use tiff, npy or jxl"),
        ("png", {"channel_count": 4}, "png cannot store 4 bands; use tiff or npy"),
        ("gif", {"has_alpha": True}, "gif cannot store partial transparency"),
        (
            "webp",
            {"frame_shape": (1, 16384)},
            "webp cannot store 16384×1 pixels (the maximum width or height is 16,383)",
        ),
    ],
)
def test_unsupported_image_error_lists_alternative_formats(format_name, stack_options, expected_message):
    with pytest.raises(UnsupportedFormatError, match=re.escape(expected_message)):
        check_format_support(make_image(**stack_options), format_name)


class SizeLimitedFile(io.BytesIO):
    """A file that fails with ENOSPC when it would exceed 300 bytes."""

    def write(self, data):
        if self.tell() + memoryview(data).nbytes > 300:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)

    def writelines(self, buffers):
        for buffer in buffers:
            self.write(buffer)


@pytest.mark.parametrize("format_name", list_output_formats())
def test_output_is_identical_on_disk_and_in_memory(format_name, tmp_path):
    image = make_image(frame_shape=(20, 20))
    expected_data, _ = write_to_bytes(image, format_name)
    output_path = tmp_path / "image"

    with output_path.open("wb") as file:
        write_image(MemorySource(image), file, format_name)

    assert output_path.read_bytes() == expected_data


@pytest.mark.parametrize("format_name", list_output_formats())
def test_write_error_preserves_errno(format_name):
    with pytest.raises(OSError, match="No space") as exception_info:
        write_image(MemorySource(make_image(frame_shape=(20, 20))), SizeLimitedFile(), format_name)
    assert exception_info.value.errno == errno.ENOSPC
