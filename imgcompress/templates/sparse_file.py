"""A file from which byte ranges have been removed."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from imgcompress.io.file_utils import get_file_size, read_exact
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed, serialize_varint
from imgcompress.templates.base import Buffer, TemplateError
from imgcompress.utils.limits import MAX_METADATA_BYTES

_READ_BLOCK_BYTES = 1 << 20


class ByteRange(NamedTuple):
    """A range of offsets in a file."""

    offset: int
    size_bytes: int

    @property
    def end_offset(self) -> int:
        return self.offset + self.size_bytes


class SparseFile(NamedTuple):
    """The holes of a file, and all bytes outside them."""

    holes: list[ByteRange]  # Sorted, not empty and not adjacent.
    retained_data: bytes

    @classmethod
    def from_file(cls, file: BinaryIO, sample_ranges: Iterable[ByteRange]) -> "SparseFile":
        """Read `file` except for `sample_ranges`. Raise TemplateError if the ranges overlap or exceed the file."""
        holes = _merge_adjacent_ranges(sample_ranges)
        size_bytes = get_file_size(file)
        if holes and holes[-1].end_offset > size_bytes:
            raise TemplateError(
                f"its sample data ends at offset {holes[-1].end_offset:,}; expected at most {size_bytes:,} (file size)"
            )
        retained_bytes = size_bytes - sum(hole.size_bytes for hole in holes)
        if retained_bytes > MAX_METADATA_BYTES:
            raise TemplateError(
                f"its {retained_bytes:,} bytes of non-sample data exceed the limit of {MAX_METADATA_BYTES:,}"
            )
        retained_buffers = []
        for byte_range in _list_complement(holes, size_bytes):
            file.seek(byte_range.offset)
            retained_buffers.append(read_exact(file, byte_range.size_bytes))
        return cls(holes, b"".join(retained_buffers))

    @property
    def hole_bytes(self) -> int:
        return sum(hole.size_bytes for hole in self.holes)

    @property
    def size_bytes(self) -> int:
        """The size of the complete file."""
        return len(self.retained_data) + self.hole_bytes

    def iter_retained_ranges(self) -> Iterator[tuple[int, memoryview]]:
        """Yield the offset and the content of the range before each hole and after the last. Some may be empty."""
        remaining_data = memoryview(self.retained_data)
        for byte_range in _list_complement(self.holes, self.size_bytes):
            yield byte_range.offset, remaining_data[: byte_range.size_bytes]
            remaining_data = remaining_data[byte_range.size_bytes :]

    def iter_content(self, hole_data: Iterable[Buffer]) -> Iterator[tuple[int, memoryview]]:
        """Yield the offset and the content of consecutive ranges of the file, with `hole_data` in its holes."""
        buffers = iter(hole_data)
        buffer = memoryview(b"")
        for (offset, data), hole in zip(self.iter_retained_ranges(), [*self.holes, None], strict=True):
            yield offset, data
            offset += len(data)
            while hole is not None and offset < hole.end_offset:
                buffer = buffer or memoryview(next(buffers))
                data = buffer[: hole.end_offset - offset]
                yield offset, data
                offset += len(data)
                buffer = buffer[len(data) :]

    def serialize(self) -> bytes:
        """Return the retained data, followed by the distance and the size of each hole (part of the format)."""
        fields = [serialize_length_prefixed(self.retained_data), serialize_varint(len(self.holes))]
        previous_end_offset = 0
        for hole in self.holes:
            fields += [serialize_varint(hole.offset - previous_end_offset), serialize_varint(hole.size_bytes)]
            previous_end_offset = hole.end_offset
        return b"".join(fields)

    @classmethod
    def parse(cls, reader: BinaryReader, max_hole_count: int, max_hole_bytes: int) -> "SparseFile":
        """Invert `serialize`. The caller derives both limits from the image, which bounds the restored file."""
        retained_data = bytes(reader.read_length_prefixed("retained_data"))
        remaining_retained_bytes = len(retained_data)
        remaining_hole_bytes = max_hole_bytes
        holes: list[ByteRange] = []
        for _ in range(reader.read_varint("hole_count", 0, max_hole_count)):
            distance = reader.read_varint("hole_distance", 1 if holes else 0, remaining_retained_bytes)
            size_bytes = reader.read_varint("hole_bytes", 1, remaining_hole_bytes)
            previous_end_offset = holes[-1].end_offset if holes else 0
            holes.append(ByteRange(previous_end_offset + distance, size_bytes))
            remaining_retained_bytes -= distance
            remaining_hole_bytes -= size_bytes
        return cls(holes, retained_data)


def read_range_blocks(file: BinaryIO, byte_range: ByteRange) -> Iterator[bytes]:
    """Yield the content of `byte_range` in blocks of bounded size."""
    for offset in range(byte_range.offset, byte_range.end_offset, _READ_BLOCK_BYTES):
        file.seek(offset)
        yield read_exact(file, min(_READ_BLOCK_BYTES, byte_range.end_offset - offset))


def subtract_ranges(holes: list[ByteRange], used_ranges: Iterable[ByteRange]) -> list[ByteRange]:
    """Return the parts of `holes` outside `used_ranges`. Raise TemplateError if a used range is not in a hole."""
    size_bytes = holes[-1].end_offset if holes else 0
    # Merging detects a used range that overlaps retained data, and the final sentinel one that exceeds the last hole.
    sentinel_range = ByteRange(size_bytes, 1 << 63)
    occupied_ranges = _merge_adjacent_ranges([*_list_complement(holes, size_bytes), *used_ranges, sentinel_range])
    free_ranges = _list_complement(occupied_ranges, occupied_ranges[-1].end_offset)
    return [byte_range for byte_range in free_ranges if byte_range.size_bytes]


def _merge_adjacent_ranges(byte_ranges: Iterable[ByteRange]) -> list[ByteRange]:
    merged_ranges: list[ByteRange] = []
    for byte_range in sorted(byte_range for byte_range in byte_ranges if byte_range.size_bytes):
        if not merged_ranges or byte_range.offset > merged_ranges[-1].end_offset:
            merged_ranges.append(byte_range)
        elif byte_range.offset == merged_ranges[-1].end_offset:
            previous_range = merged_ranges.pop()
            merged_ranges.append(ByteRange(previous_range.offset, previous_range.size_bytes + byte_range.size_bytes))
        else:
            raise TemplateError(f"two segments of its sample data overlap at offset {byte_range.offset:,}")
    return merged_ranges


def _list_complement(holes: list[ByteRange], size_bytes: int) -> list[ByteRange]:
    start_offsets = [0, *(hole.end_offset for hole in holes)]
    end_offsets = [*(hole.offset for hole in holes), size_bytes]
    return [ByteRange(start, end - start) for start, end in zip(start_offsets, end_offsets, strict=True)]
