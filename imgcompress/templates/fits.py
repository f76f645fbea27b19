"""The template of a FITS file. After a lossy encoding, restoring it updates the checksums of the changed HDUs."""

from bisect import bisect_right
from typing import BinaryIO, Self

import numpy as np

from imgcompress.image.source import ImageSource
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.templates.base import Buffer, LossyEncoding
from imgcompress.templates.raw import RawTemplate

# These constants are from the FITS standard, section 4.4.2.7 and appendix J.
_BLOCK_BYTES = 2880
_CARD_BYTES = 80
_WORD_BYTES = 4
_WORD_MASK = 2**32 - 1
_CHECKSUM_KEYWORD = b"CHECKSUM="
_DATASUM_KEYWORD = b"DATASUM ="
_PUNCTUATION = b":;<=>?@[\\]^_`"
_ZERO_CHECKSUM = b"0" * 16


class FitsTemplate(RawTemplate):
    """A raw template with the size of the header before each hole, if the checksums must be updated."""

    _header_sizes: tuple[int, ...] = ()

    def mark_lossy(self, source: ImageSource, encoding: LossyEncoding) -> Self:
        template = type(self)(self._sparse_file, self._encodings)
        retained_data = self._sparse_file.retained_data
        if _CHECKSUM_KEYWORD in retained_data or _DATASUM_KEYWORD in retained_data:
            arrays = source.placeholder.raw_arrays
            template._header_sizes = tuple(array.offset - array.header_offset for array in arrays)
        return template

    def serialize(self) -> bytes:
        fields = map(serialize_varint, (bool(self._header_sizes), *self._header_sizes))
        return super().serialize() + b"".join(fields)

    def _parse_format_fields(self, reader: BinaryReader) -> None:
        if reader.read_varint("updates_checksums", 0, 1):
            *preceding_ranges, _ = self._sparse_file.iter_retained_ranges()
            self._header_sizes = tuple(reader.read_varint("header_bytes", 0, len(data)) for _, data in preceding_ranges)
            self.preserves_layout = False

    def write_converted_file(self, source: ImageSource, file: BinaryIO, quality: int) -> None:
        """Decode the frames twice, because each header precedes its data, and the output may be a gzip stream."""
        data_sums = self._compute_data_sums(source)
        retained_data = bytearray(self._sparse_file.retained_data)
        removed_bytes = 0
        for hole, header_bytes, data_sum in zip(self._sparse_file.holes, self._header_sizes, data_sums, strict=True):
            end_offset = hole.offset - removed_bytes
            _update_checksums(memoryview(retained_data)[end_offset - header_bytes : end_offset], data_sum)
            removed_bytes += hole.size_bytes
        sparse_file = self._sparse_file._replace(retained_data=bytes(retained_data))
        RawTemplate(sparse_file, self._encodings).write_file(self.iter_sample_data(source), file)

    def _compute_data_sums(self, source: ImageSource) -> list[int]:
        """Return the sum of each hole with its padding."""
        holes = self._sparse_file.holes
        hole_offsets = [hole.offset for hole in holes]
        data_sums = [0] * len(holes)
        for offset, buffer in self._sparse_file.iter_content(self.iter_sample_data(source)):
            index = bisect_right(hole_offsets, offset) - 1
            if index >= 0:
                hole = holes[index]
                padded_end_offset = hole.end_offset + -hole.size_bytes % _BLOCK_BYTES
                data = buffer[: max(padded_end_offset - offset, 0)]
                data_sums[index] += _sum_words(data, offset - hole.offset)
        return list(map(_fold_carries, data_sums))


def _sum_words(data: Buffer, offset: int = 0) -> int:
    """Return the contribution of `data`, which starts at `offset`, to a sum of big-endian 32-bit words."""
    values = np.frombuffer(data, np.uint8)
    word_sum = 0
    for index in range(_WORD_BYTES):
        shift = 8 * (_WORD_BYTES - 1 - (offset + index) % _WORD_BYTES)
        word_sum += int(values[index::_WORD_BYTES].sum(dtype=np.uint64)) << shift
    return word_sum


def _fold_carries(word_sum: int) -> int:
    """Reduce a sum to 32 bits in ones' complement arithmetic."""
    while word_sum > _WORD_MASK:
        word_sum = (word_sum & _WORD_MASK) + (word_sum >> 32)
    return word_sum


def _update_checksums(header: memoryview, data_sum: int) -> None:
    """Rewrite the DATASUM and CHECKSUM cards that `header` has."""
    _write_card(header, _DATASUM_KEYWORD, str(data_sum).encode(), b"data unit checksum")
    _write_card(header, _CHECKSUM_KEYWORD, _ZERO_CHECKSUM, b"HDU checksum")
    hdu_sum = _fold_carries(_sum_words(header) + data_sum)
    _write_card(header, _CHECKSUM_KEYWORD, _encode_checksum(_WORD_MASK - hdu_sum), b"HDU checksum")


def _write_card(header: memoryview, keyword: bytes, value: bytes, comment: bytes) -> None:
    # astropy verifies a checksum after reformatting its card, so the comment must start in the standard column.
    card = b"%s %-20s / %s" % (keyword, b"'%-8s'" % value, comment)
    for offset in range(0, len(header) - _CARD_BYTES + 1, _CARD_BYTES):
        if header[offset : offset + len(keyword)] == keyword:
            header[offset : offset + _CARD_BYTES] = card.ljust(_CARD_BYTES)
            return


def _encode_checksum(value: int) -> bytes:
    """Return 16 alphanumeric characters whose words sum to `value` plus the words of `_ZERO_CHECKSUM`."""
    characters = bytearray(_ZERO_CHECKSUM)
    for byte_index, byte in enumerate(value.to_bytes(_WORD_BYTES)):
        quotient, remainder = divmod(byte, _WORD_BYTES)
        codes = [ord("0") + quotient] * _WORD_BYTES
        codes[0] += remainder
        for index in (0, 2):
            while codes[index] in _PUNCTUATION or codes[index + 1] in _PUNCTUATION:
                codes[index] += 1
                codes[index + 1] -= 1
        characters[byte_index::_WORD_BYTES] = codes
    # The value starts in column 12, which is one byte before a word boundary.
    return bytes(characters[-1:] + characters[:-1])
