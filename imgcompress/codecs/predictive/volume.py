"""Lossless coding of a stack of any dtype and shape as a *volume* of independent blocks.

The level coders import numba, which takes half a second, so they are imported only when a block needs them.
"""

from collections.abc import Callable

import numpy as np

from imgcompress.codecs.planes import convert_to_planes
from imgcompress.codecs.predictive.block_model import NEIGHBOR_RULES
from imgcompress.codecs.predictive.blocks import (
    DEFLATED_MODE,
    MAX_BLOCK_SAMPLE_COUNT,
    PREDICTED_MODE,
    BlockRegion,
    BlockShape,
    compute_period,
    compute_planar_shape,
    compute_segment_length,
    decode_blocks,
    list_block_regions,
)
from imgcompress.codecs.predictive.kernels.constants import RUN_LENGTH
from imgcompress.codecs.predictive.value_mapping import map_to_levels
from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_exact_values, serialize_length_prefixed, serialize_varint
from imgcompress.utils.parallel import map_parallel

VolumeDecoder = Callable[[BinaryReader, tuple[int, ...], np.dtype], np.ndarray]

# Part of the format. Each row has a fixed cost, so in a narrower block the longest axis is coded as the columns.
_MIN_CODED_WIDTH = 16
_MIN_BLOCK_BYTES = 4  # The length, the mode and a constant.

_TARGET_BLOCK_SAMPLE_COUNT = 1 << 21
_DEFAULT_BLOCK_WIDTH = 2048
_DEFAULT_BLOCK_PLANE_COUNT = 32
_MIN_BLOCK_FRAME_COUNT = 8
# Each plane of a frame has separate weights, which many small planes do not amortize.
_MAX_SHORT_PERIOD = 32
_MIN_LONG_PERIOD_PLANE_SIZE = 1024
# The deflated mode is evaluated only if the predicted block has at most _SMALL_BLOCK_BYTES, where the predictor
# parameters may dominate its size, or at least _INCOMPRESSIBLE_SIZE_RATIO of the uncompressed size.
_SMALL_BLOCK_BYTES = 1 << 14
_INCOMPRESSIBLE_SIZE_RATIO = 0.95


def encode_volume(stack: np.ndarray) -> bytes:
    """Encode a stack losslessly.

    Parameters
    ----------
    stack : ndarray of shape (frame_count, height, width, channel_count)
        Integers or floats.

    Returns
    -------
    bytes
        The volume, which includes neither the shape nor the dtype.
    """
    planes = convert_to_planes(stack)
    has_large_planes = planes[0].size >= _MIN_LONG_PERIOD_PLANE_SIZE
    period = compute_period(stack.shape, NEIGHBOR_RULES.max_period if has_large_planes else _MAX_SHORT_PERIOD)
    block_shape = _select_block_shape(planes.shape, period)

    def encode_region(region: BlockRegion) -> bytes:
        return serialize_length_prefixed(_encode_block(planes[region], period))

    blocks = map_parallel(encode_region, list_block_regions(stack.shape, block_shape))
    return b"".join([*map(serialize_varint, block_shape), *blocks])


def decode_volume(reader: BinaryReader, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Decode the output of `encode_volume`.

    Parameters
    ----------
    reader : BinaryReader
        A reader at the start of the volume. It is advanced to the end of the volume.
    shape : tuple of int
        The frame count, height, width and channel count.
    dtype : dtype
        The dtype of the encoded stack.

    Returns
    -------
    ndarray
        The C-contiguous stack.
    """
    return decode_blocks(reader, shape, dtype, _parse_block_shape(reader, shape), _decode_block_levels)


def _select_block_shape(planar_shape: BlockShape, period: int) -> BlockShape:
    """Return blocks of whole frames. They are deep rather than large, because the first plane is the most expensive."""
    plane_count, height, width = planar_shape
    max_block_width = max(_DEFAULT_BLOCK_WIDTH, _TARGET_BLOCK_SAMPLE_COUNT // (plane_count * height))
    block_width = compute_segment_length(width, max_block_width)
    max_row_count = _TARGET_BLOCK_SAMPLE_COUNT // block_width
    max_plane_count = max(max_row_count // height, _DEFAULT_BLOCK_PLANE_COUNT, _MIN_BLOCK_FRAME_COUNT * period)
    block_plane_count = period * compute_segment_length(plane_count // period, max_plane_count // period)
    block_height = compute_segment_length(height, max_row_count // block_plane_count)
    return block_plane_count, block_height, block_width


def _parse_block_shape(reader: BinaryReader, shape: tuple[int, ...]) -> BlockShape:
    plane_count, height, width = compute_planar_shape(shape)
    block_plane_count = reader.read_varint("block_plane_count", 1, plane_count)
    block_height = reader.read_varint("block_height", 1, height)
    block_width = reader.read_varint("block_width", 1, width)
    sample_count = block_plane_count * block_height * block_width
    if sample_count > MAX_BLOCK_SAMPLE_COUNT:
        raise DamagedFileError(f"a block has {sample_count} samples; expected at most {MAX_BLOCK_SAMPLE_COUNT}")
    block_count = -(-plane_count // block_plane_count) * -(-height // block_height) * -(-width // block_width)
    max_block_count = reader.remaining_bytes // _MIN_BLOCK_BYTES
    if block_count > max_block_count:
        raise DamagedFileError(
            f"the volume has {block_count} blocks; expected at most {max_block_count} in {reader.remaining_bytes} bytes"
        )
    return block_plane_count, block_height, block_width


def _find_column_axis(block_shape: BlockShape) -> int:
    """Return the axis of a block that is exchanged with its last axis for coding."""
    if block_shape[2] >= min(_MIN_CODED_WIDTH, max(block_shape)):
        return 2
    return 1 if block_shape[1] >= block_shape[0] else 0


def _encode_block(block: np.ndarray, period: int) -> bytes:
    values = block.ravel()
    if max(block.shape) < RUN_LENGTH:
        return _encode_deflated_block(values)
    levels, side_info = map_to_levels(values)
    if not levels.any():
        return _encode_deflated_block(values)
    level_data = serialize_length_prefixed(_encode_block_levels(levels.reshape(block.shape), period))
    predicted_block = b"".join([serialize_varint(PREDICTED_MODE), level_data, side_info])
    if _SMALL_BLOCK_BYTES < len(predicted_block) < _INCOMPRESSIBLE_SIZE_RATIO * values.nbytes:
        return predicted_block
    return min(predicted_block, _encode_deflated_block(values), key=len)


def _encode_deflated_block(values: np.ndarray) -> bytes:
    return serialize_varint(DEFLATED_MODE) + serialize_exact_values(values)


def _encode_block_levels(levels: np.ndarray, period: int) -> bytes:
    from imgcompress.codecs.predictive.encoder import encode_levels

    column_axis = _find_column_axis(levels.shape)
    return encode_levels(levels.swapaxes(column_axis, 2), period if column_axis else 1)


def _decode_block_levels(data: memoryview, block_shape: BlockShape) -> np.ndarray:
    from imgcompress.codecs.predictive.decoder import decode_levels

    column_axis = _find_column_axis(block_shape)
    coded_shape = list(block_shape)
    coded_shape[column_axis] = block_shape[2]
    coded_shape[2] = block_shape[column_axis]
    return decode_levels(data, tuple(coded_shape)).swapaxes(column_axis, 2)
