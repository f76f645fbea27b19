"""The conversion between a stack of shape (frame_count, height, width, channel_count) and matrices."""

from typing import NamedTuple

import numpy as np

from imgcompress.image.stack import StackSpec

StackShape = tuple[int, int, int, int]


class MatrixShape(NamedTuple):
    """The number of matrices of one stack, and their common shape."""

    matrix_count: int
    row_count: int
    column_count: int


class CellShape(NamedTuple):
    """The shape of the region of a frame that forms one matrix row."""

    height: int
    width: int
    channel_count: int


class Layout(NamedTuple):
    """A mapping between a stack and matrices.

    With the layout "planes", each channel of each frame is a matrix. With the other layouts, the stack is one matrix
    with one row per cell. A cell is a patch ("patches"), a pixel ("pixels") or a frame ("images").

    Attributes
    ----------
    name : {"planes", "patches", "pixels", "images"}
        The name of the layout.
    patch_size : int
        The side length of a patch in pixels. Only "patches" uses it.
    """

    name: str
    patch_size: int

    def get_cell_shape(self, stack_shape: StackShape) -> CellShape:
        """Return the shape of the region of a frame that forms one matrix row."""
        _, height, width, channel_count = stack_shape
        if self.name == "planes":
            return CellShape(1, width, 1)
        max_side_length = {"pixels": 1, "patches": self.patch_size, "images": max(height, width)}[self.name]
        return CellShape(min(max_side_length, height), min(max_side_length, width), channel_count)

    def get_matrix_shape(self, stack_shape: StackShape) -> MatrixShape:
        """Return the number and the shape of the matrices of a stack."""
        frame_count, height, width, channel_count = stack_shape
        if self.name == "planes":
            return MatrixShape(frame_count * channel_count, height, width)
        cell_shape = self.get_cell_shape(stack_shape)
        grid_height, grid_width = _get_grid_shape(stack_shape, cell_shape)
        row_count = frame_count * grid_height * grid_width
        column_count = cell_shape.height * cell_shape.width * channel_count
        return MatrixShape(1, row_count, column_count)

    def get_row_spec(self, spec: StackSpec, *, is_per_plane: bool = False) -> StackSpec:
        """Return the spec of the smallest stack that has the matrices of `spec`, each with a single row."""
        cell_height, cell_width, _ = self.get_cell_shape(spec.shape)
        frame_count = spec.frame_count if self.name == "planes" or is_per_plane else 1
        return spec._replace(shape=(frame_count, cell_height, cell_width, spec.channel_count), has_alpha=False)

    def split_into_matrices(self, stack: np.ndarray) -> list[np.ndarray]:
        """Return the matrices of a 4-D array, as views where possible.

        Patches that extend beyond the frame are padded by repeating its last row and its last column.
        """
        frame_count, height, width, channel_count = stack.shape
        if self.name == "planes":
            return [frame[..., channel_index] for frame in stack for channel_index in range(channel_count)]
        cell_shape = self.get_cell_shape(stack.shape)
        grid_height, grid_width = _get_grid_shape(stack.shape, cell_shape)
        bottom_padding = grid_height * cell_shape.height - height
        right_padding = grid_width * cell_shape.width - width
        if bottom_padding or right_padding:
            stack = np.pad(stack, ((0, 0), (0, bottom_padding), (0, right_padding), (0, 0)), mode="edge")
        cells = stack.reshape(frame_count, grid_height, cell_shape.height, grid_width, cell_shape.width * channel_count)
        return [cells.swapaxes(2, 3).reshape(frame_count * grid_height * grid_width, -1)]

    def allocate_matrices(self, stack_shape: StackShape, dtype: np.dtype) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return an uninitialized buffer for `merge_matrices`, and the matrices that are views of it."""
        if self.name == "planes":
            buffer = np.empty(stack_shape, dtype)
            return buffer, self.split_into_matrices(buffer)
        buffer = np.empty(self.get_matrix_shape(stack_shape), dtype)
        return buffer, list(buffer)

    def merge_matrices(self, buffer: np.ndarray, stack_shape: StackShape) -> np.ndarray:
        """Convert a buffer from `allocate_matrices` to an array of `stack_shape`, and remove the padding."""
        if self.name == "planes":
            return buffer
        frame_count, height, width, channel_count = stack_shape
        cell_shape = self.get_cell_shape(stack_shape)
        grid_height, grid_width = _get_grid_shape(stack_shape, cell_shape)
        cells = buffer.reshape(
            frame_count, grid_height, grid_width, cell_shape.height, cell_shape.width * channel_count
        )
        padded_shape = (frame_count, grid_height * cell_shape.height, grid_width * cell_shape.width, channel_count)
        padded_stack = cells.swapaxes(2, 3).reshape(padded_shape)
        return np.ascontiguousarray(padded_stack[:, :height, :width])


class PlaneRanges(NamedTuple):
    """The value range of each plane (one channel of one frame) of a stack.

    In per-plane mode, each plane is encoded as a stack with a separate range, so that the error of a band with a
    high dynamic range does not dominate the error of a band with a low dynamic range.
    """

    spec: StackSpec  # The spec of the complete stack.
    extrema: np.ndarray  # The minimum of every plane, followed by the maximum of every plane.

    def create_plane_specs(self) -> list[StackSpec]:
        """Return the spec of each plane, in the order of `split_into_planes`."""
        plane_shape = (1, self.spec.height, self.spec.width, 1)
        value_ranges = zip(*self.extrema.reshape(2, -1).tolist(), strict=True)
        return [StackSpec(plane_shape, self.spec.dtype, low, high) for low, high in value_ranges]


def split_into_planes(stack: np.ndarray) -> list[np.ndarray]:
    """Return a view of shape (1, height, width, 1) for each plane, ordered by frame and then by channel."""
    return [frame[None, ..., channel_index, None] for frame in stack for channel_index in range(stack.shape[-1])]


def _get_grid_shape(stack_shape: StackShape, cell_shape: CellShape) -> tuple[int, int]:
    """Return the number of cells that cover a frame vertically and horizontally."""
    _, height, width, _ = stack_shape
    grid_height = (height + cell_shape.height - 1) // cell_shape.height
    grid_width = (width + cell_shape.width - 1) // cell_shape.width
    return grid_height, grid_width
