"""The energy of svd, and the agreement of the threshold ranks across the reports."""

import re
from pathlib import Path

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.backends.eigenvalues import compute_byte_gram_matrix, compute_eigenvalues

TEXTBOOK_MATRIX = [[3, 2, 2], [2, 3, -2]]


def compute_pooled_energy_fractions(pixels):
    singular_values = np.linalg.svd(np.atleast_3d(pixels).transpose(2, 0, 1).astype(float), compute_uv=False)
    energies = np.square(singular_values).sum(axis=0)
    return np.cumsum(energies) / energies.sum()


def test_textbook_matrix_has_textbook_names_and_energy():
    factors = ic.svd(TEXTBOOK_MATRIX)
    rank_one_factors = ic.svd(TEXTBOOK_MATRIX, rank=1)

    np.testing.assert_allclose(factors.U * factors.s @ factors.Vt, TEXTBOOK_MATRIX)
    np.testing.assert_allclose(factors.energy_ratio, [25 / 34, 9 / 34])
    assert rank_one_factors.energy == pytest.approx(25 / 34)
    assert "73.53% of the energy" in repr(rank_one_factors)
    assert "<td>2</td><td>3</td><td>26.47%</td><td>100.00%</td>" in factors._repr_html_()
    assert [ic.svd(TEXTBOOK_MATRIX, energy=energy).rank for energy in (25 / 34, "74%")] == [1, 2]


@pytest.mark.parametrize("method", [ic.nmf, ic.vq])
def test_factors_without_singular_values_have_w_and_h(method, small_photo):
    factors = method(small_photo[..., 0], rank=3)

    np.testing.assert_allclose(factors.W @ factors.H, factors.reconstruct(), rtol=1e-5)
    assert not hasattr(factors, "U")
    assert "<code>H</code> 3 × " in factors._repr_html_()


@pytest.mark.parametrize("seed", range(5))
def test_energy_matches_numpy_decreases_and_ignores_transposition(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(8, 60, 2), 3)
    pixels = rng.integers(0, 200, shape).astype([np.uint8, np.float64][seed % 2])
    expected_fractions = compute_pooled_energy_fractions(pixels)

    for image in (pixels, pixels.transpose(1, 0, 2)):
        spectrum = ic.variance(image, "svd")
        np.testing.assert_allclose(spectrum.pooled.energy, expected_fractions, atol=1e-12)
        assert (np.diff(spectrum.pooled.energy_share) <= 0).all()
        for key, rank in spectrum.pooled_energy_rank_for.items():
            assert rank == np.searchsorted(expected_fractions, float(key)) + 1
        assert ic.approximate(image, rank=3).energy == pytest.approx(expected_fractions[2], abs=1e-4)


def test_energy_target_selects_smallest_rank_of_each_channel(run_cli, small_photo):
    expected_ranks = [
        np.searchsorted(compute_pooled_energy_fractions(small_photo[..., index]), 0.99) + 1 for index in range(3)
    ]

    (row,) = run_cli("svd small.png --energy 99% --json").json_rows
    (report,) = run_cli("variance small.png --energy 99% --json").json_rows

    assert row["ranks"] == report["energy_ranks_for"]["0.99"] == expected_ranks
    assert row["energy"] >= 0.99
    assert row["lrk"].endswith("small.png.svd-e99.lrk")


@pytest.mark.parametrize(
    ("method", "expected_keys"), [("pca", ["pooled_rank_for"]), ("svd", ["pooled_energy_rank_for", "pooled_rank_for"])]
)
def test_terminal_json_page_and_plot_have_same_threshold_ranks(run_cli, method, expected_keys):
    table = run_cli(f"variance small.png --method {method} --html page.html --plot plot.svg").stdout
    (row,) = run_cli(f"variance small.png --method {method} --json").json_rows

    json_ranks = [str(rank) for key in expected_keys for rank in row[key].values()]
    table_ranks = [rank for line in re.findall("Rank needed(.*)", table) for rank in line.split()[:5]]
    assert table_ranks == json_ranks
    assert re.findall(r"% at rank (\d+)</button>", Path("page.html").read_text(encoding="utf-8")) == json_ranks
    assert re.findall(r"% at rank (\d+)", Path("plot.svg").read_text(encoding="utf-8")) == json_ranks[:5]
    assert re.search(rf"green alone +{row['ranks_for']['0.8'][1]} ", table)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("variance small.png --method pca --energy 0.9", "requires the method svd"),
        ("svd small.png --energy 0.9 --variance 0.9", "specify one target"),
        ("svd small.png -r 5-2", "expected 2-5"),
        ("svd small.png -r 1-99999999999", "at most 1,000 ranks"),
        ("variance . --html page.html", "--layout images"),
    ],
)
def test_invalid_arguments_have_one_line_error(run_cli, arguments, expected_message):
    result = run_cli(arguments)

    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_rank_range_is_inclusive(small_photo):
    results = ic.approximate(small_photo[..., 0], rank="2-4,9")

    assert [result.ranks for result in results] == [[2], [3], [4], [9]]


@pytest.mark.parametrize("is_centered", [False, True])
@pytest.mark.parametrize("shape", [(256, 900), (900, 450)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_byte_gram_matrix_has_float64_accuracy(is_centered, shape, dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).choice([limits.min, limits.max], shape, p=[0.02, 0.98]).astype(dtype)
    matrix = values - values.mean(axis=0) * is_centered
    expected_energies = np.square(np.linalg.svd(matrix, compute_uv=False))

    energies = compute_eigenvalues(compute_byte_gram_matrix(values, is_centered))[::-1]

    np.testing.assert_allclose(energies, expected_energies, rtol=0, atol=1e-13 * expected_energies[0])
