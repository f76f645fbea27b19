"""The Zarr codec, selected through its entry point."""

import json
import math
import subprocess
import sys
from pathlib import Path

import dask.array
import numpy as np
import pytest
import zarr
from zarr.codecs.numcodecs import BitRound, Delta, FixedScaleOffset

from imgcompress.exceptions import DamagedFileError, UsageError
from tests.helpers.arrays import DTYPES, make_edge_case_array, make_smooth_array

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr version 3 specification")

ERROR_BOUNDS = (0.3, 1, 200)
STORED_DIRECTORY = Path(__file__).parent / "stored" / "zarr"
FILTER_FACTORIES = {
    "delta": lambda: Delta(dtype="<f4"),
    "fixed-scale-offset": lambda: FixedScaleOffset(offset=10, scale=4, dtype="<f4", astype="<i2"),
    "bit-round": lambda: BitRound(keepbits=12),
}

# The script does not import imgcompress, so Zarr must locate the codec by its entry point.
MAX_ERROR_SCRIPT = """
import numpy, zarr
print(abs(zarr.open("stack.zarr")[:] - numpy.load("original.npy").astype(int)).max())
"""


def create_zarr_array(values, chunk_shape, store=None, fill_value=0, filters=(), shards=None, **configuration):
    """Return an empty Zarr array with the shape and the dtype of `values`. `configuration` is passed to the codec."""
    serializer = {"name": "imgcompress"}
    if configuration:
        serializer["configuration"] = configuration
    return zarr.create_array(
        store or {},
        shape=values.shape,
        dtype=values.dtype,
        chunks=chunk_shape,
        serializer=serializer,
        compressors=None,
        fill_value=fill_value,
        filters=filters,
        shards=shards,
    )


def make_padded_ramp(fill_value):
    """Return the int16 values of the arrays in `STORED_DIRECTORY`, whose trailing edges equal `fill_value`."""
    values = np.full((3, 6, 7), fill_value, "i2")
    values[:2, :5, :6] = np.arange(60).reshape(2, 5, 6) * 7 - 100
    return values


def make_random_values(rng, shape, dtype, max_error):
    """Return values within a few `max_error` of 0 or of a limit of `dtype`, with some non-finite floats."""
    is_float = np.dtype(dtype).kind == "f"
    limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
    lower_limit, upper_limit = int(limits.min), int(limits.max)
    center = (0, 0, lower_limit, upper_limit)[rng.integers(4)]
    offsets = rng.uniform(-4, 4, shape) * (max_error + 1)
    if not is_float:
        offsets = offsets.astype(int)
    values = np.clip(offsets.astype(object) + center, lower_limit, upper_limit).astype(dtype)
    if is_float:
        values.flat[rng.integers(values.size, size=3)] = np.nan, np.inf, -np.inf
    return values


def assert_within_bound(decoded_values, values, max_error):
    is_finite = np.isfinite(values)
    # Python numbers do not overflow in the subtraction.
    errors = decoded_values[is_finite].astype(object) - values[is_finite].astype(object)
    assert np.abs(errors).max(initial=0) <= max_error
    np.testing.assert_array_equal(decoded_values[~is_finite], values[~is_finite])


def assert_extremes_preserved(decoded_values, values):
    is_finite = np.isfinite(values)
    minimum, maximum = values[is_finite].min(), values[is_finite].max()
    for extreme in (minimum, maximum):
        np.testing.assert_array_equal(decoded_values == extreme, values == extreme)
    assert (decoded_values[is_finite].min(), decoded_values[is_finite].max()) == (minimum, maximum)


def test_array_written_by_dask_opens_without_importing_imgcompress(tmp_path):
    signal = make_smooth_array((20, 70, 90), np.random.default_rng(0), noise_std=0.01)
    values = (signal * 900 + 2000).astype("u2")
    np.save(tmp_path / "original.npy", values)
    array = create_zarr_array(values, (16, 64, 64), tmp_path / "stack.zarr", max_error=3)

    dask.array.from_array(values, array.chunks).to_zarr(array)

    stdout = subprocess.check_output([sys.executable, "-c", MAX_ERROR_SCRIPT], cwd=tmp_path, text=True)
    assert stdout.strip() == "3"
    assert array.nbytes_stored() < values.nbytes / 4


