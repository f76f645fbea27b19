"""Read AVIF.

Pillow parses the metadata. imagecodecs decodes the samples, at full bit depth and without Pillow's size limit.
"""

import io
import math
import struct
from itertools import chain, islice, repeat
from typing import BinaryIO, NamedTuple

import imagecodecs
from PIL.AvifImagePlugin import AvifImageFile

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.isobmff import (
    Boxes,
    has_premultiplied_alpha,
    list_auxiliary_images,
    list_unsupported_features,
    open_with_metadata_fallback,
    parse_boxes,
    parse_primary_properties,
)
from imgcompress.io.isobmff_color import parse_code_points, select_cicp
from imgcompress.io.isobmff_content import list_unparsed_content
from imgcompress.io.metadata import list_damaged_metadata, parse_metadata
from imgcompress.io.orientation import apply_orientation
from imgcompress.io.pillow import infer_stack_spec
from imgcompress.io.pixels import get_unsigned_dtype, scale_to_full_range, split_alpha
from imgcompress.options.types import ReadOptions

_VERSION_OFFSET = 0

_AV1C_FLAGS_OFFSET = 2
_HIGH_BIT_DEPTH_FLAG = 0x40
_TWELVE_BIT_FLAG = 0x20

_STTS_ENTRIES_OFFSET = 8
_ELST_FLAGS_OFFSET = 3
_REPEAT_EDITS_FLAG = 0x01
_MAX_LOOP_COUNT = 2**31 - 1

# No box declares lossless coding, but only lossless files use the H.273 matrices for RGB and for reversible YCgCo.
_LOSSLESS_MATRICES = (0, 16, 17)


