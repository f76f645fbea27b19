"""The template of a PNG file: all bytes before and after its IDAT chunks.

The sample data is the unfiltered scanlines of all passes.
"""

import io
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import BinaryIO, Self

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io import png_writer
from imgcompress.io.exif import IDENTITY_ORIENTATION, MAX_ORIENTATION, read_orientation
from imgcompress.io.ifd import IfdParser
from imgcompress.io.metadata import parse_metadata
from imgcompress.io.orientation import compute_stored_spec, restore_orientation
from imgcompress.io.pixels import get_unsigned_dtype
from imgcompress.io.png_chunks import serialize_chunk
from imgcompress.io.png_metadata import PngMetadataParser
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed, serialize_varint
from imgcompress.templates.base import Buffer, FileTemplate, TemplateError
from imgcompress.templates.palette import InversePalette, create_palette
from imgcompress.templates.png_scanlines import (
    PngHeader,
    compress_scanlines,
    iter_decompressed_scanlines,
    iter_packed_scanlines,
    unpack_indices,
)
from imgcompress.templates.png_structure import (
    convert_prefix,
    create_plain_header,
    find_layout_payloads,
    iter_chunks,
    split_file,
)

_MAX_DATA_CHUNK_BYTES = 1 << 20


class _LayoutMode(IntEnum):
    """The relation between the restored layout and that of the source file. The values are part of the format."""

    PRESERVED = 0
    CONVERTED = 1
    CONVERTED_WITHOUT_FALLBACK_IMAGE = 2


