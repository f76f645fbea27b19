"""A factorization in slabs has the results of one in memory, within its memory limit."""

import json
import os
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest
import tifffile
from distributed import Client, LocalCluster, get_task_stream
from PIL import Image

import imgcompress as ic
from imgcompress.cli import run_cli

SMALL_MEMORY = "3MB"
METRIC_NAMES = ("explained", "psnr", "rmse", "worst_psnr", "peak", "ssim")


def create_stack(shape, dtype):
    """Return noisy frames of rank 8 with values from about 10 to 240."""
    rng = np.random.default_rng(0)
    weights = rng.random((shape[0], 8)) ** 3 * 0.75 ** np.arange(8)
    patterns = rng.random((8, np.prod(shape[1:])))
    return (10 + 60 * weights @ patterns + rng.random((shape[0], patterns.shape[1]))).reshape(shape).astype(dtype)


def create_cube(dtype):
    return np.ascontiguousarray(create_stack((120 * 100, 30), dtype).reshape(120, 100, 30))


def assert_same_result(result, expected_result):
    assert result.ranks == expected_result.ranks
    assert result.notes == expected_result.notes
    assert result.values_stored == expected_result.values_stored
    for name in METRIC_NAMES:
        assert getattr(result, name) == pytest.approx(getattr(expected_result, name), rel=2e-3), name


def compute_valid_rmse(original, decoded):
    is_valid = np.isfinite(original)
    return np.sqrt(np.mean(np.square(original[is_valid].astype(float) - decoded[is_valid])))


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((3000, 12, 12, 1), "images"),
        ((40, 64, 60, 3), "images"),
        ((40, 62, 60, 3), "patches"),
        ((40, 64, 60, 3), "pixels"),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("method", "options", "dtype"),
    [
        ("svd", {"rank": 2}, "u1"),
        ("pca", {"variance": 0.6}, "u2"),
        ("pca", {"rank": 2, "standardize": True}, "f4"),
        ("nmf", {"rank": 2}, "f4"),
    ],
    ids=str,
)
def test_shared_basis_matches_the_result_in_memory(shape, layout, method, options, dtype):
    stack = create_stack(shape, dtype)

    result = ic.approximate(stack, method, layout=layout, max_memory=SMALL_MEMORY, **options)

    assert int(ic.info(result.data).details["slabs"]) > 1
    assert ic.info(result.data).ranks == result.ranks
    assert_same_result(result, ic.approximate(stack, method, layout=layout, **options))
    assert compute_valid_rmse(stack, ic.decompress(result.data)) == pytest.approx(result.rmse)


@pytest.mark.parametrize("options", [{"rank": 3}, {}], ids=str)
def test_separate_planes_match_the_result_in_memory(options):
    stack = create_stack((100, 64, 60, 1), "u2")
    result = ic.approximate(stack, "svd", max_memory=SMALL_MEMORY, **options)
    assert_same_result(result, ic.approximate(stack, "svd", **options))
    assert compute_valid_rmse(stack, result.pixels) == pytest.approx(result.rmse)


@pytest.mark.parametrize("method", ["pca", "nmf"])
def test_cube_with_nodata_is_factorized_in_strips(tmp_path, method):
    cube = create_cube("f4")
    cube[:50] = -9999
    cube[60:70, :30, 4] = np.nan
    np.save(tmp_path / "cube.npy", cube)

    result = ic.approximate(tmp_path / "cube.npy", method, layout="pixels", rank=3, max_memory=SMALL_MEMORY)

    assert_same_result(result, ic.approximate(cube, method, layout="pixels", rank=3))
    assert np.isnan(result.component_images[:, :50]).all()
    decoded_cube = ic.decompress(result.data)
    np.testing.assert_array_equal(decoded_cube[:50], cube[:50])
    assert compute_valid_rmse(cube[50:], decoded_cube[50:]) == pytest.approx(result.rmse)
    np.testing.assert_array_equal(ic.open(result.data)[55:90:3, 5], decoded_cube[55:90:3, 5])


@pytest.mark.parametrize("layout", ["images", "planes"])
@pytest.mark.parametrize("has_nodata", [False, True])
def test_variance_matches_the_result_in_memory(layout, has_nodata):
    stack = create_stack((100, 64, 60, 1), "f4")
    if has_nodata:
        stack[:, :10] = np.nan
        stack[::3, 20:30, 20:30] = np.nan

    spectrum = ic.variance(stack, layout=layout, max_memory=SMALL_MEMORY)

    expected_spectrum = ic.variance(stack, layout=layout)
    assert spectrum.ranks_for == expected_spectrum.ranks_for
    np.testing.assert_allclose(spectrum.pooled.cumulative, expected_spectrum.pooled.cumulative, atol=1e-6)
    with pytest.raises(ic.InputError, match="--max-memory"):
        spectrum.page()


