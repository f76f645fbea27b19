"""The factorization methods, with their defaults and the targets and ranks that they accept."""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeGuard

from imgcompress.exceptions import UsageError
from imgcompress.options.target import RANK_RULES, Target, TargetKind
from imgcompress.utils.units import parse_integer

LOSSES = ("frobenius", "kl")
DEFAULT_LOSS = "frobenius"
DEFAULT_MAX_ITER = 300
DEFAULT_TOL = 0.03
DEFAULT_RANK = 32  # For nmf and vq.
DEFAULT_VARIANCE = 0.95  # For pca.

# Both are part of the format.
LAYOUTS = ("planes", "patches", "pixels", "images")
MAX_PATCH_SIZE = 256

_MAX_RANK_RANGE_LENGTH = 1000  # Each rank is a file, so a longer range is probably a mistake.

_COMMON_OPTION_NAMES = ("layout", "patch", "seed", "max_memory")
_COMMON_TARGET_KINDS = (TargetKind.RANK, TargetKind.SIZE, TargetKind.RATIO)
_SPECTRAL_TARGET_KINDS = (*_COMMON_TARGET_KINDS, TargetKind.AUTO, TargetKind.VARIANCE, TargetKind.PSNR)


class Method(NamedTuple):
    """The capabilities and the defaults of a factorization method."""

    name: str
    summary: str
    target_kinds: tuple[TargetKind, ...]
    default_target: Target  # For images; `ic.svd` on a matrix returns all components by default.
    default_layout: str = "planes"
    default_patch_size: int = 8
    option_names: tuple[str, ...] = _COMMON_OPTION_NAMES
    is_truncatable: bool = False  # The components are ordered, so the first N are the rank-N solution.
    is_non_negative: bool = False
    has_label_factor: bool = False  # The left factor is one label per row.
    max_search_rank: int | None = None  # The highest rank that nmf or vq tries for a size target.


METHODS = {
    "svd": Method(
        name="svd",
        summary="Truncated singular value decomposition",
        target_kinds=(*_SPECTRAL_TARGET_KINDS, TargetKind.ENERGY),
        default_target=Target(TargetKind.BAND_PSNR, 30),
        is_truncatable=True,
    ),
    "pca": Method(
        name="pca",
        summary="Principal component analysis",
        target_kinds=(*_SPECTRAL_TARGET_KINDS, TargetKind.MLE),
        default_target=Target(TargetKind.VARIANCE, DEFAULT_VARIANCE),
        option_names=(*_COMMON_OPTION_NAMES, "standardize"),
        is_truncatable=True,
    ),
    "nmf": Method(
        name="nmf",
        summary="Non-negative matrix factorization",
        target_kinds=_COMMON_TARGET_KINDS,
        default_target=Target(TargetKind.RANK, DEFAULT_RANK),
        option_names=(*_COMMON_OPTION_NAMES, "loss", "max_iter", "tol"),
        is_non_negative=True,
    ),
    "vq": Method(
        name="vq",
        summary="Vector quantization by k-means",
        target_kinds=_COMMON_TARGET_KINDS,
        default_target=Target(TargetKind.RANK, DEFAULT_RANK),
        default_layout="patches",
        default_patch_size=4,
        has_label_factor=True,
        max_search_rank=4096,
    ),
}

# `compress` selects among codecs, so it has targets but no factorization options.
COMPRESS_NAME = "compress"
COMPRESS_TARGET_KINDS = (
    TargetKind.QUALITY,
    TargetKind.PHOTO_QUALITY,
    TargetKind.PSNR,
    TargetKind.SIZE,
    TargetKind.RATIO,
    TargetKind.MAX_ERROR,
    TargetKind.LOSSLESS,
)


def is_rank_list(value: object) -> TypeGuard[Iterable[object]]:
    """Return whether `value` is an iterable other than a string or a 0-D array."""
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "shape", None) != ()


def parse_ranks(method: Method, value: object) -> tuple[Target, ...]:
    """Parse one rank or a list of ranks and inclusive ranges, such as "1-5,10", and remove duplicates."""
    text = ",".join(map(str, value)) if is_rank_list(value) else str(value)
    compact_text = re.sub(r"(?<=\d)(?:\s+[-–]\s+|–)(?=\d)", "-", text)
    tokens = re.split(r"[,;\s]+", compact_text.strip(",;[]() "))
    if any(re.fullmatch(r"0\d\d", token) for token in tokens[1:]):
        raise UsageError(f"rank {text} is ambiguous: commas separate ranks, so omit the thousands separator")
    expanded_tokens = [rank_token for token in tokens for rank_token in _expand_rank_range(token)]
    targets = [_parse_rank(method, token.lower()) for token in expanded_tokens]
    return tuple(dict.fromkeys(targets))


def _expand_rank_range(token: str) -> list[str]:
    """Return the ranks of a range such as "1-10", or `token` alone if it is not a range."""
    match = re.fullmatch(r"(\d+)-(\d+)", token)
    if match is None:
        return [token]
    first_rank = parse_integer("rank", match[1], 1)
    last_rank = parse_integer("rank", match[2], 1)
    if first_rank > last_rank:
        raise UsageError(f"rank range {token} is descending; expected {last_rank}-{first_rank}")
    if last_rank - first_rank >= _MAX_RANK_RANGE_LENGTH:
        raise UsageError(f"rank range {token} is too long; expected at most {_MAX_RANK_RANGE_LENGTH:,} ranks")
    return [str(rank) for rank in range(first_rank, last_rank + 1)]


def _parse_rank(method: Method, token: str) -> Target:
    if token not in RANK_RULES:
        return Target(TargetKind.RANK, parse_integer("rank", token, 1))
    if token not in method.target_kinds:
        supporting_names = [name for name, known_method in METHODS.items() if token in known_method.target_kinds]
        raise UsageError(f"rank {token} is for {' and '.join(supporting_names)}, not {method.name}")
    return Target(TargetKind(token))
