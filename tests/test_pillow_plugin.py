"""Reading and writing of .lrk files through `PIL.Image.open` and `Image.save`."""

import copy
import io
import pickle

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageSequence

import imgcompress as ic
import imgcompress.pillow_plugin  # The import registers the LRK format.
from tests.helpers.image_files import encode_animation, encode_with_pillow, make_camera_exif


def round_trip_image(image, **options):
    """Encode an array or a Pillow image as .lrk, and open the result with Pillow."""
    lrk_data = encode_with_pillow(image, "LRK", **options)
    return Image.open(io.BytesIO(lrk_data))


def copy_image_with_pickle(image):
    return pickle.loads(pickle.dumps(image))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16", "I", "F"])
def test_save_and_open_match_api(tmp_path, small_photo, mode):
    intermediate_mode = "L" if mode == "I;16" else mode
    image = Image.fromarray(small_photo).convert(intermediate_mode).convert(mode)
    path = tmp_path / "a.lrk"

    image.save(path, psnr=40)

    assert path.read_bytes() == ic.compress(image, psnr=40)
    with Image.open(path) as opened_image:
        assert opened_image.format == "LRK"
        assert opened_image.mode == mode
        assert opened_image.size == (83, 61)
        assert np.array_equal(opened_image, ic.decompress(path))
        assert opened_image.resize((5, 5)).size == (5, 5)


def test_save_all_preserves_frames_durations_and_dpi(small_photo):
    first_frame = Image.fromarray(small_photo)
    first_frame.info["dpi"] = (300, 150)
    second_frame = Image.fromarray(small_photo[:30, ::-1])

    opened_image = round_trip_image(
        first_frame, method="svd", rank=99, save_all=True, append_images=[second_frame], duration=[40, 90]
    )

    assert opened_image.n_frames == 2
    assert opened_image.info["dpi"] == (300, 150)
    frames = ImageSequence.all_frames(opened_image)
    assert [frame.info["duration"] for frame in frames] == [40, 90]
    assert [frame.tobytes() for frame in frames] == [first_frame.tobytes(), second_frame.tobytes()]


def test_truncated_file_raises_os_error(small_photo):
    truncated_data = ic.compress(small_photo)[:-1]
    with pytest.raises(OSError, match="checksum"):
        Image.open(io.BytesIO(truncated_data))


def test_file_without_pillow_mode_raises_os_error(small_photo):
    data = ic.compress(small_photo.astype(np.uint16))
    with pytest.raises(OSError, match="no mode for 3 channels of uint16"):
        Image.open(io.BytesIO(data))


def test_invalid_quality_raises_value_error(small_photo):
    with pytest.raises(ValueError, match="from 1 to 100"):
        encode_with_pillow(small_photo, "LRK", quality=0)


def test_exif_is_written_only_if_passed_to_save(small_photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Camera"
    image = Image.fromarray(small_photo)
    image.info["exif"] = exif.tobytes()

    assert dict(round_trip_image(image).getexif()) == {}
    assert dict(round_trip_image(image, exif=b"").getexif()) == {}
    assert dict(round_trip_image(image, exif=exif).getexif()) == {ExifTags.Base.Model: "Camera"}


@pytest.mark.parametrize("copy_image", [copy.deepcopy, copy.copy, copy_image_with_pickle])
def test_opened_image_can_be_copied(small_photo, copy_image):
    image_copy = copy_image(round_trip_image(small_photo, lossless=True, dpi=(300, 300)))

    assert np.array_equal(image_copy, small_photo)
    assert image_copy.info["dpi"] == (300, 300)
    assert image_copy.resize((5, 5)).size == (5, 5)


@pytest.mark.parametrize(("gif_options", "expected_loop_count"), [({}, 1), ({"loop": 0}, 0), ({"loop": 2}, 3)])
def test_gif_repetition_count_is_converted_to_loop_count(gif_options, expected_loop_count):
    frames = [np.full((8, 8), gray_level, np.uint8) for gray_level in (0, 99)]
    gif_data = encode_animation(frames, "GIF", duration=50, **gif_options)

    opened_image = round_trip_image(Image.open(io.BytesIO(gif_data)), save_all=True)
    opened_image.load()

    assert opened_image.info["loop"] == expected_loop_count


def test_exif_orientation_is_stored_but_not_applied(small_photo):
    opened_image = round_trip_image(small_photo, exif=make_camera_exif(orientation=6), dpi=None, max_error=1)

    assert np.abs(np.asarray(opened_image, int) - small_photo).max() == 1
    assert opened_image.getexif()[ExifTags.Base.Orientation] == 6


def test_dpi_none_stores_no_resolution(small_photo):
    assert "dpi" not in round_trip_image(small_photo, dpi=None).info


@pytest.mark.parametrize(
    ("options", "unsupported_name"),
    [({"optimize": True}, "optimize"), ({"method": "svd", "lossless": True}, "lossless"), ({"qualty": 9}, "qualty")],
)
def test_unsupported_option_raises_value_error(small_photo, options, unsupported_name):
    with pytest.raises(ValueError, match=f"no option '{unsupported_name}'"):
        round_trip_image(small_photo, **options)
