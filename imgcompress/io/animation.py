"""Composite the frames of an APNG, GIF or WebP animation, with the same results as web browsers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.pixels import get_full_scale, split_alpha

# The disposal method applies to the region of a frame before the next frame is drawn. These are APNG's codes.
DISPOSE_NONE = 0
DISPOSE_BACKGROUND = 1  # Clear the region to transparent black.
DISPOSE_PREVIOUS = 2  # Restore the previous contents of the region.


class AnimationFrame(NamedTuple):
    """A decoded frame before compositing."""

    pixels: np.ndarray  # Shape (height, width, channel_count), with or without alpha.
    left: int
    top: int
    disposal: int
    is_blended: bool  # The frame is alpha-blended with the canvas, and does not replace it.


def composite_frames(frames: Iterable[AnimationFrame], spec: StackSpec, is_opaque: bool = False) -> FrameStack:
    """Draw `frames` on a transparent canvas, and return the canvas after each frame.

    Parameters
    ----------
    frames : iterable of AnimationFrame
        The frames in display order.
    spec : StackSpec
        The shape and dtype of the result.
    is_opaque : bool, default False
        The caller guarantees that no canvas pixel is ever transparent, so no alpha channel is computed.

    Returns
    -------
    FrameStack
        It has alpha if `spec` has alpha, or if a pixel is transparent because no frame covers it.
    """
    canvas_channel_count = spec.channel_count if is_opaque else spec.channel_count + 1
    canvases = np.zeros((spec.frame_count, spec.height, spec.width, canvas_channel_count), spec.dtype)
    for index, frame in enumerate(frames):
        height, width, _ = frame.pixels.shape
        if frame.left + width > spec.width or frame.top + height > spec.height:
            raise ValueError(
                f"frame {index} is {width}×{height} at ({frame.left}, {frame.top}), "
                f"outside the canvas; expected a region within {spec.width}×{spec.height}"
            )
        region = np.s_[frame.top : frame.top + height, frame.left : frame.left + width]
        canvas = canvases[index][region]
        disposed_pixels = canvas.copy() if frame.disposal == DISPOSE_PREVIOUS else 0
        is_blended = frame.is_blended and index > 0 and not is_opaque
        _draw_frame(canvas, frame.pixels, is_blended)
        if index + 1 < spec.frame_count:
            canvases[index + 1] = canvases[index]
            if frame.disposal in (DISPOSE_BACKGROUND, DISPOSE_PREVIOUS):
                canvases[index + 1][region] = disposed_pixels
    stack = split_alpha(canvases, has_alpha=not is_opaque)
    if spec.has_alpha or stack.alpha is None or stack.alpha.min() < get_full_scale(spec.dtype):
        return stack
    return FrameStack(stack.data)


def _draw_frame(canvas: np.ndarray, pixels: np.ndarray, is_blended: bool) -> None:
    """Draw `pixels` on `canvas`, which has the same height and width and may have an additional alpha channel."""
    channel_count = pixels.shape[2]
    if channel_count < canvas.shape[2]:
        for channel_index in range(channel_count):
            canvas[..., channel_index] = pixels[..., channel_index]
        canvas[..., -1] = get_full_scale(canvas.dtype)
    elif is_blended:
        _blend_source_over(canvas, pixels)
    else:
        canvas[:] = pixels


def _blend_source_over(canvas: np.ndarray, pixels: np.ndarray) -> None:
    """Blend `pixels` into `canvas` with the Porter-Duff "over" operator. The last channel is straight alpha."""
    full_scale = get_full_scale(pixels.dtype)
    alpha = pixels[..., -1]
    opaque_mask = alpha == full_scale
    packed_pixel_dtype = f"u{pixels.shape[-1] * pixels.itemsize}"
    np.copyto(canvas.view(packed_pixel_dtype), pixels.view(packed_pixel_dtype), where=opaque_mask[..., None])
    translucent_mask = ~opaque_mask & (alpha > 0)
    if not translucent_mask.any():
        return
    foreground_pixels = pixels[translucent_mask]
    background_pixels = canvas[translucent_mask]
    foreground_weight = foreground_pixels[:, -1:] / np.float32(full_scale)
    background_weight = background_pixels[:, -1:] / np.float32(full_scale) * (1 - foreground_weight)
    total_weight = foreground_weight + background_weight
    blended_pixels = (foreground_pixels * foreground_weight + background_pixels * background_weight) / total_weight
    blended_pixels[:, -1:] = total_weight * full_scale
    canvas[translucent_mask] = np.rint(blended_pixels)
