"""One matrix of an image, in memory or in blocks, and its factorization."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from imgcompress.backends.block_matrix import BlockMatrix, convert_to_slices
from imgcompress.backends.factors import Factors
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.parameters import BackendOptions
from imgcompress.backends.registry import BACKENDS, create_solver
from imgcompress.backends.solver import TruncatedSvdSolver
from imgcompress.codecs.lowrank.quantized_factors import get_shift
from imgcompress.codecs.lowrank.valid_samples import (
    MatrixBlock,
    Support,
    compute_valid_mean,
    measure_valid_samples,
    select_valid_submatrix,
)
from imgcompress.image.stack import StackSpec
from imgcompress.options.methods import Method
from imgcompress.options.target import EnergyFraction, Rank
from imgcompress.options.types import FactorizationOptions
from imgcompress.utils.blocks import Blocks, LocalBlocks
from imgcompress.utils.caching import cached_property

# After squaring, a larger constant offset would leave few significant digits of a float64 for the image.
_MAX_OFFSET_TO_PEAK_RATIO = 1e5
_MAX_FLOAT32_PEAK = 1e30  # With a larger peak, subtracting the shift could overflow float32.
_MIN_SCALE_TO_PEAK_RATIO = 1e-100
_MAX_SCALE_TO_PEAK_RATIO = 1e100
_FRACTION_TOLERANCE = 1e-9


class ImageMatrix:
    """The rows and the columns of a matrix that have valid samples, with the options for their factorization.

    Parameters
    ----------
    blocks : Blocks of MatrixBlock
        The row blocks of the complete matrix, without the shift applied.
    row_counts : list of int
        The number of rows of each block.
    column_count : int
    spec : StackSpec
        The spec of the stack that contains the matrix.
    options : FactorizationOptions
    is_shifted : bool
        The result of `requires_shift`.
    has_mask : bool
        Whether any block may have excluded samples.

    Attributes
    ----------
    blocks, row_counts, shape, size
        Those of the submatrix that is factorized.
    support : Support or None
        The position of the submatrix, or None without a mask.
    valid_sample_count : int
        It is below `size` if the submatrix contains inpainted samples.
    shift : float
        The constant that is subtracted from the samples before factorization.
    """

    def __init__(
        self,
        blocks: Blocks[MatrixBlock],
        row_counts: list[int],
        column_count: int,
        spec: StackSpec,
        options: FactorizationOptions,
        *,
        is_shifted: bool,
        has_mask: bool,
    ) -> None:
        self.spec = spec
        self.options = options
        self.is_shifted = is_shifted
        self.shift = get_shift(spec, is_shifted)
        self.blocks = blocks
        self.row_counts = row_counts
        self.support: Support | None = None
        self.valid_sample_count = sum(row_counts) * column_count
        # The columns of a projection are those of its basis.
        submatrix = select_valid_submatrix(blocks, keeps_columns=options.basis is not None) if has_mask else None
        if submatrix is not None:
            self.blocks, self.row_counts, self.support, self.valid_sample_count = submatrix
            column_count = int(submatrix.support.is_valid_column.sum())
        self.shape = (sum(self.row_counts), column_count)
        self.size = sum(self.row_counts) * column_count

    @classmethod
    def from_block(
        cls, block: MatrixBlock, spec: StackSpec, options: FactorizationOptions, *, is_shifted: bool
    ) -> "ImageMatrix":
        """Create a matrix that is in memory."""
        row_count, column_count = block.values.shape
        has_mask = block.excluded_mask is not None
        blocks = LocalBlocks.from_value(block)
        return cls(blocks, [row_count], column_count, spec, options, is_shifted=is_shifted, has_mask=has_mask)

    @property
    def has_inpainted_samples(self) -> bool:
        return self.valid_sample_count < self.size

    def get_shifted_blocks(self) -> Blocks[np.ndarray]:
        """Return the row blocks of the samples minus `shift`, which are the input of the back end."""
        shift = self.shift if self.is_shifted else None
        return self.blocks.transform(partial(_shift_values, shift, self._shifted_dtype))

    def load_shifted_values(self) -> np.ndarray:
        """Return the samples minus `shift` of a matrix that consists of one block."""
        shift = self.shift if self.is_shifted else None
        (values,) = self.blocks.iterate(partial(_shift_values, shift, self._shifted_dtype))
        return values

    def compute_energy_scale(self, matrix_scale: float) -> float:
        """Return the factor that converts a sum of squares of ``values / matrix_scale`` to units of the peak."""
        # A constant image has a peak of 1 regardless of its value, so the square of `scale_ratio` could overflow.
        scale_ratio = matrix_scale / self.spec.peak
        clipped_ratio = min(max(scale_ratio, _MIN_SCALE_TO_PEAK_RATIO), _MAX_SCALE_TO_PEAK_RATIO)
        return clipped_ratio**2

    def create_solver(self) -> TruncatedSvdSolver:
        """Create a solver that computes components on demand. The method must be truncatable."""
        return create_solver(self.options.method.name, self._create_scaled_matrix(), self.options.seed)

    def compute_factors(self, ranks: Sequence[Rank]) -> list[Factors]:
        """Factorize the shifted values at each of `ranks`. Errors and fractions refer to the valid samples."""
        options = self.options
        if self.has_inpainted_samples and isinstance(ranks[0], float):
            return [self._solve_for_valid_fraction(ranks[0])]
        max_rank = max(rank if isinstance(rank, int) else 1 for rank in ranks)
        backend_options = BackendOptions(
            seed=options.seed, loss=options.loss, max_iter=options.max_iter, tol=options.tol
        )
        factorizations = BACKENDS[options.method.name].factorize(
            self._create_scaled_matrix(max_rank), ranks, backend_options
        )
        return list(map(self.exclude_inpainted_samples, factorizations))

    def load_subsample(self, max_size: int) -> MatrixBlock:
        """Return the matrix if it is in memory, and otherwise about `max_size` values along its longer axis."""
        short_side, long_side = sorted(self.shape)
        stride = max(long_side // max(max_size // short_side, 2 * short_side), 1)
        if self.blocks.is_in_memory:
            stride = 1
        regions: list[tuple[slice, slice]]
        if self.shape[0] < self.shape[1]:
            regions = [np.s_[:, ::stride]] * len(self.row_counts)
        else:
            regions = [np.s_[-rows.start % stride :: stride, :] for rows in convert_to_slices(self.row_counts)]
        values, masks = zip(*self.blocks.iterate(_extract_region, regions), strict=True)
        return MatrixBlock(np.concatenate(values), np.concatenate(masks))

    def exclude_inpainted_samples(self, factors: Factors) -> Factors:
        """Return `factors` with the error statistics of the valid samples."""
        return self.measure_factors(factors, self.valid_mean) if self.has_inpainted_samples else factors

    def measure_factors(self, factors: Factors, center: np.ndarray) -> Factors:
        """Return `factors` with the errors at the valid samples, and with their variance about the row `center`."""
        return measure_valid_samples(self.blocks, self.row_counts, factors, center, self.shift, self.spec.peak)

    @cached_property
    def valid_mean(self) -> np.ndarray:
        """The mean of the valid, shifted samples of each column."""
        return compute_valid_mean(self.blocks, self.shift, self.spec.peak)

    @property
    def _shifted_dtype(self) -> np.dtype:
        if not self.is_shifted:
            return self.spec.dtype
        return np.result_type(self.spec.dtype, np.float32 if self.spec.peak < _MAX_FLOAT32_PEAK else np.float64)

    def _create_scaled_matrix(self, rank: int = 1) -> ScaledMatrix:
        _, column_count = self.shape
        values = BlockMatrix.from_row_blocks(
            self.get_shifted_blocks(), self.row_counts, column_count, self._shifted_dtype
        )
        if not values.blocks.is_in_memory:
            values = values._replace(max_memory_bytes=self.options.max_memory_bytes)
            values.check_factor_size(min(rank, *self.shape), np.result_type(values.dtype, np.float32))
        scaled_matrix = ScaledMatrix(values)
        return scaled_matrix.standardize() if self.options.standardize else scaled_matrix

    def _solve_for_valid_fraction(self, fraction: float) -> Factors:
        """Return the factors of the smallest rank that retains `fraction` at the valid samples."""
        solver = self.create_solver()
        factors = solver.solve(fraction)

        def measure_truncation(rank: int) -> Factors:
            truncated_factors = replace(
                factors, codes=factors.codes[:, :rank], right=factors.right[:rank], singular_values=factors.s[:rank]
            )
            return self.exclude_inpainted_samples(truncated_factors)

        def is_sufficient(rank: int) -> bool:
            truncation = measure_truncation(rank)
            retained_fraction = truncation.energy if isinstance(fraction, EnergyFraction) else truncation.explained
            return retained_fraction >= fraction - _FRACTION_TOLERANCE

        while factors.rank < solver.max_rank and not is_sufficient(factors.rank):
            factors = solver.solve(2 * factors.rank)
        insufficient_rank_count = bisect_left(range(1, factors.rank), True, key=is_sufficient)
        return measure_truncation(insufficient_rank_count + 1)


def requires_shift(spec: StackSpec, method: Method, min_value: float) -> bool:
    """Return whether to subtract `spec.low`, because it is a dominant offset or because NMF rejects `min_value`."""
    if method.is_non_negative:
        return spec.low > spec.peak or min_value < 0
    return abs(spec.low) > _MAX_OFFSET_TO_PEAK_RATIO * spec.peak


def _extract_region(block: MatrixBlock, region: tuple[slice, slice]) -> MatrixBlock:
    values = block.values[region].copy()
    if block.excluded_mask is None:
        return MatrixBlock(values, np.zeros(values.shape, bool))
    return MatrixBlock(values, block.excluded_mask[region].copy())


def _shift_values(shift: float | None, dtype: np.dtype, block: MatrixBlock) -> np.ndarray:
    if shift is None:
        return np.ascontiguousarray(block.values)
    return np.subtract(block.values, shift, dtype=dtype)
