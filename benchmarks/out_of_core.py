"""Time and memory of factorizations in slabs, on a Dask cluster, and of access to single frames.

Usage: python -m benchmarks.out_of_core MNIST.npz LARGE_PHOTOS [--sections digits frames photos cluster]
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measurement import (
    ProcessMeasurement,
    format_duration,
    generate_input,
    measure_call_seconds,
    measure_module,
    print_table,
)

_DIGIT_RANK = 50
_PHOTO_RANK = 20
_PHOTO_COUNT = 2000
_IN_MEMORY_PHOTO_COUNT = 100
_CLUSTER_CHUNK_ROW_COUNT = 15_000
_COLLECTION_OPTIONS = ("--layout", "images", "--no-image", "--json")


def _format_row(label: str, measurement: ProcessMeasurement, note: str = "") -> list[str]:
    return [label, format_duration(measurement.elapsed_seconds), f"{measurement.peak_megabytes:.0f}", note]


def _benchmark_digits(arguments: argparse.Namespace, directory: Path) -> Iterator[list[str]]:
    path = generate_input("digits", arguments.mnist_path, directory / "digits.npy", 600_000)
    run_pca = partial(measure_module, "imgcompress", "pca", path, "-r", _DIGIT_RANK, *_COLLECTION_OPTIONS)
    measurement = run_pca()
    yield _format_row("`pca -r 50`, 600,000 digits", measurement)
    for name, label in (("gram", "Two-pass Gram script"), ("incremental", "`IncrementalPCA`")):
        baseline = measure_module("benchmarks.out_of_core_baselines", name, path, _DIGIT_RANK)
        yield _format_row(label, baseline, f"{baseline.elapsed_seconds / measurement.elapsed_seconds:.2f} of our time")
    generate_input("digits", arguments.mnist_path, path, 1_200_000)
    yield _format_row("`pca -r 50`, 1,200,000 digits", run_pca(repeat_count=1))


def _benchmark_frames(arguments: argparse.Namespace, directory: Path) -> Iterator[list[str]]:
    path = generate_input("digits", arguments.mnist_path, directory / "digits.npy", 240_000)
    lrk_path = directory / "digits.lrk"
    measure_module("imgcompress", "pca", path, "-r", _DIGIT_RANK, "--layout", "images", "-o", lrk_path, repeat_count=1)
    decompress = partial(measure_module, "imgcompress", "decompress", lrk_path, "-o", "digits.npy")
    yield _format_row("`decompress`, 240,000 digits", decompress())
    yield _format_row("`decompress --frames`, one of them", decompress("--frames", "120000:120001"))

    import imgcompress as ic

    yield [
        "`ic.decompress`, the same file",
        format_duration(measure_call_seconds(partial(ic.decompress, lrk_path))),
        "",
        "",
    ]
    yield ["`ic.open` and one frame", format_duration(measure_call_seconds(lambda: ic.open(lrk_path)[120_000])), "", ""]


def _benchmark_photos(arguments: argparse.Namespace, directory: Path) -> Iterator[list[str]]:
    photo_directory = generate_input("crops", arguments.photo_directory, directory / "photos", _PHOTO_COUNT)
    subset_paths = sorted(photo_directory.iterdir())[:_IN_MEMORY_PHOTO_COUNT]
    for method in ("pca", "nmf"):
        command = ("imgcompress", method, "-r", _PHOTO_RANK, *_COLLECTION_OPTIONS, "--max-memory", "1GB")
        measurement = measure_module(*command, photo_directory, repeat_count=1)
        slab_psnr = json.loads(measure_module(*command, *subset_paths, repeat_count=1).stdout)["psnr"]
        in_memory = measure_module(
            "benchmarks.out_of_core_in_memory", method, _PHOTO_RANK, *subset_paths, repeat_count=1
        )
        memory_psnr = float(in_memory.stdout)
        note = f"on {_IN_MEMORY_PHOTO_COUNT} photos, {slab_psnr - memory_psnr:+.4f} dB from the result in memory"
        yield _format_row(f"`{method} -r 20 --max-memory 1GB`, 2,000 photos", measurement, note)


def _benchmark_cluster(arguments: argparse.Namespace, directory: Path) -> Iterator[list[str]]:
    import dask.array
    import numpy as np
    from distributed import Client, LocalCluster, get_task_stream, wait

    import imgcompress as ic

    path = generate_input("digits", arguments.mnist_path, directory / "digits.npy", 240_000)
    read_rows = dask.delayed(_read_float_rows)
    chunks = [
        dask.array.from_delayed(read_rows(path, start), (_CLUSTER_CHUNK_ROW_COUNT, 784), np.float32)
        for start in range(0, 240_000, _CLUSTER_CHUNK_ROW_COUNT)
    ]
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster, Client(cluster) as client:
        matrix = dask.array.concatenate(chunks).persist()
        wait(matrix)
        with get_task_stream(client) as task_stream:
            factors = ic.svd(matrix, _DIGIT_RANK)
        busy_seconds: Counter[str] = Counter()
        for task in task_stream.data:
            busy_seconds[task["worker"]] += sum(span["stop"] - span["start"] for span in task["startstops"])
        note = (
            f"RMSE {factors.rmse:.3f}; the less busy worker has {min(busy_seconds.values()) / busy_seconds.total():.0%}"
        )
        seconds = measure_call_seconds(partial(ic.svd, matrix, _DIGIT_RANK))
        yield ["`ic.svd`, rank 50 of 240,000 digits, 2 workers", format_duration(seconds), "", note]
        for iteration_count in (0, 2):
            svd = dask.array.linalg.svd_compressed(matrix, _DIGIT_RANK, n_power_iter=iteration_count, seed=0)
            seconds = measure_call_seconds(partial(dask.compute, *svd))
            left, singular_values, right = svd
            rmse = float(((matrix - left * singular_values @ right) ** 2).mean(dtype=float).compute()) ** 0.5
            label = f"`svd_compressed`, {iteration_count} power iterations"
            yield [label, format_duration(seconds), "", f"RMSE {rmse:.3f}"]


def _read_float_rows(path: Path, start: int) -> object:
    import numpy as np

    digits = np.load(path, mmap_mode="r")[start : start + _CLUSTER_CHUNK_ROW_COUNT]
    return np.array(digits, np.float32).reshape(len(digits), -1)


def main() -> None:
    # A child process inherits the peak memory of this one, so the sections that import NumPy are last.
    sections = {
        "digits": _benchmark_digits,
        "photos": _benchmark_photos,
        "frames": _benchmark_frames,
        "cluster": _benchmark_cluster,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist_path", type=Path)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections))
    arguments = parser.parse_args()

    def generate_rows() -> Iterator[list[str]]:
        for name in arguments.sections:
            with tempfile.TemporaryDirectory() as directory:
                yield from sections[name](arguments, Path(directory))

    print_table(["Case", "Time", "Peak memory (MB)", "Notes"], generate_rows())


if __name__ == "__main__":
    main()
