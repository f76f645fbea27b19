"""An image with one tile per component of a factorization, such as eigenfaces, patch bases or a palette."""

import math
from collections.abc import Sequence

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.layout import Layout
from imgcompress.image.data import ImageData
from imgcompress.options.types import FactorizationOptions
from imgcompress.pipeline.results import EncodingResult
from imgcompress.report.component_labels import format_component_labels
from imgcompress.report.figures import FILE_DPI, ReportFigure, create_figure
from imgcompress.report.panels import draw_levels
from imgcompress.report.rendering import (
    MAX_LEVEL,
    arrange_tiles,
    convert_to_levels,
    downsample_array,
    rescale_to_uint8,
    select_display_bands,
)

MAX_TILE_COUNT = 1024

# Sizes are in pixels.
_TARGET_SHEET_SIZE = 900
_GAP_WIDTH = 3
_MIN_LABEL_WIDTH = 72
_MAX_LABEL_FONT_SIZE = 20
_TITLE_HEIGHT = 80
_TITLE_FONT_SIZE = 20

_LABEL_WIDTH_EM = 6.5
_LABEL_HEIGHT_EM = 1.6
_CHARACTER_WIDTH_EM = 0.62
_POINTS_PER_PIXEL = 72 / FILE_DPI


def plot_basis_sheet(
    title: str, image: ImageData, factorization: FactorizationOptions, result: EncodingResult
) -> ReportFigure:
    """Plot the components of the first matrix as tiles, each with its number and its fraction of the variance.

    Parameters
    ----------
    title : str
        Title of the figure.
    image : ImageData
        The original image.
    factorization : FactorizationOptions
        The options with which `result` was encoded.
    result : EncodingResult
        A result that has retained its factors.

    Returns
    -------
    ReportFigure
        At most `MAX_TILE_COUNT` components. The mean image of a collection has a row of its own. At `FILE_DPI`, the
        tiles are not resampled.
    """
    tiles, column_count = _render_tiles(image, factorization, result, include_mean=True)
    labels, caption = format_component_labels(
        result.factors if factorization.layout == "planes" else result.factors[:1]
    )
    component_count = min(result.factors[0].rank, MAX_TILE_COUNT)
    labels = labels[:component_count]
    if len(tiles) > component_count:
        labels = ["Mean", *[""] * (column_count - 1), *labels]

    tile_height, tile_width, _ = tiles[0].shape
    cell_width = max(tile_width, _MIN_LABEL_WIDTH)
    font_size = min(cell_width / _LABEL_WIDTH_EM, _MAX_LABEL_FONT_SIZE)
    label_height = math.ceil(_LABEL_HEIGHT_EM * font_size)
    padding = ((0, label_height), (0, cell_width - tile_width), (0, 0))
    cells = [np.pad(tile, padding, constant_values=MAX_LEVEL) for tile in tiles]
    sheet = arrange_tiles(cells, column_count, _GAP_WIDTH)
    positions = [
        (
            _GAP_WIDTH + index % column_count * (cell_width + _GAP_WIDTH),
            (index // column_count + 1) * (tile_height + label_height + _GAP_WIDTH) - label_height / 2,
        )
        for index in range(len(labels))
    ]
    return _plot_labeled_sheet(title, caption, sheet, list(zip(labels, positions, strict=True)), font_size)


def _plot_labeled_sheet(
    title: str, caption: str, sheet: np.ndarray, labels: Sequence[tuple[str, tuple[float, float]]], font_size: float
) -> ReportFigure:
    """Plot `sheet` below a title and a caption. `font_size` and the (x, y) positions of `labels` are in pixels."""
    sheet_height, sheet_width, _ = sheet.shape
    width = max(sheet_width, _TARGET_SHEET_SIZE)
    height = sheet_height + _TITLE_HEIGHT
    title_font_size = min(_TITLE_FONT_SIZE, width / (_CHARACTER_WIDTH_EM * len(title))) * _POINTS_PER_PIXEL
    # The additional fraction of a pixel prevents the size from being rounded down.
    with create_figure((width + 1e-6) / FILE_DPI, (height + 1e-6) / FILE_DPI) as figure:
        figure.set_layout_engine("none")
        figure.suptitle(title, y=1 - _TITLE_HEIGHT / 8 / height, fontweight="bold", fontsize=title_font_size)
        caption_y = 1 - _TITLE_HEIGHT * 3 / 4 / height
        figure.text(0.5, caption_y, caption, ha="center", fontsize=0.85 * _TITLE_FONT_SIZE * _POINTS_PER_PIXEL)
        left_margin = (width - sheet_width) // 2
        axes = figure.add_axes((left_margin / width, 0, sheet_width / width, sheet_height / height))
        draw_levels(axes, sheet)
        for label, (x, y) in labels:
            axes.text(x, y, label, va="center", fontsize=font_size * _POINTS_PER_PIXEL)
        return figure


def render_basis_sheet(image: ImageData, factorization: FactorizationOptions, result: EncodingResult) -> np.ndarray:
    """Return the tiles of `plot_basis_sheet` without the labels and the mean, as one 8-bit gray or RGB array."""
    tiles, column_count = _render_tiles(image, factorization, result, include_mean=False)
    return arrange_tiles(tiles, column_count, _GAP_WIDTH)


def _render_tiles(
    image: ImageData, factorization: FactorizationOptions, result: EncodingResult, *, include_mean: bool
) -> tuple[list[np.ndarray], int]:
    """Return the magnified tiles in row-major order, and the number of columns of the sheet."""
    tile_count = min(result.factors[0].rank, MAX_TILE_COUNT)
    column_count = math.ceil(math.sqrt(tile_count))
    tile_size = max(_TARGET_SHEET_SIZE // column_count, _MIN_LABEL_WIDTH)
    if factorization.layout == "planes":
        channel_count = image.specs[0].channel_count
        tiles = [_render_rank_one_image(result, channel_count, index, tile_size) for index in range(tile_count)]
    else:
        tiles = _render_cell_tiles(image, factorization, result, tile_count, tile_size, include_mean)
    max_tile_length = max(tiles[0].shape[:2])
    zoom_factor = max(1, tile_size // max_tile_length)
    return [tile.repeat(zoom_factor, axis=0).repeat(zoom_factor, axis=1) for tile in tiles], column_count


def _render_cell_tiles(
    image: ImageData,
    factorization: FactorizationOptions,
    result: EncodingResult,
    tile_count: int,
    tile_size: int,
    include_mean: bool,
) -> list[np.ndarray]:
    """Return the tiles for a layout in which each row of the right factor is a pixel, a patch or an image."""
    spec = image.specs[0]
    factors = result.factors[0]
    components = np.nan_to_num(factors.right[:tile_count])
    cell_height, cell_width, _ = Layout(factorization.layout, factorization.patch_size).get_cell_shape(spec.shape)
    # `band_count` differs from the channel count of the image if the bands were factorized separately.
    band_count = components.shape[1] // (cell_height * cell_width)
    cell_shape = (cell_height, cell_width, band_count)
    downsample_factor = math.ceil(max(cell_height, cell_width) / (2 * tile_size))

    def render_samples(vector: np.ndarray) -> np.ndarray:
        samples = vector.reshape(cell_shape) + np.float64(result.shifts[0])
        return convert_to_levels(samples, spec, downsample_factor)

    def render_normalized_component(vector: np.ndarray) -> np.ndarray:
        bands = vector.reshape(cell_shape)[..., select_display_bands(band_count)]
        return _normalize_contrast(downsample_array(bands, downsample_factor))

    if factorization.method.has_label_factor:
        return [render_samples(component) for component in components]
    tiles = [render_normalized_component(component) for component in components]
    if include_mean and factorization.layout == "images" and factors.mean is not None:
        blank_tile_count = math.ceil(math.sqrt(tile_count)) - 1
        blank_tiles = [np.full_like(tiles[0], MAX_LEVEL)] * blank_tile_count
        return [render_samples(factors.mean), *blank_tiles, *tiles]
    return tiles


def _normalize_contrast(values: np.ndarray) -> np.ndarray:
    """Rescale `values` to 8 bits. Zero becomes mid-gray if any value is negative, and black otherwise."""
    max_magnitude = float(np.abs(values).max()) or 1
    lower_bound = -max_magnitude if values.min() < 0 else 0
    return rescale_to_uint8(values, lower_bound, max_magnitude)


def _render_rank_one_image(
    result: EncodingResult, channel_count: int, component_index: int, tile_size: int
) -> np.ndarray:
    """Return one component of the layout "planes" as a tile with a rank-1 plane for each display band."""
    band_indices = select_display_bands(channel_count)
    planes = [
        _compute_rank_one_plane(result.factors[band_index], component_index, tile_size) for band_index in band_indices
    ]
    return _normalize_contrast(np.dstack(planes))


def _compute_rank_one_plane(factors: Factors, component_index: int, tile_size: int) -> np.ndarray:
    """Return the downsampled outer product of one component, or zeros if `factors` has fewer components."""
    max_plane_length = max(len(factors.codes), factors.right.shape[1])
    downsample_factor = math.ceil(max_plane_length / tile_size)
    index = min(component_index, factors.rank - 1)
    has_labels = factors.codes.ndim == 1
    left_vector = factors.codes == index if has_labels else factors.codes[:, index]
    left_vector = downsample_array(left_vector, downsample_factor)
    right_vector = downsample_array(factors.right[index], downsample_factor)
    plane = np.nan_to_num(np.outer(left_vector, right_vector))
    return plane if component_index < factors.rank else np.zeros_like(plane)
