"""Read and write JPEG XL with libjxl. imagecodecs exposes neither the color space nor the timing of a codestream."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from imgcompress.exceptions import InputError, OutputError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io import jpeg
from imgcompress.io.exif import read_orientation
from imgcompress.io.ifd import IfdParser
from imgcompress.io.isobmff import iter_complete_boxes
from imgcompress.io.metadata import parse_metadata
from imgcompress.io.orientation import orient_metadata
from imgcompress.io.pixels import split_alpha
from imgcompress.options.types import ReadOptions
from imgcompress.utils.limits import check_image_size
from imgcompress.utils.parallel import get_thread_count

_CODESTREAM_SIGNATURE = b"\xff\x0a"
_BOX_TYPE_BYTES = 4
_PREFIX_BYTES = 4  # The index of a partial codestream, or the offset of the TIFF header in an Exif box.
_METADATA_BOX_TYPES = {b"Exif", b"xml "}
_STRUCTURAL_BOX_TYPES = {b"JXL ", b"ftyp", b"jxll", b"jxli", b"jxlc", b"jxlp"}
_MAX_METADATA_BOX_BYTES = 1 << 24
# The fields of SizeHeader in ISO/IEC 18181-1.
_SIZE_HEADER_BYTES = 9
_LENGTH_BIT_COUNTS = (9, 13, 18, 30)
_ASPECT_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
_LOSSLESS_QUALITY = 100
_MAX_PIXEL_BYTES = 16  # RGBA of float32.
_ANIMATION_PIXEL_BYTES = 4  # RGBA of uint8.


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Return a source for the frames, or for the JPEG file that a recompressed JPEG reconstructs."""
    data = file.read()
    boxes = {b"jxlc": data} if data.startswith(_CODESTREAM_SIGNATURE) else _read_boxes(data)
    codestream = boxes.get(b"jxlc") or boxes.get(b"jxlp", b"")[_PREFIX_BYTES:]
    height, width = _read_size(codestream)

    def decode_image() -> ImageData:
        if b"jbrd" in boxes:
            jpeg_data = imagecodecs.jpegxl_decode_jpeg(data, numthreads=get_thread_count())
            return jpeg.open_source(io.BytesIO(jpeg_data), options).read_frames()
        image = _create_image(_decode_samples(data, height * width, options.max_pixels), height, width, boxes)
        check_image_size([image.stacks[0].data.shape], options.max_pixels)
        return image

    # The channel count and the dtype are unknown before decoding.
    return DecoderSource([StackSpec((1, height, width, 3), np.dtype(np.uint8))], decode_image)


def _read_boxes(data: bytes) -> dict[bytes, bytes]:
    """Return the first payload of each box type. EXIF and XMP boxes are decompressed."""
    boxes: dict[bytes, bytes] = {}
    for box_type, payload in iter_complete_boxes(data):
        if box_type == b"brob" and payload[:_BOX_TYPE_BYTES] in _METADATA_BOX_TYPES - boxes.keys():
            with suppress(imagecodecs.BrotliError):
                content = imagecodecs.brotli_decode(payload[_BOX_TYPE_BYTES:], out=_MAX_METADATA_BOX_BYTES)
                box_type = payload[:_BOX_TYPE_BYTES]
                payload = bytes(content)
        boxes.setdefault(box_type, payload)
    return boxes


def _read_size(codestream: bytes) -> tuple[int, int]:
    """Return the height and the width. imagecodecs would allocate the image before reporting them."""
    if not codestream.startswith(_CODESTREAM_SIGNATURE):
        raise ValueError("the file has no codestream")
    bits = int.from_bytes(codestream[len(_CODESTREAM_SIGNATURE) :][:_SIZE_HEADER_BYTES], "little")

    def read_bits(bit_count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << bit_count)
        return value

    def read_length() -> int:
        return 8 * (read_bits(5) + 1) if is_small else read_bits(_LENGTH_BIT_COUNTS[read_bits(2)]) + 1

    is_small = read_bits(1)
    height = read_length()
    ratio_code = read_bits(3)
    if not ratio_code:
        return height, read_length()
    numerator, denominator = _ASPECT_RATIOS[ratio_code]
    return height, height * numerator // denominator


def _decode_samples(data: bytes, frame_pixel_count: int, max_pixels: int) -> np.ndarray:
    """Decode into a buffer for one frame, or else for an animation. imagecodecs refuses a buffer that is too small."""
    for buffer_bytes in (_MAX_PIXEL_BYTES * frame_pixel_count, _ANIMATION_PIXEL_BYTES * max_pixels):
        buffer: Any = np.empty(buffer_bytes, np.uint8).data  # Only the pages that are written use memory.
        with suppress(ValueError):
            return imagecodecs.jpegxl_decode(data, numthreads=get_thread_count(), out=buffer)
    raise InputError(f"the frames exceed the limit of {max_pixels:,} pixels; --max-pixels raises it")


def _create_image(samples: np.ndarray, height: int, width: int, boxes: dict[bytes, bytes]) -> ImageData:
    frame_shapes = ((height, width), (width, height))  # libjxl has applied the orientation.
    if samples.ndim == 2 or (samples.ndim == 3 and samples.shape[:2] in frame_shapes and samples.shape[2] <= 4):
        samples = samples[None]
    has_alpha = samples.ndim == 4 and samples.shape[3] in (2, 4)
    features = [DiscardedFeature.CODESTREAM_COLOR_SPACE]
    if len(samples) > 1:
        features.append(DiscardedFeature.FRAME_TIMING)
    if boxes.keys() - _STRUCTURAL_BOX_TYPES - _METADATA_BOX_TYPES:
        features.append(DiscardedFeature.OTHER_BOXES)
    return ImageData((split_alpha(samples, has_alpha),), _parse_metadata(boxes), discarded_features=tuple(features))


def _parse_metadata(boxes: dict[bytes, bytes]) -> Metadata:
    exif_box = boxes.get(b"Exif", b"")
    exif = exif_box[_PREFIX_BYTES + int.from_bytes(exif_box[:_PREFIX_BYTES]) :]
    metadata = parse_metadata({"exif": exif, "xmp": boxes.get(b"xml ")})
    return orient_metadata(metadata, read_orientation(IfdParser(metadata.exif or b"")))


def write_image(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write one frame, which is lossless if `quality` is None or 100."""
    image = source.read_frames()
    (samples,) = image.stacks[0].interleave_alpha()
    is_lossless = quality in (None, _LOSSLESS_QUALITY)
    try:
        data = imagecodecs.jpegxl_encode(
            np.ascontiguousarray(samples[..., 0] if samples.shape[-1] == 1 else samples),
            level=None if is_lossless else quality,
            lossless=is_lossless,
            usecontainer=True,
            numthreads=get_thread_count(),
        )
    except imagecodecs.JpegxlError as error:
        raise OutputError(f"the jxl encoder failed: {error}") from error
    file.write(data)
    exif = image.metadata.exif
    for box_type, payload in ((b"Exif", exif and bytes(_PREFIX_BYTES) + exif), (b"xml ", image.metadata.xmp)):
        if payload:
            file.write(struct.pack(">I4s", 8 + len(payload), box_type) + payload)
    return ()
