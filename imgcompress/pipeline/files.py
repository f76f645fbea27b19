"""Access to the bytes of an input, which is a path or an in-memory file."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from imgcompress.exceptions import InputError
from imgcompress.image.data import SourceFileInfo
from imgcompress.io.registry import SIGNATURE_BYTES, identify_format
from imgcompress.lrk.container import MAGIC, ByteSource, starts_with_slab
from imgcompress.lrk.provenance import DIGEST_BYTES


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Raise InputError instead of OSError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from error


@contextmanager
def open_input(file: Path | bytes) -> Iterator[BinaryIO]:
    """Open `file` as a binary stream. An OSError inside the context becomes an InputError."""
    with translate_os_errors():
        stream = io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")
        with stream:
            yield stream


def read_signature(file: Path | bytes) -> bytes:
    """Return the leading bytes that identify the format of `file`."""
    with open_input(file) as stream:
        return stream.read(SIGNATURE_BYTES)


def is_lrk_file(file: Path | bytes) -> bool:
    """Return whether `file` starts with the .lrk magic number."""
    return read_signature(file).startswith(MAGIC)


def compute_digest(file: Path | bytes) -> bytes:
    """Return the truncated SHA-256 digest of `file`, as the `made` chunk stores it."""
    with open_input(file) as stream:
        return hashlib.file_digest(cast(io.BufferedIOBase, stream), "sha256").digest()[:DIGEST_BYTES]


def buffer_pipe(path: Path) -> Path | bytes:
    """Return the contents of a pipe or a device, which can be read only once, or the path of a regular file."""
    with translate_os_errors():
        return path if path.is_file() else path.read_bytes()


def read_file_info(file: Path | bytes) -> SourceFileInfo:
    """Return the size, the format and the digest of an image file or a .lrk file."""
    with open_input(file) as stream:
        signature = stream.read(SIGNATURE_BYTES)
        size_bytes = stream.seek(0, io.SEEK_END)
    format_name = "lrk" if signature.startswith(MAGIC) else identify_format(signature)
    return SourceFileInfo(size_bytes, format_name, compute_digest(file), file)


def check_file_unchanged(file_info: SourceFileInfo) -> None:
    """Raise InputError if the file no longer has the digest that was recorded when it was opened."""
    if file_info.file is None:
        return
    digest = compute_digest(file_info.file)
    if digest != file_info.digest:
        raise InputError(
            "the file changed while it was being compressed: "
            f"its digest is {digest.hex()}; expected {file_info.digest.hex()}"
        )


def read_lrk_bytes(file: Path | bytes) -> ByteSource:
    """Return the bytes of a .lrk file, or only the signature of a file in another format.

    A file with slabs may exceed the available memory, so its bytes are read on access.
    """
    if isinstance(file, bytes):
        return memoryview(file)
    with open_input(file) as stream:
        signature = stream.read(SIGNATURE_BYTES)
        if starts_with_slab(signature) and stream.seekable():
            return _LazyFileBytes(file)
        if not signature.startswith(MAGIC):
            return memoryview(signature)
        return memoryview(signature + stream.read())


class _LazyFileBytes:
    """A ByteSource that reads each requested slice from a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size_bytes = path.stat().st_size

    def __len__(self) -> int:
        return self._size_bytes

    def __getitem__(self, byte_slice: slice) -> memoryview:
        offsets = range(self._size_bytes)[byte_slice]
        with open_input(self._path) as stream:
            stream.seek(offsets.start)
            return memoryview(stream.read(len(offsets)))
