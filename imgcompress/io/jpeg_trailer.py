"""Locate the end of the coded data of a JPEG scan that no marker terminates."""

from bisect import bisect_left

import imagecodecs
import numpy as np

from imgcompress.io.jpeg_markers import END_OF_IMAGE_SEQUENCE
from imgcompress.io.jpeg_scans import SCAN_PROBE, STUFFED_FF

_INVERTED_PROBE_BYTES = 16


def find_coded_data_end(data: bytes, last_scan: slice, pixels: np.ndarray) -> int:
    """Return the offset in `data` at which the Huffman-coded data of `last_scan` ends. `data` decodes to `pixels`.

    No marker delimits a trailer that directly follows the coded data, so this function searches for the shortest
    prefix that determines `pixels`. The number of decodings is logarithmic in the size of the trailer.
    """
    high_offset = last_scan.stop
    step_bytes = 1
    while high_offset - step_bytes > last_scan.start and is_sufficient_prefix(data, high_offset - step_bytes, pixels):
        high_offset -= step_bytes
        step_bytes *= 2
    low_offset = max(high_offset - step_bytes, last_scan.start) + 1
    end_offset = bisect_left(
        range(high_offset), True, lo=low_offset, key=lambda offset: is_sufficient_prefix(data, offset, pixels)
    )
    splits_stuffed_byte = data.startswith(STUFFED_FF, end_offset - 1)
    return min(end_offset + splits_stuffed_byte, last_scan.stop)


def is_sufficient_prefix(data: bytes, prefix_bytes: int, pixels: np.ndarray) -> bool:
    """Return whether ``data[:prefix_bytes]``, which ends in the last scan, decodes to `pixels` with any suffix."""
    prefix = data[:prefix_bytes]
    if prefix.endswith(b"\xff"):
        prefix += b"\0"
    inverted_bytes = bytes(value ^ 0xFF for value in data[len(prefix) : len(prefix) + _INVERTED_PROBE_BYTES])
    inverted_probe = inverted_bytes.replace(b"\xff", STUFFED_FF)
    return all(
        np.array_equal(imagecodecs.jpeg8_decode(prefix + probe + END_OF_IMAGE_SEQUENCE), pixels)
        for probe in (inverted_probe + SCAN_PROBE, SCAN_PROBE, b"")
    )
