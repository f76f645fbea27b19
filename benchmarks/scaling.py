"""Measure how the time and the peak memory of commands scale with the image size, the file count and the frame count.

python -m benchmarks.scaling SMALL_PHOTOS LARGE_PHOTOS MNIST.npz
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measurement import (
    ProcessMeasurement,
    format_duration,
    generate_input,
    list_image_paths,
    measure_module,
    print_table,
)

_SINGLE_IMAGE_RANK = 50
_BATCH_RANK = 20
_SMALL_PHOTO_STRIDE = 3
_MEGAPIXEL_COUNTS = (12, 120)
_QUALITIES = (10, 75, 100)
_BATCH_PHOTO_COUNT = 240
_THUMBNAIL_COUNTS = (2000, 20_000)
_SEPARATE_DIGIT_COUNT = 1000


def _format_row(label: str, measurement: ProcessMeasurement, note: str = "") -> list[str]:
    return [label, format_duration(measurement.elapsed_seconds), f"{measurement.peak_megabytes:.0f}", note]


def _aggregate_measurements(measurements: Sequence[ProcessMeasurement]) -> ProcessMeasurement:
    """Return the geometric mean of the durations and the maximum of the peak memory."""
    return ProcessMeasurement(
        elapsed_seconds=geometric_mean(measurement.elapsed_seconds for measurement in measurements),
        peak_megabytes=max(measurement.peak_megabytes for measurement in measurements),
    )


def _benchmark_svd(photo_label: str, photo_paths: Sequence[Path]) -> list[str]:
    """Return the row that compares `svd` with the baseline script, with one process for each photo."""
    measurement = _aggregate_measurements(
        [measure_module("imgcompress", "svd", path, "-r", _SINGLE_IMAGE_RANK) for path in photo_paths]
    )
    baseline_measurement = _aggregate_measurements(
        [measure_module("benchmarks.baselines", "svd", _SINGLE_IMAGE_RANK, path) for path in photo_paths]
    )
    note = f"{baseline_measurement.elapsed_seconds / measurement.elapsed_seconds:.1f}× as fast as the script"
    return _format_row(f"`svd -r {_SINGLE_IMAGE_RANK}`, {photo_label}", measurement, note)


def _benchmark_image_size(photo_path: Path, megapixel_count: int, temporary_directory: Path) -> list[str]:
    """Return the row of `svd` on the photo, padded to `megapixel_count` megapixels."""
    input_path = generate_input("padded_photo", photo_path, temporary_directory / "photo.jpg", megapixel_count)
    measurement = measure_module("imgcompress", "svd", input_path, "-r", _SINGLE_IMAGE_RANK)
    note = f"{1000 * measurement.elapsed_seconds / megapixel_count:.0f} ns per pixel"
    return _format_row(f"`svd -r {_SINGLE_IMAGE_RANK}`, {megapixel_count} megapixels", measurement, note)


def _benchmark_rate_control(photo_label: str, photo_path: Path, quality: int) -> list[str]:
    """Return the row of `compress -q`, with the relative durations of the equivalent `--psnr` and `--size`."""
    quality_measurement = measure_module("imgcompress", "compress", photo_path, "-q", quality, "--json")
    metrics = json.loads(quality_measurement.stdout)
    target_psnr = round(metrics["psnr"], 1)
    target_bytes = round(metrics["lrk_bytes"], -2)
    psnr_measurement = measure_module("imgcompress", "compress", photo_path, "--psnr", target_psnr)
    size_measurement = measure_module("imgcompress", "compress", photo_path, "--size", target_bytes)

    psnr_time_ratio = psnr_measurement.elapsed_seconds / quality_measurement.elapsed_seconds
    size_time_ratio = size_measurement.elapsed_seconds / quality_measurement.elapsed_seconds
    peak_megabytes = max(
        quality_measurement.peak_megabytes, psnr_measurement.peak_megabytes, size_measurement.peak_megabytes
    )
    return _format_row(
        f"`compress -q {quality}`, {photo_label}",
        quality_measurement._replace(peak_megabytes=peak_megabytes),
        f"{target_psnr} dB; `--psnr` {psnr_time_ratio:.2f}×, `--size` {size_time_ratio:.2f}×",
    )


def _benchmark_parallelism(photo_directory: Path, temporary_directory: Path) -> list[list[str]]:
    """Return the rows of `svd` on a directory, with one job and with the default job count."""
    input_directory = generate_input("photos", photo_directory, temporary_directory / "photos", _BATCH_PHOTO_COUNT)
    serial_measurement = measure_module("imgcompress", "svd", input_directory, "-r", _BATCH_RANK, "-j", 1)
    parallel_measurement = measure_module("imgcompress", "svd", input_directory, "-r", _BATCH_RANK)
    baseline_measurement = measure_module("benchmarks.baselines", "svd", _BATCH_RANK, input_directory)
    parallel_speedup = serial_measurement.elapsed_seconds / parallel_measurement.elapsed_seconds
    baseline_speedup = baseline_measurement.elapsed_seconds / parallel_measurement.elapsed_seconds
    note = f"{parallel_speedup:.2f}× `-j 1`, {baseline_speedup:.1f}× the script's loop"
    return [
        _format_row(f"`svd -r {_BATCH_RANK} -j 1`, {_BATCH_PHOTO_COUNT} small photos", serial_measurement),
        _format_row(f"`svd -r {_BATCH_RANK}`, {_BATCH_PHOTO_COUNT} small photos", parallel_measurement, note),
    ]


def _benchmark_file_count(photo_directory: Path, thumbnail_count: int, temporary_directory: Path) -> list[str]:
    """Return the row of `svd` on a directory of `thumbnail_count` thumbnails."""
    input_directory = temporary_directory / f"thumbnails{thumbnail_count}"
    generate_input("thumbnails", photo_directory, input_directory, thumbnail_count)
    measurement = measure_module("imgcompress", "svd", input_directory, "-r", _BATCH_RANK)
    note = f"{format_duration(measurement.elapsed_seconds / thumbnail_count)} per image"
    return _format_row(f"`svd -r {_BATCH_RANK}`, {thumbnail_count:,} thumbnails", measurement, note)


def _benchmark_small_frames(mnist_path: Path, temporary_directory: Path) -> list[str]:
    """Return the row of `svd` on a stack of digits, with one factorization per digit."""
    input_path = generate_input("digits", mnist_path, temporary_directory / "digits.npy", _SEPARATE_DIGIT_COUNT)
    measurement = measure_module("imgcompress", "svd", input_path, "-r", 5, "--axes", "ZYX")
    return _format_row(f"`svd -r 5`, {_SEPARATE_DIGIT_COUNT:,} digits", measurement, "one matrix per digit")


def _generate_rows(
    small_photo_directory: Path, large_photo_directory: Path, mnist_path: Path, temporary_directory: Path
) -> Iterator[list[str]]:
    small_photo_paths = list_image_paths(small_photo_directory)
    large_photo_paths = list_image_paths(large_photo_directory)
    yield _benchmark_svd("small photos", small_photo_paths[::_SMALL_PHOTO_STRIDE])
    yield _benchmark_svd("large photos", large_photo_paths)
    for megapixel_count in _MEGAPIXEL_COUNTS:
        yield _benchmark_image_size(large_photo_paths[0], megapixel_count, temporary_directory)
    for photo_label, photo_path in (("a small photo", small_photo_paths[0]), ("a large photo", large_photo_paths[0])):
        for quality in _QUALITIES:
            yield _benchmark_rate_control(photo_label, photo_path, quality)
    yield from _benchmark_parallelism(small_photo_directory, temporary_directory)
    for thumbnail_count in _THUMBNAIL_COUNTS:
        yield _benchmark_file_count(small_photo_directory, thumbnail_count, temporary_directory)
    yield _benchmark_small_frames(mnist_path, temporary_directory)


def main() -> None:
    """Print a table with one row for each command and input."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("small_photo_directory", type=Path, help="directory of small PNG or JPEG photos")
    parser.add_argument("large_photo_directory", type=Path, help="directory of large PNG or JPEG photos")
    parser.add_argument("mnist_path", type=Path, help='.npz file whose array "images" contains the MNIST digits')
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = _generate_rows(
            arguments.small_photo_directory,
            arguments.large_photo_directory,
            arguments.mnist_path,
            Path(temporary_directory),
        )
        print_table(["Command", "Time", "Peak MB", ""], rows)


if __name__ == "__main__":
    main()
