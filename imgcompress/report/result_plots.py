"""Plots of the reconstructions of one image, and of the basis of a factorization."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.options.types import FactorizationOptions
from imgcompress.pipeline.results import EncodingResult
from imgcompress.report.basis_curves import has_component_curves, plot_component_curves
from imgcompress.report.basis_sheet import plot_basis_sheet
from imgcompress.report.figures import ReportFigure, create_figure
from imgcompress.report.formatting import format_ranks, format_retained_fraction, format_title
from imgcompress.report.panels import (
    CAPTION_INCHES,
    PANEL_INCHES,
    compute_aspect_ratio,
    compute_grid_shape,
    draw_first_frame,
    draw_levels,
    format_caption_psnr,
)
from imgcompress.report.rendering import arrange_tiles, render_frame
from imgcompress.utils.units import format_bytes

_TITLE_INCHES = 0.4

# The plot of a collection has one row of images per result.
_MAX_ROW_IMAGE_COUNT = 10
_MAX_ROW_PIXELS = 2000
_MAX_ROW_INCHES = 10
_ROW_CAPTION_INCHES = 0.35
_TILE_PIXELS_PER_GAP_PIXEL = 40


class _Panel(NamedTuple):
    image: ImageData
    heading: str
    metrics_text: str


def plot_results(name: str, image: ImageData, results: Sequence[EncodingResult]) -> ReportFigure:
    """Plot an image and its reconstructions.

    Parameters
    ----------
    name : str
        Name of the input, or an empty string for an array.
    image : ImageData
        The original image.
    results : sequence of EncodingResult
        At least one result. All results have the same method and layout.

    Returns
    -------
    ReportFigure
        A grid of first frames, or for a collection one row of images per result.
    """
    metrics = results[0].metrics
    original_bytes = metrics.input_bytes or metrics.raw_bytes
    original_panel = _Panel(image, "Original", format_bytes(original_bytes))
    panels = [original_panel, *map(_build_result_panel, results)]
    subject = f"{metrics.method.upper()} on {metrics.layout}" if metrics.layout else metrics.method
    title = format_title(name, subject)
    is_collection = metrics.frames > 1 and (metrics.layout == "images" or bool(image.frame_names))
    if is_collection:
        return _plot_collection_rows(title, image, panels, metrics.frames)
    return _plot_panel_grid(title, image, panels)


def _build_result_panel(result: EncodingResult) -> _Panel:
    metrics = result.metrics
    if metrics.layout:
        heading = f"Rank {format_ranks(metrics.ranks)}: {format_retained_fraction(metrics.explained, metrics.energy)}"
    else:
        heading = metrics.codec
    return _Panel(result.image, heading, f"{format_bytes(metrics.lrk_bytes)}, {format_caption_psnr(metrics.psnr)}")


def _plot_panel_grid(title: str, original_image: ImageData, panels: Sequence[_Panel]) -> ReportFigure:
    row_count, column_count = compute_grid_shape(len(panels))
    row_inches = PANEL_INCHES * compute_aspect_ratio(original_image) + CAPTION_INCHES
    with create_figure(column_count * PANEL_INCHES, row_count * row_inches + _TITLE_INCHES) as figure:
        figure.suptitle(title, fontweight="bold")
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(row_count, column_count, index + 1)
            draw_first_frame(axes, original_image, panel.image, f"{panel.heading}\n{panel.metrics_text}")
        return figure


def _plot_collection_rows(
    title: str, original_image: ImageData, panels: Sequence[_Panel], image_count: int
) -> ReportFigure:
    """Plot evenly spaced images of a collection or of its preview, with each reconstruction below its original."""
    spec = original_image.specs[0]
    aspect_ratio = compute_aspect_ratio(original_image)
    column_count = min(
        spec.frame_count,
        _MAX_ROW_IMAGE_COUNT,
        max(2, _MAX_ROW_PIXELS // spec.width),
        round(_MAX_ROW_IMAGE_COUNT * aspect_ratio),
    )
    frame_indices = np.linspace(0, spec.frame_count - 1, column_count).round().astype(int)
    downsample_factor = math.ceil(max(spec.height, spec.width) * column_count / _MAX_ROW_PIXELS)
    width_inches = min(PANEL_INCHES * column_count, _MAX_ROW_INCHES)
    row_inches = width_inches / column_count * aspect_ratio + _ROW_CAPTION_INCHES
    with create_figure(width_inches, len(panels) * row_inches + _TITLE_INCHES) as figure:
        figure.suptitle(f"{title}; {column_count} of {image_count:,} images", fontweight="bold")
        for axes, panel in zip(figure.subplots(len(panels)), panels, strict=True):
            tiles = [
                render_frame(original_image, panel.image, frame_index=frame_index, downsample_factor=downsample_factor)
                for frame_index in frame_indices
            ]
            gap_width = 1 + tiles[0].shape[1] // _TILE_PIXELS_PER_GAP_PIXEL
            row_levels = arrange_tiles(tiles, column_count, gap_width)
            draw_levels(axes, row_levels, f"{panel.heading}, {panel.metrics_text}")
        return figure


def plot_basis(
    name: str, image: ImageData, factorization: FactorizationOptions, result: EncodingResult
) -> ReportFigure:
    """Plot the components of a factorization.

    Parameters
    ----------
    name : str
        Name of the input, or an empty string for an array.
    image : ImageData
        The original image.
    factorization : FactorizationOptions
        The options with which `result` was encoded.
    result : EncodingResult
        A result that has retained its factors.

    Returns
    -------
    ReportFigure
        One labeled tile per component, or for spectra and time courses one map with its curve.
    """
    title = format_title(name, f"The basis of {result.metrics.method.upper()} on {result.metrics.layout}")
    if has_component_curves(image, factorization, result):
        return plot_component_curves(title, image, factorization, result)
    return plot_basis_sheet(title, image, factorization, result)
