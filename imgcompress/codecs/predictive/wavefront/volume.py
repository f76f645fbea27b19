"""The blocks of a wavefront volume. Everything in this module is part of the format."""

import math
import threading

import numpy as np

from imgcompress.codecs.predictive.blocks import (
    MAX_BLOCK_SAMPLE_COUNT,
    BlockShape,
    compute_period,
    compute_planar_shape,
    compute_segment_length,
    decode_blocks,
)
from imgcompress.codecs.predictive.wavefront.decoder import NEIGHBOR_RULES, decode_levels
from imgcompress.codecs.predictive.wavefront.geometry import count_time_steps
from imgcompress.lrk.binary import BinaryReader

_MAX_BLOCK_ROW_COUNT = 1 << 16
_NARROW_BLOCK_WIDTH = 16  # A narrower block may have proportionally more rows.
_DEFAULT_BLOCK_WIDTH = 2048
_DEFAULT_BLOCK_PLANE_COUNT = 32
# A block that would decode fewer samples per time step, beyond a base number of steps, is reshaped to a square.
_MIN_SAMPLES_PER_TIME_STEP = 32
_BASE_TIME_STEP_COUNT = 2048

# The NumPy calls of a time step are so short that two threads, contending for the GIL, are slower than one.
_WAVEFRONT_LOCK = threading.Lock()


def decode_volume(reader: BinaryReader, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Read a volume of the 4-D `shape` from `reader`, and return the C-contiguous stack."""
    return decode_blocks(reader, shape, dtype, _compute_block_shape(shape), _decode_block_levels)


def _decode_block_levels(data: memoryview, block_shape: BlockShape) -> np.ndarray:
    with _WAVEFRONT_LOCK:
        levels = decode_levels(data, _compute_coded_shape(block_shape))
    return levels.ravel()[: math.prod(block_shape)].reshape(block_shape)


def _compute_block_shape(shape: tuple[int, ...]) -> BlockShape:
    plane_count, height, width = compute_planar_shape(shape)
    period = compute_period(shape, NEIGHBOR_RULES.max_period)
    max_block_width = max(_DEFAULT_BLOCK_WIDTH, MAX_BLOCK_SAMPLE_COUNT // (plane_count * height))
    block_width = compute_segment_length(width, max_block_width)
    narrow_block_factor = max(1, _NARROW_BLOCK_WIDTH // block_width)
    max_row_count = min(MAX_BLOCK_SAMPLE_COUNT // block_width, _MAX_BLOCK_ROW_COUNT * narrow_block_factor)
    max_plane_count = max(max_row_count // height, _DEFAULT_BLOCK_PLANE_COUNT)
    block_plane_count = period * compute_segment_length(plane_count // period, max_plane_count // period)
    block_height = compute_segment_length(height, max_row_count // block_plane_count)
    return block_plane_count, block_height, block_width


def _compute_coded_shape(block_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape in which the levels of a block are coded: the block shape, or one nearly square plane."""
    sample_count = math.prod(block_shape)
    if count_time_steps(block_shape) <= _BASE_TIME_STEP_COUNT + sample_count // _MIN_SAMPLES_PER_TIME_STEP:
        return block_shape
    width = math.isqrt(sample_count)
    return 1, -(-sample_count // width), width
