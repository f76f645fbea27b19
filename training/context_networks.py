"""Initialization, training and export of the context networks and their frequency tables."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.patch.context_model import BANDS, FEATURE_COUNT, MAX_ACTIVATION
from imgcompress.codecs.patch.model import PLANE_GROUPS, WEIGHT_SCALE
from imgcompress.codecs.patch.tile import NEIGHBOR_COUNT
from training.context_batches import BATCH_SIZE, ContextExample, ForwardPass, get_array_key, sample_batches
from training.frequency_tables import PRIOR_PROBABILITIES, compute_cost_gradients, compute_frequencies
from training.optimizer import Weights, optimize_weights

_STAGE_COUNT = len(BANDS) + 1
_MAX_BAND_SIZE = max(len(positions) for positions in BANDS)
_MAX_INPUT_COUNT = FEATURE_COUNT + 2 * _MAX_BAND_SIZE  # Excluding the state.
_MAX_OUTPUT_COUNT = 1 + _MAX_BAND_SIZE

# A hidden layer is initialized to a multiple of the identity plus noise, so that it approximately preserves the state.
_INPUT_IDENTITY_GAIN = 0.5
_MIXING_IDENTITY_GAIN = 0.7
_HIDDEN_WEIGHT_STD = 0.04
_OUTPUT_WEIGHT_STD = 0.01

_LEARNING_RATE = 2.5e-3
_WEIGHT_DECAY = 0.05  # Keeps the weights small enough for exact float32 arithmetic.
_TABLE_UPDATE_INTERVAL = 50  # In iterations.
_PRIOR_ONLY_ITERATION_COUNT = 500
_TOKEN_COUNT_DECAY = 0.8  # Applied at each update of the tables.
_FLOAT32_EXACT_INTEGER_LIMIT = 1 << 24


class NetworkSize(NamedTuple):
    """The dimensions of the context network of one plane group."""

    state_size: int
    message_count: int


def initialize_networks(network_sizes: Sequence[NetworkSize], rng: np.random.Generator) -> Weights:
    """Return random float32 weights by model array key. `network_sizes` has one element for each plane group."""
    weights = {}
    for group, (state_size, message_count) in zip(PLANE_GROUPS, network_sizes, strict=True):
        input_count = state_size + _MAX_INPUT_COUNT
        mixing_input_count = state_size + NEIGHBOR_COUNT * message_count
        layers = {
            "input_weights": _initialize_hidden_layer(state_size, input_count, _INPUT_IDENTITY_GAIN, rng),
            "mixing_weights": _initialize_hidden_layer(state_size, mixing_input_count, _MIXING_IDENTITY_GAIN, rng),
            "output_weights": rng.normal(0, _OUTPUT_WEIGHT_STD, (_STAGE_COUNT, _MAX_OUTPUT_COUNT, state_size)),
        }
        for field_name, layer in layers.items():
            weights[get_array_key(group, field_name)] = layer.astype(np.float32)
    return weights


def _initialize_hidden_layer(
    state_size: int, input_count: int, identity_gain: float, rng: np.random.Generator
) -> np.ndarray:
    """Return weights of shape (stages, state_size, input_count). The leading inputs are the state."""
    layer = rng.normal(0, _HIDDEN_WEIGHT_STD, (_STAGE_COUNT, state_size, input_count))
    layer[:, :, :state_size] += identity_gain * np.eye(state_size)
    return layer


def fit_networks(
    weights: Weights,
    examples: Sequence[ContextExample],
    has_step_indices: bool,
    iteration_count: int,
    rng: np.random.Generator,
) -> None:
    """Update `weights` in place to minimize the coding cost of `examples`."""
    batch_gradients = _iterate_gradients(weights, sample_batches(examples, rng), has_step_indices)
    optimize_weights(weights, lambda: next(batch_gradients), iteration_count, _LEARNING_RATE, _WEIGHT_DECAY)


def _iterate_gradients(
    weights: Weights, batches: Iterator[ContextExample], has_step_indices: bool
) -> Iterator[Weights]:
    """Yield the gradients of each batch at the current `weights`, under tables that are refitted periodically."""
    token_counts = np.zeros(PRIOR_PROBABILITIES.shape)
    cost_gradients = compute_cost_gradients(token_counts)
    for iteration, batch in enumerate(batches):
        if iteration % _TABLE_UPDATE_INTERVAL == 0:
            if iteration > _PRIOR_ONLY_ITERATION_COUNT:
                cost_gradients = compute_cost_gradients(token_counts)
            token_counts *= _TOKEN_COUNT_DECAY
        forward_pass = ForwardPass(weights, batch, has_step_indices, cost_gradients)
        token_counts += forward_pass.count_tokens()
        yield forward_pass.compute_gradients()


def export_networks(
    weights: Weights, examples: Sequence[ContextExample], has_step_indices: bool, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the int16 weights, and the frequency tables that are fitted to their outputs, by model array key.

    Weights that do not affect the sampled batches are set to zero, unless `examples` is empty.

    Raises
    ------
    ArithmeticError
        If a sum in the networks can exceed the range in which float32 is exact.
    """
    rounded_weights = {key: np.rint(layer * WEIGHT_SCALE) / WEIGHT_SCALE for key, layer in weights.items()}
    usage_masks = {key: np.full(layer.shape, not examples) for key, layer in weights.items()}
    token_counts = np.zeros(PRIOR_PROBABILITIES.shape)
    for batch in islice(sample_batches(examples, rng), len(examples) // BATCH_SIZE):
        # Only the sparsity of the gradients is used, so the prior can substitute for the cost gradients.
        forward_pass = ForwardPass(rounded_weights, batch, has_step_indices, cost_gradients=PRIOR_PROBABILITIES)
        token_counts += forward_pass.count_tokens()
        for key, gradient in forward_pass.compute_gradients().items():
            usage_masks[key] |= gradient != 0

    model_arrays = {}
    for key, layer in rounded_weights.items():
        model_arrays[key] = (layer * WEIGHT_SCALE * usage_masks[key]).astype(np.int16)
        _check_exact_arithmetic(key, model_arrays[key])
    model_arrays["frequencies"] = compute_frequencies(token_counts)
    return model_arrays


def _check_exact_arithmetic(key: str, integer_weights: np.ndarray) -> None:
    """Raise ArithmeticError if a weighted sum of activations can be inexact in float32."""
    max_row_norm = np.abs(integer_weights).sum(axis=-1).max()
    max_sum = max_row_norm * (MAX_ACTIVATION + 1)
    if max_sum >= _FLOAT32_EXACT_INTEGER_LIMIT:
        raise ArithmeticError(
            f"the maximum weighted sum of {key} is {max_sum:,}; "
            f"expected less than {_FLOAT32_EXACT_INTEGER_LIMIT:,}, so that it is exact in float32"
        )
