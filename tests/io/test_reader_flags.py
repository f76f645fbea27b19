"""Test the flags `is_lossy`, `is_palette_or_low_depth` and `is_converted` that readers set on ImageData."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from imgcompress.io.reader import read_pillow_image
from tests.helpers.image_files import (
    HEIC_FILE,
    MAX_TEST_PIXELS,
    decode_image,
    encode_animation,
    encode_npy,
    encode_tiff,
    encode_with_pillow,
    make_camera_exif,
    make_noise,
)

RGB = make_noise(16, 16, 3)
RGBA = make_noise(16, 16, 4)
GRAY = make_noise(16, 16)
BILEVEL = GRAY > 99
PALETTE_IMAGE = Image.fromarray(RGB).convert("P")
CMYK_IMAGE = Image.fromarray(RGB).convert("CMYK")


def encode_tiff_with_subfile(subfile_type):
    """Return an RGB TIFF file whose second page is bilevel and has `subfile_type`."""
    photometric = "mask" if subfile_type == tifffile.FILETYPE.MASK else None
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(RGB, metadata=None)
        writer.write(BILEVEL, metadata=None, subfiletype=subfile_type, photometric=photometric)
    return file.getvalue()


def encode_combinations(images, format_names):
    """Encode each image in each format, and return the files by test ID."""
    return {
        f"{format_name}-{image_name}": encode_with_pillow(image, format_name)
        for format_name in format_names
        for image_name, image in images.items()
    }


LOSSLESS_FILES = {
    **encode_combinations({"rgb": RGB, "gray": GRAY}, ["png", "bmp", "tiff", "ppm"]),
    "png-rotated": encode_with_pillow(RGB, "png", exif=make_camera_exif(6)),
    "png-animated": encode_animation([RGB, ~RGB], "png"),
    "webp-rgba": encode_with_pillow(RGBA, "webp", lossless=True),
    "webp-animated": encode_animation([RGB, ~RGB], "webp", lossless=True),
    "jpeg": imagecodecs.jpeg8_encode(GRAY, lossless=True),
    "avif": imagecodecs.avif_encode(RGB, level=100),
    "avif-animated": imagecodecs.avif_encode(np.stack([RGB, ~RGB]), level=100),
    "tiff-jpeg": encode_tiff(GRAY, compression="jpeg", compressionargs={"lossless": True}),
    "tiff-webp": encode_tiff(RGB, compression="webp", compressionargs={"lossless": True}),
    "tiff-imagej-color-map": encode_tiff(GRAY, imagej=True, colormap=make_noise(3, 256, dtype="uint16")),
    "tiff-thumbnail": encode_tiff_with_subfile(tifffile.FILETYPE.REDUCEDIMAGE),
    "npy": encode_npy(RGB),
}
LOSSY_FILES = {
    **encode_combinations({"rgb": RGB, "gray": GRAY}, ["jpeg", "webp", "avif"]),
    "webp-rgba": encode_with_pillow(RGBA, "webp"),
    "webp-animated-rgb": encode_animation([RGB, ~RGB], "webp"),
    "webp-animated-rgba": encode_animation([RGBA, ~RGBA], "webp"),
    "avif-animated-rgb": encode_animation([RGB, ~RGB], "avif"),
    "avif-animated-rgba": encode_animation([RGBA, ~RGBA], "avif"),
    "avif-ycbcr-quality-100": encode_with_pillow(RGB, "avif", quality=100, subsampling="4:4:4"),
    "tiff-jpeg": encode_tiff(RGB, compression="jpeg"),
    "tiff-webp": encode_tiff(RGB, compression="webp", compressionargs={"lossless": False, "level": 50}),
    "heic": HEIC_FILE,
}
PALETTE_OR_LOW_DEPTH_FILES = {
    **encode_combinations({"palette": PALETTE_IMAGE, "bilevel": BILEVEL}, ["png", "gif", "bmp", "tiff"]),
    "pbm": encode_with_pillow(BILEVEL, "ppm"),
    "pgm-4-bit": b"P2 1 1 15 7 ",
    "npy-boolean": encode_npy(BILEVEL),
}
CONVERTED_FILES = {
    "tiff-cmyk": encode_with_pillow(CMYK_IMAGE, "tiff"),
    "tiff-lab": encode_tiff(RGB, photometric="cielab"),
    "tiff-ycbcr": encode_tiff(RGB, photometric="ycbcr", subsampling=(1, 1)),
    "tiff-premultiplied": encode_tiff(RGBA, photometric="rgb", extrasamples=["assocalpha"]),
    "tiff-mask": encode_tiff_with_subfile(tifffile.FILETYPE.MASK),
    "png-fallback-image": encode_animation([RGB, ~RGB, RGB], "png", default_image=True),
    "npy-concatenated": encode_npy(RGB) * 2,
    "ppm-concatenated": encode_with_pillow(RGB, "ppm") * 2,
}
LOSSY_CONVERTED_FILES = {
    "jpeg-cmyk": encode_with_pillow(CMYK_IMAGE, "jpeg"),
    "mpo": encode_animation([RGB, ~RGB], "mpo"),
    "avif-premultiplied": encode_with_pillow(RGBA, "avif", alpha_premultiplied=True),
    "heic-motion-video": HEIC_FILE + b"\0\0\0\x08mpvd",
}


def get_true_flags(image):
    flags = {
        "is_lossy": image.is_lossy,
        "is_palette_or_low_depth": image.is_palette_or_low_depth,
        "is_converted": image.is_converted,
    }
    return {name for name, value in flags.items() if value}


@pytest.mark.parametrize("file_id", LOSSLESS_FILES)
def test_lossless_file_sets_no_flag(file_id):
    assert get_true_flags(decode_image(LOSSLESS_FILES[file_id])) == set()


@pytest.mark.parametrize("file_id", LOSSY_FILES)
def test_lossy_file_sets_lossy_flag(file_id):
    assert get_true_flags(decode_image(LOSSY_FILES[file_id])) == {"is_lossy"}


@pytest.mark.parametrize("file_id", PALETTE_OR_LOW_DEPTH_FILES)
def test_palette_or_low_depth_file_sets_palette_flag(file_id):
    assert get_true_flags(decode_image(PALETTE_OR_LOW_DEPTH_FILES[file_id])) == {"is_palette_or_low_depth"}


@pytest.mark.parametrize("file_id", CONVERTED_FILES)
def test_converted_or_dropped_samples_set_converted_flag(file_id):
    assert get_true_flags(decode_image(CONVERTED_FILES[file_id])) == {"is_converted"}


@pytest.mark.parametrize("file_id", LOSSY_CONVERTED_FILES)
def test_lossy_converted_file_sets_both_flags(file_id):
    assert get_true_flags(decode_image(LOSSY_CONVERTED_FILES[file_id])) == {"is_lossy", "is_converted"}


@pytest.mark.parametrize(
    ("pillow_image", "expected_flags"),
    [
        (Image.fromarray(RGB), set()),
        (Image.open(io.BytesIO(encode_with_pillow(RGB, "jpeg"))), {"is_lossy"}),
        (Image.open(io.BytesIO(encode_with_pillow(RGB, "tiff", compression="jpeg"))), {"is_lossy"}),
        (Image.open(io.BytesIO(encode_animation([RGB, ~RGB], "png"))), {"is_converted"}),
        (PALETTE_IMAGE, {"is_palette_or_low_depth"}),
        (Image.fromarray(BILEVEL), {"is_palette_or_low_depth"}),
        (CMYK_IMAGE, {"is_converted"}),
    ],
    ids=["rgb", "jpeg", "tiff-jpeg", "animated", "palette", "bilevel", "cmyk"],
)
def test_pillow_image_sets_flags(pillow_image, expected_flags):
    assert get_true_flags(read_pillow_image(pillow_image, max_pixels=MAX_TEST_PIXELS)) == expected_flags
