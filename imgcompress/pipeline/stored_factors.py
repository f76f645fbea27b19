"""The factors of a .lrk file as floating-point arrays."""

import math

import numpy as np

from imgcompress.backends.factors import Factors, cast_factors
from imgcompress.codecs.lowrank.bitstream import PayloadHeader, QuantizedStack
from imgcompress.codecs.lowrank.quantized_factors import QuantizedFactors, get_shift
from imgcompress.lrk.reader import BASIS_TAG
from imgcompress.lrk.slab import Slab
from imgcompress.options.methods import DEFAULT_LOSS, METHODS
from imgcompress.pipeline.decode import LrkSource
from imgcompress.pipeline.payloads import is_lowrank_slab


def read_factors(source: LrkSource) -> tuple[Factors, ...]:
    """Return the dequantized factors of each matrix, or no factors if the file is not from svd, pca, nmf or vq."""
    if source.is_embedded:
        return ()
    decoder = source.payload_decoder

    def read_slab(slab: Slab, _frames: slice) -> list[tuple[PayloadHeader, QuantizedStack]]:
        if not is_lowrank_slab(slab):
            return []
        decoder.check_decoding_cost(slab, decoder.get_payload_info(slab))
        factors = decoder.open_factors(slab)
        return [(factors.header, stack.decode_matrices()) for stack in factors.stacks]

    slabs = source.lrk_file.map_slabs(read_slab, range(source.header.frame_count))
    stacks = [entry for entries in slabs for entry in entries]
    if stacks and source.lrk_file.get_chunk(BASIS_TAG) is not None:
        header, first_stack = stacks[0]
        left = np.concatenate([stack.matrices[0].left for _, stack in stacks], axis=1)
        stacks = [(header, first_stack._replace(matrices=[first_stack.matrices[0]._replace(left=left)]))]
    loss = source.provenance.loss if source.provenance else DEFAULT_LOSS
    return tuple(_dequantize(header, stack, matrix, loss) for header, stack in stacks for matrix in stack.matrices)


@np.errstate(all="ignore")  # The values in a damaged file can overflow.
def _dequantize(header: PayloadHeader, stack: QuantizedStack, matrix: QuantizedFactors, loss: str) -> Factors:
    """Return factors whose `right` has rows of unit norm, unless they are prototypes. `mean` includes any shift."""
    spec = stack.spec
    shift = get_shift(spec, stack.is_shifted)
    gains = matrix.gains * spec.peak
    if matrix.has_label_factor:
        return cast_factors(Factors(matrix.left[0], matrix.right * gains + shift, math.nan, math.nan), spec.dtype)

    scale = None if matrix.column_scales is None else matrix.column_scales * np.float64(spec.peak)
    right = matrix.right.astype(np.float64)
    right_norms = np.linalg.norm(right, axis=1).clip(1)
    right /= right_norms[:, None]
    weights = right_norms * (gains if scale is None else matrix.gains)[: matrix.rank]
    codes = matrix.left.T * weights
    mean = np.full(right.shape[1], shift) if stack.is_shifted else None
    if matrix.mean is not None:
        mean = matrix.mean[0] * matrix.gains[-1] * (spec.peak if scale is None else scale) + shift
    method = METHODS.get(header.method_name)
    factors = Factors(
        codes,
        right,
        rmse=math.nan,
        centered_rms=math.nan,
        mean=mean,
        singular_values=np.linalg.norm(codes, axis=0) if header.is_truncatable else None,
        loss=loss if method and method.is_non_negative else None,
        scale=scale,
    )
    return cast_factors(factors, spec.dtype)
