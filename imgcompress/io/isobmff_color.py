"""The color code points of HEIC and AVIF files."""

import struct
from typing import NamedTuple

from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.color import serialize_cicp
from imgcompress.io.isobmff import Boxes, list_primary_properties


class CodePoints(NamedTuple):
    """The ITU-T H.273 code points of a `colr` box of type nclx."""

    primaries: int
    transfer: int
    matrix: int


def parse_code_points(boxes: Boxes) -> CodePoints | None:
    """Return the code points of the primary item or, if it has no `colr` property, the first ones in the file."""
    primary_payloads = [payload for box_type, payload in list_primary_properties(boxes) if box_type == b"colr"]
    for payload in primary_payloads or boxes.get(b"colr", []):
        if payload.startswith(b"nclx"):
            return CodePoints(*struct.unpack_from(">4xHHH", payload))
    return None


def select_cicp(
    code_points: CodePoints | None, *, has_icc_profile: bool
) -> tuple[bytes | None, list[DiscardedFeature]]:
    """Return the value of `Metadata.cicp`, and the feature that is discarded instead if the file has an ICC profile."""
    cicp = None if code_points is None else serialize_cicp(code_points.primaries, code_points.transfer)
    if cicp and has_icc_profile:
        # An ICC profile overrides the codes in these formats, whereas cICP would override the profile in PNG.
        return None, [DiscardedFeature.CICP]
    return cicp, []
