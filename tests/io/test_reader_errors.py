"""Invalid input raises an InputError with a one-line message, and produces no warnings, log records or output."""

import logging
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageFile

from imgcompress.exceptions import InputError
from imgcompress.image import slabs
from imgcompress.io.reader import open_array, open_image_file, read_image_file, read_pillow_image
from imgcompress.options.types import ReadOptions
from tests.helpers.image_files import (
    HEIC_FILE,
    MAX_TEST_PIXELS,
    decode_image,
    encode_animation,
    encode_npy,
    encode_tiff,
    encode_with_pillow,
    make_noise,
)

FRAMES = make_noise(3, 16, 16, 3)
VALID_FILES = {
    **{name: encode_with_pillow(FRAMES[0], name) for name in ("png", "jpeg", "webp", "avif", "bmp", "ppm", "gif")},
    **{f"animated {name}": encode_animation(FRAMES, name) for name in ("png", "gif", "webp", "avif")},
    "progressive jpeg": encode_with_pillow(FRAMES[0], "jpeg", progressive=True),
    "multipage tiff": encode_tiff(FRAMES, photometric="rgb", compression="zlib"),
    "imagej": encode_tiff(FRAMES[..., 0], imagej=True, truncate=True),
    "npy": encode_npy(FRAMES),
    "heic": HEIC_FILE,
}


def list_frame_sizes(specs):
    """Return the sorted height and width of every frame. Sorting makes the result independent of the orientation."""
    return [sorted((spec.height, spec.width)) for spec in specs for _ in range(spec.frame_count)]


def read_specs(file):
    with open_image_file(file, ReadOptions()) as source:
        return source.specs


