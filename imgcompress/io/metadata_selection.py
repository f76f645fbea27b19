"""The subsets of `Metadata` that a stripped image, a reconstruction and a derived image keep.

Each subset is an allowlist, because the GDAL, ImageJ and OME tags can also contain names, positions and free text.
"""

import json
import re
import struct
from contextlib import suppress
from dataclasses import replace

from imgcompress.image.metadata import Metadata
from imgcompress.io.exif import RESOLUTION_UNIT_INCH, convert_to_dpi, serialize_entries
from imgcompress.io.ifd import TYPE_SHORT, IfdParser
from imgcompress.io.tiff import gdal, imagej, ome, tags
from imgcompress.io.tiff.tag_structure import create_entry, create_text_entry, read_text

_SHAPED_DESCRIPTION_KEYS = imagej.CALIBRATION_KEYS | {"shape", "axes", "units", "scale", "offset"}
_PHOTOMETRIC_BLACK_IS_ZERO = 1
_DPI_UPPER_BOUND = 2**32  # The numerator of a TIFF rational has 32 bits.
_METERS_PER_INCH = 0.0254
# The unit symbols of OME, and the spellings of ImageJ.
_METERS_BY_UNIT = {
    **dict.fromkeys(("m", "meter"), 1.0),
    "cm": 1e-2,
    "mm": 1e-3,
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns"), 1e-6),
    "nm": 1e-9,
    "Å": 1e-10,
    "pm": 1e-12,
    **dict.fromkeys(("in", "inch"), _METERS_PER_INCH),
}


def strip_metadata(metadata: Metadata) -> Metadata:
    """Return only what is needed to interpret the samples: color, no-data, mask band, scale, offset and unit."""
    return replace(
        metadata,
        dpi=None,
        exif=None,
        xmp=None,
        map_tags=gdal.filter_map_tags(metadata.map_tags or b"", gdal.SCALING_ITEMS, keeps_position=False),
        stack_tags=_strip_stack_tags(metadata.stack_tags or b""),
    )


def select_reconstruction_metadata(metadata: Metadata) -> Metadata:
    """Return what `strip_metadata` keeps, and the band names, the pixel size and the georeferencing."""
    return replace(
        metadata,
        exif=None,
        xmp=None,
        map_tags=gdal.filter_map_tags(metadata.map_tags or b"", gdal.BAND_ITEMS, keeps_position=True),
        stack_tags=_select_stack_calibration(metadata.stack_tags or b""),
    )


def create_derived_metadata(metadata: Metadata, software_name: str) -> Metadata:
    """Return the metadata of a floating-point image that has the pixel grid of the source, but other bands or frames.

    It has the georeferencing, the pixel size as a resolution, NaN as the no-data value, and `software_name`.
    """
    parser = IfdParser(metadata.map_tags or b"")
    map_tags = None
    if entries := parser.read_ifd(tags.MAP_POSITION_TAGS):
        # Without this entry, the writer declares three bands as RGB.
        photometric = struct.pack(f"{parser.byte_order}H", _PHOTOMETRIC_BLACK_IS_ZERO)
        entries[tags.PHOTOMETRIC_INTERPRETATION] = create_entry(TYPE_SHORT, 1, photometric)
        map_tags = serialize_entries(entries, parser.byte_order)
    dpi = _compute_stack_dpi(metadata.stack_tags or b"") or metadata.dpi
    exif = serialize_entries({tags.SOFTWARE: create_text_entry(software_name.encode())}, parser.byte_order)
    return Metadata(dpi=dpi, exif=exif, nodata=b"nan", map_tags=map_tags)


