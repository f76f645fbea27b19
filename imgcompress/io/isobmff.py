"""Parse the boxes of the ISO base media file format (ISOBMFF), the container of HEIC and AVIF.

"Item" is the term of the HEIF specification for a coded image or a metadata block in the `meta` box.
"""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from imgcompress.exceptions import InputError
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, read_exact

# Maps a box type to the payloads of all boxes of that type, at any depth, in file order.
Boxes = dict[bytes, list[bytes]]
_FileT = TypeVar("_FileT")

# The fields are the box size and the box type.
_BOX_HEADER_STRUCT = struct.Struct(">I4s")
_SIZE_TO_END = 0
_SIZE_IN_LARGE_FIELD = 1
_LARGE_SIZE_BYTES = 8
_FULL_BOX_HEADER_BYTES = 4  # A full box starts with a 1-byte version and 3 bytes of flags.

# Maps the type of a container box to the offset of its first child in the payload.
_CHILD_OFFSETS = {
    b"meta": _FULL_BOX_HEADER_BYTES,
    b"stsd": 8,
    b"av01": 78,
    **dict.fromkeys((b"iprp", b"ipco", b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl"), 0),
}
_MEDIA_BOX_TYPES = (b"mdat", b"mpvd")

_ITEM_TYPE_BYTES = 4
_PROTECTION_INDEX_BYTES = 2
_REFERENCE_COUNT_BYTES = 2
_CODED_ITEM_TYPES = (b"hvc1", b"av01")
_METADATA_ITEM_TYPES = (b"Exif", b"mime")
_CONSTRUCTION_METHOD_MASK = 0x0F
_FILE_OFFSET_CONSTRUCTION_METHOD = 0
_LARGE_PROPERTY_INDEX_FLAG = 0x01
# Coded data ends with a stop bit, so this suffix indicates an interrupted download that was padded with zeros.
_ZERO_FILLED_SUFFIX = bytes(16)


class _FieldReader(io.BytesIO):
    def read_uint(self, byte_count: int) -> int:
        """Read a big-endian unsigned integer. A `byte_count` of 0 returns 0."""
        return int.from_bytes(read_exact(self, byte_count))


def parse_boxes(data: bytes) -> Boxes:
    """Return the payloads of all boxes by type, with b"" for media data. Raise InputError if an image is truncated."""
    boxes: Boxes = {}
    truncated_types = set()
    for box_type, start_offset, end_offset in _iter_boxes(data, 0, len(data)):
        if end_offset > len(data):
            truncated_types.add(box_type)
        payload = b"" if box_type in _MEDIA_BOX_TYPES else data[start_offset:end_offset]
        boxes.setdefault(box_type, []).append(payload)
    has_truncated_sequence = b"mdat" in truncated_types and b"moov" in boxes
    if has_truncated_sequence or not truncated_types.isdisjoint(_CHILD_OFFSETS):
        type_names = sorted(box_type.decode("latin-1") for box_type in truncated_types)
        raise InputError(
            f"{TRUNCATED_MESSAGE}: the boxes {type_names!a} are incomplete; "
            f"expected them to end within the file size of {len(data):,} bytes"
        )
    for item_type, extent in _iter_item_extents(boxes):
        is_coded_image = item_type in _CODED_ITEM_TYPES
        is_zero_filled = is_coded_image and data.endswith(_ZERO_FILLED_SUFFIX, extent.start, extent.stop)
        is_truncated = extent.stop > len(data) and item_type not in _METADATA_ITEM_TYPES
        if is_truncated:
            raise InputError(
                f"{TRUNCATED_MESSAGE}: the item at offset {extent.start} ends at offset {extent.stop}; "
                f"expected at most the file size {len(data)}"
            )
        if is_zero_filled:
            raise InputError(
                f"{TRUNCATED_MESSAGE}: the item at offset {extent.start} ends with {len(_ZERO_FILLED_SUFFIX)} "
                "zero bytes; expected a stop bit"
            )
    return boxes


def iter_complete_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the payload of each box. Raise InputError at a truncated box."""
    for box_type, start_offset, end_offset in _iter_boxes(data, 0, len(data)):
        if end_offset > len(data):
            raise InputError(
                f"{TRUNCATED_MESSAGE}: the box {box_type.decode('latin-1')!a} ends at offset {end_offset:,}; "
                f"expected at most {len(data):,}"
            )
        yield box_type, data[start_offset:end_offset]


def _iter_boxes(data: bytes, offset: int, end_offset: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type and the declared payload start and end of each box in a byte range, depth first."""
    while offset + _BOX_HEADER_STRUCT.size <= end_offset:
        box_bytes, box_type = _BOX_HEADER_STRUCT.unpack_from(data, offset)
        payload_start = offset + _BOX_HEADER_STRUCT.size
        if box_bytes == _SIZE_IN_LARGE_FIELD:
            box_bytes = int.from_bytes(data[payload_start : payload_start + _LARGE_SIZE_BYTES])
            payload_start += _LARGE_SIZE_BYTES
        payload_end = end_offset if box_bytes == _SIZE_TO_END else max(offset + box_bytes, payload_start)
        yield box_type, payload_start, payload_end
        children_end = min(payload_end, end_offset)
        if box_type == b"iinf" and payload_start < end_offset:
            version = data[payload_start]
            entry_count_bytes = 4 if version else 2
            yield from _iter_boxes(data, payload_start + _FULL_BOX_HEADER_BYTES + entry_count_bytes, children_end)
        elif box_type in _CHILD_OFFSETS:
            yield from _iter_boxes(data, payload_start + _CHILD_OFFSETS[box_type], children_end)
        offset = payload_end


def open_with_metadata_fallback(
    open_file: Callable[[bytes], _FileT], data: bytes, boxes: Boxes
) -> tuple[_FileT, list[DiscardedFeature]]:
    """Return ``open_file(data)`` and the discarded features.

    libheif and libavif reject a file with one invalid metadata item, so a failure is retried without EXIF and XMP.
    """
    if all(extent.stop <= len(data) for _, extent in _iter_item_extents(boxes)):
        with suppress(ValueError, SyntaxError, RuntimeError, EOFError, struct.error):
            return open_file(data), []
    return open_file(_disable_metadata_items(data)), [DiscardedFeature.DAMAGED_METADATA]


def _disable_metadata_items(data: bytes) -> bytes:
    """Return `data` with the type of each EXIF and XMP item replaced by one that decoders ignore."""
    edited_data = bytearray(data)
    for box_type, payload_start, _ in _iter_boxes(data, 0, len(data)):
        if box_type != b"infe":
            continue
        type_offset = payload_start + _get_item_type_offset(version=data[payload_start])
        type_field = slice(type_offset, type_offset + _ITEM_TYPE_BYTES)
        if data[type_field] in _METADATA_ITEM_TYPES:
            edited_data[type_field] = b"skip"
    return bytes(edited_data)


def _get_item_type_offset(version: int) -> int:
    """Return the offset of the item type in the payload of an `infe` box."""
    item_id_bytes = 4 if version == 3 else 2
    return _FULL_BOX_HEADER_BYTES + item_id_bytes + _PROTECTION_INDEX_BYTES


def parse_item_descriptions(boxes: Boxes) -> dict[int, bytes]:
    """Map each item ID to the four-character item type, followed by the item name and the content type."""
    descriptions = {}
    for payload in boxes.get(b"infe", []):
        type_offset = _get_item_type_offset(version=payload[0])
        item_id = int.from_bytes(payload[_FULL_BOX_HEADER_BYTES : type_offset - _PROTECTION_INDEX_BYTES])
        descriptions[item_id] = payload[type_offset:]
    return descriptions


def _iter_item_extents(boxes: Boxes) -> Iterator[tuple[bytes, slice]]:
    """Yield the item type and the byte range of each extent that is addressed by a file offset."""
    descriptions = parse_item_descriptions(boxes)
    for payload in boxes.get(b"iloc", []):
        for item_id, extent in _iter_item_locations(payload):
            if item_id in descriptions:
                yield descriptions[item_id][:_ITEM_TYPE_BYTES], extent


def _iter_item_locations(payload: bytes) -> Iterator[tuple[int, slice]]:
    """Yield the item ID and the byte range of each extent in an `iloc` box that is addressed by a file offset."""
    reader = _FieldReader(payload)
    version = reader.read_uint(1)
    reader.read_uint(3)  # Skip the flags.
    # Each field size is stored in 4 bits.
    offset_bytes, length_bytes = divmod(reader.read_uint(1), 16)
    base_offset_bytes, index_bytes = divmod(reader.read_uint(1), 16)
    item_id_bytes = 4 if version == 2 else 2
    item_count = reader.read_uint(item_id_bytes)
    for _ in range(item_count):
        item_id = reader.read_uint(item_id_bytes)
        construction_method = _FILE_OFFSET_CONSTRUCTION_METHOD
        if version > 0:
            construction_method = reader.read_uint(2) & _CONSTRUCTION_METHOD_MASK
        reader.read_uint(2)  # Skip the data reference index.
        base_offset = reader.read_uint(base_offset_bytes)
        extent_count = reader.read_uint(2)
        if offset_bytes == 0 and length_bytes == 0:
            continue
        for _ in range(extent_count):
            if version > 0:
                reader.read_uint(index_bytes)  # Skip the extent index.
            start_offset = base_offset + reader.read_uint(offset_bytes)
            end_offset = start_offset + reader.read_uint(length_bytes)
            if construction_method == _FILE_OFFSET_CONSTRUCTION_METHOD:
                yield item_id, slice(start_offset, end_offset)


def find_trailer_offset(data: bytes) -> int:
    """Return the offset at which the last top-level box ends. It exceeds ``len(data)`` if the box is truncated."""
    return max((end_offset for _, _, end_offset in _iter_boxes(data, 0, len(data))), default=0)


def iter_unreferenced_data(data: bytes, boxes: Boxes) -> Iterator[bytes]:
    """Yield each byte range of the `mdat` boxes that belongs to no item. The samples of tracks are included."""
    extents = sorted((extent.start, extent.stop) for _, extent in _iter_item_extents(boxes))
    extent_index = 0
    for box_type, offset, end_offset in _iter_boxes(data, 0, len(data)):
        if box_type != b"mdat":
            continue
        while extent_index < len(extents) and extents[extent_index][0] < end_offset:
            extent_start, extent_end = extents[extent_index]
            yield data[offset:extent_start]
            offset = max(offset, extent_end)
            extent_index += 1
        yield data[offset:end_offset]


def iter_item_references(boxes: Boxes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, the source item ID and the target item ID of each reference in the `iref` boxes."""
    for payload in boxes.get(b"iref", []):
        version = int.from_bytes(payload[:1])
        item_id_bytes = 4 if version else 2
        for reference_type, start_offset, end_offset in _iter_boxes(payload, _FULL_BOX_HEADER_BYTES, len(payload)):
            source_id = int.from_bytes(payload[start_offset : start_offset + item_id_bytes])
            targets_start = start_offset + item_id_bytes + _REFERENCE_COUNT_BYTES
            for offset in range(targets_start, min(end_offset, len(payload)), item_id_bytes):
                yield reference_type, source_id, int.from_bytes(payload[offset : offset + item_id_bytes])


def parse_primary_item_id(boxes: Boxes) -> int | None:
    """Return the ID of the primary item, or None if the file has only tracks."""
    return int.from_bytes(boxes[b"pitm"][0][_FULL_BOX_HEADER_BYTES:]) if b"pitm" in boxes else None


def list_item_properties(boxes: Boxes) -> dict[int, list[tuple[bytes, bytes]]]:
    """Map each item ID to the box type and the payload of each of its properties."""
    if b"ipco" not in boxes:
        return {}
    container = boxes[b"ipco"][0]
    properties = [
        (box_type, container[start_offset:end_offset])
        for box_type, start_offset, end_offset in _iter_boxes(container, 0, len(container))
    ]
    item_properties: dict[int, list[tuple[bytes, bytes]]] = {}
    for payload in boxes.get(b"ipma", []):
        for item_id, property_indices in _iter_property_associations(payload):
            # The indices are 1-based, and 0 means no property.
            item_properties.setdefault(item_id, [properties[index - 1] for index in property_indices if index])
    return item_properties


def list_primary_properties(boxes: Boxes) -> list[tuple[bytes, bytes]]:
    """Return the box type and the payload of each property of the primary item."""
    primary_item_id = parse_primary_item_id(boxes)
    return [] if primary_item_id is None else list_item_properties(boxes).get(primary_item_id, [])


def parse_primary_properties(boxes: Boxes) -> dict[bytes, bytes]:
    """Return the property payloads of the primary item by box type, excluding those of thumbnails and gain maps."""
    return dict(list_primary_properties(boxes))


def _iter_property_associations(payload: bytes) -> Iterator[tuple[int, list[int]]]:
    """Yield the item ID and the property indices of each entry in an `ipma` box."""
    reader = _FieldReader(payload)
    version = reader.read_uint(1)
    flags = reader.read_uint(3)
    item_id_bytes = 4 if version else 2
    index_bytes = 2 if flags & _LARGE_PROPERTY_INDEX_FLAG else 1
    index_mask = (1 << (8 * index_bytes - 1)) - 1  # The most significant bit is the "essential" flag.
    entry_count = reader.read_uint(4)
    for _ in range(entry_count):
        item_id = reader.read_uint(item_id_bytes)
        association_count = reader.read_uint(1)
        yield item_id, [reader.read_uint(index_bytes) & index_mask for _ in range(association_count)]


def replace_color_codes(data: bytes, primaries: int, transfer: int) -> bytes | None:
    """Return `data` with the H.273 codes `primaries` and `transfer` in every nclx box, or None if it has no such box.

    These boxes override the codes in the bitstream. The matrix coefficients and the range are not modified.
    """
    edited_data = bytearray(data)
    has_nclx_box = False
    for box_type, payload_start, _ in _iter_boxes(data, 0, len(data)):
        if box_type == b"colr" and data.startswith(b"nclx", payload_start):
            struct.pack_into(">4sHH", edited_data, payload_start, b"nclx", primaries, transfer)
            has_nclx_box = True
    return bytes(edited_data) if has_nclx_box else None


def has_premultiplied_alpha(boxes: Boxes) -> bool:
    """Return whether an item or a track has a `prem` reference to its alpha."""
    return any(b"prem" in payload for box_type in (b"iref", b"tref") for payload in boxes.get(box_type, []))


def list_auxiliary_images(boxes: Boxes) -> list[DiscardedFeature]:
    """Return the auxiliary images and videos of the file, except for alpha."""
    auxiliary_types = b" ".join(boxes.get(b"auxC", []))
    item_types = {description[:_ITEM_TYPE_BYTES] for description in parse_item_descriptions(boxes).values()}
    features = []
    if b"hdrgainmap" in auxiliary_types or b"tmap" in item_types:
        features.append(DiscardedFeature.GAIN_MAP)
    if b"auxid:2" in auxiliary_types or b"auxiliary:depth" in auxiliary_types:
        features.append(DiscardedFeature.DEPTH_MAP)
    if b"matte" in auxiliary_types:
        features.append(DiscardedFeature.PORTRAIT_MATTES)
    if b"mpvd" in boxes:
        features.append(DiscardedFeature.MOTION_VIDEO)
    return features


def list_unsupported_features(boxes: Boxes) -> list[DiscardedFeature]:
    """Return the auxiliary images and the HDR metadata of the file, which the readers discard."""
    features = list_auxiliary_images(boxes)
    if b"clli" in boxes or b"mdcv" in boxes:
        features.append(DiscardedFeature.HDR_LUMINANCE)
    return features
