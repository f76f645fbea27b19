"""A .lrk file as an array whose samples are decoded on indexing."""

import math
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgcompress.api.inputs import FileLike, resolve_file
from imgcompress.exceptions import InputError
from imgcompress.image.axes import FRAME_AXIS, HEIGHT_AXIS, Axes
from imgcompress.image.data import ImageData
from imgcompress.image.scaling import get_physical_dtype
from imgcompress.image.stack import FrameStack, concatenate_stacks
from imgcompress.options.values import parse_max_pixels
from imgcompress.pipeline.decode import open_lrk
from imgcompress.pipeline.payloads import is_lowrank_slab
from imgcompress.utils.caching import cached_property
from imgcompress.utils.limits import MAX_DECODED_BYTES, check_limit
from imgcompress.utils.parallel import limit_threads, map_parallel

if TYPE_CHECKING:
    from imgcompress.api.analysis import Info
    from imgcompress.backends.factors import Factors


def open(data: FileLike, *, max_pixels: int | None = None) -> "LazyArray":
    """Open a .lrk file as a read-only array, without decoding it.

    Parameters
    ----------
    data : path or bytes
        The .lrk file.
    max_pixels : int, default 500,000,000
        The limit on the number of pixels that are decoded at once.

    Returns
    -------
    LazyArray
        Indexing decodes only the slabs of the selected frames. For svd, pca, nmf and vq, it multiplies only their rows.

    Raises
    ------
    DamagedFileError
        If the file violates the format or fails a checksum. Indexing raises it for a damaged slab.
    InputError
        If the file cannot be read, exceeds a limit, or has pages of different sizes.
    """
    with resolve_file(data) as file:
        return LazyArray(file.absolute() if isinstance(file, Path) else file, parse_max_pixels(max_pixels))


