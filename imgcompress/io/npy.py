"""NumPy arrays, .npy files, and one array of a .npz file. Every channel is a band; none is alpha."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import BinaryIO, Literal, cast

import numpy as np
from numpy.lib import format as npy_format

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, get_file_size
from imgcompress.io.pixels import check_sample_dtype, normalize_dtype
from imgcompress.options.types import ReadOptions
from imgcompress.utils.parallel import split_into_blocks

_DEFAULT_AXIS_LETTERS = {2: "YX", 3: "YXS", 4: "QYXS"}  # By number of dimensions.
_MAX_COLOR_CHANNEL_COUNT = 4
_READ_BLOCK_SAMPLE_COUNT = 1 << 24
_MAX_NAME_LIST_LENGTH = 80


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the header of a .npy file."""
    return _open_npy_stream(file, get_file_size(file), options)


def open_npz_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the header of the array `options.array` in a .npz file, or of its only array."""
    import textwrap
    import zipfile

    archive = zipfile.ZipFile(file)
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if not members:
        raise InputError("the .npz file contains 0 arrays; expected 1")
    array_count = len(archive.infolist())
    name_list = textwrap.shorten(", ".join(members), _MAX_NAME_LIST_LENGTH, placeholder=" ...")
    if options.array and options.array not in members:
        raise InputError(f"the .npz file has no array {options.array!r}; expected one of {name_list}")
    try:
        if array_count > 1 and not options.array:
            raise UnsupportedImageError(
                f"the .npz file contains {array_count} arrays; expected 1, or --array with one of {name_list}"
            )
        member = members[options.array or next(iter(members))]
        return _open_npy_stream(cast(BinaryIO, archive.open(member)), member.file_size, options)
    except UnsupportedImageError:
        damaged_name = archive.testzip()
        if damaged_name is not None:
            raise ValueError(f"member {damaged_name!r} has an invalid CRC-32; expected the stored checksum") from None
        raise


def open_array_source(array: np.ndarray, options: ReadOptions) -> ImageSource:
    """Return a source whose frames are views of `array` where possible."""
    axes = _resolve_axes(array.shape, array.dtype, options)

    def decode_frames(frames: slice) -> ImageData:
        return _create_image(axes.to_stack(array)[frames], axes, options)

    def decode_image() -> ImageData:
        return _create_image(axes.to_stack(array), axes, options)

    # Only a contiguous array can be rearranged to a stack without a copy.
    supports_frame_ranges = array.flags.c_contiguous and axes.is_sequential
    spec = StackSpec(axes.stack_shape, array.dtype)
    frame_decoder = decode_frames if supports_frame_ranges else None
    return DecoderSource([spec], decode_image, frame_decoder)


def _open_npy_stream(file: BinaryIO, size_bytes: int, options: ReadOptions) -> ImageSource:
    major_version, _ = npy_format.read_magic(file)
    read_header = npy_format.read_array_header_1_0 if major_version == 1 else npy_format.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(file)
    data_offset = file.tell()
    # Truncation is checked first, because UnsupportedImageError implies a complete file.
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape is {shape}; expected non-negative lengths")
    if dtype.hasobject:
        _check_pickle_stream(file)
        check_sample_dtype(dtype)
    expected_bytes = data_offset + math.prod(shape) * dtype.itemsize
    if size_bytes < expected_bytes:
        raise InputError(f"{TRUNCATED_MESSAGE}: its size is {size_bytes:,} bytes; expected {expected_bytes:,}")
    axes = _resolve_axes(shape, dtype, options)
    spec = StackSpec(axes.stack_shape, dtype)

    def decode_frames(frames: slice) -> ImageData:
        preceding_bytes = spec.replace_frame_count(frames.start).size_bytes
        return decode_part(axes.replace_frame_count(frames.stop - frames.start), preceding_bytes)

    def decode_rows(rows: slice) -> ImageData:
        preceding_bytes = spec.replace_height(rows.start).size_bytes
        return decode_part(axes.replace_frame_size(rows.stop - rows.start, spec.width), preceding_bytes)

    def decode_part(slab_axes: Axes, preceding_bytes: int) -> ImageData:
        file.seek(data_offset + preceding_bytes)
        samples = _read_samples(file, math.prod(slab_axes.lengths), dtype)
        memory_order: Literal["F", "C"] = "F" if is_fortran_order else "C"
        array = samples.reshape(slab_axes.lengths, order=memory_order)
        image = _create_image(slab_axes.to_stack(array), axes, options)
        image = replace(image, default_format="npy")
        if size_bytes > expected_bytes:
            discarded_features = (*image.discarded_features, DiscardedFeature.ADDITIONAL_ARRAYS)
            return replace(image, discarded_features=discarded_features, is_converted=True)
        return image

    def decode_image() -> ImageData:
        return decode_frames(slice(0, spec.frame_count))

    supports_frame_ranges = axes.is_sequential and not is_fortran_order
    frame_decoder = decode_frames if supports_frame_ranges else None
    row_decoder = decode_rows if axes.has_contiguous_rows and not is_fortran_order else None
    return DecoderSource([spec], decode_image, frame_decoder, row_decoder)


def _check_pickle_stream(file: BinaryIO) -> None:
    """Raise InputError unless `file` contains a complete pickle stream. Its opcodes are parsed, but never executed."""
    import pickletools

    try:
        for _ in pickletools.genops(file):
            pass
    except ValueError as error:
        raise InputError(
            f"{TRUNCATED_MESSAGE} or damaged: the object array ends at offset {file.tell()}; expected a STOP opcode"
        ) from error


def _read_samples(file: BinaryIO, sample_count: int, dtype: np.dtype) -> np.ndarray:
    """Read `sample_count` samples into a 1-D array in native byte order."""
    samples = np.empty(sample_count, dtype)
    # A ZIP member would allocate a second copy of the array in a single read.
    for block_slice in split_into_blocks(sample_count, 1, _READ_BLOCK_SAMPLE_COUNT):
        buffer = samples[block_slice].view(np.uint8)
        read_bytes = file.readinto(buffer)  # type: ignore[attr-defined]
        if read_bytes < buffer.nbytes:
            raise InputError(f"{TRUNCATED_MESSAGE}: a read returned {read_bytes:,} bytes; expected {buffer.nbytes:,}")
    if dtype.isnative:
        return samples
    samples.byteswap(inplace=True)
    return samples.view(dtype.newbyteorder())


def _resolve_axes(shape: tuple[int, ...], dtype: np.dtype, options: ReadOptions) -> Axes:
    """Validate the dtype and the shape of an array, and return its requested or default axes."""
    check_sample_dtype(dtype)
    if options.axes:
        return Axes(options.axes, shape)
    if not 2 <= len(shape) <= 5:
        raise UnsupportedImageError(f"the array has the shape {shape}; expected 2 to 5 axes")
    if options.frames_first and len(shape) == 3:
        return Axes("QYX", shape)
    if len(shape) in _DEFAULT_AXIS_LETTERS:
        return Axes(_DEFAULT_AXIS_LETTERS[len(shape)], shape)
    letters = "QQYXS" if shape[-1] <= _MAX_COLOR_CHANNEL_COUNT else "QQQYX"
    return Axes(letters, shape)


def _create_image(frames: np.ndarray, axes: Axes, options: ReadOptions) -> ImageData:
    """Return an image for a 4-D array with some or all of the frames of an array that has `axes`."""
    frame_count, _, _, channel_count = axes.stack_shape
    dimension_count = len(axes.letters)
    has_named_axes = bool(options.axes) or dimension_count > 4
    is_boolean = frames.dtype == bool
    named_axes = axes if has_named_axes else None
    read_warnings = list_axis_warnings(axes.stack_shape) if dimension_count == 3 and not options.axes else ()
    discarded_features = (DiscardedFeature.BOOLEAN_DTYPE,) if is_boolean else ()
    return ImageData(
        (FrameStack(normalize_dtype(frames)),),
        has_channel_axis=not has_named_axes and "S" in axes.letters and channel_count == 1,
        has_frame_axis=not has_named_axes and "Q" in axes.letters and frame_count == 1,
        axes=named_axes,
        read_warnings=read_warnings,
        discarded_features=discarded_features,
        is_palette_or_low_depth=is_boolean,
    )


def list_axis_warnings(stack_shape: tuple[int, int, int, int]) -> tuple[str, ...]:
    """Return a warning if a single multiband image is probably a stack of frames, and no warning otherwise.

    The width or height of an image rarely equals its number of bands or is smaller.
    """
    frame_count, height, width, channel_count = stack_shape
    if frame_count > 1 or channel_count <= _MAX_COLOR_CHANNEL_COUNT:
        return ()
    resembles_stack = (
        width == channel_count != height or height < min(width, channel_count) or width < channel_count < height
    )
    if not resembles_stack:
        return ()
    return (
        f"{height}×{width}×{channel_count} was read as one image with {channel_count} bands; "
        f"for {height} frames, use --axes ZYX",
    )


def write_image(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write a .npy file in the shape of the source array, with alpha as the last channel. `quality` is ignored."""
    image = source.placeholder
    (stack,) = image.stacks
    interleaved_spec = stack.spec.interleave_alpha()
    interleaved_placeholder = image.replace_stacks(FrameStack.from_spec(interleaved_spec))
    header = {
        "descr": npy_format.dtype_to_descr(stack.data.dtype),
        "fortran_order": False,
        "shape": np.shape(interleaved_placeholder.to_array()),
    }
    npy_format.write_array_header_1_0(file, header)

    for slab in _iter_parts(source):
        if image.axes:
            frame_count, height, width, _ = slab.data.shape
            array = image.axes.replace_frame_count(frame_count).replace_frame_size(height, width).to_array(slab.data)
        else:
            array = slab.interleave_alpha()
        array = np.atleast_1d(array.squeeze())
        # `np.save` would report a full file system without the errno.
        for row_slice in split_into_blocks(len(array), array[0].size):
            file.write(np.ascontiguousarray(array[row_slice]).data)
    return ()


def _iter_parts(source: ImageSource) -> Iterable[FrameStack]:
    """Return the slabs, the strips or the only stack of `source`."""
    if source.has_row_access:
        (spec,) = source.specs
        row_slices = split_into_blocks(spec.height, spec.width * spec.channel_count, _READ_BLOCK_SAMPLE_COUNT)
        return (source.read_rows(row_slice).stacks[0] for row_slice in row_slices)
    return source.iter_slabs() if source.is_streamable else source.placeholder.stacks
