"""Serialization primitives of the .lrk format: varints, byte strings and arrays. See docs/format.md."""

import math
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.utils.parallel import map_parallel, split_into_blocks

# These constants are part of the format.
_MAX_VARINT_BYTES = 9
_MAX_VARINT_VALUE = (1 << 63) - 1
_VALUES_PER_ROW_GROUP = 1 << 20
_MAX_BYTE_PLANE_COUNT = 8
_CONSTANT_MODE = 0
_BYTE_PLANE_MODE = 1

_VARINT_SHIFTS = range(0, 7 * _MAX_VARINT_BYTES, 7)
_RAW_DEFLATE_WBITS = -15
_MAX_DEFLATE_RATIO = 1032  # The deflate format cannot expand its input by more than this factor.


def serialize_varint(value: int) -> bytes:
    """Serialize a non-negative integer with 7 bits per byte, low-order bits first."""
    varint_data = bytearray()
    while value > 0x7F:
        varint_data.append(value & 0x7F | 0x80)
        value >>= 7
    varint_data.append(value)
    return bytes(varint_data)


def serialize_length_prefixed(data: bytes) -> bytes:
    """Prefix `data` with its length as a varint."""
    return serialize_varint(len(data)) + data


def serialize_deflated(data: bytes | memoryview, *, run_length_only: bool = False) -> bytes:
    """Compress `data` into a length-prefixed raw deflate stream.

    `run_length_only` disables the search for repeated strings, which finds no matches in noisy values.
    """
    if run_length_only:
        # A low memory level ends blocks early, so the Huffman codes adapt to changing statistics.
        compressor = zlib.compressobj(wbits=_RAW_DEFLATE_WBITS, memLevel=6, strategy=zlib.Z_RLE)
    else:
        compressor = zlib.compressobj(wbits=_RAW_DEFLATE_WBITS)
    return serialize_length_prefixed(compressor.compress(data) + compressor.flush())


def serialize_integer_rows(rows: np.ndarray, *, run_length_only: bool = True) -> bytes:
    """Serialize a 2-D array of signed integers without its shape, compressing groups of rows in parallel."""
    row_count, column_count = rows.shape
    groups = [rows[row_slice] for row_slice in split_into_blocks(row_count, column_count, _VALUES_PER_ROW_GROUP)]
    return b"".join(map_parallel(lambda group: _serialize_row_groups(group, [len(group)], run_length_only)[0], groups))


def serialize_integer_arrays(arrays: Sequence[np.ndarray]) -> list[bytes]:
    """Return `serialize_integer_rows` of each array. Small arrays with equal column counts are transformed together."""
    if sum(array.size for array in arrays) > _VALUES_PER_ROW_GROUP:
        return list(map(serialize_integer_rows, arrays))
    arrays_by_column_count = defaultdict(list)
    for array in arrays:
        arrays_by_column_count[array.shape[1]].append(array)
    fields_by_column_count = {
        column_count: iter(_serialize_row_groups(np.concatenate(groups), list(map(len, groups)), run_length_only=True))
        for column_count, groups in arrays_by_column_count.items()
    }
    return [next(fields_by_column_count[array.shape[1]]) for array in arrays]


def serialize_exact_values(values: np.ndarray) -> bytes:
    """Serialize an array of any dtype bit for bit, without its shape or dtype.

    A constant array is stored as one value, and any other array as the deflated differences of each byte plane.
    """
    little_endian_values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    byte_planes = little_endian_values.reshape(-1, 1).view(np.uint8).T
    differences = byte_planes.copy()
    differences[:, 1:] -= byte_planes[:, :-1]
    if not differences[:, 1:].any():
        return serialize_varint(_CONSTANT_MODE) + byte_planes[:, 0].tobytes()
    return serialize_varint(_BYTE_PLANE_MODE) + serialize_deflated(differences.reshape(-1).data)


