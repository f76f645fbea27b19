"""The TIFF reader. It decodes every page with its stored size and dtype, and omits thumbnails and pyramid levels."""

import operator
from dataclasses import replace
from functools import cache
from typing import BinaryIO

import numpy as np
from tifffile import TiffFile

from imgcompress.exceptions import InputError
from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, has_content
from imgcompress.io.ifd import IfdParser
from imgcompress.io.pixels import merge_adjacent_stacks
from imgcompress.io.tiff import ome, tags
from imgcompress.io.tiff.axes import has_named_axes, parse_declared_axes, resolve_axes
from imgcompress.io.tiff.discarded import has_undecoded_sub_ifd_image, list_discarded_features
from imgcompress.io.tiff.mask_band import find_mask_page, read_mask_band
from imgcompress.io.tiff.metadata import has_scientific_metadata, read_page_metadata
from imgcompress.io.tiff.pages import find_damaged_tags, get_plane_count, read_pages, select_image_pages
from imgcompress.io.tiff.samples import (
    IDENTITY_ORIENTATION,
    convert_page_samples,
    get_page_spec,
    has_low_bit_depth,
    has_palette,
    is_indexed_color,
    preserves_layout,
    read_page_orientation,
    requires_conversion,
)
from imgcompress.io.tiff.segments import has_lossy_compression, read_page_samples, validate_segments
from imgcompress.io.tiff.structure import find_trailer_offset
from imgcompress.io.tiff.support import check_page_support, check_uniform_sample_format
from imgcompress.options.types import ReadOptions
from imgcompress.utils.caching import cached_property


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the IFDs of a TIFF file.

    Parameters
    ----------
    file : binary file
        It must be seekable, and remain open until all frames are read.
    options : ReadOptions
        If the pages are one stack without alpha or georeferencing, `axes` overrides the axes that the file declares.

    Returns
    -------
    ImageSource
        It supports frame ranges if all pages have one layout and need no conversion.
    """
    decoder = _TiffDecoder(file)
    if decoder.is_uniform_stack():
        return _open_uniform_stack(decoder, options.axes)

    def decode_image() -> ImageData:
        template = decoder.create_image_template(declared_axes=None, are_axes_overridden=False)
        return template.replace_stacks(*decoder.decode_pages(slice(0, decoder.page_count)))

    return DecoderSource(decoder.page_specs, decode_image)


class _TiffDecoder:
    """The parsed pages of an open TIFF file. Every frame of a single-IFD stack counts as one page."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._parser = IfdParser(file)
        ifd_offsets, is_chain_terminated = self._parser.read_ifd_chain()
        if not ifd_offsets:
            raise InputError(f"{TRUNCATED_MESSAGE}: it contains no complete IFD; expected at least 1")
        file.seek(0)
        try:
            # tifffile interprets the name of a file object as a path, which fails for a file descriptor.
            self._tiff = TiffFile(file, name="image.tif")
            self._all_pages, self._frames_per_ifd = read_pages(self._tiff, ifd_offsets, is_chain_terminated)
        except TypeError:
            if is_chain_terminated:
                check_uniform_sample_format(self._parser, ifd_offsets)
            raise
        self._is_chain_terminated = is_chain_terminated
        self._pages = select_image_pages(self._all_pages)

        self._has_damaged_tags = False
        for page in self._pages:
            damaged_tags = find_damaged_tags(page, self._parser)
            if tags.COLOR_MAP in damaged_tags and is_indexed_color(page):
                raise InputError(
                    f"{TRUNCATED_MESSAGE} or damaged: its palette is missing; expected a valid ColorMap tag"
                )
            if damaged_tags:
                self._has_damaged_tags = True

        check_page_support(self._pages, self._all_pages)
        self.first_page = self._pages[0]
        self.page_count = len(self._pages) * self._frames_per_ifd
        self.page_specs = [get_page_spec(page, self._frames_per_ifd) for page in self._pages]

    def is_uniform_stack(self) -> bool:
        """Return whether all pages are 2-D, have one shape and dtype, and retain that shape when decoded."""
        if len(set(self.page_specs)) > 1 or self.first_page.imagedepth > 1:
            return False
        return all(preserves_layout(page, self._parser) for page in self._pages)

    def decode_pages(self, page_slice: slice) -> tuple[FrameStack, ...]:
        """Decode a range of pages, and merge adjacent pages of one shape and dtype."""
        if self._frames_per_ifd > 1:
            return (self._read_contiguous_frames(page_slice),)
        pages = self._pages[page_slice]
        for page in pages:
            validate_segments(page, lambda: self._structure_boundaries)
        return merge_adjacent_stacks(
            convert_page_samples(page, read_page_samples(page), self._parser) for page in pages
        )

    def _read_contiguous_frames(self, frames: slice) -> FrameStack:
        page = self.first_page
        validate_segments(page, lambda: self._structure_boundaries)
        self._file.seek(page.dataoffsets[0] + frames.start * page.nbytes)
        dtype = np.dtype(page.dtype).newbyteorder(self._tiff.byteorder)
        sample_count = (frames.stop - frames.start) * page.size
        samples = self._tiff.filehandle.read_array(dtype, sample_count)
        return convert_page_samples(page, samples, self._parser)

    @cached_property
    def _structure_boundaries(self) -> list[int]:
        """The sorted offsets of all IFDs, segments and tag values, followed by the file size."""
        size_bytes = self._parser.size_bytes
        offsets = {size_bytes}
        for page in (*self._all_pages, *self._pages):
            offsets.update((page.offset, *page.dataoffsets))
            offsets.update(tag.valueoffset for tag in page.tags)
        return sorted(offset for offset in offsets if offset <= size_bytes)

    def create_image_template(self, *, declared_axes: Axes | None, are_axes_overridden: bool) -> ImageData:
        """Return an image with the metadata and the properties of the file, but without stacks."""
        pages = self._pages
        first_page = self.first_page
        # OME-XML can describe several series, but tifffile's description covers only the first.
        are_axes_flattened = (
            first_page.is_shaped and declared_axes is None and len(pages) > 1 and has_named_axes(first_page)
        )
        are_page_indices_unchanged = all(map(operator.is_, pages, self._all_pages))
        is_layout_unchanged = are_page_indices_unchanged and preserves_layout(first_page, self._parser)
        is_description_valid = is_layout_unchanged and not are_axes_overridden and not are_axes_flattened
        metadata = read_page_metadata(first_page, self._parser, is_description_valid=is_description_valid)
        if first_page.is_ome and metadata.stack_tags:
            stack_tags = ome.replace_bit_pixel_type(metadata.stack_tags)
            if undecoded_ifd_indices := range(len(pages), len(self._all_pages)):
                stack_tags = ome.remove_undecoded_images(stack_tags, undecoded_ifd_indices)
            metadata = replace(metadata, stack_tags=stack_tags)
        mask_page = find_mask_page(pages, self._all_pages)
        if mask_page is not None and read_page_orientation(first_page, self._parser) == IDENTITY_ORIENTATION:
            metadata = replace(metadata, mask_band=read_mask_band(mask_page))

        discarded_features = list_discarded_features(pages, self._all_pages, self._parser, metadata)
        if are_axes_flattened:
            discarded_features.append(DiscardedFeature.FRAME_AXES)
        if self._has_damaged_tags:
            discarded_features.append(DiscardedFeature.DAMAGED_METADATA)
        if self._has_trailer():
            discarded_features.append(DiscardedFeature.TRAILER)

        return ImageData(
            (),
            metadata,
            default_format="tiff",
            discarded_features=tuple(discarded_features),
            are_axes_overridden=are_axes_overridden,
            is_scientific=has_scientific_metadata(first_page),
            is_lossy=any(has_lossy_compression(page) for page in pages),
            is_palette_or_low_depth=any(has_palette(page) or has_low_bit_depth(page) for page in pages),
            is_converted=self._has_omitted_samples() or any(requires_conversion(page) for page in pages),
        )

    def _has_trailer(self) -> bool:
        if not self._is_chain_terminated:
            return False  # The file ends within its IFDs.
        frames_end_offset = 0
        if self._frames_per_ifd > 1:
            frames_end_offset = self.first_page.dataoffsets[0] + self._frames_per_ifd * self.first_page.nbytes
        ifd_offsets = [page.offset for page in self._all_pages]
        return has_content(self._file, find_trailer_offset(self._file, ifd_offsets, frames_end_offset))

    def _has_omitted_samples(self) -> bool:
        # A thumbnail or a pyramid level only duplicates a page, but the label image of a slide does not.
        full_resolution_offsets = {page.offset for page in self._all_pages if not page.is_reduced}
        decoded_offsets = {page.offset for page in self._pages}
        if full_resolution_offsets - decoded_offsets or tags.PHOTOSHOP_LAYERS in self.first_page.tags:
            return True
        return has_undecoded_sub_ifd_image(self._pages, self._parser)


