"""Plots of method comparisons, at equal file size or at equal rank."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle

from imgcompress.image.data import ImageData
from imgcompress.options.methods import METHODS
from imgcompress.options.types import EncodeOptions, FactorizationOptions
from imgcompress.pipeline.results import CompressionMetrics, EncodingResult
from imgcompress.pipeline.targets import compute_size_limit
from imgcompress.report.analysis_tables import format_rank_comparison_subject, format_setting
from imgcompress.report.basis_sheet import MAX_TILE_COUNT, render_basis_sheet
from imgcompress.report.figures import FONT_SIZE, ReportFigure, create_figure
from imgcompress.report.formatting import (
    format_percent,
    format_ssim,
    format_ssimulacra2,
    format_title,
    format_value_count,
)
from imgcompress.report.panels import (
    CAPTION_INCHES,
    PANEL_INCHES,
    compute_aspect_ratio,
    compute_grid_shape,
    draw_first_frame,
    draw_levels,
    format_caption_psnr,
)
from imgcompress.report.rendering import convert_to_levels, render_frame
from imgcompress.utils.units import format_bytes

if TYPE_CHECKING:
    from imgcompress.analysis.comparison import ComparisonEntry

# The reconstructions of one image.
_PANEL_SCALE = 0.8
_PANEL_GAP_INCHES = 0.25
_SIZE_PLOT_MARGIN_INCHES = 0.7
_CROP_SIZE_DIVISOR = 6
_MIN_CROP_SIZE = 24
_MAX_CROP_SIZE = 160
_CROP_OUTLINE_COLOR = "#f5b301"

# The bases of a collection.
_EQUATION_WIDTH_INCHES = 11
_EQUATION_HEIGHT_INCHES = 3.4
_EQUATION_PLOT_MARGIN_INCHES = 0.6
_EQUATION_WIDTH_RATIOS = (3, 0.2, 1.5, 0.2, 0.9, 0.2, 1.3, 1.3)  # One per field of `_EquationAxes`.
_OPERATOR_FONT_SIZE = 20


class _EquationAxes(NamedTuple):
    """The axes of one row, from left to right."""

    basis: Axes
    times_sign: Axes
    coefficients: Axes
    plus_sign: Axes
    mean: Axes
    equals_sign: Axes
    reconstruction: Axes
    original: Axes


def plot_comparison(
    name: str, image: ImageData, options: EncodeOptions, entries: Sequence["ComparisonEntry"]
) -> ReportFigure:
    """Plot a comparison of methods.

    Parameters
    ----------
    name : str
        Name of the input, or an empty string for an array.
    image : ImageData
        The original image.
    options : EncodeOptions
        Options of the comparison. With factorization options, the entries have equal rank instead of equal size.
    entries : sequence of ComparisonEntry
        One entry per method.

    Returns
    -------
    ReportFigure
        Each reconstruction with a magnified crop. For a collection, the diagram of Lee and Seung,
        basis × coefficients = image, for its first image.
    """
    if options.factorization is None:
        title = format_title(name, f"each method within {format_bytes(compute_size_limit(image, options.target))}")
        return _plot_reconstructions(title, image, entries, _format_size_caption)
    if options.factorization.layout == "images":
        return _plot_basis_comparison(name, image, options.factorization, entries)
    title = format_title(name, format_rank_comparison_subject(options))
    return _plot_reconstructions(title, image, entries, _format_rank_caption)


def _draw_failed_methods(figure: ReportFigure, entries: Sequence["ComparisonEntry"]) -> None:
    failed_methods = [entry.method for entry in entries if entry.problem]
    if failed_methods:
        figure.supxlabel(f"No result: {', '.join(failed_methods)}", fontsize=FONT_SIZE)


def _plot_reconstructions(
    title: str,
    original_image: ImageData,
    entries: Sequence["ComparisonEntry"],
    format_caption: Callable[["ComparisonEntry", CompressionMetrics], str],
) -> ReportFigure:
    panels = [("Original\n", original_image)]
    for entry in entries:
        if entry.result:
            caption = format_caption(entry, entry.result.metrics)
            panels.append((caption, entry.result.image))

    row_count, column_count = compute_grid_shape(len(panels))
    aspect_ratio = compute_aspect_ratio(original_image)
    crop_region = _find_most_detailed_region(original_image)
    image_height_inches = PANEL_INCHES * min(aspect_ratio, 1) * _PANEL_SCALE
    panel_width_inches = image_height_inches / aspect_ratio + image_height_inches + _PANEL_GAP_INCHES
    width_inches = column_count * panel_width_inches
    height_inches = row_count * (image_height_inches + CAPTION_INCHES) + _SIZE_PLOT_MARGIN_INCHES
    with create_figure(width_inches, height_inches) as figure:
        figure.suptitle(title, fontweight="bold")
        _draw_failed_methods(figure, entries)
        subfigures = figure.subfigures(row_count, column_count, squeeze=False)
        for subfigure, (caption, image) in zip(subfigures.flat, panels, strict=False):
            subfigure.suptitle(caption, fontsize=FONT_SIZE)
            _draw_frame_with_crop(subfigure, original_image, image, crop_region)
        return figure


def _format_rank_caption(entry: "ComparisonEntry", metrics: CompressionMetrics) -> str:
    heading = (
        f"{entry.method.upper()}: {format_percent(metrics.explained, 1)} explained, {format_caption_psnr(metrics.psnr)}"
    )
    value_count = format_value_count(metrics.values_stored, metrics.values_original)
    return f"{heading}\n{value_count} values, {format_bytes(metrics.lrk_bytes)}"


def _format_size_caption(entry: "ComparisonEntry", metrics: CompressionMetrics) -> str:
    heading = f"{entry.method}, {format_setting(entry)}, {format_bytes(metrics.lrk_bytes)}"
    score = format_ssimulacra2(entry.ssimulacra2)
    return f"{heading}\nscore {score}, {format_caption_psnr(metrics.psnr)}, SSIM {format_ssim(metrics.ssim)}"


def _draw_frame_with_crop(
    subfigure: SubFigure, original_image: ImageData, image: ImageData, crop_region: tuple[slice, slice]
) -> None:
    frame_axes, crop_axes = subfigure.subplots(1, 2, width_ratios=(1 / compute_aspect_ratio(original_image), 1))
    draw_first_frame(frame_axes, original_image, image)
    row_slice, column_slice = crop_region
    crop_size = row_slice.stop - row_slice.start
    outline = Rectangle(
        (column_slice.start, row_slice.start), crop_size, crop_size, fill=False, edgecolor=_CROP_OUTLINE_COLOR
    )
    frame_axes.add_patch(outline)
    crop_axes.imshow(render_frame(original_image, image, region=crop_region), interpolation="nearest")
    crop_axes.set_axis_off()


def _find_most_detailed_region(image: ImageData) -> tuple[slice, slice]:
    """Return the rows and columns of the square with the highest total variation, where methods differ most."""
    stack = image.preprocessed_stacks[0]
    spec = stack.spec
    min_length = min(spec.height, spec.width)
    crop_size = min(max(min_length // _CROP_SIZE_DIVISOR, _MIN_CROP_SIZE), _MAX_CROP_SIZE, min_length)
    plane = stack.values[0, :, :, spec.channel_count // 2]

    def compute_total_variation(region: tuple[slice, slice]) -> float:
        values = plane[region] / np.float64(spec.peak)
        vertical_variation = np.abs(np.diff(values, axis=0)).sum()
        horizontal_variation = np.abs(np.diff(values, axis=1)).sum()
        return float(vertical_variation + horizontal_variation)

    def split_axis(length: int) -> list[slice]:
        return [slice(start, start + crop_size) for start in range(0, length - crop_size + 1, crop_size)]

    candidate_regions = product(split_axis(spec.height), split_axis(spec.width))
    return max(candidate_regions, key=compute_total_variation)


def _plot_basis_comparison(
    name: str, original_image: ImageData, factorization: FactorizationOptions, entries: Sequence["ComparisonEntry"]
) -> ReportFigure:
    results = [entry.result for entry in entries if entry.result]
    height_inches = _EQUATION_HEIGHT_INCHES * len(results) + _EQUATION_PLOT_MARGIN_INCHES
    column_count = len(_EQUATION_WIDTH_RATIOS)
    with create_figure(_EQUATION_WIDTH_INCHES, height_inches) as figure:
        figure.suptitle(format_title(name, "basis × coefficients = image"), fontweight="bold")
        _draw_failed_methods(figure, entries)
        grid = figure.add_gridspec(max(len(results), 1), column_count, width_ratios=_EQUATION_WIDTH_RATIOS)
        for row_index, result in enumerate(results):
            subplots = [figure.add_subplot(grid[row_index, column_index]) for column_index in range(column_count)]
            row_axes = _EquationAxes(*subplots)
            method = METHODS[result.metrics.method]
            _draw_equation(row_axes, original_image, factorization._replace(method=method), result)
        return figure


def _draw_equation(
    row_axes: _EquationAxes, original_image: ImageData, factorization: FactorizationOptions, result: EncodingResult
) -> None:
    for axes in row_axes:
        axes.set_axis_off()
    factors = result.factors[0]
    explained_text = format_percent(result.metrics.explained, 1)
    heading = f"{result.metrics.method.upper()}, rank {factors.rank}: {explained_text} explained"
    basis_sheet = render_basis_sheet(original_image, factorization, result)
    draw_levels(row_axes.basis, basis_sheet, heading)

    _draw_operator(row_axes.times_sign, "×")
    # Selecting the row first avoids expanding the labels of all images to one-hot vectors.
    first_image_factors = replace(factors, codes=factors.codes[:1])
    _draw_coefficients(row_axes.coefficients, np.nan_to_num(first_image_factors.left[0, :MAX_TILE_COUNT]))

    if factors.mean is not None:
        spec = original_image.specs[0]
        mean_image = factors.mean.reshape(spec.shape[1:]) + np.float64(result.shifts[0])
        _draw_operator(row_axes.plus_sign, "+")
        draw_levels(row_axes.mean, convert_to_levels(mean_image, spec), "Mean")

    _draw_operator(row_axes.equals_sign, "=")
    draw_first_frame(row_axes.reconstruction, original_image, result.image, "Reconstruction")
    draw_first_frame(row_axes.original, original_image, original_image, "Original")


def _draw_operator(axes: Axes, symbol: str) -> None:
    axes.text(0.5, 0.5, symbol, ha="center", va="center", fontsize=_OPERATOR_FONT_SIZE)


def _draw_coefficients(axes: Axes, coefficients: np.ndarray) -> None:
    """Draw each coefficient at the grid position that its component has in the basis sheet."""
    column_count = math.ceil(math.sqrt(len(coefficients)))
    max_magnitude = float(np.abs(coefficients).max()) or 1
    padding = [np.nan] * (-len(coefficients) % column_count)
    grid = np.append(coefficients, padding).reshape(-1, column_count)
    axes.pcolormesh(grid[::-1], cmap="RdGy", vmin=-max_magnitude, vmax=max_magnitude, edgecolors="#bbb", linewidth=0.3)
    axes.set_aspect("equal")
    title = "Coefficients\n(red is negative)" if coefficients.min() < 0 else "Coefficients"
    axes.set_title(title, fontsize=FONT_SIZE)
