"""The registry of image file formats. `--help` imports this module, so it must not import NumPy.

To add a format, write one module with a reader and optionally a writer, and add one `FormatSpec` to `FORMATS`:

- ``open_source(file: BinaryIO, options: ReadOptions) -> ImageSource`` parses the header.
- ``write_image(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]`` encodes.

File identification, directory searches, format selection and the CLI choices are all derived from `FORMATS`.
"""

import os
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from imgcompress.exceptions import InputError, MissingExtraError
from imgcompress.io.gzip_signature import GZIP_SIGNATURE, GZIP_SUFFIX, decompress_prefix

if TYPE_CHECKING:
    from imgcompress.image.metadata import DiscardedFeature
    from imgcompress.image.source import ImageSource
    from imgcompress.options.types import ReadOptions

Reader = Callable[[BinaryIO, "ReadOptions"], "ImageSource"]
Writer = Callable[["ImageSource", BinaryIO, int | None], Sequence["DiscardedFeature"]]

# The length of the file prefix that `identify_format` needs. A NIfTI signature ends at byte 348, after gunzip.
SIGNATURE_BYTES = 2048
ORIGINAL_FORMAT = "original"  # The value of `--format` that selects the format of every image's source file.
DEFAULT_QUALITY = 95


class WriteCapabilities(NamedTuple):
    """The images and the metadata that the writer of a format can store."""

    dtypes: tuple[str, ...] | None = ("uint8",)  # None allows all dtypes.
    max_dimension: int = 2**31 - 1  # The maximum width or height in pixels.
    max_band_count: int = 0  # Applies to channel counts other than 1 and 3, which are always allowed.
    supports_alpha: bool = True
    supports_partial_alpha: bool = True
    supports_multiple_frames: bool = True
    supports_mixed_frames: bool = False  # Frames may differ in shape and dtype.
    supports_timing: bool = True
    # The writer accepts a streamable source and reads it one slab at a time. Such a source has no default durations.
    supports_streaming: bool = False
    is_exact: bool = False  # The samples of every accepted image round-trip exactly.
    has_lossless_mode: bool = False  # For a lossy format: a quality of None selects lossless encoding.
    converts_gray_to_rgb: bool = False

    metadata_fields: tuple[str, ...] = ()  # Attribute names of `Metadata`.
    requires_matching_icc: bool = True  # Viewers reject an ICC profile for another number of channels.
    max_dpi: float = float("inf")
    max_exif_bytes: float = float("inf")
    max_xmp_bytes: float = float("inf")


class FormatSpec(NamedTuple):
    """One image file format. `reader` and `writer` are "module:function" references that are imported on first use."""

    name: str  # Stored in the `made` chunk, and accepted by `--format`.
    signature: bytes  # A regular expression that matches the start of a file; "." matches any byte.
    suffixes: tuple[str, ...]  # In lowercase. The first is the default.
    reader: str
    writer: str | None = None
    capabilities: WriteCapabilities = WriteCapabilities()
    read_only_suffixes: tuple[str, ...] = ()  # Variants of the format that the writer does not produce.
    is_lossy: bool = False
    # Among the lossy formats, a higher value is listed and tried first. With a negative one, it is never a substitute.
    lossy_priority: int = 0
    is_default: bool = False  # `decompress` may select this format without `--format`.
    # Its files may be compressed with gzip. Without a writer, it can still be restored to a named file.
    is_instrument_format: bool = False
    # A regular expression for other suffixes, whose files a directory search identifies by their signatures.
    ambiguous_suffixes: str | None = None
    extra: str | None = None  # The extra that installs the library of the reader.


_COMMON_METADATA_FIELDS = ("icc", "exif", "xmp")
_MAX_DPI_FROM_METRIC_UNITS = 54_000_000  # PNG and BMP store dots per meter in 31 bits.

