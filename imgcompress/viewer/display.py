"""Conversion of one frame with any dtype and band count to an 8-bit image."""

import math
from typing import NamedTuple

import numpy as np

from imgcompress.exceptions import UsageError
from imgcompress.image.metadata import Metadata
from imgcompress.image.nodata import parse_nodata_value
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.preview import Preview
from imgcompress.report.rendering import MAX_LEVEL, compute_opacity, convert_to_levels, select_display_bands
from imgcompress.utils.parallel import split_into_blocks

_MAX_OVERSAMPLING = 4  # A frame with more samples per output pixel and axis is subsampled before it is converted.
_AUTO_CONTRAST_PERCENTILES = (0.1, 99.9)
_AUTO_CONTRAST_SIZE = 128
_RGB_CHANNEL_COUNT = 3
_COLOR_MAP_DTYPE = np.dtype("<u2")
_COLOR_MAP_LEVEL_STEP = 257


class Contrast(NamedTuple):
    """The sample values that are displayed as black and as white, as fractions of the value range."""

    black: float = 0.0
    white: float = 1.0


class Frame(NamedTuple):
    """One decoded frame."""

    stack: FrameStack
    spec: StackSpec  # Its value range is that of the complete stack, so that brightness is comparable between frames.
    metadata: Metadata


def has_display_range(spec: StackSpec) -> bool:
    """Return whether samples are presumably display values, as in a photo, for which the dtype defines the range."""
    is_16_bit_color = spec.dtype == np.uint16 and spec.channel_count == _RGB_CHANNEL_COUNT
    return spec.dtype == np.uint8 or (is_16_bit_color and spec.high > np.iinfo(np.uint16).max // 2)


def render_frame_preview(frame: Frame, max_size: int, contrast: Contrast, band_index: int | None) -> Preview:
    """Convert `frame` to 8 bits, with at least `max_size` pixels on its longest side if it has that many.

    Without `band_index`, a frame with more than three bands is displayed in false color.
    """
    samples, alpha = _select_samples(frame, max_size, band_index)
    pixels = _apply_color_map(samples, frame.metadata) if contrast == Contrast() else None
    if pixels is None:
        pixels = _apply_contrast(samples, frame.spec, contrast)
    if alpha is not None:
        opacity = alpha if alpha.dtype == np.uint8 else np.rint(MAX_LEVEL * compute_opacity(alpha, 1))
        pixels = np.dstack([pixels, opacity.astype(np.uint8)])
    return Preview(pixels, frame.metadata.icc)


def compute_auto_contrast(frame: Frame, band_index: int | None) -> Contrast:
    """Return the contrast that saturates 0.1% of the valid samples at each end."""
    samples, _ = _select_samples(frame, _AUTO_CONTRAST_SIZE, band_index)
    is_valid = (samples >= frame.spec.low) & (samples <= frame.spec.high)
    nodata_value = parse_nodata_value(frame.metadata, samples.dtype)
    if nodata_value is not None:
        is_valid &= samples != nodata_value
    if frame.metadata.color_map or not is_valid.any():
        return Contrast()
    percentiles = np.percentile(samples[is_valid].astype(np.float64), _AUTO_CONTRAST_PERCENTILES)
    black, white = ((percentiles - frame.spec.low) / frame.spec.peak).clip(0, 1).tolist()
    return Contrast(black, white) if black < white else Contrast()


def _select_samples(frame: Frame, max_size: int, band_index: int | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the subsampled display bands, with shape (height, width, 1 or 3), and the subsampled alpha plane."""
    _, height, width, channel_count = frame.stack.data.shape
    if band_index is not None and band_index >= channel_count:
        raise UsageError(f"band is {band_index}; expected 0 to {channel_count - 1}")
    stride = math.ceil(max(height, width) / (_MAX_OVERSAMPLING * max_size))
    samples = frame.stack.data[0, ::stride, ::stride]
    band_indices = select_display_bands(channel_count) if band_index is None else [band_index]
    if band_indices != list(range(channel_count)):
        samples = samples[..., band_indices]
    alpha = None if frame.stack.alpha is None else frame.stack.alpha[0, ::stride, ::stride]
    return samples, alpha


def _apply_color_map(samples: np.ndarray, metadata: Metadata) -> np.ndarray | None:
    """Return the colors of the samples, or None if `metadata` has no color map that applies to them."""
    entry_count = len(metadata.color_map or b"") // (_RGB_CHANNEL_COUNT * _COLOR_MAP_DTYPE.itemsize)
    if not entry_count or samples.shape[2] != 1 or samples.dtype.kind != "u":
        return None
    table = np.frombuffer(metadata.color_map or b"", _COLOR_MAP_DTYPE, _RGB_CHANNEL_COUNT * entry_count)
    colors = (table.reshape(_RGB_CHANNEL_COUNT, entry_count).T // _COLOR_MAP_LEVEL_STEP).astype(np.uint8)
    return colors[np.minimum(samples[..., 0], np.uint64(entry_count - 1))]


def _apply_contrast(samples: np.ndarray, spec: StackSpec, contrast: Contrast) -> np.ndarray:
    if samples.dtype == np.uint8 and contrast == Contrast():
        return samples
    if has_display_range(spec):
        spec = spec._replace(low=0, high=np.iinfo(spec.dtype).max)
    window_spec = spec._replace(low=spec.low + contrast.black * spec.peak, high=spec.low + contrast.white * spec.peak)
    levels = np.empty(samples.shape, np.uint8)
    for row_slice in split_into_blocks(len(samples), samples[0].size):
        block = np.nan_to_num(samples[row_slice].astype(np.float64), nan=window_spec.low)
        levels[row_slice] = convert_to_levels(block, window_spec)
    return levels
