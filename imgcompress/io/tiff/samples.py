"""Interpretation of the samples of a TIFF page: alpha, bit depth, palettes, color models and orientation."""

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io import color, pixels
from imgcompress.io.exif import read_orientation
from imgcompress.io.ifd import IfdParser
from imgcompress.io.orientation import orient_stack
from imgcompress.io.tiff import tags
from imgcompress.io.tiff.pages import get_plane_count, has_geospatial_tags, has_microscopy_description
from imgcompress.io.tiff.segments import JPEG_COMPRESSIONS

IDENTITY_ORIENTATION = 1

_ALPHA_SAMPLE_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MIN_COLOR_MAP_LENGTH = 256
_UINT8_TO_UINT16_FACTOR = 257


def get_page_spec(page: TiffPage, frame_count: int) -> StackSpec:
    """Return the spec of `frame_count` frames with the layout of `page`, which has passed `check_page_support`."""
    assert page.dtype is not None
    has_alpha = find_alpha_index(page) is not None
    channel_count = 3 if has_palette(page) else page.samplesperpixel - has_alpha
    shape = (frame_count * page.imagedepth, page.imagelength, page.imagewidth, channel_count)
    return StackSpec(shape, page.dtype, has_alpha=has_alpha)


def convert_page_samples(page: TiffPage, samples: np.ndarray, parser: IfdParser) -> FrameStack:
    """Convert the decoded samples of one or more frames with the layout of `page` to a stack."""
    plane_count, _, height, width, interleaved_sample_count = page.shaped
    samples = np.moveaxis(samples.reshape(-1, *page.shaped), 1, -1)
    samples = np.ascontiguousarray(samples.reshape(-1, height, width, plane_count * interleaved_sample_count))
    if not has_palette(page):
        samples = _normalize_bit_depth(page, samples)

    alpha_index = find_alpha_index(page)
    if alpha_index is None:
        stack = FrameStack(samples)
    else:
        stack = FrameStack(np.delete(samples, alpha_index, axis=-1), samples[..., alpha_index].copy())
        if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            stack = pixels.unpremultiply_alpha(stack)

    if has_palette(page):
        stack = _apply_palette(page, stack)
    else:
        stack = FrameStack(_convert_color_model(page, stack.data, parser), stack.alpha)
    return orient_stack(stack, read_page_orientation(page, parser))


def find_alpha_index(page: TiffPage) -> int | None:
    """Return the index of the alpha sample within a pixel, or None."""
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not page.extrasamples:
        return 3  # Legacy writers do not declare alpha.
    first_extra_index = page.samplesperpixel - len(page.extrasamples)
    for index, sample_type in enumerate(page.extrasamples, first_extra_index):
        if sample_type in _ALPHA_SAMPLE_TYPES and index != 0:
            return index
    return None


def _normalize_bit_depth(page: TiffPage, samples: np.ndarray) -> np.ndarray:
    """Scale intensities of fewer than 8 bits to 0..255. Geospatial and high bit depth samples retain their values."""
    if samples.dtype == bool:
        samples = samples.view(np.uint8)
    if is_scaled(page):
        return pixels.scale_to_full_range(samples, 2**page.bitspersample - 1)
    return pixels.normalize_dtype(samples)


def is_scaled(page: TiffPage) -> bool:
    """Return whether the reader scales the samples of `page` to 0..255."""
    has_unsigned_samples = page.dtype in (np.uint8, np.bool_) and isinstance(page.bitspersample, int)
    return has_unsigned_samples and page.bitspersample < 8 and not _is_geospatial(page)


def is_inverted(page: TiffPage) -> bool:
    """Return whether the reader subtracts the samples of `page` from their maximum."""
    return is_white_is_zero(page) and np.dtype(page.dtype).kind in "bu" and not _contains_measurements(page)


def read_palette(page: TiffPage) -> np.ndarray:
    """Return the colors of a page that has a palette, as a uint8 array of shape (entry_count, 3)."""
    color_map = np.asarray(page.colormap)
    # Some writers store 8-bit values in the 16-bit palette.
    shift_bits = 8 if color_map.max() > 255 else 0
    return (color_map.T >> shift_bits).astype(np.uint8)


def _apply_palette(page: TiffPage, stack: FrameStack) -> FrameStack:
    indices = stack.data[..., 0]
    if indices.dtype == bool:
        indices = indices.astype(np.uint8)
    colors = read_palette(page)[indices]
    return pixels.drop_redundant_channels(FrameStack(colors, stack.alpha), page.iccprofile)


def _convert_color_model(page: TiffPage, samples: np.ndarray, parser: IfdParser) -> np.ndarray:
    """Convert white-is-zero, CMYK, Lab or YCbCr samples to gray or RGB, and return other samples unchanged."""
    if is_inverted(page):
        max_value = 2**page.bitspersample - 1 if samples.itemsize > 1 else 255
        return max_value - samples
    if is_cmyk(page):
        return color.convert_cmyk_to_srgb(samples[..., :4], page.iccprofile)
    if is_lab(page):
        return color.convert_lab_to_srgb(samples[..., :3], is_signed=page.photometric == PHOTOMETRIC.CIELAB)
    if decodes_to_ycbcr(page):
        entries = parser.read_ifd((tags.YCBCR_COEFFICIENTS, tags.REFERENCE_BLACK_WHITE), page.offset)
        luma_coefficients = parser.parse_values(entries.get(tags.YCBCR_COEFFICIENTS))
        reference_black_white = parser.parse_values(entries.get(tags.REFERENCE_BLACK_WHITE))
        return color.convert_ycbcr_to_rgb(samples, luma_coefficients, reference_black_white)
    return samples


