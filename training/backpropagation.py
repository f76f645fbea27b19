"""A context network that records its forward pass, and computes the gradients of its weights."""

from dataclasses import dataclass, field

import numpy as np

from imgcompress.codecs.patch.context_model import MAX_ACTIVATION, ContextNetwork
from imgcompress.codecs.patch.tile import NEIGHBOR_COUNT
from training.optimizer import Weights


@dataclass
class StageRecord:
    """The values of one stage of the forward pass. The last axis of each array indexes `patch_indices`."""

    stage: int
    patch_indices: np.ndarray
    neighbor_indices: np.ndarray
    inputs: np.ndarray
    mixing_inputs: np.ndarray
    state: np.ndarray
    table_indices: np.ndarray = field(init=False)
    output_gradients: np.ndarray = field(init=False)  # The loss gradients with respect to `table_indices`.


@dataclass(frozen=True, eq=False)
class TrainableContextNetwork(ContextNetwork):
    """A context network that appends a `StageRecord` for each evaluated stage."""

    shared_records: list[StageRecord]  # The records of all plane groups, in coding order.
    records: list[StageRecord] = field(default_factory=list)  # The records of this network.

    def compute_activations(
        self, stage: int, inputs: np.ndarray, patch_indices: np.ndarray, neighbors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the activations of the base class, and record them."""
        mixing_inputs, state = super().compute_activations(stage, inputs, patch_indices, neighbors)
        neighbor_indices = neighbors.take(patch_indices, axis=1)
        record = StageRecord(stage, patch_indices, neighbor_indices, inputs, mixing_inputs, state)
        self.records.append(record)
        self.shared_records.append(record)
        return mixing_inputs, state

    def select_tables(self, stage: int, state: np.ndarray, output_count: int) -> np.ndarray:
        """Record the table indices, and return their flat indices in the record instead.

        The traversal passes the result to the symbol coder, which can thus assign a gradient to each output.
        """
        record = self.records[-1]
        record.table_indices = super().select_tables(stage, state, output_count)
        record.output_gradients = np.zeros(record.table_indices.shape, np.float32)
        return np.arange(record.table_indices.size).reshape(record.table_indices.shape)

    def compute_gradients(self) -> Weights:
        """Backpropagate through the recorded stages, and return the gradients by the field name of their weights."""
        gradients = {
            "input_weights": np.zeros_like(self.input_weights),
            "mixing_weights": np.zeros_like(self.mixing_weights),
            "output_weights": np.zeros_like(self.output_weights),
        }
        if not self.records:
            return gradients
        # All patches are active in the first stage. The additional column represents a missing neighbor.
        column_count = len(self.records[0].patch_indices) + 1
        state_gradients = np.zeros((self.input_weights.shape[1], column_count), np.float32)
        for record in reversed(self.records):
            self._backpropagate_stage(record, state_gradients, gradients)
        return gradients

    def _backpropagate_stage(self, record: StageRecord, state_gradients: np.ndarray, gradients: Weights) -> None:
        """Store the weight gradients of one stage in `gradients`.

        `state_gradients` refers to the state after the stage, and is updated in place to refer to the state before it.
        """
        stage = record.stage
        state_size, column_count = state_gradients.shape
        output_count = len(record.output_gradients)
        gradients["output_weights"][stage, :output_count] = record.output_gradients @ record.state.T

        active_state_gradients = self.output_weights[stage, :output_count].T @ record.output_gradients
        active_state_gradients += state_gradients.take(record.patch_indices, axis=1)
        mixing_sum_gradients = _backpropagate_activation(active_state_gradients, record.state)
        gradients["mixing_weights"][stage] = mixing_sum_gradients @ record.mixing_inputs.T

        mixing_input_gradients = self.mixing_weights[stage].T @ mixing_sum_gradients
        message_gradients = _backpropagate_messages(mixing_input_gradients[state_size:], record, column_count)
        mixing_input_gradients[: len(message_gradients)] += message_gradients
        input_sum_gradients = _backpropagate_activation(
            mixing_input_gradients[:state_size], record.mixing_inputs[:state_size]
        )
        gradients["input_weights"][stage, :, : len(record.inputs)] = input_sum_gradients @ record.inputs.T
        state_gradients[:, record.patch_indices] = self.input_weights[stage, :, :state_size].T @ input_sum_gradients


def _backpropagate_activation(gradients: np.ndarray, activations: np.ndarray) -> np.ndarray:
    """Return the gradients before the activation function, with a straight-through estimator for its rounding."""
    is_unsaturated = (activations > 0) & (activations < MAX_ACTIVATION)
    return gradients * is_unsaturated


def _backpropagate_messages(received_gradients: np.ndarray, record: StageRecord, column_count: int) -> np.ndarray:
    """Sum the gradients of the received messages by sender, and return an array of shape (messages, active patches)."""
    message_count = len(received_gradients) // NEIGHBOR_COUNT
    flat_indices = np.arange(message_count)[:, None, None] * column_count + record.neighbor_indices
    sent_gradients = np.bincount(flat_indices.ravel(), received_gradients.ravel(), message_count * column_count)
    return sent_gradients.reshape(message_count, -1).take(record.patch_indices, axis=1)
