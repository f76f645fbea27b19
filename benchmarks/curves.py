"""Measurement, comparison and plotting of rate-distortion curves.

A curve is an array with one row for each encoded file. Column 0 is the rate in bits per pixel, and the other columns
are metrics that increase with quality.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

import imgcompress as ic
from benchmarks.baselines import decode_with_pillow, encode_with_pillow

IMGCOMPRESS_LABEL = "imgcompress"
JPEG_LABEL = "JPEG"

_RATE_COLUMN = 0
_PLOTTED_METRIC_COLUMN = 1
_PLOTTED_POINT_COUNT = 80
_IMGCOMPRESS_LINE_STYLE: dict[str, Any] = {"color": "black", "linewidth": 2.2, "zorder": 3}
_BASELINE_LINE_STYLE: dict[str, Any] = {"linewidth": 1.3}


class RoundTripResult(NamedTuple):
    """An encoded file and its decoded pixels."""

    data: bytes
    decoded_pixels: np.ndarray


# Encodes and decodes the pixels at one setting, such as a quality.
RoundTripFunction = Callable[[np.ndarray, float], RoundTripResult]
# Computes the metric columns of a curve from the original and the decoded pixels.
MetricFunction = Callable[[np.ndarray, np.ndarray], list[float]]


class CodecSweep(NamedTuple):
    """A codec and the settings at which its curve is sampled."""

    round_trip_function: RoundTripFunction
    settings: Sequence[float]


def create_imgcompress_round_trip(target_name: str) -> RoundTripFunction:
    """Return the round trip of the patch codec. Its setting is the keyword `target_name` of `ic.compress`."""

    def round_trip_pixels(pixels: np.ndarray, setting: float) -> RoundTripResult:
        target_options: dict[str, Any] = {target_name: setting}
        result = ic.approximate(pixels, "compress", **target_options)
        if result.codec != "patch":
            raise RuntimeError(f"the codec at {target_name}={setting} is {result.codec!r}; expected 'patch'")
        decoded_pixels = np.asarray(ic.decompress(result.data))
        return RoundTripResult(result.data, decoded_pixels)

    return round_trip_pixels


def _get_quality_options(quality: float) -> dict[str, Any]:
    return {"quality": quality}


def create_pillow_round_trip(
    format_name: str, get_save_options: Callable[[float], dict[str, Any]] = _get_quality_options
) -> RoundTripFunction:
    """Return the round trip of a Pillow format. `get_save_options` converts a setting to options of `Image.save`."""

    def round_trip_pixels(pixels: np.ndarray, setting: float) -> RoundTripResult:
        data = encode_with_pillow(pixels, format_name, **get_save_options(setting))
        return RoundTripResult(data, decode_with_pillow(data))

    return round_trip_pixels


def create_tuned_avif_round_trip(tuning_name: str) -> RoundTripFunction:
    """Return the round trip of AVIF without chroma subsampling, with the encoder option `tune=tuning_name`."""

    def get_save_options(quality: float) -> dict[str, Any]:
        return {"quality": quality, "subsampling": "4:4:4", "advanced": {"tune": tuning_name}}

    return create_pillow_round_trip("AVIF", get_save_options)


def measure_curve(pixels: np.ndarray, sweep: CodecSweep, compute_metrics: MetricFunction) -> np.ndarray:
    """Return the curve of one photo, with one row for each setting of `sweep`."""
    height, width, _ = pixels.shape
    points = []
    for setting in sweep.settings:
        result = sweep.round_trip_function(pixels, setting)
        bits_per_pixel = 8 * len(result.data) / (height * width)
        points.append([bits_per_pixel, *compute_metrics(pixels, result.decoded_pixels)])
    return np.array(points)


def _interpolate_points(coordinates: np.ndarray, values: np.ndarray, query_coordinates: np.ndarray) -> np.ndarray:
    """Interpolate `values` with PCHIP. The result is NaN outside the range of `coordinates`."""
    unique_coordinates, first_indices = np.unique(coordinates, return_index=True)
    interpolator = PchipInterpolator(unique_coordinates, values[first_indices], extrapolate=False)
    return interpolator(query_coordinates)


def format_size_ratio(curves: Iterable[np.ndarray], anchor_curves: Iterable[np.ndarray], metric_column: int) -> str:
    """Format the geometric mean of the size relative to the anchor points, at equal values of `metric_column`.

    Anchor points outside the range of their curve are excluded, and the text then includes the number of points used.
    """
    photo_log_ratios = []
    for curve, anchor_curve in zip(curves, anchor_curves, strict=True):
        log_rates = np.log(curve[:, _RATE_COLUMN])
        matched_log_rates = _interpolate_points(curve[:, metric_column], log_rates, anchor_curve[:, metric_column])
        anchor_log_rates = np.log(anchor_curve[:, _RATE_COLUMN])
        photo_log_ratios.append(matched_log_rates - anchor_log_rates)
    log_ratios = np.concatenate(photo_log_ratios)
    is_in_range = np.isfinite(log_ratios)
    size_ratio = np.exp(log_ratios[is_in_range].mean())
    if is_in_range.all():
        return f"{size_ratio:.3f}"
    return f"{size_ratio:.3f} ({is_in_range.sum()} of {len(log_ratios)} points)"


def plot_curves(
    curves_by_codec: Mapping[str, list[np.ndarray]], metric_label: str, rate_ticks: Sequence[float], output_path: Path
) -> None:
    """Plot the mean of the first metric over the photos, at the rates that are within the range of every curve."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    rates = np.geomspace(rate_ticks[0], rate_ticks[-1], _PLOTTED_POINT_COUNT)
    for codec_label, curves in curves_by_codec.items():
        photo_metrics = [
            _interpolate_points(np.log(curve[:, _RATE_COLUMN]), curve[:, _PLOTTED_METRIC_COLUMN], np.log(rates))
            for curve in curves
        ]
        line_style = _IMGCOMPRESS_LINE_STYLE if codec_label == IMGCOMPRESS_LABEL else _BASELINE_LINE_STYLE
        axes.plot(rates, np.mean(photo_metrics, axis=0), label=codec_label, **line_style)
    axes.set(xscale="log", xlim=rates[[0, -1]], xlabel="bits per pixel, including headers", ylabel=metric_label)
    axes.set_xticks(rate_ticks, [f"{rate:g}" for rate in rate_ticks])
    axes.minorticks_off()
    axes.set_title(f"{len(curves_by_codec[IMGCOMPRESS_LABEL])} photos: higher is better")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(output_path)
