"""The decoder of a block of levels. It processes all samples of one time step together."""

import numpy as np

from imgcompress.codecs.entropy.bit_fields import BitFieldReader
from imgcompress.codecs.entropy.rans import FrequencyTables, RansDecoder
from imgcompress.codecs.predictive.contexts import (
    FIRST_CODE,
    FRACTION_BIN_COUNT,
    MAX_CONTEXT_RESOLUTION,
    ContextMap,
    compute_raw_bit_widths,
    parse_tables,
)
from imgcompress.codecs.predictive.kernels.constants import TOKEN_COUNT
from imgcompress.codecs.predictive.predictor import (
    BIAS_BITS,
    SCALE_WEIGHT_BITS,
    NeighborRules,
    Offset,
    Predictor,
    parse_predictor,
)
from imgcompress.codecs.predictive.wavefront.geometry import BlockGeometry, is_causal_offset, list_scale_offsets
from imgcompress.codecs.predictive.wavefront.window import Wavefront
from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, decode_zigzag

# These constants are part of the format.
_MAX_SAMPLES_PER_LANE = 1 << 15  # Bounds the decoding time of a block with few bytes.
NEIGHBOR_RULES = NeighborRules(is_causal_offset, list_scale_offsets, max_period=32)
_FLAT_RULE_OFFSETS: list[Offset] = [(0, 0, -1), (0, -1, 0), (0, -1, 1)]
_RESIDUAL_UNITS_PER_LEVEL = 8  # The scale model receives absolute residuals in eighths of a level.
_FLOAT64_MANTISSA_BITS = 52
_SCALE_OCTAVE_COUNT = 38
_MIN_SCALE = 0.125
_MAX_SCALE = _MIN_SCALE * 2.0 ** (_SCALE_OCTAVE_COUNT - 1)
_SQUARED_BIN_FACTOR = 2 * FRACTION_BIN_COUNT**2 - 1  # Maps a fraction of ±0.5 to the last bin.


