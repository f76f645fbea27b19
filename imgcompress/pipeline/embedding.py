"""Files that embed their source file, instead of encoding its samples."""

from pathlib import Path
from typing import NamedTuple

from imgcompress.codecs.registry import PayloadKind, list_eligible_codecs
from imgcompress.image.data import SourceFileInfo
from imgcompress.image.source import ImageSource
from imgcompress.io.jpeg_stripping import strip_jpeg_metadata
from imgcompress.io.registry import identify_format, is_instrument_format
from imgcompress.lrk.container import serialize_container
from imgcompress.lrk.header import EMPTY_HEADER, HEADER_TAG, Header, serialize_header
from imgcompress.options.target import ERROR_BOUND_KINDS, TargetKind
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.files import check_file_unchanged, open_input, read_signature
from imgcompress.pipeline.provenance import serialize_provenance_chunk

# A longer header is omitted, so that no .lrk file is more than 100 bytes larger than the file that it embeds.
_MAX_HEADER_BYTES = 32


class EmbeddedFile(NamedTuple):
    """A complete .lrk file that embeds its source file."""

    data: bytes
    codec_name: str
    header: Header


def embed_source(source: ImageSource, options: EncodeOptions, max_bytes: float) -> EmbeddedFile | None:
    """Return the smallest .lrk file of at most `max_bytes` that embeds the file of `source`, or None."""
    file_info = source.file_info
    payload = _select_payload(file_info, options, max_bytes)
    if payload is None:
        return None
    embedded_file = _assemble_file(payload, _compute_header(source), file_info, options)
    return embedded_file if len(embedded_file.data) <= max_bytes else None


def embed_unsupported_file(file_info: SourceFileInfo, options: EncodeOptions) -> EmbeddedFile:
    """Return the smallest .lrk file that embeds a valid file whose samples cannot be decoded."""
    payload = _select_payload(file_info, options, max_bytes=float("inf"))
    assert payload is not None
    return _assemble_file(payload, EMPTY_HEADER, file_info, options)


def can_embed_unsupported_file(file: Path | bytes, options: EncodeOptions) -> bool:
    """Return whether `options` are satisfied by embedding `file` without decoding it."""
    read_options = options.read_options
    is_unmodified = not (read_options.gray or read_options.strip or read_options.array or read_options.resize)
    if options.target.kind in ERROR_BOUND_KINDS:  # A study or an observation also has files without images.
        return is_unmodified and is_instrument_format(identify_format(read_signature(file)))
    return is_unmodified and options.target.kind in (TargetKind.LOSSLESS, TargetKind.PHOTO_QUALITY)


class _Payload(NamedTuple):
    codec_name: str
    chunk_type: bytes
    content: bytes


def _select_payload(file_info: SourceFileInfo, options: EncodeOptions, max_bytes: float) -> _Payload | None:
    is_stripped = options.read_options.strip
    # Only a JPEG can be stripped without decoding. Other formats may store a GPS position in unparsed fields.
    if file_info.file is None or (is_stripped and file_info.format_name != "jpeg"):
        return None
    source_bytes = file_info.size_bytes or 0
    if is_stripped:
        source_bytes = 0  # The stripped size is unknown, so no codec is excluded by its estimate.
    file_bytes = None
    best_payload = None
    for codec in list_eligible_codecs(PayloadKind.EMBEDDED_FILE, TargetKind.LOSSLESS, options.allow_external_codecs):
        file_codec = codec.load_file_codec()
        if file_codec.MIN_SIZE_RATIO * source_bytes > max_bytes:
            continue
        if file_bytes is None:
            file_bytes = _reread_file(file_info, is_stripped)
        content = file_codec.encode_file(file_bytes)
        if content is not None and len(content) <= max_bytes:
            best_payload = _Payload(codec.name, codec.chunk_type, content)
            max_bytes = len(content) - 1
    return best_payload


def _reread_file(file_info: SourceFileInfo, strip: bool) -> bytes:
    assert file_info.file is not None
    with open_input(file_info.file) as stream:
        file_bytes = stream.read()
    check_file_unchanged(file_info._replace(file=file_bytes))
    return strip_jpeg_metadata(file_bytes) if strip else file_bytes


def _compute_header(source: ImageSource) -> Header:
    """Return the header of all frames. Decoding them also rejects a damaged file."""
    if not source.is_streamable:
        return Header.from_image(source.read_frames())
    slab_images = map(source.placeholder.replace_stacks, source.iter_slabs())
    return Header.from_slab_headers([Header.from_image(slab_image) for slab_image in slab_images])


def _assemble_file(
    payload: _Payload, header: Header, file_info: SourceFileInfo, options: EncodeOptions
) -> EmbeddedFile:
    chunks = {payload.chunk_type: payload.content, **serialize_provenance_chunk(file_info, options, options.target)}
    # With the header, `decompress` reports the dimensions without decoding.
    header_content = serialize_header(header)
    if header.stacks and len(header_content) <= _MAX_HEADER_BYTES:
        chunks[HEADER_TAG] = header_content
    return EmbeddedFile(serialize_container(chunks), payload.codec_name, header)
