"""The arithmetic of one sample, which the encoder and the decoder share. All of it is part of the format.

A *prediction* is a level in fixed point. Its *fraction* is its difference from the nearest level. A *residual code* is
the zigzag code of the residual, oriented so that code 1 is the nearest level on the side of the fraction. A *magnitude*
is the absolute difference between a level and its unrounded prediction, in sixteenths of a level.
"""

import numpy as np

from imgcompress.codecs.predictive.kernels.compilation import compile_inline
from imgcompress.codecs.predictive.kernels.constants import (
    FRACTION_BIN_BITS,
    LEVEL_BITS,
    MIN_SCALE_EXPONENT,
    PREDICTION_FRACTION_BITS,
    SCALE_CLASS_BITS,
    BlockLayout,
    BlockModel,
)
from imgcompress.codecs.predictive.kernels.neighbors import add_row_sums, start_row_sums
from imgcompress.codecs.predictive.kernels.primitives import clamp_value, compute_floor_log2, load_element

_LEVEL_MASK = (1 << LEVEL_BITS) - 1
_MAX_MAGNITUDE = (1 << 31) - 1
_HALF_LEVEL = 1 << (PREDICTION_FRACTION_BITS - 1)
_FRACTION_BIN_MASK = (1 << FRACTION_BIN_BITS) - 1
_FRACTION_BIN_SHIFT = PREDICTION_FRACTION_BITS - 1 - FRACTION_BIN_BITS
_MIN_SCALE = 1 << MIN_SCALE_EXPONENT


@compile_inline
def start_level_row(
    sums: np.ndarray, levels: np.ndarray, layout: BlockLayout, model: BlockModel, row_index: int
) -> tuple[int, int]:
    """Sum the terms of the predictions from earlier rows, and return the weights of the two serial neighbors."""
    zone_index = load_element(model.zone_indices, row_index)
    left_weight = start_row_sums(sums, levels, layout, model.level_model, zone_index, row_index)
    return left_weight, model.level_model.weights[zone_index, 1]


@compile_inline
def start_scale_row(
    sums: np.ndarray, levels: np.ndarray, magnitudes: np.ndarray, layout: BlockLayout, model: BlockModel, row_index: int
) -> tuple[int, int]:
    """Sum the terms of the residual scales from earlier rows, and return the weights of the two serial neighbors."""
    zone_index = load_element(model.zone_indices, row_index)
    left_weight = start_row_sums(sums, magnitudes, layout, model.scale_model, zone_index, row_index)
    add_row_sums(sums, levels, layout, model.slope_model, zone_index, row_index)
    return left_weight, model.scale_model.weights[zone_index, 1]


@compile_inline
def complete_sum(sums: np.ndarray, column: int, weights: tuple[int, int], left: int, second_left: int) -> int:
    """Add the terms of the serial neighbors. The left neighbor is last, because it is available last."""
    return load_element(sums, column) + weights[1] * second_left + weights[0] * left


@compile_inline
def is_flat_neighborhood(levels: np.ndarray, reference_index: int, left_level: int) -> bool:
    """Return whether the left neighbor equals the sample at `reference_index` and the next one."""
    upper_difference = load_element(levels, reference_index) ^ left_level
    upper_right_difference = load_element(levels, reference_index + 1) ^ left_level
    return (upper_difference | upper_right_difference) == 0


@compile_inline
def split_prediction(prediction: int, max_level: int) -> tuple[int, int, int]:
    """Return the nearest valid level, the *sign mask* (-1 for a negative fraction, else 0), and the fraction bin."""
    prediction = clamp_value(prediction, 0, max_level << PREDICTION_FRACTION_BITS)
    sign_mask = -((prediction >> (PREDICTION_FRACTION_BITS - 1)) & 1)
    fraction_bin = ((prediction >> _FRACTION_BIN_SHIFT) ^ sign_mask) & _FRACTION_BIN_MASK
    return (prediction + _HALF_LEVEL) >> PREDICTION_FRACTION_BITS, sign_mask, fraction_bin


@compile_inline
def compute_bin(scale: int, fraction_bin: int) -> int:
    """Return the bin of a sample outside flat neighborhoods, which is less than FLAT_BIN for any `scale`."""
    scale = max(scale, _MIN_SCALE)
    exponent = compute_floor_log2(scale)
    leading_bits = scale >> (exponent - SCALE_CLASS_BITS)  # They include the highest bit, which adds one octave.
    scale_class = ((exponent - MIN_SCALE_EXPONENT - 1) << SCALE_CLASS_BITS) + leading_bits
    return (scale_class << FRACTION_BIN_BITS) + fraction_bin


@compile_inline
def encode_residual(level: int, predicted_level: int, sign_mask: int) -> int:
    """Return the residual code of `level`."""
    oriented_residual = ((predicted_level - level) ^ sign_mask) - sign_mask
    return (oriented_residual << 1) ^ (oriented_residual >> 63)


@compile_inline
def decode_residual(code: int, predicted_level: int, sign_mask: int) -> int:
    """Invert `encode_residual`. Any code yields a level that fits in int32."""
    oriented_residual = (code >> 1) ^ -(code & 1)
    return (predicted_level + sign_mask - (oriented_residual ^ sign_mask)) & _LEVEL_MASK


@compile_inline
def compute_magnitude(code: int, fraction_bin: int) -> int:
    """Return the magnitude of a residual code. An odd code is on the side of the fraction, which thus reduces it."""
    fraction_term = fraction_bin ^ (-(code & 1) & _FRACTION_BIN_MASK)
    return min((code << FRACTION_BIN_BITS) + fraction_term, _MAX_MAGNITUDE)
