"""A Zarr 3 codec, registered by its entry point. Select it with ``serializer={"name": "imgcompress"}``."""

import asyncio
import struct
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from imgcompress.api.compression import compress, decompress
from imgcompress.exceptions import DamagedFileError, UsageError
from imgcompress.utils.parallel import limit_threads
from imgcompress.utils.units import parse_number
from imgcompress.zarr_quantization import quantize_chunk

_PADDING_SIGNATURE = b"LRKP"
_PADDING_HEADER = struct.Struct("<4sQ")  # The signature, and the bits of the padding value.


@dataclass(frozen=True)
class ImgcompressCodec(ArrayBytesCodec):
    """Store each chunk as a .lrk file, whose height and width are the last two axes of the chunk.

    Parameters
    ----------
    max_error : float, default 0
        The maximum absolute error of any sample, in the units of the values that the codec receives. 0 is lossless.

    Raises
    ------
    UsageError
        If `max_error` is negative or a percentage, or on a write with `max_error` after a flattening filter.
    """

    max_error: float = 0
    is_fixed_size = False

    def __post_init__(self) -> None:
        if str(self.max_error).endswith("%"):
            raise UsageError(
                f"max_error must be an absolute error, not {self.max_error}: a codec cannot read the value range"
            )
        max_error = parse_number("max_error", self.max_error)
        if max_error < 0:
            raise UsageError(f"max_error must be at least 0, not {self.max_error}")
        object.__setattr__(self, "max_error", max_error)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Create the codec from its entry in the array metadata."""
        configuration = data.get("configuration", {})
        if unknown_names := configuration.keys() - {"max_error"}:
            raise UsageError(f"the imgcompress codec has no option {min(unknown_names)!r}; expected max_error")
        return cls(**configuration)

    def to_dict(self) -> dict[str, Any]:
        """Return the codec's entry in the array metadata."""
        configuration = {"max_error": self.max_error} if self.max_error else {}
        return {"name": "imgcompress", "configuration": configuration}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        """Validate the dtype when the array is created."""
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.kind not in "buif":
            raise UsageError(f"the imgcompress codec supports booleans, integers and floats, not {dtype}")
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        """Raise NotImplementedError, as Zarr requires of a codec with a variable output size."""
        raise NotImplementedError

    async def _encode_single(self, chunk: NDBuffer, spec: ArraySpec) -> Buffer:
        data = await asyncio.to_thread(_encode_chunk, chunk.as_numpy_array(), spec, self.max_error)
        return spec.prototype.buffer.from_bytes(data)

    async def _decode_single(self, data: Buffer, spec: ArraySpec) -> NDBuffer:
        chunk = await asyncio.to_thread(_decode_chunk, data.to_bytes(), spec)
        return spec.prototype.nd_buffer.from_numpy_array(chunk)


def _encode_chunk(chunk: np.ndarray, spec: ArraySpec, max_error: float) -> bytes:
    # The numcodecs filters Delta and FixedScaleOffset flatten the chunk without updating `spec`. The codec receives no
    # other information about filters, so it cannot distinguish the two.
    if max_error and chunk.shape != spec.shape:
        raise UsageError(
            f"max_error={max_error:g} cannot be guaranteed after a filter that flattens chunks, such as Delta or "
            f"FixedScaleOffset (received the shape {chunk.shape}, expected {spec.shape}); "
            "remove the filter or max_error"
        )
    samples = _reinterpret_dtype(chunk, spec).reshape(spec.shape)
    frames = _reshape_to_frames(samples)
    if frames.dtype == bool:  # Zarr restores the dtype, so `compress` need not warn of a conversion.
        frames = frames.view(np.uint8)
    elif max_error:
        frames = quantize_chunk(frames, max_error, _cast_fill_value(spec, frames.dtype))
    cropped_frames = _crop_padding(frames)
    with limit_threads(1):  # Zarr and Dask process many chunks in parallel.
        data = compress(cropped_frames[..., None], lossless=True)
    if cropped_frames.shape == frames.shape:
        return data
    padding_bits = int(_view_bits(frames)[-1, -1, -1])
    return _PADDING_HEADER.pack(_PADDING_SIGNATURE, padding_bits) + data


