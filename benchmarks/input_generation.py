"""Generate the inputs of other benchmarks.

    python -m benchmarks.input_generation GENERATOR SOURCE OUTPUT [COUNT]

A separate process generates them, so that its allocations do not affect the measured peak memory.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import imgcompress as ic
from benchmarks.baselines import encode_jpeg_2000, read_rgb_image
from benchmarks.measurement import list_image_paths

_THUMBNAIL_SIZE = 64
_CROP_SIZE = 1000
_JPEG_QUALITY = 90


def _write_encodings(image_path: Path, output_stem: Path) -> None:
    """Write the image as a .lrk file and, unless it is a .npy stack, as a .jp2 file of the same size."""
    lrk_data = ic.compress(image_path, quality=85)
    output_stem.with_suffix(".lrk").write_bytes(lrk_data)
    if image_path.suffix != ".npy":
        jpeg_2000_data = encode_jpeg_2000(read_rgb_image(image_path), len(lrk_data))
        output_stem.with_suffix(".jp2").write_bytes(jpeg_2000_data)


def _write_photos(
    photo_directory: Path, output_directory: Path, photo_count: int, side_length: int | None = None
) -> None:
    """Write `photo_count` PNG files by repeating the photos, with a different horizontal shift in each repetition."""
    output_directory.mkdir()
    images = [Image.open(path).convert("RGB") for path in list_image_paths(photo_directory)]
    if side_length is not None:
        images = [image.resize((side_length, side_length)) for image in images]
    photos = [np.asarray(image) for image in images]
    for output_index in range(photo_count):
        shift, photo_index = divmod(output_index, len(photos))
        shifted_photo = np.roll(photos[photo_index], shift, axis=1)
        Image.fromarray(shifted_photo).save(output_directory / f"{output_index}.png")


def _write_thumbnails(photo_directory: Path, output_directory: Path, thumbnail_count: int) -> None:
    """Write `thumbnail_count` square thumbnails of the photos as PNG files."""
    _write_photos(photo_directory, output_directory, thumbnail_count, _THUMBNAIL_SIZE)


def _write_padded_photo(photo_path: Path, output_path: Path, megapixel_count: int) -> None:
    """Write the photo as a JPEG file, padded by reflection to at least `megapixel_count` megapixels."""
    pixels = read_rgb_image(photo_path)
    height, width, _ = pixels.shape
    scale_factor = (megapixel_count * 1e6 / (height * width)) ** 0.5
    row_padding = max(0, round(height * scale_factor) - height)
    column_padding = max(0, round(width * scale_factor) - width)
    padded_pixels = np.pad(pixels, [(0, row_padding), (0, column_padding), (0, 0)], "symmetric")
    Image.fromarray(padded_pixels).save(output_path, quality=_JPEG_QUALITY)


def _write_crops(photo_directory: Path, output_directory: Path, crop_count: int) -> None:
    """Write one-megapixel JPEG files, cropped at random positions from the photos at half their size."""
    rng = np.random.default_rng(0)
    photos = [Image.open(path).convert("RGB").reduce(2) for path in list_image_paths(photo_directory)]
    output_directory.mkdir()
    for index in range(crop_count):
        photo = photos[index % len(photos)]
        left, top = rng.integers(np.subtract(photo.size, _CROP_SIZE)).tolist()
        crop = photo.crop((left, top, left + _CROP_SIZE, top + _CROP_SIZE))
        crop.save(output_directory / f"{index:05}.jpg", quality=_JPEG_QUALITY)


def _write_digits(mnist_path: Path, output_path: Path, digit_count: int) -> None:
    """Write a .npy stack of `digit_count` frames by repeating the array "images" of the .npz file `mnist_path`."""
    digits = np.load(mnist_path)["images"]
    repeated_digits = np.resize(digits, (digit_count, *digits.shape[1:]))
    np.save(output_path, repeated_digits)


_GENERATORS: dict[str, Callable[..., None]] = {
    "encodings": _write_encodings,
    "photos": _write_photos,
    "thumbnails": _write_thumbnails,
    "padded_photo": _write_padded_photo,
    "crops": _write_crops,
    "digits": _write_digits,
}


def main() -> None:
    """Execute the generator that the command line specifies."""
    generator_name, source_path, output_path, *counts = sys.argv[1:]
    write_input = _GENERATORS[generator_name]
    write_input(Path(source_path), Path(output_path), *map(int, counts))


if __name__ == "__main__":
    main()
