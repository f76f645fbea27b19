"""The constants and argument types of the kernels.

numba freezes constants into the machine code, and only the sources of this package invalidate the cache. A kernel must
therefore not use a constant from another package.
"""

from typing import NamedTuple

import numpy as np

# These constants are part of the format.
LEVEL_BITS = 31
MARGIN_WIDTH = 2  # The padding columns on each side of a row, and the largest offset along the rows or the columns.
PREDICTION_FRACTION_BITS = 16
SCALE_FRACTION_BITS = 20
FRACTION_BIN_BITS = 3
MIN_SCALE_EXPONENT = SCALE_FRACTION_BITS - 2  # The smallest distinct residual scale is 1/64 of a level.
SCALE_OCTAVE_COUNT = 33  # The last one also contains all larger scales.
SCALE_CLASS_BITS = 2
TOKEN_COUNT = 38
DIRECT_TOKEN_COUNT = 22  # The first code of these tokens is the token, shifted left.
SLOT_BITS = 15  # The frequencies of a table sum to 2 ** SLOT_BITS.
WORD_BITS = 32
MIN_STATE = 1 << 31  # The rANS state is from MIN_STATE to 2⁶³ - 1.

# A *bin* is a scale class and a fraction bin. Every positive int64 scale has a bin, and FLAT_BIN follows the last one.
FLAT_BIN = (63 - MIN_SCALE_EXPONENT) << (SCALE_CLASS_BITS + FRACTION_BIN_BITS)
LOOKUP_BITS = 9  # The decoder looks up this many high bits of a slot, so that its tables fit in the CPU cache.
SERIAL_NEIGHBOR_COUNT = 2  # The two left neighbors, which depend on the samples that were just decoded.
NEIGHBOR_GROUP_SIZE = 4  # The number of neighbors that one vectorized loop sums.
VECTOR_LENGTH = 8  # Vectorized loops process a multiple of this many samples, to avoid a scalar remainder.
RUN_LENGTH = VECTOR_LENGTH  # The encoder fits its models to runs of this many samples, in rows at least as long.

# The columns of a table of entries. An *entry* is one token of one frequency table.
START_COLUMN = 0  # The sum of the preceding frequencies.
FREQUENCY_COLUMN = 1
FIRST_CODE_COLUMN = 2
BIT_WIDTH_COLUMN = 3
ENTRY_COLUMN_COUNT = 4


class BlockLayout(NamedTuple):
    """The layout of a *padded buffer*, which has one int32 for each sample of a block.

    The buffer consists of a row of zeros, the rows of all planes, and VECTOR_LENGTH unused elements. Each row has a
    margin on both sides. A *row index* counts the rows of all planes.
    """

    row_count: int
    height: int
    width: int
    stride: int


class LinearModel(NamedTuple):
    """A weighted sum of neighbors, with separate weights for each zone."""

    offsets: np.ndarray  # int64, neighbors × 3. The serial neighbors, then a multiple of NEIGHBOR_GROUP_SIZE others.
    weights: np.ndarray  # int32, zones × neighbors.
    biases: np.ndarray  # int64, one per zone.


class BlockModel(NamedTuple):
    """The fixed-point models of a block."""

    max_level: int
    uses_flat_rule: bool
    zone_indices: np.ndarray  # int64, one per row.
    level_model: LinearModel  # The prediction, from levels.
    scale_model: LinearModel  # The residual scale, from magnitudes.
    slope_model: LinearModel  # The term of the residual scale that is computed from levels.


class DecodingTables(NamedTuple):
    """The frequency tables of a block, indexed for decoding."""

    lookup_start_by_bin: np.ndarray  # uint32. The index of the table, shifted left by LOOKUP_BITS.
    shift_by_bin: np.ndarray  # uint8.
    first_token_by_lookup: np.ndarray  # uint8. The first token whose slots can have the looked-up high bits.
    entries: np.ndarray  # uint32, entries × ENTRY_COLUMN_COUNT, flattened.
    flat_zero_frequency: int  # The frequency of token 0 in the table of FLAT_BIN, if that token has no raw bits.


class TokenTables(NamedTuple):
    """The mapping from a bin and a residual code to a symbol. A *symbol* is one token of one context."""

    first_symbol_by_bin: np.ndarray  # uint16.
    shift_by_bin: np.ndarray  # uint8.
    token_by_code: np.ndarray  # uint8. The last element also applies to all larger codes.
    entries: np.ndarray  # uint32, symbols × ENTRY_COLUMN_COUNT, flattened. Only the codes and bit widths are set.
