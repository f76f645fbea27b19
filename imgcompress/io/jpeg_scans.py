"""Parse a JPEG stream and verify that its scans are complete, because libjpeg decodes missing data as gray."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import cycle, takewhile
from operator import mul
from typing import BinaryIO, NamedTuple

import numpy as np

from imgcompress.exceptions import InputError
from imgcompress.io.color import BT601_LUMA_COEFFICIENTS
from imgcompress.io.exif import EXIF_PREFIX, TIFF_SIGNATURES
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, TRUNCATION_PROBE, read_exact
from imgcompress.io.jpeg_markers import (
    APP1,
    DEFINE_HUFFMAN_TABLE,
    END_OF_IMAGE,
    END_OF_IMAGE_SEQUENCE,
    FRAME_MARKERS,
    LENGTH_BYTES,
    LOSSLESS_FRAME_MARKERS,
    MARKER_BYTES,
    MARKER_PREFIX,
    MIN_ARITHMETIC_FRAME_MARKER,
    PROGRESSIVE_FRAME_MARKERS,
    RESTART_MARKERS,
    SEGMENT_MARKERS,
    START_OF_IMAGE,
    START_OF_SCAN,
)

# Each segment is a (marker, payload) pair.
Segments = list[tuple[int, bytes]]

_SEGMENT_HEADER_BYTES = MARKER_BYTES + LENGTH_BYTES

# These fields are in the frame header.
_PRECISION_OFFSET = 0
_WIDTH_FIELD = slice(3, 5)
_COMPONENT_COUNT_OFFSET = 5
_FRAME_COMPONENT_ID_FIELDS = slice(6, None, 3)
# These fields are in the scan header.
_SCAN_COMPONENT_ID_FIELDS = slice(1, -3, 2)
_PROGRESSION_FIELDS = slice(-3, None)
_LOW_BIT_POSITION_MASK = 0x0F

_BLOCK_SIZE = 8
_ALL_COEFFICIENTS_MASK = 2**64 - 1  # One bit represents each coefficient of a block.
_GRAY_TOLERANCE = 2

STUFFED_FF = b"\xff\0"
# In entropy-coded data, 0xFF is followed only by a stuffed zero, a restart marker or a fill byte.
_MARKER_PATTERN = re.compile(rb"\xff[^\0\xff]")
# This pattern excludes restart markers and reserved markers.
_SEGMENT_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
# The probe contains every restart marker, so the decoder receives more data whichever one it expects.
SCAN_PROBE = TRUNCATION_PROBE + b"".join(
    bytes([MARKER_PREFIX, marker]) + TRUNCATION_PROBE for marker in RESTART_MARKERS
)


class StreamSegment(NamedTuple):
    """A marker segment and its byte range in the stream, including the marker."""

    marker: int
    payload: bytes
    start_offset: int
    end_offset: int


class ScanSummary(NamedTuple):
    """The structure of a JPEG stream after its first scan header."""

    scan_count: int
    end_offset: int  # The offset of the marker that ends the image, or the stream size.
    last_scan: slice  # The byte range from the end of the last scan header to the next marker other than RST.
    is_fully_refined: bool  # The scan headers cover the least significant bit of every coefficient.


def read_segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and the payload of each segment, up to and including the first scan header.

    Extraneous bytes between segments are common, and are skipped as in libjpeg.
    """
    file.seek(MARKER_BYTES)
    marker = 0
    while marker != START_OF_SCAN:
        header = file.read(_SEGMENT_HEADER_BYTES)
        if len(header) < _SEGMENT_HEADER_BYTES:
            raise InputError(f"{TRUNCATED_MESSAGE}: it ends at offset {file.tell()}; expected a scan header (SOS)")
        if header[0] == MARKER_PREFIX and header[1] in SEGMENT_MARKERS:
            marker = header[1]
            payload_bytes = max(0, int.from_bytes(header[MARKER_BYTES:]) - LENGTH_BYTES)
            yield marker, read_exact(file, payload_bytes)
        else:
            file.seek(1 - _SEGMENT_HEADER_BYTES, os.SEEK_CUR)


def iter_stream_segments(data: bytes, offset: int) -> Iterator[StreamSegment]:
    """Yield the segments of `data` from `offset`, skipping entropy-coded data.

    The last segment is the first EOI or SOI marker, which has no payload, unless `data` ends before one.
    """
    while match := _SEGMENT_MARKER_PATTERN.search(data, offset):
        marker = match[0][1]
        if marker in (START_OF_IMAGE, END_OF_IMAGE):
            yield StreamSegment(marker, b"", match.start(), match.end())
            return
        payload_offset = match.end() + LENGTH_BYTES
        offset = match.end() + int.from_bytes(data[match.end() : payload_offset])
        yield StreamSegment(marker, data[payload_offset:offset], match.start(), offset)


