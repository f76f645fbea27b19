"""Projection of an image on the basis of an existing .lrk file (`--using`)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from imgcompress.backends.block_matrix import convert_to_slices
from imgcompress.backends.factors import Factors
from imgcompress.codecs.lowrank.decoder import StoredFactors
from imgcompress.codecs.lowrank.fixed_rank import encode_factors
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.codecs.lowrank.layout import CellShape, Layout
from imgcompress.codecs.lowrank.matrices import EncodedMatrix, LowRankCandidate, MatrixSet
from imgcompress.codecs.lowrank.quantization import quantize_projection
from imgcompress.codecs.lowrank.quantized_factors import QuantizedFactors, get_shift
from imgcompress.exceptions import InputError
from imgcompress.image.stack import StackSpec
from imgcompress.options.target import Target


class MatrixBasis(NamedTuple):
    """The basis of one matrix."""

    quantized_factors: QuantizedFactors  # The left factor is empty.
    center: np.ndarray  # The mean of the shifted rows to which the basis was fitted, of shape (column_count,).
    spec: StackSpec
    shift: float

    @classmethod
    def from_factors(cls, factors: QuantizedFactors, spec: StackSpec, shift: float) -> "MatrixBasis":
        """Create a basis from stored factors, and reduce their left factor to the mean row."""
        gains = factors.gains * spec.peak
        if factors.mean is not None:
            center = factors.mean[0] * gains[-1]
            if factors.column_scales is not None:
                center *= factors.column_scales
        elif factors.has_label_factor:
            label_frequencies = np.bincount(factors.left[0], minlength=factors.rank) / factors.left.size
            center = (label_frequencies * gains) @ factors.right
        else:
            center = (factors.left.mean(axis=1) * gains) @ factors.right
        empty_left = factors.left[:, :0].copy()  # A view would keep the complete left factor in memory.
        return cls(factors._replace(left=empty_left), center, spec, shift)

    def encode_projection(self, matrix: ImageMatrix, rank: int, loss: str | None) -> EncodedMatrix:
        """Compute and quantize the factors of `matrix` on the first `rank` components.

        The variance is relative to the center of the basis, because a single row has no variance.
        """
        shift_difference = self.shift - matrix.shift
        center = self.center + shift_difference
        right = self.quantized_factors.right[:rank].astype(np.float64)
        if self.quantized_factors.has_label_factor:
            right = right * self.quantized_factors.gains * self.spec.peak + shift_difference
            empty_codes = np.zeros(0)
        else:
            right /= np.linalg.norm(right, axis=1, keepdims=True).clip(1)
            empty_codes = np.zeros((0, len(right)))
        mean = None if self.quantized_factors.mean is None else center
        column_scales = self.quantized_factors.column_scales
        scale = None if column_scales is None else column_scales * np.float64(self.spec.peak)
        basis_factors = Factors(empty_codes, right, rmse=0, centered_rms=0, mean=mean, loss=loss, scale=scale)
        codes = np.concatenate(list(matrix.get_shifted_blocks().iterate(basis_factors.codes_for)))
        factors = matrix.measure_factors(replace(basis_factors, codes=codes), center)
        return encode_factors(matrix, factors, partial(quantize_projection, self.quantized_factors))


@dataclass(frozen=True, eq=False)
class Basis:
    """The bases of all matrices of a .lrk file. It implements the `BasisInfo` protocol."""

    layout: Layout
    is_per_plane: bool
    matrix_bases: list[MatrixBasis]
    loss: str | None  # None unless the method is nmf.
    digest: str  # The hexadecimal digest of the file.

    @property
    def layout_name(self) -> str:
        """The name of the layout."""
        return self.layout.name

    @property
    def patch_size(self) -> int:
        """The side length of a patch in pixels."""
        return self.layout.patch_size

    @property
    def rank(self) -> int:
        """The highest rank of any matrix."""
        return max(matrix_basis.quantized_factors.rank for matrix_basis in self.matrix_bases)

    def assign_to_matrices(self, matrices: Sequence[ImageMatrix]) -> list[MatrixBasis]:
        """Return the basis for each of `matrices`. The bases of one frame are repeated for several frames."""
        repeat_count, remainder = divmod(len(matrices), len(self.matrix_bases))
        if remainder:
            raise InputError(
                f"the basis is for {len(self.matrix_bases)} planes or pages, but the image has {len(matrices)}; "
                f"expected a multiple of {len(self.matrix_bases)}"
            )
        matrix_bases = self.matrix_bases * repeat_count
        for matrix, matrix_basis in zip(matrices, matrix_bases, strict=True):
            cell_shape = self.layout.get_cell_shape(matrix.spec.shape)
            expected_cell_shape = self.layout.get_cell_shape(matrix_basis.spec.shape)
            if cell_shape != expected_cell_shape:
                raise InputError(
                    f"the basis is for rows of {_format_cell_shape(expected_cell_shape)} samples "
                    f"(width×height×channels), not {_format_cell_shape(cell_shape)}"
                )
        return matrix_bases


def create_basis(factors: StoredFactors, centers: np.ndarray | None, loss: str | None, digest: str) -> Basis:
    """Decompress the factors of a .lrk file as a basis.

    Parameters
    ----------
    factors : StoredFactors
        The caller must first check their `get_payload_info` against the decoding limits.
    centers : ndarray or None
        The concatenated centers of all matrices, if the left factors do not determine them.
    loss : str or None
        The loss that a projection on an NMF basis minimizes; None for the other methods.
    digest : str
        The hexadecimal digest of the basis file.

    Returns
    -------
    Basis
        The value for `FactorizationOptions.basis`.

    Raises
    ------
    DamagedFileError
        If the payload violates the format.
    """
    matrix_bases = [
        MatrixBasis.from_factors(matrix, stack.spec, get_shift(stack.spec, stack.is_shifted))
        for stack in factors.stacks
        for matrix in stack.decode_matrices().matrices
    ]
    if centers is not None:
        center_slices = convert_to_slices(len(matrix_basis.center) for matrix_basis in matrix_bases)
        matrix_bases = [
            matrix_basis._replace(center=centers[center_slice])
            for matrix_basis, center_slice in zip(matrix_bases, center_slices, strict=True)
        ]
    return Basis(factors.header.layout, bool(factors.header.plane_ranges), matrix_bases, loss, digest)


def encode_projections(matrix_set: MatrixSet, basis: Basis, targets: Sequence[Target]) -> Iterator[LowRankCandidate]:
    """Yield one candidate per rank in `targets`, which projects the matrices on the leading components of `basis`."""
    matrix_bases = basis.assign_to_matrices(matrix_set.matrices)

    def project_matrix(rank: int, matrix_index: int) -> EncodedMatrix:
        return matrix_bases[matrix_index].encode_projection(matrix_set.matrices[matrix_index], rank, basis.loss)

    for target in targets:
        rank = int(target.value)
        encoded_matrices = matrix_set.map_parallel(partial(project_matrix, rank), range(len(matrix_bases)))
        # The matrices of a basis can have different ranks, so only a rank above all of them causes a note.
        requested_rank = rank if rank > basis.rank else None
        yield LowRankCandidate(matrix_set, encoded_matrices, requested_rank)
        del encoded_matrices  # Otherwise these factors would stay in memory during the next projection.


def _format_cell_shape(cell_shape: CellShape) -> str:
    return f"{cell_shape.width}×{cell_shape.height}×{cell_shape.channel_count}"
