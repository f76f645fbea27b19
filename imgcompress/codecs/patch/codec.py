"""The `Codec` interface of the patch codec."""

from collections.abc import Sequence

import numpy as np

from imgcompress.codecs.base import Candidate, PayloadInfo
from imgcompress.codecs.patch.bitstream import PERCEPTUAL_CHANNEL_COUNTS, parse_payload
from imgcompress.codecs.patch.decoder import decode_stacks
from imgcompress.codecs.policy import should_remap_axes
from imgcompress.image.data import ImageData
from imgcompress.image.stack import StackSpec
from imgcompress.options.target import Target, TargetKind


def create_candidate(image: ImageData, target: Target) -> Candidate | None:
    """Encode `image` at a quality, a PSNR or a payload size.

    Parameters
    ----------
    image : ImageData
        The image. Alpha and masked samples are stored outside the payload.
    target : Target
        A target of the kind QUALITY, PSNR or SIZE.

    Returns
    -------
    Candidate or None
        None if `should_remap_axes` assigns the image to the stack codec.

    Raises
    ------
    InputError
        If the image exceeds the channel limit or the sample limit of the format.
    TargetError
        If no step meets the target.
    """
    # Imported on demand, to shorten the start-up of decoding.
    from imgcompress.codecs.patch.encoder import create_encoder
    from imgcompress.codecs.rate_control import search_step

    if should_remap_axes(image, target):
        return None
    stacks = image.preprocessed_stacks
    target_psnr = target.value if target.kind == TargetKind.PSNR else None
    encoder = create_encoder(stacks, is_perceptual=_should_use_perceptual_model(image, target), target_psnr=target_psnr)
    if target.kind == TargetKind.QUALITY:
        return encoder.encode_at_step(encoder.get_step_for_quality(target.value))
    return search_step(target, encoder, stacks)


def _should_use_perceptual_model(image: ImageData, target: Target) -> bool:
    if any(stack.channel_count not in PERCEPTUAL_CHANNEL_COUNTS for stack in image.stacks):
        return False
    return target.kind == TargetKind.QUALITY or (target.kind == TargetKind.SIZE and image.content.is_photo)


def decode_payload(payload: memoryview, specs: Sequence[StackSpec], rank: int | None) -> list[np.ndarray]:
    """Decode a payload.

    Parameters
    ----------
    payload : memoryview
        The payload of a candidate from `create_candidate`.
    specs : sequence of StackSpec
        The spec of each stack, from the file header.
    rank : None
        Ignored, because the payload is not truncatable.

    Returns
    -------
    list of ndarray
        One array of shape (frames, height, width, channels) for each stack.

    Raises
    ------
    DamagedFileError
        If the payload violates the format.
    InputError
        If the model of the payload is not installed.
    """
    return decode_stacks(payload, specs)


def get_payload_info(payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
    """Return the properties of a payload, without decoding it.

    Parameters
    ----------
    payload : memoryview
        The payload of a candidate from `create_candidate`.
    specs : sequence of StackSpec
        The spec of each stack, from the file header.

    Returns
    -------
    PayloadInfo
        Its `details` are the model checksum, the step, the distinct plane counts and the tile count.
    """
    model, step, stacks = parse_payload(payload, specs)
    plane_counts = sorted({stack.color_transform.plane_count for stack in stacks})
    # The keys and the values are part of the output of `info --json`.
    step_unit = "in perceptual units" if model.is_perceptual else "of the peak"
    details = {
        "model": model.checksum.hex(),
        "step": f"{step:.3g} {step_unit}",
        "planes": ", ".join(str(plane_count) for plane_count in plane_counts),
        "tiles": str(sum(len(stack.tiles) for stack in stacks)),
    }
    return PayloadInfo(layout="patches", details=details)
