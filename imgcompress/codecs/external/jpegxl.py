"""Lossless JPEG XL for graphics and photos (chunk type JPXL)."""

import numpy as np

from imgcompress.codecs.external.frame_groups import FrameGroupCodec, squeeze_channel_axis
from imgcompress.image.stack import StackSpec
from imgcompress.utils.parallel import get_thread_count

_EFFORT = 7
_MAX_CHANNEL_COUNT = 4


def _is_supported(spec: StackSpec) -> bool:
    return spec.dtype in ("uint8", "uint16") and spec.channel_count <= _MAX_CHANNEL_COUNT


def _encode_group(frame_group: np.ndarray) -> bytes:
    import imagecodecs

    samples = squeeze_channel_axis(frame_group)
    return bytes(imagecodecs.jpegxl_encode(samples, lossless=True, effort=_EFFORT, numthreads=get_thread_count()))


def _decode_group(data: bytes, output: np.ndarray) -> None:
    import imagecodecs

    imagecodecs.jpegxl_decode(data, numthreads=get_thread_count(), out=squeeze_channel_axis(output))


_CODEC = FrameGroupCodec(
    format_name="JPEG XL",
    supported_samples=f"uint8 or uint16 with at most {_MAX_CHANNEL_COUNT} channels",
    is_supported=_is_supported,
    encode_group=_encode_group,
    decode_group=_decode_group,
    is_photo_candidate=True,
)
create_candidate = _CODEC.create_candidate
decode_payload = _CODEC.decode_payload
get_payload_info = _CODEC.get_payload_info
