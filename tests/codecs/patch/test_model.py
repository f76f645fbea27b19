"""The arithmetic of the installed models, and the training of new models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgcompress.codecs.entropy.tokens import LOG_MAGNITUDE
from imgcompress.codecs.patch.context_model import MAX_ACTIVATION, ContextNetwork, traverse_tile
from imgcompress.codecs.patch.encoder import PatchEncoder
from imgcompress.codecs.patch.model import MSE_MODEL_PATH, PERCEPTUAL_MODEL_PATH, read_model
from imgcompress.codecs.patch.tile import Tile
from imgcompress.metrics.ssimulacra2 import compute_ssimulacra2
from tests.helpers.patch import make_stack

REPOSITORY_DIRECTORY = Path(__file__).parents[3]


@pytest.fixture
def model(is_perceptual):
    model_path = PERCEPTUAL_MODEL_PATH if is_perceptual else MSE_MODEL_PATH
    return read_model(model_path)


class MaxSymbolCoder:
    """A symbol coder whose symbols maximize every input of the context networks."""

    def code_side_symbols(self, coding_pass):
        symbols_by_kind = {"end_of_block": 0, "split": 1, "step_index": 7}
        return np.full(len(coding_pass.patch_indices), symbols_by_kind[coding_pass.kind])

    def code_values(self, coding_pass, positions):
        return np.full((len(positions), len(coding_pass.patch_indices)), LOG_MAGNITUDE.max())


def get_array_shapes(model):
    return {key: array.shape for key, array in model.arrays.items()}


def test_context_network_inputs_do_not_exceed_max_activation(model, monkeypatch):
    input_maxima = []
    compute_activations = ContextNetwork.compute_activations

    def record_input_maximum(network, stage, inputs, patch_indices, neighbors):
        input_maxima.append(inputs.max())
        return compute_activations(network, stage, inputs, patch_indices, neighbors)

    monkeypatch.setattr(ContextNetwork, "compute_activations", record_input_maximum)
    tile = Tile(start=0, stop=9, column_count=3, plane_count=3)

    traverse_tile(tile, np.full(3, 255), model.networks, MaxSymbolCoder(), model.is_perceptual)

    assert LOG_MAGNITUDE.max() <= max(input_maxima) <= MAX_ACTIVATION


def test_context_network_sums_are_exact_in_float32(model):
    """Integers below 2²⁴ are exact in float32, so every machine selects the same tables."""
    for key in model.network_weights:
        weight_magnitudes = np.abs(model.arrays[key].astype(np.int64))
        max_row_sum = weight_magnitudes.sum(axis=-1).max()
        assert max_row_sum * (MAX_ACTIVATION + 1) < 2**24, key


def test_training_writes_usable_model_with_installed_array_shapes(model, photo, cropped_photo, tmp_path):
    Image.fromarray(photo[60:340, 160:440]).save(tmp_path / "photo.png")
    output_path = tmp_path / "model.npz"
    command = [sys.executable, "-m", "training", tmp_path, "--effort", "0.0005", "-o", output_path]
    if model.is_perceptual:
        command.append("--eye")

    subprocess.run(command, cwd=REPOSITORY_DIRECTORY, check=True, capture_output=True)

    trained_model = read_model(output_path)
    assert get_array_shapes(trained_model) == get_array_shapes(model)
    encoder = PatchEncoder(trained_model, [make_stack(cropped_photo)])
    (reconstruction,) = encoder.encode_at_step(encoder.initial_step / 4).reconstruction
    assert compute_ssimulacra2(cropped_photo, reconstruction[0]) > 80
