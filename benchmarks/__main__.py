"""Measure the time and the peak memory of every command and public function, and compare them with baselines.

python -m benchmarks [--no-peers] IMAGE_OR_NPY...
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import ProcessMeasurement, format_duration, generate_input, measure_module, print_table

_RANK = 20
_COMMANDS_WITH_BASELINE = (
    f"svd -r {_RANK}",
    "pca",
    f"nmf -r {_RANK}",
    f"vq -r {_RANK}",
    "variance",
    "compress -q 85",
    "decompress",
)
_COMMANDS = (*_COMMANDS_WITH_BASELINE, "compress", "compress --max-error 2", "verify", "info", "compare")
_FUNCTIONS_WITH_BASELINE = ("svd", "pca", "nmf", "vq", "approximate", "compress", "decompress")
# `ic.compare` is omitted because its duration equals that of the command `compare`.
_FUNCTIONS = (*_FUNCTIONS_WITH_BASELINE, "variance", "info")


class _InputPaths(NamedTuple):
    """An input image and its encodings."""

    image_path: Path
    lrk_path: Path
    jpeg_2000_path: Path

    def list_imgcompress_inputs(self, operation_name: str) -> list[Path]:
        """Return the input paths of the command or function `operation_name`."""
        if operation_name in ("decompress", "info"):
            return [self.lrk_path]
        if operation_name == "verify":
            return [self.image_path, self.lrk_path]
        return [self.image_path]

    def get_baseline_input(self, operation_name: str) -> Path:
        """Return the input path of the baseline of `operation_name`."""
        return self.jpeg_2000_path if operation_name == "decompress" else self.image_path


def _format_cell(measurement: ProcessMeasurement, baseline_measurement: ProcessMeasurement | None) -> str:
    """Format the duration, the peak memory and, if there is a `baseline_measurement`, the speedup."""
    cell = f"{format_duration(measurement.elapsed_seconds)}, {measurement.peak_megabytes:.0f} MB"
    if baseline_measurement is None:
        return cell
    speedup = baseline_measurement.elapsed_seconds / measurement.elapsed_seconds
    return f"{cell}, **{speedup:.1f}×**"


def _benchmark_command(command: str, input_paths: _InputPaths, include_baselines: bool) -> str:
    """Return the table cell of `command`."""
    command_name, *options = command.split()
    baseline_measurement = None
    if include_baselines and command in _COMMANDS_WITH_BASELINE:
        baseline_input = input_paths.get_baseline_input(command_name)
        baseline_measurement = measure_module("benchmarks.baselines", command_name, _RANK, baseline_input)
    command_input_paths = input_paths.list_imgcompress_inputs(command_name)
    measurement = measure_module("imgcompress", command_name, *command_input_paths, *options)
    return _format_cell(measurement, baseline_measurement)


def _benchmark_function(function_name: str, input_paths: _InputPaths, include_baselines: bool) -> str:
    """Return the table cell of the public function `function_name`."""
    baseline_measurement = None
    if include_baselines and function_name in _FUNCTIONS_WITH_BASELINE:
        baseline_measurement = _measure_function(
            function_name, "baseline", input_paths.get_baseline_input(function_name)
        )
    (input_path,) = input_paths.list_imgcompress_inputs(function_name)
    measurement = _measure_function(function_name, "imgcompress", input_path)
    return _format_cell(measurement, baseline_measurement)


def _measure_function(function_name: str, implementation: str, input_path: Path) -> ProcessMeasurement:
    """Return the duration of one function call, and the peak memory of the child process that executes it."""
    measurement = measure_module(
        "benchmarks.function_timing", function_name, implementation, _RANK, input_path, repeat_count=1
    )
    return measurement._replace(elapsed_seconds=float(measurement.stdout))


def _benchmark_input(image_path: Path, include_baselines: bool) -> list[str]:
    """Return the table column of `image_path`: one cell for each command, then one for each function."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_stem = generate_input("encodings", image_path, Path(temporary_directory) / "encoded")
        input_paths = _InputPaths(image_path, output_stem.with_suffix(".lrk"), output_stem.with_suffix(".jp2"))
        command_cells = [_benchmark_command(command, input_paths, include_baselines) for command in _COMMANDS]
        function_cells = [_benchmark_function(name, input_paths, include_baselines) for name in _FUNCTIONS]
    return command_cells + function_cells


def main() -> None:
    """Print a table with one column for each input."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_paths", nargs="+", type=Path, help="images, or .npy stacks, which have no baselines")
    parser.add_argument("--no-peers", dest="include_baselines", action="store_false", help="skip the baselines")
    arguments = parser.parse_args()

    columns = []
    for input_path in arguments.input_paths:
        include_baselines = arguments.include_baselines and input_path.suffix != ".npy"
        columns.append(_benchmark_input(input_path.resolve(), include_baselines))
    row_labels = [f"`{command}`" for command in _COMMANDS] + [f"`ic.{name}`" for name in _FUNCTIONS]
    headings = ["", *(path.name for path in arguments.input_paths)]
    print_table(headings, zip(row_labels, *columns, strict=True))


if __name__ == "__main__":
    main()
