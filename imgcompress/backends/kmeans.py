"""Lloyd's algorithm for k-means, with over-relaxation and relocation of empty clusters."""

from typing import Literal, NamedTuple

import numpy as np

from imgcompress.backends.kmeans_search import NearestCenterSearch
from imgcompress.backends.matrix import compute_sum_of_squares, sum_over_blocks
from imgcompress.utils.parallel import split_into_blocks

_MAX_ITERATION_COUNT = 100
_OVER_RELAXATION = 1.6  # Lloyd's algorithm converges slowly. Stepping beyond the new means halves the iteration count.
_BLOCK_SIZE = 1 << 18
_MAX_BLOCK_ROW_SIZE = 4096  # Longer rows do not reduce the row count of a block further.
_MAX_CACHED_VALUE_COUNT = 1 << 24  # A larger matrix is converted to floats again in every iteration.
_MAX_PARTITION_COUNT = 8
_BLOCKS_PER_PARTITION = 8
_MAX_LOW_DIMENSION = 8
_MAX_ONE_HOT_CLUSTER_COUNT = 64
# With fewer centers, or with more dimensions, pruning the search saves less than it costs.
_MIN_PRUNED_CLUSTER_COUNT = 512
_MAX_PRUNED_DIMENSION = 256


class Clustering(NamedTuple):
    """The result of k-means."""

    centers: np.ndarray  # Shape (cluster_count, column_count); relative to the origin.
    labels: np.ndarray  # Shape (row_count,).
    inertia: float  # The sum of squared distances of the rows from their centers.
    iteration_count: int


def refine_centers(rows: np.ndarray, origin: np.ndarray, centers: np.ndarray, tolerance: float) -> Clustering:
    """Iterate until a step reduces the inertia by less than the fraction `tolerance`.

    `centers` is relative to `origin`, and is overwritten.
    """
    assignment = _ClusterAssignment(rows, origin, len(centers))
    for iteration in range(1, _MAX_ITERATION_COUNT + 1):
        assignment.assign_rows(centers)
        cluster_sizes = assignment.cluster_sizes
        size_column = cluster_sizes[:, None]
        cluster_means = np.divide(assignment.cluster_sums, size_column, out=centers.copy(), where=size_column > 0)
        squared_displacements = ((cluster_means - centers) ** 2).sum(axis=1)
        inertia_decrease = float(cluster_sizes @ squared_displacements)
        inertia = assignment.energy - float(np.vdot(assignment.cluster_sums, cluster_means))
        empty_cluster_indices = np.flatnonzero(cluster_sizes == 0)
        outliers = assignment.find_farthest_points(cluster_means, len(empty_cluster_indices))
        has_outliers = len(outliers) > 0
        has_converged = inertia_decrease <= tolerance * max(inertia, 1e-6 * assignment.energy)
        if iteration == _MAX_ITERATION_COUNT or (has_converged and not has_outliers):
            break
        if iteration == 1 or has_outliers:
            centers += cluster_means - centers
        else:
            centers += _OVER_RELAXATION * (cluster_means - centers)
        centers[empty_cluster_indices[: len(outliers)]] = outliers
    return Clustering(cluster_means, assignment.labels, inertia, iteration)


def compute_cluster_sums(points: np.ndarray, labels: np.ndarray, cluster_count: int) -> np.ndarray:
    """Sum the columns of `points` (dimension, point_count) by label, into an array (cluster_count, dimension)."""
    dimension = len(points)
    if dimension <= _MAX_LOW_DIMENSION:
        return np.column_stack([np.bincount(labels, coordinates, cluster_count) for coordinates in points])
    if cluster_count <= _MAX_ONE_HOT_CLUSTER_COUNT:  # A product is fastest while the one-hot matrix is small.
        one_hot_labels = (labels[:, None] == np.arange(cluster_count)).astype(points.dtype)
        return (points @ one_hot_labels).T
    label_order = np.argsort(labels, kind="stable")
    distinct_labels, start_indices = np.unique(labels[label_order], return_index=True)
    cluster_sums = np.zeros((cluster_count, dimension))
    cluster_sums[distinct_labels] = np.add.reduceat(points.T[label_order], start_indices)
    return cluster_sums


