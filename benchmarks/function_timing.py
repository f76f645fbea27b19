"""Print the duration of one public function or of its baseline, in seconds.

    python -m benchmarks.function_timing FUNCTION imgcompress|baseline RANK INPUT

Each function is measured in a separate process, so that the parent can read its peak memory.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import imgcompress as ic
from benchmarks import baselines
from benchmarks.measurement import measure_call_seconds

_REPEAT_COUNT = 7
_TIME_LIMIT_SECONDS = 3

_BASELINE_SOLVERS: dict[str, Callable[..., object]] = {
    "svd": baselines.compute_randomized_svd,
    "pca": baselines.fit_pca,
    "nmf": baselines.compute_nmf,
    "vq": baselines.fit_kmeans,
}


def _read_pixels(input_path: Path) -> np.ndarray:
    if input_path.suffix == ".npy":
        return np.load(input_path)
    return baselines.read_rgb_image(input_path)


def _bind_solver(solver: Callable[..., object], method_name: str, rank: int, input_path: Path) -> Callable[[], object]:
    """Bind `solver` to a float32 matrix: the frames of a stack, or the patches or the green plane of an image."""
    pixels = _read_pixels(input_path)
    if input_path.suffix == ".npy":
        matrix = pixels.reshape(len(pixels), -1).astype(np.float32)
    elif method_name == "vq":
        matrix = baselines.extract_patches(pixels)
    else:
        matrix = baselines.extract_green_plane(pixels)
    if method_name == "pca":
        return partial(solver, matrix)
    return partial(solver, matrix, rank)


def _bind_imgcompress_function(function_name: str, rank: int, input_path: Path) -> Callable[[], object]:
    """Read `input_path`, and return the function with its arguments bound."""
    # The attribute lookup imports the module of the function. A table of all functions would increase the peak memory.
    function = getattr(ic, function_name)
    if function_name in ("decompress", "info"):
        return partial(function, input_path.read_bytes())
    if function_name == "compress":
        return partial(function, _read_pixels(input_path), quality=85)
    if function_name == "variance":
        return partial(function, _read_pixels(input_path))
    if function_name == "approximate":
        return partial(function, _read_pixels(input_path), "svd", rank=rank)
    return _bind_solver(function, function_name, rank, input_path)


def _bind_baseline_function(function_name: str, rank: int, input_path: Path) -> Callable[[], object]:
    """Read `input_path`, and return the baseline function with its arguments bound."""
    if function_name == "decompress":
        return partial(baselines.decode_with_pillow, input_path.read_bytes())
    if function_name == "compress":
        return partial(baselines.encode_with_pillow, _read_pixels(input_path), "AVIF")
    if function_name == "approximate":
        return partial(baselines.approximate_image, _read_pixels(input_path), "svd", rank=rank)
    return _bind_solver(_BASELINE_SOLVERS[function_name], function_name, rank, input_path)


def main() -> None:
    """Measure the function that the command line specifies."""
    function_name, implementation, rank, input_path = sys.argv[1:]
    bind_function = _bind_baseline_function if implementation == "baseline" else _bind_imgcompress_function
    bound_function = bind_function(function_name, int(rank), Path(input_path))
    print(measure_call_seconds(bound_function, _REPEAT_COUNT, _TIME_LIMIT_SECONDS))


if __name__ == "__main__":
    main()
