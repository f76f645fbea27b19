"""Write GIF one frame at a time, because Pillow's animation writer merges identical consecutive frames."""

import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import ImageSource
from imgcompress.io.gif import (
    EXTENSION_INTRODUCER,
    GIF_DISPOSE_BACKGROUND,
    LOOP_EXTENSION_PREFIX,
    MAX_PALETTE_SIZE,
    MILLISECONDS_PER_DELAY_UNIT,
    TRAILER,
)

_TRANSPARENT_INDEX = MAX_PALETTE_SIZE - 1
_MAX_UINT16 = 0xFFFF


def write_image(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write `source` as GIF with one palette per frame, and return the discarded features. `quality` is ignored."""
    image = source.read_frames()
    (stack,) = image.stacks
    frame_count, height, width, _ = stack.data.shape
    file.write(struct.pack("<6sHH3x", b"GIF89a", width, height))
    if image.durations and image.loop_count != 1:
        repetition_count = min(max(image.loop_count - 1, 0), _MAX_UINT16)
        file.write(EXTENSION_INTRODUCER + LOOP_EXTENSION_PREFIX + struct.pack("<Hx", repetition_count))
    durations = [_round_duration(duration) for duration in image.durations]
    discarded_features = []
    if durations != list(image.durations):
        discarded_features.append(DiscardedFeature.EXACT_FRAME_TIMING)
    has_exact_colors = True
    for index in range(frame_count):
        alpha = None if stack.alpha is None else stack.alpha[index]
        palette_image, is_exact = _convert_to_palette(stack.data[index], alpha)
        has_exact_colors &= is_exact
        duration_milliseconds = durations[index] if durations else 0
        frame_options: dict[str, Any] = {"duration": duration_milliseconds, "include_color_table": True}
        if alpha is not None:
            frame_options |= {"transparency": _TRANSPARENT_INDEX, "disposal": GIF_DISPOSE_BACKGROUND}
        file.write(b"".join(GifImagePlugin.getdata(palette_image, **frame_options)))
    file.write(TRAILER)
    if not has_exact_colors:
        discarded_features.append(DiscardedFeature.EXCESS_COLORS)
    return discarded_features


def _round_duration(duration_milliseconds: float) -> int:
    """Return the closest duration in milliseconds that GIF can store."""
    delay = min(round(duration_milliseconds / MILLISECONDS_PER_DELAY_UNIT), _MAX_UINT16)
    return delay * MILLISECONDS_PER_DELAY_UNIT


def _convert_to_palette(color: np.ndarray, alpha: np.ndarray | None) -> tuple[Image.Image, bool]:
    """Return a frame as a palette image, and whether the palette contains all of its visible colors.

    `color` has shape (height, width, 1 or 3), and `alpha` has shape (height, width).
    """
    rgb = np.broadcast_to(color, (*color.shape[:2], 3))
    max_color_count = MAX_PALETTE_SIZE
    if alpha is not None:
        # Transparent pixels are set to a visible color, so that they need no palette entries.
        visible_color = rgb[np.unravel_index(alpha.argmax(), alpha.shape)]
        rgb = np.where(alpha[..., None], rgb, visible_color)
        max_color_count -= 1
    image = Image.fromarray(rgb)
    is_exact = bool(image.getcolors(max_color_count))
    # Pillow's quantizer may merge colors even if all of them fit in the palette.
    image = _build_exact_palette_image(rgb) if is_exact else image.quantize(max_color_count)
    palette = bytes(image.getpalette() or ())
    image.putpalette(palette.ljust(3 * MAX_PALETTE_SIZE, b"\0"))
    if alpha is not None:
        image.paste(_TRANSPARENT_INDEX, mask=Image.fromarray(alpha == 0))
    return image, is_exact


def _build_exact_palette_image(rgb: np.ndarray) -> Image.Image:
    """Convert `rgb`, which has shape (height, width, 3) and at most 256 colors, to a palette image."""
    channel_weights = np.array([1, 1 << 8, 1 << 16], "<u4")
    packed_colors, indices = np.unique(rgb @ channel_weights, return_inverse=True)
    image = Image.fromarray(indices.reshape(rgb.shape[:2]).astype(np.uint8))
    image.putpalette(packed_colors.astype("<u4").tobytes(), "RGBX")
    return image
