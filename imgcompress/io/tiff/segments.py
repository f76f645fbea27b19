"""Validation and decoding of the segments (strips or tiles) of a TIFF page.

By default, tifffile silently fills in missing data. This is the only module that patches tifffile's page objects.
"""

import copy
import io
import math
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, FILLORDER, PHOTOMETRIC, PREDICTOR, SAMPLEFORMAT, TIFF, TiffPage

from imgcompress.exceptions import InputError
from imgcompress.image.metadata import Metadata
from imgcompress.image.nodata import parse_nodata_value
from imgcompress.io import jpeg_scans
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, TRUNCATION_PROBE
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.pages import get_plane_count

JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_FAX_COMPRESSIONS = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)

_FAX_END_OF_BLOCK_BITS = "000000000001" * 2
# The end-of-line code has exactly eleven zeros. After a zero byte, one of these bytes completes it in either bit order.
_FAX_END_OF_LINE_SUFFIXES = b"\xff\x7f\x3f\x1f\xfe\xfc\xf8"

# The type of the first chunk of a WebP file, and of the chunk that follows a VP8X header.
_WEBP_FIRST_CHUNK_TYPE = slice(12, 16)
_WEBP_SECOND_CHUNK_TYPE = slice(30, 34)

# The signature of `TiffPage.decode`: (data, segment_index, **options) -> (samples, position, shape).
# The samples have the shape (depth, height, width, sample_count), and are None if `data` is None.
_SegmentDecoder = Callable[..., Any]
_SampleDecoder = Callable[[bytes], np.ndarray]


def validate_segments(page: TiffPage, list_boundaries: Callable[[], list[int]]) -> None:
    """Raise InputError if a segment of `page` is missing, and repair invalid byte counts in place.

    `list_boundaries` returns the sorted offsets of all structures in the file, followed by the file size. A segment
    with an invalid byte count is assumed to extend to the next boundary.
    """
    if not page.is_tiled:
        page.rowsperstrip = page.rowsperstrip or page.imagelength
    segment_count = math.prod(page.chunked)
    offsets = page.dataoffsets[:segment_count]
    byte_counts = list(page.databytecounts[:segment_count])

    if 0 in offsets and allows_sparse_segments(page):
        vars(page)["is_contiguous"] = False  # tifffile reports a single absent segment as contiguous data.
        page.nodata = _parse_fill_value(page)
    if page.is_contiguous and not is_packed_ycbcr(page):
        # tifffile reads such a page in one call, regardless of its byte counts.
        total_bytes = page.nbytes if sum(byte_counts) >= page.nbytes else 0
        available_bytes = _repair_byte_counts(page, offsets[:1], [total_bytes], list_boundaries)[0]
        if available_bytes < page.nbytes:
            raise InputError(f"{TRUNCATED_MESSAGE}: page data has {available_bytes:,} bytes; expected {page.nbytes:,}")
        return

    if len(offsets) < segment_count:
        raise InputError(
            f"{TRUNCATED_MESSAGE} or damaged: strips or tiles are missing; "
            f"a page has {len(offsets)}, expected {segment_count}"
        )
    page.databytecounts = tuple(_repair_byte_counts(page, offsets, byte_counts, list_boundaries))
    page.dataoffsets = offsets


def _repair_byte_counts(
    page: TiffPage, offsets: tuple[int, ...], declared_byte_counts: list[int], list_boundaries: Callable[[], list[int]]
) -> list[int]:
    """Return a valid byte count for every offset, and raise InputError if an offset is invalid."""
    file_size_bytes = page.parent.filehandle.size
    has_byte_counts = tags.STRIP_BYTE_COUNTS in page.tags or tags.TILE_BYTE_COUNTS in page.tags
    byte_counts = list(declared_byte_counts) if has_byte_counts else []
    byte_counts += [0] * (len(offsets) - len(byte_counts))

    for index, (offset, byte_count) in enumerate(zip(offsets, byte_counts, strict=True)):
        if offset == byte_count == 0 and has_byte_counts and allows_sparse_segments(page):
            continue
        if offset == 0:
            raise InputError(
                f"damaged TIFF file: strip or tile {index} is missing: its offset is 0; expected at least 1"
            )
        if not 0 < offset < file_size_bytes:
            raise InputError(
                f"{TRUNCATED_MESSAGE}: strip or tile {index} has the offset {offset:,}; "
                f"expected less than {file_size_bytes:,}"
            )
        if not 0 < byte_count <= file_size_bytes - offset:
            boundaries = list_boundaries()
            byte_counts[index] = boundaries[bisect_right(boundaries, offset)] - offset
    return byte_counts


