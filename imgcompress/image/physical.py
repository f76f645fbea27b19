"""Conversion of scaled stacks to physical values."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from imgcompress.image.metadata import Metadata
from imgcompress.image.nodata import parse_nodata_value
from imgcompress.image.scaling import IDENTITY_SCALING
from imgcompress.image.stack import FrameStack, concatenate_stacks


def convert_stacks(stacks: Sequence[FrameStack], metadata: Metadata) -> tuple[FrameStack, ...]:
    """Apply `metadata.scalings`, and merge the stacks that differed only in their scalings."""
    assert metadata.scalings is not None
    # An unscaled stack with another shape or dtype than all scaled ones, such as a mask, remains unchanged.
    scaled_frame_types = {
        stack.describe_frame()
        for stack, scaling in zip(stacks, metadata.scalings, strict=True)
        if scaling != IDENTITY_SCALING or len(stacks) == 1
    }
    physical_stacks = []
    for stack, scaling in zip(stacks, metadata.scalings, strict=True):
        if stack.describe_frame() in scaled_frame_types:
            stack = FrameStack(scaling.convert_samples(stack.data, parse_nodata_value(metadata, stack.data.dtype)))
        physical_stacks.append(stack)
    return tuple(concatenate_stacks(list(group)) for _, group in groupby(physical_stacks, FrameStack.describe_frame))


def convert_metadata(metadata: Metadata) -> Metadata:
    """Return the metadata of the result of `convert_stacks`."""
    return replace(metadata, scalings=None, nodata=b"nan" if metadata.nodata else None)
