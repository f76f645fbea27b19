"""The singular value spectrum of an image's matrices: the metrics at every rank, and the rank for each threshold."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imgcompress.analysis.matrix_spectrum import MatrixSpectrum, compute_matrix_spectrum
from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.codecs.lowrank.matrices import MatrixSet
from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData
from imgcompress.lrk.header import Header
from imgcompress.options.target import Target, TargetKind
from imgcompress.options.types import EncodeOptions, FactorizationOptions
from imgcompress.pipeline.measure import format_outlier_notes
from imgcompress.pipeline.results import ImageDimensions
from imgcompress.pipeline.slab_metrics import count_outliers
from imgcompress.utils.parallel import map_parallel
from imgcompress.utils.progress import report_progress

if TYPE_CHECKING:
    from imgcompress.pipeline.slab_set import SlabSet

_DEFAULT_FRACTIONS = (0.8, 0.9, 0.95, 0.99, 0.999)
_FRACTION_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Curve:
    """The metrics of the unquantized approximation. Element k of each array belongs to rank k + 1.

    As in `CompressionMetrics`, `rmse` and `psnr` exclude masked samples and transparent pixels.
    """

    singular_value: np.ndarray
    share: np.ndarray  # The fraction of the variance that the component explains.
    cumulative: np.ndarray  # The fraction of the variance that all components up to this rank explain.
    energy_share: np.ndarray  # The fraction of Σσ² of the component.
    energy: np.ndarray  # The cumulative fraction of Σσ².
    rmse: np.ndarray
    psnr: np.ndarray
    spectral_norm: np.ndarray  # The spectral norm of the residual, which is the next singular value.
    values_stored: np.ndarray

    def find_rank(self, fraction: float) -> int:
        """Return the smallest rank that explains `fraction` of the variance."""
        is_sufficient = self.cumulative >= fraction - _FRACTION_TOLERANCE
        return int(np.argmax(is_sufficient)) + 1


class ThresholdRanks(NamedTuple):
    """The smallest ranks that reach one fraction of the variance or of the energy."""

    target: Target
    pooled_rank: int  # With all matrices at the same rank.
    matrix_ranks: list[int]  # With each matrix on its own, as in the command with this target.


@dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum(ImageDimensions):
    """The output of `variance`."""

    method: str
    layout: str
    is_constant: bool  # Within each matrix, all rows are equal.
    thresholds: list[ThresholdRanks]  # The thresholds of the energy precede those of the variance.
    auto_ranks: list[int]
    curves: list[Curve]  # One per matrix.
    pooled: Curve  # All matrices at the same rank. Its singular values are the maxima over the matrices.
    notes: tuple[str, ...] = ()

    @property
    def ranks_for(self) -> dict[str, list[int]]:
        """For each fraction of the variance, such as "0.95", the rank of each matrix."""
        return {key: ranks.matrix_ranks for key, ranks in self.get_thresholds(TargetKind.VARIANCE).items()}

    @property
    def pooled_rank_for(self) -> dict[str, int]:
        """For each fraction of the variance, the one rank at which all matrices together reach it."""
        return {key: ranks.pooled_rank for key, ranks in self.get_thresholds(TargetKind.VARIANCE).items()}

    @property
    def energy_ranks_for(self) -> dict[str, list[int]]:
        """For each fraction of the energy, the rank of each matrix. Empty for pca."""
        return {key: ranks.matrix_ranks for key, ranks in self.get_thresholds(TargetKind.ENERGY).items()}

    @property
    def pooled_energy_rank_for(self) -> dict[str, int]:
        """For each fraction of the energy, the one rank at which all matrices together reach it. Empty for pca."""
        return {key: ranks.pooled_rank for key, ranks in self.get_thresholds(TargetKind.ENERGY).items()}

    def get_thresholds(self, kind: TargetKind) -> dict[str, ThresholdRanks]:
        """Return the thresholds of one kind, by their fraction as text."""
        return {f"{ranks.target.value:.12g}": ranks for ranks in self.thresholds if ranks.target.kind == kind}


def list_thresholds(options: EncodeOptions, has_explicit_target: bool) -> tuple[Target, ...]:
    """Return the target of `options`, or else the default fractions of each kind that the method supports."""
    assert options.factorization is not None
    if has_explicit_target:
        return (options.target,)
    supported_kinds = options.factorization.method.target_kinds
    kinds = [kind for kind in (TargetKind.ENERGY, TargetKind.VARIANCE) if kind in supported_kinds]
    return tuple(Target(kind, fraction) for kind in kinds for fraction in _DEFAULT_FRACTIONS)


def compute_spectrum(
    image: "ImageData | SlabSet", options: FactorizationOptions, thresholds: Sequence[Target]
) -> Spectrum:
    """Compute all singular values of the image's matrices, and the ranks that reach each of `thresholds`."""
    if isinstance(image, ImageData):
        spectra = _compute_image_spectra(options, thresholds, image)
        outlier_count = count_outliers(image)
        header = Header.from_image(image)
    else:
        spectra = _compute_slab_spectra(image, options, thresholds)
        outlier_count = image.outlier_count
        header = Header.from_image(image.placeholder)
    notes = format_outlier_notes(outlier_count, sum(spec.sample_count for spec in header.specs))
    if options.standardize:
        notes += ("RMSE, PSNR and σ refer to the standardized columns, whose unit is 1 standard deviation",)
    peak = 1 if options.standardize else header.specs[0].peak
    return Spectrum(
        header=header,
        method=options.method.name,
        layout=options.layout,
        is_constant=not any(spectrum.variance for spectrum in spectra),
        thresholds=[
            ThresholdRanks(
                target,
                pooled_rank=_select_threshold_rank(spectra, index),
                matrix_ranks=[_select_threshold_rank([spectrum], index) for spectrum in spectra],
            )
            for index, target in enumerate(thresholds)
        ],
        auto_ranks=[spectrum.auto_rank for spectrum in spectra],
        curves=[_compute_curve([spectrum], peak) for spectrum in spectra],
        pooled=_compute_curve(spectra, peak),
        notes=notes,
    )


