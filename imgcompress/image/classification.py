"""Classification of image content, which determines the codecs that `compress` evaluates."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from imgcompress.image.stack import FrameStack

ContentKind = Literal["photo", "unclear", "graphic", "measurement"]

_SAMPLED_ROW_COUNT = 96
_MAX_SAMPLED_WIDTH = 4096
_MAX_SAMPLED_STACK_COUNT = 8
_MAX_GRAPHIC_GRAY_COUNT = 40
_MAX_GRAPHIC_COLOR_COUNT = 256
# Minimum differences between adjacent samples: for any edge, and for an edge between two constant runs.
_EDGE_THRESHOLD = 16
_LABEL_EDGE_THRESHOLD = 2
# A lower bound on the lossless size of a continuous-tone sample outside the constant regions.
_MIN_BYTES_PER_SAMPLE = 0.15


class ContentClassification(NamedTuple):
    """The content kind of an image, and a lower bound on its lossless size."""

    kind: ContentKind
    min_lossless_bytes: float  # A lossless codec need not be tried against a smaller candidate.

    @property
    def is_photo(self) -> bool:
        """Whether a size target optimizes perceptual quality instead of the MSE."""
        return self.kind in ("photo", "unclear")


class _TextureStatistics(NamedTuple):
    has_few_levels: bool
    constant_fraction: float  # The fraction of pixels that equal their right and lower neighbors.
    # The fraction of horizontal changes that are step edges after a constant run. Lens blur and noise lower it.
    step_edge_fraction: float

    @property
    def is_synthetic(self) -> bool:
        return self.has_few_levels or (self.constant_fraction >= 0.5 and self.step_edge_fraction >= 0.02)

    @property
    def is_photographic(self) -> bool:
        return self.constant_fraction < 0.3 and self.step_edge_fraction < 0.004


def classify_content(
    stacks: Sequence[FrameStack], *, is_lossy_photo: bool, is_palette_or_low_depth: bool, is_measurement: bool
) -> ContentClassification:
    """Classify an image by its texture and by the properties of its source file.

    Parameters
    ----------
    stacks : sequence of FrameStack
        The frames of the image.
    is_lossy_photo : bool
        The file is lossy, and is neither scientific data nor a stack of pages.
    is_palette_or_low_depth : bool
        The file has a palette, or fewer than 8 bits per sample.
    is_measurement : bool
        The file declares scientific data, or is a stack without frame timing.
    """
    textures = [_compute_texture_statistics(stack.data) for stack in stacks[:_MAX_SAMPLED_STACK_COUNT]]
    sample_count = sum(stack.data.size for stack in stacks)
    constant_fraction = max(texture.constant_fraction for texture in textures)
    min_lossless_bytes = _MIN_BYTES_PER_SAMPLE * sample_count * (1 - constant_fraction)
    if is_lossy_photo:
        return ContentClassification("photo", min_lossless_bytes)
    if is_palette_or_low_depth or all(texture.is_synthetic for texture in textures):
        return ContentClassification("graphic", 0)

    # The frames may be identical, so the bound applies to one frame.
    min_lossless_bytes /= sum(stack.frame_count for stack in stacks)
    is_8_bit_gray_or_rgb = all(stack.data.dtype == "uint8" and stack.channel_count in (1, 3) for stack in stacks)
    if is_measurement or not is_8_bit_gray_or_rgb:
        return ContentClassification("measurement", min_lossless_bytes)
    if all(texture.is_photographic for texture in textures):
        return ContentClassification("photo", min_lossless_bytes)
    return ContentClassification("unclear", min_lossless_bytes)


def _compute_texture_statistics(samples: np.ndarray) -> _TextureStatistics:
    rows, next_rows = _sample_row_pairs(samples)
    equals_right = (rows[..., 1:] == rows[..., :-1]).all(axis=0)
    equals_below = (rows == next_rows).all(axis=0)[:, 1:]
    constant_fraction = np.count_nonzero(equals_right & equals_below) / max(equals_right.size, 1)

    with np.errstate(all="ignore"):
        channel_differences = np.abs(np.diff(rows.astype(np.float32)))
        differences = channel_differences.max(axis=0)[:, 2:-1]
    is_edge = (differences > _EDGE_THRESHOLD) | ((differences > _LABEL_EDGE_THRESHOLD) & equals_right[:, 3:])
    follows_constant_run = equals_right[:, :-3] & equals_right[:, 1:-2]
    change_count = int(np.count_nonzero(~equals_right))
    step_edge_fraction = np.count_nonzero(follows_constant_run & is_edge) / max(change_count, 1)
    return _TextureStatistics(_has_few_levels(rows), constant_fraction, step_edge_fraction)


def _sample_row_pairs(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced rows and the rows below them, each with shape (channel_count, row_count, width)."""
    frame_count, height, width, channel_count = samples.shape
    row_count = min(
        _SAMPLED_ROW_COUNT * max(1, 256 // width),  # Narrow images contribute more rows.
        max(_SAMPLED_ROW_COUNT * 16 // channel_count, 1),  # Images with many bands contribute fewer.
        frame_count * height,
    )
    row_positions = (np.arange(row_count) + 0.5) * frame_count * height / row_count
    flat_row_indices = row_positions.astype(np.intp)
    frame_indices, row_indices = np.divmod(flat_row_indices, height)
    column_slice = slice(max(width - _MAX_SAMPLED_WIDTH, 0) // 2, (width + _MAX_SAMPLED_WIDTH) // 2)
    rows = samples[frame_indices, row_indices, column_slice]
    next_rows = samples[frame_indices, (row_indices + 1) % height, column_slice]
    # NumPy is slow along a short last axis, so the channels come first.
    return np.moveaxis(rows, 2, 0).copy(), np.moveaxis(next_rows, 2, 0).copy()


def _has_few_levels(rows: np.ndarray) -> bool:
    is_gray = (rows == rows[0]).all()
    if is_gray:
        return len(np.unique(rows[0])) <= _MAX_GRAPHIC_GRAY_COUNT
    if rows.itemsize > 1 or len(rows) > 4:
        return False
    packed_colors = sum(channel.astype(np.uint32) << 8 * index for index, channel in enumerate(rows.view(np.uint8)))
    sorted_colors = np.sort(packed_colors, axis=None)
    color_transition_count = int(np.count_nonzero(np.diff(sorted_colors)))
    return color_transition_count < min(_MAX_GRAPHIC_COLOR_COUNT, rows[0].size / 4)
