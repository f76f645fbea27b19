"""Fitting and rounding of the weights of all zones of a block."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from imgcompress.codecs.predictive.block_model import (
    MAX_BIAS,
    SERIAL_OFFSETS,
    compute_max_slope,
    compute_max_weight,
    list_scale_offsets,
    list_slope_offsets,
)
from imgcompress.codecs.predictive.fitting import (
    LinearFit,
    fit_levels,
    fit_magnitudes,
    round_parameters,
    round_weights,
)
from imgcompress.codecs.predictive.model_selection import ModelSelection
from imgcompress.codecs.predictive.predictor import (
    BIAS_BITS,
    MAX_SCALE_WEIGHT,
    MAX_WEIGHT,
    SCALE_WEIGHT_BITS,
    ZERO_OFFSET,
    Predictor,
    PredictorPartition,
)
from imgcompress.codecs.predictive.sampling import BlockSampler, RunSelection
from imgcompress.utils.parallel import split_into_blocks

# A zone is fitted to one in this many of its samples outside flat neighborhoods, within the following limits.
_LEVEL_SUBSAMPLING = 48
_MAGNITUDE_SUBSAMPLING = 40
_MIN_FIT_SAMPLE_COUNT = 640
_MAX_FIT_SAMPLE_COUNT = 3000
_BATCH_SAMPLE_COUNT = 1 << 13  # The observations of this many samples fit in the CPU cache.


class ZoneFitter:
    """The two stages of fitting a predictor. The second one needs the magnitudes that result from the first.

    Parameters
    ----------
    levels : ndarray
        The padded buffer of the levels.
    sampler : BlockSampler
        The sampler of `levels`.
    partition : PredictorPartition
        The zones.
    """

    def __init__(self, levels: np.ndarray, sampler: BlockSampler, partition: PredictorPartition) -> None:
        self._levels = levels
        self._sampler = sampler
        self._partition = partition
        self._plane_count = sampler.layout.row_count // sampler.layout.height
        self._scale_offsets = list_scale_offsets(self._plane_count, partition.period)
        zone_indices = partition.compute_zone_indices(self._plane_count, sampler.layout.height)
        self._row_order = np.argsort(zone_indices, kind="stable")
        self._row_counts = np.bincount(zone_indices)

    def fit_level_model(self, selection: ModelSelection, max_level: int) -> Predictor:
        """Return a predictor whose scale parameters are 0."""
        offsets = [*selection.offsets, ZERO_OFFSET]
        fits = []
        for runs in self._iter_batches(_LEVEL_SUBSAMPLING):
            observations = self._sampler.gather_observations(self._levels, offsets, runs, extra_variable_count=1)
            fits.append(fit_levels(observations, runs.is_included, selection.weights))
        fit = _merge_fits(fits, len(selection.offsets))
        weight_multiplier = 1 << selection.precision_bits
        max_weight = min(MAX_WEIGHT, compute_max_weight(selection.precision_bits))
        weights = round_weights(fit.weights * weight_multiplier, max_weight)
        zone_count = len(weights)
        return Predictor(
            max_level=max_level,
            uses_flat_rule=self._sampler.uses_flat_rule,
            offsets=selection.offsets,
            partition=self._partition,
            precision_bits=selection.precision_bits,
            weights=weights,
            biases=_round_biases(fit, weights / weight_multiplier),
            scale_weights=np.zeros((zone_count, len(self._scale_offsets)), np.int64),
            scale_biases=np.zeros(zone_count, np.int64),
            scale_slopes=np.zeros(zone_count, np.int64),
        )

    def fit_scale_model(self, predictor: Predictor, magnitudes: np.ndarray) -> Predictor:
        """Return `predictor` with the scale parameters for the padded buffer `magnitudes`."""
        fits = [
            fit_magnitudes(self._gather_scale_observations(magnitudes, runs), runs.is_included)
            for runs in self._iter_batches(_MAGNITUDE_SUBSAMPLING)
        ]
        fit = _merge_fits(fits, len(self._scale_offsets))
        weight_multiplier = 1 << SCALE_WEIGHT_BITS
        slope_multiplier = 1 << predictor.max_level.bit_length()
        weights = round_weights(fit.weights[:, :-1] * weight_multiplier, MAX_SCALE_WEIGHT)
        slopes = round_parameters(fit.weights[:, -1] * slope_multiplier, compute_max_slope(predictor.max_level))
        biases = _round_biases(fit, np.column_stack([weights / weight_multiplier, slopes / slope_multiplier]))
        return replace(predictor, scale_weights=weights, scale_biases=biases, scale_slopes=slopes)

    def _gather_scale_observations(self, magnitudes: np.ndarray, runs: RunSelection) -> np.ndarray:
        """Return observations whose features are the scale neighbors and the mean level of the slope neighbors."""
        slope_offsets = list_slope_offsets(self._plane_count, self._partition.period)
        levels = self._sampler.gather_observations(self._levels, [SERIAL_OFFSETS[0], *slope_offsets], runs)
        offsets = [*self._scale_offsets, ZERO_OFFSET]
        observations = self._sampler.gather_observations(magnitudes, offsets, runs, extra_variable_count=2)
        slope_index = len(self._scale_offsets)
        observations[:, slope_index + 1] = observations[:, slope_index]
        observations[:, slope_index] = levels[:, 0] + levels[:, 1:].mean(axis=1)
        return observations

    def _iter_batches(self, subsampling: int) -> Iterator[RunSelection]:
        zone_sample_count = int(self._row_counts.max()) * self._sampler.layout.width
        nonflat_sample_count = int(zone_sample_count * self._sampler.nonflat_fraction)
        sample_count = max(nonflat_sample_count // subsampling, _MIN_FIT_SAMPLE_COUNT)
        sample_count = min(sample_count, _MAX_FIT_SAMPLE_COUNT, zone_sample_count)
        runs = self._sampler.select_runs(self._row_order, self._row_counts, sample_count)
        return map(runs.select_groups, split_into_blocks(len(self._row_counts), sample_count, _BATCH_SAMPLE_COUNT))


def _merge_fits(fits: Sequence[LinearFit], neighbor_count: int) -> LinearFit:
    """Concatenate `fits`, and convert the first `neighbor_count` features and the response from differences."""
    weights, means, scatter_matrices = map(np.concatenate, zip(*fits, strict=True))
    weights[:, 0] += 1 - weights[:, 1:neighbor_count].sum(axis=1)
    means[:, 1:neighbor_count] += means[:, :1]
    means[:, -1] += means[:, 0]
    return LinearFit(weights, means, scatter_matrices)


def _round_biases(fit: LinearFit, rounded_weights: np.ndarray) -> np.ndarray:
    return round_parameters(fit.compute_biases(rounded_weights) * (1 << BIAS_BITS), MAX_BIAS)
