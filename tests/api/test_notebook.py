"""Interactive use of the API: the example notebook, list arguments, and the display and copying of results."""

import base64
import copy
import io
import pickle
import re
import warnings
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.decomposition import PCA

import imgcompress as ic

NOTEBOOK_PATH = Path(__file__).parents[2] / "examples" / "eigenfaces.ipynb"

RESULT_FACTORIES = {
    "vq": lambda image: ic.approximate(image, "vq", rank=3),
    "compress": lambda image: ic.approximate(image, "compress"),
    "collection": lambda image: ic.approximate([image] * 300, "pca", rank=1, layout="planes"),
    "rank list": lambda image: ic.approximate(image, rank=range(1, 5)),
    "variance": ic.variance,
    "size comparison": lambda image: ic.compare(image, size=900),
    "basis comparison": lambda image: ic.compare([image, image[::-1], image // 2], rank=2),
}


def decode_inline_image(html):
    """Return the first image that `html` contains as a data URL."""
    base64_text = re.search(r'base64,([^"]+)', html)[1]
    image_data = base64.b64decode(base64_text)
    return Image.open(io.BytesIO(image_data))


def copy_with_pickle(value):
    return pickle.loads(pickle.dumps(value))


def get_plotted_array(axes):
    return axes.images[0].get_array()


def test_example_notebook_executes(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)

    executed_notebook = nbclient.execute(notebook, cwd=tmp_path)

    outputs = [output for cell in executed_notebook.cells for output in cell.get("outputs", [])]
    mime_bundles = [output.data for output in outputs if "data" in output]
    assert len(mime_bundles) == 5
    for mime_bundle in mime_bundles:
        assert "image/png" in mime_bundle or "<img" in mime_bundle["text/html"]
        assert len(mime_bundle["text/plain"]) < 100
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    accuracy_match = re.search(r"Accuracy: (\d+)", outputs[-1].text)
    assert int(accuracy_match[1]) >= 90


@pytest.mark.parametrize("ranks", [[1, 4], (1, 4), range(1, 5, 3), np.array([1, 4]), list(np.array([1, 4])), "1,4"])
def test_rank_list_returns_one_result_per_rank(small_photo, ranks):
    expected_files = [ic.approximate(small_photo, rank=rank).data for rank in (1, 4)]
    assert [result.data for result in ic.approximate(small_photo, rank=ranks)] == expected_files


def test_rank_list_of_length_one_returns_list(small_photo):
    assert len(ic.approximate(small_photo, rank=[4])) == 1


@pytest.fixture
def collection_images(small_photo):
    return [small_photo, small_photo[::-1], 255 - small_photo, small_photo // 2]


@pytest.fixture
def collection_paths(working_directory, collection_images):
    """The paths of `collection_images`, which have one file name and differ in their directory."""
    paths = []
    for index, image in enumerate(collection_images):
        path = Path(f"collection/{index}/a.png")
        path.parent.mkdir(parents=True)
        Image.fromarray(image).save(path)
        paths.append(path)
    return paths


def test_image_list_is_factorized_as_collection(collection_images, collection_paths):
    expected_pixels = ic.approximate(np.stack(collection_images), "pca", rank=2, layout="images").pixels
    mixed_arguments = (
        collection_images[0],
        collection_paths[1],
        collection_paths[2].read_bytes(),
        Image.open(collection_paths[3]),
    )

    for arguments in (collection_images, collection_paths, mixed_arguments):
        assert np.array_equal(ic.approximate(arguments, "pca", rank=2).pixels, expected_pixels)


def test_collection_members_are_restored_by_path_or_index(run_cli, collection_images, collection_paths):
    Path("named.lrk").write_bytes(ic.compress(collection_paths, lossless=True))
    Path("indexed.lrk").write_bytes(ic.compress(collection_images, lossless=True))

    decompress_result = run_cli("decompress named.lrk indexed.lrk")
    assert decompress_result.exit_code == 0

    assert np.array_equal(Image.open("restored/2/a.png"), collection_images[2])
    assert np.array_equal(Image.open("restored/2.png"), collection_images[2])


def test_size_mismatch_in_image_list_reports_index(small_photo):
    with pytest.raises(ic.InputError, match="image 1 of the list: the image is 83×9"):
        ic.approximate([small_photo, small_photo[:9]])


def test_list_of_rows_is_single_image(small_photo):
    rows = list(small_photo[..., 0])
    assert ic.approximate(rows, rank=1).pixels.shape == (61, 83)


def test_collection_plot_shows_all_images(small_photo):
    images = [small_photo // divisor for divisor in (1, 2, 3)]
    expected_means = [image[6:-6, 6:-6].mean() for image in images]

    figure = ic.approximate(images, "pca", rank=2).plot()

    for axes in figure.axes:
        tiles = np.array_split(get_plotted_array(axes)[9:-9], len(images), axis=1)
        assert [tile[:, 9:-9].mean() for tile in tiles] == pytest.approx(expected_means, rel=0.05)


def test_variance_matches_cli_and_scikit_learn(run_cli, small_photo):
    gray_image = Image.fromarray(small_photo).convert("L")
    reference_pca = PCA().fit(gray_image)
    (row,) = run_cli("variance small.png --gray --json").json_rows
    run_cli("variance small.png --gray --html page.html")

    spectrum = ic.variance("small.png", gray=True)

    assert spectrum.ranks_for == row["ranks_for"]
    np.testing.assert_allclose(spectrum.pooled.share, reference_pca.explained_variance_ratio_, atol=1e-9)
    assert spectrum.page() == Path("page.html").read_bytes()


def test_compare_matches_cli(run_cli):
    rows = run_cli("compare small.png --size 2KB --json").json_rows

    comparison = ic.compare("small.png", size="2KB")

    expected_psnrs = [(row["method"], row["psnr"]) for row in rows]
    assert [(method, entry.result.psnr) for method, entry in comparison.items()] == expected_psnrs


def test_approximate_and_info_match_cli(run_cli):
    result_table = run_cli("svd small.png -r 3 -o a.lrk").stdout
    info_table = run_cli("info a.lrk").stdout

    assert result_table.startswith(str(ic.approximate("small.png", rank=3)))
    assert info_table.split() == str(ic.info("a.lrk")).split()
    lrk_data = Path("a.lrk").read_bytes()
    assert ic.info(lrk_data).ranks == [3, 3, 3]


@pytest.mark.parametrize("result_type", RESULT_FACTORIES)
def test_result_renders_as_text_html_and_plot(small_photo, result_type):
    create_result = RESULT_FACTORIES[result_type]
    original_result = create_result(small_photo[:24, :32])
    result = copy_with_pickle(original_result)

    html = result._repr_html_()

    assert len(repr(result)) < 160
    assert isinstance(result.plot(), Figure)
    assert "PSNR" in html
    assert min(decode_inline_image(html).size) > 150
    assert not re.search(r"None|\b0 B|larger", str(result))


@pytest.mark.parametrize("copy_value", [copy_with_pickle, copy.deepcopy])
def test_results_support_pickle_and_deepcopy(working_directory, copy_value):
    # The result of a file input also references a callback that reads the file again.
    result = ic.approximate("small.png", "pca", rank=3, factors=True)
    projected_results = ic.approximate("small.png", "pca", rank=[1, 2], using=result)
    spectrum = ic.variance("small.png")
    comparison = ic.compare("small.png", size="2KB")
    file_info = ic.info(result.data)

    for original_value in (result, projected_results, spectrum, comparison, file_info):
        copied_value = copy_value(original_value)
        assert type(copied_value) is type(original_value)
        assert repr(copied_value) == repr(original_value)
        assert str(copied_value) == str(original_value)
    result_copy = copy_value(result)
    assert result_copy.data == result.data
    assert result_copy.psnr == result.psnr
    assert np.array_equal(result_copy.pixels, result.pixels)
    assert np.array_equal(result_copy.factors[0].reconstruct(), result.factors[0].reconstruct())
    assert copy_value(spectrum).page() == spectrum.page()
    assert copy_value(comparison)["jpeg"].result.psnr == comparison["jpeg"].result.psnr
    assert copy_value(file_info).origin == file_info.origin


@pytest.mark.usefixtures("working_directory")
def test_file_name_is_escaped_in_html():
    file_name = "<script>$a_$.png"
    Path("small.png").rename(file_name)
    assert "<script>" not in ic.approximate(file_name, rank=1)._repr_html_()


def test_plot_basis_recomputes_discarded_factors(small_photo):
    expected_figure = ic.approximate(small_photo, "nmf", rank=[2, 4], factors=True)[1].plot_basis()
    figure = ic.approximate(small_photo, "nmf", rank=[2, 4], factors=False)[1].plot_basis()
    assert np.array_equal(get_plotted_array(figure.axes[0]), get_plotted_array(expected_figure.axes[0]))


@pytest.fixture
def partly_transparent_photo(photo):
    alpha = np.full(photo.shape[:2], 255, np.uint8)
    alpha[:99] = 0
    return Image.fromarray(np.dstack([photo, alpha]))


def test_compress_warns_of_discarded_transparent_color(partly_transparent_photo):
    with pytest.warns(ic.NotKeptWarning, match="color of transparent pixels") as recorded_warnings:
        ic.compress(partly_transparent_photo, psnr=30)
    assert recorded_warnings[0].filename == __file__


def test_compress_warns_of_cmyk_conversion(photo):
    with pytest.warns(ic.NotKeptWarning, match="CMYK"):
        ic.compress(Image.fromarray(photo[:64]).convert("CMYK"))


def test_compress_does_not_warn_if_nothing_is_discarded(photo, partly_transparent_photo):
    with warnings.catch_warnings(action="error"):
        ic.compress(partly_transparent_photo.crop((0, 70, 64, 130)), lossless=True)
        ic.compress(photo[:64])