@pytest.mark.parametrize("file_type", VALID_FILES)
def test_truncated_file_is_rejected_unless_all_pixels_are_present(file_type, capfd, caplog):
    data = VALID_FILES[file_type]
    expected_pixels = decode_image(data).to_array()
    sampled_lengths = range(1, len(data), len(data) // 40)
    final_lengths = range(len(data) - 20, len(data))
    truncated_percentage = 80 if file_type == "heic" else 90

    for length in [*sampled_lengths, *final_lengths]:
        with suppress(InputError):
            pixels = decode_image(data[:length]).to_array()
            np.testing.assert_array_equal(pixels, expected_pixels, f"truncated to {length} bytes")
    with pytest.raises(InputError, match="truncated"):
        decode_image(data[: len(data) * truncated_percentage // 100])

    assert capfd.readouterr().err == ""
    assert caplog.text == ""


@pytest.mark.parametrize("file_type", VALID_FILES)
def test_corrupted_file_decodes_to_its_declared_shape_or_raises_single_line_error(file_type, capfd, caplog, recwarn):
    rng = np.random.default_rng(0)
    for _ in range(40):
        data = bytearray(VALID_FILES[file_type])
        data[rng.integers(min(len(data), 300))] = rng.integers(256)
        try:
            with open_image_file(bytes(data), ReadOptions(max_pixels=10_000)) as source:
                decoded_specs = [stack.spec for stack in source.read_frames().stacks]
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert list_frame_sizes(decoded_specs) == list_frame_sizes(source.specs)

    assert capfd.readouterr().err == ""
    assert caplog.text == ""
    assert recwarn.list == []


@pytest.mark.parametrize("file_type", VALID_FILES)
def test_pixel_limit_counts_all_frames(file_type):
    data = VALID_FILES[file_type]
    pixel_count = decode_image(data).stacks[0].spec.pixel_count

    read_image_file(data, ReadOptions(max_pixels=pixel_count))
    with pytest.raises(InputError, match=f"{pixel_count:,} pixels exceed the limit"):
        read_image_file(data, ReadOptions(max_pixels=pixel_count - 1))


def test_pixel_limit_is_checked_against_the_header():
    data = bytearray(VALID_FILES["gif"])
    logical_screen_size_offset = 6
    struct.pack_into("<HH", data, logical_screen_size_offset, 65535, 65535)
    with pytest.raises(InputError, match="4,294,836,225 pixels"):
        decode_image(bytes(data))


def test_pixel_limit_applies_per_slab_when_streaming(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 8 * 16 * 16)
    frames = make_noise(32, 16, 16, 1)

    with open_image_file(encode_npy(frames), ReadOptions(max_pixels=8 * 16 * 16)) as source:
        np.testing.assert_array_equal(np.concatenate([slab.data for slab in source.iter_slabs()]), frames)
        with pytest.raises(InputError, match="2,304 pixels exceed the limit"):
            source.read_frames(slice(0, 9))
        with pytest.raises(InputError, match="8,192 pixels exceed the limit"):
            source.read_frames()


def test_errors_and_warnings_of_the_caller_are_not_intercepted():
    with open_image_file(VALID_FILES["png"], ReadOptions()), pytest.warns(UserWarning, match="caller"):
        warnings.warn("caller", stacklevel=1)
    with pytest.raises(KeyError, match="caller"), open_image_file(VALID_FILES["png"], ReadOptions()):
        raise KeyError("caller")


@pytest.mark.parametrize("file_type", ["webp", "animated webp", "animated gif", "bmp", "avif"])
def test_pillow_global_settings_are_ignored_and_unchanged(file_type, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)

    assert decode_image(VALID_FILES[file_type]).stacks[0].data.shape[1:] == (16, 16, 3)
    with pytest.raises(InputError):
        decode_image(VALID_FILES[file_type][:-30])

    assert Image.MAX_IMAGE_PIXELS == 10
    assert ImageFile.LOAD_TRUNCATED_IMAGES is True


def test_read_does_not_affect_settings_or_warnings_of_other_threads(monkeypatch, caplog):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    expected_settings = (Image.MAX_IMAGE_PIXELS, True)
    observed_settings = set()
    pillow_image = Image.new("L", (2, 2))

    def warn_and_get_settings():
        warnings.warn("other thread", stacklevel=1)
        logging.getLogger("tifffile").error("other thread")
        return Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES

    def load_image_with_concurrent_thread():
        warnings.warn("reading thread", stacklevel=1)
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(warn_and_get_settings)
            observed_settings.add(future.result())
        return Image.Image.load(pillow_image)

    pillow_image.load = load_image_with_concurrent_thread
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        expected_filters = list(warnings.filters)
        read_pillow_image(pillow_image, max_pixels=MAX_TEST_PIXELS)
        assert warnings.filters == expected_filters

    assert observed_settings == {expected_settings}
    assert {str(warning.message) for warning in caught_warnings} == {"other thread"}
    assert set(caplog.messages) == {"other thread"}


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        pytest.param(b"", "the file is empty", id="empty file"),
        pytest.param(b"BMW service history\n", "^not an image", id="text with BMP signature"),
        pytest.param(b"%PDF-1.7\n", "a PDF document", id="PDF"),
        pytest.param(b"%!PS-Adobe-3.0 EPSF-3.0\n", "a PostScript document", id="EPS"),
        pytest.param(b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "a video", id="MP4"),
        pytest.param(encode_tiff(make_noise(4, 4, dtype="uint16"), photometric="cfa"), "a camera raw file", id="CFA"),
        pytest.param(encode_npy(np.array([[{}]], object)), "type object", id="object array"),
        pytest.param(encode_npy(np.zeros(5)), "2 to 5 axes", id="1-D array"),
        pytest.param(encode_npy(np.zeros((0, 5))), "no pixels", id="empty array"),
    ],
)
def test_error_identifies_unsupported_input(data, expected_message):
    with pytest.raises(InputError, match=expected_message):
        decode_image(data)


def test_heic_with_damaged_item_type_is_rejected():
    with pytest.raises(InputError, match="damaged"):
        decode_image(HEIC_FILE.replace(b"Exif", b"\xffxif", 1))


def test_cyclic_tiff_ifd_chain_terminates():
    data = bytearray(encode_tiff(make_noise(4, 4)))
    first_ifd_offset = 8
    entry_bytes = 12
    (entry_count,) = struct.unpack_from("<H", data, first_ifd_offset)
    next_ifd_field_offset = first_ifd_offset + struct.calcsize("<H") + entry_bytes * entry_count
    struct.pack_into("<I", data, next_ifd_field_offset, first_ifd_offset)

    assert decode_image(bytes(data)).frame_count == 1


@pytest.mark.parametrize("read_file", [decode_image, read_specs])
def test_missing_file_is_rejected(read_file, tmp_path):
    with pytest.raises(InputError, match=r"^no such file or directory$"):
        read_file(tmp_path / "missing.png")


@pytest.mark.parametrize("read_file", [decode_image, read_specs])
def test_directory_is_rejected(read_file, tmp_path):
    with pytest.raises(InputError, match="a directory, not an image"):
        read_file(tmp_path)


@pytest.mark.parametrize("dtype", ["complex64", "object", "U1", "datetime64[s]", "i1,i1"])
def test_array_with_unsupported_dtype_is_rejected(dtype):
    with pytest.raises(InputError, match="not supported"):
        open_array(np.zeros((2, 2), dtype), ReadOptions())


def test_png_wider_than_the_decoder_limit_reports_the_limit():
    data = encode_with_pillow(Image.new("L", (1_000_001, 1)), "PNG")
    with pytest.raises(InputError, match=r"^the PNG width or height is 1,000,001; expected at most 1,000,000"):
        decode_image(data)
