"""Tests of long stacks, which are stored as a sequence of slabs."""

import filecmp
import tracemalloc
from itertools import product, starmap
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile

import imgcompress as ic
from imgcompress.image import slabs
from imgcompress.io.tiff import reader as tiff_reader
from tests.helpers.lrk import CHECKSUM_BYTES, SIGNATURE_BYTES, iter_damaged_copies, parse_chunk_list

FRAME_COUNT = 10
HEIGHT = 24
WIDTH = 20


@pytest.fixture
def long_stack(camera, monkeypatch):
    """A float array with one NaN, which is stored in slabs of the frames 0:4, 4:8 and 8:10."""
    monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 3 * HEIGHT * WIDTH)
    monkeypatch.setattr(slabs, "_MIN_SLAB_FRAME_COUNT", 1)
    crops = [camera[100 + 9 * index :, 200:][:HEIGHT, :WIDTH, None] for index in range(FRAME_COUNT)]
    frames = np.stack([crop * (1.0 + index) for index, crop in enumerate(crops)])
    frames[4, 3, 3] = np.nan
    return frames


@pytest.fixture
def damaged_data(working_directory, long_stack):
    """The contents of damaged.lrk, a lossless file with a flipped bit in the slab of frames 4:8."""
    data = bytearray(ic.compress(long_stack, lossless=True))
    data[len(data) // 2] ^= 1
    (working_directory / "damaged.lrk").write_bytes(data)
    return data


def write_stack(path, stack):
    if path.endswith(".npy"):
        np.save(path, stack)
    else:
        tifffile.imwrite(path, stack[..., 0])


def read_stack(path):
    array = np.load(path) if path.endswith(".npy") else tifffile.imread(path)
    return array.reshape(FRAME_COUNT, HEIGHT, WIDTH, 1)


def test_slabs_decode_to_measured_samples(long_stack):
    result = ic.approximate(long_stack, "compress", quality=95)

    tags = [tag for tag, _ in parse_chunk_list(result.data[SIGNATURE_BYTES:-CHECKSUM_BYTES])]
    assert tags == [b"SLAB", b"SLAB", b"SLAB", b"HEAD", b"made", b"INDX"]
    np.testing.assert_array_equal(ic.decompress(result.data), result.pixels)
    np.testing.assert_array_equal(np.isnan(result.pixels), np.isnan(long_stack))
    assert result.max_error == np.nanmax(np.abs(result.pixels - long_stack))
    assert result.max_error < 0.1 * result.peak


def test_all_damage_is_detected_and_errors_identify_slab(long_stack):
    messages = set()

    for data in iter_damaged_copies(ic.compress(long_stack, quality=30)):
        with pytest.raises(ic.InputError) as exception_info:
            ic.decompress(data)
        messages.add(str(exception_info.value))

    for frame_range in ("0:4", "4:8", "8:10"):
        assert any(f"slab of frames {frame_range}" in message for message in messages)


@pytest.mark.parametrize("is_single_slab", [False, True], ids=["three-slabs", "single-slab"])
def test_frame_selection_follows_python_slice_semantics(long_stack, monkeypatch, is_single_slab):
    if is_single_slab:
        monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 1024 * slabs.SLAB_SAMPLE_COUNT)
    data = ic.compress(long_stack, lossless=True)
    starts = [None, 0, 3, 4, -2]
    stops = [None, 4, 5, -9, 99]
    steps = [None, 5, -1, -3]

    for frame_slice in starmap(slice, product(starts, stops, steps)):
        expected_frames = long_stack[frame_slice]
        if len(expected_frames) > 0:
            np.testing.assert_array_equal(ic.decompress(data, frames=frame_slice), expected_frames, strict=True)
        else:
            with pytest.raises(ic.InputError, match="frames 0:10"):
                ic.decompress(data, frames=frame_slice)


@pytest.mark.usefixtures("damaged_data")
def test_damaged_slab_is_reported_and_no_output_is_written(run_cli):
    result = run_cli("decompress damaged.lrk -o all.npy")

    assert "slab of frames 4:8" in result.stderr
    assert not Path("all.npy").exists()


@pytest.mark.usefixtures("damaged_data")
@pytest.mark.parametrize(
    ("frames_argument", "frame_slice"), [("0:4", slice(4)), ("8:", slice(8, None)), ("-1", slice(9, None))]
)
def test_intact_slabs_of_damaged_file_are_readable(run_cli, long_stack, frames_argument, frame_slice):
    result = run_cli(f"decompress damaged.lrk --frames={frames_argument} -o selection.npy")

    assert result.exit_code == 0
    np.testing.assert_array_equal(np.load("selection.npy"), long_stack[frame_slice], strict=True)


