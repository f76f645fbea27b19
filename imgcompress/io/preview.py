"""Reduced-size decoding of photo files, and the scaling and encoding of 8-bit images for display."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgcompress.exceptions import InputError
from imgcompress.image.stack import FrameStack
from imgcompress.io.exif import IDENTITY_ORIENTATION, read_orientation
from imgcompress.io.ifd import IfdParser
from imgcompress.io.metadata import parse_metadata
from imgcompress.io.orientation import orient_stack
from imgcompress.io.photo_headers import open_with_pillow
from imgcompress.io.reader import translate_decoder_errors
from imgcompress.io.warning_filters import suppress_decoder_warnings
from imgcompress.options.types import FrameSize
from imgcompress.utils.limits import check_image_size

REDUCIBLE_FORMATS = ("jpeg", "heic")

_THUMBNAIL_OFFSET_TAG = 513
_THUMBNAIL_SIZE_TAG = 514
_MAX_THUMBNAIL_SIZE = 1024
_PNG_COMPRESSION_LEVEL = 1
_REDUCING_GAP = 1.25  # A box filter first reduces the image to at least this multiple of its final size.
_ICC_COLOR_SPACE_FIELD = slice(16, 20)


class Preview(NamedTuple):
    """An upright 8-bit image for display. It has no metadata other than its color profile."""

    pixels: np.ndarray  # Shape (height, width, channel_count): gray, gray and alpha, RGB or RGBA.
    icc: bytes | None = None

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] in (2, 4)


def decode_reduced_photo(file_bytes: bytes, format_name: str, min_size: int, max_pixels: int) -> Preview | None:
    """Decode a JPEG file at a reduced scale, or the thumbnail of a HEIC file.

    Parameters
    ----------
    file_bytes : bytes
        The contents of the file.
    format_name : str
        One of REDUCIBLE_FORMATS.
    min_size : int
        The minimum length of the longest side of the result, unless the image is smaller.
    max_pixels : int
        The limit on the pixel count of the complete image.

    Returns
    -------
    Preview or None
        None if the file is damaged or has a feature that requires the regular reader, such as CMYK.
    """
    try:
        with suppress_decoder_warnings(), translate_decoder_errors("photo"):
            image = open_with_pillow(file_bytes, format_name)
            check_image_size([(1, image.height, image.width, 1)], max_pixels)
            if image.mode not in ("L", "RGB"):
                return None
            image.draft(None, FrameSize(*image.size).limit_longest_side(min_size))
            pixels = np.atleast_3d(np.asarray(image))
    except InputError:
        return None
    metadata = parse_metadata(image.info)
    # libheif has already applied the orientation.
    orientation = IDENTITY_ORIENTATION if format_name == "heic" else read_orientation(IfdParser(metadata.exif or b""))
    return orient_preview(Preview(pixels, metadata.icc), orientation)


def decode_exif_thumbnail(exif: bytes) -> Preview | None:
    """Return the JPEG thumbnail of `exif` in its stored orientation, or None if there is no valid one."""
    parser = IfdParser(exif)
    ifd_offsets, _ = parser.read_ifd_chain(max_count=2)
    if len(ifd_offsets) < 2:
        return None
    entries = parser.read_ifd((_THUMBNAIL_OFFSET_TAG, _THUMBNAIL_SIZE_TAG), ifd_offsets[1])
    offsets = parser.parse_values(entries.get(_THUMBNAIL_OFFSET_TAG))
    sizes = parser.parse_values(entries.get(_THUMBNAIL_SIZE_TAG))
    if not (offsets and sizes and isinstance(offsets[0], int) and isinstance(sizes[0], int)):
        return None
    thumbnail_bytes = exif[offsets[0] : offsets[0] + sizes[0]]
    return decode_reduced_photo(thumbnail_bytes, "jpeg", _MAX_THUMBNAIL_SIZE, _MAX_THUMBNAIL_SIZE**2)


def orient_preview(preview: Preview, orientation: int) -> Preview:
    """Apply an EXIF orientation."""
    return preview._replace(pixels=orient_stack(FrameStack(preview.pixels[None]), orientation).data[0])


def composite_on_white(preview: Preview) -> Preview:
    """Return `preview` without alpha."""
    if not preview.has_alpha:
        return preview
    image = _convert_to_pillow(preview)
    background = Image.new(image.mode.removesuffix("A"), image.size, "white")
    background.paste(image, mask=image)
    return preview._replace(pixels=np.atleast_3d(np.asarray(background)))


def encode_preview(preview: Preview, max_size: int, jpeg_quality: int | None) -> bytes:
    """Return `preview` with a longest side of at most `max_size`, as JPEG or, if `jpeg_quality` is None, as PNG."""
    image = _convert_to_pillow(preview)
    image = image.resize(
        FrameSize(*image.size).limit_longest_side(max_size), Image.Resampling.BICUBIC, reducing_gap=_REDUCING_GAP
    )
    # Browsers reject a profile for another number of channels.
    color_space = b"RGB " if image.mode.startswith("RGB") else b"GRAY"
    icc = preview.icc if preview.icc and preview.icc[_ICC_COLOR_SPACE_FIELD] == color_space else None
    buffer = io.BytesIO()
    if jpeg_quality is None:
        image.save(buffer, "png", compress_level=_PNG_COMPRESSION_LEVEL, icc_profile=icc)
    else:
        image.save(buffer, "jpeg", quality=jpeg_quality, icc_profile=icc)
    return buffer.getvalue()


def _convert_to_pillow(preview: Preview) -> Image.Image:
    return Image.fromarray(preview.pixels[..., 0] if preview.pixels.shape[2] == 1 else preview.pixels)
