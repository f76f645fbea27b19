"""The rate-controlled encoder of the patch codec, and its candidates."""

import math
from collections.abc import Sequence

import numpy as np

from imgcompress.codecs.base import Candidate, EncoderStats
from imgcompress.codecs.patch.bitstream import (
    MAX_CHANNEL_COUNT,
    MAX_STEP,
    MIN_STEP,
    count_padded_samples,
    serialize_payload,
)
from imgcompress.codecs.patch.model import MSE_MODEL_PATH, PERCEPTUAL_MODEL_PATH, Model, read_model
from imgcompress.codecs.patch.rate_estimation import RateDistortionEstimator, probe_mse
from imgcompress.codecs.patch.stack_encoder import QuantizedStack, TransformedStack
from imgcompress.codecs.rate_control import RateDistortionEstimate
from imgcompress.exceptions import InputError
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.utils.caching import cached_property
from imgcompress.utils.limits import MAX_SAMPLES

# For each quality, the steps at which the training photos have the PSNR (MSE model) or the SSIMULACRA 2 score
# (perceptual model) of Pillow's JPEG. The perceptual step of quality 85 is slightly finer, so that no photo scores
# below 77.
_QUALITIES = (1, 5, 10, 20, 35, 50, 75, 85, 90, 95, 100)
_MSE_QUALITY_STEPS = np.array([340, 200, 110, 63, 44, 35, 24, 18, 14, 10, 5]) / 255
_PERCEPTUAL_QUALITY_STEPS = np.array([340, 260, 148, 69, 38.4, 27.7, 16.2, 10.35, 8.3, 5.6, 3]) / 1000
_GRAY_STEP_RATIO = 0.82  # JPEG scores higher on gray images, which have no chroma to subsample.

_MSE_INITIAL_STEP = 24 / 255
_PERCEPTUAL_INITIAL_STEP = 0.016
# The steps for which the split flags are optimized, because they are selected before the step is known.
_MSE_SPLIT_STEP = 30 / 255
_PERCEPTUAL_SPLIT_STEP = 0.02
# The steps at which integer samples round-trip, in levels.
_MSE_LOSSLESS_STEP = 0.04
_PERCEPTUAL_LOSSLESS_STEP = 0.0004

_STEP_TO_RMSE_RATIO = 5.5  # The approximate ratio of the quantization step to the resulting RMSE.
_MIN_PROBED_PIXEL_COUNT = 1_500_000  # In smaller images, a probe saves too little time and is too inaccurate.


class PatchCandidate(Candidate):
    """The stacks of an image, quantized with one model at one step."""

    def __init__(self, stacks: list[QuantizedStack]) -> None:
        self.stacks = stacks

    def _encode_payload(self) -> bytes:
        encoded_stacks = [stack.encode_tiles() for stack in self.stacks]
        return serialize_payload(self.stacks[0].model, self.stacks[0].step, encoded_stacks)

    def _compute_reconstruction(self) -> list[np.ndarray]:
        return [stack.create_synthesizer().synthesize_frames() for stack in self.stacks]

    def _compute_stats(self) -> EncoderStats:
        counts_by_plane = [value_counts for stack in self.stacks for value_counts in stack.count_coded_values()]
        ranks = [math.ceil(value_counts.mean()) for value_counts in counts_by_plane]
        stored_value_count = sum(int(value_counts.sum()) for value_counts in counts_by_plane)
        return EncoderStats(layout="patches", ranks=ranks, values_stored=stored_value_count)


