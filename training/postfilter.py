"""Training of the post-filter on the quantization errors of the trained encoder."""

import numpy as np

from imgcompress.codecs.patch.model import POSTFILTER_KEYS
from imgcompress.codecs.patch.postfilter import (
    CELL_SIZE,
    MAX_COMPONENT_MAGNITUDE,
    PostFilter,
    accumulate_windows,
    compute_window_scales,
    gather_windows,
    split_into_cells,
)
from training.optimizer import Weights, optimize_weights
from training.postfilter_dataset import (
    CELLS_PER_REGION_SIDE,
    PostFilterConfig,
    RegionDataset,
    compute_dct_matrix,
    list_dct_frequencies,
)

_BATCH_SIZE = 8
_LEARNING_RATE = 2e-3
_MAGNITUDE_EPSILON = 1e-9
_INITIAL_GATE_DIVISOR = 20

_WINDOW_SIZE = 2 * CELL_SIZE
_WINDOWS_PER_CELL = 4
# The regions of a batch are concatenated vertically.
_BATCH_WINDOW_COUNT = _BATCH_SIZE * CELLS_PER_REGION_SIDE**2 - CELLS_PER_REGION_SIDE - 1
_BATCH_WINDOW_SLICE = slice(0, _BATCH_WINDOW_COUNT)
# The loss includes only the cells whose four windows are all inside the region.
_INTERIOR_CELL_MASK = np.pad(np.ones((CELLS_PER_REGION_SIDE - 2, CELLS_PER_REGION_SIDE - 2), np.float32), 1).ravel()


