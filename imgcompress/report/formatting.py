"""Text formatting of file names, counts and metrics."""

import math
import re
from collections.abc import Sequence

MAX_LISTED_NAME_COUNT = 3
NOT_APPLICABLE = "–"

# Control characters, surrogates (undecodable file name bytes), line separators and bidirectional formatting marks.
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_ESCAPED_BYTE_CODE_POINTS = range(0xDC80, 0xDD00)  # The "surrogateescape" error handler maps bytes to this range.
_ROUNDING_TOLERANCE = 1e-12
_MIN_ROUNDED_SIZE_RATIO = 1.1  # A smaller size increase is formatted with one decimal.


def escape_control_characters(text: object) -> str:
    """Return `text` as a string that cannot control a terminal and that is encodable as UTF-8."""
    return _UNPRINTABLE_PATTERN.sub(_escape_character, str(text))


def _escape_character(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    if code_point <= 0xFF or code_point in _ESCAPED_BYTE_CODE_POINTS:
        return f"\\x{code_point & 0xFF:02x}"
    return f"\\u{code_point:04x}"


def format_title(name: str, subject: str) -> str:
    """Return `subject` prefixed with the input `name`, which is empty for an array."""
    return f"{escape_control_characters(name)}: {subject}" if name else subject


def format_count(count: int, singular_noun: str, plural_noun: str = "") -> str:
    """Return `count` and the matching noun. `plural_noun` defaults to `singular_noun` with the suffix "s"."""
    if count == 1:
        return f"1 {singular_noun}"
    noun = plural_noun or f"{singular_noun}s"
    return f"{count:,} {noun}"


def format_truncated_list(names: Sequence[str]) -> str:
    """Return the first `MAX_LISTED_NAME_COUNT` names, followed by the number of omitted names."""
    listed_names = ", ".join(names[:MAX_LISTED_NAME_COUNT])
    omitted_count = len(names) - MAX_LISTED_NAME_COUNT
    return f"{listed_names} and {omitted_count:,} more" if omitted_count > 0 else listed_names


def format_ranks(ranks: Sequence[int] | None) -> str:
    """Return the range of `ranks`, or a single number if all ranks are equal."""
    if not ranks:
        return NOT_APPLICABLE
    if min(ranks) == max(ranks):
        return str(ranks[0])
    return f"{min(ranks)}–{max(ranks)}"


def format_percent(fraction: float, decimal_count: int = 2) -> str:
    """Return `fraction` as a percentage. An inexact value that rounds to 0% or 100% becomes an inequality."""
    text = f"{fraction:z.{decimal_count}%}"
    rounded_percentage = float(text.removesuffix("%"))
    is_rounded_to_bound = 0 < fraction < 1 - _ROUNDING_TOLERANCE and rounded_percentage in (0, 100)
    if not is_rounded_to_bound:
        return text
    resolution = 10.0 ** -(decimal_count + 2)
    return f"<{resolution:.{decimal_count}%}" if fraction < 0.5 else f">{1 - resolution:.{decimal_count}%}"


def format_threshold(fraction: float) -> str:
    """Return a threshold of the variance or the energy as a percentage, without trailing zeros."""
    return f"{fraction * 100:.10g}%"


def format_retained_fraction(explained: float, energy: float | None) -> str:
    """Return the leading measure of an approximation with its name: `energy` for svd, and otherwise `explained`."""
    if energy is None:
        return f"{format_percent(explained, 1)} explained"
    return f"{format_percent(energy)} of the energy"


def format_significant_digits(value: float) -> str:
    """Return `value` with three significant digits, or as an integer where an exponent would not be shorter."""
    if value == 0:
        return "0"
    if 100 <= value < 1e6:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


def format_psnr(psnr: float) -> str:
    """Return a PSNR in dB without the unit, or "exact" if it is infinite."""
    return "exact" if math.isinf(psnr) else f"{psnr:.2f}"


def format_ssimulacra2(score: float | None) -> str:
    """Return an SSIMULACRA 2 score with one decimal."""
    return NOT_APPLICABLE if score is None else f"{score:.1f}"


def format_ssim(ssim: float | None) -> str:
    """Return an SSIM index with three decimals."""
    return NOT_APPLICABLE if ssim is None else f"{ssim:.3f}"


def format_value_count(stored_count: int | None, original_count: int) -> str:
    """Return the number of stored values, followed by its percentage of `original_count`."""
    if not stored_count:
        return NOT_APPLICABLE
    fraction = stored_count / original_count
    count_text = f"{stored_count:,}" if stored_count < 1e6 else f"{stored_count / 1e6:.3g}M"
    decimal_count = 1 if fraction < 0.1 else 0
    return f"{count_text} ({format_percent(fraction, decimal_count)})"


def format_saving(output_bytes: int, input_bytes: int) -> str:
    """Return the size reduction as a percentage, or the size increase followed by "larger"."""
    size_ratio = output_bytes / input_bytes
    if output_bytes <= input_bytes:
        return format_percent(1 - size_ratio, 1)
    return (
        f"{format_percent(size_ratio - 1, 1)} larger"
        if size_ratio < _MIN_ROUNDED_SIZE_RATIO
        else f"{size_ratio - 1:,.0%} larger"
    )


def format_dimensions(width: int, height: int, channel_count: int, frame_count: int) -> str:
    """Return the dimensions of an image. The frame count is omitted for a single frame."""
    text = f"{width}×{height}, {format_count(channel_count, 'channel')}"
    return f"{text}, {frame_count:,} frames" if frame_count > 1 else text
