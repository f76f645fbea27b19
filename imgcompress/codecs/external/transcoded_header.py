"""The metadata of a transcoded JPEG file. Reading it from the JPEG XL boxes avoids restoring the file."""

import struct
from collections.abc import Iterator
from typing import cast

import imagecodecs
import numpy as np

from imgcompress.image.metadata import Metadata
from imgcompress.io.description import PHOTOSHOP_SIGNATURE
from imgcompress.io.jpeg_markers import APP13, END_OF_IMAGE
from imgcompress.io.photo_headers import PhotoHeader
from imgcompress.lrk.container import ByteSource

_BOX_HEADER_STRUCT = struct.Struct(">I4s")
_BOX_TYPE_BYTES = 4
_COMPRESSED_BOX = b"brob"  # Contains the type of the actual box, and its content as a Brotli stream.
_EXIF_BOX = b"Exif"
_XMP_BOX = b"xml "
_RECONSTRUCTION_BOX = b"jbrd"
_EXIF_OFFSET_BYTES = 4
_MAX_BOX_COUNT = 32
_MAX_SEGMENT_BYTES = 1 << 16

# The reconstruction box starts with one flag, and the 6-bit code of each marker of the JPEG file.
_MARKER_CODE_BITS = 6
_MARKER_CODE_BASE = 0xC0
_MARKER_LIST_BYTES = 256
# The remaining bit fields describe the Huffman tables and the scans. A Brotli stream of the other segments follows.
_MAX_BIT_FIELD_BYTES = 4096
_MAX_RECONSTRUCTION_DATA_BYTES = 1 << 24


def read_header(payload: ByteSource) -> PhotoHeader:
    """Return the EXIF, XMP and IPTC data in the payload of a JPEG chunk. Invalid boxes are ignored."""
    contents_by_type = {}
    jpeg_segment_data = b""
    for box_type, start, stop in _iter_boxes(payload):
        if box_type == _COMPRESSED_BOX:
            content = payload[start:stop]
            data = _decompress_brotli(content[_BOX_TYPE_BYTES:], np.empty(_MAX_SEGMENT_BYTES, np.uint8))
            contents_by_type[bytes(content[:_BOX_TYPE_BYTES])] = data
        elif box_type in (_EXIF_BOX, _XMP_BOX):
            contents_by_type[box_type] = bytes(payload[start:stop])
        elif box_type == _RECONSTRUCTION_BOX and _has_photoshop_marker(payload[start : start + _MARKER_LIST_BYTES]):
            jpeg_segment_data = _decompress_segments(payload[start:stop])
    exif = contents_by_type.get(_EXIF_BOX, b"")[_EXIF_OFFSET_BYTES:]
    return PhotoHeader(Metadata(exif=exif or None, xmp=contents_by_type.get(_XMP_BOX)), jpeg_segment_data)


def _iter_boxes(container: ByteSource) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type of each box, and the start and stop offsets of its content."""
    offset = 0
    for _ in range(_MAX_BOX_COUNT):
        content_offset = offset + _BOX_HEADER_STRUCT.size
        if content_offset > len(container):
            return
        box_bytes, box_type = _BOX_HEADER_STRUCT.unpack(container[offset:content_offset])
        if box_bytes < _BOX_HEADER_STRUCT.size:
            return
        offset += box_bytes
        yield box_type, content_offset, offset


def _has_photoshop_marker(box_prefix: memoryview) -> bool:
    """Return whether the marker list of a reconstruction box contains APP13."""
    remaining_bits = int.from_bytes(box_prefix, "little") >> 1
    while remaining_bits:
        remaining_bits, marker_code = divmod(remaining_bits, 1 << _MARKER_CODE_BITS)
        marker = _MARKER_CODE_BASE + marker_code
        if marker in (APP13, END_OF_IMAGE):
            return marker == APP13
    return False


def _decompress_segments(box_content: memoryview) -> bytes:
    """Return the segment data of a reconstruction box if it has a Photoshop segment.

    No field stores the offset of the Brotli stream. Decoding fails within a few bytes at a wrong offset, so testing
    each offset is faster than parsing the preceding bit fields in Python.
    """
    buffer = np.empty(_MAX_RECONSTRUCTION_DATA_BYTES, np.uint8)  # Only the pages that are written use memory.
    for offset in range(min(len(box_content), _MAX_BIT_FIELD_BYTES)):
        data = _decompress_brotli(box_content[offset:], buffer)
        if PHOTOSHOP_SIGNATURE in data:
            return data
    return b""


def _decompress_brotli(stream: memoryview, buffer: np.ndarray) -> bytes:
    """Return the decompressed data, or b"" if `stream` is invalid or its data exceeds `buffer`."""
    try:
        # imagecodecs accepts any buffer, although its type stubs do not.
        return bytes(imagecodecs.brotli_decode(cast(bytes, stream), out=cast(bytearray, buffer.data)))
    except imagecodecs.BrotliError:
        return b""
