"""Parse and serialize image file directories (IFDs), the tag tables of TIFF, EXIF and the JPEG multi-picture index."""

import io
import struct
from collections.abc import Container
from typing import BinaryIO, Literal, NamedTuple

from imgcompress.io.file_utils import get_file_size

TYPE_SHORT = 3
TYPE_LONG = 4
TYPE_LONG8 = 16

EXIF_IFD_TAG = 34665
GPS_IFD_TAG = 34853
_INTEROPERABILITY_IFD_TAG = 40965
_SUB_IFD_TAGS = (EXIF_IFD_TAG, GPS_IFD_TAG, _INTEROPERABILITY_IFD_TAG)
_MAX_SUB_IFD_DEPTH = 2

_BIGTIFF_HEADER_BYTES = 16
_BIGTIFF_VERSION = b"+"
_BIGTIFF_OFFSET_BYTES = 8

# The `struct` format of one value of each field type.
_VALUE_FORMATS = {
    1: "B",  # BYTE
    2: "B",  # ASCII
    TYPE_SHORT: "H",
    TYPE_LONG: "I",
    5: "II",  # RATIONAL
    6: "b",  # SBYTE
    7: "B",  # UNDEFINED
    8: "h",  # SSHORT
    9: "i",  # SLONG
    10: "ii",  # SRATIONAL
    11: "f",  # FLOAT
    12: "d",  # DOUBLE
    13: "I",  # IFD
    TYPE_LONG8: "Q",
    17: "q",  # SLONG8
    18: "Q",  # IFD8
}

# Maps (byte order, is BigTIFF) to the structs of the entry count, of an offset and of an entry.
_IFD_STRUCTS = {
    (byte_order, is_bigtiff): [struct.Struct(byte_order + struct_format) for struct_format in struct_formats]
    for byte_order in "<>"
    for is_bigtiff, struct_formats in ((False, ("H", "I", "HHI4s")), (True, ("Q", "Q", "HHQ8s")))
}

# The tag, field type, value count and value field. The value field contains the values if they fit, else their offset.
RawIfdEntry = tuple[int, int, int, bytes]


class IfdEntry(NamedTuple):
    """An IFD entry with its serialized values."""

    field_type: int
    value_count: int
    data: bytes
    offset: int  # The byte offset of the entry itself, not of its values.
    sub_ifd: dict[int, "IfdEntry"]  # The IFD that a pointer tag refers to. It is empty for all other tags.


