"""The stored predictor of a block: its neighbors, and their weights in each zone.

Everything in this module is part of the format. The raster and wavefront streams share it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.predictive.kernels.constants import LEVEL_BITS
from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_integer_rows, serialize_varint

# The relative position of a neighbor: (planes_back, rows_down, columns_right).
Offset = tuple[int, int, int]
ZERO_OFFSET: Offset = (0, 0, 0)

MAX_PRECISION_BITS = 15
MAX_WEIGHT = 1 << 17
MAX_SCALE_WEIGHT = 255
SCALE_WEIGHT_BITS = 6
BIAS_BITS = 4

_MAX_NEIGHBOR_COUNT = 32
_MAX_FLATTENED_ZONE_COUNT = 8
_SCALAR_PARAMETER_COUNT = 3  # The bias, the scale bias and the scale slope of a zone.
# An offset is stored as planes_back and a position in a square window around the sample.
_WINDOW_RADIUS = 2
_WINDOW_WIDTH = 2 * _WINDOW_RADIUS + 1


class NeighborRules(NamedTuple):
    """The properties of a predictor that differ between the streams."""

    is_causal_offset: Callable[[Offset], bool]
    list_scale_offsets: Callable[[int, int], list[Offset]]  # The arguments are the plane count and the period.
    max_period: int  # A neighbor is at most twice this many planes back.


@dataclass(frozen=True)
class PredictorPartition:
    """A partition of a block into *zones* that have separate weights. No zone spans the first and the second frame."""

    period: int  # The number of planes per frame.
    frames_per_zone: int
    rows_per_zone: int

    def compute_zone_indices(self, plane_count: int, height: int) -> np.ndarray:
        """Return the zone of each row of all planes of the block."""
        frame_indices, channel_indices = np.divmod(np.arange(plane_count), self.period)
        frame_groups = -(-frame_indices // self.frames_per_zone)
        zones_per_plane = -(-height // self.rows_per_zone)
        first_zone_indices = (frame_groups * self.period + channel_indices) * zones_per_plane
        return (first_zone_indices[:, None] + np.arange(height) // self.rows_per_zone).ravel()


@dataclass(frozen=True, eq=False)
class Predictor:
    """The linear models of a level and of its *residual scale*, which is the expected absolute residual.

    The first axis of each array is the zone. All elements are int64, in the stated fixed-point units.
    """

    max_level: int
    uses_flat_rule: bool  # In a flat neighborhood, the prediction is its level.
    offsets: list[Offset]
    partition: PredictorPartition
    precision_bits: int
    weights: np.ndarray  # One per element of `offsets`, in units of 2 ** -precision_bits.
    biases: np.ndarray  # In units of 2 ** -BIAS_BITS.
    scale_weights: np.ndarray  # One per scale neighbor, in units of 2 ** -SCALE_WEIGHT_BITS.
    scale_biases: np.ndarray  # In units of 2 ** -BIAS_BITS.
    scale_slopes: np.ndarray  # The weight of the local level, in units of 2 ** -max_level.bit_length().


def serialize_predictor(predictor: Predictor) -> bytes:
    """Serialize `predictor` as specified in docs/exact-streams.md."""
    header_fields = [
        predictor.max_level,
        int(predictor.uses_flat_rule),
        predictor.partition.period,
        predictor.partition.frames_per_zone,
        predictor.partition.rows_per_zone,
        predictor.precision_bits,
        len(predictor.offsets),
        *map(_encode_offset, predictor.offsets),
    ]
    scalar_parameters = np.column_stack([predictor.biases, predictor.scale_biases, predictor.scale_slopes])
    tables = [predictor.weights, predictor.scale_weights, scalar_parameters]
    return b"".join([*map(serialize_varint, header_fields), *map(_serialize_zone_table, tables)])


def parse_predictor(reader: BinaryReader, plane_count: int, height: int, rules: NeighborRules) -> Predictor:
    """Parse and validate the output of `serialize_predictor`."""
    max_level = reader.read_varint("max_level", 0, (1 << LEVEL_BITS) - 1)
    uses_flat_rule = bool(reader.read_varint("uses_flat_rule", 0, 1))
    period = reader.read_varint("period", 1, min(plane_count, rules.max_period))
    frames_per_zone = reader.read_varint("frames_per_zone", 1, plane_count)
    rows_per_zone = reader.read_varint("rows_per_zone", 1, height)
    precision_bits = reader.read_varint("precision_bits", 0, MAX_PRECISION_BITS)
    neighbor_count = reader.read_varint("neighbor_count", 1, _MAX_NEIGHBOR_COUNT)
    offsets = [_parse_offset(reader, rules) for _ in range(neighbor_count)]

    partition = PredictorPartition(period, frames_per_zone, rows_per_zone)
    zone_count = int(partition.compute_zone_indices(plane_count, height).max()) + 1
    scale_neighbor_count = len(rules.list_scale_offsets(plane_count, period))
    weights = _parse_zone_table(reader, "weights", zone_count, neighbor_count)
    check_magnitudes("weights", weights, MAX_WEIGHT)
    scale_weights = _parse_zone_table(reader, "scale_weights", zone_count, scale_neighbor_count)
    check_magnitudes("scale_weights", scale_weights, MAX_SCALE_WEIGHT)
    biases, scale_biases, scale_slopes = _parse_zone_table(reader, "biases", zone_count, _SCALAR_PARAMETER_COUNT).T
    return Predictor(
        max_level=max_level,
        uses_flat_rule=uses_flat_rule,
        offsets=offsets,
        partition=partition,
        precision_bits=precision_bits,
        weights=weights,
        biases=biases,
        scale_weights=scale_weights,
        scale_biases=scale_biases,
        scale_slopes=scale_slopes,
    )


def _encode_offset(offset: Offset) -> int:
    planes_back, rows_down, columns_right = offset
    window_position = _WINDOW_WIDTH * (rows_down + _WINDOW_RADIUS) + columns_right + _WINDOW_RADIUS
    return _WINDOW_WIDTH**2 * planes_back + window_position


def _parse_offset(reader: BinaryReader, rules: NeighborRules) -> Offset:
    max_offset_code = _WINDOW_WIDTH**2 * (2 * rules.max_period + 1) - 1
    offset_code = reader.read_varint("neighbor_code", 0, max_offset_code)
    planes_back, window_position = divmod(offset_code, _WINDOW_WIDTH**2)
    window_row, window_column = divmod(window_position, _WINDOW_WIDTH)
    offset = (planes_back, window_row - _WINDOW_RADIUS, window_column - _WINDOW_RADIUS)
    if not rules.is_causal_offset(offset):
        raise DamagedFileError(f"neighbor offset is {offset}; expected a neighbor that is decoded earlier")
    return offset


def _serialize_zone_table(table: np.ndarray) -> bytes:
    """Serialize zones × parameters. A large table is transposed, because parameters change little between zones."""
    if len(table) > _MAX_FLATTENED_ZONE_COUNT:
        return serialize_integer_rows(table.T)
    return serialize_integer_rows(table.reshape(1, -1))


def _parse_zone_table(reader: BinaryReader, field_name: str, zone_count: int, parameter_count: int) -> np.ndarray:
    if zone_count > _MAX_FLATTENED_ZONE_COUNT:
        table = reader.read_integer_rows(field_name, parameter_count, zone_count).T
    else:
        table = reader.read_integer_rows(field_name, 1, zone_count * parameter_count)
    return table.reshape(zone_count, parameter_count).astype(np.int64, order="C")


def check_magnitudes(field_name: str, values: np.ndarray, magnitude_limit: int) -> None:
    """Raise DamagedFileError if the absolute value of an element of `values` exceeds `magnitude_limit`."""
    max_magnitude = max(int(values.max()), -int(values.min()))
    if max_magnitude > magnitude_limit:
        raise DamagedFileError(
            f"{field_name} contains the magnitude {max_magnitude}; expected at most {magnitude_limit}"
        )
