"""The H.273 color codes of an AVIF or HEIC file are stored in `Metadata.cicp` and written back."""

import io
import struct
from dataclasses import replace

import pillow_heif
import pytest

from imgcompress.image.metadata import DiscardedFeature, Metadata
from tests.helpers.image_files import (
    SRGB_PROFILE,
    decode_image,
    encode_animation,
    encode_with_pillow,
    make_noise,
    write_to_bytes,
)

RGBA = make_noise(16, 16, 4)
SRGB_CODES = b"nclx" + struct.pack(">HH", 1, 13)
UNSPECIFIED_CODES = b"nclx" + struct.pack(">HH", 2, 2)
BT2020_LINEAR_CODES = b"nclx" + struct.pack(">HH", 9, 8)
WIDE_GAMUT_FILES = {
    "still": encode_with_pillow(RGBA, "avif").replace(SRGB_CODES, BT2020_LINEAR_CODES),
    "animated": encode_animation([RGBA, ~RGBA], "avif", duration=40).replace(SRGB_CODES, BT2020_LINEAR_CODES),
}


@pytest.mark.parametrize("file_id", WIDE_GAMUT_FILES)
def test_avif_color_codes_round_trip(file_id):
    image = decode_image(WIDE_GAMUT_FILES[file_id])

    data, discarded_features = write_to_bytes(image, "avif")

    assert BT2020_LINEAR_CODES in data
    assert SRGB_CODES not in data
    assert discarded_features == ()
    assert decode_image(data).metadata.cicp == bytes([9, 8, 0, 1])


@pytest.mark.parametrize("format_name", ["webp", "tiff"])
def test_format_without_color_codes_reports_their_loss(format_name):
    _, discarded_features = write_to_bytes(decode_image(WIDE_GAMUT_FILES["still"]), format_name)

    assert discarded_features == (DiscardedFeature.CICP,)


def test_narrow_range_codes_are_reported_by_the_avif_writer():
    image = replace(decode_image(WIDE_GAMUT_FILES["still"]), metadata=Metadata(cicp=bytes([9, 8, 0, 0])))

    _, discarded_features = write_to_bytes(image, "avif")

    assert discarded_features == (DiscardedFeature.CICP,)


def test_codes_that_an_icc_profile_overrides_are_reported():
    data = encode_with_pillow(RGBA, "avif", icc_profile=SRGB_PROFILE).replace(UNSPECIFIED_CODES, BT2020_LINEAR_CODES)

    assert decode_image(data).discarded_features == (DiscardedFeature.CICP,)


@pytest.mark.parametrize(("primaries", "expected_features"), [(9, (DiscardedFeature.CICP,)), (1, ())])
def test_heic_codes_that_an_icc_profile_overrides_are_reported(primaries, expected_features):
    file = io.BytesIO()
    heif_file = pillow_heif.from_bytes("RGBA", (16, 16), RGBA.tobytes())
    display = {
        "display_primaries_x": (1, 1, 1),
        "display_primaries_y": (1, 1, 1),
        "white_point_x": 1,
        "white_point_y": 1,
    }
    display |= {"max_display_mastering_luminance": 1, "min_display_mastering_luminance": 1}
    heif_file.save(file, icc_profile=SRGB_PROFILE, mastering_display_colour_volume=display)
    # The encoder writes only one colr box, so another property is overwritten.
    data = bytearray(file.getvalue())
    struct.pack_into(">8sHHHB", data, data.index(b"mdcv"), b"colrnclx", primaries, 13, 6, 0x80)

    image = decode_image(bytes(data))

    assert image.metadata.icc == SRGB_PROFILE
    assert image.discarded_features == expected_features