def find_payloads(segments: Segments, marker: int, signature: bytes) -> list[bytes]:
    """Return the data after `signature` of all segments that have `marker` and start with `signature`."""
    return [
        payload[len(signature) :]
        for segment_marker, payload in segments
        if segment_marker == marker and payload.startswith(signature)
    ]


def list_exif_fragments(segments: Segments) -> list[bytes]:
    """Return the fragments of the first EXIF block. A later segment with a TIFF header starts another block."""
    fragments = find_payloads(segments, APP1, EXIF_PREFIX)
    continuation_fragments = takewhile(lambda fragment: not fragment.startswith(TIFF_SIGNATURES), fragments[1:])
    return [*fragments[:1], *continuation_fragments]


def find_frame_header(segments: Segments) -> tuple[int, bytes]:
    """Return the marker and the payload of the start-of-frame segment."""
    for marker, payload in segments:
        if marker in FRAME_MARKERS:
            return marker, payload
    raise ValueError(f"none of the {len(segments)} header segments is a frame header (SOF); expected 1")


def is_lossy_jpeg(segments: Segments) -> bool:
    """Return whether the frame header declares a DCT-based coding process."""
    frame_marker, _ = find_frame_header(segments)
    return frame_marker not in LOSSLESS_FRAME_MARKERS


def decode_verified(
    data: bytes, segments: Segments, first_scan_offset: int, decode: Callable[[bytes], np.ndarray]
) -> tuple[np.ndarray, int]:
    """Decode a JPEG stream, and verify that every pixel is determined by its data.

    Parameters
    ----------
    data : bytes
        The stream, which may lack the end-of-image marker or have trailing data.
    segments : list of (int, bytes)
        The output of `read_segments`.
    first_scan_offset : int
        The offset of the entropy-coded data of the first scan.
    decode : callable
        Decodes a stream to an array of shape ([1,] height, width[, channel_count]).

    Returns
    -------
    pixels : ndarray
        The output of `decode`.
    end_offset : int
        The offset in `data` at which the image ends.

    Raises
    ------
    InputError
        If the stream is truncated.
    ValueError
        If a restart interval is missing.
    """
    frame_marker, frame_header = find_frame_header(segments)
    is_progressive = frame_marker in PROGRESSIVE_FRAME_MARKERS
    summary = summarize_scans(data, segments, first_scan_offset)
    has_end_marker = data.startswith(END_OF_IMAGE_SEQUENCE, summary.end_offset)
    # An arithmetic coder omits its trailing zeros, so only the end marker shows that its data is complete.
    is_arithmetic = frame_marker >= MIN_ARITHMETIC_FRAME_MARKER
    if not has_end_marker and (is_arithmetic or not summary.is_fully_refined):
        raise InputError(f"{TRUNCATED_MESSAGE}: expected the end-of-image marker at offset {summary.end_offset}")
    if has_end_marker:
        pixels = decode(data)
        # Verification requires a second decoding, so it is skipped if nothing indicates truncation.
        has_standard_scans = summary.is_fully_refined and (summary.scan_count == 1 or is_progressive)
        if is_arithmetic or (has_standard_scans and not _is_last_block_gray(pixels, frame_header)):
            return pixels, summary.end_offset + MARKER_BYTES
    stream = _strip_padding(data, summary.end_offset, has_end_marker)
    if not has_end_marker:
        pixels = decode(stream + END_OF_IMAGE_SEQUENCE)
    probed_pixels = decode(stream + SCAN_PROBE + END_OF_IMAGE_SEQUENCE)
    if not np.array_equal(pixels, probed_pixels):
        raise InputError(
            f"{TRUNCATED_MESSAGE}: the scan data ends at offset {len(stream)}; expected data up to the last pixel"
        )
    end_marker_bytes = MARKER_BYTES if has_end_marker else 0
    return pixels, summary.end_offset + end_marker_bytes


def _strip_padding(data: bytes, end_offset: int, has_end_marker: bool) -> bytes:
    """Return ``data[:end_offset]`` without trailing padding."""
    # An interrupted download may be padded with zeros.
    padding_values = b"\xff" if has_end_marker else b"\0\xff"
    stream = data[:end_offset].rstrip(padding_values)
    if data.startswith(STUFFED_FF, len(stream)):
        stream += STUFFED_FF
    return stream


