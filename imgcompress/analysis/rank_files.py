"""The size and the error of the .lrk files of one image at several ranks."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from imgcompress.image.data import ImageData
from imgcompress.metrics.distortion import compute_errors
from imgcompress.options.target import Target, TargetKind
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.encode import encode_lowrank
from imgcompress.pipeline.slab_metrics import reconstruct_slab


class RankFiles(NamedTuple):
    """Measurements by rank, in the order of encoding."""

    sizes_by_rank: dict[int, int]  # In bytes.
    mse_by_rank: dict[int, float]  # Of the decoded samples, relative to the squared peak.


def encode_rank_files(
    image: ImageData, options: EncodeOptions, ranks: Sequence[int], decoded_ranks: Container[int]
) -> RankFiles:
    """Encode `image` at each of `ranks`, and measure the error of those that are also in `decoded_ranks`."""
    rank_options = options.replace_targets(*(Target(TargetKind.RANK, rank) for rank in ranks))
    rank_files = RankFiles({}, {})
    for rank, encoded_file in zip(ranks, encode_lowrank(image, rank_options), strict=True):
        rank_files.sizes_by_rank[rank] = len(encoded_file.data)
        if rank in decoded_ranks:
            (slab,) = encoded_file.slabs
            decoded_arrays = [stack.data for stack in reconstruct_slab(slab)]
            rank_files.mse_by_rank[rank] = compute_errors(image.preprocessed_stacks, decoded_arrays).mse
    return rank_files