class _ClusterAssignment:
    """The label of every row, and the size and the coordinate sum of every cluster, relative to `origin`."""

    def __init__(self, rows: np.ndarray, origin: np.ndarray, cluster_count: int) -> None:
        self._rows = rows
        self._origin = origin
        is_pruned = cluster_count >= _MIN_PRUNED_CLUSTER_COUNT and len(origin) <= _MAX_PRUNED_DIMENSION
        self._search = NearestCenterSearch(rows, origin) if is_pruned else None
        row_size = len(origin) if is_pruned else min(max(cluster_count, len(origin)), _MAX_BLOCK_ROW_SIZE)
        self._row_slices = split_into_blocks(len(rows), row_size, _BLOCK_SIZE)
        self._block_indices = range(len(self._row_slices))
        self._cached_points: list[np.ndarray] | None = None
        if rows.size <= _MAX_CACHED_VALUE_COUNT:
            self._cached_points = [self._build_homogeneous_points(row_slice) for row_slice in self._row_slices]
        self.labels = np.full(len(rows), cluster_count, np.int32)  # The label `cluster_count` marks an unassigned row.
        self._homogeneous_sums = np.zeros((cluster_count, len(origin) + 1))
        self.cluster_sums = self._homogeneous_sums[:, :-1]
        self.cluster_sizes = self._homogeneous_sums[:, -1]
        homogeneous_energy = sum(compute_sum_of_squares(self._get_points(index)) for index in self._block_indices)
        self.energy = homogeneous_energy - len(rows)

    def _build_homogeneous_points(self, row_slice: slice) -> np.ndarray:
        """Return the rows of `row_slice` as columns with a last coordinate of 1.

        With this coordinate, one matrix product computes the distances, and the cluster sums include the cluster sizes.
        """
        dimension = len(self._origin) + 1
        point_count = row_slice.stop - row_slice.start
        # NumPy is fast along a long contiguous axis, so low-dimensional points are stored coordinate by coordinate.
        is_low_dimensional = dimension <= _MAX_LOW_DIMENSION
        memory_order: Literal["C", "F"] = "C" if is_low_dimensional else "F"
        points = np.empty((dimension, point_count), self._origin.dtype, order=memory_order)
        np.subtract(self._rows[row_slice].T, self._origin[:, None], out=points[:-1])
        points[-1] = 1
        return points

    def _get_points(self, block_index: int) -> np.ndarray:
        if self._cached_points is None:
            return self._build_homogeneous_points(self._row_slices[block_index])
        return self._cached_points[block_index]

    def assign_rows(self, centers: np.ndarray) -> None:
        """Assign every row to its nearest center, and update the cluster sums with the rows that changed cluster."""
        cluster_count = len(centers)
        # The product of a point x with these weights is ‖x − c‖² − ‖x‖², whose second term is independent of c.
        squared_norms = np.vecdot(centers, centers)
        weights = np.column_stack([-2 * centers, squared_norms]).astype(self._origin.dtype).T
        searched_labels = self._search.find_labels(centers) if self._search else None

        def assign_block(block_index: int) -> np.ndarray:
            points = self._get_points(block_index)
            labels = self.labels[self._row_slices[block_index]]
            if searched_labels is None:
                new_labels = (points.T @ weights).argmin(axis=1)
            else:
                new_labels = searched_labels[self._row_slices[block_index]]
            changed_indices = np.flatnonzero(new_labels != labels)
            if len(changed_indices) < len(labels):
                points = points.T[changed_indices].T
            sum_changes = compute_cluster_sums(points, new_labels[changed_indices], cluster_count)
            sum_changes = sum_changes.astype(np.float64, copy=False)
            was_assigned = labels[0] < cluster_count
            if was_assigned:
                sum_changes -= compute_cluster_sums(points, labels[changed_indices], cluster_count)
            labels[:] = new_labels
            return sum_changes

        partition_count = min(_MAX_PARTITION_COUNT, 1 + len(self._row_slices) // _BLOCKS_PER_PARTITION)
        self._homogeneous_sums += sum_over_blocks(assign_block, self._block_indices, partition_count)

    def find_farthest_points(self, centers: np.ndarray, max_count: int) -> np.ndarray:
        """Return at most `max_count` distinct points that are farthest from their centers, to reseed empty clusters."""
        if max_count == 0:
            return centers[:0]

        def compute_squared_distances(block_index: int) -> np.ndarray:
            labels = self.labels[self._row_slices[block_index]]
            residuals = self._get_points(block_index)[:-1].T - centers[labels]
            return np.square(residuals).sum(axis=1)

        squared_distances = np.concatenate([compute_squared_distances(index) for index in self._block_indices])
        farthest_indices = np.argpartition(-squared_distances, max_count - 1)[:max_count]
        rounding_error = 1e-9 * self.energy / len(squared_distances) + 1e-30
        farthest_indices = farthest_indices[squared_distances[farthest_indices] > rounding_error]
        return np.unique(self._rows[farthest_indices] - self._origin, axis=0)