def require_loaded_image(image: "ImageData | SlabSet") -> ImageData:
    """Return `image` if all of its samples are in memory, which the slider page requires."""
    if not isinstance(image, ImageData) or not image.stacks:
        raise InputError("the slider page requires the input in memory; expected a higher --max-memory or --max-pixels")
    return image


def compute_leading_factors(
    image: ImageData, options: FactorizationOptions, matrix_indices: Sequence[int], rank: int
) -> list[Factors]:
    """Return the first `rank` components of the matrices at `matrix_indices`, unscaled and with 0 for no-data."""
    matrices = MatrixSet(image.preprocessed_stacks, options).matrices

    def solve_matrix(index: int) -> Factors:
        matrix = matrices[index]
        factors = matrix.create_solver().solve(rank)
        if factors.scale is not None:
            factors = replace(factors, right=factors.right * factors.scale, scale=None)
        return factors if matrix.support is None else matrix.support.expand_factors(factors, fill_value=0)

    return map_parallel(solve_matrix, matrix_indices)


def _compute_image_spectra(
    options: FactorizationOptions, thresholds: Sequence[Target], image: ImageData
) -> list[MatrixSpectrum]:
    matrices = MatrixSet(image.preprocessed_stacks, options).matrices
    completed_counts = itertools.count(1)

    def analyze_matrix(matrix: ImageMatrix) -> MatrixSpectrum:
        spectrum = compute_matrix_spectrum(matrix, thresholds)
        report_progress("Singular values", next(completed_counts), len(matrices))
        return spectrum

    return map_parallel(analyze_matrix, matrices)


def _compute_slab_spectra(
    slabs: "SlabSet", options: FactorizationOptions, thresholds: Sequence[Target]
) -> list[MatrixSpectrum]:
    from imgcompress.pipeline.slab_matrices import create_shared_matrix

    with slabs.limit_threads():
        if options.layout != "planes":
            return [compute_matrix_spectrum(create_shared_matrix(slabs, options), thresholds)]
        spectra_by_slab = slabs.images.iterate(partial(_compute_image_spectra, options, thresholds))
        return list(itertools.chain.from_iterable(spectra_by_slab))


def _sum_padded_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Sum 1-D arrays after padding them with zeros to the same length."""
    total = np.zeros(max(map(len, arrays)))
    for array in arrays:
        total[: len(array)] += array
    return total


def _select_threshold_rank(spectra: Sequence[MatrixSpectrum], threshold_index: int) -> int:
    """Return the smallest rank at which the matrices of `spectra` together reach a threshold."""
    residuals = _sum_padded_arrays([spectrum.residuals for spectrum in spectra])
    max_residual = sum(spectrum.max_residuals[threshold_index] for spectrum in spectra)
    return int(np.argmax(residuals <= max_residual)) + 1


def _compute_curve(spectra: Sequence[MatrixSpectrum], peak: float) -> Curve:
    """Return the metrics of approximating all matrices at the same rank."""
    max_rank = max(len(spectrum.energies) for spectrum in spectra)
    energies = np.array([_pad_to_length(spectrum.energies, max_rank) for spectrum in spectra])
    singular_values = np.sqrt(energies.max(axis=0)) * peak
    component_energies = energies.sum(axis=0)
    residual_energies = _sum_padded_arrays([spectrum.residuals for spectrum in spectra])
    total_energy = sum(spectrum.total_energy for spectrum in spectra)
    variance = sum(spectrum.variance for spectrum in spectra)
    cumulative_variance_fractions = _compute_explained_fractions(residual_energies, variance)
    mse = residual_energies / sum(spectrum.sample_count for spectrum in spectra)
    with np.errstate(divide="ignore"):
        psnr = -10 * np.log10(mse)

    value_counts = []
    for spectrum in spectra:
        padding_length = max_rank - len(spectrum.stored_value_counts)
        value_counts.append(np.pad(spectrum.stored_value_counts, (0, padding_length), "edge"))
    return Curve(
        singular_value=singular_values,
        share=np.diff(cumulative_variance_fractions, prepend=0),
        cumulative=cumulative_variance_fractions,
        energy_share=component_energies / (component_energies.sum() or 1),
        energy=_compute_explained_fractions(residual_energies, total_energy),
        rmse=np.sqrt(mse) * peak,
        psnr=psnr,
        spectral_norm=np.append(singular_values[1:], 0),
        values_stored=np.sum(value_counts, axis=0),
    )


def _compute_explained_fractions(residual_energies: np.ndarray, total_energy: float) -> np.ndarray:
    if total_energy == 0:
        return np.ones(len(residual_energies))
    return 1 - residual_energies / total_energy


def _pad_to_length(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, (0, length - len(values)))
