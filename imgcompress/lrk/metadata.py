"""The metadata chunks: color, resolution, EXIF, XMP, TIFF tags, frame timing, frame names and axes."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.scaling import SampleScaling
from imgcompress.lrk.binary import (
    BinaryReader,
    serialize_deflated,
    serialize_exact_values,
    serialize_length_prefixed,
    serialize_varint,
)
from imgcompress.lrk.container import Chunks
from imgcompress.lrk.header import Header
from imgcompress.options.values import are_valid_axis_letters
from imgcompress.utils.limits import MAX_METADATA_BYTES, check_limit


class _FieldChunk(NamedTuple):
    """A chunk that stores one bytes-valued field of `Metadata`."""

    tag: bytes
    field_name: str
    fixed_bytes: int | None = None  # The length of uncompressed content; None for a compressed blob.


# These constants are part of the format. The chunks are written in the order of the table.
_FIELD_CHUNKS = (
    _FieldChunk(b"ICCP", "icc"),
    _FieldChunk(b"EXIF", "exif"),
    _FieldChunk(b"XMPD", "xmp"),
    _FieldChunk(b"CMAP", "color_map"),
    _FieldChunk(b"NODV", "nodata"),
    _FieldChunk(b"MAPT", "map_tags"),
    _FieldChunk(b"STKT", "stack_tags"),
    _FieldChunk(b"vmsk", "mask_band"),
    _FieldChunk(b"GAMA", "gamma", fixed_bytes=4),
    _FieldChunk(b"CHRM", "chromaticities", fixed_bytes=32),
    _FieldChunk(b"SRGB", "srgb", fixed_bytes=1),
    _FieldChunk(b"CICP", "cicp", fixed_bytes=4),
)
_RESOLUTION_TAG = b"DPIS"
TIMING_TAG = b"TIME"
_FRAME_NAMES_TAG = b"NAME"
_AXES_TAG = b"AXES"
_SCALING_TAG = b"SCAL"
_SCALING_STRUCT = struct.Struct("<2d")
_RESOLUTION_STRUCT = struct.Struct("<2d")
_DPI_UPPER_BOUND = 2**32  # A resolution must be strictly below this value.
_MAX_DURATION_MILLISECONDS = 2**32
_MAX_LOOP_COUNT = 2**32
_MAX_BLOB_BYTES = 1 << 30

METADATA_TAGS = (
    *(chunk.tag for chunk in _FIELD_CHUNKS),
    _RESOLUTION_TAG,
    TIMING_TAG,
    _FRAME_NAMES_TAG,
    _AXES_TAG,
    _SCALING_TAG,
)
_BLOB_TAGS = (*(chunk.tag for chunk in _FIELD_CHUNKS if chunk.fixed_bytes is None), _FRAME_NAMES_TAG)


def serialize_metadata_chunks(image: ImageData) -> dict[bytes, bytes]:
    """Return the metadata chunks of `image`, keyed by tag. Fields with an invalid length or value are omitted."""
    chunks = {}
    for chunk in _FIELD_CHUNKS:
        value = getattr(image.metadata, chunk.field_name)
        if not value:
            continue
        if chunk.fixed_bytes is None:
            chunks[chunk.tag] = _serialize_blob(value)
        elif len(value) == chunk.fixed_bytes:
            chunks[chunk.tag] = value
    if image.metadata.dpi and _is_valid_resolution(image.metadata.dpi):
        chunks[_RESOLUTION_TAG] = _RESOLUTION_STRUCT.pack(*image.metadata.dpi)
    if image.metadata.scalings:
        chunks[_SCALING_TAG] = b"".join(_SCALING_STRUCT.pack(*scaling) for scaling in image.metadata.scalings)
    if image.durations:
        durations = np.array(image.durations, np.float64).clip(0, _MAX_DURATION_MILLISECONDS)
        loop_count = min(image.loop_count, _MAX_LOOP_COUNT)
        chunks[TIMING_TAG] = serialize_varint(loop_count) + serialize_exact_values(durations)
    if image.frame_names:
        encoded_names = "\0".join(image.frame_names).encode(errors="surrogateescape")
        chunks[_FRAME_NAMES_TAG] = _serialize_blob(encoded_names)
    if image.axes:
        axis_lengths = b"".join(map(serialize_varint, image.axes.lengths))
        chunks[_AXES_TAG] = serialize_length_prefixed(image.axes.letters.encode()) + axis_lengths
    return chunks


def check_metadata_size(chunks: Chunks, max_pixels: int) -> None:
    """Raise InputError if the declared total size of the decompressed blobs exceeds the limit for `max_pixels`."""
    declared_bytes = sum(BinaryReader(chunks[tag]).read_varint("blob_bytes") for tag in _BLOB_TAGS if tag in chunks)
    check_limit(declared_bytes, "bytes of metadata", MAX_METADATA_BYTES, max_pixels)


def parse_metadata(chunks: Chunks, get_header: Callable[[], Header]) -> Metadata:
    """Parse the chunks that store the fields of `Metadata`. `get_header` is called only to validate scalings."""
    fields: dict[str, Any] = {}
    for chunk in _FIELD_CHUNKS:
        if chunk.tag not in chunks:
            continue
        if chunk.fixed_bytes is None:
            fields[chunk.field_name] = _parse_blob(chunk.field_name, chunks[chunk.tag])
        else:
            fields[chunk.field_name] = _parse_fixed_length_field(chunk.field_name, chunks[chunk.tag], chunk.fixed_bytes)
    dpi = _parse_resolution(chunks[_RESOLUTION_TAG]) if _RESOLUTION_TAG in chunks else None
    scalings = _parse_scalings(chunks[_SCALING_TAG], get_header()) if _SCALING_TAG in chunks else None
    return Metadata(dpi=dpi, scalings=scalings, **fields)


def _parse_scalings(content: bytes | memoryview, header: Header) -> tuple[SampleScaling, ...]:
    data = _parse_fixed_length_field("scalings", content, len(header.stacks) * _SCALING_STRUCT.size)
    scalings = tuple(map(SampleScaling._make, _SCALING_STRUCT.iter_unpack(data)))
    for scaling, spec in zip(scalings, header.specs, strict=True):
        if not scaling.is_valid or spec.has_alpha:
            raise DamagedFileError(
                f"a stack has {scaling} and has_alpha={spec.has_alpha}; "
                "expected finite values, a nonzero scale and no alpha"
            )
    return scalings


def parse_timing(chunks: Chunks, frame_count: int) -> tuple[tuple[float, ...], int]:
    """Return the duration of each frame in milliseconds and the loop count, or ``((), 0)`` without a TIME chunk."""
    if TIMING_TAG not in chunks:
        return (), 0
    reader = BinaryReader(chunks[TIMING_TAG])
    loop_count = reader.read_varint("loop_count", 0, _MAX_LOOP_COUNT)
    durations = reader.read_exact_values("durations", frame_count, np.dtype(np.float64))
    reader.check_end("TIME chunk")
    is_valid = (durations >= 0) & (durations <= _MAX_DURATION_MILLISECONDS)
    if not is_valid.all():
        frame_index = int(is_valid.argmin())
        raise DamagedFileError(
            f"the duration of frame {frame_index} is {durations[frame_index]} ms; "
            f"expected 0 to {_MAX_DURATION_MILLISECONDS}"
        )
    return tuple(durations.tolist()), loop_count


def parse_frame_names(chunks: Chunks, frame_count: int) -> tuple[str, ...]:
    """Return the name of each frame, or an empty tuple without a NAME chunk."""
    if _FRAME_NAMES_TAG not in chunks:
        return ()
    encoded_names = _parse_blob("frame_names", chunks[_FRAME_NAMES_TAG])
    name_count = encoded_names.count(b"\0") + 1
    if name_count != frame_count:
        raise DamagedFileError(f"frame_names has {name_count} entries; expected {frame_count}, one per frame")
    return tuple(encoded_names.decode(errors="surrogateescape").split("\0"))


def parse_axes(chunks: Chunks, header: Header) -> Axes | None:
    """Return the axes of the source array after checking them against `header`, or None without an AXES chunk."""
    if _AXES_TAG not in chunks:
        return None
    reader = BinaryReader(chunks[_AXES_TAG])
    encoded_letters = reader.read_length_prefixed("axis_letters")
    letters = bytes(encoded_letters).decode(errors="replace")
    if not are_valid_axis_letters(letters):
        raise DamagedFileError(f"axis_letters is {letters!r:.40}; expected 2 to 8 axis letters that include Y and X")
    axis_lengths = []
    for _ in letters:
        axis_length = reader.read_varint("axis_length", 1)
        axis_lengths.append(axis_length)
    axes = Axes(letters, tuple(axis_lengths))
    reader.check_end("AXES chunk")
    spec = header.stacks[0].spec
    if len(header.stacks) > 1 or spec.has_alpha:
        raise DamagedFileError(
            f"the file has axes {letters} with stack_count={len(header.stacks)} and has_alpha={spec.has_alpha}; "
            "expected one stack without alpha"
        )
    if axes.stack_shape != spec.shape:
        raise DamagedFileError(f"the axes {letters} have the stack shape {axes.stack_shape}; expected {spec.shape}")
    return axes


def _serialize_blob(blob: bytes) -> bytes:
    return serialize_varint(len(blob)) + serialize_deflated(blob)


def _parse_blob(field_name: str, content: bytes | memoryview) -> bytes:
    reader = BinaryReader(content)
    blob_bytes = reader.read_varint(field_name, 0, _MAX_BLOB_BYTES)
    blob = reader.read_deflated(field_name, blob_bytes)
    reader.check_end(field_name)
    return blob


def _parse_fixed_length_field(field_name: str, content: bytes | memoryview, expected_bytes: int) -> bytes:
    if len(content) != expected_bytes:
        raise DamagedFileError(f"{field_name} has {len(content)} bytes; expected {expected_bytes}")
    return bytes(content)


def _is_valid_resolution(dpi: tuple[float, float]) -> bool:
    return all(0 < value < _DPI_UPPER_BOUND for value in dpi)


def _parse_resolution(content: bytes | memoryview) -> tuple[float, float]:
    """Return the horizontal and the vertical resolution in dots per inch."""
    packed_dpi = _parse_fixed_length_field("dpi", content, _RESOLUTION_STRUCT.size)
    dpi = _RESOLUTION_STRUCT.unpack(packed_dpi)
    if not _is_valid_resolution(dpi):
        raise DamagedFileError(f"dpi is {dpi}; expected values above 0 and below {_DPI_UPPER_BOUND}")
    return dpi
