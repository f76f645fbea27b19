"""Queries and edits of the OME-XML of `Metadata.stack_tags`."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from imgcompress.io.exif import serialize_entries
from imgcompress.io.ifd import IfdParser
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.tag_structure import create_text_entry, parse_xml, read_text

_PIXELS_START_TAG_PATTERN = rb"<(?:\w+:)?Pixels\b[^<>]*"
_BIT_TYPE_PATTERN = rb"(\sType\s*=\s*[\"'])bit\b"
_SIGNIFICANT_BITS_PATTERN = rb"(\sSignificantBits\s*=\s*[\"'])1\b"
# The content ends before the next Image start tag, which keeps the search linear if end tags are missing.
_IMAGE_ELEMENT_PATTERN = rb"<(?:\w+:)?Image\s(?:[^<]++|<(?!/?(?:\w+:)?Image[\s>]))*+</(?:\w+:)?Image\s*>"
_IFD_INDEX_PATTERN = rb"<(?:\w+:)?TiffData\b[^<>]*\sIFD\s*=\s*[\"'](\d{1,10})"
_FILE_UUID_PATTERN = rb"<(?:\w+:)?OME\b[^<>]*\sUUID\s*=\s*[\"']([^\"']*)"
_PLANE_UUID_PATTERN = rb"<(?:\w+:)?UUID\b[^<>]*>\s*([^<\s]+)"
_XML_DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>'
_PIXELS_CHILD_NAMES = ("Channel", "TiffData", "Plane")
_POSITION_ATTRIBUTE_PREFIX = "Position"


def replace_bit_pixel_type(stack_tags: bytes) -> bytes:
    """Return `stack_tags` with the OME pixel type "bit" replaced by "uint8", to which 1-bit samples are expanded."""

    def replace_attributes(pixels_match: re.Match[bytes]) -> bytes:
        start_tag, replacement_count = re.subn(_BIT_TYPE_PATTERN, rb"\g<1>uint8", pixels_match[0])
        return re.sub(_SIGNIFICANT_BITS_PATTERN, rb"\g<1>8", start_tag) if replacement_count else start_tag

    ome_xml = re.sub(_PIXELS_START_TAG_PATTERN, replace_attributes, read_description(stack_tags))
    return _replace_description(stack_tags, ome_xml)


def remove_undecoded_images(stack_tags: bytes, undecoded_ifd_indices: range) -> bytes:
    """Return `stack_tags` without the OME Image elements whose planes are all in `undecoded_ifd_indices`."""
    ome_xml = read_description(stack_tags)
    file_uuids = set(re.findall(_FILE_UUID_PATTERN, ome_xml))

    def filter_image_element(image_match: re.Match[bytes]) -> bytes:
        image_element = image_match[0]
        ifd_indices = [int(digits) for digits in re.findall(_IFD_INDEX_PATTERN, image_element)]
        external_uuids = set(re.findall(_PLANE_UUID_PATTERN, image_element)) - file_uuids
        if ifd_indices and not external_uuids and all(index in undecoded_ifd_indices for index in ifd_indices):
            return b""
        return image_element

    return _replace_description(stack_tags, re.sub(_IMAGE_ELEMENT_PATTERN, filter_image_element, ome_xml))


def count_images(ome_xml: str) -> int:
    """Return the number of Image elements in `ome_xml`."""
    return len(re.findall(r"<(?:\w+:)?Image\s", ome_xml))


def select_pixel_elements(ome_xml: bytes) -> bytes:
    """Return OME-XML with only the layout, pixel size, channels and timing of each image; empty if it has no image.

    The result refers to no file by name or UUID, so that no program reads the planes of the source file instead.
    """
    source_root = parse_xml(ome_xml)
    namespace = source_root.tag.rpartition("}")[0].removeprefix("{")
    file_uuid = source_root.get("UUID") or source_root.findtext(".//{*}UUID", "").strip()
    root = Element("OME", xmlns=namespace)
    for index, source_pixels in enumerate(source_root.iterfind("{*}Image/{*}Pixels")):
        image = SubElement(root, "Image", ID=f"Image:{index}")
        pixels = SubElement(image, "Pixels", source_pixels.attrib)
        for child in source_pixels:
            name = child.tag.rpartition("}")[2]
            if name in _PIXELS_CHILD_NAMES and child.findtext("{*}UUID", file_uuid).strip() == file_uuid:
                keys = [key for key in child.attrib if not key.startswith(_POSITION_ATTRIBUTE_PREFIX)]
                SubElement(pixels, name, {key: child.attrib[key] for key in keys})
    return _XML_DECLARATION + tostring(root) if len(root) else b""


def list_channel_names(stack_tags: bytes) -> list[str]:
    """Return the name of each channel of the first image, which is empty if the channel has none."""
    return [channel.get("Name", "") for channel in _find_first_pixels(stack_tags).iterfind("{*}Channel")]


def list_pixel_sizes(stack_tags: bytes) -> list[tuple[float, str]]:
    """Return the declared width and height of a pixel, with their units. Raise ValueError if one is not a number."""
    attributes = _find_first_pixels(stack_tags).attrib
    keys = [key for key in ("PhysicalSizeX", "PhysicalSizeY") if key in attributes]
    return [(float(attributes[key]), attributes.get(f"{key}Unit", "µm")) for key in keys]


def read_description(tiff_structure: bytes) -> bytes:
    """Return the ImageDescription of the first IFD of `tiff_structure`, or empty bytes if it has none."""
    return read_text(tiff_structure, tags.IMAGE_DESCRIPTION)


def _find_first_pixels(stack_tags: bytes) -> Element:
    return next(parse_xml(read_description(stack_tags)).iterfind("{*}Image/{*}Pixels"), Element("Pixels"))


def _replace_description(stack_tags: bytes, description: bytes) -> bytes:
    if description == read_description(stack_tags):
        return stack_tags
    parser = IfdParser(stack_tags)
    entries = parser.read_ifd() | {tags.IMAGE_DESCRIPTION: create_text_entry(description)}
    return serialize_entries(entries, parser.byte_order)
