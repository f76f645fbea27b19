"""Georeferencing, microscope metadata and named axes round-trip, as read by rasterio and tifffile."""

import io
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile

import imgcompress as ic
from imgcompress.image import slabs
from tests.helpers.arrays import make_smooth_array

COMMANDS = [
    "compress",
    "compress --max-error 3",
    "compress --psnr 30",
    "compress -q 30",
    "compress --size 3KB",
    "svd -r 2",
]
GEOREFERENCING = {"crs": "EPSG:31985", "transform": rasterio.Affine(28.5, 0.1, 288776.25, 0, -28.5, 9120760.75)}
MAGENTA_LUT = np.arange(256, dtype="uint8") * np.array([[1], [0], [1]], "uint8")
# The axes, the `tifffile.imwrite` options and the metadata by stack type.
STACK_TYPES = {
    "ImageJ": (
        "TZCYX",
        {"imagej": True, "byteorder": ">"},
        {"spacing": 0.5, "unit": "um", "LUTs": [MAGENTA_LUT, MAGENTA_LUT], "Labels": ["a"] * 24},
    ),
    "ImageJ, single IFD": ("TYX", {"imagej": True, "truncate": True}, {"finterval": 0.1}),
    "ImageJ, RGB": ("TYXS", {"imagej": True}, {}),
    "OME": ("TCZYX", {"ome": True}, {"PhysicalSizeX": 0.1, "Channel": {"Name": ["DAPI", "GFP"]}}),
    "OME, planar": ("ZSYX", {"ome": True, "photometric": "rgb", "planarconfig": "separate"}, {}),
    "tifffile": ("ZCYX", {"photometric": "minisblack"}, {"exposure": 20}),
}


def make_measurements(*shape, dtype="uint16"):
    signal = make_smooth_array(shape, np.random.default_rng(0), noise_std=0.02)
    return (signal * 100 + 120).astype(dtype)


def round_trip_file(run_cli, input_name, command="compress"):
    """Encode a file to out.lrk and decode it. Return the name of the restored file and the JSON row of `command`."""
    row = run_cli(f"{command} {input_name} -o out.lrk --force --json").json_rows[0]
    assert row["codec"] != "stored"
    restored_name = f"restored{Path(input_name).suffix}"
    decompress_result = run_cli(f"decompress out.lrk -o {restored_name} --force")
    assert decompress_result.exit_code == 0
    return restored_name, row


def write_geotiff(samples, **options):
    """Write samples of shape (band_count, height, width) to map.tif."""
    band_count, height, width = samples.shape
    profile = {"dtype": samples.dtype, **GEOREFERENCING, **options}
    with rasterio.open("map.tif", "w", "GTiff", width, height, band_count, **profile) as dataset:
        dataset.write(samples)
        dataset.scales = [0.25] * band_count
        dataset.descriptions = [f"band {band_index}" for band_index in range(band_count)]
        if options.get("photometric") == "palette":
            dataset.write_colormap(1, {level: (level, 255 - level, 9) for level in range(256)})


def read_geotiff_properties(path):
    with rasterio.open(path) as dataset:
        color_map = dataset.colormap(1) if dataset.colorinterp[0].name == "palette" else None
        return {
            "crs": dataset.crs,
            "transform": dataset.transform,
            "nodata": dataset.nodata,
            "scales": dataset.scales,
            "descriptions": dataset.descriptions,
            "color_interpretation": dataset.colorinterp,
            "color_map": color_map,
        }


def read_stack_properties(path):
    with tifffile.TiffFile(path) as tiff:
        (series,) = tiff.series
        return {
            "kind": series.kind,
            "shape": series.shape,
            "axes": series.axes,
            "resolution": tiff.pages.first.resolution,
            "resolution_unit": tiff.pages.first.resolutionunit,
            "imagej_metadata": repr(tiff.imagej_metadata),  # The dict contains arrays, which == cannot compare.
            "ome_metadata": tiff.ome_metadata,
            "shaped_metadata": tiff.shaped_metadata,
        }


