"""Entry points for writing images: format selection, capability checks and metadata filtering."""

import math
from dataclasses import replace
from typing import BinaryIO

from imgcompress.exceptions import UnsupportedFormatError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.image.stack import FrameStack
from imgcompress.io.exif import read_resolution
from imgcompress.io.ifd import IfdParser
from imgcompress.io.registry import (
    DEFAULT_QUALITY,
    FORMATS,
    WriteCapabilities,
    list_lossy_formats,
    list_output_formats,
    load_writer,
    supports_streaming,
)

_DEFAULT_FRAME_DURATION_MILLISECONDS = 100.0
_ICC_COLOR_SPACE_FIELD = slice(16, 20)  # Its byte range in the profile header.
_COLOR_MAP_ENTRY_BYTES = 6  # Red, green and blue as uint16.


def write_image(
    source: ImageSource, file: BinaryIO, format_name: str, quality: int | None = DEFAULT_QUALITY
) -> tuple[DiscardedFeature, ...]:
    """Write an image with all metadata that the format can store.

    Parameters
    ----------
    source : ImageSource
        A streamable source is decoded one slab at a time, if the format and the axis order allow it. Scaled
        samples are written as physical values.
    file : binary file
        For TIFF with metadata, it must also be readable and seekable.
    format_name : str
        The name of an output format in the registry.
    quality : int or None, default 95
        The quality of a lossy format, from 1 to 100. None selects lossless WebP.

    Returns
    -------
    tuple of DiscardedFeature
        The features of the image that the file does not contain.

    Raises
    ------
    UnsupportedFormatError
        If the format cannot store the samples, the alpha channel or the frames.
    """
    source = source.convert_to_physical()
    is_streaming = can_stream(source, format_name)
    image = source.placeholder if is_streaming else source.read_frames()
    check_format_support(image, format_name)

    capabilities = FORMATS[format_name].capabilities
    pruned_image = _remove_dangling_xmp_references(image)
    metadata, discarded_features = _filter_metadata(pruned_image, capabilities)
    if image.durations and not capabilities.supports_timing:
        discarded_features.append(DiscardedFeature.FRAME_TIMING)

    if is_streaming:
        output_source = source.replace_metadata(metadata)
    else:
        output_image = replace(image, metadata=metadata)
        output_source = MemorySource(add_default_durations(output_image))
    write_format = load_writer(format_name)
    discarded_features += write_format(output_source, file, quality)
    return tuple(dict.fromkeys(discarded_features))


def can_stream(source: ImageSource, format_name: str) -> bool:
    """Return whether `write_image` decodes the slabs or the strips of `source` while it writes the file."""
    if source.has_row_access:
        axes = source.placeholder.axes
        return format_name == "npy" and (axes is None or axes.has_contiguous_rows)
    if not source.is_streamable or not supports_streaming(format_name):
        return False
    axes = source.placeholder.axes
    return axes is None or axes.is_sequential


def add_default_durations(image: ImageData) -> ImageData:
    """Return `image` with a duration for every frame, so that untimed pages can be written as an animation."""
    if image.durations or image.frame_count == 1:
        return image
    return replace(image, durations=(_DEFAULT_FRAME_DURATION_MILLISECONDS,) * image.frame_count)


def select_lossless_format(image: ImageData) -> str:
    """Return the default output format: TIFF or npy if the source had it, otherwise PNG if PNG can store `image`."""
    is_multipage = image.frame_count > 1 and not image.durations
    fallback_format = "tiff" if is_multipage else "png"
    preferred_format = image.default_format or fallback_format
    for format_name in (preferred_format, "tiff", "npy"):
        if _find_unsupported_feature(image, format_name) is None:
            return format_name
    return "tiff"


def select_nearest_format(image: ImageData, requested_format: str) -> tuple[str, str | None]:
    """Return `requested_format` and None if it can store `image`; otherwise a substitute format and the reason.

    The substitute for a lossy format is another lossy format if possible, so that the file stays small.
    """
    if requested_format not in list_output_formats():
        reason = f"{requested_format} cannot be written"
    elif feature := _find_unsupported_feature(image, requested_format):
        reason = f"{requested_format} cannot store {feature}"
    else:
        return requested_format, None

    is_lossy_request = requested_format in FORMATS and FORMATS[requested_format].is_lossy
    is_multipage = image.frame_count > 1 and not image.durations  # A lossy format would animate the pages.
    if is_lossy_request and not is_multipage:
        for format_name in list_lossy_formats():
            if FORMATS[format_name].lossy_priority >= 0 and _find_unsupported_feature(image, format_name) is None:
                return format_name, reason
    return select_lossless_format(image), reason


