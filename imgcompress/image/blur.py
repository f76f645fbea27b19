"""Gaussian blur and downsampling of float32 planes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BLUR_RADIUS = 5
_SIGMA = 1.5
_BLOCK_LENGTH = 16  # The number of output samples that one matrix product computes along an axis.


def _build_convolution_matrix() -> np.ndarray:
    """Return the banded matrix of shape (_BLOCK_LENGTH, _BLOCK_LENGTH + 2 * BLUR_RADIUS) that blurs one block."""
    offsets = np.arange(-BLUR_RADIUS, BLUR_RADIUS + 1)
    kernel = np.exp(-0.5 * (offsets / _SIGMA) ** 2)
    kernel /= kernel.sum()
    matrix = np.zeros((_BLOCK_LENGTH, _BLOCK_LENGTH + 2 * BLUR_RADIUS), np.float32)
    for index, row in enumerate(matrix):
        row[index : index + len(kernel)] = kernel
    return matrix


_CONVOLUTION_MATRIX = _build_convolution_matrix()


def blur_planes(planes: np.ndarray) -> np.ndarray:
    """Apply a Gaussian blur with σ = 1.5 pixels to an array of shape (plane_count, height, width).

    The input includes a margin of BLUR_RADIUS samples on each side, which the result omits. Matrix products make this
    several times as fast as SciPy's filter.
    """
    plane_count, padded_height, padded_width = planes.shape
    height = padded_height - 2 * BLUR_RADIUS
    width = padded_width - 2 * BLUR_RADIUS
    if height % _BLOCK_LENGTH or width % _BLOCK_LENGTH:
        planes = np.pad(planes, [(0, 0), (0, -height % _BLOCK_LENGTH), (0, -width % _BLOCK_LENGTH)])
    window_length = _CONVOLUTION_MATRIX.shape[1]

    vertical_windows = sliding_window_view(planes, window_length, axis=1)[:, ::_BLOCK_LENGTH]
    rows = (_CONVOLUTION_MATRIX @ vertical_windows.mT).reshape(-1, planes.shape[2])

    horizontal_windows = sliding_window_view(rows, window_length, axis=1)[:, ::_BLOCK_LENGTH]
    row_count, block_count, _ = horizontal_windows.shape
    blurred_blocks = np.empty((row_count, block_count, _BLOCK_LENGTH), np.float32)
    np.matmul(horizontal_windows.swapaxes(0, 1), _CONVOLUTION_MATRIX.T, out=blurred_blocks.swapaxes(0, 1))
    return blurred_blocks.reshape(plane_count, -1, block_count * _BLOCK_LENGTH)[:, :height, :width]


def downsample_planes(planes: np.ndarray) -> np.ndarray:
    """Return the means of 2 × 2 blocks. An odd last row or column is replicated."""
    _, height, width = planes.shape
    if height % 2 or width % 2:
        planes = np.pad(planes, [(0, 0), (0, height % 2), (0, width % 2)], mode="edge")
    row_sums = planes[:, ::2] + planes[:, 1::2]
    means = row_sums[:, :, ::2] + row_sums[:, :, 1::2]
    means *= 0.25
    return means
