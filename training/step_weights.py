"""The step weights of the perceptual model: a multiplier of the step for each plane, position and step index.

The constants were tuned on the training photos, to minimize the size at equal SSIMULACRA 2 and Butteraugli scores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.patch.masking import FLAT_STEP_INDEX, STEP_INDEX_COUNT
from imgcompress.codecs.patch.transform import PATCH_AREA, PATCH_SIZE, POSITION_FREQUENCIES


class _PlaneParameters(NamedTuple):
    """The terms of the natural logarithm of the step weights of one plane."""

    base_log_weights: Sequence[float]  # The log weights of a flat patch, at `_BASE_FREQUENCIES`.
    oblique_log_weight: float  # Added for components with equal vertical and horizontal frequencies.
    masking_slopes: Sequence[float]  # Added for each step index above that of a flat patch, at `_MASKING_FREQUENCIES`.


_BASE_FREQUENCIES = (0, 1, 2, 3, 4.5, 6.5, 9, 12, 16, 22)
_MASKING_FREQUENCIES = (0, 1, 3, 6, 10, 16)
_Y_PARAMETERS = _PlaneParameters(
    base_log_weights=(-0.46, -0.45, -0.26, -0.18, 0.20, 0.36, 0.54, 0.73, 1.15, 1.35),
    oblique_log_weight=0.06,
    masking_slopes=(0.16, 0.213, 0.157, 0.16, 0.152, 0.135),
)
_X_PARAMETERS = _PlaneParameters(
    base_log_weights=(0.02, 0.41, 0.65, 0.66, 0.96, 0.96, 1.00, 1.12, 1.60, 1.70),
    oblique_log_weight=0.04,
    masking_slopes=(0.01, -0.02, 0, 0.035, 0.08, 0.2),
)
_B_PARAMETERS = _PlaneParameters(
    base_log_weights=(-0.66, 0.49, 0.90, 0.90, 0.92, 0.92, 1.05, 1.50, 1.70, 1.80),
    oblique_log_weight=0.17,
    masking_slopes=(-0.02, -0.095, -0.04, 0.05, 0.09, 0.2),
)
# Upper bounds of the luma step weights at the step indices below `FLAT_STEP_INDEX`.
_MAX_POINT_FEATURE_WEIGHTS = (0.65, 1.2)

# The scale of the post-filter is proportional to the mean luma step weight at these positions.
_POSTFILTER_POSITION_MASK = (POSITION_FREQUENCIES > 2) & (POSITION_FREQUENCIES < 10)
_POSTFILTER_SCALE_FACTOR = 1.05


def compute_step_weights() -> dict[str, np.ndarray]:
    """Return the model arrays "weights", of shape (planes, positions, step indices), and "scales" (step indices,)."""
    plane_parameters = (_Y_PARAMETERS, _X_PARAMETERS, _B_PARAMETERS)
    step_weights = np.exp([_compute_log_weights(parameters) for parameters in plane_parameters])
    luma_weights = step_weights[0]
    luma_weights[:, :FLAT_STEP_INDEX] = np.minimum(luma_weights[:, :FLAT_STEP_INDEX], _MAX_POINT_FEATURE_WEIGHTS)
    postfilter_scales = _POSTFILTER_SCALE_FACTOR * luma_weights[_POSTFILTER_POSITION_MASK].mean(axis=0)
    return {"weights": step_weights.astype(np.float32), "scales": postfilter_scales.astype(np.float32)}


def _compute_log_weights(parameters: _PlaneParameters) -> np.ndarray:
    """Return the log weights of one plane, with shape (positions, step indices)."""
    vertical_frequencies, horizontal_frequencies = np.divmod(np.arange(PATCH_AREA), PATCH_SIZE)
    squared_frequencies = np.maximum(POSITION_FREQUENCIES**2, 1)
    obliqueness = 2 * vertical_frequencies * horizontal_frequencies / squared_frequencies
    base_log_weights = np.interp(POSITION_FREQUENCIES, _BASE_FREQUENCIES, parameters.base_log_weights)
    base_log_weights += parameters.oblique_log_weight * obliqueness
    masking_slopes = np.interp(POSITION_FREQUENCIES, _MASKING_FREQUENCIES, parameters.masking_slopes)
    masking_strengths = np.maximum(np.arange(STEP_INDEX_COUNT) - FLAT_STEP_INDEX, 0)
    return base_log_weights[:, None] + np.outer(masking_slopes, masking_strengths)
