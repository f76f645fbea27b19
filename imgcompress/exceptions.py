"""Exceptions and warnings. Each message is one line that names the cause."""

from collections.abc import Sequence

NON_FINITE_MESSAGE = "matrix contains NaN or infinity; expected finite values"


class ImgcompressError(Exception):
    """Base class of all exceptions that imgcompress raises intentionally."""


class UsageError(ImgcompressError, ValueError):
    """An option or argument has an invalid value."""


class InputError(ImgcompressError):
    """An input cannot be read as an image, or exceeds a limit."""


class UnsupportedImageError(InputError):
    """A valid image file has a feature that cannot be decoded, such as complex samples. `compress` can embed it."""


class MissingExtraError(InputError):
    """The reader of a file requires a library that is not installed."""


class DamagedFileError(InputError):
    """A .lrk file violates the format specification."""

    def __str__(self) -> str:
        return f"damaged .lrk file: {super().__str__()}"


class TargetError(ImgcompressError):
    """No encoding meets the target."""


class SizeError(TargetError):
    """The smallest possible encoding has `min_bytes` bytes, which exceeds the size target `max_bytes`."""

    def __init__(self, max_bytes: int, min_bytes: int) -> None:
        super().__init__(max_bytes, min_bytes)
        self.max_bytes = max_bytes
        self.min_bytes = min_bytes

    def __str__(self) -> str:
        return f"{self.max_bytes:,} bytes cannot be reached; the smallest file has {self.min_bytes} bytes"


class OutputError(ImgcompressError):
    """A result cannot be written."""


class UnsupportedFormatError(OutputError):
    """A file format cannot store an image for `reason`; the formats in `alternatives` can."""

    def __init__(self, reason: str, alternatives: Sequence[str] = ()) -> None:
        super().__init__(reason, alternatives)
        self.reason = reason
        self.alternatives = tuple(alternatives)

    def __str__(self) -> str:
        if not self.alternatives:
            return self.reason
        *leading_names, last_name = self.alternatives
        if not leading_names:
            return f"{self.reason}; use {last_name}"
        return f"{self.reason}; use {', '.join(leading_names)} or {last_name}"


class NotKeptWarning(UserWarning):
    """A result omits data of its input, beyond the distortion that the target allows."""
