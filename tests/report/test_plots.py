"""Tests of the plots and of the basis sheet."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import lfw_subset
from sklearn.decomposition import PCA

import imgcompress as ic
from imgcompress.report.figures import render_figure


@pytest.fixture
def faces(working_directory):
    """60 gray images of 25 × 25 pixels, which are also saved as faces.npy."""
    images = np.rint(lfw_subset()[:60] * 255).astype(np.uint8)
    np.save("faces.npy", images)
    return images


@pytest.mark.parametrize("arguments", ["svd -r 1,2,3", "variance", "compare --ratio 9"])
def test_file_name_is_not_parsed_as_mathtext(run_cli, arguments):
    shutil.copy("small.png", "$a_b$.png")

    result = run_cli(arguments, "$a_b$.png", "--plot", "plot.svg")

    assert result.exit_code == 0
    assert ">$a_b$.png" in Path("plot.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(("suffix", "expected_signature"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_suffix_selects_plot_format(run_cli, suffix, expected_signature):
    run_cli(f"variance small.png photo.png --plot plot.{suffix}")

    assert Path(f"plot.{suffix}").read_bytes().startswith(expected_signature)


def test_basis_comparison_plots_one_row_per_method(run_cli, faces):
    reference_pca = PCA(9).fit(faces.reshape(len(faces), -1))
    expected_variance_ratio = reference_pca.explained_variance_ratio_.sum()

    rows = run_cli("compare faces.npy --layout images -r 9 --json --plot bases.svg").json_rows

    assert [row["method"] for row in rows] == ["vq", "pca", "nmf"]
    assert [row["ranks"] for row in rows] == [[9], [9], [9]]
    _, pca_row, _ = rows
    assert pca_row["explained"] == pytest.approx(expected_variance_ratio, rel=1e-3)
    assert Path("bases.svg").read_text(encoding="utf-8").count(">Reconstruction<") == 3


def list_figure_texts(path):
    return re.findall(r">([^<]+)</text>", Path(path).read_text(encoding="utf-8"))


def test_basis_sheet_starts_with_mean_image(run_cli, faces):
    title_height = 80
    gap_width = 3
    zoom_factor = 12
    first_tile_slice = slice(gap_width, gap_width + zoom_factor * faces.shape[1], zoom_factor)

    run_cli("pca faces.npy --layout images -r 9 --basis sheet.png")

    sheet = np.asarray(Image.open("sheet.png").convert("L"))[title_height:]
    assert np.abs(sheet[first_tile_slice, first_tile_slice] - faces.mean(axis=0)).max() <= 0.51


def test_basis_tiles_have_number_and_variance_fraction(run_cli, faces):
    fractions = PCA(4).fit(faces.reshape(len(faces), -1)).explained_variance_ratio_

    run_cli("pca faces.npy --layout images -r 4 --basis sheet.svg")

    expected_labels = [f"{number}: {fraction:.1%}" for number, fraction in enumerate(fractions, start=1)]
    assert {"Mean", *expected_labels} <= set(list_figure_texts("sheet.svg"))


@pytest.mark.parametrize(("layout", "expected_axis_label"), [("pixels", "Band"), ("images", "Frame")])
def test_basis_of_cube_or_movie_has_map_and_curve(layout, expected_axis_label):
    footprint = np.random.default_rng(0).random((20, 30))
    trace = 1 + np.sin(np.linspace(0, 6, 40))
    movie = trace[:, None, None] * footprint
    samples = movie if layout == "images" else movie.transpose(1, 2, 0)

    figure = ic.approximate(samples, "svd", rank=1, layout=layout, factors=True).plot_basis()

    map_axes, curve_axes = figure.axes
    assert np.corrcoef(map_axes.images[0].get_array().ravel(), footprint.ravel())[0, 1] > 0.999
    assert np.corrcoef(curve_axes.lines[-1].get_ydata(), trace)[0, 1] > 0.999
    assert curve_axes.get_xlabel() == expected_axis_label
    assert curve_axes.get_title(loc="left") == "Component 1: 100.0%"


def test_svd_scree_plot_shows_singular_values(camera):
    figure = ic.variance(camera, "svd").plot()

    scree_axes, _ = figure.axes
    expected_values = np.linalg.svd(camera.astype(float), compute_uv=False)
    np.testing.assert_allclose(scree_axes.lines[0].get_ydata()[:400], expected_values[:400], rtol=1e-6)
    assert b"mathdefault" not in render_figure(figure, "svg")


def test_rank_comparison_has_four_methods_and_matches_their_commands(run_cli):
    rows = run_cli("compare small.png -r 6 --json --plot rank.svg").json_rows

    assert [row["method"] for row in rows] == ["svd", "pca", "nmf", "vq"]
    for row in rows:
        (expected_row,) = run_cli(f"{row['method']} small.png -r 6 --layout planes --no-image --json").json_rows
        assert (row["ranks"], row["psnr"]) == ([6, 6, 6], expected_row["psnr"])
        assert any(text.startswith(f"{row['method'].upper()}: ") for text in list_figure_texts("rank.svg"))
