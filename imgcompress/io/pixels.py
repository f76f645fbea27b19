"""Convert decoded samples to frame stacks: normalize the dtype, the bit depth and the alpha channel."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from imgcompress.exceptions import UnsupportedImageError
from imgcompress.image.stack import FrameStack, concatenate_stacks
from imgcompress.utils.parallel import split_into_blocks

_MAX_SAMPLE_BYTES = 8


def check_sample_dtype(dtype: np.dtype) -> None:
    """Raise UnsupportedImageError unless `dtype` is a boolean, integer or floating-point type of at most 64 bits."""
    if dtype.kind not in "buif" or dtype.itemsize > _MAX_SAMPLE_BYTES:
        type_name = f"{dtype.name} (structured)" if dtype.names else dtype.name
        raise UnsupportedImageError(
            f"samples of type {type_name} are not supported, only integers and floats of up to 64 bits"
        )


def get_unsigned_dtype(bit_depth: int) -> np.dtype:
    """Return the dtype of decoded samples with `bit_depth` bits: uint8 up to 8 bits, and otherwise uint16."""
    return np.dtype(np.uint8 if bit_depth <= 8 else np.uint16)


def normalize_dtype(array: np.ndarray) -> np.ndarray:
    """Return `array` in native byte order. Booleans are converted to the uint8 values 0 and 255."""
    if array.dtype.kind == "b":
        return np.multiply(array, 255, dtype=np.uint8)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def get_full_scale(dtype: np.dtype) -> int:
    """Return the sample value of white and of opaque alpha: 1 for floats, and the maximum for integers."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def scale_to_full_range(samples: np.ndarray, max_value: int) -> np.ndarray:
    """Scale uint8 or uint16 `samples` from [0, max_value] to the range of their dtype. The mapping is injective."""
    full_scale = get_full_scale(samples.dtype)
    if max_value == full_scale:
        return samples
    clipped_levels = np.arange(full_scale + 1).clip(max=max_value)
    lookup_table = np.rint(clipped_levels * (full_scale / max_value))
    return lookup_table.astype(samples.dtype)[samples]


def split_alpha(frames: np.ndarray, has_alpha: bool) -> FrameStack:
    """Create a stack from an array of shape (frame_count, height, width[, channel_count]).

    If `has_alpha` is true, the last channel is alpha, and color and alpha are copied to contiguous arrays.
    """
    frames = frames.reshape(*frames.shape[:3], -1)
    if not has_alpha:
        return FrameStack(frames)
    color_channel_count = frames.shape[3] - 1
    color = np.empty((*frames.shape[:3], color_channel_count), frames.dtype)
    # NumPy copies one channel at a time much faster than one pixel at a time.
    for channel_index in range(color_channel_count):
        color[..., channel_index] = frames[..., channel_index]
    return FrameStack(color, frames[..., -1].copy())


def unpremultiply_alpha(stack: FrameStack) -> FrameStack:
    """Divide the color of `stack` by its alpha. Fully transparent pixels are unchanged."""
    assert stack.alpha is not None
    color = np.empty_like(stack.data)
    full_scale = get_full_scale(color.dtype)
    height = color.shape[1]
    for row_slice in split_into_blocks(height, color[:, 0].size):
        opacity = stack.alpha[:, row_slice, :, None] / np.float64(full_scale)
        straight_color = stack.data[:, row_slice] / np.where(opacity > 0, opacity, 1)
        color[:, row_slice] = (
            straight_color if color.dtype.kind == "f" else np.rint(straight_color).clip(max=full_scale)
        )
    return FrameStack(color, stack.alpha)


def drop_redundant_channels(stack: FrameStack, icc_profile: bytes | None) -> FrameStack:
    """Remove the alpha of an expanded palette image if it is opaque, and reduce it to one channel if it is gray.

    An image with an ICC profile retains its three channels, because the profile describes them.
    """
    color, alpha = stack
    if alpha is not None and alpha.min() == get_full_scale(alpha.dtype):
        alpha = None
    if not icc_profile and _has_identical_channels(color):
        color = np.ascontiguousarray(color[..., :1])
    return FrameStack(color, alpha)


def _has_identical_channels(samples: np.ndarray) -> bool:
    return all(np.array_equal(samples[..., 0], samples[..., index]) for index in range(1, samples.shape[-1]))


def merge_adjacent_stacks(stacks: Iterable[FrameStack]) -> tuple[FrameStack, ...]:
    """Concatenate consecutive stacks that agree in frame shape, dtype and the presence of alpha."""
    groups = groupby(stacks, lambda stack: (stack.data.shape[1:], stack.data.dtype, stack.alpha is None))
    return tuple(concatenate_stacks(list(group)) for _, group in groups)
