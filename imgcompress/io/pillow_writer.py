"""Write JPEG, WebP, AVIF and BMP with Pillow."""

import io
from collections.abc import Sequence
from typing import Any, BinaryIO

from PIL import Image

from imgcompress.exceptions import OutputError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import ImageSource
from imgcompress.io import webp
from imgcompress.io.color import is_full_range_rgb
from imgcompress.io.exif import EXIF_PREFIX
from imgcompress.io.isobmff import replace_color_codes
from imgcompress.io.warning_filters import suppress_decoder_warnings
from imgcompress.options.types import ReadOptions

# This is Pillow's default for JPEG and AVIF. Lossless WebP interprets the quality as the compression effort.
_FALLBACK_QUALITY = 75
_MAX_LOOP_COUNT = 0xFFFF
# The output of the AV1 encoder differs between one thread and several, so the count must not depend on the machine.
_AVIF_THREAD_COUNT = 2


def write_jpeg(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write `source` as JPEG."""
    data = encode_image(source.read_frames(), "jpeg", quality or _FALLBACK_QUALITY)
    file.write(data)
    return ()


def write_bmp(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write `source` as BMP. `quality` has no effect."""
    data = encode_image(source.read_frames(), "bmp", _FALLBACK_QUALITY)
    file.write(data)
    return ()


def write_webp(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write `source` as WebP, which is lossless if `quality` is None, and return the discarded features."""
    image = source.read_frames()
    if quality:
        data = encode_image(image, "webp", quality)
    else:
        data = encode_image(image, "webp", _FALLBACK_QUALITY, lossless=True, exact=True)
    file.write(data)
    (written_spec,) = webp.open_source(io.BytesIO(data), ReadOptions()).specs
    return (DiscardedFeature.REPEATED_FRAMES,) if written_spec.frame_count < image.frame_count else ()


def write_avif(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write `source` as AVIF, and return the discarded features."""
    image = source.read_frames()
    data = encode_image(image, "avif", quality or _FALLBACK_QUALITY)
    discarded_features = [DiscardedFeature.LOOP_COUNT] if image.loop_count else []
    if image.metadata.cicp:
        labeled_data = _store_avif_color_codes(data, image.metadata.cicp)
        if labeled_data is None:
            discarded_features.append(DiscardedFeature.CICP)
        else:
            data = labeled_data
    file.write(data)
    return discarded_features


def _store_avif_color_codes(data: bytes, cicp: bytes) -> bytes | None:
    """Return the AVIF file `data` with the color codes of `cicp`, or None if it cannot store them.

    Pillow has no option for these codes, and its conversion to YCbCr assumes full-range RGB.
    """
    if not is_full_range_rgb(cicp):
        return None
    primaries, transfer, _, _ = cicp
    return replace_color_codes(data, primaries, transfer)


def encode_image(image: ImageData, format_name: str, quality: int, **encoder_options: Any) -> bytes:
    """Encode `image` with Pillow.

    Parameters
    ----------
    image : ImageData
        One uint8 stack. An image with several frames must have durations.
    format_name : {"jpeg", "webp", "avif", "bmp"}
        The output format.
    quality : int
        The quality setting of the encoder.
    **encoder_options
        Additional arguments of ``Image.save``.

    Returns
    -------
    bytes
        The contents of the file.

    Raises
    ------
    OutputError
        If the encoder fails.
    """
    frames = image.stacks[0].interleave_alpha()
    if frames.shape[-1] == 1:
        frames = frames[..., 0]
    first_frame, *remaining_frames = map(Image.fromarray, frames)
    save_options = _build_metadata_options(image.metadata)
    if remaining_frames:
        save_options["save_all"] = True
        save_options["append_images"] = remaining_frames
        save_options["duration"] = [round(duration) for duration in image.durations]
        save_options["loop"] = min(image.loop_count, _MAX_LOOP_COUNT)
    if format_name == "avif":
        save_options["max_threads"] = _AVIF_THREAD_COUNT
    buffer = io.BytesIO()
    try:
        with suppress_decoder_warnings():
            first_frame.save(buffer, format_name, quality=quality, **save_options, **encoder_options)
    except Exception as error:
        raise OutputError(f"the {format_name} encoder failed: {error}") from error
    return buffer.getvalue()


def _build_metadata_options(metadata: Metadata) -> dict[str, Any]:
    """Return the arguments of ``Image.save`` that store `metadata`."""
    prefixed_exif = EXIF_PREFIX + metadata.exif if metadata.exif else None
    options = {
        "icc_profile": metadata.icc,
        "dpi": metadata.dpi,
        "exif": prefixed_exif,
        "xmp": metadata.xmp,
    }
    return {name: value for name, value in options.items() if value}
