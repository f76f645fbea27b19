"""The TIFF reader: dtypes, sample layouts, color models and page selection."""

import io
import struct
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from imgcompress.image.metadata import DiscardedFeature, Metadata
from tests.helpers.image_files import assert_pixels_equal, decode_image, encode_tiff, encode_with_pillow, make_noise

PHOTOMETRIC_TAG = 262
THRESHOLDING_TAG = 263


@pytest.mark.parametrize(
    ("dtype", "shape", "options"),
    [
        ("uint16", (20, 40, 3), {"compression": "lzw", "predictor": True}),
        ("int16", (20, 40), {"byteorder": ">"}),
        ("float32", (20, 40, 3), {"tile": (16, 16), "photometric": "rgb"}),
        ("float64", (20, 40), {"bigtiff": True, "compression": "zstd"}),
        ("uint16", (20, 40, 7), {"photometric": "minisblack", "planarconfig": "contig"}),
        ("uint16", (5, 20, 40), {"imagej": True}),
        ("uint16", (5, 20, 40), {"imagej": True, "truncate": True}),
        ("uint16", (5, 20, 40), {"ome": True}),
        ("uint8", (5, 16, 32), {"volumetric": True, "tile": (16, 16)}),
    ],
)
def test_scientific_tiff_variants_decode_exactly(dtype, shape, options):
    array = make_noise(*shape, dtype=dtype)

    image = decode_image(encode_tiff(array, software=False, **options))

    assert_pixels_equal(image, array)
    assert bool(image.metadata.stack_tags) == ("imagej" in options or "ome" in options)
    assert replace(image.metadata, stack_tags=None) == Metadata()
    assert image.default_format == "tiff"
    assert image.stacks[0].alpha is None


def test_separate_planes_are_interleaved():
    planes = make_noise(5, 6, 7, dtype="uint16")
    image = decode_image(encode_tiff(planes, photometric="minisblack", planarconfig="separate"))
    assert_pixels_equal(image, planes.transpose(1, 2, 0))


def test_white_is_zero_samples_are_inverted():
    array = make_noise(6, 7, dtype="uint16")
    assert_pixels_equal(decode_image(encode_tiff(array, photometric="miniswhite")), 65535 - array)


def test_associated_alpha_is_unpremultiplied():
    premultiplied_pixels = np.uint8([[[10, 20, 51, 51], [0, 0, 0, 0]]])
    image = decode_image(encode_tiff(premultiplied_pixels, photometric="rgb", extrasamples=["assocalpha"]))
    assert_pixels_equal(image, np.uint8([[[50, 100, 255, 51], [0, 0, 0, 0]]]))


def test_samples_are_not_inverted_without_photometric_tag():
    array = make_noise(4, 4, dtype="uint16")
    photometric_entry = struct.pack("<HHI", PHOTOMETRIC_TAG, tifffile.DATATYPE.SHORT, 1)
    unrelated_entry = struct.pack("<HHI", THRESHOLDING_TAG, tifffile.DATATYPE.SHORT, 1)
    data = encode_tiff(array).replace(photometric_entry, unrelated_entry)
    assert_pixels_equal(decode_image(data), array)


@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_ycbcr_is_converted_to_rgb(compression):
    expected_rgb = (200, 100, 30)
    ycbcr_image = Image.new("RGB", (16, 16), expected_rgb).convert("YCbCr")
    image = decode_image(encode_with_pillow(ycbcr_image, "tiff", compression=compression))
    np.testing.assert_allclose(image.to_array()[8, 8], expected_rgb, atol=3)


def test_mixed_pages_are_decoded_and_thumbnails_are_discarded():
    pages = [make_noise(6, 8), make_noise(6, 8) // 2, make_noise(5, 4, 3, dtype="uint16"), make_noise(6, 8)]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(make_noise(3, 4), subfiletype=tifffile.FILETYPE.REDUCEDIMAGE, metadata=None)
        for page in pages:
            writer.write(page, metadata=None)

    image = decode_image(file.getvalue())

    assert [stack.frame_count for stack in image.stacks] == [2, 1, 1]
    for frame, page in zip(image.to_array(), pages, strict=True):
        np.testing.assert_array_equal(frame, page, strict=True)
    assert image.discarded_features == (DiscardedFeature.REDUCED_PAGES,)


def test_hyperstack_axes_are_preserved():
    image = decode_image(encode_tiff(make_noise(2, 5, 6, 7)))

    assert image.frame_count == 10
    assert image.discarded_features == ()
    assert image.to_array().shape == (2, 5, 6, 7)
