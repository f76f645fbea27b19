"""Lossless transcoding of a JPEG file to JPEG XL (chunk type JPEG). Decoding restores the file byte for byte."""

from imgcompress.exceptions import DamagedFileError, InputError
from imgcompress.utils.limits import MAX_SAMPLES, check_image_size
from imgcompress.utils.parallel import get_thread_count

MIN_SIZE_RATIO = 0.6

_JPEG_SIGNATURE = b"\xff\xd8"
_CODESTREAM_SIGNATURE = b"\xff\x0a"

# The JPEG XL container. A partial codestream box has a 4-byte sequence number after its header.
_BOX_HEADER_BYTES = 8
_BOX_SIZE_FIELD = slice(0, 4)
_BOX_TYPE_FIELD = slice(4, 8)
_CODESTREAM_OFFSET_BY_BOX_TYPE = {b"jxlc": _BOX_HEADER_BYTES, b"jxlp": _BOX_HEADER_BYTES + 4}

# The size header of a JPEG XL codestream.
_SIZE_HEADER_FIELD = slice(2, 12)
_DIMENSION_BIT_COUNTS = (9, 13, 18, 30)
_ASPECT_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}


def encode_file(file_bytes: bytes) -> bytes | None:
    """Transcode a JPEG file to JPEG XL.

    Parameters
    ----------
    file_bytes : bytes
        The contents of the source file.

    Returns
    -------
    bytes or None
        A JPEG XL container, or None if the file is not a JPEG file, does not round-trip exactly, or libjxl
        is not installed.
    """
    if not file_bytes.startswith(_JPEG_SIGNATURE):
        return None
    import imagecodecs

    # libjxl rejects some JPEG variants, such as CMYK and arithmetic coding, and a damaged file may not round-trip.
    try:
        payload = bytes(imagecodecs.jpegxl_encode_jpeg(file_bytes, numthreads=get_thread_count()))
        restored_bytes = decode_file(memoryview(payload), MAX_SAMPLES)
    except (RuntimeError, ValueError, ImportError, InputError):
        return None
    return payload if restored_bytes == file_bytes else None


def decode_file(payload: memoryview, max_pixels: int) -> bytes:
    """Restore the JPEG file from the output of `encode_file`.

    Parameters
    ----------
    payload : memoryview
        The content of the chunk.
    max_pixels : int
        The limit on the pixel count, which is checked before libjxl allocates memory.

    Returns
    -------
    bytes
        The contents of the source file.
    """
    import imagecodecs

    height, width = _parse_image_size(_find_codestream(payload))
    check_image_size([(1, height, width, 1)], max_pixels)
    try:
        return bytes(imagecodecs.jpegxl_decode_jpeg(bytes(payload), numthreads=get_thread_count()))
    except ImportError as error:
        raise InputError(f"decoding requires imagecodecs with JPEG XL support: {error}") from None
    except (RuntimeError, ValueError) as error:
        raise DamagedFileError(f"libjxl cannot restore the JPEG file from the JPEG payload ({error})") from error


def _find_codestream(container: memoryview) -> memoryview:
    """Return the remainder of `container` from the start of the codestream in the first box that contains one."""
    while True:
        box_bytes = int.from_bytes(container[_BOX_SIZE_FIELD])
        box_type = bytes(container[_BOX_TYPE_FIELD])
        if box_bytes < _BOX_HEADER_BYTES or box_type in _CODESTREAM_OFFSET_BY_BOX_TYPE:
            break
        container = container[box_bytes:]
    codestream = container[_CODESTREAM_OFFSET_BY_BOX_TYPE.get(box_type, _BOX_HEADER_BYTES) :]
    signature = bytes(codestream[: len(_CODESTREAM_SIGNATURE)])
    if signature != _CODESTREAM_SIGNATURE:
        raise DamagedFileError(
            f"JPEG XL codestream signature in the JPEG payload is {signature!r}; expected {_CODESTREAM_SIGNATURE!r}"
        )
    return codestream


def _parse_image_size(codestream: memoryview) -> tuple[int, int]:
    """Return the height and the width from the size header of `codestream`."""
    remaining_bits = int.from_bytes(codestream[_SIZE_HEADER_FIELD], "little")

    def read_bits(bit_count: int) -> int:
        nonlocal remaining_bits
        remaining_bits, value = divmod(remaining_bits, 1 << bit_count)
        return value

    def read_dimension(is_multiple_of_8: bool) -> int:
        if is_multiple_of_8:
            return 8 * (1 + read_bits(5))
        bit_count = _DIMENSION_BIT_COUNTS[read_bits(2)]
        return 1 + read_bits(bit_count)

    is_multiple_of_8 = bool(read_bits(1))
    height = read_dimension(is_multiple_of_8)
    aspect_ratio_code = read_bits(3)
    if aspect_ratio_code not in _ASPECT_RATIOS:
        return height, read_dimension(is_multiple_of_8)
    numerator, denominator = _ASPECT_RATIOS[aspect_ratio_code]
    return height, height * numerator // denominator