class PngTemplate(FileTemplate):
    """The template of a PNG file. If the layout is converted, `prefix` already describes the new layout."""

    def __init__(self, layout_mode: _LayoutMode, orientation: int, prefix: bytes, suffix: bytes) -> None:
        self._layout_mode = layout_mode
        self._orientation = orientation  # The EXIF orientation that the reader applied.
        self._prefix = prefix
        self._suffix = suffix
        self._layout_payloads = find_layout_payloads(prefix)
        self._header = PngHeader.parse(self._layout_payloads[b"IHDR"])
        self._inverse_palette: InversePalette | None = None
        self.preserves_layout = layout_mode == _LayoutMode.PRESERVED
        if layout_mode == _LayoutMode.CONVERTED_WITHOUT_FALLBACK_IMAGE:
            self.discarded_features = (DiscardedFeature.FALLBACK_IMAGE,)

    @classmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        image = source.placeholder
        is_animated = bool(image.durations)
        if is_animated and is_lossless:
            raise TemplateError("the frames of an animated PNG are composited when they are decoded")
        prefix, stream_fragments, suffix = split_file(file, drop_animation=is_animated)
        orientation = _find_orientation(prefix + suffix)
        spec = compute_stored_spec(image.stacks[0].spec, orientation)
        template = cls(_LayoutMode.PRESERVED, orientation, prefix, suffix)
        header = template._header
        plain_header = create_plain_header(spec)
        has_plain_layout = header._replace(is_interlaced=False) == plain_header
        if is_animated or not (is_lossless or has_plain_layout):
            layout_mode = _LayoutMode.CONVERTED
            if DiscardedFeature.FALLBACK_IMAGE in image.discarded_features:
                layout_mode = _LayoutMode.CONVERTED_WITHOUT_FALLBACK_IMAGE
            return cls(layout_mode, orientation, convert_prefix(prefix, plain_header), suffix)
        if header.has_palette:
            indices = unpack_indices(header, iter_decompressed_scanlines(header, stream_fragments))
            template._inverse_palette = InversePalette.from_indices(template._create_palette(spec), indices)
        return template

    def serialize(self) -> bytes:
        fields = [
            serialize_varint(self._layout_mode),
            serialize_varint(self._orientation),
            serialize_length_prefixed(self._prefix),
            serialize_length_prefixed(self._suffix),
        ]
        if self._inverse_palette is not None:
            fields.append(self._inverse_palette.serialize())
        return b"".join(fields)

    @classmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        reader = BinaryReader(data)
        layout_mode = _LayoutMode(reader.read_varint("layout_mode", 0, max(_LayoutMode)))
        orientation = reader.read_varint("orientation", IDENTITY_ORIENTATION, MAX_ORIENTATION)
        prefix = bytes(reader.read_length_prefixed("prefix"))
        suffix = bytes(reader.read_length_prefixed("suffix"))
        spec = compute_stored_spec(image.stacks[0].spec, orientation)
        try:
            template = cls(layout_mode, orientation, prefix, suffix)
            template._check_frame_count(image)
            template._check_header(spec)
            if template._header.has_palette:
                template._inverse_palette = InversePalette.parse(reader, template._create_palette(spec))
        except TemplateError as error:
            raise DamagedFileError(f"the PNG template is invalid, because {error}") from error
        reader.check_end("PNG template")
        return template

    def iter_sample_data(self, source: ImageSource) -> Iterator[Buffer]:
        """Yield one buffer per pass."""
        samples = self._compute_stored_samples(self._read_stored_stack(source))
        for scanlines in iter_packed_scanlines(self._header, samples):
            yield scanlines.reshape(-1).data

    def read_sample_data(self, file: BinaryIO) -> Iterator[Buffer]:
        for scanlines in iter_decompressed_scanlines(self._header, split_file(file).stream_fragments):
            yield scanlines.reshape(-1).data

    def write_file(self, sample_data: Iterable[Buffer], file: BinaryIO) -> None:
        stream = compress_scanlines(self._header, sample_data)
        file.write(self._prefix)
        for offset in range(0, len(stream), _MAX_DATA_CHUNK_BYTES):
            fragments = serialize_chunk(b"IDAT", stream[offset : offset + _MAX_DATA_CHUNK_BYTES])
            file.write(b"".join(fragments))
        file.write(self._suffix)

    def write_converted_file(self, source: ImageSource, file: BinaryIO, quality: int) -> None:
        image = source.placeholder
        stack = self._read_stored_stack(source)
        image_without_metadata = ImageData((stack,), durations=image.durations, loop_count=image.loop_count)
        plain_file = io.BytesIO()
        png_writer.write_image(MemorySource(image_without_metadata), plain_file, quality)
        file.write(self._prefix)
        for chunk in iter_chunks(plain_file):
            if chunk.chunk_type != b"IHDR":
                file.write(chunk.data)
        file.write(self._suffix)

    def _check_frame_count(self, image: ImageData) -> None:
        if len(image.stacks) != 1:
            raise TemplateError(f"the image has {len(image.stacks)} stacks; expected 1")
        expected_count = 1 if self.preserves_layout else max(len(image.durations), 1)
        if image.frame_count != expected_count:
            raise TemplateError(f"the image has {image.frame_count} frames; expected {expected_count}")

    def _check_header(self, spec: StackSpec) -> None:
        header = self._header
        if self.preserves_layout:
            has_matching_channels = header.has_palette or spec.channel_count == header.color_channel_count
            has_required_alpha = spec.has_alpha or not header.has_alpha
            is_matching_layout = has_matching_channels and has_required_alpha
        else:
            is_matching_layout = header == create_plain_header(spec) and spec.channel_count in (1, 3)
        is_matching_size = (header.width, header.height) == (spec.width, spec.height)
        if not (is_matching_layout and is_matching_size and spec.dtype == get_unsigned_dtype(header.bit_depth)):
            raise TemplateError(f"its IHDR is {header}; expected one for {FrameStack.from_spec(spec).describe_frame()}")

    def _create_palette(self, spec: StackSpec) -> np.ndarray:
        payload = self._layout_payloads.get(b"PLTE", b"")
        colors = np.frombuffer(payload, np.uint8, len(payload) // 3 * 3).reshape(-1, 3)
        return create_palette(colors, self._layout_payloads.get(b"tRNS", b""), spec)

    def _read_stored_stack(self, source: ImageSource) -> FrameStack:
        """Return the frames of `source` in the orientation of the file."""
        (stack,) = source.read_frames().stacks
        return restore_orientation(stack, self._orientation)

    def _compute_stored_samples(self, stack: FrameStack) -> np.ndarray:
        """Return the samples or indices of the single frame, with shape (height, width, samples_per_pixel)."""
        if self._inverse_palette is not None:
            return self._inverse_palette.compute_indices(stack)[..., None]
        # Without an alpha channel in the file, the alpha of `stack` results from the color key in tRNS.
        (samples,) = stack.interleave_alpha() if self._header.has_alpha else stack.data
        if self._header.bit_depth < 8:
            return samples >> (8 - self._header.bit_depth)
        return samples


def _find_orientation(file_data: bytes) -> int:
    """Return the EXIF orientation that the reader finds in the chunks of `file_data`."""
    metadata_parser = PngMetadataParser()
    for chunk in iter_chunks(io.BytesIO(file_data)):
        if chunk.has_valid_checksum:
            metadata_parser.parse_chunk(chunk.chunk_type, chunk.payload)
    exif = parse_metadata(metadata_parser.info).exif
    return read_orientation(IfdParser(exif)) if exif else IDENTITY_ORIENTATION
