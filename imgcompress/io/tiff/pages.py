"""Enumeration, classification and integrity checks of the pages of a TIFF file."""

import math
import re
from collections import deque
from typing import BinaryIO, cast

from tifffile import PHOTOMETRIC, TiffFile, TiffFileError, TiffPage

from imgcompress.exceptions import InputError
from imgcompress.io.file_utils import TRUNCATED_MESSAGE
from imgcompress.io.ifd import IfdParser
from imgcompress.io.tiff import tags

# The values of `TiffPage.flags` that identify whole-slide images.
WHOLE_SLIDE_FLAGS = {"svs", "ndpi", "scn", "qpi", "bif", "philips"}

_CAMERA_RAW_MESSAGE = "a camera raw file, not an image in a supported format"
_RAW_SENSOR_PHOTOMETRICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
# The samples would be decoded incorrectly if one of these tags were ignored.
_ESSENTIAL_TAGS = {
    tags.IMAGE_WIDTH,
    tags.IMAGE_LENGTH,
    tags.BITS_PER_SAMPLE,
    tags.COMPRESSION,
    tags.PHOTOMETRIC_INTERPRETATION,
    tags.FILL_ORDER,
    tags.STRIP_OFFSETS,
    tags.SAMPLES_PER_PIXEL,
    tags.ROWS_PER_STRIP,
    tags.PLANAR_CONFIGURATION,
    tags.T4_OPTIONS,
    tags.PREDICTOR,
    tags.TILE_WIDTH,
    tags.TILE_LENGTH,
    tags.TILE_OFFSETS,
    tags.EXTRA_SAMPLES,
    tags.SAMPLE_FORMAT,
    tags.JPEG_TABLES,
}
_ESSENTIAL_YCBCR_TAGS = {tags.YCBCR_COEFFICIENTS, tags.YCBCR_SUBSAMPLING, tags.REFERENCE_BLACK_WHITE}


def get_plane_count(page: TiffPage) -> int:
    """Return the number of separately stored sample planes, which is 1 if the samples are interleaved."""
    return page.shaped[0]


def has_geospatial_tags(page: TiffPage) -> bool:
    """Return whether `page` has georeferencing or a GDAL no-data value."""
    return any(tag_code in page.tags for tag_code in (*tags.GEOREFERENCING_TAGS, tags.GDAL_NODATA))


def has_microscopy_description(page: TiffPage) -> bool:
    """Return whether `page` has an ImageJ or OME description."""
    return page.is_imagej or page.is_ome


def read_pages(tiff: TiffFile, ifd_offsets: list[int], is_chain_terminated: bool) -> tuple[list[TiffPage], int]:
    """Return all pages of `tiff`, and the number of frames per page.

    The frame count exceeds 1 only if the first page describes a complete stack of contiguous frames.
    """
    first_page = tiff.pages.first
    if len(ifd_offsets) == 1 or not is_chain_terminated:
        frame_count = _count_contiguous_frames(first_page)
        if frame_count > 1:
            _check_contiguous_frames(first_page, frame_count, ifd_offsets)
            return [first_page], frame_count
    if not is_chain_terminated:
        raise InputError(
            f"{TRUNCATED_MESSAGE} or damaged: the IFD of page {len(ifd_offsets) + 1} is incomplete; "
            f"expected it to end within the file size of {tiff.filehandle.size:,} bytes"
        )
    return [tiff.pages[index].aspage() for index in range(len(ifd_offsets))], 1


def _check_contiguous_frames(page: TiffPage, frame_count: int, ifd_offsets: list[int]) -> None:
    """Raise InputError if `frame_count` frames would extend beyond the end of the file or overlap an IFD."""
    start_offset = page.dataoffsets[0]
    end_offset = start_offset + frame_count * page.nbytes
    if end_offset > page.parent.filehandle.size or any(start_offset < offset < end_offset for offset in ifd_offsets):
        raise InputError(
            f"{TRUNCATED_MESSAGE}: expected {frame_count:,} frames of {page.nbytes:,} bytes at offset {start_offset:,}"
        )


def _count_contiguous_frames(page: TiffPage) -> int:
    """Return the number of frames that `page` describes. ImageJ, MetaMorph and tifffile write single-IFD stacks."""
    if page.is_reduced and page.subifds:
        return 1
    if page.is_stk:
        # `check_page_support` rejects a compressed stack.
        return count_metamorph_frames(page) if page.is_final else 1
    # A page that was extracted from a stack may still have the description of the stack.
    if not page.is_final or page.offset > page.dataoffsets[0]:
        return 1
    if page.dataoffsets[0] + page.nbytes == page.parent.filehandle.size:
        return 1
    if image_count_match := re.search(r"^images=(\d+)", page.imagej_description or "", re.MULTILINE):
        return int(image_count_match[1]) // get_plane_count(page)
    if "truncated" in (page.shaped_description or ""):
        return _count_described_samples(page) // page.size
    return 1


