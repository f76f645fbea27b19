"""The rules of `--photo-quality`, through the command line and through `ic.compress`."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import imgcompress as ic
from tests.helpers.image_files import encode_tiff, make_camera_exif

TRAILER = b"\0\0\0\x18ftypmp42 video"
MAX_LOSSY_RATIO = 0.8


def encode_image(pixels, format_name, mode="RGB", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, format_name, **options)
    return buffer.getvalue()


def decode_pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.fixture
def pixels(photo):
    return np.ascontiguousarray(photo[:192, :256])


@pytest.fixture
def camera_jpeg(pixels):
    return encode_image(pixels, "jpeg", quality=98, exif=make_camera_exif(6), comment=b"caption") + TRAILER


@pytest.fixture(params=["cli", "api"])
def round_trip_file(request, run_cli):
    """A function that compresses a file with a photo quality of 85 to result.lrk, and returns the restored file."""

    def compress_and_restore_file(data, suffix):
        source_path = Path(f"source{suffix}")
        source_path.write_bytes(data)
        if request.param == "cli":
            run_cli(f"compress {source_path} -o result.lrk --photo-quality 85")
        else:
            Path("result.lrk").write_bytes(ic.compress(source_path, photo_quality=85))
        run_cli(f"decompress result.lrk -o restored{suffix}")
        return Path(f"restored{suffix}").read_bytes()

    return compress_and_restore_file


def test_jpeg_becomes_lossy_and_retains_non_sample_content(round_trip_file, camera_jpeg):
    restored_data = round_trip_file(camera_jpeg, ".jpg")
    assert Path("result.lrk").stat().st_size <= MAX_LOSSY_RATIO * len(ic.compress(camera_jpeg))
    assert restored_data != camera_jpeg
    assert restored_data.endswith(TRAILER)
    assert Image.open(io.BytesIO(restored_data)).applist == Image.open(io.BytesIO(camera_jpeg)).applist


@pytest.mark.parametrize(
    ("format_name", "options"),
    [("png", {}), ("tiff", {}), ("tiff", {"compression": "jpeg"})],
    ids=["png", "tiff", "jpeg_compressed_tiff"],
)
def test_png_and_tiff_remain_lossless(format_name, options, round_trip_file, pixels):
    data = encode_image(pixels, format_name, **options)
    restored_data = round_trip_file(data, f".{format_name}")
    np.testing.assert_array_equal(decode_pixels(restored_data), decode_pixels(data))


def test_16_bit_tiff_remains_lossless(round_trip_file, pixels):
    data = encode_tiff(pixels.astype(np.uint16) * 251, photometric="rgb")
    restored_data = round_trip_file(data, ".tif")
    assert restored_data == data


def test_12_bit_jpeg_remains_lossless(round_trip_file, pixels):
    data = bytes(imagecodecs.jpeg8_encode(pixels.astype(np.uint16) * 16, level=98, bitspersample=12))
    restored_data = round_trip_file(data, ".jpg")
    assert restored_data == data


def test_cmyk_jpeg_remains_lossless(round_trip_file, pixels):
    data = encode_image(pixels, "jpeg", "CMYK", quality=98)
    restored_data = round_trip_file(data, ".jpg")
    assert restored_data == data


def test_jpeg_that_saves_less_than_20_percent_remains_lossless(round_trip_file, camera_jpeg):
    # The incompressible trailer is part of both results, so it limits the saving to less than 20%.
    data = camera_jpeg + np.random.default_rng(0).bytes(5 * len(camera_jpeg))
    restored_data = round_trip_file(data, ".jpg")
    assert len(ic.compress(data, quality=85)) < len(ic.compress(data))
    assert restored_data == data


def test_jpeg_without_a_template_remains_lossless(round_trip_file, pixels):
    data = encode_image(pixels, "jpeg", quality=98, comment=b"caption").removesuffix(b"\xff\xd9")
    restored_data = round_trip_file(data, ".jpg")
    assert restored_data == data


@pytest.mark.parametrize("target", ["--photo-quality 85", "-q 60", "--psnr 35", "--max-error 12"])
def test_verify_reports_no_lost_content(target, run_cli, camera_jpeg):
    Path("source.jpg").write_bytes(camera_jpeg)
    compress_result = run_cli(f"compress source.jpg -o result.lrk {target}")
    verify_result = run_cli("verify source.jpg result.lrk --json")
    (row,) = verify_result.json_rows
    assert "not kept" not in compress_result.stdout + compress_result.stderr
    assert verify_result.exit_code == 0
    assert row["max_error"] > 0
    assert row["lost"] == []


def test_verify_reports_converted_cmyk(run_cli, pixels):
    Path("source.jpg").write_bytes(encode_image(pixels, "jpeg", "CMYK", quality=98, comment=b"proof"))
    run_cli("compress source.jpg -o result.lrk -q 60")
    (row,) = run_cli("verify source.jpg result.lrk --json").json_rows
    assert row["lost"] == ["CMYK channels (converted to sRGB)"]
