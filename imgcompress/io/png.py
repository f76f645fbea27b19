"""Read PNG and APNG. This module parses the chunks and frames, and libpng decodes the samples at full bit depth."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.animation import DISPOSE_BACKGROUND, DISPOSE_NONE, AnimationFrame, composite_frames
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, get_file_size, has_content, read_exact
from imgcompress.io.metadata import list_damaged_metadata, list_unused_raw_profiles, parse_metadata
from imgcompress.io.orientation import apply_orientation
from imgcompress.io.pixels import drop_redundant_channels, split_alpha
from imgcompress.io.png_chunks import (
    ALPHA_FLAG,
    CHUNK_HEADER_STRUCT,
    COLOR_FLAG,
    FRAME_CONTROL_STRUCT,
    PNG_SIGNATURE,
    serialize_chunk,
)
from imgcompress.io.png_metadata import PngMetadataParser
from imgcompress.options.types import ReadOptions

_MAX_DIMENSION = 1_000_000  # This is the limit of libpng.
_PALETTE_COLOR_TYPE = 3
_DEFAULT_DELAY_DENOMINATOR = 100
_CHECKSUM_BYTES = 4
_SEQUENCE_NUMBER_BYTES = 4

# These fields are in IHDR.
_BIT_DEPTH_OFFSET = 8
_COLOR_TYPE_OFFSET = 9
_FIELDS_AFTER_DIMENSIONS = slice(8, None)
# These fields are in acTL.
_FRAME_COUNT_FIELD = slice(0, 4)
_LOOP_COUNT_FIELD = slice(4, None)

_PIXEL_CHUNK_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT")
# Apple's iDOT chunk contains only offsets into the pixel data.
_STRUCTURAL_CHUNK_TYPES = (*_PIXEL_CHUNK_TYPES, b"iDOT")
# These sentinel chunk types represent an ancillary chunk with an invalid checksum, and an unexpected end of file.
_DAMAGED_CHUNK = b"damaged"
_END_OF_FILE = b"end of file"

_DISCARDED_IMAGE_FEATURES = frozenset(
    {DiscardedFeature.FALLBACK_IMAGE, DiscardedFeature.ADDITIONAL_IMAGES, DiscardedFeature.GAIN_MAP}
)

# Maps the type of each chunk before the first IDAT to its payload.
_HeaderChunks = dict[bytes, bytes]


class _EncodedFrame(NamedTuple):
    data_fragments: list[bytes]  # Their concatenation is one zlib stream.
    width: int
    height: int
    left: int = 0
    top: int = 0
    duration_milliseconds: float = 0
    disposal: int = DISPOSE_NONE
    is_blended: bool = False


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the header of a PNG or APNG file, and return a source that decodes the file on request."""
    header_chunks = dict(_iter_chunks(file, stop_type=b"IDAT"))
    if _END_OF_FILE in header_chunks:
        raise InputError(f"{TRUNCATED_MESSAGE}: it ends after {get_file_size(file):,} bytes; expected an IDAT chunk")
    if b"CgBI" in header_chunks:
        _check_end_chunk(file)
        raise UnsupportedImageError("a PNG in Apple's CgBI variant, which is not supported; expected a standard PNG")
    if b"IHDR" not in header_chunks:
        raise ValueError("no header (IHDR) precedes the pixel data; expected IHDR before the first IDAT chunk")
    width, height, bit_depth, color_type = struct.unpack_from(">IIBB", header_chunks[b"IHDR"])
    if max(width, height) > _MAX_DIMENSION:
        _check_end_chunk(file)
        raise UnsupportedImageError(
            f"the PNG width or height is {max(width, height):,}; expected at most {_MAX_DIMENSION:,}; save it as TIFF"
        )
    channel_count = 3 if color_type & COLOR_FLAG else 1
    frame_count = _count_frames(file, header_chunks)
    dtype = np.dtype(np.uint16) if bit_depth == 16 else np.dtype(np.uint8)
    has_alpha = bool(color_type & ALPHA_FLAG) or b"tRNS" in header_chunks
    spec = StackSpec((frame_count, height, width, channel_count), dtype, has_alpha=has_alpha)
    return DecoderSource([spec], lambda: _decode_image(file, header_chunks, spec))


def _check_end_chunk(file: BinaryIO) -> None:
    """Raise InputError if the file ends before its IEND chunk."""
    if any(chunk_type == _END_OF_FILE for chunk_type, _ in _iter_chunks(file, stop_type=b"IEND")):
        raise InputError(f"{TRUNCATED_MESSAGE}: it ends after {get_file_size(file):,} bytes; expected an IEND chunk")