class _ResidualReader:
    """A reader of the entropy-coded section of a block."""

    def __init__(self, reader: BinaryReader, sample_count: int) -> None:
        resolution = reader.read_varint("context_resolution", 0, MAX_CONTEXT_RESOLUTION)
        context_map = ContextMap(resolution, _SCALE_OCTAVE_COUNT)
        # The class of a scale is determined by its float64 exponent and its first `resolution` mantissa bits.
        self._dropped_bit_count = _FLOAT64_MANTISSA_BITS - resolution
        self._min_scale_prefix = int(np.float64(_MIN_SCALE).view(np.int64)) >> self._dropped_bit_count
        used_contexts, frequencies = parse_tables(reader, context_map.context_count)
        table_by_bin = used_contexts.searchsorted(context_map.contexts.ravel())
        self._table_by_bin = table_by_bin.clip(0, len(used_contexts) - 1)
        shifts = context_map.shifts[used_contexts]
        self._first_code_by_entry = (FIRST_CODE << shifts[:, None]).ravel()
        self._bit_width_by_entry = compute_raw_bit_widths(shifts).ravel()
        self._field_reader = BitFieldReader(reader.read_length_prefixed("raw_bit_fields"))
        self._rans_decoder = RansDecoder(FrequencyTables(frequencies[None]), reader)
        min_lane_count = -(-sample_count // _MAX_SAMPLES_PER_LANE)
        if self._rans_decoder.lane_count < min_lane_count:
            raise DamagedFileError(
                f"lane_count is {self._rans_decoder.lane_count}; "
                f"expected at least {min_lane_count} for a block of {sample_count} samples"
            )

    def read_residuals(self, scales: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Decode the float64 residuals of one time step. `scales` is overwritten."""
        lane_count = self._rans_decoder.lane_count
        # Each round converts its table indices to entry indices in place.
        indices = self._table_by_bin.take(self._compute_bins(scales, fractions))
        for start in range(0, len(indices), lane_count):
            round_indices = indices[start : start + lane_count]
            tokens = self._rans_decoder.decode_round(round_indices)
            round_indices *= TOKEN_COUNT
            round_indices += tokens
        codes = self._first_code_by_entry.take(indices)
        bit_widths = self._bit_width_by_entry.take(indices)
        if bit_widths.any():
            codes += self._field_reader.read_fields(bit_widths)
        return decode_zigzag(codes) * np.copysign(1.0, -fractions)  # `fractions` never contains -0.0.

    def _compute_bins(self, scales: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Return the bin of each sample. The float64 array `scales` is overwritten."""
        np.maximum(scales, _MIN_SCALE, out=scales)
        np.minimum(scales, _MAX_SCALE, out=scales)
        bins = scales.view(np.int64)
        bins >>= self._dropped_bit_count
        bins -= self._min_scale_prefix
        bins *= FRACTION_BIN_COUNT
        bins += np.sqrt(np.abs(fractions) * _SQUARED_BIN_FACTOR).astype(np.int64)
        return bins

    def check_end(self) -> None:
        """Raise DamagedFileError if any bit field or rANS word is unread."""
        self._field_reader.check_end()
        self._rans_decoder.check_end()


@np.errstate(invalid="ignore")  # A damaged block can produce levels outside the range of int32.
def decode_levels(data: memoryview, shape: tuple[int, ...]) -> np.ndarray:
    """Decode the levels of a block into an int32 array of `shape`, which is (planes, height, width)."""
    reader = BinaryReader(data)
    geometry = BlockGeometry(shape)
    predictor = parse_predictor(reader, geometry.plane_count, geometry.height, NEIGHBOR_RULES)
    residual_reader = _ResidualReader(reader, geometry.row_count * geometry.width)
    levels = _reconstruct_levels(geometry, predictor, residual_reader)
    residual_reader.check_end()
    if levels.min() < 0 or levels.max() > predictor.max_level:
        raise DamagedFileError(
            f"decoded levels range from {levels.min()} to {levels.max()}; expected 0 to {predictor.max_level}"
        )
    return levels.reshape(shape)


def _reconstruct_levels(geometry: BlockGeometry, predictor: Predictor, residual_reader: _ResidualReader) -> np.ndarray:
    """Predict each sample, add its residual, and return the levels as a 1-D array."""
    scale_offsets = list_scale_offsets(geometry.plane_count, predictor.partition.period)
    flat_rule_offsets = _FLAT_RULE_OFFSETS if predictor.uses_flat_rule else []
    wavefront = Wavefront(geometry, predictor.offsets, scale_offsets, flat_rule_offsets)
    level_slice = slice(0, len(predictor.offsets))
    residual_slice = slice(level_slice.stop, level_slice.stop + len(scale_offsets))
    flat_rule_slice = slice(residual_slice.stop, None)

    # The parameters of each row, in the order of the wavefront.
    zone_indices = predictor.partition.compute_zone_indices(geometry.plane_count, geometry.height)[wavefront.row_order]
    weights = (predictor.weights * 0.5**predictor.precision_bits)[zone_indices]
    biases = (predictor.biases * 0.5**BIAS_BITS)[zone_indices]
    scale_weights = (predictor.scale_weights * 0.5**SCALE_WEIGHT_BITS)[zone_indices]
    scale_biases = (predictor.scale_biases * 0.5**BIAS_BITS)[zone_indices]
    scale_slopes = (predictor.scale_slopes * 0.5 ** predictor.max_level.bit_length())[zone_indices]

    # Levels and weights are small multiples of powers of two, so their dot products are exact in any summation order.
    for row_slice, neighbors in wavefront:
        predictions = np.einsum("ij,ij->i", neighbors[:, level_slice], weights[row_slice])
        predictions += biases[row_slice]
        np.maximum(predictions, 0, out=predictions)
        np.minimum(predictions, predictor.max_level, out=predictions)
        scales = np.einsum("ij,ij->i", neighbors[:, residual_slice], scale_weights[row_slice])
        scales += scale_biases[row_slice]
        scales += scale_slopes[row_slice] * predictions
        if predictor.uses_flat_rule:
            left_levels, upper_levels, upper_right_levels = neighbors.T[flat_rule_slice]
            is_flat = (left_levels == upper_levels) & (left_levels == upper_right_levels)
            np.copyto(predictions, neighbors[:, -1], where=is_flat)
            scales[is_flat] = 0
        levels = np.rint(predictions)
        fractions = np.subtract(predictions, levels, out=predictions)
        residuals = residual_reader.read_residuals(scales, fractions)
        levels += residuals
        residuals -= fractions  # The scale model uses the residual of the unrounded prediction.
        abs_residuals = np.abs(residuals, out=residuals)
        scaled_residuals = np.floor(abs_residuals * _RESIDUAL_UNITS_PER_LEVEL)
        wavefront.store_samples(levels, scaled_residuals)
    return wavefront.levels
