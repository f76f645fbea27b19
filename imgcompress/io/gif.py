"""Read GIF.

Pillow decodes only the palette indices of each frame, because it composites frames incorrectly if the palette or the
transparency changes between them.
"""

import io
import struct
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.animation import (
    DISPOSE_BACKGROUND,
    DISPOSE_NONE,
    DISPOSE_PREVIOUS,
    AnimationFrame,
    composite_frames,
)
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, has_content, read_exact
from imgcompress.io.pixels import drop_redundant_channels
from imgcompress.options.types import ReadOptions

EXTENSION_INTRODUCER = b"!"
_IMAGE_SEPARATOR = b","
TRAILER = b";"
_BLOCK_TERMINATOR = b"\0"

LOOP_EXTENSION_PREFIX = b"\xff\x0bNETSCAPE2.0\3\1"
_GRAPHIC_CONTROL_LABEL = b"\xf9"
_GRAPHIC_CONTROL_SIGNATURE = EXTENSION_INTRODUCER + _GRAPHIC_CONTROL_LABEL + b"\4"
_GRAPHIC_CONTROL_FIELDS = slice(2, 6)  # They follow the label and the block size.
_DISCARDED_EXTENSION_FEATURES = {
    b"\xfe": DiscardedFeature.COMMENT,
    b"\xff\x0bXMP Data": DiscardedFeature.XMP,
    b"\xff\x0bICCRGBG1": DiscardedFeature.ICC_PROFILE,
}

# The fields are the canvas width, the canvas height, the flags and the pixel aspect ratio code.
_HEADER_STRUCT = struct.Struct("<6xHHBxB")
_SQUARE_PIXEL_CODES = (0, 49)  # The code 0 declares no ratio. Any other code represents (code + 15) / 64.
# The fields are left, top, width, height and the flags.
_IMAGE_DESCRIPTOR_STRUCT = struct.Struct("<4HB")
_PALETTE_FLAG = 0x80
_INTERLACE_FLAG = 0x40
_PALETTE_SIZE_MASK = 0x07

# The fields are the flags, the delay and the transparent index.
_GRAPHIC_CONTROL_STRUCT = struct.Struct("<BHB")
_TRANSPARENCY_FLAG = 0x01
_DISPOSAL_SHIFT = 2
_DISPOSAL_MASK = 0x07
GIF_DISPOSE_BACKGROUND = 2
_GIF_DISPOSE_PREVIOUS = 3
_DISPOSALS = {GIF_DISPOSE_BACKGROUND: DISPOSE_BACKGROUND, _GIF_DISPOSE_PREVIOUS: DISPOSE_PREVIOUS}

MILLISECONDS_PER_DELAY_UNIT = 10
MAX_PALETTE_SIZE = 256
_GRAYSCALE_PALETTE = b"".join(bytes([level, level, level]) for level in range(MAX_PALETTE_SIZE))
_NO_TRANSPARENCY = -1  # This argument makes Pillow's decoder write every index.


