"""Accuracy and memory use of vector quantization."""

import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import KMeans

import imgcompress as ic


@pytest.mark.parametrize(("column_count", "rank"), [(3, 16), (48, 32), (300, 10)])
def test_inertia_is_within_2_percent_of_scikit_learn(photo, column_count, rank):
    points = photo[::2].reshape(-1, column_count).astype(np.float32)
    reference_models = [KMeans(rank, n_init=1, random_state=seed).fit(points) for seed in range(3)]
    reference_inertia = np.mean([model.inertia_ for model in reference_models])

    factors = ic.vq(points, rank=rank)

    np.testing.assert_array_equal(factors.left.sum(axis=1), np.ones(len(points)))
    inertia = np.sum((points - factors.reconstruct()) ** 2, dtype=float)
    assert inertia < 1.02 * reference_inertia


def test_rare_rows_outside_training_sample_become_prototypes():
    points = np.zeros((200_000, 3), np.uint8)
    points[::2] = 200
    points[[5, 77_777, 150_001]] = [[255, 0, 0], [0, 9, 0], [0, 0, 90]]

    np.testing.assert_allclose(ic.vq(points, rank=6).reconstruct(), points, atol=0.01)


def test_peak_memory_is_below_size_of_distance_matrix():
    # The complete float32 distance matrix of 30,000 × 1,500 entries would require 180 MB.
    points = np.random.default_rng(0).random((30_000, 16), np.float32)

    tracemalloc.start()
    ic.vq(points, rank=1500)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 60e6
