"""The axes of a TIFF stack, parsed from its OME, ImageJ or tifffile description."""

import json
import math
import re
from typing import Any

from tifffile import TiffPage

from imgcompress.image.axes import UNKNOWN_AXIS, Axes
from imgcompress.image.stack import StackSpec
from imgcompress.io.tiff.pages import get_plane_count, has_geospatial_tags
from imgcompress.options.values import are_valid_axis_letters

_PAGE_AXIS_LETTERS = frozenset("YXS")
_IMAGEJ_KEY_BY_LETTER = {"T": "frames", "Z": "slices", "C": "channels"}

_AxisList = list[tuple[str, int]]  # Pairs of letter and length, from the slowest to the fastest axis.


def parse_shaped_description(page: TiffPage) -> dict[str, Any]:
    """Return the JSON description that tifffile writes for an array, or an empty dictionary."""
    try:
        return dict(json.loads(page.shaped_description or "{}"))
    except (ValueError, RecursionError):
        return {}


def has_named_axes(page: TiffPage) -> bool:
    """Return whether tifffile's description names an axis other than height, width and samples."""
    letters = set(str(parse_shaped_description(page).get("axes", "")))
    return bool(letters - _PAGE_AXIS_LETTERS - {UNKNOWN_AXIS})


def parse_declared_axes(first_page: TiffPage, spec: StackSpec) -> Axes | None:
    """Return the axes that the file declares for its stack of pages, or None if they do not match `spec`."""
    if first_page.is_ome:
        outer_axes = _parse_ome_axes(first_page.description, spec.channel_count)
    elif first_page.is_imagej:
        outer_axes = _parse_imagej_axes(first_page.description)
    else:
        outer_axes = _parse_shaped_axes(first_page)
    if not outer_axes or math.prod(length for _, length in outer_axes) != spec.frame_count:
        return None
    axes = _append_page_axes(outer_axes, first_page, spec)
    return axes if are_valid_axis_letters(axes.letters) else None


def resolve_axes(
    first_page: TiffPage, spec: StackSpec, declared_axes: Axes | None, requested_letters: str
) -> Axes | None:
    """Return the axes of the array that tifffile reads, renamed to `requested_letters` if those are not empty.

    The axes of a geospatial file are never renamed, so that its bands remain bands.
    """
    if not requested_letters or has_geospatial_tags(first_page):
        return declared_axes
    if declared_axes:
        return Axes(requested_letters, declared_axes.lengths)
    outer_axes = [(UNKNOWN_AXIS, spec.frame_count)] if spec.frame_count > 1 else []
    return Axes(requested_letters, _append_page_axes(outer_axes, first_page, spec).lengths)


def _append_page_axes(outer_axes: _AxisList, page: TiffPage, spec: StackSpec) -> Axes:
    """Return the axes that index the pages, followed by the axes of one page in storage order."""
    spatial_axes = [("Y", spec.height), ("X", spec.width)]
    sample_axes = [("S", spec.channel_count)] if spec.channel_count > 1 else []
    page_axes = sample_axes + spatial_axes if get_plane_count(page) > 1 else spatial_axes + sample_axes
    letters, lengths = zip(*outer_axes, *page_axes, strict=True)
    return Axes("".join(letters), lengths)


def _parse_ome_axes(description: str, samples_per_pixel: int) -> _AxisList:
    """Return the axes that index the pages of the first image in OME-XML."""
    pixels_element = re.search(r"<(?:\w+:)?Pixels\b[^>]*", description)
    if pixels_element is None:
        return []
    attributes = dict(re.findall(r"(\w+)\s*=\s*[\"'](\w+)", pixels_element[0]))
    # DimensionOrder starts with XY, and lists the fastest axis first.
    letters = attributes.get("DimensionOrder", "")[2:][::-1]
    lengths = _parse_lengths({letter: attributes.get(f"Size{letter}", "") for letter in letters})
    if "C" in lengths:
        lengths["C"] //= samples_per_pixel  # SizeC also counts the samples within a page.
    return [(letter, length) for letter, length in lengths.items() if length > 1]


def _parse_imagej_axes(description: str) -> _AxisList:
    """Return the axes that index the pages of an ImageJ hyperstack."""
    properties = dict(re.findall(r"^(\w+)=(\w+)", description, re.MULTILINE))
    lengths = _parse_lengths({letter: properties.get(key, "") for letter, key in _IMAGEJ_KEY_BY_LETTER.items()})
    return [(letter, length) for letter, length in lengths.items() if length > 1]


def _parse_lengths(text_by_letter: dict[str, str]) -> dict[str, int]:
    return {letter: int(text) for letter, text in text_by_letter.items() if text.isdigit()}


def _parse_shaped_axes(page: TiffPage) -> _AxisList:
    """Return the axes that index the pages according to tifffile's description."""
    description = parse_shaped_description(page)
    shape = description.get("shape")
    if not isinstance(shape, list) or not all(type(length) is int and length > 0 for length in shape):
        return []
    if tuple(shape[-page.ndim :]) != page.shape:
        return []
    outer_lengths = shape[: -page.ndim]
    letters = str(description.get("axes", "")).upper()
    outer_letters = letters[: len(outer_lengths)]
    if len(letters) != len(shape) or not _PAGE_AXIS_LETTERS.isdisjoint(outer_letters):
        outer_letters = UNKNOWN_AXIS * len(outer_lengths)
    return list(zip(outer_letters, outer_lengths, strict=True))
