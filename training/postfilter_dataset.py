"""The input features of the post-filter, and its training data: regions of decoded crops and their errors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.linalg import block_diag

from imgcompress.codecs.patch.mosaic import FrameMosaic
from imgcompress.codecs.patch.postfilter import CELL_SIZE, split_into_cells
from imgcompress.utils.caching import cached_property
from training.dataset import EncodedCrop

CELLS_PER_REGION_SIDE = 14

_REGION_SIZE = CELLS_PER_REGION_SIDE * CELL_SIZE  # In samples.
_REGIONS_PER_CROP = 40
_MAX_PLANE_COUNT = 3
_MSE_EPSILON = 1e-3  # In squared steps.


def list_dct_frequencies(block_size: int) -> list[tuple[int, ...]]:
    """Return the (vertical, horizontal) frequencies of a 2-D DCT, in order of increasing radial frequency."""
    return sorted(np.ndindex(block_size, block_size), key=lambda frequency: np.hypot(*frequency))


def compute_dct_matrix(size: int) -> np.ndarray:
    """Return the orthonormal DCT-II matrix, with one basis function in each row."""
    return dct(np.eye(size), norm="ortho", axis=0)


@dataclass(frozen=True)
class PostFilterConfig:
    """The hyperparameters of the post-filter. The tuples have one element for each filtered plane."""

    feature_counts: tuple[int, ...]  # The number of DCT coefficients of each cell.
    component_counts: tuple[int, ...]  # The number of components that are initialized in the plane.
    hidden_size: int
    frequency_decay: float  # The exponential decay rate of the loss weight with the frequency of the error.

    @property
    def plane_count(self) -> int:
        return len(self.feature_counts)

    @cached_property
    def cell_basis(self) -> np.ndarray:
        """The float32 matrix that maps the samples of a cell in all filtered planes to its features."""
        dct_matrix = compute_dct_matrix(CELL_SIZE)
        basis_functions = [
            np.outer(dct_matrix[vertical_frequency], dct_matrix[horizontal_frequency]).ravel()
            for vertical_frequency, horizontal_frequency in list_dct_frequencies(CELL_SIZE)
        ]
        plane_basis = np.array(basis_functions, np.float32)
        return block_diag(*(plane_basis[:feature_count] for feature_count in self.feature_counts))

    @cached_property
    def feature_loss_weights(self) -> np.ndarray:
        """The float32 loss weight of each feature, with shape (features, 1)."""
        frequencies = list_dct_frequencies(CELL_SIZE)
        feature_frequencies = np.concatenate([frequencies[:feature_count] for feature_count in self.feature_counts])
        radial_frequencies = np.hypot(*feature_frequencies.T)
        return np.exp(-self.frequency_decay * radial_frequencies, dtype=np.float32)[:, None]


class RegionDataset(NamedTuple):
    """Square regions of decoded crops, in units of the quantization step. All arrays are float32."""

    decoded_features: np.ndarray  # Shape (regions, features, cells).
    error_features: np.ndarray  # Shape (regions, features, cells): the original minus the decoded features.
    cell_scales: np.ndarray  # Shape (regions, cells).
    # Shape (regions,): the reciprocal MSE of the crop, so that the loss approximates decibels.
    loss_weights: np.ndarray


class _Region(NamedTuple):
    """One element of a `RegionDataset`."""

    decoded_features: np.ndarray
    error_features: np.ndarray
    cell_scales: np.ndarray
    loss_weight: float


class _DecodedCrop(NamedTuple):
    """A crop before the post-filter, in units of the quantization step. Planes that are not coded are zero."""

    planes: np.ndarray  # Shape (planes, height, width).
    errors: np.ndarray  # Shape (planes, height, width).
    cell_scales: np.ndarray  # Shape (cell rows, cell columns).


def sample_regions(
    encoded_crops: Iterable[EncodedCrop], config: PostFilterConfig, rng: np.random.Generator
) -> RegionDataset:
    """Return `_REGIONS_PER_CROP` random regions of each crop."""
    regions: list[_Region] = []
    for encoded_crop in encoded_crops:
        regions.extend(_sample_crop_regions(_decode_crop(encoded_crop), config, rng))
    return RegionDataset(*(np.array(field_values, np.float32) for field_values in zip(*regions, strict=True)))


def _decode_crop(encoded_crop: EncodedCrop) -> _DecodedCrop:
    (stack,) = encoded_crop.candidate.stacks
    mosaic = FrameMosaic(stack.color_space.spec.shape)
    patch_rows = slice(0, mosaic.row_count)
    plane_count = stack.color_transform.plane_count
    synthesizer = stack.create_synthesizer()
    planes = np.zeros((_MAX_PLANE_COUNT, mosaic.height, mosaic.width), np.float32)
    planes[:plane_count] = synthesizer.synthesize_planes(patch_rows)[1:]  # The first plane is constant.

    mixing_matrix = stack.color_transform.compute_mixing_matrix()
    color_means = mixing_matrix[0]
    color_axes = mixing_matrix[1:]
    coordinates = stack.color_space.compute_coordinates(encoded_crop.pixels) / stack.step - color_means[:, None]
    unmixing_matrix = np.linalg.pinv(color_axes.T)
    original_planes = (unmixing_matrix @ coordinates).reshape(plane_count, mosaic.height, mosaic.width)
    errors = np.zeros_like(planes)
    errors[:plane_count] = original_planes - planes[:plane_count]

    if stack.model.is_perceptual:
        cell_scales = synthesizer.compute_cell_scales(patch_rows)
    else:
        cell_scales = np.ones((mosaic.height // CELL_SIZE, mosaic.width // CELL_SIZE))
    return _DecodedCrop(planes, errors, cell_scales)


def _sample_crop_regions(crop: _DecodedCrop, config: PostFilterConfig, rng: np.random.Generator) -> Iterator[_Region]:
    """Yield random regions of `crop` that are aligned with the cells."""
    cell_mse = np.square(split_into_cells(crop.errors)).mean(axis=1)
    normalized_mse = np.mean(cell_mse / crop.cell_scales.ravel() ** 2)
    loss_weight = 1 / (normalized_mse + _MSE_EPSILON)
    cell_row_count, cell_column_count = crop.cell_scales.shape
    for _ in range(_REGIONS_PER_CROP):
        cell_row = rng.integers(cell_row_count - CELLS_PER_REGION_SIDE + 1)
        cell_column = rng.integers(cell_column_count - CELLS_PER_REGION_SIDE + 1)
        top = CELL_SIZE * cell_row
        left = CELL_SIZE * cell_column
        region = np.s_[: config.plane_count, top : top + _REGION_SIZE, left : left + _REGION_SIZE]
        cell_scales = crop.cell_scales[cell_row:, cell_column:][:CELLS_PER_REGION_SIDE, :CELLS_PER_REGION_SIDE]
        # The sign of a color axis is arbitrary.
        signs = rng.choice(np.array([-1, 1], np.float32), (config.plane_count, 1, 1))
        yield _Region(
            decoded_features=config.cell_basis @ split_into_cells(signs * crop.planes[region]).T,
            error_features=config.cell_basis @ split_into_cells(signs * crop.errors[region]).T,
            cell_scales=cell_scales.ravel(),
            loss_weight=loss_weight,
        )
