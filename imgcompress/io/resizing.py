"""Scaling of the frames of an image, for `--resize` and `--max-size`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.nodata import parse_nodata_value
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack, StackSpec, concatenate_stacks
from imgcompress.io.metadata_selection import has_georeferencing, strip_metadata
from imgcompress.options.types import FrameSize


def resize_image(image: ImageData, size: FrameSize) -> ImageData:
    """Scale every frame to cover `size` with a bicubic filter, and crop its center.

    Pixel sizes and georeferencing no longer apply, so they are discarded.
    """
    if all((stack.spec.width, stack.spec.height) == size for stack in image.stacks):
        return image
    stacks = [_resize_stack(stack, size, image.metadata) for stack in image.stacks]
    if len({stack.describe_frame() for stack in stacks}) == 1:
        stacks = [concatenate_stacks(stacks)]
    resized_image = _replace_resized_stacks(image, stacks)
    retained_fields = resized_image.metadata.list_present_fields()
    features = [DiscardedFeature.FRAME_SIZE, *resized_image.discarded_features]
    features += [field.feature for field in image.metadata.list_present_fields() if field not in retained_fields]
    return replace(resized_image, discarded_features=tuple(dict.fromkeys(features)))


def exceeds_size(specs: Sequence[StackSpec], max_size: int) -> bool:
    """Return whether the width or the height of any frame exceeds `max_size`."""
    return any(max(spec.width, spec.height) > max_size for spec in specs)


def shrink_image(source: ImageSource, max_size: int) -> ImageData:
    """Scale down every frame whose longest side exceeds `max_size`, and keep its aspect ratio.

    A streamable source is decoded one slab at a time. The metadata is reduced as by `resize_image`.
    """
    image = source.placeholder

    def shrink_stack(stack: FrameStack) -> FrameStack:
        if not exceeds_size([stack.spec], max_size):
            return stack
        size = FrameSize(stack.spec.width, stack.spec.height).limit_longest_side(max_size)
        return _resize_stack(stack, size, image.metadata)

    if source.is_streamable:
        stacks = [concatenate_stacks(list(map(shrink_stack, source.iter_slabs())))]
    else:
        stacks = list(map(shrink_stack, image.stacks))
    return _replace_resized_stacks(image, stacks)


def _replace_resized_stacks(image: ImageData, stacks: Sequence[FrameStack]) -> ImageData:
    spec = stacks[0].spec
    image = image.remove_stack_tags()
    discarded_features = image.discarded_features
    if has_georeferencing(image.metadata):
        discarded_features += (DiscardedFeature.GEOREFERENCING,)
    if image.metadata.mask_band:
        discarded_features += (DiscardedFeature.MASK_BAND,)
    return replace(
        image,
        stacks=tuple(stacks),
        axes=image.axes.replace_frame_size(spec.height, spec.width) if image.axes else None,
        metadata=replace(strip_metadata(image.metadata), stack_tags=None, mask_band=None),
        discarded_features=discarded_features,
        is_converted=True,
    )


def _resize_stack(stack: FrameStack, size: FrameSize, metadata: Metadata) -> FrameStack:
    nodata_value = parse_nodata_value(metadata, stack.data.dtype)
    data = np.empty((stack.frame_count, size.height, size.width, stack.channel_count), stack.data.dtype)
    for frame_index, channel_index in np.ndindex(stack.frame_count, stack.channel_count):
        plane_index = np.s_[frame_index, ..., channel_index]
        data[plane_index] = _resize_plane(stack.data[plane_index], size, nodata_value)
    if stack.alpha is None:
        return FrameStack(data)
    return FrameStack(data, np.stack([_resize_plane(plane, size, None) for plane in stack.alpha]))


def _resize_plane(plane: np.ndarray, size: FrameSize, nodata_value: np.generic | None) -> np.ndarray:
    """Resize a 2-D array. An output sample is no-data if the filter covers a no-data sample."""
    if plane.dtype == np.uint8 and nodata_value is None:
        return _fit_with_pillow(plane, size)
    is_valid = np.isfinite(plane)
    if nodata_value is not None:
        is_valid &= plane != nodata_value
    missing_value = np.nan if nodata_value is None else nodata_value
    if not is_valid.any():
        return np.full((size.height, size.width), missing_value, plane.dtype)

    valid_samples = plane[is_valid]
    spec = StackSpec(
        (1, size.height, size.width, 1), plane.dtype, valid_samples.min().item(), valid_samples.max().item()
    )
    # Pillow filters in float32, which has enough precision only after normalization.
    normalized_plane = np.full(plane.shape, np.nan, np.float32)
    normalized_plane[is_valid] = (valid_samples - np.float64(spec.low)) / spec.peak
    filtered_plane = _fit_with_pillow(normalized_plane, size).astype(np.float64)
    is_missing = np.isnan(filtered_plane)
    resized_plane = spec.round_to_samples(np.nan_to_num(filtered_plane) * spec.peak + spec.low)
    if is_missing.any():
        resized_plane[is_missing] = missing_value
    return resized_plane


def _fit_with_pillow(plane: np.ndarray, size: FrameSize) -> np.ndarray:
    from PIL import Image, ImageOps

    return np.asarray(ImageOps.fit(Image.fromarray(plane), size, Image.Resampling.BICUBIC))
