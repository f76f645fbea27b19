"""Conversion of a stored predictor and its frequency tables to the arguments of the kernels.

Everything in this module is part of the format. It establishes the ranges on which the kernels rely: no neighbor is
outside the padded buffer, no sum overflows int64, and the entries of each table cover all slots.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.predictive.contexts import FIRST_CODE, ContextMap, compute_raw_bit_widths
from imgcompress.codecs.predictive.kernels.constants import (
    BIT_WIDTH_COLUMN,
    ENTRY_COLUMN_COUNT,
    FIRST_CODE_COLUMN,
    FLAT_BIN,
    FREQUENCY_COLUMN,
    MARGIN_WIDTH,
    NEIGHBOR_GROUP_SIZE,
    PREDICTION_FRACTION_BITS,
    SCALE_CLASS_BITS,
    SCALE_FRACTION_BITS,
    SCALE_OCTAVE_COUNT,
    START_COLUMN,
    TOKEN_COUNT,
    VECTOR_LENGTH,
    BlockLayout,
    BlockModel,
    LinearModel,
)
from imgcompress.codecs.predictive.predictor import (
    BIAS_BITS,
    SCALE_WEIGHT_BITS,
    NeighborRules,
    Offset,
    Predictor,
    check_magnitudes,
)

SERIAL_OFFSETS: list[Offset] = [(0, 0, -1), (0, 0, -2)]
MAX_BIAS = 1 << 40
SLOPE_NEIGHBOR_BITS = 2  # The slope applies to the mean of 2 ** SLOPE_NEIGHBOR_BITS levels.

_MAX_KERNEL_WEIGHT_BITS = 24
_PADDING_OFFSET: Offset = (0, -1, 0)


class BinContexts(NamedTuple):
    """The contexts of a block. The last one is that of flat neighborhoods."""

    context_by_bin: np.ndarray
    shifts: np.ndarray  # One per context.


def is_causal_offset(offset: Offset) -> bool:
    """Return whether the neighbor at `offset` precedes the sample in raster order."""
    planes_back, rows_down, columns_right = offset
    return planes_back > 0 or (rows_down, columns_right) < (0, 0)


def list_scale_offsets(plane_count: int, period: int) -> list[Offset]:
    """Return the neighbors whose magnitudes predict the residual scale of a sample."""
    offsets = [*SERIAL_OFFSETS, (0, -1, 0), (0, -1, -1), (0, -1, 1), (0, -2, 0), (0, -1, -2), (0, -1, 2)]
    if plane_count == 1:
        return [*offsets, (0, -2, -1), (0, -2, 1)]
    return [*offsets, (1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 0, -1), (1, -1, 0), (max(period, 2), 0, 0)]


def list_slope_offsets(plane_count: int, period: int) -> list[Offset]:
    """Return the neighbors whose mean level contributes to the residual scale, because noise grows with the signal."""
    last_offset = (period, 0, 0) if plane_count > period else (0, -1, 0)
    return [(0, -1, -1), (0, -1, 0), (0, -1, 1), last_offset]


NEIGHBOR_RULES = NeighborRules(is_causal_offset, list_scale_offsets, max_period=128)


def compute_max_weight(precision_bits: int) -> int:
    """Return the largest magnitude of a stored weight that has `precision_bits` fractional bits."""
    return 1 << (_MAX_KERNEL_WEIGHT_BITS - PREDICTION_FRACTION_BITS + precision_bits)


def compute_max_slope(max_level: int) -> int:
    """Return the largest magnitude of a stored scale slope."""
    return 1 << (_MAX_KERNEL_WEIGHT_BITS - SCALE_FRACTION_BITS + SLOPE_NEIGHBOR_BITS + max_level.bit_length())


def create_layout(shape: Sequence[int]) -> BlockLayout:
    """Return the layout of a block whose `shape` is (planes, height, width)."""
    plane_count, height, width = map(int, shape)
    return BlockLayout(plane_count * height, height, width, stride=width + 2 * MARGIN_WIDTH)


def create_padded_buffer(layout: BlockLayout) -> np.ndarray:
    """Return a padded buffer in which only the row of zeros is initialized."""
    buffer = np.empty((1 + layout.row_count) * layout.stride + VECTOR_LENGTH, np.int32)
    buffer[: layout.stride] = 0
    return buffer


def view_padded_rows(buffer: np.ndarray, layout: BlockLayout) -> np.ndarray:
    """Return the rows of a padded buffer with their margins, without the row of zeros."""
    return buffer[layout.stride : -VECTOR_LENGTH].reshape(layout.row_count, layout.stride)


def view_samples(buffer: np.ndarray, layout: BlockLayout) -> np.ndarray:
    """Return the samples of a padded buffer, as planes × height × width."""
    return view_padded_rows(buffer, layout).reshape(-1, layout.height, layout.stride)[..., MARGIN_WIDTH:-MARGIN_WIDTH]


def create_row_sums(layout: BlockLayout) -> np.ndarray:
    """Return the work array for the weighted sums of one row."""
    return np.empty(-(-layout.width // VECTOR_LENGTH) * VECTOR_LENGTH, np.int64)


def build_block_model(predictor: Predictor, layout: BlockLayout) -> BlockModel:
    """Convert `predictor` to the fixed-point units of the kernels. Raise DamagedFileError if a sum could overflow."""
    check_magnitudes("weights", predictor.weights, compute_max_weight(predictor.precision_bits))
    check_magnitudes("biases", predictor.biases, MAX_BIAS)
    check_magnitudes("scale_biases", predictor.scale_biases, MAX_BIAS)
    check_magnitudes("scale_slopes", predictor.scale_slopes, compute_max_slope(predictor.max_level))
    plane_count = layout.row_count // layout.height
    period = predictor.partition.period
    slope_offsets = list_slope_offsets(plane_count, period)
    slopes = (predictor.scale_slopes << (SCALE_FRACTION_BITS - SLOPE_NEIGHBOR_BITS)) >> predictor.max_level.bit_length()
    return BlockModel(
        max_level=predictor.max_level,
        uses_flat_rule=predictor.uses_flat_rule,
        zone_indices=predictor.partition.compute_zone_indices(plane_count, layout.height).astype(np.int64),
        level_model=_build_linear_model(
            predictor.offsets,
            predictor.weights << (PREDICTION_FRACTION_BITS - predictor.precision_bits),
            predictor.biases << (PREDICTION_FRACTION_BITS - BIAS_BITS),
        ),
        scale_model=_build_linear_model(
            list_scale_offsets(plane_count, period),
            predictor.scale_weights << (SCALE_FRACTION_BITS - SCALE_WEIGHT_BITS),
            predictor.scale_biases << (SCALE_FRACTION_BITS - BIAS_BITS),
        ),
        slope_model=_build_linear_model(
            slope_offsets, slopes[:, None].repeat(len(slope_offsets), axis=1), np.zeros_like(slopes)
        ),
    )


@functools.cache
def get_bin_contexts(resolution: int) -> BinContexts:
    """Return the contexts for 2 ** `resolution` classes per octave of the residual scale."""
    context_map = ContextMap(resolution, SCALE_OCTAVE_COUNT)
    contexts = context_map.contexts.repeat(1 << (SCALE_CLASS_BITS - resolution), axis=0)
    contexts = np.pad(contexts.ravel(), (0, FLAT_BIN - contexts.size), "edge")
    return BinContexts(np.append(contexts, context_map.context_count), np.append(context_map.shifts, 0))


def build_entries(shifts: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return the flattened entries of the contexts that have these `shifts` and contexts × tokens `frequencies`."""
    entries = np.empty((len(shifts), TOKEN_COUNT, ENTRY_COLUMN_COUNT), np.uint32)
    entries[..., START_COLUMN] = frequencies.cumsum(axis=1) - frequencies
    entries[..., FREQUENCY_COLUMN] = frequencies
    entries[..., FIRST_CODE_COLUMN] = FIRST_CODE << shifts[:, None]
    entries[..., BIT_WIDTH_COLUMN] = compute_raw_bit_widths(shifts)
    return entries.ravel()


def _build_linear_model(offsets: Sequence[Offset], weights: np.ndarray, biases: np.ndarray) -> LinearModel:
    """Move the serial neighbors to the front, merge repeated neighbors, and complete the last group."""
    kernel_offsets = list(dict.fromkeys([*SERIAL_OFFSETS, *offsets]))
    column_indices = [kernel_offsets.index(offset) for offset in offsets]
    padding_count = (len(SERIAL_OFFSETS) - len(kernel_offsets)) % NEIGHBOR_GROUP_SIZE
    kernel_offsets += [_PADDING_OFFSET] * padding_count
    kernel_weights = weights @ np.eye(len(kernel_offsets), dtype=np.int64)[column_indices]
    return LinearModel(np.array(kernel_offsets, np.int64), kernel_weights.astype(np.int32, order="C"), biases)
