"""The geometry of a tile, and the interface of the passes in which its tokens are coded."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from imgcompress.codecs.patch.transform import PATCH_AREA, PATCH_SIZE, WAVELET_LEVEL_COUNT
from imgcompress.utils.caching import cached_property

NEIGHBOR_COUNT = 4  # In the order left, right, above, below.

_OPPOSITE_NEIGHBORS = [1, 0, 3, 2]
_WAVELET_FEATURE_SCALE = 8  # Part of the format.


@dataclass(frozen=True)
class Tile:
    """A range of consecutive patches in raster order, in every plane, that is entropy-coded independently.

    Over several planes, the index of a patch is `plane_index * patch_count` plus its index in the tile.
    """

    start: int
    stop: int
    column_count: int  # The width of the mosaic, in patches.
    plane_count: int

    @property
    def patch_count(self) -> int:
        """The number of patches in one plane."""
        return self.stop - self.start

    @cached_property
    def _patch_coordinates(self) -> np.ndarray:
        """The row and the column of each patch in the mosaic, with shape (2, patches)."""
        return np.array(np.divmod(np.arange(self.start, self.stop), self.column_count))

    @cached_property
    def position_offsets(self) -> np.ndarray:
        """The flat index of each position of patch 0 in an array of shape (u, planes · patches, v)."""
        u, v = np.divmod(np.arange(PATCH_AREA, dtype=np.int32), PATCH_SIZE)
        return u * (PATCH_SIZE * self.plane_count * self.patch_count) + v

    def partition_by_parity(self, plane_count: int) -> list[np.ndarray]:
        """Return the patch indices of checkerboard parity 0 and of parity 1, over `plane_count` planes."""
        row_indices, column_indices = self._patch_coordinates
        parities = np.tile((row_indices + column_indices) & 1, plane_count)
        return [(parities == parity).nonzero()[0] for parity in (0, 1)]

    def compute_neighbors(self, plane_count: int) -> np.ndarray:
        """Return the indices of the neighbors of each patch, with shape (4, plane_count · patches).

        The opposite neighbor replaces one that is outside the tile. If both are outside, the index is
        `plane_count * patch_count`, one past the last patch.
        """
        _, column_indices = self._patch_coordinates
        missing_index = plane_count * self.patch_count
        neighbors = np.arange(self.patch_count) + np.array([[-1], [1], [-self.column_count], [self.column_count]])
        is_outside = (neighbors < 0) | (neighbors >= self.patch_count)
        is_outside[:2] |= column_indices == np.array([[0], [self.column_count - 1]])
        neighbors[is_outside] = missing_index
        neighbors = np.where(is_outside, neighbors[_OPPOSITE_NEIGHBORS], neighbors)
        plane_offsets = self.patch_count * np.arange(plane_count)[:, None]
        neighbors = np.minimum(neighbors[:, None] + plane_offsets, missing_index)
        return neighbors.reshape(NEIGHBOR_COUNT, -1)

    def compute_wavelet_features(self, plane_count: int) -> np.ndarray:
        """Return the context features of the wavelet subband of each mean, with shape (3, plane_count · patches).

        The features are the wavelet level, whether the row level exceeds it, and whether the column level exceeds it.
        """
        # The level of a coordinate is its number of trailing zero bits, limited to WAVELET_LEVEL_COUNT.
        coordinates = self._patch_coordinates | (1 << WAVELET_LEVEL_COUNT)
        axis_levels = np.bitwise_count((coordinates & -coordinates) - 1).astype(np.int16)
        levels = np.minimum(*axis_levels)
        features = _WAVELET_FEATURE_SCALE * np.array([levels, *(axis_levels > levels)])
        return np.tile(features, plane_count)


class CodingPass(NamedTuple):
    """A sequence of tokens of one kind whose frequency tables are all known before the first token is coded."""

    kind: Literal["end_of_block", "split", "step_index", "value"]
    table_indices: np.ndarray  # One for each token, flat.
    patch_indices: np.ndarray  # Counted over all planes of the tile.
    band_or_axis: int  # The band (0 is the mean), or for split flags the axis (0 is the height and 1 the width).


class SymbolCoder(Protocol):
    """The consumer of the passes of a tile: an encoder, a decoder or a collector of statistics."""

    def code_side_symbols(self, coding_pass: CodingPass) -> np.ndarray:
        """Code and return the end-of-block flag, the split flag or the step index of each patch.

        An end-of-block flag of 1 means that the patch has no coefficients in this band or any later band.
        """

    def code_values(self, coding_pass: CodingPass, positions: np.ndarray) -> np.ndarray:
        """Code the coefficients at `positions`, and return their log magnitudes with shape (positions, patches)."""
