"""The spatial transform: a lapped, separable PCA basis for each patch, and a wavelet across the patch means.

The coefficient with vertical component u and horizontal component v has the position 16·u + v and lies on the diagonal
u + v. Position 0 is the patch mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PATCH_SIZE = 16
PATCH_AREA = PATCH_SIZE * PATCH_SIZE
POSITION_DIAGONALS = np.add.outer(np.arange(PATCH_SIZE), np.arange(PATCH_SIZE)).ravel()
POSITION_FREQUENCIES = np.hypot(*np.divmod(np.arange(PATCH_AREA), PATCH_SIZE))
WAVELET_LEVEL_COUNT = 4
SPLIT_MODE_COUNT = 4  # Bit 0 of the split flags of a patch halves its height, and bit 1 halves its width.

_LAPPING_RADIUS = PATCH_SIZE // 2
# The lifting scheme of the Cohen–Daubechies–Feauveau 9/7 wavelet.
_LIFTING_WEIGHTS = (-1.586134342, -0.052980118, 0.882911076, 0.443506852)
_LIFTING_GAIN = 1.149604399


class PatchGroup(NamedTuple):
    """Patches that have the same split flags."""

    split_flags: int
    patch_indices: np.ndarray
    coefficients: np.ndarray  # Shape (u, patches, v).


class LappedTransform:
    """The forward and inverse transform of a plane whose sides are multiples of `PATCH_SIZE`.

    A patch can be split in two along either axis, which represents edges more sparsely. All three arguments are
    synthesis matrices of shape (16, 16).

    Parameters
    ----------
    basis : ndarray
        One row of samples for each component.
    lapping_matrix : ndarray
        The filter of the 16 samples that are centered on a patch border.
    split_matrix : ndarray
        The map from the coefficients of two half patches to those of the unsplit patch.
    """

    def __init__(self, basis: np.ndarray, lapping_matrix: np.ndarray, split_matrix: np.ndarray) -> None:
        self._synthesis_bases = (basis, split_matrix.T @ basis)  # Indexed by the split flag of an axis.
        self._lapping_matrix = lapping_matrix
        self._analysis_basis = _invert_matrix(basis.T)
        self._prefilter_matrix = _invert_matrix(lapping_matrix)
        self._split_analysis_matrix = _invert_matrix(split_matrix)

    @property
    def mean_gain(self) -> float:
        """The sample value of a patch whose only coefficient is a mean of 1."""
        return float(self._synthesis_bases[0][0].mean()) ** 2

    def analyze_plane(self, plane: np.ndarray) -> np.ndarray:
        """Return the unsplit coefficients of a (height, width) plane, with shape (positions, patches)."""
        height, width = plane.shape
        plane = _filter_patch_borders(plane, self._prefilter_matrix, np.empty_like(plane))
        vertical_coefficients = np.empty((PATCH_SIZE, height // PATCH_SIZE, width), np.float32)
        patch_rows = plane.reshape(-1, PATCH_SIZE, width)
        np.matmul(self._analysis_basis, patch_rows, out=vertical_coefficients.transpose(1, 0, 2))
        lines = vertical_coefficients.reshape(PATCH_SIZE, -1, PATCH_SIZE).transpose(0, 2, 1)
        return (self._analysis_basis @ lines).reshape(PATCH_AREA, -1)

    def compute_split_variants(self, coefficients: np.ndarray) -> list[np.ndarray]:
        """Return the (positions, patches) `coefficients` in each split mode, indexed by the split flags."""
        unsplit_variant = coefficients.reshape(PATCH_SIZE, PATCH_SIZE, -1)
        height_split_variant = _multiply_along_axis(self._split_analysis_matrix, unsplit_variant, axis=0)
        width_split_variant = _multiply_along_axis(self._split_analysis_matrix, unsplit_variant, axis=1)
        doubly_split_variant = _multiply_along_axis(self._split_analysis_matrix, height_split_variant, axis=1)
        variants = (unsplit_variant, height_split_variant, width_split_variant, doubly_split_variant)
        return [variant.reshape(coefficients.shape) for variant in variants]

    def apply_splits(self, coefficients: np.ndarray, split_flags: np.ndarray) -> None:
        """Convert the (positions, patches) `coefficients` in place to the split mode of each patch."""
        patch_indices = np.flatnonzero(split_flags)
        patch_count = len(patch_indices)
        patches = coefficients.take(patch_indices, axis=1).reshape(PATCH_SIZE, PATCH_SIZE, patch_count)
        update_matrix = self._split_analysis_matrix - np.eye(PATCH_SIZE, dtype=np.float32)
        for axis in (0, 1):
            update = _multiply_along_axis(update_matrix, patches, axis=axis)
            update *= ((split_flags[patch_indices] >> axis) & 1).astype(np.float32)
            patches += update
        coefficients[:, patch_indices] = patches.reshape(PATCH_AREA, patch_count)

    def synthesize_plane(self, groups: Sequence[PatchGroup], means: np.ndarray, out: np.ndarray) -> None:
        """Write the inverse transform to the (height, width) array `out`.

        A patch that is in no group has only its entry of `means`. After the first plane, most patches are in no group.
        """
        # Each distinct line of 16 samples is computed once, in arbitrary order. One gather then assembles the plane.
        patch_count = len(means)
        line_count = patch_count + PATCH_SIZE * sum(len(group.patch_indices) for group in groups)
        lines = np.empty((line_count, PATCH_SIZE), np.float32)
        mean_component = self._synthesis_bases[0][0]
        np.outer(means * mean_component[0], mean_component, out=lines[:patch_count])

        first_line_indices = np.arange(patch_count)
        line_strides = np.zeros(patch_count, np.intp)
        group_start = patch_count
        for split_flags, patch_indices, coefficients in groups:
            group_stop = group_start + PATCH_SIZE * len(patch_indices)
            vertical_basis = self._synthesis_bases[split_flags & 1]
            horizontal_basis = self._synthesis_bases[split_flags >> 1]
            coefficients[0, :, 0] = means.take(patch_indices)
            line_coefficients = vertical_basis.T @ coefficients.reshape(PATCH_SIZE, -1)
            np.matmul(line_coefficients.reshape(-1, PATCH_SIZE), horizontal_basis, out=lines[group_start:group_stop])
            first_line_indices[patch_indices] = np.arange(group_start, group_start + len(patch_indices))
            line_strides[patch_indices] = len(patch_indices)
            group_start = group_stop

        grid_shape = (-1, 1, out.shape[1] // PATCH_SIZE)
        row_offsets = np.arange(PATCH_SIZE)[:, None]
        line_indices = first_line_indices.reshape(grid_shape) + line_strides.reshape(grid_shape) * row_offsets
        # With mode="wrap", NumPy does not buffer the output.
        lines.take(line_indices.ravel(), axis=0, out=out.reshape(-1, PATCH_SIZE), mode="wrap")
        _filter_patch_borders(out, self._lapping_matrix, out)


def _invert_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return the float32 inverse of `matrix`, computed in float64."""
    return np.linalg.inv(matrix.astype(np.float64)).astype(np.float32)


