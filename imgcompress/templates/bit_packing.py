"""Rows of samples with 1, 2, 4 or 8 bits. The first sample of a byte is in its most significant bits."""

import numpy as np


def compute_row_bytes(width: int, bits_per_pixel: int) -> int:
    """Return the size of a row of `width` pixels that is padded to a multiple of 8 bits."""
    return (width * bits_per_pixel + 7) // 8


def pack_rows(samples: np.ndarray, bit_depth: int) -> np.ndarray:
    """Pack uint8 `samples` of shape (height, width) to shape (height, row_bytes). The padding bits are 0."""
    if bit_depth == 8:
        return samples
    height, width = samples.shape
    samples_per_byte = 8 // bit_depth
    rows = np.zeros((height, compute_row_bytes(width, bit_depth)), np.uint8)
    for sample_index, shift in enumerate(_list_shifts(bit_depth)):
        columns = samples[:, sample_index::samples_per_byte]
        rows[:, : columns.shape[1]] |= columns << shift
    return rows


def unpack_rows(rows: np.ndarray, width: int, bit_depth: int) -> np.ndarray:
    """Invert `pack_rows`. All bits after the first `width` samples of a row are ignored."""
    max_value = (1 << bit_depth) - 1
    samples = np.stack([(rows >> shift) & max_value for shift in _list_shifts(bit_depth)], axis=-1)
    return samples.reshape(len(rows), -1)[:, :width]


def create_row_mask(width: int, bit_depth: int) -> np.ndarray:
    """Return the bytes of a packed row of `width` samples in which all bits other than the padding are set."""
    max_samples = np.full((1, width), (1 << bit_depth) - 1, np.uint8)
    return pack_rows(max_samples, bit_depth)[0]


def _list_shifts(bit_depth: int) -> range:
    return range(8 - bit_depth, -1, -bit_depth)
