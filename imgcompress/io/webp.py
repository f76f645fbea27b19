"""Read WebP. This module parses the chunks and frames, and libwebp decodes the samples."""

import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.animation import DISPOSE_BACKGROUND, DISPOSE_NONE, AnimationFrame, composite_frames
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, get_file_size, has_content, read_exact
from imgcompress.io.metadata import list_damaged_metadata, parse_metadata
from imgcompress.io.orientation import apply_orientation
from imgcompress.io.pixels import split_alpha
from imgcompress.options.types import ReadOptions

_PIXEL_CHUNK_TYPES = (b"VP8 ", b"VP8L", b"ALPH", b"ANMF")
_METADATA_INFO_KEYS = {b"ICCP": "icc_profile", b"EXIF": "exif", b"XMP ": "xmp"}

_FILE_HEADER_BYTES = 12
_CHUNK_HEADER_BYTES = 8
_CHUNK_TYPE_BYTES = 4
_CHUNK_SIZE_FIELD = slice(4, 8)

# The canvas size is within this many bytes of the first payload, which is VP8X, VP8L or VP8.
_IMAGE_HEADER_BYTES = 10
_VP8X_WIDTH_FIELD = slice(4, 7)
_VP8X_HEIGHT_FIELD = slice(7, 10)
_VP8X_ALPHA_FLAG = 0x10
_VP8L_SIZE_FIELD = slice(1, 5)
_DIMENSION_BITS = 14
_DIMENSION_MASK = (1 << _DIMENSION_BITS) - 1

_ANIM_LOOP_COUNT_FIELD = slice(4, 6)

# These fields are in ANMF. The offsets are stored in units of 2 pixels.
_FRAME_LEFT_FIELD = slice(0, 3)
_FRAME_TOP_FIELD = slice(3, 6)
_FRAME_SIZE_FIELDS = slice(6, 12)
_FRAME_DURATION_OFFSET = 12
_FRAME_DURATION_BYTES = 3
_FRAME_FLAGS_OFFSET = 15
_FRAME_HEADER_BYTES = 16
_DISPOSE_FLAG = 0x01
_NO_BLEND_FLAG = 0x02

_MAX_FLUSH_BYTES = 4  # The maximum number of trailing zeros that flushing the encoder adds.
_MIN_INVALID_UNREAD_BYTES = 16  # The decoder leaves fewer bytes of a valid bitstream unread.


