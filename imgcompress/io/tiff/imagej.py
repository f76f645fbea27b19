"""The ImageJ description and the binary ImageJ metadata of `Metadata.stack_tags`."""

import re
import struct
from collections.abc import Container
from itertools import islice

from imgcompress.io.ifd import TYPE_LONG, IfdEntry, IfdParser
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.tag_structure import create_entry, create_text_entry, read_text

SIGNATURE = b"ImageJ="
_LAYOUT_KEYS = frozenset({"ImageJ", "images", "channels", "slices", "frames", "hyperstack", "mode"})
CALIBRATION_FUNCTION_KEY = "cf"
# The calibration function converts a stored sample to a physical quantity. Signed 16-bit samples depend on it.
SCALING_KEYS = _LAYOUT_KEYS | {CALIBRATION_FUNCTION_KEY, "vunit", "zeroclip", *(f"c{index}" for index in range(10))}
CALIBRATION_KEYS = SCALING_KEYS | {
    *("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "fps", "loop"),
    *("xorigin", "yorigin", "zorigin", "inverty", "min", "max"),
}

_TYPE_BYTE = 1
_MAGIC = int.from_bytes(b"IJIJ")
_MAGIC_BYTES = 4
_TYPE_RECORD_BYTES = 8
_LABEL_TYPE = int.from_bytes(b"labl")
_DISPLAY_TYPES = (int.from_bytes(b"rang"), int.from_bytes(b"luts"))
_ENCODING_BY_BYTE_ORDER = {"<": "utf-16-le", ">": "utf-16-be"}


def parse_properties(stack_tags: bytes) -> dict[str, str]:
    """Return the keys and values of the description. Latin-1 preserves their bytes."""
    description = read_text(stack_tags, tags.IMAGE_DESCRIPTION).decode("latin-1")
    return dict(re.findall(r"^(\w+)=([^\r\n]*)", description, re.MULTILINE))


def create_description_entry(stack_tags: bytes, keys: Container[str]) -> IfdEntry:
    """Return the description with only the properties in `keys`."""
    lines = [f"{key}={value}\n" for key, value in parse_properties(stack_tags).items() if key in keys]
    return create_text_entry("".join(lines).encode("latin-1"))


def list_labels(stack_tags: bytes) -> list[str]:
    """Return the first line of the label of each page. Further lines can contain a complete DICOM header."""
    parser = IfdParser(stack_tags)
    encoding = _ENCODING_BY_BYTE_ORDER[parser.byte_order]
    label_blocks = _parse_blocks(parser).get(_LABEL_TYPE, [])
    return [block.decode(encoding, errors="replace").partition("\n")[0] for block in label_blocks]


def create_display_entries(stack_tags: bytes) -> dict[int, IfdEntry]:
    """Return the binary metadata with only the labels, the display ranges and the lookup tables."""
    parser = IfdParser(stack_tags)
    byte_order = parser.byte_order
    blocks_by_type = {code: blocks for code, blocks in _parse_blocks(parser).items() if code in _DISPLAY_TYPES}
    if labels := list_labels(stack_tags):
        blocks_by_type[_LABEL_TYPE] = [label.encode(_ENCODING_BY_BYTE_ORDER[byte_order]) for label in labels]
    if not blocks_by_type:
        return {}
    type_records = [struct.pack(f"{byte_order}2I", code, len(blocks)) for code, blocks in blocks_by_type.items()]
    all_blocks = [struct.pack(f"{byte_order}I", _MAGIC) + b"".join(type_records)]
    all_blocks += [block for blocks in blocks_by_type.values() for block in blocks]
    byte_counts = struct.pack(f"{byte_order}{len(all_blocks)}I", *map(len, all_blocks))
    data = b"".join(all_blocks)
    return {
        tags.IMAGEJ_METADATA_BYTE_COUNTS: create_entry(TYPE_LONG, len(all_blocks), byte_counts),
        tags.IMAGEJ_METADATA: create_entry(_TYPE_BYTE, len(data), data),
    }


def _parse_blocks(parser: IfdParser) -> dict[int, list[bytes]]:
    """Return the blocks of the binary metadata by type. The first block lists the types and their block counts."""
    entries = parser.read_ifd((tags.IMAGEJ_METADATA_BYTE_COUNTS, tags.IMAGEJ_METADATA))
    byte_counts_entry = entries.get(tags.IMAGEJ_METADATA_BYTE_COUNTS)
    if tags.IMAGEJ_METADATA not in entries or byte_counts_entry is None or byte_counts_entry.field_type != TYPE_LONG:
        return {}
    data = entries[tags.IMAGEJ_METADATA].data
    blocks = []
    offset = 0
    for byte_count in map(int, parser.parse_values(byte_counts_entry)):
        blocks.append(data[offset : offset + byte_count])
        offset += byte_count
    remaining_blocks = iter(blocks)
    header = next(remaining_blocks, b"")
    if len(header) % _TYPE_RECORD_BYTES != _MAGIC_BYTES:
        return {}
    type_records = struct.iter_unpack(f"{parser.byte_order}2I", header[_MAGIC_BYTES:])
    return {code: list(islice(remaining_blocks, block_count)) for code, block_count in type_records}