class IfdParser:
    """A parser of a TIFF structure that tolerates truncated and invalid entries.

    Parameters
    ----------
    source : binary file or bytes
        The TIFF structure. Its header determines the byte order and the offset size (classic TIFF or BigTIFF).
    """

    def __init__(self, source: BinaryIO | bytes) -> None:
        self._file = io.BytesIO(source) if isinstance(source, bytes) else source
        self.size_bytes = get_file_size(self._file)
        header = self._read_bytes(0, _BIGTIFF_HEADER_BYTES).ljust(_BIGTIFF_HEADER_BYTES, b"\0")
        self.byte_order: Literal["<", ">"] = "<" if header.startswith(b"II") else ">"
        is_bigtiff = _BIGTIFF_VERSION in header[2:4]
        self.count_struct, self.offset_struct, self.entry_struct = _IFD_STRUCTS[self.byte_order, is_bigtiff]
        (self.first_ifd_offset,) = self.offset_struct.unpack_from(header, self.offset_struct.size)
        self._cached_ifd_offset = -1
        self._cached_raw_entries: list[RawIfdEntry] = []

    def _read_bytes(self, offset: int, byte_count: int) -> bytes:
        """Read `byte_count` bytes at `offset`, or fewer at the end of the file."""
        if offset >= self.size_bytes:
            return b""
        self._file.seek(offset)
        if offset + byte_count > self.size_bytes:
            byte_count = self.size_bytes - offset
        return self._file.read(byte_count)

    def _locate_entry_table(self, ifd_offset: int) -> tuple[int, int]:
        """Return the start and end offsets of the entries of an IFD."""
        count_field_bytes = self.count_struct.size
        count_field = self._read_bytes(ifd_offset, count_field_bytes).ljust(count_field_bytes, b"\0")
        (entry_count,) = self.count_struct.unpack(count_field)
        table_start = ifd_offset + count_field_bytes
        return table_start, table_start + entry_count * self.entry_struct.size

    def read_raw_entries(self, ifd_offset: int) -> list[RawIfdEntry]:
        """Return the complete entries of the IFD at `ifd_offset`, without resolving their value offsets."""
        if ifd_offset != self._cached_ifd_offset:
            table_start, table_end = self._locate_entry_table(ifd_offset)
            table = self._read_bytes(table_start, table_end - table_start)
            complete_bytes = len(table) - len(table) % self.entry_struct.size
            self._cached_raw_entries = list(self.entry_struct.iter_unpack(table[:complete_bytes]))
            self._cached_ifd_offset = ifd_offset
        return self._cached_raw_entries

    def read_ifd_chain(self, max_count: int | None = None) -> tuple[list[int], bool]:
        """Return the IFD offsets of up to `max_count` pages, and whether the chain terminates inside the file."""
        ifd_offsets: dict[int, None] = {}  # This ordered set detects cycles.
        ifd_offset = self.first_ifd_offset
        while ifd_offset and ifd_offset not in ifd_offsets and len(ifd_offsets) != max_count:
            _, table_end = self._locate_entry_table(ifd_offset)
            next_offset_field = self._read_bytes(table_end, self.offset_struct.size)
            if len(next_offset_field) < self.offset_struct.size:
                return list(ifd_offsets), False
            ifd_offsets[ifd_offset] = None
            (ifd_offset,) = self.offset_struct.unpack(next_offset_field)
        return list(ifd_offsets), True

    def read_ifd(self, tags: Container[int] | None = None, ifd_offset: int = 0, depth: int = 0) -> dict[int, IfdEntry]:
        """Read the entries of an IFD, and skip those that are invalid.

        Parameters
        ----------
        tags : container of int, optional
            The tags to read. The default is all tags.
        ifd_offset : int, default 0
            The byte offset of the IFD. 0 selects the first IFD.
        depth : int, default 0
            The nesting depth of the IFD, which limits the recursion into sub-IFDs.

        Returns
        -------
        dict
            The entries by tag. Of duplicate tags, the last one is used.
        """
        ifd_offset = ifd_offset or self.first_ifd_offset
        table_start = ifd_offset + self.count_struct.size
        raw_entries = self.read_raw_entries(ifd_offset)
        indices_by_tag = {tag: index for index, (tag, _, _, _) in enumerate(raw_entries) if tags is None or tag in tags}
        # Values may overlap, so their total size is limited to the file size.
        remaining_bytes = self.size_bytes
        entries = {}
        for index in indices_by_tag.values():
            tag, field_type, value_count, value_field = raw_entries[index]
            data_bytes = value_count * struct.calcsize("=" + _VALUE_FORMATS.get(field_type, ""))
            if data_bytes <= len(value_field):
                data = value_field[:data_bytes]
            else:
                (data_offset,) = self.offset_struct.unpack(value_field)
                data = self._read_bytes(data_offset, min(data_bytes, remaining_bytes))
            remaining_bytes -= len(data)
            entry_offset = table_start + index * self.entry_struct.size
            if tag in _SUB_IFD_TAGS:
                if sub_ifd := self._read_sub_ifd(value_field, data_bytes, depth + 1):
                    entries[tag] = IfdEntry(field_type, value_count, data, entry_offset, sub_ifd)
            elif field_type in _VALUE_FORMATS and len(data) == data_bytes:
                entries[tag] = IfdEntry(field_type, value_count, data, entry_offset, {})
        return entries

    def _read_sub_ifd(self, value_field: bytes, data_bytes: int, depth: int) -> dict[int, IfdEntry]:
        """Read the IFD that the `value_field` of a pointer tag refers to."""
        offset_format = "Q" if data_bytes == len(value_field) == _BIGTIFF_OFFSET_BYTES else "I"
        (ifd_offset,) = struct.unpack_from(self.byte_order + offset_format, value_field)
        if not ifd_offset or depth > _MAX_SUB_IFD_DEPTH:
            return {}
        return self.read_ifd(None, ifd_offset, depth)

    def parse_values(self, entry: IfdEntry | None) -> list[float]:
        """Return the numeric values of `entry`, without rationals whose denominator is 0."""
        if entry is None:
            return []
        value_format = _VALUE_FORMATS[entry.field_type]
        records = struct.iter_unpack(self.byte_order + value_format, entry.data)
        if len(value_format) == 1:
            return [value for (value,) in records]
        return [numerator / denominator for numerator, denominator in records if denominator != 0]

    def serialize_ifd(self, entries: dict[int, IfdEntry], ifd_offset: int, next_ifd_offset: int = 0) -> bytes:
        """Serialize an IFD, its values and its sub-IFDs for storage at `ifd_offset` in this TIFF structure."""
        table = [self.count_struct.pack(len(entries))]
        table_bytes = self.count_struct.size + len(entries) * self.entry_struct.size + self.offset_struct.size
        values = bytearray()
        for tag, (field_type, value_count, data, _, sub_ifd) in sorted(entries.items()):
            data_offset = ifd_offset + table_bytes + len(values)
            value_field = self.offset_struct.pack(data_offset)
            if sub_ifd:
                field_type = TYPE_LONG8 if len(value_field) == _BIGTIFF_OFFSET_BYTES else TYPE_LONG
                value_count = 1
                values += self.serialize_ifd(sub_ifd, data_offset)
            elif len(data) <= len(value_field):
                value_field = data
            else:
                values += data + bytes(len(data) % 2)  # TIFF requires even offsets.
            table.append(self.entry_struct.pack(tag, field_type, value_count, value_field))
        return b"".join([*table, self.offset_struct.pack(next_ifd_offset), values])
