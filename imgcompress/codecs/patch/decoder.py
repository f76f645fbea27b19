"""The decoder. The encoder also uses its synthesis stage, to compute the reconstruction of a candidate."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from imgcompress.codecs.patch.bitstream import EncodedStack, parse_payload
from imgcompress.codecs.patch.color_spaces import ColorSpace
from imgcompress.codecs.patch.color_transform import ColorTransform
from imgcompress.codecs.patch.model import Model
from imgcompress.codecs.patch.mosaic import Strip, get_sample_rows
from imgcompress.codecs.patch.postfilter import CELL_SIZE
from imgcompress.codecs.patch.tile_coding import TileCoefficients, decode_tile
from imgcompress.codecs.patch.transform import PATCH_SIZE, SPLIT_MODE_COUNT, PatchGroup, apply_inverse_wavelet
from imgcompress.image.stack import StackSpec
from imgcompress.utils.parallel import map_parallel, split_into_blocks

_COLOR_CONVERSION_BLOCK_SIZE = 1 << 19  # In samples.
_CELLS_PER_PATCH_SIDE = PATCH_SIZE // CELL_SIZE


def decode_stacks(payload: memoryview, specs: Sequence[StackSpec]) -> list[np.ndarray]:
    """Decode `payload` to one (frames, height, width, channels) array for each of `specs`."""
    model, step, stacks = parse_payload(payload, specs)
    return [_create_synthesizer(model, step, stack).synthesize_frames() for stack in stacks]


def decode_patch_means(payload: memoryview, spec: StackSpec) -> np.ndarray | None:
    """Decode an image of one frame at 1/16 of its width and height, in less than half the time of `decode_stacks`.

    Return an array of shape (height, width, channels), or None for a long, narrow image whose mosaic is folded.
    """
    model, step, (stack,) = parse_payload(payload, [spec])
    if model.create_mosaic(spec).width != spec.width:
        return None
    return _create_synthesizer(model, step, stack).synthesize_means()


def _create_synthesizer(model: Model, step: float, stack: EncodedStack) -> "StackSynthesizer":
    tiles = map_parallel(lambda encoded_tile: decode_tile(model, encoded_tile.tile, encoded_tile.data), stack.tiles)
    return StackSynthesizer(model, stack.color_space, step, stack.color_transform, tiles)


class StackSynthesizer:
    """The reconstruction of a stack from the quantized coefficients of its tiles, one strip at a time."""

    def __init__(
        self,
        model: Model,
        color_space: ColorSpace,
        step: float,
        color_transform: ColorTransform,
        tiles: Sequence[TileCoefficients],
    ) -> None:
        plane_count = color_transform.plane_count
        self._model = model
        self._color_space = color_space
        self._mosaic = model.create_mosaic(color_space.spec)
        self._mixing_matrix = (color_transform.compute_mixing_matrix() * step).astype(np.float32)
        # Each array has shape (u, planes, patches, v).
        self._tile_values = [tile.values.reshape(PATCH_SIZE, plane_count, -1, PATCH_SIZE) for tile in tiles]
        tile_patch_counts = [len(tile.split_flags) for tile in tiles]
        self._tile_boundaries = np.cumsum([0, *tile_patch_counts]).tolist()
        self._has_detail = np.hstack([tile.has_detail.reshape(plane_count, -1) for tile in tiles])
        self._split_flags = np.concatenate([tile.split_flags for tile in tiles])
        self._step_indices = np.concatenate([tile.step_indices for tile in tiles])

        means = np.concatenate([values[0, :, :, 0] for values in self._tile_values], axis=1, dtype=np.float64)
        if model.is_perceptual:
            means *= model.get_mean_step_weights(plane_count, self._step_indices)
        self._means = means.reshape(plane_count, self._mosaic.row_count, self._mosaic.column_count)
        apply_inverse_wavelet(self._means)

    def synthesize_frames(self) -> np.ndarray:
        """Return the stack, with shape (frames, height, width, channels)."""
        mosaic = self._mosaic
        image = np.empty((mosaic.height, mosaic.width, mosaic.channel_count), self._color_space.spec.dtype)

        def write_strip(strip: Strip) -> None:
            image[get_sample_rows(strip.rows)] = self.synthesize_strip(strip)

        map_parallel(write_strip, mosaic.split_into_strips())
        return mosaic.split_frames(image)

    def synthesize_means(self) -> np.ndarray:
        """Return the mean color of each patch of the mosaic, with shape (rows, columns, channels)."""
        plane_count, row_count, column_count = self._means.shape
        planes = np.ones((1 + plane_count, row_count * column_count), np.float32)
        planes[1:] = self._means.reshape(plane_count, -1) * self._model.transform.mean_gain
        pixels = np.empty((row_count * column_count, self._mosaic.channel_count), self._color_space.spec.dtype)
        self._color_space.synthesize_pixels(planes, self._mixing_matrix, out=pixels)
        return pixels.reshape(row_count, column_count, -1)

    def synthesize_strip(self, strip: Strip) -> np.ndarray:
        """Return the pixels of the mosaic in `strip`, with shape (height, width, channels)."""
        mosaic = self._mosaic
        planes = self.synthesize_planes(strip.padded_rows)
        inner_rows = get_sample_rows(strip.inner_rows)

        # The windows of the post-filter extend one cell beyond the strip.
        filtered_rows = slice(max(inner_rows.start - CELL_SIZE, 0), inner_rows.stop + CELL_SIZE)
        cell_scales = None
        if self._model.is_perceptual:
            cell_rows = slice(filtered_rows.start // CELL_SIZE, filtered_rows.stop // CELL_SIZE)
            cell_scales = self.compute_cell_scales(strip.padded_rows)[cell_rows]
        self._model.postfilter.filter_planes(planes[1:, filtered_rows], cell_scales)

        max_height = mosaic.height - strip.rows.start * PATCH_SIZE
        cropped_planes = planes[:, inner_rows][:, :max_height, : mosaic.width]
        pixels = np.empty((*cropped_planes.shape[1:], mosaic.channel_count), self._color_space.spec.dtype)
        for row_slice in split_into_blocks(len(pixels), pixels[0].size, _COLOR_CONVERSION_BLOCK_SIZE):
            block_planes = cropped_planes[:, row_slice].reshape(len(planes), -1)
            block_pixels = pixels[row_slice].reshape(-1, mosaic.channel_count)
            self._color_space.synthesize_pixels(block_planes, self._mixing_matrix, out=block_pixels)
        return pixels

    def compute_cell_scales(self, patch_rows: slice) -> np.ndarray:
        """Return the relative step of each post-filter cell in `patch_rows`, for a perceptual model."""
        step_indices = self._step_indices[self._mosaic.get_patch_slice(patch_rows)]
        patch_scales = self._model.postfilter_scales[step_indices].reshape(-1, self._mosaic.column_count)
        return patch_scales.repeat(_CELLS_PER_PATCH_SIDE, axis=0).repeat(_CELLS_PER_PATCH_SIDE, axis=1)

    def synthesize_planes(self, patch_rows: slice) -> np.ndarray:
        """Return `patch_rows` before the post-filter, in steps, with shape (1 + planes, height, width).

        The first plane is all ones, and multiplies the color means. The first and the last 8 sample rows are not
        lapped, so they are valid only at the border of the mosaic.
        """
        patch_slice = self._mosaic.get_patch_slice(patch_rows)
        means = self._means[:, patch_rows].astype(np.float32)
        plane_count, row_count, column_count = means.shape
        tile_segments = [
            values[:, :, max(patch_slice.start - start, 0) : patch_slice.stop - start]
            for (start, stop), values in zip(pairwise(self._tile_boundaries), self._tile_values, strict=True)
            if start < patch_slice.stop and stop > patch_slice.start
        ]
        planes = np.empty((1 + plane_count, row_count * PATCH_SIZE, column_count * PATCH_SIZE), np.float32)
        planes[0] = 1
        for plane_index, plane in enumerate(planes[1:]):
            groups = list(self._iterate_patch_groups(plane_index, patch_slice, tile_segments))
            self._model.transform.synthesize_plane(groups, means[plane_index].ravel(), out=plane)
        return planes

    def _iterate_patch_groups(
        self, plane_index: int, patch_slice: slice, tile_segments: Sequence[np.ndarray]
    ) -> Iterator[PatchGroup]:
        """Yield the dequantized coefficients of the patches that have detail, grouped by their split flags."""
        values = np.concatenate([segment[:, plane_index] for segment in tile_segments], axis=1)
        (detailed_patch_indices,) = self._has_detail[plane_index, patch_slice].nonzero()
        patch_split_flags = self._split_flags[patch_slice].take(detailed_patch_indices)
        for split_flags in range(SPLIT_MODE_COUNT):
            patch_indices = detailed_patch_indices[patch_split_flags == split_flags]
            if not len(patch_indices):
                continue
            coefficients = values.take(patch_indices, axis=1).astype(np.float32)
            if self._model.is_perceptual:
                step_indices = self._step_indices[patch_slice].take(patch_indices)
                coefficients *= self._model.synthesis_step_weights[plane_index].take(step_indices, axis=1)
            yield PatchGroup(split_flags, patch_indices, coefficients)
