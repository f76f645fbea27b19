"""Remove the metadata from a JPEG file without changing its entropy-coded data."""

import io
import re
import struct
from contextlib import suppress

import imagecodecs

from imgcompress.exceptions import InputError
from imgcompress.io.exif import EXIF_PREFIX, IDENTITY_ORIENTATION, ORIENTATION_TAG, TIFF_HEADERS, read_orientation
from imgcompress.io.ifd import TYPE_SHORT, IfdParser
from imgcompress.io.jpeg_markers import (
    ADOBE_SIGNATURE,
    APP0,
    APP1,
    APP2,
    APP14,
    DEFINE_HIERARCHICAL_PROGRESSION,
    DEFINE_NUMBER_OF_LINES,
    END_OF_IMAGE,
    END_OF_IMAGE_SEQUENCE,
    ICC_SIGNATURE,
    JFIF_SIGNATURE,
    LENGTH_BYTES,
    MARKER_BYTES,
    MARKER_PREFIX,
    MIN_ARITHMETIC_FRAME_MARKER,
    START_OF_IMAGE,
    START_OF_SCAN,
)
from imgcompress.io.jpeg_scans import find_frame_header, read_segments, summarize_scans
from imgcompress.io.jpeg_trailer import find_coded_data_end, is_sufficient_prefix
from imgcompress.utils.limits import MAX_PIXELS

# The pattern excludes restart markers, which belong to the data of a scan.
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
# Decoders infer the color model from the JFIF segment. This payload has no resolution and no thumbnail.
_MINIMAL_JFIF_PAYLOAD = JFIF_SIGNATURE + b"\1\1\0\0\1\0\1\0\0"
_ADOBE_PAYLOAD_BYTES = 12
# The last bits of a valid scan may not affect any pixel, so fewer unused bytes before EOI are retained.
_MIN_UNUSED_SCAN_BYTES = 8
_MAX_PIXELS_PER_BYTE = 512  # Huffman coding requires at least 1 bit per block of 64 pixels.


def strip_jpeg_metadata(data: bytes) -> bytes:
    """Return the first image of the JPEG file `data` with no metadata except its color space and orientation."""
    # If the scans cannot be parsed, the first EOI or SOI marker delimits the image.
    with suppress(InputError, ValueError, struct.error):
        data = data[: _find_last_scan_end(data)]
    fragments = [data[:MARKER_BYTES]]
    scan_fragment_count = 0  # The number of fragments up to the end of the latest scan.
    offset = MARKER_BYTES
    is_in_scan = False
    has_seen_exif = False
    while True:
        match = _MARKER_PATTERN.search(data, offset)
        if is_in_scan:
            scan_end = match.start() if match else len(data)
            fragments.append(data[offset:scan_end])
            scan_fragment_count = len(fragments)
        if match is None:
            break
        marker = match[0][1]
        if marker in (START_OF_IMAGE, END_OF_IMAGE):
            break
        is_in_scan = marker == START_OF_SCAN
        payload_offset = match.end() + LENGTH_BYTES
        offset = match.end() + int.from_bytes(data[match.end() : payload_offset])
        payload = data[payload_offset:offset]
        if marker >= APP0 and scan_fragment_count:
            continue
        if marker == APP1 and payload.startswith(EXIF_PREFIX) and not has_seen_exif:
            payload = _strip_exif_payload(payload)
            has_seen_exif = True
        elif marker >= APP0:
            payload = _strip_application_payload(marker, payload)
        if payload:
            segment_header = struct.pack(">BBH", MARKER_PREFIX, marker, LENGTH_BYTES + len(payload))
            fragments.append(segment_header + payload)
        if marker == DEFINE_NUMBER_OF_LINES:  # This segment completes the preceding scan.
            scan_fragment_count = len(fragments)
    return b"".join([*fragments[: scan_fragment_count or None], END_OF_IMAGE_SEQUENCE])


def _find_last_scan_end(data: bytes) -> int:
    """Return the offset at which the coded data of the first image in `data` ends."""
    file = io.BytesIO(data)
    segments = list(read_segments(file))
    if any(marker == DEFINE_HIERARCHICAL_PROGRESSION for marker, _ in segments):
        return len(data)  # `summarize_scans` parses only the first of several frames.
    last_scan = summarize_scans(data, segments, file.tell()).last_scan
    frame_marker, frame_header = find_frame_header(segments)
    height, width = struct.unpack_from(">xHH", frame_header)
    if height == 0:
        return len(data)  # A DNL segment after the first scan declares the height.
    max_pixel_count = min(MAX_PIXELS, _MAX_PIXELS_PER_BYTE * len(data))
    if frame_marker >= MIN_ARITHMETIC_FRAME_MARKER or height * width > max_pixel_count:
        return last_scan.stop
    try:
        pixels = imagecodecs.jpeg8_decode(data[: last_scan.stop] + END_OF_IMAGE_SEQUENCE)
    except (imagecodecs.Jpeg8Error, ImportError):
        return last_scan.stop
    if data.startswith(END_OF_IMAGE_SEQUENCE, last_scan.stop):
        prefix_bytes = last_scan.stop - _MIN_UNUSED_SCAN_BYTES
        if prefix_bytes <= last_scan.start or not is_sufficient_prefix(data, prefix_bytes, pixels):
            return last_scan.stop
    return find_coded_data_end(data, last_scan, pixels)


def _strip_application_payload(marker: int, payload: bytes) -> bytes:
    """Return the color space information of an application or comment segment, or b"" if it has none."""
    if marker == APP0 and payload.startswith(JFIF_SIGNATURE):
        return _MINIMAL_JFIF_PAYLOAD
    if marker == APP2 and payload.startswith(ICC_SIGNATURE):
        return payload
    if marker == APP14 and payload.startswith(ADOBE_SIGNATURE):
        return payload[:_ADOBE_PAYLOAD_BYTES]
    return b""


def _strip_exif_payload(payload: bytes) -> bytes:
    """Return an EXIF payload that contains only the orientation, or b"" if the orientation is 1."""
    orientation = read_orientation(IfdParser(payload[len(EXIF_PREFIX) :]))
    if orientation == IDENTITY_ORIENTATION:
        return b""
    entry_count = 1
    value_count = 1
    ifd = struct.pack(">HHHIH6x", entry_count, ORIENTATION_TAG, TYPE_SHORT, value_count, orientation)
    return EXIF_PREFIX + TIFF_HEADERS[">"] + ifd
