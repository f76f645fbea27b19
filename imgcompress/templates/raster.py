"""The common logic of the formats that store their samples uncompressed, in one range of the file."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.file_utils import read_exact
from imgcompress.lrk.binary import BinaryReader, serialize_exact_values, serialize_length_prefixed
from imgcompress.templates.base import Buffer, FileTemplate
from imgcompress.templates.sparse_file import ByteRange, SparseFile, read_range_blocks

_BLOCK_SAMPLE_COUNT = 1 << 18


class RetainedData(NamedTuple):
    """The bytes before and after the raster, which is the range of a file that contains its samples."""

    prefix: bytes
    suffix: bytes

    @classmethod
    def from_file(cls, file: BinaryIO, raster_range: ByteRange) -> "RetainedData":
        """Read `file` except for `raster_range`. Raise TemplateError if the range ends after the end of the file."""
        retained_data = SparseFile.from_file(file, [raster_range]).retained_data
        return cls(retained_data[: raster_range.offset], retained_data[raster_range.offset :])

    def serialize(self) -> bytes:
        """Return both fields with their lengths (part of the format)."""
        return serialize_length_prefixed(self.prefix) + serialize_length_prefixed(self.suffix)

    @classmethod
    def parse(cls, reader: BinaryReader) -> "RetainedData":
        """Invert `serialize`."""
        prefix = bytes(reader.read_length_prefixed("prefix"))
        suffix = bytes(reader.read_length_prefixed("suffix"))
        return cls(prefix, suffix)


class RasterTemplate(FileTemplate):
    """A template whose sample data is the raster of `raster_bytes` bytes, including any padding.

    If the layout is converted, the prefix and `iter_sample_data` already describe the new layout.
    """

    def __init__(self, retained_data: RetainedData, raster_bytes: int) -> None:
        self._retained_data = retained_data
        self._raster_bytes = raster_bytes

    def read_sample_data(self, file: BinaryIO) -> Iterator[Buffer]:
        return read_range_blocks(file, ByteRange(len(self._retained_data.prefix), self._raster_bytes))

    def write_file(self, sample_data: Iterable[Buffer], file: BinaryIO) -> None:
        file.write(self._retained_data.prefix)
        for buffer in sample_data:
            file.write(buffer)
        file.write(self._retained_data.suffix)

    def write_converted_file(self, source: ImageSource, file: BinaryIO, quality: int) -> None:
        self.write_file(self.iter_sample_data(source), file)


class PaddingBits(NamedTuple):
    """The bits of the rows of a raster that belong to no sample, such as the fourth byte of a 32-bit RGB pixel."""

    column_indices: np.ndarray  # The offsets in a row of the bytes that have padding bits.
    values: np.ndarray  # Those bytes without their sample bits, with shape (height, len(column_indices)).

    @classmethod
    def from_rows(cls, rows: np.ndarray, sample_mask: np.ndarray) -> "PaddingBits":
        """Extract the bits of `rows`, of shape (height, row_bytes), that are 0 in the row `sample_mask`."""
        column_indices = np.flatnonzero(~sample_mask)
        return cls(column_indices, rows[:, column_indices] & ~sample_mask[column_indices])

    def serialize(self) -> bytes:
        """Return the values, or no bytes if the rows have no padding (part of the format)."""
        return serialize_exact_values(self.values) if self.values.size else b""

    @classmethod
    def parse(cls, reader: BinaryReader, height: int, sample_mask: np.ndarray) -> "PaddingBits":
        """Invert `serialize`."""
        column_indices = np.flatnonzero(~sample_mask)
        values = np.empty(0, np.uint8)
        if len(column_indices):
            values = reader.read_exact_values("padding_bits", height * len(column_indices), values.dtype)
        return cls(column_indices, values.reshape(height, len(column_indices)))

    def insert_bits(self, rows: np.ndarray, row_slice: slice) -> None:
        """Set the padding bits of `rows`, which are the rows `row_slice` of the raster and have padding bits of 0."""
        rows[:, self.column_indices] |= self.values[row_slice]


def read_rows(file: BinaryIO, offset: int, height: int, row_bytes: int) -> np.ndarray:
    """Read the raster at `offset` as a uint8 array of shape (height, row_bytes)."""
    file.seek(offset)
    return np.frombuffer(read_exact(file, height * row_bytes), np.uint8).reshape(height, row_bytes)


def iter_array_sections(source: ImageSource, *, is_row_major: bool = True) -> Iterator[np.ndarray]:
    """Yield consecutive sections of the array of a single stack, in its axes. Axes of length 1 may differ."""
    axes = source.placeholder.axes
    has_contiguous_frames = is_row_major and (axes is None or axes.is_sequential)
    for stack in source.iter_slabs() if has_contiguous_frames else source.read_frames().stacks:
        yield stack.data if axes is None else axes.replace_frame_count(stack.frame_count).to_array(stack.data)


def iter_array_blocks(array: np.ndarray, order: Literal["C", "F"]) -> Iterator[np.ndarray]:
    """Yield the samples in `order` as 1-D blocks, each of which is valid only until the next one is requested."""
    # Buffering transposes the array block by block, without a complete copy.
    return map(np.asarray, np.nditer(array, ["external_loop", "buffered"], order=order, buffersize=_BLOCK_SAMPLE_COUNT))


def get_stack_spec(image: ImageData) -> StackSpec:
    """Return the spec of the stack of `image`. Raise DamagedFileError if it has several stacks."""
    if len(image.stacks) != 1:
        raise DamagedFileError(f"the image has {len(image.stacks)} stacks; expected 1 for its template")
    return image.stacks[0].spec


def get_frame_spec(image: ImageData) -> StackSpec:
    """Return the spec of the frame of `image`. Raise DamagedFileError if it has several frames."""
    if image.frame_count != 1:
        raise DamagedFileError(f"the image has {image.frame_count} frames; expected 1 for its template")
    return image.stacks[0].spec
