"""The HDUs of a FITS file. astropy tolerates truncation, and trusts the counts in a header, so both are checked."""

import io
from typing import Any, BinaryIO

from astropy.io import fits

from imgcompress.exceptions import InputError
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, check_file_size

DTYPES_BY_BITPIX = {8: "u1", 16: "i2", 32: "i4", 64: "i8", -32: "f4", -64: "f8"}

_EXTENSION_SIGNATURE = b"XTENSION"
_MAX_INDEX = 999  # Of an indexed keyword, such as NAXISn.
_MAX_LENGTH = 2**63 - 1


class _BorrowedFile(io.RawIOBase):
    """A read-only view of the start of a file. astropy closes the file that it is given, and rejects a trailer."""

    def __init__(self, file: BinaryIO, end_offset: int) -> None:
        self._file = file
        self._end_offset = end_offset

    def read(self, size: int = -1) -> bytes:
        remaining_bytes = max(self._end_offset - self._file.tell(), 0)
        return self._file.read(remaining_bytes if size < 0 else min(size, remaining_bytes))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


def read_hdus(file: BinaryIO) -> list[Any]:
    """Return all HDUs without reading or scaling their data. Raise InputError or ValueError if one is invalid."""
    hdu_count = 0
    end_offset = 0
    while hdu_count == 0 or _is_extension_at(file, end_offset):
        end_offset = _check_hdu(file, end_offset, hdu_count)
        hdu_count += 1
    file.seek(0)
    hdus = list(fits.open(_BorrowedFile(file, end_offset), memmap=False, do_not_scale_image_data=True, uint=False))
    valid_count = sum(hasattr(hdu, "fileinfo") for hdu in hdus)
    if valid_count != hdu_count:
        raise ValueError(f"only {valid_count} of its {hdu_count} HDUs conform to the standard")
    return hdus


def get_text(header: fits.Header, keyword: str) -> str:
    """Return the value of an optional keyword, or an empty string if its card is absent or malformed."""
    try:
        return str(header.get(keyword) or "")
    except fits.VerifyError:
        return ""


def _is_extension_at(file: BinaryIO, offset: int) -> bool:
    file.seek(offset)
    prefix = file.read(len(_EXTENSION_SIGNATURE))
    return bool(prefix) and _EXTENSION_SIGNATURE.startswith(prefix)


def _check_hdu(file: BinaryIO, offset: int, number: int) -> int:
    """Validate the HDU at `offset`, and return the offset after its padding, which some programs omit."""
    file.seek(offset)
    try:
        header = fits.Header.fromfile(_BorrowedFile(file, _MAX_LENGTH))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{TRUNCATED_MESSAGE} or damaged: the header of HDU {number} at offset {offset:,} is incomplete"
        ) from error
    data_offset = file.tell()
    if header.get("BITPIX") not in DTYPES_BY_BITPIX:
        raise ValueError(f"BITPIX of HDU {number} is {header.get('BITPIX')}; expected one of {list(DTYPES_BY_BITPIX)}")
    for keyword in ("NAXIS", "ZNAXIS", "TFIELDS"):
        _check_count(header, keyword, _MAX_INDEX, number)
    for keyword in ("PCOUNT", "GCOUNT", *(f"NAXIS{index + 1}" for index in range(header["NAXIS"]))):
        _check_count(header, keyword, _MAX_LENGTH, number)
    if header.get("GROUPS") and header.get("NAXIS1") == 0:  # Random groups do not use the first axis.
        header["NAXIS1"] = 1
    if header.data_size:
        check_file_size(file, data_offset + header.data_size)
    return data_offset + header.data_size_padded


def _check_count(header: fits.Header, keyword: str, max_count: int, number: int) -> None:
    count = header.get(keyword, 0)
    if not isinstance(count, int) or not 0 <= count <= max_count:
        raise ValueError(f"{keyword} of HDU {number} is {count!r}; expected an integer from 0 to {max_count:,}")