def _multiply_along_axis(matrix: np.ndarray, patches: np.ndarray, axis: int) -> np.ndarray:
    """Apply `matrix` along axis 0 or 1 of `patches`, which has shape (u, v, patches)."""
    if axis == 0:
        return (matrix @ patches.reshape(PATCH_SIZE, -1)).reshape(patches.shape)
    return matrix @ patches


def _filter_patch_borders(plane: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Apply `matrix` across each interior patch border, vertically and then horizontally, and return `out`."""
    interior_slice = slice(_LAPPING_RADIUS, -_LAPPING_RADIUS)
    leading_edge = slice(None, _LAPPING_RADIUS)
    trailing_edge = slice(-_LAPPING_RADIUS, None)

    filtered_plane = np.empty_like(plane)
    border_shape = (-1, PATCH_SIZE, plane.shape[1])
    border_rows = plane[interior_slice].reshape(border_shape)
    filtered_border_rows = filtered_plane[interior_slice].reshape(border_shape)
    np.matmul(matrix, border_rows, out=filtered_border_rows)
    filtered_plane[leading_edge] = plane[leading_edge]
    filtered_plane[trailing_edge] = plane[trailing_edge]

    # One product over the flattened plane is fastest. It also mixes the end of each row with the start of the next
    # row, so the outer columns are restored afterward.
    input_segments = filtered_plane.reshape(-1)[interior_slice].reshape(-1, PATCH_SIZE)
    output_segments = out.reshape(-1)[interior_slice].reshape(-1, PATCH_SIZE)
    np.matmul(input_segments, matrix.T, out=output_segments)
    out[:, leading_edge] = filtered_plane[:, leading_edge]
    out[:, trailing_edge] = filtered_plane[:, trailing_edge]
    return out


def apply_forward_wavelet(means: np.ndarray) -> None:
    """Transform the (planes, rows, columns) patch `means` in place, so that each patch keeps one coefficient."""
    for lines in _list_wavelet_views(means):
        for lifting_index, weight in enumerate(_LIFTING_WEIGHTS):
            _apply_lifting_step(lines, 1 - lifting_index % 2, weight)
        lines[0::2] *= _LIFTING_GAIN
        lines[1::2] /= _LIFTING_GAIN


def apply_inverse_wavelet(means: np.ndarray) -> None:
    """Invert `apply_forward_wavelet` in place."""
    for lines in reversed(_list_wavelet_views(means)):
        lines[0::2] /= _LIFTING_GAIN
        lines[1::2] *= _LIFTING_GAIN
        for lifting_index, weight in reversed(list(enumerate(_LIFTING_WEIGHTS))):
            _apply_lifting_step(lines, 1 - lifting_index % 2, -weight)


def _list_wavelet_views(means: np.ndarray) -> list[np.ndarray]:
    """Return a view of `means` for each level and axis in forward order, with the transformed axis first."""
    grids = [means[:, :: 1 << level, :: 1 << level] for level in range(WAVELET_LEVEL_COUNT)]
    return [grid.swapaxes(0, axis) for grid in grids for axis in (1, 2) if grid.shape[axis] > 1]


def _apply_lifting_step(lines: np.ndarray, parity: int, weight: float) -> None:
    """Add `weight` times the sum of both neighbors to each line of the specified `parity`."""
    padded_lines = np.concatenate([lines[1:2], lines, lines[-2:-1]])
    lines[parity::2] += weight * (padded_lines[parity:-2:2] + padded_lines[parity + 2 :: 2])
