"""Compare lossless FITS, DICOM and NIfTI results with each format's own compression, and measure a large cube.

    python -m benchmarks.instruments [--cube-megabytes 2000]

The files are the observations and scans among the test files of astropy, pydicom, pydicom-data and nibabel.
"""

import argparse
import gzip
import io
import site
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from astropy.io import fits

import imgcompress as ic
from benchmarks.measurement import format_duration, measure_module, print_table

_PACKAGE_DIRECTORY = Path(site.getsitepackages()[0])
# Rice coding is lossless only for integers.
_FITS_NAMES = (
    "astropy/io/fits/hdu/compressed/tests/data/m13.fits",
    "astropy/io/fits/tests/data/o4sp040b0_raw.fits",
    "astropy/io/fits/tests/data/test0.fits",
    "astropy/nddata/tests/data/sip-wcs.fits",
    "astropy/wcs/tests/data/dss.14.29.56-62.41.05.fits.gz",
)
# Uncompressed grayscale scans of at least 256 × 256 pixels or with several frames, without lossy variants.
_DICOM_NAMES = (
    "data_store/data/693_UNCR.dcm",
    "data_store/data/MR2_UNCR.dcm",
    "data_store/data/RG1_UNCR.dcm",
    "data_store/data/RG3_UNCR.dcm",
    "data_store/data/eCT_Supplemental.dcm",
    "data_store/data/emri_small.dcm",
    "data_store/data/MR-SIEMENS-DICOM-WithOverlays.dcm",
)
_GZIP_NIFTI_NAMES = ("nibabel/tests/data/example4d.nii.gz", "nibabel/tests/data/example_nifti2.nii.gz")
_NIFTI_NAMES = ("nibabel/tests/data/anatomical.nii", "nibabel/tests/data/functional.nii")
_CUBE_SIDE_LENGTH = 1000


def _count_rice_bytes(path: Path) -> int:
    """Return the size of astropy's default tiles with their index, plus the size of the gzipped headers."""
    size_bytes = 0
    with fits.open(path) as hdus:
        size_bytes += len(gzip.compress("".join(hdu.header.tostring() for hdu in hdus).encode()))
        for hdu in hdus:
            if hdu.is_image and hdu.data is not None:
                file = io.BytesIO()
                fits.CompImageHDU(hdu.data, compression_type="RICE_1").writeto(file)
                file.seek(0)
                size_bytes += fits.open(file, disable_image_compression=True)[1].size
    return size_bytes


def _count_jpegls_bytes(path: Path) -> int:
    """Return the size of the JPEG-LS streams of the frames, without the DICOM header."""
    dataset = pydicom.dcmread(path)
    frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns).astype(np.int32)
    unsigned_frames = (frames - min(frames.min(), 0)).astype(np.uint16)
    return sum(len(imagecodecs.jpegls_encode(frame)) for frame in unsigned_frames)


def _count_gzip_bytes(path: Path) -> int:
    return path.stat().st_size if path.suffix == ".gz" else len(gzip.compress(path.read_bytes(), 6))


def _iter_size_rows(names: Sequence[str], count_baseline_bytes: Callable[[Path], int]) -> Iterator[list[str]]:
    sizes = []
    for name in names:
        path = _PACKAGE_DIRECTORY / name
        sizes.append((len(ic.compress(path)), count_baseline_bytes(path)))
        yield _format_size_row(path.name, *sizes[-1])
    yield _format_size_row("Total", *np.sum(sizes, axis=0))


def _format_size_row(label: str, lrk_bytes: int, baseline_bytes: int) -> list[str]:
    return [label, f"{lrk_bytes:,}", f"{baseline_bytes:,}", f"{lrk_bytes / baseline_bytes:.3f}"]


def _write_cube(path: Path, frame_count: int) -> None:
    """Write noisy exposures of the tiled M13 image, one frame at a time."""
    scene = np.tile(fits.getdata(_PACKAGE_DIRECTORY / _FITS_NAMES[0]), (4, 4))[:_CUBE_SIDE_LENGTH, :_CUBE_SIDE_LENGTH]
    header = fits.PrimaryHDU(scene[None]).header
    header["NAXIS3"] = frame_count
    rng = np.random.default_rng(0)
    with fits.StreamingHDU(str(path), header) as hdu:
        for _ in range(frame_count):
            hdu.write(scene.astype(np.int16) + rng.integers(0, 16, scene.shape, np.int16))


def _iter_cube_rows(size_megabytes: int) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as directory:
        cube_path = Path(directory, "cube.fits")
        lrk_path = Path(directory, "cube.lrk")
        _write_cube(cube_path, size_megabytes * 10**6 // (2 * _CUBE_SIDE_LENGTH**2))
        for arguments in (("compress", cube_path, "-o", lrk_path), ("decompress", lrk_path, "-o", "cube.fits")):
            measurement = measure_module("imgcompress", *arguments, repeat_count=1)
            yield [arguments[0], format_duration(measurement.elapsed_seconds), f"{measurement.peak_megabytes:.0f} MB"]


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cube-megabytes", type=int, help="measure time and memory on a cube of this size instead")
    arguments = parser.parse_args()
    if arguments.cube_megabytes:
        print_table(["Command", "Time", "Memory"], _iter_cube_rows(arguments.cube_megabytes))
        return
    print_table(["FITS", ".lrk", "Rice", "Ratio"], _iter_size_rows(_FITS_NAMES, _count_rice_bytes))
    print_table(["DICOM", ".lrk", "JPEG-LS", "Ratio"], _iter_size_rows(_DICOM_NAMES, _count_jpegls_bytes))
    for names in (_GZIP_NIFTI_NAMES, _NIFTI_NAMES):
        print_table(["NIfTI", ".lrk", "gzip", "Ratio"], _iter_size_rows(names, _count_gzip_bytes))


if __name__ == "__main__":
    main()
