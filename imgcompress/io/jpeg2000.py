"""Read JPEG 2000 files and codestreams. OpenJPEG decodes any bit depth and number of components."""

import struct
from typing import BinaryIO

import imagecodecs
import numpy as np

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.file_utils import TRUNCATED_MESSAGE
from imgcompress.io.isobmff import iter_complete_boxes
from imgcompress.io.pixels import split_alpha
from imgcompress.options.types import ReadOptions
from imgcompress.utils.parallel import get_thread_count

_START_MARKER = b"\xff\x4f"
_END_MARKER = b"\xff\xd9"
_STRUCTURAL_BOX_TYPES = {b"jP  ", b"ftyp", b"rreq", b"jp2h", b"jp2c"}
_ICC_METHODS = (b"\2", b"\3")
_ICC_PROFILE_OFFSET = 3  # In a colr box.
_SIZE_STRUCT = struct.Struct(">8x4I16xHB")  # The start of a codestream.
_DEPTH_MASK = 0x7F


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the header. Samples keep their stored values, so 12-bit data is not scaled to 16 bits."""
    data = file.read()
    is_codestream = data.startswith(_START_MARKER)
    boxes = {b"jp2c": data} if is_codestream else dict(reversed(list(iter_complete_boxes(data))))
    codestream = boxes.get(b"jp2c", b"")
    if not codestream.rstrip(b"\0").endswith(_END_MARKER):  # OpenJPEG would synthesize the missing data.
        raise InputError(f"{TRUNCATED_MESSAGE}: its codestream of {len(codestream):,} bytes has no end marker")
    # The decoder uses the size in the codestream, even if the boxes declare another.
    spec = _parse_stack_spec(codestream)
    header_boxes = dict(reversed(list(iter_complete_boxes(boxes.get(b"jp2h", b"")))))
    color_box = header_boxes.get(b"colr", b"")
    icc = color_box[_ICC_PROFILE_OFFSET:] if color_box.startswith(_ICC_METHODS) else None
    features = [DiscardedFeature.OTHER_BOXES] if boxes.keys() - _STRUCTURAL_BOX_TYPES else []
    if b"res " in header_boxes:
        features.append(DiscardedFeature.RESOLUTION)

    def decode_image() -> ImageData:
        try:
            samples = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=get_thread_count())
        except NotImplementedError as error:
            raise UnsupportedImageError(f"the JPEG 2000 file cannot be decoded: {error}") from error
        # Only a channel definition distinguishes alpha from a fourth band.
        has_alpha = b"cdef" in header_boxes and samples.ndim == 3 and samples.shape[2] in (2, 4)
        stack = split_alpha(samples[None], has_alpha)
        return ImageData((stack,), Metadata(icc=icc), discarded_features=tuple(features))

    return DecoderSource([spec], decode_image)


def _parse_stack_spec(codestream: bytes) -> StackSpec:
    """Return the size in the SIZ segment. imagecodecs would allocate the image before reporting it."""
    right, bottom, left, top, channel_count, depth_code = _SIZE_STRUCT.unpack_from(codestream)
    dtype = np.min_scalar_type(2 ** (depth_code & _DEPTH_MASK))
    return StackSpec((1, bottom - top, right - left, channel_count), dtype)
