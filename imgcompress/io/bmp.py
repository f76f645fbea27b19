"""Read BMP with Pillow, and add a truncation check and support for embedded ICC profiles."""

import struct
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.io.file_utils import check_file_size, get_file_size, has_content, read_exact
from imgcompress.io.pillow import convert_pillow_image, infer_stack_spec
from imgcompress.options.types import ReadOptions

FILE_HEADER_BYTES = 14
CORE_HEADER_BYTES = 12
_INFO_HEADER_BYTES = 40
_OS2_HEADER_BYTES = 64
_V4_HEADER_BYTES = 108
_V5_HEADER_BYTES = 124
# The fields are those of `_Header`. The core header ends after `bits_per_pixel`.
_CORE_HEADER_STRUCT = struct.Struct("<10xIIHH2xH")
_V5_HEADER_STRUCT = struct.Struct("<10xIIii2xHII8xI20x4s36s12s4xII4x")

_CALIBRATED_COLOR_SPACE = bytes(4)
_EMBEDDED_PROFILE_COLOR_SPACE = b"DEBM"
_LINKED_PROFILE_COLOR_SPACE = b"KNIL"

_UNCOMPRESSED = 0
_BIT_FIELDS = 3
_ALPHA_BIT_FIELDS = 6
_UNCOMPRESSED_CMYK = 11
_FIXED_STRIDE_COMPRESSIONS = (_UNCOMPRESSED, _BIT_FIELDS, _ALPHA_BIT_FIELDS, _UNCOMPRESSED_CMYK)
_UNSUPPORTED_COMPRESSION_NAMES = {
    4: "JPEG",
    5: "PNG",
    _ALPHA_BIT_FIELDS: "ALPHABITFIELDS",
    _UNCOMPRESSED_CMYK: "CMYK",
    12: "CMYKRLE8",
    13: "CMYKRLE4",
}
_OS2_COMPRESSION_NAMES = {3: "Huffman 1D", 4: "RLE24"}
_UNSUPPORTED_BIT_DEPTHS = (2, 64)
_BIT_MASKS_BYTES = 12
_UNUSED_CHANNEL_RAW_MODES = ("BGRX", "XBGR", "BGXR")


