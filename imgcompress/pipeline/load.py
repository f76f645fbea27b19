"""Opening of any input, with the read options applied: an image file, a .lrk file or an array."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData, SourceFileInfo
from imgcompress.image.grayscale import convert_to_gray
from imgcompress.image.nodata import parse_nodata_value
from imgcompress.image.scaling import get_physical_dtype
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.image.stack import StackSpec
from imgcompress.io.gzip_files import estimate_content_bytes, is_gzip_file
from imgcompress.io.metadata_selection import strip_metadata
from imgcompress.io.reader import open_array, open_image_file
from imgcompress.io.registry import is_instrument_format
from imgcompress.io.resizing import resize_image
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.decode import open_lrk
from imgcompress.pipeline.files import buffer_pipe, is_lrk_file, open_input, read_file_info, translate_os_errors
from imgcompress.utils.limits import MAX_SAMPLES, check_image_size

# Decoded bytes per byte of an embedded file, typical of a camera's JPEG. The exact ratio requires unpacking the file.
_EMBEDDED_FILE_EXPANSION = 15


@contextmanager
def open_image(
    image: Path | bytes | np.ndarray, options: ReadOptions, *, is_lazy: bool = False
) -> Iterator[ImageSource]:
    """Open an input, so that a long stack can be processed slab by slab.

    Parameters
    ----------
    image : Path, bytes or ndarray
        An image file or a .lrk file, as a path or as its contents; or an array of samples.
    options : ReadOptions
        Applied to all frames that are read.
    is_lazy : bool, default False
        Whether to also defer the decoding of a lossy stack, and of a single frame with row access.

    Yields
    ------
    ImageSource
        Any source that is not deferred is already decoded, and its file is closed.
    """
    image = buffer_pipe(image) if isinstance(image, Path) else image
    with _open_raw_source(image, options) as source:
        has_strips = source.has_row_access and options.resize is None
        if _should_stream(source) or (is_lazy and (source.is_streamable or has_strips)):
            yield _StreamedSource(source, options, _describe_input(image, source.placeholder, options))
            return
        decoded_image = _read_all_frames(image, source, options)
    del source  # Releases the decoder's buffers.
    yield MemorySource(decoded_image)


def read_image(image: Path | bytes | np.ndarray, options: ReadOptions) -> ImageData:
    """Decode all frames of an input. The parameters are those of `open_image`."""
    image = buffer_pipe(image) if isinstance(image, Path) else image
    with _open_raw_source(image, options) as source:
        return _read_all_frames(image, source, options)


def apply_read_options(image: ImageData, options: ReadOptions) -> ImageData:
    """Return `image` with the no-data value, the conversions and the metadata stripping that `options` request."""
    if options.nodata:
        image = _declare_nodata_value(image, options.nodata)
    if _requires_physical_values(options):
        image = image.convert_to_physical()
    if options.resize:
        resized_shapes = [(stack.frame_count, *options.resize, stack.channel_count) for stack in image.stacks]
        check_image_size(resized_shapes, options.max_pixels)
        image = resize_image(image, options.resize)
    if options.frames_first and len(image.stacks) > 1:
        first_stack, second_stack, *_ = image.stacks
        raise InputError(
            f"the layout images requires frames of one size, but frame {first_stack.frame_count + 1} is "
            f"{second_stack.describe_frame()}, not {first_stack.describe_frame()}; --resize equalizes sizes"
        )
    if options.gray:
        image = convert_to_gray(image)
    if options.strip:
        image = replace(image, metadata=strip_metadata(image.metadata))
    return replace(
        image,
        preserve_transparent_color=options.preserve_transparent_color,
        masks_only_spikes=options.masks_only_spikes,
    )


def _requires_physical_values(options: ReadOptions) -> bool:
    # A collection and resizing merge stacks, whose scalings may differ.
    return options.physical or options.frames_first or options.resize is not None


def _declare_nodata_value(image: ImageData, nodata_text: str) -> ImageData:
    metadata = replace(image.metadata, nodata=nodata_text.encode())
    for stack in image.stacks:
        dtype = stack.data.dtype
        is_float_nan = nodata_text == "nan" and dtype.kind == "f"
        if parse_nodata_value(metadata, dtype) is None and not is_float_nan:
            raise InputError(f"nodata is {nodata_text}; expected a value that {dtype} samples can represent")
    return replace(image, metadata=metadata)


def estimate_decoded_bytes(path: Path) -> int:
    """Estimate the size of a file's samples from its header. Return 0 if `path` is not a regular file."""
    with translate_os_errors():
        if not path.is_file():
            return 0
    with open_input(path) as file:
        if is_gzip_file(file):  # Opening it would decompress all of it.
            return estimate_content_bytes(file)
    if not is_lrk_file(path):
        with open_image_file(path, ReadOptions()) as source:
            return sum(spec.size_bytes for spec in source.specs)
    lrk_source = open_lrk(path, MAX_SAMPLES)
    if lrk_source.is_embedded:
        return _EMBEDDED_FILE_EXPANSION * lrk_source.size_bytes
    return lrk_source.header.raw_bytes


