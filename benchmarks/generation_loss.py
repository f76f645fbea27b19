"""Measure the generation loss: the mean SSIMULACRA 2 score of photos that are repeatedly encoded and decoded.

    python -m benchmarks.generations KODAK_DIRECTORY

In the "shifted" rows, one row and one column of pixels are cropped after each encoding, which misaligns the block grid
of the next encoding.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.baselines import read_rgb_image
from benchmarks.curves import (
    IMGCOMPRESS_LABEL,
    JPEG_LABEL,
    RoundTripFunction,
    create_imgcompress_round_trip,
    create_pillow_round_trip,
)
from benchmarks.measurement import list_image_paths, print_table
from imgcompress.metrics.ssimulacra2 import compute_ssimulacra2
from imgcompress.options.target import DEFAULT_PHOTO_QUALITY

_REPORTED_ENCODING_COUNTS = (1, 2, 3, 5, 10)
_ROUND_TRIPS = {
    IMGCOMPRESS_LABEL: create_imgcompress_round_trip("quality"),
    JPEG_LABEL: create_pillow_round_trip("JPEG"),
}


def _measure_scores(
    original_pixels: np.ndarray, round_trip_function: RoundTripFunction, shift_pixels: int
) -> list[float]:
    """Return the score after each of `_REPORTED_ENCODING_COUNTS`, cropping `shift_pixels` between encodings."""
    scores = []
    pixels = original_pixels
    for encoding_count in range(1, max(_REPORTED_ENCODING_COUNTS) + 1):
        pixels = round_trip_function(pixels, DEFAULT_PHOTO_QUALITY).decoded_pixels
        if encoding_count in _REPORTED_ENCODING_COUNTS:
            scores.append(compute_ssimulacra2(original_pixels, pixels))
        original_pixels = original_pixels[shift_pixels:, shift_pixels:]
        pixels = pixels[shift_pixels:, shift_pixels:]
    return scores


def _generate_rows(photos: Sequence[np.ndarray]) -> Iterator[list[str]]:
    for codec_label, round_trip_function in _ROUND_TRIPS.items():
        for row_label, shift_pixels in ((codec_label, 0), (f"{codec_label}, shifted", 1)):
            photo_scores = [_measure_scores(pixels, round_trip_function, shift_pixels) for pixels in photos]
            mean_scores = np.mean(photo_scores, axis=0)
            yield [row_label, *(f"{score:.1f}" for score in mean_scores)]


def main() -> None:
    """Print a table with one column for each reported encoding count."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_directory", type=Path, help="directory of PNG or JPEG photos")
    arguments = parser.parse_args()
    photos = [read_rgb_image(path) for path in list_image_paths(arguments.photo_directory)]
    print_table(["Encodings", *map(str, _REPORTED_ENCODING_COUNTS)], _generate_rows(photos))


if __name__ == "__main__":
    main()
