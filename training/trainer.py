"""The hyperparameters of the two models, and the sequence of training stages."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgcompress.codecs.patch.encoder import PatchEncoder
from imgcompress.codecs.patch.model import Model
from imgcompress.codecs.patch.transform import PATCH_SIZE
from training.context_batches import PATCHES_PER_SIDE, ContextExample
from training.context_networks import NetworkSize, export_networks, fit_networks, initialize_networks
from training.dataset import EncodedCrop, create_stack, sample_crops, sample_quantization_step
from training.optimizer import Weights
from training.postfilter import fit_postfilter
from training.postfilter_dataset import PostFilterConfig, sample_regions
from training.rate_estimation import fit_estimator_weights
from training.step_weights import compute_step_weights
from training.transform import fit_transform


class _ModelConfig(NamedTuple):
    """The hyperparameters in which the two models differ."""

    network_sizes: Sequence[NetworkSize]  # One for each plane group.
    postfilter: PostFilterConfig
    full_range_fraction: float  # The fraction of the crops whose step is sampled from the full range.


class _Schedule(NamedTuple):
    """The size of a training stage at an effort of 1."""

    crop_count: int
    iteration_count: int


# The MSE model also encodes scientific data.
_MSE_CONFIG = _ModelConfig(
    network_sizes=(NetworkSize(state_size=56, message_count=12), NetworkSize(state_size=32, message_count=6)),
    postfilter=PostFilterConfig(
        feature_counts=(16, 4, 4), component_counts=(48, 8, 8), hidden_size=32, frequency_decay=0
    ),
    full_range_fraction=0.2,
)
# The perceptual model is the default for photos, so it is smaller and faster.
_PERCEPTUAL_CONFIG = _ModelConfig(
    network_sizes=(NetworkSize(state_size=40, message_count=8), NetworkSize(state_size=20, message_count=4)),
    postfilter=PostFilterConfig(feature_counts=(13,), component_counts=(32,), hidden_size=16, frequency_decay=0.7),
    full_range_fraction=0.1,
)

_CONTEXT_SCHEDULES = (
    _Schedule(crop_count=100, iteration_count=300),
    _Schedule(crop_count=400, iteration_count=1000),
    _Schedule(crop_count=5000, iteration_count=20_000),
)
_POSTFILTER_SCHEDULE = _Schedule(crop_count=768, iteration_count=100_000)
_TRANSFORM_CROP_COUNT = 96
_ESTIMATOR_CROP_COUNT = 192
_MIN_SCALED_COUNT = 4
_CROP_SIZE = 512  # In pixels.


def train_model(photos: Sequence[Image.Image], effort: float, is_perceptual: bool) -> dict[str, np.ndarray]:
    """Train a model with a fixed seed, and print the elapsed time after each stage.

    Parameters
    ----------
    photos : sequence of PIL.Image.Image
        RGB photos of at least 272×272 pixels.
    effort : float
        Scale factor of the crop counts and the iteration counts.
    is_perceptual : bool
        Optimize perceptual quality instead of the mean squared error.

    Returns
    -------
    dict of str to ndarray
        The arrays of the model file, by key.
    """
    return _Trainer(photos, effort, is_perceptual).train_all_stages()


def _encode_crop(model: Model, pixels: np.ndarray, step: float) -> EncodedCrop:
    """Encode `pixels` with `model` at the quantization step `step`."""
    encoder = PatchEncoder(model, [create_stack(pixels)])
    return EncodedCrop(pixels, encoder.encode_at_step(step))


class _Trainer:
    """The state that the stages share. Each stage encodes with the arrays that the previous stages fitted."""

    def __init__(self, photos: Sequence[Image.Image], effort: float, is_perceptual: bool) -> None:
        self._photos = photos
        self._effort = effort
        self._is_perceptual = is_perceptual
        self._config = _PERCEPTUAL_CONFIG if is_perceptual else _MSE_CONFIG
        self._rng = np.random.default_rng(0)
        self._start_time = time.perf_counter()
        self._model_arrays: dict[str, np.ndarray] = {}

    def train_all_stages(self) -> dict[str, np.ndarray]:
        """Fit all components of the model, and return the arrays of the model file."""
        self._model_arrays |= fit_transform(self._sample_crops(_TRANSFORM_CROP_COUNT, _CROP_SIZE))
        if self._is_perceptual:
            self._model_arrays |= compute_step_weights()
        self._print_progress("transform")

        # Quantization depends on the networks, which are fitted to its output, so encoding and fitting alternate.
        network_weights = initialize_networks(self._config.network_sizes, self._rng)
        self._model_arrays |= export_networks(network_weights, [], self._is_perceptual, self._rng)
        for schedule in _CONTEXT_SCHEDULES:
            self._train_context_networks(network_weights, schedule)
            self._print_progress("context networks and frequency tables")

        self._train_postfilter(_POSTFILTER_SCHEDULE)
        self._print_progress("post-filter")

        crops = self._sample_crops(_ESTIMATOR_CROP_COUNT, _CROP_SIZE)
        self._model_arrays["estimate"] = fit_estimator_weights(Model(self._model_arrays), crops, self._rng)
        self._print_progress("rate-distortion estimator")
        return self._model_arrays

    def _train_context_networks(self, network_weights: Weights, schedule: _Schedule) -> None:
        """Update `network_weights` in place on new encodings, and export them with their frequency tables."""
        encoded_crops = self._encode_crops(schedule.crop_count, PATCHES_PER_SIDE * PATCH_SIZE)
        examples = [ContextExample.from_candidate(crop.candidate) for crop in encoded_crops]
        iteration_count = self._scale_count(schedule.iteration_count)
        fit_networks(network_weights, examples, self._is_perceptual, iteration_count, self._rng)
        self._model_arrays |= export_networks(network_weights, examples, self._is_perceptual, self._rng)

    def _train_postfilter(self, schedule: _Schedule) -> None:
        config = self._config.postfilter
        regions = sample_regions(self._encode_crops(schedule.crop_count, _CROP_SIZE), config, self._rng)
        self._model_arrays |= fit_postfilter(regions, config, self._scale_count(schedule.iteration_count), self._rng)

    def _scale_count(self, nominal_count: int) -> int:
        return max(round(nominal_count * self._effort), _MIN_SCALED_COUNT)

    def _sample_crops(self, nominal_count: int, crop_size: int) -> Iterator[np.ndarray]:
        return sample_crops(self._photos, self._scale_count(nominal_count), crop_size, self._rng)

    def _encode_crops(self, nominal_count: int, crop_size: int) -> Iterator[EncodedCrop]:
        """Yield random crops, each encoded with the current model at a random step."""
        model = Model(self._model_arrays)
        for pixels in self._sample_crops(nominal_count, crop_size):
            step = sample_quantization_step(self._config.full_range_fraction, self._is_perceptual, self._rng)
            yield _encode_crop(model, pixels, step)

    def _print_progress(self, stage_name: str) -> None:
        elapsed_seconds = time.perf_counter() - self._start_time
        print(f"{elapsed_seconds:4.0f} s  {stage_name}", flush=True)
