"""The traversal of the IFDs, tag values and segments that a TIFF file references."""

import struct
from collections.abc import Iterator
from itertools import zip_longest
from typing import BinaryIO

from tifffile import TIFF

from imgcompress.io.ifd import EXIF_IFD_TAG, GPS_IFD_TAG, IfdParser
from imgcompress.io.tiff import tags

_INTEROPERABILITY_IFD_TAG = 40965
POINTER_TAGS = frozenset({tags.SUB_IFDS, EXIF_IFD_TAG, GPS_IFD_TAG, _INTEROPERABILITY_IFD_TAG})
BYTE_COUNT_TAG_BY_OFFSET_TAG = {
    tags.STRIP_OFFSETS: tags.STRIP_BYTE_COUNTS,
    tags.TILE_OFFSETS: tags.TILE_BYTE_COUNTS,
    tags.JPEG_INTERCHANGE_FORMAT: tags.JPEG_INTERCHANGE_FORMAT_LENGTH,
}
_SEGMENT_TAGS = frozenset({*BYTE_COUNT_TAG_BY_OFFSET_TAG, *BYTE_COUNT_TAG_BY_OFFSET_TAG.values()})
VALUE_BYTES_BY_FIELD_TYPE = {
    field_type: struct.calcsize("=" + value_format) for field_type, value_format in TIFF.DATA_FORMATS.items()
}
_COG_TRAILER_BYTES = 4  # A cloud-optimized GeoTIFF repeats this many bytes after every tile.
_MAX_REPEATED_BYTES = 1 << 20


def find_trailer_offset(file: BinaryIO, ifd_offsets: list[int], frames_end_offset: int) -> int:
    """Return the offset at which the last IFD, tag value or segment of `file` ends, which is at most its size.

    `ifd_offsets` is the main IFD chain. `frames_end_offset` is the end of the frames of a single-IFD stack, or 0.
    """
    parser = IfdParser(file)
    end_offset = frames_end_offset
    for structure_end_offset in _iter_end_offsets(parser, ifd_offsets):
        end_offset = max(end_offset, structure_end_offset)
        if end_offset >= parser.size_bytes:
            return parser.size_bytes
    end_offset = _skip_repeated_bytes(file, end_offset, _COG_TRAILER_BYTES, distance_bytes=_COG_TRAILER_BYTES)
    if len(ifd_offsets) > 1:
        # tifffile copies each IFD of a contiguous stack with its tag values, but references only the first copy.
        ifd_stride_bytes = ifd_offsets[-1] - ifd_offsets[-2]
        unreferenced_bytes = ifd_offsets[-1] + ifd_stride_bytes - end_offset
        end_offset = _skip_repeated_bytes(file, end_offset, unreferenced_bytes, distance_bytes=ifd_stride_bytes)
    return end_offset


def _skip_repeated_bytes(file: BinaryIO, offset: int, byte_count: int, *, distance_bytes: int) -> int:
    """Return `offset`, advanced by `byte_count` if those bytes equal the ones that start `distance_bytes` earlier."""
    if not 0 < byte_count <= _MAX_REPEATED_BYTES:
        return offset
    file.seek(offset - distance_bytes)
    earlier_data = file.read(byte_count)
    file.seek(offset)
    return offset + byte_count if file.read(byte_count) == earlier_data else offset


def iter_ifd_offsets(parser: IfdParser, chain_offsets: list[int]) -> Iterator[int]:
    """Yield the offsets of the main chain and of its descendants. The first and last IFD of the chain come first."""
    pending_offsets = [*chain_offsets, *chain_offsets[:1]]
    visited_offsets = {0}
    while pending_offsets:
        ifd_offset = pending_offsets.pop()
        if ifd_offset in visited_offsets or not 0 < ifd_offset < parser.size_bytes:
            continue
        visited_offsets.add(ifd_offset)
        yield ifd_offset
        for entry in parser.read_ifd(POINTER_TAGS, ifd_offset).values():
            pending_offsets += map(int, parser.parse_values(entry))


def iter_segments(parser: IfdParser, ifd_offset: int) -> Iterator[tuple[int, int]]:
    """Yield the offset and the byte count of every segment of an IFD. A missing value is 0."""
    entries = parser.read_ifd(_SEGMENT_TAGS, ifd_offset)
    for offset_tag, byte_count_tag in BYTE_COUNT_TAG_BY_OFFSET_TAG.items():
        offsets = map(int, parser.parse_values(entries.get(offset_tag)))
        byte_counts = map(int, parser.parse_values(entries.get(byte_count_tag)))
        yield from zip_longest(offsets, byte_counts, fillvalue=0)


def _iter_end_offsets(parser: IfdParser, ifd_offsets: list[int]) -> Iterator[int]:
    """Yield the end offsets of all structures. A segment without a byte count may extend to the file size."""
    for ifd_offset in iter_ifd_offsets(parser, ifd_offsets):
        raw_entries = parser.read_raw_entries(ifd_offset)
        table_bytes = parser.count_struct.size + len(raw_entries) * parser.entry_struct.size
        yield ifd_offset + table_bytes + parser.offset_struct.size
        for _, field_type, value_count, value_field in raw_entries:
            value_bytes = value_count * VALUE_BYTES_BY_FIELD_TYPE.get(field_type, 0)
            if value_bytes > len(value_field):
                (value_offset,) = parser.offset_struct.unpack(value_field)
                yield value_offset + value_bytes
        for offset, byte_count in iter_segments(parser, ifd_offset):
            if offset:
                yield offset + byte_count if byte_count else parser.size_bytes
