"""The location and the encoding of uncompressed samples in a file. The reader and the template share them."""

import math
from typing import NamedTuple

import numpy as np

from imgcompress.image.scaling import IDENTITY_SCALING, SampleScaling
from imgcompress.image.stack import StackSpec


class SampleEncoding(NamedTuple):
    """The representation of the samples of a stack in a file."""

    is_big_endian: bool = False
    is_sign_flipped: bool = False  # FITS stores unsigned integers as signed ones, and int8 as uint8, with an offset.
    is_planar: bool = False  # Each frame consists of one plane per channel.
    unused_bit_count: int = 0  # The number of most significant bits of an integer that are not part of the sample.

    def decode_samples(self, words: np.ndarray) -> np.ndarray:
        """Convert `words`, which has the bytes of the file and a native dtype, to samples in place."""
        if not self._get_stored_dtype(words.dtype).isnative:
            words.byteswap(inplace=True)
        if self.is_sign_flipped:
            _flip_sign_bits(words)
        if self.unused_bit_count:
            words <<= self.unused_bit_count
            words >>= self.unused_bit_count
        return words

    def encode_samples(self, samples: np.ndarray) -> bytes:
        """Invert `decode_samples`. The unused bits become 0."""
        words = np.array(samples, order="C")
        if self.unused_bit_count:
            unsigned_words = words.view(f"u{words.itemsize}")
            unsigned_words &= np.iinfo(unsigned_words.dtype).max >> self.unused_bit_count
        if self.is_sign_flipped:
            _flip_sign_bits(words)
        return words.astype(self._get_stored_dtype(words.dtype), copy=False).tobytes()

    def _get_stored_dtype(self, dtype: np.dtype) -> np.dtype:
        return dtype.newbyteorder(">" if self.is_big_endian else "<")


class RawArray(NamedTuple):
    """Consecutive frames that a file stores uncompressed."""

    offset: int
    spec: StackSpec
    encoding: SampleEncoding
    scaling: SampleScaling = IDENTITY_SCALING
    header_offset: int = 0  # The start of the FITS header that describes the array.

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.spec.shape[1:]) * self.spec.dtype.itemsize


def _flip_sign_bits(words: np.ndarray) -> None:
    unsigned_words = words.view(f"u{words.itemsize}")
    unsigned_words ^= 1 << (8 * words.itemsize - 1)
