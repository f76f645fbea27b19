"""Convert the metadata of image files and of Pillow images to `Metadata`, with the same rules for both."""

from collections.abc import Mapping
from typing import Any

from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.io.exif import EXIF_PREFIX, RESOLUTION_UNIT_INCH, TIFF_SIGNATURES, convert_to_dpi, read_resolution
from imgcompress.io.ifd import IfdParser

# PNG text chunks with these keywords contain XMP or EXIF.
XMP_KEYWORD = "XML:com.adobe.xmp"
RAW_EXIF_KEYWORD = "Raw profile type exif"
RAW_APP1_KEYWORD = "Raw profile type APP1"

PNG_FIXED_POINT_SCALE = 1e5  # The gAMA and cHRM chunks store their values multiplied by this factor.

_TIFF_HEADER_BYTES = 8
_PILLOW_DEFAULT_DPI = (1, 1)  # Pillow reports this value for a TIFF file without a resolution.


def parse_metadata(info: Mapping[Any, Any]) -> Metadata:
    """Convert `info` to `Metadata`.

    `info` has the keys of Pillow's ``Image.info``, which stores each PNG text chunk under its keyword.
    """
    exif = _extract_exif(info)
    chromaticities = b"".join(map(_serialize_fixed_point, info.get("chromaticity", ())))
    gamma = _serialize_fixed_point(info["gamma"]) if "gamma" in info else None
    srgb_intent = bytes([info["srgb"]]) if "srgb" in info else None
    return Metadata(
        icc=info.get("icc_profile") or None,
        gamma=gamma,
        chromaticities=chromaticities or None,
        srgb=srgb_intent,
        cicp=info.get("cicp"),
        dpi=_extract_dpi(info, exif),
        exif=exif,
        xmp=_extract_xmp(info),
    )


def list_damaged_metadata(info: Mapping[Any, Any], metadata: Metadata) -> list[DiscardedFeature]:
    """Return DAMAGED_METADATA if `info` has EXIF data that `parse_metadata` rejected, and otherwise an empty list."""
    if not metadata.exif and (info.get("exif") or info.get(RAW_EXIF_KEYWORD)):
        return [DiscardedFeature.DAMAGED_METADATA]
    return []


def list_unused_raw_profiles(info: Mapping[Any, Any], metadata: Metadata) -> list[DiscardedFeature]:
    """Return TEXT_CHUNKS if a raw profile in `info` differs from ``metadata.exif``, and otherwise an empty list."""
    # `list_damaged_metadata` reports an invalid raw EXIF profile.
    keywords = (RAW_EXIF_KEYWORD, RAW_APP1_KEYWORD) if metadata.exif else (RAW_APP1_KEYWORD,)
    for keyword in keywords:
        if keyword in info and _parse_raw_profile({keyword: info[keyword]}).removeprefix(EXIF_PREFIX) != metadata.exif:
            return [DiscardedFeature.TEXT_CHUNKS]
    return []


def _serialize_fixed_point(value: float) -> bytes:
    return round(value * PNG_FIXED_POINT_SCALE).to_bytes(4)


def _extract_exif(info: Mapping[Any, Any]) -> bytes | None:
    """Return the EXIF data without its prefix, or None if it is missing or is not a TIFF structure."""
    exif = info.get("exif") or _parse_raw_profile(info)
    exif = exif.removeprefix(EXIF_PREFIX)
    if len(exif) > _TIFF_HEADER_BYTES and exif.startswith(TIFF_SIGNATURES):
        return exif
    return None


def _parse_raw_profile(info: Mapping[Any, Any]) -> bytes:
    """Parse the EXIF text chunk of ImageMagick and GIMP, which contains a name, a length and hexadecimal data."""
    text = info.get(RAW_EXIF_KEYWORD) or info.get(RAW_APP1_KEYWORD, "")
    hex_lines = text.split()[2:]
    try:
        return bytes.fromhex("".join(hex_lines))
    except ValueError:
        return b""


def _extract_xmp(info: Mapping[Any, Any]) -> bytes | None:
    xmp = info.get("xmp") or info.get(XMP_KEYWORD)
    if not xmp:
        return None
    return xmp.encode(errors="surrogateescape") if isinstance(xmp, str) else bytes(xmp)


def _extract_dpi(info: Mapping[Any, Any], exif: bytes | None) -> tuple[float, float] | None:
    """Return the resolution of the container if it is valid, and otherwise that of `exif`."""
    if info.get("dpi") not in (None, _PILLOW_DEFAULT_DPI):
        x_dpi, y_dpi = map(float, info["dpi"])
        if dpi := convert_to_dpi(x_dpi, y_dpi, RESOLUTION_UNIT_INCH):
            return dpi
    return read_resolution(IfdParser(exif)) if exif else None
