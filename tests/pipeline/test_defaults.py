"""Codec selection in `compress`: only photos are lossy by default, and output size is bounded by input size."""

import io
from pathlib import Path
from unittest import mock

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

import imgcompress as ic
from tests.helpers.arrays import make_smooth_array
from tests.helpers.image_files import encode_animation, encode_npy, encode_tiff, encode_with_pillow, make_noise

MAX_CONTAINER_OVERHEAD_BYTES = 100
EXTERNAL_LOSSLESS_CODECS = ("webp", "jpegxl")
LOSSLESS_ENCODING_FUNCTIONS = (
    "imgcompress.codecs.external.frame_groups._split_into_frame_groups",
    "imgcompress.codecs.external.jpeg_transcoding.encode_file",
    "imgcompress.codecs.predictive.lossless.encode_volume",
)


def make_screenshot(inset_photo=None):
    """Return a Pillow image of colored bars and text, optionally with the array `inset_photo` pasted on it."""
    image = Image.new("RGB", (480, 360), "#f4f4f8")
    drawing_context = ImageDraw.Draw(image)
    for row in range(16):
        top = 8 + 22 * row
        drawing_context.rectangle((8, top, 40 + 9 * row, top + 14), (15 * row, 90, 200))
        drawing_context.text((200, top), f"Line {row**3} of a window with text", (9 * row, 0, 40))
    if inset_photo is not None:
        image.paste(Image.fromarray(inset_photo), (20, 200))
    return image


