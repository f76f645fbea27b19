"""The template of a TIFF file: all bytes outside the segments of its decoded pages, at their original offsets."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import BinaryIO, Self

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack
from imgcompress.io.file_utils import read_exact
from imgcompress.io.ifd import IfdParser
from imgcompress.lrk.binary import BinaryReader, serialize_integer_rows, serialize_varint
from imgcompress.templates.base import Buffer, FileTemplate
from imgcompress.templates.sparse_file import SparseFile, read_range_blocks
from imgcompress.templates.tiff import pages as page_records
from imgcompress.templates.tiff.analysis import analyze_file
from imgcompress.templates.tiff.cog import CogLayout
from imgcompress.templates.tiff.editor import IfdEditor
from imgcompress.templates.tiff.overviews import is_valid_overview, reduce_planes
from imgcompress.templates.tiff.pages import NO_CONVERSION, PageRecord, TiffStructure
from imgcompress.templates.tiff.sample_mapping import SampleMapping, serialize_rows
from imgcompress.templates.tiff.segment_layout import SegmentLayout
from imgcompress.templates.tiff.writer import write_tiff_file

_PAGE_FIELD_COUNT = 5
_MIN_IFD_BYTES = 16
# Tile padding and inefficient compression may enlarge the segments by this factor, plus this size (part of the format).
_MAX_EXPANSION_FACTOR = 16
_MAX_EXPANSION_BYTES = 1 << 28


class TiffTemplate(FileTemplate):
    """A sparse file and the layout of each page. Its sample data is each segment without padding and predictor.

    In the retained data, the offsets of compressed segments are 0, and their sizes are 1, or 0 for an absent segment.
    """

    def __init__(self, structure: TiffStructure, image: ImageData) -> None:
        self._structure = structure
        self._sparse_file = structure.sparse_file
        self._pages = structure.pages
        self._frame_pages = [page for page in self._pages if not page.is_overview]
        self._page_specs = page_records.list_page_specs(self._pages, image)
        self.preserves_layout = all(page.conversion == NO_CONVERSION for page in self._pages)
        if not self.preserves_layout:
            editor = IfdEditor(self._sparse_file)
            page_features = (page_records.list_converted_features(editor, page) for page in self._pages)
            self.discarded_features = tuple(dict.fromkeys(chain.from_iterable(page_features)))

    @classmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        return cls(analyze_file(file, source.placeholder, is_lossless=is_lossless), source.placeholder)

    def serialize(self) -> bytes:
        layouts = list(dict.fromkeys(page.layout for page in self._pages))
        layout_indices = {layout: index for index, layout in enumerate(layouts)}
        page_fields = np.array([(layout_indices[layout], *fields) for layout, *fields in self._pages], np.int64)
        fields = [
            serialize_varint(len(self._pages)),
            serialize_integer_rows(page_fields.T),
            *(layout.serialize() for layout in layouts),
            serialize_varint(self._structure.trailer_bytes),
            self._sparse_file.serialize(),
        ]
        if self._structure.cog_layout is not None:
            fields.append(self._structure.cog_layout.serialize())
        return b"".join(fields)

    @classmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        reader = BinaryReader(data)
        page_count = reader.read_varint("page_count", 1, len(data) // _MIN_IFD_BYTES)
        page_fields = reader.read_integer_rows("page_fields", _PAGE_FIELD_COUNT, page_count)
        _, _, frame_counts, conversions, _ = page_fields
        if page_fields.min() < 0 or frame_counts.min() < 1 or conversions.max() > page_records.LAB_CONVERSION:
            raise DamagedFileError(
                f"page_fields has values from {page_fields.min()} to {page_fields.max()}; expected offsets of at "
                f"least 0, frame counts of at least 1 and conversions of at most {page_records.LAB_CONVERSION}"
            )

        layouts: list[SegmentLayout] = []
        pages = []
        frame_specs = page_records.iter_frame_specs(image)
        for layout_index, ifd_offset, frame_count, conversion, is_overview in page_fields.T.tolist():
            spec = next(frame_specs, image.stacks[0].spec)
            if layout_index == len(layouts):
                mapping = SampleMapping.parse(reader, spec)
                layouts.append(SegmentLayout.parse(reader, mapping, max_bit_depth=8 * spec.dtype.itemsize))
            pages.append(PageRecord(layouts[layout_index], ifd_offset, frame_count, conversion, bool(is_overview)))

        image_bytes = sum(stack.spec.size_bytes for stack in image.stacks)
        max_segment_bytes = _MAX_EXPANSION_FACTOR * image_bytes + _MAX_EXPANSION_BYTES
        trailer_bytes = reader.read_varint("trailer_bytes", 0, len(data))
        sparse_file = SparseFile.parse(reader, max_hole_count=len(data), max_hole_bytes=max_segment_bytes)
        cog_layout = CogLayout.parse(reader, len(sparse_file.retained_data)) if reader.remaining_bytes else None
        reader.check_end("the template")
        template = cls(TiffStructure(sparse_file, pages, trailer_bytes, cog_layout), image)
        template._validate_pages(image, max_segment_bytes)
        return template

    def _validate_pages(self, image: ImageData, max_segment_bytes: int) -> None:
        """Check that the pages consume exactly the frames of `image`, and that writing them takes bounded time."""
        for index, page in enumerate(self._pages):
            if page.is_overview:
                self._validate_overview(index)
        sample_count = 0
        for page, spec in zip(self._frame_pages, self._page_specs, strict=True):
            layout = page.layout
            sample_count += page.frame_count * layout.sample_count
            page_shape = (layout.height, layout.width, layout.plane_count * layout.channel_count)
            if not image.axes and page_shape != layout.mapping.compute_stored_shape(spec):
                raise DamagedFileError(
                    f"a page has the shape {page_shape}; expected {layout.mapping.compute_stored_shape(spec)}"
                )
            if page.frame_count > 1 and (len(self._pages) > 1 or layout.is_compressed):
                raise DamagedFileError(f"a page has {page.frame_count} frames; expected 1 unless it is the only page")
        frame_count = sum(page.frame_count for page in self._frame_pages)
        expected_sample_count = image.stacks[0].spec.sample_count
        if image.axes and sample_count != expected_sample_count:
            raise DamagedFileError(f"the pages have {sample_count:,} samples; expected {expected_sample_count:,}")
        if not image.axes and frame_count != image.frame_count:
            raise DamagedFileError(f"the pages have {frame_count:,} frames; expected {image.frame_count:,}")

        segment_count = sum(page.layout.segment_count for page in self._pages)
        segment_bytes = sum(page.layout.compute_padded_bytes() for page in self._pages)
        if segment_count > len(self._sparse_file.retained_data) or segment_bytes > max_segment_bytes:
            raise DamagedFileError(
                f"the pages have {segment_count:,} segments of {segment_bytes:,} bytes; expected at most "
                f"{len(self._sparse_file.retained_data):,} segments of {max_segment_bytes:,} bytes"
            )
        if not self.preserves_layout:
            self._create_editor()

    def _validate_overview(self, index: int) -> None:
        page = self._pages[index]
        source_layout = self._pages[index - 1].layout
        is_plain_frame = page.frame_count == 1 and not page.conversion
        if index < len(self._frame_pages) or not is_plain_frame or not is_valid_overview(page.layout, source_layout):
            raise DamagedFileError(
                f"page {index} is an overview of {page.layout.width}×{page.layout.height} pixels; expected one "
                "unconverted frame that follows all other pages and has at most half the samples of the previous page"
            )

    def _create_editor(self) -> IfdEditor:
        """Return an editor in which the tags of all converted pages have been replaced."""
        editor = IfdEditor(self._sparse_file)
        for page, spec in zip(self._frame_pages, self._page_specs, strict=True):
            if page.conversion:
                page_records.convert_page_tags(editor, page, spec)
        return editor

    def iter_sample_data(self, source: ImageSource) -> Iterator[Buffer]:
        editor = IfdEditor(self._sparse_file)
        frames = self._iter_stored_frames(source)
        planes = np.empty(0)
        for page in self._pages:
            layout = page.layout
            segments = [segment for segment, _ in page_records.list_present_segments(editor, page)]
            for _ in range(page.frame_count):
                planes = reduce_planes(planes, layout.height, layout.width) if page.is_overview else next(frames)
                for plane_index, top, left, height, width in segments:
                    samples = planes[plane_index, top : top + height, left : left + width]
                    yield serialize_rows(samples, layout.bit_depth, editor.byte_order).reshape(-1).data
        # Exhausting the source verifies its checksum.
        next(frames, None)

    def _iter_stored_frames(self, source: ImageSource) -> Iterator[np.ndarray]:
        """Yield the stored samples of each frame, with the shape (plane_count, height, width, channel_count)."""
        layouts = chain.from_iterable(repeat(page.layout, page.frame_count) for page in self._frame_pages)
        axes = source.placeholder.axes
        if not axes:
            for slab in source.iter_slabs():
                for frame_index in range(slab.frame_count):
                    layout = next(layouts)
                    frame = slab.select_frames(slice(frame_index, frame_index + 1))
                    (samples,) = layout.mapping.convert_to_stored_samples(frame)
                    samples = samples.reshape(layout.height, layout.width, layout.plane_count, -1)
                    yield np.moveaxis(samples, 2, 0)
            return
        first_layout = self._pages[0].layout
        page_shape = (first_layout.plane_count, first_layout.height, first_layout.width, first_layout.channel_count)
        for slab in source.iter_slabs() if axes.is_sequential else source.read_frames().stacks:
            array = axes.replace_frame_count(slab.frame_count).to_array(slab.data)
            for planes in array.reshape(-1, *page_shape):
                layout = next(layouts)
                yield layout.mapping.convert_to_stored_samples(FrameStack(planes))

    def read_sample_data(self, file: BinaryIO) -> Iterator[Buffer]:
        parser = IfdParser(file)
        for page in self._pages:
            layout = page.layout
            entries = parser.read_ifd(page.table_tags, page.ifd_offset)
            offsets_tag, byte_counts_tag = page.table_tags
            offsets = [int(value) for value in parser.parse_values(entries.get(offsets_tag))]
            byte_counts = [int(value) for value in parser.parse_values(entries.get(byte_counts_tag))]
            for frame_index in range(page.frame_count):
                for index, (segment, offset) in enumerate(zip(layout.iter_segments(), offsets, strict=True)):
                    if not offset:
                        continue
                    if layout.is_compressed:
                        file.seek(offset)
                        compressed_data = read_exact(file, byte_counts[index])
                        yield layout.decompress_segment(segment, compressed_data, parser.byte_order)
                        continue
                    for byte_range in page.iter_uncompressed_ranges(segment, offset, frame_index):
                        yield from map(layout.convert_bit_order, read_range_blocks(file, byte_range))

    def write_file(self, sample_data: Iterable[Buffer], file: BinaryIO) -> None:
        write_tiff_file(self._create_editor(), self._structure, iter(sample_data), file)

    def write_converted_file(self, source: ImageSource, file: BinaryIO, quality: int) -> None:
        structure = self._structure._replace(pages=self._restore_bilevel_pages(source))
        template = TiffTemplate(structure, source.placeholder)
        template.write_file(template.iter_sample_data(source), file)

    def _restore_bilevel_pages(self, source: ImageSource) -> list[PageRecord]:
        """Return the pages, with 1 bit for each bilevel source page whose decoded samples are still black or white."""
        editor = IfdEditor(self._sparse_file)
        bilevel_pages = [page_records.create_bilevel_page(editor, page) for page in self._frame_pages]
        pages = list(self._pages)
        if any(bilevel_pages):
            frames = self._iter_stored_frames(source)
            for index, (page, planes) in enumerate(zip(bilevel_pages, frames, strict=False)):
                if page and planes.dtype == np.uint8 and np.isin(planes, (0, page_records.BILEVEL_WHITE)).all():
                    pages[index] = page
        return pages
