"""The source file, compressed with deflate (chunk type DEFL)."""

import zlib

from imgcompress.lrk.binary import BinaryReader, serialize_deflated, serialize_varint
from imgcompress.lrk.container import MAGIC
from imgcompress.utils.limits import MAX_DECODED_BYTES, check_limit

# Not a lower bound: deflate is evaluated only if every competing encoding has at least this size ratio.
MIN_SIZE_RATIO = 0.95

_PROBE_COUNT = 8
_PROBE_BYTES = 1 << 14
_MAX_PROBE_RATIO = 0.98


def encode_file(file_bytes: bytes) -> bytes | None:
    """Return the size and the deflate stream of the file, or None for a .lrk file or incompressible probes."""
    if file_bytes.startswith(MAGIC):  # `open_lrk` recognizes a nested .lrk file only in an uncompressed payload.
        return None
    probe_stride = max(len(file_bytes) // _PROBE_COUNT, _PROBE_BYTES)
    probes = b"".join(file_bytes[offset : offset + _PROBE_BYTES] for offset in range(0, len(file_bytes), probe_stride))
    if len(zlib.compress(probes, 1)) > _MAX_PROBE_RATIO * len(probes):
        return None
    return serialize_varint(len(file_bytes)) + serialize_deflated(file_bytes)


def decode_file(payload: memoryview, max_pixels: int) -> bytes:
    """Decompress the file. `max_pixels` scales the limit on its size."""
    reader = BinaryReader(payload)
    size_bytes = reader.read_varint("file_bytes")
    check_limit(size_bytes, "bytes of an embedded file", MAX_DECODED_BYTES, max_pixels)
    file_bytes = reader.read_deflated("embedded_file", size_bytes)
    reader.check_end("DEFL payload")
    return file_bytes
