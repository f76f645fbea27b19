"""The lossless predictive codec (chunk type PRD2), which preserves every bit of every sample."""

import math
from collections.abc import Sequence

import numpy as np

from imgcompress.codecs.base import Candidate, DeferredCandidate, PayloadInfo
from imgcompress.codecs.predictive.size_estimation import estimate_laplacian_bytes, estimate_min_bytes
from imgcompress.codecs.predictive.volume import VolumeDecoder, decode_volume, encode_volume
from imgcompress.image.data import ImageData
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader
from imgcompress.options.target import Target, TargetKind

_PALETTE_SIZE_FACTOR = 0.4  # The size estimate ignores the savings from values that never occur.
# Typical rather than optimistic: a photo for which JPEG XL is about as small is not worth the import of numba.
_PHOTO_SIZE_FACTOR = 0.89


def create_candidate(image: ImageData, target: Target) -> Candidate:
    """Create a lossless encoding, which is computed on demand.

    Parameters
    ----------
    image : ImageData
        An image of any dtype and shape.
    target : Target
        The target of the competing codecs. It affects only the size estimate.

    Returns
    -------
    Candidate
        Its size estimate is infinite if another codec is expected to be smaller.
    """

    def encode_payload() -> bytes:
        return b"".join(encode_volume(stack.interleave_alpha()) for stack in image.stacks)

    def decode_reconstruction(payload: memoryview) -> list[np.ndarray]:
        return decode_payload(payload, [spec.interleave_alpha() for spec in image.specs], None)

    return DeferredCandidate(_estimate_payload_bytes(image, target), encode_payload, decode_reconstruction)


def decode_payload(
    payload: memoryview, specs: Sequence[StackSpec], rank: int | None, decode_volume: VolumeDecoder = decode_volume
) -> list[np.ndarray]:
    """Decode a PRD2 payload.

    Parameters
    ----------
    payload : memoryview
        The content of the chunk.
    specs : sequence of StackSpec
        The shape and dtype of each stack, with alpha as the last channel.
    rank : None
        Unused, because the payload is not truncatable.
    decode_volume : callable, optional
        The decoder of one volume. A PRED payload differs only in this function.

    Returns
    -------
    list of ndarray
        The samples of each stack.
    """
    reader = BinaryReader(payload)
    arrays = [decode_volume(reader, spec.shape, spec.dtype) for spec in specs]
    reader.check_end("predictive payload")
    return arrays


def get_payload_info(payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
    """Return the default properties, because the payload has no global parameters."""
    return PayloadInfo()


def _estimate_payload_bytes(image: ImageData, target: Target) -> float:
    """Return an optimistic size estimate, or infinity if this codec is only a fallback."""
    content = image.content
    samples = image.stacks[0].data
    # Screenshots and scans repeat shapes, which prediction cannot exploit.
    is_palette_or_rgb = image.is_palette_or_low_depth or samples.shape[-1] == 3
    if content.kind == "graphic" and samples.dtype == np.uint8 and is_palette_or_rgb:
        return math.inf
    # Under an error bound or a PSNR target, the quantized variant of this codec is smaller.
    if target.kind not in (TargetKind.LOSSLESS, TargetKind.QUALITY, TargetKind.SIZE):
        return math.inf
    if content.is_photo and len(image.stacks) == 1 and samples.dtype == np.uint8:
        if content.kind == "photo" and target.kind != TargetKind.SIZE:
            return _PHOTO_SIZE_FACTOR * estimate_laplacian_bytes(samples, steps=np.ones(1))
        if target.kind == TargetKind.QUALITY:
            return estimate_min_bytes(samples, steps=np.ones(1))
    if target.kind == TargetKind.LOSSLESS or content.kind != "measurement" or samples.dtype.kind == "f":
        return content.min_lossless_bytes
    return _PALETTE_SIZE_FACTOR * estimate_min_bytes(samples, steps=np.ones(1))