def test_last_slab_is_readable_if_tag_of_first_slab_is_damaged(long_stack, damaged_data):
    damaged_data[SIGNATURE_BYTES + 1] ^= 1

    np.testing.assert_array_equal(ic.decompress(damaged_data, frames=slice(8, 10)), long_stack[8:])


@pytest.mark.usefixtures("damaged_data")
@pytest.mark.parametrize("frames_argument", ["1-3", "::0", "1.5"])
def test_invalid_frames_argument_is_usage_error(run_cli, frames_argument):
    assert run_cli(f"decompress damaged.lrk --frames {frames_argument}").exit_code == 2


@pytest.mark.parametrize("file_name", ["stack.npy", "stack.tif"])
@pytest.mark.parametrize(
    ("target_arguments", "target_options"),
    [pytest.param("", {}, id="default"), pytest.param("--max-error 2", {"max_error": 2}, id="max-error")],
)
def test_streaming_matches_in_memory_encoding_and_limits_apply_per_slab(
    run_cli, long_stack, file_name, target_arguments, target_options
):
    write_stack(file_name, long_stack)
    lrk_path = Path(f"compressed/{file_name}.lrk")

    # The largest slab has 1920 pixels, and the stack has 4800.
    row = run_cli(f"compress {file_name} {target_arguments} --max-pixels 2000 --json").json_rows[0]
    decompress_result = run_cli("decompress --max-pixels 2000", lrk_path)
    assert decompress_result.exit_code == 0

    restored_stack = read_stack(f"restored/{file_name}")
    errors = restored_stack - long_stack
    assert lrk_path.read_bytes() == ic.approximate(file_name, "compress", **target_options).data
    np.testing.assert_array_equal(np.isnan(restored_stack), np.isnan(long_stack))
    assert row["max_error"] == np.nanmax(np.abs(errors))
    assert row["max_error"] <= 2
    assert row["rmse"] == pytest.approx(np.sqrt(np.nanmean(np.square(errors))))
    assert row["frames"] == FRAME_COUNT
    assert row["peak"] == np.nanmax(long_stack) - np.nanmin(long_stack)
    assert row["exact"] == ("max_error" not in target_options)
    slab_limit_result = run_cli(f"compress {file_name} {target_arguments} --max-pixels 1000 --force")
    assert "limit" in slab_limit_result.stderr
    stack_limit_result = run_cli("svd --max-pixels 2000", lrk_path)
    assert "limit" in stack_limit_result.stderr


def test_peak_memory_is_independent_of_frame_count(run_cli, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 1 << 17)
    peak_bytes_by_frame_count = {}

    # The first iteration is a warm-up, which excludes the allocations of lazy imports from later measurements.
    for frame_count in (8, 40, 400):
        frame_values = np.arange(frame_count, dtype=np.uint32) // 40
        np.save("long.npy", np.broadcast_to(frame_values[:, None, None], (frame_count, 128, 128)))
        tracemalloc.start()
        try:
            compress_result = run_cli("compress long.npy --axes TYX -j1 --force")
            assert compress_result.exit_code == 0
            decompress_result = run_cli("decompress compressed/long.npy.lrk -j1 --force")
            assert decompress_result.exit_code == 0
            _, peak_bytes_by_frame_count[frame_count] = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert filecmp.cmp("long.npy", "restored/long.npy", shallow=False)

    assert peak_bytes_by_frame_count[400] < 1.3 * peak_bytes_by_frame_count[40]


def test_incompressible_long_stack_is_embedded(run_cli, long_stack):
    noise = np.random.default_rng(0).integers(0, 256, long_stack.shape, np.uint8)
    np.save("noise.npy", noise)

    row = run_cli("compress noise.npy --json").json_rows[0]

    assert row["codec"] == "stored"
    assert Path("compressed/noise.npy.lrk").read_bytes() == ic.compress("noise.npy")
    np.testing.assert_array_equal(ic.decompress("compressed/noise.npy.lrk", frames=slice(2, 4)), noise[2:4])


def test_single_slab_tiff_is_parsed_once_per_encoding(run_cli, monkeypatch):
    short_stack = np.arange(5 * 8 * 8, dtype=np.uint16).reshape(5, 8, 8)
    tifffile.imwrite("short.tif", short_stack)
    open_source_spy = Mock(wraps=tiff_reader.open_source)
    monkeypatch.setattr(tiff_reader, "open_source", open_source_spy)

    compress_result = run_cli("compress short.tif -o short.lrk")
    assert compress_result.exit_code == 0
    assert open_source_spy.call_count == 1
    data = ic.compress("short.tif")
    assert data == Path("short.lrk").read_bytes()
    assert open_source_spy.call_count == 2