# The order determines which signature is tested first, and how formats are listed in messages.
_FORMAT_SPECS = (
    # This entry must be first, because the preamble of a DICOM file can be a TIFF header. A file without a preamble
    # starts with an element of group 2 or 8.
    FormatSpec(
        name="dicom",
        signature=(
            rb".{128}DICM"
            rb"|(\x02\0[\0-\x02]\0|\x08\0[\0\x01\x05\x08\x12\x16]\0)(UL|OB|CS|UI|DA|[\0-\x7f]\0\0\0)"
            rb".{0,128}[\x02\x08]\0"
            rb"|\0\x08\0[\0\x01\x05\x08\x12\x16](UL|CS|UI|DA)\0"
        ),
        suffixes=(".dcm", ".dicom", ".dcm.gz"),
        reader="imgcompress.io.dicom.reader:open_source",
        is_instrument_format=True,
        ambiguous_suffixes=".*",
        extra="science",
    ),
    FormatSpec(
        name="png",
        signature=rb"\x89PNG",
        suffixes=(".png", ".apng"),
        reader="imgcompress.io.png:open_source",
        writer="imgcompress.io.png_writer:write_image",
        capabilities=WriteCapabilities(
            dtypes=("uint8", "uint16"),
            max_dimension=1_000_000,  # The limit of libpng, and therefore of most programs.
            is_exact=True,
            metadata_fields=(*_COMMON_METADATA_FIELDS, "gamma", "chromaticities", "srgb", "cicp", "dpi"),
            max_dpi=_MAX_DPI_FROM_METRIC_UNITS,
        ),
        is_default=True,
    ),
    FormatSpec(
        name="tiff",
        signature=rb"II[*+]\0(?!....CR\x02)|MM\0[*+]",
        suffixes=(".tif", ".tiff"),
        reader="imgcompress.io.tiff.reader:open_source",
        writer="imgcompress.io.tiff.writer:write_image",
        capabilities=WriteCapabilities(
            dtypes=None,
            max_band_count=65534,
            supports_mixed_frames=True,
            supports_timing=False,
            supports_streaming=True,
            is_exact=True,
            metadata_fields=(
                *_COMMON_METADATA_FIELDS,
                "dpi",
                "color_map",
                "nodata",
                "map_tags",
                "stack_tags",
                "mask_band",
            ),
            requires_matching_icc=False,
            max_dpi=2**32 - 1,
        ),
        read_only_suffixes=(".btf",),
        is_default=True,
    ),
    FormatSpec(
        name="webp",
        signature=rb"RIFF....WEBP",
        suffixes=(".webp",),
        reader="imgcompress.io.webp:open_source",
        writer="imgcompress.io.pillow_writer:write_webp",
        capabilities=WriteCapabilities(
            max_dimension=16383,
            has_lossless_mode=True,
            converts_gray_to_rgb=True,
            metadata_fields=_COMMON_METADATA_FIELDS,
        ),
        is_lossy=True,
    ),
    FormatSpec(
        name="jpeg",
        signature=rb"\xff\xd8\xff",
        suffixes=(".jpg", ".jpeg", ".jpe", ".jfif"),
        reader="imgcompress.io.jpeg:open_source",
        writer="imgcompress.io.pillow_writer:write_jpeg",
        capabilities=WriteCapabilities(
            max_dimension=65500,
            supports_alpha=False,
            supports_multiple_frames=False,
            metadata_fields=(*_COMMON_METADATA_FIELDS, "dpi"),
            max_dpi=2**16 - 1,
            # The capacity of one marker segment, excluding the identifier of the metadata type.
            max_exif_bytes=65527,
            max_xmp_bytes=65504,
        ),
        read_only_suffixes=(".mpo",),
        is_lossy=True,
        lossy_priority=1,
    ),
    FormatSpec(
        name="npy",
        signature=rb"\x93NUMPY",
        suffixes=(".npy",),
        reader="imgcompress.io.npy:open_source",
        writer="imgcompress.io.npy:write_image",
        capabilities=WriteCapabilities(
            dtypes=None, max_band_count=2**31, supports_timing=False, supports_streaming=True, is_exact=True
        ),
        is_default=True,
    ),
    FormatSpec(
        name="npz",
        signature=rb"PK\x03\x04.{26}[^\0]{0,200}\.npy",
        suffixes=(".npz",),
        reader="imgcompress.io.npy:open_npz_source",
    ),
    FormatSpec(
        name="avif",
        signature=rb"....ftyp(....){0,8}avi[fs]",
        suffixes=(".avif",),
        reader="imgcompress.io.avif:open_source",
        writer="imgcompress.io.pillow_writer:write_avif",
        capabilities=WriteCapabilities(max_dimension=32768, metadata_fields=(*_COMMON_METADATA_FIELDS, "cicp")),
        is_lossy=True,
    ),
    FormatSpec(
        name="gif",
        signature=rb"GIF8[79]a",
        suffixes=(".gif",),
        reader="imgcompress.io.gif:open_source",
        writer="imgcompress.io.gif_writer:write_image",
        capabilities=WriteCapabilities(max_dimension=65535, supports_partial_alpha=False),
    ),
    FormatSpec(
        name="bmp",
        signature=rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
        suffixes=(".bmp",),
        reader="imgcompress.io.bmp:open_source",
        writer="imgcompress.io.pillow_writer:write_bmp",
        capabilities=WriteCapabilities(
            supports_alpha=False,
            supports_multiple_frames=False,
            is_exact=True,
            metadata_fields=("dpi",),
            max_dpi=_MAX_DPI_FROM_METRIC_UNITS,
        ),
    ),
    FormatSpec(
        name="pnm",
        signature=rb"P[1-6]\s+[#\d]|P7\n",
        suffixes=(".pnm", ".ppm", ".pgm"),
        reader="imgcompress.io.pnm:open_source",
        writer="imgcompress.io.pnm:write_image",
        capabilities=WriteCapabilities(
            dtypes=("uint8", "uint16"), supports_alpha=False, supports_multiple_frames=False, is_exact=True
        ),
        read_only_suffixes=(".pbm", ".pam"),
    ),
    # This entry must follow AVIF, whose files may also have the brands mif1 and msf1.
    FormatSpec(
        name="heic",
        signature=rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
        suffixes=(".heic", ".heif", ".hif"),
        reader="imgcompress.io.heic:open_source",
        is_lossy=True,
    ),
    FormatSpec(
        name="jxl",
        signature=rb"\xff\x0a|\0\0\0\x0cJXL ",
        suffixes=(".jxl",),
        reader="imgcompress.io.jpegxl:open_source",
        writer="imgcompress.io.jpegxl:write_image",
        capabilities=WriteCapabilities(
            dtypes=("uint8", "uint16", "float16", "float32"),
            max_dimension=2**30,
            supports_multiple_frames=False,
            has_lossless_mode=True,
            metadata_fields=("exif", "xmp"),
        ),
        is_lossy=True,
        lossy_priority=-1,
    ),
    FormatSpec(
        name="jpeg2000",
        signature=rb"\xffO\xffQ|\0\0\0\x0cjP  ",
        suffixes=(".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jph"),
        reader="imgcompress.io.jpeg2000:open_source",
    ),
    FormatSpec(name="exr", signature=rb"v/1\x01", suffixes=(".exr",), reader="imgcompress.io.openexr:open_source"),
    FormatSpec(
        name="fits",
        signature=rb"SIMPLE  =",
        suffixes=(".fits", ".fts", ".fz", ".fits.gz", ".fts.gz", ".fit.gz"),
        reader="imgcompress.io.fits.reader:open_source",
        is_instrument_format=True,
        ambiguous_suffixes=r"\.fit",  # Fitness trackers also use it.
        extra="science",
    ),
    FormatSpec(
        name="nifti",
        signature=rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}n\+1\0|(\x1c\x02\0\0|\0\0\x02\x1c)n\+2\0",
        suffixes=(".nii", ".nii.gz"),
        reader="imgcompress.io.nifti:open_source",
        is_instrument_format=True,
        extra="science",
    ),
)
FORMATS = {spec.name: spec for spec in _FORMAT_SPECS}

