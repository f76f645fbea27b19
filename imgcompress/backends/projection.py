"""The optimal left factor for a fixed right factor. Every row is solved independently of the others.

`rows` has shape (row_count, column_count), and `right`, `prototypes` and `components` have shape (rank, column_count).
"""

from collections.abc import Callable

import numpy as np

from imgcompress.exceptions import NON_FINITE_MESSAGE, InputError
from imgcompress.utils.parallel import map_parallel, split_into_blocks

_MAX_ITERATION_COUNT = 1000
_KL_TOLERANCE = 3e-4  # Relative to the largest coefficient of a row.
_MAX_BLOCK_ROW_SIZE = 8192  # Longer rows do not reduce the row count of a block further.

_BlockSolver = Callable[[np.ndarray], np.ndarray]


def project_least_squares(
    rows: np.ndarray, right: np.ndarray, mean: np.ndarray | None, scale: np.ndarray | None, *, is_orthonormal: bool
) -> np.ndarray:
    """Return the left factor that minimizes ``‖(rows - mean) / scale - left @ right‖``."""
    pseudoinverse = right.T if is_orthonormal else np.linalg.pinv(right)
    if scale is not None:
        pseudoinverse = pseudoinverse / scale[:, None]

    def solve_block(block: np.ndarray) -> np.ndarray:
        centered_block = block if mean is None else block - mean
        return centered_block @ pseudoinverse

    return _solve_row_blocks(solve_block, rows, right)


def find_nearest_prototypes(rows: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return the index of the nearest prototype of every row."""
    # Centering and scaling by the prototypes prevents cancellation and overflow in the products.
    origin = prototypes.mean(axis=0, dtype=np.float64)
    scale = np.abs(prototypes - origin).max() or 1
    centers = (prototypes - origin) / scale
    half_squared_norms = np.vecdot(centers, centers) / 2

    def solve_block(block: np.ndarray) -> np.ndarray:
        normalized_block = (block - origin) / scale
        scores = normalized_block @ centers.T
        del normalized_block
        scores -= half_squared_norms
        return scores.argmax(axis=1)

    return _solve_row_blocks(solve_block, rows, prototypes)


def project_rows_non_negative(rows: np.ndarray, right: np.ndarray, loss: str) -> np.ndarray:
    """Return the non-negative left factor that minimizes `loss`, which is "frobenius" or "kl"."""
    min_value = rows.min()
    if min_value < 0:
        raise InputError(f"nmf requires a matrix without negative values, but the minimum is {min_value:g}")
    is_nonzero_component = right.any(axis=1)
    component_peaks = np.where(is_nonzero_component, right.max(axis=1), 1).astype(np.float64)
    relative_norms = np.linalg.norm(right / component_peaks[:, None], axis=1)
    component_norms = component_peaks * relative_norms.clip(1)
    components = right / component_norms[:, None]
    solve_normalized_rows = _create_kl_solver(components) if loss == "kl" else _create_nnls_solver(components)
    result_dtype = np.result_type(rows.dtype, right.dtype)
    scale = np.float64(rows.max() or 1)

    def solve_block(block: np.ndarray) -> np.ndarray:
        left = solve_normalized_rows(block / scale)
        left = left * scale / component_norms
        return left.astype(result_dtype)

    return _solve_row_blocks(solve_block, rows, right)


def _create_nnls_solver(components: np.ndarray) -> _BlockSolver:
    """Create a non-negative least squares solver that operates in the span of `components`."""
    from scipy.optimize import nnls

    orthonormal_basis, triangular_factor = np.linalg.qr(components.T)
    pseudoinverse = np.linalg.pinv(triangular_factor).T
    max_iteration_count = _MAX_ITERATION_COUNT * len(components)

    def solve_rows(rows: np.ndarray) -> np.ndarray:
        projected_rows = rows @ orthonormal_basis
        left = projected_rows @ pseudoinverse
        # At a low rank, the unconstrained solution of a row is usually non-negative already.
        for row_index in np.flatnonzero(left.min(axis=1) < 0):
            left[row_index], _ = nnls(triangular_factor, projected_rows[row_index], maxiter=max_iteration_count)
        return left

    return solve_rows


def _create_kl_solver(components: np.ndarray) -> _BlockSolver:
    """Create a solver that refines the least squares solution by multiplicative updates until every row converges."""
    solve_nnls_rows = _create_nnls_solver(components)
    component_sums = components.sum(axis=1).clip(1e-300)

    def solve_rows(rows: np.ndarray) -> np.ndarray:
        left = solve_nnls_rows(rows)
        left += left.mean(axis=1, keepdims=True) / 20  # A multiplicative update cannot change a zero.
        active_indices = np.arange(len(rows))
        for _ in range(_MAX_ITERATION_COUNT):
            previous_left = left[active_indices]
            approximation = previous_left @ components
            ratios = np.divide(rows, approximation, out=approximation, where=approximation > 0)
            updated_left = previous_left * (ratios @ components.T) / component_sums
            left[active_indices] = updated_left
            max_changes = np.abs(updated_left - previous_left).max(axis=1)
            is_active = max_changes > _KL_TOLERANCE * updated_left.max(axis=1)
            if not is_active.any():
                break
            active_indices = active_indices[is_active]
            rows = rows[is_active]
        return left

    return solve_rows


def _solve_row_blocks(solve_block: _BlockSolver, rows: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Apply `solve_block` to blocks of `rows` in parallel, and raise InputError for non-finite values."""

    def solve_finite_block(row_slice: slice) -> np.ndarray:
        if not np.isfinite(rows[row_slice]).all():
            raise InputError(NON_FINITE_MESSAGE)
        return solve_block(rows[row_slice])

    row_size = min(max(right.shape), _MAX_BLOCK_ROW_SIZE)
    row_slices = split_into_blocks(len(rows), row_size)
    return np.concatenate(map_parallel(solve_finite_block, row_slices))
