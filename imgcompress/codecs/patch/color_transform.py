"""The adaptive linear transform between the color coordinates of an image and its coded planes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.patch.color_spaces import ColorSpace, XybColorSpace
from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_integer_rows, serialize_varint

_MEAN_RESOLUTION = 1 / 256  # In steps. Part of the format.

_MAX_SAMPLED_PIXEL_COUNT = 1 << 13
_MAX_OVERSAMPLING_FACTOR = 4
_NEIGHBOR_OFFSET = 2  # In pixels, along both axes.
_RELATIVE_RIDGE = 0.01  # Relative to the trace of the scatter matrix.
_ABSOLUTE_RIDGE = 1e-12


class ColorBasis(NamedTuple):
    """The color transform before quantization."""

    means: np.ndarray  # Shape (channels,).
    axes: np.ndarray  # Shape (planes, channels), with rows of unit length.
    projection: np.ndarray  # Shape (planes, channels). Maps centered coordinates to planes.


def fit_color_basis(image: np.ndarray, color_space: ColorSpace) -> ColorBasis:
    """Fit a color basis to a random sample of the (height, width, channels) `image`.

    The axes are fitted to the differences between nearby pixels, because fine detail dominates the bit rate.
    """
    height, width, _ = image.shape
    rng = np.random.default_rng(0)
    pixel_count = min(_MAX_SAMPLED_PIXEL_COUNT, _MAX_OVERSAMPLING_FACTOR * height * width)
    row_indices = rng.integers(height, size=pixel_count)
    column_indices = rng.integers(width, size=pixel_count)
    neighbor_row_indices = np.minimum(row_indices + _NEIGHBOR_OFFSET, height - 1)
    neighbor_column_indices = np.minimum(column_indices + _NEIGHBOR_OFFSET, width - 1)
    coordinates = color_space.compute_coordinates(image[row_indices, column_indices])
    neighbor_coordinates = color_space.compute_coordinates(image[neighbor_row_indices, neighbor_column_indices])

    means = coordinates.mean(axis=1, dtype=np.float64)
    differences = (coordinates - neighbor_coordinates).astype(np.float64)
    scatter_matrix = differences @ differences.T
    if isinstance(color_space, XybColorSpace):
        axes = _compute_triangular_axes(scatter_matrix)
        return ColorBasis(means, axes, projection=np.linalg.inv(axes.T))
    axes = _compute_principal_axes(scatter_matrix)
    return ColorBasis(means, axes, projection=axes)


def _compute_principal_axes(scatter_matrix: np.ndarray) -> np.ndarray:
    """Return the eigenvectors as rows by decreasing eigenvalue. The entry of largest magnitude is positive."""
    axes = np.linalg.eigh(scatter_matrix).eigenvectors.T[::-1]
    dominant_entries = axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]
    return axes * np.sign(dominant_entries)[:, None]


def _compute_triangular_axes(scatter_matrix: np.ndarray) -> np.ndarray:
    """Return axes for which each plane is a coordinate minus its regression on the preceding coordinates.

    The perceptual weights of each coordinate then remain valid for its plane.
    """
    # Without the ridge, rounding errors would determine the chroma regression of an image of constant luminance.
    ridge = _RELATIVE_RIDGE * np.trace(scatter_matrix) + _ABSOLUTE_RIDGE
    regularized_matrix = scatter_matrix + ridge * np.eye(len(scatter_matrix))
    axes = np.linalg.cholesky(regularized_matrix).T
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return axes


@dataclass(frozen=True, eq=False)
class ColorTransform:
    """The quantized means, and the quantized axes of the coded planes."""

    integer_rows: np.ndarray  # Shape (1 + planes, channels): the means, then one axis for each plane.

    @property
    def plane_count(self) -> int:
        return len(self.integer_rows) - 1

    def compute_mixing_matrix(self) -> np.ndarray:
        """Return the (1 + planes, channels) synthesis matrix.

        In steps, the coordinates of a pixel are the first row plus the value of each plane times its row.
        """
        rows = self.integer_rows.astype(np.float64)
        unit_axes = rows[1:] / np.linalg.norm(rows[1:], axis=1, keepdims=True)
        return np.vstack([rows[0] * _MEAN_RESOLUTION, unit_axes])


def quantize_color_transform(
    means: np.ndarray, axes: np.ndarray, plane_norms: np.ndarray, step: float
) -> ColorTransform:
    """Quantize the means and the axes of the coded planes.

    The precision of an axis is proportional to the norm of its plane, so that the rounding of an entry causes as much
    distortion as the rounding of a coefficient.
    """
    axis_lengths = np.maximum(plane_norms / step, 2 * np.sqrt(len(means)))
    scaled_means = means / (step * _MEAN_RESOLUTION)
    scaled_axes = axes * axis_lengths[:, None]
    return ColorTransform(np.rint([scaled_means, *scaled_axes]).astype(np.int64))


def serialize_color_transform(color_transform: ColorTransform) -> bytes:
    """Return the plane count, followed by the integer rows."""
    return serialize_varint(color_transform.plane_count) + serialize_integer_rows(color_transform.integer_rows)


def read_color_transform(reader: BinaryReader, channel_count: int) -> ColorTransform:
    """Read the output of `serialize_color_transform`."""
    plane_count = reader.read_varint("plane_count", 1, channel_count)
    integer_rows = reader.read_integer_rows("color_transform", 1 + plane_count, channel_count)
    is_nonzero_axis = integer_rows[1:].any(axis=1)
    if not is_nonzero_axis.all():
        raise DamagedFileError(f"color axis of plane {is_nonzero_axis.argmin()} is zero; expected a nonzero vector")
    return ColorTransform(integer_rows)
