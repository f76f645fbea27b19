"""Construction and parsing of output file names, such as "photo.png.svd-r5-gray.lrk".

An output name consists of the input name, an optional tag and a suffix. The tag of a factorization method is
``<method>-<target>[-<layout>][-using][-gray]``. The tag of `compress` is "gray" or empty.
"""

import re
from pathlib import Path
from typing import NamedTuple

from imgcompress.io.registry import get_default_suffix, infer_input_format, infer_output_format, list_ambiguous_formats
from imgcompress.options.methods import METHODS
from imgcompress.options.target import Target, TargetKind
from imgcompress.options.types import EncodeOptions

LRK_SUFFIX = ".lrk"
FACTORS_SUFFIX = ".npz"

_GRAY_TAG = "gray"
_TARGET_TAG_PATTERN = r"[rve]\d[\d.]*|auto|mle|[\d.]+(?:dB|x|[KM]?i?B)"
_METHOD_TAG_PATTERN = re.compile(rf"\.(?P<tag>(?:{'|'.join(METHODS)})-(?:{_TARGET_TAG_PATTERN})(?:-[a-z]+)*)\.\w+$")


class _SizeUnit(NamedTuple):
    symbol: str
    size_bytes: int
    resolution_bytes: int  # The unit is used only for multiples of this size.


_SIZE_UNITS = (
    _SizeUnit("MiB", 2**20, 2**20),
    _SizeUnit("MB", 10**6, 10**5),
    _SizeUnit("KB", 10**3, 10**2),
    _SizeUnit("KiB", 2**10, 2**10),
)


class MethodOutputName(NamedTuple):
    """The components of the name of a file that a factorization method wrote."""

    input_name: str
    tag: str

    @property
    def has_images_layout(self) -> bool:
        """Whether the tag has the layout "images", so that `input_name` can be a directory."""
        return "-images" in self.tag


def format_output_stem(input_name: str, options: EncodeOptions, target: Target) -> str:
    """Return the name of the output for `target`, without its suffix."""
    tag = format_name_tag(options, target)
    return f"{input_name}.{tag}" if tag else input_name


def format_name_tag(options: EncodeOptions, target: Target) -> str:
    """Return a tag such as "svd-r5". It is empty for `compress` without `--gray`."""
    tokens = []
    factorization = options.factorization
    if factorization is not None:
        tokens += [factorization.method.name, format_target_tag(target)]
        if factorization.layout != factorization.method.default_layout:
            tokens.append(factorization.layout)
        if factorization.basis is not None:
            tokens.append("using")
    if options.read_options.gray:
        tokens.append(_GRAY_TAG)
    return "-".join(tokens)


def format_target_tag(target: Target) -> str:
    """Return the component of a tag that identifies `target`, such as "r5", "v95", "30dB" or "40KB"."""
    match target.kind:
        case TargetKind.RANK:
            return f"r{target.value:.12g}"
        case TargetKind.VARIANCE:
            return f"v{target.value * 100:.12g}"
        case TargetKind.ENERGY:
            return f"e{target.value * 100:.12g}"
        case TargetKind.PSNR | TargetKind.BAND_PSNR:
            return f"{target.value:.12g}dB"
        case TargetKind.RATIO:
            return f"{target.value:.12g}x"
        case TargetKind.SIZE:
            return _format_size_tag(int(target.value))
        case _:
            return target.kind.value


def _format_size_tag(size_bytes: int) -> str:
    for unit in _SIZE_UNITS:
        if size_bytes >= unit.size_bytes and size_bytes % unit.resolution_bytes == 0:
            return f"{size_bytes / unit.size_bytes:.12g}{unit.symbol}"
    return f"{size_bytes}B"


def parse_method_output_name(file_name: str) -> MethodOutputName | None:
    """Split `file_name` into the input name and the tag, or return None if it has no tag of a factorization method."""
    tag_match = _METHOD_TAG_PATTERN.search(file_name)
    if tag_match is None:
        return None
    return MethodOutputName(file_name[: tag_match.start()], tag_match["tag"])


def remove_gray_tag(output_stem: str) -> str:
    """Return `output_stem` without the tag of `compress --gray`."""
    return output_stem.removesuffix(f".{_GRAY_TAG}")


def list_possible_input_names(file_name: str) -> list[str]:
    """Return the input names that can produce the .lrk file `file_name`: without a tag, and then with one."""
    if not file_name.endswith(LRK_SUFFIX):
        return []
    stem = file_name.removesuffix(LRK_SUFFIX)
    parsed_name = parse_method_output_name(file_name)
    untagged_stem = parsed_name.input_name if parsed_name else remove_gray_tag(stem)
    return [stem] if untagged_stem == stem else [stem, untagged_stem]


def derive_decoded_stem(relative_path: str) -> str:
    """Return the name of the image that is decoded from the file at `relative_path`, without an added suffix."""
    if Path(relative_path).suffix.lower() != LRK_SUFFIX:
        return relative_path
    stem = relative_path[: -len(LRK_SUFFIX)]
    # The stem of "...lrk" is "..", which would refer to a directory.
    return stem if Path(stem).name.strip(".") else relative_path


def append_suffix(path: Path, suffix: str) -> Path:
    """Return `path` with `suffix` appended after any existing suffix."""
    return path.with_name(path.name + suffix)


def ensure_format_suffix(stem: Path, format_name: str) -> Path:
    """Return `stem` with the default suffix of `format_name` appended, unless it has a suffix of that format."""
    if infer_output_format(stem) == format_name:
        return stem
    return append_suffix(stem, get_default_suffix(format_name))


def ensure_image_suffix(stem: Path, format_name: str) -> Path:
    """Return `stem` with the default suffix of `format_name` appended, unless it has the suffix of any image format.

    A restored original thus retains its name, even if its suffix did not match its format. A DICOM file may have any
    name.
    """
    has_image_name = infer_input_format(stem) or format_name in list_ambiguous_formats(stem)
    return stem if has_image_name else append_suffix(stem, get_default_suffix(format_name))
