"""The singular values of one matrix, and the residual of each rank at its valid samples."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from imgcompress.backends.block_matrix import check_memory
from imgcompress.backends.factors import Factors
from imgcompress.backends.registry import BACKENDS
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.codecs.lowrank.valid_samples import MatrixBlock
from imgcompress.options.target import Target, TargetKind
from imgcompress.utils.parallel import split_into_blocks

_NEGLIGIBLE_EXCLUDED_FRACTION = 1e-3  # Fewer inpainted samples cannot change a PSNR by 0.01 dB.
_NEGLIGIBLE_RELATIVE_ENERGY = 1e-14  # Smaller energies are rounding errors.
_MAX_SAMPLED_TERM_COUNT = 1 << 25
_MAX_SUBSAMPLE_SIZE = 1 << 22
_GRAM_BYTES_PER_VALUE = 32  # The sum, and the float64 terms that are in progress.


class MatrixSpectrum(NamedTuple):
    """The spectrum of one matrix.

    Sums of squares are divided by the squared peak, unless the matrix is standardized. All but `energies` refer to the
    valid samples.
    """

    energies: np.ndarray  # The squared singular values.
    residuals: np.ndarray  # The squared error at each rank.
    total_energy: float
    variance: float
    sample_count: int
    stored_value_counts: np.ndarray
    max_residuals: list[float]  # For each threshold, the largest residual that reaches it.
    auto_rank: int


def compute_matrix_spectrum(matrix: ImageMatrix, thresholds: Sequence[Target]) -> MatrixSpectrum:
    """Compute all singular values of `matrix`, whose method must be truncatable."""
    if not matrix.blocks.is_in_memory:
        gram_bytes = _GRAM_BYTES_PER_VALUE * min(matrix.shape) ** 2
        check_memory(f"all {min(matrix.shape):,} singular values", gram_bytes, matrix.options.max_memory_bytes)
    solver = matrix.create_solver()
    energy_scale = 1 if matrix.options.standardize else matrix.compute_energy_scale(solver.matrix.scale)
    energies = solver.spectrum * energy_scale
    energies[energies < _NEGLIGIBLE_RELATIVE_ENERGY * energies[0]] = 0
    tail_energies = np.cumsum(energies[::-1])[::-1]
    backend = BACKENDS[matrix.options.method.name]
    value_counts = [backend.count_stored_values(matrix.shape, rank) for rank in range(1, solver.max_rank + 1)]
    fractions = [cast(float, threshold.to_rank()) for threshold in thresholds]
    spectrum = MatrixSpectrum(
        energies=energies,
        residuals=np.append(tail_energies[1:], 0),
        total_energy=float(tail_energies[0]),
        variance=solver.matrix.variance * energy_scale,
        sample_count=matrix.size,
        stored_value_counts=np.array(value_counts),
        max_residuals=[solver.compute_max_residual(fraction) * energy_scale for fraction in fractions],
        auto_rank=solver.select_rank("auto"),
    )
    if matrix.valid_sample_count >= (1 - _NEGLIGIBLE_EXCLUDED_FRACTION) * matrix.size:
        return spectrum
    return _exclude_inpainted_samples(spectrum, matrix, solver.solve(1), thresholds)


def _exclude_inpainted_samples(
    spectrum: MatrixSpectrum, matrix: ImageMatrix, first_component: Factors, thresholds: Sequence[Target]
) -> MatrixSpectrum:
    unit = 1 if matrix.options.standardize else matrix.spec.peak
    measured_factors = matrix.exclude_inpainted_samples(first_component)
    decomposed_rms = measured_factors.rms if first_component.mean is None else measured_factors.centered_rms
    total_energy = matrix.valid_sample_count * (decomposed_rms / unit) ** 2
    variance = matrix.valid_sample_count * (measured_factors.centered_rms / unit) ** 2

    values, excluded_mask = matrix.load_subsample(_MAX_SUBSAMPLE_SIZE)
    assert excluded_mask is not None
    subsample = ImageMatrix.from_block(
        MatrixBlock(values, None), matrix.spec, matrix.options, is_shifted=matrix.is_shifted
    )
    full_factors = subsample.create_solver().solve(len(spectrum.energies))
    valid_fractions = _compute_included_error_fractions(full_factors, excluded_mask, unit)
    totals = {TargetKind.ENERGY: total_energy, TargetKind.VARIANCE: variance}
    return spectrum._replace(
        residuals=spectrum.residuals * valid_fractions,
        total_energy=total_energy,
        variance=variance,
        sample_count=matrix.valid_sample_count,
        max_residuals=[(1 - threshold.value) * totals[threshold.kind] for threshold in thresholds],
    )


def _compute_included_error_fractions(full_factors: Factors, excluded_mask: np.ndarray, peak: float) -> np.ndarray:
    """Return, for each rank, the fraction of the squared error that lies outside `excluded_mask`.

    The error is evaluated on the excluded or on the included entries, whichever are fewer. If their count times the
    rank exceeds `_MAX_SAMPLED_TERM_COUNT`, it is evaluated on a random subset.
    """
    evaluates_excluded = 2 * np.count_nonzero(excluded_mask) < excluded_mask.size
    entry_indices = np.flatnonzero(excluded_mask == evaluates_excluded)
    subset_count = min(len(entry_indices), _MAX_SAMPLED_TERM_COUNT // full_factors.rank)
    subset_indices = np.random.default_rng(0).choice(entry_indices, subset_count, replace=False)

    # With the components reversed, a cumulative sum is the residual without the last 1, 2, ... components.
    reversed_left = full_factors.codes[:, ::-1] / np.float64(peak)
    reversed_right = full_factors.right.T[:, ::-1].copy()
    squared_errors = np.zeros(full_factors.rank)
    for block_slice in split_into_blocks(subset_count, full_factors.rank):
        row_indices, column_indices = np.divmod(subset_indices[block_slice], len(reversed_right))
        residuals = np.cumsum(reversed_left[row_indices] * reversed_right[column_indices], axis=1)
        block_squared_errors = np.einsum("ij,ij->j", residuals, residuals)
        squared_errors += block_squared_errors * len(entry_indices) / subset_count

    total_squared_errors = np.cumsum(np.einsum("ij,ij->j", reversed_left, reversed_left))
    reversed_fractions = np.divide(
        squared_errors, total_squared_errors, out=squared_errors, where=total_squared_errors > 0
    )
    fractions = np.append(reversed_fractions[-2::-1], 0).clip(0, 1)
    return 1 - fractions if evaluates_excluded else fractions
