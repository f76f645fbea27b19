"""The tokens of residual codes, their coding contexts, and the frequency tables of these contexts.

The raster and wavefront streams share this module, which is part of the format. The *fraction* of a prediction is its
difference from the nearest integer. A *residual code* is the zigzag code of a residual.
"""

import numpy as np

from imgcompress.codecs.entropy.bit_fields import MAX_FIELD_BITS
from imgcompress.codecs.predictive.kernels.constants import (
    DIRECT_TOKEN_COUNT,
    FRACTION_BIN_BITS,
    SLOT_BITS,
    TOKEN_COUNT,
)
from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_integer_rows, serialize_varint

MAX_CONTEXT_RESOLUTION = 2
FRACTION_BIN_COUNT = 1 << FRACTION_BIN_BITS

_MAX_SQRT_COUNT = (1 << 16) - 1
# Octave 6 is a residual scale of one level. The fraction is informative only at small scales.
_FIRST_COARSE_FRACTION_OCTAVE = 5
_FIRST_FRACTIONLESS_OCTAVE = 7
_LAST_UNSHIFTED_OCTAVE = 7

_OCTAVE_STARTS = DIRECT_TOKEN_COUNT - 2 + (2 << np.arange(TOKEN_COUNT - DIRECT_TOKEN_COUNT))
# The smallest residual code of each token, and the number of raw bits that select a code within the token.
FIRST_CODE = np.concatenate([np.arange(DIRECT_TOKEN_COUNT), _OCTAVE_STARTS])
_EXTRA_BITS = np.array([0] * DIRECT_TOKEN_COUNT + [*range(1, TOKEN_COUNT - DIRECT_TOKEN_COUNT), MAX_FIELD_BITS])
_BOUNDED_TOKEN_BY_CODE = np.arange(TOKEN_COUNT - 1).repeat(np.diff(FIRST_CODE))
TOKEN_BY_CODE = np.append(_BOUNDED_TOKEN_BY_CODE, TOKEN_COUNT - 1).astype(np.uint8)


class ContextMap:
    """A mapping from the residual scale and the fraction of a prediction to a context.

    Parameters
    ----------
    resolution : int
        Each octave of the residual scale is divided into ``2 ** resolution`` classes.
    octave_count : int
        The number of octaves.

    Attributes
    ----------
    contexts : ndarray of shape (class_count, FRACTION_BIN_COUNT)
        The context of each class and fraction bin.
    shifts : ndarray of shape (context_count,)
        The number of low bits of a residual code that are stored as raw bits.
    """

    def __init__(self, resolution: int, octave_count: int) -> None:
        self.resolution = resolution
        octaves = np.arange(octave_count << resolution) >> resolution
        contexts_per_class = np.select(
            [octaves < _FIRST_COARSE_FRACTION_OCTAVE, octaves < _FIRST_FRACTIONLESS_OCTAVE], [FRACTION_BIN_COUNT, 2], 1
        )
        contexts_per_class = np.minimum(contexts_per_class, 2 << resolution)
        first_contexts = contexts_per_class.cumsum() - contexts_per_class
        contexts_in_class = np.arange(FRACTION_BIN_COUNT) * contexts_per_class[:, None] // FRACTION_BIN_COUNT
        self.contexts = first_contexts[:, None] + contexts_in_class
        self.shifts = np.maximum(octaves - _LAST_UNSHIFTED_OCTAVE, 0).repeat(contexts_per_class)
        self.context_count = len(self.shifts)


def compute_raw_bit_widths(shifts: np.ndarray) -> np.ndarray:
    """Return the number of raw bits that follow a token, as contexts × tokens, from the shift of each context."""
    return np.minimum(_EXTRA_BITS + shifts[:, None], MAX_FIELD_BITS)


def compute_frequencies(sqrt_counts: np.ndarray) -> np.ndarray:
    """Return contexts × tokens frequencies, from integers proportional to the square roots of the counts."""
    frequency_sum = 1 << SLOT_BITS
    counts = np.square(sqrt_counts, dtype=np.int64)
    frequencies = counts * (frequency_sum - TOKEN_COUNT) // counts.sum(axis=1, keepdims=True)
    frequencies = np.maximum(frequencies, sqrt_counts > 0)
    remainders = frequency_sum - frequencies.sum(axis=1)
    most_frequent_tokens = frequencies.argmax(axis=1)
    frequencies[np.arange(len(frequencies)), most_frequent_tokens] += remainders
    return frequencies


def serialize_tables(used_contexts: np.ndarray, sqrt_counts: np.ndarray) -> bytes:
    """Serialize the ascending contexts that have a frequency table, and their input of `compute_frequencies`."""
    context_deltas = np.diff(used_contexts, prepend=0).tolist()
    context_data = b"".join(map(serialize_varint, [len(used_contexts), *context_deltas]))
    return context_data + serialize_integer_rows(sqrt_counts)


def parse_tables(reader: BinaryReader, context_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Parse the output of `serialize_tables`, and return the used contexts and their frequencies."""
    used_contexts = _parse_used_contexts(reader, context_count)
    return used_contexts, compute_frequencies(_parse_sqrt_counts(reader, len(used_contexts)))


def _parse_used_contexts(reader: BinaryReader, context_count: int) -> np.ndarray:
    """Parse the ascending list of the contexts that have a frequency table."""
    table_count = reader.read_varint("table_count", 1, context_count)
    context_deltas = [reader.read_varint("context_delta", 0, context_count) for _ in range(table_count)]
    used_contexts = np.cumsum(context_deltas)
    if used_contexts[-1] >= context_count:
        raise DamagedFileError(f"the last context index is {used_contexts[-1]}; expected less than {context_count}")
    return used_contexts


def _parse_sqrt_counts(reader: BinaryReader, table_count: int) -> np.ndarray:
    """Parse the input of `compute_frequencies`."""
    sqrt_counts = reader.read_integer_rows("sqrt_counts", table_count, TOKEN_COUNT)
    if sqrt_counts.min() < 0 or sqrt_counts.max() > _MAX_SQRT_COUNT:
        raise DamagedFileError(
            f"sqrt_counts range from {sqrt_counts.min()} to {sqrt_counts.max()}; expected 0 to {_MAX_SQRT_COUNT}"
        )
    is_nonempty = sqrt_counts.any(axis=1)
    if not is_nonempty.all():
        raise DamagedFileError(f"row {is_nonempty.argmin()} of sqrt_counts is all zeros; expected a positive count")
    return sqrt_counts
