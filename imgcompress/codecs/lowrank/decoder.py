"""The decoder of the low-rank codec. It imports no solver, which reduces the start-up time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.base import PayloadInfo
from imgcompress.codecs.lowrank.batching import split_into_batches
from imgcompress.codecs.lowrank.bitstream import (
    CompressedStack,
    PayloadHeader,
    QuantizedStack,
    parse_coefficients,
    parse_payload,
)
from imgcompress.codecs.lowrank.layout import Layout, split_into_planes
from imgcompress.codecs.lowrank.quantized_factors import QuantizedFactors, Region, get_shift
from imgcompress.image.stack import StackSpec
from imgcompress.utils.parallel import map_parallel


class StoredFactors(NamedTuple):
    """A parsed LOWR chunk. Each array is decompressed on first use."""

    header: PayloadHeader
    stacks: list[CompressedStack]  # In per-plane mode, one entry per plane.

    @classmethod
    def from_payload(cls, payload: memoryview, specs: Sequence[StackSpec]) -> "StoredFactors":
        """Parse the structure of `payload`. Raise DamagedFileError if it violates the format."""
        return cls(*parse_payload(payload, specs))

    def attach_coefficients(self, payload: memoryview, spec: StackSpec) -> "StoredFactors":
        """Return the factors of a slab with `spec`, from this shared basis and the slab's COEF chunk."""
        return self._replace(stacks=[parse_coefficients(payload, spec, self.header, self.stacks)])

    def reconstruct_stacks(self, rank: int | None) -> list[np.ndarray]:
        """Return the samples of each stack, from at most `rank` components per matrix."""
        return reconstruct_stacks(self.header, [stack.decode_matrices(rank) for stack in self.stacks])

    def reconstruct_frames(self, rank: int | None, frame_indices: np.ndarray) -> np.ndarray:
        """Return some frames of an image with one stack, at the cost of only their rows."""
        spec = self.header.plane_ranges[0].spec if self.header.plane_ranges else self.stacks[0].spec
        selected_spec = spec.replace_frame_count(len(frame_indices))

        def list_items(item_count: int) -> np.ndarray:
            """Return the indices of the selected items, if the frames divide `item_count` items equally."""
            frame_item_count = item_count // spec.frame_count
            return (frame_indices[:, None] * frame_item_count + np.arange(frame_item_count)).ravel()

        if self.header.plane_ranges:
            plane_ranges = [self.header.plane_ranges[0]._replace(spec=selected_spec)]
            planes = [self.stacks[index] for index in list_items(len(self.stacks))]
            return StoredFactors(self.header._replace(plane_ranges=plane_ranges), planes).reconstruct_stacks(rank)[0]
        (stack,) = self.stacks
        if self.header.layout.name == "planes":
            matrices = [stack.matrices[index].decode_factors(rank) for index in list_items(len(stack.matrices))]
        else:
            factors = stack.matrices[0].decode_factors(rank)
            matrices = [factors.select_rows(list_items(factors.left.shape[1]))]
        return reconstruct_stack(QuantizedStack(selected_spec, stack.is_shifted, matrices), self.header.layout)

    def get_payload_info(self) -> PayloadInfo:
        """Return the method, the layout, the rank of each matrix and the decoding cost."""
        header = self.header
        ranks = []
        multiplication_count = 0
        extra_basis_value_count = 0
        for stack in self.stacks:
            _, row_count, column_count = header.layout.get_matrix_shape(stack.spec.shape)
            stack_ranks = [matrix.rank for matrix in stack.matrices]
            ranks += stack_ranks
            if not header.has_label_factor:
                multiplication_count += row_count * column_count * sum(stack_ranks)
            extra_basis_value_count += column_count * sum(max(rank - row_count, 0) for rank in stack_ranks)
        details = {"patch": str(header.layout.patch_size)} if header.layout.name == "patches" else {}
        return PayloadInfo(
            method=header.method_name,
            layout=header.layout.name,
            ranks=ranks,
            is_truncatable=header.is_truncatable,
            details=details,
            multiplication_count=multiplication_count,
            extra_basis_value_count=extra_basis_value_count,
        )


def decode_payload(payload: memoryview, specs: Sequence[StackSpec], rank: int | None) -> list[np.ndarray]:
    """Decode a LOWR chunk; see `Decoder`."""
    return StoredFactors.from_payload(payload, specs).reconstruct_stacks(rank)


def get_payload_info(payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
    """Parse a LOWR chunk without decompressing its factors; see `Decoder`."""
    return StoredFactors.from_payload(payload, specs).get_payload_info()


def reconstruct_stacks(header: PayloadHeader, stacks: Sequence[QuantizedStack]) -> list[np.ndarray]:
    """Compute the samples of each stack of the image. In per-plane mode, `stacks` has one entry per plane."""
    if not header.plane_ranges:
        return [reconstruct_stack(stack, header.layout) for stack in stacks]

    def reconstruct_plane(task: tuple[np.ndarray, QuantizedStack]) -> None:
        plane, stack = task
        np.copyto(plane, reconstruct_stack(stack, header.layout))

    arrays = [np.empty(ranges.spec.shape, ranges.spec.dtype) for ranges in header.plane_ranges]
    planes = [plane for array in arrays for plane in split_into_planes(array)]
    map_parallel(reconstruct_plane, zip(planes, stacks, strict=True), planes[0].size)
    return arrays


def reconstruct_stack(stack: QuantizedStack, layout: Layout) -> np.ndarray:
    """Compute an array of shape `stack.spec.shape`, with the tiles of all matrices in parallel."""
    spec = stack.spec
    shift = get_shift(spec, stack.is_shifted)
    buffer, output_matrices = layout.allocate_matrices(spec.shape, spec.dtype)

    def write_tile(task: tuple[QuantizedFactors, list[int], Region]) -> None:
        factors, matrix_indices, tile = task
        for region, samples in factors.reconstruct_tile(tile, spec, shift):
            for index, matrix_samples in zip(matrix_indices, samples.reshape(-1, *samples.shape[-2:]), strict=True):
                output_matrices[index][region] = matrix_samples

    matrix_size = output_matrices[0].size
    tasks = []
    for matrix_indices in _group_by_rank(stack.matrices, matrix_size):
        factors = QuantizedFactors.from_batch([stack.matrices[index] for index in matrix_indices])
        tasks += [(factors, matrix_indices, tile) for tile in factors.split_into_tiles()]
    map_parallel(write_tile, tasks, matrix_size)
    return layout.merge_matrices(buffer, spec.shape)


def _group_by_rank(matrices: Sequence[QuantizedFactors], matrix_size: int) -> list[list[int]]:
    """Return the indices of the matrices that are reconstructed together."""
    if matrices[0].has_label_factor:
        return [[index] for index in range(len(matrices))]
    indices_by_rank = defaultdict(list)
    for index, factors in enumerate(matrices):
        indices_by_rank[factors.rank].append(index)
    # The rank can exceed the row count, so the right factor can be larger than its matrix.
    return [
        indices[batch_slice]
        for indices in indices_by_rank.values()
        for batch_slice in split_into_batches(len(indices), max(matrix_size, matrices[indices[0]].right.size))
    ]
