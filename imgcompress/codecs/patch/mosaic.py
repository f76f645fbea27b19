"""The arrangement of the frames of a stack as one 2-D image, on which the other stages of the codec operate."""

from dataclasses import dataclass

import numpy as np

from imgcompress.codecs.patch.transform import PATCH_AREA, PATCH_SIZE
from imgcompress.utils.parallel import split_into_blocks

# Part of the format. Without these rules, the padding to complete patches could be many times the size of the image.
_MAX_FRAME_ROW_WIDTH = 256  # Narrower frames are arranged side by side, up to this total width.
# A mosaic with at most this short side and a long side above _FOLD_LENGTH is split into vertically stacked segments.
_MAX_FOLDED_SHORT_SIDE = PATCH_SIZE // 2
_FOLD_LENGTH = 4096

_STRIP_SAMPLE_COUNT = 600_000
_MIN_STRIP_ROW_COUNT = 12


@dataclass(frozen=True)
class Strip:
    """Consecutive patch rows that are transformed together."""

    rows: slice
    padded_rows: slice  # Includes the adjacent row on each side, which the lapping overlaps.

    @property
    def inner_rows(self) -> slice:
        """The slice of `rows` relative to the start of `padded_rows`."""
        return slice(self.rows.start - self.padded_rows.start, self.rows.stop - self.padded_rows.start)


class FrameMosaic:
    """The geometry of the frames of a stack, tiled in raster order into one image.

    `height` and `width` are in samples, and `row_count` and `column_count` are in patches.
    """

    def __init__(self, shape: tuple[int, int, int, int], allow_folding: bool = True) -> None:
        frame_count, frame_height, frame_width, channel_count = shape
        self._stack_shape = shape
        self._frame_column_count = min(frame_count, max(1, _MAX_FRAME_ROW_WIDTH // frame_width))
        self._frame_row_count = _divide_rounding_up(frame_count, self._frame_column_count)
        self._unfolded_shape = (self._frame_row_count * frame_height, self._frame_column_count * frame_width)

        short_side, long_side = sorted(self._unfolded_shape)
        self._is_folded = allow_folding and short_side <= _MAX_FOLDED_SHORT_SIDE and long_side > _FOLD_LENGTH
        if self._is_folded:
            self.height = _divide_rounding_up(long_side, _FOLD_LENGTH) * short_side
            self.width = _FOLD_LENGTH
        else:
            self.height, self.width = self._unfolded_shape
        self.channel_count = channel_count
        self.row_count = _divide_rounding_up(self.height, PATCH_SIZE)
        self.column_count = _divide_rounding_up(self.width, PATCH_SIZE)
        self.patch_count = self.row_count * self.column_count

    def join_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return the mosaic of `frames`, with shape (height, width, channels). The last frame fills unused cells."""
        unused_cell_count = self._frame_row_count * self._frame_column_count - len(frames)
        if unused_cell_count:
            frames = np.concatenate([frames, frames[-1:].repeat(unused_cell_count, axis=0)])
        frame_grid = frames.reshape(self._frame_row_count, self._frame_column_count, *self._stack_shape[1:])
        image = frame_grid.swapaxes(1, 2).reshape(*self._unfolded_shape, self.channel_count)
        return self._fold_image(image) if self._is_folded else image

    def split_frames(self, image: np.ndarray) -> np.ndarray:
        """Invert `join_frames`, and return an array of shape (frames, height, width, channels)."""
        frame_count, height, width, channel_count = self._stack_shape
        if self._is_folded:
            image = self._unfold_image(image)
        frame_grid = image.reshape(self._frame_row_count, height, self._frame_column_count, width, channel_count)
        return frame_grid.swapaxes(1, 2).reshape(-1, height, width, channel_count)[:frame_count]

    def _fold_image(self, image: np.ndarray) -> np.ndarray:
        """Split `image` along its long side into segments of `_FOLD_LENGTH` samples, and stack them vertically."""
        short_side, long_side = sorted(self._unfolded_shape)
        padding = [(0, 0), (0, -long_side % _FOLD_LENGTH), (0, 0)]
        padded_image = np.pad(self._transpose_tall_image(image), padding, mode="edge")
        segments = padded_image.reshape(short_side, -1, _FOLD_LENGTH, self.channel_count).swapaxes(0, 1)
        return segments.reshape(-1, _FOLD_LENGTH, self.channel_count)

    def _unfold_image(self, image: np.ndarray) -> np.ndarray:
        """Invert `_fold_image`."""
        short_side, long_side = sorted(self._unfolded_shape)
        segments = image.reshape(-1, short_side, _FOLD_LENGTH, self.channel_count)
        padded_image = segments.swapaxes(0, 1).reshape(short_side, -1, self.channel_count)
        return np.ascontiguousarray(self._transpose_tall_image(padded_image[:, :long_side]))

    def _transpose_tall_image(self, image: np.ndarray) -> np.ndarray:
        """Swap the spatial axes of `image` if the height of the unfolded mosaic exceeds its width."""
        height, width = self._unfolded_shape
        return image.swapaxes(0, 1) if height > width else image

    def get_patch_slice(self, patch_rows: slice) -> slice:
        """Return the raster indices of the patches in `patch_rows`."""
        return slice(patch_rows.start * self.column_count, patch_rows.stop * self.column_count)

    def split_into_strips(self) -> list[Strip]:
        """Partition the patch rows into strips of about `_STRIP_SAMPLE_COUNT` samples."""
        row_sample_count = self.column_count * PATCH_AREA * self.channel_count
        strip_sample_count = max(_STRIP_SAMPLE_COUNT, _MIN_STRIP_ROW_COUNT * row_sample_count)
        row_slices = split_into_blocks(self.row_count, row_sample_count, strip_sample_count)
        return [self.create_strip(patch_rows) for patch_rows in row_slices]

    def create_strip(self, patch_rows: slice) -> Strip:
        """Return the strip of `patch_rows`, with its padding clipped to the mosaic."""
        start_row = max(patch_rows.start - 1, 0)
        stop_row = min(patch_rows.stop + 1, self.row_count)
        return Strip(patch_rows, slice(start_row, stop_row))


def get_sample_rows(patch_rows: slice) -> slice:
    """Return the sample rows that `patch_rows` cover."""
    return slice(patch_rows.start * PATCH_SIZE, patch_rows.stop * PATCH_SIZE)


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
