"""The reference codecs of `compare`, with the settings that maximize their SSIMULACRA 2 score at a fixed size.

The files contain no metadata. The slower speed settings of AVIF and JPEG XL are not used, because the quality search
encodes every image several times.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from imgcompress.exceptions import UnsupportedFormatError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.stack import FrameStack
from imgcompress.io.pillow_writer import encode_image
from imgcompress.io.reader import read_image_file
from imgcompress.io.writer import add_default_durations, check_format_support
from imgcompress.options.types import ReadOptions
from imgcompress.utils.limits import MAX_SAMPLES
from imgcompress.utils.parallel import get_thread_count

_PILLOW_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "jpeg": {"optimize": True, "progressive": True},
    "webp": {"method": 6},
    "avif": {"subsampling": "4:4:4", "advanced": {"tune": "iq"}},
}
_AVIF_LOSSLESS_QUALITY = 100
_JPEG_XL_NAME = "jpegxl"
_JPEG_XL_EFFORT = 7

REFERENCE_CODECS = (*_PILLOW_ENCODER_OPTIONS, _JPEG_XL_NAME)


def encode_reference(image: ImageData, codec_name: str, quality: int) -> bytes:
    """Encode `image` at a quality from 1 to 100. Raise UnsupportedFormatError if the codec cannot store it."""
    if codec_name == _JPEG_XL_NAME:
        return _encode_jpeg_xl(image, quality)
    check_format_support(image, codec_name)
    encoder_options = _PILLOW_ENCODER_OPTIONS[codec_name]
    if codec_name == "avif" and quality == _AVIF_LOSSLESS_QUALITY:
        encoder_options = encoder_options | {"advanced": {}}  # The lossless mode rejects tune=iq.
    image_without_metadata = add_default_durations(replace(image, metadata=Metadata()))
    return encode_image(image_without_metadata, codec_name, quality, **encoder_options)


def decode_reference(data: bytes, codec_name: str, original_image: ImageData) -> ImageData:
    """Decode the result of `encode_reference`. `original_image` provides the channel layout for JPEG XL."""
    if codec_name == _JPEG_XL_NAME:
        return _decode_jpeg_xl(data, original_image)
    return read_image_file(data, ReadOptions(max_pixels=MAX_SAMPLES))


def _encode_jpeg_xl(image: ImageData, quality: int) -> bytes:
    from imagecodecs import jpegxl_encode

    stack = image.stacks[0]
    if image.frame_count > 1 or stack.channel_count not in (1, 3) or stack.data.dtype.name not in ("uint8", "uint16"):
        frame_noun = "frame" if image.frame_count == 1 else "frames"
        raise UnsupportedFormatError(
            "jpegxl is compared only on one gray or RGB frame of uint8 or uint16; "
            f"got {image.frame_count} {frame_noun} of {stack.describe_frame()}"
        )
    pixels = np.ascontiguousarray(stack.interleave_alpha()[0])
    return bytes(jpegxl_encode(pixels, level=quality, effort=_JPEG_XL_EFFORT, numthreads=get_thread_count()))


def _decode_jpeg_xl(data: bytes, original_image: ImageData) -> ImageData:
    from imagecodecs import jpegxl_decode

    (original_stack,) = original_image.stacks
    pixels = jpegxl_decode(data).reshape(*original_stack.data.shape[:3], -1)
    channel_count = original_stack.channel_count
    alpha = None if original_stack.alpha is None else pixels[..., channel_count]
    return original_image.replace_stacks(FrameStack(pixels[..., :channel_count], alpha))
