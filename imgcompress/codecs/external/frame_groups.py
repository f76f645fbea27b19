"""The adapter between the codec interface and a third-party lossless image codec.

Consecutive frames are concatenated vertically into *frame groups*, so that the codec can match blocks across frames.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from imgcompress.codecs.base import Candidate, DeferredCandidate, PayloadInfo
from imgcompress.exceptions import DamagedFileError, InputError, TargetError
from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed
from imgcompress.options.target import Target, TargetKind
from imgcompress.utils.parallel import split_into_blocks

MAX_GROUP_HEIGHT = 16383  # Part of the format. It is the size limit of WebP.


@dataclass(frozen=True)
class FrameGroupCodec:
    """A `Codec` that stores each frame group as one length-prefixed image file.

    Parameters
    ----------
    format_name : str
        The name of the file format in error messages.
    supported_samples : str
        A description of the stacks that `is_supported` accepts, for error messages.
    is_supported : callable
        Returns whether the format can store a stack. Its spec has alpha as the last channel.
    encode_group : callable
        Encodes an array of shape (height, width, channel_count) as an image file.
    decode_group : callable
        Decodes an image file into such an array, and raises an exception if the shapes differ.
    is_photo_candidate : bool, default False
        Whether the format is also evaluated for a photo under a lossless target.
    """

    format_name: str
    supported_samples: str
    is_supported: Callable[[StackSpec], bool]
    encode_group: Callable[[np.ndarray], bytes]
    decode_group: Callable[[bytes, np.ndarray], None]
    is_photo_candidate: bool = False

    def create_candidate(self, image: ImageData, target: Target) -> Candidate | None:
        """Return a lossless encoding if the format applies to the content kind and the specs of `image`, or None."""
        is_lossless_photo = image.content.kind == "photo" and target.kind == TargetKind.LOSSLESS
        if image.content.kind not in ("graphic", "unclear") and not (is_lossless_photo and self.is_photo_candidate):
            return None
        specs = [spec.interleave_alpha() for spec in image.specs]
        if not all(map(self.is_supported, specs)):
            return None

        def encode_payload() -> bytes:
            try:
                return b"".join(map(self._encode_stack, image.stacks))
            except ImportError as error:
                raise TargetError(f"the {self.format_name} codec is not installed: {error}") from None

        return DeferredCandidate(
            image.content.min_lossless_bytes, encode_payload, lambda payload: self.decode_payload(payload, specs, None)
        )

    def _encode_stack(self, stack: FrameStack) -> bytes:
        frame_groups = map(np.ascontiguousarray, _split_into_frame_groups(stack.interleave_alpha()))
        return b"".join(serialize_length_prefixed(self.encode_group(frame_group)) for frame_group in frame_groups)

    def decode_payload(self, payload: memoryview, specs: Sequence[StackSpec], rank: int | None) -> list[np.ndarray]:
        """Return the samples of each stack, with alpha as the last channel. `rank` is unused."""
        for spec in specs:
            if not self.is_supported(spec):
                raise DamagedFileError(
                    f"stack has shape {spec.shape} and dtype {spec.dtype}; "
                    f"expected {self.supported_samples} for a {self.format_name} payload"
                )
        reader = BinaryReader(payload)
        arrays = [np.empty(spec.shape, spec.dtype) for spec in specs]
        for array in arrays:
            for frame_group in _split_into_frame_groups(array):
                group_data = bytes(reader.read_length_prefixed("frame_group"))
                try:
                    self.decode_group(group_data, frame_group)
                except ImportError as error:
                    raise InputError(
                        f"decoding requires imagecodecs with {self.format_name} support: {error}"
                    ) from None
                except (ValueError, RuntimeError, TypeError) as error:
                    raise DamagedFileError(
                        "frame_group is invalid or has a mismatched shape; "
                        f"expected a {self.format_name} image of shape {frame_group.shape}"
                    ) from error
        reader.check_end(f"{self.format_name} payload")
        return arrays

    def get_payload_info(self, payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
        """Return the default properties, because the payload has no global parameters."""
        return PayloadInfo()


def _split_into_frame_groups(samples: np.ndarray) -> list[np.ndarray]:
    """Return the frame groups of a stack as rows × columns × channels. They are views if `samples` is contiguous."""
    frame_count, height, width, channel_count = samples.shape
    frame_slices = split_into_blocks(frame_count, height, MAX_GROUP_HEIGHT)
    return [samples[frame_slice].reshape(-1, width, channel_count) for frame_slice in frame_slices]


def squeeze_channel_axis(frame_group: np.ndarray) -> np.ndarray:
    """Return a single-channel frame group as a 2-D view, and any other frame group unchanged."""
    return frame_group[..., 0] if frame_group.shape[2] == 1 else frame_group
