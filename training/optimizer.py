"""The optimizer of the context networks and the post-filter."""

from collections.abc import Callable

import numpy as np

Weights = dict[str, np.ndarray]  # Each array is a matrix or a stack of matrices.

_WARMUP_ITERATION_COUNT = 100
_EIGENBASIS_UPDATE_INTERVAL = 40  # In iterations.
# The weight of the latest gradient in each exponential moving average.
_FIRST_MOMENT_RATE = 0.05
_SECOND_MOMENT_RATE = 0.01
_COVARIANCE_RATE = 0.01
_MOVING_AVERAGE_EPSILON = 1e-20
_COVARIANCE_EPSILON = 1e-16
_DENOMINATOR_EPSILON = 1e-7


class _SoapState:
    """The optimizer state of one weight array.

    SOAP (Vyas et al., 2024) applies Adam (Kingma and Ba, 2015) in the eigenbases of the row and column covariances of
    the gradient. The inputs of the networks are strongly correlated, so Adam alone needs several times as many
    iterations.
    """

    def __init__(self, weight_array: np.ndarray) -> None:
        stack_shape = weight_array.shape[:-2]
        matrix_shape = weight_array.shape[-2:]
        self._first_moment = np.zeros_like(weight_array)
        self._second_moment = np.zeros_like(weight_array)  # In the eigenbases.
        # Each list has one array for the rows and one for the columns.
        self._eigenbases = [np.eye(size, dtype=np.float32) for size in matrix_shape]
        self._covariances = [np.zeros((*stack_shape, size, size), np.float32) for size in matrix_shape]

    def compute_direction(self, gradient: np.ndarray, iteration: int) -> np.ndarray:
        """Update the state with `gradient`, and return the preconditioned gradient. `iteration` starts at 1."""
        for covariance, vectors in zip(self._covariances, (gradient, gradient.mT), strict=True):
            _update_moving_average(covariance, vectors @ vectors.mT, _COVARIANCE_RATE)
        if iteration % _EIGENBASIS_UPDATE_INTERVAL == 1:
            self._eigenbases = [
                _refine_eigenbasis(covariance, eigenbasis)
                for covariance, eigenbasis in zip(self._covariances, self._eigenbases, strict=True)
            ]

        left_basis, right_basis = self._eigenbases
        rotated_gradient = left_basis.mT @ gradient @ right_basis
        _update_moving_average(self._first_moment, gradient, _FIRST_MOMENT_RATE)
        _update_moving_average(self._second_moment, np.square(rotated_gradient), _SECOND_MOMENT_RATE)
        rotated_moment = left_basis.mT @ self._first_moment @ right_basis
        rotated_direction = rotated_moment / (np.sqrt(self._second_moment) + _DENOMINATOR_EPSILON)
        # The direction is clipped because the second moment is stale after an update of the eigenbases.
        return left_basis @ rotated_direction.clip(-1, 1) @ right_basis.mT


def _update_moving_average(average: np.ndarray, observation: np.ndarray, rate: float) -> None:
    """Add `observation` to the exponential moving `average` in place, with the weight `rate`."""
    average += rate * (observation + _MOVING_AVERAGE_EPSILON - average)


def _refine_eigenbasis(covariance: np.ndarray, eigenbasis: np.ndarray) -> np.ndarray:
    """Return `eigenbasis` after one orthogonal iteration, which changes it only slightly."""
    regularized_covariance = covariance + _COVARIANCE_EPSILON * np.eye(eigenbasis.shape[-1], dtype=np.float32)
    return np.linalg.qr(regularized_covariance @ eigenbasis).Q


def optimize_weights(
    weights: Weights,
    compute_gradients: Callable[[], Weights],
    iteration_count: int,
    learning_rate: float,
    weight_decay: float = 0,
) -> None:
    """Minimize a stochastic loss by updating `weights` in place.

    Parameters
    ----------
    weights : dict of str to ndarray
        The initial weights.
    compute_gradients : callable
        Returns the gradients of the next batch at the current `weights`, with the same keys and shapes.
    iteration_count : int
        Number of updates.
    learning_rate : float
        Base learning rate. It is multiplied by a linear warmup and by a linear decay to zero.
    weight_decay : float, default 0
        Coefficient of the decoupled weight decay.
    """
    states = {name: _SoapState(weight_array) for name, weight_array in weights.items()}
    for iteration in range(1, iteration_count + 1):
        warmup_factor = min(iteration / _WARMUP_ITERATION_COUNT, 1)
        step_size = learning_rate * warmup_factor * (1 - iteration / iteration_count)
        for name, gradient in compute_gradients().items():
            direction = states[name].compute_direction(gradient, iteration)
            weights[name] -= step_size * (direction + weight_decay * weights[name])
