"""The HEAD chunk: the shape, dtype and value range of each stack."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.lrk.container import Chunks
from imgcompress.utils.limits import MAX_DECODED_BYTES, MAX_FRAMES, MAX_STREAMED_FRAMES, check_image_size, check_limit

# These constants are part of the format. A dtype or a default format is stored as its index.
HEADER_TAG = b"HEAD"
_DTYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")))
_DEFAULT_FORMATS = ("", "tiff", "npy")
_CHANNEL_AXIS_FLAG = 1
_FRAME_AXIS_FLAG = 2
_ALPHA_FLAG = 1
_MASK_FLAG = 2


class StackHeader(NamedTuple):
    """The header fields of one stack."""

    spec: StackSpec
    has_mask: bool  # The MASK chunk contains samples of this stack.


class Header(NamedTuple):
    """The content of the HEAD chunk of a file or a slab. `ImageData` documents the fields other than `stacks`."""

    stacks: tuple[StackHeader, ...]
    default_format: str
    has_channel_axis: bool
    has_frame_axis: bool

    @classmethod
    def from_image(cls, image: ImageData, *, include_masks: bool = False) -> "Header":
        """Create the header of `image`. `include_masks` sets the mask flags, which requires preprocessing."""
        if include_masks:
            mask_flags = [stack.outlier_mask is not None for stack in image.preprocessed_stacks]
        else:
            mask_flags = [False for _ in image.stacks]
        stacks = tuple(StackHeader(spec, has_mask) for spec, has_mask in zip(image.specs, mask_flags, strict=True))
        return cls(stacks, image.default_format, image.has_channel_axis, image.has_frame_axis)

    @classmethod
    def from_slab_headers(cls, slab_headers: Sequence["Header"]) -> "Header":
        """Create the header of a file by merging the frame counts, value ranges and mask flags of its slabs."""
        first_header = slab_headers[0]
        if len(slab_headers) == 1:
            return first_header
        stacks = [header.stacks[0] for header in slab_headers]
        frame_count = sum(header.frame_count for header in slab_headers)
        low = min(stack.spec.low for stack in stacks)
        high = max(stack.spec.high for stack in stacks)
        spec = stacks[0].spec.replace_frame_count(frame_count)._replace(low=low, high=high)
        has_mask = any(stack.has_mask for stack in stacks)
        return first_header._replace(stacks=(StackHeader(spec, has_mask),))

    @property
    def specs(self) -> list[StackSpec]:
        """The spec of each stack."""
        return [stack.spec for stack in self.stacks]

    @property
    def frame_count(self) -> int:
        """The number of frames in all stacks."""
        return sum(stack.spec.frame_count for stack in self.stacks)

    @property
    def pixel_count(self) -> int:
        """The number of pixels in all frames."""
        return sum(stack.spec.pixel_count for stack in self.stacks)

    @property
    def raw_bytes(self) -> int:
        """The size of the decoded samples, including alpha."""
        return sum(stack.spec.size_bytes for stack in self.stacks)


# The header of an embedded file with an unsupported feature, whose dimensions are unknown. It is never stored.
EMPTY_HEADER = Header(stacks=(), default_format="", has_channel_axis=False, has_frame_axis=False)


def serialize_header(header: Header) -> bytes:
    """Return the content of the HEAD chunk."""
    axis_flags = 0
    if header.has_channel_axis:
        axis_flags |= _CHANNEL_AXIS_FLAG
    if header.has_frame_axis:
        axis_flags |= _FRAME_AXIS_FLAG
    fields = [
        serialize_varint(_DEFAULT_FORMATS.index(header.default_format)),
        serialize_varint(axis_flags),
        serialize_varint(len(header.stacks)),
        *map(_serialize_stack_header, header.stacks),
    ]
    return b"".join(fields)


def parse_header(chunks: Chunks, max_pixels: int, *, has_slabs: bool = False) -> Header:
    """Parse the HEAD chunk in `chunks`, and check it against the limits for `max_pixels`.

    If `has_slabs` is true, only the frame count is checked, because the size limits apply to each slab.
    """
    if HEADER_TAG not in chunks:
        raise DamagedFileError("the required HEAD chunk is missing")
    reader = BinaryReader(chunks[HEADER_TAG])
    format_index = reader.read_varint("default_format", 0, len(_DEFAULT_FORMATS) - 1)
    default_format = _DEFAULT_FORMATS[format_index]
    axis_flags = reader.read_varint("axis_flags", 0, _CHANNEL_AXIS_FLAG | _FRAME_AXIS_FLAG)
    stack_count = reader.read_varint("stack_count", 1)
    check_limit(stack_count, "frames", MAX_FRAMES, max_pixels)  # Every stack has at least one frame.
    stacks = tuple(_read_stack_header(reader) for _ in range(stack_count))
    reader.check_end("HEAD chunk")
    header = Header(
        stacks,
        default_format,
        has_channel_axis=bool(axis_flags & _CHANNEL_AXIS_FLAG),
        has_frame_axis=bool(axis_flags & _FRAME_AXIS_FLAG),
    )
    if has_slabs:
        check_limit(header.frame_count, "frames", MAX_STREAMED_FRAMES, max_pixels)
    else:
        check_header_limits(header, max_pixels)
    return header


def check_header_limits(header: Header, max_pixels: int) -> None:
    """Raise InputError if the image or the slab that `header` describes exceeds a size limit."""
    check_image_size((stack.spec.shape for stack in header.stacks), max_pixels)
    check_limit(header.raw_bytes, "bytes of pixels", MAX_DECODED_BYTES, max_pixels)


def _serialize_stack_header(stack: StackHeader) -> bytes:
    spec = stack.spec
    stack_flags = 0
    if spec.has_alpha:
        stack_flags |= _ALPHA_FLAG
    if stack.has_mask:
        stack_flags |= _MASK_FLAG
    integer_fields = (*spec.shape, _DTYPES.index(spec.dtype), stack_flags)
    content = b"".join(map(serialize_varint, integer_fields))
    if spec.dtype.itemsize > 1:
        content += np.array([spec.low, spec.high], spec.dtype.newbyteorder("<")).tobytes()
    return content


def _read_stack_header(reader: BinaryReader) -> StackHeader:
    shape = (
        reader.read_varint("frame_count", 1),
        reader.read_varint("height", 1),
        reader.read_varint("width", 1),
        reader.read_varint("channel_count", 1),
    )
    dtype = _DTYPES[reader.read_varint("dtype", 0, len(_DTYPES) - 1)]
    stack_flags = reader.read_varint("stack_flags", 0, _ALPHA_FLAG | _MASK_FLAG)
    low, high = _read_value_range(reader, dtype)
    spec = StackSpec(shape, dtype, low, high, has_alpha=bool(stack_flags & _ALPHA_FLAG))
    return StackHeader(spec, has_mask=bool(stack_flags & _MASK_FLAG))


def _read_value_range(reader: BinaryReader, dtype: np.dtype) -> tuple[float, float]:
    """Read the value range of a stack. An 8-bit stack stores none, and has the range of its dtype."""
    if dtype.itemsize == 1:
        dtype_info = np.iinfo(dtype)
        return dtype_info.min, dtype_info.max
    range_data = reader.read_bytes("value_range", 2 * dtype.itemsize)
    low, high = np.frombuffer(range_data, dtype.newbyteorder("<")).tolist()
    if not (low <= high and math.isfinite(high - low)):
        raise DamagedFileError(f"value_range is {low} to {high}; expected low <= high and a finite difference")
    return low, high
