"""Compare the sizes of scientific stacks with the smallest baseline.

    python -m benchmarks.science DIRECTORY

The directory contains one .npy file for each dataset, with the stack axis first, and the baseline sizes in peers.csv,
which has the columns set, regime, target, value and bytes.
"""

import argparse
import csv
import io
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

import imgcompress as ic
from benchmarks.measurement import print_table
from imgcompress.options.parsing import parse_encode_options
from imgcompress.pipeline.encode import encode_image
from imgcompress.pipeline.load import read_image
from imgcompress.utils.parallel import limit_threads

_UINT8_PEAK = 255


class _BenchmarkCase(NamedTuple):
    """One row of peers.csv."""

    dataset_name: str
    regime: str  # The label of the target, which is the same for all datasets.
    target_kind: str  # "lossless", "max_error" or "psnr".
    target_value: float
    baseline_bytes: int


class _SizeRatios(NamedTuple):
    """File sizes divided by the size of the smallest baseline."""

    frame_layout_ratio: float
    builtin_codec_ratio: float
    band_layout_ratio: float


def read_cases(csv_path: Path) -> list[_BenchmarkCase]:
    """Return the rows of peers.csv."""
    with csv_path.open(newline="") as csv_file:
        return [
            _BenchmarkCase(row["set"], row["regime"], row["target"], float(row["value"]), int(row["bytes"]))
            for row in csv.DictReader(csv_file)
        ]


def _serialize_npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _get_target_options(case: _BenchmarkCase, frames: np.ndarray) -> dict[str, Any]:
    """Return the target of `case` as keyword arguments of `ic.compress`."""
    if case.target_kind == "lossless":
        return {"lossless": True}
    if case.target_kind == "psnr" and frames.itemsize == 1:
        # The peak of the baselines is the range of the samples, but imgcompress uses 255 for 8-bit data.
        psnr_offset = 20 * math.log10(_UINT8_PEAK / np.ptp(frames))
        return {"psnr": case.target_value + psnr_offset}
    return {case.target_kind: case.target_value}


def _check_target(case: _BenchmarkCase, frames: np.ndarray, lrk_data: bytes) -> None:
    """Assert that the decoded `lrk_data` meets the target of `case`."""
    errors = ic.decompress(lrk_data) - frames.astype(np.float64)
    if case.target_kind == "psnr":
        mse = np.square(errors).mean()
        peak = float(np.ptp(frames))
        max_mse = peak**2 * 10 ** (-case.target_value / 10)
        assert mse <= max_mse, f"the MSE of {case.dataset_name} is {mse}; expected at most {max_mse}"
    else:
        max_error = np.abs(errors).max()
        assert max_error <= case.target_value, (
            f"the maximum error of {case.dataset_name} is {max_error}; expected at most {case.target_value}"
        )


def _compress_without_external_codecs(npy_data: bytes, target_options: Mapping[str, Any]) -> bytes:
    options = parse_encode_options("compress", target_options)._replace(allow_external_codecs=False)
    with limit_threads():
        (encoded_file,) = encode_image(read_image(npy_data, options.read_options), options)
        return encoded_file.data


def _measure_size_ratios(case: _BenchmarkCase, frames: np.ndarray) -> _SizeRatios:
    """Encode `frames`, of shape (frames, height, width, 1), once for each field of `_SizeRatios`."""
    target_options = _get_target_options(case, frames)
    frames_data = ic.compress(_serialize_npy(frames), **target_options)
    _check_target(case, frames, frames_data)
    builtin_codec_data = _compress_without_external_codecs(_serialize_npy(frames), target_options)
    (bands,) = frames.swapaxes(0, 3)
    bands_data = ic.compress(_serialize_npy(bands), **target_options)
    return _SizeRatios(
        frame_layout_ratio=len(frames_data) / case.baseline_bytes,
        builtin_codec_ratio=len(builtin_codec_data) / case.baseline_bytes,
        band_layout_ratio=len(bands_data) / case.baseline_bytes,
    )


def _summarize_size_ratios(ratios_by_dataset: Mapping[str, _SizeRatios]) -> dict[str, str]:
    """Return the table column of one regime, by row label."""
    column = {dataset_name: f"{ratios.frame_layout_ratio:.2f}" for dataset_name, ratios in ratios_by_dataset.items()}
    dataset_ratios = list(ratios_by_dataset.values())
    ratios_by_field = zip(*dataset_ratios, strict=True)
    mean_ratios = _SizeRatios(*map(geometric_mean, ratios_by_field))
    max_layout_difference = max(
        abs(ratios.band_layout_ratio / ratios.frame_layout_ratio - 1) for ratios in dataset_ratios
    )
    return column | {
        "**Geometric mean**": f"{mean_ratios.frame_layout_ratio:.3f}",
        "Without external codecs": f"{mean_ratios.builtin_codec_ratio:.3f}",
        "Passed as bands": f"{mean_ratios.band_layout_ratio:.3f}",
        "... differs by at most": f"{max_layout_difference:.1%}",
    }


def _print_size_table(ratios_by_regime: Mapping[str, Mapping[str, _SizeRatios]]) -> None:
    columns = [_summarize_size_ratios(ratios_by_dataset) for ratios_by_dataset in ratios_by_regime.values()]
    rows = [[row_label, *(column[row_label] for column in columns)] for row_label in columns[0]]
    print_table(["Set", *ratios_by_regime], rows)


def main() -> None:
    """Print the table of the size ratios."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset_directory", type=Path, help="directory of the .npy files and peers.csv")
    dataset_directory = parser.parse_args().dataset_directory

    ratios_by_regime: dict[str, dict[str, _SizeRatios]] = defaultdict(dict)
    for case in read_cases(dataset_directory / "peers.csv"):
        samples = np.load(dataset_directory / f"{case.dataset_name}.npy")
        frames = samples.reshape(-1, *samples.shape[-2:], 1)
        ratios_by_regime[case.regime][case.dataset_name] = _measure_size_ratios(case, frames)
    _print_size_table(ratios_by_regime)


if __name__ == "__main__":
    main()
