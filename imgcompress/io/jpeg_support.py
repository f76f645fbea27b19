"""Identify the valid JPEG files that libjpeg-turbo cannot decode."""

import struct
from typing import BinaryIO

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.io.file_utils import TRUNCATED_MESSAGE
from imgcompress.io.jpeg_markers import (
    ARITHMETIC_LOSSLESS_FRAME_MARKER,
    DEFINE_HIERARCHICAL_PROGRESSION,
    DEFINE_NUMBER_OF_LINES,
    END_OF_IMAGE,
)
from imgcompress.io.jpeg_scans import Segments, find_frame_header, iter_stream_segments

_HIERARCHICAL_MARKERS = frozenset({DEFINE_HIERARCHICAL_PROGRESSION, 0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF})
_JPEG_LS_FRAME_MARKER = 0xF7
_MAX_DIMENSION = 65500  # This is the limit of libjpeg.
_DEFERRED_HEIGHT_FEATURE = "its height in a DNL segment"
_SAMPLING_FACTOR_FIELDS = slice(7, None, 3)  # Each has the horizontal and the vertical factor in 4 bits.
_VALID_SAMPLING_FACTORS = frozenset({1, 2, 3, 4})


def check_decoder_support(file: BinaryIO, segments: Segments, first_scan_offset: int) -> None:
    """Raise UnsupportedImageError if the header `segments` declare a feature that the decoder lacks.

    Raise InputError instead if such a file is truncated.
    """
    feature = _find_unsupported_process(segments) or _find_unsupported_geometry(segments)
    if feature is None:
        return
    file.seek(0)
    data = file.read()
    check_end_marker(data, first_scan_offset)
    later_markers = (segment.marker for segment in iter_stream_segments(data, first_scan_offset))
    if feature == _DEFERRED_HEIGHT_FEATURE and DEFINE_NUMBER_OF_LINES not in later_markers:
        raise ValueError("the frame header has the height 0; expected a positive height or a DNL segment")
    raise UnsupportedImageError(f"a JPEG with {feature} is not supported")


def check_end_marker(data: bytes, first_scan_offset: int) -> None:
    """Raise InputError unless the scans that start at `first_scan_offset` end with an EOI marker."""
    if all(segment.marker != END_OF_IMAGE for segment in iter_stream_segments(data, first_scan_offset)):
        raise InputError(f"{TRUNCATED_MESSAGE}: it ends after {len(data):,} bytes; expected the end-of-image marker")


def _find_unsupported_process(segments: Segments) -> str | None:
    markers = {marker for marker, _ in segments}
    if markers & _HIERARCHICAL_MARKERS:
        return "the hierarchical process"
    if ARITHMETIC_LOSSLESS_FRAME_MARKER in markers:
        return "the arithmetic-coded lossless process (SOF11)"
    if _JPEG_LS_FRAME_MARKER in markers:
        return "JPEG-LS coding (SOF55)"
    return None


def _find_unsupported_geometry(segments: Segments) -> str | None:
    _, frame_header = find_frame_header(segments)
    height, width = struct.unpack_from(">xHH", frame_header)
    if height == 0:
        return _DEFERRED_HEIGHT_FEATURE
    if max(height, width) > _MAX_DIMENSION:
        return f"{width}×{height} pixels (the maximum width or height is {_MAX_DIMENSION:,})"
    component_factors = [divmod(field, 16) for field in frame_header[_SAMPLING_FACTOR_FIELDS]]
    for axis_factors in zip(*component_factors, strict=True):
        is_valid = _VALID_SAMPLING_FACTORS.issuperset(axis_factors)
        if is_valid and any(max(axis_factors) % factor for factor in axis_factors):
            return f"fractional subsampling (sampling factors {axis_factors})"
    return None