class PatchEncoder:
    """A transformed image that can be quantized at any step. The class implements `RateControlledEncoder`.

    Parameters
    ----------
    model : Model
        The trained model.
    stacks : sequence of PreprocessedStack
        The stacks of the image.
    target_psnr : float, optional
        Optimize the transform for the steps that reach approximately this PSNR, in dB.

    Raises
    ------
    InputError
        If a stack exceeds `MAX_CHANNEL_COUNT` channels, or the padded image exceeds `MAX_SAMPLES` samples.
    """

    def __init__(self, model: Model, stacks: Sequence[PreprocessedStack], target_psnr: float | None = None) -> None:
        _check_size_limits(model, stacks)
        split_step = _select_split_step(model, target_psnr)
        self._model = model
        self.stacks = [TransformedStack(model, stack, split_step) for stack in stacks]

        has_float_stack = any(stack.spec.dtype.kind == "f" for stack in stacks)
        level_count = math.inf if has_float_stack else max(stack.spec.peak for stack in stacks)
        lossless_step = _PERCEPTUAL_LOSSLESS_STEP if model.is_perceptual else _MSE_LOSSLESS_STEP
        self.min_step = max(lossless_step / level_count, MIN_STEP)
        self.max_step = MAX_STEP
        self.initial_step = _PERCEPTUAL_INITIAL_STEP if model.is_perceptual else _MSE_INITIAL_STEP

    def get_step_for_quality(self, quality: float) -> float:
        """Return the step at which a photo matches Pillow's JPEG at `quality`, which ranges from 1 to 100.

        The perceptual model matches the SSIMULACRA 2 score of the JPEG file, and the MSE model matches its PSNR.
        """
        steps = _PERCEPTUAL_QUALITY_STEPS if self._model.is_perceptual else _MSE_QUALITY_STEPS
        if self._model.is_perceptual and all(stack.spec.channel_count == 1 for stack in self.stacks):
            steps = steps * _GRAY_STEP_RATIO
        log_step = np.interp(quality, _QUALITIES, np.log(steps))
        return math.exp(log_step)

    @cached_property
    def _estimators(self) -> list[RateDistortionEstimator]:
        return [RateDistortionEstimator(self._model, stack) for stack in self.stacks]

    def estimate_rate_distortion(self, step: float) -> RateDistortionEstimate:
        """Return the estimated MSE over all samples and the estimated payload size at `step`."""
        estimates = [estimator.estimate_rate_distortion(step) for estimator in self._estimators]
        sample_counts = [stack.spec.sample_count for stack in self.stacks]
        mse = np.average([estimate.mse for estimate in estimates], weights=sample_counts)
        return RateDistortionEstimate(float(mse), sum(estimate.size_bytes for estimate in estimates))

    def calibrate_estimate(self, step: float) -> None:
        """Make the estimated MSE nearly exact around `step`, in less time than a trial encoding takes."""
        for stack, estimator in zip(self.stacks, self._estimators, strict=True):
            if stack.mosaic.height * stack.mosaic.width >= _MIN_PROBED_PIXEL_COUNT:
                measured_mse = probe_mse(stack, stack.quantize_at_step(step))
                estimator.calibrate_mse(step, measured_mse)

    def encode_at_step(self, step: float) -> PatchCandidate:
        """Quantize the image at `step`, after clipping it to the valid range and rounding it to float32."""
        clipped_step = min(max(step, MIN_STEP), MAX_STEP)
        stored_step = float(np.float32(clipped_step))
        return PatchCandidate([stack.quantize_at_step(stored_step) for stack in self.stacks])


def create_encoder(
    stacks: Sequence[PreprocessedStack], *, is_perceptual: bool = False, target_psnr: float | None = None
) -> PatchEncoder:
    """Transform an image with one of the installed models.

    Parameters
    ----------
    stacks : sequence of PreprocessedStack
        The stacks of the image.
    is_perceptual : bool, default False
        Optimize perceptual quality instead of the MSE. Each stack must then have 1 or 3 channels.
    target_psnr : float, optional
        Optimize the transform for the steps that reach approximately this PSNR, in dB.

    Returns
    -------
    PatchEncoder
        An encoder that can quantize the image at any step.
    """
    model_path = PERCEPTUAL_MODEL_PATH if is_perceptual else MSE_MODEL_PATH
    model = read_model(model_path)
    return PatchEncoder(model, stacks, target_psnr)


def _check_size_limits(model: Model, stacks: Sequence[PreprocessedStack]) -> None:
    """Raise InputError if the format cannot represent `stacks`."""
    specs = [stack.spec for stack in stacks]
    channel_count = max(spec.channel_count for spec in specs)
    if channel_count > MAX_CHANNEL_COUNT:
        raise InputError(
            f"channel count is {channel_count:,}; expected at most {MAX_CHANNEL_COUNT:,} channels "
            "for compress (try pca)"
        )
    padded_sample_count = count_padded_samples(model, specs)
    if padded_sample_count > MAX_SAMPLES:
        raise InputError(
            f"sample count with patch padding is {padded_sample_count:,}, which exceeds the limit of {MAX_SAMPLES:,}"
        )


def _select_split_step(model: Model, target_psnr: float | None) -> float:
    """Return the step for which the split flags are optimized."""
    if target_psnr is not None:
        return max(_STEP_TO_RMSE_RATIO * 10 ** (-target_psnr / 20), MIN_STEP)
    return _PERCEPTUAL_SPLIT_STEP if model.is_perceptual else _MSE_SPLIT_STEP
