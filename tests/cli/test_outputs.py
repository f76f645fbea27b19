"""The files that a command writes for one input: names, contents and metadata."""

import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageSequence

from tests.batch.helpers import CLI_COMMAND, read_pixels
from tests.helpers.image_files import SRGB_PROFILE

UPRIGHT_ORIENTATION = 1
ROTATED_90_ORIENTATION = 6
XMP_PACKET = b"<x>title</x>"


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        ("svd small.png", ["small.png.svd-30dB.lrk", "small.png.svd-30dB.png"]),
        ("pca small.png --gray --no-image", ["small.png.pca-v95-gray.lrk"]),
        ("nmf small.png --size 2KB --no-lrk --format tif", ["small.png.nmf-2KB.tif"]),
        ("vq small.png --ratio 8 --layout pixels --no-image", ["small.png.vq-8x-pixels.lrk"]),
        ("compress small.png", ["small.png.lrk"]),
        ("compress small.png --format jpeg", ["small.png.jpg", "small.png.lrk"]),
        ("svd small.png -r 2 -o compressed/a.png", ["a.png"]),
        ("svd small.png -r 2 -o compressed/a.lrk", ["a.lrk"]),
        ("svd small.png -r 2 --dry-run", []),
    ],
)
def test_options_determine_output_names(run_cli, read_directory_tree, arguments, expected_names):
    result = run_cli(arguments)

    assert result.exit_code == 0
    assert list(read_directory_tree("compressed")) == expected_names


def test_decompress_restores_original_name_if_format_is_lossless(run_cli, read_directory_tree, small_photo):
    Image.fromarray(small_photo).save("a.jpg")
    tifffile.imwrite("b.TIF", small_photo)
    np.save("c.npy", small_photo)

    for name in ("small.png", "a.jpg", "b.TIF", "c.npy"):
        compress_result = run_cli("compress", name)
        assert compress_result.exit_code == 0
        decompress_result = run_cli("decompress", f"compressed/{name}.lrk")
        assert decompress_result.exit_code == 0

    assert list(read_directory_tree("restored")) == ["a.jpg", "b.TIF", "c.npy", "small.png"]


def reconstruct_svd(factors):
    return (factors["U"] * factors["s"][:, None]) @ factors["Vt"]


def reconstruct_pca(factors):
    return reconstruct_svd(factors) + factors["mean"][:, None]


def reconstruct_nmf(factors):
    return factors["W"] @ factors["H"]


def reconstruct_vq(factors):
    return np.take_along_axis(factors["H"], factors["labels"][..., None], axis=1)


@pytest.mark.parametrize(
    ("arguments", "reconstruct_planes"),
    [
        ("svd -r 4", reconstruct_svd),
        ("pca --variance 0.9", reconstruct_pca),
        ("nmf -r 4", reconstruct_nmf),
        ("vq -r 4", reconstruct_vq),
    ],
)
def test_exported_factors_reconstruct_output_image(run_cli, arguments, reconstruct_planes):
    (row,) = run_cli(f"{arguments} small.png --layout planes --factors --json").json_rows

    with np.load(Path(row["lrk"]).with_suffix(".npz")) as factors:
        reconstruction = reconstruct_planes(factors).transpose(1, 2, 0)

    errors = reconstruction.clip(0, 255) - read_pixels(row["image"])
    assert np.abs(errors).max() < 2


def test_image_round_trips_through_stdin_and_stdout(working_directory, small_photo):
    encode_process = subprocess.run(
        [*CLI_COMMAND, "svd", "-", "-r", "61", "-o", "-"], input=Path("small.png").read_bytes(), capture_output=True
    )
    decode_process = subprocess.run(
        [*CLI_COMMAND, "decompress", "-", "-o", "-"], input=encode_process.stdout, capture_output=True
    )

    assert b"Explained" in encode_process.stderr
    assert np.array_equal(read_pixels(io.BytesIO(decode_process.stdout)), small_photo)
    assert sorted(os.listdir()) == ["photo.png", "small.png"]


