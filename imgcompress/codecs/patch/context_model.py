"""The coding order of a tile, and the recurrent network that selects the frequency table of each token.

The first plane is coded first. All other planes follow as one group, with the first plane as their reference. A group
is coded one band at a time, and the split flags, step indices and means follow band 1. Each patch has a state vector
that summarizes the coded symbols of the patch and of its neighbors.

The encoder, the decoder and the training code share this traversal. All of it is part of the format.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from imgcompress.codecs.patch.tile import NEIGHBOR_COUNT, CodingPass, SymbolCoder, Tile
from imgcompress.codecs.patch.transform import POSITION_DIAGONALS

_BAND_EDGE_DIAGONALS = (*range(10), 11, 13, 15, 17, 20, 24, 31)
# The positions of each band. Band 0 is the mean.
BANDS = [
    np.flatnonzero((start <= POSITION_DIAGONALS) & (stop > POSITION_DIAGONALS))
    for start, stop in pairwise(_BAND_EDGE_DIAGONALS)
]
TABLE_COUNT = 96
CENTER_TABLE_INDEX = TABLE_COUNT // 3  # Selected by a network output of 0.
TABLES_PER_OCTAVE = 4  # Per doubling of the mean magnitude.
MAX_ACTIVATION = 1023

# These operands are 0-D arrays: on a small tile, converting a Python number takes as long as the arithmetic.
_ZERO_OPERAND = np.array(0, np.float32)
_MAX_ACTIVATION_OPERAND = np.array(MAX_ACTIVATION, np.float32)
_CENTER_TABLE_OPERAND = np.array(CENTER_TABLE_INDEX, np.float32)
_MAX_TABLE_OPERAND = np.array(TABLE_COUNT - 1, np.float32)

# The rows of the feature matrix, which has one column for each patch.
_BIAS_ROW = 0
_ACTIVITY_ROW = 1
_PARITY_ROW = 2
_LATER_PLANE_ROW = 3  # Set in every plane of a group except its first.
_HAS_DETAIL_ROW = 4  # Set if the patch has band 1.
_FIRST_SPLIT_ROW = 5  # Two rows: the height and the width.
_STEP_INDEX_ROW = 7
_FIRST_WAVELET_ROW = 8  # Three rows, which are dropped once the means are coded.
FEATURE_COUNT = 11

_TRUE_FEATURE_VALUE = 16
_STEP_INDEX_FEATURE_SCALE = 8
_MEAN_STAGE_OUTPUT_COUNT = 3  # The tables of the split flag, the step index and the mean.


@dataclass(frozen=True, eq=False)
class ContextNetwork:
    """The context network of one plane group, with separate weights for each stage.

    Every sum is a multiple of 1/256 with a numerator below 2²⁴, so float32 arithmetic is exact on any machine.
    """

    input_weights: np.ndarray  # Shape (stages, state, inputs). A stage uses only the leading inputs.
    mixing_weights: np.ndarray  # Shape (stages, state, state + 4 · messages).
    output_weights: np.ndarray  # Shape (stages, outputs, state).

    def compute_activations(
        self, stage: int, inputs: np.ndarray, patch_indices: np.ndarray, neighbors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the input of the mixing layer and the new state, each with one column for each of `patch_indices`.

        The input of the mixing layer is the output of the input layer, followed by the messages of the neighbors.
        """
        state_size, mixing_input_count = self.mixing_weights.shape[1:]
        message_count = (mixing_input_count - state_size) // NEIGHBOR_COUNT
        mixing_inputs = np.empty((mixing_input_count, len(patch_indices)), np.float32)
        input_weights = self.input_weights[stage, :, : len(inputs)]
        input_sums = np.matmul(input_weights, inputs, out=mixing_inputs[:state_size])
        apply_activation(input_sums)

        # The additional column of zeros is the message of a missing neighbor.
        sent_messages = np.zeros((message_count, neighbors.shape[1] + 1), np.float32)
        sent_messages[:, patch_indices] = mixing_inputs[:message_count]
        received_messages = mixing_inputs[state_size:].reshape(message_count, NEIGHBOR_COUNT, -1)
        neighbor_indices = neighbors.take(patch_indices, axis=1)
        # With mode="wrap", NumPy does not buffer the output.
        sent_messages.take(neighbor_indices, axis=1, out=received_messages, mode="wrap")
        del neighbor_indices
        state = apply_activation(self.mixing_weights[stage] @ mixing_inputs)
        return mixing_inputs, state

    def select_tables(self, stage: int, state: np.ndarray, output_count: int) -> np.ndarray:
        """Return table indices of shape (output_count, patches)."""
        return convert_to_table_indices(self.output_weights[stage, :output_count] @ state)


