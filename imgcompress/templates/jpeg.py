"""The template of a JPEG file under a lossy target. A lossless target embeds the file instead."""

import io
from contextlib import suppress
from enum import IntEnum
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from PIL import Image

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import ImageSource
from imgcompress.io.exif import IDENTITY_ORIENTATION, MAX_ORIENTATION, read_orientation
from imgcompress.io.ifd import IfdParser
from imgcompress.io.jpeg_markers import (
    APP0,
    APP2,
    APP14,
    ICC_SIGNATURE,
    JFIF_SIGNATURE,
    PROGRESSIVE_FRAME_MARKERS,
)
from imgcompress.io.jpeg_scans import Segments, find_frame_header, is_lossy_jpeg, list_exif_fragments, read_segments
from imgcompress.io.metadata import parse_metadata
from imgcompress.io.orientation import restore_orientation
from imgcompress.io.pixels import get_full_scale
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.templates.base import FileTemplate, TemplateError
from imgcompress.templates.jpeg_segments import JpegContent

_MAX_SIDE_LENGTH = 65500  # The limit of libjpeg.
_EXTENDED_BIT_DEPTH = 12

# These fields are in the frame header.
_COMPONENT_ID_FIELDS = slice(6, None, 3)
_SAMPLING_FACTOR_FIELDS = slice(7, None, 3)
_SAMPLING_FACTOR_RADIX = 16  # The horizontal factor is the high nibble, and the vertical factor is the low nibble.
_CMYK_COMPONENT_COUNT = 4

# libjpeg ignores a JFIF or an Adobe segment that is shorter than this.
_MIN_JFIF_PAYLOAD_BYTES = 14
_MIN_ADOBE_PAYLOAD_BYTES = 12
_ADOBE_SIGNATURE = b"Adobe"
_ADOBE_TRANSFORM_OFFSET = 11
_ADOBE_RGB_TRANSFORM = 0
_ADOBE_YCBCR_TRANSFORM = 1


class _ColorModel(IntEnum):
    """The components of the source file. The values are part of the format."""

    GRAY = 0
    YCBCR = 1
    RGB = 2
    CMYK = 3  # The reader converts CMYK and YCCK to sRGB, so the restored file has YCbCr components.


class _Subsampling(IntEnum):
    """The chroma subsampling of the restored file. The values are part of the format, and equal Pillow's."""

    NONE = 0
    HORIZONTAL = 1
    HORIZONTAL_AND_VERTICAL = 2


_IMAGECODECS_SUBSAMPLINGS = {
    _Subsampling.NONE: "444",
    _Subsampling.HORIZONTAL: "422",
    _Subsampling.HORIZONTAL_AND_VERTICAL: "420",
}


class _CodingParameters(NamedTuple):
    orientation: int  # The EXIF orientation that the reader applied.
    color_model: _ColorModel
    subsampling: _Subsampling
    is_progressive: bool


def parse_template_orientation(data: bytes) -> int:
    """Return the EXIF orientation of the source file from the result of `JpegTemplate.serialize`."""
    return _read_orientation_field(BinaryReader(data))


def _read_orientation_field(reader: BinaryReader) -> int:
    return reader.read_varint("orientation", IDENTITY_ORIENTATION, MAX_ORIENTATION)


