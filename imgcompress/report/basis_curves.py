"""The basis of a cube or a movie: for each component, a map next to its spectrum or its time course."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from imgcompress.backends.factors import Factors
from imgcompress.image.data import ImageData
from imgcompress.options.types import FactorizationOptions
from imgcompress.pipeline.results import EncodingResult
from imgcompress.report.component_labels import format_component_labels
from imgcompress.report.figures import FONT_SIZE, ReportFigure, create_figure
from imgcompress.report.panels import compute_aspect_ratio
from imgcompress.report.rendering import downsample_array

_MAX_COMPONENT_COUNT = 32
_MAX_COLOR_BAND_COUNT = 4  # A pixel with at most this many bands is a color, not a spectrum.
_SEQUENCE_AXIS_LABELS = {"T": "Frame", "Z": "Slice", "C": "Band"}
_MIN_SEQUENCE_LENGTH = 16
_MIN_SEQUENCE_AUTOCORRELATION = 0.85

_MAX_SINGLE_COLUMN_COUNT = 4
_MAX_DOUBLE_COLUMN_COUNT = 16
_MAP_INCHES = 1.5
_CURVE_INCHES = 3.6
_ROW_MARGIN_INCHES = 0.35
_TITLE_INCHES = 0.9
_MAX_MAP_PIXELS = 400
_MAP_PERCENTILE = 99.9  # A few extreme pixels must not determine the contrast.
_MAX_MARKER_COUNT = 24
_CURVE_COLOR = "#1f3b57"
_NODATA_COLOR = "#b8bcc2"


def has_component_curves(image: ImageData, factorization: FactorizationOptions, result: EncodingResult) -> bool:
    """Return whether one factor of `result` is a function of the band or of the frame, and the other is a map."""
    spec = image.specs[0]
    if factorization.layout == "pixels":
        return spec.channel_count > _MAX_COLOR_BAND_COUNT
    if factorization.layout != "images" or image.frame_names or spec.frame_count == 1:
        return False
    return bool(_get_sequence_axis_label(image)) or _has_smooth_coefficients(result.factors[0])


def _get_sequence_axis_label(image: ImageData) -> str | None:
    """Return the name of the frames if the input declares that they are ordered."""
    return _SEQUENCE_AXIS_LABELS.get(image.axes.letters[0]) if image.axes else None


def _has_smooth_coefficients(factors: Factors) -> bool:
    """Return whether any component varies smoothly, which distinguishes a movie from unrelated images."""
    if len(factors.codes) < _MIN_SEQUENCE_LENGTH or factors.rank > _MAX_COMPONENT_COUNT:
        return False
    coefficients = np.nan_to_num(factors.left.astype(np.float64))
    coefficients /= np.abs(coefficients).max() or 1
    deviations = coefficients - coefficients.mean(axis=0)
    lagged_covariances = (deviations[1:] * deviations[:-1]).sum(axis=0)
    variances = np.square(deviations).sum(axis=0)
    return bool((lagged_covariances > _MIN_SEQUENCE_AUTOCORRELATION * variances).any())


def plot_component_curves(
    title: str, image: ImageData, factorization: FactorizationOptions, result: EncodingResult
) -> ReportFigure:
    """Plot a map and a curve for each of the first `_MAX_COMPONENT_COUNT` components.

    For the layout "pixels", these are the scores of the first frame and the spectrum. For "images", they are the
    eigenimage, averaged over its channels, and the time course.
    """
    factors = result.factors[0]
    spec = image.specs[0]
    component_count = min(factors.rank, _MAX_COMPONENT_COUNT)
    labels, caption = format_component_labels([factors])
    if component_count < factors.rank:
        title += f", first {component_count} of {factors.rank:,} components"
    is_spectral = factorization.layout == "pixels"
    x_label = "Band" if is_spectral else _get_sequence_axis_label(image) or "Frame"

    column_count = 1 + (component_count > _MAX_SINGLE_COLUMN_COUNT) + (component_count > _MAX_DOUBLE_COLUMN_COUNT)
    row_count = math.ceil(component_count / column_count)
    map_inches = _MAP_INCHES / max(compute_aspect_ratio(image), 0.5)
    width_inches = max(column_count * (map_inches + _CURVE_INCHES), 2 * _CURVE_INCHES)
    with create_figure(width_inches, row_count * (_MAP_INCHES + _ROW_MARGIN_INCHES) + _TITLE_INCHES) as figure:
        figure.suptitle(title, fontweight="bold", wrap=True)
        figure.supxlabel(f"{caption} Red is high, and blue is negative.", fontsize=FONT_SIZE - 1)
        grid = figure.add_gridspec(row_count, 2 * column_count, width_ratios=[map_inches, _CURVE_INCHES] * column_count)
        for index in range(component_count):
            coefficients = factors.codes == index if factors.codes.ndim == 1 else factors.codes[:, index]
            if is_spectral:
                component_map = coefficients[: spec.height * spec.width].reshape(spec.height, spec.width)
                curve = factors.right[index]
            else:
                component_map = factors.right[index].reshape(spec.height, spec.width, -1).mean(axis=2)
                curve = coefficients
            _draw_map(figure.add_subplot(grid[2 * index]), component_map)
            curve_axes = figure.add_subplot(grid[2 * index + 1])
            _draw_curve(curve_axes, curve, f"Component {labels[index]}")
            if index + column_count >= component_count:
                curve_axes.set_xlabel(x_label)
        return figure


def _draw_map(axes: Axes, values: np.ndarray) -> None:
    downsample_factor = math.ceil(max(values.shape) / _MAX_MAP_PIXELS)
    values = downsample_array(values, downsample_factor).astype(np.float64)
    magnitudes = np.nan_to_num(np.abs(values))
    limit = float(np.percentile(magnitudes, _MAP_PERCENTILE)) or float(magnitudes.max()) or 1
    is_signed = bool((values < 0).any())
    colormap = colormaps["RdBu_r" if is_signed else "Reds"].with_extremes(bad=_NODATA_COLOR)
    axes.imshow(values, cmap=colormap, vmin=-limit if is_signed else None, vmax=limit)
    axes.set_axis_off()


def _draw_curve(axes: Axes, values: np.ndarray, title: str) -> None:
    marker = "o" if len(values) <= _MAX_MARKER_COUNT else ""
    axes.axhline(0, color=_NODATA_COLOR, linewidth=0.6)
    axes.plot(np.arange(1, len(values) + 1), values, color=_CURVE_COLOR, linewidth=1, marker=marker, markersize=3)
    axes.set_title(title, fontsize=FONT_SIZE, loc="left")
    axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True))
    axes.tick_params(labelsize=FONT_SIZE - 2)
