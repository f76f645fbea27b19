"""Quantization of floating-point factors at a fixed step. Steps and errors are relative to the peak."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from imgcompress.backends.block_matrix import convert_to_slices
from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.quantized_factors import (
    QuantizedFactors,
    convert_exponents_to_gains,
    convert_gains_to_exponents,
)
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import cast_to_min_int_dtype
from imgcompress.utils.parallel import split_into_blocks

FLOAT_TOLERANCE = 1e-6  # The largest error, relative to the peak, at which a floating-point sample counts as exact.
_LOSSLESS_INTEGER_NOISE = 0.05  # An RMS error in integer levels.
_MAX_INTEGER_MAGNITUDE = 2.0**61
_MIN_WEIGHT_PER_STEP = 1e-3  # A component with a smaller norm is quantized to zero.
_INTEGER_MATCH_TOLERANCE = 1e-3
_MIN_COLUMN_SCALE = 1e-9  # With a smaller scale, the integers of the mean could overflow.


def compute_lossless_noise(spec: StackSpec) -> float:
    """Return an RMS error that rarely changes an integer sample, or a float by more than FLOAT_TOLERANCE."""
    if spec.dtype.kind == "f":
        return FLOAT_TOLERANCE / 10
    return _LOSSLESS_INTEGER_NOISE / spec.peak


def compute_step_for_noise(noise: float, sample_count: int, quantized_value_count: int) -> float:
    """Return the step at which quantizing the factors adds the RMS error `noise` to `sample_count` samples."""
    return noise * math.sqrt(12 * sample_count / quantized_value_count)


def count_quantized_values(factors: Factors) -> int:
    """Count the values that are rounded. Each adds step² / 12 to the total squared error of the matrix."""
    value_count = factors.right.size
    if factors.codes.ndim == 2:  # Labels are stored exactly.
        value_count += factors.codes.size
    if factors.mean is not None:
        value_count += factors.mean.size
    return value_count


def quantize_factors(
    factors: Factors, peak: float, step: float, retained_fractions: np.ndarray | None = None
) -> QuantizedFactors:
    """Scale each vector by the weight of its errors in the matrix, and round all vectors with the same `step`.

    `retained_fractions` has the fraction of the entries to retain for each component. The smallest entries become 0.
    """
    if factors.codes.ndim == 1:
        prototype_step = step / np.sqrt(len(factors.codes) / factors.rank)
        exponents, prototypes = _quantize_vectors(factors.right / np.float64(peak), prototype_step)
        return _create_label_factors(exponents, factors.codes, prototypes)
    return quantize_batch([factors], peak, [step], retained_fractions)[0]


def quantize_batch(
    batch: Sequence[Factors], peak: float, steps: Sequence[float], retained_fractions: np.ndarray | None = None
) -> list[QuantizedFactors]:
    """Apply `quantize_factors` to the dense factors of matrices of one shape, with one step per matrix.

    `retained_fractions` has the fractions of all components of all matrices, in order.
    """
    ranks = [factors.rank for factors in batch]
    left_vectors = _concatenate_rows([factors.codes.T for factors in batch])
    right_vectors = _concatenate_rows([factors.right for factors in batch])
    exponents, left, right = _quantize_components(left_vectors, right_vectors, peak, np.repeat(steps, ranks))
    if retained_fractions is not None:
        _zero_smallest_entries(left, left_vectors, retained_fractions)
        _zero_smallest_entries(right, right_vectors, retained_fractions)
    component_slices = convert_to_slices(ranks)
    if batch[0].mean is None:
        return [QuantizedFactors(exponents[rows], left[rows], right[rows]) for rows in component_slices]
    mean_steps = np.divide(steps, np.sqrt(left.shape[1]))
    relative_means = np.array([factors.mean for factors in batch]) / np.float64(peak)
    mean_exponents, means = _quantize_vectors(relative_means, mean_steps)
    return [
        QuantizedFactors(np.concatenate([exponents[rows], mean_exponent]), left[rows], right[rows], mean)
        for rows, mean_exponent, mean in zip(component_slices, mean_exponents[:, None], means[:, None], strict=True)
    ]


def convert_standardized_factors(factors: Factors, peak: float) -> tuple[Factors, np.ndarray]:
    """Return standardized factors as those of ``matrix / column_scales``, whose columns have the deviation `peak`.

    The second result is `column_scales`. Quantizing these factors adds the same relative error to every column.
    """
    assert factors.scale is not None and factors.mean is not None
    relative_scales = factors.scale / np.float64(peak)
    column_scales = relative_scales.clip(_MIN_COLUMN_SCALE, 1 / _MIN_COLUMN_SCALE).astype(np.float32)
    converted_factors = replace(
        factors,
        codes=factors.codes * np.float64(peak),
        right=factors.right * (relative_scales / column_scales),
        mean=factors.mean / column_scales.astype(np.float64),
        rmse=factors.rmse * peak,
        scale=None,
    )
    return converted_factors, column_scales


def quantize_projection(basis: QuantizedFactors, factors: Factors, peak: float, step: float) -> QuantizedFactors:
    """Quantize the left factor of a projection on `basis`, and reuse the integers of the basis."""

    def quantize_basis_vectors(vectors: np.ndarray, basis_integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the exponent and the integers of a mean or of prototypes, reusing `basis_integers` if they match."""
        relative_vectors = vectors / np.float64(peak)
        if np.allclose(relative_vectors / basis.gains[-1], basis_integers, rtol=0, atol=_INTEGER_MATCH_TOLERANCE):
            return basis.exponents[-1:], basis_integers
        # With a different peak, no representable gain reproduces the vectors from the same integers.
        rows_per_vector = len(factors.codes) / len(vectors)
        vector_step = step / np.sqrt(rows_per_vector)
        return _quantize_vectors(relative_vectors, vector_step)

    if basis.has_label_factor:
        exponents, prototypes = quantize_basis_vectors(factors.right, basis.right)
        return _create_label_factors(exponents, factors.codes, prototypes)
    right = basis.right[: factors.rank]
    right_norms = _compute_row_norms(right).clip(1)
    exponents = convert_gains_to_exponents(step / right_norms)
    row_scales = 1 / (right_norms * convert_exponents_to_gains(exponents))
    left = _round_scaled_rows(factors.codes.T, row_scales, peak)
    if basis.mean is None or factors.mean is None:
        return QuantizedFactors(exponents, left, right)
    mean_exponent, mean = quantize_basis_vectors(factors.mean[None], basis.mean)
    return QuantizedFactors(np.append(exponents, mean_exponent), left, right, mean)