class _Chunk(NamedTuple):
    chunk_type: bytes
    payload_offset: int
    payload_bytes: int


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Index the chunks of a WebP file, and return a source that decodes the file on request."""
    chunks, discarded_features = _index_chunks(file)
    if not any(chunk.chunk_type in _PIXEL_CHUNK_TYPES for chunk in chunks):
        raise InputError(f"{TRUNCATED_MESSAGE}: it has no VP8, VP8L or ANMF chunk; expected at least 1")
    first_chunk = chunks[0]
    image_header = _read_bytes(file, first_chunk.payload_offset, min(first_chunk.payload_bytes, _IMAGE_HEADER_BYTES))
    width, height = _parse_canvas_size(first_chunk.chunk_type, image_header)
    frame_chunk_count = sum(chunk.chunk_type == b"ANMF" for chunk in chunks)
    frame_count = max(frame_chunk_count, 1)
    spec = StackSpec((frame_count, height, width, 3), np.dtype(np.uint8), has_alpha=True)
    return DecoderSource([spec], lambda: _decode_image(file, chunks, image_header, spec, discarded_features))


def _index_chunks(file: BinaryIO) -> tuple[list[_Chunk], list[DiscardedFeature]]:
    """Return the complete chunks, and the features that are lost to truncation or to a zero-filled end.

    A truncated file is accepted only if no pixel data can follow the point of truncation.
    """
    file_bytes = get_file_size(file)
    riff_header = read_exact(file, _CHUNK_HEADER_BYTES)
    riff_end = _CHUNK_HEADER_BYTES + _parse_uint(riff_header[_CHUNK_SIZE_FIELD])
    chunks: list[_Chunk] = []
    offset = _FILE_HEADER_BYTES
    has_all_pixels = False
    while offset + _CHUNK_HEADER_BYTES <= riff_end:
        file.seek(offset)
        header = file.read(_CHUNK_HEADER_BYTES)
        chunk = _Chunk(header[:_CHUNK_TYPE_BYTES], offset + _CHUNK_HEADER_BYTES, _parse_uint(header[_CHUNK_SIZE_FIELD]))
        chunk_end = chunk.payload_offset + chunk.payload_bytes
        is_last_chunk = chunk_end + 1 >= riff_end  # A padding byte may follow.
        has_all_pixels |= is_last_chunk and chunk.chunk_type in (b"EXIF", b"XMP ")
        if chunk.chunk_type == bytes(_CHUNK_TYPE_BYTES):
            feature = DiscardedFeature.DAMAGED_METADATA if has_all_pixels else DiscardedFeature.ZEROED_FRAMES
            return chunks, [feature]
        if chunk_end > file_bytes:
            is_exif_chunk = chunk.chunk_type == b"EXIF" and len(header) == _CHUNK_HEADER_BYTES
            if not has_all_pixels and not is_exif_chunk:
                raise InputError(
                    f"{TRUNCATED_MESSAGE}: the chunk at offset {offset} ends at offset {chunk_end}; "
                    f"expected at most the file size {file_bytes}"
                )
            return chunks, [DiscardedFeature.DAMAGED_METADATA]
        chunks.append(chunk)
        has_all_pixels |= chunk.chunk_type in (b"VP8 ", b"VP8L")
        offset = chunk_end + chunk.payload_bytes % 2
    return chunks, [DiscardedFeature.TRAILER] if has_content(file, offset) else []


def _has_unknown_or_duplicate_chunks(file: BinaryIO, chunks: list[_Chunk]) -> bool:
    """Return whether the file or a frame has a chunk of an unknown type, or repeats a chunk that must be unique."""
    frame_chunks = [chunk for chunk in chunks if chunk.chunk_type == b"ANMF"]
    chunk_types = [chunk.chunk_type for chunk in chunks if chunk.chunk_type != b"ANMF"]
    known_types = {b"VP8X", b"ANIM", *_METADATA_INFO_KEYS}
    if not frame_chunks:
        known_types.update(_PIXEL_CHUNK_TYPES)
    if len(set(chunk_types)) < len(chunk_types) or not known_types.issuperset(chunk_types):
        return True
    return any(_has_trailing_frame_data(file, frame_chunk) for frame_chunk in frame_chunks)


def _has_trailing_frame_data(file: BinaryIO, frame_chunk: _Chunk) -> bool:
    """Return whether an ANMF chunk contains data after its bitstream chunk."""
    offset = frame_chunk.payload_offset + _FRAME_HEADER_BYTES
    end_offset = frame_chunk.payload_offset + frame_chunk.payload_bytes
    while offset + _CHUNK_HEADER_BYTES <= end_offset:
        header = _read_bytes(file, offset, _CHUNK_HEADER_BYTES)
        payload_bytes = _parse_uint(header[_CHUNK_SIZE_FIELD])
        offset += _CHUNK_HEADER_BYTES + payload_bytes + payload_bytes % 2
        if not header.startswith(b"ALPH"):
            break
    return has_content(file, offset, end_offset)


def _read_bytes(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return read_exact(file, byte_count)


def _read_payload(file: BinaryIO, chunk: _Chunk) -> bytes:
    return _read_bytes(file, chunk.payload_offset, chunk.payload_bytes)


def _parse_uint(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _parse_canvas_size(chunk_type: bytes, image_header: bytes) -> tuple[int, int]:
    """Return the width and the height from the start of the first payload."""
    if chunk_type == b"VP8X":
        width = _parse_uint(image_header[_VP8X_WIDTH_FIELD]) + 1
        height = _parse_uint(image_header[_VP8X_HEIGHT_FIELD]) + 1
        return width, height
    if chunk_type == b"VP8L":
        packed_size = _parse_uint(image_header[_VP8L_SIZE_FIELD])
        width = (packed_size & _DIMENSION_MASK) + 1
        height = ((packed_size >> _DIMENSION_BITS) & _DIMENSION_MASK) + 1
        return width, height
    width_field, height_field = struct.unpack("<6xHH", image_header)
    return width_field & _DIMENSION_MASK, height_field & _DIMENSION_MASK


def _decode_image(
    file: BinaryIO,
    chunks: list[_Chunk],
    image_header: bytes,
    spec: StackSpec,
    discarded_features: list[DiscardedFeature],
) -> ImageData:
    payloads = {
        chunk.chunk_type: _read_payload(file, chunk) for chunk in chunks if chunk.chunk_type not in _PIXEL_CHUNK_TYPES
    }
    info = {key: payloads.get(chunk_type) for chunk_type, key in _METADATA_INFO_KEYS.items()}
    metadata = parse_metadata(info)
    frame_chunks = [chunk for chunk in chunks if chunk.chunk_type == b"ANMF"]
    if frame_chunks:
        frames = (_decode_frame(_read_payload(file, chunk)) for chunk in frame_chunks)
        has_alpha = bool(image_header[0] & _VP8X_ALPHA_FLAG)
        stack = composite_frames(frames, spec._replace(has_alpha=has_alpha))
    else:
        stack = _decode_still_image(file, chunks)
    discarded_features = discarded_features + list_damaged_metadata(info, metadata)
    if _has_unknown_or_duplicate_chunks(file, chunks):
        discarded_features.append(DiscardedFeature.OTHER_CHUNKS)
    is_animated = len(frame_chunks) > 1
    durations = tuple(_read_duration(file, chunk) for chunk in frame_chunks) if is_animated else ()
    loop_count = _parse_uint(payloads.get(b"ANIM", b"")[_ANIM_LOOP_COUNT_FIELD]) if is_animated else 0
    image = ImageData(
        (stack,),
        metadata,
        durations=durations,
        loop_count=loop_count,
        discarded_features=tuple(dict.fromkeys(discarded_features)),
        is_lossy=_has_lossy_bitstream(file, chunks),
    )
    return apply_orientation(image)


def _read_duration(file: BinaryIO, frame_chunk: _Chunk) -> float:
    """Read the duration of an ANMF chunk in milliseconds."""
    duration_field = _read_bytes(file, frame_chunk.payload_offset + _FRAME_DURATION_OFFSET, _FRAME_DURATION_BYTES)
    return float(_parse_uint(duration_field))


def _has_lossy_bitstream(file: BinaryIO, chunks: list[_Chunk]) -> bool:
    """Return whether the image or any frame is encoded with VP8."""
    chunk_types = {chunk.chunk_type for chunk in chunks}
    for chunk in chunks:
        if chunk.chunk_type == b"ANMF":
            chunk_types.add(_read_bytes(file, chunk.payload_offset + _FRAME_HEADER_BYTES, _CHUNK_TYPE_BYTES))
    # An ALPH chunk occurs only before a VP8 chunk.
    return b"VP8 " in chunk_types or b"ALPH" in chunk_types


def _decode_still_image(file: BinaryIO, chunks: list[_Chunk]) -> FrameStack:
    image_chunks = (
        _read_bytes(file, chunk.payload_offset - _CHUNK_HEADER_BYTES, _CHUNK_HEADER_BYTES + chunk.payload_bytes)
        for chunk in chunks
        if chunk.chunk_type == b"VP8X" or chunk.chunk_type in _PIXEL_CHUNK_TYPES
    )
    pixels = _decode_and_verify_chunks(list(image_chunks), has_alpha=None)
    return split_alpha(pixels[None], has_alpha=pixels.shape[2] == 4)


def _decode_frame(payload: bytes) -> AnimationFrame:
    """Decode the payload of an ANMF chunk as a still RGBA image of the frame's size."""
    flags = payload[_FRAME_FLAGS_OFFSET]
    header_chunk = struct.pack("<4sII6s", b"VP8X", _IMAGE_HEADER_BYTES, _VP8X_ALPHA_FLAG, payload[_FRAME_SIZE_FIELDS])
    frame_data = payload[_FRAME_HEADER_BYTES:]
    alpha_chunk_bytes = 0
    if frame_data.startswith(b"ALPH"):
        alpha_payload_bytes = _parse_uint(frame_data[_CHUNK_SIZE_FIELD])
        alpha_chunk_bytes = _CHUNK_HEADER_BYTES + alpha_payload_bytes + alpha_payload_bytes % 2
    serialized_chunks = [header_chunk, frame_data[:alpha_chunk_bytes], frame_data[alpha_chunk_bytes:]]
    disposal = DISPOSE_BACKGROUND if flags & _DISPOSE_FLAG else DISPOSE_NONE
    return AnimationFrame(
        _decode_and_verify_chunks(serialized_chunks, has_alpha=True),
        left=2 * _parse_uint(payload[_FRAME_LEFT_FIELD]),
        top=2 * _parse_uint(payload[_FRAME_TOP_FIELD]),
        disposal=disposal,
        is_blended=not flags & _NO_BLEND_FLAG,
    )


