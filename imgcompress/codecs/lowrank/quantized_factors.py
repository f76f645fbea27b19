"""The integer factors of one matrix, and the reconstruction of samples from them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.image.stack import StackSpec
from imgcompress.utils.parallel import split_into_blocks

# These constants are part of the format.
EXPONENT_STEPS_PER_OCTAVE = 64
MAX_EXPONENT = 12_800

_MAX_TILE_COLUMN_COUNT = 8192
_VALUES_PER_TILE = 1 << 21
_MAX_STRIP_ROW_LENGTH = 2048  # Longer rows do not reduce the number of rows in a strip.
_MIN_VALUES_PER_STRIP = 1 << 17
_STRIP_VALUES_PER_COMPONENT = 1 << 10

Region = tuple[slice, slice]  # The rows and the columns of a submatrix.


class QuantizedFactors(NamedTuple):
    """The integer factors of a matrix of shape (row_count, column_count).

    ``matrix / peak = sum(gains[k] * outer(left[k], right[k]) for k in range(rank)) + gains[rank] * mean``

    With `has_label_factor`, `left` is a single row of indices into the prototypes in `right`, and there is one gain.
    With `column_scales`, each column of the result is multiplied by its scale.
    """

    exponents: np.ndarray  # The logarithms of the gains; see `convert_exponents_to_gains`.
    left: np.ndarray  # Shape (rank, row_count).
    right: np.ndarray  # Shape (rank, column_count).
    mean: np.ndarray | None = None  # Shape (1, column_count).
    has_label_factor: bool = False
    column_scales: np.ndarray | None = None  # float32 of shape (column_count,), for standardized PCA.

    @classmethod
    def from_batch(cls, batch: Sequence["QuantizedFactors"]) -> "QuantizedFactors":
        """Stack dense factors of equal shapes along a leading axis, for `split_into_tiles` and `reconstruct_tile`."""
        if len(batch) == 1:
            return batch[0]
        exponents, lefts, rights, means, _, column_scales = zip(*batch, strict=True)
        return cls(
            np.array(exponents),
            np.array(lefts),
            np.array(rights),
            mean=None if means[0] is None else np.array(means),
            column_scales=None if column_scales[0] is None else np.array(column_scales),
        )

    @property
    def rank(self) -> int:
        """The number of components or prototypes."""
        return len(self.right)

    @property
    def gains(self) -> np.ndarray:
        """The scale of each component, followed by that of the mean, relative to the peak."""
        return convert_exponents_to_gains(self.exponents.astype(np.float64))

    def select_rows(self, rows: slice | np.ndarray) -> "QuantizedFactors":
        """Return the factors of ``matrix[rows]``."""
        return self._replace(left=self.left[:, rows])

    def reduce_to_mean_row(self) -> "QuantizedFactors":
        """Return the factors of one row: the mean of all rows, or with labels the first row."""
        if self.has_label_factor:
            return self._replace(left=self.left[:, :1].copy())
        return self._replace(left=np.rint(self.left.mean(axis=1, keepdims=True)).astype(self.left.dtype))

    def split_into_tiles(self) -> list[Region]:
        """Partition the matrix into regions that can be reconstructed in parallel."""
        row_count = self.left.shape[-1]
        column_count = self.right.shape[-1]
        row_slices = split_into_blocks(row_count, min(column_count, _MAX_TILE_COLUMN_COUNT), _VALUES_PER_TILE)
        column_slices = split_into_blocks(column_count, 1, _MAX_TILE_COLUMN_COUNT)
        return [(row_slice, column_slice) for row_slice in row_slices for column_slice in column_slices]

    def reconstruct_tile(self, tile: Region, spec: StackSpec, shift: float) -> Iterator[tuple[Region, np.ndarray]]:
        """Yield the region and the samples of each strip of `tile`. A strip fits in the CPU cache.

        `shift` is added to the product, which is then rounded and clipped to `spec`.
        """
        tile_row_slice, tile_column_slice = tile
        with np.errstate(all="ignore"):  # The values in a damaged file can overflow.
            gains = self.gains[..., None] * spec.peak
            right = self.right[..., tile_column_slice] * gains[..., : self.left.shape[-2], :]
            mean = 0 if self.mean is None else self.mean[..., tile_column_slice] * gains[..., -1:, :]
            if self.column_scales is not None:
                right *= self.column_scales[..., None, tile_column_slice]
                mean *= self.column_scales[..., None, tile_column_slice]
            offset = shift + mean
            prototypes = spec.round_to_samples(right + offset) if self.has_label_factor else None
        for strip_row_slice in self._split_into_strips(tile_row_slice, right.shape[-1]):
            if prototypes is not None:
                samples = prototypes.take(self.left[0, strip_row_slice], axis=0)
            else:
                with np.errstate(all="ignore"):
                    values = self.left[..., strip_row_slice].mT.astype(np.float64) @ right
                    if shift or self.mean is not None:
                        values += offset
                    samples = spec.round_to_samples(values)
            yield (strip_row_slice, tile_column_slice), samples

    def _split_into_strips(self, tile_row_slice: slice, column_count: int) -> list[slice]:
        """Partition the rows of a tile with `column_count` columns."""
        # BLAS repacks `right` for every product. At a high rank, repacking costs more than cache misses.
        values_per_strip = max(_MIN_VALUES_PER_STRIP, self.left.shape[-2] * _STRIP_VALUES_PER_COMPONENT)
        row_length = min(column_count, _MAX_STRIP_ROW_LENGTH)
        strips = split_into_blocks(tile_row_slice.stop - tile_row_slice.start, row_length, values_per_strip)
        return [slice(tile_row_slice.start + strip.start, tile_row_slice.start + strip.stop) for strip in strips]


def convert_exponents_to_gains(exponents: np.ndarray) -> np.ndarray:
    """Return ``2 ** (exponents / 64)``."""
    return np.exp2(exponents / EXPONENT_STEPS_PER_OCTAVE)


def convert_gains_to_exponents(gains: np.ndarray) -> np.ndarray:
    """Round positive `gains` down to representable values, and return their exponents as int16."""
    exponents = np.floor(EXPONENT_STEPS_PER_OCTAVE * np.log2(gains))
    return exponents.clip(-MAX_EXPONENT, MAX_EXPONENT).astype(np.int16)


def get_shift(spec: StackSpec, is_shifted: bool) -> float:
    """Return the constant that is subtracted from the samples of a stack before factorization."""
    if is_shifted:
        return float(spec.low)
    return math.copysign(0.0, spec.low)  # The sign of the zero is visible in the "shift" array of `--factors`.
