"""Tests of the values that the variance command reports."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.decomposition import PCA

import imgcompress as ic


def test_spectrum_matches_scikit_learn(run_cli, photo):
    (row,) = run_cli("variance photo.png --json").json_rows

    for channel_index, (cumulative_ratios, singular_values) in enumerate(
        zip(row["cumulative"], row["singular_values"], strict=True)
    ):
        reference_pca = PCA().fit(photo[..., channel_index].astype(float))
        np.testing.assert_allclose(
            np.diff(cumulative_ratios, prepend=0), reference_pca.explained_variance_ratio_, atol=1e-9
        )
        np.testing.assert_allclose(singular_values, reference_pca.singular_values_, atol=1e-2)


@pytest.mark.parametrize("method", ["svd", "pca"])
@pytest.mark.parametrize("layout", ["planes", "patches"])
def test_reported_ranks_match_encoder_ranks(run_cli, method, layout):
    (report,) = run_cli(f"variance photo.png --method {method} --layout {layout} --json").json_rows
    assert list(report["ranks_for"]) == ["0.8", "0.9", "0.95", "0.99", "0.999"]

    ranks_by_target = {f"--variance {threshold}": ranks for threshold, ranks in report["ranks_for"].items()}
    ranks_by_target["-r auto"] = report["auto_ranks"]
    for target, expected_ranks in ranks_by_target.items():
        (row,) = run_cli(f"{method} photo.png {target} --layout {layout} --no-image --json").json_rows
        assert row["ranks"] == expected_ranks


def test_csv_has_one_row_per_component(run_cli, small_photo):
    height, width, _ = small_photo.shape
    singular_values = np.linalg.svd(Image.fromarray(small_photo).convert("L"), compute_uv=False)
    energies = singular_values**2
    rank = 5

    run_cli("variance small.png --gray --method svd --csv components.csv")

    lines = Path("components.csv").read_text().splitlines()
    rows = list(csv.DictReader(lines))
    assert [int(row["component"]) for row in rows] == list(range(1, height + 1))
    row = rows[rank - 1]
    expected_mse = energies[rank:].sum() / (height * width)
    expected_energy_fraction = energies[:rank].sum() / energies.sum()
    assert float(row["spectral_norm"]) == pytest.approx(singular_values[rank])
    assert float(row["rmse"]) == pytest.approx(np.sqrt(expected_mse))
    assert float(row["energy"]) == pytest.approx(expected_energy_fraction)
    assert int(row["values_stored"]) == rank * (height + width + 1)


@pytest.mark.parametrize("method", ["svd", "pca"])
def test_constant_image_is_exact_at_rank_one(run_cli, method):
    Image.new("RGB", (30, 20), (0, 9, 99)).save("constant.png")

    result = run_cli(f"variance constant.png --method {method} --plot constant.svg --html constant.html")
    (row,) = run_cli("variance constant.png --json --variance 50%").json_rows

    assert result.exit_code == 0
    assert result.stderr == ""
    assert "rank 1 is exact" in result.stdout
    assert "nan" not in result.stdout
    assert row["ranks_for"] == {"0.5": [1, 1, 1]}


@pytest.mark.parametrize("layout", ["planes", "pixels"])
@pytest.mark.parametrize("masked_fraction", [0.2, 0.9])
def test_rmse_excludes_masked_samples(small_photo, layout, masked_fraction):
    image = small_photo.astype(float)
    mask = np.random.default_rng(0).random(image.shape) < masked_fraction
    image[mask] = np.nan

    curve = ic.variance(image, layout=layout).pooled

    for result in ic.approximate(image, "pca", rank=[1, 2], layout=layout, factors=True):
        reconstruction = np.dstack([factors.reconstruct() for factors in result.factors]).reshape(image.shape)
        expected_rmse = np.sqrt(np.nanmean((reconstruction - image) ** 2))
        assert curve.rmse[result.ranks[0] - 1] == pytest.approx(expected_rmse, rel=1e-3)
