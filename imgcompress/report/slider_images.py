"""The image data of the slider page: the original and the factors of the displayed region, encoded for page.js."""

import base64
import math
import zlib
from typing import NamedTuple

import numpy as np

from imgcompress.analysis.spectrum import compute_leading_factors
from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.layout import Layout
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.stack import StackSpec
from imgcompress.io.color import convert_rgb_to_srgb
from imgcompress.lrk.binary import encode_zigzag
from imgcompress.options.types import FactorizationOptions
from imgcompress.report.rendering import (
    MAX_LEVEL,
    compute_opacity,
    convert_to_levels,
    downsample_array,
    select_display_bands,
)

_MAX_VIEW_SIZE = 768
_MAX_FACTOR_VALUES = 1_200_000  # About 1 MB in the page.
_REQUIRED_RANK_BUDGET_FACTOR = 6  # The limit grows by up to this factor to include the required rank.
_QUANTIZATION_RMSE = 0.35  # The error, in 8-bit levels, that quantizing the factors adds at the highest rank.
_MAX_QUANTIZED_MAGNITUDE = 16000  # The zigzag code of a difference of two values must fit in 16 bits.
_RMS_EPSILON = 1e-12
_COLOR_TABLE_STEP = 5  # The distance between grid points of the color table, in 8-bit levels.


class _View(NamedTuple):
    """The displayed region of the first frame."""

    row_slice: slice
    column_slice: slice
    downsample_factor: int
    is_cropped: bool