# File types that are recognized only to make the error message specific.
_UNSUPPORTED_SIGNATURES = {
    "a PDF document": rb"%PDF",
    "a PostScript document": rb"%!PS|\xc5\xd0\xd3\xc6",
    "a camera raw file": rb"II\*\0....CR|IIR[OS]|MMOR|IIU\0|FUJIFILM|....ftypcrx |FOVb",
    "a video": rb"....(ftyp|moov|mdat)|\x1aE\xdf\xa3|RIFF....AVI |\0\0\x01\xba",
    "a Photoshop document": rb"8BPS",
    "the header of a NIfTI or Analyze pair": rb"[\x5c\x1c][\x01\x02]\0\0|\0\0[\x01\x02][\x5c\x1c]",
    "an HDF5 file": rb"\x89HDF",
    "a ZIP archive": rb"PK\x03\x04",
    "a gzip archive": rb"\x1f\x8b",
    "an SVG image": rb"\s*(<\?xml.*)?<(!DOCTYPE )?svg",
    "an HTML document": rb"\s*<(?i:!doctype html|html)",
    "a Git LFS pointer": rb"version https://git-lfs",
}


def identify_format(file_prefix: bytes) -> str:
    """Return the name of the format of a file that starts with `file_prefix`, or raise InputError if none matches."""
    if not file_prefix:
        raise InputError("the file is empty")
    is_gzip = file_prefix.startswith(GZIP_SIGNATURE)
    content_prefix = decompress_prefix(file_prefix, SIGNATURE_BYTES) if is_gzip else file_prefix
    for spec in FORMATS.values():
        if (spec.is_instrument_format or not is_gzip) and re.match(spec.signature, content_prefix, re.DOTALL):
            return spec.name
    for description, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, file_prefix, re.DOTALL):
            raise InputError(f"{description}, not an image in a supported format")
    raise InputError("not an image in a supported format")


