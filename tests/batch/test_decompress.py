"""The format, quality and metadata of the images that `decompress` writes."""

import os
import shutil
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from tests.batch.helpers import VERSION_1_LRK_PATH, read_pixels, run_with_skip_existing
from tests.helpers.image_files import encode_with_pillow

RESTORE_ARGUMENTS = "decompress compressed/* --format original"
GAIN_MAP_XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <rdf:Description xmlns:g="http://ns.adobe.com/hdr-gain-map/1.0/" xmlns:C="http://ns.google.com/photos/1.0/container/"
    xmlns:Cam="http://ns.google.com/photos/1.0/camera/" xmlns:dc="http://purl.org/dc/elements/1.1/"
    g:Version="1.0" Cam:MotionPhoto="1" Cam:BurstID="7"><C:Directory><rdf:Seq><rdf:li>GainMap</rdf:li></rdf:Seq>
    </C:Directory><dc:title>Großmutter</dc:title></rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


@pytest.mark.parametrize(
    ("has_alpha", "expected_name", "expected_format"), [(False, "a.heic.jpg", "JPEG"), (True, "a.heic.webp", "WEBP")]
)
def test_read_only_format_falls_back_to_similar_format(run_cli, small_photo, has_alpha, expected_name, expected_format):
    pixels = np.dstack([small_photo, small_photo[..., 0]]) if has_alpha else small_photo
    pillow_heif.from_pillow(Image.fromarray(pixels)).save("a.heic")
    run_cli("compress a.heic --strip")

    result = run_cli(RESTORE_ARGUMENTS)

    assert f"heic cannot be written, so it was restored as {expected_format.lower()}" in result.stdout
    assert Image.open(f"restored/{expected_name}").format == expected_format
    assert run_with_skip_existing(run_cli, RESTORE_ARGUMENTS) == ["skipped"]


def test_original_format_preserves_16_bit_tiff_and_reports_unrecorded_format(run_cli, small_photo):
    samples = small_photo.astype(np.uint16) * 257
    tifffile.imwrite("uint16.tif", samples)
    run_cli("compress uint16.tif -o uint16.lrk")
    shutil.copy(VERSION_1_LRK_PATH, "version1.lrk")

    result = run_cli("decompress uint16.lrk version1.lrk --format original -j 1")

    assert "not recorded" in result.stdout
    assert np.array_equal(tifffile.imread("restored/uint16.tif"), samples)


def test_format_without_alpha_support_falls_back_to_png(run_cli, small_photo):
    rgba_pixels = np.dstack([small_photo, small_photo[..., 0]])
    pam_header = b"P7\nWIDTH 83\nHEIGHT 61\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n"
    Path("a.pam").write_bytes(pam_header + rgba_pixels.tobytes())
    run_cli("compress a.pam --strip")

    result = run_cli(RESTORE_ARGUMENTS)

    assert "pnm cannot store transparency" in result.stdout
    assert np.array_equal(read_pixels("restored/a.pam.png"), rgba_pixels)


def test_quality_option_applies_to_lossy_output_format(run_cli, small_photo):
    run_cli("compress small.png --lossless -o a.lrk")

    result = run_cli("decompress a.lrk -q 40 -o a.jpg")

    expected_data = encode_with_pillow(Image.fromarray(small_photo), "JPEG", quality=40)
    assert Path("a.jpg").read_bytes() == expected_data
    assert f"({os.path.getsize('a.jpg') / 1000:.3g} KB)" in result.stdout


@pytest.mark.parametrize("options", ["-q 40", "-q 0 -o a.jpg"], ids=["lossless-format", "out-of-range"])
def test_invalid_quality_option_is_usage_error(run_cli, options):
    run_cli("compress small.png --lossless -o a.lrk")

    assert run_cli(f"decompress a.lrk {options}").exit_code == 2


@pytest.mark.parametrize("output_path", ["out.png", "photo.png", "directory"])
def test_positional_output_path_is_usage_error(run_cli, output_path):
    run_cli("compress small.png -o a.lrk")

    result = run_cli("decompress a.lrk", output_path)

    assert result.exit_code == 2
    assert f"-o {output_path}" in result.stderr
    assert not os.path.exists("restored")


@pytest.fixture
def gain_map_jpeg(working_directory, photo):
    """The file a.jpg, with an appended gain map and XMP that declares it."""
    primary_jpeg = encode_with_pillow(Image.fromarray(photo), "JPEG", quality=98, xmp=GAIN_MAP_XMP)
    appended_jpeg = encode_with_pillow(Image.new("L", (8, 8)), "JPEG")
    Path("a.jpg").write_bytes(primary_jpeg + appended_jpeg)


def test_restored_xmp_does_not_declare_discarded_data(run_cli, gain_map_jpeg):
    run_cli("compress a.jpg --size 20KB")
    assert "Not kept: HDR gain map." in run_cli("verify a.jpg compressed/a.jpg.lrk").stdout

    run_cli(RESTORE_ARGUMENTS)

    restored_xmp = Image.open("restored/a.jpg").info["xmp"].decode()
    assert "gain-map" not in restored_xmp
    assert "GainMap" not in restored_xmp
    assert "MotionPhoto" not in restored_xmp
    assert "BurstID" in restored_xmp
    assert "Großmutter" in restored_xmp


def test_lossless_mode_preserves_gain_map_unless_stripped(run_cli, gain_map_jpeg):
    run_cli("compress a.jpg --lossless -o embedded.lrk")
    assert run_cli("verify a.jpg embedded.lrk").stdout.endswith("byte for byte.\n")

    result = run_cli("compress a.jpg --lossless --strip -o stripped.lrk")
    assert "not kept in the .lrk: HDR gain map" in result.stdout
    assert "HDR gain map" in run_cli("verify a.jpg stripped.lrk").stdout
