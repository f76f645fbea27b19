"""Conversion between quantized values and the tokens and raw bits that the entropy coder stores.

There are two quantizers. Quantizer 0 has the magnitudes 0, 2, 4, ..., and quantizer 1 has 0, 1, 3, 5, ... In both, a
magnitude has the index ``(magnitude + 1) // 2``. The token of a small index is the index itself. The token of a larger
index encodes its octave and its parity, which is all that the trellis and the context model require, and raw bits
encode the remainder. A *code* is ``TOKEN_COUNT * quantizer + token``.
"""

import numpy as np

from imgcompress.exceptions import DamagedFileError

_DIRECT_TOKEN_COUNT = 16
_OCTAVE_COUNT = 11
_FIRST_OCTAVE_BITS = 3
_ESCAPE_BITS = 34  # The last octave has no upper limit.
_OCTAVE_STARTS = _DIRECT_TOKEN_COUNT << np.arange(_OCTAVE_COUNT)
_OCTAVE_BITS = [*range(_FIRST_OCTAVE_BITS, _FIRST_OCTAVE_BITS + _OCTAVE_COUNT - 1), _ESCAPE_BITS]

TOKEN_COUNT = _DIRECT_TOKEN_COUNT + 2 * _OCTAVE_COUNT
# The smallest index of each token, and the number of raw bits that select an index within the token.
FIRST_INDEX = np.concatenate([np.arange(_DIRECT_TOKEN_COUNT), (_OCTAVE_STARTS[:, None] + [0, 1]).ravel()])
EXTRA_BITS = np.array([0] * _DIRECT_TOKEN_COUNT + [*np.repeat(_OCTAVE_BITS, 2)], np.uint8)


def _build_log_magnitude_table() -> np.ndarray:
    """Return floor(8·log2(1 + magnitude)) as quantizers × tokens. An octave is represented by its midpoint."""
    midpoints = []
    for first_index in FIRST_INDEX.tolist():
        midpoint = first_index if first_index < _DIRECT_TOKEN_COUNT else first_index // 2 * 3
        midpoints.append(midpoint)
    rows = []
    for quantizer in (0, 1):
        magnitudes = [max(2 * index - quantizer, 0) for index in midpoints]
        log_magnitudes = [((1 + magnitude) ** 8).bit_length() - 1 for magnitude in magnitudes]
        rows.append(log_magnitudes)
    return np.array(rows, np.int16)


LOG_MAGNITUDE = _build_log_magnitude_table()
_MIN_MAGNITUDE_BY_CODE = np.array([2 * FIRST_INDEX, 2 * FIRST_INDEX - 1], np.int32)


class BitReader:
    """A sequential reader of an array that has one bit per element."""

    def __init__(self, bits: np.ndarray) -> None:
        self.remaining_bits = bits

    def read_bits(self, bit_count: int) -> np.ndarray:
        """Read the next `bit_count` bits."""
        if bit_count > len(self.remaining_bits):
            raise DamagedFileError(
                f"rANS stream has {len(self.remaining_bits)} raw bits left; expected at least {bit_count}"
            )
        bits = self.remaining_bits[:bit_count]
        self.remaining_bits = self.remaining_bits[bit_count:]
        return bits

    def read_integers(self, bit_widths: np.ndarray) -> np.ndarray:
        """Read the int64 values that `encode_bit_planes` encoded with `bit_widths`."""
        bit_mask = _build_bit_mask(bit_widths)
        bits = np.zeros((len(bit_widths), 64), np.uint8)
        bit_count = int(np.count_nonzero(bit_mask))
        bits.T[: len(bit_mask)][bit_mask] = self.read_bits(bit_count)
        return np.packbits(bits, bitorder="little").view("<i8")


def encode_bit_planes(values: np.ndarray, bit_widths: np.ndarray) -> np.ndarray:
    """Return bit 0 of all `values`, then bit 1, and so on, omitting the bits beyond the width of each value."""
    bit_mask = _build_bit_mask(bit_widths)
    value_bytes = values.astype("<i8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(value_bytes, axis=1, count=len(bit_mask), bitorder="little").T[bit_mask]


def _build_bit_mask(bit_widths: np.ndarray) -> np.ndarray:
    """Return a mask of shape bits × values that is true for the bits within the width of each value."""
    return np.arange(bit_widths.max(initial=0))[:, None] < bit_widths


def tokenize_magnitudes(magnitudes: np.ndarray) -> np.ndarray:
    """Return the uint8 token of each element of the 1-D array `magnitudes`."""
    indices = (magnitudes + 1) >> 1
    tokens = indices.astype(np.uint8)
    large_positions = np.flatnonzero(indices >= _DIRECT_TOKEN_COUNT)
    octaves = np.searchsorted(_OCTAVE_STARTS, indices[large_positions], side="right") - 1
    tokens[large_positions] = _DIRECT_TOKEN_COUNT + 2 * octaves + (indices[large_positions] & 1)
    return tokens


def encode_raw_bits(values: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the raw bits of nonzero `values`, one per element: all signs, then the offsets within the octaves."""
    large_positions = np.flatnonzero(tokens >= _DIRECT_TOKEN_COUNT)
    large_tokens = tokens[large_positions]
    offsets = (np.abs(values[large_positions], dtype=np.int64) + 1) >> 1
    offsets -= FIRST_INDEX[large_tokens]
    offsets >>= 1  # The token encodes the parity.
    return np.concatenate([values < 0, encode_bit_planes(offsets, EXTRA_BITS[large_tokens])])


def decode_values(codes: np.ndarray, bit_reader: BitReader) -> np.ndarray:
    """Reconstruct nonzero signed values from their `codes` and the raw bits in `bit_reader`."""
    sign_bits = bit_reader.read_bits(len(codes))
    signs = 1 - 2 * sign_bits.view(np.int8)
    magnitudes = _MIN_MAGNITUDE_BY_CODE.take(codes)
    large_positions = np.flatnonzero(magnitudes >= 2 * _DIRECT_TOKEN_COUNT - 1)
    if len(large_positions):
        # Consecutive magnitudes of one quantizer and parity differ by 4.
        bit_widths = EXTRA_BITS[codes[large_positions] % TOKEN_COUNT]
        offsets = bit_reader.read_integers(bit_widths)
        offsets *= 4
        max_magnitude = int(offsets.max() + _MIN_MAGNITUDE_BY_CODE.max())
        magnitudes = magnitudes.astype(np.min_scalar_type(-max_magnitude - 1))
        magnitudes[large_positions] += offsets
    return magnitudes * signs
