"""The two factors of a result in the terms of its image: a stack of component images, and a table."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, BinaryIO

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.layout import Layout
from imgcompress.exceptions import UsageError
from imgcompress.image.axes import UNKNOWN_AXIS, Axes
from imgcompress.image.data import ImageData
from imgcompress.image.source import MemorySource
from imgcompress.image.stack import FrameStack
from imgcompress.io.metadata_selection import create_derived_metadata, get_band_names, has_georeferencing
from imgcompress.io.writer import write_image
from imgcompress.pipeline.results import EncodingResult


@dataclass(frozen=True, eq=False)
class ComponentTable:
    """One row per image, frame, band or patch, and one column per component. NumPy converts it to `values`.

    Attributes
    ----------
    names : list of str
        The file name, the band name or the index of each row.
    values : ndarray of shape (row_count, rank)
        The scores or the loadings. A row without valid samples is NaN.
    """

    names: list[str] = field(repr=False)
    values: np.ndarray

    @property
    def columns(self) -> list[str]:
        """The heading of each column of `values`."""
        return [f"component_{number}" for number in range(1, self.values.shape[1] + 1)]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `values`."""
        return self.values.shape

    def __len__(self) -> int:
        return len(self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


def get_component_images(result: EncodingResult, patch_size: int) -> np.ndarray:
    """Return the spatial factor as float32, with NaN for no-data.

    The shape is (rank, [frame_count,] height, width) for the layout "pixels", and otherwise that of `rank` images or
    patches: (rank, height, width[, channel_count]). Named axes retain their order, as in (rank, Z, Y, X).
    """
    stack, axes = _get_component_stack(result, patch_size)
    return np.ascontiguousarray(axes.to_array(stack))


def get_component_table(result: EncodingResult, patch_size: int) -> ComponentTable:
    """Return the factor that `get_component_images` does not contain."""
    factors = _get_single_factors(result)
    layout = Layout(str(result.metrics.layout), patch_size)
    (spec,) = result.metrics.header.specs
    metadata = result.image.metadata
    if layout.name == "pixels":
        band_names = _fill_names(get_band_names(metadata, spec.channel_count), spec.channel_count)
        return ComponentTable(band_names, factors.right.T)
    page_labels = get_band_names(metadata, spec.frame_count) if spec.channel_count == 1 else ()
    frame_names = _fill_names(result.image.frame_names or page_labels, spec.frame_count)
    if layout.name == "images":
        return ComponentTable(frame_names, _get_dense_left(factors))
    cell_height, cell_width, _ = layout.get_cell_shape(spec.shape)
    positions = product(frame_names, range(0, spec.height, cell_height), range(0, spec.width, cell_width))
    return ComponentTable([f"{name} y={y} x={x}" for name, y, x in positions], _get_dense_left(factors))


def write_component_tiff(result: EncodingResult, patch_size: int, software_name: str, file: BinaryIO) -> None:
    """Write `get_component_images` as a TIFF file. If it is georeferenced, the components are its bands."""
    stack, axes = _get_component_stack(result, patch_size)
    metadata = create_derived_metadata(result.image.metadata, software_name)
    if result.metrics.layout == "patches":
        metadata = replace(metadata, map_tags=None)
    if has_georeferencing(metadata):
        planes = np.moveaxis(stack, -1, 1).reshape(-1, *stack.shape[1:3])
        axes = Axes("SYX", planes.shape)
        stack = axes.to_stack(planes)
    image = ImageData((FrameStack(stack),), metadata, axes=axes)
    write_image(MemorySource(image), file, "tiff")


def _get_component_stack(result: EncodingResult, patch_size: int) -> tuple[np.ndarray, Axes]:
    """Return the spatial factor with the four axes of a stack, and its array axes, of which the first is the rank."""
    factors = _get_single_factors(result)
    layout = Layout(str(result.metrics.layout), patch_size)
    (spec,) = result.metrics.header.specs
    image_axes = result.image.axes or Axes("QYXS", spec.shape)
    if layout.name == "pixels":
        values = _get_dense_left(factors).T
        component_axes = image_axes.remove_band_axes()
    else:
        values = factors.right
        cell_height, cell_width, _ = layout.get_cell_shape(spec.shape)
        component_axes = image_axes.remove_frame_axes().replace_frame_size(cell_height, cell_width)
    component_axes = component_axes.remove_singleton_axes()
    axes = Axes(UNKNOWN_AXIS + component_axes.letters, (factors.rank, *component_axes.lengths))
    return values.astype(np.float32, copy=False).reshape(axes.stack_shape), axes


def _get_single_factors(result: EncodingResult) -> Factors:
    if result.metrics.layout in (None, "planes") or len(result.factors) != 1:
        raise UsageError(
            f"components require one matrix in the layout images, pixels or patches, but the result has "
            f"{len(result.metrics.ranks or ())} in the layout {result.metrics.layout}"
        )
    return result.factors[0]


def _get_dense_left(factors: Factors) -> np.ndarray:
    if factors.codes.ndim == 2:
        return factors.codes
    return np.where(factors.codes[:, None] < 0, np.nan, factors.left)


def _fill_names(names: tuple[str, ...], count: int) -> list[str]:
    """Return `count` names, with the index in place of each missing one."""
    return [name or str(index) for index, name in enumerate(names or [""] * count)]
