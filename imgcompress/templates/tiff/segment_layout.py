"""The division of a TIFF page into segments (strips or tiles), and their compression."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, PREDICTOR

from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from imgcompress.templates.base import Buffer
from imgcompress.templates.bit_packing import compute_row_bytes
from imgcompress.templates.tiff.compression import ENCODERS, decompress_rows
from imgcompress.templates.tiff.sample_mapping import SampleMapping, serialize_rows

_MAX_TILE_PADDING = 1 << 12
_MAX_TAG_VALUE = 0xFFFF


class Segment(NamedTuple):
    """The part of a strip or tile that is inside the image."""

    plane_index: int
    top: int
    left: int
    height: int
    width: int


class SegmentLayout(NamedTuple):
    """How a page stores the samples of a frame. Consecutive pages usually share one layout."""

    mapping: SampleMapping
    height: int
    width: int
    plane_count: int
    channel_count: int  # The samples per pixel of one plane.
    bit_depth: int
    segment_height: int
    segment_width: int
    is_tiled: bool  # A tile is padded to the full segment size, but the last strip is not.
    compression: int
    encoder_index: int
    predictor: int
    is_bit_order_reversed: bool

    @property
    def is_compressed(self) -> bool:
        return self.compression != COMPRESSION.NONE

    @property
    def segment_count(self) -> int:
        # Both quotients are rounded up.
        row_count = -(-self.height // self.segment_height)
        column_count = -(-self.width // self.segment_width)
        return self.plane_count * row_count * column_count

    @property
    def sample_count(self) -> int:
        return self.plane_count * self.height * self.width * self.channel_count

    def compute_row_bytes(self, width: int) -> int:
        """Return the size of a row of `width` pixels in one plane."""
        return compute_row_bytes(width * self.channel_count, self.bit_depth)

    def compute_padded_bytes(self) -> int:
        """Return the size of all segments of a frame before compression, if each has the full segment size."""
        return self.segment_count * self.segment_height * self.compute_row_bytes(self.segment_width)

    def iter_segments(self) -> Iterator[Segment]:
        """Yield the segments in the order of the offset table."""
        for plane_index in range(self.plane_count):
            for top in range(0, self.height, self.segment_height):
                height = min(self.segment_height, self.height - top)
                for left in range(0, self.width, self.segment_width):
                    yield Segment(plane_index, top, left, height, min(self.segment_width, self.width - left))

    def compress_segment(self, segment: Segment, sample_data: Buffer, byte_order: str) -> bytes:
        """Pad the sample data of `segment` with zeros, and apply the predictor and the compression."""
        rows = np.frombuffer(sample_data, np.uint8).reshape(segment.height, -1)
        if self.is_tiled and (segment.height, segment.width) != (self.segment_height, self.segment_width):
            padding_bytes = self.compute_row_bytes(self.segment_width) - rows.shape[1]
            rows = np.pad(rows, [(0, self.segment_height - segment.height), (0, padding_bytes)])
        if self.predictor == PREDICTOR.HORIZONTAL:
            samples = self._view_samples(rows, byte_order, "u")
            differences = samples.copy()
            differences[:, 1:] -= samples[:, :-1]
            rows = _view_rows(differences)
        elif self.predictor == PREDICTOR.FLOATINGPOINT:
            samples = self._view_samples(rows, byte_order, "f")
            native_samples = samples.astype(samples.dtype.newbyteorder("="))
            rows = _view_rows(imagecodecs.floatpred_encode(native_samples, axis=-2))
        encode_rows = ENCODERS[self.compression][self.encoder_index]
        return self.convert_bit_order(encode_rows(rows, self.segment_width))

    def decompress_segment(self, segment: Segment, data: bytes, byte_order: str) -> Buffer:
        """Invert `compress_segment`. The padding of a compressed segment is not content, and is discarded."""
        max_shape = (self.segment_height, self.compute_row_bytes(self.segment_width))
        rows = decompress_rows(self.convert_bit_order(data), self.compression, max_shape, self.segment_width)
        rows = rows[: segment.height]
        if self.predictor == PREDICTOR.HORIZONTAL:
            differences = self._view_samples(rows, byte_order, "u")
            samples = np.cumsum(differences, axis=1, dtype=differences.dtype.newbyteorder("="))
            rows = serialize_rows(samples, self.bit_depth, byte_order)
        elif self.predictor == PREDICTOR.FLOATINGPOINT:
            samples = imagecodecs.floatpred_decode(self._view_samples(rows, "=", "f"), axis=-2)
            rows = serialize_rows(samples, self.bit_depth, byte_order)
        rows = rows[:, : self.compute_row_bytes(segment.width)].copy()
        padding_bit_count = -segment.width * self.channel_count * self.bit_depth % 8
        rows[:, -1] &= 0xFF << padding_bit_count & 0xFF
        return rows.reshape(-1).data

    def convert_bit_order(self, data: Any) -> Any:
        """Reverse the bits of each byte if FillOrder requires it. The operation is its own inverse."""
        return imagecodecs.bitorder_decode(bytes(data)) if self.is_bit_order_reversed else data

    def _view_samples(self, rows: np.ndarray, byte_order: str, kind: str) -> np.ndarray:
        """View packed rows as an array of shape (height, width, channel_count)."""
        return rows.view(f"{byte_order}{kind}{self.bit_depth // 8}").reshape(len(rows), -1, self.channel_count)

    def serialize(self) -> bytes:
        """Return the fields in their order of declaration (part of the format)."""
        mapping, *values = self
        return mapping.serialize() + b"".join(map(serialize_varint, values))

    @classmethod
    def parse(cls, reader: BinaryReader, mapping: SampleMapping, max_bit_depth: int) -> "SegmentLayout":
        """Invert `serialize`, after the caller has parsed `mapping`."""
        height = reader.read_varint("height", 1)
        width = reader.read_varint("width", 1)
        layout = cls(
            mapping,
            height,
            width,
            plane_count=reader.read_varint("plane_count", 1, _MAX_TAG_VALUE),
            channel_count=reader.read_varint("channel_count", 1, _MAX_TAG_VALUE),
            bit_depth=reader.read_varint("bit_depth", 1, max_bit_depth),
            segment_height=reader.read_varint("segment_height", 1, height + _MAX_TILE_PADDING),
            segment_width=reader.read_varint("segment_width", 1, width + _MAX_TILE_PADDING),
            is_tiled=bool(reader.read_varint("is_tiled", 0, 1)),
            compression=reader.read_varint("compression"),
            encoder_index=reader.read_varint("encoder_index"),
            predictor=reader.read_varint("predictor", PREDICTOR.NONE, PREDICTOR.FLOATINGPOINT),
            is_bit_order_reversed=bool(reader.read_varint("is_bit_order_reversed", 0, 1)),
        )
        encoder_count = len(ENCODERS.get(layout.compression, ()))
        if layout.encoder_index >= encoder_count:
            raise DamagedFileError(
                f"encoder_index is {layout.encoder_index}; expected less than {encoder_count} "
                f"for compression {layout.compression}"
            )
        return layout


def _view_rows(samples: np.ndarray) -> np.ndarray:
    return samples.reshape(len(samples), -1).view(np.uint8)
