"""Writing of a TIFF file from its retained data and its sample data."""

import shutil
from collections.abc import Iterator
from typing import BinaryIO

from imgcompress.io.file_utils import get_file_size
from imgcompress.templates.base import Buffer, TemplateError
from imgcompress.templates.scratch_file import MAX_IN_MEMORY_BYTES, open_scratch_file, translate_no_space_error
from imgcompress.templates.sparse_file import ByteRange, subtract_ranges
from imgcompress.templates.tiff.allocator import RangeAllocator
from imgcompress.templates.tiff.cog import CogLayout
from imgcompress.templates.tiff.editor import IfdEditor
from imgcompress.templates.tiff.pages import PageRecord, TiffStructure, list_present_segments
from imgcompress.templates.tiff.relocation import CopiedRange, copy_ranges, is_relocatable
from imgcompress.utils.parallel import split_into_blocks

# Removing a multiple of this size preserves the alignment of all later structures.
_ALIGNMENT_BYTES = 8


def write_tiff_file(editor: IfdEditor, structure: TiffStructure, sample_data: Iterator[Buffer], file: BinaryIO) -> None:
    """Write the segments of the pages and the retained data of `editor`.

    A cloud-optimized file, and a small file whose segments can grow, are first written to a scratch file, from which
    the required ranges are copied.
    """
    has_compressed_pages = any(page.layout.is_compressed for page in structure.pages)
    retained_data = structure.sparse_file.retained_data
    has_trailer = any(retained_data[len(retained_data) - structure.trailer_bytes :])  # It can contain offsets.
    may_compact = has_compressed_pages and not has_trailer and editor.end_offset <= MAX_IN_MEMORY_BYTES
    if structure.cog_layout is None and not may_compact:
        _write_in_place(editor, structure, sample_data, file)
        return
    with open_scratch_file() as scratch_file:
        with translate_no_space_error():
            unused_ranges = _write_in_place(editor, structure, sample_data, scratch_file)
        if structure.cog_layout is None:
            copied_ranges = _list_compact_ranges(scratch_file, unused_ranges, structure.sparse_file.size_bytes)
        else:
            copied_ranges = _list_cog_ranges(scratch_file, editor, structure.cog_layout, structure.trailer_bytes)
        if copied_ranges is None:
            scratch_file.seek(0)
            shutil.copyfileobj(scratch_file, file)
        else:
            copy_ranges(scratch_file, copied_ranges, file)


def _list_compact_ranges(file: BinaryIO, unused_ranges: list[ByteRange], source_bytes: int) -> list[CopiedRange] | None:
    """Return the used ranges of a file that has grown beyond `source_bytes`, or None if no byte should move."""
    size_bytes = get_file_size(file)
    if size_bytes <= source_bytes or not is_relocatable(file):
        return None
    removed_ranges = [ByteRange(offset, size - size % _ALIGNMENT_BYTES) for offset, size in unused_ranges]
    return [CopiedRange(byte_range) for byte_range in subtract_ranges([ByteRange(0, size_bytes)], removed_ranges)]


def _list_cog_ranges(file: BinaryIO, editor: IfdEditor, layout: CogLayout, trailer_bytes: int) -> list[CopiedRange]:
    """Return the header, the tag values that did not fit into it, the framed segments and the trailer."""
    appended_ranges = editor.list_appended_ranges()
    padding_bytes = layout.header_bytes % 2 if appended_ranges else 0  # TIFF requires even offsets of tag values.
    header_range = ByteRange(0, layout.header_bytes + padding_bytes)
    copied_ranges = [CopiedRange(byte_range) for byte_range in (header_range, *appended_ranges)]
    copied_ranges += layout.list_segment_ranges(file)
    return [*copied_ranges, CopiedRange(ByteRange(get_file_size(file) - trailer_bytes, trailer_bytes))]


