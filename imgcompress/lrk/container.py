"""The framing of a .lrk file: magic number, version, chunks, slab index and checksums.

Everything in this module is part of the format. See docs/format.md.
"""

import struct
import zlib
from collections.abc import Collection, Mapping
from typing import BinaryIO, NamedTuple, Protocol

from imgcompress.exceptions import DamagedFileError, InputError
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.utils.parallel import split_into_blocks

MAGIC = b"\x89LRK"
FORMAT_VERSION = 2

_SIGNATURE = MAGIC + bytes([FORMAT_VERSION])
_SLAB_TAG = b"SLAB"
_INDEX_TAG = b"INDX"
_TAG_BYTES = 4
_MAX_CHUNK_HEADER_BYTES = 16
_CHECKSUM_BYTES = 4
# The last fields of the index chunk: the offset of the first chunk after the slabs, and the checksum of those chunks.
_INDEX_FOOTER = struct.Struct("<QI")
_CHECKSUM_BLOCK_BYTES = 1 << 24

Chunks = Mapping[bytes, bytes | memoryview]


class ByteSource(Protocol):
    """The bytes of a file, which may be read on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, byte_range: slice, /) -> memoryview: ...


class SlabIndexEntry(NamedTuple):
    """The location of one slab."""

    frame_count: int
    byte_range: slice  # Within the file, including the tag and the length of the chunk.


def serialize_container(chunks: Chunks) -> bytes:
    """Return a complete .lrk file without slabs that contains `chunks` in iteration order."""
    return _append_checksum(_SIGNATURE + _serialize_chunks(chunks))


class SlabWriter:
    """A sequential writer of a .lrk file with slabs.

    Call `write_slab` for each slab in frame order, and then `write_trailer` once.

    Parameters
    ----------
    file : binary file
        The destination. It does not need to be seekable.

    Attributes
    ----------
    written_bytes : int
        The number of bytes that have been written to `file`.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.written_bytes = 0
        self._file = file
        self._index_entries = bytearray()
        self._checksum = 0
        self._write_bytes(_SIGNATURE)

    def write_slab(self, frame_count: int, chunks: Chunks) -> None:
        """Write a slab of `frame_count` frames that contains `chunks`."""
        content = _serialize_chunks(chunks)
        chunk_header = _SLAB_TAG + serialize_varint(len(content) + _CHECKSUM_BYTES)
        slab = _append_checksum(chunk_header + content)
        self._write_bytes(slab)
        self._index_entries += serialize_varint(frame_count) + serialize_varint(len(slab))

    def write_trailer(self, chunks: Chunks) -> None:
        """Write the file-level `chunks`, the slab index and the checksum of the file."""
        index_bytes = len(self._index_entries) + _INDEX_FOOTER.size
        index_header = _INDEX_TAG + serialize_varint(index_bytes)
        trailer = _serialize_chunks(chunks) + index_header + self._index_entries
        footer = _INDEX_FOOTER.pack(self.written_bytes, zlib.crc32(trailer))
        self._write_bytes(trailer + footer)
        self._write_bytes(self._checksum.to_bytes(_CHECKSUM_BYTES, "little"))

    def _write_bytes(self, data: bytes) -> None:
        self._file.write(data)
        self._checksum = zlib.crc32(data, self._checksum)
        self.written_bytes += len(data)


def parse_version(data: ByteSource) -> int:
    """Return the format version, or 0 if the file ends before the version byte."""
    return int.from_bytes(data[len(MAGIC) : len(_SIGNATURE)])


def starts_with_slab(prefix: bytes | memoryview) -> bool:
    """Return whether `prefix`, the first bytes of a file, is the start of a .lrk file with slabs."""
    expected_prefix = _SIGNATURE + _SLAB_TAG
    return prefix[: len(expected_prefix)] == expected_prefix


