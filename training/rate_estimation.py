"""The regression weights with which rate control estimates the error and the size of an encoding."""

from collections.abc import Iterable

import numpy as np

from imgcompress.codecs.patch.encoder import PatchEncoder
from imgcompress.codecs.patch.model import Model
from imgcompress.codecs.patch.rate_estimation import RateDistortionEstimator
from training.dataset import MAX_SAMPLE_VALUE, create_stack, sample_log_uniform

_RELATIVE_STEP_RANGE = (1 / 20, 12)  # Relative to the initial step of the encoder.
_FINITE_DIFFERENCE_STEP_RATIO = 1.3
_SLOPE_WEIGHT = 5  # Rate control corrects the offset of the estimate after one trial, but depends on its slope.
_RIDGE_PENALTY = 0.05
# In squared levels.
_ROUNDING_VARIANCE = 1 / 12
_MIN_MEASURABLE_MSE = 0.25


def fit_estimator_weights(model: Model, images: Iterable[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Fit the log errors of the baseline estimates by ridge regression.

    The result has shape (2, regressors): row 0 corrects the MSE, and row 1 corrects the size.
    """
    observations = []
    for pixels in images:
        encoder = PatchEncoder(model, [create_stack(pixels)])
        step = encoder.initial_step * sample_log_uniform(_RELATIVE_STEP_RANGE, rng)
        observation = _measure_observation(encoder, pixels, step)
        coarser_observation = _measure_observation(encoder, pixels, step * _FINITE_DIFFERENCE_STEP_RATIO)
        slope_observation = _SLOPE_WEIGHT * (coarser_observation - observation)
        # A row of zeros does not affect the regression.
        observations.append(np.nan_to_num(observation))
        observations.append(np.nan_to_num(slope_observation))
    return np.array([_solve_ridge_regression(equations) for equations in np.swapaxes(observations, 0, 1)])


def _solve_ridge_regression(equations: np.ndarray) -> np.ndarray:
    """Return the regression weights. Each row of `equations` consists of the regressors and the response."""
    regressors = equations[:, :-1]
    responses = equations[:, -1]
    normal_matrix = regressors.T @ regressors + _RIDGE_PENALTY * np.eye(regressors.shape[1])
    return np.linalg.solve(normal_matrix, regressors.T @ responses)


def _measure_observation(encoder: PatchEncoder, pixels: np.ndarray, step: float) -> np.ndarray:
    """Encode at `step`, and return the regressors and the response of the MSE (row 0) and of the size (row 1).

    A row is NaN if its measurement is unreliable: rounding to integer levels dominates a small MSE, and the headers
    dominate a small size.
    """
    candidate = encoder.encode_at_step(step)
    (transformed_stack,) = encoder.stacks
    (quantized_stack,) = candidate.stacks
    (reconstruction,) = candidate.reconstruction
    estimator = RateDistortionEstimator(quantized_stack.model, transformed_stack)

    errors = reconstruction - pixels.astype(np.float32)
    mse = np.square(errors).mean() - _ROUNDING_VARIANCE
    normalized_mse = mse / MAX_SAMPLE_VALUE**2 if mse > _MIN_MEASURABLE_MSE else np.nan
    coefficient_bytes = len(candidate.payload) - estimator.overhead_bytes
    bytes_per_sample = coefficient_bytes / pixels.size if coefficient_bytes > estimator.overhead_bytes else np.nan
    measurements = np.array([normalized_mse, bytes_per_sample])

    log_baselines, regressors = estimator.compute_regression_terms(step)
    equations = np.column_stack([regressors, np.log(measurements) - log_baselines])
    return np.where(np.isnan(measurements)[:, None], np.nan, equations)
