"""The GeoTIFF tags and the GDAL metadata items of `Metadata.map_tags`."""

from collections.abc import Container
from xml.etree import ElementTree

from imgcompress.io.exif import serialize_entries
from imgcompress.io.ifd import IfdParser
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.tag_structure import create_text_entry, parse_xml, read_text

# The roles or lowercase names of the items that convert a stored sample to a color or a physical quantity.
SCALING_ITEMS = frozenset({"scale", "offset", "unittype", "colorinterp", "scale_factor", "add_offset", "units"})
BAND_ITEMS = SCALING_ITEMS | {
    "description",
    "long_name",
    "standard_name",
    "wavelength",
    "wavelength_units",
    "central_wavelength_um",
    "fwhm_um",
}


def filter_map_tags(map_tags: bytes, item_keys: Container[str], *, keeps_position: bool) -> bytes | None:
    """Return `map_tags` with only the GDAL items in `item_keys`, or None if only the sample layout would remain."""
    parser = IfdParser(map_tags)
    position_tags = tags.MAP_POSITION_TAGS if keeps_position else frozenset()
    entries = parser.read_ifd(position_tags | tags.SAMPLE_LAYOUT_TAGS)
    root = ElementTree.Element("GDALMetadata")
    root.extend(item for item in _list_items(map_tags) if _get_item_key(item) in item_keys)
    if len(root):
        entries[tags.GDAL_METADATA] = create_text_entry(ElementTree.tostring(root, "utf-8"))
    return None if entries.keys() <= tags.SAMPLE_LAYOUT_TAGS else serialize_entries(entries, parser.byte_order)


def list_band_names(map_tags: bytes, band_count: int) -> list[str]:
    """Return the description of each band, which is empty if the band has none."""
    items = [item for item in _list_items(map_tags) if item.get("role") == "description"]
    names_by_index = {item.get("sample"): _unescape_value(item.text or "") for item in items}
    return [names_by_index.get(str(band_index), "") for band_index in range(band_count)]


def _list_items(map_tags: bytes) -> list[ElementTree.Element]:
    return parse_xml(read_text(map_tags, tags.GDAL_METADATA)).findall("Item")


def _get_item_key(item: ElementTree.Element) -> str:
    return item.get("role") or item.get("name", "").lower()


def _unescape_value(text: str) -> str:
    """GDAL escapes a value once more before it serializes the XML."""
    return parse_xml(f"<Item>{text}</Item>".encode()).text or text
