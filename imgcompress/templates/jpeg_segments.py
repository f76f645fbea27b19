"""Separate a JPEG file into its image data and a `JpegContent`, and combine a `JpegContent` with new image data."""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imgcompress.exceptions import DamagedFileError
from imgcompress.io.ifd import IfdParser
from imgcompress.io.jpeg_markers import (
    APP0,
    APP2,
    COMMENT,
    END_OF_IMAGE,
    LENGTH_BYTES,
    MARKER_BYTES,
    MARKER_PREFIX,
    START_OF_IMAGE,
    START_OF_SCAN,
)
from imgcompress.io.jpeg_scans import Segments
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed, serialize_varint
from imgcompress.templates.base import TemplateError

_APP15 = 0xEF
_METADATA_MARKERS = frozenset([*range(APP0, _APP15 + 1), COMMENT])
# The pattern excludes restart markers, which belong to the entropy-coded data.
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
# The fields are the marker prefix, the marker and the length.
_SEGMENT_HEADER_STRUCT = struct.Struct(">BBH")
_MAX_PAYLOAD_BYTES = 0xFFFF - LENGTH_BYTES
_MAX_SEGMENT_COUNT = 1 << 16

# The Multi-Picture Format (CIPA DC-007) measures offsets from the MP header, the TIFF header after this signature.
_MPF_SIGNATURE = b"MPF\0"
_MP_ENTRY_TAG = 0xB002
_MP_ENTRY_BYTES = 16
_MP_ENTRY_SIZE_FIELD_OFFSET = 4  # The offset field follows the size field.


class _LocatedSegment(NamedTuple):
    marker: int
    offset: int  # The offset of the marker prefix.
    end_offset: int
    payload: bytes


class JpegContent(NamedTuple):
    """The APPn and COM segments of the primary image, and the data after it."""

    header_segments: Segments  # These precede the first scan.
    # These follow the first scan. Decoders ignore them, so moving them into the header could change the image.
    scan_segments: Segments
    trailer: bytes
    mpf_trailer_offset: int  # The offset of the trailer from the MP header of the source file, or 0 without MPF.

    @classmethod
    def from_bytes(cls, data: bytes) -> "JpegContent":
        """Extract the content of the JPEG file `data`. Raise TemplateError if its primary image has no EOI marker."""
        header_segments: Segments = []
        scan_segments: Segments = []
        mp_header_offset = None
        is_in_header = True
        for segment in _iter_segments(data):
            if segment.marker == START_OF_SCAN:
                is_in_header = False
            elif segment.marker in _METADATA_MARKERS and not is_in_header:
                scan_segments.append((segment.marker, segment.payload))
            elif segment.marker in _METADATA_MARKERS:
                header_segments.append((segment.marker, segment.payload))
                if mp_header_offset is None and _is_mpf_segment(segment.marker, segment.payload):
                    mp_header_offset = segment.end_offset - len(segment.payload) + len(_MPF_SIGNATURE)
        trailer_offset = segment.end_offset
        mpf_trailer_offset = 0 if mp_header_offset is None else trailer_offset - mp_header_offset
        return cls(header_segments, scan_segments, data[trailer_offset:], mpf_trailer_offset)

    def serialize(self) -> bytes:
        """Return the fields in the order of their declaration (part of the format)."""
        fields = []
        for segments in (self.header_segments, self.scan_segments):
            fields.append(serialize_varint(len(segments)))
            for marker, payload in segments:
                fields += [bytes([marker]), serialize_length_prefixed(payload)]
        fields += [serialize_length_prefixed(self.trailer), serialize_varint(self.mpf_trailer_offset)]
        return b"".join(fields)

    @classmethod
    def parse(cls, reader: BinaryReader) -> "JpegContent":
        """Invert `serialize`. Raise DamagedFileError for an invalid field."""
        header_segments = _parse_segments(reader)
        scan_segments = _parse_segments(reader)
        trailer = bytes(reader.read_length_prefixed("trailer"))
        return cls(header_segments, scan_segments, trailer, reader.read_varint("mpf_trailer_offset"))

    def assemble_file(self, stream: bytes) -> list[bytes]:
        """Return the buffers of a file with this content, and with the tables and scans of the JPEG file `stream`."""
        segments = [segment for segment in _iter_segments(stream) if segment.marker not in _METADATA_MARKERS]
        # libjpeg writes its JFIF or Adobe segment before all tables, so this offset omits it.
        tables_offset = segments[0].offset
        first_scan_index = [segment.marker for segment in segments].index(START_OF_SCAN)
        first_scan_end_offset = segments[first_scan_index + 1].offset
        image_buffers = [
            stream[tables_offset:first_scan_end_offset],
            _encode_segments(self.scan_segments),
            stream[first_scan_end_offset:],
        ]
        header_segments = self._update_header_segments(image_bytes=sum(map(len, image_buffers)))
        return [stream[:MARKER_BYTES], _encode_segments(header_segments), *image_buffers, self.trailer]

    def _update_header_segments(self, image_bytes: int) -> Segments:
        """Return `header_segments` with the MP entries for a trailer that starts `image_bytes` after them."""
        segments = list(self.header_segments)
        trailer_offset = MARKER_BYTES + len(_encode_segments(segments)) + image_bytes
        for index, (marker, payload) in enumerate(segments):
            if _is_mpf_segment(marker, payload):
                mp_index = payload.removeprefix(_MPF_SIGNATURE)
                segment_end_offset = MARKER_BYTES + len(_encode_segments(segments[: index + 1]))
                mp_header_offset = segment_end_offset - len(mp_index)
                mp_index = self._update_mp_entries(mp_index, mp_header_offset, trailer_offset)
                segments[index] = (marker, _MPF_SIGNATURE + mp_index)
                break
        return segments

    def _update_mp_entries(self, mp_index: bytes, mp_header_offset: int, trailer_offset: int) -> bytes:
        """Return `mp_index` with the new size of the primary image and the new offsets of the images in the trailer."""
        parser = IfdParser(mp_index)
        location_struct = struct.Struct(parser.byte_order + "II")
        updated_index = bytearray(mp_index)
        for entry_index, entry_offset in enumerate(_locate_mp_entries(parser)):
            field_offset = entry_offset + _MP_ENTRY_SIZE_FIELD_OFFSET
            size_bytes, image_offset = location_struct.unpack_from(mp_index, field_offset)
            offset_in_trailer = image_offset - self.mpf_trailer_offset
            if entry_index == 0 and image_offset == 0:
                size_bytes = trailer_offset
            elif 0 <= offset_in_trailer < len(self.trailer):
                image_offset = trailer_offset + offset_in_trailer - mp_header_offset
            location_struct.pack_into(updated_index, field_offset, size_bytes, image_offset)
        return bytes(updated_index)


