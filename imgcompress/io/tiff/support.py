"""Detection of valid TIFF features that the reader cannot decode, and their distinction from damage."""

import math
import operator
from contextlib import suppress
from functools import cache

from tifffile import COMPRESSION, PREDICTOR, SAMPLEFORMAT, TIFF, TiffPage

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.io.file_utils import TRUNCATED_MESSAGE
from imgcompress.io.ifd import IfdParser
from imgcompress.io.pixels import check_sample_dtype
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.pages import count_metamorph_frames, get_plane_count
from imgcompress.io.tiff.segments import JPEG_COMPRESSIONS, allows_sparse_segments, is_packed_ycbcr

_EER_COMPRESSIONS = (COMPRESSION.EER_V0, COMPRESSION.EER_V1, COMPRESSION.EER_V2)
_COMPRESSION_NAMES = {compression.value: compression.name for compression in COMPRESSION}


def check_page_support(image_pages: list[TiffPage], all_pages: list[TiffPage]) -> None:
    """Raise UnsupportedImageError if one of `image_pages` has a feature that cannot be decoded.

    A plain InputError is raised instead if a segment of `image_pages` or `all_pages` is missing or exceeds the file.
    """
    try:
        for page in image_pages:
            _check_sample_type(page)
            _check_compression(page)
            _check_predictor(page)
            _check_subsampling(page)
    except UnsupportedImageError:
        for page in (*image_pages, *all_pages):
            _check_segment_bounds(page)
        raise


def check_uniform_sample_format(parser: IfdParser, ifd_offsets: list[int]) -> None:
    """Raise UnsupportedImageError if the samples of a pixel differ in SampleFormat, which tifffile cannot parse.

    A plain InputError is raised instead if a segment exceeds the file.
    """
    for ifd_offset in ifd_offsets:
        sample_formats = _read_tag_values(parser, ifd_offset, tags.SAMPLE_FORMAT)
        if len(set(sample_formats)) > 1:
            _check_raw_segment_bounds(parser, ifd_offsets)
            raise UnsupportedImageError(
                f"SampleFormat {tuple(sample_formats)} is not supported; expected one format for all samples"
            )


def _check_raw_segment_bounds(parser: IfdParser, ifd_offsets: list[int]) -> None:
    for ifd_offset in ifd_offsets:
        offsets = _read_tag_values(parser, ifd_offset, tags.STRIP_OFFSETS, tags.TILE_OFFSETS)
        byte_counts = _read_tag_values(parser, ifd_offset, tags.STRIP_BYTE_COUNTS, tags.TILE_BYTE_COUNTS)
        end_offset = max(map(operator.add, offsets, byte_counts), default=0)
        if not 0 < end_offset <= parser.size_bytes:
            raise InputError(
                f"{TRUNCATED_MESSAGE} or damaged: the page data ends at offset {end_offset:,}; "
                f"expected an offset from 1 to {parser.size_bytes:,}"
            )


def _read_tag_values(parser: IfdParser, ifd_offset: int, *tag_codes: int) -> list[float]:
    entries = parser.read_ifd(tag_codes, ifd_offset)
    return [value for entry in entries.values() for value in parser.parse_values(entry)]


def _check_sample_type(page: TiffPage) -> None:
    if page.bitspersample == 0:
        raise InputError("damaged TIFF file: BitsPerSample is 0; expected at least 1")
    if page.dtype is None:
        raise UnsupportedImageError(
            f"BitsPerSample {page.bitspersample} is not supported with SampleFormat {page.sampleformat}; "
            "expected a bit depth that maps to a NumPy dtype"
        )
    check_sample_dtype(page.dtype)
    if page.bitspersample == 24 and page.sampleformat != SAMPLEFORMAT.IEEEFP and page.parent.byteorder == ">":
        # GDAL stores the least significant byte first in such a file, contrary to the declared byte order.
        raise UnsupportedImageError(
            "big-endian 24-bit integer samples are not supported, because their byte order depends on the writer; "
            "expected a little-endian file or another BitsPerSample"
        )


