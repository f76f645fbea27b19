"""Lossless WebP for graphics (chunk type WEBP)."""

import io

import numpy as np

from imgcompress.codecs.external.frame_groups import MAX_GROUP_HEIGHT, FrameGroupCodec, squeeze_channel_axis
from imgcompress.image.stack import StackSpec

_MAX_CHANNEL_COUNT = 4
_GREEN_AND_ALPHA_CHANNELS = slice(1, None, 2)


def _is_supported(spec: StackSpec) -> bool:
    is_within_size_limit = max(spec.height, spec.width) <= MAX_GROUP_HEIGHT
    return spec.dtype == "uint8" and spec.channel_count <= _MAX_CHANNEL_COUNT and is_within_size_limit


def _encode_group(frame_group: np.ndarray) -> bytes:
    import imagecodecs
    from PIL import Image, features

    if not features.check("webp") or not imagecodecs.WEBP.available:
        raise ImportError("WebP requires libwebp in both Pillow and imagecodecs")
    buffer = io.BytesIO()
    image = Image.fromarray(squeeze_channel_axis(frame_group))
    image.save(buffer, "WEBP", lossless=True, exact=True)
    return buffer.getvalue()


def _decode_group(data: bytes, output: np.ndarray) -> None:
    import imagecodecs

    height, width, channel_count = output.shape
    has_alpha = channel_count % 2 == 0
    if channel_count >= 3:
        imagecodecs.webp_decode(data, hasalpha=has_alpha, out=output)
        return
    # WebP has no grayscale mode, so the gray values are read from the green channel.
    decoded_channel_count = 4 if has_alpha else 3
    color_samples = np.empty((height, width, decoded_channel_count), np.uint8)
    imagecodecs.webp_decode(data, hasalpha=has_alpha, out=color_samples)
    output[...] = color_samples[..., _GREEN_AND_ALPHA_CHANNELS]


_CODEC = FrameGroupCodec(
    format_name="WebP",
    supported_samples=f"uint8 with at most {_MAX_CHANNEL_COUNT} channels and {MAX_GROUP_HEIGHT} pixels per side",
    is_supported=_is_supported,
    encode_group=_encode_group,
    decode_group=_decode_group,
)
create_candidate = _CODEC.create_candidate
decode_payload = _CODEC.decode_payload
get_payload_info = _CODEC.get_payload_info