def _write_in_place(
    editor: IfdEditor, structure: TiffStructure, sample_data: Iterator[Buffer], file: BinaryIO
) -> list[ByteRange]:
    """Write the file without moving any retained byte, and return the ranges that remain unused.

    An uncompressed segment keeps its source offset. Compressed segments fill the remaining holes, and the excess is
    appended. If the file grows, its trailer is repeated at the new end.
    """
    pages = structure.pages
    trailer_bytes = structure.trailer_bytes
    sparse_file = editor.to_sparse_file()
    uncompressed_ranges = (
        byte_range
        for page in pages
        if not page.layout.is_compressed
        for segment_ranges in _iter_segment_ranges(editor, page)
        for byte_range in segment_ranges
    )
    free_ranges = subtract_ranges(sparse_file.holes, uncompressed_ranges)
    # A final hole can grow and shrink.
    if free_ranges and free_ranges[-1].end_offset == editor.end_offset:
        editor.end_offset = free_ranges.pop().offset
    allocator = RangeAllocator(free_ranges)

    for page in pages:
        if page.layout.is_compressed:
            _write_compressed_page(editor, allocator, page, sample_data, file)
            continue
        for segment_ranges in _iter_segment_ranges(editor, page):
            segment_data = page.layout.convert_bit_order(_get_next_buffer(sample_data))
            _write_ranges(file, segment_ranges, segment_data)

    for offset, size_bytes in allocator.list_free_ranges():
        file.seek(offset)
        for block_slice in split_into_blocks(size_bytes, 1):
            file.write(bytes(block_slice.stop - block_slice.start))
    for offset, data in editor.iter_ranges():
        file.seek(offset)
        file.write(data)
    if trailer_bytes and editor.end_offset > sparse_file.size_bytes:
        file.seek(editor.end_offset)
        file.write(sparse_file.retained_data[-trailer_bytes:])
    return allocator.list_free_ranges()


def _iter_segment_ranges(editor: IfdEditor, page: PageRecord) -> Iterator[list[ByteRange]]:
    """Yield the ranges of each segment of an uncompressed page."""
    segments = list_present_segments(editor, page)
    offsets = editor.read_values(page.ifd_offset, page.table_tags[0]).tolist()
    for frame_index in range(page.frame_count):
        for segment, index in segments:
            yield list(page.iter_uncompressed_ranges(segment, offsets[index], frame_index))


def _write_compressed_page(
    editor: IfdEditor, allocator: RangeAllocator, page: PageRecord, sample_data: Iterator[Buffer], file: BinaryIO
) -> None:
    offsets = [0] * page.layout.segment_count
    byte_counts = [0] * page.layout.segment_count
    for segment, index in list_present_segments(editor, page):
        data = page.layout.compress_segment(segment, _get_next_buffer(sample_data), editor.byte_order)
        offset = allocator.allocate_range(len(data))
        if offset is None:
            offset = editor.end_offset
            editor.end_offset += len(data)
        file.seek(offset)
        file.write(data)
        offsets[index] = offset
        byte_counts[index] = len(data)
    offsets_tag, byte_counts_tag = page.table_tags
    editor.write_values(page.ifd_offset, offsets_tag, offsets)
    editor.write_values(page.ifd_offset, byte_counts_tag, byte_counts)


def _write_ranges(file: BinaryIO, byte_ranges: list[ByteRange], data: Buffer) -> None:
    remaining_data = memoryview(data)
    expected_bytes = sum(byte_range.size_bytes for byte_range in byte_ranges)
    if len(remaining_data) != expected_bytes:
        raise TemplateError(f"a segment has {len(remaining_data):,} bytes; expected {expected_bytes:,}")
    for offset, size_bytes in byte_ranges:
        file.seek(offset)
        file.write(remaining_data[:size_bytes])
        remaining_data = remaining_data[size_bytes:]


def _get_next_buffer(sample_data: Iterator[Buffer]) -> Buffer:
    buffer = next(sample_data, None)
    if buffer is None:
        raise TemplateError("the sample data ends before the last segment")
    return buffer