def convert_to_table_indices(outputs: np.ndarray) -> np.ndarray:
    """Return the uint8 table index of each network output. `outputs` is overwritten."""
    outputs += _CENTER_TABLE_OPERAND
    outputs.clip(_ZERO_OPERAND, _MAX_TABLE_OPERAND, outputs)
    return outputs.astype(np.uint8)


def apply_activation(sums: np.ndarray) -> np.ndarray:
    """Clip `sums` to [0, MAX_ACTIVATION] and round down in place, and return the array."""
    sums.clip(_ZERO_OPERAND, _MAX_ACTIVATION_OPERAND, sums)
    return np.floor(sums, sums)


def traverse_tile(
    tile: Tile,
    plane_activity: np.ndarray,
    networks: Sequence[ContextNetwork],
    coder: SymbolCoder,
    has_step_indices: bool,
) -> None:
    """Call `coder` for each pass of `tile`, in coding order.

    `plane_activity` has one value for each plane. It provides the network with the typical magnitude of the plane
    before any symbol is coded.
    """
    first_group = _PlaneGroupTraversal(tile, plane_activity[:1], networks[0], coder, reference=None)
    first_group.code_planes(has_step_indices)
    if tile.plane_count > 1:
        dependent_group = _PlaneGroupTraversal(tile, plane_activity[1:], networks[1], coder, reference=first_group)
        dependent_group.code_planes(has_step_indices=False)


