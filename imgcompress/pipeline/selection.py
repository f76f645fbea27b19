"""Codec selection for one slab: the smallest lossy encoding that meets the target, unless a lossless one is better."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.base import Candidate
from imgcompress.codecs.registry import CodecSpec, PayloadKind, list_eligible_codecs
from imgcompress.exceptions import SizeError, TargetError
from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack
from imgcompress.lrk.header import HEADER_TAG, Header, serialize_header
from imgcompress.lrk.slab import serialize_side_chunks
from imgcompress.options.target import Target, TargetKind
from imgcompress.pipeline.targets import (
    compute_file_size,
    compute_max_lossless_bytes,
    compute_payload_target,
    convert_to_stored_units,
)

# A trial encodes one in this many frames, and only of a stack with at least this many samples.
_TRIAL_FRAME_DIVISOR = 8
_MIN_TRIAL_SAMPLE_COUNT = 1 << 20
# For a photo with at least this many pixels, the trial encodes a central square with this side length.
_MIN_CROPPED_PIXEL_COUNT = 1 << 20
_TRIAL_CROP_SIZE = 512

ChunkDict = dict[bytes, bytes]


class EncodedSlab(NamedTuple):
    """The selected encoding of a slab."""

    image: ImageData
    codec: CodecSpec
    candidate: Candidate
    chunks: ChunkDict  # The payload, and the header, alpha and mask chunks.

    @property
    def is_lossless(self) -> bool:
        return self.codec.payload_kind == PayloadKind.LOSSLESS

    @property
    def header(self) -> Header:
        """The header that `chunks` contain."""
        return Header.from_image(self.image, include_masks=not self.is_lossless)


class CodecCandidate(NamedTuple):
    """A candidate, and the codec that created it."""

    codec: CodecSpec
    candidate: Candidate


def select_candidate(candidates: Iterable[CodecCandidate], max_bytes: float = math.inf) -> CodecCandidate | None:
    """Return the candidate with the smallest payload, or None if no payload fits in `max_bytes`."""
    best_candidate = None
    for codec, candidate in sorted(candidates, key=lambda entry: entry.candidate.estimated_min_bytes):
        if candidate.estimated_min_bytes > max_bytes:
            break
        try:
            payload_bytes = len(candidate.payload)
        except TargetError:
            continue
        if payload_bytes <= max_bytes:
            best_candidate = CodecCandidate(codec, candidate)
            max_bytes = payload_bytes - 1
    return best_candidate


class SlabEncoder(NamedTuple):
    """The parameters of codec selection, which all slabs of an image share."""

    target: Target  # Resolved; see `resolve_target`.
    metadata_chunks: ChunkDict  # The file-level chunks. Their size counts toward a size target.
    allow_external_codecs: bool

    def encode_slab(self, image: ImageData) -> EncodedSlab:
        """Return the best encoding of `image`. Raise TargetError if no codec meets the target."""
        lossy_slab, lossy_error = self._encode_lossy(image)
        lossy_bytes = math.inf
        if lossy_slab is not None:
            lossy_bytes = sum(len(content) for tag, content in lossy_slab.chunks.items() if tag != HEADER_TAG)
        slab = self._encode_lossless(image, lossy_bytes) or lossy_slab
        if slab is None:
            raise lossy_error or TargetError(f"no codec supports this image with the target {self.target.kind}")
        return slab

    def _encode_lossy(self, image: ImageData) -> tuple[EncodedSlab | None, TargetError | None]:
        """Return the smallest lossy encoding, if any, and the error of the last codec that did not meet the target."""
        stored_target = convert_to_stored_units(image, self.target)
        if stored_target.kind == TargetKind.LOSSLESS:
            return None, None
        codecs = list_eligible_codecs(PayloadKind.LOSSY, self.target.kind, self.allow_external_codecs)
        side_chunks = serialize_side_chunks(image) if codecs else {}
        non_payload_chunks = side_chunks | self.metadata_chunks
        payload_target = compute_payload_target(stored_target, non_payload_chunks)

        candidates = []
        last_error: TargetError | None = None
        for codec in codecs:
            try:
                candidates += _list_candidates([codec], image, payload_target)
            except SizeError as error:
                last_error = SizeError(error.max_bytes, compute_file_size(non_payload_chunks, error.min_bytes))
            except TargetError as error:
                last_error = TargetError(str(error))  # The traceback of `error` would keep the image in memory.
        selected_candidate = select_candidate(candidates)
        if selected_candidate is None:
            return None, last_error
        return create_encoded_slab(image, selected_candidate, side_chunks), last_error

    def _encode_lossless(self, image: ImageData, lossy_bytes: float) -> EncodedSlab | None:
        codecs = list_eligible_codecs(PayloadKind.LOSSLESS, self.target.kind, self.allow_external_codecs)
        trial_image = _extract_trial_frames(image) or _extract_trial_crop(image, self.target)
        if trial_image is not None:
            best_trial_candidate = select_candidate(_list_candidates(codecs, trial_image, self.target))
            if best_trial_candidate is not None:
                codecs = [best_trial_candidate.codec]

        side_chunks = {HEADER_TAG: serialize_header(Header.from_image(image))}
        payload_target = compute_payload_target(self.target, side_chunks | self.metadata_chunks)
        max_bytes = compute_max_lossless_bytes(payload_target, lossy_bytes)
        selected_candidate = select_candidate(_list_candidates(codecs, image, self.target), max_bytes)
        return None if selected_candidate is None else create_encoded_slab(image, selected_candidate, side_chunks)


def create_encoded_slab(image: ImageData, selected_candidate: CodecCandidate, side_chunks: ChunkDict) -> EncodedSlab:
    """Combine a candidate's payload with the header, alpha and mask chunks."""
    codec, candidate = selected_candidate
    return EncodedSlab(image, codec, candidate, side_chunks | {codec.chunk_type: candidate.payload})


