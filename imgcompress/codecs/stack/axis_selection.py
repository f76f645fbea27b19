"""Selection of the axis mapping of a stack. A PCA and a DCT of randomly sampled cells approximate the patch codec."""

import math

import numpy as np

from imgcompress.codecs.patch.bitstream import MAX_CHANNEL_COUNT
from imgcompress.codecs.patch.rate_estimation import compute_log_histogram
from imgcompress.codecs.stack.axis_mapping import COLUMN_MODE, FRAME_MODE, PLANE_GROUP_MODE, ROW_MODE, AxisMapping
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.options.target import Target, TargetKind
from imgcompress.utils.parallel import map_parallel

_SHORT_GROUP_SIZE = 32
_MIN_SHORT_GROUP_COUNT = 4
_MIN_SPATIAL_MODE_PLANE_COUNT = 16
_MIN_PIXELS_PER_CHANNEL = 4  # Each PCA axis stores one value per channel, which the pixels must amortize.

_CELL_SIZE = 8
_CELL_AREA = _CELL_SIZE**2
_TARGET_SAMPLE_COUNT = 200_000
_MIN_CELL_COUNT = 24
_MAX_CHANNELS_PER_CELL = 8
_DC_ATTENUATION = 0.25  # The wavelet transform of the patch codec removes most of the energy of the cell means.

_WATER_LEVELS = 2.0 ** np.arange(-48, 8, 0.5)  # Relative to the squared peak.
_MIN_COMPONENT_VARIANCE = 0.3  # Relative to the water level. A component with less variance needs no PCA axis.
_MIN_AXIS_SNR = 64  # The minimum precision of a stored PCA axis.
_DROPPED_MANTISSA_BITS = 21  # The exponent and two mantissa bits of a float32 define four histogram bins per octave.


def _build_cell_dct() -> np.ndarray:
    """Return the orthonormal 2-D DCT-II of a flattened cell."""
    frequencies = np.arange(_CELL_SIZE)
    sample_centers = np.arange(_CELL_SIZE) + 0.5
    basis = np.cos(np.pi / _CELL_SIZE * np.outer(frequencies, sample_centers))
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    return np.kron(basis, basis).astype(np.float32)


