"""Apply an EXIF orientation (1 to 8) to the samples, and reset it in the metadata."""

import re
from dataclasses import replace

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.exif import IDENTITY_ORIENTATION, MAX_ORIENTATION, read_orientation, reset_orientation
from imgcompress.io.ifd import IfdParser

# The operations are applied in this order.
_HORIZONTAL_FLIP_ORIENTATIONS = (2, 3, 7, 8)
_VERTICAL_FLIP_ORIENTATIONS = (3, 4, 6, 7)
_TRANSPOSE_ORIENTATIONS = (5, 6, 7, 8)
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # The remaining orientations are their own inverses.

_XMP_ORIENTATION_PATTERN = rb"(tiff:Orientation\s*(?:=\s*[\"']|>)\s*)[2-8]"
_TILE_SIZE = 256


def apply_orientation(image: ImageData) -> ImageData:
    """Return `image` with its EXIF orientation applied to the samples and reset to 1."""
    if not image.metadata.exif:
        return image
    orientation = read_orientation(IfdParser(image.metadata.exif))
    if orientation == IDENTITY_ORIENTATION:
        return image
    stacks = tuple(orient_stack(stack, orientation) for stack in image.stacks)
    return replace(image, stacks=stacks, metadata=orient_metadata(image.metadata, orientation))


def orient_stack(stack: FrameStack, orientation: int) -> FrameStack:
    """Flip and transpose the frames of `stack` as `orientation` specifies. An invalid value is ignored."""
    if not IDENTITY_ORIENTATION < orientation <= MAX_ORIENTATION:
        return stack
    alpha = None if stack.alpha is None else _orient_frames(stack.alpha[..., None], orientation)[..., 0]
    return FrameStack(_orient_frames(stack.data, orientation), alpha)


def restore_orientation(stack: FrameStack, orientation: int) -> FrameStack:
    """Return `stack` in its stored orientation. This is the inverse of `orient_stack` for `orientation`."""
    return orient_stack(stack, _INVERSE_ORIENTATIONS.get(orientation, orientation))


def compute_stored_spec(spec: StackSpec, orientation: int) -> StackSpec:
    """Return the spec of the frames before `orientation` was applied."""
    if orientation not in _TRANSPOSE_ORIENTATIONS:
        return spec
    return spec._replace(shape=(spec.frame_count, spec.width, spec.height, spec.channel_count))


def orient_metadata(metadata: Metadata, orientation: int) -> Metadata:
    """Return the metadata of an image after `orientation` has been applied to its samples."""
    swap_axes = orientation in _TRANSPOSE_ORIENTATIONS
    dpi = metadata.dpi
    if dpi and swap_axes:
        dpi = dpi[::-1]
    exif = metadata.exif
    if exif:
        exif = reset_orientation(exif, swap_axes)
    xmp = metadata.xmp
    if xmp:
        xmp = re.sub(_XMP_ORIENTATION_PATTERN, rb"\g<1>1", xmp)
    return replace(metadata, dpi=dpi, exif=exif, xmp=xmp)


def _orient_frames(frames: np.ndarray, orientation: int) -> np.ndarray:
    """Return a contiguous, oriented copy of `frames`, whose shape is (frame_count, height, width, channel_count)."""
    if orientation in _HORIZONTAL_FLIP_ORIENTATIONS:
        frames = frames[:, :, ::-1]
    if orientation in _VERTICAL_FLIP_ORIENTATIONS:
        frames = frames[:, ::-1]
    if orientation in _TRANSPOSE_ORIENTATIONS:
        frames = frames.swapaxes(1, 2)
    oriented_frames = np.empty(frames.shape, frames.dtype)
    _, height, width, channel_count = frames.shape
    # A tile fits in the CPU cache, and NumPy copies one channel at a time much faster than one pixel at a time.
    for top in range(0, height, _TILE_SIZE):
        for left in range(0, width, _TILE_SIZE):
            for channel_index in range(channel_count):
                tile_region = np.s_[:, top : top + _TILE_SIZE, left : left + _TILE_SIZE, channel_index]
                oriented_frames[tile_region] = frames[tile_region]
    return oriented_frames
