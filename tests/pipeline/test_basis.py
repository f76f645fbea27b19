"""Projection of new images on the basis of an existing .lrk file, with `--using` or `using=`."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import lfw_subset
from sklearn.decomposition import PCA

import imgcompress as ic
from imgcompress.options.methods import LAYOUTS, METHODS
from imgcompress.pipeline import payloads

FACES = np.rint(lfw_subset()[:100] * 255).astype(np.uint8)
TRAINING_FACE_COUNT = 70
TRAINING_FACES = FACES[:TRAINING_FACE_COUNT]
TEST_FACES = FACES[TRAINING_FACE_COUNT:]


def flatten_images(images):
    """Return a matrix with one row per image."""
    return images.reshape(len(images), -1)


@pytest.mark.parametrize("face_count", [1, 30])
def test_pca_projection_matches_scikit_learn(run_cli, face_count):
    np.save("training.npy", TRAINING_FACES)
    np.save("test.npy", TEST_FACES[:face_count])
    test_matrix = flatten_images(TEST_FACES[:face_count])
    run_cli("pca training.npy --layout images -r 20 -o basis.lrk")

    rows = run_cli("pca test.npy --using basis.lrk -r 5,20 --json --factors --plot a.png --basis b.png").json_rows

    os.remove("basis.lrk")  # The outputs must decode without basis.lrk.
    for rank, row in zip((5, 20), rows, strict=True):
        reference_pca = PCA(rank, svd_solver="full").fit(flatten_images(TRAINING_FACES))
        expected_matrix = reference_pca.inverse_transform(reference_pca.transform(test_matrix))
        residual_energy = np.sum((test_matrix - expected_matrix) ** 2)
        centered_energy = np.sum((test_matrix - reference_pca.mean_) ** 2)
        decoded_matrix = ic.decompress(row["lrk"]).reshape(face_count, -1)
        factors = np.load(Path(row["lrk"]).with_suffix(".npz"))
        reconstructed_matrix = factors["scores"] @ factors["Vt"] + factors["mean"]

        assert row["lrk"].endswith(f"test.npy.pca-r{rank}-images-using.lrk")
        assert np.abs(decoded_matrix - expected_matrix.clip(0, 255)).max() < 3
        assert row["explained"] == pytest.approx(1 - residual_energy / centered_energy, abs=2e-3)
        assert np.abs(reconstructed_matrix - expected_matrix).max() < 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("variant", ["8-bit", "signed", "constant offset", "low-range band"])
def test_projecting_training_image_matches_fit_quality(small_photo, method, layout, variant):
    frames = np.stack([small_photo, small_photo[::-1], 255 - small_photo, small_photo // 2])
    images_by_variant = {
        "8-bit": frames,
        "signed": frames * -7.5,
        "constant offset": frames + 1e9,
        "low-range band": frames // np.uint8([1, 1, 20]),
    }
    image = images_by_variant[variant]
    fitted_result = ic.approximate(image, method, rank=2, layout=layout)

    projected_result = ic.approximate(image, method, using=fitted_result)

    assert projected_result.layout == layout
    assert projected_result.ranks == fitted_result.ranks
    assert projected_result.psnr > min(fitted_result.psnr, 45) - 0.1
    assert projected_result.explained > fitted_result.explained - 0.01
    assert np.array_equal(ic.decompress(projected_result.data), projected_result.pixels)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "relative_tolerance"), [(np.uint8(1), 0), (0.37, 0.01)], ids=["uint8", "float64"])
def test_projected_file_provides_equivalent_basis(method, scale, relative_tolerance):
    fitted_result = ic.approximate(TRAINING_FACES * scale, method, rank=12, layout="images")
    intermediate_result = ic.approximate(TEST_FACES[:1] // 2 * scale, method, using=fitted_result.data)
    new_faces = TEST_FACES[1:] * scale

    direct_result = ic.approximate(new_faces, method, using=fitted_result)
    indirect_result = ic.approximate(new_faces, method, using=intermediate_result)

    assert intermediate_result.ranks == [12]
    max_difference = np.abs(direct_result.pixels.astype(float) - indirect_result.pixels).max()
    assert max_difference <= relative_tolerance * direct_result.peak


def test_nmf_projection_uses_loss_of_basis():
    fitted_result = ic.approximate(FACES[:50], "nmf", rank=5, layout="images", loss="kl")
    projected_result = ic.approximate(FACES[50:], "nmf", using=fitted_result, factors=True)
    assert projected_result.factors[0].loss == "kl"


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code", "expected_message"),
    [
        ("svd small.png --using basis.lrk", 2, "is from pca"),
        ("pca small.png --using basis.lrk --psnr 30", 2, "determines psnr"),
        ("pca small.png --using basis.lrk --layout pixels", 2, "determines layout"),
        ("pca small.png --using basis.lrk -r auto", 2, "must be a component count"),
        ("pca photo.png --using basis.lrk", 1, "rows of 83×1×1 samples"),
        ("pca small.png --using basis.lrk --gray", 1, "3 planes"),
        ("pca small.png --using missing.lrk", 1, "the basis missing.lrk: cannot be read"),
        ("pca small.png --using photo.png", 1, "not a .lrk"),
        ("pca small.png --using basis.lrk -o basis.lrk --force", 1, "never overwritten"),
    ],
)
def test_invalid_use_of_basis_fails_without_writing(
    run_cli, read_directory_tree, arguments, expected_exit_code, expected_message
):
    run_cli("pca small.png -r 3 -o basis.lrk")
    expected_files = read_directory_tree(".")

    result = run_cli(arguments)

    assert result.exit_code == expected_exit_code
    assert expected_message in result.stderr
    assert read_directory_tree(".") == expected_files


def test_outputs_inherit_restrictive_permissions_of_basis(run_cli):
    run_cli("vq small.png -r 3 -o basis.lrk")
    os.chmod("basis.lrk", 0o600)

    (row,) = run_cli("vq photo.png --using basis.lrk --basis contact_sheet.png --json").json_rows

    for path in (row["lrk"], row["image"], "contact_sheet.png"):
        assert os.stat(path).st_mode & (stat.S_IRWXG | stat.S_IRWXO) == 0, path


def test_parallel_jobs_use_palette_of_basis(run_cli):
    run_cli("vq small.png --layout pixels -r 4 -o basis.lrk")
    basis_colors = ic.decompress("basis.lrk").reshape(-1, 3)
    expected_palette = set(map(tuple, basis_colors.tolist()))

    rows = run_cli("vq small.png photo.png --using basis.lrk -j 2 --json").json_rows

    assert len(rows) == 2
    for row in rows:
        assert {color for _, color in Image.open(row["image"]).getcolors()} == expected_palette


def test_decoder_limits_size_of_stored_basis(monkeypatch):
    fitted_result = ic.approximate(FACES, "pca", rank=9, layout="images")
    data = ic.approximate(FACES[:1], "pca", using=fitted_result).data
    monkeypatch.setattr(payloads, "MAX_PIXELS", 1000)

    with pytest.raises(ic.InputError, match="5,000 basis values"):
        ic.decompress(data)


def test_skip_existing_detects_changed_basis(run_cli):
    arguments = "vq small.png --using basis.lrk --skip-existing --force --json"
    run_cli("vq small.png --layout pixels -r 4 -o basis.lrk")
    initial_result = run_cli(arguments)
    assert initial_result.json_rows[0]["status"] == "ok"
    repeated_result = run_cli(arguments)
    assert repeated_result.json_rows[0]["status"] == "skipped"

    run_cli("vq photo.png --layout pixels -r 4 -o basis.lrk --force")

    changed_basis_result = run_cli(arguments)
    assert changed_basis_result.json_rows[0]["status"] == "ok"
