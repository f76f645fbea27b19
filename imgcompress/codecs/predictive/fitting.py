"""Weighted least squares for the predictor and for the model of the residual scale.

All groups of samples are fitted at once. An array of *observations* has the shape groups × variables × runs × run
length. Its variables are the left neighbor, the other features, the response, and an uninitialized variable for the
intercept. The neighbors and the response are differences from the left neighbor, as `gather_runs` writes them. A
*scatter matrix* contains the weighted sums of products of the centered features and response.
"""

from typing import NamedTuple

import numpy as np

from imgcompress.codecs.predictive.kernels.constants import NEIGHBOR_GROUP_SIZE, SERIAL_NEIGHBOR_COUNT

_RELATIVE_RIDGE = 1e-9
_ABSOLUTE_RIDGE = 1e-6
_MOMENT_RIDGE = 1e-11
_MAX_SELECTED_FEATURE_COUNT = 22
_MIN_RELATIVE_GAIN = 0.003  # The reduction of the squared error that justifies the decoding time of a neighbor.
_NEAREST_NEIGHBOR_COUNT = 6  # The number of leading magnitudes whose mean estimates the standard deviation.
_MAX_MAGNITUDE_DEVIATIONS = 2.5
_RESPONSE_INDEX = -2


class LinearFit(NamedTuple):
    """The weighted least-squares fit of each group."""

    weights: np.ndarray  # Groups × features.
    means: np.ndarray  # Groups × (features and response).
    scatter_matrices: np.ndarray

    def compute_biases(self, weights: np.ndarray) -> np.ndarray:
        """Return the optimal intercepts for `weights`, which may be a rounded version of the fitted weights."""
        return self.means[:, -1] - (weights * self.means[:, :-1]).sum(axis=1)


def solve_weights(scatter_matrices: np.ndarray) -> np.ndarray:
    """Return the least-squares weights of the features, for one scatter matrix or a stack of them."""
    feature_matrices = scatter_matrices[..., :-1, :-1].copy()
    diagonals = _view_diagonals(feature_matrices)
    diagonals += _RELATIVE_RIDGE * diagonals + _ABSOLUTE_RIDGE
    return np.linalg.solve(feature_matrices, scatter_matrices[..., :-1, -1:])[..., 0]


def fit_levels(observations: np.ndarray, is_included: np.ndarray, initial_weights: np.ndarray) -> LinearFit:
    """Fit levels, with sample weights that approximately minimize the code length. `observations` is overwritten.

    The residuals of `initial_weights`, of shape (feature_count,) or groups × features, determine the sample weights.
    """
    residuals = compute_centered_residuals(observations, initial_weights)
    return _fit_model(observations, is_included / _estimate_deviations(residuals))


def fit_magnitudes(observations: np.ndarray, is_included: np.ndarray) -> LinearFit:
    """Fit magnitudes, whose standard deviation increases with their mean. `observations` is overwritten."""
    left_magnitudes = observations[:, 0]
    neighbor_means = left_magnitudes + observations[:, 1:_NEAREST_NEIGHBOR_COUNT].sum(axis=1) / _NEAREST_NEIGHBOR_COUNT
    deviations = neighbor_means + (0.25 * neighbor_means.mean(axis=(1, 2), keepdims=True) + 2)
    # A few edges that no neighbor announces would otherwise dominate the fit.
    responses = observations[:, _RESPONSE_INDEX]
    np.minimum(responses, _MAX_MAGNITUDE_DEVIATIONS * deviations - left_magnitudes, out=responses)
    return _fit_model(observations, is_included / deviations)