def _build_frequency_pooling() -> np.ndarray:
    """Return the matrix that averages each 2 × 2 group of frequencies, which are assumed to have one variance."""
    pair_averaging = np.eye(_CELL_SIZE // 2, dtype=np.float32).repeat(2, axis=0) / 2
    return np.kron(pair_averaging, pair_averaging)


_CELL_DCT = _build_cell_dct()
_FREQUENCY_POOLING = _build_frequency_pooling()


def select_axis_mapping(stack: PreprocessedStack, target: Target) -> AxisMapping:
    """Return the mapping with the smallest estimated size at a PSNR target, or error at a size target."""
    mappings = _list_axis_mappings(stack.spec.shape)
    if len(mappings) == 1:
        return mappings[0]
    costs = map_parallel(lambda mapping: _estimate_cost(stack, mapping, target), mappings)
    return mappings[int(np.argmin(costs))]


def _list_axis_mappings(shape: tuple[int, int, int, int]) -> list[AxisMapping]:
    frame_count, _, _, channel_count = shape
    plane_count = frame_count * channel_count
    group_sizes = [1, plane_count, channel_count]
    if plane_count > _MIN_SHORT_GROUP_COUNT * _SHORT_GROUP_SIZE:
        group_sizes.append(channel_count * max(_SHORT_GROUP_SIZE // channel_count, 1))
    mappings = [AxisMapping(shape, PLANE_GROUP_MODE, group_size) for group_size in dict.fromkeys(group_sizes)]
    if frame_count > 1 and channel_count > 1:
        mappings.append(AxisMapping(shape, FRAME_MODE))
    if plane_count >= _MIN_SPATIAL_MODE_PLANE_COUNT:
        mappings += [AxisMapping(shape, ROW_MODE), AxisMapping(shape, COLUMN_MODE)]
    return [mapping for mapping in mappings if _is_channel_count_supported(mapping)]


def _is_channel_count_supported(mapping: AxisMapping) -> bool:
    frame_count, height, width, channel_count = mapping.remapped_shape
    pixel_count = frame_count * height * width
    max_channel_count = max(pixel_count / _MIN_PIXELS_PER_CHANNEL, 1)
    return channel_count <= min(MAX_CHANNEL_COUNT, max_channel_count)


def _estimate_cost(stack: PreprocessedStack, mapping: AxisMapping, target: Target) -> float:
    """Return the estimated MSE at a size target, or the estimated size in bytes at a PSNR target."""
    mse_curve, size_curve = _estimate_rate_distortion_curve(stack, mapping)
    if target.kind == TargetKind.SIZE:
        return float(np.interp(target.value, size_curve[::-1], mse_curve[::-1]))
    target_log_mse = -target.value / 10
    log_mse_curve = np.log10(mse_curve + 1e-300)
    return float(np.interp(target_log_mse, log_mse_curve, size_curve))


def _estimate_rate_distortion_curve(stack: PreprocessedStack, mapping: AxisMapping) -> tuple[np.ndarray, np.ndarray]:
    """Return the MSE and the size in bytes at each water level, by reverse water-filling (Berger, 1971)."""
    frame_count, height, width, channel_count = mapping.remapped_shape
    pixel_count = frame_count * height * width
    energies = np.square(_compute_coefficients(stack, mapping))
    variances = energies.reshape(-1, _CELL_AREA) @ _FREQUENCY_POOLING
    bin_centers, bin_fractions = compute_log_histogram(variances, _DROPPED_MANTISSA_BITS)
    bin_variances = bin_centers[:, None]
    mse_curve = bin_fractions @ np.minimum(bin_variances, _WATER_LEVELS)
    bin_snrs = np.maximum(bin_variances / _WATER_LEVELS, 1)
    bits_per_sample = bin_fractions @ np.log2(bin_snrs) / 2

    relative_variances = energies.mean(axis=(1, 2))[:, None] / _WATER_LEVELS
    axis_snrs = _MIN_AXIS_SNR + relative_variances * pixel_count / channel_count
    bits_per_axis_value = np.log2(axis_snrs) / 2
    bits_per_axis_value[relative_variances <= _MIN_COMPONENT_VARIANCE] = 0
    coefficient_bits = bits_per_sample * (pixel_count * channel_count)
    axis_bits = bits_per_axis_value.sum(axis=0) * channel_count
    return mse_curve, (coefficient_bits + axis_bits) / 8


def _compute_coefficients(stack: PreprocessedStack, mapping: AxisMapping) -> np.ndarray:
    """Return the coefficients of the sampled cells after DCT and PCA, as components × cells × frequencies."""
    cells = _sample_cells(mapping.remap_axes(stack.values))
    cell_count, _, _, channel_count = cells.shape
    cells = ((cells - np.float64(stack.spec.low)) / stack.spec.peak).astype(np.float32)
    spectra = _CELL_DCT @ cells.reshape(cell_count, _CELL_AREA, channel_count)
    spectra[:, 0] = (spectra[:, 0] - spectra[:, 0].mean(axis=0)) * _DC_ATTENUATION
    channel_vectors = spectra.reshape(-1, channel_count)
    gram_matrix = channel_vectors.T.astype(np.float64) @ channel_vectors
    principal_axes = np.linalg.eigh(gram_matrix).eigenvectors.astype(np.float32)
    return (principal_axes.T @ channel_vectors.T).reshape(channel_count, cell_count, -1)


def _sample_cells(samples: np.ndarray) -> np.ndarray:
    """Return a stratified random sample of the cells of a stack, as cells × rows × columns × channels."""
    frame_count, height, width, channel_count = samples.shape
    grid_shape = (frame_count, -(-height // _CELL_SIZE), -(-width // _CELL_SIZE))
    total_cell_count = math.prod(grid_shape)
    target_cell_count = max(
        _TARGET_SAMPLE_COUNT // (_CELL_AREA * channel_count), _MIN_CELL_COUNT, channel_count // _MAX_CHANNELS_PER_CELL
    )
    cell_count = min(target_cell_count, total_cell_count)
    jitter = np.random.default_rng(0).random(cell_count)
    stratum_length = total_cell_count / cell_count
    positions = (np.arange(cell_count) + jitter) * stratum_length
    frame_indices, cell_row_indices, cell_column_indices = np.unravel_index(positions.astype(np.intp), grid_shape)
    offsets = np.arange(_CELL_SIZE)
    row_indices = np.minimum(cell_row_indices[:, None, None] * _CELL_SIZE + offsets[:, None], height - 1)
    column_indices = np.minimum(cell_column_indices[:, None, None] * _CELL_SIZE + offsets, width - 1)
    return samples[frame_indices[:, None, None], row_indices, column_indices]
