"""Parsers for single option values, which may be numbers or command-line text."""

import re

from imgcompress.exceptions import UsageError
from imgcompress.options.target import Target, TargetKind
from imgcompress.options.types import FrameSize
from imgcompress.utils.limits import MAX_PIXELS
from imgcompress.utils.units import (
    parse_byte_count,
    parse_fraction,
    parse_number,
    parse_pixel_count,
    split_number,
)

# 2 to 8 letters that include Y and X. Only Q and I, which mark unknown axes, may repeat.
_AXIS_LETTERS_PATTERN = re.compile(r"(?=.*Y)(?=.*X)(?!.*([^QI]).*\1)[A-Z]{2,8}")


def are_valid_axis_letters(text: str) -> bool:
    """Return whether `text` is a valid string of tifffile axis letters."""
    return bool(_AXIS_LETTERS_PATTERN.fullmatch(text))


def parse_axis_letters(value: object) -> str:
    """Parse axis letters in either case, with optional commas and spaces."""
    letters = re.sub(r"[\s,]", "", str(value)).upper()
    if not are_valid_axis_letters(letters):
        raise UsageError(f"axes must have a unique letter per axis, including Y and X, such as TZCYX, not {value}")
    return letters


def parse_frame_size(value: object) -> FrameSize:
    """Parse a width and a height, such as "128x96" or (128, 96), or one side length for both."""
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*([1-9]\d{0,8})\s*(?:[xX×*,]\s*([1-9]\d{0,8}))?\s*(?:px)?", text)
    if not match:
        raise UsageError(f"resize must be a width and a height in pixels, such as 128x96, not {value}")
    return FrameSize(int(match[1]), int(match[2] or match[1]))


def parse_nodata_text(value: object) -> str:
    """Parse a no-data value, and return its canonical text."""
    text = str(value).strip().lower().replace("−", "-")
    if text == "nan":
        return text
    if re.fullmatch(r"[+-]?\d{1,20}", text):  # A float cannot represent every 64-bit integer.
        return str(int(text))
    return repr(parse_number("nodata", text)).removesuffix(".0")


def parse_max_pixels(value: object) -> int:
    """Parse the pixel limit. None selects the default."""
    return MAX_PIXELS if value is None else parse_pixel_count("max-pixels", value)


def parse_boolean(name: str, value: object) -> bool:
    """Parse a flag, rejecting strings such as "no", which would be true."""
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def parse_quality(value: object, name: str = "quality") -> float:
    """Parse a quality on JPEG's scale."""
    quality = parse_number(name, value, "%")
    if not 1 <= quality <= 100:
        raise UsageError(f"{name} must be from 1 to 100, not {value}")
    return quality


def parse_target(kind: TargetKind, value: object) -> Target:
    """Parse the value of a target option other than the rank."""
    match kind:
        case TargetKind.VARIANCE | TargetKind.ENERGY:
            return Target(kind, parse_fraction(kind.value, value))
        case TargetKind.PSNR:
            return Target(kind, _parse_psnr(value))
        case TargetKind.SIZE:
            return Target(kind, parse_byte_count("size", value))
        case TargetKind.RATIO:
            return Target(kind, _parse_ratio(value))
        case TargetKind.QUALITY:
            return Target(kind, parse_quality(value))
        case TargetKind.PHOTO_QUALITY:
            return Target(kind, parse_quality(value, "photo-quality"))
        case TargetKind.MAX_ERROR:
            return _parse_error_bound(value)
        case _:
            return Target(kind)


def _parse_psnr(value: object) -> float:
    psnr = parse_number("psnr", value, "db")
    if psnr <= 0:
        raise UsageError(f"psnr must be above 0 dB, not {value}")
    return psnr


def _parse_ratio(value: object) -> float:
    ratio, unit = split_number("ratio", value)
    if unit.replace(" ", "") not in ("", "x", "×", ":1") or ratio < 1:
        raise UsageError(f"ratio (raw bytes over file bytes) must be at least 1, such as 20 or 20x, not {value}")
    return ratio


def _parse_error_bound(value: object) -> Target:
    bound, unit = split_number("max-error", value)
    is_percentage = unit == "%"
    if unit not in ("", "%") or bound < 0 or (is_percentage and bound > 100):
        raise UsageError(
            f"max-error must be an absolute error such as 2, or a percentage of the range such as 0.5%, not {value}"
        )
    if bound == 0:
        return Target(TargetKind.LOSSLESS)
    if is_percentage:
        return Target(TargetKind.MAX_RELATIVE_ERROR, bound / 100)
    return Target(TargetKind.MAX_ERROR, bound)