def count_metamorph_frames(page: TiffPage) -> int:
    """Return the number of frames that the MetaMorph tags of `page` declare, or 1 if it has no such tags."""
    return page.tags[tags.METAMORPH_UIC2].count if page.is_stk and tags.METAMORPH_UIC2 in page.tags else 1


def _count_described_samples(page: TiffPage) -> int:
    """Return the size of the array whose shape tifffile recorded in the description of `page`."""
    shape_match = re.search(r"[\[(]([\d, ]*)", page.shaped_description or "")
    shape_text = shape_match[1] if shape_match else ""
    lengths = map(int, re.findall(r"\d+", shape_text))
    return math.prod(length for length in lengths if length > 1)


def select_image_pages(pages: list[TiffPage]) -> list[TiffPage]:
    """Return the pages to decode, without thumbnails, masks and pyramid levels. Reject camera raw files.

    A thumbnail is replaced by the full-resolution pages in its SubIFDs, which are not elements of `pages`.
    """
    first_page = pages[0]
    if _is_camera_raw(first_page):
        raise InputError(_CAMERA_RAW_MESSAGE)
    if first_page.flags & WHOLE_SLIDE_FLAGS:
        # Slide scanners do not mark pyramid levels, labels and overviews as reduced.
        largest_page = max(pages, key=lambda page: page.size)
        return [page for page in pages if page.shape == largest_page.shape]
    visited_offsets = {page.offset for page in pages}
    image_pages = []
    for page in pages:
        if _is_full_resolution_image(page):
            image_pages.append(page)
        elif page.is_reduced and page.subifds:
            image_pages += filter(_is_full_resolution_image, _read_sub_pages(page, visited_offsets))
    return image_pages or [first_page]


def _is_full_resolution_image(page: TiffPage) -> bool:
    return not page.is_reduced and not page.is_mask


def _read_sub_pages(thumbnail_page: TiffPage, visited_offsets: set[int]) -> list[TiffPage]:
    """Return the pages in the SubIFD tree of `thumbnail_page`, and add their offsets to `visited_offsets`."""
    tiff = thumbnail_page.parent
    parser = IfdParser(cast(BinaryIO, tiff.filehandle))
    pending_offsets = deque(thumbnail_page.subifds or ())
    sub_pages: list[TiffPage] = []
    while pending_offsets:
        offset = pending_offsets.popleft()
        if offset == 0 or offset in visited_offsets:
            continue
        visited_offsets.add(offset)
        parser.first_ifd_offset = offset
        chain_offsets, _ = parser.read_ifd_chain(max_count=2)
        if not chain_offsets:
            raise InputError(
                f"{TRUNCATED_MESSAGE} or damaged: the SubIFD at offset {offset:,} is incomplete; "
                f"expected it to end within the file size of {parser.size_bytes:,} bytes"
            )
        tiff.filehandle.seek(offset)
        sub_page = TiffPage(tiff, index=(*thumbnail_page.treeindex, len(sub_pages)))
        if sub_page.photometric in _RAW_SENSOR_PHOTOMETRICS:
            raise InputError(_CAMERA_RAW_MESSAGE)
        sub_pages.append(sub_page)
        pending_offsets.extend(chain_offsets[1:])
        if sub_page.is_reduced:
            pending_offsets.extend(sub_page.subifds or ())
    return sub_pages


def _is_camera_raw(first_page: TiffPage) -> bool:
    try:
        sub_pages = [page.keyframe for page in first_page.pages or () if page.keyframe]
    except (TiffFileError, IndexError, TypeError):
        sub_pages = []  # `_read_sub_pages` reports damage to the SubIFDs that may be decoded.
    return first_page.is_dng or any(page.photometric in _RAW_SENSOR_PHOTOMETRICS for page in (first_page, *sub_pages))


def find_damaged_tags(page: TiffPage, parser: IfdParser) -> set[int]:
    """Return the codes of the tags that tifffile skipped, and raise InputError if the samples depend on one."""
    raw_entries = parser.read_raw_entries(page.offset)
    if len(raw_entries) == len(page.tags):
        return set()
    damaged_tags = {tag_code for tag_code, *_ in raw_entries}.difference(tag.code for tag in page.tags)
    damaged_essential_tags = damaged_tags & _ESSENTIAL_TAGS
    if page.photometric == PHOTOMETRIC.YCBCR:
        damaged_essential_tags |= damaged_tags & _ESSENTIAL_YCBCR_TAGS
    if damaged_essential_tags:
        raise InputError(
            f"{TRUNCATED_MESSAGE} or damaged: the required tag {min(damaged_essential_tags)} is invalid; "
            "expected a known field type and a value within the file"
        )
    return damaged_tags