@pytest.mark.parametrize(
    ("band_count", "dtype", "options"),
    [
        (6, "uint8", {"tiled": True}),
        (3, "uint8", {"photometric": "minisblack", "interleave": "band", "nodata": 0}),
        (3, "uint8", {}),
        (1, "uint8", {"photometric": "palette"}),
        (5, "uint8", {"photometric": "rgb"}),
        (1, "int16", {"nodata": -32767, "endianness": "big"}),
        (2, "float32", {"nodata": -3.4028234663852886e38, "bigtiff": "yes"}),
    ],
)
def test_georeferencing_round_trips(run_cli, band_count, dtype, options):
    samples = make_measurements(band_count, 60, 70, dtype=dtype)
    write_geotiff(samples, **options)

    restored_name, row = round_trip_file(run_cli, "map.tif")

    assert read_geotiff_properties(restored_name) == read_geotiff_properties("map.tif")
    with rasterio.open(restored_name) as dataset:
        assert np.array_equal(dataset.read(), samples)
    assert not any("not kept" in note for note in row["notes"])
    assert run_cli("info out.lrk --json").json_rows[0]["gps"]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 0), ("uint8", 255), ("int16", 120), ("float32", 120)])
def test_nodata_mask_is_preserved_exactly(run_cli, command, dtype, nodata):
    unclipped_samples = make_measurements(1, 60, 70, dtype="float64") * 2 - 110
    samples = unclipped_samples.clip(1, 254).astype(dtype)
    samples[:, 20:30] = nodata
    samples[:, ::7, ::9] = nodata
    write_geotiff(samples, nodata=nodata)

    restored_name, row = round_trip_file(run_cli, "map.tif", command)
    restored_samples = tifffile.imread(restored_name)

    assert np.array_equal(restored_samples == nodata, samples[0] == nodata)
    assert row["max_error"] == np.abs(restored_samples.astype(float) - samples).max()
    if "--max-error" in command:
        assert row["max_error"] <= 3


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_strip_removes_georeferencing_and_preserves_nodata_and_scale(run_cli):
    write_geotiff(make_measurements(3, 60, 70, dtype="uint8"), nodata=120)

    restored_name, _ = round_trip_file(run_cli, "map.tif", "compress --strip")
    approximation_name = run_cli("svd map.tif -r 2 --strip --json").json_rows[0]["image"]

    for output_name in (restored_name, approximation_name):
        properties = read_geotiff_properties(output_name)
        assert properties["crs"] is None
        assert properties["transform"].is_identity
        assert properties["nodata"] == 120
        assert properties["scales"] == (0.25,) * 3
        assert properties["descriptions"] == (None,) * 3
    assert not run_cli("info out.lrk --json").json_rows[0]["gps"]
    assert np.array_equal(tifffile.imread(restored_name), tifffile.imread("map.tif"))


@pytest.mark.parametrize("options", [{"nbits": 1}, {"nbits": 2, "nodata": 3}, {"nbits": 4, "photometric": "palette"}])
def test_low_bit_depth_geotiff_samples_are_not_scaled(run_cli, options):
    class_count = 2 ** options["nbits"]
    labels = make_measurements(1, 160, 170, dtype="uint8") // 9 % class_count
    write_geotiff(labels, **options)

    restored_name, _ = round_trip_file(run_cli, "map.tif")

    with rasterio.open(restored_name) as dataset:
        assert np.array_equal(dataset.read(), labels)
        assert dataset.nodata == options.get("nodata")
        if "photometric" in options:
            assert dataset.colormap(1)[5] == (5, 250, 9, 255)


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("band_count", [1, 2])
@pytest.mark.parametrize("options", [{"compress": "lerc"}, {"compress": "lerc_deflate", "tiled": True}])
def test_lerc_mask_decodes_to_nan(band_count, options):
    samples = make_measurements(band_count, 60, 70, dtype="float32")
    samples[:, 20:30] = np.nan
    samples[0, ::7, ::9] = np.nan
    write_geotiff(samples, nodata=np.nan, **options)

    decoded_samples = ic.decompress(ic.compress("map.tif"))

    np.testing.assert_array_equal(np.atleast_3d(decoded_samples), np.moveaxis(samples, 0, 2))