def _decode_and_verify_chunks(serialized_chunks: Sequence[bytes], has_alpha: bool | None) -> np.ndarray:
    """Decode chunks whose last one is the bitstream, and raise InputError if zeros have replaced its end.

    libwebp decodes such zeros as a flat image region, so it reads some of them, but not all. In contrast, it reads all
    zeros that an encoder wrote, and it reads no padding.
    """
    pixels = _decode_chunks(serialized_chunks, has_alpha)
    bitstream_chunk = serialized_chunks[-1]
    # If only the longer of these two prefixes is decodable, libwebp reads some of the zeros, but not all.
    stripped_bytes = len(bitstream_chunk.rstrip(b"\0")) + _MAX_FLUSH_BYTES
    shortened_bytes = len(bitstream_chunk) - _MIN_INVALID_UNREAD_BYTES
    if (
        stripped_bytes < shortened_bytes
        and _is_prefix_decodable(serialized_chunks, shortened_bytes, has_alpha)
        and not _is_prefix_decodable(serialized_chunks, stripped_bytes, has_alpha)
    ):
        raise InputError(
            f"{TRUNCATED_MESSAGE}: the last {len(bitstream_chunk) - stripped_bytes:,} bytes of the "
            "bitstream are zeros; expected coded data"
        )
    return pixels


