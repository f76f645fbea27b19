"""Packing of unsigned integers into consecutive bit fields, least significant bit first."""

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed
from imgcompress.utils.parallel import split_into_blocks

MAX_FIELD_BITS = 32
_BLOCK_FIELD_COUNT = 1 << 15  # A block of this size fits in the CPU cache.
_WORD_BITS = 16
_WORD_INDEX_SHIFT = 4
_WORD_OFFSET_MASK = _WORD_BITS - 1
_MAX_WORDS_PER_FIELD = 3
_MAX_PADDING_BITS = 7


def pack_bit_fields(values: np.ndarray, bit_widths: np.ndarray) -> bytes:
    """Pack `values` into fields of `bit_widths` bits, at most 32 each, and pad the result to a multiple of 8 bits."""
    total_bit_count = int(bit_widths.sum(dtype=np.int64))
    words = np.zeros(total_bit_count // _WORD_BITS + _MAX_WORDS_PER_FIELD, "<u2")
    bit_offset = 0
    for block_slice in split_into_blocks(len(values), 1, _BLOCK_FIELD_COUNT):
        (nonempty_indices,) = bit_widths[block_slice].nonzero()
        if not len(nonempty_indices):
            continue
        block_widths = bit_widths[block_slice][nonempty_indices]
        first_word_index = bit_offset >> _WORD_INDEX_SHIFT
        end_offsets = block_widths.cumsum(dtype=np.int64) + (bit_offset & _WORD_OFFSET_MASK)
        bit_offset = (first_word_index << _WORD_INDEX_SHIFT) + int(end_offsets[-1])
        start_offsets = end_offsets - block_widths
        shifted_values = values[block_slice][nonempty_indices].astype(np.int64) << (start_offsets & _WORD_OFFSET_MASK)
        # Fields do not overlap, so their sum is their bitwise OR. The float64 sums of bincount are exact for 48 bits.
        word_sums = np.bincount(start_offsets >> _WORD_INDEX_SHIFT, shifted_values).astype(np.int64)
        for word_offset in range(_MAX_WORDS_PER_FIELD):
            start = first_word_index + word_offset
            words[start : start + len(word_sums)] |= (word_sums >> (_WORD_BITS * word_offset)).astype(np.uint16)
    packed_bytes = -(-total_bit_count // 8)
    return words.tobytes()[:packed_bytes]


class BitFieldReader:
    """A sequential reader of the fields that `pack_bit_fields` writes."""

    def __init__(self, data: memoryview) -> None:
        # Element i is the 64-bit integer that starts at byte i, so one lookup covers a field at any bit offset.
        padded_data = bytes(data) + bytes(8)
        self._windows = np.ndarray(len(data) + 1, "<i8", padded_data, strides=(1,))
        self._bit_offset = 0
        self._bit_count = 8 * len(data)

    def read_fields(self, bit_widths: np.ndarray) -> np.ndarray:
        """Read one int64 value for each element of the nonempty array `bit_widths`."""
        end_offsets = bit_widths.cumsum()
        end_offsets += self._bit_offset
        self._bit_offset = int(end_offsets[-1])
        if self._bit_offset > self._bit_count:
            raise DamagedFileError(f"bit fields end at bit {self._bit_offset}; expected at most {self._bit_count}")
        start_offsets = end_offsets - bit_widths
        values = self._windows[start_offsets >> 3] >> (start_offsets & 7)
        values &= (1 << bit_widths) - 1
        return values

    def check_end(self) -> None:
        """Raise DamagedFileError if more than the padding of the last byte is unread."""
        unread_bit_count = self._bit_count - self._bit_offset
        if unread_bit_count > _MAX_PADDING_BITS:
            raise DamagedFileError(
                f"bit fields are followed by {unread_bit_count} unread bits; expected at most {_MAX_PADDING_BITS}"
            )


def serialize_wide_fields(values: np.ndarray, bit_widths: np.ndarray) -> bytes:
    """Serialize fields of up to 63 bits as two length-prefixed sequences: the low 32 bits, then the high bits."""
    values = values.astype(np.int64)
    low_fields = pack_bit_fields(values & ((1 << MAX_FIELD_BITS) - 1), np.minimum(bit_widths, MAX_FIELD_BITS))
    high_fields = pack_bit_fields(values >> MAX_FIELD_BITS, np.maximum(bit_widths - MAX_FIELD_BITS, 0))
    return serialize_length_prefixed(low_fields) + serialize_length_prefixed(high_fields)


def parse_wide_fields(reader: BinaryReader, bit_widths: np.ndarray) -> np.ndarray:
    """Parse the output of `serialize_wide_fields` into an int64 array."""
    low_bits = _parse_field_sequence(reader, "low_bit_fields", np.minimum(bit_widths, MAX_FIELD_BITS))
    high_bits = _parse_field_sequence(reader, "high_bit_fields", np.maximum(bit_widths - MAX_FIELD_BITS, 0))
    return low_bits | (high_bits << MAX_FIELD_BITS)


def _parse_field_sequence(reader: BinaryReader, field_name: str, bit_widths: np.ndarray) -> np.ndarray:
    field_reader = BitFieldReader(reader.read_length_prefixed(field_name))
    values = field_reader.read_fields(bit_widths) if bit_widths.any() else np.zeros_like(bit_widths)
    field_reader.check_end()
    return values
