"""Identification of gzip files and of their content. `--help` imports this module."""

import zlib

from imgcompress.exceptions import InputError

GZIP_SIGNATURE = b"\x1f\x8b\x08"
GZIP_SUFFIX = ".gz"

_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS


def decompress_prefix(file_prefix: bytes, max_bytes: int) -> bytes:
    """Return up to `max_bytes` of the content of a gzip file that starts with `file_prefix`."""
    try:
        return zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(file_prefix, max_bytes)
    except zlib.error as error:
        raise InputError(f"damaged gzip stream: {error}") from error
