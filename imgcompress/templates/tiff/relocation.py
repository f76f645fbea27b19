"""Copying of ranges of a TIFF file to new offsets, with an update of every pointer to them."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from imgcompress.io.file_utils import read_exact
from imgcompress.io.ifd import IfdParser
from imgcompress.io.tiff import structure, tags
from imgcompress.templates.base import TemplateError
from imgcompress.templates.sparse_file import ByteRange, read_range_blocks

_OFFSET_TAGS = structure.POINTER_TAGS.union(structure.BYTE_COUNT_TAG_BY_OFFSET_TAG)
_FIRST_PRIVATE_TAG = 32768
# FreeOffsets, GlobalParametersIFD, and the tables of old-style JPEG.
_UNSUPPORTED_OFFSET_TAGS = frozenset({288, 400, 519, 520, 521})
_COPYRIGHT_TAG = 33432
_MAKER_NOTE_TAG = 37500
# These private tags contain no offsets other than those of `_OFFSET_TAGS`. The ranges are the tags of EXIF.
_RELOCATABLE_PRIVATE_TAGS = frozenset(
    {
        *tags.STRUCTURAL_TAGS,
        *tags.GEOREFERENCING_TAGS,
        *tags.STACK_DESCRIPTION_TAGS,
        *structure.POINTER_TAGS,
        *(tags.GDAL_NODATA, tags.ICC_PROFILE, tags.IPTC, tags.PHOTOSHOP_RESOURCES, _COPYRIGHT_TAG),
        *(33434, 33437, 34850, 34855, 34864),
        *range(36864, _MAKER_NOTE_TAG),
        *range(37510, 37523),
        *range(40960, 42081),
    }
)
FRAME_FIELD_BYTES = 4
_LEADER_STRUCT = struct.Struct("<I")


class CopiedRange(NamedTuple):
    """A range of the input. If it is framed, its size precedes it, and its last 4 bytes are repeated after it."""

    byte_range: ByteRange
    is_framed: bool = False


class _PointerArray(NamedTuple):
    offset: int
    value_bytes: int
    value_count: int = 1


def is_relocatable(file: BinaryIO) -> bool:
    """Return whether every tag is known either to contain no offsets, or to be updated by `copy_ranges`."""
    parser = IfdParser(file)
    ifd_offsets = set(_iter_bounded_ifd_offsets(parser))
    for ifd_offset in ifd_offsets:
        parser.first_ifd_offset = ifd_offset
        chain_offsets, _ = parser.read_ifd_chain(max_count=2)
        if not ifd_offsets.issuperset(chain_offsets):  # A SubIFD has a successor that its parent does not list.
            return False
        for tag_code, *_ in parser.read_raw_entries(ifd_offset):
            is_unknown = tag_code >= _FIRST_PRIVATE_TAG and tag_code not in _RELOCATABLE_PRIVATE_TAGS
            if is_unknown or tag_code in _UNSUPPORTED_OFFSET_TAGS:
                return False
    return True


def copy_ranges(input_file: BinaryIO, copied_ranges: Sequence[CopiedRange], output_file: BinaryIO) -> None:
    """Write the concatenated ranges of `input_file`, after updating the pointers in `input_file` itself."""
    parser = IfdParser(input_file)
    copied_ranges = [copied_range for copied_range in copied_ranges if copied_range.byte_range.size_bytes]
    copied_bytes = sum(byte_range.size_bytes for byte_range, _ in copied_ranges)
    end_offset = max(byte_range.end_offset for byte_range, _ in copied_ranges)
    if max(copied_bytes, end_offset) > parser.size_bytes:
        raise TemplateError(
            f"its structures have {copied_bytes:,} bytes, and end at offset {end_offset:,}; "
            f"expected at most {parser.size_bytes:,} for both"
        )
    _update_pointers(input_file, parser, copied_ranges)
    for byte_range, is_framed in copied_ranges:
        if is_framed:
            output_file.write(_LEADER_STRUCT.pack(byte_range.size_bytes))
        last_bytes = b""
        for block in read_range_blocks(input_file, byte_range):
            output_file.write(block)
            last_bytes = (last_bytes + block[-FRAME_FIELD_BYTES:])[-FRAME_FIELD_BYTES:]
        if is_framed:
            output_file.write(last_bytes.ljust(FRAME_FIELD_BYTES, b"\0"))


def _update_pointers(file: BinaryIO, parser: IfdParser, copied_ranges: Sequence[CopiedRange]) -> None:
    shifts_by_offset = {0: 0}
    output_offset = 0
    for byte_range, is_framed in copied_ranges:
        frame_field_bytes = FRAME_FIELD_BYTES if is_framed else 0
        shifts_by_offset[byte_range.offset] = output_offset + frame_field_bytes - byte_range.offset
        output_offset += byte_range.size_bytes + 2 * frame_field_bytes
    range_offsets = sorted(shifts_by_offset)

    # Pages can share a table, which must be updated only once.
    pointer_arrays = set(_iter_pointer_arrays(parser))
    pointer_bytes = sum(array.value_bytes * array.value_count for array in pointer_arrays)
    if pointer_bytes > parser.size_bytes:
        raise TemplateError(f"its offsets have {pointer_bytes:,} bytes; expected at most {parser.size_bytes:,}")
    for offset, value_bytes, value_count in pointer_arrays:
        if offset + value_bytes * value_count > parser.size_bytes:
            continue  # A damaged tag is copied unchanged.
        dtype = np.dtype(f"{parser.byte_order}u{value_bytes}")
        file.seek(offset)
        pointers = np.frombuffer(read_exact(file, value_bytes * value_count), dtype).tolist()
        shifts = [shifts_by_offset[range_offsets[bisect_right(range_offsets, pointer) - 1]] for pointer in pointers]
        file.seek(offset)
        file.write(np.array(list(map(sum, zip(pointers, shifts, strict=True))), dtype).tobytes())


def _iter_pointer_arrays(parser: IfdParser) -> Iterator[_PointerArray]:
    """Yield the locations of the offsets of all IFDs, tag values and segments."""
    offset_bytes = parser.offset_struct.size
    yield _PointerArray(offset_bytes, offset_bytes)  # The header's pointer to the first IFD.
    for ifd_offset in _iter_bounded_ifd_offsets(parser):
        entry_end_offset = ifd_offset + parser.count_struct.size
        for tag_code, field_type, value_count, value_field in parser.read_raw_entries(ifd_offset):
            entry_end_offset += parser.entry_struct.size
            value_offset = entry_end_offset - offset_bytes
            value_bytes = structure.VALUE_BYTES_BY_FIELD_TYPE.get(field_type, 0)
            if value_count * value_bytes > offset_bytes:
                yield _PointerArray(value_offset, offset_bytes)
                (value_offset,) = parser.offset_struct.unpack(value_field)
            if tag_code in _OFFSET_TAGS:
                yield _PointerArray(value_offset, value_bytes, value_count)
        yield _PointerArray(entry_end_offset, offset_bytes)


def _iter_bounded_ifd_offsets(parser: IfdParser) -> Iterator[int]:
    """Yield the offsets of all IFDs. Raise TemplateError if their overlap would make parsing quadratic."""
    ifd_offsets, _ = parser.read_ifd_chain()
    remaining_bytes = parser.size_bytes
    for ifd_offset in structure.iter_ifd_offsets(parser, ifd_offsets):
        for tag_code, _, value_count, _ in parser.read_raw_entries(ifd_offset):
            remaining_bytes -= parser.entry_struct.size + (value_count if tag_code in _OFFSET_TAGS else 0)
        if remaining_bytes < 0:
            raise TemplateError(f"its IFDs overlap; expected them to have at most {parser.size_bytes:,} bytes")
        yield ifd_offset
