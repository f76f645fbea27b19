"""An exact nearest-center search that skips most distances if there are many centers.

Each vector maps to two features: its coordinate on the principal axis, and its distance from that axis. The distance
between two feature pairs is a lower bound of the distance between the vectors. On the patches of a photo, the bound
excludes most centers for a block of similar rows.
"""

import numpy as np

from imgcompress.utils.parallel import map_parallel, split_into_blocks

_BLOCK_ROW_COUNT = 256
_MIN_BLOCK_COUNT_PER_BIN = 8
_MAX_RADIUS_BIN_COUNT = 16
_INITIAL_CANDIDATE_COUNT = 48
_AXIS_SAMPLE_COUNT = 4096
_BLOCKS_PER_TASK = 32
_ROUNDING_MARGIN = 1e-5  # Relative to the squared norms, from which distances are computed in float32.


class NearestCenterSearch:
    """The rows of a matrix in blocks with similar features, for repeated searches with different centers.

    Parameters
    ----------
    rows : ndarray of shape (row_count, dimension)
        Real values.
    origin : ndarray of shape (dimension,)
        The vector that centers are relative to. Its dtype is the precision of the distances.
    """

    def __init__(self, rows: np.ndarray, origin: np.ndarray) -> None:
        self._rows = rows
        self._origin = origin
        sample = rows[:: max(1, len(rows) // _AXIS_SAMPLE_COUNT)] - origin
        self._axis = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -1]
        row_slices = split_into_blocks(*rows.shape)
        features = np.vstack(map_parallel(lambda part: self._compute_features(rows[part] - origin), row_slices))
        bin_count = np.clip(len(rows) // (_BLOCK_ROW_COUNT * _MIN_BLOCK_COUNT_PER_BIN), 1, _MAX_RADIUS_BIN_COUNT)
        self._blocks: list[np.ndarray] = []
        for bin_indices in np.array_split(np.argsort(features[:, 1], kind="stable"), bin_count):
            sorted_indices = bin_indices[np.argsort(features[bin_indices, 0], kind="stable")]
            self._blocks += [sorted_indices[part] for part in split_into_blocks(len(bin_indices), 1, _BLOCK_ROW_COUNT)]
        self._min_features = np.array([features[indices].min(axis=0) for indices in self._blocks])
        self._max_features = np.array([features[indices].max(axis=0) for indices in self._blocks])

    def _compute_features(self, points: np.ndarray) -> np.ndarray:
        coordinates = points @ self._axis
        residuals = points - coordinates[:, None] * self._axis
        return np.column_stack([coordinates, np.sqrt(np.vecdot(residuals, residuals))])

    def find_labels(self, centers: np.ndarray) -> np.ndarray:
        """Return the index of the nearest of `centers` for every row."""
        centers = centers.astype(self._origin.dtype)
        center_features = self._compute_features(centers).T.copy()
        # The product of (x, 1) with a row of `weights` is ‖x − c‖² − ‖x‖².
        weights = np.column_stack([-2 * centers, np.vecdot(centers, centers)])
        labels = np.empty(len(self._rows), np.int32)

        def search_blocks(block_slice: slice) -> None:
            lower_gaps = self._min_features[block_slice, :, None] - center_features
            upper_gaps = center_features - self._max_features[block_slice, :, None]
            lower_bounds = np.square(np.maximum(lower_gaps, upper_gaps).clip(0)).sum(axis=1)
            for indices, block_bounds in zip(self._blocks[block_slice], lower_bounds, strict=True):
                labels[indices] = self._search_block(self._rows[indices], weights, block_bounds)

        map_parallel(search_blocks, split_into_blocks(len(self._blocks), 1, _BLOCKS_PER_TASK))
        return labels

    def _search_block(self, rows: np.ndarray, weights: np.ndarray, lower_bounds: np.ndarray) -> np.ndarray:
        """Return the labels of `rows`, whose squared distance from each center is at least its `lower_bounds`."""
        points = np.ones((len(rows), weights.shape[1]), weights.dtype)
        np.subtract(rows, self._origin, out=points[:, :-1])
        squared_norms = np.vecdot(points[:, :-1], points[:, :-1])
        initial_indices = np.argpartition(lower_bounds, _INITIAL_CANDIDATE_COUNT)[:_INITIAL_CANDIDATE_COUNT]
        upper_bounds = (weights[initial_indices] @ points.T).min(axis=0) + squared_norms * (1 + _ROUNDING_MARGIN)
        is_candidate = lower_bounds <= upper_bounds.max()
        is_candidate[initial_indices] = True
        candidate_indices = np.flatnonzero(is_candidate)
        return candidate_indices[(points @ weights[candidate_indices].T).argmin(axis=1)]