def load_reader(format_name: str) -> Reader:
    """Import and return the reader of a registered format. Raise MissingExtraError if its library is missing."""
    spec = FORMATS[format_name]
    try:
        return _import_function(spec.reader)
    except ModuleNotFoundError as error:
        if spec.extra is None:
            raise
        package_name = str(error.name).partition(".")[0]
        raise MissingExtraError(
            f"reading {format_name.upper()} files requires {package_name}: "
            f"in the imgcompress source directory, run pip install '.[{spec.extra}]'"
        ) from error


def load_writer(format_name: str) -> Writer:
    """Import and return the writer of an output format."""
    function_reference = FORMATS[format_name].writer
    assert function_reference is not None
    return _import_function(function_reference)


def _import_function(function_reference: str) -> Callable[..., Any]:
    module_name, function_name = function_reference.split(":")
    return getattr(import_module(module_name), function_name)


def _list_writable_specs() -> list[FormatSpec]:
    return [spec for spec in FORMATS.values() if spec.writer]


def list_output_formats() -> tuple[str, ...]:
    """Return the names of the formats that have a writer."""
    return tuple(spec.name for spec in _list_writable_specs())


def list_lossy_formats() -> tuple[str, ...]:
    """Return the names of the lossy output formats, in order of preference."""
    lossy_specs = [spec for spec in _list_writable_specs() if spec.is_lossy]
    lossy_specs.sort(key=lambda spec: -spec.lossy_priority)
    return tuple(spec.name for spec in lossy_specs)


def list_exact_formats() -> tuple[str, ...]:
    """Return the names of the output formats that store the samples of every accepted image exactly."""
    return tuple(spec.name for spec in _list_writable_specs() if spec.capabilities.is_exact)


def list_default_formats() -> tuple[str, ...]:
    """Return the names of the formats that `decompress` may select without `--format`."""
    return tuple(spec.name for spec in _list_writable_specs() if spec.is_default)


def has_lossless_mode(format_name: str) -> bool:
    """Return whether `format_name` is a lossy format that can also be written losslessly."""
    return format_name in FORMATS and FORMATS[format_name].capabilities.has_lossless_mode


def supports_streaming(format_name: str) -> bool:
    """Return whether `format_name` can be written one slab at a time."""
    return format_name in FORMATS and FORMATS[format_name].capabilities.supports_streaming


def get_default_suffix(format_name: str) -> str:
    """Return the default suffix of a format, or the name as a suffix if the format is not registered."""
    return FORMATS[format_name].suffixes[0] if format_name in FORMATS else f".{format_name}"


def get_input_suffixes() -> frozenset[str]:
    """Return the suffixes that a directory search includes. An explicit input is identified by its signature only."""
    return frozenset(suffix for spec in FORMATS.values() for suffix in spec.suffixes + spec.read_only_suffixes)


def get_suffix(path: str | Path) -> str:
    """Return the lowercase suffix of `path`. For a gzip file, it includes the preceding suffix, as in ".nii.gz"."""
    stem, suffix = os.path.splitext(os.fspath(path).lower())
    return os.path.splitext(stem)[1] + suffix if suffix == GZIP_SUFFIX else suffix


def list_ambiguous_formats(path: str | Path) -> list[str]:
    """Return the formats that a file named `path` can have although its suffix does not denote them."""
    suffix = get_suffix(path)
    return [
        spec.name
        for spec in FORMATS.values()
        if spec.ambiguous_suffixes is not None and re.fullmatch(spec.ambiguous_suffixes, suffix, re.DOTALL)
    ]


def is_instrument_format(format_name: str) -> bool:
    """Return whether `format_name` is a registered format with `is_instrument_format`."""
    return format_name in FORMATS and FORMATS[format_name].is_instrument_format


def infer_output_format(path: str | Path) -> str | None:
    """Return the name of the output format that the suffix of `path` denotes, or None."""
    suffix = get_suffix(path)
    for spec in FORMATS.values():
        if spec.writer and suffix in spec.suffixes:
            return spec.name
    return None


def infer_input_format(path: str | Path) -> str:
    """Return the name of the format that the suffix of `path` denotes, or an empty string."""
    suffix = get_suffix(path)
    for spec in FORMATS.values():
        if suffix in spec.suffixes or suffix in spec.read_only_suffixes:
            return spec.name
    return ""
