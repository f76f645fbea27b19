"""Compare the file sizes of `compress -q`, JPEG, WebP, JPEG XL and AVIF at equal perceptual quality.

    python -m benchmarks.looks KODAK_DIRECTORY --plot docs/images/looks.png

A size ratio is the file size of a codec divided by that of JPEG at the same score. It is the geometric mean over the
photos and over Pillow's JPEG qualities 50, 75 and 90. The log size is interpolated as a function of
log(100 − SSIMULACRA 2), or of the logarithm of the Butteraugli 3-norm. Butteraugli requires `butteraugli_main`, from
Debian's libjxl-devtools.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from benchmarks.baselines import read_rgb_image
from benchmarks.curves import (
    IMGCOMPRESS_LABEL,
    JPEG_LABEL,
    CodecSweep,
    RoundTripResult,
    create_imgcompress_round_trip,
    create_pillow_round_trip,
    create_tuned_avif_round_trip,
    format_size_ratio,
    measure_curve,
    plot_curves,
)
from benchmarks.measurement import list_image_paths
from imgcompress.metrics.ssimulacra2 import compute_ssimulacra2

_ANCHOR_QUALITIES = (50, 75, 90)
_RATE_TICKS = (0.35, 0.5, 0.7, 1, 1.4, 2)
_MAX_SSIMULACRA2_SCORE = 100
_JPEG_BLOCK_SIZE = 8
_BLOCK_GRID_OFFSET = 3

# The metric columns of a curve.
_SSIMULACRA2_COLUMN = 1
_LOG_SSIMULACRA2_COLUMN = 2
_LOG_BUTTERAUGLI_COLUMN = 3


def _round_trip_jpeg_xl(pixels: np.ndarray, distance: float) -> RoundTripResult:
    data = bytes(imagecodecs.jpegxl_encode(pixels, distance=distance, effort=7))
    return RoundTripResult(data, imagecodecs.jpegxl_decode(data))


_SWEEPS = {
    IMGCOMPRESS_LABEL: CodecSweep(create_imgcompress_round_trip("quality"), (8, 25, 50, 75, 85, 90, 97)),
    "AVIF 4:4:4, tune=iq": CodecSweep(create_tuned_avif_round_trip("iq"), (10, 28, 45, 60, 75, 90)),
    "JPEG XL, effort 7": CodecSweep(_round_trip_jpeg_xl, (14, 7, 3.5, 2, 1.2, 0.5)),
    "WebP": CodecSweep(create_pillow_round_trip("WEBP"), (2, 25, 60, 82, 92, 100)),
    JPEG_LABEL: CodecSweep(create_pillow_round_trip("JPEG"), (5, 12, 25, *_ANCHOR_QUALITIES, 97)),
}


def _compute_butteraugli_distance(original_pixels: np.ndarray, decoded_pixels: np.ndarray) -> float:
    """Compute the 3-norm of the Butteraugli distance with `butteraugli_main`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        original_path = f"{temporary_directory}/original.ppm"
        decoded_path = f"{temporary_directory}/decoded.ppm"
        Image.fromarray(original_pixels).save(original_path)
        Image.fromarray(decoded_pixels).save(decoded_path)
        command = ["butteraugli_main", original_path, decoded_path, "--pnorm", "3"]
        process = subprocess.run(command, check=True, capture_output=True, text=True)
    return float(process.stdout.split()[-1])


def _compute_metrics(original_pixels: np.ndarray, decoded_pixels: np.ndarray) -> list[float]:
    """Compute the metric columns of one point of a curve."""
    score = compute_ssimulacra2(original_pixels, decoded_pixels)
    butteraugli_distance = _compute_butteraugli_distance(original_pixels, decoded_pixels)
    return [score, -np.log(_MAX_SSIMULACRA2_SCORE - score), -np.log(butteraugli_distance)]


def _crop_center(pixels: np.ndarray, crop_size: int) -> np.ndarray:
    """Return the central square of `pixels`, with sides of at most `crop_size`."""
    top, left = (_compute_crop_offset(length, crop_size) for length in pixels.shape[:2])
    return np.ascontiguousarray(pixels[top : top + crop_size, left : left + crop_size])


