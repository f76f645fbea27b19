"""Encoding at a rank or variance target, where the quantization error must be negligible.

Noise levels are RMS errors relative to the peak.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from imgcompress.backends.block_matrix import convert_to_slices
from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.codecs.lowrank.matrices import EncodedMatrix, LowRankCandidate, MatrixSet
from imgcompress.codecs.lowrank.matrix_batch import MatrixBatch, compute_batch_factors
from imgcompress.codecs.lowrank.quantization import (
    FLOAT_TOLERANCE,
    compute_lossless_noise,
    compute_step_for_noise,
    convert_standardized_factors,
    count_quantized_values,
    quantize_batch,
    quantize_factors,
)
from imgcompress.codecs.lowrank.quantized_factors import QuantizedFactors
from imgcompress.codecs.lowrank.valid_samples import MatrixBlock
from imgcompress.image.stack import StackSpec
from imgcompress.options.target import Rank, Target

_MAX_NOISE = 1e-3
_TRUNCATION_TO_NOISE_RATIO = 12  # Quantization then reduces the PSNR by 0.03 dB.
# If the truncation error is below half an integer level, rounding to samples amplifies the PSNR reduction.
_SUBLEVEL_TRUNCATION_TO_NOISE_RATIO = 24
_HALF_LEVEL_TO_LOSSLESS_NOISE_RATIO = 10
_MAX_HALVING_COUNT = 8

Quantizer = Callable[[Factors, float, float], QuantizedFactors]  # The arguments are the factors, the peak and the step.


def encode_at_ranks(matrix_set: MatrixSet, targets: Sequence[Target]) -> Iterator[LowRankCandidate]:
    """Factorize and quantize the matrices for all `targets`, and return an iterator of one candidate per target.

    The candidates are created on demand, so only one reconstruction has to be in memory at a time.
    """
    ranks = [target.to_rank() for target in targets]
    encodings_by_batch = matrix_set.map_batches(partial(_encode_batch, ranks=ranks), matrix_set.batches)
    encodings_by_rank = zip(*encodings_by_batch, strict=True)
    return (
        LowRankCandidate(matrix_set, list(chain.from_iterable(encoded_batches)), rank)
        for encoded_batches, rank in zip(encodings_by_rank, ranks, strict=True)
    )


def encode_matrix(matrix: ImageMatrix, ranks: Sequence[Rank]) -> list[EncodedMatrix]:
    """Factorize and quantize one matrix at each of `ranks`."""
    return [encode_factors(matrix, factors) for factors in matrix.compute_factors(ranks)]


def encode_factors(matrix: ImageMatrix, factors: Factors, quantize: Quantizer = quantize_factors) -> EncodedMatrix:
    """Quantize `factors` with noise that is negligible compared with their truncation error.

    If the factors are almost exact, use the coarsest of several steps that reproduces the samples of `matrix`.
    """
    peak = matrix.spec.peak
    lossless_noise = compute_lossless_noise(matrix.spec)
    scaled_factors = factors
    column_scales = None
    if factors.scale is not None:
        scaled_factors, column_scales = convert_standardized_factors(factors, peak)
    truncation_rmse = scaled_factors.rmse / peak
    negligible_noise = _compute_negligible_noise(truncation_rmse, lossless_noise)

    def quantize_at_noise(noise: float) -> QuantizedFactors:
        step = compute_step_for_noise(noise, matrix.size, count_quantized_values(factors))
        return quantize(scaled_factors, peak, step)._replace(column_scales=column_scales)

    if _is_almost_exact(truncation_rmse, lossless_noise):
        for halving_count in range(_MAX_HALVING_COUNT):
            trial_noise = lossless_noise / 2**halving_count
            if trial_noise <= negligible_noise:
                break
            quantized_factors = quantize_at_noise(trial_noise)
            if _reproduces_samples(quantized_factors, matrix):
                return EncodedMatrix.from_factors(matrix, factors, quantized_factors)
    quantized_factors = quantize_at_noise(negligible_noise)
    return EncodedMatrix.from_factors(matrix, factors, quantized_factors)


def _encode_batch(batch: MatrixBatch, ranks: Sequence[Rank]) -> list[list[EncodedMatrix]]:
    """Return, for each of `ranks`, the encodings of all matrices."""
    return [_encode_batch_factors(batch, factorizations) for factorizations in compute_batch_factors(batch, ranks)]


def _encode_batch_factors(batch: MatrixBatch, factorizations: Sequence[Factors]) -> list[EncodedMatrix]:
    """Apply `encode_factors` to each matrix. Those that need no search for a step are quantized together."""
    if len(batch) == 1:
        return [encode_factors(batch[0], factorizations[0])]
    peak = batch[0].spec.peak
    lossless_noise = compute_lossless_noise(batch[0].spec)
    steps = []
    for factors in factorizations:
        noise = _compute_negligible_noise(factors.rmse / peak, lossless_noise)
        steps.append(compute_step_for_noise(noise, batch[0].size, count_quantized_values(factors)))
    quantized_batch = quantize_batch(factorizations, peak, steps)
    return [
        encode_factors(matrix, factors)
        if _is_almost_exact(factors.rmse / peak, lossless_noise)
        else EncodedMatrix.from_factors(matrix, factors, quantized_factors)
        for matrix, factors, quantized_factors in zip(batch, factorizations, quantized_batch, strict=True)
    ]


def _is_almost_exact(truncation_rmse: float, lossless_noise: float) -> bool:
    return truncation_rmse < 2 * lossless_noise


def _compute_negligible_noise(truncation_rmse: float, lossless_noise: float) -> float:
    """Return the quantization noise that has no significant effect on the PSNR at `truncation_rmse`."""
    exceeds_half_level = truncation_rmse > _HALF_LEVEL_TO_LOSSLESS_NOISE_RATIO * lossless_noise
    ratio = _TRUNCATION_TO_NOISE_RATIO if exceeds_half_level else _SUBLEVEL_TRUNCATION_TO_NOISE_RATIO
    return max(min(_MAX_NOISE, truncation_rmse / ratio), lossless_noise / 2**_MAX_HALVING_COUNT)


def _reproduces_samples(factors: QuantizedFactors, matrix: ImageMatrix) -> bool:
    """Return whether `factors` decode to `matrix`: exactly for integers, and within FLOAT_TOLERANCE for floats."""
    block_factors = list(map(factors.select_rows, convert_to_slices(matrix.row_counts)))
    return all(matrix.blocks.iterate(partial(_reproduces_block, matrix.spec, matrix.shift), block_factors))


def _reproduces_block(spec: StackSpec, shift: float, block: MatrixBlock, factors: QuantizedFactors) -> bool:
    for tile in factors.split_into_tiles():
        for region, samples in factors.reconstruct_tile(tile, spec, shift):
            if spec.dtype.kind == "f":
                errors = np.subtract(samples, block.values[region], dtype=np.float64)
                is_reproduced = np.abs(errors) <= FLOAT_TOLERANCE * spec.peak
            else:
                is_reproduced = samples == block.values[region]
            if block.excluded_mask is not None:
                is_reproduced |= block.excluded_mask[region]
            if not is_reproduced.all():
                return False
    return True