class _Header(NamedTuple):
    data_offset: int
    header_bytes: int
    width: int
    height: int  # It is negative if the rows are stored from top to bottom.
    bits_per_pixel: int
    compression: int = _UNCOMPRESSED
    data_bytes: int = 0  # It may be 0 for uncompressed data.
    color_count: int = 0
    color_space: bytes = _CALIBRATED_COLOR_SPACE
    endpoints: bytes = b""
    gamma: bytes = b""
    profile_offset: int = 0  # It is relative to the end of the file header.
    profile_bytes: int = 0

    @property
    def stride_bytes(self) -> int:
        return (self.width * self.bits_per_pixel + 31) // 32 * 4


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the headers of a BMP file, and return a source that decodes the file on request."""
    header = _read_header(file)
    pillow_image = _open_with_pillow(file, header)
    bits_per_pixel = header.bits_per_pixel
    _check_pixel_data_size(file, pillow_image, bits_per_pixel)
    metadata_features = _list_color_space_features(header)
    try:
        pillow_image.info["icc_profile"] = _read_icc_profile(file, header)
    except InputError:
        metadata_features.append(DiscardedFeature.DAMAGED_METADATA)
    # BMP stores a grayscale image with a gray palette, which Pillow reports as mode L.
    is_palette_or_low_depth = pillow_image.mode == "P" or bits_per_pixel < 8 or bits_per_pixel == 16

    # Pillow clears the tile list when it loads the image.
    tile = pillow_image.tile[0]
    raw_mode = str(tile.args[0])  # type: ignore[index]

    def decode_image() -> ImageData:
        discarded_features = (*metadata_features, *_list_discarded_features(file, header, tile.offset, raw_mode))
        image = convert_pillow_image(pillow_image)
        return replace(image, discarded_features=discarded_features, is_palette_or_low_depth=is_palette_or_low_depth)

    return DecoderSource([infer_stack_spec(pillow_image, frame_count=1)], decode_image)


def _read_header(file: BinaryIO) -> _Header:
    """Read the file header and the bitmap header. The fields of later header versions are 0."""
    file.seek(FILE_HEADER_BYTES)
    header_bytes = int.from_bytes(read_exact(file, 4), "little")
    file.seek(0)
    data = read_exact(file, FILE_HEADER_BYTES + header_bytes)
    if header_bytes == CORE_HEADER_BYTES:
        return _Header(*_CORE_HEADER_STRUCT.unpack(data))
    if header_bytes < _V4_HEADER_BYTES:
        data = data[: FILE_HEADER_BYTES + _INFO_HEADER_BYTES]
    return _Header(*_V5_HEADER_STRUCT.unpack_from(data.ljust(_V5_HEADER_STRUCT.size, b"\0")))


def _open_with_pillow(file: BinaryIO, header: _Header) -> BmpImageFile:
    """Open `file`, and raise UnsupportedImageError if it is complete but has an encoding that Pillow lacks."""
    file.seek(0)
    try:
        return BmpImageFile(file)
    except OSError as error:
        feature = _find_unsupported_feature(header, str(error))
        if feature is None:
            raise
        check_file_size(file, header.data_offset + max(_compute_data_bytes(header), 1))
        raise UnsupportedImageError(f"a BMP with {feature} is not supported") from error


def _find_unsupported_feature(header: _Header, pillow_message: str) -> str | None:
    """Return the valid feature of `header` for which Pillow raised `pillow_message`, or None if there is none."""
    is_os2_header = header.header_bytes == _OS2_HEADER_BYTES
    compression_names = _OS2_COMPRESSION_NAMES if is_os2_header else _UNSUPPORTED_COMPRESSION_NAMES
    if header.compression in compression_names:
        return f"{compression_names[header.compression]} compression"
    if header.bits_per_pixel in _UNSUPPORTED_BIT_DEPTHS:
        return f"{header.bits_per_pixel} bits per pixel"
    if header.bits_per_pixel in (16, 32) and "bitfields layout" in pillow_message:
        return f"nonstandard {header.bits_per_pixel}-bit channel masks (BITFIELDS)"
    return None


def _compute_data_bytes(header: _Header) -> int:
    """Return the size of the pixel data, or 0 if it is compressed and the header omits its size."""
    is_huffman_coded = header.header_bytes == _OS2_HEADER_BYTES and header.compression == _BIT_FIELDS
    if header.compression in _FIXED_STRIDE_COMPRESSIONS and not is_huffman_coded:
        return header.stride_bytes * abs(header.height)
    return header.data_bytes


def _check_pixel_data_size(file: BinaryIO, pillow_image: BmpImageFile, bits_per_pixel: int) -> None:
    """Raise InputError if uncompressed pixel data is truncated. Only the padding of the last row may be missing.

    Pillow does not detect truncation if the caller has set ``ImageFile.LOAD_TRUNCATED_IMAGES``.
    """
    decoder_name, _, data_offset, decoder_arguments = pillow_image.tile[0]
    if decoder_name != "raw":
        return
    stride_bytes = int(decoder_arguments[1])  # type: ignore[index]
    last_row_bytes = (pillow_image.width * bits_per_pixel + 7) // 8
    check_file_size(file, data_offset + stride_bytes * (pillow_image.height - 1) + last_row_bytes)


def _read_icc_profile(file: BinaryIO, header: _Header) -> bytes | None:
    """Read the embedded profile of a version 5 header. Return None if there is none."""
    if header.header_bytes != _V5_HEADER_BYTES or header.color_space != _EMBEDDED_PROFILE_COLOR_SPACE:
        return None
    file.seek(FILE_HEADER_BYTES + header.profile_offset)
    return read_exact(file, header.profile_bytes)


def _list_color_space_features(header: _Header) -> list[DiscardedFeature]:
    """Return the color space information of `header` that `Metadata` does not store."""
    if header.color_space == _LINKED_PROFILE_COLOR_SPACE:
        return [DiscardedFeature.ICC_PROFILE]
    if header.color_space != _CALIBRATED_COLOR_SPACE:
        return []
    fields = {DiscardedFeature.CHROMATICITIES: header.endpoints, DiscardedFeature.GAMMA: header.gamma}
    return [feature for feature, value in fields.items() if any(value)]


def _list_discarded_features(
    file: BinaryIO, header: _Header, data_offset: int, raw_mode: str
) -> list[DiscardedFeature]:
    """Return the content before, in and after the pixel data at `data_offset` that the decoder skips."""
    data_bytes = _compute_data_bytes(header) or get_file_size(file)
    features = []
    if raw_mode in _UNUSED_CHANNEL_RAW_MODES:
        file.seek(data_offset)
        unused_channel = np.frombuffer(file.read(data_bytes), np.uint8)[raw_mode.index("X") :: len(raw_mode)]
        # Some programs store alpha in the fourth byte of a pixel without declaring it.
        if unused_channel.any() and (unused_channel != 0xFF).any():
            features.append(DiscardedFeature.ALPHA)
    if _has_content_outside_profile(file, header, _compute_palette_end_offset(header), data_offset):
        features.append(DiscardedFeature.OTHER_CHUNKS)
    if _has_content_outside_profile(file, header, data_offset + data_bytes, get_file_size(file)):
        features.append(DiscardedFeature.TRAILER)
    return features


def _compute_palette_end_offset(header: _Header) -> int:
    offset = FILE_HEADER_BYTES + header.header_bytes
    # Some programs repeat the masks after a header that contains them.
    if header.compression == _BIT_FIELDS:
        offset += _BIT_MASKS_BYTES
    if header.bits_per_pixel > 8:
        return offset
    entry_bytes = 3 if header.header_bytes == CORE_HEADER_BYTES else 4
    color_count = header.color_count or 1 << header.bits_per_pixel
    return offset + entry_bytes * color_count


def _has_content_outside_profile(file: BinaryIO, header: _Header, start_offset: int, end_offset: int) -> bool:
    """Return whether a byte range contains anything but padding and the ICC profile or its file name."""
    if header.color_space not in (_EMBEDDED_PROFILE_COLOR_SPACE, _LINKED_PROFILE_COLOR_SPACE):
        return has_content(file, start_offset, end_offset)
    profile_start = FILE_HEADER_BYTES + header.profile_offset
    profile_end = profile_start + header.profile_bytes
    if has_content(file, start_offset, min(profile_start, end_offset)):
        return True
    return has_content(file, max(profile_end, start_offset), end_offset)
