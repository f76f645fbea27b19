"""Read HEIC. libheif applies the rotation, mirror and crop of the container, which override the EXIF orientation."""

from typing import Any, BinaryIO

import numpy as np
import pillow_heif

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.exif import read_orientation
from imgcompress.io.ifd import IfdParser
from imgcompress.io.isobmff import (
    Boxes,
    has_premultiplied_alpha,
    list_auxiliary_images,
    list_unsupported_features,
    open_with_metadata_fallback,
    parse_boxes,
    parse_item_descriptions,
)
from imgcompress.io.isobmff_color import CodePoints, parse_code_points, select_cicp
from imgcompress.io.isobmff_content import list_unparsed_content
from imgcompress.io.metadata import list_damaged_metadata, parse_metadata
from imgcompress.io.orientation import orient_metadata
from imgcompress.io.pixels import (
    get_unsigned_dtype,
    merge_adjacent_stacks,
    scale_to_full_range,
    split_alpha,
    unpremultiply_alpha,
)
from imgcompress.options.types import ReadOptions


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the boxes of a HEIC file, and return a source that decodes its top-level images on request."""
    data = file.read()
    boxes = parse_boxes(data)
    _check_item_descriptions(boxes)
    heif_file, discarded_features = open_with_metadata_fallback(_open_heif_file, data, boxes)
    # The primary image is the first frame, because the metadata belongs to it.
    heif_images = sorted(heif_file, key=lambda heif_image: not heif_image.info["primary"])
    # libheif returns only the ICC profile of an image that also has code points.
    has_icc_profile = bool(heif_file.info.get("icc_profile"))
    code_points = _get_decoder_code_points(heif_file.info) or parse_code_points(boxes)
    cicp, color_features = select_cicp(code_points, has_icc_profile=has_icc_profile)
    discarded_features += color_features
    metadata = _parse_heif_metadata(heif_file.info, cicp)
    has_sequence = b"moov" in boxes
    discarded_features += list_unsupported_features(boxes)
    discarded_features += list_unparsed_content(data, boxes, decoded_item_count=len(heif_images))
    if has_sequence:
        discarded_features.append(DiscardedFeature.IMAGE_SEQUENCE)
    discarded_features += list_damaged_metadata(heif_file.info, metadata)
    primary_profile = heif_file.info.get("icc_profile")
    if any(heif_image.info.get("icc_profile") != primary_profile for heif_image in heif_images):
        discarded_features.append(DiscardedFeature.LATER_ICC_PROFILES)
    is_converted = bool(list_auxiliary_images(boxes)) or has_sequence or has_premultiplied_alpha(boxes)

    def decode_image() -> ImageData:
        return ImageData(
            merge_adjacent_stacks(map(_decode_stack, heif_images)),
            metadata,
            discarded_features=tuple(discarded_features),
            is_lossy=True,
            is_converted=is_converted,
        )

    return DecoderSource([_get_stack_spec(heif_image) for heif_image in heif_images], decode_image)


def _check_item_descriptions(boxes: Boxes) -> None:
    """Raise ValueError if an item type is not valid UTF-8, on which pillow_heif crashes the interpreter."""
    for item_id, description in parse_item_descriptions(boxes).items():
        try:
            description.decode()
        except UnicodeDecodeError:
            raise ValueError(f"the type and name of item {item_id} are {description!r}; expected valid UTF-8") from None


def _open_heif_file(data: bytes) -> pillow_heif.HeifFile:
    return pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _get_stack_spec(heif_image: pillow_heif.HeifImage) -> StackSpec:
    width, height = heif_image.size
    channel_count = 3 if heif_image.mode.startswith("RGB") else 1
    dtype = get_unsigned_dtype(heif_image.info["bit_depth"])
    return StackSpec((1, height, width, channel_count), dtype, has_alpha=heif_image.has_alpha)


def _decode_stack(heif_image: pillow_heif.HeifImage) -> FrameStack:
    pixels = np.array(heif_image)
    max_value = 2 ** heif_image.info["bit_depth"] - 1
    pixels = scale_to_full_range(pixels, max_value)
    stack = split_alpha(pixels[None], heif_image.has_alpha)
    return unpremultiply_alpha(stack) if heif_image.premultiplied_alpha else stack


def _get_decoder_code_points(info: dict[str, Any]) -> CodePoints | None:
    profile = info.get("nclx_profile")
    if not profile:
        return None
    return CodePoints(profile["color_primaries"], profile["transfer_characteristics"], profile["matrix_coefficients"])


def _parse_heif_metadata(info: dict[str, Any], cicp: bytes | None) -> Metadata:
    """Return the metadata with its orientation reset, because libheif has already oriented the samples."""
    metadata = parse_metadata(info | {"cicp": cicp})
    orientation = read_orientation(IfdParser(metadata.exif or b""))
    return orient_metadata(metadata, orientation)
