"""Stripping removes everything between the scans of a JPEG file and after its last scan."""

import pytest

from imgcompress.io.jpeg_stripping import strip_jpeg_metadata
from tests.helpers.image_files import encode_with_pillow, make_noise

RGB = make_noise(40, 56, 3)
END_OF_IMAGE = b"\xff\xd9"
ENCODER_OPTIONS = {
    "baseline": {},
    "progressive": {"progressive": True},
    "restart-markers": {"restart_marker_blocks": 2},
}
STREAM_ENDINGS = {
    "eoi": END_OF_IMAGE,
    "no-eoi": b"",
    "trailer": END_OF_IMAGE + b"serial 1234",
    "trailer-without-eoi": b"serial 1234" + bytes(64),
    "one-byte-without-eoi": b"s",
    "binary-trailer-without-eoi": make_noise(5000).tobytes(),
    "table-without-eoi": b"serial\xff\xc4\0\x08serial",
    "extraneous-bytes": b"serial number 1234567890" + END_OF_IMAGE,
    "icc-before-eoi": b"\xff\xe2\0\x14ICC_PROFILE\0serial" + END_OF_IMAGE,
}


@pytest.mark.parametrize("ending_id", STREAM_ENDINGS)
@pytest.mark.parametrize("encoding_id", ENCODER_OPTIONS)
def test_only_eoi_follows_last_scan(encoding_id, ending_id):
    expected_data = encode_with_pillow(RGB, "jpeg", **ENCODER_OPTIONS[encoding_id])
    data = expected_data.removesuffix(END_OF_IMAGE) + STREAM_ENDINGS[ending_id]

    assert strip_jpeg_metadata(data) == expected_data


@pytest.mark.parametrize(
    "segment", [b"\xff\xfe\0\x06text", b"\xff\xe2\0\x12ICC_PROFILE\0text", b"\xff\xe0\0\x07JFIF\0"]
)
def test_segment_between_scans_is_removed(segment):
    expected_data = encode_with_pillow(RGB, "jpeg", progressive=True)
    offset = expected_data.rindex(b"\xff\xda")

    assert strip_jpeg_metadata(expected_data[:offset] + segment + expected_data[offset:]) == expected_data
