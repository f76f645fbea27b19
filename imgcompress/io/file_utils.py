"""Size checks and exact reads, with which the format readers detect truncated files."""

import os
from typing import BinaryIO

from imgcompress.exceptions import InputError

TRUNCATED_MESSAGE = "the file is truncated"
# Some decoders silently synthesize missing data. If appending these bytes changes the pixels, the data is truncated.
TRUNCATION_PROBE = bytes(range(254, 0, -1))

_MAX_UNCHECKED_READ_BYTES = 1 << 20


def get_file_size(file: BinaryIO) -> int:
    """Return the size of a seekable file in bytes, without changing its position."""
    position = file.tell()
    size_bytes = file.seek(0, os.SEEK_END)
    file.seek(position)
    return size_bytes


def check_file_size(file: BinaryIO, min_bytes: int) -> None:
    """Raise InputError if `file` is shorter than `min_bytes`."""
    size_bytes = get_file_size(file)
    if size_bytes < min_bytes:
        raise InputError(f"{TRUNCATED_MESSAGE}: its size is {size_bytes:,} bytes; expected at least {min_bytes:,}")


def read_exact(file: BinaryIO, byte_count: int) -> bytes:
    """Read `byte_count` bytes from `file`, and raise InputError if fewer remain."""
    # `read` allocates the requested size, so a large request is validated first.
    if byte_count > _MAX_UNCHECKED_READ_BYTES:
        check_file_size(file, file.tell() + byte_count)
    data = file.read(byte_count)
    if len(data) != byte_count:
        raise InputError(f"{TRUNCATED_MESSAGE}: a read returned {len(data):,} bytes; expected {byte_count:,}")
    return data


def is_padding(data: bytes) -> bool:
    """Return whether `data` is empty or consists only of the fill bytes 0x00 and 0xFF."""
    return not data.strip(b"\0\xff")


def has_content(file: BinaryIO, start_offset: int, end_offset: int | None = None) -> bool:
    """Return whether a byte range of `file` contains anything but padding. By default, it extends to the end."""
    file_bytes = get_file_size(file)
    end_offset = file_bytes if end_offset is None else min(end_offset, file_bytes)
    for offset in range(start_offset, end_offset, _MAX_UNCHECKED_READ_BYTES):
        file.seek(offset)
        block_bytes = min(end_offset - offset, _MAX_UNCHECKED_READ_BYTES)
        if not is_padding(file.read(block_bytes)):
            return True
    return False