def check_format_support(image: ImageData, format_name: str) -> None:
    """Raise UnsupportedFormatError, with the formats that can store `image`, if `format_name` cannot.

    Only the check for partial transparency reads sample values; all other checks also apply to a placeholder.
    """
    output_formats = list_output_formats()
    if format_name not in output_formats:
        raise UnsupportedFormatError(f"cannot write {format_name}", output_formats)
    if feature := _find_unsupported_feature(image, format_name):
        alternatives = [name for name in output_formats if _find_unsupported_feature(image, name) is None]
        raise UnsupportedFormatError(f"{format_name} cannot store {feature}", alternatives)


def _find_unsupported_feature(image: ImageData, format_name: str) -> str | None:
    """Return a description of the first property of `image` that the format cannot store, or None."""
    capabilities = FORMATS[format_name].capabilities
    if image.frame_count > 1 and not capabilities.supports_multiple_frames:
        return f"{image.frame_count} frames"
    if len(image.stacks) > 1 and not capabilities.supports_mixed_frames:
        return "frames of different sizes or types"
    for stack in image.stacks:
        if feature := _find_unsupported_stack_feature(stack, capabilities):
            return feature
    return None


def _find_unsupported_stack_feature(stack: FrameStack, capabilities: WriteCapabilities) -> str | None:
    _, height, width, channel_count = stack.data.shape
    if capabilities.dtypes and stack.data.dtype.name not in capabilities.dtypes:
        return f"{stack.data.dtype.name} samples"
    if channel_count not in (1, 3) and channel_count > capabilities.max_band_count:
        return f"{channel_count} bands"
    if stack.alpha is not None:
        if not capabilities.supports_alpha:
            return "transparency"
        if not capabilities.supports_partial_alpha and ((stack.alpha > 0) & (stack.alpha < 255)).any():
            return "partial transparency"
    if max(height, width) > capabilities.max_dimension:
        return f"{width}×{height} pixels (the maximum width or height is {capabilities.max_dimension:,})"
    return None


def _remove_dangling_xmp_references(image: ImageData) -> ImageData:
    """Return `image` without the XMP properties that refer to auxiliary data of the source file."""
    if not image.metadata.xmp:
        return image
    from imgcompress.io.xmp import remove_dangling_references

    pruned_xmp = remove_dangling_references(image.metadata.xmp)
    return replace(image, metadata=replace(image.metadata, xmp=pruned_xmp))


def _filter_metadata(image: ImageData, capabilities: WriteCapabilities) -> tuple[Metadata, list[DiscardedFeature]]:
    """Return the metadata that the format can store, and the features that are lost with the remaining fields."""
    metadata = image.metadata
    dropped_fields = [
        field for field in metadata.list_present_fields() if not _can_store_field(image, field.attribute, capabilities)
    ]
    stored_metadata = replace(metadata, **dict.fromkeys(field.attribute for field in dropped_fields))

    redundant_features = {DiscardedFeature.SRGB_LABEL}  # Viewers assume sRGB by default.
    if metadata.srgb or stored_metadata.icc:
        redundant_features |= {DiscardedFeature.GAMMA, DiscardedFeature.CHROMATICITIES}
    exif_dpi = read_resolution(IfdParser(stored_metadata.exif or b""))
    if metadata.dpi == exif_dpi:
        redundant_features.add(DiscardedFeature.RESOLUTION)
    return stored_metadata, [field.feature for field in dropped_fields if field.feature not in redundant_features]


def _can_store_field(image: ImageData, attribute: str, capabilities: WriteCapabilities) -> bool:
    """Return whether the format can store the value of the `Metadata` field named `attribute`."""
    if attribute not in capabilities.metadata_fields:
        return False
    value = getattr(image.metadata, attribute)
    has_one_channel = image.stacks[0].channel_count == 1
    if attribute == "icc" and capabilities.requires_matching_icc:
        is_stored_as_gray = has_one_channel and not capabilities.converts_gray_to_rgb
        incompatible_color_space = b"RGB " if is_stored_as_gray else b"GRAY"
        return value[_ICC_COLOR_SPACE_FIELD] != incompatible_color_space
    if attribute == "color_map":
        has_single_sample_pages = has_one_channel or (image.axes is not None and "S" not in image.axes.letters)
        return has_single_sample_pages and len(value) % _COLOR_MAP_ENTRY_BYTES == 0
    if attribute == "mask_band":
        spec = image.stacks[0].spec
        return image.frame_count == 1 and len(value) == spec.height * math.ceil(spec.width / 8)
    if attribute == "dpi":
        return all(0 < dpi <= capabilities.max_dpi for dpi in value)
    if attribute == "exif":
        return len(value) <= capabilities.max_exif_bytes
    if attribute == "xmp":
        return len(value) <= capabilities.max_xmp_bytes
    return True
