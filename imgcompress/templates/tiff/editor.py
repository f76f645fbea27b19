"""Editing of the IFDs in the retained data of a TIFF file. No retained byte ever changes its offset."""

from bisect import bisect_right
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from imgcompress.io.ifd import TYPE_LONG, TYPE_LONG8, TYPE_SHORT, IfdParser
from imgcompress.templates.base import Buffer, TemplateError
from imgcompress.templates.sparse_file import ByteRange, SparseFile

_VALUE_BYTES_BY_TYPE = {TYPE_SHORT: 2, TYPE_LONG: 4, TYPE_LONG8: 8}
_HEADER_BYTES = 16
_MAX_ENTRY_COUNT = 4096


class IfdEditor:
    """A mutable copy of a sparse TIFF file. Data that does not fit at its previous offset is appended.

    Attributes
    ----------
    byte_order : {"<", ">"}
    end_offset : int
        The offset of the next appended byte.
    """

    def __init__(self, sparse_file: SparseFile) -> None:
        self._holes = sparse_file.holes
        self._retained_data = bytearray(sparse_file.retained_data)
        self._range_offsets = []
        self._retained_offsets = [0]
        for offset, data in sparse_file.iter_retained_ranges():
            self._range_offsets.append(offset)
            self._retained_offsets.append(self._retained_offsets[-1] + len(data))
        parser = IfdParser(sparse_file.retained_data[:_HEADER_BYTES])
        self.byte_order = parser.byte_order
        self._offset_struct = parser.offset_struct
        self._count_struct = parser.count_struct
        self._entry_struct = parser.entry_struct
        self.end_offset = sparse_file.size_bytes
        self._appended_values: list[tuple[int, bytes]] = []

    def to_sparse_file(self) -> SparseFile:
        """Return the edited file, without the appended values."""
        return SparseFile(self._holes, bytes(self._retained_data))

    def iter_ranges(self) -> Iterator[tuple[int, Buffer]]:
        """Yield the offset and the content of all retained and appended data."""
        yield from ((offset, data) for offset, data in self.to_sparse_file().iter_retained_ranges() if data)
        yield from self._appended_values

    def read_values(self, ifd_offset: int, tag_code: int) -> np.ndarray:
        """Return the values of a tag whose type is an unsigned integer."""
        return self._view_values(self._view_entry(ifd_offset, tag_code)).copy()

    def read_optional_values(self, ifd_offset: int, tag_code: int) -> list[int]:
        """Return the values of a tag whose type is an unsigned integer, or no values if the tag is absent."""
        tag_codes = [fields[0] for fields in self._entry_struct.iter_unpack(self._view_table(ifd_offset))]
        return self.read_values(ifd_offset, tag_code).tolist() if tag_code in tag_codes else []

    def list_appended_ranges(self) -> list[ByteRange]:
        """Return the ranges of the appended tag values, each of which starts at an even offset."""
        return [ByteRange(offset + offset % 2, len(data) - offset % 2) for offset, data in self._appended_values]

    def write_values(self, ifd_offset: int, tag_code: int, values: Sequence[int]) -> None:
        """Replace the values of a tag, in place unless their count or their field type has to change."""
        entry = self._view_entry(ifd_offset, tag_code)
        stored_values = self._view_values(entry)
        if len(values) == len(stored_values) and max(values) <= np.iinfo(stored_values.dtype).max:
            stored_values[:] = values
        else:
            entry[:] = self._serialize_entry(tag_code, values)

    def rewrite_ifd(
        self, ifd_offset: int, removed_tags: Container[int], new_values: Mapping[int, Sequence[int]]
    ) -> None:
        """Remove and set entries of an IFD in place. Raise TemplateError if the entry count would increase."""
        table = self._view_table(ifd_offset)
        entries = [
            (fields[0], self._entry_struct.pack(*fields))
            for fields in self._entry_struct.iter_unpack(table)
            if fields[0] not in removed_tags and fields[0] not in new_values
        ]
        entries += [(tag_code, self._serialize_entry(tag_code, values)) for tag_code, values in new_values.items()]
        max_entry_count = len(table) // self._entry_struct.size
        if len(entries) > max_entry_count:
            raise TemplateError(f"a converted page needs {len(entries)} tags, but its IFD has {max_entry_count}")
        ifd = self._view_bytes(ifd_offset, self._count_struct.size + len(table) + self._offset_struct.size)
        next_ifd_field = bytes(ifd[-self._offset_struct.size :])
        fields = [self._count_struct.pack(len(entries)), *(entry for _, entry in sorted(entries)), next_ifd_field]
        ifd[:] = b"".join(fields).ljust(len(ifd), b"\0")

    def _serialize_entry(self, tag_code: int, values: Sequence[int]) -> bytes:
        max_value = max(values)
        field_type = next(code for code, size_bytes in _VALUE_BYTES_BY_TYPE.items() if max_value < 256**size_bytes)
        value_bytes = _VALUE_BYTES_BY_TYPE[field_type]
        if value_bytes > self._offset_struct.size:
            raise TemplateError(f"tag {tag_code} has the value {max_value:,}, which exceeds the 4 GiB of a TIFF file")
        value_field = np.array(values, f"{self.byte_order}u{value_bytes}").tobytes()
        if len(value_field) > self._offset_struct.size:
            alignment = bytes(self.end_offset % 2)  # TIFF requires even offsets.
            self._appended_values.append((self.end_offset, alignment + value_field))
            value_offset = self.end_offset + len(alignment)
            self.end_offset = value_offset + len(value_field)
            value_field = self._offset_struct.pack(value_offset)
        return self._entry_struct.pack(tag_code, field_type, len(values), value_field)

    def _view_table(self, ifd_offset: int) -> memoryview:
        (entry_count,) = self._count_struct.unpack(self._view_bytes(ifd_offset, self._count_struct.size))
        if entry_count > _MAX_ENTRY_COUNT:
            raise TemplateError(f"an IFD has {entry_count:,} entries, more than the limit of {_MAX_ENTRY_COUNT:,}")
        return self._view_bytes(ifd_offset + self._count_struct.size, entry_count * self._entry_struct.size)

    def _view_entry(self, ifd_offset: int, tag_code: int) -> memoryview:
        table = self._view_table(ifd_offset)
        entry_bytes = self._entry_struct.size
        tag_codes = np.frombuffer(table, f"{self.byte_order}u2")[:: entry_bytes // 2]
        entry_indices = np.flatnonzero(tag_codes == tag_code)
        if len(entry_indices) != 1:
            raise TemplateError(
                f"the IFD at offset {ifd_offset:,} has tag {tag_code} {len(entry_indices)} times; expected 1"
            )
        return table[entry_indices[0] * entry_bytes :][:entry_bytes]

    def _view_values(self, entry: memoryview) -> np.ndarray:
        _, field_type, value_count, value_field = self._entry_struct.unpack(entry)
        value_bytes = _VALUE_BYTES_BY_TYPE[field_type]
        if value_count * value_bytes <= len(value_field):
            data = entry[-len(value_field) :]
        else:
            (value_offset,) = self._offset_struct.unpack(value_field)
            data = self._view_bytes(value_offset, value_count * value_bytes)
        return np.frombuffer(data, f"{self.byte_order}u{value_bytes}", value_count)

    def _view_bytes(self, offset: int, byte_count: int) -> memoryview:
        range_index = bisect_right(self._range_offsets, offset) - 1
        start_offset = self._retained_offsets[range_index] + offset - self._range_offsets[range_index]
        if start_offset + byte_count > self._retained_offsets[range_index + 1]:
            raise TemplateError(f"the {byte_count:,} bytes of tag data at offset {offset:,} overlap its sample data")
        return memoryview(self._retained_data)[start_offset : start_offset + byte_count]