def _decode_chunk(data: bytes, spec: ArraySpec) -> np.ndarray:
    padding_bits = None
    if data.startswith(_PADDING_SIGNATURE) and len(data) >= _PADDING_HEADER.size:
        _, padding_bits = _PADDING_HEADER.unpack_from(data)
        data = data[_PADDING_HEADER.size :]
    with limit_threads(1):
        stored_frames = np.asarray(decompress(data))

    chunk = np.empty(spec.shape, stored_frames.dtype)
    if padding_bits is None:  # Earlier releases cropped the fill value without a header.
        chunk[...] = _cast_fill_value(spec, chunk.dtype)
    elif padding_bits.bit_length() <= 8 * chunk.itemsize:
        _view_bits(chunk)[...] = padding_bits
    else:
        raise DamagedFileError(f"the padding value {padding_bits:#x} has more bits than the dtype {chunk.dtype}")

    is_single_row = stored_frames.shape[:2] == (1, 1)  # Earlier releases stored a flattened chunk as one long row.
    frames = chunk.reshape(1, 1, -1) if is_single_row else _reshape_to_frames(chunk)
    stored_region = tuple(map(slice, stored_frames.shape[:3]))
    destination_view = frames[stored_region][..., None]
    if stored_frames.shape != destination_view.shape:
        raise DamagedFileError(
            f"the stored shape {stored_frames.shape} does not match the chunk shape {spec.shape}; "
            f"expected {destination_view.shape}"
        )
    destination_view[...] = stored_frames
    return _reinterpret_dtype(chunk, spec)


def _reshape_to_frames(chunk: np.ndarray) -> np.ndarray:
    """Return a view of shape (frame_count, height, width). A chunk with fewer than two axes has a height of 1."""
    height, width = (1, 1, *chunk.shape)[-2:]
    return chunk.reshape(-1, height, width)


def _crop_padding(frames: np.ndarray) -> np.ndarray:
    """Remove the trailing frames, rows and columns that equal the last sample, such as Zarr's padding."""
    bits = _view_bits(frames)  # Comparing bits also matches NaN.
    is_data = bits != bits[-1, -1, -1]
    region = []
    for reduced_axes in ((1, 2), (0, 2), (0, 1)):
        data_indices = np.flatnonzero(is_data.any(axis=reduced_axes))
        last_index = data_indices.max(initial=0)
        region.append(slice(last_index + 1))
    return frames[tuple(region)]


def _view_bits(values: np.ndarray) -> np.ndarray:
    """Return a view of `values` as unsigned integers with the same item size and byte order."""
    return values.view(f"{values.dtype.byteorder}u{values.itemsize}")


def _reinterpret_dtype(chunk: np.ndarray, spec: ArraySpec) -> np.ndarray:
    """Return the bits of `chunk` with the dtype of `spec`, if the item sizes are equal.

    Booleans are stored as uint8, and the BitRound filter passes floats as integers.
    """
    dtype = spec.dtype.to_native_dtype()
    if chunk.itemsize != dtype.itemsize:
        return chunk
    dtype_in_chunk_byte_order = dtype.newbyteorder(chunk.dtype.byteorder)
    reinterpreted_chunk = chunk.view(dtype_in_chunk_byte_order)
    return reinterpreted_chunk.astype(dtype, copy=False)


@np.errstate(all="ignore")
def _cast_fill_value(spec: ArraySpec, dtype: np.dtype) -> np.ndarray:
    """Return the fill value as a 0-D array. A filter that changes the dtype does not convert the fill value."""
    return np.asarray(spec.fill_value).astype(dtype)