def compute_centered_residuals(observations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the residuals of `weights` minus their mean in each group, as groups × runs × run length."""
    features = observations[:, :_RESPONSE_INDEX].reshape(len(observations), weights.shape[-1], -1)
    responses = observations[:, _RESPONSE_INDEX]
    residuals = responses - (weights[..., None, :] @ features).reshape(responses.shape)
    return residuals - residuals.mean(axis=(1, 2), keepdims=True)


def select_features(scatter_matrices: np.ndarray) -> list[int]:
    """Return the indices of the serial neighbors, and of complete groups of others by forward selection."""
    scatter_matrices = scatter_matrices.copy()
    max_feature_count = min(_MAX_SELECTED_FEATURE_COUNT, scatter_matrices.shape[1] - 1)
    diagonals = _view_diagonals(scatter_matrices)
    min_variances = _RELATIVE_RIDGE * diagonals + _ABSOLUTE_RIDGE
    selected_indices: list[int] = []
    for selected_count in range(max_feature_count):
        variances = np.maximum(diagonals, 0) + min_variances
        best_index = selected_count
        if selected_count >= SERIAL_NEIGHBOR_COUNT:
            gains = (np.square(scatter_matrices[:, -1, :-1]) / variances[:, :-1] / variances[:, -1:]).sum(axis=0)
            gains[selected_indices] = -1
            best_index = int(gains.argmax())
            starts_group = (selected_count - SERIAL_NEIGHBOR_COUNT) % NEIGHBOR_GROUP_SIZE == 0
            if starts_group and gains[best_index] < _MIN_RELATIVE_GAIN * len(scatter_matrices):
                break
        selected_indices.append(best_index)
        # Remove the component of every variable that the selected feature explains.
        coefficients = scatter_matrices[:, None, best_index] / variances[:, best_index, None, None]
        scatter_matrices -= scatter_matrices[:, :, best_index, None] * coefficients
    return selected_indices


def round_weights(weights: np.ndarray, max_magnitude: int) -> np.ndarray:
    """Round each row of `weights` to integers while preserving its sum, which is the gain for a constant input."""
    rounded_sums = np.rint(weights.cumsum(axis=1))
    return round_parameters(np.diff(rounded_sums, prepend=0), max_magnitude)


def round_parameters(values: np.ndarray, max_magnitude: int) -> np.ndarray:
    """Return the nearest int64 values within ±`max_magnitude`."""
    return np.rint(values).clip(-max_magnitude, max_magnitude).astype(np.int64)


def _view_diagonals(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices)


def _fit_model(observations: np.ndarray, inverse_deviations: np.ndarray) -> LinearFit:
    values = observations.reshape(*observations.shape[:2], -1)
    values[:, -1] = 1
    # Centering the only neighbor that is not a difference avoids cancellation in the scatter matrix.
    left_means = values[:, 0].mean(axis=1)
    values[:, 0] -= left_means[:, None]
    values *= inverse_deviations.reshape(len(values), 1, -1)
    moments = values @ values.swapaxes(1, 2)
    means = moments[:, -1, :-1] / np.maximum(moments[:, -1, -1:], np.finfo(float).tiny)
    scatter_matrices = moments[:, :-1, :-1] - means[:, :, None] * moments[:, None, -1, :-1]
    # This term exceeds the rounding errors of the subtraction, so the matrices remain positive semidefinite.
    _view_diagonals(scatter_matrices)[...] += _MOMENT_RIDGE * _view_diagonals(moments)[:, :-1]
    means[:, 0] += left_means
    return LinearFit(solve_weights(scatter_matrices), means, scatter_matrices)


def _estimate_deviations(residuals: np.ndarray) -> np.ndarray:
    """Return the local residual scale. The code length is logarithmic in it, so large residuals weigh less."""
    magnitudes = np.abs(residuals)
    run_length = magnitudes.shape[-1]
    columns = np.arange(run_length)
    is_in_window = np.abs(columns[:, None] - columns) <= 2
    moving_averages = magnitudes.reshape(-1, run_length) @ (is_in_window / is_in_window.sum(axis=0))
    return moving_averages.reshape(magnitudes.shape) + (0.4 + 0.1 * magnitudes.mean(axis=(1, 2), keepdims=True))