def iterate_value_passes(tile: Tile, last_bands: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions and patch indices of each value pass of `traverse_tile`, without evaluating the networks."""
    for patch_offset, plane_count in ((0, 1), (tile.patch_count, tile.plane_count - 1)):
        group_last_bands = last_bands[patch_offset : patch_offset + plane_count * tile.patch_count]
        detail_bands = range(1, group_last_bands.max(initial=1) + 1)
        detail_passes = [(BANDS[band], np.flatnonzero(group_last_bands >= band)) for band in detail_bands]
        mean_passes = [(BANDS[0], patch_indices) for patch_indices in tile.partition_by_parity(plane_count)]
        for positions, patch_indices in (detail_passes[0], *mean_passes, *detail_passes[1:]):
            if len(patch_indices):
                yield positions, patch_indices + patch_offset


class _PlaneGroupTraversal:
    """The traversal of the first plane, or of all other planes.

    A patch is active until its end-of-block flag is coded, and at least until the means are coded. The arrays with
    the prefix `_active` have one column for each active patch.
    """

    def __init__(
        self,
        tile: Tile,
        plane_activity: np.ndarray,
        network: ContextNetwork,
        coder: SymbolCoder,
        reference: "_PlaneGroupTraversal | None",
    ) -> None:
        plane_count = len(plane_activity)
        patch_count = plane_count * tile.patch_count
        self._network = network
        self._coder = coder
        self._reference = reference
        self._patch_offset = 0 if reference is None else tile.patch_count
        self._neighbors = tile.compute_neighbors(plane_count)
        self._patch_indices_by_parity = tile.partition_by_parity(plane_count)
        self._features = self._create_features(tile, plane_activity)
        # Maps each coded band to the indices of the patches that have it, and to their log magnitudes.
        self._coded_bands: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        self._active_patch_indices = np.arange(patch_count)
        self._active_features = self._features
        self._active_state = np.zeros((network.input_weights.shape[1], patch_count), np.float32)
        self._latest_log_magnitudes = self._active_state[:0]
        self._reference_patch_indices = self._active_patch_indices % tile.patch_count

    def _create_features(self, tile: Tile, plane_activity: np.ndarray) -> np.ndarray:
        """Return the feature matrix before stage 0, with shape (FEATURE_COUNT, planes · patches)."""
        plane_count = len(plane_activity)
        features = np.zeros((FEATURE_COUNT, plane_count * tile.patch_count), np.float32)
        features[_BIAS_ROW] = _TRUE_FEATURE_VALUE
        features[_ACTIVITY_ROW].reshape(plane_count, -1)[:] = plane_activity.reshape(plane_count, -1)
        features[_PARITY_ROW, self._patch_indices_by_parity[1]] = _TRUE_FEATURE_VALUE
        features[_LATER_PLANE_ROW, tile.patch_count :] = _TRUE_FEATURE_VALUE
        features[_FIRST_WAVELET_ROW:] = tile.compute_wavelet_features(plane_count)
        if self._reference is not None:
            inherited_rows = slice(_FIRST_SPLIT_ROW, _FIRST_WAVELET_ROW)
            inherited_features = features[inherited_rows].reshape(-1, plane_count, tile.patch_count)
            inherited_features[:] = self._reference._features[inherited_rows, None]
        return features

    def code_planes(self, has_step_indices: bool) -> None:
        """Code all passes of the group."""
        continuing_column_indices = self._code_band(1)
        self._features[_HAS_DETAIL_ROW, continuing_column_indices] = _TRUE_FEATURE_VALUE
        self._latest_log_magnitudes = self._scatter_log_magnitudes(1)
        self._code_mean_stages(continuing_column_indices, has_step_indices)

        self._latest_log_magnitudes = self._latest_log_magnitudes.take(continuing_column_indices, axis=1)
        self._active_features = self._features[:_FIRST_WAVELET_ROW]
        for band in range(2, len(BANDS)):
            if not len(continuing_column_indices):
                break
            self._active_patch_indices = self._active_patch_indices.take(continuing_column_indices)
            self._active_state = self._active_state.take(continuing_column_indices, axis=1)
            self._active_features = self._active_features.take(continuing_column_indices, axis=1)
            continuing_column_indices = self._code_band(band)

    def _code_mean_stages(self, detailed_patch_indices: np.ndarray, has_step_indices: bool) -> None:
        """Code stages 1 and 2: the split flags of `detailed_patch_indices`, the step indices and the means."""
        mean_log_magnitudes = np.zeros((1, len(self._active_patch_indices)), np.float32)
        self._coded_bands[0] = (self._active_patch_indices, mean_log_magnitudes)
        for parity, patch_indices in enumerate(self._patch_indices_by_parity):
            split_tables, step_tables, mean_tables = self._evaluate_stage(1 + parity, 0, _MEAN_STAGE_OUTPUT_COUNT)
            if self._reference is None and len(detailed_patch_indices):
                axis = parity  # Each of the two stages codes the split flags of one axis, for both parities.
                split_pass = CodingPass("split", split_tables[detailed_patch_indices], detailed_patch_indices, axis)
                split_flags = self._coder.code_side_symbols(split_pass)
                self._features[_FIRST_SPLIT_ROW + axis, detailed_patch_indices] = _TRUE_FEATURE_VALUE * split_flags
            if has_step_indices and len(patch_indices):
                step_pass = CodingPass("step_index", step_tables[patch_indices], patch_indices, 0)
                step_indices = self._coder.code_side_symbols(step_pass)
                self._features[_STEP_INDEX_ROW, patch_indices] = _STEP_INDEX_FEATURE_SCALE * step_indices
            if len(patch_indices):
                mean_pass = CodingPass("value", mean_tables[patch_indices], patch_indices + self._patch_offset, 0)
                mean_log_magnitudes[:, patch_indices] = self._coder.code_values(mean_pass, BANDS[0])
            self._latest_log_magnitudes = mean_log_magnitudes

    def _code_band(self, band: int) -> np.ndarray:
        """Code the end-of-block flags and the values of `band`. Return the columns of the patches that have it."""
        stage = 0 if band == 1 else band + 1
        table_indices = self._evaluate_stage(stage, band, 1 + len(BANDS[band]))
        flag_pass = CodingPass("end_of_block", table_indices[0], self._active_patch_indices + self._patch_offset, band)
        end_of_block_flags = self._coder.code_side_symbols(flag_pass)
        (continuing_column_indices,) = (end_of_block_flags == 0).nonzero()
        if len(continuing_column_indices):
            patch_indices = self._active_patch_indices.take(continuing_column_indices)
            value_tables = table_indices[1:].take(continuing_column_indices, axis=1).ravel()
            value_pass = CodingPass("value", value_tables, patch_indices + self._patch_offset, band)
            self._latest_log_magnitudes = self._coder.code_values(value_pass, BANDS[band])
            self._coded_bands[band] = (patch_indices, self._latest_log_magnitudes)
        return continuing_column_indices

    def _evaluate_stage(self, stage: int, band: int, output_count: int) -> np.ndarray:
        """Update the state of the active patches, and return table indices of shape (output_count, patches)."""
        input_blocks = [self._active_state, self._active_features, self._latest_log_magnitudes]
        if self._reference is not None:
            reference_patch_indices = self._reference_patch_indices.take(self._active_patch_indices)
            input_blocks.append(self._reference._scatter_log_magnitudes(band).take(reference_patch_indices, axis=1))
        inputs = np.concatenate(input_blocks, dtype=np.float32)
        _, self._active_state = self._network.compute_activations(
            stage, inputs, self._active_patch_indices, self._neighbors
        )
        return self._network.select_tables(stage, self._active_state, output_count)

    def _scatter_log_magnitudes(self, band: int) -> np.ndarray:
        """Return the log magnitudes of `band` in all patches, with zeros for the patches that do not have it."""
        log_magnitudes = np.zeros((len(BANDS[band]), self._features.shape[1]), np.float32)
        if band in self._coded_bands:
            patch_indices, coded_log_magnitudes = self._coded_bands[band]
            log_magnitudes[:, patch_indices] = coded_log_magnitudes
        return log_magnitudes