def get_band_names(metadata: Metadata, band_count: int) -> tuple[str, ...]:
    """Return the GDAL band descriptions, the OME channel names or the ImageJ labels.

    Parameters
    ----------
    metadata : Metadata
    band_count : int
        The number of bands or channels. For an ImageJ stack, the number of pages selects the label of each page.

    Returns
    -------
    tuple of str
        `band_count` names, of which some may be empty; or no names if the file has none for `band_count` bands.
    """
    stack_tags = metadata.stack_tags or b""
    labels = imagej.list_labels(stack_tags)
    if imagej.parse_properties(stack_tags).get("channels") == str(band_count):
        labels = labels[:band_count]  # The channel is the fastest axis of a hyperstack.
    gdal_names = gdal.list_band_names(metadata.map_tags or b"", band_count)
    for names in (gdal_names, ome.list_channel_names(stack_tags), labels):
        if len(names) == band_count and any(names):
            return tuple(names)
    return ()


def has_georeferencing(metadata: Metadata) -> bool:
    """Return whether `metadata` has a map position or a coordinate reference system."""
    return bool(IfdParser(metadata.map_tags or b"").read_ifd(tags.MAP_POSITION_TAGS))


def _strip_stack_tags(stack_tags: bytes) -> bytes | None:
    if imagej.CALIBRATION_FUNCTION_KEY not in imagej.parse_properties(stack_tags):
        return None
    parser = IfdParser(stack_tags)
    entries = parser.read_ifd(tags.SAMPLE_LAYOUT_TAGS)
    entries[tags.IMAGE_DESCRIPTION] = imagej.create_description_entry(stack_tags, imagej.SCALING_KEYS)
    return serialize_entries(entries, parser.byte_order)


def _select_stack_calibration(stack_tags: bytes) -> bytes | None:
    parser = IfdParser(stack_tags)
    entries = parser.read_ifd(tags.SAMPLE_LAYOUT_TAGS | tags.RESOLUTION_TAGS)
    description = read_text(stack_tags, tags.IMAGE_DESCRIPTION)
    if description.startswith(imagej.SIGNATURE):
        entries[tags.IMAGE_DESCRIPTION] = imagej.create_description_entry(stack_tags, imagej.CALIBRATION_KEYS)
        entries |= imagej.create_display_entries(stack_tags)
    elif filtered_description := ome.select_pixel_elements(description) or _filter_shaped_description(description):
        entries[tags.IMAGE_DESCRIPTION] = create_text_entry(filtered_description)
    else:
        return None
    return serialize_entries(entries, parser.byte_order)


def _filter_shaped_description(description: bytes) -> bytes:
    """Return the layout and the calibration in tifffile's JSON description, or empty bytes for any other text."""
    try:
        properties = dict(json.loads(description))
    except (ValueError, TypeError, RecursionError):
        return b""
    return json.dumps({key: value for key, value in properties.items() if key in _SHAPED_DESCRIPTION_KEYS}).encode()


def _compute_stack_dpi(stack_tags: bytes) -> tuple[float, float] | None:
    """Return the pixel size of an OME or ImageJ file in dots per inch, or None if it is absent or not a length."""
    with suppress(LookupError, ValueError, ZeroDivisionError):
        pixel_sizes = ome.list_pixel_sizes(stack_tags) or _list_imagej_pixel_sizes(stack_tags)
        x_dpi, y_dpi = (_METERS_PER_INCH / (size * _METERS_BY_UNIT[unit]) for size, unit in pixel_sizes)
        if max(x_dpi, y_dpi) < _DPI_UPPER_BOUND:
            return convert_to_dpi(x_dpi, y_dpi, RESOLUTION_UNIT_INCH)
    return None


def _list_imagej_pixel_sizes(stack_tags: bytes) -> list[tuple[float, str]]:
    parser = IfdParser(stack_tags)
    entries = parser.read_ifd(tags.RESOLUTION_TAGS)
    properties = imagej.parse_properties(stack_tags)
    pixel_sizes = []
    for tag_code, unit_key in ((tags.X_RESOLUTION, "unit"), (tags.Y_RESOLUTION, "yunit")):
        (pixels_per_unit,) = parser.parse_values(entries[tag_code])
        escaped_unit = properties.get(unit_key) or properties["unit"]
        unit = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), escaped_unit)
        pixel_sizes.append((1 / pixels_per_unit, unit))
    return pixel_sizes
