"""The encoder of one stack, which is transformed once and can then be quantized at any step."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from imgcompress.codecs.patch.bitstream import EncodedStack, EncodedTile
from imgcompress.codecs.patch.color_spaces import ColorSpace, NormalizedColorSpace, XybColorSpace
from imgcompress.codecs.patch.color_transform import ColorTransform, fit_color_basis, quantize_color_transform
from imgcompress.codecs.patch.decoder import StackSynthesizer
from imgcompress.codecs.patch.masking import reduce_patches, select_step_indices
from imgcompress.codecs.patch.model import Model
from imgcompress.codecs.patch.mosaic import Strip, get_sample_rows
from imgcompress.codecs.patch.quantization import (
    CUMULATIVE_VALUE_COUNTS,
    MIN_CODED_ENERGY,
    ContextEstimate,
    compute_plane_activity,
    estimate_contexts,
    quantize_tile,
    select_last_bands,
    select_split_flags,
    split_into_tiles,
)
from imgcompress.codecs.patch.tile import Tile
from imgcompress.codecs.patch.tile_coding import QuantizedTile, TileSideInfo, encode_tile
from imgcompress.codecs.patch.transform import PATCH_AREA, PATCH_SIZE, apply_forward_wavelet
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.utils.parallel import map_parallel

_MAX_PLAN_LOG_STEP_RATIO = 0.04  # A plan is reused for the steps within this log ratio of its step.
_MIN_CODED_VARIANCE = 0.6  # In squared steps. Coding noise of lower variance does not lower the rate-distortion cost.
_AXIS_COST_PER_CHANNEL = 1.5  # In squared steps.
# Pure white and pure black are coded this many steps outside the range, so that clipping removes their errors.
_SATURATION_OVERSHOOT = 5
_SATURATION_TOLERANCE = 2e-5  # In Y.


@dataclass(frozen=True, eq=False)
class QuantizedStack:
    """A stack that is quantized at `step`, before entropy coding."""

    model: Model
    color_space: ColorSpace
    step: float
    plane_indices: np.ndarray  # The coded planes.
    color_transform: ColorTransform
    tiles: list[QuantizedTile]

    def encode_tiles(self) -> EncodedStack:
        """Entropy-code all tiles."""
        tile_streams = map_parallel(partial(encode_tile, self.model), self.tiles)
        encoded_tiles = [
            EncodedTile(tile.side_info.tile, data) for tile, data in zip(self.tiles, tile_streams, strict=True)
        ]
        return EncodedStack(self.color_space, self.color_transform, encoded_tiles)

    def create_synthesizer(self) -> StackSynthesizer:
        """Return the synthesizer that the decoder would construct for this stack."""
        coefficients = [tile.coefficients for tile in self.tiles]
        return StackSynthesizer(self.model, self.color_space, self.step, self.color_transform, coefficients)

    def count_coded_values(self) -> np.ndarray:
        """Return the number of coded values in each patch, with shape (planes, patches)."""
        plane_count = len(self.plane_indices)
        last_bands = np.hstack([tile.side_info.last_bands.reshape(plane_count, -1) for tile in self.tiles])
        return CUMULATIVE_VALUE_COUNTS[last_bands]


@dataclass
class _QuantizationPlan:
    """The results of one rate control trial, which the next trial reuses if `is_reusable` is true for its step."""

    step: float
    plane_indices: np.ndarray
    tiles: list[Tile] = field(default_factory=list)
    context_estimates: dict[Tile, ContextEstimate] = field(default_factory=dict)

    def is_reusable(self, step: float, plane_indices: np.ndarray) -> bool:
        is_similar_step = abs(math.log(step / self.step)) <= _MAX_PLAN_LOG_STEP_RATIO
        return is_similar_step and np.array_equal(plane_indices, self.plane_indices)


class TransformedStack:
    """The transform of a stack.

    `coefficients` has shape (planes, positions, patches), and each entry is divided by its step weight. The split flags
    are optimized for `split_step`, because they are selected before the quantization step is known.
    """

    def __init__(self, model: Model, stack: PreprocessedStack, split_step: float) -> None:
        mosaic = model.create_mosaic(stack.spec)
        self._model = model
        self._split_step = split_step
        self._plan: _QuantizationPlan | None = None
        self.spec = stack.spec
        self.mosaic = mosaic
        self.image = mosaic.join_frames(stack.values)
        self._color_space: ColorSpace = (
            XybColorSpace.from_image(self.image, self.spec) if model.is_perceptual else NormalizedColorSpace(self.spec)
        )
        self._color_basis = fit_color_basis(self.image, self._color_space)

        self.coefficients = np.empty((mosaic.channel_count, PATCH_AREA, mosaic.patch_count), np.float32)
        self._split_flags = np.zeros(mosaic.patch_count, np.uint8)
        self._step_indices = np.zeros(mosaic.patch_count, np.uint8)
        self._mean_overshoot = np.zeros(mosaic.patch_count, np.float32)  # In steps, for the first plane.
        strip_energies = map_parallel(self._transform_strip, mosaic.split_into_strips())
        self._transform_means()
        self._plane_norms = np.sqrt(sum(strip_energies))
        self._peak_magnitudes = np.maximum(self.coefficients.max(axis=1), -self.coefficients.min(axis=1))

    def _transform_strip(self, strip: Strip) -> np.ndarray:
        """Store the coefficients, split flags and step indices of `strip`, and return the energy of each plane."""
        pixels = self.image[get_sample_rows(strip.padded_rows)]
        height, width, channel_count = pixels.shape
        projection = self._color_basis.projection
        planes = projection.astype(np.float32) @ self._color_space.compute_coordinates(pixels)
        planes -= (projection @ self._color_basis.means).astype(np.float32)[:, None]
        planes = planes.reshape(channel_count, height, width)
        inner_samples = planes[:, get_sample_rows(strip.inner_rows)].reshape(channel_count, -1)
        energies = np.vecdot(inner_samples, inner_samples).astype(np.float64)
        if height % PATCH_SIZE or width % PATCH_SIZE:
            planes = np.pad(planes, [(0, 0), (0, -height % PATCH_SIZE), (0, -width % PATCH_SIZE)], mode="edge")

        model = self._model
        patch_slice = self.mosaic.get_patch_slice(strip.rows)
        inner_patch_slice = self.mosaic.get_patch_slice(strip.inner_rows)
        step_weights = None
        for plane_index, plane in enumerate(planes):
            coefficients = model.transform.analyze_plane(plane)
            if plane_index == 0 and model.is_perceptual:
                self._analyze_luma(strip, plane, coefficients)
            coefficients = np.ascontiguousarray(coefficients[:, inner_patch_slice])
            if model.is_perceptual:
                step_weights = model.get_step_weights(plane_index, self._step_indices[patch_slice])
            if plane_index == 0:
                split_steps = self._split_step if step_weights is None else self._split_step * step_weights[1:]
                self._split_flags[patch_slice] = select_split_flags(model, coefficients, split_steps)
            model.transform.apply_splits(coefficients, self._split_flags[patch_slice])
            if step_weights is not None:
                coefficients[1:] /= step_weights[1:]  # The means are weighted after their wavelet transform.
            self.coefficients[plane_index, :, patch_slice] = coefficients
        return energies

    def _analyze_luma(self, strip: Strip, first_plane: np.ndarray, coefficients: np.ndarray) -> None:
        """Store the step indices of `strip`, and the overshoot of its pure white and pure black patches."""
        patch_slice = self.mosaic.get_patch_slice(strip.rows)
        inner_patch_slice = self.mosaic.get_patch_slice(strip.inner_rows)
        luma = first_plane * np.float32(self._color_basis.axes[0, 0]) + np.float32(self._color_basis.means[0])
        self._step_indices[patch_slice] = select_step_indices(luma, coefficients)[inner_patch_slice]

        spec = self.spec
        extreme_pixels = np.array([[spec.low], [spec.high]], spec.dtype).repeat(spec.channel_count, axis=1)
        extreme_luma = self._color_space.compute_coordinates(extreme_pixels)[0]
        black_threshold, white_threshold = extreme_luma + np.array([_SATURATION_TOLERANCE, -_SATURATION_TOLERANCE])
        is_white = reduce_patches(np.minimum, luma)[inner_patch_slice] > white_threshold
        is_black = reduce_patches(np.maximum, luma)[inner_patch_slice] < black_threshold
        overshoot = self._mean_overshoot[patch_slice]
        overshoot[is_white] += _SATURATION_OVERSHOOT
        overshoot[is_black] -= _SATURATION_OVERSHOOT

    def _transform_means(self) -> None:
        """Apply the wavelet transform and the step weights to the patch means and to their overshoot."""
        plane_count = self.mosaic.channel_count
        grid_shape = (self.mosaic.row_count, self.mosaic.column_count)
        apply_forward_wavelet(self.coefficients.reshape(plane_count, PATCH_AREA, *grid_shape)[:, 0])
        if self._model.is_perceptual:
            step_weights = self._model.get_mean_step_weights(plane_count, self._step_indices)
            self.coefficients[:, 0] /= step_weights
            apply_forward_wavelet(self._mean_overshoot.reshape(1, *grid_shape))
            self._mean_overshoot /= step_weights[0]

    def quantize_at_step(self, step: float) -> QuantizedStack:
        """Select the coded planes and bands for `step`, and quantize all tiles."""
        plane_indices = self._select_planes(step)
        if self._plan is None or not self._plan.is_reusable(step, plane_indices):
            self._plan = _QuantizationPlan(step, plane_indices)
        plan = self._plan

        compute_last_bands = partial(select_last_bands, step=step)
        coded_planes = [self.coefficients[plane_index] for plane_index in plane_indices]
        last_bands = np.array(map_parallel(compute_last_bands, coded_planes))
        # Split flags are coded only where the first plane has band 1. A patch that has only means needs no split.
        split_flags = self._split_flags * last_bands.any(axis=0)
        np.maximum(last_bands[0], split_flags > 0, out=last_bands[0])
        if not plan.tiles:
            plan.tiles = split_into_tiles(last_bands, self.mosaic.column_count)

        color_transform = quantize_color_transform(
            self._color_basis.means, self._color_basis.axes[plane_indices], self._plane_norms[plane_indices], step
        )
        tiles = map_parallel(lambda tile: self._quantize_tile(tile, plan, last_bands, split_flags, step), plan.tiles)
        return QuantizedStack(self._model, self._color_space, step, plane_indices, color_transform, tiles)

    def _quantize_tile(
        self, tile: Tile, plan: _QuantizationPlan, last_bands: np.ndarray, split_flags: np.ndarray, step: float
    ) -> QuantizedTile:
        """Quantize `tile`, and cache its context estimate in `plan`.

        `last_bands` and `split_flags` cover all patches of the mosaic.
        """
        patch_slice = slice(tile.start, tile.stop)
        coefficients = np.hstack([self.coefficients[index, :, patch_slice] for index in plan.plane_indices])
        coefficients[0, : tile.patch_count] += step * self._mean_overshoot[patch_slice]
        side_info = TileSideInfo(
            tile=tile,
            plane_activity=compute_plane_activity(coefficients, tile, step),
            last_bands=last_bands[:, patch_slice].ravel(),
            split_flags=split_flags[patch_slice],
            step_indices=self._step_indices[patch_slice],
        )
        if tile not in plan.context_estimates:
            plan.context_estimates[tile] = estimate_contexts(self._model, side_info, coefficients, step)
        return quantize_tile(self._model, side_info, coefficients, plan.context_estimates[tile], step)

    def _select_planes(self, step: float) -> np.ndarray:
        """Return the indices of the planes whose coding gain exceeds the cost of their axis, or at least one index.

        The gain results either from a few large coefficients or from many small ones.
        """
        peak_energies = np.square(self._peak_magnitudes / step)
        sparse_gains = np.maximum(peak_energies - 2 * MIN_CODED_ENERGY, 0).sum(axis=1)
        min_coded_plane_energy = _MIN_CODED_VARIANCE * self.mosaic.height * self.mosaic.width
        dense_gains = np.square(self._plane_norms / step) - min_coded_plane_energy
        gains = np.maximum(sparse_gains, dense_gains)
        plane_indices = np.flatnonzero(gains >= _AXIS_COST_PER_CHANNEL * self.mosaic.channel_count)
        if self._model.is_perceptual:
            # The index of a coded plane selects its step weights, so only trailing planes can be omitted.
            return np.arange(plane_indices.max(initial=0) + 1)
        return plane_indices if len(plane_indices) else gains.argmax(keepdims=True)
