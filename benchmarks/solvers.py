"""Compare the speed and the error of the factorizations with scikit-learn and SciPy, on float32 matrices.

    python -m benchmarks.solvers SMALL_PHOTOS LARGE_PHOTOS

Each duration is the geometric mean over the photos.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

import imgcompress as ic
from benchmarks import baselines
from benchmarks.measurement import format_duration, list_image_paths, measure_call_seconds, print_table

_Solver = Callable[[np.ndarray], object]


class _VqCase(NamedTuple):
    """The parameters of one row of `ic.vq`."""

    layout: str
    rank: int
    max_photo_count: int


_TIME_LIMIT_SECONDS = 1
_SVD_RANKS = (5, 20, 50, 200)
_SVD_BASELINES: dict[str, Callable[..., object]] = {
    "`randomized_svd`": baselines.compute_randomized_svd,
    "PROPACK": baselines.compute_propack_svd,
}
_NMF_RANKS = (5, 20, 50)
_VQ_CASES = (
    _VqCase("pixels", rank=16, max_photo_count=24),
    _VqCase("pixels", rank=256, max_photo_count=4),
    _VqCase("patches", rank=32, max_photo_count=24),
    _VqCase("patches", rank=256, max_photo_count=8),
)


def _measure_mean_seconds(solver: _Solver, matrices: Sequence[np.ndarray]) -> float:
    return geometric_mean(
        measure_call_seconds(partial(solver, matrix), time_limit_seconds=_TIME_LIMIT_SECONDS) for matrix in matrices
    )


def _compare_speed(solver: _Solver, baseline_solver: _Solver, matrices: Sequence[np.ndarray]) -> list[str]:
    """Return the table cells of the two durations and of the speedup."""
    # The solvers are not interleaved: SciPy has a separate BLAS, whose threads busy-wait after each call.
    seconds = _measure_mean_seconds(solver, matrices)
    baseline_seconds = _measure_mean_seconds(baseline_solver, matrices)
    return [format_duration(seconds), format_duration(baseline_seconds), f"{baseline_seconds / seconds:.1f}×"]


def _compute_squared_error(matrix: np.ndarray, approximation: np.ndarray) -> float:
    squared_errors = (matrix - approximation) ** 2
    return float(np.sum(squared_errors, dtype=np.float64))


def _format_error_ratios(error_ratios: Sequence[float]) -> str:
    return f"{geometric_mean(error_ratios):.3f} of the baseline, at worst {max(error_ratios):.3f}"


def _benchmark_svd(photo_label: str, planes: Sequence[np.ndarray]) -> Iterator[list[str]]:
    """Yield one row for each rank and baseline, with the maximum excess error over the exact SVD."""
    exact_energies = [np.linalg.svd(plane.astype(float), compute_uv=False) ** 2 for plane in planes]
    for rank in _SVD_RANKS:
        error_ratios = []
        for plane, energies in zip(planes, exact_energies, strict=True):
            squared_error = _compute_squared_error(plane, ic.svd(plane, rank).reconstruct())
            optimal_squared_error = energies[rank:].sum()
            error_ratios.append(squared_error / optimal_squared_error)
        max_excess_decibels = 10 * np.log10(max(error_ratios))
        error_cell = f"{max_excess_decibels:.4f} dB from exact"
        for baseline_label, baseline_solver in _SVD_BASELINES.items():
            speed_cells = _compare_speed(partial(ic.svd, rank=rank), partial(baseline_solver, rank=rank), planes)
            yield [f"`ic.svd`, rank {rank}", photo_label, baseline_label, *speed_cells, error_cell]


def _benchmark_pca(photo_label: str, planes: Sequence[np.ndarray]) -> list[str]:
    """Return the row of PCA, with the number of planes for which both implementations select the same rank."""
    equal_rank_count = 0
    for plane in planes:
        rank = ic.pca(plane).rank
        baseline_rank = baselines.fit_pca(plane.astype(float)).n_components_
        if rank == baseline_rank:
            equal_rank_count += 1
    speed_cells = _compare_speed(ic.pca, baselines.fit_pca, planes)
    rank_cell = f"{equal_rank_count} of {len(planes)} ranks equal"
    return ["`ic.pca`, 95%", photo_label, "`PCA(0.95)`", *speed_cells, rank_cell]


def _benchmark_nmf(photo_label: str, planes: Sequence[np.ndarray], rank: int) -> list[str]:
    """Return the row of NMF at `rank`."""
    solver = partial(ic.nmf, rank=rank)
    baseline_solver = partial(baselines.compute_nmf, rank=rank)
    error_ratios = []
    for plane in planes:
        squared_error = _compute_squared_error(plane, solver(plane).reconstruct())
        baseline_factors = baseline_solver(plane)
        baseline_squared_error = _compute_squared_error(plane, baseline_factors.left @ baseline_factors.right)
        error_ratios.append(squared_error / baseline_squared_error)
    speed_cells = _compare_speed(solver, baseline_solver, planes)
    error_cell = _format_error_ratios(error_ratios)
    return [f"`ic.nmf`, rank {rank}", photo_label, "`mu`, 200 iterations", *speed_cells, error_cell]


def _benchmark_vq(photo_label: str, photos: Sequence[np.ndarray], case: _VqCase) -> list[str]:
    """Return the row of vector quantization for `case`."""
    photos = photos[: case.max_photo_count]
    if case.layout == "pixels":
        matrices = [photo.reshape(-1, photo.shape[-1]).astype(np.float32) for photo in photos]
    else:
        matrices = [baselines.extract_patches(photo) for photo in photos]
    solver = partial(ic.vq, rank=case.rank)
    baseline_solver = partial(baselines.fit_kmeans, rank=case.rank)
    error_ratios = []
    for matrix in matrices:
        squared_error = _compute_squared_error(matrix, solver(matrix).reconstruct())
        baseline_squared_error = baseline_solver(matrix).inertia_
        error_ratios.append(squared_error / baseline_squared_error)
    speed_cells = _compare_speed(solver, baseline_solver, matrices)
    error_cell = _format_error_ratios(error_ratios)
    return [f"`ic.vq`, {case.layout}, rank {case.rank}", photo_label, "`KMeans`", *speed_cells, error_cell]


def _generate_rows(small_photo_directory: Path, large_photo_directory: Path) -> Iterator[list[str]]:
    small_photos = [baselines.read_rgb_image(path) for path in list_image_paths(small_photo_directory)]
    large_photos = [baselines.read_rgb_image(path) for path in list_image_paths(large_photo_directory)]
    small_planes = [baselines.extract_green_plane(photo) for photo in small_photos]
    large_planes = [baselines.extract_green_plane(photo) for photo in large_photos]
    for photo_label, planes in (("small", small_planes), ("large", large_planes)):
        yield from _benchmark_svd(photo_label, planes)
        yield _benchmark_pca(photo_label, planes)
    for rank in _NMF_RANKS:
        yield _benchmark_nmf("small", small_planes, rank)
    for case in _VQ_CASES:
        yield _benchmark_vq("small", small_photos, case)


def main() -> None:
    """Print a table with one row for each solver, rank and baseline."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("small_photo_directory", type=Path, help="directory of small PNG or JPEG photos")
    parser.add_argument("large_photo_directory", type=Path, help="directory of large PNG or JPEG photos")
    arguments = parser.parse_args()
    print_table(
        ["Call", "Photos", "Baseline", "Time", "Baseline time", "Speedup", "Squared error"],
        _generate_rows(arguments.small_photo_directory, arguments.large_photo_directory),
    )


if __name__ == "__main__":
    main()
