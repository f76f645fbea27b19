"""The decoder's sliding window over the most recent time steps of a block, laid out for sequential access."""

from collections.abc import Iterator, Sequence

import numpy as np

from imgcompress.codecs.predictive.predictor import Offset
from imgcompress.codecs.predictive.wavefront.geometry import MARGIN_WIDTH, BlockGeometry

_COMPACTION_INTERVAL = 48  # The number of time steps after which the window moves back to the start of the buffer.

# The fields of a cell.
_LEVEL_FIELD = 0
_RESIDUAL_FIELD = 1
_FIELD_COUNT = 2


class Wavefront:
    """A traversal of a block in decoding order.

    Each iteration yields the active rows of one time step, as a slice of `row_order`, and their neighbors, as
    rows × offsets. The caller passes the results of that time step to `store_samples`. The cell of a row is at
    ``time_step * stride + position``, where `position` is the index of the row in `row_order`. It contains a level and
    its absolute residual.

    Parameters
    ----------
    geometry : BlockGeometry
        The geometry of the block.
    level_offsets, residual_offsets, flat_rule_offsets : sequence of Offset
        The neighbors to gather, in this order. Those of `residual_offsets` are absolute residuals; the others are
        levels.

    Attributes
    ----------
    row_order : ndarray of shape (row_count,)
        The row indices, sorted by their first time step.
    levels : ndarray of shape (row_count * width,)
        The decoded int32 levels in row-major order.
    """

    def __init__(
        self,
        geometry: BlockGeometry,
        level_offsets: Sequence[Offset],
        residual_offsets: Sequence[Offset],
        flat_rule_offsets: Sequence[Offset],
    ) -> None:
        self.row_order, self._starts, self._stops = geometry.compute_schedule()
        self.levels = np.empty(geometry.row_count * geometry.width, np.int32)
        start_times = geometry.start_times[self.row_order]
        self._output_origins = self.row_order * geometry.width - start_times
        self._stride = _compute_stride(start_times, len(self._starts), geometry.width)

        # The last entry along the first axis is the source of the left margin.
        offsets = [*level_offsets, *residual_offsets, *flat_rule_offsets]
        buffer_indices = geometry.locate_neighbors(offsets, self.row_order)
        buffer_indices = np.vstack([buffer_indices, geometry.left_margin_sources[self.row_order]])
        buffer_row_indices, buffer_column_indices = np.divmod(buffer_indices, geometry.stride)
        del buffer_indices
        # Buffer row 0 is the row of zeros, so row index i is buffer row i + 1.
        delays = start_times - geometry.start_times[buffer_row_indices - 1] - (buffer_column_indices - MARGIN_WIDTH)
        delays[buffer_row_indices == 0] = 0
        self._history_length = int(delays.max()) + MARGIN_WIDTH
        buffered_step_count = self._history_length + _COMPACTION_INTERVAL + MARGIN_WIDTH + 1
        self._cells = np.zeros((buffered_step_count * self._stride + geometry.row_count + 1, _FIELD_COUNT))
        row_positions = np.argsort(self.row_order)
        cell_indices = (self._history_length - delays) * self._stride + row_positions[buffer_row_indices - 1]
        cell_indices[buffer_row_indices == 0] = len(self._cells)  # Clipped to the last cell, which is always zero.

        fields = np.repeat(
            [_LEVEL_FIELD, _RESIDUAL_FIELD, _LEVEL_FIELD],
            [len(level_offsets), len(residual_offsets), len(flat_rule_offsets)],
        )
        self._neighbor_indices = np.ascontiguousarray(_FIELD_COUNT * cell_indices[:-1].T + fields)
        self._left_margin_sources = cell_indices[-1]
        self._margin_offsets = np.arange(1, MARGIN_WIDTH + 1)[:, None] * self._stride
        self._current_offset = self._history_length * self._stride
        self._time_step = 0
        self._window = self._cells

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        started_row_count = 0
        for time_step, (start, stop) in enumerate(zip(self._starts, self._stops, strict=True)):
            steps_since_compaction = time_step % _COMPACTION_INTERVAL
            if steps_since_compaction == 0 and time_step > 0:
                self._compact_buffer(time_step, stop)
            window = self._cells[steps_since_compaction * self._stride :]
            self._window = window
            self._time_step = time_step
            if started_row_count < stop:
                # Fill the left margins of the rows that start at this time step.
                first_cell_indices = self._current_offset + np.arange(started_row_count, stop)
                margin_sources = self._left_margin_sources[started_row_count:stop]
                window[first_cell_indices - self._margin_offsets] = window.take(margin_sources, axis=0, mode="clip")
                started_row_count = stop
            if start < stop:
                yield slice(start, stop), window.reshape(-1).take(self._neighbor_indices[start:stop], mode="clip")

    def store_samples(self, levels: np.ndarray, abs_residuals: np.ndarray) -> None:
        """Store the decoded levels and the absolute residuals of the active rows."""
        time_step = self._time_step
        start = self._starts[time_step]
        stop = self._stops[time_step]
        first_cell_index = self._current_offset + start
        cells = self._window[first_cell_index : self._current_offset + stop]
        cells[:, _LEVEL_FIELD] = levels
        cells[:, _RESIDUAL_FIELD] = abs_residuals
        self.levels[self._output_origins[start:stop] + time_step] = levels

        # Fill the right margins of the rows that end at this time step.
        next_start = self._starts[time_step + 1] if time_step + 1 < len(self._starts) else stop
        finished_row_count = next_start - start
        if finished_row_count > 0:
            for margin_column in range(1, MARGIN_WIDTH + 1):
                margin_cell_index = first_cell_index + margin_column * self._stride
                self._window[margin_cell_index : margin_cell_index + finished_row_count] = cells[:finished_row_count]

    def _compact_buffer(self, time_step: int, stop: int) -> None:
        """Move the cells that are still referenced back by `_COMPACTION_INTERVAL` time steps."""
        live_step_count = self._history_length + MARGIN_WIDTH
        oldest_live_step = max(time_step - live_step_count, 0)
        live_cell_slice = slice(self._starts[oldest_live_step], live_step_count * self._stride + stop)
        self._cells[live_cell_slice] = self._cells[_COMPACTION_INTERVAL * self._stride :][live_cell_slice]


def _compute_stride(start_times: np.ndarray, time_step_count: int, width: int) -> int:
    """Return the maximum number of rows that have a sample or a margin cell at one time step."""
    time_steps = np.arange(time_step_count)
    started_row_counts = start_times.searchsorted(time_steps + MARGIN_WIDTH, "right")
    finished_row_counts = start_times.searchsorted(time_steps - width - MARGIN_WIDTH)
    return int((started_row_counts - finished_row_counts).max())
