"""The template of an uncompressed BMP file: all bytes outside its pixel array, and the padding bits inside it."""

from collections.abc import Iterator
from typing import BinaryIO, Self

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack
from imgcompress.io.file_utils import read_exact
from imgcompress.lrk.binary import BinaryReader
from imgcompress.templates.base import Buffer, TemplateError
from imgcompress.templates.bit_packing import pack_rows, unpack_rows
from imgcompress.templates.bmp_layout import BmpLayout
from imgcompress.templates.palette import InversePalette
from imgcompress.templates.raster import PaddingBits, RasterTemplate, RetainedData, get_frame_spec, read_rows
from imgcompress.templates.sparse_file import ByteRange
from imgcompress.utils.parallel import split_into_blocks


class BmpTemplate(RasterTemplate):
    """The template of a BMP file. `inverse_palette` is None without a palette, or if indices are gray levels."""

    def __init__(
        self,
        retained_data: RetainedData,
        layout: BmpLayout,
        padding_bits: PaddingBits,
        inverse_palette: InversePalette | None,
    ) -> None:
        super().__init__(retained_data, layout.height * layout.row_bytes)
        self._layout = layout
        self._padding_bits = padding_bits
        self._inverse_palette = inverse_palette

    @classmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        file.seek(0)
        # Pillow corrects the offset that some encoders write.
        data_offset = BmpImageFile(file).tile[0].offset
        file.seek(0)
        prefix = read_exact(file, data_offset)
        layout = BmpLayout.parse(prefix, get_frame_spec(source.placeholder))
        if not is_lossless and not layout.stores_any_value:
            raise TemplateError(
                f"its {layout.bits_per_pixel}-bit pixels cannot store modified colors; expected 8 bits per channel"
            )
        retained_data = RetainedData.from_file(file, ByteRange(data_offset, layout.height * layout.row_bytes))
        rows = read_rows(file, data_offset, layout.height, layout.row_bytes)
        inverse_palette = None
        if layout.palette is not None and not layout.has_gray_levels:
            indices = unpack_rows(rows[layout.row_order], layout.width, layout.bits_per_pixel)
            inverse_palette = InversePalette.from_indices(layout.palette, indices)
        return cls(retained_data, layout, PaddingBits.from_rows(rows, layout.create_sample_mask()), inverse_palette)

    def serialize(self) -> bytes:
        fields = [self._retained_data.serialize(), self._padding_bits.serialize()]
        if self._inverse_palette is not None:
            fields.append(self._inverse_palette.serialize())
        return b"".join(fields)

    @classmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        reader = BinaryReader(data)
        retained_data = RetainedData.parse(reader)
        try:
            layout = BmpLayout.parse(retained_data.prefix, get_frame_spec(image))
        except TemplateError as error:
            raise DamagedFileError(f"the BMP template is invalid, because {error}") from error
        padding_bits = PaddingBits.parse(reader, layout.height, layout.create_sample_mask())
        inverse_palette = None
        if layout.palette is not None and not layout.has_gray_levels:
            inverse_palette = InversePalette.parse(reader, layout.palette)
        reader.check_end("BMP template")
        return cls(retained_data, layout, padding_bits, inverse_palette)

    def iter_sample_data(self, source: ImageSource) -> Iterator[Buffer]:
        layout = self._layout
        (stack,) = source.read_frames().stacks
        pixels = self._compute_stored_pixels(stack)[layout.row_order]
        for row_slice in split_into_blocks(layout.height, layout.row_bytes):
            if layout.palette is None:
                packed_rows = layout.pack_pixels(pixels[row_slice])
            else:
                packed_rows = pack_rows(pixels[row_slice, :, 0], layout.bits_per_pixel)
            padding_bytes = layout.row_bytes - packed_rows.shape[1]
            rows = np.pad(packed_rows, ((0, 0), (0, padding_bytes)))
            self._padding_bits.insert_bits(rows, row_slice)
            yield rows.tobytes()

    def _compute_stored_pixels(self, stack: FrameStack) -> np.ndarray:
        """Return the samples or indices of the single frame, with shape (height, width, samples_per_pixel)."""
        if self._inverse_palette is None:
            return stack.interleave_alpha()[0]
        return self._inverse_palette.compute_indices(stack)[..., None]