class _OpenedFile(NamedTuple):
    pillow_image: AvifImageFile
    data: bytes  # The data that Pillow accepted, in which invalid metadata items are disabled.


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the boxes of an AVIF file, and return a source that decodes the file on request."""
    data = file.read()
    boxes = parse_boxes(data)
    opened_file, discarded_features = open_with_metadata_fallback(_open_with_pillow, data, boxes)
    discarded_features += list_unsupported_features(boxes)
    discarded_features += list_unparsed_content(data, boxes, decoded_item_count=1)
    bit_depth = _parse_max_bit_depth(boxes)
    spec = infer_stack_spec(opened_file.pillow_image, opened_file.pillow_image.n_frames)
    spec = spec._replace(dtype=get_unsigned_dtype(bit_depth))
    return DecoderSource([spec], lambda: _decode_image(opened_file, boxes, spec, bit_depth, discarded_features))


def _open_with_pillow(data: bytes) -> _OpenedFile:
    return _OpenedFile(AvifImageFile(io.BytesIO(data)), data)


def _decode_image(
    opened_file: _OpenedFile, boxes: Boxes, spec: StackSpec, bit_depth: int, discarded_features: list[DiscardedFeature]
) -> ImageData:
    stack = _decode_samples(opened_file.data, spec, bit_depth)
    if clean_aperture := parse_primary_properties(boxes).get(b"clap"):
        region = _parse_crop_region(clean_aperture, spec)
        if region is None:
            discarded_features = [*discarded_features, DiscardedFeature.INVALID_CROP]
        else:
            alpha = None if stack.alpha is None else stack.alpha[region].copy()
            stack = FrameStack(stack.data[region].copy(), alpha)
    info = opened_file.pillow_image.info
    code_points = parse_code_points(boxes)
    cicp, color_features = select_cicp(code_points, has_icc_profile="icc_profile" in info)
    metadata = parse_metadata(info | {"cicp": cicp})
    discarded_features = discarded_features + color_features + list_damaged_metadata(info, metadata)
    is_animated = spec.frame_count > 1
    durations = _parse_durations(boxes, spec.frame_count) if is_animated else ()
    loop_count = _parse_loop_count(boxes) if is_animated else 0
    image = ImageData(
        (stack,),
        metadata,
        durations=durations,
        loop_count=loop_count,
        discarded_features=tuple(dict.fromkeys(discarded_features)),
        is_lossy=code_points is None or code_points.matrix not in _LOSSLESS_MATRICES,
        is_converted=bool(list_auxiliary_images(boxes)) or has_premultiplied_alpha(boxes),
    )
    # Pillow converts the rotation and mirror properties of the container to an EXIF orientation.
    return apply_orientation(image)


def _decode_samples(data: bytes, spec: StackSpec, bit_depth: int) -> FrameStack:
    pixels = imagecodecs.avif_decode(data).reshape(spec.frame_count, spec.height, spec.width, -1)
    if pixels.itemsize > 1:
        pixels = scale_to_full_range(pixels, 2**bit_depth - 1)
    return split_alpha(pixels, spec.has_alpha)


def _parse_crop_region(clean_aperture: bytes, spec: StackSpec) -> tuple[slice, ...] | None:
    """Return the frame, row and column slices of a `clap` box, or None if the crop is invalid.

    The box contains four fractions: the width, the height, and the x and y offsets from the image center.
    """
    fraction_terms = struct.unpack_from(">IIIIiIiI", clean_aperture)
    numerators = fraction_terms[0::2]
    denominators = fraction_terms[1::2]
    if 0 in denominators:
        return None
    crop_width, crop_height, x_offset, y_offset = (
        numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)
    )
    row_slice = _compute_crop_slice(spec.height, round(crop_height), y_offset)
    column_slice = _compute_crop_slice(spec.width, round(crop_width), x_offset)
    if row_slice is None or column_slice is None:
        return None
    return slice(None), row_slice, column_slice


def _compute_crop_slice(axis_length: int, crop_length: int, center_offset: float) -> slice | None:
    """Return the crop along one axis, or None if it is empty or exceeds the image bounds."""
    start_index = math.floor((axis_length - crop_length) / 2 + center_offset)
    stop_index = start_index + crop_length
    return slice(start_index, stop_index) if 0 <= start_index < stop_index <= axis_length else None


def _parse_max_bit_depth(boxes: Boxes) -> int:
    """Return the maximum bit depth of all images in the file. A gain map may differ from the primary image."""
    max_bit_depth = 8
    for payload in boxes.get(b"av1C", []):
        flags = payload[_AV1C_FLAGS_OFFSET]
        if flags & _HIGH_BIT_DEPTH_FLAG:
            bit_depth = 12 if flags & _TWELVE_BIT_FLAG else 10
            max_bit_depth = max(max_bit_depth, bit_depth)
    return max_bit_depth


def _parse_durations(boxes: Boxes, frame_count: int) -> tuple[float, ...]:
    """Return the duration of each frame in milliseconds.

    `stts` contains run-length encoded durations in the time scale of `mdhd`. The last one applies to all later frames.
    """
    media_header = boxes[b"mdhd"][0]
    time_scale_format = ">20xI" if media_header[_VERSION_OFFSET] else ">12xI"
    (ticks_per_second,) = struct.unpack_from(time_scale_format, media_header)
    entries = list(struct.iter_unpack(">II", boxes[b"stts"][0][_STTS_ENTRIES_OFFSET:]))
    declared_ticks = chain.from_iterable(repeat(ticks, repeat_count) for repeat_count, ticks in entries)
    _, last_ticks = entries[-1]
    frame_ticks = islice(chain(declared_ticks, repeat(last_ticks)), frame_count)
    return tuple(float(round(1000 * ticks / ticks_per_second)) for ticks in frame_ticks)


def _parse_loop_count(boxes: Boxes) -> int:
    """Return the loop count, or 0 for an infinite loop. A repeating edit list plays for the duration of its track."""
    if b"elst" not in boxes:
        return 0
    edit_list = boxes[b"elst"][0]
    track_header = boxes[b"tkhd"][0]
    if not edit_list[_ELST_FLAGS_OFFSET] & _REPEAT_EDITS_FLAG:
        return 1
    segment_duration_format = ">8xQ" if edit_list[_VERSION_OFFSET] else ">8xI"
    track_duration_format = ">28xq" if track_header[_VERSION_OFFSET] else ">20xi"
    (segment_ticks,) = struct.unpack_from(segment_duration_format, edit_list)
    (track_ticks,) = struct.unpack_from(track_duration_format, track_header)
    loop_count = (track_ticks + segment_ticks - 1) // segment_ticks
    return loop_count if 0 < loop_count <= _MAX_LOOP_COUNT else 0
