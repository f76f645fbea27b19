"""Parsing and formatting of option values: numbers, fractions, sizes, slices and choices.

Every parser takes the option `name` for its error message and a `value` of any type, and raises UsageError.
"""

import math
import re
import sys
from collections.abc import Sequence

from imgcompress.exceptions import UsageError

_BYTE_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_PIXEL_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_INT64_LIMIT = 2**63
_NUMBER_PATTERN = re.compile(r"(?P<number>[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(?P<unit>.*)")
_DIGIT_GROUPS_PATTERN = re.compile(r"[1-9]\d{0,2}(?P<separator>[,_ '])\d{3}(?:(?P=separator)\d{3})*(?![\d.,])")


def split_number(name: str, value: object) -> tuple[float, str]:
    """Split `value` into a finite number, with a decimal point or comma, and its lowercase unit suffix."""
    text = " ".join(str(value).lower().split())
    if digit_groups := _DIGIT_GROUPS_PATTERN.match(text):
        grouped_digits = digit_groups.group()
        digits = grouped_digits.replace(digit_groups["separator"], "")
        unit = text[digit_groups.end() :]
        # A single comma is a thousands separator in "1,500 bytes", but may be a decimal comma in "1,500 KB".
        if grouped_digits.count(",") == 1 and unit.strip() not in ("", "b", "bytes"):
            decimal_text = grouped_digits.replace(",", ".")
            raise UsageError(f"{name} {value} is ambiguous: write {digits}{unit} or {decimal_text}{unit}")
        text = digits + unit
    if match := _NUMBER_PATTERN.fullmatch(text):
        number = float(match["number"].replace(",", "."))
        if math.isfinite(number):
            return number, match["unit"]
    raise UsageError(f"{name} needs a number, not {str(value)!r}")


def parse_number(name: str, value: object, *units: str) -> float:
    """Parse a number with an optional suffix from `units`, which does not scale it."""
    number, unit = split_number(name, value)
    if unit and unit not in units:
        expected_suffix = " or ".join([*units, "no unit"])
        raise UsageError(f"{name} needs a number, not {str(value)!r}; expected {expected_suffix} after the number")
    return number


def parse_integer(name: str, value: object, min_value: int) -> int:
    """Parse an integer of at least `min_value`."""
    if type(value) is int and min_value <= value <= sys.maxsize:
        return value
    number = parse_number(name, value)
    if not number.is_integer() or number < min_value:
        raise UsageError(f"{name} must be an integer of at least {min_value}, not {value}")
    return int(number)


def parse_fraction(name: str, value: object) -> float:
    """Parse a fraction in (0, 1], such as "0.95", "0,95" or "95%"."""
    number, unit = split_number(name, value)
    fraction = round(number / 100, 12) if unit == "%" else number
    if unit not in ("", "%") or not 0 < fraction <= 1:
        raise UsageError(f"{name} must be above 0 and at most 1, such as 0.95 or 95%, not {value}")
    return fraction


def parse_byte_count(name: str, value: object) -> int:
    """Parse a size in bytes, such as 40000, "40 kb", "1.5MB" or "64KiB"."""
    number, unit = split_number(name, value)
    unit_prefix = re.sub("b(ytes?)?$", "", unit)
    multiplier = _BYTE_MULTIPLIERS.get(unit_prefix)
    if multiplier is None:
        raise UsageError(f"{name} must be a size such as 40KB, 1.5MB or 64KiB, not {value}")
    if not 1 <= number * multiplier < _INT64_LIMIT:
        raise UsageError(f"{name} must be a size such as 40KB, 1.5MB or 64KiB, not {value}; expected 1 to 2**63 - 1 B")
    if multiplier == 1 and re.search(r"\.\d{3}(?!\d)", str(value)):
        raise UsageError(f"{name} {value} is ambiguous: write bytes without a decimal point, or add a unit, such as KB")
    if multiplier == 1 and not number.is_integer():
        raise UsageError(f"{name} {value} is not an integer number of bytes; add a unit, such as KB or MB")
    return int(round(number * multiplier, 6))


def parse_pixel_count(name: str, value: object) -> int:
    """Parse a pixel count, such as 800000000, "8e8" or "800MP"."""
    number, unit = split_number(name, value)
    unit_prefix = re.sub("px?$", "", unit)
    multiplier = _PIXEL_MULTIPLIERS.get(unit_prefix)
    if multiplier is None:
        raise UsageError(f"{name} must be a number of pixels such as 800000000 or 800MP, not {value}")
    if not 1 <= number * multiplier < _INT64_LIMIT:
        raise UsageError(
            f"{name} must be a number of pixels such as 800000000 or 800MP, not {value}; expected 1 to 2**63 - 1"
        )
    return round(number * multiplier)


def parse_slice(name: str, value: object) -> slice:
    """Parse a slice object, an index such as "7", or Python slice syntax such as "100:110", "-3:" or "::2"."""
    text = str(value).replace(" ", "")
    if isinstance(value, slice):
        text = f"{value.start}:{value.stop}:{value.step}".replace("None", "")
    match = re.fullmatch(r"(-?\d+)?(?::(-?\d+)?(?::(-?0*[1-9]\d*)?)?)?", text)
    if not text or match is None:
        raise UsageError(f"{name} must be a range such as 100:110, zero-based with an exclusive end, not {value}")
    if ":" not in text:
        index = int(text)
        stop_index = None if index == -1 else index + 1
        return slice(index, stop_index)
    start, stop, step = (None if group is None else int(group) for group in match.groups())
    return slice(start, stop, step)


def parse_choice(name: str, value: object, choices: Sequence[str]) -> str:
    """Return the element of the lowercase `choices` that matches `value`, ignoring case."""
    choice = str(value).lower()
    if choice not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return choice


def format_bytes(byte_count: float) -> str:
    """Format a size with three significant digits and decimal units (1 KB = 1000 B)."""
    scaled_size = byte_count
    for unit in ("B", "KB", "MB"):
        if scaled_size < 999.5:  # A larger value rounds to four digits.
            return f"{scaled_size:.3g} {unit}"
        scaled_size /= 1000
    return f"{scaled_size:,.2f} GB"
