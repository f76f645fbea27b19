"""The byte layout of the payload. docs/patch-stream.md specifies it."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from imgcompress.codecs.patch.color_spaces import MAX_EXPOSURE, ColorSpace, NormalizedColorSpace, XybColorSpace
from imgcompress.codecs.patch.color_transform import ColorTransform, read_color_transform, serialize_color_transform
from imgcompress.codecs.patch.model import Model, find_model
from imgcompress.codecs.patch.mosaic import FrameMosaic
from imgcompress.codecs.patch.tile import Tile
from imgcompress.codecs.patch.tile_coding import MAX_TILE_PATCH_COUNT
from imgcompress.codecs.patch.transform import PATCH_AREA
from imgcompress.exceptions import DamagedFileError
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed, serialize_varint
from imgcompress.utils.limits import MAX_SAMPLES

# Part of the format.
MAX_CHANNEL_COUNT = 1024
PERCEPTUAL_CHANNEL_COUNTS = (1, 3)
MIN_STEP = 2.0**-22
MAX_STEP = 2.0**6
_HEADER_FORMAT = "<4sf"  # The model checksum and the step.
# Each tile has a fixed decoding cost, so the number of tiles is limited.
_BASE_TILE_LIMIT = 16
_PATCHES_PER_ADDITIONAL_TILE = 512


class EncodedTile(NamedTuple):
    """A tile with its entropy-coded data."""

    tile: Tile
    data: bytes | memoryview


class EncodedStack(NamedTuple):
    """The fields that the payload stores for one stack."""

    color_space: ColorSpace
    color_transform: ColorTransform
    tiles: Sequence[EncodedTile]


def serialize_payload(model: Model, step: float, stacks: Sequence[EncodedStack]) -> bytes:
    """Return the payload of `stacks`, which were all encoded with `model` at `step`."""
    fields = [struct.pack(_HEADER_FORMAT, model.checksum, step)]
    for stack in stacks:
        if isinstance(stack.color_space, XybColorSpace):
            fields.append(serialize_varint(stack.color_space.exposure))
        fields.append(serialize_color_transform(stack.color_transform))
        for tile, data in stack.tiles:
            fields.append(serialize_varint(tile.patch_count))
            fields.append(serialize_length_prefixed(bytes(data)))
    return b"".join(fields)


def parse_payload(payload: memoryview, specs: Sequence[StackSpec]) -> tuple[Model, float, list[EncodedStack]]:
    """Return the model, the step and the stacks of `payload`, without decoding any tile."""
    reader = BinaryReader(payload)
    checksum, step = reader.read_struct("patch_header", _HEADER_FORMAT)
    model = find_model(checksum)
    if not MIN_STEP <= step <= MAX_STEP:
        raise DamagedFileError(f"step is {step:g}; expected {MIN_STEP:g} to {MAX_STEP:g}")
    padded_sample_count = count_padded_samples(model, specs)
    if padded_sample_count > MAX_SAMPLES:
        raise DamagedFileError(
            f"sample count with patch padding is {padded_sample_count:,}, which exceeds the limit of {MAX_SAMPLES:,}"
        )
    stacks = [_read_stack(reader, model, spec) for spec in specs]
    reader.check_end("patch payload")
    return model, step, stacks


def count_padded_samples(model: Model, specs: Sequence[StackSpec]) -> int:
    """Return the number of samples after the mosaic of each stack is padded to complete patches."""
    return sum(model.create_mosaic(spec).patch_count * PATCH_AREA * spec.channel_count for spec in specs)


def _read_stack(reader: BinaryReader, model: Model, spec: StackSpec) -> EncodedStack:
    channel_count = spec.channel_count
    if channel_count > MAX_CHANNEL_COUNT:
        raise DamagedFileError(f"channel count is {channel_count:,}; expected at most {MAX_CHANNEL_COUNT:,}")
    color_space: ColorSpace
    if model.is_perceptual:
        if channel_count not in PERCEPTUAL_CHANNEL_COUNTS:
            raise DamagedFileError(f"channel count is {channel_count:,}; expected 1 or 3 for the perceptual model")
        color_space = XybColorSpace(spec, reader.read_varint("exposure", 0, MAX_EXPOSURE))
    else:
        color_space = NormalizedColorSpace(spec)
    color_transform = read_color_transform(reader, channel_count)
    tiles = _read_tiles(reader, model.create_mosaic(spec), color_transform.plane_count)
    return EncodedStack(color_space, color_transform, tiles)


def _read_tiles(reader: BinaryReader, mosaic: FrameMosaic, plane_count: int) -> list[EncodedTile]:
    """Read tiles until they cover all patches of `mosaic`."""
    max_tile_count = _BASE_TILE_LIMIT + mosaic.patch_count * plane_count // _PATCHES_PER_ADDITIONAL_TILE
    tiles: list[EncodedTile] = []
    start_index = 0
    while start_index < mosaic.patch_count:
        if len(tiles) == max_tile_count:
            raise DamagedFileError(
                f"tile count is at least {len(tiles) + 1:,}, "
                f"which exceeds the limit of {max_tile_count:,} for {mosaic.patch_count:,} patches"
            )
        max_patch_count = min(mosaic.patch_count - start_index, MAX_TILE_PATCH_COUNT // plane_count)
        stop_index = start_index + reader.read_varint("tile_patch_count", 1, max_patch_count)
        tile = Tile(start_index, stop_index, mosaic.column_count, plane_count)
        tile_data = reader.read_length_prefixed("tile_data")
        tiles.append(EncodedTile(tile, tile_data))
        start_index = stop_index
    return tiles
