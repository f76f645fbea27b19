"""The scree plot and the plot of the cumulative variance or energy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogFormatter, LogLocator, NullFormatter, PercentFormatter

from imgcompress.analysis.spectrum import Curve, Spectrum
from imgcompress.options.target import TargetKind
from imgcompress.report.figures import ReportFigure, create_figure
from imgcompress.report.formatting import (
    escape_control_characters,
    format_count,
    format_ranks,
    format_threshold,
    format_title,
)
from imgcompress.report.thresholds import RGB_LABELS, get_cumulative_fractions, group_thresholds, list_matrix_labels

_WIDTH_INCHES = 10
_HEIGHT_INCHES = 4.2
_CHANNEL_COLORS = {"red": "#c8372d", "green": "#2e8b46", "blue": "#2563b0"}
_POOLED_LABEL = "all channels"
_DEFAULT_CURVE_COLOR = "#1f3b57"
_THRESHOLD_LINE_COLOR = "#8a8f98"
_MAX_LEGEND_ENTRY_COUNT = 8
_MARKER_COUNT = 10  # The number of leading ranks with a marker, unless there are more curves than channels.
_MIN_PLOTTED_FRACTION = 1e-12
_MIN_AXIS_FRACTION = 1e-7


class _LabeledCurve(NamedTuple):
    label: str
    curve: Curve
    color: str | None  # None selects the next color of Matplotlib's cycle.


def plot_spectra(spectra: Mapping[str, Spectrum]) -> ReportFigure:
    """Plot the singular values (svd) or the variance fractions (pca), and the cumulative fraction.

    Parameters
    ----------
    spectra : mapping of str to Spectrum
        At least one spectrum, by input name. All spectra have the same method, layout and thresholds.

    Returns
    -------
    ReportFigure
        One curve per input. A single RGB image also has one curve per channel.
    """
    first_name, first_spectrum = next(iter(spectra.items()))
    name = first_name if len(spectra) == 1 else format_count(len(spectra), "image")
    title = format_title(name, f"{first_spectrum.method.upper()} on {first_spectrum.layout}")
    labeled_curves = _select_curves(spectra)
    max_rank = max(len(curve.share) for _, curve, _ in labeled_curves)
    line_style = _select_line_style(len(labeled_curves))
    kind = next(iter(group_thresholds(first_spectrum)))
    plots_singular_values = first_spectrum.method == "svd"

    with create_figure(_WIDTH_INCHES, _HEIGHT_INCHES) as figure:
        scree_axes, cumulative_axes = figure.subplots(1, 2)
        figure.suptitle(title, fontweight="bold")
        legend_lines = []
        for label, curve, color in labeled_curves:
            ranks = np.arange(1, len(curve.share) + 1)
            scree_values = curve.singular_value if plots_singular_values else curve.share
            visible_values = np.where(curve.energy_share > _MIN_PLOTTED_FRACTION, scree_values, np.nan)
            # The pooled singular values are the maxima over the channels, which would hide one of their curves.
            if not (plots_singular_values and label == _POOLED_LABEL):
                scree_axes.plot(ranks, visible_values, color=color, **line_style)
            fractions = get_cumulative_fractions(curve, kind)
            (cumulative_line,) = cumulative_axes.plot(ranks, fractions, color=color, **line_style)
            legend_lines.append(cumulative_line)
        if plots_singular_values:
            _configure_singular_value_axes(scree_axes, list(spectra.values()), labeled_curves)
        else:
            _configure_scree_axes(scree_axes)
        _draw_thresholds(cumulative_axes, list(spectra.values()), kind)
        _configure_cumulative_axes(cumulative_axes, kind)
        _configure_rank_axis(scree_axes, "Component", max_rank)
        _configure_rank_axis(cumulative_axes, "Rank", max_rank)
        scree_axes.grid(alpha=0.25)
        if 1 < len(labeled_curves) <= _MAX_LEGEND_ENTRY_COUNT:
            labels = [label for label, _, _ in labeled_curves]
            scree_axes.legend(legend_lines, labels, frameon=False, loc="lower left")
        return figure


def _select_curves(spectra: Mapping[str, Spectrum]) -> list[_LabeledCurve]:
    if len(spectra) > 1:
        color = None if len(spectra) <= _MAX_LEGEND_ENTRY_COUNT else _DEFAULT_CURVE_COLOR
        return [
            _LabeledCurve(escape_control_characters(name), spectrum.pooled, color) for name, spectrum in spectra.items()
        ]
    (spectrum,) = spectra.values()
    if tuple(list_matrix_labels(spectrum)) == RGB_LABELS:
        channel_curves = zip(RGB_LABELS, spectrum.curves, strict=True)
        labeled_curves = [_LabeledCurve(channel, curve, _CHANNEL_COLORS[channel]) for channel, curve in channel_curves]
        return [*labeled_curves, _LabeledCurve(_POOLED_LABEL, spectrum.pooled, "black")]
    return [_LabeledCurve("", spectrum.pooled, _DEFAULT_CURVE_COLOR)]


def _select_line_style(curve_count: int) -> dict[str, Any]:
    marker_count = _MARKER_COUNT if curve_count <= len(RGB_LABELS) + 1 else 1
    line_width = 1.6 if curve_count <= _MAX_LEGEND_ENTRY_COUNT else 0.6
    return {
        "linewidth": line_width,
        "marker": "o",
        "markersize": 3,
        "markevery": slice(marker_count),
    }


def _configure_singular_value_axes(
    axes: Axes, spectra: Sequence[Spectrum], labeled_curves: Sequence[_LabeledCurve]
) -> None:
    is_pooled = sum(len(spectrum.curves) for spectrum in spectra) > len(labeled_curves)
    axes.set(title="Scree: singular values", ylabel="Largest σ of the matrices" if is_pooled else "σ")
    if any(curve.singular_value[0] > 0 for _, curve, _ in labeled_curves):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))


def _configure_scree_axes(axes: Axes) -> None:
    axes.set(title="Scree: variance per component", ylabel="Explained", yscale="log")
    axes.yaxis.set_major_formatter(FuncFormatter(_format_fraction_tick))
    axes.yaxis.set_minor_formatter(NullFormatter())
    automatic_lower_limit, _ = axes.get_ylim()
    axes.set_ylim(bottom=max(automatic_lower_limit, _MIN_AXIS_FRACTION), top=1.2)


def _format_fraction_tick(fraction: float, _tick_index: int) -> str:
    """Return `fraction` as a percentage without an exponent or trailing zeros."""
    return f"{100 * fraction:.10f}".rstrip("0").rstrip(".") + "%"


def _configure_cumulative_axes(axes: Axes, kind: TargetKind) -> None:
    # The first component of a photo has most of the energy, so an axis from 0 would flatten the curve.
    lower_limit = max(axes.get_ylim()[0], 0) if kind == TargetKind.ENERGY else 0
    upper_limit = 1 + 0.03 * (1 - lower_limit)
    axes.set(title=f"{kind.capitalize()} up to each rank", ylabel="Cumulative", ylim=(lower_limit, upper_limit))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))


def _configure_rank_axis(axes: Axes, label: str, max_rank: int) -> None:
    axes.set(xscale="log", xlabel=label, xlim=(0.9, max(2, max_rank) * 1.1))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda rank, _: f"{rank:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _draw_thresholds(axes: Axes, spectra: Sequence[Spectrum], kind: TargetKind) -> None:
    """Mark the pooled ranks for each threshold, and list them in a corner, because labels at 99% and 99.9% overlap."""
    captions = []
    for thresholds in zip(*(group_thresholds(spectrum)[kind] for spectrum in spectra), strict=True):
        fraction = thresholds[0].target.value
        ranks = [threshold.pooled_rank for threshold in thresholds]
        axes.axhline(fraction, color=_THRESHOLD_LINE_COLOR, linewidth=0.6, linestyle=":", zorder=0)
        axes.plot([min(ranks), max(ranks)], [fraction] * 2, color="black", marker="|", markersize=8, linewidth=1.2)
        captions.append(f"{format_threshold(fraction)} at rank {format_ranks(ranks)}")
    axes.text(
        0.98,
        0.04,
        "\n".join(captions),
        transform=axes.transAxes,
        ha="right",
        va="bottom",
        linespacing=1.5,
        backgroundcolor="white",
    )
