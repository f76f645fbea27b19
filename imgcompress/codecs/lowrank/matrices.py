"""The matrices of an image, and the candidate that consists of their quantized factors."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.codecs.base import Candidate, EncoderStats
from imgcompress.codecs.lowrank.bitstream import PayloadHeader, QuantizedStack, serialize_payload
from imgcompress.codecs.lowrank.decoder import reconstruct_stacks
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix, requires_shift
from imgcompress.codecs.lowrank.layout import Layout, PlaneRanges, split_into_planes
from imgcompress.codecs.lowrank.matrix_batch import group_into_batches
from imgcompress.codecs.lowrank.quantized_factors import QuantizedFactors
from imgcompress.codecs.lowrank.stats import MatrixStats, combine_stats
from imgcompress.codecs.lowrank.valid_samples import MatrixBlock
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.options.target import Rank
from imgcompress.options.types import FactorizationOptions
from imgcompress.utils.parallel import ItemT, ResultT, map_parallel


class EncodedMatrix(NamedTuple):
    """The quantized factors of one complete matrix, with statistics of the factors before quantization."""

    quantized_factors: QuantizedFactors
    stats: MatrixStats

    @classmethod
    def from_factors(
        cls, matrix: ImageMatrix, factors: Factors, quantized_factors: QuantizedFactors
    ) -> "EncodedMatrix":
        """Combine the factors of the valid rows and columns of `matrix` before and after quantization."""
        if matrix.support is not None:
            quantized_factors = matrix.support.expand_quantized_factors(quantized_factors)
        return cls(quantized_factors, MatrixStats.from_factors(matrix, factors))


class MatrixSet:
    """All matrices of an image in one layout.

    Parameters
    ----------
    stacks : sequence of PreprocessedStack
        The stacks of the image.
    options : FactorizationOptions
        The method, the layout and the options of the back end.
    per_plane : bool, default False
        Treat each plane as a separate stack with a separate value range.

    Attributes
    ----------
    stacks : list of PreprocessedStack
        The stacks of the image, or its planes in per-plane mode.
    matrices_by_stack : list of list of ImageMatrix
        The matrices of each element of `stacks`.
    matrices : list of ImageMatrix
        All matrices, in the order of the payload.
    batches : list of MatrixBatch
        `matrices` in the groups that are factorized and quantized together.
    image_peaks : list of float
        For each matrix, the peak of its stack in the image, also in per-plane mode.
    plane_ranges : list of PlaneRanges
        One entry per stack of the image in per-plane mode; otherwise empty.
    sample_count : int
        The number of entries that are factorized, including padding.
    """

    def __init__(
        self, stacks: Sequence[PreprocessedStack], options: FactorizationOptions, *, per_plane: bool = False
    ) -> None:
        self.options = options
        self.layout = Layout(options.layout, options.patch_size)
        self.plane_ranges = [PlaneRanges(stack.spec, stack.plane_extrema) for stack in stacks] if per_plane else []
        self.stacks: list[PreprocessedStack] = []
        self.matrices_by_stack: list[list[ImageMatrix]] = []
        self.image_peaks: list[float] = []
        for image_stack in stacks:
            encoded_stacks = _split_into_plane_stacks(image_stack) if per_plane else [image_stack]
            for stack in encoded_stacks:
                self._add_stack(stack, image_stack.spec.peak)
        self.matrices = [matrix for matrices in self.matrices_by_stack for matrix in matrices]
        self.batches = [batch for matrices in self.matrices_by_stack for batch in group_into_batches(matrices)]
        self.sample_count = sum(matrix.size for matrix in self.matrices)

    def map_parallel(self, function: Callable[[ItemT], ResultT], arguments: Iterable[ItemT]) -> list[ResultT]:
        """Apply `function` to one argument per matrix or per stack, on threads unless the matrices are small."""
        return map_parallel(function, arguments, self.sample_count // len(self.matrices))

    def map_batches(self, function: Callable[[ItemT], ResultT], arguments: Iterable[ItemT]) -> list[ResultT]:
        """Apply `function` to one argument per batch, on threads unless the batches are small."""
        return map_parallel(function, arguments, self.sample_count // len(self.batches))

    def _add_stack(self, stack: PreprocessedStack, image_peak: float) -> None:
        min_value = stack.values.min() if stack.spec.low < 0 else stack.spec.low
        is_shifted = requires_shift(stack.spec, self.options.method, min_value)
        matrices = [
            ImageMatrix.from_block(block, stack.spec, self.options, is_shifted=is_shifted)
            for block in split_into_matrix_blocks(self.layout, stack)
        ]
        self.stacks.append(stack)
        self.matrices_by_stack.append(matrices)
        self.image_peaks += [image_peak] * len(matrices)


class LowRankCandidate(Candidate):
    """An encoding that consists of the quantized factors of every matrix of an image.

    Parameters
    ----------
    matrix_set : MatrixSet
        The matrices that were factorized.
    encoded_matrices : sequence of EncodedMatrix
        One entry per element of ``matrix_set.matrices``.
    requested_rank : int, float or str, optional
        If it is an integer above the rank of a matrix, `stats` contains a note.
    """

    def __init__(
        self, matrix_set: MatrixSet, encoded_matrices: Sequence[EncodedMatrix], requested_rank: Rank | None = None
    ) -> None:
        self.encoded_matrices = encoded_matrices
        self._matrix_set = matrix_set
        self._requested_rank = requested_rank
        first_factors = encoded_matrices[0].quantized_factors
        self._header = PayloadHeader.from_factors(matrix_set.options, first_factors, matrix_set.plane_ranges)
        remaining_factors = (matrix.quantized_factors for matrix in encoded_matrices)
        self._stacks = []
        for matrices in matrix_set.matrices_by_stack:
            stack_factors = list(islice(remaining_factors, len(matrices)))
            self._stacks.append(QuantizedStack(matrices[0].spec, matrices[0].is_shifted, stack_factors))

    def _encode_payload(self) -> bytes:
        return serialize_payload(self._header, self._stacks)

    def _compute_reconstruction(self) -> list[np.ndarray]:
        return reconstruct_stacks(self._header, self._stacks)

    def _compute_stats(self) -> EncoderStats:
        matrix_stats = [matrix.stats for matrix in self.encoded_matrices]
        return combine_stats(matrix_stats, self._matrix_set.image_peaks, self._matrix_set.options, self._requested_rank)


def split_into_matrix_blocks(layout: Layout, stack: PreprocessedStack) -> list[MatrixBlock]:
    """Return the samples and the mask of each matrix of `stack`."""
    matrices = layout.split_into_matrices(stack.values)
    masks = [None] * len(matrices) if stack.excluded_mask is None else layout.split_into_matrices(stack.excluded_mask)
    return list(map(MatrixBlock, matrices, masks))


def _split_into_plane_stacks(stack: PreprocessedStack) -> list[PreprocessedStack]:
    """Return each plane of `stack` as a contiguous stack whose spec has the value range of that plane."""
    specs = PlaneRanges(stack.spec, stack.plane_extrema).create_plane_specs()
    planes = split_into_planes(stack.values)
    masks = [None] * len(planes) if stack.excluded_mask is None else split_into_planes(stack.excluded_mask)
    return [
        PreprocessedStack(np.ascontiguousarray(plane), spec, excluded_mask=mask)
        for plane, spec, mask in zip(planes, specs, masks, strict=True)
    ]