def _count_frames(file: BinaryIO, header_chunks: _HeaderChunks) -> int:
    """Return the expected number of frames.

    This is the maximum of the count in acTL and the number of fcTL chunks, so that undeclared frames are decoded and
    missing frames are detected.
    """
    if b"acTL" not in header_chunks:
        return 1
    declared_frame_count = int.from_bytes(header_chunks[b"acTL"][_FRAME_COUNT_FIELD])
    actual_frame_count = sum(chunk_type == b"fcTL" for chunk_type, _ in _iter_chunks(file, stop_type=b"IEND"))
    return max(declared_frame_count, actual_frame_count)


def _iter_chunks(file: BinaryIO, stop_type: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the payload of each chunk before the first chunk of `stop_type`, or a sentinel type."""
    file.seek(0)
    signature = read_exact(file, len(PNG_SIGNATURE))
    if signature != PNG_SIGNATURE:
        raise ValueError(f"the signature is {signature.hex()}; expected {PNG_SIGNATURE.hex()}")
    file_bytes = get_file_size(file)
    while True:
        header = file.read(CHUNK_HEADER_STRUCT.size)
        if len(header) < CHUNK_HEADER_STRUCT.size:
            break
        payload_bytes, chunk_type = CHUNK_HEADER_STRUCT.unpack(header)
        if chunk_type == stop_type:
            return
        if chunk_type == b"IEND":
            raise ValueError("the file has no pixel data (IDAT); expected an IDAT chunk before IEND")
        if payload_bytes > file_bytes - file.tell():
            break
        payload = file.read(payload_bytes)
        expected_checksum = serialize_chunk(chunk_type, payload)[-1]
        stored_checksum = file.read(_CHECKSUM_BYTES)
        # A prefix is sufficient, because the file may end inside the checksum.
        if expected_checksum.startswith(stored_checksum):
            yield chunk_type, payload
        elif chunk_type in _PIXEL_CHUNK_TYPES:
            raise ValueError(
                f"the checksum of chunk {chunk_type.decode()} is {stored_checksum.hex()}; "
                f"expected {expected_checksum.hex()}"
            )
        else:
            yield _DAMAGED_CHUNK, b""
    yield _END_OF_FILE, b""


def _decode_image(file: BinaryIO, header_chunks: _HeaderChunks, spec: StackSpec) -> ImageData:
    is_animated = b"acTL" in header_chunks
    has_palette = header_chunks[b"IHDR"][_COLOR_TYPE_OFFSET] == _PALETTE_COLOR_TYPE
    metadata_parser = PngMetadataParser()
    frames, is_truncated = _read_frames(file, spec, is_animated, has_palette, metadata_parser)
    try:
        stack = _decode_frames(frames, header_chunks, spec)
    except (ValueError, ImportError, imagecodecs.PngError) as error:
        if is_truncated:
            raise InputError(
                f"{TRUNCATED_MESSAGE}: the pixel data is incomplete after {get_file_size(file):,} bytes; "
                f"expected {spec.frame_count}×{spec.height}×{spec.width} pixels"
            ) from error
        raise
    metadata = parse_metadata(metadata_parser.info)
    discarded_features = metadata_parser.discarded_features + list_damaged_metadata(metadata_parser.info, metadata)
    discarded_features += list_unused_raw_profiles(metadata_parser.info, metadata)
    if has_palette:
        stack = drop_redundant_channels(stack, metadata.icc)
    durations = tuple(frame.duration_milliseconds for frame in frames) if is_animated else ()
    loop_count = int.from_bytes(header_chunks[b"acTL"][_LOOP_COUNT_FIELD]) if is_animated else 0
    image = ImageData(
        (stack,),
        metadata,
        durations=durations,
        loop_count=loop_count,
        discarded_features=tuple(dict.fromkeys(discarded_features)),
        is_palette_or_low_depth=has_palette or header_chunks[b"IHDR"][_BIT_DEPTH_OFFSET] < 8,
        is_converted=not _DISCARDED_IMAGE_FEATURES.isdisjoint(discarded_features),
    )
    return apply_orientation(image)


def _read_frames(
    file: BinaryIO, spec: StackSpec, is_animated: bool, has_palette: bool, metadata_parser: PngMetadataParser
) -> tuple[list[_EncodedFrame], bool]:
    """Return the encoded frames and whether the file is truncated. Pass all other chunks to `metadata_parser`."""
    frames = [] if is_animated else [_EncodedFrame([], spec.width, spec.height)]
    discarded_features = metadata_parser.discarded_features
    is_truncated = False
    for chunk_type, payload in _iter_chunks(file, stop_type=b"IEND"):
        if chunk_type == b"fcTL" and is_animated:
            frames.append(_parse_frame_control(payload))
        elif chunk_type == b"IDAT" and frames:
            frames[-1].data_fragments.append(payload)
        elif chunk_type == b"IDAT":
            discarded_features.append(DiscardedFeature.FALLBACK_IMAGE)
        elif chunk_type == b"fdAT" and is_animated:
            frames[-1].data_fragments.append(payload[_SEQUENCE_NUMBER_BYTES:])
        elif chunk_type == b"fdAT":
            discarded_features.append(DiscardedFeature.ADDITIONAL_IMAGES)
        elif chunk_type in (_DAMAGED_CHUNK, _END_OF_FILE):
            discarded_features.append(DiscardedFeature.DAMAGED_METADATA)
            is_truncated = chunk_type == _END_OF_FILE
        elif chunk_type == b"PLTE" and not has_palette:
            discarded_features.append(DiscardedFeature.OTHER_CHUNKS)  # The decoder ignores a suggested palette.
        elif chunk_type not in _STRUCTURAL_CHUNK_TYPES:
            metadata_parser.parse_chunk(chunk_type, payload)
    # The iteration stops after the header of IEND.
    if not is_truncated and has_content(file, file.tell() + _CHECKSUM_BYTES):
        discarded_features.append(DiscardedFeature.TRAILER)
    return frames, is_truncated


def _parse_frame_control(payload: bytes) -> _EncodedFrame:
    """Parse an fcTL chunk into a frame that has no data yet."""
    fields = FRAME_CONTROL_STRUCT.unpack(payload)
    _, width, height, left, top, delay_numerator, delay_denominator, disposal, blend_operation = fields
    duration_milliseconds = 1000 * delay_numerator / (delay_denominator or _DEFAULT_DELAY_DENOMINATOR)
    return _EncodedFrame([], width, height, left, top, duration_milliseconds, disposal, is_blended=blend_operation > 0)


def _decode_frames(frames: list[_EncodedFrame], header_chunks: _HeaderChunks, spec: StackSpec) -> FrameStack:
    if len(frames) != spec.frame_count:
        raise ValueError(f"the file has {len(frames)} of {spec.frame_count} frames; expected the count in acTL")
    if b"acTL" not in header_chunks:
        pixels = _decode_frame(frames[0], header_chunks)
        return split_alpha(pixels[None], has_alpha=pixels.shape[-1] in (2, 4))
    # This check precedes decoding, because the size limits apply only to the canvas.
    for index, frame in enumerate(frames):
        if frame.width > spec.width or frame.height > spec.height:
            raise ValueError(
                f"frame {index} is {frame.width}×{frame.height}, outside the canvas; "
                f"expected at most {spec.width}×{spec.height}"
            )
    decoded_frames = (
        AnimationFrame(_decode_frame(frame, header_chunks), frame.left, frame.top, frame.disposal, frame.is_blended)
        for frame in frames
    )
    is_opaque = not spec.has_alpha and _is_canvas_covered(frames, spec)
    return composite_frames(decoded_frames, spec, is_opaque=is_opaque)


def _is_canvas_covered(frames: list[_EncodedFrame], spec: StackSpec) -> bool:
    """Return whether the first frame covers the canvas, and no disposal exposes the background."""
    first_frame = frames[0]
    if (first_frame.height, first_frame.width) != (spec.height, spec.width) or first_frame.disposal != DISPOSE_NONE:
        return False
    return all(frame.disposal != DISPOSE_BACKGROUND for frame in frames)


def _decode_frame(frame: _EncodedFrame, header_chunks: _HeaderChunks) -> np.ndarray:
    """Decode `frame` to shape (height, width, channel_count), with PLTE and tRNS applied, and release its data."""
    header = struct.pack(">II", frame.width, frame.height) + header_chunks[b"IHDR"][_FIELDS_AFTER_DIMENSIONS]
    fragments = [PNG_SIGNATURE, *serialize_chunk(b"IHDR", header)]
    for chunk_type in (b"PLTE", b"tRNS"):
        if chunk_type in header_chunks:
            fragments += serialize_chunk(chunk_type, header_chunks[chunk_type])
    still_png = b"".join([*fragments, *serialize_chunk(b"IDAT", *frame.data_fragments), *serialize_chunk(b"IEND")])
    frame.data_fragments.clear()
    return imagecodecs.png_decode(still_png).reshape(frame.height, frame.width, -1)
