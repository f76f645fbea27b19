"""Frames that share one shape and dtype, and their specification."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class StackSpec(NamedTuple):
    """The properties of a stack that a header declares, which are available before the payload is decoded.

    `low` and `high` are the range of the unmasked samples, or the range of the dtype for 8-bit data. Both are 0 in the
    specs of an image file, whose range is unknown until it is decoded.
    """

    shape: tuple[int, int, int, int]  # Frame count, height, width and channel count, excluding alpha.
    dtype: np.dtype
    low: float = 0
    high: float = 0
    has_alpha: bool = False

    @property
    def frame_count(self) -> int:
        return self.shape[0]

    @property
    def height(self) -> int:
        return self.shape[1]

    @property
    def width(self) -> int:
        return self.shape[2]

    @property
    def channel_count(self) -> int:
        """The number of channels, excluding alpha."""
        return self.shape[3]

    @property
    def pixel_count(self) -> int:
        return math.prod(self.shape[:3])

    @property
    def sample_count(self) -> int:
        """The number of samples, excluding alpha."""
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        """The size of the decoded samples, including alpha."""
        return self.pixel_count * (self.channel_count + self.has_alpha) * self.dtype.itemsize

    @property
    def peak(self) -> float:
        """The width of the value range, or 1 for a constant stack."""
        return float(self.high - self.low) or 1.0

    def replace_frame_count(self, frame_count: int) -> "StackSpec":
        """Return a copy of the spec with `frame_count` frames."""
        return self._replace(shape=(frame_count, self.height, self.width, self.channel_count))

    def replace_height(self, height: int) -> "StackSpec":
        """Return a copy of the spec with `height` rows."""
        return self._replace(shape=(self.frame_count, height, self.width, self.channel_count))

    def interleave_alpha(self) -> "StackSpec":
        """Return the spec of the stack with alpha as an ordinary last channel."""
        shape = (self.frame_count, self.height, self.width, self.channel_count + self.has_alpha)
        return self._replace(shape=shape, has_alpha=False)

    def round_to_samples(self, values: np.ndarray) -> np.ndarray:
        """Round and clip floating-point `values`, and cast them to the dtype. Overwrites `values`."""
        high = self.high
        if self.dtype.kind != "f":
            np.rint(values, out=values)
            # If the cast to floating point rounds the limit up, the result could overflow the integer dtype.
            if float(values.dtype.type(high)) > high:
                high = np.nextafter(values.dtype.type(high), 0)
        np.clip(values, self.low, high, out=values)
        return values.astype(self.dtype)


class FrameStack(NamedTuple):
    """Consecutive frames of one shape and dtype, with the orientation applied.

    They share one array, so that many small frames have little overhead.
    """

    data: np.ndarray  # Shape (frame_count, height, width, channel_count); integers or floats in native byte order.
    alpha: np.ndarray | None = None  # Shape (frame_count, height, width); the same dtype; not premultiplied.

    @classmethod
    def from_interleaved(cls, samples: np.ndarray, has_alpha: bool) -> "FrameStack":
        """Create a stack from a 4-D array whose last channel is alpha if `has_alpha` is true."""
        return cls(samples[..., :-1], samples[..., -1]) if has_alpha else cls(samples)

    @classmethod
    def from_spec(cls, spec: StackSpec) -> "FrameStack":
        """Create a read-only placeholder of zeros that allocates no memory for its samples."""
        zero = np.zeros((), spec.dtype)
        alpha = np.broadcast_to(zero, spec.shape[:3]) if spec.has_alpha else None
        return cls(np.broadcast_to(zero, spec.shape), alpha)

    @property
    def frame_count(self) -> int:
        return len(self.data)

    @property
    def channel_count(self) -> int:
        """The number of channels, excluding alpha."""
        return self.data.shape[3]

    @property
    def spec(self) -> StackSpec:
        """The shape, dtype and alpha flag, without the value range."""
        return StackSpec(self.data.shape, self.data.dtype, has_alpha=self.alpha is not None)

    def select_frames(self, frames: slice | np.ndarray) -> "FrameStack":
        """Return a view of the frames in a slice, or a copy of those at an array of indices."""
        alpha = None if self.alpha is None else self.alpha[frames]
        return FrameStack(self.data[frames], alpha)

    def select_rows(self, rows: slice | np.ndarray) -> "FrameStack":
        """Return some rows of every frame."""
        alpha = None if self.alpha is None else self.alpha[:, rows]
        return FrameStack(self.data[:, rows], alpha)

    def interleave_alpha(self) -> np.ndarray:
        """Return the samples as one 4-D array, with alpha as the last channel."""
        if self.alpha is None:
            return self.data
        return np.concatenate([self.data, self.alpha[..., None]], axis=-1)

    def describe_frame(self) -> str:
        """Return the size and the dtype of one frame, such as "640×480, 3 channels of uint8"."""
        _, height, width, channel_count = self.data.shape
        noun = "channel" if channel_count == 1 else "channels"
        alpha_suffix = "" if self.alpha is None else " and alpha"
        return f"{width}×{height}, {channel_count} {noun} of {self.data.dtype}{alpha_suffix}"


def concatenate_stacks(stacks: Sequence[FrameStack], axis: int = 0) -> FrameStack:
    """Concatenate stacks that differ only in their frame counts, or for `axis` 1 in their heights."""
    if len(stacks) == 1:
        return stacks[0]
    data = np.concatenate([stack.data for stack in stacks], axis)
    alpha_arrays = [stack.alpha for stack in stacks if stack.alpha is not None]
    alpha = np.concatenate(alpha_arrays, axis) if alpha_arrays else None
    return FrameStack(data, alpha)
