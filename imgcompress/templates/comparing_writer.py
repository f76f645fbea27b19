"""A file object that compares the bytes that are written to it with an existing file."""

import io
from typing import Any, BinaryIO


class ContentMismatchError(Exception):
    """A write differs from the expected file at the same offset."""


class ComparingWriter(io.RawIOBase):
    """A write-only file that stores nothing, and raises ContentMismatchError. Each offset may be written only once."""

    def __init__(self, expected_file: BinaryIO) -> None:
        self._expected_file = expected_file
        self._expected_bytes = expected_file.seek(0, io.SEEK_END)
        self._offset = 0
        self._written_bytes = 0

    @property
    def is_complete(self) -> bool:
        """Whether every byte of the expected file has been written."""
        return self._written_bytes == self._expected_bytes

    def write(self, buffer: Any) -> int:
        data = bytes(buffer)
        self._expected_file.seek(self._offset)
        if self._expected_file.read(len(data)) != data:
            raise ContentMismatchError(
                f"the {len(data):,} bytes at offset {self._offset:,} differ from the source file"
            )
        self._offset += len(data)
        self._written_bytes += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("whence is SEEK_END; expected SEEK_SET or SEEK_CUR")
        self._offset = offset if whence == io.SEEK_SET else self._offset + offset
        return self._offset
