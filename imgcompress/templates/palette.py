"""Recovery of palette indices from decoded colors."""

from typing import NamedTuple

import numpy as np

from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed
from imgcompress.templates.base import TemplateError
from imgcompress.utils.parallel import map_parallel, split_into_blocks

MAX_ENTRY_COUNT = 256
_OPAQUE_ALPHA = 255


def create_palette(colors: np.ndarray, alpha: bytes, spec: StackSpec) -> np.ndarray:
    """Return the decoded pixel of every index, as an array of shape (256, channel_count + has_alpha).

    `colors` has the shape (entry_count, 3). Entries beyond `colors` are black, and entries beyond `alpha` are opaque.
    """
    if spec.dtype != np.uint8 or spec.channel_count not in (1, 3):
        raise TemplateError(
            f"its palette image has {spec.channel_count} channels of {spec.dtype}; expected 1 or 3 channels of uint8"
        )
    palette = np.zeros((MAX_ENTRY_COUNT, spec.channel_count + spec.has_alpha), np.uint8)
    palette[: len(colors), : spec.channel_count] = colors[:MAX_ENTRY_COUNT, : spec.channel_count]
    if spec.has_alpha:
        padded_alpha = alpha.ljust(MAX_ENTRY_COUNT, bytes([_OPAQUE_ALPHA]))
        palette[:, -1] = np.frombuffer(padded_alpha, np.uint8, MAX_ENTRY_COUNT)
    return palette


class InversePalette(NamedTuple):
    """The mapping from the decoded pixels of one image to its indices.

    A pixel is *ambiguous* if the image uses several entries with its color. The index of such a pixel is stored.
    """

    palette: np.ndarray  # The result of `create_palette`.
    is_used: np.ndarray  # Shape (256,).
    ambiguous_indices: np.ndarray  # In row-major order of the pixels.

    @classmethod
    def from_indices(cls, palette: np.ndarray, indices: np.ndarray) -> "InversePalette":
        """Create the mapping for an image with the uint8 `indices` of shape (height, width)."""
        is_used = np.zeros(MAX_ENTRY_COUNT, bool)
        is_used[indices] = True
        is_ambiguous = _find_ambiguous_entries(palette, is_used)
        return cls(palette, is_used, indices[is_ambiguous[indices]])

    def serialize(self) -> bytes:
        """Return `is_used` and `ambiguous_indices` (part of the format). The file itself contains `palette`."""
        return np.packbits(self.is_used).tobytes() + serialize_length_prefixed(self.ambiguous_indices.tobytes())

    @classmethod
    def parse(cls, reader: BinaryReader, palette: np.ndarray) -> "InversePalette":
        """Invert `serialize`."""
        packed_flags = np.frombuffer(reader.read_bytes("used_entries", MAX_ENTRY_COUNT // 8), np.uint8)
        ambiguous_indices = np.frombuffer(reader.read_length_prefixed("ambiguous_indices"), np.uint8)
        return cls(palette, np.unpackbits(packed_flags).view(bool), ambiguous_indices)

    def compute_indices(self, stack: FrameStack) -> np.ndarray:
        """Return the uint8 indices of the single frame of `stack`, with shape (height, width)."""
        (pixels,) = stack.interleave_alpha()
        entry_keys = _compute_color_keys(self.palette)
        used_indices = np.flatnonzero(self.is_used).astype(np.uint8)
        sorted_indices = used_indices[np.argsort(entry_keys[used_indices])]
        sorted_keys = entry_keys[sorted_indices]

        def look_up_indices(row_slice: slice) -> np.ndarray:
            keys = _compute_color_keys(pixels[row_slice])
            block_indices = sorted_indices.take(np.searchsorted(sorted_keys, keys), mode="clip")
            unknown_count = np.count_nonzero(entry_keys[block_indices] != keys)
            if unknown_count:
                raise TemplateError(f"{unknown_count:,} of its pixels match no used palette entry; expected 0")
            return block_indices

        height, width, _ = pixels.shape
        index_blocks = map_parallel(look_up_indices, split_into_blocks(height, width))
        indices = np.concatenate(index_blocks)
        self._restore_ambiguous_indices(indices)
        return indices

    def _restore_ambiguous_indices(self, indices: np.ndarray) -> None:
        is_ambiguous_pixel = _find_ambiguous_entries(self.palette, self.is_used)[indices]
        ambiguous_count = np.count_nonzero(is_ambiguous_pixel)
        if ambiguous_count != len(self.ambiguous_indices):
            raise TemplateError(
                f"ambiguous_indices has {len(self.ambiguous_indices):,} values; expected {ambiguous_count:,}"
            )
        indices[is_ambiguous_pixel] = self.ambiguous_indices


def _compute_color_keys(pixels: np.ndarray) -> np.ndarray:
    """Combine the 1 to 4 uint8 channels on the last axis of `pixels` into one uint32."""
    keys = np.zeros(pixels.shape[:-1], np.uint32)
    for channel_index in range(pixels.shape[-1]):
        keys <<= 8
        keys |= pixels[..., channel_index]
    return keys


def _find_ambiguous_entries(palette: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Return, for each entry, whether several used entries have its color."""
    keys = _compute_color_keys(palette)
    is_equal_color = keys[:, None] == keys[is_used]
    return is_equal_color.sum(axis=1) > 1
