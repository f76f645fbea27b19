"""Addressing and weighted sums of the neighbors in a padded buffer. The addressing is part of the format."""

import numpy as np

from imgcompress.codecs.predictive.kernels.compilation import compile_inline, compile_kernel, compile_subroutine
from imgcompress.codecs.predictive.kernels.constants import (
    MARGIN_WIDTH,
    NEIGHBOR_GROUP_SIZE,
    RUN_LENGTH,
    SERIAL_NEIGHBOR_COUNT,
    VECTOR_LENGTH,
    BlockLayout,
    LinearModel,
)
from imgcompress.codecs.predictive.kernels.primitives import clamp_value, load_element, store_element

_ZERO_ROW_INDEX = -1
_UNAVAILABLE = -1


@compile_inline
def locate_row(layout: BlockLayout, row_index: int) -> int:
    """Return the buffer index of column 0 of a row."""
    return (row_index + 1) * layout.stride + MARGIN_WIDTH


@compile_inline
def locate_reference_row(layout: BlockLayout, row_index: int) -> int:
    """Locate the row above, or else row 0 of the previous plane, or else the row of zeros."""
    distance = 1 if row_index % layout.height else layout.height
    return locate_row(layout, max(row_index - distance, _ZERO_ROW_INDEX))


@compile_inline
def fill_left_margin(buffer: np.ndarray, layout: BlockLayout, row_index: int) -> None:
    """Repeat the first sample of the reference row in the left margin."""
    row_start = locate_row(layout, row_index)
    value = load_element(buffer, locate_reference_row(layout, row_index))
    for distance in range(1, MARGIN_WIDTH + 1):
        store_element(buffer, row_start - distance, value)


@compile_inline
def fill_right_margin(buffer: np.ndarray, layout: BlockLayout, row_index: int) -> None:
    """Repeat the last sample of the row in the right margin."""
    last_index = locate_row(layout, row_index) + layout.width - 1
    for distance in range(1, MARGIN_WIDTH + 1):
        store_element(buffer, last_index + distance, load_element(buffer, last_index))


@compile_inline
def _locate_neighbor(layout: BlockLayout, plane: int, row: int, offsets: np.ndarray, neighbor_index: int) -> int:
    """Return the buffer index of a neighbor of column 0, or _UNAVAILABLE if no earlier plane or row contains it."""
    planes_back = offsets[np.uint64(neighbor_index), 0]
    rows_down = offsets[np.uint64(neighbor_index), 1]
    columns_right = offsets[np.uint64(neighbor_index), 2]
    is_unavailable = plane == 0 if planes_back else rows_down < 0 and row == 0
    if is_unavailable:
        return _UNAVAILABLE
    neighbor_plane = max(plane - planes_back, 0)
    neighbor_row = clamp_value(row + rows_down, 0, layout.height - 1)
    return locate_row(layout, neighbor_plane * layout.height + neighbor_row) + columns_right


@compile_inline
def start_row_sums(
    sums: np.ndarray, buffer: np.ndarray, layout: BlockLayout, model: LinearModel, zone_index: int, row_index: int
) -> int:
    """Set `sums` to the bias, then return the result of `add_row_sums`."""
    bias = load_element(model.biases, zone_index)
    for column in range(len(sums)):
        store_element(sums, column, bias)
    return add_row_sums(sums, buffer, layout, model, zone_index, row_index)


@compile_inline
def add_row_sums(
    sums: np.ndarray, buffer: np.ndarray, layout: BlockLayout, model: LinearModel, zone_index: int, row_index: int
) -> int:
    """Add the weighted neighbors in earlier rows and planes to `sums`, and return the weight of the left neighbor.

    That weight includes the weights of the unavailable neighbors, which the left neighbor replaces.
    """
    return _add_weighted_rows(sums, buffer, layout, model.offsets, model.weights[zone_index], row_index)


@compile_subroutine
def _add_weighted_rows(
    sums: np.ndarray, buffer: np.ndarray, layout: BlockLayout, offsets: np.ndarray, weights: np.ndarray, row_index: int
) -> int:
    plane = row_index // layout.height
    row = row_index - plane * layout.height
    left_weight = load_element(weights, 0)
    column_count = len(sums) // VECTOR_LENGTH * VECTOR_LENGTH
    for first_index in range(SERIAL_NEIGHBOR_COUNT, len(weights), NEIGHBOR_GROUP_SIZE):
        start_0, weight_0 = _resolve_neighbor(layout, plane, row, offsets, weights, first_index)
        start_1, weight_1 = _resolve_neighbor(layout, plane, row, offsets, weights, first_index + 1)
        start_2, weight_2 = _resolve_neighbor(layout, plane, row, offsets, weights, first_index + 2)
        start_3, weight_3 = _resolve_neighbor(layout, plane, row, offsets, weights, first_index + 3)
        for neighbor_index in range(first_index, first_index + NEIGHBOR_GROUP_SIZE):
            left_weight += load_element(weights, neighbor_index)
        left_weight -= weight_0 + weight_1 + weight_2 + weight_3
        for column in range(column_count):
            total = load_element(sums, column)
            total += weight_0 * load_element(buffer, start_0 + column)
            total += weight_1 * load_element(buffer, start_1 + column)
            total += weight_2 * load_element(buffer, start_2 + column)
            total += weight_3 * load_element(buffer, start_3 + column)
            store_element(sums, column, total)
    return left_weight


@compile_inline
def _resolve_neighbor(
    layout: BlockLayout, plane: int, row: int, offsets: np.ndarray, weights: np.ndarray, neighbor_index: int
) -> tuple[int, np.int32]:
    """Return the buffer index and the weight of a neighbor of column 0. Both are 0 if it is unavailable."""
    start = _locate_neighbor(layout, plane, row, offsets, neighbor_index)
    weight = load_element(weights, neighbor_index) * (start != _UNAVAILABLE)
    return max(start, 0), np.int32(weight)  # Products of two int32 values have a SIMD instruction.


@compile_kernel
def fill_margins(buffer: np.ndarray, layout: BlockLayout) -> None:
    """Fill the margins of all rows of a padded buffer."""
    for row_index in range(layout.row_count):
        fill_left_margin(buffer, layout, row_index)
        fill_right_margin(buffer, layout, row_index)


@compile_kernel
def gather_runs(
    observations: np.ndarray,
    buffer: np.ndarray,
    layout: BlockLayout,
    offsets: np.ndarray,
    row_indices: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Write the neighbors of *runs* of consecutive samples to the first variables of `observations`.

    `observations` is float64, with the shape groups × variables × runs × RUN_LENGTH. `row_indices` and `columns` locate
    the first sample of each run, as groups × runs. The left neighbor must be the first of `offsets`, and is subtracted
    from the others, which conditions the least-squares problem.
    """
    group_count, _, run_count, _ = observations.shape
    for group_index in range(group_count):
        for run_index in range(run_count):
            row_index = row_indices[group_index, run_index]
            plane = row_index // layout.height
            row = row_index - plane * layout.height
            column = columns[group_index, run_index]
            left_start = locate_row(layout, row_index) + column - 1
            for neighbor_index in range(len(offsets)):
                start = _locate_neighbor(layout, plane, row, offsets, neighbor_index)
                start = left_start if start == _UNAVAILABLE else start + column
                subtrahend_start = left_start if neighbor_index else 0  # The buffer starts with zeros.
                run = observations[np.uint64(group_index), np.uint64(neighbor_index), np.uint64(run_index)]
                for index in range(RUN_LENGTH):
                    run[index] = load_element(buffer, start + index) - load_element(buffer, subtrahend_start + index)
