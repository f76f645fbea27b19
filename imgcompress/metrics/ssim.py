"""Structural similarity (Wang et al., 2004), with scikit-image's defaults: a 7 × 7 box window and sample variances."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.utils.parallel import map_parallel, split_into_blocks

_WINDOW_SIZE = 7
_WINDOW_AREA = _WINDOW_SIZE**2
_WINDOW_RADIUS = _WINDOW_SIZE // 2
# The stabilizing constants of the luminance term and of the contrast and structure term.
_K1 = 0.01
_K2 = 0.03

_MAX_FRAME_COUNT = 500
_MAX_RELATIVE_OFFSET = 1e10  # The square of the offset must not overflow float32.
_TILE_HEIGHT = 64
_TILE_ROW_SAMPLE_COUNT = 1024
_MAX_TILE_CHANNEL_COUNT = 8
_MULTI_FRAME_TILE_SAMPLE_COUNT = 1 << 15

_Region = tuple[slice | np.ndarray, slice, slice, slice]  # Frames, rows, columns and channels.


class _Tile(NamedTuple):
    stack: PreprocessedStack
    decoded_samples: np.ndarray
    region: _Region


def supports_ssim(array: np.ndarray) -> bool:
    """Return whether the frames of a 4-D array are at least as large as the window."""
    return min(array.shape[1:3]) >= _WINDOW_SIZE


def select_ssim_frames(frame_count: int) -> np.ndarray:
    """Return the indices of at most 500 evenly spaced frames."""
    return np.linspace(0, frame_count - 1, min(frame_count, _MAX_FRAME_COUNT)).round().astype(int)


def compute_ssim(
    stacks: Sequence[PreprocessedStack], decoded_arrays: Sequence[np.ndarray], frame_indices: np.ndarray | None = None
) -> float | None:
    """Compute the mean SSIM of some frames.

    Parameters
    ----------
    stacks : sequence of PreprocessedStack
        The original stacks. Windows that are centered on an excluded sample are ignored.
    decoded_arrays : sequence of ndarray of shape (frame_count, height, width, channel_count)
        The decoded samples of every stack, in its dtype.
    frame_indices : ndarray, optional
        The frames to measure. The default is `select_ssim_frames`.

    Returns
    -------
    float or None
        The mean SSIM, or None if no frame of at least 7 × 7 pixels is measured.
    """
    stack_pairs = [
        (stack, samples) for stack, samples in zip(stacks, decoded_arrays, strict=True) if supports_ssim(samples)
    ]
    if not stack_pairs:
        return None
    stack_frame_counts = [len(samples) for _, samples in stack_pairs]
    stack_start_indices = np.cumsum([0, *stack_frame_counts])
    if frame_indices is None:
        frame_indices = select_ssim_frames(stack_start_indices[-1])
    if not len(frame_indices):
        return None

    tiles = []
    tile_frame_labels = []
    for (stack, samples), start_index in zip(stack_pairs, stack_start_indices, strict=False):
        frame_labels = np.flatnonzero((frame_indices >= start_index) & (frame_indices < start_index + len(samples)))
        for label_slice in split_into_blocks(len(frame_labels), samples[0].size, _MULTI_FRAME_TILE_SAMPLE_COUNT):
            tile_frame_indices = frame_indices[frame_labels[label_slice]] - start_index
            for region in _split_into_regions(tile_frame_indices, *samples.shape[1:]):
                tiles.append(_Tile(stack, samples, region))
                tile_frame_labels += frame_labels[label_slice].tolist()

    tile_sums, tile_window_counts = np.concatenate(map_parallel(_sum_tile_ssim, tiles), axis=1)
    frame_sums = np.bincount(tile_frame_labels, tile_sums)
    frame_window_counts = np.bincount(tile_frame_labels, tile_window_counts)
    has_windows = frame_window_counts > 0
    if not has_windows.any():
        return 1.0
    frame_ssims = frame_sums[has_windows] / frame_window_counts[has_windows]
    return float(np.mean(frame_ssims))


def _split_into_regions(frame_indices: np.ndarray, height: int, width: int, channel_count: int) -> list[_Region]:
    """Split frames into overlapping regions that fit in the CPU cache. Every window is in exactly one region."""
    overlap = _WINDOW_SIZE - 1
    tile_channel_count = min(channel_count, _MAX_TILE_CHANNEL_COUNT)
    # Unlike an index array, a slice does not copy the region.
    frames = frame_indices if len(frame_indices) > 1 else slice(frame_indices[0], frame_indices[0] + 1)
    return [
        (
            frames,
            slice(row_slice.start, row_slice.stop + overlap),
            slice(column_slice.start, column_slice.stop + overlap),
            channel_slice,
        )
        for row_slice in split_into_blocks(height - overlap, 1, _TILE_HEIGHT)
        for column_slice in split_into_blocks(width - overlap, tile_channel_count, _TILE_ROW_SAMPLE_COUNT)
        for channel_slice in split_into_blocks(channel_count, 1, tile_channel_count)
    ]


@np.errstate(all="ignore")  # Excluded samples may have any value.
def _sum_tile_ssim(tile: _Tile) -> np.ndarray:
    """Return the sum of the SSIM map and the number of windows of each frame of a tile, as two rows."""
    spec = tile.stack.spec
    original_samples = tile.stack.values[tile.region]
    decoded_samples = tile.decoded_samples[tile.region]
    if decoded_samples.itemsize == 1:
        original_samples = original_samples.astype(np.float32)
        decoded_samples = decoded_samples.astype(np.float32)
        peak = spec.peak
        offset = 0.0
    else:
        # After centering on `midpoint`, float32 has enough precision for the variances.
        midpoint = spec.low / 2 + spec.high / 2
        original_samples = _normalize_samples(original_samples, midpoint, spec.peak)
        decoded_samples = _normalize_samples(decoded_samples, midpoint, spec.peak)
        peak = 1.0
        offset_magnitude = min(abs(midpoint) / spec.peak, _MAX_RELATIVE_OFFSET)
        offset = math.copysign(offset_magnitude, midpoint)

    if tile.stack.excluded_mask is None:
        ssim_map = _compute_ssim_map(original_samples, decoded_samples, peak, offset)
        window_counts = np.full(len(ssim_map), ssim_map[0].size)
    else:
        excluded_mask = tile.stack.excluded_mask[tile.region]
        np.copyto(decoded_samples, original_samples, where=excluded_mask)
        is_center_valid = ~excluded_mask[:, _WINDOW_RADIUS:-_WINDOW_RADIUS, _WINDOW_RADIUS:-_WINDOW_RADIUS]
        ssim_map = np.where(is_center_valid, _compute_ssim_map(original_samples, decoded_samples, peak, offset), 0)
        window_counts = np.count_nonzero(is_center_valid, axis=(1, 2, 3))
    return np.array([ssim_map.sum(axis=(1, 2, 3)), window_counts])


def _normalize_samples(samples: np.ndarray, midpoint: float, peak: float) -> np.ndarray:
    """Compute ``(samples - midpoint) / peak`` in float64, and return it as float32."""
    normalized_samples = (samples - np.float64(midpoint)) / peak
    return normalized_samples.astype(np.float32)


def _compute_ssim_map(
    original_samples: np.ndarray, decoded_samples: np.ndarray, peak: float, offset: float
) -> np.ndarray:
    """Compute the SSIM of every window of two float32 arrays of shape (frame_count, height, width, channel_count).

    `offset` is the constant that was subtracted from both arrays. In terms of the sum and the difference of the two
    images, the formula needs four box filters instead of five.
    """
    _, height, width, channel_count = original_samples.shape
    # The rows are the sum, the difference, and the squares of both. They are padded for the last window.
    moments = np.zeros((4, original_samples.size + (_WINDOW_SIZE - 1) * channel_count), np.float32)
    np.add(original_samples.reshape(-1), decoded_samples.reshape(-1), out=moments[0, : original_samples.size])
    np.subtract(original_samples.reshape(-1), decoded_samples.reshape(-1), out=moments[1, : original_samples.size])
    np.square(moments[:2], out=moments[2:])
    window_moments = _apply_box_filter(moments, width * channel_count)
    window_moments = _apply_box_filter(window_moments, channel_count)
    window_sums = window_moments[:2]
    variances = window_moments[2:] * _WINDOW_AREA
    variances -= np.square(window_sums)
    window_sums[0] += 2 * _WINDOW_AREA * offset
    # The means and the variances are not normalized by the window area, so the constants are scaled instead.
    luminance_constant = 2 * (_K1 * peak * _WINDOW_AREA) ** 2
    contrast_constant = 2 * (_K2 * peak) ** 2 * _WINDOW_AREA * (_WINDOW_AREA - 1)
    ssim_map = _compute_similarity_term(np.square(window_sums), luminance_constant)
    ssim_map *= _compute_similarity_term(variances, contrast_constant)
    # The frames were filtered as one tall image, so the windows that span two frames are discarded.
    map_rows = ssim_map.reshape(-1, width, channel_count)[:, : width - _WINDOW_SIZE + 1]
    frame_maps = np.lib.stride_tricks.sliding_window_view(map_rows, height - _WINDOW_SIZE + 1, axis=0)[::height]
    return frame_maps.transpose(0, 3, 1, 2)


def _apply_box_filter(signals: np.ndarray, stride: int) -> np.ndarray:
    """Return the sums of 7 entries at a distance of `stride` along every row, decomposed as 4 + 2 + 1."""
    pair_sums = signals[:, :-stride] + signals[:, stride:]
    box_sums = pair_sums[:, : -5 * stride] + pair_sums[:, 2 * stride : -3 * stride]
    box_sums += pair_sums[:, 4 * stride : -stride]
    box_sums += signals[:, 6 * stride :]
    return box_sums


def _compute_similarity_term(moments: np.ndarray, constant: float) -> np.ndarray:
    """Compute (s − d + c) / (s + d + c) for the moments s of the sum and d of the difference. Overwrites `moments`."""
    sum_moment, difference_moment = moments
    sum_moment += constant
    return (sum_moment - difference_moment) / (sum_moment + difference_moment)
