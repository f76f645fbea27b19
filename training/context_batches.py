"""The training examples of the context networks, and the forward pass over a batch of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.entropy.tokens import LOG_MAGNITUDE, TOKEN_COUNT, tokenize_magnitudes
from imgcompress.codecs.patch.context_model import TABLE_COUNT, iterate_value_passes, traverse_tile
from imgcompress.codecs.patch.encoder import PatchCandidate
from imgcompress.codecs.patch.model import CONTEXT_NETWORK_KEYS, PLANE_GROUPS
from imgcompress.codecs.patch.tile import CodingPass, Tile
from imgcompress.codecs.patch.tile_coding import TABLE_FAMILIES, TileSideInfo, compute_coefficient_indices
from imgcompress.codecs.patch.transform import PATCH_AREA
from training.backpropagation import StageRecord, TrainableContextNetwork
from training.frequency_tables import PRIOR_PROBABILITIES
from training.optimizer import Weights

PATCHES_PER_SIDE = 16  # The side length of an example, which is the period of the wavelet transform of the means.
BATCH_SIZE = 4

_PATCHES_PER_EXAMPLE = PATCHES_PER_SIDE**2
# The loss of an example is divided by its value count, so that equal relative savings have equal weights. This offset
# limits the weight of a nearly empty example.
_VALUE_COUNT_OFFSET = 2000


class ContextExample(NamedTuple):
    """The symbols of one encoded crop. The last axis of each array indexes the patches."""

    value_codes: np.ndarray  # Shape (positions, planes, patches): quantizer index · TOKEN_COUNT + token.
    plane_activity: np.ndarray  # Shape (planes, patches).
    last_bands: np.ndarray  # Shape (planes, patches).
    split_flags: np.ndarray  # Shape (patches,).
    step_indices: np.ndarray  # Shape (patches,).
    loss_weights: np.ndarray  # Shape (planes, patches).

    @classmethod
    def from_candidate(cls, candidate: PatchCandidate) -> "ContextExample":
        """Create an example from an encoding that consists of one tile."""
        (stack,) = candidate.stacks
        (quantized_tile,) = stack.tiles
        side_info = quantized_tile.side_info
        tile = side_info.tile
        values = quantized_tile.coefficients.values

        coded_indices = np.concatenate(
            [
                compute_coefficient_indices(positions, patch_indices, tile)
                for positions, patch_indices in iterate_value_passes(tile, side_info.last_bands)
            ]
        )
        quantizer_indices = np.unpackbits(quantized_tile.packed_quantizer_indices, count=len(coded_indices))
        value_codes = tokenize_magnitudes(np.abs(values, dtype=np.int64).ravel())
        value_codes[coded_indices] += quantizer_indices * np.uint8(TOKEN_COUNT)

        shape = (tile.plane_count, tile.patch_count)
        return cls(
            value_codes=value_codes.reshape(values.shape).swapaxes(1, 2).reshape(PATCH_AREA, *shape),
            plane_activity=side_info.plane_activity[:, None].repeat(tile.patch_count, axis=1),
            last_bands=side_info.last_bands.reshape(shape),
            split_flags=side_info.split_flags,
            step_indices=side_info.step_indices,
            loss_weights=np.full(shape, 1 / (len(coded_indices) + _VALUE_COUNT_OFFSET), np.float32),
        )

    @property
    def plane_count(self) -> int:
        return len(self.last_bands)


def sample_batches(examples: Sequence[ContextExample], rng: np.random.Generator) -> Iterator[ContextExample]:
    """Yield random batches indefinitely. A batch concatenates `BATCH_SIZE` examples that have the same plane count."""
    pending_by_plane_count: dict[int, list[ContextExample]] = defaultdict(list)
    while True:
        example = examples[int(rng.integers(len(examples)))]
        pending_examples = pending_by_plane_count[example.plane_count]
        pending_examples.append(example)
        if len(pending_examples) == BATCH_SIZE:
            arrays_by_field = zip(*pending_examples, strict=True)
            yield ContextExample(*(np.concatenate(arrays, axis=-1) for arrays in arrays_by_field))
            pending_examples.clear()


class _BatchTile(Tile):
    """A tile of vertically concatenated examples, in which patches of different examples are not neighbors."""

    def compute_neighbors(self, plane_count: int) -> np.ndarray:
        """Return the neighbor indices, with each plane of each example treated as a separate plane."""
        example_tile = Tile(start=0, stop=_PATCHES_PER_EXAMPLE, column_count=PATCHES_PER_SIDE, plane_count=1)
        return example_tile.compute_neighbors(plane_count * self.patch_count // _PATCHES_PER_EXAMPLE)


class ForwardPass:
    """The traversal of one batch. The class implements `SymbolCoder`, and records each symbol and its cost gradient.

    Parameters
    ----------
    weights : dict of str to ndarray
        The weights of the context networks, by model array key.
    batch : ContextExample
        The concatenated examples.
    has_step_indices : bool
        Whether the step indices are coded, as they are by a perceptual model.
    cost_gradients : ndarray of shape (families, tables, tokens)
        The derivative of the cost of each token with respect to the table index.
    """

    def __init__(
        self, weights: Weights, batch: ContextExample, has_step_indices: bool, cost_gradients: np.ndarray
    ) -> None:
        plane_count, patch_count = batch.last_bands.shape
        tile = _BatchTile(start=0, stop=patch_count, column_count=PATCHES_PER_SIDE, plane_count=plane_count)
        self._side_info = TileSideInfo(
            tile, batch.plane_activity, batch.last_bands.ravel(), batch.split_flags, batch.step_indices
        )
        self._value_codes = batch.value_codes.reshape(PATCH_AREA, -1)
        self._loss_weights = batch.loss_weights.ravel()
        self._cost_gradients = cost_gradients
        self._stage_records: list[StageRecord] = []
        self._entry_indices: list[np.ndarray] = []  # Flat indices in `cost_gradients`, with one array for each pass.
        self._networks = [self._create_network(weights, group) for group in PLANE_GROUPS]
        traverse_tile(tile, batch.plane_activity, self._networks, self, has_step_indices)

    def _create_network(self, weights: Weights, group: str) -> TrainableContextNetwork:
        return TrainableContextNetwork(
            input_weights=weights[get_array_key(group, "input_weights")],
            mixing_weights=weights[get_array_key(group, "mixing_weights")],
            output_weights=weights[get_array_key(group, "output_weights")],
            shared_records=self._stage_records,
        )

    def code_side_symbols(self, coding_pass: CodingPass) -> np.ndarray:
        """Record and return the side symbols of `coding_pass`."""
        symbols = self._side_info.get_side_symbols(coding_pass)
        self._record_tokens(coding_pass, TABLE_FAMILIES[coding_pass.kind], symbols)
        return symbols

    def code_values(self, coding_pass: CodingPass, positions: np.ndarray) -> np.ndarray:
        """Record the values at `positions`, and return their log magnitudes with shape (positions, patches)."""
        value_codes = self._value_codes[positions].take(coding_pass.patch_indices, axis=1)
        quantizer_indices, tokens = np.divmod(value_codes.ravel(), TOKEN_COUNT)
        self._record_tokens(coding_pass, quantizer_indices, tokens)
        return LOG_MAGNITUDE.take(value_codes)

    def _record_tokens(self, coding_pass: CodingPass, families: np.ndarray | int, tokens: np.ndarray) -> None:
        """Record the table entries of `tokens`, and assign their cost gradients to the outputs of the latest stage."""
        record = self._stage_records[-1]
        output_indices = coding_pass.table_indices  # See `TrainableContextNetwork.select_tables`.
        family_offsets = np.multiply(families, TABLE_COUNT, dtype=np.intp)
        flat_table_indices = family_offsets + record.table_indices.take(output_indices)
        entry_indices = flat_table_indices * TOKEN_COUNT + tokens
        self._entry_indices.append(entry_indices)

        cost_gradients = self._cost_gradients.take(entry_indices).reshape(-1, len(coding_pass.patch_indices))
        loss_gradients = cost_gradients * self._loss_weights.take(coding_pass.patch_indices)
        record.output_gradients.ravel()[output_indices] = loss_gradients.ravel()

    def count_tokens(self) -> np.ndarray:
        """Return the token counts of the batch, with shape (families, tables, tokens)."""
        token_counts = np.bincount(np.concatenate(self._entry_indices), minlength=PRIOR_PROBABILITIES.size)
        return token_counts.reshape(PRIOR_PROBABILITIES.shape)

    def compute_gradients(self) -> Weights:
        """Return the gradients of the loss of the batch, by model array key."""
        return {
            get_array_key(group, field_name): gradient
            for group, network in zip(PLANE_GROUPS, self._networks, strict=True)
            for field_name, gradient in network.compute_gradients().items()
        }


def get_array_key(group: str, field_name: str) -> str:
    """Return the model array key of the `ContextNetwork` field `field_name` in the plane group `group`."""
    return f"{group}.{CONTEXT_NETWORK_KEYS[field_name]}"