def _check_compression(page: TiffPage) -> None:
    compression = int(page.compression)
    is_private_compression = compression in _EER_COMPRESSIONS and not page.parent.is_eer
    if is_private_compression or not _has_decompressor(compression):
        compression_name = _COMPRESSION_NAMES.get(compression, "unknown")
        raise UnsupportedImageError(
            f"Compression {compression} ({compression_name}) is not supported; "
            "expected a compression that imagecodecs can decode"
        )
    if count_metamorph_frames(page) > 1 and not page.is_final and len(page.parent.pages) == 1:
        raise UnsupportedImageError(
            f"a compressed MetaMorph stack is not supported: Compression is {compression}; expected 1"
        )


@cache
def _has_decompressor(compression: int) -> bool:
    """Return whether tifffile knows `compression`, and the installed imagecodecs includes its decoder."""
    if compression not in TIFF.DECOMPRESSORS:
        return False
    # An unavailable decoder is a stub that raises ImportError. Any other exception rejects only the empty input.
    with suppress(Exception):
        try:
            TIFF.DECOMPRESSORS[compression](b"")
        except ImportError:
            return False
    return True


def _check_predictor(page: TiffPage) -> None:
    if page.predictor == PREDICTOR.NONE or page.compression in TIFF.IMAGE_COMPRESSIONS:
        return
    if page.predictor not in TIFF.UNPREDICTORS:
        raise UnsupportedImageError(
            f"Predictor {int(page.predictor)} is not supported; expected a horizontal or floating-point predictor"
        )
    if page.bitspersample == 24 and page.sampleformat == SAMPLEFORMAT.IEEEFP:
        raise UnsupportedImageError(
            f"Predictor {int(page.predictor)} is not supported with 24-bit floats; expected Predictor 1"
        )


def _check_subsampling(page: TiffPage) -> None:
    if not page.is_subsampled:
        return
    if is_packed_ycbcr(page):
        if page.bitspersample != 8:
            raise UnsupportedImageError(
                f"subsampled YCbCr with BitsPerSample {page.bitspersample} is not supported; expected 8"
            )
        return
    is_interleaved_jpeg = page.compression in JPEG_COMPRESSIONS and get_plane_count(page) == 1
    if not is_interleaved_jpeg and not page.is_contiguous:
        raise UnsupportedImageError(
            f"chroma subsampling is not supported with Compression {int(page.compression)}, "
            f"Predictor {int(page.predictor)} and PlanarConfiguration {int(page.planarconfig)}; "
            "expected interleaved YCbCr with JPEG, or with a general-purpose compression and no predictor"
        )


def _check_segment_bounds(page: TiffPage) -> None:
    """Raise InputError unless every segment of `page` is within the file.

    Invalid segment byte counts are not repaired, because an unsupported page cannot be decoded to validate the repair.
    """
    if not page.is_tiled:
        page.rowsperstrip = page.rowsperstrip or page.imagelength
    expected_segment_count = math.prod(page.chunked)
    segment_count = min(len(page.dataoffsets), len(page.databytecounts))
    if segment_count < expected_segment_count:
        raise InputError(
            f"{TRUNCATED_MESSAGE} or damaged: strips or tiles are missing; "
            f"a page has {segment_count}, expected {expected_segment_count}"
        )
    file_size_bytes = page.parent.filehandle.size
    is_sparse = allows_sparse_segments(page)
    for index, (offset, byte_count) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=False)):
        if is_sparse and offset == byte_count == 0:
            continue
        if not 0 < offset < offset + byte_count <= file_size_bytes:
            raise InputError(
                f"{TRUNCATED_MESSAGE} or damaged: strip or tile {index} has {byte_count:,} bytes at offset {offset:,}; "
                f"expected a non-empty range after the header and within {file_size_bytes:,} bytes"
            )
