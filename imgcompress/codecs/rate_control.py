"""Rate control: the search for the quantization step at which an encoding meets a PSNR or size target.

Trial encodings are expensive and estimates are cheap. Each trial therefore corrects the estimate, and the corrected
estimate selects the next trial. The *cost* is the quantity that the target limits: the MSE or the payload size. The
search variable, called *position*, is ±log(step), with the sign that makes the cost increase with the position. Errors
and steps are relative to the peak of each stack.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from imgcompress.codecs.base import Candidate
from imgcompress.exceptions import SizeError, TargetError
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.metrics.distortion import compute_errors, compute_psnr
from imgcompress.options.target import Target, TargetKind

# A trial is accepted if log(cost / max_cost) is between -tolerance and 0.
_SIZE_TOLERANCE = 0.018
_PSNR_TOLERANCE = 0.09 * math.log(10) / 10  # 0.09 dB.
_PLANE_PSNR_TOLERANCE = 2 * _PSNR_TOLERANCE  # The error of a single small plane has larger discontinuities.
_PLANE_NOISE_FACTOR = 4  # The tolerance is at least this factor divided by the square root of the pixel count.

_MAX_ITERATION_COUNT = 40
_POSITION_RESOLUTION = 1e-4
_MIN_COST = 1e-300  # Keeps logarithms finite.
_MIN_SIZE_LIMIT_BYTES = 0.5
_LOSSLESS_LOG_COST_RATIO = -20  # A trial below this ratio is treated as lossless.
_MIN_INTERPOLATION_FRACTION = 0.05
_MAX_INTERPOLATION_FRACTION = 0.95
_BISECTION_INTERVAL = 3
_MAX_LOG_CORRECTION = 3
_MIN_BRACKETING_STRIDE = 0.05
_MAX_BRACKETING_STRIDE = 0.5


class RateDistortionEstimate(NamedTuple):
    """The predicted mean squared error and payload size of an encoding."""

    mse: float
    size_bytes: float


class RateControlledEncoder(Protocol):
    """A transformed image that can be quantized at any step."""

    min_step: float  # At this step, integer samples round-trip exactly, or as accurately as the codec allows.
    max_step: float
    initial_step: float  # The starting point of a search.

    def estimate_rate_distortion(self, step: float) -> RateDistortionEstimate:
        """Return a cheap estimate that is continuous and monotonic in `step`.

        Trial encodings correct its offset, so its slope matters more than its value.
        """

    def encode_at_step(self, step: float) -> Candidate:
        """Quantize the image with `step`."""


@runtime_checkable
class SupportsCalibration(Protocol):
    """An encoder that can correct its MSE estimate at a lower cost than that of a trial reconstruction."""

    def calibrate_estimate(self, step: float) -> None:
        """Make the estimated MSE accurate near `step`."""


class _SearchPoint(NamedTuple):
    position: float
    log_cost_ratio: float  # The target is met if log(cost / max_cost) is at most 0.


class _Trial(NamedTuple):
    candidate: Candidate
    log_cost_ratio: float


def search_step(target: Target, encoder: RateControlledEncoder, stacks: Sequence[PreprocessedStack]) -> Candidate:
    """Find the finest encoding within a size target, or the coarsest encoding that reaches a PSNR target.

    Parameters
    ----------
    target : Target
        A PSNR in dB, or a payload size in bytes.
    encoder : RateControlledEncoder
        The encoder of `stacks`.
    stacks : sequence of PreprocessedStack
        The reference for the MSE.

    Returns
    -------
    Candidate
        An encoding that meets `target`.

    Raises
    ------
    TargetError
        If no step meets `target`. For a size target, the exception is a `SizeError`.
    """
    if target.kind == TargetKind.SIZE:
        max_bytes = max(target.value, _MIN_SIZE_LIMIT_BYTES)
        search = _StepSearch(encoder, _measure_payload_bytes, max_bytes, _SIZE_TOLERANCE, is_size_limited=True)
        trial = search.find_best_trial()
        if trial.log_cost_ratio > 0:
            raise SizeError(int(target.value), len(trial.candidate.payload))
        return trial.candidate

    def measure_mse(candidate: Candidate) -> float:
        return compute_errors(stacks, candidate.reconstruction).mse

    max_mse = max(10 ** (-target.value / 10), _MIN_COST)
    trial = _StepSearch(encoder, measure_mse, max_mse, _PSNR_TOLERANCE).find_best_trial()
    if trial.log_cost_ratio > 0:
        min_mse = max_mse * math.exp(trial.log_cost_ratio)
        max_psnr = math.floor(10 * compute_psnr(min_mse)) / 10
        raise TargetError(f"{target.value:g} dB cannot be reached; the highest PSNR is {max_psnr:g} dB")
    return trial.candidate


def search_step_per_plane(
    max_plane_mse: np.ndarray, encoder: RateControlledEncoder, stack: PreprocessedStack
) -> Candidate:
    """Find the coarsest encoding in which every plane meets a separate MSE limit.

    Parameters
    ----------
    max_plane_mse : ndarray of shape (frame_count, channel_count)
        The limit of each plane, relative to the squared peak.
    encoder : RateControlledEncoder
        The encoder of `stack`.
    stack : PreprocessedStack
        The reference for the MSE.

    Returns
    -------
    Candidate
        An encoding within the limits, or the finest encoding if no step meets them.
    """
    min_mse_limit = max(float(max_plane_mse.min()), _MIN_COST)

    def measure_worst_mse(candidate: Candidate) -> float:
        plane_mse = compute_errors([stack], candidate.reconstruction).plane_mse[0]
        mse_ratios = plane_mse / max_plane_mse.clip(min_mse_limit)
        return min_mse_limit * float(mse_ratios.max())

    # Rounding makes the error of a small plane noisy, so a trial would meet a narrow tolerance only by chance.
    pixel_count = stack.values[0, ..., 0].size
    tolerance = max(_PLANE_PSNR_TOLERANCE, _PLANE_NOISE_FACTOR / math.sqrt(pixel_count))
    return _StepSearch(encoder, measure_worst_mse, min_mse_limit, tolerance).find_best_trial().candidate


def _measure_payload_bytes(candidate: Candidate) -> float:
    return len(candidate.payload)


class _StepSearch:
    """A bracketed search for the position at which log(cost / max_cost) is between -`tolerance` and 0."""

    def __init__(
        self,
        encoder: RateControlledEncoder,
        measure_cost: Callable[[Candidate], float],
        max_cost: float,
        tolerance: float,
        *,
        is_size_limited: bool = False,
    ) -> None:
        self._encoder = encoder
        self._measure_cost = measure_cost
        self._max_cost = max_cost
        self._tolerance = tolerance
        self._target_log_ratio = -tolerance / 2
        self._is_size_limited = is_size_limited
        self._sign = -1 if is_size_limited else 1
        self._min_position, self._max_position = sorted(
            self._sign * math.log(step) for step in (encoder.min_step, encoder.max_step)
        )

    def find_best_trial(self) -> _Trial:
        """Return the trial with the maximum cost within `max_cost`, or with the minimum cost if all exceed it."""
        position = self._find_initial_position()
        lower_point: _SearchPoint | None = None
        upper_point: _SearchPoint | None = None
        best_point = _SearchPoint(self._min_position, -math.inf)
        for trial_index in range(_MAX_ITERATION_COUNT):
            trial = self._encode_trial(position)
            point = _SearchPoint(position, trial.log_cost_ratio)
            is_within_tolerance = -self._tolerance <= point.log_cost_ratio <= 0
            if is_within_tolerance or self._is_range_exhausted(position, point.log_cost_ratio):
                return trial
            del trial  # A candidate is as large as the image, and is rarely needed again.
            if point.log_cost_ratio > 0:
                upper_point = point
            else:
                lower_point = point
            if best_point.log_cost_ratio <= point.log_cost_ratio <= 0:
                best_point = point
            if lower_point is None or upper_point is None:
                position = self._extrapolate_position(point, trial_index)
            elif upper_point.position - lower_point.position < _POSITION_RESOLUTION:
                break
            else:
                position = self._interpolate_position(lower_point, upper_point, trial_index)
        # A discontinuity of the cost skips the tolerance interval.
        return self._find_feasible_trial(best_point.position)

    def _find_initial_position(self) -> float:
        position = self._clip_position(self._sign * math.log(self._encoder.initial_step))
        position = self._invert_estimate(self._target_log_ratio, position)
        if not self._is_size_limited and isinstance(self._encoder, SupportsCalibration):
            self._encoder.calibrate_estimate(math.exp(position))
            position = self._invert_estimate(self._target_log_ratio, position)
        return position

    def _interpolate_position(self, lower_point: _SearchPoint, upper_point: _SearchPoint, trial_index: int) -> float:
        """Return the next position within a bracket.

        A lossless trial or a discontinuity would stall linear interpolation, so the bracket is bisected after a
        lossless trial, and periodically at `_BISECTION_INTERVAL`.
        """
        is_bisection_due = trial_index >= _BISECTION_INTERVAL and (trial_index + 1) % _BISECTION_INTERVAL == 0
        if is_bisection_due or lower_point.log_cost_ratio < _LOSSLESS_LOG_COST_RATIO:
            fraction = 0.5
        else:
            log_ratio_range = upper_point.log_cost_ratio - lower_point.log_cost_ratio
            fraction = (self._target_log_ratio - lower_point.log_cost_ratio) / log_ratio_range
            fraction = min(max(fraction, _MIN_INTERPOLATION_FRACTION), _MAX_INTERPOLATION_FRACTION)
        return lower_point.position + fraction * (upper_point.position - lower_point.position)

    def _extrapolate_position(self, point: _SearchPoint, trial_index: int) -> float:
        """Return the next position from the estimate, corrected by the measurement at `point`."""
        correction = self._target_log_ratio - point.log_cost_ratio
        correction = min(max(correction, -_MAX_LOG_CORRECTION), _MAX_LOG_CORRECTION)
        corrected_log_ratio = self._estimate_log_ratio(point.position) + correction
        corrected_position = self._invert_estimate(corrected_log_ratio, point.position)
        # The stride doubles with each further trial, until the limit is bracketed or the range is exhausted.
        base_stride = max(abs(corrected_position - point.position), self._tolerance / 8)
        stride = base_stride * 2 ** max(0, trial_index - 1)
        return self._clip_position(point.position + math.copysign(stride, correction))

    def _find_feasible_trial(self, position: float) -> _Trial:
        """Encode at `position`, and back off exponentially until the target is met or the range is exhausted.

        An encoder that adapts to its trials may not reproduce an earlier result at the same position.
        """
        backoff = _POSITION_RESOLUTION
        trial = self._encode_trial(position)
        while trial.log_cost_ratio > 0 and position > self._min_position:
            position = max(position - backoff, self._min_position)
            backoff *= 4
            trial = self._encode_trial(position)
        return trial

    def _invert_estimate(self, log_ratio: float, start_position: float) -> float:
        """Return the position at which the estimate equals `log_ratio`, or the nearest end of the range."""
        max_residual = self._tolerance / 10
        position = start_position
        residual = self._estimate_log_ratio(position) - log_ratio
        previous_position = position
        previous_residual = residual

        # Short strides avoid unnecessary estimates at distant steps.
        while abs(residual) > max_residual and residual * previous_residual > 0:
            if self._is_range_exhausted(position, previous_residual):
                return position
            previous_position = position
            previous_residual = residual
            stride = min(max(abs(residual), _MIN_BRACKETING_STRIDE), _MAX_BRACKETING_STRIDE)
            position = self._clip_position(position - math.copysign(stride, residual))
            residual = self._estimate_log_ratio(position) - log_ratio

        # Refine the bracket with the Illinois variant of regula falsi.
        for _ in range(_MAX_ITERATION_COUNT):
            if abs(residual) <= max_residual or abs(position - previous_position) < _POSITION_RESOLUTION:
                break
            next_position = position - residual * (position - previous_position) / (residual - previous_residual)
            next_residual = self._estimate_log_ratio(next_position) - log_ratio
            if next_residual * residual < 0:
                previous_position = position
                previous_residual = residual
            else:
                previous_residual /= 2
            position = next_position
            residual = next_residual
        return position

    def _encode_trial(self, position: float) -> _Trial:
        candidate = self._encoder.encode_at_step(math.exp(self._sign * position))
        cost = self._measure_cost(candidate)
        return _Trial(candidate, self._compute_log_ratio(cost))

    def _estimate_log_ratio(self, position: float) -> float:
        estimate = self._encoder.estimate_rate_distortion(math.exp(self._sign * position))
        cost = estimate.size_bytes if self._is_size_limited else estimate.mse
        return self._compute_log_ratio(cost)

    def _compute_log_ratio(self, cost: float) -> float:
        return math.log(max(cost, _MIN_COST) / self._max_cost)

    def _clip_position(self, position: float) -> float:
        return min(max(position, self._min_position), self._max_position)

    def _is_range_exhausted(self, position: float, log_cost_ratio: float) -> bool:
        """Return whether `position` is the minimum if `log_cost_ratio` is positive, or the maximum otherwise."""
        boundary_position = self._min_position if log_cost_ratio > 0 else self._max_position
        return position == boundary_position
