"""The metadata of reconstructions, stripped files and derived images, as read by rasterio and tifffile."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile

from imgcompress.image.data import ImageData
from imgcompress.image.source import MemorySource
from imgcompress.image.stack import FrameStack
from imgcompress.io.metadata_selection import create_derived_metadata, get_band_names
from imgcompress.io.writer import write_image
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.load import read_image
from tests.io.test_scientific_metadata import GEOREFERENCING, MAGENTA_LUT, make_measurements, write_geotiff

pytestmark = pytest.mark.usefixtures("working_directory")

PRIVATE_TEXT = "confidential"
BAND_NAMES = ("DAPI & <GFP>", "Cy5 µ")


def write_calibrated_geotiff(path="map.tif", date="2020", **options):
    write_geotiff(make_measurements(2, 40, 48), nodata=0, **options)
    with rasterio.open("map.tif", "r+") as dataset:
        dataset.offsets = (-1, 2)
        dataset.units = ("K", "m")
        dataset.descriptions = BAND_NAMES
        dataset.update_tags(EXIF_GPSLatitude=PRIVATE_TEXT, DATE=date, TIFFTAG_ARTIST=PRIVATE_TEXT)
    return Path("map.tif").rename(path)


def write_imagej_stack(byte_order="<"):
    labels = [f"{name}\n{PRIVATE_TEXT}" for name in BAND_NAMES] * 3
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 0.5, "cf": 0, "c0": -32768, "c1": 1, "Labels": labels}
    metadata |= {"LUTs": [MAGENTA_LUT] * 2, "Info": PRIVATE_TEXT, "patient": PRIVATE_TEXT}
    samples = make_measurements(3, 2, 40, 48)
    tifffile.imwrite("stack.tif", samples, imagej=True, resolution=(4, 2), metadata=metadata, byteorder=byte_order)
    return Path("stack.tif")


def write_ome_stack():
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}
    metadata |= {"Channel": {"Name": BAND_NAMES}, "Description": PRIVATE_TEXT, "Plane": {"PositionX": [7.5] * 6}}
    tifffile.imwrite("stack.tif", make_measurements(3, 2, 40, 48), ome=True, metadata=metadata)
    return Path("stack.tif")


def write_reconstruction(run_cli, arguments):
    path = Path(run_cli(f"{arguments} -r 2 --json").json_rows[0]["image"])
    for encoding in ("ascii", "utf-16-le", "utf-16-be"):
        assert PRIVATE_TEXT.encode(encoding) not in path.read_bytes()
    return path


def read_band_properties(path):
    with rasterio.open(path) as dataset:
        names = ("crs", "transform", "nodata", "scales", "offsets", "units", "descriptions", "colorinterp")
        return {name: getattr(dataset, name) for name in names}


def write_derived_image(source_path):
    metadata = create_derived_metadata(read_image(source_path, ReadOptions()).metadata, "software")
    image = ImageData((FrameStack(np.ones((1, 40, 48, 3), np.float32)),), metadata)
    with open("derived.tif", "w+b") as file:
        write_image(MemorySource(image), file, "tiff")


@pytest.mark.parametrize(("method", "endianness"), [("svd", "big"), ("pca", "little"), ("nmf", "big"), ("vq", "big")])
def test_reconstruction_keeps_georeferencing_and_band_properties(run_cli, method, endianness):
    source_path = write_calibrated_geotiff(endianness=endianness)
    path = write_reconstruction(run_cli, f"{method} map.tif")
    assert read_band_properties(path) == read_band_properties(source_path)


@pytest.mark.parametrize("byte_order", "<>")
def test_reconstruction_keeps_imagej_calibration(run_cli, byte_order):
    with tifffile.TiffFile(write_reconstruction(run_cli, f"svd {write_imagej_stack(byte_order)}")) as tiff:
        assert tiff.series[0].axes == "ZCYX"
        assert tiff.pages.first.resolution == (4, 2)
        assert tiff.imagej_metadata["Labels"] == list(BAND_NAMES) * 3
        assert np.array_equal(tiff.imagej_metadata["LUTs"], [MAGENTA_LUT] * 2)
        assert [tiff.imagej_metadata[key] for key in ("unit", "spacing", "c0")] == ["um", 0.5, -32768]


def test_reconstruction_keeps_ome_pixel_size_and_channels(run_cli):
    with tifffile.TiffFile(write_reconstruction(run_cli, f"pca {write_ome_stack()}")) as tiff:
        assert tiff.series[0].kind == "ome"
        assert tiff.series[0].shape == (3, 2, 40, 48)
        assert "Position" not in tiff.ome_metadata
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert pixels["PhysicalSizeX"] == 0.25
    assert tuple(channel["Name"] for channel in pixels["Channel"]) == BAND_NAMES


def test_strip_keeps_only_the_imagej_calibration_function(run_cli):
    with tifffile.TiffFile(write_reconstruction(run_cli, f"svd {write_imagej_stack()} --strip")) as tiff:
        assert tiff.series[0].axes == "ZCYX"
        assert tiff.imagej_metadata["c0"] == -32768
        assert not {"unit", "Labels"} & tiff.imagej_metadata.keys()


def test_collection_keeps_shared_georeferencing(run_cli):
    paths = [write_calibrated_geotiff(f"{date}.tif", date) for date in ("2020", "2021")]
    run_cli("svd 2020.tif 2021.tif --layout images -r 1 -o series.lrk")
    run_cli("decompress series.lrk -o restored")
    (restored_path,) = Path("restored").rglob("2021.tif")
    assert read_band_properties(restored_path) == read_band_properties(paths[1])


@pytest.mark.parametrize("write_source", [write_calibrated_geotiff, write_imagej_stack, write_ome_stack])
def test_band_names_are_read(write_source):
    metadata = read_image(write_source(), ReadOptions()).metadata
    assert get_band_names(metadata, 2) == BAND_NAMES


def test_derived_image_has_georeferencing_without_band_properties():
    write_derived_image(write_calibrated_geotiff(endianness="big"))
    properties = read_band_properties("derived.tif")
    assert properties["crs"] == GEOREFERENCING["crs"]
    assert properties["transform"] == GEOREFERENCING["transform"]
    assert properties["scales"] == (1, 1, 1)
    assert properties["descriptions"] == (None, None, None)
    assert properties["colorinterp"][0].name == "gray"
    assert np.isnan(properties["nodata"])


@pytest.mark.parametrize("write_source", [write_imagej_stack, write_ome_stack])
def test_derived_image_has_the_pixel_size(write_source):
    write_derived_image(write_source())
    with tifffile.TiffFile("derived.tif") as tiff:
        assert tiff.pages.first.get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((4, 2))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("command", ["compress --strip", "compress --size 3KB", "svd -r 2", "svd -r 2 --strip"])
def test_mask_band_is_kept_without_a_template(run_cli, command):
    samples = make_measurements(2, 40, 45)
    write_geotiff(samples)
    is_valid = samples[0] > np.median(samples[0])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("map.tif", "r+") as dataset:
        dataset.write_mask(is_valid)

    (row,) = run_cli(f"{command} map.tif --format tiff --json").json_rows
    run_cli(f"decompress {row['lrk']} -o restored.tif")

    assert "mask" not in str(row["notes"])
    for path in (row["image"], "restored.tif"):
        with rasterio.open(path) as dataset:
            assert np.array_equal(dataset.read_masks(2) > 0, is_valid)


def test_collection_discards_differing_mask_bands(run_cli):
    for row_count in (5, 9):
        path = write_calibrated_geotiff(f"{row_count}.tif")
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as dataset:
            dataset.write_mask(np.indices(dataset.shape)[0] < row_count)

    (row,) = run_cli("svd 5.tif 9.tif --layout images -r 1 -o series.lrk --json").json_rows

    assert "mask band" in str(row["notes"])
    assert "mask_band" not in run_cli("info series.lrk --json").json_rows[0]["metadata"]