def _is_prefix_decodable(serialized_chunks: Sequence[bytes], prefix_bytes: int, has_alpha: bool | None) -> bool:
    """Return whether decoding succeeds if the last chunk is truncated to `prefix_bytes`, including its header."""
    *leading_chunks, bitstream_chunk = serialized_chunks
    header = bitstream_chunk[:_CHUNK_TYPE_BYTES] + struct.pack("<I", prefix_bytes - _CHUNK_HEADER_BYTES)
    try:
        _decode_chunks([*leading_chunks, header + bitstream_chunk[_CHUNK_HEADER_BYTES:prefix_bytes]], has_alpha)
    except imagecodecs.WebpError:
        return False
    return True


def _decode_chunks(serialized_chunks: Sequence[bytes], has_alpha: bool | None) -> np.ndarray:
    """Decode chunks to shape (height, width, 3 or 4). If `has_alpha` is None, the bitstream determines it."""
    fragments = [b"WEBP"]
    for serialized_chunk in serialized_chunks:
        padding = bytes(len(serialized_chunk) % 2)
        fragments += [serialized_chunk, padding]
    riff_header = struct.pack("<4sI", b"RIFF", sum(map(len, fragments)))
    return imagecodecs.webp_decode(b"".join([riff_header, *fragments]), hasalpha=has_alpha)
