"""JPEG XL's XYB color space, in which equal distances are approximately equally visible.

The patch stream depends on every constant in this module.
"""

import numpy as np

_RGB_TO_LMS = np.array([[0.30, 0.622, 0.078], [0.23, 0.692, 0.078], [0.24342269, 0.20476744, 0.55180987]], np.float32)
_LMS_TO_RGB = np.linalg.inv(_RGB_TO_LMS.astype(np.float64)).astype(np.float32)
_ABSORBANCE_BIAS = 0.0037930733  # Limits the slope of the cube root at black.
BLACK_RESPONSE = _ABSORBANCE_BIAS ** (1 / 3)
LMS_TO_YXB = np.array([[0.5, 0.5, 0], [0.5, -0.5, 0], [-0.5, -0.5, 1]], np.float32)


def apply_color_matrix(matrix: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Multiply each pixel of `planes`, whose first axis indexes channels, by `matrix`."""
    pixel_columns = matrix @ planes.reshape(len(planes), -1)
    return pixel_columns.reshape(len(matrix), *planes.shape[1:])


def _raise_to_power(values: np.ndarray, exponent: float) -> np.ndarray:
    """Compute the power in place. NumPy vectorizes log and exp on more processors than powers and roots."""
    np.log(values, out=values)
    values *= exponent
    return np.exp(values, out=values)


def convert_srgb_to_linear(srgb_values: np.ndarray) -> np.ndarray:
    """Convert sRGB values to linear light. Both range from 0 to 1."""
    power_segment = ((srgb_values + 0.055) / 1.055) ** 2.4
    return np.where(srgb_values <= 0.04045, srgb_values / 12.92, power_segment)


UINT8_TO_LINEAR_TABLE = convert_srgb_to_linear(np.arange(256) / 255).astype(np.float32)


def convert_linear_to_srgb(linear_values: np.ndarray) -> np.ndarray:
    """Clip linear light to the range 0 to 1, and convert it to sRGB values in place."""
    linear_values.clip(0, 1, out=linear_values)
    power_segment = _raise_to_power(np.maximum(linear_values, 0.0031308), 1 / 2.4)
    power_segment *= 1.055
    power_segment -= 0.055
    linear_values *= 12.92
    return np.minimum(linear_values, power_segment, out=linear_values)


def convert_linear_to_lms(linear_planes: np.ndarray) -> np.ndarray:
    """Return the cube-root cone responses to three planes of linear RGB, or the one response to a gray plane."""
    absorbances = apply_color_matrix(_RGB_TO_LMS, linear_planes) if len(linear_planes) == 3 else linear_planes.copy()
    absorbances += _ABSORBANCE_BIAS
    absorbances.clip(1e-9, np.inf, out=absorbances)
    return _raise_to_power(absorbances, 1 / 3)


def convert_lms_to_linear(responses: np.ndarray, white_level: float = 1) -> np.ndarray:
    """Invert `convert_linear_to_lms`, and scale the result by `white_level`."""
    absorbances = np.square(responses)
    absorbances *= responses
    absorbances -= _ABSORBANCE_BIAS
    if len(absorbances) == 3:
        return apply_color_matrix(_LMS_TO_RGB * np.float32(white_level), absorbances)
    return absorbances * white_level