def make_non_photo_files(photo):
    """Return the contents of files with graphics or measurements, by file name."""
    rng = np.random.default_rng(0)
    gray_pixels = photo[..., 1]
    signal = make_smooth_array((120, 160), rng)
    region_rows = np.arange(120) // 10
    region_columns = np.arange(160) // 10
    region_indices = np.add.outer(region_rows * 16, region_columns)
    labels = rng.permutation(200)[region_indices].astype("u1")
    nodata_mask = rng.random(signal.shape) < 0.05
    depth_map = np.where(nodata_mask, 0, signal * 900 + 2000).astype("u2")
    palette_image = Image.fromarray(photo).quantize(200)
    bayer_gains = np.tile([[9, 16], [16, 5]], (200, 300)).astype("u2")
    return {
        "few_labels.png": encode_with_pillow(np.rint(2 * signal + 2).astype("u1"), "PNG"),
        "many_labels.png": encode_with_pillow(labels, "PNG"),
        "palette.png": encode_with_pillow(palette_image, "PNG"),
        "palette_as_rgb.png": encode_with_pillow(palette_image.convert("RGB"), "PNG"),
        "bilevel.tif": encode_with_pillow(gray_pixels > 100, "TIFF", compression="group4"),
        "screenshot.png": encode_with_pillow(make_screenshot(), "PNG"),
        "screenshot_with_photo.png": encode_with_pillow(make_screenshot(photo[:90, :120]), "PNG"),
        "depth_map_with_nodata.png": encode_with_pillow(depth_map, "PNG"),
        "bayer_mosaic.tif": encode_tiff(gray_pixels.astype("u2") * bayer_gains),
        "low_range_channel.tif": encode_tiff(
            np.stack([gray_pixels * np.uint16(200), gray_pixels[::-1] // np.uint16(8)])
        ),
        "uint8_stack.tif": encode_tiff(np.stack([gray_pixels, gray_pixels[::-1]])),
        "mixed_units.npy": encode_npy(np.dstack([signal * 1e4, signal[::-1], signal**2 * 1e-3]).astype("f4")),
        "four_bands.npy": encode_npy(np.dstack([photo, gray_pixels])),
        "linear_light.tif": encode_tiff((photo / np.float32(100)) ** 4, photometric="rgb"),
    }


def decode_file_with_reference_library(file_name, file_data):
    """Decode a file with NumPy, tifffile or Pillow, expanding palette and bilevel images to 8 bits."""
    file = io.BytesIO(file_data)
    if file_name.endswith(".npy"):
        return np.load(file)
    if file_name.endswith(".tif") and file_name != "bilevel.tif":
        return tifffile.imread(file)
    image = Image.open(file)
    expanded_mode = {"P": "RGB", "1": "L"}.get(image.mode, image.mode)
    return np.asarray(image.convert(expanded_mode))


def list_page_shapes(pixels):
    """Return the shape of each page in a result of `decompress`, which is a list if the pages differ in size."""
    pages = pixels if isinstance(pixels, list) else [pixels]
    return [page.shape for page in pages]


def test_graphics_and_measurements_are_lossless_by_default(photo):
    for file_name, file_data in make_non_photo_files(photo[:400, :600]).items():
        expected_pixels = decode_file_with_reference_library(file_name, file_data)
        allowed_overhead_bytes = MAX_CONTAINER_OVERHEAD_BYTES if file_name == "mixed_units.npy" else 0

        result = ic.approximate(file_data, "compress")

        assert np.array_equal(ic.decompress(result.data), expected_pixels), file_name
        assert result.exact, file_name
        assert len(result.data) < len(file_data) + allowed_overhead_bytes, file_name


def test_photos_are_exact_by_default_and_use_patch_codec_at_quality_85(photo, camera):
    photo_on_white = np.full((500, 700, 3), 255, np.uint8)
    photo_on_white[100:400, 150:550] = photo[:300, :400]
    avif_10_bit_data = imagecodecs.avif_encode(photo.astype("u2") * 4, level=98, bitspersample=10, speed=10)

    for image in (photo, camera, np.dstack([camera] * 3), photo_on_white, avif_10_bit_data):
        default_result = ic.approximate(image, "compress")
        lossy_result = ic.approximate(image, "compress", quality=85)

        assert default_result.exact is True
        assert lossy_result.codec == "patch"
        assert lossy_result.exact is False


def test_photo_is_not_encoded_with_lossless_codecs(monkeypatch, photo):
    for function_path in LOSSLESS_ENCODING_FUNCTIONS:
        monkeypatch.setattr(function_path, None)  # A call raises TypeError.

    for image in (photo, encode_with_pillow(photo, "JPEG", quality=97)):
        for target in ({"quality": 85}, {"psnr": 36}, {"size": 20_000}):
            assert ic.approximate(image, "compress", **target).codec == "patch"


def test_screenshot_size_matches_best_lossless_reference_codec():
    screenshot = make_screenshot()
    webp_bytes = len(encode_with_pillow(screenshot, "WEBP", lossless=True))
    jpeg_xl_bytes = len(imagecodecs.jpegxl_encode(np.asarray(screenshot), lossless=True, effort=7))

    for target in ({}, {"quality": 90}, {"psnr": 50}, {"max_error": 1}, {"size": "1MB"}):
        result = ic.approximate(screenshot, "compress", **target)
        assert result.codec in EXTERNAL_LOSSLESS_CODECS
        assert len(result.data) < min(webp_bytes, jpeg_xl_bytes) + MAX_CONTAINER_OVERHEAD_BYTES


@pytest.mark.parametrize(
    "target", [{}, {"lossless": True}, {"quality": 100}, {"psnr": 99}, {"max_error": "0.01%"}, {"size": "9MB"}]
)
def test_output_exceeds_input_size_by_at_most_container_overhead(small_photo, target):
    pages = [make_noise(height, 3) for height in range(1, 30)]
    files_and_shapes = [
        (encode_with_pillow(small_photo, "JPEG", quality=20), [small_photo.shape]),
        (encode_with_pillow(small_photo, "WEBP", quality=20), [small_photo.shape]),
        (encode_with_pillow(small_photo, "AVIF", quality=20), [small_photo.shape]),
        (encode_with_pillow(Image.new("1", (1, 1)), "GIF"), [(1, 1)]),
        (encode_animation(pages, "TIFF"), list_page_shapes(pages)),
        (encode_npy(make_noise(40, 40, dtype="uint64")), [(40, 40)]),
        (ic.compress(small_photo, quality=20), [small_photo.shape]),
    ]

    for file_data, expected_shapes in files_and_shapes:
        data = ic.compress(file_data, **target)
        assert len(data) <= len(file_data) + MAX_CONTAINER_OVERHEAD_BYTES
        assert list_page_shapes(ic.decompress(data)) == expected_shapes


@pytest.fixture
def int16_npy_path(working_directory, camera):
    path = Path("counts.npy")
    np.save(path, camera[:99] * np.int16(3) - 7)
    return path


def test_table_shows_codec_and_max_error(run_cli, int16_npy_path):
    lossless_table = run_cli("compress", int16_npy_path).stdout
    bounded_table = run_cli("compress --max-error 4 --force", int16_npy_path).stdout

    assert {"predictive", "exact"} <= set(lossless_table.split())
    assert "error" in bounded_table
    assert "4" in bounded_table.split()
    assert "Note" not in bounded_table


def test_gray_option_is_reported_as_loss_only_for_color_input(run_cli, int16_npy_path):
    (gray_row,) = run_cli("compress --lossless --gray --json", int16_npy_path).json_rows
    (color_row,) = run_cli("compress --lossless --gray --json small.png").json_rows

    assert not gray_row["notes"]
    assert not color_row["exact"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--max-error -1", "max-error"),
        ("--max-error 2dB", "max-error"),
        ("--max-error 101%", "max-error"),
        ("--lossless -q 9", "one target"),
    ],
)
def test_invalid_target_is_usage_error(run_cli, arguments, expected_message):
    result = run_cli(f"compress small.png {arguments}")

    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_compare_excludes_external_codecs_from_compress_row(run_cli):
    make_screenshot().crop((0, 0, 300, 120)).save("screenshot.png")

    rows = run_cli("compare screenshot.png --size 6KB --json").json_rows

    (compress_row,) = (row for row in rows if row["method"] == "compress")
    assert ic.approximate("screenshot.png", "compress", size="6KB").codec in EXTERNAL_LOSSLESS_CODECS
    assert compress_row["lrk_bytes"] > len(ic.compress("screenshot.png", size="6KB"))


def test_lossless_codec_for_label_stack_is_selected_on_subset_of_frames():
    signal = make_smooth_array((32, 200, 200, 1), np.random.default_rng(1))
    labels = np.rint(3 * signal + 3).astype("u1")

    with mock.patch.object(imagecodecs, "jpegxl_encode", wraps=imagecodecs.jpegxl_encode) as jpeg_xl_spy:
        result = ic.approximate(labels, "compress")

    assert result.codec == "predictive"
    assert result.exact is True
    encoded_sample_counts = [call.args[0].size for call in jpeg_xl_spy.call_args_list]
    assert encoded_sample_counts == [labels.size // 8]
