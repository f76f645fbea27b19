"""The description of a .lrk file or an image file, read without decoding any samples."""

import io
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from imgcompress.codecs.registry import CODECS, PayloadKind
from imgcompress.exceptions import InputError
from imgcompress.io.description import ImageDescription, parse_description
from imgcompress.io.photo_headers import PHOTO_FORMATS, PhotoHeader, read_photo_header
from imgcompress.io.registry import SIGNATURE_BYTES, identify_format
from imgcompress.lrk.container import MAGIC, ByteSource, locate_chunks
from imgcompress.lrk.header import HEADER_TAG, parse_header
from imgcompress.lrk.metadata import METADATA_TAGS, check_metadata_size, parse_metadata
from imgcompress.lrk.provenance import PROVENANCE_TAG, parse_provenance
from imgcompress.lrk.template import TEMPLATE_TAG, parse_stored_template, parse_template_summary
from imgcompress.pipeline.files import open_input

# Returns the content of a file-level chunk by its type, or None if the file does not have it.
ChunkGetter = Callable[[bytes], ByteSource | None]


def read_description(path: Path, max_pixels: int) -> ImageDescription:
    """Return the description of a .lrk file or an image file. It is empty if the file is invalid.

    Only the metadata is read, so the checksum of a .lrk file is not verified.
    """
    try:
        with open_input(path) as file:
            signature = file.read(SIGNATURE_BYTES)
            if signature.startswith(MAGIC):
                return describe_chunks(_open_chunks(file).get, max_pixels)
            file.seek(0)
            return parse_description(*_read_file_header(file, identify_format(signature)))
    except InputError:
        return ImageDescription()


def describe_chunks(get_chunk: ChunkGetter, max_pixels: int) -> ImageDescription:
    """Return the description in the chunks of a .lrk file. It is empty if the metadata is invalid."""
    try:
        return parse_description(*read_chunk_header(get_chunk, max_pixels))
    except InputError:
        return ImageDescription()


def read_chunk_header(get_chunk: ChunkGetter, max_pixels: int) -> PhotoHeader:
    """Return the metadata in the metadata chunks of a .lrk file, or in the header of its embedded file."""
    for codec in CODECS:
        payload = get_chunk(codec.chunk_type) if codec.payload_kind == PayloadKind.EMBEDDED_FILE else None
        if payload is None:
            continue
        if codec.header_module_name:
            return import_module(codec.header_module_name).read_header(payload)
        provenance_chunk = get_chunk(PROVENANCE_TAG)
        if provenance_chunk and parse_provenance(provenance_chunk[:]).format not in PHOTO_FORMATS:
            return PhotoHeader()  # Avoids reading a large file that cannot have a description.
        file_bytes = codec.load_file_codec().decode_file(payload[:], max_pixels)
        return _read_file_header(io.BytesIO(file_bytes), identify_format(file_bytes[:SIGNATURE_BYTES]))
    return _read_stored_header(get_chunk, max_pixels)


def _read_file_header(file: BinaryIO, format_name: str) -> PhotoHeader:
    return read_photo_header(file, format_name) if format_name in PHOTO_FORMATS else PhotoHeader()


def _read_stored_header(get_chunk: ChunkGetter, max_pixels: int) -> PhotoHeader:
    chunks = {tag: content[:] for tag in (HEADER_TAG, *METADATA_TAGS) if (content := get_chunk(tag)) is not None}
    check_metadata_size(chunks, max_pixels)
    metadata = parse_metadata(chunks, lambda: parse_header(chunks, max_pixels, has_slabs=True))
    template_chunk = get_chunk(TEMPLATE_TAG)
    if template_chunk is None:
        return PhotoHeader(metadata)
    template_content = template_chunk[:]
    if parse_template_summary(template_content).format_name != "jpeg":
        return PhotoHeader(metadata)
    return PhotoHeader(metadata, parse_stored_template(template_content, metadata).data)


def _open_chunks(file: BinaryIO) -> dict[bytes, ByteSource]:
    data = _FileRange(file, range(file.seek(0, io.SEEK_END)))
    return {tag: _FileRange(file, offsets) for tag, offsets in locate_chunks(data).items()}


class _FileRange:
    """A ByteSource that reads a range of an open file on access."""

    def __init__(self, file: BinaryIO, offsets: range) -> None:
        self._file = file
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, byte_slice: slice) -> memoryview:
        offsets = self._offsets[byte_slice]
        self._file.seek(offsets.start)
        return memoryview(self._file.read(len(offsets)))
