"""Conversion of an image to one channel."""

from dataclasses import replace

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.nodata import parse_nodata_value
from imgcompress.image.stack import FrameStack
from imgcompress.utils.parallel import split_into_blocks

_LUMA_WEIGHTS = np.array([19595, 38470, 7471]) / 65536  # ITU-R BT.601, with Pillow's rounding.


def convert_to_gray(image: ImageData) -> ImageData:
    """Return the luma of an image with 3 or 4 channels (the fourth is ignored), or else the mean of its channels."""
    if image.is_gray:
        return image
    image = image.remove_stack_tags()
    gray_axes = image.axes.remove_band_axes() if image.axes else None
    return replace(
        image,
        stacks=tuple(_convert_stack(stack, image.metadata) for stack in image.stacks),
        # An RGB profile is invalid in a grayscale file.
        metadata=replace(image.metadata, icc=None, chromaticities=None),
        axes=gray_axes,
        has_channel_axis=False,
        is_converted=True,
        is_converted_to_gray=True,
    )


def _convert_stack(stack: FrameStack, metadata: Metadata) -> FrameStack:
    gray_samples = _mix_channels(stack.data)
    nodata_value = parse_nodata_value(metadata, gray_samples.dtype)
    if nodata_value is not None:
        nodata_mask = (stack.data == nodata_value).any(axis=-1)
        gray_samples[nodata_mask] = nodata_value
    return FrameStack(gray_samples, stack.alpha)


def _mix_channels(samples: np.ndarray) -> np.ndarray:
    channel_count = samples.shape[-1]
    if channel_count in (3, 4):
        weights = np.pad(_LUMA_WEIGHTS, (0, channel_count - 3))
    else:
        weights = np.full(channel_count, 1 / channel_count)
    pixels = samples.reshape(-1, channel_count)
    gray_samples = np.empty(len(pixels), samples.dtype)
    with np.errstate(invalid="ignore"):  # Opposite infinities sum to NaN, which is masked later.
        for block_slice in split_into_blocks(len(pixels), channel_count):
            weighted_sums = pixels[block_slice] @ weights
            gray_samples[block_slice] = weighted_sums if samples.dtype.kind == "f" else np.floor(weighted_sums + 0.5)
    return gray_samples.reshape(*samples.shape[:-1], 1)