def serialize_masked_values(samples: np.ndarray, mask: np.ndarray) -> bytes:
    """Serialize the boolean `mask` and the exact values of `samples[mask]`."""
    return serialize_deflated(np.packbits(mask).data) + serialize_exact_values(samples[mask])


def encode_zigzag(values: np.ndarray) -> np.ndarray:
    """Map the signed integers 0, -1, 1, -2, ... to 0, 1, 2, 3, ... in the unsigned dtype of the same width."""
    sign_shift = 8 * values.itemsize - 1
    return ((values << 1) ^ (values >> sign_shift)).view(f"u{values.itemsize}")


def decode_zigzag(codes: np.ndarray) -> np.ndarray:
    """Map the integers 0, 1, 2, 3, ... to 0, -1, 1, -2, ... in the signed dtype of the same width."""
    signed_dtype = f"i{codes.itemsize}"
    return (codes >> 1).view(signed_dtype) ^ -(codes & 1).view(signed_dtype)


def cast_to_min_int_dtype(values: np.ndarray) -> np.ndarray:
    """Cast integral `values` to the smallest signed dtype that represents all of them, in C order."""
    max_value = int(values.max(initial=0))
    min_value = int(values.min(initial=0))
    max_magnitude = max(max_value, -min_value - 1)
    return values.astype(np.min_scalar_type(-max_magnitude - 1), order="C")


class _RowGroup(NamedTuple):
    """A group of integer rows that is still compressed."""

    row_count: int
    column_count: int
    byte_plane_count: int
    stream: memoryview


