"""The inverse of the TIFF reader: from decoded frames to the samples that a page stores."""

from typing import NamedTuple

import numpy as np

from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.exif import IDENTITY_ORIENTATION, MAX_ORIENTATION
from imgcompress.io.orientation import compute_stored_spec, restore_orientation
from imgcompress.io.pixels import get_full_scale
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed, serialize_varint
from imgcompress.templates import bit_packing
from imgcompress.templates.palette import MAX_ENTRY_COUNT, InversePalette, create_palette
from imgcompress.utils.parallel import split_into_blocks

_PALETTE_ENTRY_BYTES = 3
_MAX_UINT8 = 255


class SampleMapping(NamedTuple):
    """The conversions that the reader has applied to the stored samples."""

    orientation: int = IDENTITY_ORIENTATION
    palette: bytes = b""  # RGB entries. If it is not empty, the remaining fields are unused.
    inversion_max_value: int = 0  # If not 0, the reader has subtracted the color samples from this value.
    scaled_max_value: int = 0  # If not 0, the reader has scaled this stored value to 255.
    alpha_index: int = 0  # If not 0, the reader has separated the sample with this index as alpha.

    def compute_stored_shape(self, spec: StackSpec) -> tuple[int, int, int]:
        """Return the height, the width and the channel count of the stored samples of one frame."""
        stored_spec = compute_stored_spec(spec, self.orientation)
        return stored_spec.height, stored_spec.width, 1 if self.palette else spec.channel_count + spec.has_alpha

    def convert_to_stored_samples(self, stack: FrameStack) -> np.ndarray:
        """Return the stored samples of `stack`, with the shape (frame_count, height, width, channel_count)."""
        stack = restore_orientation(stack, self.orientation)
        if self.palette:
            return self._find_palette_indices(stack)[None, ..., None]
        samples = self.inversion_max_value - stack.data if self.inversion_max_value else stack.data
        if stack.alpha is not None:
            samples = np.insert(samples, self.alpha_index or stack.channel_count, stack.alpha, axis=-1)
        if not self.scaled_max_value:
            return samples
        lookup_table = np.rint(np.arange(_MAX_UINT8 + 1) * (self.scaled_max_value / _MAX_UINT8))
        return lookup_table.astype(np.uint8)[samples]

    def _find_palette_indices(self, stack: FrameStack) -> np.ndarray:
        """Return the index of the first palette entry that equals each pixel of a single frame."""
        colors = np.frombuffer(self.palette, np.uint8).reshape(-1, _PALETTE_ENTRY_BYTES)
        _, first_indices = np.unique(colors, axis=0, return_index=True)
        if stack.channel_count == 1:
            first_indices = first_indices[np.ptp(colors[first_indices], axis=1) == 0]
        is_used = np.isin(np.arange(MAX_ENTRY_COUNT), first_indices)
        palette = create_palette(colors, b"", stack.spec)
        return InversePalette(palette, is_used, ambiguous_indices=np.empty(0, np.uint8)).compute_indices(stack)

    def serialize(self) -> bytes:
        """Return the fields in their order of declaration (part of the format)."""
        orientation, palette, *values = self
        fields = [serialize_varint(orientation), serialize_length_prefixed(palette), *map(serialize_varint, values)]
        return b"".join(fields)

    @classmethod
    def parse(cls, reader: BinaryReader, spec: StackSpec) -> "SampleMapping":
        """Invert `serialize`, and validate the fields for frames with `spec`."""
        orientation = reader.read_varint("orientation", IDENTITY_ORIENTATION, MAX_ORIENTATION)
        palette_bytes = reader.read_varint("palette_bytes", 0, MAX_ENTRY_COUNT * _PALETTE_ENTRY_BYTES)
        return cls(
            orientation,
            palette=bytes(reader.read_bytes("palette", palette_bytes)),
            inversion_max_value=reader.read_varint("inversion_max_value", 0, get_full_scale(spec.dtype)),
            scaled_max_value=reader.read_varint("scaled_max_value", 0, _MAX_UINT8 if spec.dtype == np.uint8 else 0),
            alpha_index=reader.read_varint("alpha_index", 0, spec.channel_count),
        )


def serialize_rows(samples: np.ndarray, bit_depth: int, byte_order: str) -> np.ndarray:
    """Convert `samples` of shape (height, width, channel_count) to contiguous bytes of shape (height, row_bytes).

    Samples that are narrower than their dtype are packed from the most significant bit, regardless of `byte_order`.
    """
    height = len(samples)
    dtype_bit_depth = 8 * samples.itemsize
    if bit_depth == dtype_bit_depth:
        stored_dtype = np.dtype(byte_order + samples.dtype.str[1:])
        return np.ascontiguousarray(samples, stored_dtype).reshape(height, -1).view(np.uint8)
    if samples.dtype == np.uint8 and dtype_bit_depth % bit_depth == 0:
        return bit_packing.pack_rows(samples.reshape(height, -1), bit_depth)
    packed_blocks = []
    for row_slice in split_into_blocks(height, samples[0].size):
        rows = serialize_rows(samples[row_slice], dtype_bit_depth, ">")
        bits = np.unpackbits(rows).reshape(len(rows), -1, dtype_bit_depth)
        row_bits = bits[..., -bit_depth:].reshape(len(rows), -1)
        packed_blocks.append(np.packbits(row_bits, axis=1))
    return np.concatenate(packed_blocks)
