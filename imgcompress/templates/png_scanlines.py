"""Conversion between the samples of a PNG image, its unfiltered scanlines and its zlib stream."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import imagecodecs
import numpy as np

from imgcompress.io.png_chunks import ALPHA_FLAG, COLOR_FLAG, PNG_SIGNATURE, serialize_chunk
from imgcompress.io.png_writer import compress_passes, convert_to_scanlines
from imgcompress.templates.base import Buffer, TemplateError
from imgcompress.templates.bit_packing import compute_row_bytes, create_row_mask, pack_rows, unpack_rows

_PALETTE_COLOR_TYPE = 3
_BIT_DEPTHS_BY_COLOR_TYPE = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
# The compression method and the filter method are always 0.
_HEADER_STRUCT = struct.Struct(">IIBB2x?")
# The top, left, row step and column step of each pass.
_ADAM7_PASSES = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_SEQUENTIAL_PASSES = ((0, 0, 1, 1),)
# For each pixel size in bytes, a bit depth and a color type that libpng decodes without a transformation.
_PLAIN_LAYOUTS = {1: (8, 0), 2: (8, 4), 3: (8, 2), 4: (8, 6), 6: (16, 2), 8: (16, 6)}


class ImagePass(NamedTuple):
    """The pixels of one Adam7 pass, or all pixels of an image that is not interlaced."""

    pixel_slices: tuple[slice, slice]
    height: int
    width: int
    row_bytes: int  # Excluding the filter type.

    @property
    def filtered_bytes(self) -> int:
        return self.height * (1 + self.row_bytes)


class PngHeader(NamedTuple):
    """The fields of IHDR."""

    width: int
    height: int
    bit_depth: int
    color_type: int
    is_interlaced: bool = False

    @classmethod
    def parse(cls, payload: bytes) -> "PngHeader":
        """Parse the payload of IHDR. Raise TemplateError if its bit depth and color type are invalid."""
        if len(payload) != _HEADER_STRUCT.size:
            raise TemplateError(f"its IHDR has {len(payload)} bytes; expected {_HEADER_STRUCT.size}")
        header = cls(*_HEADER_STRUCT.unpack(payload))
        if header.bit_depth not in _BIT_DEPTHS_BY_COLOR_TYPE.get(header.color_type, ()):
            raise TemplateError(
                f"its IHDR has bit depth {header.bit_depth} and color type {header.color_type}; "
                "expected a combination that PNG defines"
            )
        return header

    def serialize(self) -> bytes:
        """Return the payload of IHDR."""
        return _HEADER_STRUCT.pack(*self)

    @property
    def has_palette(self) -> bool:
        return self.color_type == _PALETTE_COLOR_TYPE

    @property
    def has_alpha(self) -> bool:
        return bool(self.color_type & ALPHA_FLAG)

    @property
    def color_channel_count(self) -> int:
        """The number of channels after applying the palette, excluding alpha."""
        return 3 if self.color_type & COLOR_FLAG else 1

    @property
    def bits_per_pixel(self) -> int:
        samples_per_pixel = 1 if self.has_palette else self.color_channel_count + self.has_alpha
        return samples_per_pixel * self.bit_depth

    @property
    def pixel_bytes(self) -> int:
        """The distance between the bytes that a filter subtracts."""
        return max(self.bits_per_pixel // 8, 1)

    def list_passes(self) -> list[ImagePass]:
        """Return the passes that contain at least one pixel."""
        passes = []
        for top, left, row_step, column_step in _ADAM7_PASSES if self.is_interlaced else _SEQUENTIAL_PASSES:
            height = len(range(top, self.height, row_step))
            width = len(range(left, self.width, column_step))
            if height and width:
                pixel_slices = (slice(top, None, row_step), slice(left, None, column_step))
                passes.append(ImagePass(pixel_slices, height, width, compute_row_bytes(width, self.bits_per_pixel)))
        return passes


def iter_packed_scanlines(header: PngHeader, samples: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the scanlines of each pass, for `samples` of shape (height, width, samples_per_pixel)."""
    for image_pass in header.list_passes():
        pass_samples = samples[image_pass.pixel_slices]
        if header.bit_depth < 8:
            yield pack_rows(pass_samples[..., 0], header.bit_depth)
        else:
            yield convert_to_scanlines(pass_samples)


def unpack_indices(header: PngHeader, pass_scanlines: Iterable[np.ndarray]) -> np.ndarray:
    """Invert `iter_packed_scanlines` for a palette image. The result has the shape (height, width)."""
    indices = np.empty((header.height, header.width), np.uint8)
    for image_pass, scanlines in zip(header.list_passes(), pass_scanlines, strict=True):
        indices[image_pass.pixel_slices] = unpack_rows(scanlines, image_pass.width, header.bit_depth)
    return indices


def iter_decompressed_scanlines(header: PngHeader, stream_fragments: Iterable[bytes]) -> Iterator[np.ndarray]:
    """Yield the scanlines of each pass of a zlib stream, with shape (height, row_bytes) and with padding bits of 0.

    Raises TemplateError if the stream contains data after the last scanline.
    """
    decompressor = zlib.decompressobj()
    remaining_stream = b"".join(stream_fragments)
    for image_pass in header.list_passes():
        filtered_data = decompressor.decompress(remaining_stream, image_pass.filtered_bytes)
        remaining_stream = decompressor.unconsumed_tail
        plain_png = _wrap_filtered_data(filtered_data, image_pass, header.pixel_bytes)
        del filtered_data
        scanlines = convert_to_scanlines(imagecodecs.png_decode(plain_png))
        del plain_png
        if header.bit_depth < 8:
            scanlines &= create_row_mask(image_pass.width, header.bit_depth)
        yield scanlines
    excess_data = decompressor.decompress(remaining_stream, 1)
    if excess_data or decompressor.unused_data:
        raise TemplateError("its IDAT chunks contain data after the last scanline; expected only scanlines")


def compress_scanlines(header: PngHeader, pass_buffers: Iterable[Buffer]) -> bytes:
    """Return the zlib stream of the scanlines of all passes."""
    passes = [
        np.frombuffer(buffer, np.uint8).reshape(image_pass.height, image_pass.row_bytes)
        for image_pass, buffer in zip(header.list_passes(), pass_buffers, strict=True)
    ]
    # Differences of indices or of packed samples compress worse than their values.
    is_filtered = not header.has_palette and header.bit_depth >= 8
    return compress_passes(passes, header.pixel_bytes if is_filtered else None)


def _wrap_filtered_data(filtered_data: bytes, image_pass: ImagePass, pixel_bytes: int) -> bytes:
    """Return a PNG file whose decoded samples are the unfiltered bytes of one pass."""
    header = PngHeader(image_pass.row_bytes // pixel_bytes, image_pass.height, *_PLAIN_LAYOUTS[pixel_bytes])
    fragments = [
        PNG_SIGNATURE,
        *serialize_chunk(b"IHDR", header.serialize()),
        *serialize_chunk(b"IDAT", zlib.compress(filtered_data, level=zlib.Z_NO_COMPRESSION)),
        *serialize_chunk(b"IEND"),
    ]
    return b"".join(fragments)