@contextmanager
def _open_raw_source(image: Path | bytes | np.ndarray, options: ReadOptions) -> Iterator[ImageSource]:
    if isinstance(image, np.ndarray):
        yield open_array(image, options)
    elif is_lrk_file(image):
        lrk_source = open_lrk(image, options.max_pixels)
        check_image_size((spec.shape for spec in lrk_source.specs), options.max_pixels)
        yield MemorySource(lrk_source.read_frames())
    else:
        with open_image_file(image, options) as source:
            yield source


def _should_stream(source: ImageSource) -> bool:
    """Return whether to read slab by slab. A lossy file is loaded, because a lossless target embeds it."""
    return source.is_streamable and not source.placeholder.is_lossy


def _read_all_frames(image: Path | bytes | np.ndarray, source: ImageSource, options: ReadOptions) -> ImageData:
    decoded_image = source.read_frames()
    prepared_image = apply_read_options(decoded_image, options)
    return replace(prepared_image, file_info=_describe_input(image, decoded_image, options))


def _describe_input(image: Path | bytes | np.ndarray, decoded_image: ImageData, options: ReadOptions) -> SourceFileInfo:
    if isinstance(image, np.ndarray):
        return SourceFileInfo()
    file_info = read_file_info(image)
    is_converted_to_gray = options.gray and not decoded_image.is_gray
    # The template of a FITS file retains the HDUs that are not selected.
    is_extracted = bool(options.array) and not is_instrument_format(file_info.format_name)
    differs_from_file = is_converted_to_gray or options.resize or is_extracted
    return file_info._replace(file=None) if differs_from_file else file_info


class _StreamedSource(ImageSource):
    """A source that applies the read options to each slab or strip."""

    def __init__(self, source: ImageSource, options: ReadOptions, file_info: SourceFileInfo) -> None:
        self._source = source
        self._options = options
        self._file_info = file_info

    @property
    def specs(self) -> Sequence[StackSpec]:
        (spec,) = self._source.specs
        if self._source.metadata.scalings and _requires_physical_values(self._options):
            spec = spec._replace(dtype=get_physical_dtype(spec.dtype))
        width, height = self._options.resize or (spec.width, spec.height)
        return [spec._replace(shape=(spec.frame_count, height, width, spec.channel_count))]

    @property
    def is_streamable(self) -> bool:
        return self._source.is_streamable

    @property
    def has_row_access(self) -> bool:
        return self._source.has_row_access

    def read_rows(self, rows: slice) -> ImageData:
        return replace(apply_read_options(self._source.read_rows(rows), self._options), file_info=self._file_info)

    def read_frames(self, frames: slice | None = None) -> ImageData:
        image = apply_read_options(self._source.read_frames(frames), self._options)
        return replace(image, file_info=self._file_info)
