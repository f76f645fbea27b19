"""Selection of the neighbors, the weight precision and the zones of a block from a subset of its samples."""

import math
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.predictive.block_model import SERIAL_OFFSETS
from imgcompress.codecs.predictive.fitting import compute_centered_residuals, fit_levels, select_features, solve_weights
from imgcompress.codecs.predictive.kernels.constants import BlockLayout
from imgcompress.codecs.predictive.predictor import MAX_PRECISION_BITS, ZERO_OFFSET, Offset, PredictorPartition
from imgcompress.codecs.predictive.sampling import BlockSampler

_MAX_REGION_COUNT = 4
_BLOCK_SAMPLES_PER_SELECTED_SAMPLE = 256
_MIN_SELECTION_SAMPLE_COUNT = 2000
_MAX_SELECTION_SAMPLE_COUNT = 5000
_MIN_REGION_SAMPLE_COUNT = 12_000  # A region has at least this many samples or one plane, if the block is that large.
_MIN_PRECISION_BITS = 7

_TARGET_ZONE_BYTES = 12_000  # The weights of a zone then add about 0.3% to its size.
_MIN_ZONE_SAMPLE_COUNT = 16_000
_MIN_BITS_PER_SAMPLE = 0.05

_IN_PLANE_OFFSETS: list[Offset] = [
    *SERIAL_OFFSETS,
    *((0, rows_down, columns_right) for rows_down in (-1, -2) for columns_right in range(-2, 3)),
]
# Positions within a previous plane, as (rows_down, columns_right).
_SQUARE_POSITIONS = [(rows_down, columns_right) for rows_down in (-1, 0, 1) for columns_right in (-1, 0, 1)]
_CENTER_LEFT_TOP_POSITIONS = [(0, 0), (0, -1), (-1, 0)]


class ModelSelection(NamedTuple):
    """The structure of the predictor of a block, and an estimate of the resulting rate."""

    offsets: list[Offset]  # The left neighbor is first.
    weights: np.ndarray  # One fit for the whole block, in the variables of `fit_levels`.
    precision_bits: int  # The number of fractional bits of a weight.
    bits_per_sample: float


def select_model(levels: np.ndarray, sampler: BlockSampler, period: int) -> ModelSelection:
    """Select the predictor structure for the padded buffer `levels`, which has `period` planes per frame."""
    layout = sampler.layout
    candidate_offsets = _list_candidate_offsets(layout.row_count // layout.height, period)
    regions = _list_regions(layout)
    block_sample_count = layout.row_count * layout.width
    sample_count = max(block_sample_count // _BLOCK_SAMPLES_PER_SELECTED_SAMPLE, _MIN_SELECTION_SAMPLE_COUNT)
    sample_count = min(sample_count, _MAX_SELECTION_SAMPLE_COUNT, block_sample_count)
    row_counts = np.array([len(region) for region in regions])
    runs = sampler.select_runs(np.concatenate(regions), row_counts, -(-sample_count // len(regions)))
    observations = sampler.gather_observations(levels, [*candidate_offsets, ZERO_OFFSET], runs, extra_variable_count=1)
    mean_left_difference = np.abs(observations[:, -2]).mean()
    first_fit = fit_levels(observations.copy(), runs.is_included, initial_weights=np.zeros(len(candidate_offsets)))
    residuals = compute_centered_residuals(observations, first_fit.weights)
    scatter_matrices = fit_levels(observations, runs.is_included, first_fit.weights).scatter_matrices
    selected_indices = sorted(select_features(scatter_matrices))
    offsets = [candidate_offsets[index] for index in selected_indices]
    variable_indices = [*selected_indices, -1]
    weights = solve_weights(scatter_matrices.sum(axis=0)[np.ix_(variable_indices, variable_indices)])

    # The weights need more precision where adjacent levels differ by much more than the residuals.
    abs_residuals = np.abs(residuals)
    prediction_gain = mean_left_difference / (abs_residuals.mean() + 0.3)
    precision_bits = min(_MIN_PRECISION_BITS + round(math.log2(1 + prediction_gain)), MAX_PRECISION_BITS)
    bits_per_nonflat_sample = float(np.log2(1 + 5 * np.rint(abs_residuals)).mean())
    return ModelSelection(offsets, weights, precision_bits, bits_per_nonflat_sample * sampler.nonflat_fraction)


def select_partition(layout: BlockLayout, period: int, bits_per_sample: float) -> PredictorPartition:
    """Select zones that are large enough to amortize the storage and the fitting of their weights."""
    target_sample_count = 8 * _TARGET_ZONE_BYTES / max(bits_per_sample, _MIN_BITS_PER_SAMPLE)
    zone_row_count = max(target_sample_count, _MIN_ZONE_SAMPLE_COUNT) / layout.width
    height = layout.height
    if zone_row_count < height / 4:
        zones_per_plane = int(height / zone_row_count / 2)
        return PredictorPartition(period, frames_per_zone=1, rows_per_zone=math.ceil(height / zones_per_plane))
    frames_per_zone = min(max(round(zone_row_count / height), 1), layout.row_count // height)
    return PredictorPartition(period, frames_per_zone, rows_per_zone=height)


def _list_candidate_offsets(plane_count: int, period: int) -> list[Offset]:
    """Return the neighbors among which the forward selection chooses. The serial neighbors are first."""
    offsets = [(planes_back, *position) for planes_back in (1, 2, period) for position in _SQUARE_POSITIONS]
    offsets += [(1, 0, -2), (1, -2, 0), (1, 0, 2)]
    offsets += [(planes_back, *position) for planes_back in (3, period + 1) for position in _CENTER_LEFT_TOP_POSITIONS]
    offsets += [(planes_back, 0, 0) for planes_back in (*range(4, 11), 2 * period)]
    return _IN_PLANE_OFFSETS + [offset for offset in dict.fromkeys(offsets) if offset[0] < plane_count]


def _list_regions(layout: BlockLayout) -> list[np.ndarray]:
    """Return the row indices of each region that is fitted separately."""
    plane_count = layout.row_count // layout.height
    # The first plane has no previous plane, so it is not representative of a block with many planes.
    first_row_index = layout.height if plane_count > _MAX_REGION_COUNT else 0
    region_count = min(_MAX_REGION_COUNT, max(plane_count, 2), layout.row_count)
    max_row_count = max(layout.height, _MIN_REGION_SAMPLE_COUNT // layout.width)
    regions = []
    for row_indices in np.array_split(np.arange(first_row_index, layout.row_count), region_count):
        start = max(len(row_indices) - max_row_count, 0) // 2
        regions.append(row_indices[start : start + max_row_count])
    return regions
