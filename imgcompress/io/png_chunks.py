"""Define the PNG chunk structures that are common to the reader and the writer."""

import struct
import zlib

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

# The color type in IHDR is a combination of these flags.
COLOR_FLAG = 2
ALPHA_FLAG = 4

# The fields are the payload length and the chunk type.
CHUNK_HEADER_STRUCT = struct.Struct(">I4s")
# The fields of fcTL are the sequence number, width, height, left, top, delay numerator, delay denominator, disposal
# method and blend operation.
FRAME_CONTROL_STRUCT = struct.Struct(">5I2H2B")


def serialize_chunk(chunk_type: bytes, *payload_fragments: bytes) -> list[bytes]:
    """Return the header, the payload fragments and the CRC-32 of a chunk, without copying the payload."""
    checksum = zlib.crc32(chunk_type)
    for fragment in payload_fragments:
        checksum = zlib.crc32(fragment, checksum)
    payload_bytes = sum(map(len, payload_fragments))
    return [CHUNK_HEADER_STRUCT.pack(payload_bytes, chunk_type), *payload_fragments, struct.pack(">I", checksum)]
