"""Extraction of the metadata of a TIFF file, including its GeoTIFF, OME, ImageJ and tifffile tags."""

from dataclasses import replace

from tifffile import TiffPage

from imgcompress.image.metadata import Metadata
from imgcompress.io import exif
from imgcompress.io.ifd import IfdParser
from imgcompress.io.metadata import parse_metadata
from imgcompress.io.orientation import orient_metadata
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.axes import has_named_axes, parse_shaped_description
from imgcompress.io.tiff.pages import (
    WHOLE_SLIDE_FLAGS,
    get_plane_count,
    has_geospatial_tags,
    has_microscopy_description,
)
from imgcompress.io.tiff.samples import (
    IDENTITY_ORIENTATION,
    is_cmyk,
    is_lab,
    read_page_orientation,
    serialize_display_color_map,
)

# The following sets contain values of `TiffPage.flags`.
# These files describe their page layout in ImageDescription, which would be incorrect in a file with another layout.
_LAYOUT_DESCRIPTION_FLAGS = {"shaped", "imagej", "ome", "svs", "scn", "qpi", "philips", "scanimage", "metaseries"}
MICROSCOPY_FLAGS = {"imagej", "ome", "lsm", "stk", "micromanager", "scanimage", "fei", "sem", *WHOLE_SLIDE_FLAGS}


def read_page_metadata(page: TiffPage, parser: IfdParser, *, is_description_valid: bool) -> Metadata:
    """Return the metadata of `page`, with its orientation applied.

    `is_description_valid` states that the stack description still matches the pages that the writer will produce.
    """
    metadata = _read_standard_metadata(page, parser)
    nodata_entry = parser.read_ifd([tags.GDAL_NODATA], page.offset).get(tags.GDAL_NODATA)
    if nodata_entry is not None:
        metadata = replace(metadata, nodata=nodata_entry.data.strip(b"\0 "))
    if has_geospatial_tags(page):
        tag_codes = tags.GEOREFERENCING_TAGS | tags.SAMPLE_LAYOUT_TAGS
        metadata = replace(metadata, map_tags=exif.extract_tiff_tags(parser, page.offset, tag_codes))
    if _should_preserve_description(page) and is_description_valid:
        tag_codes = tags.STACK_DESCRIPTION_TAGS | tags.SAMPLE_LAYOUT_TAGS
        metadata = replace(metadata, stack_tags=exif.extract_tiff_tags(parser, page.offset, tag_codes))
    return metadata


def _read_standard_metadata(page: TiffPage, parser: IfdParser) -> Metadata:
    """Return the ICC profile, resolution, EXIF, XMP and display color map of `page`."""
    exif_tags = exif.DESCRIPTIVE_TAGS
    if page.flags & _LAYOUT_DESCRIPTION_FLAGS:
        exif_tags = exif_tags - {tags.IMAGE_DESCRIPTION}
    entries = parser.read_ifd((tags.ICC_PROFILE, tags.XMP), page.offset)
    data_by_tag = {tag_code: entry.data for tag_code, entry in entries.items()}
    is_converted_to_srgb = is_cmyk(page) or is_lab(page)
    icc_profile = None if is_converted_to_srgb else data_by_tag.get(tags.ICC_PROFILE)
    pillow_info = {
        "icc_profile": icc_profile,
        "dpi": exif.read_resolution(parser, page.offset),
        "exif": exif.extract_tiff_tags(parser, page.offset, exif_tags),
        "xmp": data_by_tag.get(tags.XMP),
    }
    metadata = replace(parse_metadata(pillow_info), color_map=serialize_display_color_map(page))
    orientation = read_page_orientation(page, parser)
    return metadata if orientation == IDENTITY_ORIENTATION else orient_metadata(metadata, orientation)


def _should_preserve_description(page: TiffPage) -> bool:
    """Return whether the stack description has information that the writer cannot regenerate from the axes."""
    if not page.is_shaped:
        return has_microscopy_description(page)
    description = parse_shaped_description(page)
    is_redundant = set(description) <= {"shape", "axes"} and get_plane_count(page) == 1
    return has_microscopy_description(page) or (not is_redundant and "truncated" not in description)


def has_scientific_metadata(page: TiffPage) -> bool:
    """Return whether `page` has geospatial tags, named axes or microscope metadata."""
    return has_geospatial_tags(page) or has_named_axes(page) or bool(page.flags & MICROSCOPY_FLAGS)