class LazyArray:
    """The result of `open`. It supports NumPy's indexing, `numpy.asarray` and `dask.array.from_array`.

    Attributes
    ----------
    shape : tuple of int
        The shape of the result of `decompress`.
    dtype : numpy.dtype
    """

    def __init__(self, file: Path | bytes, max_pixels: int) -> None:
        self._file = file
        self._max_pixels = max_pixels
        self._source = open_lrk(file, max_pixels)
        self._decode_complete_slab = lru_cache(maxsize=1)(self._decode_slab)
        self._array: np.ndarray | None = None
        if self._source.is_embedded or len(self._source.specs) > 1:
            self._array = self._decode_eagerly()
            self.shape = self._array.shape
            self.dtype = self._array.dtype
            return
        (spec,) = self._source.specs
        self._placeholder = self._source.lrk_file.create_image([FrameStack.from_spec(spec)])
        self._axes = self._placeholder.axes or _create_default_axes(self._placeholder)
        self._slab_axis = HEIGHT_AXIS if self._source.has_row_access else FRAME_AXIS
        self.shape = self._axes.lengths
        self.dtype = get_physical_dtype(spec.dtype) if self._placeholder.metadata.scalings else spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @cached_property
    def info(self) -> "Info":
        """The result of `imgcompress.info`."""
        from imgcompress.api.analysis import info

        return info(self._file, max_pixels=self._max_pixels)

    @cached_property
    def factors(self) -> tuple["Factors", ...]:
        """The stored factors of each matrix, which are empty for a file from `compress`.

        They are quantized, so they are only approximately orthogonal, and their errors are unknown and NaN.
        """
        from imgcompress.pipeline.stored_factors import read_factors

        with limit_threads():
            return read_factors(self._source)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<LazyArray: shape {self.shape}, dtype {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyArray, (self._file, self._max_pixels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("copy is False; expected None or True, because the samples must be decoded")
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        if self._array is not None:
            return self._array[key].copy()
        slab_axes = self._axes.list_array_axes(self._slab_axis)
        indices_by_axis, local_key = _localize_key(key, self.shape, slab_axes)
        lengths = [len(indices_by_axis.get(axis, range(length))) for axis, length in enumerate(self.shape)]
        if 0 in lengths:
            return np.empty(lengths, self.dtype)[local_key]
        check_limit(math.prod(lengths) * self.dtype.itemsize, "bytes of pixels", MAX_DECODED_BYTES, self._max_pixels)
        slab_axis_indices = np.zeros(1, np.intp)
        for axis in slab_axes:
            slab_axis_indices = np.add.outer(slab_axis_indices * self.shape[axis], indices_by_axis[axis]).ravel()
        with limit_threads():
            stack = self._decode_items(slab_axis_indices)
        (stack,) = self._placeholder.replace_stacks(stack).convert_to_physical().stacks
        return self._axes.to_array(stack.interleave_alpha(), lengths)[local_key]

    def _decode_eagerly(self) -> np.ndarray:
        with limit_threads():
            array = self._source.read_frames().to_array()
        if isinstance(array, list):
            raise InputError("the pages differ in size or dtype; expected one array, so use decompress()")
        return array

    def _decode_items(self, indices: np.ndarray) -> FrameStack:
        """Decode the frames or the rows at the ascending `indices`."""
        offsets = self._source.lrk_file.slab_offsets
        boundaries = np.searchsorted(indices, offsets)

        def decode_selection(slab_index: int) -> FrameStack:
            local_indices = indices[boundaries[slab_index] : boundaries[slab_index + 1]] - offsets[slab_index]
            if self._slab_axis == HEIGHT_AXIS:
                return self._decode_complete_slab(slab_index).select_rows(local_indices)
            if self._is_lowrank:
                return self._decode_slab(slab_index, local_indices)
            return self._decode_complete_slab(slab_index).select_frames(local_indices)

        stacks = map_parallel(decode_selection, np.flatnonzero(np.diff(boundaries)).tolist())
        return concatenate_stacks(stacks, self._slab_axis)

    def _decode_slab(self, slab_index: int, frames: slice | np.ndarray = slice(None)) -> FrameStack:
        decode_slab = partial(self._source.payload_decoder.decode_slab, rank=None, frames=frames)
        (stack,) = self._source.lrk_file.process_slab(slab_index, decode_slab)
        return stack

    @cached_property
    def _is_lowrank(self) -> bool:
        lrk_file = self._source.lrk_file
        if lrk_file.has_slabs:
            return lrk_file.provenance is not None and lrk_file.provenance.method_name is not None
        return lrk_file.process_slab(0, is_lowrank_slab)


def _create_default_axes(image: ImageData) -> Axes:
    """Return the axes of `ImageData.to_array` for an image without named axes."""
    frame_count, height, width, channel_count = image.stacks[0].spec.interleave_alpha().shape
    lengths_by_letter = {"Q": frame_count, "Y": height, "X": width, "S": channel_count}
    if frame_count == 1 and not image.has_frame_axis:
        del lengths_by_letter["Q"]
    if channel_count == 1 and not image.has_channel_axis:
        del lengths_by_letter["S"]
    return Axes("".join(lengths_by_letter), tuple(lengths_by_letter.values()))


def _localize_key(key: Any, shape: tuple[int, ...], axes: list[int]) -> tuple[dict[int, np.ndarray], tuple[Any, ...]]:
    """Return the ascending indices that `key` uses along each of `axes`, and the equivalent key for only those."""
    np.broadcast_to(False, shape)[key]  # Raises NumPy's IndexError for an invalid key.
    elements = _expand_boolean_arrays(key)
    ellipsis_length = len(shape) - sum(map(_consumes_axis, elements))
    indices_by_axis = {axis: np.arange(shape[axis]) for axis in axes}
    local_key = []
    axis = 0
    for element in elements:
        if _consumes_axis(element) and axis in axes:
            selected_indices = indices_by_axis[axis][(element,)]
            indices_by_axis[axis], positions = np.unique(selected_indices, return_inverse=True)
            if isinstance(element, slice):
                element = slice(None, None, -1 if (element.step or 1) < 0 else 1)
            else:
                element = positions.reshape(np.shape(selected_indices))[()]
        local_key.append(element)
        axis += ellipsis_length if element is Ellipsis else _consumes_axis(element)
    return indices_by_axis, tuple(local_key)


def _expand_boolean_arrays(key: Any) -> list[Any]:
    """Return the elements of `key`, with one integer array for each axis of a Boolean array."""
    elements: list[Any] = []
    for element in key if isinstance(key, tuple) else (key,):
        is_mask = np.ndim(element) > 0 and np.asarray(element).dtype == bool
        elements += np.nonzero(element) if is_mask else [element]
    return elements


def _consumes_axis(element: Any) -> bool:
    return element is not None and element is not Ellipsis and not isinstance(element, bool | np.bool_)
