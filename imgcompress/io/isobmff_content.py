"""Detect the boxes, items and tracks of a HEIC or AVIF file that are neither structural nor decoded."""

from collections import defaultdict

from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.file_utils import is_padding
from imgcompress.io.isobmff import (
    Boxes,
    find_trailer_offset,
    iter_item_references,
    iter_unreferenced_data,
    list_item_properties,
    parse_item_descriptions,
    parse_primary_item_id,
)

# The readers interpret these boxes, or report them as a specific feature.
_KNOWN_BOX_TYPES = frozenset(
    b"ftyp meta mdat mpvd hdlr dinf pitm iloc iinf infe iref idat iprp ipco ipma "  # File and item structure.
    b"ispe pixi av1C hvcC colr auxC clap irot imir a1op a1lx lsel rloc clli mdcv "  # Item properties.
    b"moov mvhd trak tkhd tref edts elst mdia mdhd minf vmhd stbl stsd av01 hvc1 ccst auxi btrt fiel "  # Tracks.
    b"stts ctts cslg stsc stsz stco co64 stss sdtp sgpd sbgp".split()  # Sample tables.
)
_PADDING_BOX_TYPES = (b"free", b"skip", bytes(4))
_IMAGE_ITEM_TYPES = (b"hvc1", b"av01", b"grid", b"iden")
_ALPHA_URNS = (b"auxiliary:alpha", b"auxid:1\0")
# `list_auxiliary_images` reports the images with these URN fragments as specific features.
_REPORTED_AUXILIARY_URNS = (b"hdrgainmap", b"auxid:2", b"auxiliary:depth", b"matte")
_XMP_CONTENT_TYPE = b"application/rdf+xml"

_TYPE_FIELD = slice(0, 4)  # This field is in an item description.
_HANDLER_TYPE_FIELD = slice(8, 12)
_ENTITY_GROUP_TYPE_FIELD = slice(4, 8)
_ENTITY_GROUP_SIZE_FIELD = slice(0, 4)
_HORIZONTAL_SPACING_FIELD = slice(0, 4)
_VERTICAL_SPACING_FIELD = slice(4, 8)

# Maps a reference type and an item ID to the IDs at the other end of those references.
_ReferenceIndex = defaultdict[tuple[bytes, int], list[int]]


def list_unparsed_content(data: bytes, boxes: Boxes, decoded_item_count: int) -> list[DiscardedFeature]:
    """Return the discarded features of the file `data` that `list_unsupported_features` does not identify.

    `decoded_item_count` is the number of top-level image items that the reader decodes, including the primary item.
    """
    features = []
    pixel_spacings = boxes.get(b"pasp", [])
    if any(payload[_HORIZONTAL_SPACING_FIELD] != payload[_VERTICAL_SPACING_FIELD] for payload in pixel_spacings):
        features.append(DiscardedFeature.PIXEL_ASPECT_RATIO)
    if (
        not is_padding(data[find_trailer_offset(data) :])
        or any(_is_unknown_box(box_type, payload) for box_type in boxes for payload in boxes[box_type])
        or _has_unreferenced_data(data, boxes)
        or _has_undecoded_tracks(boxes)
        or _has_unreported_items(boxes, decoded_item_count)
    ):
        features.append(DiscardedFeature.OTHER_BOXES)
    return features


def _is_unknown_box(box_type: bytes, payload: bytes) -> bool:
    if box_type in _PADDING_BOX_TYPES:
        return not is_padding(payload)
    if box_type == b"grpl":
        # One `altr` group only declares alternatives, such as an image and its tone-mapped version.
        has_one_group = int.from_bytes(payload[_ENTITY_GROUP_SIZE_FIELD]) == len(payload)
        return not has_one_group or payload[_ENTITY_GROUP_TYPE_FIELD] != b"altr"
    return box_type != b"pasp" and box_type not in _KNOWN_BOX_TYPES


def _has_unreferenced_data(data: bytes, boxes: Boxes) -> bool:
    """Return whether a file without tracks has media data that belongs to no item."""
    return b"moov" not in boxes and not all(map(is_padding, iter_unreferenced_data(data, boxes)))


