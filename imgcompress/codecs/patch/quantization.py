"""Selection of the split flags, the last coded bands, the tile boundaries and the quantized values."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from imgcompress.codecs.entropy.rans import split_into_rounds
from imgcompress.codecs.entropy.trellis import quantize_magnitudes
from imgcompress.codecs.patch.context_model import BANDS, TABLE_COUNT, TABLES_PER_OCTAVE, iterate_value_passes
from imgcompress.codecs.patch.model import Model
from imgcompress.codecs.patch.tile import CodingPass, Tile
from imgcompress.codecs.patch.tile_coding import (
    MAX_TILE_PATCH_COUNT,
    QuantizedTile,
    TileCoefficients,
    TileSideInfo,
    compute_coefficient_indices,
    scatter_coefficients,
)
from imgcompress.codecs.patch.transform import PATCH_AREA
from imgcompress.utils.parallel import split_into_blocks

# The number of coded values of a patch, indexed by its last band.
CUMULATIVE_VALUE_COUNTS = np.cumsum([len(positions) for positions in BANDS])
# Shape (bands, positions): 1 at the positions, except the mean, that are coded if the band is the last one.
_CUMULATIVE_BAND_MASKS = np.cumsum(
    [np.bincount(positions, positions > 0, PATCH_AREA) for positions in BANDS], axis=0, dtype=np.float32
)

# Rate-distortion costs and energies, in squared steps.
MIN_CODED_ENERGY = 1.6  # Above this energy, coding an isolated coefficient lowers the rate-distortion cost.
_MAX_COUNTED_ENERGY = 1000  # The limit prevents the loss of small gains in float32 sums.
_ZERO_VALUE_COST = 0.03
_SPLIT_MODE_COSTS = (0, 6, 6, 9)  # In half bits, indexed by the split flags.
_BAND_SELECTION_BLOCK_SIZE = 1 << 17

_DEAD_ZONE = 0.95  # In steps.
_LOG_MAGNITUDE_SCALE = 8
_ACTIVITY_SCALE = 6
_UNCODED_TABLE_INDEX = 18  # For values after the last band, which may be coded at a slightly finer step.
# Quantized magnitudes decrease faster than 1 / step, because more of them become zero.
_MAGNITUDE_DECAY_EXPONENT = 2
_DITHER_PERIOD = 61

# The workload of a tile is measured in coded values.
_MAX_TILE_WORKLOAD = 5 << 18
# Together with the mean of each patch, this overhead enforces MAX_TILE_PATCH_COUNT.
_PATCH_OVERHEAD_WORKLOAD = _MAX_TILE_WORKLOAD // MAX_TILE_PATCH_COUNT

# Fewer rounds are faster, but each lane costs the trellis two or three bits. Small tiles have the largest speedup per
# additional byte.
_MIN_ROUND_COUNT = 96
_ROUND_COUNT_FACTOR = 7
_ROUND_COUNT_EXPONENT = 0.28
_PERCEPTUAL_ROUND_COUNT_RATIO = 0.82  # Photos are decoded more often than measurement data.


def select_split_flags(model: Model, coefficients: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
    """Return the split flags that make each patch of the (positions, patches) `coefficients` sparsest.

    `steps` approximates the quantization steps of all positions except the mean, which is ignored.
    """
    mode_costs = []
    squared_steps = steps**2
    variants = model.transform.compute_split_variants(coefficients)
    for variant, flag_cost in zip(variants, _SPLIT_MODE_COSTS, strict=True):
        energies = np.square(variant[1:])
        energies += squared_steps
        log_energies = np.log(energies, out=energies)
        mode_cost = log_energies.sum(axis=0) + flag_cost * math.log(2)
        mode_costs.append(mode_cost)
        del log_energies
    return np.argmin(mode_costs, axis=0).astype(np.uint8)


def select_last_bands(coefficients: np.ndarray, step: float) -> np.ndarray:
    """Return the last band to code in each patch of the (positions, patches) `coefficients`.

    After that band, the gain of the nonzero values is lower than the cost of the zeros between them.
    """
    last_bands = np.empty(coefficients.shape[1], np.uint8)
    for patch_slice in split_into_blocks(len(last_bands), PATCH_AREA, _BAND_SELECTION_BLOCK_SIZE):
        gains = np.square(coefficients[:, patch_slice] * np.float32(1 / step))
        gains.clip(MIN_CODED_ENERGY, _MAX_COUNTED_ENERGY, out=gains)
        gains -= MIN_CODED_ENERGY + _ZERO_VALUE_COST
        last_bands[patch_slice] = (gains.T @ _CUMULATIVE_BAND_MASKS.T).argmax(axis=1)
    return last_bands


def split_into_tiles(last_bands: np.ndarray, column_count: int) -> list[Tile]:
    """Partition the patches into tiles of about equal workload, which bounds the memory use at every quality.

    `last_bands` has shape (planes, patches), and `column_count` is the width of the mosaic in patches.
    """
    patch_workloads = (CUMULATIVE_VALUE_COUNTS[last_bands] + _PATCH_OVERHEAD_WORKLOAD).sum(axis=0)
    cumulative_workloads = patch_workloads.cumsum()
    total_workload = int(cumulative_workloads[-1])
    tile_count = -(-total_workload // _MAX_TILE_WORKLOAD)
    if tile_count > 1:
        tile_count += tile_count % 2  # With an odd count, cores would be idle during the last tile.
    boundary_workloads = np.arange(tile_count + 1) * total_workload // tile_count
    boundaries = np.searchsorted(cumulative_workloads, boundary_workloads, side="right")
    unique_boundaries = sorted(set(boundaries.tolist()))
    return [Tile(start, stop, column_count, len(last_bands)) for start, stop in pairwise(unique_boundaries)]


def _compute_flat_indices(positions: np.ndarray, patch_indices: np.ndarray, patch_count: int) -> np.ndarray:
    """Return the flat indices of the values of a pass in an array of shape (positions, patch_count)."""
    return (positions[:, None] * patch_count + patch_indices).ravel()


def _estimate_log_magnitudes(coefficients: np.ndarray, step: float) -> np.ndarray:
    """Approximate the log magnitudes of `coefficients` after quantization, with a dead zone instead of the trellis."""
    magnitudes = np.abs(coefficients) / np.float32(step)
    log_magnitudes = _LOG_MAGNITUDE_SCALE * np.log2(1 + magnitudes)
    log_magnitudes *= magnitudes > _DEAD_ZONE
    return np.floor(log_magnitudes, out=log_magnitudes)


def compute_plane_activity(coefficients: np.ndarray, tile: Tile, step: float) -> np.ndarray:
    """Return one byte for each plane of a tile that measures the mean log magnitude of band 1."""
    log_magnitudes = _estimate_log_magnitudes(coefficients[BANDS[1]], step)
    plane_means = log_magnitudes.reshape(-1, tile.plane_count, tile.patch_count).mean(axis=(0, 2))
    return np.rint(_ACTIVITY_SCALE * np.sqrt(plane_means)).astype(np.uint8)


class _ContextEstimationCoder:
    """The symbol coder that records the table indices that approximate log magnitudes produce."""

    def __init__(self, side_info: TileSideInfo, coefficients: np.ndarray, step: float) -> None:
        self._side_info = side_info
        self._coefficients = coefficients
        self._step = step
        self.table_indices: np.ndarray = np.full(coefficients.shape, _UNCODED_TABLE_INDEX, np.uint8)

    def code_side_symbols(self, coding_pass: CodingPass) -> np.ndarray:
        return self._side_info.get_side_symbols(coding_pass)

    def code_values(self, coding_pass: CodingPass, positions: np.ndarray) -> np.ndarray:
        flat_indices = _compute_flat_indices(positions, coding_pass.patch_indices, self.table_indices.shape[1])
        self.table_indices.ravel()[flat_indices] = coding_pass.table_indices
        log_magnitudes = _estimate_log_magnitudes(self._coefficients.take(flat_indices), self._step)
        return log_magnitudes.reshape(len(positions), -1)


@dataclass(frozen=True, eq=False)
class ContextEstimate:
    """The approximate table index of each coefficient of a tile, at one quantization step."""

    table_indices: np.ndarray  # Shape (positions, planes · patches).
    step: float

    def predict_table_indices(self, flat_indices: np.ndarray, step: float) -> np.ndarray:
        """Return the table indices of the coefficients at `flat_indices`, shifted for a similar `step`.

        A fractional shift is dithered: that fraction of the coefficients moves by one additional table.
        """
        value_count = len(flat_indices)
        shift = _MAGNITUDE_DECAY_EXPONENT * TABLES_PER_OCTAVE * math.log2(self.step / step)
        dither_offsets = np.arange(_DITHER_PERIOD) / _DITHER_PERIOD
        shift_pattern = np.floor(shift + dither_offsets).astype(np.int8)
        shifts = np.tile(shift_pattern, value_count // _DITHER_PERIOD + 1)[:value_count]
        return (self.table_indices.take(flat_indices) + shifts).clip(0, TABLE_COUNT - 1)


def estimate_contexts(model: Model, side_info: TileSideInfo, coefficients: np.ndarray, step: float) -> ContextEstimate:
    """Estimate the table indices of a tile, which the trellis needs before the quantized values are known."""
    coder = _ContextEstimationCoder(side_info, coefficients, step)
    side_info.traverse_passes(model, coder)
    return ContextEstimate(coder.table_indices, step)


def _select_lane_count(model: Model, value_count: int) -> int:
    """Return the number of entropy coder lanes for a tile with `value_count` coded values."""
    round_count = max(_MIN_ROUND_COUNT, _ROUND_COUNT_FACTOR * value_count**_ROUND_COUNT_EXPONENT)
    if model.is_perceptual:
        round_count *= _PERCEPTUAL_ROUND_COUNT_RATIO
    return math.ceil(value_count / round_count)


def quantize_tile(
    model: Model, side_info: TileSideInfo, coefficients: np.ndarray, context_estimate: ContextEstimate, step: float
) -> QuantizedTile:
    """Apply trellis-coded quantization to the (positions, planes · patches) `coefficients` of a tile."""
    tile = side_info.tile
    passes = list(iterate_value_passes(tile, side_info.last_bands))
    flat_indices = np.concatenate(
        [_compute_flat_indices(positions, patch_indices, coefficients.shape[1]) for positions, patch_indices in passes],
        dtype=np.int32,
    )
    scaled_values = coefficients.take(flat_indices) / np.float32(step)
    lane_count = _select_lane_count(model, len(flat_indices))
    pass_sizes = [len(positions) * len(patch_indices) for positions, patch_indices in passes]
    values, quantizer_indices = quantize_magnitudes(
        np.abs(scaled_values),
        context_estimate.predict_table_indices(flat_indices, step),
        split_into_rounds(pass_sizes, lane_count),
        model.trellis_cost_table,
    )
    values *= np.sign(scaled_values).astype(np.int8) | 1  # Setting bit 0 maps a sign of 0 to +1.

    coefficient_indices = np.concatenate(
        [compute_coefficient_indices(positions, patch_indices, tile) for positions, patch_indices in passes]
    )
    tile_coefficients = TileCoefficients(
        values=scatter_coefficients(tile, coefficient_indices, values),
        has_detail=side_info.last_bands > 0,
        split_flags=side_info.split_flags,
        step_indices=side_info.step_indices,
    )
    return QuantizedTile(side_info, tile_coefficients, np.packbits(quantizer_indices), lane_count)
