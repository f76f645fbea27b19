"""Parsing and decoding of the payloads of a file's slabs."""

from typing import TYPE_CHECKING

import numpy as np

from imgcompress.codecs.base import PayloadInfo
from imgcompress.codecs.registry import CODECS, COEFFICIENT_CODEC, LOWRANK_CODEC, CodecSpec, PayloadKind
from imgcompress.exceptions import DamagedFileError, InputError
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.lrk.reader import BASIS_TAG, LrkFile
from imgcompress.lrk.slab import Slab
from imgcompress.utils.caching import cached_property
from imgcompress.utils.limits import MAX_MULTIPLICATION_COUNT, MAX_PIXELS, MULTIPLICATIONS_PER_BYTE, check_limit

if TYPE_CHECKING:
    from imgcompress.codecs.lowrank.decoder import StoredFactors


class PayloadDecoder:
    """The decoder of the slabs of one file. It retains the low-rank factors that several reads share."""

    def __init__(self, lrk_file: LrkFile) -> None:
        self._lrk_file = lrk_file
        self._single_slab_factors: StoredFactors | None = None

    def decode_slab(self, slab: Slab, rank: int | None, frames: slice | np.ndarray = slice(None)) -> list[FrameStack]:
        """Decode `frames` of each stack of a slab, from the `rank` leading components if `rank` is not None."""
        payload_info = self.get_payload_info(slab)
        self.check_decoding_cost(slab, payload_info)
        check_truncation_support(payload_info, rank)
        metadata = self._lrk_file.metadata
        codec = get_slab_codec(slab)
        if is_lowrank_slab(slab):
            factors = self.open_factors(slab)
            if isinstance(frames, slice) and frames == slice(None):
                return slab.restore_stacks(factors.reconstruct_stacks(rank), metadata)
            frame_indices = np.arange(slab.header.frame_count)[frames]
            return slab.restore_stacks([factors.reconstruct_frames(rank, frame_indices)], metadata, frame_indices)
        arrays = codec.load_decoder().decode_payload(slab.payload, _get_payload_specs(slab), rank)
        if codec.payload_kind == PayloadKind.LOSSY:
            stacks = slab.restore_stacks(arrays, metadata)
        else:
            alpha_flags = [spec.has_alpha for spec in slab.header.specs]
            stacks = list(map(FrameStack.from_interleaved, arrays, alpha_flags))
        return [stack.select_frames(frames) for stack in stacks]

    def get_payload_info(self, slab: Slab) -> PayloadInfo:
        """Parse the header of the slab's payload."""
        if not is_lowrank_slab(slab):
            return get_slab_codec(slab).load_decoder().get_payload_info(slab.payload, _get_payload_specs(slab))
        payload_info = self.open_factors(slab).get_payload_info()
        # The size of a shared basis is checked once, against the rows of the complete file.
        return payload_info._replace(extra_basis_value_count=0) if uses_shared_basis(slab) else payload_info

    def open_factors(self, slab: Slab) -> "StoredFactors":
        """Parse the factors of a low-rank slab."""
        from imgcompress.codecs.lowrank.decoder import StoredFactors

        if uses_shared_basis(slab):
            return self.shared_basis.attach_coefficients(slab.payload, slab.header.specs[0])
        factors = self._single_slab_factors or StoredFactors.from_payload(slab.payload, slab.header.specs)
        if not self._lrk_file.has_slabs:
            self._single_slab_factors = factors
        return factors

    def check_decoding_cost(self, slab: Slab, payload_info: PayloadInfo) -> None:
        """Raise InputError if the multiplication or extra basis value count exceeds its limit."""
        max_pixels = self._lrk_file.max_pixels
        payload_bytes = len(slab.payload) + len(self._lrk_file.get_chunk(BASIS_TAG) or b"")
        max_multiplication_count = MAX_MULTIPLICATION_COUNT + MULTIPLICATIONS_PER_BYTE * payload_bytes
        check_limit(payload_info.multiplication_count, "multiplications", max_multiplication_count, max_pixels)
        check_limit(payload_info.extra_basis_value_count, "basis values", MAX_PIXELS, max_pixels)

    @cached_property
    def shared_basis(self) -> "StoredFactors":
        """The BASE chunk: the factors of a matrix with one row, which is the mean row."""
        from imgcompress.codecs.lowrank.bitstream import parse_shared_basis
        from imgcompress.codecs.lowrank.decoder import StoredFactors

        content = self._lrk_file.get_chunk(BASIS_TAG)
        if content is None or not self._lrk_file.has_slabs:
            raise DamagedFileError("the file has a COEF chunk; expected it in a slab, and a BASE chunk in the trailer")
        spec = self._lrk_file.header.specs[0]
        basis = StoredFactors(*parse_shared_basis(content, spec))
        complete_factors = basis._replace(stacks=[basis.stacks[0]._replace(spec=spec)])
        extra_value_count = complete_factors.get_payload_info().extra_basis_value_count
        check_limit(extra_value_count, "basis values", MAX_PIXELS, self._lrk_file.max_pixels)
        return basis


def get_slab_codec(slab: Slab) -> CodecSpec:
    """Return the codec of the slab's payload."""
    codec = next(codec for codec in CODECS if codec.chunk_type == slab.payload_tag)
    if codec.payload_kind == PayloadKind.EMBEDDED_FILE:
        raise DamagedFileError(f"a slab has a {slab.payload_tag.decode()} chunk; expected one payload of samples")
    return codec


def is_lowrank_slab(slab: Slab) -> bool:
    """Return whether the slab is from svd, pca, nmf or vq."""
    return slab.payload_tag == LOWRANK_CODEC.chunk_type or uses_shared_basis(slab)


def uses_shared_basis(slab: Slab) -> bool:
    """Return whether the slab has only the left factor of its rows."""
    return slab.payload_tag == COEFFICIENT_CODEC.chunk_type


def _get_payload_specs(slab: Slab) -> list[StackSpec]:
    if get_slab_codec(slab).payload_kind == PayloadKind.LOSSLESS:
        return [spec.interleave_alpha() for spec in slab.header.specs]
    return list(slab.header.specs)


def check_truncation_support(payload_info: PayloadInfo, rank: int | None) -> None:
    """Raise InputError if `rank` is set, but the components of the payload are not ordered."""
    if rank is not None and not payload_info.is_truncatable:
        raise InputError(
            f"rank {rank} requires ordered components, but the method of the file is {payload_info.method}; "
            "expected svd or pca"
        )
