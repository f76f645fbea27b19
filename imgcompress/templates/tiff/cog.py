"""The layout of a cloud-optimized GeoTIFF (COG): all IFDs, and then the segments, each with a leader and a trailer.

See https://gdal.org/drivers/raster/cog.html#header-ghost-area.
"""

from typing import BinaryIO, NamedTuple

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.io.ifd import IfdParser
from imgcompress.io.tiff import structure
from imgcompress.lrk.binary import BinaryReader, serialize_integer_rows, serialize_varint
from imgcompress.templates.base import TemplateError
from imgcompress.templates.sparse_file import ByteRange
from imgcompress.templates.tiff.relocation import FRAME_FIELD_BYTES, CopiedRange

_MAX_DECLARATION_BYTES = 1024
_DECLARATIONS = (b"BLOCK_LEADER=SIZE_AS_UINT4\n", b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\n")


class CogLayout(NamedTuple):
    """The order of the segments of all pages, including masks and retained overviews."""

    header_bytes: int  # The offset of the first leader.
    segment_order: list[int]  # Indices into the concatenated segment tables of the IFD chain, in file order.

    def list_segment_ranges(self, file: BinaryIO) -> list[CopiedRange]:
        """Return the segments of `file`, which has the IFDs of the source file, in the order of the source file."""
        segments = _list_segments(IfdParser(file), max_count=len(self.segment_order))
        return [CopiedRange(segments[index], is_framed=True) for index in self.segment_order]

    def serialize(self) -> bytes:
        """Return `header_bytes`, the segment count and the differences of `segment_order` (part of the format)."""
        differences = np.diff(self.segment_order, prepend=0)
        counts = serialize_varint(self.header_bytes) + serialize_varint(len(differences))
        return counts + serialize_integer_rows(differences[None])

    @classmethod
    def parse(cls, reader: BinaryReader, retained_bytes: int) -> "CogLayout":
        """Invert `serialize` for a template with `retained_bytes` bytes of retained data."""
        header_bytes = reader.read_varint("cog_header_bytes", 1, retained_bytes)
        segment_count = reader.read_varint("cog_segment_count", 1, retained_bytes // FRAME_FIELD_BYTES)
        (differences,) = reader.read_integer_rows("cog_segment_order", 1, segment_count)
        segment_order = np.cumsum(differences)
        if not np.array_equal(np.sort(segment_order), np.arange(segment_count)):
            raise DamagedFileError(f"cog_segment_order is not a permutation; expected each index below {segment_count}")
        return cls(header_bytes, segment_order.tolist())


def find_cog_layout(file: BinaryIO, end_offset: int) -> CogLayout | None:
    """Return the layout of a file that declares it, if only framed segments lie between its header and `end_offset`."""
    file.seek(0)
    prefix = file.read(_MAX_DECLARATION_BYTES)
    if not all(declaration in prefix for declaration in _DECLARATIONS):
        return None
    parser = IfdParser(file)
    segments = _list_segments(parser, max_count=parser.size_bytes)
    present_segments = sorted(segment for segment in segments if segment.size_bytes)
    if not present_segments:
        return None
    header_bytes = present_segments[0].offset - FRAME_FIELD_BYTES
    leader_offset = header_bytes
    for segment in present_segments:
        if segment.offset != leader_offset + FRAME_FIELD_BYTES:
            return None
        leader_offset = segment.end_offset + FRAME_FIELD_BYTES
    if leader_offset != end_offset:
        return None
    # A converted page stores its absent segments, each of which then follows its predecessor in the table.
    sort_keys: list[int] = []
    for segment in segments:
        sort_keys.append(segment.offset if segment.size_bytes or not sort_keys else sort_keys[-1])
    return CogLayout(header_bytes, np.argsort(sort_keys, kind="stable").tolist())


def _list_segments(parser: IfdParser, max_count: int) -> list[ByteRange]:
    segments: list[ByteRange] = []
    ifd_offsets, _ = parser.read_ifd_chain(max_count)
    for ifd_offset in ifd_offsets:
        segments += [ByteRange(*segment) for segment in structure.iter_segments(parser, ifd_offset)]
        if len(segments) > max_count:
            raise TemplateError(f"its pages have at least {len(segments):,} segments; expected at most {max_count:,}")
    return segments
