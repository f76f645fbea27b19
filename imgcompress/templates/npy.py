"""The template of a .npy file: its header, and all bytes after its first array."""

from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO, Literal, Self

import numpy as np
from numpy.lib import format as npy_format

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.templates.base import Buffer, TemplateError
from imgcompress.templates.raster import (
    RasterTemplate,
    RetainedData,
    get_stack_spec,
    iter_array_blocks,
    iter_array_sections,
)
from imgcompress.templates.sparse_file import ByteRange

_BOOLEAN_DESCRIPTOR = b"'|b1'"
_UINT8_DESCRIPTOR = b"'|u1'"


class _SampleEncoding(IntEnum):
    """The representation of a sample in the restored file. The values are part of the format."""

    LITTLE_ENDIAN = 0
    BIG_ENDIAN = 1
    BOOLEAN = 2
    BOOLEAN_AS_UINT8 = 3


class NpyTemplate(RasterTemplate):
    """The template of a .npy file. The header is not parsed again, because the image has the shape and the dtype."""

    def __init__(
        self, retained_data: RetainedData, spec: StackSpec, encoding: _SampleEncoding, is_fortran_order: bool
    ) -> None:
        super().__init__(retained_data, spec.size_bytes)
        self._encoding = encoding
        self._is_fortran_order = is_fortran_order
        self._stored_dtype = spec.dtype.newbyteorder(">" if encoding == _SampleEncoding.BIG_ENDIAN else "<")
        if encoding == _SampleEncoding.BOOLEAN_AS_UINT8:
            self.preserves_layout = False
            self.discarded_features = (DiscardedFeature.BOOLEAN_DTYPE,)

    @classmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        file.seek(0)
        major_version, _ = npy_format.read_magic(file)
        read_header = npy_format.read_array_header_1_0 if major_version == 1 else npy_format.read_array_header_2_0
        _, is_fortran_order, dtype = read_header(file)
        spec = get_stack_spec(source.placeholder)
        retained_data = RetainedData.from_file(file, ByteRange(file.tell(), spec.size_bytes))
        if dtype.kind != "b":
            encoding = _SampleEncoding.BIG_ENDIAN if dtype.str.startswith(">") else _SampleEncoding.LITTLE_ENDIAN
        elif is_lossless:
            encoding = _SampleEncoding.BOOLEAN
        else:
            encoding = _SampleEncoding.BOOLEAN_AS_UINT8
            retained_data = retained_data._replace(prefix=_replace_boolean_descriptor(retained_data.prefix))
        return cls(retained_data, spec, encoding, is_fortran_order)

    def serialize(self) -> bytes:
        fields = [serialize_varint(self._encoding), serialize_varint(self._is_fortran_order)]
        return b"".join([*fields, self._retained_data.serialize()])

    @classmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        reader = BinaryReader(data)
        spec = get_stack_spec(image)
        if spec.has_alpha:
            raise DamagedFileError("the image has alpha; expected none for the template of a .npy file")
        max_encoding = max(_SampleEncoding) if spec.dtype == np.uint8 else _SampleEncoding.BIG_ENDIAN
        encoding = _SampleEncoding(reader.read_varint("sample_encoding", 0, max_encoding))
        is_fortran_order = bool(reader.read_varint("is_fortran_order", 0, 1))
        retained_data = RetainedData.parse(reader)
        reader.check_end(".npy template")
        return cls(retained_data, spec, encoding, is_fortran_order)

    def iter_sample_data(self, source: ImageSource) -> Iterator[Buffer]:
        order: Literal["C", "F"] = "F" if self._is_fortran_order else "C"
        for array in iter_array_sections(source, is_row_major=not self._is_fortran_order):
            for samples in iter_array_blocks(array, order):
                if self._encoding == _SampleEncoding.BOOLEAN:
                    yield (samples != 0).tobytes()
                else:
                    yield samples.astype(self._stored_dtype, copy=False).tobytes()


def _replace_boolean_descriptor(header: bytes) -> bytes:
    """Return `header` with the dtype uint8. Its length is unchanged."""
    descriptor_count = header.count(_BOOLEAN_DESCRIPTOR)
    if descriptor_count != 1:
        raise TemplateError(f"its header contains {_BOOLEAN_DESCRIPTOR.decode()} {descriptor_count} times; expected 1")
    return header.replace(_BOOLEAN_DESCRIPTOR, _UINT8_DESCRIPTOR)