def _list_candidates(codecs: Sequence[CodecSpec], image: ImageData, target: Target) -> list[CodecCandidate]:
    candidates = []
    for codec in codecs:
        candidate = codec.load_codec().create_candidate(image, target)
        if candidate is not None:
            candidates.append(CodecCandidate(codec, candidate))
    return candidates


def _extract_trial_frames(image: ImageData) -> ImageData | None:
    """Return the central frames of a graphic with many frames, or None for any other image.

    No estimate predicts the best lossless codec for a graphic, but encoding a subset of its frames does.
    """
    stack = image.stacks[0]
    frame_count = stack.frame_count // _TRIAL_FRAME_DIVISOR
    if len(image.stacks) > 1 or frame_count < 2 or stack.data.size < _MIN_TRIAL_SAMPLE_COUNT:
        return None
    start_index = (stack.frame_count - frame_count) // 2
    trial_stack = stack.select_frames(slice(start_index, start_index + frame_count))
    trial_image = image.replace_stacks(trial_stack)
    return trial_image if image.content.kind == trial_image.content.kind == "graphic" else None


def _extract_trial_crop(image: ImageData, target: Target) -> ImageData | None:
    """Return the center of a large photo under a lossless target, or None otherwise.

    Either JPEG XL or the predictive codec can be several percent smaller, and encoding a crop predicts the smaller one.
    """
    if target.kind != TargetKind.LOSSLESS or image.frame_count > 1 or image.content.kind != "photo":
        return None
    (stack,) = image.stacks
    if stack.spec.pixel_count < _MIN_CROPPED_PIXEL_COUNT:
        return None
    top = max(stack.spec.height - _TRIAL_CROP_SIZE, 0) // 2
    left = max(stack.spec.width - _TRIAL_CROP_SIZE, 0) // 2
    region = np.s_[:, top : top + _TRIAL_CROP_SIZE, left : left + _TRIAL_CROP_SIZE]
    alpha = None if stack.alpha is None else stack.alpha[region]
    trial_image = image.replace_stacks(FrameStack(stack.data[region], alpha))
    return trial_image if trial_image.content.kind == "photo" else None
