"""The gzip layer of files such as .nii.gz. Readers and templates only see the decompressed content."""

import gzip
import io
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from imgcompress.exceptions import InputError
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, get_file_size
from imgcompress.io.gzip_signature import GZIP_SIGNATURE

DEFAULT_HEADER = GZIP_SIGNATURE + bytes(6) + b"\xff"  # No flags, no time and an unknown operating system.

_MAX_IN_MEMORY_BYTES = 1 << 26
_COPY_BLOCK_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 17
# The fields of RFC 1952.
_FLAGS_INDEX = 3
_EXTRA_FLAGS_INDEX = 8
_NAME_FLAG = 8
_COMMENT_FLAG = 16
_EXTRA_FIELD_FLAG = 4
_FASTEST_EXTRA_FLAG = 4
_TRAILER_STRUCT = struct.Struct("<II")


def is_gzip_file(file: BinaryIO) -> bool:
    """Return whether `file` is compressed with gzip, and rewind it."""
    file.seek(0)
    signature = file.read(len(GZIP_SIGNATURE))
    file.seek(0)
    return signature == GZIP_SIGNATURE


@contextmanager
def open_decompressed(file: BinaryIO) -> Iterator[BinaryIO]:
    """Yield the content of a gzip file as a private temporary file, or `file` itself if it is not compressed.

    Every backward seek in a gzip stream would decompress it from the start.
    """
    if not is_gzip_file(file):
        yield file
        return
    with tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES) as content:
        try:
            shutil.copyfileobj(gzip.GzipFile(fileobj=file, mode="rb"), content, _COPY_BLOCK_BYTES)
        except EOFError as error:
            raise InputError(f"{TRUNCATED_MESSAGE}: its gzip stream has no end marker") from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"damaged gzip stream: {error}") from error
        except OSError as error:
            raise InputError(f"cannot be decompressed into {tempfile.gettempdir()}: {error.strerror}") from error
        content.seek(0)
        yield cast(BinaryIO, content)


def estimate_content_bytes(file: BinaryIO) -> int:
    """Estimate the decompressed size of a gzip file from its trailer, which stores it modulo 2³²."""
    size_bytes = get_file_size(file)
    file.seek(max(size_bytes - _TRAILER_STRUCT.size // 2, 0))
    return max(int.from_bytes(file.read(), "little"), size_bytes)


def read_gzip_header(file: BinaryIO) -> bytes:
    """Return the header of a valid gzip file with its time, name and comment, or b"" for an uncompressed file.

    The extra field and the checksum are omitted, because they can describe the compressed data.
    """
    if not is_gzip_file(file):
        return b""
    data = file.read(_MAX_HEADER_BYTES)
    header = bytearray(data[: len(DEFAULT_HEADER)])
    offset = len(header)
    if header[_FLAGS_INDEX] & _EXTRA_FIELD_FLAG:
        offset += 2 + int.from_bytes(data[offset : offset + 2], "little")
    header[_FLAGS_INDEX] &= _NAME_FLAG | _COMMENT_FLAG
    text_count = header[_FLAGS_INDEX].bit_count()
    texts = data[offset:].split(b"\0", text_count)[:text_count]
    return bytes(header) + b"".join(text + b"\0" for text in texts)


@contextmanager
def open_gzip_writer(file: BinaryIO, header: bytes) -> Iterator[BinaryIO]:
    """Yield a sequential file that compresses to `file` after `header`, or `file` itself if `header` is empty."""
    if not header:
        yield file
        return
    is_fastest = header[_EXTRA_FLAGS_INDEX] == _FASTEST_EXTRA_FLAG
    writer = _GzipWriter(file, zlib.Z_BEST_SPEED if is_fastest else zlib.Z_DEFAULT_COMPRESSION)
    file.write(header)
    yield cast(BinaryIO, writer)
    writer.write_trailer()


class _GzipWriter(io.RawIOBase):
    """The deflate stream and the trailer of a gzip member. `gzip.GzipFile` cannot write a given header."""

    def __init__(self, file: BinaryIO, level: int) -> None:
        self._file = file
        self._compressor = zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
        self._checksum = 0
        self._written_bytes = 0

    def write(self, buffer: Any) -> int:
        self._file.write(self._compressor.compress(buffer))
        self._checksum = zlib.crc32(buffer, self._checksum)
        self._written_bytes += len(buffer)
        return len(buffer)

    def write_trailer(self) -> None:
        self._file.write(self._compressor.flush())
        self._file.write(_TRAILER_STRUCT.pack(self._checksum, self._written_bytes % 2**32))
