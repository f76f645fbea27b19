"""Tests of .lrk files that embed their source file."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import imgcompress as ic
import imgcompress.pillow_plugin  # The import registers the LRK format.
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.load import open_image
from tests.helpers.image_files import SRGB_PROFILE, encode_npy, encode_with_pillow, make_camera_exif, make_noise

GPS_POSITION = b"48.8566N"
START_OF_SCAN_MARKER = b"\xff\xda"
APP13_MARKER = b"\xff\xed"
JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


def make_geotagged_jpeg(photo, **jpeg_options):
    """Return a JPEG with a GPS position in EXIF, XMP, a comment, an APP13 segment and the trailing data."""
    data = encode_with_pillow(
        photo,
        "JPEG",
        quality=90,
        exif=make_camera_exif(orientation=6),
        xmp=GPS_POSITION,
        comment=GPS_POSITION,
        icc_profile=SRGB_PROFILE,
        **jpeg_options,
    )
    last_scan_offset = data.rindex(START_OF_SCAN_MARKER)
    length_field = (len(GPS_POSITION) + 2).to_bytes(2, "big")
    app13_segment = APP13_MARKER + length_field + GPS_POSITION
    return data[:last_scan_offset] + app13_segment + data[last_scan_offset:] + GPS_POSITION


def make_concatenated_npy():
    """Return a file with two consecutive .npy arrays, of which the reader decodes only the first."""
    return encode_npy(make_noise(9, 9)) * 2


@pytest.mark.parametrize("jpeg_options", JPEG_OPTIONS)
def test_transcoded_jpeg_is_restored_byte_for_byte(run_cli, photo, jpeg_options):
    jpeg_data = make_geotagged_jpeg(photo, **jpeg_options)
    Path("input.JPG").write_bytes(jpeg_data)

    (row,) = run_cli("compress input.JPG --lossless --json").json_rows

    assert row["codec"] == "jpegxl"
    assert row["exact"] is True
    assert ["--photo-quality 85" in note for note in row["notes"]] == [True]
    assert row["lrk_bytes"] < 0.95 * len(jpeg_data)
    assert run_cli("info compressed/input.JPG.lrk --json").json_rows[0]["gps"]
    decompress_result = run_cli("decompress compressed/*")
    assert decompress_result.exit_code == 0
    assert Path("restored/input.JPG").read_bytes() == jpeg_data
    skip_existing_result = run_cli("decompress compressed/* --skip-existing --json")
    assert skip_existing_result.json_rows[0]["status"] == "skipped"
    png_result = run_cli("decompress compressed/* --format png")
    assert png_result.exit_code == 0
    assert np.array_equal(Image.open("restored/input.JPG.png"), ImageOps.exif_transpose(Image.open("input.JPG")))


@pytest.mark.parametrize("jpeg_options", JPEG_OPTIONS)
@pytest.mark.parametrize(
    ("compress_flag", "decompress_flag", "lrk_has_gps"),
    [("--strip", "", False), ("", "--strip", True)],
    ids=["compress", "decompress"],
)
def test_strip_preserves_jpeg_pixels_profile_and_orientation(
    run_cli, photo, jpeg_options, compress_flag, decompress_flag, lrk_has_gps
):
    Path("input.jpg").write_bytes(make_geotagged_jpeg(photo, **jpeg_options))

    compress_result = run_cli(f"compress input.jpg --lossless {compress_flag}")
    assert compress_result.exit_code == 0
    decompress_result = run_cli(f"decompress compressed/* {decompress_flag}")
    assert decompress_result.exit_code == 0

    assert run_cli("info compressed/input.jpg.lrk --json").json_rows[0]["gps"] == lrk_has_gps
    assert GPS_POSITION not in Path("restored/input.jpg").read_bytes()
    original_image = Image.open("input.jpg")
    stripped_image = Image.open("restored/input.jpg")
    assert dict(stripped_image.getexif()) == {ExifTags.Base.Orientation: 6}
    assert stripped_image.info["icc_profile"] == original_image.info["icc_profile"]
    assert np.array_equal(stripped_image, original_image)


@pytest.mark.parametrize("format_name", ["WEBP", "AVIF"])
def test_strip_and_gray_apply_to_otherwise_embedded_file(run_cli, small_photo, format_name):
    file_name = f"input.{format_name.lower()}"
    file_data = encode_with_pillow(small_photo, format_name, quality=10, exif=make_camera_exif())
    Path(file_name).write_bytes(file_data)

    compress_result = run_cli(f"compress {file_name} --json")
    assert compress_result.json_rows[0]["codec"] == "deflate"
    decompress_result = run_cli("decompress compressed/*")
    assert decompress_result.exit_code == 0
    stripped_decompress_result = run_cli("decompress compressed/* --strip")
    assert stripped_decompress_result.exit_code == 0
    assert Path("restored", file_name).read_bytes() == file_data
    assert not Image.open(f"restored/{file_name}.png").getexif()

    stripped_compress_result = run_cli(f"compress {file_name} --strip -o stripped.lrk")
    assert stripped_compress_result.exit_code == 0
    assert run_cli("info stripped.lrk --json").json_rows[0]["metadata"] in ([], ["cicp"])
    assert ic.decompress(ic.compress(file_data, gray=True)).ndim == 2


def test_file_is_restored_if_reader_converts_or_drops_samples(run_cli, small_photo):
    files_by_name = {
        "cmyk.tif": encode_with_pillow(Image.fromarray(small_photo).convert("CMYK"), "TIFF"),
        "concatenated.npy": make_concatenated_npy(),
    }
    for file_name, file_data in files_by_name.items():
        Path(file_name).write_bytes(file_data)

        (row,) = run_cli(f"compress {file_name} --lossless --json -o output.lrk --force").json_rows

        assert row["exact"] is True
        assert any("embedded" in note for note in row["notes"]) == (file_name == "cmyk.tif")
        decompress_result = run_cli("decompress output.lrk")
        assert decompress_result.exit_code == 0
        assert Path("restored/output").with_suffix(Path(file_name).suffix).read_bytes() == file_data


def test_incompressible_streamed_stack_falls_back_to_embedded_file(run_cli):
    stack = make_noise(4000, 32, 32, 1)
    path = Path("noise.npy")
    np.save(path, stack)
    with open_image(path, ReadOptions()) as source:
        assert source.is_streamable

    (row,) = run_cli("compress --json", path).json_rows

    assert row["codec"] == "stored"
    assert row["exact"] is True
    lrk_data = Path(row["lrk"]).read_bytes()
    assert row["lrk_bytes"] == len(lrk_data)  # The slabs that were written before the fallback are truncated.
    assert ic.compress(path) == lrk_data
    assert np.array_equal(ic.decompress(lrk_data), stack)
    decompress_result = run_cli("decompress", row["lrk"])
    assert decompress_result.exit_code == 0
    assert Path("restored/noise.npy").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("format_name", ["JPEG", "WEBP"])
def test_embedded_file_decodes_within_pixel_limit(photo, format_name):
    file_data = encode_with_pillow(photo, format_name)

    data = ic.compress(file_data, lossless=True)

    lrk_image = Image.open(io.BytesIO(data))
    original_image = Image.open(io.BytesIO(file_data))
    assert np.array_equal(lrk_image, original_image)
    assert ic.decompress(data, max_pixels=240_000).flags.writeable
    with pytest.raises(ic.InputError, match="240,000 pixels"):
        ic.decompress(data, max_pixels=239_999)


def test_embedded_npy_decodes_to_writeable_array():
    data = ic.compress(make_concatenated_npy(), lossless=True)
    assert ic.decompress(data).flags.writeable