def verify_checksum(data: ByteSource) -> None:
    """Raise DamagedFileError if the checksum of the file does not match, or if its version is 0."""
    if not _has_valid_checksum(data):
        raise DamagedFileError(f"{_format_checksum_mismatch(data)}; the file was modified or truncated")
    if parse_version(data) == 0:
        raise DamagedFileError(f"the format version is 0; expected 1 to {FORMAT_VERSION}")


def parse_container(
    data: ByteSource, known_tags: Collection[bytes]
) -> tuple[dict[bytes, memoryview], list[SlabIndexEntry]]:
    """Verify and parse the file-level chunks and the slab index.

    Parameters
    ----------
    data : ByteSource
        A complete .lrk file.
    known_tags : collection of bytes
        The chunk types to return. Other optional chunks are skipped.

    Returns
    -------
    chunks : dict of bytes to memoryview
        The content of each chunk.
    slab_index : list of SlabIndexEntry
        Empty for a file without slabs. The slabs are not read; `parse_slab_chunks` verifies them.

    Raises
    ------
    InputError
        If `data` is not a .lrk file, is damaged, or requires a newer version of imgcompress.
    """
    _check_signature(data)
    footer = bytes(data[-_CHECKSUM_BYTES - _INDEX_FOOTER.size : -_CHECKSUM_BYTES])
    trailer_offset, trailer_checksum = _INDEX_FOOTER.unpack(footer.rjust(_INDEX_FOOTER.size))
    trailer = data[trailer_offset:-_CHECKSUM_BYTES]
    # Only the index identifies a file with slabs, so damage to the first slab does not affect other slabs.
    if len(trailer) > _INDEX_FOOTER.size and zlib.crc32(trailer[: -_INDEX_FOOTER.size]) == trailer_checksum:
        chunks = _parse_chunks(trailer, [*known_tags, _INDEX_TAG])
        return chunks, _parse_slab_index(chunks.get(_INDEX_TAG, b""), trailer_offset)
    if starts_with_slab(data[: len(_SIGNATURE) + _TAG_BYTES]):
        raise DamagedFileError(
            f"the checksum of the slab index is {trailer_checksum:08x}; expected the CRC-32 of the trailer at offset "
            f"{trailer_offset}; the file was modified or truncated"
        )
    verify_checksum(data)
    return _parse_chunks(data[len(_SIGNATURE) : -_CHECKSUM_BYTES], known_tags), []


def locate_chunks(data: ByteSource) -> dict[bytes, range]:
    """Return the offsets of the content of each file-level chunk, reading only the chunk headers.

    No checksum is verified, so the content must be treated as possibly damaged.
    """
    _check_signature(data)
    end_offset = len(data) - _CHECKSUM_BYTES
    offset = len(_SIGNATURE)
    if starts_with_slab(data[: offset + _TAG_BYTES]):
        footer = bytes(data[-_CHECKSUM_BYTES - _INDEX_FOOTER.size : end_offset])
        offset, _ = _INDEX_FOOTER.unpack(footer.rjust(_INDEX_FOOTER.size))
    offsets_by_tag: dict[bytes, range] = {}
    while offset < end_offset:
        header = data[offset : offset + _MAX_CHUNK_HEADER_BYTES]
        reader = BinaryReader(header)
        tag = _read_chunk_type(reader, offsets_by_tag)
        content_bytes = reader.read_varint("chunk_content", 0, end_offset - offset)
        content_offset = offset + len(header) - reader.remaining_bytes
        offset = content_offset + content_bytes
        offsets_by_tag[tag] = range(content_offset, offset)
    return offsets_by_tag


def parse_slab_chunks(slab: memoryview, known_tags: Collection[bytes]) -> dict[bytes, memoryview]:
    """Verify the checksum of a complete SLAB chunk, and return the chunks that it contains."""
    if not _has_valid_checksum(slab):
        raise DamagedFileError(_format_checksum_mismatch(slab))
    content = _parse_chunks(slab, [_SLAB_TAG]).get(_SLAB_TAG, memoryview(b""))
    return _parse_chunks(content[:-_CHECKSUM_BYTES], known_tags)


