"""Parse and serialize the PNG chunks that contain metadata."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.io.metadata import PNG_FIXED_POINT_SCALE, RAW_APP1_KEYWORD, RAW_EXIF_KEYWORD, XMP_KEYWORD

_INCHES_PER_METER = 1 / 0.0254
_UNIT_METER = 1
# The fields of pHYs are the pixels per unit in x and in y, and the unit. Unit 0 declares only an aspect ratio.
_RESOLUTION_STRUCT = struct.Struct(">IIB")
_MAX_INFLATED_BYTES = 64 << 20

_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_METADATA_KEYWORDS = (XMP_KEYWORD, RAW_EXIF_KEYWORD, RAW_APP1_KEYWORD)
# The keyword terminator, the compression flag and method, and an empty language tag and translated keyword.
_UNCOMPRESSED_ITXT_FIELDS = bytes(5)

_DISCARDED_CHUNK_FEATURES = {
    **dict.fromkeys(_TEXT_CHUNK_TYPES, DiscardedFeature.TEXT_CHUNKS),
    b"mDCV": DiscardedFeature.HDR_LUMINANCE,
    b"cLLI": DiscardedFeature.HDR_LUMINANCE,
    b"gmAP": DiscardedFeature.GAIN_MAP,
    b"caBX": DiscardedFeature.CONTENT_CREDENTIALS,
}


class PngMetadataParser:
    """An accumulator of the metadata in ancillary chunks.

    Attributes
    ----------
    info : dict
        The metadata, with the keys that `parse_metadata` expects.
    discarded_features : list of DiscardedFeature
        The chunk contents that are invalid, or that `Metadata` cannot represent, in file order.
    """

    def __init__(self) -> None:
        self.info: dict[str, Any] = {}
        self.discarded_features: list[DiscardedFeature] = []

    def parse_chunk(self, chunk_type: bytes, payload: bytes) -> None:
        """Add the contents of a chunk that is not structural to `info` or to `discarded_features`."""
        previous_info = self.info.copy()
        try:
            self._parse_payload(chunk_type, payload)
        except (ValueError, struct.error, zlib.error):
            self.discarded_features.append(DiscardedFeature.DAMAGED_METADATA)
        # A repeated chunk overwrites the value of its predecessor.
        if any(self.info[key] != value for key, value in previous_info.items()):
            self.discarded_features.append(DiscardedFeature.OTHER_CHUNKS)

    def _parse_payload(self, chunk_type: bytes, payload: bytes) -> None:
        raw_keyword, _, body = payload.partition(b"\0")
        if chunk_type in _TEXT_CHUNK_TYPES and raw_keyword.decode("latin-1") in _METADATA_KEYWORDS:
            self.info[raw_keyword.decode()] = _parse_text(chunk_type, body).decode(errors="surrogateescape")
        elif chunk_type in _DISCARDED_CHUNK_FEATURES:
            self.discarded_features.append(_DISCARDED_CHUNK_FEATURES[chunk_type])
        elif chunk_type == b"pHYs" and len(payload) == _RESOLUTION_STRUCT.size:
            self._parse_resolution(payload)
        elif chunk_type == b"iCCP":
            self.info["icc_profile"] = _inflate_metadata(body[1:])  # The first byte is the compression method.
        elif chunk_type == b"gAMA":
            (gamma,) = struct.unpack(">I", payload)
            self.info["gamma"] = gamma / PNG_FIXED_POINT_SCALE
        elif chunk_type == b"cHRM":
            self.info["chromaticity"] = [value / PNG_FIXED_POINT_SCALE for value in struct.unpack(">8I", payload)]
        elif chunk_type == b"sRGB":
            (self.info["srgb"],) = struct.unpack("B", payload)
        elif chunk_type == b"cICP":
            (self.info["cicp"],) = struct.unpack("4s", payload)
        elif chunk_type == b"eXIf":
            self.info["exif"] = payload
        elif chunk_type != b"tIME":  # The modification time does not apply to a newly written image.
            self.discarded_features.append(DiscardedFeature.OTHER_CHUNKS)

    def _parse_resolution(self, payload: bytes) -> None:
        x_resolution, y_resolution, unit = _RESOLUTION_STRUCT.unpack(payload)
        if not unit and x_resolution != y_resolution:
            self.discarded_features.append(DiscardedFeature.PIXEL_ASPECT_RATIO)
        # Unit 0 results in 0 dpi, which `parse_metadata` ignores.
        units_per_inch = unit / _INCHES_PER_METER
        self.info["dpi"] = (x_resolution * units_per_inch, y_resolution * units_per_inch)


def _parse_text(chunk_type: bytes, body: bytes) -> bytes:
    """Return the text of a text chunk, whose `body` follows the keyword terminator."""
    if chunk_type == b"iTXt":
        # The compression flag and method precede the language tag, the translated keyword and the text.
        is_compressed = body.startswith(b"\1")
        *_, text = body[2:].split(b"\0", 2)
        return _inflate_metadata(text) if is_compressed else text
    if chunk_type == b"zTXt":
        return _inflate_metadata(body[1:])  # The first byte is the compression method.
    return body


def _inflate_metadata(data: bytes) -> bytes:
    decompressor = zlib.decompressobj()
    inflated_data = decompressor.decompress(data, _MAX_INFLATED_BYTES)
    if not decompressor.eof:
        raise ValueError(
            f"the zlib stream of the metadata has not ended after {len(inflated_data):,} decompressed bytes; "
            f"expected a complete stream of at most {_MAX_INFLATED_BYTES:,}"
        )
    return inflated_data


def iter_metadata_chunks(metadata: Metadata) -> Iterator[tuple[bytes, ...]]:
    """Yield the type and the payload fragments of each chunk that stores a field of `metadata`."""
    if metadata.icc:
        yield b"iCCP", b"ICC profile\0\0", zlib.compress(metadata.icc)
    if metadata.gamma:
        yield b"gAMA", metadata.gamma
    if metadata.chromaticities:
        yield b"cHRM", metadata.chromaticities
    if metadata.srgb:
        yield b"sRGB", metadata.srgb
    if metadata.cicp:
        yield b"cICP", metadata.cicp
    if metadata.dpi:
        x_resolution, y_resolution = (round(dpi * _INCHES_PER_METER) for dpi in metadata.dpi)
        yield b"pHYs", _RESOLUTION_STRUCT.pack(x_resolution, y_resolution, _UNIT_METER)
    if metadata.exif:
        yield b"eXIf", metadata.exif
    if metadata.xmp:
        yield b"iTXt", XMP_KEYWORD.encode(), _UNCOMPRESSED_ITXT_FIELDS, metadata.xmp