@pytest.fixture
def geotagged_jpeg(working_directory, small_photo):
    """The file a.jpg, with a rotated orientation, a GPS position, an ICC profile, a resolution and XMP."""
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Camera"
    exif[ExifTags.Base.Orientation] = ROTATED_90_ORIENTATION
    gps_ifd = exif.get_ifd(ExifTags.IFD.GPSInfo)
    gps_ifd[ExifTags.GPS.GPSLatitudeRef] = "N"
    gps_ifd[ExifTags.GPS.GPSLatitude] = (48.0, 1.0, 2.0)
    gps_ifd[ExifTags.GPS.GPSLongitudeRef] = "E"
    gps_ifd[ExifTags.GPS.GPSLongitude] = (2.0, 3.0, 4.0)
    Image.fromarray(small_photo).save("a.jpg", exif=exif, icc_profile=SRGB_PROFILE, dpi=(300, 300), xmp=XMP_PACKET)


def test_reconstruction_is_oriented_and_has_icc_profile_without_exif(run_cli, geotagged_jpeg):
    (row,) = run_cli("svd a.jpg -r 3 --json").json_rows

    with Image.open(row["image"]) as reconstruction:
        assert reconstruction.size == (61, 83)
        assert reconstruction.info["icc_profile"] == SRGB_PROFILE
        assert dict(reconstruction.getexif()) == {}


def test_metadata_round_trips_through_lrk_file(run_cli, geotagged_jpeg):
    (row,) = run_cli("svd a.jpg -r 3 --json").json_rows
    assert "GPS or map position" in run_cli("info", row["lrk"]).stdout

    run_cli("decompress -o restored.png", row["lrk"])

    with Image.open("restored.png") as restored_image:
        exif = restored_image.getexif()
        horizontal_dpi, _ = restored_image.info["dpi"]
        assert exif[ExifTags.Base.Model] == "Camera"
        assert exif.get(ExifTags.Base.Orientation, UPRIGHT_ORIENTATION) == UPRIGHT_ORIENTATION
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
        assert round(horizontal_dpi) == 300
        assert restored_image.info["xmp"] == XMP_PACKET


def test_strip_removes_all_metadata_except_icc_profile(run_cli, geotagged_jpeg):
    run_cli("svd a.jpg -r 3 --strip -o stripped.lrk")

    (row,) = run_cli("info stripped.lrk --json").json_rows

    assert row["gps"] is False
    assert row["metadata"] == ["icc"]
    assert row["ranks"] == [3, 3, 3]


def read_all_frames(path):
    with Image.open(path) as image:
        return ImageSequence.all_frames(image)


@pytest.mark.parametrize(("arguments", "max_error_std"), [("svd -r 99", 0), ("compress --psnr 45", 2)])
def test_animation_and_multipage_tiff_round_trip(run_cli, small_photo, arguments, max_error_std):
    shifted_arrays = [np.roll(small_photo[..., 0], shift, axis=1) for shift in (0, 9, 18)]
    first_frame, *other_frames = map(Image.fromarray, shifted_arrays)
    first_frame.save("animation.gif", save_all=True, append_images=other_frames, duration=[50, 120, 300], loop=0)
    first_frame.save("pages.tif", save_all=True, append_images=[Image.fromarray(small_photo[:20, :30])])

    for input_path, restored_path in (("animation.gif", "restored.png"), ("pages.tif", "restored.tif")):
        encode_result = run_cli(f"{arguments} {input_path} -o {input_path}.lrk")
        assert encode_result.exit_code == 0
        decompress_result = run_cli(f"decompress {input_path}.lrk -o {restored_path}")
        assert decompress_result.exit_code == 0
        for original_frame, restored_frame in zip(
            read_all_frames(input_path), read_all_frames(restored_path), strict=True
        ):
            assert restored_frame.info.get("duration") == original_frame.info.get("duration")
            original_pixels = np.asarray(original_frame.convert("RGB"), float)
            restored_pixels = np.asarray(restored_frame.convert("RGB"))
            errors = original_pixels - restored_pixels
            assert errors.std() <= max_error_std

    jpeg_result = run_cli("decompress animation.gif.lrk --format jpeg")
    assert "png" in jpeg_result.stderr
    pca_result = run_cli("pca pages.tif --layout images")
    assert "frame 2 is 30×20" in pca_result.stderr