def decodes_to_ycbcr(page: TiffPage) -> bool:
    """Return whether the decoded samples are YCbCr. libjpeg converts interleaved samples to RGB."""
    if page.photometric != PHOTOMETRIC.YCBCR:
        return False
    return page.compression not in JPEG_COMPRESSIONS or get_plane_count(page) > 1


def requires_conversion(page: TiffPage) -> bool:
    """Return whether reading `page` converts or drops samples, other than by applying a palette or an orientation."""
    has_dropped_bands = has_palette(page) and EXTRASAMPLE.UNSPECIFIED in page.extrasamples
    is_premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    return has_dropped_bands or is_premultiplied or is_cmyk(page) or is_lab(page) or decodes_to_ycbcr(page)


def preserves_layout(page: TiffPage, parser: IfdParser) -> bool:
    """Return whether the converted frames have the shape that the tags of `page` declare."""
    has_identity_orientation = read_page_orientation(page, parser) == IDENTITY_ORIENTATION
    return has_identity_orientation and not has_palette(page) and not requires_conversion(page)


def has_low_bit_depth(page: TiffPage) -> bool:
    """Return whether the samples have fewer than 8 bits. A tuple of bit depths denotes RGB packed into 16 bits."""
    return isinstance(page.bitspersample, tuple) or page.bitspersample < 8


def _is_geospatial(page: TiffPage) -> bool:
    """Return whether the first IFD has geospatial tags, or `page` has them if the first IFD is a thumbnail."""
    first_page = page.parent.pages.first
    return has_geospatial_tags(first_page) or (first_page.is_reduced and has_geospatial_tags(page))


def _contains_measurements(page: TiffPage) -> bool:
    first_page = page.parent.pages.first
    if _is_geospatial(page) or (first_page.is_ome and is_white_is_zero(page)):
        return True
    return has_microscopy_description(first_page) and page.bitspersample in (8, 16)


def is_indexed_color(page: TiffPage) -> bool:
    """Return whether the samples are palette indices. Otherwise, a color map is only a display lookup table."""
    return page.photometric == PHOTOMETRIC.PALETTE and page.bitspersample <= 8 and not _contains_measurements(page)


def has_palette(page: TiffPage) -> bool:
    """Return whether the samples are palette indices and the palette is present."""
    return is_indexed_color(page) and page.colormap is not None


def is_white_is_zero(page: TiffPage) -> bool:
    """Return whether `page` explicitly declares that the value 0 is white."""
    # tifffile also reports MINISWHITE if the tag is absent.
    return page.photometric == PHOTOMETRIC.MINISWHITE and tags.PHOTOMETRIC_INTERPRETATION in page.tags


def is_cmyk(page: TiffPage) -> bool:
    """Return whether `page` has exactly four separated color channels."""
    return page.photometric == PHOTOMETRIC.SEPARATED and page.samplesperpixel - len(page.extrasamples) == 4


def is_lab(page: TiffPage) -> bool:
    """Return whether `page` has signed or unsigned L*a*b* samples."""
    return page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB)


def serialize_display_color_map(page: TiffPage) -> bytes | None:
    """Return the display lookup table of a single-channel page in the layout of `Metadata.color_map`, or None."""
    color_map = _get_color_map(page)
    if color_map is None and is_white_is_zero(page) and _contains_measurements(page):
        inverted_ramp = np.arange(255, -1, -1) * _UINT8_TO_UINT16_FACTOR
        color_map = np.tile(inverted_ramp, (3, 1))
    if color_map is None or has_palette(page):
        return None
    has_alpha = find_alpha_index(page) is not None
    if page.samplesperpixel - has_alpha != 1:
        return None
    color_map = color_map.reshape(3, -1)
    padding_length = max(_MIN_COLOR_MAP_LENGTH - color_map.shape[1], 0)
    padded_color_map = np.pad(color_map, [(0, 0), (0, padding_length)])
    return padded_color_map.astype("<u2").tobytes()


def _get_color_map(page: TiffPage) -> np.ndarray | None:
    """Return the ColorMap tag with the shape (3, level_count), or None if it is absent or malformed."""
    color_map = page.colormap if tags.COLOR_MAP in page.tags else None
    return color_map if isinstance(color_map, np.ndarray) and color_map.ndim == 2 else None


def read_page_orientation(page: TiffPage, parser: IfdParser) -> int:
    """Return the orientation to apply, from 1 to 8. It is 1 with georeferencing, which refers to the stored rows."""
    if tags.ORIENTATION not in page.tags or has_geospatial_tags(page):
        return IDENTITY_ORIENTATION
    return read_orientation(parser, page.offset)
