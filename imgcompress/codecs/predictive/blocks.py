"""The partition of a stack into independent blocks, and the framing of a block. Both streams share this module."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from imgcompress.codecs.planes import convert_to_stack
from imgcompress.codecs.predictive.value_mapping import restore_from_levels
from imgcompress.lrk.binary import BinaryReader
from imgcompress.utils.parallel import map_parallel, split_into_blocks

# These constants are part of the format.
DEFLATED_MODE = 0
PREDICTED_MODE = 1
MAX_BLOCK_SAMPLE_COUNT = 1 << 22
_MAX_SINGLE_FRAME_PERIOD = 4

BlockRegion = tuple[slice, slice, slice]  # Planes, rows and columns.
BlockShape = tuple[int, int, int]
# Decodes the `levels` field of a block to an array of the given shape.
LevelDecoder = Callable[[memoryview, BlockShape], np.ndarray]


def compute_period(shape: Sequence[int], max_period: int) -> int:
    """Return the number of planes per frame of a stack, or 1 if its channel count exceeds the maximum period."""
    frame_count, _, _, channel_count = shape
    if frame_count == 1:
        max_period = _MAX_SINGLE_FRAME_PERIOD
    return channel_count if channel_count <= max_period else 1


def compute_segment_length(total_length: int, max_length: int) -> int:
    """Return the length that divides `total_length` evenly into the fewest segments of at most `max_length`."""
    segment_count = -(-total_length // max(max_length, 1))
    return -(-total_length // segment_count)


def compute_planar_shape(shape: Sequence[int]) -> BlockShape:
    """Return the plane count, the height and the width of a stack of `shape`."""
    frame_count, height, width, channel_count = shape
    return frame_count * channel_count, height, width


def list_block_regions(shape: Sequence[int], block_shape: BlockShape) -> list[BlockRegion]:
    """Return the blocks of a stack of `shape`, as indices into its planes × height × width array."""
    plane_slices, row_slices, column_slices = (
        split_into_blocks(length, 1, block_length)
        for length, block_length in zip(compute_planar_shape(shape), block_shape, strict=True)
    )
    return list(product(plane_slices, row_slices, column_slices))


def decode_blocks(
    reader: BinaryReader, shape: Sequence[int], dtype: np.dtype, block_shape: BlockShape, decode_levels: LevelDecoder
) -> np.ndarray:
    """Read all blocks of a stack of `shape`, decode them in parallel, and return the C-contiguous stack."""
    regions = list_block_regions(shape, block_shape)
    block_readers = [BinaryReader(reader.read_length_prefixed("block")) for _ in regions]
    planes = np.empty(compute_planar_shape(shape), dtype)

    def decode_region(region_index: int) -> None:
        _decode_block(block_readers[region_index], planes[regions[region_index]], decode_levels)

    map_parallel(decode_region, range(len(regions)))
    return np.ascontiguousarray(convert_to_stack(planes, shape[3]))


def _decode_block(reader: BinaryReader, output_block: np.ndarray, decode_levels: LevelDecoder) -> None:
    block_mode = reader.read_varint("block_mode", DEFLATED_MODE, PREDICTED_MODE)
    if block_mode == DEFLATED_MODE:
        values = reader.read_exact_values("block_values", output_block.size, output_block.dtype)
        output_block[...] = values.reshape(output_block.shape)
    else:
        levels = decode_levels(reader.read_length_prefixed("levels"), output_block.shape)
        restore_from_levels(levels, reader, output_block)
    reader.check_end("volume block")
