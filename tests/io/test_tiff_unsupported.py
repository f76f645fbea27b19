"""A valid TIFF file with an unsupported feature raises UnsupportedImageError, and a damaged one a plain InputError."""

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.io.tiff import tags
from tests.helpers.image_files import assert_pixels_equal, decode_image, encode_tiff, make_noise, overwrite_tiff_tag

GRAY_PIXELS = make_noise(32, 48, dtype="uint16")
METAMORPH_UIC1_TAG = 33628


def encode_with_tag(tag_code, values, array=GRAY_PIXELS, **options):
    return overwrite_tiff_tag(encode_tiff(array, metadata=None, **options), tag_code, values=values)


def encode_compressed_metamorph_stack():
    frame_count = 2
    metamorph_tags = [
        (METAMORPH_UIC1_TAG, "I", 2, (0, 0)),
        (tags.METAMORPH_UIC2, "2I", frame_count, (1, 1) * frame_count),
    ]
    return encode_tiff(GRAY_PIXELS, compression="lzw", metadata=None, extratags=metamorph_tags)


UNSUPPORTED_FILES = {
    "complex64": encode_tiff(GRAY_PIXELS.astype("complex64")),
    "Compression 60123 .unknown": encode_with_tag(tags.COMPRESSION, 60123),
    "Compression 34661 .JBIG": encode_with_tag(tags.COMPRESSION, 34661),
    "Compression 65000": encode_with_tag(tags.COMPRESSION, 65000),
    "BitsPerSample 12 .* SampleFormat 2": encode_with_tag(tags.BITS_PER_SAMPLE, 12, GRAY_PIXELS.astype("int16")),
    "BitsPerSample .8, 8, 4": encode_with_tag(tags.BITS_PER_SAMPLE, (8, 8, 4), make_noise(32, 48, 3)),
    "SampleFormat .2, 2, 1": encode_with_tag(
        tags.SAMPLE_FORMAT, (2, 2, 1), make_noise(32, 48, 3).astype("int8"), photometric="rgb"
    ),
    "Predictor 9": encode_with_tag(tags.PREDICTOR, 9, compression="zlib", predictor=True),
    "chroma subsampling": encode_with_tag(
        tags.YCBCR_SUBSAMPLING,
        (2, 2),
        make_noise(3, 32, 48),
        photometric="ycbcr",
        planarconfig="separate",
        compression="zlib",
    ),
    "compressed MetaMorph stack": encode_compressed_metamorph_stack(),
}
if not imagecodecs.JETRAW.available:
    UNSUPPORTED_FILES["Compression 48124 .JETRAW"] = encode_with_tag(tags.COMPRESSION, 48124)


@pytest.mark.parametrize("message_pattern", UNSUPPORTED_FILES)
def test_unsupported_feature_is_named(message_pattern):
    with pytest.raises(UnsupportedImageError, match=message_pattern):
        decode_image(UNSUPPORTED_FILES[message_pattern])


@pytest.mark.parametrize("message_pattern", UNSUPPORTED_FILES)
def test_truncated_file_with_unsupported_feature_is_damaged(message_pattern):
    with pytest.raises(InputError, match="truncated") as error_info:
        decode_image(UNSUPPORTED_FILES[message_pattern][:-10])
    assert error_info.type is InputError


def test_camera_raw_file_with_unknown_compression_is_rejected():
    data = encode_with_tag(tags.PHOTOMETRIC_INTERPRETATION, int(tifffile.PHOTOMETRIC.CFA))
    raw_data = overwrite_tiff_tag(data, tags.COMPRESSION, values=int(tifffile.COMPRESSION.NIKON_NEF))

    with pytest.raises(InputError, match="camera raw") as error_info:
        decode_image(raw_data)
    assert error_info.type is InputError


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_24_bit_integers_are_decoded_only_if_little_endian(tmp_path):
    samples = GRAY_PIXELS * np.uint32(251)
    for endianness in ("little", "big"):
        profile = {"dtype": "uint32", "nbits": 24, "endianness": endianness}
        with rasterio.open(tmp_path / f"{endianness}.tif", "w", "GTiff", 48, 32, 1, **profile) as dataset:
            dataset.write(samples, 1)

    assert_pixels_equal(decode_image(tmp_path / "little.tif"), samples)
    with pytest.raises(UnsupportedImageError, match="big-endian 24-bit"):
        decode_image(tmp_path / "big.tif")
