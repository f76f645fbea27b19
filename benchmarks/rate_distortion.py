"""Compare the file sizes of `compress --psnr`, JPEG, WebP, JPEG 2000, AVIF and QMF at equal PSNR and at equal SSIM.

    python -m benchmarks.rate_distortion KODAK_DIRECTORY --plot docs/images/rate-distortion.png

A size ratio is the file size of a codec divided by that of JPEG at the same PSNR or SSIM. It is the geometric mean over
the photos and over Pillow's JPEG qualities 20, 35, 50, 75 and 90. Sizes between two measured files are interpolated.
The published curves of QMF are read from qmf_published.csv (columns image, bpp and psnr), if the directory contains it.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from benchmarks.baselines import get_jpeg_2000_options, read_rgb_image
from benchmarks.curves import (
    IMGCOMPRESS_LABEL,
    JPEG_LABEL,
    CodecSweep,
    create_imgcompress_round_trip,
    create_pillow_round_trip,
    create_tuned_avif_round_trip,
    format_size_ratio,
    measure_curve,
    plot_curves,
)

_QMF_LABEL = "QMF (published)"
_ANCHOR_QUALITIES = (20, 35, 50, 75, 90)
_RATE_TICKS = (0.125, 0.25, 0.5, 1, 2)

# The metric columns of a curve.
_PSNR_COLUMN = 1
_SSIM_COLUMN = 2  # In decibels, −10·log10(1 − SSIM), which makes the curves more linear.

_SWEEPS = {
    IMGCOMPRESS_LABEL: CodecSweep(
        create_imgcompress_round_trip("psnr"), (20, 22.5, 25, 27.5, 30, 32.5, 35, 37.5, 40, 43, 47)
    ),
    "AVIF 4:4:4, tuned for PSNR": CodecSweep(create_tuned_avif_round_trip("psnr"), (2, 15, 28, 40, 52, 65, 78, 90)),
    "AVIF": CodecSweep(create_pillow_round_trip("AVIF"), (2, 15, 28, 40, 52, 65, 78, 90, 96)),
    "JPEG 2000": CodecSweep(
        create_pillow_round_trip("JPEG2000", get_jpeg_2000_options), (400, 200, 100, 60, 35, 20, 12, 7, 4)
    ),
    "WebP": CodecSweep(create_pillow_round_trip("WEBP"), (0, 3, 10, 25, 50, 75, 85, 92, 98)),
    JPEG_LABEL: CodecSweep(create_pillow_round_trip("JPEG"), (5, 10, *_ANCHOR_QUALITIES, 95)),
}


def _compute_metrics(original_pixels: np.ndarray, decoded_pixels: np.ndarray) -> list[float]:
    """Compute the metric columns of one point of a curve."""
    ssim = structural_similarity(
        original_pixels.astype(np.float32), decoded_pixels.astype(np.float32), channel_axis=2, data_range=255
    )
    ssim_decibels = -10 * np.log10(1 - ssim)
    return [peak_signal_noise_ratio(original_pixels, decoded_pixels), ssim_decibels]


def _read_qmf_curves(csv_path: Path) -> dict[str, np.ndarray]:
    """Return the published curves by photo name. They have no SSIM column."""
    points_by_photo = defaultdict(list)
    with csv_path.open(newline="") as csv_file:
        for row in csv.DictReader(csv_file):
            point = (float(row["bpp"]), float(row["psnr"]))
            points_by_photo[row["image"]].append(point)
    return {photo_name: np.array(points) for photo_name, points in points_by_photo.items()}


def _compare_codecs(photos: Sequence[np.ndarray], codec_labels: Sequence[str]) -> dict[str, list[np.ndarray]]:
    """Print the size ratios of each codec, and return the curves of the photos by codec label."""
    anchor_sweep = _SWEEPS[JPEG_LABEL]._replace(settings=_ANCHOR_QUALITIES)
    anchor_curves = [measure_curve(pixels, anchor_sweep, _compute_metrics) for pixels in photos]
    print("| Codec | Size ratio at equal PSNR | At equal SSIM |\n|---|---|---|")
    curves_by_codec = {}
    for codec_label in codec_labels:
        curves = [measure_curve(pixels, _SWEEPS[codec_label], _compute_metrics) for pixels in photos]
        curves_by_codec[codec_label] = curves
        psnr_ratio = format_size_ratio(curves, anchor_curves, _PSNR_COLUMN)
        ssim_ratio = format_size_ratio(curves, anchor_curves, _SSIM_COLUMN)
        print(f"| {codec_label} | {psnr_ratio} | {ssim_ratio} |", flush=True)
    return curves_by_codec


def main() -> None:
    """Print the size ratios, and optionally plot the curves."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_directory", type=Path, help="directory of PNG photos")
    parser.add_argument("--plot", type=Path, help="path of the plot of the curves")
    parser.add_argument(
        "--no-peers", dest="include_baselines", action="store_false", help="measure only imgcompress and JPEG"
    )
    arguments = parser.parse_args()
    photo_paths = sorted(arguments.photo_directory.glob("*.png"))
    if not photo_paths:
        parser.error(f"photo_directory {arguments.photo_directory} contains no PNG files; expected at least 1")

    codec_labels = list(_SWEEPS) if arguments.include_baselines else [IMGCOMPRESS_LABEL, JPEG_LABEL]
    photos = [read_rgb_image(path) for path in photo_paths]
    curves_by_codec = _compare_codecs(photos, codec_labels)
    qmf_path = arguments.photo_directory / "qmf_published.csv"
    if qmf_path.exists():
        qmf_curves_by_photo = _read_qmf_curves(qmf_path)
        curves_by_codec[_QMF_LABEL] = [qmf_curves_by_photo[path.stem] for path in photo_paths]
        qmf_ratio = format_size_ratio(curves_by_codec[IMGCOMPRESS_LABEL], curves_by_codec[_QMF_LABEL], _PSNR_COLUMN)
        print(f"\nSize of {IMGCOMPRESS_LABEL} relative to QMF at equal PSNR: {qmf_ratio}")
    if arguments.plot:
        plot_curves(curves_by_codec, "mean PSNR (dB)", _RATE_TICKS, arguments.plot)


if __name__ == "__main__":
    main()