def _create_label_factors(exponents: np.ndarray, labels: np.ndarray, prototypes: np.ndarray) -> QuantizedFactors:
    return QuantizedFactors(exponents, cast_to_min_int_dtype(labels[None]), prototypes, has_label_factor=True)


def _concatenate_rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)  # A single factor can be too large to copy.


def _quantize_components(
    left_vectors: np.ndarray, right_vectors: np.ndarray, peak: float, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the exponents, the left integers and the right integers of components, which are the rows of the inputs.

    Both vectors of a component are scaled to the same norm, so their rounding errors contribute equally.
    """
    left_norms = _compute_row_norms(left_vectors, peak)
    right_norms = _compute_row_norms(right_vectors)
    weights = left_norms * right_norms
    is_significant = weights > _MIN_WEIGHT_PER_STEP * steps
    # Replacing the insignificant values with 1 prevents a division by zero.
    weights = np.where(is_significant, weights, 1)
    left_norms = np.where(is_significant, left_norms, 1)
    right_norms = np.where(is_significant, right_norms, 1)
    exponents = convert_gains_to_exponents(steps**2 / weights)
    gains = convert_exponents_to_gains(exponents)
    integer_norms = np.where(is_significant, np.sqrt(weights / gains), 0)
    left = _round_scaled_rows(left_vectors, integer_norms / left_norms, peak)
    right = _round_scaled_rows(right_vectors, integer_norms / right_norms)
    return exponents, left, right


def _quantize_vectors(vectors: np.ndarray, steps: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Round `vectors` with gains of at most `steps`, one per row or one in total. Return exponents and integers."""
    exponents = convert_gains_to_exponents(np.atleast_1d(steps))
    return exponents, _round_scaled_rows(vectors, convert_exponents_to_gains(-exponents))


def _zero_smallest_entries(integers: np.ndarray, vectors: np.ndarray, retained_fractions: np.ndarray) -> None:
    """Set the entries of `integers` to 0 where the unquantized `vectors` have the smallest magnitudes."""
    vector_length = integers.shape[1]
    for component_index in np.flatnonzero(retained_fractions < 1):
        zero_count = int((1 - retained_fractions[component_index]) * vector_length)
        partitioned_indices = np.argpartition(np.abs(vectors[component_index]), min(zero_count, vector_length - 1))
        integers[component_index, partitioned_indices[:zero_count]] = 0


def _iterate_column_blocks(vectors: np.ndarray, divisor: float) -> Iterator[np.ndarray]:
    """Yield ``vectors / divisor`` as float64 in blocks of columns, which limits the size of temporary arrays."""
    for column_slice in split_into_blocks(vectors.shape[1], len(vectors)):
        yield vectors[:, column_slice] / np.float64(divisor)


def _compute_row_norms(vectors: np.ndarray, divisor: float = 1.0) -> np.ndarray:
    """Compute the Euclidean norm of each row of ``vectors / divisor``."""
    squared_norms = sum(np.einsum("ij,ij->i", block, block) for block in _iterate_column_blocks(vectors, divisor))
    return np.sqrt(squared_norms)


def _round_scaled_rows(vectors: np.ndarray, row_scales: np.ndarray, divisor: float = 1.0) -> np.ndarray:
    """Round ``vectors / divisor * row_scales[:, None]`` to the smallest integer dtype that represents the result."""
    integers = np.empty(vectors.shape, np.int8)
    for column_slice in split_into_blocks(vectors.shape[1], len(vectors)):
        block = vectors[:, column_slice] / np.float64(divisor)
        block *= row_scales[:, None]
        np.rint(block, out=block)
        block_integers = cast_to_min_int_dtype(block.clip(-_MAX_INTEGER_MAGNITUDE, _MAX_INTEGER_MAGNITUDE, out=block))
        integers = integers.astype(np.promote_types(integers.dtype, block_integers.dtype), copy=False)
        integers[:, column_slice] = block_integers
    return integers
