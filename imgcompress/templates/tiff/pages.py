"""The pages of a TIFF template: their records, and the tags of a converted page."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PREDICTOR, SAMPLEFORMAT

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.stack import StackSpec
from imgcompress.io.tiff import tags
from imgcompress.templates.base import TemplateError
from imgcompress.templates.sparse_file import ByteRange, SparseFile
from imgcompress.templates.tiff.cog import CogLayout
from imgcompress.templates.tiff.editor import IfdEditor
from imgcompress.templates.tiff.segment_layout import Segment, SegmentLayout

_SAMPLE_FORMAT_BY_KIND = {"i": SAMPLEFORMAT.INT, "f": SAMPLEFORMAT.IEEEFP}

# These tags describe the previous encoding of a converted page.
_ENCODING_TAGS = frozenset(
    {
        tags.FILL_ORDER,
        tags.SAMPLES_PER_PIXEL,
        tags.PLANAR_CONFIGURATION,
        tags.T4_OPTIONS,
        293,  # T6Options
        tags.PREDICTOR,
        tags.EXTRA_SAMPLES,
        tags.SAMPLE_FORMAT,
        tags.JPEG_TABLES,
        *range(512, 522),  # The tags of old-style JPEG.
        *range(tags.YCBCR_COEFFICIENTS, tags.REFERENCE_BLACK_WHITE + 1),
        50674,  # LercParameters
    }
)
# MinSampleValue, MaxSampleValue, ColorMap, InkSet, InkNames, NumberOfInks and DotRange.
_COLOR_MODEL_TAGS = frozenset({280, 281, tags.COLOR_MAP, 332, 333, 334, 336})

BILEVEL_WHITE = 255

# The values of `PageRecord.conversion` (part of the format).
NO_CONVERSION, ENCODING_CONVERSION, RGB_CONVERSION, CMYK_CONVERSION, LAB_CONVERSION = range(5)


class PageRecord(NamedTuple):
    """A page whose segments are omitted from the template."""

    layout: SegmentLayout
    ifd_offset: int
    frame_count: int  # It exceeds 1 if the frames of a single-IFD stack follow the first one contiguously.
    conversion: int
    is_overview: bool = False  # The samples are computed from the previous page. Overviews follow all other pages.

    @property
    def table_tags(self) -> tuple[int, int]:
        """The tags of the segment offsets and of the segment sizes."""
        if self.layout.is_tiled:
            return tags.TILE_OFFSETS, tags.TILE_BYTE_COUNTS
        return tags.STRIP_OFFSETS, tags.STRIP_BYTE_COUNTS

    def iter_uncompressed_ranges(self, segment: Segment, offset: int, frame_index: int) -> Iterator[ByteRange]:
        """Yield the ranges of the sample data of a segment that is at `offset` in frame 0. Padding is excluded."""
        layout = self.layout
        offset += frame_index * layout.plane_count * layout.height * layout.compute_row_bytes(layout.width)
        row_bytes = layout.compute_row_bytes(segment.width)
        stride_bytes = layout.compute_row_bytes(layout.segment_width)
        if row_bytes == stride_bytes:
            yield ByteRange(offset, segment.height * row_bytes)
        else:
            yield from (ByteRange(offset + index * stride_bytes, row_bytes) for index in range(segment.height))


class TiffStructure(NamedTuple):
    """The content of a TIFF template."""

    sparse_file: SparseFile
    pages: list[PageRecord]
    trailer_bytes: int
    cog_layout: CogLayout | None


def list_converted_features(editor: IfdEditor, page: PageRecord) -> list[DiscardedFeature]:
    """Return the sample representations that the conversion of `page` discards. `editor` has the source tags."""
    if page.conversion == NO_CONVERSION:
        return []
    photometric = editor.read_optional_values(page.ifd_offset, tags.PHOTOMETRIC_INTERPRETATION)
    extra_samples = editor.read_optional_values(page.ifd_offset, tags.EXTRA_SAMPLES)
    is_discarded_by_feature = {
        DiscardedFeature.CMYK: page.conversion == CMYK_CONVERSION,
        DiscardedFeature.LAB: page.conversion == LAB_CONVERSION,
        DiscardedFeature.YCBCR: PHOTOMETRIC.YCBCR in photometric,
        DiscardedFeature.PREMULTIPLIED_ALPHA: EXTRASAMPLE.ASSOCALPHA in extra_samples,
    }
    return [feature for feature, is_discarded in is_discarded_by_feature.items() if is_discarded]


def list_present_segments(editor: IfdEditor, page: PageRecord) -> list[tuple[Segment, int]]:
    """Return the segments that the restored page stores, each with its index in the offset table."""
    if page.conversion:
        presence_flags = [1] * page.layout.segment_count
    else:
        offsets_tag, byte_counts_tag = page.table_tags
        tag_code = byte_counts_tag if page.layout.is_compressed else offsets_tag
        presence_flags = editor.read_values(page.ifd_offset, tag_code).tolist()
    flagged_segments = enumerate(zip(page.layout.iter_segments(), presence_flags, strict=True))
    return [(segment, index) for index, (segment, is_present) in flagged_segments if is_present]


def convert_layout(layout: SegmentLayout, spec: StackSpec) -> SegmentLayout:
    """Return a layout with the segment size of `layout` that stores decoded frames with `spec` unchanged."""
    return layout._replace(
        plane_count=1,
        channel_count=spec.channel_count + spec.has_alpha,
        bit_depth=8 * spec.dtype.itemsize,
        compression=COMPRESSION.ADOBE_DEFLATE,
        predictor=PREDICTOR.NONE,
        is_bit_order_reversed=False,
    )


def create_bilevel_page(editor: IfdEditor, page: PageRecord) -> PageRecord | None:
    """Return the record that stores the samples 0 and 255 of a converted `page` as 1 bit, if its source page did."""
    if page.conversion == NO_CONVERSION or page.layout.channel_count > 1:
        return None
    bit_depths = editor.read_optional_values(page.ifd_offset, tags.BITS_PER_SAMPLE)
    photometric = editor.read_optional_values(page.ifd_offset, tags.PHOTOMETRIC_INTERPRETATION)
    if bit_depths not in ([], [1]) or photometric not in ([PHOTOMETRIC.MINISWHITE], [PHOTOMETRIC.MINISBLACK]):
        return None
    inversion_max_value = BILEVEL_WHITE if page.conversion == RGB_CONVERSION else 0
    mapping = page.layout.mapping._replace(inversion_max_value=inversion_max_value, scaled_max_value=1)
    layout = page.layout._replace(mapping=mapping, bit_depth=1, compression=COMPRESSION.CCITTFAX4, encoder_index=0)
    return page._replace(layout=layout, conversion=ENCODING_CONVERSION)


def convert_page_tags(editor: IfdEditor, page: PageRecord, spec: StackSpec) -> None:
    """Replace the tags of a converted page that describe its encoding."""
    channel_count = page.layout.channel_count
    removed_tags = _ENCODING_TAGS
    if page.conversion == ENCODING_CONVERSION:
        (photometric,) = editor.read_values(page.ifd_offset, tags.PHOTOMETRIC_INTERPRETATION).tolist()
    else:
        photometric = PHOTOMETRIC.RGB if spec.channel_count >= 3 else PHOTOMETRIC.MINISBLACK
        removed_tags |= _COLOR_MODEL_TAGS
    if page.conversion in (CMYK_CONVERSION, LAB_CONVERSION):
        removed_tags |= {tags.ICC_PROFILE}
    new_values: dict[int, Sequence[int]] = {
        tags.BITS_PER_SAMPLE: [page.layout.bit_depth] * channel_count,
        tags.COMPRESSION: [page.layout.compression],
        tags.PHOTOMETRIC_INTERPRETATION: [photometric],
    }
    color_channel_count = 3 if photometric == PHOTOMETRIC.RGB else 1
    extra_samples = [EXTRASAMPLE.UNSPECIFIED] * (channel_count - color_channel_count - spec.has_alpha)
    extra_samples += [EXTRASAMPLE.UNASSALPHA] * spec.has_alpha
    if extra_samples:
        new_values[tags.EXTRA_SAMPLES] = extra_samples
    if channel_count > 1:
        new_values[tags.SAMPLES_PER_PIXEL] = [channel_count]
    if spec.dtype.kind in _SAMPLE_FORMAT_BY_KIND:
        new_values[tags.SAMPLE_FORMAT] = [_SAMPLE_FORMAT_BY_KIND[spec.dtype.kind]] * channel_count
    editor.rewrite_ifd(page.ifd_offset, removed_tags, new_values)


def iter_frame_specs(image: ImageData) -> Iterator[StackSpec]:
    """Yield the spec of the stack that contains each frame."""
    for stack in image.stacks:
        yield from repeat(stack.spec, stack.frame_count)


def list_page_specs(pages: list[PageRecord], image: ImageData) -> list[StackSpec]:
    """Return the spec of the stack of each page except overviews. Named axes may divide a frame into pages."""
    pages = [page for page in pages if not page.is_overview]
    if not image.axes:
        page_specs = [spec for _, spec in zip(pages, iter_frame_specs(image), strict=False)]
        if len(page_specs) < len(pages):
            raise TemplateError(f"it has {len(pages)} pages, but only {len(page_specs)} frames")
        return page_specs
    spec = image.stacks[0].spec
    return [
        spec._replace(shape=(1, layout.height, layout.width, layout.plane_count * layout.channel_count))
        for layout, *_ in pages
    ]
