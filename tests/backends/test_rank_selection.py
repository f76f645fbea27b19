"""Rank selection by explained variance, by the Gavish–Donoho threshold and by Minka's estimate."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

import imgcompress as ic
from imgcompress.backends.products import TallMatrix

parametrize_rules = pytest.mark.parametrize("rule", ["auto", "mle"])


@pytest.mark.parametrize("variance", [0.5, 0.8, 0.9, 0.95, 0.99, 0.999])
def test_variance_rank_matches_scikit_learn(photo, camera, variance):
    for plane in (*photo.transpose(2, 0, 1), camera):
        factors = ic.pca(plane.astype(np.float32), variance=variance)

        reference_pca = PCA(variance).fit(plane.astype(float))
        assert factors.rank == reference_pca.n_components_
        assert factors.explained >= variance


@pytest.mark.parametrize(("variance_offset", "expected_rank"), [(-3e-7, 10), (3e-7, 11)])
def test_variance_near_rank_boundary_is_resolved_without_gram_matrix(
    camera, monkeypatch, variance_offset, expected_rank
):
    centered_matrix = camera - camera.mean(axis=0)
    energies = np.linalg.svd(centered_matrix, compute_uv=False) ** 2
    variance_at_rank_10 = energies[:10].sum() / energies.sum()
    monkeypatch.delattr(TallMatrix, "compute_gram_matrix")

    assert ic.pca(camera, variance=variance_at_rank_10 + variance_offset).rank == expected_rank


@parametrize_rules
@pytest.mark.parametrize("shape", [(400, 60), (60, 400), (150, 120)])
@pytest.mark.parametrize("true_rank", [1, 7])
def test_rule_recovers_true_rank(rule, shape, true_rank):
    row_count, column_count = shape
    rng = np.random.default_rng(true_rank)
    matrix = rng.normal(size=(row_count, true_rank)) @ rng.normal(size=(true_rank, column_count))
    noisy_matrix = matrix + 0.3 * rng.normal(size=shape)

    assert ic.pca(matrix, rank=rule).rank == true_rank
    assert ic.pca(noisy_matrix, rank=rule).rank == true_rank


@pytest.mark.parametrize("seed", range(15))
def test_mle_rank_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    column_count = int(rng.integers(3, 30))
    extra_row_count = int(rng.integers(0, 100))
    is_square = seed % 5 == 0
    row_count = column_count if is_square else column_count + extra_row_count
    noise = rng.normal(size=(row_count, column_count))
    column_scales = 1 + 6 * rng.random(column_count) ** 4
    matrix = noise * column_scales

    assert ic.pca(matrix, rank="mle").rank == PCA("mle").fit(matrix).n_components_


@parametrize_rules
def test_rule_handles_equal_and_zero_singular_values(rule):
    isotropic_matrix = np.vstack([np.eye(6), -np.eye(6)])

    assert ic.pca(isotropic_matrix, rank=rule).rank == 1
    assert ic.pca(isotropic_matrix * [9, 9, 1, 1, 1, 1], rank=rule).rank == 2
    assert ic.pca(np.zeros((9, 5)), rank=rule).rank == 1


def test_auto_rank_reduces_white_noise(camera):
    original_pixels = camera.astype(float)
    noise = np.random.default_rng(0).normal(0, 25, camera.shape)
    noisy_image = np.clip(original_pixels + noise, 0, 255).round().astype(np.uint8)

    denoised_image = ic.approximate(noisy_image, "svd", rank="auto").pixels

    denoised_mse = np.mean((denoised_image - original_pixels) ** 2)
    noisy_mse = np.mean((noisy_image - original_pixels) ** 2)
    assert denoised_mse < 0.6 * noisy_mse
