"""The optional `tmpl` chunk, which stores the template of the source file. This module is part of the format."""

import hashlib
from typing import NamedTuple

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.metadata import Metadata
from imgcompress.lrk.binary import BinaryReader, serialize_deflated, serialize_length_prefixed, serialize_varint
from imgcompress.lrk.provenance import DIGEST_BYTES
from imgcompress.utils.limits import MAX_METADATA_BYTES

TEMPLATE_TAG = b"tmpl"

_IS_EXACT_FLAG = 1
_HAS_TEMPLATE_ONLY_CONTENT_FLAG = 2
_IS_GZIP_FLAG = 4
_MIN_GZIP_HEADER_BYTES = 10
_MAX_FORMAT_NAME_BYTES = 32
_MAX_COPY_COUNT = 1 << 16
# The encoder searches the template for blocks of the metadata, and skips the rest of a field after this many misses.
_SEARCH_BLOCK_BYTES = 256
_MAX_MISS_COUNT = 8


class TemplateSummary(NamedTuple):
    """The fields of the chunk that are available without decompressing the template."""

    format_name: str
    is_exact: bool  # Restoring reproduces every sample of the source file.
    has_template_only_content: bool  # The template has content that the metadata chunks lack.
    is_gzip: bool = False  # The source file is compressed with gzip, and the template describes its content.


class StoredTemplate(NamedTuple):
    """The content of the chunk."""

    format_name: str
    data: bytes  # The result of `FileTemplate.serialize`.
    sample_digest: bytes  # The digest of the source file's sample data, or empty if restoring is lossy.
    has_template_only_content: bool
    gzip_header: bytes = b""

    @property
    def summary(self) -> TemplateSummary:
        is_exact = bool(self.sample_digest)
        return TemplateSummary(self.format_name, is_exact, self.has_template_only_content, bool(self.gzip_header))


class _DictionaryCopy(NamedTuple):
    """A range of the template that is stored as a reference to the metadata chunks."""

    template_offset: int
    dictionary_offset: int
    size_bytes: int


def serialize_template(template: StoredTemplate, metadata: Metadata) -> bytes:
    """Return the content of the chunk. The ICC profile, EXIF and XMP are referenced instead of stored twice."""
    copies = _find_copies(template.data, metadata)
    copy_fields = [serialize_varint(len(copies))]
    literals = []
    end_offset = 0
    for copy in copies:
        literals.append(template.data[end_offset : copy.template_offset])
        copy_fields += map(serialize_varint, (len(literals[-1]), copy.dictionary_offset, copy.size_bytes))
        end_offset = copy.template_offset + copy.size_bytes
    literal_data = b"".join([*literals, template.data[end_offset:]])
    fields = [
        _serialize_leading_fields(template),
        _compute_template_digest(template),
        serialize_varint(len(literal_data)),
        serialize_deflated(literal_data),
        *copy_fields,
    ]
    return b"".join(fields)


def parse_template_summary(content: memoryview) -> TemplateSummary:
    """Parse the leading fields of the chunk."""
    return _read_summary(BinaryReader(content))


def parse_stored_template(content: memoryview, metadata: Metadata) -> StoredTemplate:
    """Parse the chunk, and verify the digest of the template."""
    reader = BinaryReader(content)
    summary = _read_summary(reader)
    sample_digest_bytes = DIGEST_BYTES if summary.is_exact else 0
    sample_digest = bytes(reader.read_bytes("sample_digest", sample_digest_bytes))
    gzip_header = bytes(reader.read_length_prefixed("gzip_header")) if summary.is_gzip else b""
    if summary.is_gzip and len(gzip_header) < _MIN_GZIP_HEADER_BYTES:
        raise DamagedFileError(f"gzip_header has {len(gzip_header)} bytes; expected at least {_MIN_GZIP_HEADER_BYTES}")
    template_digest = bytes(reader.read_bytes("template_digest", DIGEST_BYTES))
    literal_bytes = reader.read_varint("template_literal_bytes", 0, MAX_METADATA_BYTES)
    literal_reader = BinaryReader(reader.read_deflated("template_literals", literal_bytes))

    dictionary = memoryview(b"".join(_list_dictionary_fields(metadata)))
    remaining_copy_bytes = MAX_METADATA_BYTES - literal_bytes
    buffers = []
    for _ in range(reader.read_varint("copy_count", 0, _MAX_COPY_COUNT)):
        copy_distance = reader.read_varint("copy_distance")
        buffers.append(literal_reader.read_bytes("template_literals", copy_distance))
        offset = reader.read_varint("copy_offset", 0, len(dictionary))
        size_bytes = reader.read_varint("copy_bytes", 1, min(len(dictionary) - offset, remaining_copy_bytes))
        buffers.append(dictionary[offset : offset + size_bytes])
        remaining_copy_bytes -= size_bytes
    buffers.append(literal_reader.read_bytes("template_literals", literal_reader.remaining_bytes))
    reader.check_end("tmpl chunk")

    data = b"".join(buffers)
    template = StoredTemplate(summary.format_name, data, sample_digest, summary.has_template_only_content, gzip_header)
    actual_digest = _compute_template_digest(template)
    if actual_digest != template_digest:
        raise DamagedFileError(
            f"the template does not match its digest: it has {actual_digest.hex()}; expected {template_digest.hex()}"
        )
    return template


