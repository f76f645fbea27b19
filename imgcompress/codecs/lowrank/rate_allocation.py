"""Encoding at a size or PSNR target, where both the rank and the quantization step are free parameters.

Steps, noise levels and errors are relative to the peak.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from imgcompress.codecs.base import Candidate
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.codecs.lowrank.matrices import EncodedMatrix, LowRankCandidate, MatrixSet
from imgcompress.codecs.lowrank.matrix_batch import create_batch_solver
from imgcompress.codecs.lowrank.quantization import (
    compute_lossless_noise,
    compute_step_for_noise,
    count_quantized_values,
    quantize_batch,
    quantize_factors,
)
from imgcompress.codecs.rate_control import RateDistortionEstimate, search_step, search_step_per_plane
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.metrics.distortion import compute_errors
from imgcompress.options.target import Target

_MAX_NOISE = 0.15
_MAX_UNEXPLAINED_PLANE_VARIANCE = 0.1  # As a fraction.
_CONSTANT_PLANE_MAX_MSE = 1e-6

# Storing a component improves the rate-distortion trade-off if its energy per stored value exceeds about 0.3 step².
# The retained fraction of its entries rises from 0 to 1 between these two values, so that the size and the error are
# continuous in the step, as the search requires.
_RAMP_START_ENERGY = 0.27
_RAMP_END_ENERGY = 0.33
_RATE_MODEL_ENERGY_GAIN = 16

# The estimated cost per value at the balanced step, which trades the quantization error against the truncation error.
_BITS_PER_FACTOR_VALUE = 2.4
_BITS_PER_PROTOTYPE_VALUE = 5.5
_LABEL_COMPRESSION_RATIO = 0.6  # The cost of a label divided by log2(rank).
_TRUNCATION_TO_BALANCED_NOISE_RATIO = 3
_BALANCED_TO_MIN_NOISE_RATIO = 30

_MIN_RANK_RATIO = 1.08  # Ranks with a smaller ratio are too similar to justify another factorization.
_MAX_NON_MONOTONIC_RANK = 4  # Up to this number of prototypes, adding one can reduce the size of the labels.
_STEP_REFINEMENT_EXPONENT = 0.15  # A higher rank has a lower truncation error, and therefore a finer balanced step.
_MIN_BUDGET_FRACTION = 0.96
_STEP_SIZE_TOLERANCE = 0.15  # The fraction of the step-dependent bytes that the step search may add or remove.


def encode_at_size_or_psnr(matrix_set: MatrixSet, target: Target) -> Candidate:
    """Search for the ranks and the step that meet a size or PSNR `target`. nmf and vq support only a size."""
    if matrix_set.options.method.is_truncatable:
        return search_step(target, TruncatingEncoder(matrix_set), matrix_set.stacks)
    encoder = select_rank_for_size(matrix_set, int(target.value))
    return search_step(target, encoder, matrix_set.stacks)


def encode_at_band_psnr(matrix_set: MatrixSet, psnr: float) -> Candidate:
    """Encode every plane with at least `psnr` dB relative to the range of that plane, with one step per stack."""

    def encode_stack(stack: PreprocessedStack) -> Sequence[EncodedMatrix]:
        max_mse_for_psnr = stack.relative_plane_ranges**2 * 10 ** (-psnr / 10)
        # A few bright pixels can determine the range of a plane, so a PSNR limit alone could discard them.
        max_plane_mse = np.minimum(max_mse_for_psnr, _MAX_UNEXPLAINED_PLANE_VARIANCE * _compute_plane_variances(stack))
        max_plane_mse = np.where(max_plane_mse > 0, max_plane_mse, _CONSTANT_PLANE_MAX_MSE)
        encoder = TruncatingEncoder(MatrixSet([stack], matrix_set.options))
        candidate = search_step_per_plane(max_plane_mse, encoder, stack)
        return cast(LowRankCandidate, candidate).encoded_matrices

    encodings_by_stack = matrix_set.map_parallel(encode_stack, matrix_set.stacks)
    return LowRankCandidate(matrix_set, list(chain.from_iterable(encodings_by_stack)))


class _ComponentSelection(NamedTuple):
    """The components of one batch at some step. Energies are in units of the squared peak."""

    energies: np.ndarray  # Shape (matrix_count, max_rank).
    retained_fractions: np.ndarray  # 0 for the components beyond the rank of a matrix.
    total_energies: np.ndarray | float  # The energy of all components of each matrix, including the discarded ones.


class TruncatingEncoder:
    """The `RateControlledEncoder` of svd and pca.

    It retains the components of all matrices whose energy exceeds a threshold that depends on the step.
    """

    def __init__(self, matrix_set: MatrixSet) -> None:
        matrices = [batch[0] for batch in matrix_set.batches]
        self._matrix_set = matrix_set
        self._solvers = matrix_set.map_batches(create_batch_solver, matrix_set.batches)
        self._energy_scales = [
            matrix.compute_energy_scale(solver.scale) for matrix, solver in zip(matrices, self._solvers, strict=True)
        ]
        self._batch_indices = range(len(matrices))
        self.min_step = min(
            _compute_step_at_rank(matrix, compute_lossless_noise(matrix.spec) / 2, min(matrix.shape))
            for matrix in matrices
        )
        self.max_step = max(_compute_step_at_rank(matrix, _MAX_NOISE, 1) for matrix in matrices)
        # A search that starts at a coarse step does not compute components that it later discards.
        self.initial_step = self.max_step / 2

    def estimate_rate_distortion(self, step: float) -> RateDistortionEstimate:
        """Estimate the MSE and the payload size at `step` from the energies of the components."""
        squared_error = 0.0
        bit_count = 0.0
        selections = self._matrix_set.map_batches(partial(self._select_components, step), self._batch_indices)
        for batch, selection in zip(self._matrix_set.batches, selections, strict=True):
            energies, retained_fractions, total_energies = selection
            component_length = sum(batch[0].shape)
            truncation_error = float(np.maximum(total_energies - np.vecdot(retained_fractions, energies), 0).sum())
            quantization_error = retained_fractions.sum() * component_length * step**2 / 12
            squared_error += truncation_error + quantization_error
            scaled_variances = _RATE_MODEL_ENERGY_GAIN * energies / (component_length * step**2)
            log_variances = np.log2(2 + scaled_variances)
            bit_count += component_length * float(np.vdot(retained_fractions, log_variances)) / 2
        return RateDistortionEstimate(squared_error / self._matrix_set.sample_count, bit_count / 8)

    def encode_at_step(self, step: float) -> LowRankCandidate:
        """Compute the components above the threshold for `step`, and quantize them."""

        def encode_batch(batch_index: int) -> list[EncodedMatrix]:
            batch = self._matrix_set.batches[batch_index]
            retained_fractions = self._select_components(step, batch_index).retained_fractions
            solution = self._solvers[batch_index].solve_above_threshold(self._compute_threshold(step, batch_index))
            factorizations = solution if isinstance(solution, list) else [solution]
            is_retained = np.arange(retained_fractions.shape[1]) < [[factors.rank] for factors in factorizations]
            steps = [step] * len(batch)
            quantized_batch = quantize_batch(factorizations, batch[0].spec.peak, steps, retained_fractions[is_retained])
            return [
                EncodedMatrix.from_factors(matrix, matrix.exclude_inpainted_samples(factors), quantized_factors)
                for matrix, factors, quantized_factors in zip(batch, factorizations, quantized_batch, strict=True)
            ]

        encoded_batches = self._matrix_set.map_batches(encode_batch, self._batch_indices)
        return LowRankCandidate(self._matrix_set, list(chain.from_iterable(encoded_batches)))

    def _compute_threshold(self, step: float, batch_index: int) -> float:
        """Return the energy below which a component is discarded, in the units of the solver."""
        component_length = sum(self._matrix_set.batches[batch_index][0].shape)
        return _RAMP_START_ENERGY * component_length * step**2 / self._energy_scales[batch_index]

    def _select_components(self, step: float, batch_index: int) -> _ComponentSelection:
        """Select the components of one batch at `step`. The first one of a matrix is always retained completely."""
        component_length = sum(self._matrix_set.batches[batch_index][0].shape)
        solver = self._solvers[batch_index]
        energy_scale = self._energy_scales[batch_index]
        threshold = self._compute_threshold(step, batch_index)
        energies = np.atleast_2d(solver.compute_energies_above(threshold)) * energy_scale
        energies_per_value = energies / (component_length * step**2)
        retained_fractions = np.interp(energies_per_value, (_RAMP_START_ENERGY, _RAMP_END_ENERGY), (0, 1))
        retained_fractions[:, 0] = 1
        return _ComponentSelection(energies, retained_fractions, solver.energy * energy_scale)


class FixedRankEncoder:
    """The `RateControlledEncoder` of nmf and vq, which factorizes the matrices once at `rank`.

    Attributes
    ----------
    is_exact : bool
        Whether the truncation error is too small to change a sample.
    step_dependent_fraction : float
        The estimated fraction of the payload that depends on the step, which is everything except labels.
    """

    def __init__(self, matrix_set: MatrixSet, rank: int) -> None:
        matrices = matrix_set.matrices
        factors_by_matrix = matrix_set.map_parallel(lambda matrix: matrix.compute_factors([rank])[0], matrices)
        self._matrix_set = matrix_set
        self._rank = rank
        self._factorizations = list(zip(matrices, factors_by_matrix, strict=True))
        self._quantized_value_count = sum(map(count_quantized_values, factors_by_matrix))
        squared_error = sum(
            (factors.rmse / matrix.spec.peak) ** 2 * matrix.size for matrix, factors in self._factorizations
        )
        self._truncation_mse = squared_error / matrix_set.sample_count
        self._min_noise = min(compute_lossless_noise(matrix.spec) for matrix in matrices) / 2
        truncation_rmse = math.sqrt(self._truncation_mse)
        self.is_exact = truncation_rmse < self._min_noise

        # A coarser step reduces only the step-dependent bytes. If labels dominate the payload, it would increase the
        # error greatly for a negligible saving.
        label_bytes = _estimate_payload_bytes(matrix_set, rank, step_refinement=0)
        self.step_dependent_fraction = 1 - label_bytes / _estimate_payload_bytes(matrix_set, rank)
        balanced_noise = truncation_rmse * math.sqrt(self.step_dependent_fraction) / _TRUNCATION_TO_BALANCED_NOISE_RATIO
        has_label_bytes = self.step_dependent_fraction < 1
        max_noise = 2 * balanced_noise if has_label_bytes else max(truncation_rmse, _MAX_NOISE)
        self.min_step = self._compute_step(balanced_noise / _BALANCED_TO_MIN_NOISE_RATIO)
        self.initial_step = self._compute_step(balanced_noise)
        self.max_step = self._compute_step(max_noise)

    def estimate_rate_distortion(self, step: float) -> RateDistortionEstimate:
        """Estimate the MSE and the payload size at `step`."""
        quantization_mse = self._quantized_value_count * step**2 / 12 / self._matrix_set.sample_count
        size_bytes = _estimate_payload_bytes(self._matrix_set, self._rank, self.initial_step / step)
        return RateDistortionEstimate(self._truncation_mse + quantization_mse, size_bytes)

    def encode_at_step(self, step: float) -> LowRankCandidate:
        """Quantize the factors at `step`."""
        encoded_matrices = [
            EncodedMatrix.from_factors(matrix, factors, quantize_factors(factors, matrix.spec.peak, step))
            for matrix, factors in self._factorizations
        ]
        return LowRankCandidate(self._matrix_set, encoded_matrices)

    def measure_payload_bytes(self, step: float) -> int:
        """Encode at `step`, and return the size of the payload."""
        return len(self.encode_at_step(step).payload)

    def _compute_step(self, noise: float) -> float:
        """Return the step that adds the RMS error ``max(noise, self._min_noise)``."""
        sample_count = self._matrix_set.sample_count
        return compute_step_for_noise(max(noise, self._min_noise), sample_count, self._quantized_value_count)


def select_rank_for_size(matrix_set: MatrixSet, max_bytes: int) -> FixedRankEncoder:
    """Return an encoder whose payload size is close to `max_bytes`. Each trial recalibrates the size estimate."""
    has_label_factor = matrix_set.options.method.has_label_factor
    estimate_bytes = partial(_estimate_payload_bytes, matrix_set)
    untried_ranks = list(range(1, _get_max_rank(matrix_set) + 1))[: matrix_set.options.method.max_search_rank]
    best_encoder = None
    size_correction = 1.0
    while untried_ranks:
        fitting_rank_count = bisect_right(untried_ranks, max_bytes / size_correction, key=estimate_bytes)
        rank = untried_ranks[max(fitting_rank_count - 1, 0)]
        encoder = FixedRankEncoder(matrix_set, rank)
        size_bytes = encoder.measure_payload_bytes(encoder.initial_step)
        # The step search removes the remaining difference, but it cannot change the size of the labels.
        tolerance = _STEP_SIZE_TOLERANCE * encoder.step_dependent_fraction
        if size_bytes <= max_bytes:
            # No coarser step is needed, and on graphics a coarser step can even increase the size.
            encoder.max_step = encoder.initial_step
            is_feasible = True
        else:
            is_within_tolerance = size_bytes <= (1 + tolerance) * max_bytes
            is_feasible = is_within_tolerance and encoder.measure_payload_bytes(encoder.max_step) <= max_bytes
        uses_budget = size_bytes >= (_MIN_BUDGET_FRACTION - tolerance) * max_bytes
        if is_feasible and (uses_budget or encoder.is_exact):
            return encoder
        if not has_label_factor:
            refinement_factor = (max_bytes / size_bytes) ** _STEP_REFINEMENT_EXPONENT
            size_correction = size_bytes / estimate_bytes(rank) * refinement_factor
        elif rank > 1:  # The labels are constant at rank 1, so its size does not calibrate the estimate.
            size_correction = size_bytes / estimate_bytes(rank)
        if is_feasible:
            best_encoder = encoder
        untried_ranks = _filter_untried_ranks(untried_ranks, rank, is_feasible, has_label_factor)
    return encoder if best_encoder is None else best_encoder


def _get_max_rank(matrix_set: MatrixSet) -> int:
    """Return the maximum rank over all matrices of `matrix_set`."""
    shapes = [matrix.shape for matrix in matrix_set.matrices]
    if matrix_set.options.method.has_label_factor:
        return max(row_count for row_count, _ in shapes)
    return max(min(shape) for shape in shapes)


def _filter_untried_ranks(ranks: list[int], trial_rank: int, is_feasible: bool, has_label_factor: bool) -> list[int]:
    """Return the `ranks` that can still improve the result after a trial at `trial_rank`."""
    if is_feasible:
        return [rank for rank in ranks if rank > trial_rank * _MIN_RANK_RATIO]
    next_rank_may_fit = has_label_factor and trial_rank < _MAX_NON_MONOTONIC_RANK
    return [
        rank for rank in ranks if rank < trial_rank / _MIN_RANK_RATIO or (next_rank_may_fit and rank == trial_rank + 1)
    ]


def _estimate_payload_bytes(matrix_set: MatrixSet, rank: int, step_refinement: float = 1) -> float:
    """Estimate the payload size at `rank`, and at the balanced step divided by `step_refinement`."""
    has_label_factor = matrix_set.options.method.has_label_factor
    balanced_bits_per_value = _BITS_PER_PROTOTYPE_VALUE if has_label_factor else _BITS_PER_FACTOR_VALUE
    bits_per_value = math.log2(1 + (2**balanced_bits_per_value - 1) * step_refinement)
    shapes = [matrix.shape for matrix in matrix_set.matrices]
    if has_label_factor:
        label_bit_counts = [_LABEL_COMPRESSION_RATIO * row_count * math.log2(rank) for row_count, _ in shapes]
        prototype_bit_counts = [bits_per_value * rank * column_count for _, column_count in shapes]
        bit_count = sum(map(operator.add, label_bit_counts, prototype_bit_counts))
    else:
        bit_count = sum(bits_per_value * rank * (row_count + column_count) for row_count, column_count in shapes)
    return bit_count / 8


def _compute_step_at_rank(matrix: ImageMatrix, noise: float, rank: int) -> float:
    """Return the step at which quantizing `rank` components of `matrix` adds the RMS error `noise`."""
    return compute_step_for_noise(noise, matrix.size, rank * sum(matrix.shape))


def _compute_plane_variances(stack: PreprocessedStack) -> np.ndarray:
    """Compute the MSE of replacing each plane by its mean. The result has shape (frame_count, channel_count)."""
    with np.errstate(over="ignore"):
        plane_means = stack.values.mean(axis=1, dtype=np.float64).mean(axis=1)[:, None, None]
    constant_planes = np.broadcast_to(stack.spec.round_to_samples(plane_means), stack.spec.shape)
    return compute_errors([stack], [constant_planes]).plane_mse[0]