def allows_sparse_segments(page: TiffPage) -> bool:
    """Return whether `page` may omit empty segments, as GeoTIFF and whole-slide files do with offset and count 0."""
    return page.is_geotiff or "GDAL_NODATA" in page.tags or (page.is_tiled and any(page.dataoffsets))


def _parse_fill_value(page: TiffPage) -> Any:
    """Return the sample value of absent segments: GDAL_NODATA if the dtype can represent it, and otherwise 0.

    tifffile replaces valid values with 0, such as 32767 for int16 and 3.4e38 for float32.
    """
    nodata_text = str(page.tags.valueof(tags.GDAL_NODATA, "0"))
    dtype = np.dtype(page.dtype)
    if dtype.kind != "f":
        return parse_nodata_value(Metadata(nodata=nodata_text.encode()), dtype) or 0
    try:
        nodata_value = float(nodata_text.replace(",", "."))
    except ValueError:
        return 0
    with np.errstate(over="ignore"):
        return dtype.type(nodata_value)


def read_page_samples(page: TiffPage) -> np.ndarray:
    """Decode all segments of a page that has passed `validate_segments` into an array of shape ``page.shape``."""
    decoder = _create_segment_decoder(page)
    if decoder is not None:
        vars(page)["decode"] = decoder  # Overrides the cached property.
    try:
        return page.asarray(maxworkers=1)
    except (ValueError, RuntimeError) as error:
        segments = zip(page.dataoffsets, page.databytecounts, strict=False)
        data_end_offset = max(offset + byte_count for offset, byte_count in segments)
        if data_end_offset >= page.parent.filehandle.size:
            raise InputError(
                f"{TRUNCATED_MESSAGE} or damaged: the page data that ends at offset {data_end_offset:,} "
                f"cannot be decoded; expected complete strips or tiles within {page.parent.filehandle.size:,} bytes"
            ) from error
        raise


def has_lossy_compression(page: TiffPage) -> bool:
    """Return whether `page` is compressed lossily. For JPEG and WebP, only the segment data identifies the mode."""
    if page.compression not in (*JPEG_COMPRESSIONS, COMPRESSION.WEBP):
        return False
    if page.compression == COMPRESSION.OJPEG or page.jpegheader or not any(page.dataoffsets):
        return True
    segments = zip(page.dataoffsets, page.databytecounts, strict=False)
    offset, byte_count = next((offset, byte_count) for offset, byte_count in segments if offset)
    file = page.parent.filehandle
    file.seek(offset)
    data = file.read(byte_count)
    if page.compression == COMPRESSION.WEBP:
        return data[_WEBP_FIRST_CHUNK_TYPE] == b"VP8 " or data[_WEBP_SECOND_CHUNK_TYPE] in (b"VP8 ", b"ALPH")
    marker_segments = list(jpeg_scans.read_segments(io.BytesIO(data)))
    return jpeg_scans.is_lossy_jpeg(marker_segments)


def _create_segment_decoder(page: TiffPage) -> _SegmentDecoder | None:
    """Return a replacement for ``page.decode``, or None if tifffile's decoder is sufficient."""
    if is_packed_ycbcr(page):
        return _create_packed_ycbcr_decoder(page)
    if page.compression in _FAX_COMPRESSIONS:
        return _wrap_decoder(page.decode, _decode_fax_segment)
    if page.compression == COMPRESSION.JPEG and page.jpegheader is None:
        default_decoder = _create_jpeg_plane_decoder(page) if get_plane_count(page) > 1 else page.decode
        return _wrap_decoder(default_decoder, _decode_jpeg_segment)
    if page.compression == COMPRESSION.LERC and _allows_lerc_alpha_mask(page):
        return _wrap_decoder(page.decode, partial(_decode_lerc_alpha_segment, page.samplesperpixel))
    if page.compression == COMPRESSION.LERC and page.sampleformat == SAMPLEFORMAT.IEEEFP:
        return _wrap_decoder(page.decode, _decode_lerc_segment)
    if not page.is_tiled and page.imagelength % page.rowsperstrip:
        return _create_padded_strip_decoder(page.decode)
    return None


