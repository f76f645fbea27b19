"""Estimates of the error and the size of an encoding, which replace most trial encodings in rate control."""

import math
from functools import partial

import numpy as np

from imgcompress.codecs.patch.color_spaces import normalize_samples
from imgcompress.codecs.patch.model import Model
from imgcompress.codecs.patch.mosaic import get_sample_rows
from imgcompress.codecs.patch.stack_encoder import QuantizedStack, TransformedStack
from imgcompress.codecs.patch.tile_coding import QuantizedTile
from imgcompress.codecs.patch.transform import PATCH_AREA
from imgcompress.codecs.rate_control import RateDistortionEstimate
from imgcompress.utils.parallel import map_parallel

_DISTORTION_THRESHOLDS = 4.0 ** np.arange(-3, 4)  # In squared steps.
_DROPPED_MANTISSA_BIT_COUNT = 20  # The three remaining mantissa bits define eight bins per octave.
_SAMPLED_VALUE_COUNT = 1 << 20
_HEADER_BYTES = 50
_EMPTY_PATCH_BYTES = 0.11

_PROBED_ROW_COUNT = 16
_ROW_ERROR_EPSILON = 1e-30

_ROUNDING_VARIANCE = 1 / 12  # In squared levels.
_VARIANCE_EPSILON = 1e-12
_MAX_ROUNDED_ERROR = 6  # In levels. Larger errors are negligible at a variance of at most 1.


