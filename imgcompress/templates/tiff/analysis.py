"""The analysis of a TIFF source file, which locates the segments of its pages and determines their layouts."""

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, PREDICTOR, TiffFile, TiffPage

from imgcompress.image.data import ImageData
from imgcompress.io.file_utils import read_exact
from imgcompress.io.ifd import IfdParser
from imgcompress.io.tiff import samples as page_samples
from imgcompress.io.tiff.pages import get_plane_count, read_pages, select_image_pages
from imgcompress.io.tiff.structure import find_trailer_offset
from imgcompress.templates.base import TemplateError
from imgcompress.templates.sparse_file import ByteRange, SparseFile
from imgcompress.templates.tiff.cog import find_cog_layout
from imgcompress.templates.tiff.compression import ENCODERS
from imgcompress.templates.tiff.editor import IfdEditor
from imgcompress.templates.tiff.overviews import is_valid_overview, iter_reproducible_overviews
from imgcompress.templates.tiff.pages import (
    CMYK_CONVERSION,
    ENCODING_CONVERSION,
    LAB_CONVERSION,
    NO_CONVERSION,
    RGB_CONVERSION,
    PageRecord,
    TiffStructure,
    convert_layout,
    list_page_specs,
)
from imgcompress.templates.tiff.sample_mapping import SampleMapping
from imgcompress.templates.tiff.segment_layout import SegmentLayout

_MAX_PROBE_BYTES = 1 << 24
_MAX_UINT8 = 255


def analyze_file(file: BinaryIO, image: ImageData, *, is_lossless: bool) -> TiffStructure:
    """Return the structure of a file from which the reader decodes `image`."""
    parser = IfdParser(file)
    ifd_offsets, is_chain_terminated = parser.read_ifd_chain()
    file.seek(0)
    all_pages, frame_count = read_pages(TiffFile(file, name="image.tif"), ifd_offsets, is_chain_terminated)
    tiff_pages = select_image_pages(all_pages)
    source_records = [_create_page_record(page, parser, frame_count, is_lossless=is_lossless) for page in tiff_pages]

    page_specs = list_page_specs(source_records, image)
    if len(tiff_pages) == frame_count == 1 and not source_records[0].conversion:
        for overview_record, overview_page in _iter_overviews(source_records[0], tiff_pages[0], all_pages, parser):
            source_records.append(overview_record)
            tiff_pages.append(overview_page)

    records = []
    encoder_indices: dict[SegmentLayout, int] = {}
    sample_ranges: set[ByteRange] = set()  # Identical tiles can share one segment.
    for index, (record, page) in enumerate(zip(source_records, tiff_pages, strict=True)):
        sample_ranges.update(_iter_source_ranges(record, page))
        if record.conversion:
            layout = convert_layout(record.layout, page_specs[index])
        else:
            if record.layout not in encoder_indices:
                encoder_indices[record.layout] = _select_encoder(file, page, record.layout)
            layout = record.layout._replace(encoder_index=encoder_indices[record.layout])
        records.append(record._replace(layout=layout))

    editor = IfdEditor(SparseFile.from_file(file, sample_ranges))
    for record, page in zip(records, tiff_pages, strict=True):
        if record.layout.is_compressed:
            _clear_segment_tables(editor, record, page)
    sample_end_offset = max((byte_range.end_offset for byte_range in sample_ranges), default=0)
    trailer_offset = find_trailer_offset(file, ifd_offsets, sample_end_offset)
    cog_layout = find_cog_layout(file, trailer_offset)
    return TiffStructure(editor.to_sparse_file(), records, parser.size_bytes - trailer_offset, cog_layout)


def _iter_overviews(
    full_record: PageRecord, full_page: TiffPage, all_pages: list[TiffPage], parser: IfdParser
) -> Iterator[tuple[PageRecord, TiffPage]]:
    """Yield the pages that can be computed from the only decoded page."""
    candidates = []
    source_layout = full_record.layout
    # A damaged or unsupported overview remains in the retained data.
    with suppress(TemplateError, ValueError, RuntimeError):
        for page in all_pages:
            if page.is_reduced and not page.is_mask and page.offset != full_page.offset:
                record = _create_page_record(page, parser, frame_count=1, is_lossless=True)
                if not is_valid_overview(record.layout, source_layout):
                    break
                source_layout = record.layout._replace(mapping=SampleMapping())
                candidates.append((record._replace(layout=source_layout, is_overview=True), page))
        reproducible_pages = iter_reproducible_overviews(full_page, [page for _, page in candidates])
        yield from (candidate for _, candidate in zip(reproducible_pages, candidates, strict=False))


def _clear_segment_tables(editor: IfdEditor, record: PageRecord, page: TiffPage) -> None:
    """Reduce the tables of a page that will be recompressed to presence flags, which need almost no space."""
    offsets_tag, byte_counts_tag = record.table_tags
    presence_flags = [min(byte_count, 1) for byte_count in page.databytecounts]
    editor.write_values(record.ifd_offset, offsets_tag, [0] * len(presence_flags))
    editor.write_values(record.ifd_offset, byte_counts_tag, presence_flags)


