"""The template of a file whose reader has located uncompressed samples: FITS, DICOM and NIfTI."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO, Self

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.raw_array import RawArray, SampleEncoding
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.instruments import group_into_stacks
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.templates.base import Buffer, FileTemplate, TemplateError
from imgcompress.templates.raster import iter_array_blocks, iter_array_sections
from imgcompress.templates.sparse_file import ByteRange, SparseFile, read_range_blocks

# These flags are part of the format.
_BIG_ENDIAN_FLAG = 1
_SIGN_FLIPPED_FLAG = 2
_PLANAR_FLAG = 4


class RawTemplate(FileTemplate):
    """A sparse file whose holes are the samples of the stacks, in order. Restoring it does not parse the header."""

    def __init__(self, sparse_file: SparseFile, encodings: Sequence[SampleEncoding]) -> None:
        self._sparse_file = sparse_file
        self._encodings = encodings

    @classmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        image = source.placeholder
        if not image.raw_arrays:
            raise TemplateError(image.lossless_reason or "its samples are compressed")
        sparse_file = SparseFile.from_file(file, map(_get_byte_range, image.raw_arrays))
        return cls(sparse_file, [_detect_encoding(file, arrays) for arrays in group_into_stacks(image.raw_arrays)])

    def serialize(self) -> bytes:
        return b"".join([*map(_serialize_encoding, self._encodings), self._sparse_file.serialize()])

    @classmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        reader = BinaryReader(data)
        specs = [stack.spec for stack in image.stacks]
        encodings = [_parse_encoding(reader, spec) for spec in specs]
        sample_bytes = sum(spec.size_bytes for spec in specs)
        sparse_file = SparseFile.parse(reader, image.frame_count, sample_bytes)
        if sparse_file.hole_bytes != sample_bytes:
            raise DamagedFileError(f"the holes have {sparse_file.hole_bytes:,} bytes; expected {sample_bytes:,}")
        template = cls(sparse_file, encodings)
        template._parse_format_fields(reader)
        reader.check_end("raw template")
        return template

    def _parse_format_fields(self, reader: BinaryReader) -> None:
        """Parse the fields that a subclass appends in `serialize`."""

    def iter_sample_data(self, source: ImageSource) -> Iterator[Buffer]:
        if len(self._encodings) == 1:
            encoded_arrays = ((self._encodings[0], array) for array in iter_array_sections(source))
        else:
            stacks = source.read_frames().stacks
            encoded_arrays = ((encoding, stack.data) for encoding, stack in zip(self._encodings, stacks, strict=True))
        for encoding, array in encoded_arrays:
            ordered_array = np.moveaxis(array, -1, -3) if encoding.is_planar else array
            yield from map(encoding.encode_samples, iter_array_blocks(ordered_array, "C"))

    def read_sample_data(self, file: BinaryIO) -> Iterator[Buffer]:
        return chain.from_iterable(read_range_blocks(file, hole) for hole in self._sparse_file.holes)

    def write_file(self, sample_data: Iterable[Buffer], file: BinaryIO) -> None:
        for _, buffer in self._sparse_file.iter_content(sample_data):
            file.write(buffer)


def _get_byte_range(array: RawArray) -> ByteRange:
    return ByteRange(array.offset, array.spec.size_bytes)


def _detect_encoding(file: BinaryIO, arrays: Sequence[RawArray]) -> SampleEncoding:
    """Return the encoding of a stack. If its unused bits extend the sign instead of being 0, they count as used."""
    encoding = arrays[0].encoding
    dtype = arrays[0].spec.dtype
    if not encoding.unused_bit_count or dtype.kind != "i":
        return encoding
    full_width_encoding = encoding._replace(unused_bit_count=0)
    for array in arrays:
        for block in read_range_blocks(file, _get_byte_range(array)):
            if full_width_encoding.decode_samples(np.frombuffer(bytearray(block), dtype)).min() < 0:
                return full_width_encoding
    return encoding


def _serialize_encoding(encoding: SampleEncoding) -> bytes:
    flags = (
        _BIG_ENDIAN_FLAG * encoding.is_big_endian
        | _SIGN_FLIPPED_FLAG * encoding.is_sign_flipped
        | _PLANAR_FLAG * encoding.is_planar
    )
    return serialize_varint(flags) + serialize_varint(encoding.unused_bit_count)


def _parse_encoding(reader: BinaryReader, spec: StackSpec) -> SampleEncoding:
    if spec.has_alpha:
        raise DamagedFileError("the image has alpha; expected none for a raw template")
    flags = reader.read_varint("encoding_flags", 0, _BIG_ENDIAN_FLAG | _SIGN_FLIPPED_FLAG | _PLANAR_FLAG)
    return SampleEncoding(
        is_big_endian=bool(flags & _BIG_ENDIAN_FLAG),
        is_sign_flipped=bool(flags & _SIGN_FLIPPED_FLAG),
        is_planar=bool(flags & _PLANAR_FLAG),
        unused_bit_count=reader.read_varint("unused_bit_count", 0, 8 * spec.dtype.itemsize - 1),
    )
