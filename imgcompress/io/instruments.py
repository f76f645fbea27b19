"""The common logic of the FITS, DICOM and NIfTI readers, whose libraries parse the headers and locate the samples."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np

from imgcompress.image.axes import UNKNOWN_AXIS, Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.raw_array import RawArray
from imgcompress.image.scaling import IDENTITY_SCALING, SampleScaling
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.exif import RESOLUTION_UNIT_INCH, convert_to_dpi, serialize_entries
from imgcompress.io.file_utils import check_file_size, read_exact
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.tag_structure import create_text_entry
from imgcompress.options.types import ReadOptions
from imgcompress.utils.parallel import split_into_blocks

_MAX_AXIS_COUNT = 8
_READ_BLOCK_BYTES = 1 << 20
_MILLIMETERS_PER_INCH = 25.4


def create_empty_image(
    options: ReadOptions,
    scalings: Sequence[SampleScaling],
    *,
    nodata: float | None = None,
    unit: str = "",
    pixel_size_millimeters: Sequence[float] = (),
) -> ImageData:
    """Return an image without stacks that has the given properties of the header, and no other part of it.

    Parameters
    ----------
    options : ReadOptions
    scalings : sequence of SampleScaling
        The scaling of each stack.
    nodata : int or float, optional
        The stored value of missing samples.
    unit : str, optional
        The unit of the physical values.
    pixel_size_millimeters : sequence of float, optional
        The width and the height of a pixel.
    """
    dpi = None
    if len(pixel_size_millimeters) == 2 and min(pixel_size_millimeters) > 0:
        x_dpi, y_dpi = (_MILLIMETERS_PER_INCH / float(size) for size in pixel_size_millimeters)
        dpi = convert_to_dpi(x_dpi, y_dpi, RESOLUTION_UNIT_INCH)
    is_scaled = any(scaling != IDENTITY_SCALING for scaling in scalings)
    has_no_template = options.physical or options.strip
    metadata = Metadata(
        dpi=dpi,
        nodata=None if nodata is None else str(nodata).encode(),
        map_tags=_create_unit_tags(unit) if unit and has_no_template else None,
        scalings=tuple(scalings) if is_scaled else None,
    )
    return ImageData(
        (), metadata, default_format="tiff", is_scientific=True, discarded_features=(DiscardedFeature.FILE_HEADER,)
    )


def _create_unit_tags(unit: str) -> bytes:
    """Return the GDAL item that declares the unit in a TIFF file."""
    root = ElementTree.Element("GDALMetadata")
    ElementTree.SubElement(root, "Item", name="UNITTYPE", sample="0", role="unittype").text = unit
    return serialize_entries({tags.GDAL_METADATA: create_text_entry(ElementTree.tostring(root, "utf-8"))}, "<")


def create_axes(shape: tuple[int, ...], last_letters: str) -> Axes:
    """Return the axes of `shape`, whose letters are aligned with the end of `last_letters`."""
    if len(shape) > _MAX_AXIS_COUNT:
        shape = (math.prod(shape[: 1 - _MAX_AXIS_COUNT]), *shape[1 - _MAX_AXIS_COUNT :])
    letters = last_letters.rjust(len(shape), UNKNOWN_AXIS)[-len(shape) :]
    return Axes(letters, shape)


def group_into_stacks(arrays: Sequence[RawArray]) -> list[list[RawArray]]:
    """Group consecutive arrays that differ only in their locations and frame counts."""
    groups = groupby(arrays, lambda array: (array.spec.replace_frame_count(1), array.encoding, array.scaling))
    return [list(group) for _, group in groups]


def list_stack_scalings(arrays: Sequence[RawArray]) -> list[SampleScaling]:
    """Return the scaling of each stack of `arrays`."""
    return [group[0].scaling for group in group_into_stacks(arrays)]


def open_raw_source(file: BinaryIO, arrays: Sequence[RawArray], empty_image: ImageData) -> ImageSource:
    """Return a source that reads `arrays` from `file`, into the stacks of `empty_image`.

    If `empty_image` has axes, they describe the order of the samples of its single stack.

    Raises
    ------
    InputError
        If an array ends after the end of the file.
    """
    check_file_size(file, max(array.offset + array.spec.size_bytes for array in arrays))
    image = replace(empty_image, raw_arrays=tuple(arrays))
    groups = group_into_stacks(arrays)
    specs = [_compute_group_spec(group) for group in groups]

    def decode_frames(frames: slice) -> ImageData:
        return image.replace_stacks(_read_stack(file, groups[0], frames, image.axes))

    def decode_image() -> ImageData:
        stacks = [
            _read_stack(file, group, slice(0, spec.frame_count), image.axes)
            for group, spec in zip(groups, specs, strict=True)
        ]
        return image.replace_stacks(*stacks)

    supports_frame_ranges = len(groups) == 1 and (image.axes is None or image.axes.is_sequential)
    return DecoderSource(specs, decode_image, decode_frames if supports_frame_ranges else None)


def _compute_group_spec(arrays: Sequence[RawArray]) -> StackSpec:
    return arrays[0].spec.replace_frame_count(sum(array.spec.frame_count for array in arrays))


def _read_stack(file: BinaryIO, arrays: Sequence[RawArray], frames: slice, axes: Axes | None) -> FrameStack:
    """Read a range of the concatenated frames of `arrays`."""
    spec = arrays[0].spec.replace_frame_count(frames.stop - frames.start)
    words = np.empty(spec.sample_count, spec.dtype)
    remaining_buffer = words.view(np.uint8)
    first_index = 0
    for array in arrays:
        start_index = max(frames.start - first_index, 0)
        stop_index = min(frames.stop - first_index, array.spec.frame_count)
        first_index += array.spec.frame_count
        if start_index < stop_index:
            size_bytes = (stop_index - start_index) * array.frame_bytes
            file.seek(array.offset + start_index * array.frame_bytes)
            _read_into(file, remaining_buffer[:size_bytes])
            remaining_buffer = remaining_buffer[size_bytes:]

    encoding = arrays[0].encoding
    samples = encoding.decode_samples(words)
    if encoding.is_planar:
        planes = samples.reshape(spec.frame_count, spec.channel_count, spec.height, spec.width)
        samples = np.moveaxis(planes, 1, -1)
    if axes is not None:
        samples = axes.replace_frame_count(spec.frame_count).to_stack(samples)
    return FrameStack(np.ascontiguousarray(samples.reshape(spec.shape)))


def _read_into(file: BinaryIO, buffer: np.ndarray) -> None:
    for block_slice in split_into_blocks(len(buffer), 1, _READ_BLOCK_BYTES):
        block = buffer[block_slice]
        block[:] = np.frombuffer(read_exact(file, len(block)), np.uint8)
