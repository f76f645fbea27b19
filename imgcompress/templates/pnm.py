"""The template of a binary Netpbm file: its header, and all bytes after its first image."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO, Self

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.pixels import get_full_scale
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.templates.base import Buffer, TemplateError
from imgcompress.templates.bit_packing import compute_row_bytes, create_row_mask, pack_rows
from imgcompress.templates.raster import PaddingBits, RasterTemplate, RetainedData, get_frame_spec, read_rows
from imgcompress.templates.sparse_file import ByteRange
from imgcompress.utils.parallel import split_into_blocks

_BITMAP_MAGIC_NUMBER = "P4"
_PAM_MAGIC_NUMBER = "P7"
_BINARY_MAGIC_NUMBERS = (_BITMAP_MAGIC_NUMBER, "P5", "P6", _PAM_MAGIC_NUMBER)
_MAX_8_BIT_VALUE = 255


class _Layout(IntEnum):
    """The layout of the restored raster. The values are part of the format."""

    SAMPLES = 0
    BITMAP = 1
    CONVERTED_SAMPLES = 2


class PnmTemplate(RasterTemplate):
    """The template of a PBM, PGM, PPM or PAM file. `padding_bits` is None unless the layout is a bitmap."""

    def __init__(
        self,
        retained_data: RetainedData,
        spec: StackSpec,
        layout: _Layout,
        max_value: int,
        padding_bits: PaddingBits | None = None,
    ) -> None:
        super().__init__(retained_data, _compute_raster_bytes(spec, layout))
        self._layout = layout
        self._max_value = max_value
        self._padding_bits = padding_bits
        self.preserves_layout = layout != _Layout.CONVERTED_SAMPLES

    @classmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        from netpbmfile import NetpbmFile

        pnm = NetpbmFile(file)
        if pnm.magicnumber not in _BINARY_MAGIC_NUMBERS:
            raise TemplateError(f"its magic number is {pnm.magicnumber}; expected binary samples (P4 to P7)")
        spec = get_frame_spec(source.placeholder)
        layout = _Layout.BITMAP if pnm.magicnumber == _BITMAP_MAGIC_NUMBER else _Layout.SAMPLES
        retained_data = RetainedData.from_file(file, ByteRange(pnm.dataoffset, _compute_raster_bytes(spec, layout)))
        if not is_lossless and pnm.maxval < _MAX_8_BIT_VALUE:
            header = _convert_header(retained_data.prefix, pnm.magicnumber, spec)
            return cls(retained_data._replace(prefix=header), spec, _Layout.CONVERTED_SAMPLES, _MAX_8_BIT_VALUE)
        padding_bits = None
        if layout == _Layout.BITMAP:
            sample_mask = create_row_mask(spec.width, bit_depth=1)
            rows = read_rows(file, pnm.dataoffset, spec.height, len(sample_mask))
            padding_bits = PaddingBits.from_rows(rows, sample_mask)
        return cls(retained_data, spec, layout, pnm.maxval, padding_bits)

    def serialize(self) -> bytes:
        fields = [serialize_varint(self._layout), serialize_varint(self._max_value), self._retained_data.serialize()]
        if self._padding_bits is not None:
            fields.append(self._padding_bits.serialize())
        return b"".join(fields)

    @classmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        reader = BinaryReader(data)
        spec = get_frame_spec(image)
        if spec.dtype not in (np.uint8, np.uint16, np.uint32):
            raise DamagedFileError(f"the dtype is {spec.dtype}; expected uint8, uint16 or uint32 for a Netpbm template")
        layout = _Layout(reader.read_varint("layout", 0, max(_Layout)))
        max_value = reader.read_varint("max_value", 1, get_full_scale(spec.dtype))
        retained_data = RetainedData.parse(reader)
        padding_bits = None
        if layout == _Layout.BITMAP:
            pixel_bytes = spec.size_bytes // spec.pixel_count
            if pixel_bytes != 1:
                raise DamagedFileError(f"a decoded pixel has {pixel_bytes} bytes; expected 1 for a PBM template")
            padding_bits = PaddingBits.parse(reader, spec.height, create_row_mask(spec.width, bit_depth=1))
        reader.check_end("Netpbm template")
        return cls(retained_data, spec, layout, max_value, padding_bits)

    def iter_sample_data(self, source: ImageSource) -> Iterator[Buffer]:
        (stack,) = source.read_frames().stacks
        spec = stack.spec
        for row_slice in split_into_blocks(spec.height, spec.width * spec.channel_count):
            if self._padding_bits is None:
                yield self._serialize_rows(stack, row_slice)
            else:
                is_black = stack.data[0, row_slice, :, 0] == 0
                rows = pack_rows(is_black.view(np.uint8), bit_depth=1)
                self._padding_bits.insert_bits(rows, row_slice)
                yield rows.tobytes()

    def _serialize_rows(self, stack: FrameStack, row_slice: slice) -> bytes:
        color = stack.data[:, row_slice]
        # The reader does not scale color of more than 8 bits. Only a lossy target can make it exceed maxval.
        color = _scale_samples(color, self._max_value) if color.itemsize == 1 else color.clip(max=self._max_value)
        alpha = None if stack.alpha is None else _scale_samples(stack.alpha[:, row_slice], self._max_value)
        samples = FrameStack(color, alpha).interleave_alpha()
        return samples.astype(samples.dtype.newbyteorder(">"), copy=False).tobytes()


def _compute_raster_bytes(spec: StackSpec, layout: _Layout) -> int:
    if layout == _Layout.BITMAP:
        return spec.height * compute_row_bytes(spec.width, bits_per_pixel=1)
    return spec.size_bytes


def _scale_samples(samples: np.ndarray, max_value: int) -> np.ndarray:
    """Scale `samples` from the range of their dtype to [0, max_value], which inverts `scale_to_full_range`."""
    full_scale = get_full_scale(samples.dtype)
    if max_value == full_scale:
        return samples
    products = samples.astype(np.uint64) * max_value
    rounded_quotients = (products + full_scale // 2) // full_scale
    return rounded_quotients.astype(samples.dtype)


def _convert_header(header: bytes, magic_number: str, spec: StackSpec) -> bytes:
    """Return a header with a maxval of 255 and with the comments of `header`. A PBM header becomes a PGM header."""
    if magic_number == _PAM_MAGIC_NUMBER:
        header = re.sub(rb"(?m)^MAXVAL\s+\d+", b"MAXVAL %d" % _MAX_8_BIT_VALUE, header)
        return re.sub(rb"(?m)^TUPLTYPE\s+BLACKANDWHITE", b"TUPLTYPE GRAYSCALE", header)
    lines = [
        b"P5" if spec.channel_count == 1 else b"P6",
        *re.findall(rb"#[^\r\n]*", header),
        b"%d %d" % (spec.width, spec.height),
        b"%d" % _MAX_8_BIT_VALUE,
    ]
    return b"\n".join(lines) + b"\n"
