"""Compare the speed of `ic.compress` and `ic.decompress` with AVIF, JPEG 2000 and JPEG XL, in one process.

    python -m benchmarks.compress_speed DIRECTORY...

Each duration is the mean over the photos of a directory. The thumbnails are generated from the first directory. The
PSNR and size targets are the rounded PSNR and size at quality 85, and the size of that file is also the target of
JPEG 2000.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean

import imagecodecs
import numpy as np
from PIL import Image, ImageOps

import imgcompress as ic
from benchmarks.baselines import decode_with_pillow, encode_jpeg_2000, encode_with_pillow, read_rgb_image
from benchmarks.measurement import format_duration, list_image_paths, measure_call_seconds, print_table

_QUALITY = 85
_JPEG_XL_DISTANCE = 2
_THUMBNAIL_SHAPE = (128, 128)


def _measure_photo(pixels: np.ndarray) -> dict[str, float]:
    """Return the duration of each operation on `pixels`, in seconds."""
    result = ic.approximate(pixels, "compress", quality=_QUALITY)
    target_psnr = round(result.psnr, 1)
    target_bytes = round(result.lrk_bytes, -2)
    if target_bytes == 0:
        target_bytes = result.lrk_bytes
    jpeg_2000_data = encode_jpeg_2000(pixels, result.lrk_bytes)
    avif_data = encode_with_pillow(pixels, "AVIF")
    jpeg_xl_data = imagecodecs.jpegxl_encode(pixels, distance=_JPEG_XL_DISTANCE)
    operations: dict[str, Callable[[], object]] = {
        "encode_at_quality": lambda: ic.compress(pixels, quality=_QUALITY),
        "encode_at_psnr": lambda: ic.compress(pixels, psnr=target_psnr),
        "encode_at_size": lambda: ic.compress(pixels, size=target_bytes),
        "encode_avif": lambda: encode_with_pillow(pixels, "AVIF"),
        "decode_lrk": lambda: ic.decompress(result.data),
        "decode_jpeg_2000": lambda: decode_with_pillow(jpeg_2000_data),
        "decode_avif": lambda: decode_with_pillow(avif_data),
        "decode_jpeg_xl": lambda: imagecodecs.jpegxl_decode(jpeg_xl_data, numthreads=0),
    }
    return {operation_name: measure_call_seconds(operation) for operation_name, operation in operations.items()}


def _benchmark_photos(photos: Iterable[np.ndarray]) -> dict[str, str]:
    """Return the table column of `photos`, by row label."""
    photo_durations = [_measure_photo(pixels) for pixels in photos]
    mean_durations = {name: fmean(durations[name] for durations in photo_durations) for name in photo_durations[0]}

    def format_time_ratio(operation_name: str, reference_name: str) -> str:
        mean_ratio = mean_durations[operation_name] / mean_durations[reference_name]
        max_ratio = max(durations[operation_name] / durations[reference_name] for durations in photo_durations)
        return f"{mean_ratio:.2f} (worst {max_ratio:.2f})"

    return {
        f"Encoding at `quality={_QUALITY}`": format_duration(mean_durations["encode_at_quality"]),
        "... relative to AVIF encoding": format_time_ratio("encode_at_quality", "encode_avif"),
        "Decoding": format_duration(mean_durations["decode_lrk"]),
        "... relative to JPEG 2000 decoding": format_time_ratio("decode_lrk", "decode_jpeg_2000"),
        "... relative to AVIF decoding": format_time_ratio("decode_lrk", "decode_avif"),
        "... relative to JPEG XL decoding": format_time_ratio("decode_lrk", "decode_jpeg_xl"),
        "`psnr=` relative to `quality=`": format_time_ratio("encode_at_psnr", "encode_at_quality"),
        "`size=` relative to `quality=`": format_time_ratio("encode_at_size", "encode_at_quality"),
    }


def _read_thumbnail(path: Path) -> np.ndarray:
    rgb_image = Image.open(path).convert("RGB")
    return np.asarray(ImageOps.fit(rgb_image, _THUMBNAIL_SHAPE))


def main() -> None:
    """Print a table with one column for the thumbnails and one for each directory."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_directories", nargs="+", type=Path, help="directories of PNG or JPEG photos")
    photo_directories = parser.parse_args().photo_directories

    thumbnails = map(_read_thumbnail, list_image_paths(photo_directories[0]))
    columns = [_benchmark_photos(thumbnails)]
    for directory in photo_directories:
        photos = map(read_rgb_image, list_image_paths(directory))
        columns.append(_benchmark_photos(photos))
    rows = [[row_label, *(column[row_label] for column in columns)] for row_label in columns[0]]
    print_table(["", "thumbnails", *(directory.name for directory in photo_directories)], rows)


if __name__ == "__main__":
    main()
