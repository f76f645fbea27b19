"""A parser of .lrk chunks that follows docs/format.md and is independent of `imgcompress.lrk`."""

import zlib

SIGNATURE_BYTES = 5  # The magic number and the version byte.
TAG_BYTES = 4
CHECKSUM_BYTES = 4


def append_crc32(body):
    """Return `body` followed by its checksum, so that a modified file passes checksum verification."""
    return bytes(body) + zlib.crc32(body).to_bytes(CHECKSUM_BYTES, "little")


def parse_varint(data, offset):
    """Return the value of the varint at `offset`, and the offset of the next byte."""
    value = 0
    shift = 0
    while True:
        byte = data[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, offset


def parse_chunk_list(body):
    """Return the (tag, content) pairs of a sequence of chunks, in file order."""
    chunks = []
    offset = 0
    while offset < len(body):
        tag = body[offset : offset + TAG_BYTES]
        content_bytes, offset = parse_varint(body, offset + TAG_BYTES)
        chunks.append((tag, body[offset : offset + content_bytes]))
        offset += content_bytes
    return chunks


def parse_file_chunks(data):
    """Return the content of each top-level chunk of a .lrk file, keyed by tag."""
    return dict(parse_chunk_list(data[SIGNATURE_BYTES:-CHECKSUM_BYTES]))


def iter_damaged_copies(data):
    """Yield two copies of `data` per offset: one truncated to `offset` bytes, one with a bit flip at `offset`."""
    for offset in range(len(data)):
        yield data[:offset]
        flipped_byte = data[offset] ^ (1 << offset % 8)
        yield data[:offset] + bytes([flipped_byte]) + data[offset + 1 :]