class JpegTemplate(FileTemplate):
    """The APPn and COM segments and the trailer of a JPEG file, and the parameters to encode its frame again."""

    preserves_layout = False

    def __init__(self, parameters: _CodingParameters, content: JpegContent) -> None:
        self._parameters = parameters
        self._content = content
        if parameters.color_model == _ColorModel.CMYK:
            self.discarded_features = (DiscardedFeature.CMYK,)

    @classmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        if is_lossless:
            raise TemplateError("a JPEG template cannot restore the samples exactly")
        segments = list(read_segments(file))
        if not is_lossy_jpeg(segments):
            raise TemplateError("it uses the lossless JPEG process, and a template restores only DCT-based JPEG")
        frame_marker, frame_header = find_frame_header(segments)
        color_model = _infer_color_model(segments, frame_header)
        parameters = _CodingParameters(
            orientation=_read_applied_orientation(segments),
            color_model=color_model,
            subsampling=_select_subsampling(frame_header, color_model),
            is_progressive=frame_marker in PROGRESSIVE_FRAME_MARKERS,
        )
        file.seek(0)
        content = JpegContent.from_bytes(file.read())
        if color_model == _ColorModel.CMYK:
            content = content._replace(header_segments=_convert_cmyk_segments(content.header_segments))
        return cls(parameters, content)

    def serialize(self) -> bytes:
        parameters = self._parameters
        values = (parameters.orientation, parameters.color_model, parameters.subsampling, parameters.is_progressive)
        return b"".join(serialize_varint(int(value)) for value in values) + self._content.serialize()

    @classmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        reader = BinaryReader(data)
        orientation = _read_orientation_field(reader)
        color_model = _ColorModel(reader.read_varint("color_model", 0, max(_ColorModel)))
        max_subsampling = max(_Subsampling) if color_model == _ColorModel.YCBCR else _Subsampling.NONE
        subsampling = _Subsampling(reader.read_varint("subsampling", 0, max_subsampling))
        is_progressive = bool(reader.read_varint("is_progressive", 0, 1))
        content = JpegContent.parse(reader)
        reader.check_end("JPEG template")
        _check_image(image, color_model)
        return cls(_CodingParameters(orientation, color_model, subsampling, is_progressive), content)

    def write_converted_file(self, source: ImageSource, file: BinaryIO, quality: int) -> None:
        (stack,) = source.read_frames().stacks
        (pixels,) = restore_orientation(stack, self._parameters.orientation).data
        if self._parameters.color_model == _ColorModel.GRAY:
            pixels = pixels[..., 0]
        encode_pixels = _encode_8_bit_pixels if pixels.dtype == np.uint8 else _encode_12_bit_pixels
        stream = encode_pixels(pixels, self._parameters, quality)
        for buffer in self._content.assemble_file(stream):
            file.write(buffer)


def _check_image(image: ImageData, color_model: _ColorModel) -> None:
    """Raise DamagedFileError unless a JPEG file with `color_model` can store `image`."""
    if image.frame_count != 1:
        raise DamagedFileError(f"frame_count is {image.frame_count}; expected 1 for a JPEG template")
    spec = image.stacks[0].spec
    if spec.has_alpha:
        raise DamagedFileError("the frame has an alpha channel; expected none for a JPEG template")
    if spec.dtype not in (np.uint8, np.uint16):
        raise DamagedFileError(f"dtype is {spec.dtype}; expected uint8 or uint16 for a JPEG template")
    if max(spec.width, spec.height) > _MAX_SIDE_LENGTH:
        raise DamagedFileError(
            f"the frame is {spec.width}×{spec.height}; expected sides of at most {_MAX_SIDE_LENGTH} for a JPEG template"
        )
    expected_channel_count = 1 if color_model == _ColorModel.GRAY else 3
    if spec.channel_count != expected_channel_count:
        raise DamagedFileError(
            f"channel_count is {spec.channel_count}; expected {expected_channel_count} for color_model {color_model}"
        )


def _read_applied_orientation(segments: Segments) -> int:
    """Return the orientation in the first EXIF block, which may span several segments."""
    exif_data = b"".join(list_exif_fragments(segments))
    exif = parse_metadata({"exif": exif_data}).exif
    return read_orientation(IfdParser(exif)) if exif else IDENTITY_ORIENTATION