def _serialize_leading_fields(template: StoredTemplate) -> bytes:
    gzip_field = serialize_length_prefixed(template.gzip_header) if template.gzip_header else b""
    return _serialize_summary(template.summary) + template.sample_digest + gzip_field


def _serialize_summary(summary: TemplateSummary) -> bytes:
    flags = 0
    if summary.is_exact:
        flags |= _IS_EXACT_FLAG
    if summary.has_template_only_content:
        flags |= _HAS_TEMPLATE_ONLY_CONTENT_FLAG
    if summary.is_gzip:
        flags |= _IS_GZIP_FLAG
    return serialize_length_prefixed(summary.format_name.encode()) + serialize_varint(flags)


def _read_summary(reader: BinaryReader) -> TemplateSummary:
    format_name = bytes(reader.read_length_prefixed("template_format"))
    if not format_name.isalnum() or len(format_name) > _MAX_FORMAT_NAME_BYTES:
        raise DamagedFileError(
            f"template_format is {format_name!r:.40}; expected 1 to {_MAX_FORMAT_NAME_BYTES} ASCII letters and digits"
        )
    flags = reader.read_varint("template_flags", 0, _IS_EXACT_FLAG | _HAS_TEMPLATE_ONLY_CONTENT_FLAG | _IS_GZIP_FLAG)
    return TemplateSummary(
        format_name.decode(),
        is_exact=bool(flags & _IS_EXACT_FLAG),
        has_template_only_content=bool(flags & _HAS_TEMPLATE_ONLY_CONTENT_FLAG),
        is_gzip=bool(flags & _IS_GZIP_FLAG),
    )


def _compute_template_digest(template: StoredTemplate) -> bytes:
    hasher = hashlib.sha256(_serialize_leading_fields(template))
    hasher.update(template.data)
    return hasher.digest()[:DIGEST_BYTES]


def _list_dictionary_fields(metadata: Metadata) -> list[bytes]:
    return [metadata.icc or b"", metadata.exif or b"", metadata.xmp or b""]


def _find_copies(data: bytes, metadata: Metadata) -> list[_DictionaryCopy]:
    """Return sorted, disjoint ranges of `data` that also occur in the dictionary."""
    copies: list[_DictionaryCopy] = []
    field_offset = 0
    for field in _list_dictionary_fields(metadata):
        copies += _find_field_copies(data, field, field_offset)
        field_offset += len(field)
    disjoint_copies: list[_DictionaryCopy] = []
    end_offset = 0
    for copy in sorted(copies):
        if copy.template_offset >= end_offset:
            disjoint_copies.append(copy)
            end_offset = copy.template_offset + copy.size_bytes
    return disjoint_copies[:_MAX_COPY_COUNT]


def _find_field_copies(data: bytes, field: bytes, field_offset: int) -> list[_DictionaryCopy]:
    """Match `field` block by block, because the file may split it into segments or have another EXIF orientation."""
    copies: list[_DictionaryCopy] = []
    search_offset = 0
    miss_count = 0
    for block_offset in range(0, len(field) - _SEARCH_BLOCK_BYTES + 1, _SEARCH_BLOCK_BYTES):
        match_offset = data.find(field[block_offset : block_offset + _SEARCH_BLOCK_BYTES], search_offset)
        if match_offset < 0:
            miss_count += 1
            if miss_count > _MAX_MISS_COUNT:
                break
            continue
        dictionary_offset = field_offset + block_offset
        follows_previous_block = (
            bool(copies) and copies[-1].dictionary_offset + copies[-1].size_bytes == dictionary_offset
        )
        if follows_previous_block and match_offset == search_offset:
            copies[-1] = copies[-1]._replace(size_bytes=copies[-1].size_bytes + _SEARCH_BLOCK_BYTES)
        else:
            copies.append(_DictionaryCopy(match_offset, dictionary_offset, _SEARCH_BLOCK_BYTES))
        search_offset = match_offset + _SEARCH_BLOCK_BYTES
    return copies
