"""Rearrangements of a stack for the patch codec, which applies PCA to the channels.

Everything in this module is part of the format.
"""

from dataclasses import dataclass

import numpy as np

from imgcompress.codecs.planes import convert_to_planes, convert_to_stack
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_varint

# The axis that is mapped to channels. In the row and column modes, the planes are mapped to rows.
PLANE_GROUP_MODE = 0  # Groups of consecutive planes, which are ordered by frame, then by channel.
FRAME_MODE = 1
ROW_MODE = 2
COLUMN_MODE = 3

_AXIS_LABELS = {FRAME_MODE: "the frames", ROW_MODE: "the rows", COLUMN_MODE: "the columns"}


@dataclass(frozen=True)
class AxisMapping:
    """A reversible rearrangement of a stack whose original shape is `shape`."""

    shape: tuple[int, int, int, int]
    axis_mode: int
    group_size: int = 1  # The number of planes per group. Only PLANE_GROUP_MODE uses it.

    @property
    def remapped_shape(self) -> tuple[int, int, int, int]:
        frame_count, height, width, channel_count = self.shape
        plane_count = frame_count * channel_count
        if self.axis_mode == PLANE_GROUP_MODE:
            return -(-plane_count // self.group_size), height, width, self.group_size
        if self.axis_mode == FRAME_MODE:
            return channel_count, height, width, frame_count
        if self.axis_mode == ROW_MODE:
            return 1, plane_count, width, height
        return 1, plane_count, height, width

    @property
    def axis_label(self) -> str:
        """The name of the PCA axis in the `details` of `info`."""
        if self.axis_mode != PLANE_GROUP_MODE:
            return _AXIS_LABELS[self.axis_mode]
        return f"runs of {self.group_size} planes" if self.group_size > 1 else "no axis"

    def remap_axes(self, samples: np.ndarray) -> np.ndarray:
        """Rearrange `samples`, as a view where possible. Copies of the last plane pad an incomplete group."""
        if self.axis_mode == FRAME_MODE:
            return samples.swapaxes(0, 3)
        planes = convert_to_planes(samples)
        if self.axis_mode == ROW_MODE:
            return planes.swapaxes(1, 2)[None]
        if self.axis_mode == COLUMN_MODE:
            return planes[None]
        padding_count = -len(planes) % self.group_size
        if padding_count:
            planes = np.concatenate([planes, planes[-1:].repeat(padding_count, axis=0)])
        return convert_to_stack(planes, self.group_size)

    def restore_axes(self, remapped_samples: np.ndarray) -> np.ndarray:
        """Invert `remap_axes`, and return a C-contiguous array."""
        frame_count, _, _, channel_count = self.shape
        if self.axis_mode == FRAME_MODE:
            return np.ascontiguousarray(remapped_samples.swapaxes(0, 3))
        if self.axis_mode == ROW_MODE:
            planes = remapped_samples[0].swapaxes(1, 2)
        elif self.axis_mode == COLUMN_MODE:
            planes = remapped_samples[0]
        else:
            planes = convert_to_planes(remapped_samples)[: frame_count * channel_count]
        return np.ascontiguousarray(convert_to_stack(planes, channel_count))

    def remap_spec(self, spec: StackSpec) -> StackSpec:
        """Return the spec of the rearranged samples, which do not include alpha."""
        return spec._replace(shape=self.remapped_shape, has_alpha=False)

    def remap_stack(self, stack: PreprocessedStack) -> PreprocessedStack:
        """Return the rearranged stack, with C-contiguous values and without masks."""
        remapped_values = np.ascontiguousarray(self.remap_axes(stack.values))
        return PreprocessedStack(remapped_values, self.remap_spec(stack.spec))


def serialize_payload_header(mapping: AxisMapping, *, has_corrections: bool) -> bytes:
    """Serialize the start of a STCK payload."""
    stack_mode = 2 * mapping.axis_mode + int(has_corrections)
    return serialize_varint(stack_mode) + serialize_varint(mapping.group_size)


def parse_payload_header(reader: BinaryReader, spec: StackSpec) -> tuple[AxisMapping, bool]:
    """Parse the start of a STCK payload, and return the axis mapping and whether the payload has corrections."""
    stack_mode = reader.read_varint("stack_mode", 0, 2 * COLUMN_MODE + 1)
    axis_mode, correction_flag = divmod(stack_mode, 2)
    group_size = reader.read_varint("group_size", 1, spec.frame_count * spec.channel_count)
    return AxisMapping(spec.shape, axis_mode, group_size), bool(correction_flag)
