"""Read JPEG and the primary image of MPO. This module parses the segments, and libjpeg-turbo decodes the samples."""

import struct
from typing import BinaryIO

import imagecodecs
import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.color import convert_cmyk_to_srgb
from imgcompress.io.exif import (
    EXIF_PREFIX,
    RESOLUTION_UNIT_CENTIMETER,
    RESOLUTION_UNIT_INCH,
    convert_to_dpi,
)
from imgcompress.io.file_utils import is_padding
from imgcompress.io.ifd import IfdParser
from imgcompress.io.jpeg_markers import (
    ADOBE_SIGNATURE,
    APP0,
    APP1,
    APP2,
    APP11,
    APP13,
    APP14,
    COMMENT,
    END_OF_IMAGE,
    END_OF_IMAGE_SEQUENCE,
    ICC_SIGNATURE,
    JFIF_SIGNATURE,
    START_OF_IMAGE,
    XMP_SIGNATURE,
)
from imgcompress.io.jpeg_scans import (
    Segments,
    decode_verified,
    find_frame_header,
    find_payloads,
    is_lossy_jpeg,
    iter_stream_segments,
    list_exif_fragments,
    read_segments,
)
from imgcompress.io.jpeg_support import check_decoder_support, check_end_marker
from imgcompress.io.jpeg_trailer import is_sufficient_prefix
from imgcompress.io.metadata import list_damaged_metadata, parse_metadata
from imgcompress.io.orientation import apply_orientation
from imgcompress.io.pixels import get_unsigned_dtype, scale_to_full_range
from imgcompress.options.types import ReadOptions

_CMYK_CHANNEL_COUNT = 4
_JPEG_SIGNATURE = b"\xff\xd8\xff"

_ADOBE_NAMESPACE_PREFIX = b"http://ns.adobe.com/"

# Each fragment of an ICC profile starts with its sequence number and the fragment count.
_ICC_FRAGMENT_COUNT_FIELD = slice(1, 2)
_ICC_FRAGMENT_HEADER_BYTES = 2

# The fields are the unit, the x density and the y density.
_JFIF_DENSITY_STRUCT = struct.Struct(">2xBHH")
_JFIF_RESOLUTION_UNITS = {1: RESOLUTION_UNIT_INCH, 2: RESOLUTION_UNIT_CENTIMETER}

_ISO_GAIN_MAP_SIGNATURE = b"urn:iso:std:iso:ts:21496"
_MPF_SIGNATURE = b"MPF\0"
_MP_ENTRY_TAG = 0xB002
_MP_ENTRY_BYTES = 16
_MP_TYPE_MASK = 0xFFFFFF
_MP_STEREO_VIEW_TYPE = 0x020002

