"""A slab: frames that are encoded together, with their header, payload, alpha and mask chunks."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.nodata import parse_nodata_value, restore_masked_samples
from imgcompress.image.stack import FrameStack
from imgcompress.lrk.binary import BinaryReader, serialize_exact_values, serialize_masked_values
from imgcompress.lrk.header import HEADER_TAG, Header, serialize_header

# These constants are part of the format.
_ALPHA_TAG = b"ALPH"
_MASK_TAG = b"MASK"

SIDE_CHUNK_TAGS = (HEADER_TAG, _ALPHA_TAG, _MASK_TAG)


def serialize_side_chunks(image: ImageData) -> dict[bytes, bytes]:
    """Return the header, alpha and mask chunks that accompany a lossy payload. Empty chunks are omitted."""
    header_chunk = serialize_header(Header.from_image(image, include_masks=True))
    alpha_chunk = b"".join(serialize_exact_values(stack.alpha) for stack in image.stacks if stack.alpha is not None)
    mask_chunk = b"".join(
        serialize_masked_values(stack.data, preprocessed_stack.outlier_mask)
        for stack, preprocessed_stack in zip(image.stacks, image.preprocessed_stacks, strict=True)
        if preprocessed_stack.outlier_mask is not None
    )
    chunks = {HEADER_TAG: header_chunk, _ALPHA_TAG: alpha_chunk, _MASK_TAG: mask_chunk}
    return {tag: content for tag, content in chunks.items() if content}


class Slab:
    """The verified chunks of one slab, before the payload is decoded.

    Parameters
    ----------
    chunks : mapping of bytes to memoryview
        The chunks of a SLAB chunk, or those of a file without slabs.
    header : Header
        The parsed HEAD chunk of `chunks`.
    payload_tags : collection of bytes
        The chunk types of all codecs. `chunks` must contain exactly one of these types.

    Attributes
    ----------
    payload_tag : bytes
        The chunk type of the payload, which identifies the codec.
    payload : memoryview
        The content of the chunk with the type `payload_tag`.
    """

    def __init__(self, chunks: Mapping[bytes, memoryview], header: Header, payload_tags: Collection[bytes]) -> None:
        present_tags = [tag for tag in payload_tags if tag in chunks]
        if len(present_tags) != 1:
            raise DamagedFileError(f"the number of payload chunks is {len(present_tags)}; expected 1")
        self.header = header
        self.payload_tag = present_tags[0]
        self.payload = chunks[self.payload_tag]
        self._chunks = chunks

    def restore_stacks(
        self, decoded_arrays: Sequence[np.ndarray], metadata: Metadata, frame_indices: np.ndarray | None = None
    ) -> list[FrameStack]:
        """Combine the output of a lossy codec with the alpha and mask chunks. Modifies `decoded_arrays` in place.

        If `frame_indices` is not None, the arrays have only those frames.
        """
        alpha_reader = BinaryReader(self._chunks.get(_ALPHA_TAG, b""))
        mask_reader = BinaryReader(self._chunks.get(_MASK_TAG, b""))
        stacks = []
        for (spec, has_mask), samples in zip(self.header.stacks, decoded_arrays, strict=True):
            mask = None
            masked_values = None
            if has_mask:
                mask, masked_values = mask_reader.read_masked_values("mask", spec.shape, spec.dtype)
                if frame_indices is not None:
                    mask, masked_values = _select_masked_frames(mask, masked_values, frame_indices)
            nodata_value = parse_nodata_value(metadata, spec.dtype)
            restore_masked_samples(samples, nodata_value, spec.high, mask, masked_values)
            alpha = None
            if spec.has_alpha:
                alpha = alpha_reader.read_exact_values("alpha", spec.pixel_count, spec.dtype)
                alpha = alpha.reshape(spec.shape[:-1])
                alpha = alpha if frame_indices is None else alpha[frame_indices]
            stacks.append(FrameStack(samples, alpha))
        alpha_reader.check_end("ALPH chunk")
        mask_reader.check_end("MASK chunk")
        return stacks


def _select_masked_frames(
    mask: np.ndarray, masked_values: np.ndarray, frame_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    samples = np.empty(mask.shape, masked_values.dtype)
    samples[mask] = masked_values
    selected_mask = mask[frame_indices]
    return selected_mask, samples[frame_indices][selected_mask]