def _serialize_chunks(chunks: Chunks) -> bytes:
    fields: list[bytes | memoryview] = []
    for tag, content in chunks.items():
        fields += [tag, serialize_varint(len(content)), content]
    return b"".join(fields)


def _append_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")


def _has_valid_checksum(data: ByteSource) -> bool:
    """Return whether a file or a slab ends with the CRC-32 of its preceding bytes."""
    if len(data) <= _TAG_BYTES + _CHECKSUM_BYTES:
        return False
    checksum = 0
    for byte_range in split_into_blocks(len(data) - _CHECKSUM_BYTES, 1, _CHECKSUM_BLOCK_BYTES):
        checksum = zlib.crc32(data[byte_range], checksum)
    return checksum == int.from_bytes(data[-_CHECKSUM_BYTES:], "little")


def _format_checksum_mismatch(data: ByteSource) -> str:
    """Return the error message for a file or a slab that fails `_has_valid_checksum`."""
    stored_checksum = int.from_bytes(data[-_CHECKSUM_BYTES:], "little")
    return f"the checksum {stored_checksum:08x} does not match the content; expected the CRC-32 of the preceding bytes"


def _check_signature(data: ByteSource) -> None:
    """Raise InputError unless `data` starts with the magic number and a supported format version."""
    if len(data) == 0:
        raise InputError(f"the file is empty; expected the magic number {MAGIC!r}")
    magic = bytes(data[: len(MAGIC)])
    if magic != MAGIC:
        raise InputError(f"not a .lrk file: the magic number is {magic!r}; expected {MAGIC!r}")
    version = parse_version(data)
    if version > FORMAT_VERSION:
        hint = "upgrade imgcompress" if _has_valid_checksum(data) else "the file may be damaged"
        raise InputError(
            f"the file has format version {version}, which is newer than this imgcompress supports; "
            f"expected at most {FORMAT_VERSION}; {hint}"
        )


def _parse_slab_index(content: bytes | memoryview, trailer_offset: int) -> list[SlabIndexEntry]:
    """Parse the index chunk, and check that the last slab ends at `trailer_offset`."""
    reader = BinaryReader(content[: -_INDEX_FOOTER.size])
    entries = []
    offset = len(_SIGNATURE)
    while reader.remaining_bytes:
        frame_count = reader.read_varint("slab_frame_count", 1)
        slab_bytes = reader.read_varint("slab_bytes")
        byte_range = slice(offset, offset + slab_bytes)
        entries.append(SlabIndexEntry(frame_count, byte_range))
        offset += slab_bytes
    if offset != trailer_offset:
        raise DamagedFileError(f"the slabs in the index end at offset {offset}; expected {trailer_offset}")
    return entries


def _read_chunk_type(reader: BinaryReader, previous_tags: Collection[bytes]) -> bytes:
    tag = bytes(reader.read_bytes("chunk_type", _TAG_BYTES))
    if not tag.isalnum():
        raise DamagedFileError(f"chunk_type is {tag!r}; expected {_TAG_BYTES} ASCII letters or digits")
    if tag in previous_tags:
        raise DamagedFileError(f"the {tag.decode()} chunk is repeated; expected at most one")
    return tag


def _parse_chunks(data: memoryview, known_tags: Collection[bytes]) -> dict[bytes, memoryview]:
    """Parse a sequence of chunks, skipping unknown optional chunks, whose type starts with a lowercase letter."""
    reader = BinaryReader(data)
    chunks: dict[bytes, memoryview] = {}
    while reader.remaining_bytes:
        tag = _read_chunk_type(reader, chunks)
        content = reader.read_length_prefixed("chunk_content")
        if tag in known_tags:
            chunks[tag] = content
        elif not tag[:1].islower():
            raise InputError(
                f"the file needs a newer imgcompress: this version does not support the {tag.decode()} chunk"
            )
    return chunks