def _wrap_decoder(
    default_decoder: _SegmentDecoder, decode_data: Callable[[bytes, _SampleDecoder], np.ndarray]
) -> _SegmentDecoder:
    """Return a decoder that passes every non-empty segment, together with the default decoder, to `decode_data`."""

    def decode_segment(data: bytes | None, index: int, **options: Any) -> Any:
        def decode_samples(encoded_data: bytes) -> np.ndarray:
            samples, _, _ = default_decoder(encoded_data, index, **options)
            return samples

        _, position, shape = default_decoder(None, index, **options)
        samples = decode_data(data, decode_samples) if data else None
        return samples, position, shape

    return decode_segment


def _create_padded_strip_decoder(default_decoder: _SegmentDecoder) -> _SegmentDecoder:
    """Return a decoder that accepts a last strip that is padded to the height of the first strip.

    Some writers pad the last strip, which then overflows the output buffer of the default decoder.
    """

    def decode_segment(data: bytes | None, index: int, **options: Any) -> Any:
        try:
            return default_decoder(data, index, **options)
        except RuntimeError:
            _, position, shape = default_decoder(None, index, **options)
            _, height, _, _ = shape
            padded_samples, _, _ = default_decoder(data, 0, **options)
            return padded_samples[:, :height], position, shape

    return decode_segment


def _create_jpeg_plane_decoder(page: TiffPage) -> _SegmentDecoder:
    """Return a decoder for single-component JPEG segments, to which tifffile would assign the page's color space."""
    gray_page = copy.copy(page)
    gray_page.photometric = PHOTOMETRIC.MINISBLACK
    vars(gray_page).pop("decode", None)
    return gray_page.decode


def _decode_jpeg_segment(data: bytes, decode_samples: _SampleDecoder) -> np.ndarray:
    """Decode a JPEG segment, and raise InputError if it is truncated."""
    stream = io.BytesIO(data)
    marker_segments = list(jpeg_scans.read_segments(stream))
    samples, _ = jpeg_scans.decode_verified(data, marker_segments, stream.tell(), decode_samples)
    return samples


def _decode_lerc_segment(data: bytes, decode_samples: _SampleDecoder) -> np.ndarray:
    """Decode a LERC segment. LERC stores NaN as a validity mask, which tifffile ignores."""
    values, valid_mask = imagecodecs.lerc_decode(data, masks=True)
    if valid_mask is None:
        return decode_samples(data)
    if valid_mask.ndim == 3:  # Bands with different masks are stored as separate planes.
        values = np.moveaxis(values, 0, 2)
        valid_mask = np.moveaxis(valid_mask, 0, 2)
    return np.where(np.atleast_3d(valid_mask), np.atleast_3d(values), np.nan)[None]


def _allows_lerc_alpha_mask(page: TiffPage) -> bool:
    """Return whether the last interleaved sample is 8-bit alpha, which libtiff may store as a LERC validity mask."""
    has_trailing_alpha = EXTRASAMPLE.UNASSALPHA in page.extrasamples[-1:]
    return has_trailing_alpha and page.dtype == np.uint8 and get_plane_count(page) == 1


def _decode_lerc_alpha_segment(sample_count: int, data: bytes, decode_samples: _SampleDecoder) -> np.ndarray:
    """Decode a LERC segment with `sample_count` samples per pixel. Alpha is a mask if it is only 0 and 255."""
    values, valid_mask = imagecodecs.lerc_decode(data, masks=True)
    color_samples = np.atleast_3d(values)
    height, width, stored_sample_count = color_samples.shape
    if stored_sample_count != sample_count - 1:
        return decode_samples(data)
    samples = np.full((height, width, sample_count), 255, np.uint8)
    samples[..., :-1] = color_samples
    if valid_mask is not None:
        samples[~valid_mask] = 0
    return samples[None]


