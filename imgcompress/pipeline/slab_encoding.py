"""The encoder of svd, pca and nmf for a `SlabSet`. Each result is written and measured in one pass over the slabs.

In the layout "planes", every slab has separate factors. In the others, the slabs share one basis.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from imgcompress.backends.block_matrix import convert_to_slices
from imgcompress.codecs.base import Candidate, DeferredCandidate
from imgcompress.codecs.lowrank.bitstream import (
    PayloadHeader,
    QuantizedStack,
    serialize_coefficients,
    serialize_payload,
)
from imgcompress.codecs.lowrank.decoder import reconstruct_stack
from imgcompress.codecs.lowrank.encoder import create_candidates
from imgcompress.codecs.lowrank.fixed_rank import encode_matrix
from imgcompress.codecs.lowrank.image_matrix import ImageMatrix
from imgcompress.codecs.lowrank.layout import Layout
from imgcompress.codecs.lowrank.matrices import EncodedMatrix, LowRankCandidate
from imgcompress.codecs.lowrank.projection import Basis
from imgcompress.codecs.lowrank.stats import MatrixStats, combine_stats
from imgcompress.codecs.registry import COEFFICIENT_CODEC, LOWRANK_CODEC, CodecSpec
from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData
from imgcompress.lrk.container import SlabWriter
from imgcompress.lrk.header import HEADER_TAG, serialize_header
from imgcompress.lrk.reader import BASIS_TAG
from imgcompress.lrk.slab import serialize_side_chunks
from imgcompress.options.target import RANK_KINDS, Target
from imgcompress.options.types import EncodeOptions, FactorizationOptions
from imgcompress.pipeline.decode import open_lrk
from imgcompress.pipeline.encode import serialize_checked_metadata
from imgcompress.pipeline.measure import merge_slab_metrics
from imgcompress.pipeline.preservation import Preservation
from imgcompress.pipeline.provenance import serialize_provenance_chunk
from imgcompress.pipeline.results import EncodingResult
from imgcompress.pipeline.selection import ChunkDict, CodecCandidate, create_encoded_slab
from imgcompress.pipeline.slab_matrices import count_slab_rows, create_shared_matrix
from imgcompress.pipeline.slab_sampling import (
    SampledMetrics,
    SamplingPlan,
    assemble_previews,
    combine_sampled_metrics,
    measure_sampled_slab,
    plan_sampling,
)
from imgcompress.pipeline.slab_set import SlabSet
from imgcompress.utils.progress import report_progress


class _SlabOutput(NamedTuple):
    chunks: ChunkDict
    metrics: SampledMetrics
    matrix_stats: Sequence[MatrixStats]


class _Encoding(NamedTuple):
    """The encoding for one target, before the pass over the slabs."""

    encode_slab: Callable[..., _SlabOutput]  # Takes the image, the sampling plan and one of each of `slab_arguments`.
    slab_arguments: Sequence[Sequence[Any]]
    trailer_chunks: ChunkDict
    matrix_stats: Sequence[MatrixStats]


def encode_slab_set(slabs: SlabSet, options: EncodeOptions) -> Iterator[tuple[ImageData, EncodingResult]]:
    """Yield a preview of the original and the result for each target. The `image` of the result is a preview too."""
    factorization = options.factorization
    assert factorization is not None
    metadata_chunks = serialize_checked_metadata(slabs.placeholder, options)
    with slabs.limit_threads():
        if factorization.layout == "planes":
            encodings = [
                _Encoding(partial(_encode_planes, factorization, target), (), {}, ()) for target in options.targets
            ]
        else:
            encodings = _fit_shared_bases(slabs, factorization, options.targets)
    for target in options.targets:
        with slabs.limit_threads():
            preview_and_result = _write_file(slabs, options, target, encodings.pop(0), metadata_chunks)
        yield preview_and_result


def _fit_shared_bases(slabs: SlabSet, options: FactorizationOptions, targets: Sequence[Target]) -> list[_Encoding]:
    matrix = create_shared_matrix(slabs, options)
    ranks = [target.to_rank() for target in targets]
    if options.basis is None:
        encoded_matrices = encode_matrix(matrix, ranks)
    else:
        basis = cast(Basis, options.basis)
        if basis.is_per_plane or len(basis.matrix_bases) > 1:
            raise InputError(f"the basis is for {len(basis.matrix_bases)} planes or pages; expected 1")
        (matrix_basis,) = basis.assign_to_matrices([matrix])
        encoded_matrices = [matrix_basis.encode_projection(matrix, int(rank), basis.loss) for rank in ranks]
    return [_plan_shared_encoding(slabs, matrix, encoded_matrix) for encoded_matrix in encoded_matrices]


def _plan_shared_encoding(slabs: SlabSet, matrix: ImageMatrix, encoded_matrix: EncodedMatrix) -> _Encoding:
    factors = encoded_matrix.quantized_factors
    header = PayloadHeader.from_factors(matrix.options, factors)
    basis_stack = QuantizedStack(slabs.spec, matrix.is_shifted, [factors]).reduce_to_mean_rows()
    left_blocks = [factors.left[:, row_slice] for row_slice in convert_to_slices(count_slab_rows(slabs, header.layout))]
    return _Encoding(
        partial(_encode_coefficients, basis_stack, header.layout),
        [left_blocks],
        {BASIS_TAG: serialize_payload(header, [basis_stack])},
        [encoded_matrix.stats],
    )


def _encode_coefficients(
    basis_stack: QuantizedStack, layout: Layout, image: ImageData, plan: SamplingPlan, left: np.ndarray
) -> _SlabOutput:
    factors = basis_stack.matrices[0]._replace(left=left)
    stack = basis_stack._replace(spec=image.specs[0], matrices=[factors])
    candidate = DeferredCandidate(
        0, partial(serialize_coefficients, factors), lambda _: [reconstruct_stack(stack, layout)]
    )
    return _measure_candidate(image, plan, COEFFICIENT_CODEC, candidate, ())


def _encode_planes(options: FactorizationOptions, target: Target, image: ImageData, plan: SamplingPlan) -> _SlabOutput:
    (candidate,) = create_candidates(image, [target], options)
    matrix_stats = [matrix.stats for matrix in cast(LowRankCandidate, candidate).encoded_matrices]
    return _measure_candidate(image, plan, LOWRANK_CODEC, candidate, matrix_stats)


def _measure_candidate(
    image: ImageData, plan: SamplingPlan, codec: CodecSpec, candidate: Candidate, matrix_stats: Sequence[MatrixStats]
) -> _SlabOutput:
    slab = create_encoded_slab(image, CodecCandidate(codec, candidate), serialize_side_chunks(image))
    return _SlabOutput(slab.chunks, measure_sampled_slab(slab, plan), matrix_stats)


def _write_file(
    slabs: SlabSet, options: EncodeOptions, target: Target, encoding: _Encoding, metadata_chunks: ChunkDict
) -> tuple[ImageData, EncodingResult]:
    assert options.factorization is not None
    report_progress("Writing", 0, len(slabs.slab_specs))
    file = io.BytesIO()
    writer = SlabWriter(file)
    matrix_stats = list(encoding.matrix_stats)
    sampled_metrics = []
    outputs = slabs.images.iterate(encoding.encode_slab, plan_sampling(slabs), *encoding.slab_arguments)
    for spec, output in zip(slabs.slab_specs, outputs, strict=True):
        writer.write_slab(spec.height if slabs.has_strips else spec.frame_count, output.chunks)
        sampled_metrics.append(output.metrics)
        matrix_stats += output.matrix_stats

    requested_rank = target.to_rank() if target.kind in RANK_KINDS else None
    peaks = [slabs.spec.peak] * len(matrix_stats)
    stats = combine_stats(matrix_stats, peaks, options.factorization, requested_rank)
    metrics = combine_sampled_metrics(slabs, sampled_metrics, stats)
    image = slabs.placeholder
    header_chunk = {HEADER_TAG: serialize_header(metrics.header)}
    provenance_chunk = serialize_provenance_chunk(image.file_info, options, target)
    writer.write_trailer(header_chunk | encoding.trailer_chunks | metadata_chunks | provenance_chunk)
    original_preview, decoded_preview = assemble_previews(slabs, sampled_metrics)
    result = EncodingResult(
        data=file.getvalue(),
        image=decoded_preview,
        open_data=partial(open_lrk, max_pixels=options.read_options.max_pixels),
        factors=stats.factors,
        shifts=stats.shifts,
        metrics=merge_slab_metrics(image, [metrics], writer.written_bytes, Preservation(image.discarded_features)),
    )
    return original_preview, result
