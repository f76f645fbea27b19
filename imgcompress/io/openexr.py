"""Read OpenEXR. Each part is a frame. Every channel is a band, so that premultiplied color keeps its values."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, BinaryIO

import numpy as np
import OpenEXR

from imgcompress.exceptions import UnsupportedImageError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.pixels import merge_adjacent_stacks
from imgcompress.options.types import ReadOptions
from imgcompress.utils.parallel import ProcessWideSetting

_COLOR_CHANNEL_INDICES = {name: index for index, name in enumerate("RGBYA")}
_STDERR_DESCRIPTOR = 2


@contextmanager
def _discard_output() -> Iterator[None]:
    """The library reports a damaged file on stdout and, from C, on stderr. It has no setting to prevent that."""
    saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    try:
        with open(os.devnull, "wb") as null_file, redirect_stdout(io.StringIO()):
            os.dup2(null_file.fileno(), _STDERR_DESCRIPTOR)
            yield
    finally:
        os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
        os.close(saved_descriptor)


_discarded_output = ProcessWideSetting(_discard_output)


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the headers of all parts."""
    with _discarded_output:
        specs = [_get_stack_spec(part.header) for part in OpenEXR.File(file, header_only=True).parts]

    def decode_image() -> ImageData:
        file.seek(0)
        with _discarded_output:
            parts = OpenEXR.File(file, separate_channels=True).parts
        if len(parts) != len(specs):  # The library skips a part that it cannot read.
            raise ValueError(f"only {len(parts)} of its {len(specs)} parts are complete and valid")
        return ImageData(
            merge_adjacent_stacks(map(_create_stack, parts)),
            default_format="tiff",
            discarded_features=(DiscardedFeature.FILE_HEADER,),
        )

    return DecoderSource(specs, decode_image)


def _get_stack_spec(header: dict[str, Any]) -> StackSpec:
    if header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile):
        raise UnsupportedImageError("the OpenEXR file has deep data; expected one sample per pixel and channel")
    if any(channel.xSampling != 1 or channel.ySampling != 1 for channel in header["channels"]):
        raise UnsupportedImageError("the OpenEXR file has subsampled channels; expected one sample per pixel")
    (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
    return StackSpec((1, bottom - top + 1, right - left + 1, len(header["channels"])), np.dtype(np.float32))


def _create_stack(part: Any) -> FrameStack:
    """Return the channels in a dtype that represents all of them."""
    planes = [part.channels[name].pixels for name in sorted(part.channels, key=_compute_channel_key)]
    return FrameStack(np.stack(planes, axis=-1)[None])


def _compute_channel_key(name: str) -> tuple[str, int, str]:
    """Order the layers by name, and the channels of each layer as R, G, B, Y, A and then by name."""
    layer_name, _, channel_name = name.rpartition(".")
    return layer_name, _COLOR_CHANNEL_INDICES.get(channel_name, len(_COLOR_CHANNEL_INDICES)), channel_name