@pytest.mark.parametrize("command", ["compress", "compress --max-error 2", "pca -r 3"])
@pytest.mark.parametrize("has_multiple_slabs", [False, True])
@pytest.mark.parametrize("stack_type", STACK_TYPES)
def test_microscope_axes_and_scale_round_trip(run_cli, monkeypatch, stack_type, has_multiple_slabs, command):
    if has_multiple_slabs:
        monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 1500)
    axes, options, metadata = STACK_TYPES[stack_type]
    length_by_axis = {"T": 4, "Z": 3, "C": 2, "S": 3, "Y": 40, "X": 48}
    samples = make_measurements(*(length_by_axis[axis] for axis in axes), dtype="uint8")
    tifffile.imwrite("stack.tif", samples, resolution=(44.46, 22.2), metadata={"axes": axes, **metadata}, **options)

    restored_name, row = round_trip_file(run_cli, "stack.tif", command)
    restored_samples = tifffile.imread(restored_name)

    assert read_stack_properties(restored_name) == read_stack_properties("stack.tif")
    assert np.abs(restored_samples.astype(int) - samples).max() == row["max_error"]
    assert row["exact"] == (command == "compress")
    assert np.array_equal(ic.decompress("out.lrk"), restored_samples)


@pytest.mark.parametrize("axes", ["ZYX", "CYX", "YXT", "XY", "TZCYX", "TCZYX", "ZYXC", "CTYXS", "ZSYX"])
def test_array_with_named_axes_round_trips_in_its_shape(run_cli, axes):
    length_by_axis = {"T": 4, "Z": 5, "C": 2, "S": 3, "Y": 20, "X": 24}
    samples = make_measurements(*(length_by_axis[axis] for axis in axes))
    np.save("stack.npy", samples)

    restored_name, row = round_trip_file(run_cli, "stack.npy", f"compress --axes {axes.lower()}")

    assert row["height"] == 20
    assert row["width"] == 24
    assert row["frames"] * row["channels"] == samples.size // (20 * 24)
    np.testing.assert_array_equal(np.load(restored_name), samples, strict=True)
    decompress_result = run_cli("decompress out.lrk -o restored.tif")
    assert decompress_result.exit_code == 0
    with tifffile.TiffFile("restored.tif") as tiff:
        assert tiff.series[0].axes == axes
        assert tiff.asarray().tolist() == samples.tolist()
    for command in ("svd -r 2", "variance", "compare --ratio 3"):
        result = run_cli(f"{command} stack.npy --axes {axes} --quiet")
        assert result.exit_code == 0


@pytest.fixture
def hyperstack():
    """A TCZYX array whose first channel has 200 times the value range of its second."""
    channel_gains = np.array([200, 1], "uint16")
    return make_measurements(3, 2, 5, 20, 24) * channel_gains[:, None, None, None]


def test_relative_error_bound_applies_per_hyperstack_channel(hyperstack):
    decoded_samples = ic.decompress(ic.compress(hyperstack, axes="TCZYX", max_error="1%"))
    errors = np.abs(decoded_samples.astype(int) - hyperstack)
    second_channel_bound = 0.01 * np.ptp(hyperstack[:, 1])

    assert errors[:, 1].max() <= second_channel_bound
    assert errors[:, 0].max() > second_channel_bound


def test_frame_selection_indexes_flattened_hyperstack_frames(hyperstack):
    tzcyx_array = hyperstack.swapaxes(1, 2)
    selected_frames = ic.decompress(ic.compress(tzcyx_array, axes="TZCYX"), frames=slice(4, 6))
    assert np.array_equal(selected_frames, tzcyx_array.reshape(15, 2, 20, 24)[4:6])


def test_5d_array_round_trips_without_axes(hyperstack):
    assert np.array_equal(ic.decompress(ic.compress(hyperstack)), hyperstack)


