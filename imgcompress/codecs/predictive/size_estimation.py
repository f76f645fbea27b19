"""A fast, optimistic estimate of the size of a quantized and predicted stack, from a random subset of its samples."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from imgcompress.codecs.predictive.fitting import solve_weights
from imgcompress.codecs.predictive.predictor import ZERO_OFFSET
from imgcompress.codecs.quantization import UniformQuantizer
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.options.target import Target

_SIZE_ESTIMATE_FACTOR = 0.72
_MIN_STACK_SAMPLE_COUNT = 2000  # The estimate for a smaller stack is 0.
_MAX_EXHAUSTIVE_PLANE_COUNT = 8  # Up to this count, every plane is sampled.
_SAMPLED_PLANE_COUNT = 16
_TOTAL_SAMPLE_COUNT = 8000
_MIN_SAMPLES_PER_PLANE = 100
_ACTIVITY_CLASS_COUNT = 8
_BORDER_WIDTH = 2  # Samples in the top and left borders lack neighbors.

_IN_PLANE_OFFSETS = [(0, 0, -1), (0, -1, 0), (0, -1, -1), (0, -1, 1), (0, 0, -2), (0, -2, 0)]
_INTER_PLANE_OFFSETS = [(1, 0, 0), (1, 0, -1), (1, -1, 0), (1, -1, -1), (1, 0, 1), (1, 1, 0), (2, 0, 0), (3, 0, 0)]


class QuantizationPlan(NamedTuple):
    """The quantizer of a stack, and the estimated size of its levels."""

    quantizer: UniformQuantizer
    estimated_min_bytes: float


# The predictive codec and the stack codec both request the plan of a stack.
_PLAN_CACHE: WeakKeyDictionary[PreprocessedStack, dict[Target, QuantizationPlan]] = WeakKeyDictionary()


def plan_bounded_quantization(stack: PreprocessedStack, target: Target) -> QuantizationPlan:
    """Return the plan for the error bound `target`. It is cached for the lifetime of `stack`."""
    plans = _PLAN_CACHE.setdefault(stack, {})
    if target not in plans:
        plans[target] = plan_quantization(stack, UniformQuantizer.from_error_bound(stack, target))
    return plans[target]


def plan_quantization(stack: PreprocessedStack, quantizer: UniformQuantizer) -> QuantizationPlan:
    """Return the plan for `quantizer`. Its size is infinite if the format cannot represent the quantizer."""
    if not quantizer.is_valid:
        return QuantizationPlan(quantizer, math.inf)
    return QuantizationPlan(quantizer, estimate_min_bytes(stack.values, quantizer.steps))


def estimate_min_bytes(values: np.ndarray, steps: np.ndarray) -> float:
    """Return a fraction of `estimate_laplacian_bytes` that the encoded size is unlikely to be below."""
    return _SIZE_ESTIMATE_FACTOR * estimate_laplacian_bytes(values, steps)


def estimate_laplacian_bytes(values: np.ndarray, steps: np.ndarray) -> float:
    """Estimate the size of frames × height × width × channels `values`, quantized with the broadcastable `steps`."""
    if values.size < _MIN_STACK_SAMPLE_COUNT:
        return 0
    frame_count, height, width, channel_count = values.shape
    plane_count = frame_count * channel_count
    sampled_plane_count = plane_count if plane_count <= _MAX_EXHAUSTIVE_PLANE_COUNT else _SAMPLED_PLANE_COUNT
    sample_count = min(_TOTAL_SAMPLE_COUNT, values.size // 4)
    samples_per_plane = max(sample_count // max(sampled_plane_count, 2), _MIN_SAMPLES_PER_PLANE)
    offsets = np.array([ZERO_OFFSET, *_IN_PLANE_OFFSETS, *_INTER_PLANE_OFFSETS])
    planes_back, rows_down, columns_right = offsets.T[..., None]
    sample_steps = np.broadcast_to(steps, values.shape)

    rng = np.random.default_rng(0)
    plane_rates = []
    plane_positions = (np.arange(sampled_plane_count) + 0.5) * plane_count / sampled_plane_count
    # Each plane is fitted separately, because the encoder also fits separate weights.
    for plane_index in plane_positions.astype(int):
        is_available = planes_back[:, 0] <= plane_index
        frame_indices, channel_indices = np.divmod(plane_index - planes_back[is_available], channel_count)
        sampled_row_indices = rng.integers(min(_BORDER_WIDTH, height - 1), height, size=samples_per_plane)
        sampled_column_indices = rng.integers(min(_BORDER_WIDTH, width - 1), width, size=samples_per_plane)
        row_indices = (sampled_row_indices + rows_down[is_available]).clip(0, height - 1)
        column_indices = (sampled_column_indices + columns_right[is_available]).clip(0, width - 1)
        indices = (frame_indices, row_indices, column_indices, channel_indices)
        levels = np.rint(values[indices] / sample_steps[indices])
        plane_rates.append(_estimate_bits_per_sample(levels))
    mean_bits_per_sample = float(np.mean(plane_rates))
    return mean_bits_per_sample * values.size / 8


def _estimate_bits_per_sample(levels: np.ndarray) -> float:
    """Return the entropy of the prediction residuals, modeled as Laplacian within classes of local activity.

    Row 0 of `levels` contains the samples, row 1 their left neighbors, and each subsequent row one more neighbor.
    """
    differences = np.vstack([levels[2:], levels[:1]]) - levels[1]
    activity = np.abs(differences[: len(_IN_PLANE_OFFSETS) - 1]).sum(axis=0)
    weighted_differences = differences / (1 + activity)
    weights = solve_weights(weighted_differences @ weighted_differences.T)
    residuals = differences[-1] - weights @ differences[:-1]
    abs_residuals = np.abs(np.rint(residuals))
    residuals_by_class = np.array_split(abs_residuals[np.argsort(activity, kind="stable")], _ACTIVITY_CLASS_COUNT)
    scales = np.array([class_residuals.mean() for class_residuals in residuals_by_class]) + 1e-9
    # The entropy of a discrete Laplace distribution with the mean magnitude `scales`.
    hypotenuses = np.hypot(scales, 1)
    entropies = np.log2(scales + hypotenuses) + scales * np.log2((hypotenuses + 1) / scales)
    return float(np.mean(entropies))
