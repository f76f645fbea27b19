"""Read and edit EXIF tags, and transfer them to and from TIFF files, which store them in the IFD of the image tags."""

import re
import struct
from typing import BinaryIO

from imgcompress.image.metadata import Metadata
from imgcompress.io.ifd import EXIF_IFD_TAG, GPS_IFD_TAG, TYPE_SHORT, IfdEntry, IfdParser

EXIF_PREFIX = b"Exif\0\0"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
# Maps the byte order to a header whose first IFD follows immediately.
TIFF_HEADERS = {"<": b"II*\0\x08\0\0\0", ">": b"MM\0*\0\0\0\x08"}

DESCRIPTION_TAG = 270
ORIENTATION_TAG = 274
_X_RESOLUTION_TAG = 282
_Y_RESOLUTION_TAG = 283
_RESOLUTION_UNIT_TAG = 296
_GPS_LATITUDE_TAG = 2
_GPS_LONGITUDE_TAG = 4

DESCRIPTIVE_TAGS = frozenset(
    {
        269,  # DocumentName
        DESCRIPTION_TAG,
        271,  # Make
        272,  # Model
        305,  # Software
        306,  # DateTime
        315,  # Artist
        316,  # HostComputer
        18246,  # Rating
        33432,  # Copyright
        EXIF_IFD_TAG,
        GPS_IFD_TAG,
    }
)
# The values of each (x, y) pair are exchanged when the image is transposed.
_AXIS_TAG_PAIRS = (
    (256, 257),  # ImageWidth, ImageLength
    (_X_RESOLUTION_TAG, _Y_RESOLUTION_TAG),
    (40962, 40963),  # PixelXDimension, PixelYDimension
    (41486, 41487),  # FocalPlaneXResolution, FocalPlaneYResolution
)

IDENTITY_ORIENTATION = 1
MAX_ORIENTATION = 8

RESOLUTION_UNIT_INCH = 2
RESOLUTION_UNIT_CENTIMETER = 3
_UNITS_PER_INCH: dict[float, float] = {RESOLUTION_UNIT_INCH: 1.0, RESOLUTION_UNIT_CENTIMETER: 2.54}
_MAX_RESOLUTION = 1e10

_TAG_BYTES = 2
_ENTRY_BYTES = 12
# This pattern matches a latitude or longitude, as an attribute or an element, whose value is not zero.
_XMP_GPS_PATTERN = rb"(?i):GPSL(at|ong)itude\s*(=\s*[\"']|>)[\s+\-0.,]*[1-9]"


def read_orientation(parser: IfdParser, ifd_offset: int = 0) -> int:
    """Return the orientation (1 to 8) of an IFD, or 1 if the tag is missing or invalid."""
    entries = parser.read_ifd([ORIENTATION_TAG], ifd_offset)
    values = parser.parse_values(entries.get(ORIENTATION_TAG))
    if values and IDENTITY_ORIENTATION <= values[0] <= MAX_ORIENTATION:
        return int(values[0])
    return IDENTITY_ORIENTATION


def read_resolution(parser: IfdParser, ifd_offset: int = 0) -> tuple[float, float] | None:
    """Return the (x, y) resolution of an IFD in dots per inch, or None if it is missing or invalid."""
    entries = parser.read_ifd((_X_RESOLUTION_TAG, _Y_RESOLUTION_TAG, _RESOLUTION_UNIT_TAG), ifd_offset)
    x_values = parser.parse_values(entries.get(_X_RESOLUTION_TAG))
    y_values = parser.parse_values(entries.get(_Y_RESOLUTION_TAG))
    if not x_values or not y_values:
        return None
    unit_values = parser.parse_values(entries.get(_RESOLUTION_UNIT_TAG))
    unit = unit_values[0] if unit_values else RESOLUTION_UNIT_INCH
    return convert_to_dpi(x_values[0], y_values[0], unit)


def convert_to_dpi(x_resolution: float, y_resolution: float, unit: float) -> tuple[float, float] | None:
    """Convert dots per `unit`, a ResolutionUnit code, to dots per inch. Return None if any argument is invalid."""
    units_per_inch = _UNITS_PER_INCH.get(unit)
    if units_per_inch and 0 < x_resolution < _MAX_RESOLUTION and 0 < y_resolution < _MAX_RESOLUTION:
        return x_resolution * units_per_inch, y_resolution * units_per_inch
    return None