@pytest.fixture
def stack_file(working_directory):
    """The name of a .npy file with 300 frames of 28×28 pixels."""
    np.save("digits.npy", make_measurements(300, 28, 28, dtype="uint8"))
    return "digits.npy"


def test_probable_stack_without_axes_produces_a_note(run_cli, stack_file):
    notes = run_cli(f"compress {stack_file} --json").json_rows[0]["notes"]
    assert "for 300 frames, use --axes" in notes[0]


def test_pixel_limit_error_for_probable_stack_suggests_axes(run_cli, stack_file):
    assert "--axes" in run_cli(f"compress {stack_file} --max-pixels 1000").stderr


def test_axis_count_mismatch_is_reported(run_cli, stack_file):
    assert "ZCYX do not match the shape 300×28×28" in run_cli(f"compress {stack_file} --axes ZCYX").stderr


@pytest.mark.parametrize("axes", ["ZZYX", "ZY", "0,1,2"])
def test_invalid_axis_letters_are_a_usage_error(run_cli, stack_file, axes):
    assert run_cli(f"compress {stack_file} --axes {axes}").exit_code == 2


@pytest.mark.parametrize("shape", [(100, 100, 198), (145, 120, 30), (9, 9, 9)])
def test_multiband_image_produces_no_axes_note(shape):
    assert not ic.approximate(make_measurements(*shape), rank=1).notes


@pytest.mark.parametrize("save_npz", [np.savez, np.savez_compressed])
def test_npz_with_one_array_round_trips(save_npz):
    samples = make_measurements(5, 20, 24)
    file = io.BytesIO()
    save_npz(file, samples)
    data = ic.compress(file.getvalue(), axes="ZYX")
    np.testing.assert_array_equal(ic.decompress(data), samples, strict=True)


@pytest.mark.parametrize("save_npz", [np.savez, np.savez_compressed])
def test_npz_with_two_arrays_is_rejected_for_a_lossy_target(save_npz):
    samples = make_measurements(5, 20, 24)
    file = io.BytesIO()
    save_npz(file, samples, samples)
    with pytest.raises(ic.InputError, match="contains 2 arrays; expected 1"):
        ic.compress(file.getvalue(), psnr=40)


@pytest.mark.usefixtures("working_directory")
def test_relative_error_bound_applies_per_channel_in_multi_series_ome():
    channel_gains = np.array([200, 1], "uint16")
    samples = make_measurements(5, 2, 20, 24) * channel_gains[:, None, None]
    series_count = 2
    with tifffile.TiffWriter("wells.ome.tif") as writer:
        for _ in range(series_count):
            writer.write(samples, metadata={"axes": "ZCYX"})

    data = ic.compress("wells.ome.tif", max_error="1%")
    decoded_samples = ic.decompress(data).reshape(series_count, *samples.shape)
    errors = np.abs(decoded_samples.astype(int) - samples)

    assert errors[:, :, 1].max() <= 0.01 * np.ptp(samples[:, 1])


@pytest.mark.usefixtures("working_directory")
def test_three_named_channels_are_compressed_losslessly_by_default(small_photo):
    channels = np.moveaxis(small_photo, 2, 0)
    tifffile.imwrite("channels.tif", channels, photometric="minisblack", metadata={"axes": "CYX"})

    assert np.array_equal(ic.decompress(ic.compress("channels.tif")), channels)
    assert np.array_equal(ic.decompress(ic.compress(channels, axes="CYX")), channels)


@pytest.mark.parametrize("axes", ["ZYX", "CYX"])
def test_axes_option_renames_the_axes_of_a_planar_tiff(run_cli, axes):
    samples = make_measurements(3, 40, 48)
    tifffile.imwrite("planar.tif", samples, photometric="rgb", planarconfig="separate")

    restored_name, row = round_trip_file(run_cli, "planar.tif", f"compress --axes {axes}")

    assert row["height"] == 40
    assert row["width"] == 48
    assert read_stack_properties(restored_name)["axes"] == axes
    assert np.array_equal(tifffile.imread(restored_name), samples)