def _open_uniform_stack(decoder: _TiffDecoder, requested_letters: str) -> ImageSource:
    """Return a source with one stack, whose frames and channels follow the declared or the requested axes."""
    first_page = decoder.first_page
    page_count = decoder.page_count
    stored_spec = decoder.page_specs[0].replace_frame_count(page_count)
    declared_axes = parse_declared_axes(first_page, stored_spec)
    axes = None if stored_spec.has_alpha else resolve_axes(first_page, stored_spec, declared_axes, requested_letters)
    spec = stored_spec._replace(shape=axes.stack_shape) if axes else stored_spec
    are_axes_overridden = axes is not None and axes != declared_axes

    @cache
    def get_image_template() -> ImageData:
        return decoder.create_image_template(declared_axes=declared_axes, are_axes_overridden=are_axes_overridden)

    def decode_frames(frames: slice) -> ImageData:
        start_page_index = frames.start * page_count // spec.frame_count
        stop_page_index = frames.stop * page_count // spec.frame_count
        (stack,) = decoder.decode_pages(slice(start_page_index, stop_page_index))
        if axes:
            stored_array = np.moveaxis(stack.data, 3, 1) if get_plane_count(first_page) > 1 else stack.data
            slab_axes = axes.replace_frame_count(frames.stop - frames.start)
            samples = slab_axes.to_stack(stored_array)
            stack = FrameStack(np.ascontiguousarray(samples))
        return replace(get_image_template(), stacks=(stack,), axes=axes)

    def decode_image() -> ImageData:
        return decode_frames(slice(0, spec.frame_count))

    supports_frame_ranges = page_count % spec.frame_count == 0 and (axes is None or axes.is_sequential)
    frame_decoder = decode_frames if supports_frame_ranges else None
    return DecoderSource([spec], decode_image, frame_decoder)
