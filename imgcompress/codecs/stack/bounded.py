"""The stack codec under an error bound.

The patch codec approximates the scaled values of a uniform quantizer. Sparse integer corrections then reduce every
error to at most half a quantizer step.
"""

import math
import struct
from functools import partial

import numpy as np

from imgcompress.codecs.base import Candidate, DeferredCandidate
from imgcompress.codecs.patch.decoder import decode_stacks
from imgcompress.codecs.patch.encoder import create_encoder
from imgcompress.codecs.planes import convert_to_planes
from imgcompress.codecs.predictive.size_estimation import plan_bounded_quantization
from imgcompress.codecs.quantization import UniformQuantizer, parse_quantizer, serialize_quantizer
from imgcompress.codecs.rate_control import RateDistortionEstimate
from imgcompress.codecs.stack.axis_mapping import AxisMapping, parse_payload_header, serialize_payload_header
from imgcompress.codecs.stack.axis_selection import select_axis_mapping
from imgcompress.codecs.stack.corrections import parse_corrections, serialize_corrections
from imgcompress.exceptions import DamagedFileError
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed
from imgcompress.options.target import Target, TargetKind

# These constants are part of the format.
_PLATFORM_TOLERANCE = 2e-5  # Relative to the peak. The output of the patch codec varies by about 1e-6 across platforms.
_MAX_SCALED_PEAK = 5000
_SCALED_PEAK_FORMAT = "<f"

# In quantizer steps. These values minimize the combined size of the patches and the corrections.
_PATCH_STEP = 0.9
_PATCH_RMSE = 0.25

_MAX_UNSPLIT_SAMPLE_COUNT = 1 << 24
_MIN_SPLIT_HEIGHT = 256
_MAX_PREDICTIVE_BITS_PER_SAMPLE = 1.1  # Above this estimated rate, the predictive payload is always smaller.
_CORRECTION_OVERHEAD_BITS = 2.4  # The cost of a correction in addition to -log2(probability).
_SIZE_ESTIMATE_FACTOR = 0.75


def needs_strips(spec: StackSpec) -> bool:
    """Return whether a stack is coded in strips of rows, because this module needs 25 bytes of memory per sample."""
    return spec.sample_count > _MAX_UNSPLIT_SAMPLE_COUNT and spec.height >= _MIN_SPLIT_HEIGHT


def create_bounded_candidate(stack: PreprocessedStack, target: Target) -> Candidate | None:
    """Return an encoding within the error bound `target`, or None if the bound is too tight for this codec."""
    quantizer = select_quantizer(stack, target)
    return None if quantizer is None else create_corrected_candidate(stack.values, quantizer)


def select_quantizer(stack: PreprocessedStack, target: Target) -> UniformQuantizer | None:
    """Return the quantizer for the error bound `target`, or None if the predictive codec will be smaller."""
    quantizer, predictive_bytes = plan_bounded_quantization(stack, target)
    return None if 8 * predictive_bytes > _MAX_PREDICTIVE_BITS_PER_SAMPLE * stack.values.size else quantizer


def create_corrected_candidate(values: np.ndarray, quantizer: UniformQuantizer) -> Candidate | None:
    """Return an encoding within half a step of `quantizer`, or None if `values` span too many steps."""
    scaled_values = quantizer.scale_samples(values)
    scaled_peak = max(float(scaled_values.max()), 1)
    if scaled_peak > _MAX_SCALED_PEAK:
        return None
    scaled_stack = PreprocessedStack(scaled_values, _create_scaled_spec(quantizer.spec, scaled_peak))
    patch_psnr = 20 * math.log10(scaled_peak / _PATCH_RMSE)
    mapping = select_axis_mapping(scaled_stack, Target(TargetKind.PSNR, patch_psnr))
    remapped_stack = mapping.remap_stack(scaled_stack)
    patch_encoder = create_encoder([remapped_stack], target_psnr=patch_psnr)
    patch_step = _PATCH_STEP / scaled_peak

    def encode_payload() -> bytes:
        patch_candidate = patch_encoder.encode_at_step(patch_step)
        correction_data = _encode_corrections(remapped_stack.values, patch_candidate.reconstruction[0], scaled_peak)
        sections = [
            serialize_payload_header(mapping, has_corrections=True),
            serialize_quantizer(quantizer),
            struct.pack(_SCALED_PEAK_FORMAT, scaled_peak),
            serialize_length_prefixed(patch_candidate.payload),
            correction_data,
        ]
        return b"".join(sections)

    patch_estimate = patch_encoder.estimate_rate_distortion(patch_step)
    estimated_min_bytes = _estimate_payload_bytes(patch_estimate, scaled_peak, scaled_values.size)
    return DeferredCandidate(estimated_min_bytes, encode_payload, partial(_decode_reconstruction, spec=quantizer.spec))