class BinaryReader:
    """A sequential reader of the serialization primitives.

    Every method raises `DamagedFileError` if the data is truncated or invalid. The `field_name` parameters are used
    only in error messages, and the offsets in those messages are relative to the start of `data`.

    Parameters
    ----------
    data : bytes or memoryview
        The content of a chunk, or a section of it. It is not copied.
    """

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self._offset = 0

    @property
    def remaining_bytes(self) -> int:
        """The number of unread bytes."""
        return len(self._data) - self._offset

    def read_bytes(self, field_name: str, byte_count: int) -> memoryview:
        """Return a view of the next `byte_count` bytes."""
        offset = self._offset
        if not 0 <= byte_count <= self.remaining_bytes:
            raise DamagedFileError(
                f"{field_name} at offset {offset} has length {byte_count}; "
                f"expected 0 to {self.remaining_bytes}, the number of remaining bytes"
            )
        self._offset += byte_count
        return self._data[offset : self._offset]

    def read_struct(self, field_name: str, struct_format: str) -> tuple:
        """Read fixed-width values that are described by a `struct` format string."""
        field_data = self.read_bytes(field_name, struct.calcsize(struct_format))
        return struct.unpack(struct_format, field_data)

    def read_varint(self, field_name: str, min_value: int = 0, max_value: int = _MAX_VARINT_VALUE) -> int:
        """Read a varint and check that it is in the inclusive range from `min_value` to `max_value`."""
        offset = self._offset
        value = 0
        for shift in _VARINT_SHIFTS:
            byte = self.read_bytes(field_name, 1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        else:
            raise DamagedFileError(
                f"{field_name} at offset {offset} is a varint longer than {_MAX_VARINT_BYTES} bytes; "
                f"expected at most {_MAX_VARINT_BYTES}"
            )
        if not min_value <= value <= max_value:
            raise DamagedFileError(f"{field_name} at offset {offset} is {value}; expected {min_value} to {max_value}")
        return value

    def read_length_prefixed(self, field_name: str) -> memoryview:
        """Read the output of `serialize_length_prefixed`."""
        byte_count = self.read_varint(field_name)
        return self.read_bytes(field_name, byte_count)

    def read_deflated(self, field_name: str, expected_bytes: int) -> bytes:
        """Read the output of `serialize_deflated`, which must decompress to exactly `expected_bytes` bytes."""
        stream = self.read_length_prefixed(field_name)
        return _inflate_stream(field_name, stream, expected_bytes)

    def read_integer_rows(self, field_name: str, row_count: int, column_count: int) -> np.ndarray:
        """Read the output of `serialize_integer_rows` into the smallest signed dtype that represents it."""
        decode_rows = self.read_deferred_integer_rows(field_name, row_count, column_count)
        return decode_rows()

    def read_deferred_integer_rows(
        self, field_name: str, row_count: int, column_count: int
    ) -> Callable[[], np.ndarray]:
        """Skip the output of `serialize_integer_rows`, and return a function that decodes it."""
        if row_count * column_count > self.remaining_bytes * _MAX_DEFLATE_RATIO:
            raise DamagedFileError(
                f"{field_name} at offset {self._offset} has {row_count}×{column_count} values; expected at most "
                f"{self.remaining_bytes * _MAX_DEFLATE_RATIO} in the remaining {self.remaining_bytes} bytes"
            )
        groups = []
        for row_slice in split_into_blocks(row_count, column_count, _VALUES_PER_ROW_GROUP):
            byte_plane_count = self.read_varint(field_name, 1, _MAX_BYTE_PLANE_COUNT)
            stream = self.read_length_prefixed(field_name)
            groups.append(_RowGroup(row_slice.stop - row_slice.start, column_count, byte_plane_count, stream))

        def decode_rows() -> np.ndarray:
            decoded_groups = map_parallel(lambda group: _decode_row_group(field_name, group), groups)
            return np.concatenate(decoded_groups)

        return decode_rows

    def read_exact_values(self, field_name: str, value_count: int, dtype: np.dtype) -> np.ndarray:
        """Read the output of `serialize_exact_values` as an array of shape (value_count,)."""
        stored_dtype = dtype.newbyteorder("<")
        mode = self.read_varint(field_name, _CONSTANT_MODE, _BYTE_PLANE_MODE)
        if mode == _CONSTANT_MODE:
            constant_data = self.read_bytes(field_name, dtype.itemsize)
            constant_value = np.frombuffer(constant_data, stored_dtype)
            return constant_value.astype(dtype).repeat(value_count)
        difference_data = self.read_deflated(field_name, value_count * dtype.itemsize)
        differences = np.frombuffer(difference_data, np.uint8)
        byte_planes = np.cumsum(differences.reshape(dtype.itemsize, value_count), axis=1, dtype=np.uint8)
        stored_values = np.ascontiguousarray(byte_planes.T).view(stored_dtype)
        return stored_values.reshape(value_count).astype(dtype, copy=False)

    def read_masked_values(
        self, field_name: str, shape: tuple[int, ...], dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read the output of `serialize_masked_values` as a boolean mask of `shape` and a 1-D array of values."""
        sample_count = math.prod(shape)
        mask_data = self.read_deflated(field_name, (sample_count + 7) // 8)
        packed_mask = np.frombuffer(mask_data, np.uint8)
        mask = np.unpackbits(packed_mask, count=sample_count).view(bool).reshape(shape)
        masked_count = int(np.count_nonzero(mask))
        return mask, self.read_exact_values(field_name, masked_count, dtype)

    def check_end(self, section_name: str) -> None:
        """Check that all bytes have been read. `section_name` identifies the data in the error message."""
        if self.remaining_bytes:
            raise DamagedFileError(
                f"{section_name} has {self.remaining_bytes} trailing bytes at offset {self._offset}; expected 0"
            )


def _select_zigzag_dtype(rows: np.ndarray) -> type[np.signedinteger]:
    """Return a signed dtype with two bits of headroom: one for differencing and one for zigzag coding."""
    max_value = int(rows.max())
    min_value = int(rows.min())
    max_magnitude = max(max_value, -min_value)
    if max_magnitude < 1 << 13:
        return np.int16
    if max_magnitude < 1 << 29:
        return np.int32
    return np.int64


def _estimate_row_costs(rows: np.ndarray) -> np.ndarray:
    """Estimate the relative coding cost of each row."""
    # The square root approximates the cost in bits better than the magnitude does, and it favors sparse rows.
    return np.sqrt(np.abs(rows, dtype=np.float32)).sum(axis=1)


def _serialize_row_groups(rows: np.ndarray, row_counts: list[int], run_length_only: bool) -> list[bytes]:
    """Serialize consecutive groups of `rows`. A row is stored as values or as differences, whichever costs less."""
    values = rows.astype(_select_zigzag_dtype(rows), order="C")
    differences = values.copy()
    differences[:, 1:] -= values[:, :-1]
    is_differenced = _estimate_row_costs(differences) < _estimate_row_costs(values)
    values[is_differenced] = differences[is_differenced]
    codes = encode_zigzag(values)
    row_offsets = list(accumulate(row_counts, initial=0))
    max_codes = np.maximum.reduceat(codes.max(axis=1), row_offsets[:-1]).tolist()
    byte_plane_counts = [max(1, (max_code.bit_length() + 7) // 8) for max_code in max_codes]
    byte_planes = [(codes >> 8 * index).astype(np.uint8) for index in range(max(byte_plane_counts))]
    fields = []
    for (start, stop), byte_plane_count in zip(pairwise(row_offsets), byte_plane_counts, strict=True):
        group_data = is_differenced[start:stop].tobytes()
        for byte_plane in byte_planes[:byte_plane_count]:
            group_data += byte_plane[start:stop].tobytes()
        fields.append(bytes([byte_plane_count]) + serialize_deflated(group_data, run_length_only=run_length_only))
    return fields


def _decode_row_group(field_name: str, group: _RowGroup) -> np.ndarray:
    """Decode a row group into an array of shape (row_count, column_count)."""
    row_count, column_count, byte_plane_count, stream = group
    expected_bytes = row_count + byte_plane_count * row_count * column_count
    data = np.frombuffer(_inflate_stream(field_name, stream, expected_bytes), np.uint8)
    # Cumulative sums of one-byte differences fit in 32 bits, unless `column_count` exceeds 2²³.
    cumulative_sum_bound = column_count << 8 * byte_plane_count
    code_dtype = "u4" if cumulative_sum_bound <= 1 << 31 else "u8"
    codes = np.zeros((row_count, column_count), code_dtype)
    for index, byte_plane in enumerate(data[row_count:].reshape(byte_plane_count, row_count, column_count)):
        codes |= byte_plane.astype(code_dtype) << 8 * index
    values = decode_zigzag(codes)
    is_differenced = data[:row_count] != 0
    values[is_differenced] = np.cumsum(values[is_differenced], axis=1, dtype=values.dtype)
    return cast_to_min_int_dtype(values)


def _inflate_stream(field_name: str, stream: memoryview, expected_bytes: int) -> bytes:
    """Decompress a raw deflate stream without allocating more than `expected_bytes` + 1 bytes of output."""
    decompressor = zlib.decompressobj(wbits=_RAW_DEFLATE_WBITS)
    try:
        data = decompressor.decompress(stream, expected_bytes + 1)
    except zlib.error as error:
        raise DamagedFileError(f"{field_name} is not a valid deflate stream ({error})") from error
    if len(data) > expected_bytes:
        raise DamagedFileError(f"{field_name} decompresses to more than the expected {expected_bytes} bytes")
    if len(data) < expected_bytes:
        raise DamagedFileError(f"{field_name} decompresses to {len(data)} bytes; expected {expected_bytes}")
    if not decompressor.eof:
        raise DamagedFileError(
            f"{field_name} is a deflate stream without a final block; expected a block with BFINAL=1"
        )
    if decompressor.unused_data:
        raise DamagedFileError(
            f"{field_name} has {len(decompressor.unused_data)} bytes after its deflate stream; expected 0"
        )
    return data