def compute_log_histogram(values: np.ndarray, dropped_bit_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Compute a histogram with approximately logarithmic bins from the bit patterns of `values`.

    Parameters
    ----------
    values : ndarray of float32
        Non-negative values in a contiguous array of any shape.
    dropped_bit_count : int
        Number of low mantissa bits to ignore. Each octave has ``2 ** (23 - dropped_bit_count)`` bins.

    Returns
    -------
    bin_centers : ndarray of float32, shape (bin_count,)
        The centers of the non-empty bins, in increasing order.
    fractions : ndarray of float64, shape (bin_count,)
        The fraction of `values` in each bin.
    """
    counts = np.bincount(values.view(np.int32).ravel() >> dropped_bit_count)
    bin_indices = np.flatnonzero(counts)
    center_bit_patterns = (bin_indices << dropped_bit_count) | (1 << (dropped_bit_count - 1))
    bin_centers = center_bit_patterns.astype(np.int32).view(np.float32)
    fractions = counts[bin_indices] / values.size
    return bin_centers, fractions


class RateDistortionEstimator:
    """A regression model of the error and the size of a stack, based on the histogram of its coefficients."""

    def __init__(self, model: Model, stack: TransformedStack) -> None:
        patch_count = stack.mosaic.patch_count
        self._model = model
        self._spec = stack.spec
        self._mse_factor = 1.0
        self.overhead_bytes = _HEADER_BYTES + _EMPTY_PATCH_BYTES * patch_count

        stride = (stack.coefficients.size // _SAMPLED_VALUE_COUNT) | 1
        while math.gcd(stride, patch_count) > 1:  # With a common divisor, some patches would never be sampled.
            stride += 2
        magnitudes = np.abs(stack.coefficients.reshape(-1)[::stride])
        bin_centers, self._bin_fractions = compute_log_histogram(magnitudes, _DROPPED_MANTISSA_BIT_COUNT)
        self._bin_energies = np.square(bin_centers, dtype=np.float64)[:, None]

    def compute_regression_terms(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the logarithms of two baseline estimates, and one row of regressors that corrects each of them.

        The baselines are the rate-distortion formulas of Gaussian variables, for the squared error and for the size of
        a sample. The regressors are their slopes with respect to the distortion threshold. These describe the shape of
        the histogram and are bounded, so that the correction is bounded for every image.
        """
        thresholds = _DISTORTION_THRESHOLDS * step**2
        distortions = np.minimum(self._bin_energies, thresholds)
        rates = np.log1p(self._bin_energies / thresholds)
        log_curves = np.log(self._bin_fractions @ np.array([distortions, rates]))
        slopes = np.diff(log_curves)
        intercepts = np.ones((len(log_curves), 1))
        return log_curves[:, len(thresholds) // 2], np.hstack([slopes, slopes**2, intercepts])

    def estimate_rate_distortion(self, step: float) -> RateDistortionEstimate:
        """Return the estimated MSE, in squared peaks, and payload size at `step`."""
        log_baselines, regressors = self.compute_regression_terms(step)
        log_corrections = np.vecdot(regressors, self._model.estimator_weights)
        mse, bytes_per_sample = np.exp(log_baselines + log_corrections).tolist()
        if self._spec.dtype.kind != "f":
            squared_peak = self._spec.peak**2
            mse = _compute_rounded_mse(mse * squared_peak) / squared_peak
        size_bytes = bytes_per_sample * self._spec.sample_count + self.overhead_bytes
        return RateDistortionEstimate(mse * self._mse_factor, size_bytes)

    def calibrate_mse(self, step: float, measured_mse: float) -> None:
        """Scale all further MSE estimates so that the estimate at `step` equals `measured_mse`."""
        if not measured_mse:
            return
        estimated_mse = self.estimate_rate_distortion(step).mse
        if estimated_mse:
            self._mse_factor *= measured_mse / estimated_mse


def probe_mse(stack: TransformedStack, quantized_stack: QuantizedStack) -> float:
    """Estimate the MSE of the reconstruction from the error of all coefficients and the pixels of a few patch rows.

    The decoded rows measure the effect of the lapping, the post-filter and clipping on the coefficient error.
    """
    synthesizer = quantized_stack.create_synthesizer()

    def compute_row_mse(row_index: int) -> float:
        strip = stack.mosaic.create_strip(slice(row_index, row_index + 1))
        residuals = normalize_samples(synthesizer.synthesize_strip(strip), stack.spec)
        residuals -= normalize_samples(stack.image[get_sample_rows(strip.rows)], stack.spec)
        return float(np.square(residuals).mean())

    compute_tile_errors = partial(_compute_patch_errors, stack, quantized_stack)
    patch_errors = map_parallel(compute_tile_errors, quantized_stack.tiles)
    row_errors = np.concatenate(patch_errors).reshape(stack.mosaic.row_count, -1).sum(axis=1)
    # The rows are sampled in proportion to their error, so that their ratios have equal weights.
    quantiles = (np.arange(_PROBED_ROW_COUNT) + 0.5) / _PROBED_ROW_COUNT
    row_indices = np.searchsorted(row_errors.cumsum(), quantiles * row_errors.sum())
    row_mse = np.array(map_parallel(compute_row_mse, row_indices.tolist()))
    error_ratios = row_mse / (row_errors[row_indices] + _ROW_ERROR_EPSILON)
    return float(error_ratios.mean() * row_errors.mean())


def _compute_patch_errors(
    stack: TransformedStack, quantized_stack: QuantizedStack, quantized_tile: QuantizedTile
) -> np.ndarray:
    """Return the squared coefficient error of each patch of a tile, summed over the coded and the omitted planes."""
    tile = quantized_tile.side_info.tile
    values = quantized_tile.coefficients.values.swapaxes(1, 2).reshape(PATCH_AREA, tile.plane_count, -1)
    values_by_plane = dict(zip(quantized_stack.plane_indices.tolist(), values.swapaxes(0, 1), strict=True))
    squared_errors = np.zeros(tile.patch_count)
    for plane_index, coefficients in enumerate(stack.coefficients[:, :, tile.start : tile.stop]):
        residuals = coefficients
        if plane_index in values_by_plane:
            residuals = coefficients - values_by_plane[plane_index] * np.float32(quantized_stack.step)
        squared_errors += np.einsum("ij,ij->j", residuals, residuals)
    return squared_errors


def _compute_rounded_mse(variance: float) -> float:
    """Return the mean square of Gaussian errors with `variance` after they are rounded to integer levels."""
    if variance > 1:
        return variance + _ROUNDING_VARIANCE
    erfc_scale = math.sqrt(2 * variance + _VARIANCE_EPSILON)
    levels = range(1, _MAX_ROUNDED_ERROR + 1)
    tail_probabilities = {level: math.erfc((level - 0.5) / erfc_scale) for level in levels}
    return sum((2 * level - 1) * probability for level, probability in tail_probabilities.items())
