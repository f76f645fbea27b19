"""Detection of the content of a TIFF file that neither the decoded samples nor `Metadata` preserve.

The detection uses an allowlist: a tag is reported unless it is known to be structural or preserved.
"""

import numpy as np
from tifffile import EXTRASAMPLE, FILETYPE, PHOTOMETRIC, RESUNIT, SAMPLEFORMAT, TiffPage

from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.io import exif
from imgcompress.io.ifd import IfdEntry, IfdParser
from imgcompress.io.tiff import ome, tags
from imgcompress.io.tiff.axes import has_named_axes, parse_shaped_description
from imgcompress.io.tiff.metadata import MICROSCOPY_FLAGS
from imgcompress.io.tiff.pages import has_geospatial_tags
from imgcompress.io.tiff.samples import (
    IDENTITY_ORIENTATION,
    decodes_to_ycbcr,
    find_alpha_index,
    has_palette,
    is_cmyk,
    is_lab,
    is_white_is_zero,
    serialize_display_color_map,
)

_PRESERVED_MICROSCOPY_FLAGS = {"imagej", "ome"}
_DISCARDED_FEATURE_BY_TAG = {
    tags.IPTC: DiscardedFeature.IPTC,
    tags.PHOTOSHOP_RESOURCES: DiscardedFeature.IPTC,
    tags.PHOTOSHOP_LAYERS: DiscardedFeature.PHOTOSHOP_LAYERS,
}
# Every page is checked for these tags separately, because they are applied to its samples or have a dedicated feature.
_SEPARATELY_CHECKED_TAGS = frozenset({tags.ORIENTATION, tags.COLOR_MAP, tags.ICC_PROFILE})
_IGNORED_TAGS = tags.STRUCTURAL_TAGS | _SEPARATELY_CHECKED_TAGS
# `Metadata` preserves these tags of the first decoded page unconditionally.
_PRESERVED_TAGS = exif.DESCRIPTIVE_TAGS | tags.GEOREFERENCING_TAGS | {tags.XMP, tags.GDAL_NODATA}
_PLACEHOLDER_RESOLUTION = (1, 1)  # tifffile and ImageJ write it if the resolution is unknown.
# The keys of tifffile's description that specify only the layout of the pages.
_LAYOUT_DESCRIPTION_KEYS = {"shape", "axes", "truncated"}
_INTERPRETED_PHOTOMETRICS = {
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.YCBCR,
}


def list_discarded_features(
    pages: list[TiffPage], all_pages: list[TiffPage], parser: IfdParser, metadata: Metadata
) -> list[DiscardedFeature]:
    """Return the features that neither the decoded `pages` nor `metadata` preserve. `all_pages` is the IFD chain."""
    first_page, *later_pages = pages
    discarded_microscopy_flags = first_page.flags & MICROSCOPY_FLAGS
    if metadata.stack_tags:
        discarded_microscopy_flags -= _PRESERVED_MICROSCOPY_FLAGS
    are_stack_tags_reported = bool(discarded_microscopy_flags)
    later_color_maps = {serialize_display_color_map(page) for page in later_pages}
    decoded_page_count = len(pages) + bool(metadata.mask_band)
    has_undecoded_ifds = decoded_page_count < len(all_pages) or any(page.subifds or page.is_subifd for page in pages)

    reference_entries = parser.read_ifd(None, first_page.offset)
    has_unreported_tags = (
        _has_unreported_tags(first_page, metadata, are_stack_tags_reported)
        or any(_has_unapplied_sample_tags(page, parser, metadata) for page in pages)
        or _has_discarded_thumbnail_tags(all_pages[0], first_page, parser, reference_entries)
    )
    is_discarded_by_feature = {
        DiscardedFeature.CMYK: any(is_cmyk(page) for page in pages),
        DiscardedFeature.LAB: any(is_lab(page) for page in pages),
        DiscardedFeature.YCBCR: any(decodes_to_ycbcr(page) for page in pages),
        DiscardedFeature.PREMULTIPLIED_ALPHA: any(EXTRASAMPLE.ASSOCALPHA in page.extrasamples for page in pages),
        DiscardedFeature.WHITE_IS_ZERO: is_white_is_zero(first_page) and first_page.sampleformat != SAMPLEFORMAT.UINT,
        DiscardedFeature.REDUCED_PAGES: has_undecoded_ifds,
        DiscardedFeature.ADDITIONAL_IMAGES: (
            has_undecoded_sub_ifd_image(pages, parser) or _has_removed_ome_image(first_page, metadata)
        ),
        DiscardedFeature.STACK_TAGS: are_stack_tags_reported,
        DiscardedFeature.LATER_COLOR_MAPS: bool(later_color_maps - {None, metadata.color_map}),
        DiscardedFeature.LATER_ICC_PROFILES: any(
            page.iccprofile not in (None, first_page.iccprofile) for page in later_pages
        ),
        DiscardedFeature.OTHER_TAGS: has_unreported_tags,
        DiscardedFeature.LATER_PAGE_TAGS: any(
            _has_differing_tags(page, parser, reference_entries) for page in later_pages
        ),
    }
    features = [feature for feature, is_discarded in is_discarded_by_feature.items() if is_discarded]
    features += [feature for tag_code, feature in _DISCARDED_FEATURE_BY_TAG.items() if tag_code in first_page.tags]
    return list(dict.fromkeys(features))