@pytest.mark.parametrize("seed", range(len(ERROR_BOUNDS) * len(DTYPES)))
def test_every_dtype_round_trips_losslessly_or_within_max_error(seed):
    values = make_edge_case_array(seed)
    max_error = ERROR_BOUNDS[seed // len(DTYPES)]
    chunk_shape = [math.ceil(2 * length / 3) for length in values.shape]
    lossless_array = create_zarr_array(values, chunk_shape)
    bounded_array = create_zarr_array(values, chunk_shape, max_error=max_error)

    lossless_array[:] = values
    bounded_array[:] = values

    np.testing.assert_array_equal(lossless_array[:], values, strict=True)
    assert_within_bound(bounded_array[:], values, max_error)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_partial_chunk_writes_do_not_accumulate_errors(dtype):
    signal = make_smooth_array((12, 30, 30), np.random.default_rng(1), noise_std=0.01)
    frame_gains = np.arange(100, 1300, 100)[:, None, None]
    values = (signal * frame_gains).astype(dtype)
    array = create_zarr_array(values, (16, 32, 32), fill_value=-9999, max_error=5)

    for frame_index in range(len(values) - 1):
        array[frame_index] = values[frame_index]

    assert np.abs(array[:-1] - values[:-1]).max() <= 5
    assert (array[-1] == -9999).all()


@pytest.mark.parametrize(
    "values",
    [np.arange(50) > 20, np.array(3.5), np.arange(24, dtype=">i4").reshape(1, 2, 1, 3, 2, 2)],
    ids=["1-D boolean", "0-D float", "6-D big-endian"],
)
def test_non_image_array_round_trips(values):
    array = create_zarr_array(values, values.shape)
    array[...] = values
    assert np.array_equal(array[...], values)


@pytest.mark.parametrize(("dtype", "configuration"), [("c8", {}), ("u1", {"max_error": "1%"}), ("u1", {"psnr": 40})])
def test_unsupported_dtype_or_option_is_rejected_at_creation(dtype, configuration):
    with pytest.raises(ValueError, match=r"imgcompress codec|max_error"):
        create_zarr_array(np.zeros(4, dtype), (4,), **configuration)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_conventional_nodata_values_are_preserved(dtype):
    values = np.array([-9999, -9998, -32767, -32768, 41, 999, -20000, 2000], dtype)
    array = create_zarr_array(values, values.shape, max_error=4)

    array[:] = values

    decoded_by_original = dict(zip(values.tolist(), array[:].tolist(), strict=True))
    assert decoded_by_original[-9999] == -9999
    assert decoded_by_original[-32767] == -32767
    assert decoded_by_original[41] != 41  # 41 is not a no-data value, so it is quantized.
    assert decoded_by_original[-9998] != -9999  # Quantization must not create a no-data value.


@pytest.mark.parametrize("shards", [None, (32, 32)])
@pytest.mark.parametrize(
    ("dtype", "nodata_value", "fill_value", "max_error"),
    [("f4", -999.9, np.nan, 0.1), ("f4", -0.01, -5000, 1), ("i2", -1, 0, 2), ("i2", -1, -500, 2), ("u1", 101, 200, 2)],
)
def test_nodata_value_outside_data_range_is_preserved(dtype, nodata_value, fill_value, max_error, shards):
    values = np.random.default_rng(2).uniform(0, 101, (20, 20)).astype(dtype)
    values[::3, ::3] = nodata_value
    array = create_zarr_array(values, (16, 16), fill_value=fill_value, shards=shards, max_error=max_error)

    array[:] = values

    np.testing.assert_array_equal(array[:] == nodata_value, values == nodata_value)
    assert_within_bound(array[:], values, max_error)
    assert np.mean(array[:] != values) > 0.5


@pytest.mark.parametrize("seed", range(60))
def test_random_partial_writes_preserve_bound_and_extremes(seed):
    rng = np.random.default_rng(seed)
    dtype = DTYPES[seed % len(DTYPES)]
    max_error = float(rng.choice([0.3, 1, 2.5, 20, 200]))
    values = make_random_values(rng, (4, 9), dtype, max_error)
    fill_value = rng.choice([0, 3, 120]).item()
    shards = (12, 12) if rng.integers(2) else None
    array = create_zarr_array(values, (6, 12), fill_value=fill_value, shards=shards, max_error=max_error)

    for row_index in rng.permutation(len(values)):
        array[row_index] = values[row_index]

    assert_within_bound(array[:], values, max_error)
    assert_extremes_preserved(array[:], values)

    for column_index in rng.integers(values.shape[1], size=3):
        values[:, column_index] = make_random_values(rng, values.shape, dtype, max_error)[:, 0]
        array[:, column_index] = values[:, column_index]
        assert_within_bound(array[:], values, max_error)


@pytest.mark.parametrize("filter_name", FILTER_FACTORIES)
def test_filtered_array_round_trips(filter_name):
    values = (make_padded_ramp(0) / 4).astype("f4")
    array = create_zarr_array(values, (4, 8, 4), filters=[FILTER_FACTORIES[filter_name]()])

    array[:1] = values[:1]
    array[1:] = values[1:]

    np.testing.assert_array_equal(array[:], values, strict=True)


@pytest.mark.parametrize("filter_name", ["delta", "fixed-scale-offset"])
def test_max_error_is_rejected_after_flattening_filter(filter_name):
    values = np.ones((4, 4), "f4")
    array = create_zarr_array(values, values.shape, filters=[FILTER_FACTORIES[filter_name]()], max_error=1)

    with pytest.raises(UsageError, match="remove the filter or max_error"):
        array[:] = values

    assert array.nchunks_initialized == 0


@pytest.mark.parametrize("max_error", [0, 2])
@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<f8"])
def test_written_values_are_independent_of_later_fill_value(tmp_path, dtype, max_error):
    values = make_padded_ramp(-7).astype(dtype)
    array = create_zarr_array(values, (4, 8, 4), tmp_path, fill_value=-7, max_error=max_error)
    array[:] = values
    metadata_path = tmp_path / "zarr.json"

    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"fill_value": 55}))

    assert_within_bound(zarr.open_array(tmp_path)[:], values, max_error)


@pytest.mark.parametrize(
    ("name", "fill_value", "scale"),
    [("cropped", -7, 1), ("delta", 0, 1), ("fixed-scale-offset", 0, 4), ("bit-round", 0, 4)],
)
def test_array_from_earlier_release_decodes(name, fill_value, scale):
    array = zarr.open_array(STORED_DIRECTORY / f"{name}.zarr", mode="r")

    np.testing.assert_array_equal(array[:], make_padded_ramp(fill_value) / scale)


def test_padding_header_matches_specification_and_is_validated(tmp_path):
    values = make_padded_ramp(-7)
    array = create_zarr_array(values, values.shape, tmp_path)
    array[:] = values
    chunk_path = tmp_path / "c/0/0/0"
    data = chunk_path.read_bytes()
    assert data[:12] == b"LRKP\xf9\xff" + bytes(6)

    chunk_path.write_bytes(data[:11] + b"\x01" + data[12:])

    with pytest.raises(DamagedFileError, match="padding value"):
        array[:]
