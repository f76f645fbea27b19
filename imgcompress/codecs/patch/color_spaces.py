"""The color spaces in which the codec measures errors: normalized samples, or XYB.

Coordinates have shape (channels, pixels).
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from imgcompress.image.stack import StackSpec
from imgcompress.image.xyb import (
    LMS_TO_YXB,
    UINT8_TO_LINEAR_TABLE,
    convert_linear_to_lms,
    convert_linear_to_srgb,
    convert_lms_to_linear,
    convert_srgb_to_linear,
)

# Part of the format.
MAX_EXPOSURE = 96
_EXPOSURES_PER_OCTAVE = 4
_LMS_TO_SCALED_YXB = LMS_TO_YXB * np.array([[1], [6.7], [0.74]], np.float32)
_SCALED_YXB_TO_LMS = np.linalg.inv(_LMS_TO_SCALED_YXB.astype(np.float64)).astype(np.float32)
_MAX_RESPONSE = 1024  # Much larger than the response to white, and its cube is finite in float32.

# The parameters of the exposure estimate.
_MIDDLE_GRAY = 0.2
# Relative to the peak. The median of linear light is rarely higher, and the median of sRGB values is rarely lower.
_MAX_LINEAR_MEDIAN = 0.3
_MIN_LINEAR_MEDIAN = 1e-30  # Keeps the logarithm finite.
# Relative to the maximum sample. Noise and out-of-gamut colors do not produce larger negative values.
_MAX_NEGATIVE_FRACTION = 1 / 16
_SAMPLED_PIXEL_COUNT = 1 << 16

_LINEAR_TABLE_RESOLUTION = 1 << 15  # One entry spans at most a tenth of an 8-bit level.


def _get_working_dtype(spec: StackSpec) -> np.dtype:
    scalar_type = np.float32 if spec.dtype.itemsize <= 2 else np.float64
    return np.dtype(scalar_type)


def normalize_samples(samples: np.ndarray, spec: StackSpec) -> np.ndarray:
    """Return `samples` as float32, with the value range of `spec` mapped to [0, 1]."""
    normalized_samples = samples.astype(_get_working_dtype(spec))
    normalized_samples -= spec.low
    normalized_samples /= spec.peak
    return normalized_samples.astype(np.float32, copy=False)


def denormalize_samples(normalized_samples: np.ndarray, spec: StackSpec) -> np.ndarray:
    """Invert `normalize_samples`, with clipping and rounding. `normalized_samples` is overwritten."""
    normalized_samples.clip(0, 1, out=normalized_samples)
    values = normalized_samples.astype(_get_working_dtype(spec), copy=False)
    values *= spec.peak
    values += spec.low
    return spec.round_to_samples(values)


@dataclass(frozen=True)
class NormalizedColorSpace:
    """The samples, in units of the peak."""

    spec: StackSpec

    def compute_coordinates(self, pixels: np.ndarray) -> np.ndarray:
        """Return the coordinates of `pixels`, whose last axis indexes channels."""
        return normalize_samples(pixels, self.spec).reshape(-1, pixels.shape[-1]).T

    def synthesize_pixels(self, planes: np.ndarray, mixing_matrix: np.ndarray, out: np.ndarray) -> None:
        """Write the pixels with the coordinates ``mixing_matrix.T @ planes`` to the (pixels, channels) array `out`."""
        out[:] = denormalize_samples(planes.T @ mixing_matrix, self.spec)


@dataclass(frozen=True)
class XybColorSpace:
    """Scaled XYB, or only Y for a gray image.

    If `exposure` is 0, the samples are interpreted as sRGB values. Y is nearly linear in sRGB values, so this mode
    applies to any data. Otherwise the samples are linear light, and the peak is ``2 ** (exposure / 4)`` times white.
    """

    spec: StackSpec
    exposure: int

    @classmethod
    def from_image(cls, image: np.ndarray, spec: StackSpec) -> "XybColorSpace":
        """Create the color space for a (height, width, channels) image.

        Floating-point samples whose median is far below the peak are interpreted as linear light. Like the automatic
        exposure of a camera, `exposure` then maps the median to middle gray.
        """
        if spec.dtype.kind != "f" or spec.high <= 0 or spec.low < -_MAX_NEGATIVE_FRACTION * spec.high:
            return cls(spec, exposure=0)
        height, width, _ = image.shape
        rng = np.random.default_rng(0)
        row_indices = rng.integers(height, size=_SAMPLED_PIXEL_COUNT)
        column_indices = rng.integers(width, size=_SAMPLED_PIXEL_COUNT)
        samples = image[row_indices, column_indices]
        positive_samples = samples[samples > 0]
        median = np.median(positive_samples.astype(np.float64) / spec.peak) if len(positive_samples) else 1
        if median > _MAX_LINEAR_MEDIAN:
            return cls(spec, exposure=0)
        exposure = math.log2(_MIDDLE_GRAY / max(median, _MIN_LINEAR_MEDIAN)) * _EXPOSURES_PER_OCTAVE
        clipped_exposure = min(max(round(exposure), 1), MAX_EXPOSURE)
        return cls(spec, clipped_exposure)

    @property
    def _gain(self) -> float:
        return 2 ** (self.exposure / _EXPOSURES_PER_OCTAVE)

    def compute_coordinates(self, pixels: np.ndarray) -> np.ndarray:
        """Return the coordinates of `pixels`, whose last axis indexes channels."""
        pixels = pixels.reshape(-1, pixels.shape[-1])
        if self.exposure:
            linear_values = (pixels / np.float64(self.spec.peak) * self._gain).astype(np.float32)
        elif pixels.dtype == np.uint8:
            linear_values = UINT8_TO_LINEAR_TABLE.take(pixels)
        else:
            linear_values = convert_srgb_to_linear(normalize_samples(pixels, self.spec))
        responses = convert_linear_to_lms(linear_values.T)
        return _LMS_TO_SCALED_YXB @ responses if len(responses) == 3 else responses

    def synthesize_pixels(self, planes: np.ndarray, mixing_matrix: np.ndarray, out: np.ndarray) -> None:
        """Write the pixels with the coordinates ``mixing_matrix.T @ planes`` to the (pixels, channels) array `out`."""
        spec = self.spec
        response_matrix = _SCALED_YXB_TO_LMS @ mixing_matrix.T if mixing_matrix.shape[1] == 3 else mixing_matrix.T
        responses = response_matrix @ planes
        responses.clip(-_MAX_RESPONSE, _MAX_RESPONSE, out=responses)
        if self.exposure:
            # The values of a damaged file can overflow float64, and are then clipped.
            with np.errstate(over="ignore"):
                sample_scale = np.float64(spec.peak / self._gain)
                channels = spec.round_to_samples(convert_lms_to_linear(responses) * sample_scale)
        elif spec.dtype == np.uint8:
            resolution = _LINEAR_TABLE_RESOLUTION
            table_indices = responses  # The buffer is reused.
            np.clip(convert_lms_to_linear(responses, resolution), 0, resolution, out=table_indices)
            sample_table = _build_linear_to_uint8_table(spec.low, spec.high)
            channels = sample_table.take(table_indices.astype(np.uint16))
        else:
            srgb_values = convert_linear_to_srgb(convert_lms_to_linear(responses))
            channels = denormalize_samples(srgb_values, spec)
        np.stack(list(channels), axis=1, out=out)


@cache
def _build_linear_to_uint8_table(low: float, high: float) -> np.ndarray:
    """Return the 8-bit sample for each interval of linear light. A lookup is faster than the sRGB transfer function."""
    linear_values = (np.arange(_LINEAR_TABLE_RESOLUTION + 1, dtype=np.float32) + 0.5) / _LINEAR_TABLE_RESOLUTION
    spec = StackSpec((1, 1, 1, 1), np.dtype(np.uint8), low, high)
    srgb_values = convert_linear_to_srgb(linear_values)
    return denormalize_samples(srgb_values, spec)


ColorSpace = NormalizedColorSpace | XybColorSpace