def has_undecoded_sub_ifd_image(pages: list[TiffPage], parser: IfdParser) -> bool:
    """Return whether a SubIFD of the decoded `pages` is neither a pyramid level, a thumbnail nor a mask."""
    sub_ifd_offsets = {offset for page in pages for offset in page.subifds or () if offset}
    for offset in sub_ifd_offsets:
        entries = parser.read_ifd((tags.NEW_SUBFILE_TYPE, tags.IMAGE_WIDTH), offset)
        subfile_types = parser.parse_values(entries.get(tags.NEW_SUBFILE_TYPE))
        is_auxiliary = any(int(value) & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK) for value in subfile_types)
        if tags.IMAGE_WIDTH in entries and not is_auxiliary:
            return True
    return False


def _has_removed_ome_image(first_page: TiffPage, metadata: Metadata) -> bool:
    if not first_page.is_ome or not metadata.stack_tags:
        return False
    preserved_xml = ome.read_description(metadata.stack_tags).decode(errors="replace")
    return ome.count_images(preserved_xml) < ome.count_images(first_page.description)


def _has_unreported_tags(first_page: TiffPage, metadata: Metadata, are_stack_tags_reported: bool) -> bool:
    """Return whether `first_page` has a tag that is not structural, preserved or reported as another feature."""
    tag_codes = _list_content_tags(first_page) - _PRESERVED_TAGS - _DISCARDED_FEATURE_BY_TAG.keys()
    if metadata.stack_tags or are_stack_tags_reported:
        tag_codes -= tags.STACK_DESCRIPTION_TAGS
    if metadata.dpi:
        tag_codes -= tags.RESOLUTION_TAGS
    if tag_codes:
        return True
    return not are_stack_tags_reported and _has_discarded_description(first_page, metadata)


def _has_discarded_description(first_page: TiffPage, metadata: Metadata) -> bool:
    """Return whether `metadata` lacks an ImageDescription of `first_page`. Only the last of several is preserved."""
    descriptions = _list_descriptions(first_page)
    is_last_preserved = bool(metadata.stack_tags or ome.read_description(metadata.exif or b""))
    description_tags = first_page.tags.getall(tags.IMAGE_DESCRIPTION)
    if description_tags and is_last_preserved:
        descriptions.discard(str(description_tags[-1].value))
    return bool(descriptions)


def _list_content_tags(page: TiffPage) -> set[int]:
    """Return the codes of the tags of `page` that are not structural and do not have their default value."""
    tag_codes = set(page.tags.keys()) - _IGNORED_TAGS
    if not tag_codes.isdisjoint(tags.RESOLUTION_TAGS) and _has_placeholder_resolution(page):
        tag_codes -= tags.RESOLUTION_TAGS
    return {tag_code for tag_code in tag_codes if not _has_default_value(page, tag_code)}


def _has_placeholder_resolution(page: TiffPage) -> bool:
    if page.tags.valueof(tags.RESOLUTION_UNIT) == RESUNIT.CENTIMETER and tags.X_RESOLUTION in page.tags:
        return False
    for tag_code in (tags.X_RESOLUTION, tags.Y_RESOLUTION):
        rational = page.tags.valueof(tag_code, _PLACEHOLDER_RESOLUTION)
        if not isinstance(rational, tuple) or len(rational) != len(_PLACEHOLDER_RESOLUTION):
            return False
        numerator, denominator = rational
        if numerator not in (0, denominator):
            return False
    return True


