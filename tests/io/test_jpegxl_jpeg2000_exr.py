import io
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
from PIL import Image

import imgcompress as ic
from imgcompress.exceptions import InputError
from imgcompress.io.reader import open_image_file, read_image_file
from imgcompress.options.types import ReadOptions
from tests.helpers.instrument_files import create_volume

MAKE_TAG = 0x010F


def create_samples(channel_count, dtype):
    planes = create_volume((channel_count, 40, 48), dtype, amplitude=100)
    return np.ascontiguousarray(np.moveaxis(planes, 0, -1).squeeze())


def encode_exr(samples):
    file = io.BytesIO()
    channels = {name: samples[..., index].copy() for index, name in enumerate("RGBAZ"[: samples.shape[-1]])}
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}, channels).write(file)
    return file.getvalue()


ENCODERS_BY_SUFFIX = {
    "jxl": lambda samples: imagecodecs.jpegxl_encode(samples, lossless=True, effort=1),
    "jp2": lambda samples: imagecodecs.jpeg2k_encode(samples, codecformat="jp2", planar=False),
    "j2k": lambda samples: imagecodecs.jpeg2k_encode(samples, codecformat="j2k", planar=False),
    "exr": encode_exr,
}
CASES = [
    ("jxl", 1, "uint8"),
    ("jxl", 4, "uint16"),
    ("jxl", 3, "float32"),
    ("jp2", 3, "uint16"),
    ("jp2", 4, "uint8"),
    ("j2k", 1, "int16"),
    ("j2k", 6, "uint16"),
    ("exr", 3, "float16"),
    ("exr", 5, "float32"),
]


@pytest.mark.parametrize(("suffix", "channel_count", "dtype"), CASES)
def test_file_is_read_and_restored(run_cli, suffix, channel_count, dtype):
    samples = create_samples(channel_count, dtype)
    path = Path("data", f"a.{suffix}")
    path.parent.mkdir()
    path.write_bytes(ENCODERS_BY_SUFFIX[suffix](samples))
    run_cli("compress data")
    run_cli("decompress compressed/data")

    assert ("restored" / path).read_bytes() == path.read_bytes()
    np.testing.assert_array_equal(ic.decompress(f"compressed/{path}.lrk"), samples, strict=True)
    assert run_cli("svd data -r 3").exit_code == 0


@pytest.mark.parametrize(("suffix", "channel_count", "dtype"), CASES)
def test_truncated_or_oversized_file_is_refused_silently(capfd, suffix, channel_count, dtype):
    data = bytes(ENCODERS_BY_SUFFIX[suffix](create_samples(channel_count, dtype)))

    for size_bytes in (20, len(data) // 2, len(data) - 20):
        with pytest.raises(InputError):
            ic.compress(data[:size_bytes])
    with pytest.raises(InputError, match="1,920 pixels exceed the limit"):
        ic.compress(data, max_pixels=1000)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("shape", [(8, 8), (16, 256), (1, 1), (30, 40), (90, 160), (100, 120), (3, 9000), (600, 7)])
def test_jpegxl_size_is_known_before_decoding(shape):
    data = bytes(ENCODERS_BY_SUFFIX["jxl"](np.zeros(shape, np.uint8)))

    with open_image_file(data, ReadOptions()) as source:
        assert source.specs[0].shape[1:3] == shape


def test_jpegxl_frames_count_toward_the_pixel_limit():
    frames = create_volume((3, 40, 48), "uint8", amplitude=100)
    data = bytes(ENCODERS_BY_SUFFIX["jxl"](frames))

    np.testing.assert_array_equal(read_image_file(data, ReadOptions(max_pixels=frames.size)).to_array(), frames)
    with pytest.raises(InputError, match="5,760 pixels exceed the limit"):
        read_image_file(data, ReadOptions(max_pixels=frames.size - 1))
    long_animation = bytes(ENCODERS_BY_SUFFIX["jxl"](np.zeros((100, 40, 48), np.uint8)))
    with pytest.raises(InputError, match="the frames exceed the limit"):
        read_image_file(long_animation, ReadOptions(max_pixels=frames.size))


def test_recompressed_jpeg_has_the_pixels_and_exif_of_its_source(small_photo):
    exif = Image.Exif()
    exif[MAKE_TAG] = "camera"
    file = io.BytesIO()
    Image.fromarray(small_photo).save(file, "jpeg", exif=exif)

    image = read_image_file(bytes(imagecodecs.jpegxl_encode_jpeg(file.getvalue())), ReadOptions())

    np.testing.assert_array_equal(image.to_array(), Image.open(file))
    assert b"camera" in image.metadata.exif


def test_jpegxl_output_has_the_quality_and_exif(run_cli, small_photo):
    exif = Image.Exif()
    exif[MAKE_TAG] = "camera"
    Image.fromarray(small_photo).save("a.png", exif=exif)
    run_cli("compress a.png -o a.lrk")
    run_cli("decompress a.lrk -q 100 -o exact.jxl")
    run_cli("decompress a.lrk -q 70 --format jxl")

    np.testing.assert_array_equal(imagecodecs.imread("exact.jxl"), small_photo)
    assert 0 < np.abs(imagecodecs.imread("restored/a.jxl").astype(int) - small_photo).mean() < 10
    assert Path("restored/a.jxl").stat().st_size < Path("exact.jxl").stat().st_size / 2
    assert b"camera" in read_image_file(Path("exact.jxl"), ReadOptions()).metadata.exif