def _iter_segments(data: bytes) -> Iterator[_LocatedSegment]:
    """Yield the segments of the first image in `data`, and then its EOI marker as a segment without a payload."""
    end_offset = MARKER_BYTES
    while match := _MARKER_PATTERN.search(data, end_offset):
        marker = match[0][1]
        if marker == START_OF_IMAGE:
            break
        if marker == END_OF_IMAGE:
            yield _LocatedSegment(marker, match.start(), match.end(), b"")
            return
        payload_offset = match.end() + LENGTH_BYTES
        length = int.from_bytes(data[match.end() : payload_offset])
        end_offset = match.end() + max(length, LENGTH_BYTES)
        yield _LocatedSegment(marker, match.start(), end_offset, data[payload_offset:end_offset])
    # Without the marker, a trailer is indistinguishable from entropy-coded data.
    raise TemplateError("its primary image has no end-of-image marker")


def _encode_segments(segments: Iterable[tuple[int, bytes]]) -> bytes:
    """Return `segments` as they are stored in a JPEG file."""
    return b"".join(
        _SEGMENT_HEADER_STRUCT.pack(MARKER_PREFIX, marker, LENGTH_BYTES + len(payload)) + payload
        for marker, payload in segments
    )


def _parse_segments(reader: BinaryReader) -> Segments:
    segments = []
    for _ in range(reader.read_varint("segment_count", 0, _MAX_SEGMENT_COUNT)):
        (marker,) = reader.read_bytes("segment_marker", 1)
        if marker not in _METADATA_MARKERS:
            raise DamagedFileError(f"segment_marker is {marker:#04x}; expected 0xe0 to 0xef (APPn) or 0xfe (COM)")
        payload_bytes = reader.read_varint("segment_payload_bytes", 0, _MAX_PAYLOAD_BYTES)
        segments.append((marker, bytes(reader.read_bytes("segment_payload", payload_bytes))))
    return segments


def _is_mpf_segment(marker: int, payload: bytes) -> bool:
    return marker == APP2 and payload.startswith(_MPF_SIGNATURE)


def _locate_mp_entries(parser: IfdParser) -> range:
    """Return the offsets of the complete MP entries in the multi-picture index of `parser`."""
    for tag, _, table_bytes, value_field in parser.read_raw_entries(parser.first_ifd_offset):
        if tag == _MP_ENTRY_TAG:
            (table_offset,) = parser.offset_struct.unpack(value_field)
            end_offset = min(table_offset + table_bytes, parser.size_bytes)
            return range(table_offset, end_offset - _MP_ENTRY_BYTES + 1, _MP_ENTRY_BYTES)
    return range(0)