def decode_bounded_stack(reader: BinaryReader, mapping: AxisMapping, spec: StackSpec) -> np.ndarray:
    """Decode the remainder of a STCK payload with corrections. `reader` is positioned after the payload header."""
    quantizer = parse_quantizer(reader, spec)
    (scaled_peak,) = reader.read_struct("scaled_peak", _SCALED_PEAK_FORMAT)
    if not 1 <= scaled_peak <= _MAX_SCALED_PEAK:
        raise DamagedFileError(f"scaled_peak is {scaled_peak:g}; expected 1 to {_MAX_SCALED_PEAK}")
    remapped_spec = mapping.remap_spec(_create_scaled_spec(spec, scaled_peak))
    patch_stream = reader.read_length_prefixed("patch_stream")
    (scaled_values,) = decode_stacks(patch_stream, [remapped_spec])
    indices, corrections = parse_corrections(reader, scaled_values.size)
    reader.check_end("STCK payload")
    planar_view = np.moveaxis(scaled_values, 3, 1)
    correction_unit = _compute_correction_unit(scaled_peak)
    planar_view[np.unravel_index(indices, planar_view.shape)] += corrections * correction_unit
    return quantizer.reconstruct_samples(mapping.restore_axes(scaled_values))


def _decode_reconstruction(payload: memoryview, spec: StackSpec) -> list[np.ndarray]:
    reader = BinaryReader(payload)
    mapping, _ = parse_payload_header(reader, spec)
    return [decode_bounded_stack(reader, mapping, spec)]


def _encode_corrections(scaled_values: np.ndarray, approximation: np.ndarray, scaled_peak: float) -> bytes:
    """Serialize the rounded errors of `approximation` in plane order. `approximation` is overwritten."""
    errors = np.subtract(scaled_values, approximation, out=approximation)
    errors /= np.float32(_compute_correction_unit(scaled_peak))
    np.rint(errors, out=errors)
    corrections = convert_to_planes(errors.astype(np.int16)).ravel()
    return serialize_corrections(corrections)


def _estimate_payload_bytes(patch_estimate: RateDistortionEstimate, scaled_peak: float, sample_count: int) -> float:
    """Return a low estimate of the size of the patches and the corrections, assuming normally distributed errors."""
    error_scale = scaled_peak * math.sqrt(2 * patch_estimate.mse) + 1e-9
    correction_probability = max(math.erfc(0.5 / error_scale), 1e-12)
    bits_per_correction = _CORRECTION_OVERHEAD_BITS - math.log2(correction_probability)
    correction_bytes = correction_probability * bits_per_correction * sample_count / 8
    return _SIZE_ESTIMATE_FACTOR * (patch_estimate.size_bytes + correction_bytes)


def _create_scaled_spec(spec: StackSpec, scaled_peak: float) -> StackSpec:
    return StackSpec(spec.shape, np.dtype(np.float32), low=0, high=scaled_peak)


def _compute_correction_unit(scaled_peak: float) -> float:
    """Return the size of a correction in quantizer steps. It is less than 1 to leave a margin for other platforms."""
    return 1 - 2 * _PLATFORM_TOLERANCE * scaled_peak