def build_image_model(
    image: ImageData, factorization: FactorizationOptions, max_rank: int, required_rank: int
) -> tuple[dict[str, object], str]:
    """Return the image data for page.js, and a note on how the displayed images differ from the complete image.

    The data contains the factors up to `max_rank`, or up to the highest rank that fits in `_MAX_FACTOR_VALUES`.
    That limit is raised for `required_rank`.
    """
    stack = image.preprocessed_stacks[0]
    spec = stack.spec
    layout = Layout(factorization.layout, factorization.patch_size)
    view = _select_view(layout, spec)
    original_levels = convert_to_levels(
        stack.values[0, view.row_slice, view.column_slice], spec, view.downsample_factor
    )
    height, width, band_count = original_levels.shape

    # The page divides the view into a grid of cells. Each cell is one row of a matrix.
    cell_shape = layout.get_cell_shape(spec.shape)
    cell_height = min(cell_shape.height, height)
    cell_width = min(cell_shape.width, width)
    cell_count = math.ceil(height / cell_height) * math.ceil(width / cell_width)
    if layout.name == "planes":
        matrix_indices = select_display_bands(spec.channel_count)
        values_per_component = band_count * (cell_count + width)
    else:
        matrix_indices = [0]
        values_per_component = cell_count + band_count * cell_height * cell_width
    rank_limit = max(1, _MAX_FACTOR_VALUES // values_per_component)
    rank_limit = min(max(rank_limit, required_rank), _REQUIRED_RANK_BUDGET_FACTOR * rank_limit)
    max_image_rank = min(max_rank, rank_limit)
    matrix_factors = compute_leading_factors(image, factorization, matrix_indices, max_image_rank)

    color_table = _encode_color_table(image.metadata) if band_count == 3 else None
    model: dict[str, object] = {
        "height": height,
        "width": width,
        "bandCount": band_count,
        "cellShape": (cell_height, cell_width),
        "maxImageRank": max_image_rank,
        "original": _encode_integers(original_levels.transpose(2, 0, 1)),
        "alpha": _encode_alpha(image.stacks[0].alpha, stack.outlier_mask, view),
        "colorTable": color_table,
        "matrices": [_encode_factors(factors, layout, view, spec) for factors in matrix_factors],
    }
    note = _format_view_note(view, spec)
    if stack.outlier_mask is not None:
        note += " Pixels with NaN, no-data or an outlier are transparent, and excluded from the metrics."
    return model, note


def _select_view(layout: Layout, spec: StackSpec) -> _View:
    """Return a view that downsamples a large image if the layout permits it, and crops it otherwise."""
    cell_height, cell_width, _ = layout.get_cell_shape(spec.shape)
    downsample_factor = math.ceil(max(spec.height, spec.width) / _MAX_VIEW_SIZE)
    has_multi_pixel_patches = layout.name == "patches" and cell_height * cell_width > 1
    if downsample_factor > 1 and has_multi_pixel_patches:
        row_slice = _compute_center_crop(spec.height, cell_height)
        column_slice = _compute_center_crop(spec.width, cell_width)
        return _View(row_slice, column_slice, downsample_factor=1, is_cropped=True)
    return _View(slice(None), slice(None), downsample_factor, is_cropped=False)


def _compute_center_crop(length: int, cell_length: int) -> slice:
    """Return a centered range of at most `_MAX_VIEW_SIZE` pixels that starts at a cell boundary."""
    margin = max(0, length - _MAX_VIEW_SIZE) // 2
    start = margin // cell_length * cell_length
    return slice(start, start + _MAX_VIEW_SIZE)


def _format_view_note(view: _View, spec: StackSpec) -> str:
    reductions = []
    if spec.frame_count > 1:
        reductions.append("the first frame")
    band_numbers = [str(index + 1) for index in select_display_bands(spec.channel_count)]
    if len(band_numbers) < spec.channel_count:
        bands = f"{', '.join(band_numbers)} of {spec.channel_count}"
        reductions.append(f"band {bands}" if len(band_numbers) == 1 else f"bands {bands} as red, green and blue")
    if view.is_cropped:
        reductions.append("a crop")
    if view.downsample_factor > 1:
        reductions.append(f"the mean of each {view.downsample_factor}×{view.downsample_factor} pixels")
    if not reductions:
        return ""
    return f"The images show {', '.join(reductions)}; the metrics apply to the complete input."


def _encode_alpha(alpha: np.ndarray | None, outlier_mask: np.ndarray | None, view: _View) -> str | None:
    """Return the opacity of the view. Masked pixels are transparent, because their values are inpainted."""
    if alpha is None and outlier_mask is None:
        return None
    region = (0, view.row_slice, view.column_slice)
    opacity = np.ones(()) if alpha is None else compute_opacity(alpha[region], view.downsample_factor)
    if outlier_mask is not None:
        is_masked = outlier_mask[region][..., select_display_bands(outlier_mask.shape[-1])].any(axis=-1)
        opacity = opacity * downsample_array(np.where(is_masked, 0.0, 1.0), view.downsample_factor)
    return _encode_integers(np.rint(MAX_LEVEL * opacity))


def _encode_color_table(metadata: Metadata) -> str | None:
    """Return a 3-D lookup table from the image's color space to sRGB, or None if it is the identity within one level.

    A canvas does not accept an ICC profile, so page.js converts each pixel with this table.
    """
    levels = np.arange(0, MAX_LEVEL + 1, _COLOR_TABLE_STEP, dtype=np.uint8)
    channel_grids = np.meshgrid(levels, levels, levels, indexing="ij")
    colors = np.stack(channel_grids, axis=-1).reshape(len(levels), -1, 3)
    srgb_colors = convert_rgb_to_srgb(colors, metadata)
    level_differences = srgb_colors.astype(np.int16) - colors
    if np.abs(level_differences).max() <= 1:
        return None
    return _encode_integers(srgb_colors.transpose(2, 0, 1))


def _encode_factors(factors: Factors, layout: Layout, view: _View, spec: StackSpec) -> dict[str, object]:
    """Return the factors of one matrix as integers, with one gain per component that scales them to 8-bit levels."""
    left_vectors = _compute_left_vectors(factors, layout, view, spec)
    right_vectors = _compute_right_vectors(factors, layout, view, spec)
    # A uniform quantizer has the error variance step² / 12, and each component has two quantized vectors.
    unit_step = _QUANTIZATION_RMSE * math.sqrt(6 / len(left_vectors))
    left_steps = _compute_quantization_steps(left_vectors, right_vectors, unit_step)
    left_steps[-1] = 1  # The left vector of the mean is all ones, which this step represents exactly.
    right_steps = _compute_quantization_steps(right_vectors, left_vectors, unit_step)
    band_count = 1 if layout.name == "planes" else len(select_display_bands(spec.channel_count))
    return {
        "left": _encode_integers(np.rint(left_vectors / left_steps[:, None])),
        "right": _encode_integers(np.rint(right_vectors / right_steps[:, None])),
        "gains": (left_steps * right_steps).tolist(),
        "bandCount": band_count,
    }


def _compute_left_vectors(factors: Factors, layout: Layout, view: _View, spec: StackSpec) -> np.ndarray:
    """Return the left vectors of the view in 8-bit levels, with shape (rank + 1, cell_count).

    The last vector is all ones, so that the mean is an additional component.
    """
    if layout.name == "planes":
        codes = downsample_array(np.nan_to_num(factors.codes), view.downsample_factor, axes=[0])
    else:
        cell_height, cell_width, _ = layout.get_cell_shape(spec.shape)
        row_count = math.ceil(spec.height / cell_height)
        column_count = math.ceil(spec.width / cell_width)
        visible_row_indices = np.unique(np.arange(spec.height)[view.row_slice] // cell_height)
        visible_column_indices = np.unique(np.arange(spec.width)[view.column_slice] // cell_width)
        codes = np.nan_to_num(factors.codes[: row_count * column_count]).reshape(row_count, column_count, factors.rank)
        codes = downsample_array(codes[np.ix_(visible_row_indices, visible_column_indices)], view.downsample_factor)
    vectors = codes.reshape(-1, factors.rank).T
    vectors = vectors / np.float64(spec.peak) * MAX_LEVEL
    return np.vstack([vectors, np.ones(vectors.shape[1])])


def _compute_right_vectors(factors: Factors, layout: Layout, view: _View, spec: StackSpec) -> np.ndarray:
    """Return the right vectors of the view, with shape (rank + 1, values_per_cell). The last vector is the mean."""
    mean = np.zeros(factors.right.shape[1]) if factors.mean is None else factors.mean
    mean_levels = (mean - np.float64(spec.low)) / spec.peak * MAX_LEVEL
    vector_count = factors.rank + 1
    cell_shape = layout.get_cell_shape(spec.shape)
    cells = np.nan_to_num(np.vstack([factors.right, mean_levels])).reshape(vector_count, *cell_shape)
    if layout.name != "planes":
        cells = cells[..., select_display_bands(spec.channel_count)]
    # The block means of an outer product equal the outer product of the block means of its vectors.
    return downsample_array(cells, view.downsample_factor, axes=[1, 2]).reshape(vector_count, -1)


def _compute_quantization_steps(vectors: np.ndarray, paired_vectors: np.ndarray, unit_step: float) -> np.ndarray:
    """Return one step per vector, inversely proportional to the RMS of `paired_vectors`, to equalize the errors."""
    paired_rms = np.sqrt((paired_vectors**2).mean(axis=1))
    min_steps = np.abs(vectors).max(axis=1) / _MAX_QUANTIZED_MAGNITUDE
    return np.maximum(unit_step / (paired_rms + _RMS_EPSILON), min_steps)


def _encode_integers(values: np.ndarray) -> str:
    """Return the zigzag-coded differences of consecutive values as two byte planes, deflated and in base64."""
    differences = np.diff(values.astype(np.int32).ravel(), prepend=0)
    codes = encode_zigzag(differences).astype("<u2")
    byte_planes = codes.view(np.uint8).reshape(-1, 2).T
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    deflated_data = compressor.compress(byte_planes.tobytes())
    deflated_data += compressor.flush()
    return base64.b64encode(deflated_data).decode()
