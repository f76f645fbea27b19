"""Memory layout, neighbor addressing and coding order of a block of planes × rows × columns.

Everything in this module is part of the format. The sample in plane z, row y and column x is coded at time step
x + 2y + 4z. All of its neighbors have earlier time steps, so the samples of one time step can be processed together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.predictive.predictor import Offset

# Padding columns on each side of a row. The left margin repeats the first sample of the previous row, and the right
# margin repeats the last sample of the row itself.
MARGIN_WIDTH = 2
_ROW_DELAY = 2
_PLANE_DELAY = 4

_PREVIOUS_PLANE_OFFSET: Offset = (1, 0, 0)


def is_causal_offset(offset: Offset) -> bool:
    """Return whether the neighbor at `offset` is within the margins and is coded before the sample itself."""
    planes_back, rows_down, columns_right = offset
    if planes_back < 0 or max(abs(rows_down), abs(columns_right)) > MARGIN_WIDTH:
        return False
    time_step_offset = columns_right + _ROW_DELAY * rows_down - _PLANE_DELAY * min(planes_back, 1)
    return time_step_offset < 0


def list_scale_offsets(plane_count: int, period: int) -> list[Offset]:
    """Return the neighbors whose absolute residuals predict the residual scale of a sample."""
    nearest_offsets = [(0, 0, -1), (0, -1, 0), (0, -1, -1), (0, -1, 1), (0, 0, -2), (0, -2, 0)]
    if plane_count == 1:
        return [*nearest_offsets, (0, -1, -2), (0, -2, -1), (0, -2, 1), (0, -2, 2)]
    return [*nearest_offsets, (1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 0, -1), (1, -1, 0), (max(period, 2), 0, 0)]


def count_time_steps(shape: Sequence[int]) -> int:
    """Return the number of time steps of a block whose `shape` is (planes, height, width)."""
    plane_count, height, width = shape
    last_row_start_time = _ROW_DELAY * (height - 1) + _PLANE_DELAY * (plane_count - 1)
    return last_row_start_time + width


class CodingSchedule(NamedTuple):
    """The active rows of each time step: ``row_order[starts[time_step] : stops[time_step]]``."""

    row_order: np.ndarray  # All row indices, sorted by their first time step.
    starts: list[int]
    stops: list[int]


class BlockGeometry:
    """Index arithmetic for the padded buffer of a block.

    The buffer starts with one row of zeros, which substitutes for nonexistent neighbors. The rows of all planes follow
    consecutively, with their margins. A *row index* counts the rows of all planes.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self.plane_count, self.height, self.width = shape
        self.stride = self.width + 2 * MARGIN_WIDTH
        self.row_count = self.plane_count * self.height
        row_indices = np.arange(self.row_count)
        self.plane_indices, self.rows_in_plane = np.divmod(row_indices, self.height)
        self.start_times = _ROW_DELAY * self.rows_in_plane + _PLANE_DELAY * self.plane_indices
        self._row_starts = self._compute_row_starts(self.plane_indices, self.rows_in_plane)
        # For each row, the buffer index of the sample that its left margin repeats.
        self.left_margin_sources = np.where(
            self.rows_in_plane > 0,
            self._row_starts - self.stride,
            self.locate_neighbors([_PREVIOUS_PLANE_OFFSET], row_indices)[0],
        )

    def locate_neighbors(self, offsets: Sequence[Offset], row_indices: np.ndarray) -> np.ndarray:
        """Return the buffer indices of the neighbors of the first sample in each row, as offsets × rows.

        A row outside the plane is replaced by the nearest row. If that neighbor is not causal, it is replaced by the
        left neighbor.
        """
        planes_back, rows_down, columns_right = np.array(offsets, np.intp).reshape(-1, 3).T[..., None]
        plane_indices = self.plane_indices[row_indices]
        rows_in_plane = self.rows_in_plane[row_indices]
        neighbor_row_indices = np.clip(rows_in_plane + rows_down, 0, self.height - 1)
        neighbor_plane_indices = np.maximum(plane_indices - planes_back, 0)
        indices = self._compute_row_starts(neighbor_plane_indices, neighbor_row_indices) + columns_right
        del neighbor_plane_indices
        precedes_first_plane = (planes_back > 0) & (plane_indices == 0)
        indices = np.where(precedes_first_plane, MARGIN_WIDTH, indices)  # The first sample of the row of zeros.
        is_in_plane_neighbor = (planes_back == 0) & ((rows_down != 0) | (columns_right != 0))
        is_noncausal = is_in_plane_neighbor & (columns_right + _ROW_DELAY * (neighbor_row_indices - rows_in_plane) >= 0)
        return np.where(is_noncausal, self._row_starts[row_indices] - 1, indices)

    def compute_schedule(self) -> CodingSchedule:
        """Compute the rows that are active at each time step."""
        row_order = np.argsort(self.start_times, kind="stable")
        sorted_start_times = self.start_times[row_order]
        time_steps = np.arange(count_time_steps((self.plane_count, self.height, self.width)))
        starts = sorted_start_times.searchsorted(time_steps - self.width, "right").tolist()
        stops = sorted_start_times.searchsorted(time_steps, "right").tolist()
        return CodingSchedule(row_order, starts, stops)

    def _compute_row_starts(self, plane_indices: np.ndarray, rows_in_plane: np.ndarray) -> np.ndarray:
        """Return the buffer index of column 0 of each row."""
        return (1 + plane_indices * self.height + rows_in_plane) * self.stride + MARGIN_WIDTH
