"""The predictive codec for an error bound or a high PSNR (chunk type GRD2).

It quantizes the samples uniformly and codes the levels losslessly.
"""

import math
from collections.abc import Sequence

import numpy as np

from imgcompress.codecs.base import Candidate, DeferredCandidate, PayloadInfo
from imgcompress.codecs.predictive.size_estimation import plan_bounded_quantization, plan_quantization
from imgcompress.codecs.predictive.volume import VolumeDecoder, decode_volume, encode_volume
from imgcompress.codecs.quantization import UniformQuantizer, parse_quantizer, serialize_quantizer
from imgcompress.exceptions import TargetError
from imgcompress.image.data import ImageData
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader
from imgcompress.metrics.distortion import compute_errors
from imgcompress.options.target import Target, TargetKind

_MAX_TRIAL_COUNT = 6
# Ratios of the measured MSE to its limit.
_MIN_ACCEPTED_MSE_RATIO = 0.98
_TARGET_MSE_RATIO = 0.99
# Limits on the change of the step between two trials.
_MIN_STEP_FACTOR = 0.7
_MAX_STEP_FACTOR = 1.2


def create_candidate(image: ImageData, target: Target) -> Candidate | None:
    """Create a quantized encoding, which is computed on demand.

    Parameters
    ----------
    image : ImageData
        An image of any dtype and shape.
    target : Target
        An error bound, or a PSNR in dB.

    Returns
    -------
    Candidate or None
        None if the format cannot represent the required steps. If no trial reaches a PSNR target, reading the payload
        raises TargetError.
    """
    stacks = image.preprocessed_stacks
    if target.kind == TargetKind.PSNR:
        step = _compute_initial_step(_convert_psnr_to_mse(target.value))
        plans = [plan_quantization(stack, UniformQuantizer.from_relative_step(stack.spec, step)) for stack in stacks]
    else:
        plans = [plan_bounded_quantization(stack, target) for stack in stacks]
    estimated_min_bytes = sum(plan.estimated_min_bytes for plan in plans)
    if not math.isfinite(estimated_min_bytes):
        return None

    def encode_payload() -> bytes:
        if target.kind == TargetKind.PSNR:
            return _encode_stacks(stacks, _search_quantizers(stacks, target.value))
        return _encode_stacks(stacks, [plan.quantizer for plan in plans])

    specs = image.specs
    return DeferredCandidate(estimated_min_bytes, encode_payload, lambda payload: decode_payload(payload, specs, None))


def decode_payload(
    payload: memoryview, specs: Sequence[StackSpec], rank: int | None, decode_volume: VolumeDecoder = decode_volume
) -> list[np.ndarray]:
    """Decode a GRD2 payload.

    Parameters
    ----------
    payload : memoryview
        The content of the chunk.
    specs : sequence of StackSpec
        The shape, dtype and value range of each stack.
    rank : None
        Unused, because the payload is not truncatable.
    decode_volume : callable, optional
        The decoder of one volume. A GRID payload differs only in this function.

    Returns
    -------
    list of ndarray
        The samples of each stack, without alpha.
    """
    reader = BinaryReader(payload)
    arrays = []
    for spec in specs:
        quantizer = parse_quantizer(reader, spec)
        levels = decode_volume(reader, spec.shape, quantizer.level_dtype)
        arrays.append(quantizer.reconstruct_samples(levels))
        del levels
    reader.check_end("predictive payload")
    return arrays


def get_payload_info(payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
    """Return the largest quantization step of the first stack."""
    quantizer = parse_quantizer(BinaryReader(payload), specs[0])
    return PayloadInfo(details={"largest step": f"{quantizer.steps.max():.6g}"})


def _encode_stacks(stacks: Sequence[PreprocessedStack], quantizers: Sequence[UniformQuantizer]) -> bytes:
    fields = []
    for quantizer, stack in zip(quantizers, stacks, strict=True):
        fields.append(serialize_quantizer(quantizer))
        fields.append(encode_volume(quantizer.quantize_samples(stack.values)))
    return b"".join(fields)


def _convert_psnr_to_mse(psnr: float) -> float:
    return 10 ** (-psnr / 10)


def _compute_initial_step(max_mse: float) -> float:
    """Return the step at which uniformly distributed quantization errors have the MSE `max_mse`."""
    return math.sqrt(12 * max_mse)


def _measure_mse(stacks: Sequence[PreprocessedStack], quantizers: Sequence[UniformQuantizer]) -> float:
    reconstruction = [
        quantizer.reconstruct_samples(quantizer.quantize_samples(stack.values))
        for quantizer, stack in zip(quantizers, stacks, strict=True)
    ]
    return compute_errors(stacks, reconstruction).mse


def _search_quantizers(stacks: Sequence[PreprocessedStack], target_psnr: float) -> list[UniformQuantizer]:
    """Return the coarsest quantizers among the trials that reach `target_psnr`, or raise TargetError."""
    max_mse = _convert_psnr_to_mse(target_psnr)
    step = _compute_initial_step(max_mse)
    feasible_step = 0.0
    infeasible_step = math.inf
    best_quantizers = None
    for _ in range(_MAX_TRIAL_COUNT):
        quantizers = [UniformQuantizer.from_relative_step(stack.spec, step) for stack in stacks]
        if not all(quantizer.is_valid for quantizer in quantizers):
            break
        mse_ratio = _measure_mse(stacks, quantizers) / max_mse
        if mse_ratio <= 1:
            feasible_step = step
            best_quantizers = quantizers
        else:
            infeasible_step = step
        if _MIN_ACCEPTED_MSE_RATIO <= mse_ratio <= 1:
            break
        step_factor = math.sqrt(_TARGET_MSE_RATIO / max(mse_ratio, 1e-9))
        step *= min(max(step_factor, _MIN_STEP_FACTOR), _MAX_STEP_FACTOR)
        if not feasible_step < step < infeasible_step:
            step = (feasible_step + infeasible_step) / 2
    if best_quantizers is None:
        raise TargetError(
            f"{target_psnr:g} dB cannot be reached by uniform quantization in {_MAX_TRIAL_COUNT} trials; "
            "expected a lower PSNR target"
        )
    return best_quantizers