def _infer_color_model(segments: Segments, frame_header: bytes) -> _ColorModel:
    """Infer the color model as libjpeg does: from JFIF, else from the last Adobe segment, else from component IDs."""
    component_ids = frame_header[_COMPONENT_ID_FIELDS]
    if len(component_ids) == 1:
        return _ColorModel.GRAY
    if len(component_ids) == _CMYK_COMPONENT_COUNT:
        return _ColorModel.CMYK
    is_rgb = component_ids == b"RGB"
    for marker, payload in segments:
        if marker == APP0 and payload.startswith(JFIF_SIGNATURE) and len(payload) >= _MIN_JFIF_PAYLOAD_BYTES:
            return _ColorModel.YCBCR
        if _is_adobe_segment(marker, payload):
            is_rgb = payload[_ADOBE_TRANSFORM_OFFSET] == _ADOBE_RGB_TRANSFORM
    return _ColorModel.RGB if is_rgb else _ColorModel.YCBCR


def _is_adobe_segment(marker: int, payload: bytes) -> bool:
    return marker == APP14 and payload.startswith(_ADOBE_SIGNATURE) and len(payload) >= _MIN_ADOBE_PAYLOAD_BYTES


def _select_subsampling(frame_header: bytes, color_model: _ColorModel) -> _Subsampling:
    """Return the coarsest subsampling that Pillow supports and that retains the chroma resolution of the source."""
    if color_model != _ColorModel.YCBCR:
        return _Subsampling.NONE
    factors = np.array([divmod(field, _SAMPLING_FACTOR_RADIX) for field in frame_header[_SAMPLING_FACTOR_FIELDS]])
    max_chroma_factors = factors[1:].max(axis=0)
    is_horizontally_halved, is_vertically_halved = factors[0] >= 2 * max_chroma_factors
    if not is_horizontally_halved:
        return _Subsampling.NONE
    return _Subsampling.HORIZONTAL_AND_VERTICAL if is_vertically_halved else _Subsampling.HORIZONTAL


def _convert_cmyk_segments(segments: Segments) -> Segments:
    """Return `segments` without the CMYK profile, and with Adobe segments that declare YCbCr components."""
    converted_segments = []
    for marker, payload in segments:
        if _is_adobe_segment(marker, payload):
            adobe_payload = bytearray(payload)
            adobe_payload[_ADOBE_TRANSFORM_OFFSET] = _ADOBE_YCBCR_TRANSFORM
            converted_segments.append((marker, bytes(adobe_payload)))
        elif not (marker == APP2 and payload.startswith(ICC_SIGNATURE)):
            converted_segments.append((marker, payload))
    return converted_segments


def _encode_8_bit_pixels(pixels: np.ndarray, parameters: _CodingParameters, quality: int) -> bytes:
    """Encode uint8 `pixels` of shape (height, width[, 3]) as a JPEG file."""
    image = Image.fromarray(pixels)

    def encode_image(*, is_progressive: bool) -> bytes:
        buffer = io.BytesIO()
        image.save(
            buffer,
            "jpeg",
            quality=quality,
            subsampling=int(parameters.subsampling),
            progressive=is_progressive,
            keep_rgb=parameters.color_model == _ColorModel.RGB,
        )
        return buffer.getvalue()

    if parameters.is_progressive:
        # Pillow's buffer for a progressive file has 1 or 2 bytes per pixel, which is insufficient for noise.
        with suppress(OSError):
            return encode_image(is_progressive=True)
    return encode_image(is_progressive=False)


def _encode_12_bit_pixels(pixels: np.ndarray, parameters: _CodingParameters, quality: int) -> bytes:
    """Encode full-range uint16 `pixels` of shape (height, width[, 3]) as a sequential 12-bit JPEG file."""
    # Pillow encodes only 8 bits, and restoring an 8-bit file starts faster without this import.
    import imagecodecs

    full_scale = get_full_scale(pixels.dtype)
    scale = (2**_EXTENDED_BIT_DEPTH - 1) / full_scale
    lookup_table = np.rint(np.arange(full_scale + 1) * scale).astype(np.uint16)
    stream = imagecodecs.jpeg8_encode(
        lookup_table[pixels],
        level=quality,
        bitspersample=_EXTENDED_BIT_DEPTH,
        subsampling=_IMAGECODECS_SUBSAMPLINGS[parameters.subsampling],
        outcolorspace="RGB" if parameters.color_model == _ColorModel.RGB else None,
    )
    return bytes(stream)
