"""Conversion between stacks and planes. Planes are ordered by frame, then by channel."""

import numpy as np


def convert_to_planes(stack: np.ndarray) -> np.ndarray:
    """Convert frames × height × width × channels to planes × height × width, as a view where possible."""
    return np.moveaxis(stack, 3, 1).reshape(-1, *stack.shape[1:3])


def convert_to_stack(planes: np.ndarray, channel_count: int) -> np.ndarray:
    """Convert planes × height × width to frames × height × width × channels, as a view."""
    return np.moveaxis(planes.reshape(-1, channel_count, *planes.shape[1:]), 1, 3)
