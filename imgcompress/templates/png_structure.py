"""The chunks of a PNG file, and their adaptation to the layout of the decoded frames."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from imgcompress.image.stack import StackSpec
from imgcompress.io.file_utils import get_file_size
from imgcompress.io.png_chunks import ALPHA_FLAG, CHUNK_HEADER_STRUCT, COLOR_FLAG, PNG_SIGNATURE, serialize_chunk
from imgcompress.templates.base import TemplateError
from imgcompress.templates.png_scanlines import PngHeader

_CHECKSUM_BYTES = 4
_ANIMATION_CHUNK_TYPES = (b"acTL", b"fcTL", b"fdAT")
_LAYOUT_CHUNK_TYPES = (b"IHDR", b"PLTE", b"tRNS")


class Chunk(NamedTuple):
    """A chunk as it is stored, whose checksum may be invalid."""

    chunk_type: bytes
    data: bytes  # Including the length, the type and the checksum.

    @property
    def payload(self) -> bytes:
        return self.data[CHUNK_HEADER_STRUCT.size : -_CHECKSUM_BYTES]

    @property
    def has_valid_checksum(self) -> bool:
        *_, checksum = serialize_chunk(self.chunk_type, self.payload)
        return self.data.endswith(checksum)


class PngSections(NamedTuple):
    """A PNG file, split at its image data."""

    prefix: bytes  # The signature and the chunks before the first IDAT.
    stream_fragments: list[bytes]  # The payloads of the IDAT chunks.
    suffix: bytes  # The chunks after the last IDAT, and the trailer.


def iter_chunks(file: BinaryIO) -> Iterator[Chunk]:
    """Yield the complete chunks before IEND. Afterwards, the position of `file` is the end of the last of them."""
    file_bytes = get_file_size(file)
    offset = file.seek(len(PNG_SIGNATURE))
    while offset + CHUNK_HEADER_STRUCT.size <= file_bytes:
        payload_bytes, chunk_type = CHUNK_HEADER_STRUCT.unpack(file.read(CHUNK_HEADER_STRUCT.size))
        chunk_bytes = CHUNK_HEADER_STRUCT.size + payload_bytes + _CHECKSUM_BYTES
        file.seek(offset)
        if chunk_type == b"IEND" or offset + chunk_bytes > file_bytes:
            return
        yield Chunk(chunk_type, file.read(chunk_bytes))
        offset += chunk_bytes


def split_file(file: BinaryIO, *, drop_animation: bool = False) -> PngSections:
    """Split a PNG file. If `drop_animation` is true, the chunks of APNG are in none of the sections."""
    prefix_buffers = [PNG_SIGNATURE]
    stream_fragments = []
    suffix_buffers: list[bytes] = []
    for chunk in iter_chunks(file):
        if chunk.chunk_type == b"IDAT":
            if suffix_buffers:
                raise TemplateError("its IDAT chunks are separated by another chunk; expected consecutive IDAT chunks")
            stream_fragments.append(chunk.payload)
        elif not (drop_animation and chunk.chunk_type in _ANIMATION_CHUNK_TYPES):
            section_buffers = suffix_buffers if stream_fragments else prefix_buffers
            section_buffers.append(chunk.data)
    suffix_buffers.append(file.read())
    return PngSections(b"".join(prefix_buffers), stream_fragments, b"".join(suffix_buffers))


def find_layout_payloads(prefix: bytes) -> dict[bytes, bytes]:
    """Return the payload of the last IHDR, PLTE and tRNS chunk of `prefix`, by chunk type."""
    chunks = iter_chunks(io.BytesIO(prefix))
    payloads = {chunk.chunk_type: chunk.payload for chunk in chunks if chunk.chunk_type in _LAYOUT_CHUNK_TYPES}
    if b"IHDR" not in payloads:
        raise TemplateError("no IHDR chunk precedes its image data; expected 1")
    return payloads


def create_plain_header(spec: StackSpec) -> PngHeader:
    """Return the header that stores frames of `spec` without a palette, a color key or interlacing."""
    color_type = COLOR_FLAG if spec.channel_count == 3 else 0
    if spec.has_alpha:
        color_type |= ALPHA_FLAG
    return PngHeader(spec.width, spec.height, 8 * spec.dtype.itemsize, color_type)


def convert_prefix(prefix: bytes, new_header: PngHeader) -> bytes:
    """Return `prefix` for the layout of `new_header`. Only the chunks that describe the old layout change."""
    payloads = find_layout_payloads(prefix)
    old_header = PngHeader.parse(payloads[b"IHDR"])
    # The PLTE of a truecolor image only suggests colors, so it remains valid.
    obsolete_types = (b"tRNS", b"PLTE", b"hIST") if old_header.has_palette else (b"tRNS",)
    buffers = [PNG_SIGNATURE]
    for chunk in iter_chunks(io.BytesIO(prefix)):
        if chunk.chunk_type == b"IHDR":
            payload = new_header.serialize()
        elif chunk.chunk_type == b"sBIT" and chunk.has_valid_checksum:
            payload = _convert_significant_bits(chunk.payload, old_header, new_header)
        elif chunk.chunk_type == b"bKGD" and chunk.has_valid_checksum:
            payload = _convert_background(chunk.payload, payloads.get(b"PLTE", b""), old_header, new_header)
        else:
            if chunk.chunk_type not in obsolete_types:
                buffers.append(chunk.data)
            continue
        if payload:
            buffers += serialize_chunk(chunk.chunk_type, payload)
    return b"".join(buffers)


def _convert_significant_bits(payload: bytes, old_header: PngHeader, new_header: PngHeader) -> bytes:
    """Return the payload of sBIT for `new_header`, or no bytes if `payload` is invalid."""
    if len(payload) != old_header.color_channel_count + old_header.has_alpha:
        return b""
    if new_header.color_channel_count < old_header.color_channel_count:
        payload = bytes([max(payload)])
    if new_header.has_alpha and not old_header.has_alpha:
        payload += bytes([new_header.bit_depth])
    return payload


def _convert_background(payload: bytes, palette: bytes, old_header: PngHeader, new_header: PngHeader) -> bytes:
    """Return the payload of bKGD for `new_header`, or no bytes if its layout cannot represent the color."""
    value = int.from_bytes(payload)
    if old_header.has_palette:
        color = palette[3 * value : 3 * value + 3]
        if new_header.color_channel_count == 1:
            color = color[:1] if len(set(color)) == 1 else b""
        return struct.pack(f">{len(color)}H", *color)
    if old_header.bit_depth < 8:
        max_value = (1 << old_header.bit_depth) - 1
        return struct.pack(">H", value * 255 // max_value) if value <= max_value else b""
    return payload