def test_result_in_slabs_supports_rank_lists_plots_pickling_and_projection():
    stack = create_stack((3000, 12, 12, 1), "u1")
    results = ic.approximate(stack, "pca", layout="images", rank=[2, 5], max_memory=SMALL_MEMORY)

    assert results.plot().axes and results[1].plot_basis().axes
    assert len(pickle.dumps(results[0])) < stack.nbytes / 4
    assert np.abs(ic.decompress(results[1].data, rank=2).astype(int) - results[0].pixels).max() <= 2
    projection = ic.approximate(stack, "pca", using=results[1], max_memory=SMALL_MEMORY)
    assert projection.explained == pytest.approx(results[1].explained, abs=1e-4)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("vq", {"rank": 4}, "vq clusters all rows"),
        ("svd", {"size": "20KB"}, "target is not a rank"),
        ("svd", {"rank": 40}, "factors of rank 40 require"),
    ],
)
def test_request_that_cannot_meet_the_memory_limit_is_refused(method, options, message):
    with pytest.raises(ic.InputError, match=message):
        ic.approximate(create_stack((40, 128, 120, 1), "u1"), method, layout="images", max_memory="3MB", **options)


def test_pixel_limit_applies_to_a_slab(monkeypatch):
    monkeypatch.setattr("imgcompress.image.slabs.SLAB_SAMPLE_COUNT", 10_000)
    stack = create_stack((40, 64, 60, 1), "u1")
    result = ic.approximate(stack, "pca", layout="images", rank=2, max_pixels=20_000)
    assert ic.open(result.data, max_pixels=20_000)[7].shape == (64, 60, 1)


@pytest.mark.parametrize("shape", [(41_000, 20, 20), (40, 700, 600)], ids=str)
def test_command_stays_within_the_memory_limit(tmp_path, monkeypatch, capsys, shape):
    monkeypatch.chdir(tmp_path)
    stack = create_stack(shape, "u2")
    np.save("stack.npy", stack)
    arguments = ["pca", "stack.npy", "--layout", "images", "-r", "2", "--max-memory", "32MB", "-j", "8", "--json"]
    tracemalloc.start()
    try:
        assert run_cli(arguments) == 0
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 32_000_000 < stack.nbytes
    row = json.loads(capsys.readouterr().out)
    np.testing.assert_array_equal(np.load(row["image"]), ic.decompress(row["lrk"]))


@pytest.fixture
def collection_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for index, frame in enumerate(create_stack((40, 64, 60, 3), "u1")):
        Image.fromarray(frame).save(f"photos/{index:02}.png")
    return tmp_path / "photos"


def run_pca(capsys, *arguments):
    assert run_cli(["pca", "photos", "--layout", "images", "-r", "3", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


def test_collection_in_slabs_restores_each_member(collection_directory, capsys):
    row = run_pca(capsys, "--max-memory", SMALL_MEMORY)

    assert run_cli(["decompress", row["lrk"], "--quiet"]) == 0

    reconstruction = tifffile.imread(row["image"])
    assert row["psnr"] == pytest.approx(run_pca(capsys, "-o", "in_memory")["psnr"], abs=0.02)
    for index, expected_frame in enumerate(reconstruction):
        np.testing.assert_array_equal(Image.open(f"restored/photos/{index:02}.png"), expected_frame)


def test_damaged_member_is_named_and_leaves_no_file(collection_directory, tmp_path, monkeypatch, capsys):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    (collection_directory / "33.png").write_bytes(b"not an image")

    assert run_cli(["pca", "photos", "--layout", "images", "-r", "3", "--max-memory", SMALL_MEMORY]) == 1

    assert "33.png" in capsys.readouterr().err
    assert not os.listdir("scratch")
    assert not os.path.exists("compressed")


def test_scheduler_spreads_one_collection_over_the_workers(collection_directory, capsys):
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster,
        Client(cluster, set_as_default=False) as client,
        get_task_stream(client) as task_stream,
    ):
        row = run_pca(capsys, "--scheduler", cluster.scheduler_address)

    expected_row = run_pca(capsys, "-o", "local")
    assert row["explained"] == pytest.approx(expected_row["explained"], rel=1e-5)
    assert np.abs(ic.decompress(row["lrk"]).astype(int) - ic.decompress(expected_row["lrk"])).max() <= 1
    assert len({task["worker"] for task in task_stream.data}) == 2


def test_stuck_pixels_are_determined_from_all_slabs():
    rng = np.random.default_rng(0)
    movie = rng.normal(1000, 3, (200, 40, 40)).astype(np.float32)
    movie[48:144, 9, 9] += 1000  # Signal that fills several slabs.
    is_hot = np.arange(200) % 40 != 20  # A defect that is intermittent in some slabs.
    expected_singular_values = np.linalg.svd(movie.reshape(200, -1).astype(float), compute_uv=False)[:2]
    movie[is_hot, 30, 30] += rng.normal(5000, 3, is_hot.sum())

    result = ic.approximate(movie, "svd", layout="images", rank=2, max_memory="1MB")

    assert result.notes[0].startswith(f"{is_hot.sum()} of ")
    np.testing.assert_allclose(result.factors[0].s, expected_singular_values, rtol=1e-3)