def reset_orientation(exif: bytes, swap_axes: bool) -> bytes:
    """Return `exif` with orientation 1. With `swap_axes`, also exchange the x and y dimensions and resolutions.

    Entries are overwritten at their offsets, so that the offsets inside maker notes remain valid.
    """
    edited_exif = bytearray(exif)
    parser = IfdParser(exif)
    entries = parser.read_ifd()
    if EXIF_IFD_TAG in entries:
        entries = entries[EXIF_IFD_TAG].sub_ifd | entries
    if ORIENTATION_TAG in entries:
        body_offset = entries[ORIENTATION_TAG].offset + _TAG_BYTES
        value_count = 1
        body_format = parser.byte_order + "HIH2x"
        struct.pack_into(body_format, edited_exif, body_offset, TYPE_SHORT, value_count, IDENTITY_ORIENTATION)
    if swap_axes:
        for x_tag, y_tag in _AXIS_TAG_PAIRS:
            if x_tag in entries and y_tag in entries:
                x_body_slice = _locate_entry_body(entries[x_tag])
                y_body_slice = _locate_entry_body(entries[y_tag])
                edited_exif[x_body_slice] = exif[y_body_slice]
                edited_exif[y_body_slice] = exif[x_body_slice]
    return bytes(edited_exif)


def _locate_entry_body(entry: IfdEntry) -> slice:
    """Return the byte range of the field type, value count and value field of `entry`."""
    return slice(entry.offset + _TAG_BYTES, entry.offset + _ENTRY_BYTES)


def has_gps_position(metadata: Metadata) -> bool:
    """Return whether the EXIF or XMP data contains a nonzero latitude or longitude.

    A camera without a GPS fix writes a GPS IFD that is empty or contains only zeros.
    """
    parser = IfdParser(metadata.exif or b"")
    gps_entry = parser.read_ifd([GPS_IFD_TAG]).get(GPS_IFD_TAG)
    if gps_entry is not None:
        for tag in (_GPS_LATITUDE_TAG, _GPS_LONGITUDE_TAG):
            if any(parser.parse_values(gps_entry.sub_ifd.get(tag))):
                return True
    return re.search(_XMP_GPS_PATTERN, metadata.xmp or b"") is not None


def extract_tiff_tags(parser: IfdParser, ifd_offset: int, tags: frozenset[int]) -> bytes | None:
    """Copy `tags` from an IFD into a standalone TIFF structure. Return None if the IFD has none of them."""
    entries = parser.read_ifd(tags, ifd_offset)
    return serialize_entries(entries, parser.byte_order) if entries else None


def serialize_entries(entries: dict[int, IfdEntry], byte_order: str) -> bytes:
    """Return a standalone TIFF structure with one IFD. The values of `entries` must have `byte_order`."""
    header = TIFF_HEADERS[byte_order]
    return header + IfdParser(header).serialize_ifd(entries, len(header))


def insert_tiff_tags(file: BinaryIO, exif: bytes | None, override_entries: dict[int, IfdEntry]) -> None:
    """Append a new first IFD to a TIFF file that has the byte order of `exif` and `override_entries`.

    In order of increasing precedence, the new IFD merges the descriptive tags of `exif`, the existing first IFD and
    `override_entries`.
    """
    parser = IfdParser(file)
    descriptive_entries = IfdParser(exif or b"").read_ifd(DESCRIPTIVE_TAGS)
    entries = descriptive_entries | parser.read_ifd() | override_entries
    ifd_offsets, _ = parser.read_ifd_chain(max_count=2)
    next_ifd_offset = ifd_offsets[1] if len(ifd_offsets) > 1 else 0
    new_ifd_offset = parser.size_bytes + parser.size_bytes % 2  # TIFF requires even offsets.
    file.seek(new_ifd_offset)
    file.write(parser.serialize_ifd(entries, new_ifd_offset, next_ifd_offset))
    # The header stores the first IFD offset at byte 4 in classic TIFF and at byte 8 in BigTIFF.
    file.seek(parser.offset_struct.size)
    file.write(parser.offset_struct.pack(new_ifd_offset))