def _create_page_record(page: TiffPage, parser: IfdParser, frame_count: int, *, is_lossless: bool) -> PageRecord:
    """Describe `page`. If its layout cannot be restored, a lossy target converts it, and a lossless one fails."""
    if page.imagedepth > 1:
        raise TemplateError(f"a page is a volume of depth {page.imagedepth}; expected depth 1")
    orientation = page_samples.read_page_orientation(page, parser)
    if page.is_tiled:
        segment_height, segment_width = page.tilelength, page.tilewidth
    else:
        segment_height, segment_width = min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth
    layout = SegmentLayout(
        SampleMapping(orientation),
        height=page.imagelength,
        width=page.imagewidth,
        plane_count=get_plane_count(page),
        channel_count=page.samplesperpixel // get_plane_count(page),
        bit_depth=page.bitspersample,
        segment_height=segment_height,
        segment_width=segment_width,
        is_tiled=page.is_tiled,
        compression=int(page.compression),
        encoder_index=0,
        predictor=int(page.predictor),
        is_bit_order_reversed=page.fillorder == FILLORDER.LSB2MSB,
    )
    unsupported_reason = _find_unsupported_layout_reason(page, is_lossless)
    if unsupported_reason is None:
        layout = layout._replace(mapping=_create_mapping(page, orientation))
        return PageRecord(layout, page.offset, frame_count, NO_CONVERSION)
    if is_lossless or frame_count > 1:
        raise TemplateError(unsupported_reason)
    return PageRecord(layout, page.offset, frame_count, _select_conversion(page))


def _find_unsupported_layout_reason(page: TiffPage, is_lossless: bool) -> str | None:
    """Return the reason why the samples of `page` cannot be restored in their layout, or None."""
    if page.compression not in ENCODERS:
        return f"its compression is {getattr(page.compression, 'name', page.compression)}"
    if page.predictor > PREDICTOR.FLOATINGPOINT or (page.predictor > 1 and page.compression == COMPRESSION.NONE):
        return f"its predictor is {int(page.predictor)} with compression {int(page.compression)}"
    if page_samples.requires_conversion(page):
        return "its color model or its premultiplied alpha is converted when it is read"
    if isinstance(page.bitspersample, tuple):
        return f"its channels have the bit depths {page.bitspersample}; expected equal bit depths"
    if page_samples.has_palette(page) and page.samplesperpixel > 1:
        return f"it has a palette and {page.samplesperpixel} channels; expected 1"
    if not is_lossless and (page_samples.has_palette(page) or page_samples.has_low_bit_depth(page)):
        return "its palette or bit depth cannot represent a lossy reconstruction"
    return None


def _create_mapping(page: TiffPage, orientation: int) -> SampleMapping:
    if page_samples.has_palette(page):
        return SampleMapping(orientation, palette=page_samples.read_palette(page).tobytes())
    max_value = 2**page.bitspersample - 1
    return SampleMapping(
        orientation,
        inversion_max_value=max(max_value, _MAX_UINT8) if page_samples.is_inverted(page) else 0,
        scaled_max_value=max_value if page_samples.is_scaled(page) else 0,
        alpha_index=page_samples.find_alpha_index(page) or 0,
    )


def _select_conversion(page: TiffPage) -> int:
    if page_samples.is_cmyk(page):
        return CMYK_CONVERSION
    if page_samples.is_lab(page):
        return LAB_CONVERSION
    if page_samples.has_palette(page) or page_samples.is_inverted(page) or page.photometric == PHOTOMETRIC.YCBCR:
        return RGB_CONVERSION
    return ENCODING_CONVERSION


def _select_encoder(file: BinaryIO, page: TiffPage, layout: SegmentLayout) -> int:
    """Return the index of the encoder that reproduces a segment of `page`, else the first with no larger output."""
    encoder_count = len(ENCODERS[layout.compression])
    # Encoders agree on small segments, so the largest one distinguishes them best.
    segment_index = int(np.argmax(page.databytecounts))
    segment = next(segment for index, segment in enumerate(layout.iter_segments()) if index == segment_index)
    if encoder_count == 1 or segment.height * layout.compute_row_bytes(segment.width) > _MAX_PROBE_BYTES:
        return 0
    file.seek(page.dataoffsets[segment_index])
    source_data = read_exact(file, page.databytecounts[segment_index])
    byte_order = page.parent.byteorder
    sample_data = layout.decompress_segment(segment, source_data, byte_order)
    fitting_indices = []
    for index in range(encoder_count):
        data = layout._replace(encoder_index=index).compress_segment(segment, sample_data, byte_order)
        if data == source_data:
            return index
        if len(data) <= len(source_data):
            fitting_indices.append(index)
    return min(fitting_indices, default=0)


def _iter_source_ranges(page: PageRecord, tiff_page: TiffPage) -> Iterator[ByteRange]:
    """Yield the ranges of the source file that the payload replaces."""
    if page.layout.is_compressed or page.conversion:
        yield from map(ByteRange, tiff_page.dataoffsets, tiff_page.databytecounts)
        return
    for frame_index in range(page.frame_count):
        for segment, offset in zip(page.layout.iter_segments(), tiff_page.dataoffsets, strict=True):
            if offset:
                yield from page.iter_uncompressed_ranges(segment, offset, frame_index)
