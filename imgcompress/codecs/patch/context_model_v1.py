"""The coding order and context model of format version 1, whose model is photos.npz. Only the decoder uses them.

The first plane is coded first. All other planes follow as one group, with the first plane as their reference. A group
is coded one diagonal at a time: a pass of end-of-block flags, then a pass of values for each checkerboard parity. The
split flags follow the first end-of-block flags, and the patch means are last. A small network selects the frequency
table of each token from the log magnitudes of the adjacent values. See docs/patch-stream-1.md.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from imgcompress.codecs.patch.context_model import apply_activation, convert_to_table_indices
from imgcompress.codecs.patch.tile import CodingPass, SymbolCoder, Tile
from imgcompress.codecs.patch.transform import PATCH_SIZE, POSITION_DIAGONALS

_DIAGONAL_COUNT = 2 * PATCH_SIZE - 1
_PADDING = 2  # Rows of zeros on both sides of a diagonal.
_PADDED_ROW_COUNT = PATCH_SIZE + 2 * _PADDING
_FEATURE_SCALE = 8

# Rows of features, and a window size. With a window size of n, position i of a pass has the n features in the rows i to
# i + n - 1. With `_BROADCAST`, the block is a single row that all positions use.
_FeatureBlock = tuple[np.ndarray, int]
_BROADCAST = 0


def traverse_tile_v1(
    tile: Tile, initial_table_index: int, network_weights: Mapping[str, np.ndarray], coder: SymbolCoder
) -> None:
    """Call `coder` for each pass of `tile`. The first pass has no context, so it uses `initial_table_index`."""
    first_group = _PlaneGroupTraversal(tile, network_weights, coder, reference=None)
    first_group.code_planes(initial_table_index)
    if tile.plane_count > 1:
        dependent_group = _PlaneGroupTraversal(tile, network_weights, coder, reference=first_group)
        dependent_group.code_planes(initial_table_index=None)


def _get_padded_row_range(diagonal: int) -> tuple[int, int]:
    """Return the start and the stop of the rows of `diagonal`, including the offset of the padding."""
    start_row = max(0, diagonal - PATCH_SIZE + 1)
    stop_row = min(diagonal + 1, PATCH_SIZE)
    return start_row + _PADDING, stop_row + _PADDING


def _get_diagonal_positions(diagonal: int) -> np.ndarray:
    return np.flatnonzero(diagonal == POSITION_DIAGONALS)


def _convert_to_broadcast_blocks(feature_rows: Sequence[np.ndarray]) -> list[_FeatureBlock]:
    return [(row[None], _BROADCAST) for row in feature_rows]


def _concatenate_blocks(blocks: Sequence[_FeatureBlock]) -> np.ndarray:
    return np.concatenate([rows for rows, _ in blocks])


@cache
def _compute_feature_row_indices(position_count: int, window_sizes: tuple[int, ...]) -> np.ndarray:
    """Return the row of each feature in the concatenated blocks, with shape (features, positions)."""
    row_indices = []
    block_start = 0
    for window_size in window_sizes:
        if window_size == _BROADCAST:
            row_indices.append(np.full(position_count, block_start))
            block_start += 1
        else:
            row_indices += [block_start + shift + np.arange(position_count) for shift in range(window_size)]
            block_start += position_count + window_size - 1
    return np.array(row_indices)


def _update_moving_average(average: np.ndarray, values: np.ndarray) -> None:
    """Update the integer exponential moving `average` in place, with a weight of 1/4 for `values`."""
    average[...] = (3 * average + values) >> 2


class _PlaneGroupTraversal:
    """The traversal of the first plane, or of all other planes.

    The arrays have one column for each patch, and a final column of zeros that represents a missing neighbor.
    """

    def __init__(
        self,
        tile: Tile,
        network_weights: Mapping[str, np.ndarray],
        coder: SymbolCoder,
        reference: "_PlaneGroupTraversal | None",
    ) -> None:
        plane_count = 1 if reference is None else tile.plane_count - 1
        column_count = plane_count * tile.patch_count + 1
        self._network_weights = network_weights
        self._coder = coder
        self._reference = reference
        self._group_key = "first" if reference is None else "other"
        self._patch_offset = 0 if reference is None else tile.patch_count
        self._reference_patch_indices = np.tile(np.arange(tile.patch_count), plane_count)
        self._neighbors = tile.compute_neighbors(plane_count)
        self._patch_indices_by_parity = tile.partition_by_parity(plane_count)
        self._wavelet_features = np.pad(tile.compute_wavelet_features(plane_count), [(0, 0), (0, 1)])

        # Shape (diagonals, padded rows, patches).
        self.log_magnitudes = np.zeros((_DIAGONAL_COUNT + 1, _PADDED_ROW_COUNT, column_count), np.int16)
        # Twice the mean log magnitude of each diagonal.
        self.diagonal_activity = np.zeros((_DIAGONAL_COUNT + 1, column_count), np.int16)
        self.last_diagonals = np.zeros(column_count, np.int16)  # The last diagonal that has been coded so far.
        # Moving averages over the coded diagonals: for each row u, for each column v, and for the patch.
        self._row_averages = np.zeros((_PADDED_ROW_COUNT, column_count), np.int16)
        self._column_averages = np.zeros((_PADDED_ROW_COUNT, column_count), np.int16)
        self._patch_averages = np.zeros(column_count, np.int16)
        # _FEATURE_SCALE where the height (row 0) or the width (row 1) is split.
        self.split_features = np.zeros((2, column_count), np.int16)
        if reference is not None:
            self.split_features[:, :-1] = np.tile(reference.split_features[:, :-1], plane_count)

    def code_planes(self, initial_table_index: int | None) -> None:
        """Code all passes of the group."""
        active_indices_by_parity = self._patch_indices_by_parity
        for diagonal in range(1, _DIAGONAL_COUNT):
            patch_indices = np.concatenate(active_indices_by_parity)
            table_indices = self._select_end_of_block_tables(diagonal, patch_indices)
            if diagonal == 1 and initial_table_index is not None:
                table_indices[:] = initial_table_index
            flag_pass = CodingPass("end_of_block", table_indices, patch_indices + self._patch_offset, diagonal)
            end_of_block_flags = self._coder.code_side_symbols(flag_pass)
            is_continuing = end_of_block_flags == 0
            if not is_continuing.any():
                break
            self.last_diagonals[patch_indices[is_continuing]] = diagonal
            even_patch_indices, odd_patch_indices = active_indices_by_parity
            even_count = len(even_patch_indices)
            active_indices_by_parity = [
                even_patch_indices[is_continuing[:even_count]],
                odd_patch_indices[is_continuing[even_count:]],
            ]
            if diagonal == 1 and self._reference is None:
                self._code_split_flags(active_indices_by_parity)
            self._code_diagonal(diagonal, active_indices_by_parity)
            self._update_averages(diagonal)

        for parity, patch_indices in enumerate(self._patch_indices_by_parity):
            if len(patch_indices):
                table_indices = self._select_mean_tables(parity, patch_indices)
                mean_log_magnitudes = self._code_values(table_indices, patch_indices, diagonal=0)
                self.log_magnitudes[0, _PADDING, patch_indices] = mean_log_magnitudes[0]

    def _code_values(self, table_indices: np.ndarray, patch_indices: np.ndarray, diagonal: int) -> np.ndarray:
        """Code one value pass, and return its log magnitudes with shape (positions, patches)."""
        value_pass = CodingPass("value", table_indices, patch_indices + self._patch_offset, diagonal)
        return self._coder.code_values(value_pass, _get_diagonal_positions(diagonal))

    def _code_split_flags(self, active_indices_by_parity: list[np.ndarray]) -> None:
        """Code one pass of split flags for each axis and parity."""
        for pass_index, (axis, parity) in enumerate(np.ndindex(2, 2)):
            patch_indices = active_indices_by_parity[parity]
            if not len(patch_indices):
                continue
            local_rows = [self.split_features[0]]
            neighbor_rows = [*self.split_features, _FEATURE_SCALE * self.last_diagonals]
            table_indices = self._select_patch_tables("splits", pass_index, patch_indices, local_rows, neighbor_rows)
            split_flags = self._coder.code_side_symbols(CodingPass("split", table_indices, patch_indices, axis))
            self.split_features[axis, patch_indices] = _FEATURE_SCALE * split_flags

    def _code_diagonal(self, diagonal: int, active_indices_by_parity: list[np.ndarray]) -> None:
        """Code the values of `diagonal` in one pass for each parity."""
        start, stop = _get_padded_row_range(diagonal)
        positions = _get_diagonal_positions(diagonal)
        current_log_magnitudes = self.log_magnitudes[diagonal]
        local_blocks, neighbor_blocks = self._compute_value_features(diagonal)
        reference_blocks = self._compute_reference_value_features(diagonal)
        for parity, patch_indices in enumerate(active_indices_by_parity):
            if not len(patch_indices):
                continue
            if parity == 1:
                # The neighbors have parity 0, so their values on this diagonal are known.
                adjacent_sums = (
                    current_log_magnitudes[start - 1 : stop - 1] + current_log_magnitudes[start + 1 : stop + 1]
                )
                neighbor_blocks += [(current_log_magnitudes[start:stop], 1), (adjacent_sums, 1)]
            table_indices = self._select_tables(
                f"values{parity}", positions, patch_indices, local_blocks, neighbor_blocks, reference_blocks
            )
            current_log_magnitudes[start:stop, patch_indices] = self._code_values(
                table_indices, patch_indices, diagonal
            )

    def _get_line_averages(self, diagonal: int) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the row and the column averages along `diagonal`, with a margin of one at each end."""
        start, stop = _get_padded_row_range(diagonal)
        # The padded row index plus the padded column index, which is constant on a diagonal.
        index_sum = diagonal + 2 * _PADDING
        column_averages = self._column_averages[index_sum - stop : index_sum - start + 2][::-1]
        return self._row_averages[start - 1 : stop + 1], column_averages

    def _compute_value_features(self, diagonal: int) -> tuple[list[_FeatureBlock], list[_FeatureBlock]]:
        """Return the local blocks and the neighbor blocks of the value passes of `diagonal`."""
        start, stop = _get_padded_row_range(diagonal)
        row_indices = np.arange(start - _PADDING, stop - _PADDING, dtype=np.int16)[:, None]
        column_indices = diagonal - row_indices
        previous_log_magnitudes = self.log_magnitudes[diagonal - 1]
        row_averages, column_averages = self._get_line_averages(diagonal)
        height_split_features = self.split_features[0] * (1 + row_indices % 2)
        width_split_features = self.split_features[1] * (1 + column_indices % 2)
        local_blocks = [
            (previous_log_magnitudes[start - 2 : stop + 1], 4),
            (self.log_magnitudes[diagonal - 2, start - 2 : stop], 3),
            (row_averages, 3),
            (column_averages, 3),
            (self.diagonal_activity[diagonal - 1 : diagonal], _BROADCAST),
            (self._patch_averages[None], _BROADCAST),
            (height_split_features, 1),
            (width_split_features, 1),
        ]
        line_averages = (row_averages[1:-1] + column_averages[1:-1]) >> 1
        adjacent_sums = previous_log_magnitudes[start - 1 : stop - 1] + previous_log_magnitudes[start:stop]
        active_features = (self.last_diagonals[None] == diagonal) * np.int16(_FEATURE_SCALE)
        neighbor_blocks = [
            (adjacent_sums + line_averages, 1),
            (active_features, _BROADCAST),
            (self._patch_averages[None], _BROADCAST),
        ]
        return local_blocks, neighbor_blocks

    def _compute_reference_value_features(self, diagonal: int) -> list[_FeatureBlock]:
        """Return the blocks that the reference plane contributes to the value passes of `diagonal`."""
        if self._reference is None:
            return []
        start, stop = _get_padded_row_range(diagonal)
        reference_diagonals = self._reference.log_magnitudes[diagonal - 1 : diagonal + 2]
        previous_log_magnitudes, current_log_magnitudes, next_log_magnitudes = reference_diagonals
        return [
            (current_log_magnitudes[start:stop], 1),
            (previous_log_magnitudes[start - 1 : stop] + next_log_magnitudes[start : stop + 1], 2),
            (self._reference.diagonal_activity[diagonal : diagonal + 1], _BROADCAST),
        ]

    def _update_averages(self, diagonal: int) -> None:
        """Update the diagonal activity and the moving averages after `diagonal` has been coded."""
        start, stop = _get_padded_row_range(diagonal)
        log_magnitudes = self.log_magnitudes[diagonal, start:stop]
        self.diagonal_activity[diagonal] = 2 * log_magnitudes.sum(axis=0, dtype=np.int16) // (stop - start)
        for line_averages in self._get_line_averages(diagonal):
            _update_moving_average(line_averages[1:-1], 2 * log_magnitudes)
        _update_moving_average(self._patch_averages, self.diagonal_activity[diagonal])

    def _select_end_of_block_tables(self, diagonal: int, patch_indices: np.ndarray) -> np.ndarray:
        """Return the table index of the end-of-block flag of each patch."""
        local_rows = [
            self.log_magnitudes[diagonal - 1].max(axis=0),
            *(self.diagonal_activity[diagonal - lag] for lag in (1, 2, 3)),
            self._patch_averages,
            self.split_features[0] + self.split_features[1],
        ]
        active_features = (self.last_diagonals == diagonal - 1) * np.int16(_FEATURE_SCALE)
        neighbor_rows = [self.diagonal_activity[diagonal - 1], self._patch_averages, active_features]
        reference = self._reference
        reference_rows = []
        if reference is not None:
            reference_rows = [*reference.diagonal_activity[diagonal - 1 : diagonal + 2], reference.last_diagonals]
        return self._select_patch_tables("stops", diagonal, patch_indices, local_rows, neighbor_rows, reference_rows)

    def _select_mean_tables(self, parity: int, patch_indices: np.ndarray) -> np.ndarray:
        """Return the table index of the mean of each patch."""
        first_diagonal = self.log_magnitudes[1, _PADDING : _PADDING + 2]
        local_rows = [*self._wavelet_features, *first_diagonal, self.diagonal_activity[2], self.last_diagonals]
        neighbor_rows = [self.log_magnitudes[0, _PADDING], *first_diagonal, self.last_diagonals]
        reference = self._reference
        reference_rows = []
        if reference is not None:
            reference_means = reference.log_magnitudes[0, _PADDING]
            reference_rows = [reference_means, reference.diagonal_activity[1], reference.last_diagonals]
        return self._select_patch_tables(f"means{parity}", 0, patch_indices, local_rows, neighbor_rows, reference_rows)

    def _select_patch_tables(
        self,
        network_key: str,
        position: int,
        patch_indices: np.ndarray,
        local_rows: Sequence[np.ndarray],
        neighbor_rows: Sequence[np.ndarray],
        reference_rows: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """Return the table indices of a pass that has one token for each patch."""
        return self._select_tables(
            network_key,
            np.array([position]),
            patch_indices,
            _convert_to_broadcast_blocks(local_rows),
            _convert_to_broadcast_blocks(neighbor_rows),
            _convert_to_broadcast_blocks(reference_rows),
        )

    def _select_tables(
        self,
        network_key: str,
        positions: np.ndarray,
        patch_indices: np.ndarray,
        local_blocks: Sequence[_FeatureBlock],
        neighbor_blocks: Sequence[_FeatureBlock],
        reference_blocks: Sequence[_FeatureBlock],
    ) -> np.ndarray:
        """Return the flat table indices of a pass.

        The features are the local blocks of each patch, the neighbor blocks summed over the horizontal and over the
        vertical pair of neighbors, and the blocks of the same patch in the reference plane.
        """
        neighbor_indices = self._neighbors.take(patch_indices, axis=1)
        neighbor_rows = _concatenate_blocks(neighbor_blocks).take(neighbor_indices, axis=1)
        del neighbor_indices
        left_rows, right_rows, upper_rows, lower_rows = neighbor_rows.swapaxes(0, 1)
        local_rows = _concatenate_blocks(local_blocks).take(patch_indices, axis=1)
        row_groups = [local_rows, left_rows + right_rows, upper_rows + lower_rows]
        if reference_blocks:
            reference_patch_indices = self._reference_patch_indices[patch_indices]
            row_groups.append(_concatenate_blocks(reference_blocks).take(reference_patch_indices, axis=1))
        blocks = (*local_blocks, *neighbor_blocks, *neighbor_blocks, *reference_blocks)
        window_sizes = tuple([window_size for _, window_size in blocks])
        row_indices = _compute_feature_row_indices(len(positions), window_sizes)
        features = np.concatenate(row_groups, dtype=np.float32).take(row_indices, axis=0)

        key_prefix = f"{self._group_key}.{network_key}"
        hidden = self._network_weights[f"{key_prefix}.first"] @ features.reshape(len(features), -1)
        hidden_by_position = hidden.reshape(len(hidden), *features.shape[1:])
        hidden_by_position += self._network_weights[f"{key_prefix}.bias"][:, positions, None]
        apply_activation(hidden)
        second_hidden = self._network_weights[f"{key_prefix}.second"] @ hidden
        apply_activation(second_hidden)
        return convert_to_table_indices(self._network_weights[f"{key_prefix}.last"] @ second_hidden)