# Each row has the marker and the signature of a segment, and the feature that the segment contains.
_DISCARDED_SEGMENTS = (
    (APP1, _ADOBE_NAMESPACE_PREFIX + b"xmp/extension/", DiscardedFeature.EXTENDED_XMP),
    (APP11, b"JP", DiscardedFeature.CONTENT_CREDENTIALS),
    (APP13, b"Photoshop 3.0", DiscardedFeature.IPTC),
    (COMMENT, b"", DiscardedFeature.COMMENT),
)
# Phones and cameras append these features after the primary image. A signature is in the trailer or in the XMP.
_TRAILER_SIGNATURES = {
    DiscardedFeature.GAIN_MAP: (b"hdr-gain-map", b"hdrgainmap", _ISO_GAIN_MAP_SIGNATURE),
    DiscardedFeature.DEPTH_MAP: (b'Semantic="Depth"', b"photos/dd/1.0/depthmap", b"ns.apple.com/depthData"),
    DiscardedFeature.MOTION_VIDEO: (b"ftypmp4", b"ftypisom", b"ftypqt"),
}


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the header segments of a JPEG file, and return a source that decodes the file on request."""
    segments = list(read_segments(file))
    first_scan_offset = file.tell()
    check_decoder_support(file, segments, first_scan_offset)
    _, frame_header = find_frame_header(segments)
    bit_depth, height, width, channel_count = struct.unpack_from(">BHHB", frame_header)
    spec = StackSpec((1, height, width, channel_count), get_unsigned_dtype(bit_depth))
    return DecoderSource([spec], lambda: _decode_image(file, segments, first_scan_offset, spec, bit_depth))


def _decode_image(
    file: BinaryIO, segments: Segments, first_scan_offset: int, spec: StackSpec, bit_depth: int
) -> ImageData:
    file.seek(0)
    data = file.read()
    try:
        pixels, end_offset = decode_verified(data, segments, first_scan_offset, imagecodecs.jpeg8_decode)
    except ImportError:
        # Without the decoder, only the EOI marker shows that the file is complete.
        check_end_marker(data, first_scan_offset)
        raise
    later_segments, trailer = _split_stream_end(data, first_scan_offset, end_offset)
    trailer_features = _list_trailer_features(segments, trailer)
    discarded_features = trailer_features + _list_segment_features(segments, later_segments, trailer_features)
    if not trailer_features and (not is_padding(trailer) or _has_undelimited_trailer(data, end_offset, pixels)):
        discarded_features.append(DiscardedFeature.TRAILER)
    pixels = scale_to_full_range(pixels.reshape(spec.shape), 2**bit_depth - 1)
    icc_profile = _join_icc_fragments(segments)
    if icc_profile is None:
        discarded_features.append(DiscardedFeature.DAMAGED_METADATA)
    is_cmyk = spec.channel_count == _CMYK_CHANNEL_COUNT
    if is_cmyk:
        # JPEG files store inverted CMYK values, by the convention of Photoshop.
        pixels = convert_cmyk_to_srgb(~pixels, icc_profile)
        discarded_features.append(DiscardedFeature.CMYK)
        icc_profile = None
    info = {
        "icc_profile": icc_profile,
        "dpi": _parse_jfif_resolution(_find_payload(segments, APP0, JFIF_SIGNATURE)),
        "exif": b"".join(list_exif_fragments(segments)),
        "xmp": _find_payload(segments, APP1, XMP_SIGNATURE),
    }
    metadata = parse_metadata(info)
    discarded_features += list_damaged_metadata(info, metadata)
    image = ImageData(
        (FrameStack(pixels),),
        metadata,
        discarded_features=tuple(dict.fromkeys(discarded_features)),
        is_lossy=is_lossy_jpeg(segments),
        is_palette_or_low_depth=bit_depth < 8,
        is_converted=bool(trailer_features) or is_cmyk,
    )
    return apply_orientation(image)


def _find_payload(segments: Segments, marker: int, signature: bytes) -> bytes:
    """Return the first result of `find_payloads`, or b"" if there is none."""
    payloads = find_payloads(segments, marker, signature)
    return payloads[0] if payloads else b""


def _join_icc_fragments(segments: Segments) -> bytes | None:
    """Return the ICC profile, b"" if the file has none, or None if a fragment is missing."""
    fragments = sorted(set(find_payloads(segments, APP2, ICC_SIGNATURE)))
    if fragments and len(fragments) < int.from_bytes(fragments[0][_ICC_FRAGMENT_COUNT_FIELD]):
        return None
    return b"".join(fragment[_ICC_FRAGMENT_HEADER_BYTES:] for fragment in fragments)


def _parse_jfif_resolution(payload: bytes) -> tuple[float, float] | None:
    """Return the (x, y) resolution in dots per inch, or None if the JFIF `payload` has no absolute resolution."""
    unit, x_density, y_density = _JFIF_DENSITY_STRUCT.unpack_from(payload.ljust(_JFIF_DENSITY_STRUCT.size, b"\0"))
    if unit not in _JFIF_RESOLUTION_UNITS:
        return None
    return convert_to_dpi(x_density, y_density, _JFIF_RESOLUTION_UNITS[unit])


def _split_stream_end(data: bytes, first_scan_offset: int, end_offset: int) -> tuple[Segments, bytes]:
    """Return the segments after the first scan header, and the trailer. `end_offset` is from `decode_verified`."""
    later_segments = []
    for segment in iter_stream_segments(data, first_scan_offset):
        # Only contiguous segments between the last scan and the EOI marker belong to the image.
        if segment.marker == START_OF_IMAGE or segment.end_offset > len(data):
            break
        if not is_padding(data[end_offset : segment.start_offset]):
            break
        end_offset = max(end_offset, segment.end_offset)
        if segment.marker != END_OF_IMAGE:
            later_segments.append((segment.marker, segment.payload))
    return later_segments, data[end_offset:]


def _has_undelimited_trailer(data: bytes, end_offset: int, pixels: np.ndarray) -> bool:
    """Return whether ``data[:end_offset]`` has no EOI marker and ends with bytes that do not affect `pixels`."""
    if data.endswith(END_OF_IMAGE_SEQUENCE, 0, end_offset):
        return False
    unpadded_bytes = len(data[:end_offset].rstrip(b"\0\xff"))
    return is_sufficient_prefix(data, unpadded_bytes - 1, pixels)


def _list_segment_features(
    header_segments: Segments, later_segments: Segments, trailer_features: list[DiscardedFeature]
) -> list[DiscardedFeature]:
    """Return the contents of the application and comment segments that `Metadata` does not store."""
    features = _list_discarded_segments(header_segments + later_segments)
    if _has_unknown_segments(header_segments, later_segments, trailer_features):
        features.append(DiscardedFeature.OTHER_SEGMENTS)
    return features + _list_jfif_features(_find_payload(header_segments, APP0, JFIF_SIGNATURE))


def _has_unknown_segments(
    header_segments: Segments, later_segments: Segments, trailer_features: list[DiscardedFeature]
) -> bool:
    """Return whether an application segment is neither structural, nor in `Metadata`, nor a specific feature."""
    known_signatures = [(marker, signature) for marker, signature, _ in _DISCARDED_SEGMENTS]
    known_signatures.append((APP14, ADOBE_SIGNATURE))
    if trailer_features:
        # These segments describe the images in the trailer.
        known_signatures += [(APP2, _MPF_SIGNATURE), (APP2, _ISO_GAIN_MAP_SIGNATURE)]
    stored_segments = {
        (APP0, JFIF_SIGNATURE + _find_payload(header_segments, APP0, JFIF_SIGNATURE)),
        (APP1, XMP_SIGNATURE + _find_payload(header_segments, APP1, XMP_SIGNATURE)),
        *((APP1, EXIF_PREFIX + fragment) for fragment in list_exif_fragments(header_segments)),
        *((APP2, ICC_SIGNATURE + fragment) for fragment in find_payloads(header_segments, APP2, ICC_SIGNATURE)),
    }
    for marker, payload in header_segments + later_segments:
        if marker < APP0 or (marker, payload) in stored_segments or is_padding(payload):
            continue
        if not any(marker == known_marker and payload.startswith(prefix) for known_marker, prefix in known_signatures):
            return True
    return False


def _list_jfif_features(payload: bytes) -> list[DiscardedFeature]:
    """Return the contents of the JFIF `payload` that `Metadata` does not store."""
    unit, x_density, y_density = _JFIF_DENSITY_STRUCT.unpack_from(payload.ljust(_JFIF_DENSITY_STRUCT.size, b"\0"))
    features = []
    if unit not in _JFIF_RESOLUTION_UNITS and x_density != y_density:
        features.append(DiscardedFeature.PIXEL_ASPECT_RATIO)
    if not is_padding(payload[_JFIF_DENSITY_STRUCT.size :]):
        features.append(DiscardedFeature.REDUCED_PAGES)  # The remaining fields contain a thumbnail.
    return features


def _list_discarded_segments(segments: Segments) -> list[DiscardedFeature]:
    return [feature for marker, signature, feature in _DISCARDED_SEGMENTS if find_payloads(segments, marker, signature)]


def _list_trailer_features(segments: Segments, trailer: bytes) -> list[DiscardedFeature]:
    """Identify the images and videos in `trailer`, the data after the primary image."""
    if is_padding(trailer):
        return []
    buffers = [trailer, *find_payloads(segments, APP1, _ADOBE_NAMESPACE_PREFIX)]
    features = [
        feature
        for feature, signatures in _TRAILER_SIGNATURES.items()
        if any(signature in buffer for signature in signatures for buffer in buffers)
    ]
    if _has_stereo_view(_find_payload(segments, APP2, _MPF_SIGNATURE)):
        features.append(DiscardedFeature.STEREO_VIEW)
    if not features and _JPEG_SIGNATURE in trailer:
        features.append(DiscardedFeature.ADDITIONAL_IMAGES)
    return features


def _has_stereo_view(mp_index: bytes) -> bool:
    """Return whether the multi-picture index, a TIFF structure with one MP entry per image, lists a stereo view."""
    parser = IfdParser(mp_index)
    ifd_entry = parser.read_ifd([_MP_ENTRY_TAG]).get(_MP_ENTRY_TAG)
    if ifd_entry is None:
        return False
    complete_bytes = len(ifd_entry.data) // _MP_ENTRY_BYTES * _MP_ENTRY_BYTES
    mp_entries = struct.iter_unpack(parser.byte_order + "I12x", ifd_entry.data[:complete_bytes])
    return any(attributes & _MP_TYPE_MASK == _MP_STEREO_VIEW_TYPE for (attributes,) in mp_entries)
