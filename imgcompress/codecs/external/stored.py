"""The unmodified source file as a payload (chunk type FILE)."""

MIN_SIZE_RATIO = 1.0


def encode_file(file_bytes: bytes) -> bytes:
    """Return `file_bytes` unchanged."""
    return file_bytes


def decode_file(payload: memoryview, max_pixels: int) -> bytes:
    """Return a copy of `payload`. `max_pixels` is unused, because no image is decoded."""
    return bytes(payload)
