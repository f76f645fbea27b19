"""Compare the size and the speed of lossless and error-bounded coding with JPEG-LS, JPEG XL, pcodec, SZ3 and SPERR.

    python -m benchmarks.exact_speed DIRECTORY [--plot FILE] [--repeat N]

The directory is that of `benchmarks.science`. The lossless tables cover its integer datasets.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

import imgcompress as ic
from benchmarks.measurement import measure_call_seconds, print_table
from benchmarks.science import read_cases
from imgcompress.utils.parallel import get_thread_count, limit_threads, map_parallel
from imgcompress.utils.resources import get_cpu_count

_INTEGER_ROUNDING_MARGIN = 0.49  # Rounding a float output to integers removes an excess error of less than 0.5.
_OWN_NAME = "imgcompress"
_TITLE_BY_REGIME = {"lossless": "Lossless", "max1%": "1% error bound", "max0.1%": "0.1% error bound"}
_HALF_ZEROS_TITLE = "Lossless, half zeros"
_HEADINGS = ["Codec", "Bytes", "Size ratio", "Encoding, 1 core", "Decoding, 1 core", "Encoding, all", "Decoding, all"]


class _Codec(NamedTuple):
    """A codec that is bound to one stack. Both functions use the threads of the enclosing `limit_threads`."""

    encode: Callable[[], list[bytes]]
    decode: Callable[[list[bytes]], Any]


class _Measurement(NamedTuple):
    """The result of one codec on one stack. One core is measured in CPU time, and all cores in wall time."""

    raw_bytes: int
    encoded_bytes: int
    baseline_bytes: int
    seconds: np.ndarray  # In the order of the speed columns of _HEADINGS.


class _Summary(NamedTuple):
    """The result of one codec on all stacks."""

    encoded_bytes: int
    size_ratio: float  # The geometric mean over the stacks, relative to the best baseline of each.
    megabytes_per_second: np.ndarray


def _create_plane_codec(planes: np.ndarray, encode: Callable[..., Any], decode: Callable[..., Any]) -> _Codec:
    """Return a 2-D codec that codes the planes in parallel. These codecs do not support signed integers."""
    if planes.dtype.kind == "i":
        planes = (planes - planes.min()).astype(np.uint16)
    return _Codec(lambda: map_parallel(encode, planes), lambda parts: map_parallel(decode, parts))


def _create_codecs(planes: np.ndarray, max_error: float | None) -> dict[str, _Codec]:
    options = {"max_error": max_error} if max_error else {}
    codecs = {
        _OWN_NAME: _Codec(lambda: [ic.compress(planes[..., None], **options)], lambda parts: ic.decompress(parts[0]))
    }
    return codecs | (
        _create_lossless_codecs(planes) if max_error is None else _create_bounded_codecs(planes, max_error)
    )


def _create_lossless_codecs(planes: np.ndarray) -> dict[str, _Codec]:
    # pcodec does not support 8-bit samples.
    pcodec_values = planes.astype(np.uint16) if planes.itemsize == 1 else planes
    return {
        "JPEG-LS": _create_plane_codec(planes, imagecodecs.jpegls_encode, imagecodecs.jpegls_decode),
        "JPEG XL": _create_plane_codec(
            planes,
            lambda plane: imagecodecs.jpegxl_encode(plane, lossless=True, effort=5, numthreads=1),
            lambda data: imagecodecs.jpegxl_decode(data, numthreads=1),
        ),
        "pcodec": _Codec(
            lambda: [imagecodecs.pcodec_encode(pcodec_values)],
            lambda parts: imagecodecs.pcodec_decode(parts[0], shape=pcodec_values.shape, dtype=pcodec_values.dtype),
        ),
    }


def _create_bounded_codecs(planes: np.ndarray, max_error: float) -> dict[str, _Codec]:
    samples = planes.squeeze().astype(np.float32)
    bound = max_error if planes.dtype.kind == "f" else max_error + _INTEGER_ROUNDING_MARGIN
    return {
        "SZ3": _Codec(
            lambda: [imagecodecs.sz3_encode(samples, mode="abs", abs=bound)],
            lambda parts: imagecodecs.sz3_decode(parts[0], shape=samples.shape, dtype=samples.dtype),
        ),
        "SPERR": _Codec(
            lambda: [imagecodecs.sperr_encode(samples, level=bound, mode="pwe", numthreads=get_thread_count())],
            lambda parts: imagecodecs.sperr_decode(parts[0], numthreads=get_thread_count()),
        ),
    }


def _measure_codec(codec: _Codec, repeat_count: int) -> tuple[int, np.ndarray]:
    """Return the encoded size and the durations of `_Measurement`."""
    parts = codec.encode()
    functions = (codec.encode, lambda: codec.decode(parts))
    seconds = []
    for thread_count, clock in ((1, time.process_time), (get_cpu_count(), time.perf_counter)):
        with limit_threads(thread_count):
            seconds += [measure_call_seconds(function, repeat_count, clock=clock) for function in functions]
    return sum(map(len, parts)), np.array(seconds)


def _iter_cases(directory: Path) -> Iterator[tuple[str, np.ndarray, dict[str, _Codec], int | None]]:
    """Yield the title, the planes, the codecs and the size of the best baseline of each case."""
    for case in read_cases(directory / "peers.csv"):
        samples = np.load(directory / f"{case.dataset_name}.npy")
        planes = samples.reshape(-1, *samples.shape[-2:])
        if case.regime not in _TITLE_BY_REGIME or (case.regime == "lossless" and planes.dtype.kind == "f"):
            continue
        max_error = None if case.regime == "lossless" else case.target_value
        yield _TITLE_BY_REGIME[case.regime], planes, _create_codecs(planes, max_error), case.baseline_bytes
        if case.regime == "lossless" and case.dataset_name == "nuclei":
            masked_planes = _mask_outside_ellipse(planes)
            yield _HALF_ZEROS_TITLE, masked_planes, _create_codecs(masked_planes, None), None


def _mask_outside_ellipse(planes: np.ndarray) -> np.ndarray:
    """Return `planes` with zeros outside a central ellipse that covers half of each plane, as in a masked scan."""
    rows, columns = (np.linspace(-1, 1, length) for length in planes.shape[1:])
    return planes * (np.square(rows)[:, None] + np.square(columns) < 2 / np.pi)


def _summarize_measurements(measurements: Sequence[_Measurement]) -> _Summary:
    raw_bytes, encoded_bytes, baseline_bytes, seconds = map(np.array, zip(*measurements, strict=True))
    size_ratio = geometric_mean(encoded_bytes / baseline_bytes)
    return _Summary(encoded_bytes.sum(), size_ratio, raw_bytes.sum() / 1e6 / seconds.sum(axis=0))


def _plot_summaries(summaries_by_title: Mapping[str, Mapping[str, _Summary]], plot_path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    figure = Figure(figsize=(10, 6), layout="constrained")
    axes_grid = figure.subplots(2, len(_TITLE_BY_REGIME), sharex=True, sharey="col")
    for column_axes, title in zip(axes_grid.T, _TITLE_BY_REGIME.values(), strict=True):
        for direction_index, (axes, direction) in enumerate(zip(column_axes, ("encoding", "decoding"), strict=True)):
            for name, summary in summaries_by_title[title].items():
                speeds = summary.megabytes_per_second[direction_index::2]
                color = "tab:red" if name == _OWN_NAME else "tab:blue"
                axes.plot(speeds, [summary.size_ratio] * 2, "-o", color=color, markerfacecolor="white")
                axes.plot(speeds[0], summary.size_ratio, "o", color=color)
                label_position = (speeds[0], summary.size_ratio)
                axes.annotate(name, label_position, (-7, -3), textcoords="offset points", ha="right", color=color)
            axes.set(title=f"{title}, {direction}", xscale="log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.margins(x=0.35, y=0.1)
            axes.grid(alpha=0.3, which="both")
    figure.supxlabel(f"Uncompressed MB/s (filled: 1 core; hollow: {get_cpu_count()} cores)")
    figure.supylabel("Size relative to the best baseline")
    figure.savefig(plot_path, dpi=90)


def main() -> None:
    """Print one table for each target, and write the plot."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset_directory", type=Path, help="directory of the .npy files and peers.csv")
    parser.add_argument("--plot", type=Path, help="path of the plot of size against speed")
    parser.add_argument("--repeat", type=int, default=3, help="number of calls, of which the fastest is reported")
    arguments = parser.parse_args()

    # The first call loads the kernels.
    ic.decompress(ic.compress(np.random.default_rng(0).integers(99, size=(64, 64)).cumsum(axis=0)))
    measurements: dict[str, dict[str, list[_Measurement]]] = defaultdict(lambda: defaultdict(list))
    for title, planes, codecs, baseline_bytes in _iter_cases(arguments.dataset_directory):
        results = {name: _measure_codec(codec, arguments.repeat) for name, codec in codecs.items()}
        baseline_bytes = baseline_bytes or min(size for name, (size, _) in results.items() if name != _OWN_NAME)
        for name, (encoded_bytes, seconds) in results.items():
            measurements[title][name].append(_Measurement(planes.nbytes, encoded_bytes, baseline_bytes, seconds))

    summaries_by_title = {
        title: {name: _summarize_measurements(values) for name, values in measurements_by_name.items()}
        for title, measurements_by_name in measurements.items()
    }
    for title, summaries in summaries_by_title.items():
        print(f"{title}; speeds in MB/s\n")
        rows = (
            [name, f"{encoded_bytes:,}", f"{size_ratio:.3f}", *(f"{speed:.1f}" for speed in speeds)]
            for name, (encoded_bytes, size_ratio, speeds) in summaries.items()
        )
        print_table(_HEADINGS, rows)
    if arguments.plot:
        _plot_summaries(summaries_by_title, arguments.plot)


if __name__ == "__main__":
    main()
