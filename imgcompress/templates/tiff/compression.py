"""The lossless TIFF compressions that a template can reproduce."""

import io
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, TIFF, TiffFile

# The arguments are the uint8 rows of a segment, with shape (height, row_bytes), and its width in pixels.
_Encoder = Callable[[np.ndarray, int], Any]


def _encode_byte_stream(rows: np.ndarray, width: int, *, encoder_name: str, **options: Any) -> bytes:
    """Call a function of imagecodecs by name, because the first access to it imports its codec."""
    return getattr(imagecodecs, encoder_name)(rows.reshape(-1).data, **options)


def _encode_zlib(rows: np.ndarray, width: int, *, level: int) -> bytes:
    return zlib.compress(rows.data, level)


def _encode_packbits(rows: np.ndarray, width: int) -> Any:
    """Encode each row separately, because a run must not cross a row boundary."""
    return imagecodecs.packbits_encode(rows, axis=-1)


def _encode_with_libtiff(rows: np.ndarray, width: int, *, compression: str) -> bytes:
    """Return the single strip of a file that Pillow writes with libtiff, which GDAL and many other programs use."""
    from PIL import Image

    buffer = io.BytesIO()
    if compression == "group4":
        image = Image.frombytes("1", (width, len(rows)), rows.tobytes())
    else:
        image = Image.fromarray(rows)
    image.save(buffer, "tiff", compression=compression, strip_size=rows.size)
    buffer.seek(0)
    page = TiffFile(buffer).pages.first
    (offset,) = page.dataoffsets
    return buffer.getvalue()[offset : offset + page.databytecounts[0]]


# For each compression, the settings of common writers, from the fastest to the slowest. If one of them reproduces the
# source segments, the restored file is identical. The indices are part of the format.
_DEFLATE_ENCODERS: list[_Encoder] = [
    partial(_encode_byte_stream, encoder_name="deflate_encode", level=6),
    partial(_encode_zlib, level=6),
    partial(_encode_byte_stream, encoder_name="deflate_encode", level=7),
    partial(_encode_byte_stream, encoder_name="deflate_encode", level=9),
    partial(_encode_zlib, level=9),
]
ENCODERS: dict[int, list[_Encoder]] = {
    COMPRESSION.NONE: [lambda rows, _: rows.tobytes()],
    COMPRESSION.CCITTFAX4: [partial(_encode_with_libtiff, compression="group4")],
    COMPRESSION.LZW: [
        partial(_encode_byte_stream, encoder_name="lzw_encode"),
        partial(_encode_with_libtiff, compression="tiff_lzw"),
    ],
    COMPRESSION.ADOBE_DEFLATE: _DEFLATE_ENCODERS,
    COMPRESSION.DEFLATE: _DEFLATE_ENCODERS,
    COMPRESSION.PACKBITS: [_encode_packbits],
    COMPRESSION.LZMA: [partial(_encode_byte_stream, encoder_name="lzma_encode")],
    COMPRESSION.ZSTD: [
        *(partial(_encode_byte_stream, encoder_name="zstd_encode", level=level) for level in (3, 9)),
        partial(_encode_with_libtiff, compression="zstd"),
    ],
}


def decompress_rows(data: bytes, compression: int, max_shape: tuple[int, int], width: int) -> np.ndarray:
    """Decompress a segment to its complete rows, as a uint8 array of at most `max_shape`."""
    max_height, row_bytes = max_shape
    if compression == COMPRESSION.CCITTFAX4:
        return np.packbits(imagecodecs.ccittfax4_decode(data, height=max_height, width=width), axis=1)
    decompressed_data = TIFF.DECOMPRESSORS[compression](data, out=max_height * row_bytes)
    samples = np.frombuffer(decompressed_data, np.uint8)
    return samples[: len(samples) // row_bytes * row_bytes].reshape(-1, row_bytes)
