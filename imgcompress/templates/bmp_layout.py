"""The layout of the pixel array of an uncompressed BMP file, as its headers declare it."""

import struct
from typing import NamedTuple

import numpy as np

from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.bmp import CORE_HEADER_BYTES, FILE_HEADER_BYTES
from imgcompress.templates.base import TemplateError
from imgcompress.templates.bit_packing import create_row_mask
from imgcompress.templates.palette import MAX_ENTRY_COUNT, create_palette

_MIN_ALPHA_HEADER_BYTES = 56
_ROW_ALIGNMENT_BITS = 32
# The fields are the header size, the width, the height and the bits per pixel.
_CORE_HEADER_STRUCT = struct.Struct("<14xIHH2xH")
# These are followed by the compression, the palette size, and the masks of red, green, blue and alpha.
_INFO_HEADER_STRUCT = struct.Struct("<14xIii2xHI12xI4x4I")

_NO_COMPRESSION = 0
_BITFIELDS_COMPRESSION = 3
_PALETTE_BIT_DEPTHS = (1, 4, 8)
_BGRA_MASKS = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
_DEFAULT_MASKS = {16: (0x7C00, 0x3E0, 0x1F), 24: _BGRA_MASKS[:3], 32: _BGRA_MASKS[:3]}


class BmpLayout(NamedTuple):
    """The fields of the headers that determine the pixel array."""

    width: int
    height: int
    is_top_down: bool
    bits_per_pixel: int
    channel_masks: tuple[int, ...]  # Of red, green, blue and any alpha. It is empty if there is a palette.
    palette: np.ndarray | None  # The result of `create_palette`.

    @classmethod
    def parse(cls, prefix: bytes, spec: StackSpec) -> "BmpLayout":
        """Parse the bytes before the pixel array. Raise TemplateError unless they describe a frame of `spec`."""
        padded_header = prefix[: _INFO_HEADER_STRUCT.size].ljust(_INFO_HEADER_STRUCT.size, b"\0")
        fields = _INFO_HEADER_STRUCT.unpack(padded_header)
        header_bytes, width, height, bits_per_pixel, compression, entry_count, *masks = fields
        if header_bytes == CORE_HEADER_BYTES:
            _, width, height, bits_per_pixel = _CORE_HEADER_STRUCT.unpack_from(padded_header)
            compression = _NO_COMPRESSION
            entry_count = 0
        if compression not in (_NO_COMPRESSION, _BITFIELDS_COMPRESSION):
            raise TemplateError(f"its BMP compression is {compression}; expected 0 or 3 (uncompressed)")
        if (width, abs(height)) != (spec.width, spec.height):
            raise TemplateError(
                f"its header declares {width}×{abs(height)} pixels; expected {spec.width}×{spec.height}"
            )
        is_top_down = height < 0
        if bits_per_pixel in _PALETTE_BIT_DEPTHS:
            colors = _parse_palette_colors(prefix, header_bytes, entry_count or 1 << bits_per_pixel)
            return cls(width, abs(height), is_top_down, bits_per_pixel, (), create_palette(colors, b"", spec))
        if bits_per_pixel not in _DEFAULT_MASKS:
            raise TemplateError(f"it has {bits_per_pixel} bits per pixel; expected 1, 4, 8, 16, 24 or 32")
        channel_masks = _DEFAULT_MASKS[bits_per_pixel] if compression == _NO_COMPRESSION else tuple(masks)
        channel_masks = _select_channel_masks(channel_masks, header_bytes, bits_per_pixel, spec)
        return cls(width, abs(height), is_top_down, bits_per_pixel, channel_masks, None)

    @property
    def row_bytes(self) -> int:
        """The size of a row, including its padding."""
        word_count = -(-self.width * self.bits_per_pixel // _ROW_ALIGNMENT_BITS)  # Rounded up.
        return word_count * _ROW_ALIGNMENT_BITS // 8

    @property
    def row_order(self) -> slice:
        """The slice that converts between the stored order of the rows and top-down order."""
        return slice(None, None, 1 if self.is_top_down else -1)

    @property
    def has_gray_levels(self) -> bool:
        """Whether the palette maps each of 256 indices to the gray level of the same value."""
        if self.palette is None or self.bits_per_pixel != 8:
            return False
        return np.array_equal(self.palette, np.arange(MAX_ENTRY_COUNT)[:, None])

    @property
    def stores_any_value(self) -> bool:
        """Whether every decoded sample value has a representation."""
        if self.palette is not None:
            return self.has_gray_levels
        return all(mask.bit_count() == 8 for mask in self.channel_masks)

    def create_sample_mask(self) -> np.ndarray:
        """Return the bytes of a row in which exactly the bits of the samples are set."""
        if self.palette is not None:
            row_mask = create_row_mask(self.width, self.bits_per_pixel)
        else:
            white_pixels = np.full((1, self.width, len(self.channel_masks)), 0xFF, np.uint8)
            (row_mask,) = self.pack_pixels(white_pixels)
        return np.pad(row_mask, (0, self.row_bytes - len(row_mask)))

    def pack_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Pack uint8 `pixels` of shape (row_count, width, len(channel_masks)) into rows of bytes without padding."""
        words = np.zeros(pixels.shape[:2], "<u4")
        for channel_index, mask in enumerate(self.channel_masks):
            bit_count = mask.bit_count()
            samples = pixels[..., channel_index] >> (8 - bit_count)
            words |= samples.astype(np.uint32) << (mask.bit_length() - bit_count)
        word_bytes = words[..., None].view(np.uint8)
        return word_bytes[..., : self.bits_per_pixel // 8].reshape(len(pixels), -1)


def _parse_palette_colors(prefix: bytes, header_bytes: int, entry_count: int) -> np.ndarray:
    """Return the RGB colors of the at most `entry_count` entries that `prefix` contains, with shape (count, 3)."""
    entry_bytes = 3 if header_bytes == CORE_HEADER_BYTES else 4
    offset = FILE_HEADER_BYTES + header_bytes
    data = prefix[offset : offset + entry_count * entry_bytes]
    entries = np.frombuffer(data, np.uint8, len(data) // entry_bytes * entry_bytes).reshape(-1, entry_bytes)
    return entries[:, 2::-1]


def _select_channel_masks(
    masks: tuple[int, ...], header_bytes: int, bits_per_pixel: int, spec: StackSpec
) -> tuple[int, ...]:
    """Return one of the declared `masks` for each decoded channel, after validating them."""
    if header_bytes < _MIN_ALPHA_HEADER_BYTES:
        masks = masks[:3]
    if not any(masks):
        masks = _BGRA_MASKS
    masks = masks[: 3 + spec.has_alpha]
    if spec.dtype != np.uint8 or spec.channel_count != 3 or len(masks) != 3 + spec.has_alpha:
        frame_description = FrameStack.from_spec(spec).describe_frame()
        raise TemplateError(f"its frame is {frame_description}; expected {len(masks)} channels of uint8")
    for mask in masks:
        if not 1 <= mask.bit_count() <= 8 or mask.bit_length() > bits_per_pixel:
            raise TemplateError(f"a channel mask is {mask:#x}; expected 1 to 8 of the lowest {bits_per_pixel} bits")
    return masks
