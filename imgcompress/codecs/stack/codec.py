"""The entry points of the stack codec (chunk type STCK)."""

from collections.abc import Sequence

import numpy as np

from imgcompress.codecs.base import Candidate, EncoderStats, PayloadInfo
from imgcompress.codecs.patch.decoder import decode_stacks
from imgcompress.codecs.patch.encoder import create_encoder
from imgcompress.codecs.policy import should_remap_axes
from imgcompress.codecs.rate_control import RateDistortionEstimate, search_step
from imgcompress.codecs.stack.axis_mapping import AxisMapping, parse_payload_header, serialize_payload_header
from imgcompress.codecs.stack.axis_selection import select_axis_mapping
from imgcompress.codecs.stack.bounded import create_bounded_candidate, decode_bounded_stack, needs_strips
from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader
from imgcompress.options.target import ERROR_BOUND_KINDS, Target, TargetKind


class _RemappedCandidate(Candidate):
    """A patch encoding of a stack whose axes are remapped."""

    def __init__(self, mapping: AxisMapping, patch_candidate: Candidate) -> None:
        self._mapping = mapping
        self._patch_candidate = patch_candidate

    def _encode_payload(self) -> bytes:
        return serialize_payload_header(self._mapping, has_corrections=False) + self._patch_candidate.payload

    def _compute_reconstruction(self) -> list[np.ndarray]:
        return [self._mapping.restore_axes(self._patch_candidate.reconstruction[0])]

    def _compute_stats(self) -> EncoderStats:
        # The ranks refer to the remapped planes, which do not correspond to the planes of the input.
        return self._patch_candidate.stats._replace(ranks=None)


class _RemappedEncoder:
    """A `RateControlledEncoder` that applies the patch codec to a stack whose axes are remapped."""

    def __init__(self, stack: PreprocessedStack, mapping: AxisMapping, target_psnr: float | None) -> None:
        self._mapping = mapping
        self._patch_encoder = create_encoder([mapping.remap_stack(stack)], target_psnr=target_psnr)
        self.min_step = self._patch_encoder.min_step
        self.max_step = self._patch_encoder.max_step
        self.initial_step = self._patch_encoder.initial_step

    def estimate_rate_distortion(self, step: float) -> RateDistortionEstimate:
        return self._patch_encoder.estimate_rate_distortion(step)

    def encode_at_step(self, step: float) -> Candidate:
        return _RemappedCandidate(self._mapping, self._patch_encoder.encode_at_step(step))


def create_candidate(image: ImageData, target: Target) -> Candidate | None:
    """Encode a single stack with the patch codec, after mapping the lowest-cost axis to channels.

    Parameters
    ----------
    image : ImageData
        The image.
    target : Target
        An error bound, a PSNR in dB, or a payload size in bytes.

    Returns
    -------
    Candidate or None
        None if `image` has several stacks, or if another codec handles this combination of image and target.

    Raises
    ------
    TargetError
        If no step meets a PSNR or size target.
    """
    if len(image.stacks) > 1:
        return None
    (stack,) = image.preprocessed_stacks
    if target.kind in ERROR_BOUND_KINDS:
        return None if needs_strips(stack.spec) else create_bounded_candidate(stack, target)
    if not should_remap_axes(image, target):
        return None
    target_psnr = target.value if target.kind == TargetKind.PSNR else None
    encoder = _RemappedEncoder(stack, select_axis_mapping(stack, target), target_psnr)
    return search_step(target, encoder, [stack])


def decode_payload(payload: memoryview, specs: Sequence[StackSpec], rank: int | None) -> list[np.ndarray]:
    """Decode a STCK payload.

    Parameters
    ----------
    payload : memoryview
        The content of the chunk.
    specs : sequence of StackSpec
        The shape, dtype and value range of exactly one stack.
    rank : None
        Unused, because the payload is not truncatable.

    Returns
    -------
    list of ndarray
        The samples of the stack, without alpha.
    """
    spec = get_single_spec(specs)
    reader = BinaryReader(payload)
    mapping, has_corrections = parse_payload_header(reader, spec)
    if has_corrections:
        return [decode_bounded_stack(reader, mapping, spec)]
    patch_stream = reader.read_bytes("patch_stream", reader.remaining_bytes)
    (remapped_samples,) = decode_stacks(patch_stream, [mapping.remap_spec(spec)])
    return [mapping.restore_axes(remapped_samples)]


def get_payload_info(payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
    """Return the PCA axis of the payload, and whether it has corrections."""
    mapping, has_corrections = parse_payload_header(BinaryReader(payload), get_single_spec(specs))
    description = f"along {mapping.axis_label}"
    if has_corrections:
        description += ", with corrections"
    return PayloadInfo(layout="patches", details={"components": description})


def get_single_spec(specs: Sequence[StackSpec]) -> StackSpec:
    """Return the only element of `specs`, or raise DamagedFileError."""
    if len(specs) > 1:
        raise DamagedFileError(f"the header declares {len(specs)} stacks; expected 1 for the stack codec")
    return specs[0]