class _EncodedFrame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    duration_milliseconds: float
    disposal: int
    transparent_index: int | None
    data: bytes  # The minimum LZW code size, followed by the sub-blocks.


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the blocks of a GIF file, and return a source that decodes the frames on request."""
    parser = _GifParser(file.read())
    parser.parse_blocks()
    spec = StackSpec((len(parser.frames), parser.height, parser.width, 3), np.dtype(np.uint8), has_alpha=True)
    # The callback must not refer to the parser, whose copy of the file would otherwise remain in memory.
    frames = parser.frames
    has_trailer = parser.has_trailer
    loop_count = parser.loop_count
    discarded_features = tuple(dict.fromkeys(parser.discarded_features))

    def decode_image() -> ImageData:
        decoded_frames = (_decode_frame(frame, has_trailer) for frame in frames)
        stack = composite_frames(decoded_frames, spec)
        stack = drop_redundant_channels(stack, icc_profile=None)
        durations: tuple[float, ...] = ()
        image_loop_count = 0
        if len(frames) > 1:
            durations = tuple(frame.duration_milliseconds for frame in frames)
            image_loop_count = loop_count
        return ImageData(
            (stack,),
            durations=durations,
            loop_count=image_loop_count,
            discarded_features=discarded_features,
            is_palette_or_low_depth=True,
        )

    return DecoderSource([spec], decode_image)


class _GifParser:
    """A parser of the block structure. It enlarges the canvas so that it contains every frame."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._file = io.BytesIO(data)
        header = read_exact(self._file, _HEADER_STRUCT.size)
        self.width, self.height, flags, aspect_ratio_code = _HEADER_STRUCT.unpack(header)
        self._global_palette = self._read_palette(flags) or _GRAYSCALE_PALETTE
        self._pending_control_fields = b""  # The graphic control fields of the next frame.
        self.frames: list[_EncodedFrame] = []
        self.discarded_features: list[DiscardedFeature] = []
        if aspect_ratio_code not in _SQUARE_PIXEL_CODES:
            self.discarded_features.append(DiscardedFeature.PIXEL_ASPECT_RATIO)
        self.loop_count = 1
        self.has_trailer = False

    def parse_blocks(self) -> None:
        """Parse all blocks up to the trailer or the end of the file."""
        while introducer := self._file.read(1):
            if introducer == TRAILER:
                self.has_trailer = True
                if has_content(self._file, self._file.tell()):
                    self.discarded_features.append(DiscardedFeature.TRAILER)
                return
            if introducer == _IMAGE_SEPARATOR:
                self._parse_frame()
            elif introducer == EXTENSION_INTRODUCER:
                self._parse_extension()
            elif introducer != _BLOCK_TERMINATOR and self.frames and not self._pending_control_fields:
                self._seek_next_frame()
        if self._pending_control_fields or not self.frames:
            raise InputError(f"{TRUNCATED_MESSAGE}: frame {len(self.frames)} is missing; expected an image descriptor")
        if self.loop_count != 1 or len(self.frames) > 1:
            self.discarded_features.append(DiscardedFeature.TRUNCATED_FRAMES)
        else:
            self.discarded_features.append(DiscardedFeature.DAMAGED_METADATA)

    def _parse_frame(self) -> None:
        descriptor = read_exact(self._file, _IMAGE_DESCRIPTOR_STRUCT.size)
        left, top, width, height, flags = _IMAGE_DESCRIPTOR_STRUCT.unpack(descriptor)
        self.width = max(self.width, left + width)
        self.height = max(self.height, top + height)
        palette = self._read_palette(flags) or self._global_palette
        control_fields = self._pending_control_fields.ljust(_GRAPHIC_CONTROL_STRUCT.size, b"\0")
        self._pending_control_fields = b""
        control_flags, delay, transparent_index = _GRAPHIC_CONTROL_STRUCT.unpack(control_fields)
        if not control_flags & _TRANSPARENCY_FLAG:
            transparent_index = None
        disposal_code = (control_flags >> _DISPOSAL_SHIFT) & _DISPOSAL_MASK
        lzw_data = self._read_sub_blocks()
        frame = _EncodedFrame(
            left,
            top,
            width,
            height,
            is_interlaced=bool(flags & _INTERLACE_FLAG),
            palette=palette,
            duration_milliseconds=float(MILLISECONDS_PER_DELAY_UNIT * delay),
            disposal=_DISPOSALS.get(disposal_code, DISPOSE_NONE),
            transparent_index=transparent_index,
            data=lzw_data,
        )
        self.frames.append(frame)

    def _parse_extension(self) -> None:
        extension = self._read_sub_blocks()
        if not extension or extension.startswith(_GRAPHIC_CONTROL_LABEL):
            # A truncated extension also implies a following frame, so the pending fields must not be empty.
            self._pending_control_fields = extension[_GRAPHIC_CONTROL_FIELDS] or _GRAPHIC_CONTROL_LABEL
        elif extension.startswith(LOOP_EXTENSION_PREFIX):
            # GIF stores the number of repetitions after the first playback, or 0 for an infinite loop.
            repetition_count = int.from_bytes(extension.removeprefix(LOOP_EXTENSION_PREFIX)[:2], "little")
            self.loop_count = repetition_count + 1 if repetition_count else 0
        else:
            self.discarded_features.append(_identify_extension(extension))

    def _seek_next_frame(self) -> None:
        """Skip invalid data up to the next graphic control extension, or to the end of the file.

        Invalid data contains one-byte introducers by chance, so only the three-byte signature is reliable.
        """
        offset = self._data.find(_GRAPHIC_CONTROL_SIGNATURE, self._file.tell())
        next_frame_offset = offset if offset > 0 else len(self._data)
        self._file.seek(next_frame_offset)
        if offset > 0:
            self.discarded_features.append(DiscardedFeature.DAMAGED_METADATA)

    def _read_palette(self, flags: int) -> bytes:
        """Read the RGB palette that the descriptor `flags` declare, or return b"" if they declare none."""
        if not flags & _PALETTE_FLAG:
            return b""
        color_count = 2 << (flags & _PALETTE_SIZE_MASK)
        return read_exact(self._file, 3 * color_count)

    def _read_sub_blocks(self) -> bytes:
        """Read a label or a code size, and then the sub-blocks with their size bytes, up to the end of the file."""
        file = self._file
        label = file.read(1)
        size_field = file.read(1)
        fragments = [label, size_field]
        block_bytes = int.from_bytes(size_field)
        while block_bytes:
            # Each read includes the size byte of the next sub-block.
            fragment = file.read(block_bytes + 1)
            fragments.append(fragment)
            block_bytes = fragment[block_bytes] if len(fragment) > block_bytes else 0
        return b"".join(fragments)


