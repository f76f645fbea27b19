"""The statistics of the unquantized factors of each matrix, and their totals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.backends.registry import BACKENDS
from imgcompress.codecs.base import EncoderStats
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.options.target import Rank, TargetKind
from imgcompress.options.types import FactorizationOptions


class MatrixStats(NamedTuple):
    """The statistics of one matrix. They refer to its valid samples, and are cheap to send between processes."""

    rank: int
    stored_value_count: int
    sample_count: int
    rmse: float
    centered_rms: float
    rms: float
    unconverged_iteration_count: int | None  # None if the factorization has converged.
    shift: float
    factors: Factors | None  # Retained only with `keep_factors`.

    @classmethod
    def from_factors(cls, matrix: ImageMatrix, factors: Factors) -> "MatrixStats":
        """Summarize the `factors` of `matrix`."""
        retained_factors = None
        if matrix.options.keep_factors:
            retained_factors = factors if matrix.support is None else matrix.support.expand_factors(factors)
        return cls(
            rank=factors.rank,
            stored_value_count=BACKENDS[matrix.options.method.name].count_stored_values(matrix.shape, factors.rank),
            sample_count=matrix.valid_sample_count,
            rmse=factors.rmse,
            centered_rms=factors.centered_rms,
            rms=factors.rms,
            unconverged_iteration_count=None if factors.converged else factors.iterations,
            shift=matrix.shift,
            factors=retained_factors,
        )


def combine_stats(
    matrices: Sequence[MatrixStats], peaks: Sequence[float], options: FactorizationOptions, requested_rank: Rank | None
) -> EncoderStats:
    """Pool the statistics of all matrices of an image.

    `peaks` has the peak of each matrix's stack. If `requested_rank` exceeds the rank of a matrix, there is a note.
    """

    def compute_retained_fraction(total_rms_values: Sequence[float]) -> float:
        relative_rms_values = np.array([[matrix.rmse for matrix in matrices], total_rms_values]) / peaks
        # The peak of a constant image is 1 regardless of its value, so the squares could overflow.
        relative_rms_values /= max(relative_rms_values.max(), 1)
        residual_energy, total_energy = np.square(relative_rms_values) @ [matrix.sample_count for matrix in matrices]
        return float(1 - residual_energy / total_energy) if total_energy else 1.0

    has_energy = TargetKind.ENERGY in options.method.target_kinds
    return EncoderStats(
        method=options.method.name,
        layout=options.layout,
        ranks=[matrix.rank for matrix in matrices],
        values_stored=sum(matrix.stored_value_count for matrix in matrices),
        explained=compute_retained_fraction([matrix.centered_rms for matrix in matrices]),
        energy=compute_retained_fraction([matrix.rms for matrix in matrices]) if has_energy else None,
        notes=_format_notes(matrices, requested_rank),
        factors=tuple(matrix.factors for matrix in matrices if matrix.factors is not None),
        shifts=tuple(matrix.shift for matrix in matrices),
    )


def _format_notes(matrices: Sequence[MatrixStats], requested_rank: Rank | None) -> tuple[str, ...]:
    """Return notes on a reduced rank and on factorizations that did not converge."""
    notes = []
    min_rank = min(matrix.rank for matrix in matrices)
    if isinstance(requested_rank, int) and min_rank < requested_rank:
        notes.append(f"rank {requested_rank} is above the largest possible, so {min_rank} was used")
    iteration_counts = [matrix.unconverged_iteration_count for matrix in matrices]
    if unconverged_counts := [count for count in iteration_counts if count is not None]:
        iteration_count = max(unconverged_counts)
        notes.append(f"not converged after {iteration_count} iterations; a higher --max-iter may reduce the loss")
    return tuple(notes)
