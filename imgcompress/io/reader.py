"""Entry points for reading image files, arrays and Pillow images, with size limits and one-line error messages."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io import npy
from imgcompress.io.gzip_files import open_decompressed
from imgcompress.io.registry import SIGNATURE_BYTES, identify_format, load_reader
from imgcompress.io.warning_filters import suppress_decoder_warnings
from imgcompress.options.types import ReadOptions
from imgcompress.utils.limits import MAX_STREAMED_FRAMES, check_image_size, check_limit

if TYPE_CHECKING:
    from PIL import Image

_MAX_ERROR_DETAIL_LENGTH = 120


@contextmanager
def open_image_file(file: Path | bytes, options: ReadOptions) -> Iterator[ImageSource]:
    """Open an image file of any registered format, and parse only its header.

    Parameters
    ----------
    file : Path or bytes
        The path or the contents of the file. The format is identified by its signature, not by its suffix.
    options : ReadOptions
        `axes` names the axes of an array or a TIFF file. Without it, `frames_first` makes axis 0 of a 3-D array the
        frame axis. `max_pixels` limits every read: it applies to the complete image, or to one slab.

    Yields
    ------
    ImageSource
        It can be read until the context exits.

    Raises
    ------
    InputError
        If the file cannot be opened, or has an unsupported format or a damaged header. A read raises it if the
        samples are damaged or exceed a limit.
    UnsupportedImageError
        If the file has a feature that cannot be decoded, and no detectable damage. A read may also raise it.
    """
    with _open_seekable_file(file) as stream, ExitStack() as exit_stack:
        with translate_decoder_errors("file"):
            file_prefix = stream.read(SIGNATURE_BYTES)
            format_name = identify_format(file_prefix)
            stream.seek(0)
        input_type = f"{format_name.upper()} file"
        with suppress_decoder_warnings(), translate_decoder_errors(input_type):
            open_source = load_reader(format_name)
            content = exit_stack.enter_context(open_decompressed(stream))
            source = open_source(content, options)
        yield _ValidatingSource(source, options.max_pixels, input_type)


def read_image_file(file: Path | bytes, options: ReadOptions) -> ImageData:
    """Decode all frames of an image file. See `open_image_file` for the parameters."""
    with open_image_file(file, options) as source:
        return source.read_frames()


def open_array(array: np.ndarray, options: ReadOptions) -> ImageSource:
    """Open an array as an image.

    Parameters
    ----------
    array : ndarray
        By default, the shape is (height, width), (height, width, band_count) or
        (frame_count, height, width, band_count).
    options : ReadOptions
        `axes` names the axes. Without it, `frames_first` interprets a 3-D array as (frame_count, height, width).
        `max_pixels` limits every read.

    Returns
    -------
    ImageSource
        Its frames may share memory with `array`.

    Raises
    ------
    InputError
        If the dtype or the number of axes is not supported.
    """
    with suppress_decoder_warnings(), translate_decoder_errors("array"):
        source = npy.open_array_source(np.asarray(array), options)
    return _ValidatingSource(source, options.max_pixels, "array")


def read_pillow_image(image: "Image.Image", *, max_pixels: int, apply_orientation: bool = True) -> ImageData:
    """Convert the current frame of a Pillow image.

    Parameters
    ----------
    image : PIL.Image.Image
        Its frame position is not changed.
    max_pixels : int
        The maximum number of pixels.
    apply_orientation : bool, default True
        If false, the pixels and the EXIF orientation remain unchanged.

    Returns
    -------
    ImageData

    Raises
    ------
    InputError
        If the image cannot be loaded, or exceeds `max_pixels`.
    """
    from imgcompress.io import orientation, pillow

    with suppress_decoder_warnings(), translate_decoder_errors("image"):
        source = pillow.open_pillow_image(image)
        _check_total_size(source.specs, max_pixels)
        image_data = source.read_frames()
        return orientation.apply_orientation(image_data) if apply_orientation else image_data


class _ValidatingSource(ImageSource):
    """A wrapper that checks the size limits before every read, translates its errors and suppresses its warnings."""

    def __init__(self, source: ImageSource, max_pixels: int, input_type: str) -> None:
        self._source = source
        self._max_pixels = max_pixels
        self._input_type = input_type

    @property
    def specs(self) -> Sequence[StackSpec]:
        return self._source.specs

    @property
    def is_streamable(self) -> bool:
        return self._source.is_streamable

    @property
    def has_row_access(self) -> bool:
        return self._source.has_row_access

    def read_rows(self, rows: slice) -> ImageData:
        if not self.has_row_access:
            return super().read_rows(rows)
        check_image_size([self.specs[0].replace_height(rows.stop - rows.start).shape], self._max_pixels)
        with suppress_decoder_warnings(), translate_decoder_errors(self._input_type):
            return self._source.read_rows(rows)

    def read_frames(self, frames: slice | None = None) -> ImageData:
        if frames is None:
            _check_total_size(self.specs, self._max_pixels)
        else:
            _check_slab_size(self.specs[0], frames, self._max_pixels)
        with suppress_decoder_warnings(), translate_decoder_errors(self._input_type):
            return self._source.read_frames(frames)


def _check_total_size(specs: Sequence[StackSpec], max_pixels: int) -> None:
    try:
        check_image_size((spec.shape for spec in specs), max_pixels)
    except InputError as error:
        # A stack that is misinterpreted as one multiband image cannot be streamed, which may be the actual cause.
        axis_warnings = npy.list_axis_warnings(specs[0].shape)
        raise InputError("; ".join([str(error), *axis_warnings])) from None


def _check_slab_size(spec: StackSpec, frames: slice, max_pixels: int) -> None:
    slab_spec = spec.replace_frame_count(frames.stop - frames.start)
    check_image_size([slab_spec.shape], max_pixels)
    check_limit(spec.frame_count, "frames", MAX_STREAMED_FRAMES, max_pixels)


@contextmanager
def translate_decoder_errors(input_type: str) -> Iterator[None]:
    """Convert exceptions to InputError. Decoders raise almost any exception type on invalid input."""
    try:
        yield
    except (InputError, ModuleNotFoundError):  # A missing package is an installation error.
        raise
    except ImportError as error:  # imagecodecs raises it for a codec that its build omits.
        raise UnsupportedImageError(f"the {input_type} requires a decoder that is not installed: {error}") from error
    except MemoryError as error:
        raise InputError("not enough memory to read the image") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(error.strerror.lower()) from error
        single_line_message = " ".join(str(error).split())
        detail = single_line_message[:_MAX_ERROR_DETAIL_LENGTH] or type(error).__name__
        raise InputError(f"damaged or unsupported {input_type}: {detail}") from error


def _open_seekable_file(file: Path | bytes) -> BinaryIO:
    """Open `file` for reading. The contents of a pipe are buffered in memory."""
    if isinstance(file, bytes):
        return io.BytesIO(file)
    with translate_decoder_errors("file"):
        if file.is_dir():
            raise InputError("a directory, not an image")
        stream = file.open("rb")
        if stream.seekable():
            return stream
        with stream:
            return io.BytesIO(stream.read())
