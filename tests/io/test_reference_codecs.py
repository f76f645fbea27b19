"""The reference codecs of `compare`."""

from dataclasses import replace

import pytest

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.stack import FrameStack
from imgcompress.io.reference_codecs import REFERENCE_CODECS, encode_reference
from tests.helpers.image_files import SRGB_PROFILE


@pytest.fixture
def image(small_photo):
    return ImageData((FrameStack(small_photo[None]),))


@pytest.mark.parametrize("codec_name", REFERENCE_CODECS)
def test_reference_encoding_excludes_metadata(image, codec_name):
    image_with_metadata = replace(image, metadata=Metadata(icc=SRGB_PROFILE, xmp=b"<xmp/>"))
    assert encode_reference(image_with_metadata, codec_name, 40) == encode_reference(image, codec_name, 40)


@pytest.mark.parametrize("codec_name", REFERENCE_CODECS)
def test_reference_codec_accepts_minimum_and_maximum_quality(image, codec_name):
    assert len(encode_reference(image, codec_name, 1)) < len(encode_reference(image, codec_name, 100))