def _has_default_value(page: TiffPage, tag_code: int) -> bool:
    """Return whether an optional baseline tag has the value that TIFF 6.0 implies for its absence."""
    if tag_code == tags.THRESHOLDING:
        default_value = 1
    elif tag_code == tags.MIN_SAMPLE_VALUE:
        default_value = 0
    elif tag_code == tags.MAX_SAMPLE_VALUE and isinstance(page.bitspersample, int):
        default_value = 2**page.bitspersample - 1
    else:
        return False
    values = np.asarray(page.tags.valueof(tag_code))
    return bool(np.all(values == default_value))


def _list_descriptions(page: TiffPage) -> set[str]:
    """Return the non-empty ImageDescription values of `page`, except one that specifies only tifffile's layout."""
    description_tags = page.tags.getall(tags.IMAGE_DESCRIPTION) or ()
    descriptions = {str(tag.value) for tag in description_tags} - {""}
    if page.is_shaped and parse_shaped_description(page).keys() <= _LAYOUT_DESCRIPTION_KEYS:
        descriptions.discard(str(page.shaped_description))
    return descriptions


def _has_unapplied_sample_tags(page: TiffPage, parser: IfdParser, metadata: Metadata) -> bool:
    """Return whether the orientation, color map or color model of `page` is neither applied nor preserved."""
    is_orientation_ignored = tags.ORIENTATION in page.tags and has_geospatial_tags(page)
    if is_orientation_ignored and exif.read_orientation(parser, page.offset) != IDENTITY_ORIENTATION:
        return True
    if tags.COLOR_MAP in page.tags and not has_palette(page) and serialize_display_color_map(page) is None:
        return True
    if page.photometric == PHOTOMETRIC.RGB:
        # Without the preserved PhotometricInterpretation, the writer declares RGB with extra bands as gray.
        has_alpha = find_alpha_index(page) is not None
        return page.samplesperpixel - has_alpha > 3 and not metadata.map_tags and not metadata.stack_tags
    return page.photometric not in _INTERPRETED_PHOTOMETRICS and not is_cmyk(page) and not is_lab(page)


def _has_discarded_thumbnail_tags(
    leading_page: TiffPage, first_page: TiffPage, parser: IfdParser, reference_entries: dict[int, IfdEntry]
) -> bool:
    """Return whether the first IFD `leading_page` is undecoded, and has file-level tags that `first_page` lacks."""
    if leading_page is first_page:
        return False
    if leading_page.iccprofile not in (None, first_page.iccprofile):
        return True
    image_orientation = exif.read_orientation(parser, first_page.offset)
    if exif.read_orientation(parser, leading_page.offset) not in (IDENTITY_ORIENTATION, image_orientation):
        return True
    # The resolution and the Software tag of a thumbnail describe only the thumbnail.
    return _has_differing_tags(leading_page, parser, reference_entries, tags.RESOLUTION_TAGS | {tags.SOFTWARE})


def _has_differing_tags(
    page: TiffPage,
    parser: IfdParser,
    reference_entries: dict[int, IfdEntry],
    excluded_tags: frozenset[int] = frozenset(),
) -> bool:
    """Return whether `page` has a non-structural tag whose value is not that of `reference_entries`."""
    tag_codes = _list_content_tags(page) - excluded_tags
    if tags.IMAGE_DESCRIPTION in tag_codes:
        description_count = len(_list_descriptions(page))
        if description_count > 1:
            return True
        if description_count == 0 and not has_named_axes(page):
            tag_codes.remove(tags.IMAGE_DESCRIPTION)
    if not tag_codes:
        return False
    return not _is_entry_subset(parser.read_ifd(tag_codes, page.offset), reference_entries)


def _is_entry_subset(entries: dict[int, IfdEntry], reference_entries: dict[int, IfdEntry]) -> bool:
    """Return whether all `entries` have equal values in `reference_entries`. Pointer tags are compared by content."""
    for tag_code, entry in entries.items():
        reference_entry = reference_entries.get(tag_code)
        if reference_entry is None:
            return False
        if entry.sub_ifd:
            if not _is_entry_subset(entry.sub_ifd, reference_entry.sub_ifd):
                return False
        elif entry.data != reference_entry.data:
            return False
    return True