def _decode_fax_segment(data: bytes, decode_samples: _SampleDecoder) -> np.ndarray:
    """Decode a CCITT segment, and raise InputError if it is truncated.

    The decoder returns zeros for missing rows. If the data is complete, appended bytes do not change any pixel.
    """
    samples = decode_samples(data)
    if samples.flat[-1] or _has_fax_end_of_block(data):
        return samples
    probe_prefixes = _FAX_END_OF_LINE_SUFFIXES if data[-1] == 0 else b"\xff"
    for prefix in probe_prefixes:
        probed_data = data + bytes([prefix]) + TRUNCATION_PROBE
        if not np.array_equal(samples, decode_samples(probed_data)):
            raise InputError(
                f"{TRUNCATED_MESSAGE}: a CCITT strip or tile of {len(data):,} bytes is incomplete; "
                f"expected data for {samples.size:,} pixels"
            )
    return samples


def _has_fax_end_of_block(data: bytes) -> bool:
    """Return whether the last 32 bits of `data` contain the end-of-block code in either bit order."""
    tail = data[-4:]
    bit_reversed_tail = bytes(imagecodecs.bitorder_decode(tail))
    return any(_FAX_END_OF_BLOCK_BITS in f"{int.from_bytes(word):032b}" for word in (tail, bit_reversed_tail))


def is_packed_ycbcr(page: TiffPage) -> bool:
    """Return whether `page` has interleaved, subsampled YCbCr that no image codec upsamples."""
    is_byte_stream = page.compression not in TIFF.IMAGE_COMPRESSIONS and page.predictor == PREDICTOR.NONE
    *_, interleaved_sample_count = page.shaped
    return (
        page.photometric == PHOTOMETRIC.YCBCR
        and page.is_subsampled
        and is_byte_stream
        and interleaved_sample_count == 3
    )


def _create_packed_ycbcr_decoder(page: TiffPage) -> _SegmentDecoder:
    """Return a decoder for subsampled YCbCr, and configure `page` so that tifffile calls it.

    Every data unit consists of the Y samples of one block, followed by one Cb and one Cr sample.
    """
    block_width, block_height = page.subsampling or (2, 2)
    page.subsampling = (1, 1)
    default_decoder = page.decode
    vars(page)["is_contiguous"] = False

    def decode_segment(data: bytes | None, index: int, **options: Any) -> Any:
        _, position, shape = default_decoder(None, index)
        if data is None:
            return None, position, shape
        _, height, width, _ = shape
        row_count = -(-height // block_height)
        column_count = -(-width // block_width)
        decompressed_bytes = row_count * column_count * (block_width * block_height + 2)
        if page.fillorder == FILLORDER.LSB2MSB:
            data = imagecodecs.bitorder_decode(data)  # type: ignore[assignment]
        data = TIFF.DECOMPRESSORS[page.compression](data, out=decompressed_bytes)
        data_units = np.frombuffer(data, np.uint8, decompressed_bytes).reshape(row_count, column_count, -1)
        samples = _upsample_data_units(data_units, block_height, block_width)
        return samples[None, :height, :width], position, shape

    return decode_segment


def _upsample_data_units(data_units: np.ndarray, block_height: int, block_width: int) -> np.ndarray:
    """Convert data units of shape (row_count, column_count, unit_size) to YCbCr of shape (height, width, 3)."""
    row_count, column_count, _ = data_units.shape
    luma = data_units[..., :-2].reshape(row_count, column_count, block_height, block_width)
    samples = np.empty((row_count, block_height, column_count, block_width, 3), np.uint8)
    samples[..., 0] = luma.swapaxes(1, 2)
    samples[..., 1:] = data_units[:, None, :, None, -2:]
    return samples.reshape(row_count * block_height, -1, 3)
