"""Convert Pillow images: those that a caller passes, and those of the formats that Pillow reads without loss."""

from dataclasses import replace

import numpy as np
from PIL import Image

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.color import convert_cmyk_to_srgb, convert_lab_to_srgb
from imgcompress.io.metadata import list_damaged_metadata, parse_metadata
from imgcompress.io.pixels import drop_redundant_channels, normalize_dtype, split_alpha

_PALETTE_MODES = ("P", "PA")
_ALPHA_MODES = ("LA", "RGBA")
# The samples of these modes cannot be recovered exactly after their conversion.
_CONVERTED_MODES = ("CMYK", "LAB", "YCbCr", "HSV", "La", "RGBa")
# Pillow performs these conversions.
_TARGET_MODES = {"La": "LA", "RGBa": "RGBA", "RGBX": "RGB", "YCbCr": "RGB", "HSV": "RGB", "P": "RGBA", "PA": "RGBA"}
# Pillow does not report whether a WebP or AVIF file is lossless. Lossless coding is common for WebP and rare for AVIF.
_LOSSY_FORMATS = ("JPEG", "MPO", "HEIF", "AVIF")
_LOSSY_TIFF_COMPRESSIONS = ("jpeg", "tiff_jpeg")


def open_pillow_image(image: Image.Image) -> ImageSource:
    """Return a source for the current frame of `image`, without applying its EXIF orientation.

    Other frames are not read, because seeking would modify the caller's image.
    """
    return DecoderSource([infer_stack_spec(image, frame_count=1)], lambda: convert_pillow_image(image))


def infer_stack_spec(image: Image.Image, frame_count: int) -> StackSpec:
    """Return the shape and the alpha flag of `image` without loading it. The dtype is uint8 for every mode."""
    is_gray = image.mode not in _PALETTE_MODES and Image.getmodebase(image.mode) == "L"
    channel_count = 1 if is_gray else 3
    shape = (frame_count, image.height, image.width, channel_count)
    return StackSpec(shape, np.dtype(np.uint8), has_alpha=image.has_transparency_data)


def convert_pillow_image(image: Image.Image) -> ImageData:
    """Convert the current frame of `image` to gray or RGB samples with optional alpha."""
    stack = _read_current_frame(image)
    metadata = parse_metadata(image.info)
    is_animated = getattr(image, "is_animated", False)
    discarded_features = [DiscardedFeature.OTHER_FRAMES] if is_animated else []
    discarded_features += list_damaged_metadata(image.info, metadata)
    if image.mode in _PALETTE_MODES:
        stack = drop_redundant_channels(stack, metadata.icc)
    elif image.mode == "CMYK":
        stack = FrameStack(convert_cmyk_to_srgb(stack.data, metadata.icc))
        metadata = replace(metadata, icc=None)
        discarded_features.append(DiscardedFeature.CMYK)
    elif image.mode == "LAB":
        stack = FrameStack(convert_lab_to_srgb(stack.data))
        metadata = replace(metadata, icc=None)
        discarded_features.append(DiscardedFeature.LAB)
    return ImageData(
        (stack,),
        metadata,
        discarded_features=tuple(discarded_features),
        is_lossy=image.format in _LOSSY_FORMATS or image.info.get("compression") in _LOSSY_TIFF_COMPRESSIONS,
        is_palette_or_low_depth=image.mode in ("1", *_PALETTE_MODES) or image.format == "GIF",
        is_converted=is_animated or image.mode in _CONVERTED_MODES,
    )


def _read_current_frame(image: Image.Image) -> FrameStack:
    """Return the samples of the current frame. A transparent color key is converted to an alpha channel."""
    if image.mode in _TARGET_MODES:
        image = image.convert(_TARGET_MODES[image.mode])
    pixels = normalize_dtype(np.asarray(image))
    stack = split_alpha(pixels[None], has_alpha=image.mode in _ALPHA_MODES)
    if stack.alpha is not None or "transparency" not in image.info:
        return stack
    opaque_mask = (stack.data != image.info["transparency"]).any(axis=-1)
    full_scale = 0xFF if stack.data.itemsize == 1 else 0xFFFF
    opaque_alpha = stack.data.dtype.type(full_scale)
    return FrameStack(stack.data, opaque_mask * opaque_alpha)