def _compute_crop_offset(length: int, crop_size: int) -> int:
    """Return the offset of a central crop that is misaligned with the JPEG block grid, if `length` permits it.

    If the photo was decoded from JPEG, an aligned crop would bias the comparison in favor of JPEG.
    """
    centered_offset = max(length - crop_size, 0) // 2
    aligned_offset = centered_offset - centered_offset % _JPEG_BLOCK_SIZE
    if length > crop_size + _BLOCK_GRID_OFFSET:
        return aligned_offset + _BLOCK_GRID_OFFSET
    return aligned_offset


def _compare_codecs(photos: Sequence[np.ndarray], codec_labels: Sequence[str]) -> dict[str, list[np.ndarray]]:
    """Print the size ratios of each codec, and return the curves of the photos by codec label."""
    print("| Codec | Size ratio by SSIMULACRA 2 | By Butteraugli |\n|---|---|---|")
    jpeg_sweep = _SWEEPS[JPEG_LABEL]
    jpeg_curves = [measure_curve(pixels, jpeg_sweep, _compute_metrics) for pixels in photos]
    anchor_curves = [curve[np.isin(jpeg_sweep.settings, _ANCHOR_QUALITIES)] for curve in jpeg_curves]
    curves_by_codec = {}
    for codec_label in codec_labels:
        if codec_label == JPEG_LABEL:
            curves = jpeg_curves
        else:
            curves = [measure_curve(pixels, _SWEEPS[codec_label], _compute_metrics) for pixels in photos]
        curves_by_codec[codec_label] = curves
        ssimulacra2_ratio = format_size_ratio(curves, anchor_curves, _LOG_SSIMULACRA2_COLUMN)
        butteraugli_ratio = format_size_ratio(curves, anchor_curves, _LOG_BUTTERAUGLI_COLUMN)
        print(f"| {codec_label} | {ssimulacra2_ratio} | {butteraugli_ratio} |", flush=True)
    return curves_by_codec


def _group_scores_by_quality(
    curves_by_codec: Mapping[str, list[np.ndarray]], codec_label: str
) -> dict[float, np.ndarray]:
    """Return the SSIMULACRA 2 scores of all photos for each quality of one codec."""
    scores = np.array(curves_by_codec[codec_label])[..., _SSIMULACRA2_COLUMN]
    return dict(zip(_SWEEPS[codec_label].settings, scores.T, strict=True))


def _print_scores(curves_by_codec: Mapping[str, list[np.ndarray]]) -> None:
    """Print the SSIMULACRA 2 scores of imgcompress and JPEG at each quality."""
    print("\n| Quality | Mean score | Lowest | JPEG's mean |\n|---|---|---|---|")
    jpeg_scores = _group_scores_by_quality(curves_by_codec, JPEG_LABEL)
    for quality, scores in _group_scores_by_quality(curves_by_codec, IMGCOMPRESS_LABEL).items():
        jpeg_cell = f"{jpeg_scores[quality].mean():.1f}" if quality in jpeg_scores else ""
        print(f"| {quality} | {scores.mean():.1f} | {scores.min():.1f} | {jpeg_cell} |")


def main() -> None:
    """Print the size ratios and the scores, and optionally plot the curves."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_directory", type=Path, help="directory of PNG or JPEG photos")
    parser.add_argument("--crop", type=int, help="measure only a central square of this size, in pixels")
    parser.add_argument("--plot", type=Path, help="path of the plot of the curves")
    parser.add_argument(
        "--no-peers", dest="include_baselines", action="store_false", help="measure only imgcompress and JPEG"
    )
    arguments = parser.parse_args()
    photo_paths = list_image_paths(arguments.photo_directory)
    if not photo_paths:
        parser.error(f"photo_directory {arguments.photo_directory} contains no photos; expected at least 1")
    if arguments.crop is None:
        photos = [read_rgb_image(path) for path in photo_paths]
    else:
        photos = [_crop_center(read_rgb_image(path), arguments.crop) for path in photo_paths]

    codec_labels = list(_SWEEPS) if arguments.include_baselines else [IMGCOMPRESS_LABEL, JPEG_LABEL]
    curves_by_codec = _compare_codecs(photos, codec_labels)
    _print_scores(curves_by_codec)
    if arguments.plot:
        plot_curves(curves_by_codec, "mean SSIMULACRA 2 score", _RATE_TICKS, arguments.plot)


if __name__ == "__main__":
    main()
