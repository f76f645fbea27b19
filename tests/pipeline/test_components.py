"""Factors describe the valid samples, and are written in the terms of their image."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.transform import from_origin
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import imgcompress as ic
from imgcompress.cli import run_cli


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cube():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(60, 50, 40)) * 0.9 ** np.arange(40)
    spectra, _ = np.linalg.qr(rng.normal(size=(40, 40)))
    return (1000 + 100 * scores @ spectra).astype(np.float32)


def read_table(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def compute_valid_explained(matrix, approximation):
    squared_error = np.nansum(np.square(matrix - approximation))
    return 1 - squared_error / np.nansum(np.square(matrix - np.nanmean(matrix, axis=0)))


@pytest.mark.parametrize(("nodata_value", "options"), [(np.nan, {}), (-9999, {}), (1000, {"nodata": 1000})])
def test_nodata_pixels_stay_out_of_the_fit(cube, nodata_value, options):
    is_nodata = np.random.default_rng(1).random(cube.shape[:2]) < 0.7
    cube[is_nodata] = nodata_value
    expected_model = PCA(0.99).fit(cube[~is_nodata].astype(float))

    result = ic.approximate(cube, "pca", layout="pixels", variance=0.99, factors=True, **options)

    assert result.ranks == [expected_model.n_components_]
    assert ic.variance(cube, layout="pixels", **options).ranks_for["0.99"] == result.ranks
    assert result.explained == pytest.approx(expected_model.explained_variance_ratio_.sum(), abs=1e-5)
    (factors,) = result.factors
    np.testing.assert_allclose(factors.right, expected_model.components_, atol=1e-3)
    np.testing.assert_allclose(factors.explained_variance_ratio, expected_model.explained_variance_ratio_, atol=1e-5)
    assert (np.isnan(result.component_images) == is_nodata).all()


@pytest.mark.parametrize("method", ["svd", "pca", "nmf", "vq"])
def test_nodata_frames_and_pixels_of_a_movie_are_nan_in_the_factors(cube, method):
    cube[5] = np.nan
    cube[:, :10] = np.nan

    result = ic.approximate(cube, method, layout="images", rank=3, factors=True)

    expected_factors = getattr(ic, method)(np.delete(cube, 5, axis=0)[:, 10:].reshape(59, -1) - result.shifts[0], 3)
    assert result.explained == pytest.approx(expected_factors.explained, abs=1e-5)
    assert (np.isnan(result.factors[0].reconstruct()).reshape(cube.shape) == np.isnan(cube)).all()
    assert (np.isnan(result.component_images) == np.isnan(cube[0])).all()
    assert np.isnan(result.component_table.values).all(axis=1).nonzero()[0].tolist() == [5]
    assert result.plot_basis().axes


@pytest.mark.parametrize("fraction", [0.8, 0.95])
def test_variance_target_is_reached_at_scattered_valid_samples(camera, fraction):
    image = camera.astype(np.float32)
    image[np.random.default_rng(0).random(image.shape) < 0.7] = np.nan

    result = ic.approximate(image, "pca", variance=fraction, factors=True)

    (factors,) = result.factors
    assert result.explained == pytest.approx(compute_valid_explained(image, factors.reconstruct()), abs=1e-5)
    assert compute_valid_explained(image, factors.reconstruct(factors.rank - 1)) < fraction <= result.explained
    assert ic.variance(image, variance=fraction).pooled_rank_for[str(fraction)] == pytest.approx(factors.rank, abs=1)


def test_standardized_bands_match_scikit_learn_and_keep_their_precision(cube):
    cube = cube * 10.0 ** np.linspace(-4, 3, 40)
    pixels = cube.reshape(-1, 40)
    scaler = StandardScaler().fit(pixels)
    expected_model = PCA(20).fit(scaler.transform(pixels))
    expected_scores = expected_model.transform(scaler.transform(pixels))
    expected_pixels = scaler.inverse_transform(expected_model.inverse_transform(expected_scores))

    result = ic.approximate(cube, "pca", layout="pixels", rank=20, standardize=True)

    assert result.explained == pytest.approx(expected_model.explained_variance_ratio_.sum())
    assert (np.abs(ic.decompress(result.data).reshape(-1, 40) - expected_pixels) < 0.05 * scaler.scale_).mean() > 0.999
    projection = ic.approximate(cube[:9], "pca", using=result)
    np.testing.assert_allclose(projection.component_images, result.component_images[:, :9], atol=0.02)
    spectrum = ic.variance(cube, layout="pixels", standardize=True)
    assert spectrum.pooled.cumulative[19] == pytest.approx(result.explained)


@pytest.mark.parametrize("rank", [1, 3])
def test_score_maps_of_a_geotiff_are_georeferenced_bands(cube, rank):
    cube[:7] = -1
    transform = from_origin(500_000, 4_100_000, 30, 30)
    profile = {"width": 50, "height": 60, "count": 40, "dtype": "float32", "crs": "EPSG:32611", "nodata": -1}
    with rasterio.open("scene.tif", "w", "GTiff", transform=transform, **profile) as dataset:
        dataset.write(np.moveaxis(cube, 2, 0))
        dataset.set_band_description(2, "=red")
    outputs = ["--component-images", "maps.tif", "--component-table", "spectra.csv"]

    assert run_cli(["pca", "scene.tif", "--layout", "pixels", "-r", str(rank), *outputs]) == 0

    expected_model = PCA(rank).fit(cube[7:].reshape(-1, 40).astype(float))
    with rasterio.open("maps.tif") as dataset:
        assert (dataset.count, dataset.transform, dataset.crs) == (rank, transform, "EPSG:32611")
        maps = dataset.read(masked=True)
    assert maps.mask[:, :7].all()
    expected_scores = expected_model.transform(cube[7:].reshape(-1, 40))
    np.testing.assert_allclose(maps[:, 7:].reshape(rank, -1).T, expected_scores, atol=0.1)
    header, *rows = read_table("spectra.csv")
    assert header[:2] == ["name", "component_1"]
    assert [row[0] for row in rows[:3]] == ["0", "'=red", "2"]
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), expected_model.components_.T, atol=1e-3)


def test_band_name_does_not_label_a_frame_of_several_bands(cube):
    profile = {"width": 50, "height": 60, "count": 40, "dtype": "float32", "transform": from_origin(0, 0, 30, 30)}
    with rasterio.open("scene.tif", "w", "GTiff", **profile) as dataset:
        dataset.write(np.moveaxis(cube, 2, 0))
        dataset.set_band_description(1, "red")
    assert ic.approximate("scene.tif", layout="patches", rank=1).component_table.names[1] == "0 y=0 x=8"


def test_nmf_recovers_the_cells_of_a_movie():
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:48, :48]
    centers = rng.uniform(5, 43, (12, 2))
    footprints = np.array([np.exp(-((y - row) ** 2 + (x - column) ** 2) / 10).ravel() for row, column in centers])
    events = rng.random((12, 600)) < 0.01
    traces = np.array([np.convolve(cell_events, 0.85 ** np.arange(30))[:600] for cell_events in events])
    movie = rng.poisson(100 + 1000 * traces.T @ footprints).astype(np.uint16).reshape(600, 48, 48)
    tifffile.imwrite("movie.tif", movie)
    outputs = ["--component-images", "footprints.tif", "--component-table", "traces.csv"]

    assert run_cli(["nmf", "movie.tif", "--layout", "images", "-r", "13", *outputs]) == 0

    footprint_correlations = np.corrcoef(footprints, tifffile.imread("footprints.tif").reshape(13, -1))[:12, 12:]
    trace_correlations = np.corrcoef(traces, np.loadtxt("traces.csv", delimiter=",", skiprows=1)[:, 1:].T)[:12, 12:]
    matches = linear_sum_assignment(footprint_correlations, maximize=True)
    assert np.median(footprint_correlations[matches]) >= 0.95
    assert np.median(trace_correlations[matches]) >= 0.95


@pytest.mark.parametrize(
    ("method", "layout"), [("pca", "images"), ("nmf", "pixels"), ("vq", "patches"), ("svd", "planes"), ("vq", "images")]
)
def test_model_projects_like_the_complete_file(small_photo, method, layout):
    images = [np.roll(small_photo, 3 * shift, axis=1) for shift in range(8)]
    result = ic.approximate(images if layout == "images" else small_photo, method, layout=layout, rank=2)

    result.save_model("model.lrk")

    projection = ic.approximate([images[3]], method, using="model.lrk")
    expected_projection = ic.approximate([images[3]], method, using=result)
    np.testing.assert_array_equal(projection.pixels, expected_projection.pixels)
    assert projection.explained == pytest.approx(expected_projection.explained, abs=1e-3)
    model_info = ic.info("model.lrk")
    assert (model_info.frames, model_info.names, model_info.ranks) == (1, [], result.ranks)


def test_resized_collection_has_named_rows_and_eigenimages(tmp_path, small_photo):
    (tmp_path / "photos").mkdir()
    for index in range(4):
        Image.fromarray(small_photo[5 * index :, 9 * index :]).save(f"photos/{index}.png")
    arguments = ["pca", "photos", "--layout", "images", "-r", "2", "--save-model", "model.lrk"]
    outputs = ["--component-images", "faces.npy", "--component-table", "scores.csv"]

    assert run_cli([*arguments, *outputs]) == 1
    assert run_cli([*arguments, *outputs, "--resize", "24x16"]) == 0

    assert np.load("faces.npy").shape == (2, 16, 24, 3)
    assert [row[0] for row in read_table("scores.csv")[1:]] == [f"photos/{index}.png" for index in range(4)]
    assert run_cli(["pca", "photos/1.png", "--using", "model.lrk", "--resize", "24x16"]) == 0


def test_resizing_does_not_mix_nodata_into_valid_samples(cube):
    cube[20:30, 20:30] = -9999
    pixels = ic.approximate(cube, "compress", nodata=-9999, resize=(25, 30)).pixels
    assert pixels.shape == (30, 25, 40)
    assert (pixels[10:15, 10:15] == -9999).all()
    assert (pixels[pixels != -9999] > 500).all()


def test_array_option_selects_one_array_of_an_npz_file(cube):
    np.savez("data.npz", images=cube, labels=np.arange(60))

    np.testing.assert_array_equal(ic.decompress(ic.compress("data.npz", array="images")), cube)
    for array, message in [(None, "--array with one of images, labels"), ("image", "expected one of images, labels")]:
        with pytest.raises(ic.InputError, match=message):
            ic.approximate("data.npz", array=array)


def test_components_of_separate_planes_are_refused(small_photo, capsys):
    Image.fromarray(small_photo).save("photo.png")
    assert run_cli(["svd", "photo.png", "--component-images", "maps.tif"]) == 2
    assert "--layout" in capsys.readouterr().err
    with pytest.raises(ic.UsageError, match="layout"):
        _ = ic.approximate(small_photo, rank=2).component_table


@pytest.mark.parametrize("memory_arguments", [[], ["--max-memory", "1MB"]], ids=["memory", "slabs"])
@pytest.mark.parametrize("layout", ["images", "pixels"])
def test_component_images_retain_the_order_of_named_axes(layout, memory_arguments):
    hyperstack = np.random.default_rng(0).random((5, 4, 6, 30, 32), np.float32)
    tifffile.imwrite("stack.tif", hyperstack, imagej=True, metadata={"axes": "TZCYX"})
    arguments = ["svd", "stack.tif", "--layout", layout, "-r", "2", *memory_arguments]

    for path in ("components.tif", "components.npy"):
        assert run_cli([*arguments, "--component-images", path, "--component-table", "table.csv"]) == 0

    images = np.load("components.npy")
    np.testing.assert_array_equal(tifffile.imread("components.tif"), images)
    table = np.loadtxt("table.csv", delimiter=",", skiprows=1)[:, 1:]
    product = np.tensordot(table, images, 1)
    assert images.shape == ((2, 6, 30, 32) if layout == "images" else (2, 5, 4, 30, 32))
    product = product.reshape(hyperstack.shape) if layout == "images" else np.moveaxis(product, 0, 2)
    (path,) = Path("compressed").glob("*.lrk")
    np.testing.assert_allclose(product.clip(0, 1), ic.decompress(path), atol=0.1)


def test_repeated_command_replaces_only_its_own_component_files(cube):
    np.save("cube.npy", cube)
    arguments = ["pca", "cube.npy", "--layout", "pixels"]
    signed_outputs = ["--component-images", "maps.tif", "--component-table", "spectra.csv"]
    unsigned_outputs = ["--component-images", "maps.npy", "--save-model", "model.lrk"]

    for rank in ("2", "2", "3"):
        assert run_cli([*arguments, "-r", rank, *signed_outputs]) == 0
    assert [run_cli([*arguments, "-r", rank, *unsigned_outputs]) for rank in ("2", "2", "3")] == [0, 0, 1]

    assert len(tifffile.imread("maps.tif")) == 3
    assert len(np.load("maps.npy")) == 2
    tifffile.imwrite("maps.tif", cube[..., 0])
    assert run_cli([*arguments, "-r", "3", *signed_outputs]) == 2


def test_verify_reports_what_resizing_discards(small_photo, capsys):
    exif = Image.Exif()
    exif[271] = "Camera"
    Image.fromarray(small_photo).save("photo.png", exif=exif)
    assert run_cli(["compress", "photo.png", "--resize", "16x16", "--quiet"]) == 0

    assert run_cli(["verify", "photo.png", "compressed/photo.png.lrk", "--json"]) == 0

    assert json.loads(capsys.readouterr().out)["lost"] == ["the original size", "EXIF"]


def test_standardized_variance_names_the_unit_of_its_errors(cube):
    spectrum = ic.variance(cube, method="pca", layout="pixels", standardize=True)
    assert "standard deviation" in spectrum.notes[0]
