"""The training data: random crops of a directory of photos, and random quantization steps."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgcompress.codecs.patch.encoder import PatchCandidate
from imgcompress.codecs.patch.transform import PATCH_SIZE
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.image.stack import StackSpec

MAX_SAMPLE_VALUE = 255

_HOLDOUT_INTERVAL = 7
_DOWNSAMPLING_PROBABILITY = 0.5
_DOWNSAMPLING_FACTOR = 2
_CONSTANT_MARGIN_PROBABILITY = 0.06  # Unlike photos, many other images contain constant regions.

_TYPICAL_MSE_STEP_RANGE = (0.0297, 0.345)
_TYPICAL_PERCEPTUAL_STEP_RANGE = (0.006, 0.04)
_FULL_STEP_RANGE = (2e-6, 2.0)  # From lossless at 16 bits to a nearly empty payload.


class EncodedCrop(NamedTuple):
    """A training crop and its encoding."""

    pixels: np.ndarray  # Shape (height, width, 3), uint8.
    candidate: PatchCandidate


def read_photos(photo_directory: Path) -> tuple[list[Image.Image], list[str]]:
    """Return the training photos as RGB images, and the file names of the held-out photos."""
    paths = sorted(path for path in photo_directory.iterdir() if path.suffix.lower() in Image.registered_extensions())
    held_out_paths = paths[_HOLDOUT_INTERVAL // 2 :: _HOLDOUT_INTERVAL]
    photos = [Image.open(path).convert("RGB") for path in paths if path not in held_out_paths]
    return photos, [path.name for path in held_out_paths]


def create_stack(pixels: np.ndarray) -> PreprocessedStack:
    """Return the uint8 array `pixels`, of shape (height, width, channels), as a stack of one frame."""
    height, width, channel_count = pixels.shape
    spec = StackSpec((1, height, width, channel_count), pixels.dtype, low=0, high=MAX_SAMPLE_VALUE)
    return PreprocessedStack(pixels[None], spec)


def sample_crops(
    photos: Sequence[Image.Image], crop_count: int, crop_size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield `crop_count` augmented crops of at most `crop_size` × `crop_size` pixels, cycling through `photos`."""
    for crop_index in range(crop_count):
        pixels = _crop_photo(photos[crop_index % len(photos)], crop_size, rng)
        yield _augment_crop(pixels, rng)


def _crop_photo(photo: Image.Image, crop_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random crop whose sides are multiples of `PATCH_SIZE`."""
    # Downsampling increases the energy at high frequencies.
    can_downsample = min(photo.size) >= _DOWNSAMPLING_FACTOR * (crop_size + 2 * PATCH_SIZE)
    if can_downsample and rng.random() < _DOWNSAMPLING_PROBABILITY:
        photo = photo.reduce(_DOWNSAMPLING_FACTOR)
    # The crop is always smaller than the photo, so that the offset of the patch grid varies.
    max_lengths = (min(crop_size, length - PATCH_SIZE) for length in photo.size)
    width, height = (max_length // PATCH_SIZE * PATCH_SIZE for max_length in max_lengths)
    offset_counts = [photo.width - width + 1, photo.height - height + 1]
    left, top = rng.integers(offset_counts).tolist()
    return np.asarray(photo.crop((left, top, left + width, top + height)))


def _augment_crop(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of `pixels` with a random reflection, a random rotation and possibly a constant margin."""
    column_stride = rng.choice([-1, 1])
    pixels = pixels[:, ::column_stride].copy()
    if rng.random() < _CONSTANT_MARGIN_PROBABILITY:
        margin_color = rng.integers(MAX_SAMPLE_VALUE + 1, size=3)
        margin_start_row = rng.integers(len(pixels))
        pixels[margin_start_row:] = margin_color
    quarter_turn_count = int(rng.integers(4))
    return np.ascontiguousarray(np.rot90(pixels, quarter_turn_count))


def sample_quantization_step(full_range_fraction: float, is_perceptual: bool, rng: np.random.Generator) -> float:
    """Return a step from the full range with probability `full_range_fraction`, or else from the typical range."""
    if rng.random() < full_range_fraction:
        step_range = _FULL_STEP_RANGE
    elif is_perceptual:
        step_range = _TYPICAL_PERCEPTUAL_STEP_RANGE
    else:
        step_range = _TYPICAL_MSE_STEP_RANGE
    return sample_log_uniform(step_range, rng)


def sample_log_uniform(value_range: tuple[float, float], rng: np.random.Generator) -> float:
    """Return a random value in `value_range` whose logarithm is uniformly distributed."""
    log_min, log_max = np.log(value_range)
    return float(np.exp(rng.uniform(log_min, log_max)))