def _has_undecoded_tracks(boxes: Boxes) -> bool:
    """Return whether the file has a track other than one color track and its alpha track."""
    handler_types = {payload[_HANDLER_TYPE_FIELD] for payload in boxes.get(b"hdlr", [])}
    has_alpha_track = any(urn in payload for payload in boxes.get(b"auxi", []) for urn in _ALPHA_URNS)
    max_track_count = 2 if has_alpha_track else 1
    return len(boxes.get(b"trak", [])) > max_track_count or not handler_types <= {b"pict", b"vide", b"auxv"}


def _has_unreported_items(boxes: Boxes, decoded_item_count: int) -> bool:
    """Return whether an item is neither decoded, nor a thumbnail, nor reported as a specific feature."""
    descriptions = parse_item_descriptions(boxes)
    targets: _ReferenceIndex = defaultdict(list)
    sources: _ReferenceIndex = defaultdict(list)
    dependent_ids = set()
    for reference_type, source_id, target_id in iter_item_references(boxes):
        targets[reference_type, source_id].append(target_id)
        sources[reference_type, target_id].append(source_id)
        if reference_type == b"dimg":
            dependent_ids.add(target_id)
        elif reference_type in (b"thmb", b"auxl"):
            dependent_ids.add(source_id)
    primary_id = parse_primary_item_id(boxes)
    item_types = {item_id: description[_TYPE_FIELD] for item_id, description in descriptions.items()}
    image_ids = {item_id for item_id, item_type in item_types.items() if item_type in _IMAGE_ITEM_TYPES}
    top_level_ids = (image_ids - dependent_ids) | (image_ids & {primary_id})
    if len(top_level_ids) > decoded_item_count:
        return True

    auxiliary_types = _parse_auxiliary_types(boxes)
    alpha_ids = _select_auxiliary_ids(auxiliary_types, _ALPHA_URNS)
    decoded_ids = _collect_dependencies(top_level_ids, alpha_ids, targets, sources) & image_ids
    reported_ids = _select_auxiliary_ids(auxiliary_types, _REPORTED_AUXILIARY_URNS)
    reported_ids |= {item_id for item_id, item_type in item_types.items() if item_type == b"tmap"}
    reported_ids = _collect_dependencies(reported_ids, alpha_ids, targets, sources) - decoded_ids

    metadata_types = []
    for item_id in descriptions.keys() - decoded_ids - reported_ids:
        described_ids = set(targets[b"cdsc", item_id])
        if described_ids and described_ids <= reported_ids:
            continue
        is_xmp = item_types[item_id] == b"mime" and _XMP_CONTENT_TYPE in descriptions[item_id]
        describes_primary_item = not described_ids or primary_id in described_ids
        if not describes_primary_item or not (is_xmp or item_types[item_id] == b"Exif"):
            return True
        metadata_types.append(item_types[item_id])
    # `Metadata` stores one EXIF block and one XMP packet.
    return len(metadata_types) > len(set(metadata_types))


def _parse_auxiliary_types(boxes: Boxes) -> dict[int, bytes]:
    """Map the ID of each auxiliary image to the payload of its `auxC` property."""
    return {
        item_id: payload
        for item_id, properties in list_item_properties(boxes).items()
        for box_type, payload in properties
        if box_type == b"auxC"
    }


def _select_auxiliary_ids(auxiliary_types: dict[int, bytes], urns: tuple[bytes, ...]) -> set[int]:
    return {item_id for item_id, payload in auxiliary_types.items() if any(urn in payload for urn in urns)}


def _collect_dependencies(
    root_ids: set[int], alpha_ids: set[int], targets: _ReferenceIndex, sources: _ReferenceIndex
) -> set[int]:
    """Return `root_ids` and, transitively, the IDs of their input images, thumbnails and alpha images."""
    visited_ids = set()
    pending_ids = list(root_ids)
    while pending_ids:
        item_id = pending_ids.pop()
        if item_id in visited_ids:
            continue
        visited_ids.add(item_id)
        pending_ids += targets[b"dimg", item_id]
        pending_ids += sources[b"thmb", item_id]
        pending_ids += alpha_ids.intersection(sources[b"auxl", item_id])
    return visited_ids