def _identify_extension(extension: bytes) -> DiscardedFeature:
    """Return the feature in an extension that controls neither a frame nor the loop count."""
    for prefix, feature in _DISCARDED_EXTENSION_FEATURES.items():
        if extension.startswith(prefix):
            return feature
    return DiscardedFeature.OTHER_EXTENSIONS


def _decode_frame(frame: _EncodedFrame, has_trailer: bool) -> AnimationFrame:
    """Decode `frame` to RGBA. Missing pixels are reported as truncation unless the file `has_trailer`."""
    frame_size = (frame.width, frame.height)
    try:
        code_size = frame.data[0]
        index_image = Image.frombytes(
            "L", frame_size, frame.data[1:], "gif", code_size, frame.is_interlaced, _NO_TRANSPARENCY
        )
    except (ValueError, IndexError) as error:
        cause = "damaged GIF file" if has_trailer else TRUNCATED_MESSAGE
        raise InputError(
            f"{cause}: a frame has {len(frame.data):,} bytes of incomplete pixel data; "
            f"expected {frame.width}×{frame.height} pixels"
        ) from error
    indices = np.asarray(index_image)
    color_count = len(frame.palette) // 3
    max_index = indices.max(initial=0)
    if max_index >= color_count and (indices[indices >= color_count] != frame.transparent_index).any():
        raise ValueError(f"palette indices reach {max_index}; expected less than the palette size {color_count}")
    lookup_table = np.zeros((MAX_PALETTE_SIZE, 4), np.uint8)
    lookup_table[:color_count, :3] = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    lookup_table[:color_count, 3] = 255
    has_transparency = frame.transparent_index is not None
    if has_transparency:
        lookup_table[frame.transparent_index, 3] = 0
    pixels = lookup_table.take(indices, axis=0)
    return AnimationFrame(pixels, frame.left, frame.top, frame.disposal, is_blended=has_transparency)
