"""Conversion of the image arguments of the public API to image sources."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from imgcompress.exceptions import InputError, UsageError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.io.reader import open_array, read_pillow_image
from imgcompress.options.types import EncodeOptions, ReadOptions
from imgcompress.pipeline.collection import CollectionMember, CollectionSource
from imgcompress.pipeline.files import buffer_pipe
from imgcompress.pipeline.load import apply_read_options, open_image, read_image
from imgcompress.pipeline.memory_policy import read_for_factorization
from imgcompress.pipeline.series import compute_slice_order

if TYPE_CHECKING:
    from PIL.Image import Image

    from imgcompress.pipeline.slab_set import SlabSet

FileLike: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
ImageLike: TypeAlias = "FileLike | io.BufferedIOBase | Image | np.ndarray | Sequence[ImageLike]"

_FILE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview)


def is_collection(image: object) -> bool:
    """Return whether `image` is a list of images, as opposed to a list of the rows of one image."""
    return isinstance(image, list | tuple) and any(map(_is_image, image))


def _is_image(element: object) -> bool:
    if isinstance(element, np.ndarray):
        return element.ndim > 1
    return isinstance(element, (*_FILE_TYPES, io.BufferedIOBase)) or _is_pillow_image(element)


def _is_pillow_image(image: object) -> bool:
    """Return whether `image` has the attribute `getbands`, which avoids importing Pillow."""
    return hasattr(image, "getbands")


def resolve_layout(image: ImageLike, layout: str | None) -> str | None:
    """Return `layout`, or "images" by default for a collection, so that its images share one basis."""
    return "images" if layout is None and is_collection(image) else layout


def get_display_name(image: ImageLike) -> str:
    """Return the file name for titles, or "" if `image` is not a path."""
    return Path(image).name if isinstance(image, str | os.PathLike) else ""


@contextmanager
def resolve_file(file: object) -> Iterator[Path | bytes]:
    """Yield `file` as a Path or as bytes. An InputError inside the context is prefixed with the path."""
    if isinstance(file, bytes | bytearray | memoryview):
        yield bytes(file)
    elif isinstance(file, str | os.PathLike):
        try:
            yield Path(file)
        except InputError as error:
            raise type(error)(f"{os.fspath(file)}: {error.args[0]}") from None
    else:
        raise UsageError(f"data must be bytes or a path, not {type(file).__name__}")


def buffer_argument(image: ImageLike) -> ImageLike:
    """Return a file argument as a Path or as bytes, which can be read repeatedly, and any other argument unchanged."""
    if isinstance(image, io.BufferedIOBase):
        return image.read()
    if not isinstance(image, _FILE_TYPES):
        return image
    with resolve_file(image) as file:
        return buffer_pipe(file) if isinstance(file, Path) else file


@contextmanager
def open_argument(image: ImageLike, options: ReadOptions, *, is_lazy: bool = False) -> Iterator[ImageSource]:
    """Open an image argument. The source is streamable if it is a long stack in a file or in a plain array."""
    if isinstance(image, _FILE_TYPES):
        with resolve_file(image) as file, open_image(file, options, is_lazy=is_lazy) as source:
            yield source
    elif isinstance(image, np.ndarray) and not np.ma.isMaskedArray(image):
        with open_image(image, options, is_lazy=is_lazy) as source:
            yield source
    else:
        yield MemorySource(read_argument(image, options))


def read_argument(image: ImageLike, options: ReadOptions) -> ImageData:
    """Decode all frames of an image argument."""
    if isinstance(image, list | tuple) and is_collection(image):
        return _open_collection(image, options).read_frames()
    if isinstance(image, io.BufferedIOBase):
        image = image.read()
    if isinstance(image, _FILE_TYPES):
        with resolve_file(image) as file:
            return read_image(file, options)
    if np.ma.is_masked(image):
        raise InputError(
            f"image has {np.ma.count_masked(cast(np.ndarray, image)):,} masked entries; "
            "expected 0 (fill them with NaN or a no-data value first)"
        )
    array_or_pillow_image: Any = image
    if _is_pillow_image(image):
        decoded_image = read_pillow_image(array_or_pillow_image, max_pixels=options.max_pixels)
    else:
        decoded_image = open_array(array_or_pillow_image, options).read_frames()
    return apply_read_options(decoded_image, options)


def read_encoder_argument(
    image: ImageLike, options: EncodeOptions, *, prefers_memory: bool = False
) -> "ImageData | SlabSet":
    """Decode an image argument. For a factorization, `read_for_factorization` determines whether it is in memory."""
    if options.factorization is None:
        return read_argument(image, options.read_options)
    if isinstance(image, list | tuple) and is_collection(image):
        collection = _open_collection(image, options.read_options)
        return read_for_factorization(collection, options, prefers_memory=prefers_memory)
    with open_argument(image, options.read_options, is_lazy=True) as source:
        return read_for_factorization(source, options, prefers_memory=prefers_memory)


def _open_collection(images: Sequence[ImageLike], options: ReadOptions) -> CollectionSource:
    members = []
    for index, (name, image) in enumerate(zip(_list_member_names(images), images, strict=True)):
        # An array in a list is one image, so its first axis does not index frames.
        member_options = options._replace(frames_first=not isinstance(image, np.ndarray))
        read_member = partial(read_argument, image, member_options)
        members.append(CollectionMember(name, f"image {index} of the list", read_member))
    paths = [Path(image) for image in images if isinstance(image, str | os.PathLike)]
    if len(paths) == len(members):
        members = [members[index] for index in compute_slice_order(paths)]
    return CollectionSource(members, options)


def _list_member_names(images: Sequence[ImageLike]) -> list[str]:
    """Return the paths relative to their common directory if all images are distinct files, or else the indices."""
    paths = [Path(os.path.abspath(image)) for image in images if isinstance(image, str | os.PathLike)]
    has_common_directory = len({path.anchor for path in paths}) == 1
    if len(set(paths)) < len(images) or not has_common_directory:
        digit_count = len(str(len(images) - 1))
        return [f"{index:0{digit_count}}" for index in range(len(images))]
    common_directory = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common_directory).as_posix() for path in paths]