def summarize_scans(data: bytes, segments: Segments, first_scan_offset: int) -> ScanSummary:
    """Parse all scans of the stream `data`. See `decode_verified` for the parameters."""
    frame_marker, frame_header = find_frame_header(segments)
    is_progressive = frame_marker in PROGRESSIVE_FRAME_MARKERS
    pending_masks = dict.fromkeys(frame_header[_FRAME_COMPONENT_ID_FIELDS], _ALL_COEFFICIENTS_MASK)
    missing_component_ids = set(pending_masks)
    scan_count = 0
    marker, payload = segments[-1]
    offset = first_scan_offset
    while True:
        next_marker, end_offset = _find_scan_end(data, offset)
        if marker == START_OF_SCAN:
            last_scan = slice(offset, end_offset)
            scan_count += 1
            component_ids = payload[_SCAN_COMPONENT_ID_FIELDS]
            missing_component_ids.difference_update(component_ids)
            completed_mask = _parse_completed_coefficients(payload) if is_progressive else _ALL_COEFFICIENTS_MASK
            for component_id in component_ids:
                pending_masks[component_id] = pending_masks.get(component_id, 0) & ~completed_mask
        marker = next_marker
        if not any(pending_masks.values()) or marker in (START_OF_IMAGE, END_OF_IMAGE):
            break
        length_offset = end_offset + MARKER_BYTES
        payload_offset = length_offset + LENGTH_BYTES
        offset = length_offset + int.from_bytes(data[length_offset:payload_offset])
        if offset > len(data):
            raise InputError(
                f"{TRUNCATED_MESSAGE}: the segment at offset {end_offset} ends at offset {offset}; "
                f"expected at most the stream size {len(data)}"
            )
        payload = data[payload_offset:offset]
    if missing_component_ids:
        raise InputError(
            f"{TRUNCATED_MESSAGE}: components {sorted(missing_component_ids)} have no scan; "
            "expected at least 1 per component"
        )
    is_fully_refined = not any(pending_masks.values())
    return ScanSummary(scan_count, end_offset, last_scan, is_fully_refined)


def _parse_completed_coefficients(scan_header: bytes) -> int:
    """Return the bit mask of the coefficients whose least significant bit is in a progressive scan."""
    first_index, last_index, bit_positions = scan_header[_PROGRESSION_FIELDS]
    if bit_positions & _LOW_BIT_POSITION_MASK:
        return 0
    return (2 << last_index) - (1 << first_index)


def _find_scan_end(data: bytes, offset: int) -> tuple[int, int]:
    """Return the first marker from `offset` that is not a restart marker, and its offset.

    Restart markers are numbered cyclically, so a marker out of sequence indicates missing data.
    """
    is_in_sequence = True
    for expected_marker, match in zip(cycle(RESTART_MARKERS), _MARKER_PATTERN.finditer(data, offset)):
        marker = match[0][1]
        if marker not in RESTART_MARKERS:
            # Any other marker belongs to trailing data, whose bytes are arbitrary.
            if not is_in_sequence and marker in (DEFINE_HUFFMAN_TABLE, START_OF_SCAN, END_OF_IMAGE):
                raise ValueError(
                    f"a restart interval is missing from the scan at offset {offset}; expected consecutive RST markers"
                )
            return marker, match.start()
        is_in_sequence &= marker == expected_marker
    return END_OF_IMAGE, len(data)


def _is_last_block_gray(pixels: np.ndarray, frame_header: bytes) -> bool:
    """Return whether the last block has the luma of a missing block. Its chroma may come from adjacent blocks."""
    channel_count = frame_header[_COMPONENT_COUNT_OFFSET]
    mid_gray = 1 << (frame_header[_PRECISION_OFFSET] - 1)
    luma_weights: tuple[float, ...] = BT601_LUMA_COEFFICIENTS
    if channel_count != 3:
        luma_weights = (0,) * (channel_count - 1) + (1,)
    # Fast path: in almost all images, the luma of the last pixel already differs from `mid_gray`.
    last_pixel = map(pixels.item, range(-channel_count, 0))
    last_pixel_luma = sum(map(mul, last_pixel, luma_weights))
    if abs(last_pixel_luma - mid_gray) > _GRAY_TOLERANCE:
        return False
    width = int.from_bytes(frame_header[_WIDTH_FIELD])
    rows = pixels.reshape(-1, width, channel_count)
    block_top = (len(rows) - 1) // _BLOCK_SIZE * _BLOCK_SIZE
    block_left = (width - 1) // _BLOCK_SIZE * _BLOCK_SIZE
    block_luma = rows[block_top:, block_left:] @ luma_weights
    return bool(np.abs(block_luma - mid_gray).max() <= _GRAY_TOLERANCE)
