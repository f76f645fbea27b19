"""The learned filter with which the decoder reduces the quantization error.

The filter projects overlapping 8×8 windows on a learned basis. A small network estimates the noise fraction of each
component from the component magnitudes, and the corrections of all windows are summed. Samples are in units of the
quantization step, so one filter applies to every quality.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgcompress.utils.parallel import split_into_blocks

# Part of the format.
CELL_SIZE = 4  # A window consists of 2×2 cells.
MAX_COMPONENT_MAGNITUDE = 2.0

_CELL_AREA = CELL_SIZE * CELL_SIZE
_WINDOWS_PER_BLOCK = 8192


class FilterActivations(NamedTuple):
    """The activations of the filter, with one column for each window. Training uses all four arrays."""

    components: np.ndarray
    hidden: np.ndarray
    gates: np.ndarray
    gated_components: np.ndarray


@dataclass(frozen=True, eq=False)
class PostFilter:
    """The weights of the filter. docs/patch-stream.md specifies their shapes."""

    cell_basis: np.ndarray  # Maps the samples of a cell in the filtered planes to the features of the cell.
    analysis_matrix: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    gate_weights: np.ndarray
    gate_bias: np.ndarray
    synthesis_matrix: np.ndarray

    @property
    def plane_count(self) -> int:
        """The number of leading planes that are filtered."""
        return self.cell_basis.shape[1] // _CELL_AREA

    def filter_planes(self, planes: np.ndarray, cell_scales: np.ndarray | None) -> None:
        """Filter the (planes, height, width) array `planes` in place.

        `cell_scales` is the relative quantization step of each cell, or None if the step is uniform.
        """
        planes = planes[: self.plane_count]
        plane_count, _, width = planes.shape
        column_count = width // CELL_SIZE
        cell_basis = self.cell_basis[:, : plane_count * _CELL_AREA]
        cell_features = cell_basis @ split_into_cells(planes).T
        corrections = np.zeros_like(cell_features)
        window_count = cell_features.shape[1] - column_count - 1
        for window_slice in split_into_blocks(window_count, 1, _WINDOWS_PER_BLOCK):
            gated_components = self.compute_activations(
                gather_windows(cell_features, window_slice, column_count),
                compute_window_scales(cell_scales, window_slice, column_count),
            ).gated_components
            # A window that starts in the last column would wrap around the right edge.
            first_wrapping_window = (-1 - window_slice.start) % column_count
            gated_components[:, first_wrapping_window::column_count] = 0
            accumulate_windows(corrections, window_slice, column_count, self.synthesis_matrix @ gated_components)
        planes += _join_cells(corrections.T @ cell_basis, planes.shape)

    def compute_activations(self, windows: np.ndarray, scales: np.ndarray | None) -> FilterActivations:
        """Evaluate the network on the columns of `windows`. `scales` has one value for each window, or is None."""
        components = self.analysis_matrix @ windows
        if scales is not None:
            components *= 1 / scales
        components.clip(-MAX_COMPONENT_MAGNITUDE, MAX_COMPONENT_MAGNITUDE, out=components)
        hidden = self.hidden_weights @ np.abs(components)
        hidden += self.hidden_bias
        hidden.clip(0, np.inf, out=hidden)
        gates = self.gate_weights @ hidden
        gates += self.gate_bias
        if scales is not None:
            gates *= scales
        return FilterActivations(components, hidden, gates, gates * components)


def split_into_cells(planes: np.ndarray) -> np.ndarray:
    """Return one row for each cell in raster order, with its samples ordered by plane, row and column."""
    plane_count, height, _ = planes.shape
    cell_rows = _pack_cell_rows(planes).reshape(plane_count, height // CELL_SIZE, CELL_SIZE, -1)
    cells = np.ascontiguousarray(cell_rows.transpose(1, 3, 0, 2))
    return cells.view(np.float32).reshape(-1, plane_count * _CELL_AREA)


def _join_cells(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Invert `split_into_cells`, and return an array whose `shape` is (planes, height, width)."""
    plane_count, _, width = shape
    cell_rows = _pack_cell_rows(cells).reshape(-1, width // CELL_SIZE, plane_count, CELL_SIZE)
    planes = np.ascontiguousarray(cell_rows.transpose(2, 0, 3, 1))
    return planes.view(np.float32).reshape(shape)


def _pack_cell_rows(samples: np.ndarray) -> np.ndarray:
    """Return a view with four float32 samples in each element, which NumPy transposes four times as fast."""
    return samples.view(np.complex128)


def _list_corner_slices(window_slice: slice, column_count: int) -> list[slice]:
    """Return the indices of the top left, top right, bottom left and bottom right cells of the windows."""
    offsets = (0, 1, column_count, column_count + 1)
    return [slice(window_slice.start + offset, window_slice.stop + offset) for offset in offsets]


def gather_windows(cell_features: np.ndarray, window_slice: slice, column_count: int) -> np.ndarray:
    """Return one column of features for each window whose top left cell is in `window_slice`."""
    corner_slices = _list_corner_slices(window_slice, column_count)
    return np.concatenate([cell_features[:, corner_slice] for corner_slice in corner_slices])


def compute_window_scales(cell_scales: np.ndarray | None, window_slice: slice, column_count: int) -> np.ndarray | None:
    """Return the mean of `cell_scales` over each window, or None if `cell_scales` is None."""
    if cell_scales is None:
        return None
    return gather_windows(cell_scales.reshape(1, -1), window_slice, column_count).mean(axis=0)


def accumulate_windows(cell_features: np.ndarray, window_slice: slice, column_count: int, windows: np.ndarray) -> None:
    """Add the columns of `windows` to their cells in `cell_features`. This is the adjoint of `gather_windows`."""
    corner_slices = _list_corner_slices(window_slice, column_count)
    features_by_corner = windows.reshape(len(corner_slices), len(cell_features), -1)
    for corner_slice, corner_features in zip(corner_slices, features_by_corner, strict=True):
        cell_features[:, corner_slice] += corner_features