def fit_postfilter(
    regions: RegionDataset, config: PostFilterConfig, iteration_count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Train a post-filter that predicts the errors of `regions`, and return its model arrays by key."""
    weights = _initialize_weights(config, rng)
    constant_window = np.ones((_WINDOW_SIZE, _WINDOW_SIZE)) / _WINDOW_SIZE
    constant_components = np.array(
        [_compute_window_features(constant_window, plane_index, config) for plane_index in range(config.plane_count)]
    )

    def remove_constant_components(analysis_matrix: np.ndarray) -> np.ndarray:
        """Return the projection of `analysis_matrix` that is invariant to a constant offset in each plane."""
        return analysis_matrix - analysis_matrix @ constant_components.T @ constant_components

    def compute_filter_arrays() -> dict[str, np.ndarray]:
        """Return the current arrays by `PostFilter` field name."""
        analysis_matrix = remove_constant_components(weights["analysis_matrix"])
        return weights | {"cell_basis": config.cell_basis, "analysis_matrix": analysis_matrix}

    def compute_batch_gradients() -> Weights:
        region_indices = rng.integers(len(regions.loss_weights), size=_BATCH_SIZE)
        batch = RegionDataset(*(array[region_indices] for array in regions))
        postfilter = PostFilter(**compute_filter_arrays())
        gradients = _compute_gradients(postfilter, batch, config.feature_loss_weights)
        gradients["analysis_matrix"] = remove_constant_components(gradients["analysis_matrix"])
        return gradients

    optimize_weights(weights, compute_batch_gradients, iteration_count, _LEARNING_RATE)
    filter_arrays = compute_filter_arrays()
    return {key: filter_arrays[field_name] for field_name, key in POSTFILTER_KEYS.items()}


def _compute_window_features(window: np.ndarray, plane_index: int, config: PostFilterConfig) -> np.ndarray:
    """Return the feature vector of the 8×8 `window` in the plane `plane_index`, with zeros in the other planes."""
    plane_selector = np.eye(config.plane_count)[plane_index]
    planes = np.multiply.outer(plane_selector, window).astype(np.float32)
    return (split_into_cells(planes) @ config.cell_basis.T).ravel()


def _initialize_weights(config: PostFilterConfig, rng: np.random.Generator) -> Weights:
    """Return weights by `PostFilter` field name. The components are tapered cosines of increasing frequency."""
    sample_centers = np.arange(_WINDOW_SIZE) + 0.5
    taper = np.sqrt(np.sin(np.pi * sample_centers / _WINDOW_SIZE))
    cosines = compute_dct_matrix(_WINDOW_SIZE) * taper
    nonzero_frequencies = list_dct_frequencies(_WINDOW_SIZE)[1:]
    analysis_matrix = np.array(
        [
            _compute_window_features(
                np.outer(cosines[vertical_frequency], cosines[horizontal_frequency]), plane_index, config
            )
            for plane_index, plane_component_count in enumerate(config.component_counts)
            for vertical_frequency, horizontal_frequency in nonzero_frequencies[:plane_component_count]
        ]
    )
    component_count = len(analysis_matrix)
    return {
        "analysis_matrix": analysis_matrix,
        "hidden_weights": _initialize_dense_layer(config.hidden_size, component_count, rng),
        "hidden_bias": np.zeros((config.hidden_size, 1), np.float32),
        "gate_weights": _initialize_dense_layer(component_count, config.hidden_size, rng) / _INITIAL_GATE_DIVISOR,
        "gate_bias": np.zeros((component_count, 1), np.float32),
        "synthesis_matrix": analysis_matrix.T.copy() / _WINDOWS_PER_CELL,
    }


def _initialize_dense_layer(output_count: int, input_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return normally distributed float32 weights with a variance of `1 / input_count`."""
    return rng.normal(0, input_count**-0.5, (output_count, input_count)).astype(np.float32)


def _compute_gradients(postfilter: PostFilter, batch: RegionDataset, feature_loss_weights: np.ndarray) -> Weights:
    """Return the gradients of the weighted squared error of `batch`, by `PostFilter` field name."""
    windows = gather_windows(np.hstack(list(batch.decoded_features)), _BATCH_WINDOW_SLICE, CELLS_PER_REGION_SIDE)
    cell_scales = batch.cell_scales.ravel()
    window_scales = compute_window_scales(cell_scales, _BATCH_WINDOW_SLICE, CELLS_PER_REGION_SIDE)
    assert window_scales is not None
    activations = postfilter.compute_activations(windows, window_scales)

    residuals = -np.hstack(list(batch.error_features))
    corrections = postfilter.synthesis_matrix @ activations.gated_components
    accumulate_windows(residuals, _BATCH_WINDOW_SLICE, CELLS_PER_REGION_SIDE, corrections)
    cell_loss_weights = np.outer(batch.loss_weights / _BATCH_WINDOW_COUNT, _INTERIOR_CELL_MASK).ravel()
    residuals *= cell_loss_weights / cell_scales**2

    correction_gradients = gather_windows(residuals * feature_loss_weights, _BATCH_WINDOW_SLICE, CELLS_PER_REGION_SIDE)
    gated_gradients = postfilter.synthesis_matrix.T @ correction_gradients
    gate_gradients = gated_gradients * activations.components * window_scales
    hidden_gradients = postfilter.gate_weights.T @ gate_gradients * (activations.hidden > 0)
    magnitude_gradients = postfilter.hidden_weights.T @ hidden_gradients
    magnitudes = np.abs(activations.components)
    signs = activations.components / (magnitudes + _MAGNITUDE_EPSILON)
    component_gradients = gated_gradients * activations.gates + magnitude_gradients * signs
    component_gradients *= (magnitudes < MAX_COMPONENT_MAGNITUDE) / window_scales
    return {
        "analysis_matrix": component_gradients @ windows.T,
        "hidden_weights": hidden_gradients @ magnitudes.T,
        "hidden_bias": hidden_gradients.sum(axis=1, keepdims=True),
        "gate_weights": gate_gradients @ activations.hidden.T,
        "gate_bias": gate_gradients.sum(axis=1, keepdims=True),
        "synthesis_matrix": correction_gradients @ activations.gated_components.T,
    }
