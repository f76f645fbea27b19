"""Write PNG and APNG at 8 or 16 bits. The writer is optimized for speed, and uses no inter-frame differences."""

import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import imagecodecs
import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.animation import DISPOSE_NONE
from imgcompress.io.png_chunks import ALPHA_FLAG, COLOR_FLAG, FRAME_CONTROL_STRUCT, PNG_SIGNATURE, serialize_chunk
from imgcompress.io.png_metadata import iter_metadata_chunks

_BLEND_SOURCE = 0
_NO_FILTER = 0
_SUB_FILTER = 1
_DEFLATE_LEVEL = 1
_MAX_DATA_CHUNK_BYTES = 1 << 20
_MAX_DELAY_TERM = 0xFFFF


def write_image(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write `source` as PNG, or as APNG if it has frame durations. `quality` is ignored, and nothing is discarded."""
    image = source.read_frames()
    file.write(PNG_SIGNATURE)
    for chunk in _iter_chunks(image):
        file.writelines(serialize_chunk(*chunk))
    return ()


def _iter_chunks(image: ImageData) -> Iterator[tuple[bytes, ...]]:
    """Yield the type and the payload fragments of each chunk."""
    (stack,) = image.stacks
    spec = stack.spec
    yield b"IHDR", _serialize_header(spec)
    yield from iter_metadata_chunks(image.metadata)
    if image.durations:
        yield b"acTL", struct.pack(">II", spec.frame_count, image.loop_count)
    sequence_number = 0
    for index, frame in enumerate(stack.interleave_alpha()):
        if image.durations:
            yield b"fcTL", _serialize_frame_control(sequence_number, spec, image.durations[index])
            sequence_number += 1
        for data in _compress_frame(frame):
            if index == 0:
                yield b"IDAT", data
            else:
                yield b"fdAT", struct.pack(">I", sequence_number), data
                sequence_number += 1
    yield (b"IEND",)


def _serialize_header(spec: StackSpec) -> bytes:
    color_type = COLOR_FLAG if spec.channel_count == 3 else 0
    if spec.has_alpha:
        color_type |= ALPHA_FLAG
    bit_depth = 8 * spec.dtype.itemsize
    return struct.pack(">IIBB3x", spec.width, spec.height, bit_depth, color_type)


def _serialize_frame_control(sequence_number: int, spec: StackSpec, duration_milliseconds: float) -> bytes:
    """Return the fcTL payload of a frame that replaces the entire canvas."""
    left = 0
    top = 0
    delay = _approximate_delay(duration_milliseconds)
    return FRAME_CONTROL_STRUCT.pack(
        sequence_number, spec.width, spec.height, left, top, *delay, DISPOSE_NONE, _BLEND_SOURCE
    )


def _approximate_delay(duration_milliseconds: float) -> tuple[int, int]:
    """Return the closest duration in seconds that has a 16-bit numerator and a 16-bit denominator."""
    from fractions import Fraction

    duration_seconds = Fraction(min(duration_milliseconds / 1000, _MAX_DELAY_TERM))
    if duration_seconds <= 1:
        return duration_seconds.limit_denominator(_MAX_DELAY_TERM).as_integer_ratio()
    frame_rate = (1 / duration_seconds).limit_denominator(_MAX_DELAY_TERM)
    return frame_rate.denominator, frame_rate.numerator


def _compress_frame(frame: np.ndarray) -> Iterator[bytes]:
    """Yield the fragments of the zlib stream of `frame`, whose shape is (height, width, channel_count)."""
    data = compress_passes([convert_to_scanlines(frame)], pixel_bytes=frame[0, 0].nbytes)
    for offset in range(0, len(data), _MAX_DATA_CHUNK_BYTES):
        yield data[offset : offset + _MAX_DATA_CHUNK_BYTES]


def convert_to_scanlines(samples: np.ndarray) -> np.ndarray:
    """Return the big-endian bytes of 8-bit or 16-bit `samples`, with shape (height, row_bytes)."""
    big_endian_samples = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">"))
    return big_endian_samples.reshape(len(samples), -1).view(np.uint8)


def compress_passes(passes: Sequence[np.ndarray], pixel_bytes: int | None) -> bytes:
    """Return the zlib stream of scanlines, with the Sub filter for `pixel_bytes`, or with no filter if it is None.

    Each pass has the shape (height, row_bytes). Compared with the default settings, a fixed filter at libdeflate
    level 1 takes about 10% of the time, and adds about 10% to the size.
    """
    filtered_data = np.empty(sum(len(scanlines) + scanlines.size for scanlines in passes), np.uint8)
    offset = 0
    for scanlines in passes:
        end_offset = offset + len(scanlines) + scanlines.size
        filtered_scanlines = filtered_data[offset:end_offset].reshape(len(scanlines), -1)
        filtered_scanlines[:, 0] = _SUB_FILTER if pixel_bytes else _NO_FILTER
        filtered_scanlines[:, 1:] = scanlines
        if pixel_bytes:
            filtered_scanlines[:, 1 + pixel_bytes :] -= scanlines[:, :-pixel_bytes]
        offset = end_offset
    return bytes(imagecodecs.deflate_encode(filtered_data, level=_DEFLATE_LEVEL))  # type: ignore[arg-type]
