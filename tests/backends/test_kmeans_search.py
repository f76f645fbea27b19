"""The pruned nearest-center search, compared with all distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from imgcompress.backends.kmeans_search import NearestCenterSearch


@pytest.mark.parametrize("dimension", [1, 3, 48])
@pytest.mark.parametrize("content", ["photo", "noise", "constant"])
def test_search_finds_nearest_center(photo, dimension, content):
    rng = np.random.default_rng(0)
    rows = photo.reshape(-1, dimension)[:6000]
    if content != "photo":
        rows = rng.integers(0, 256 if content == "noise" else 1, rows.shape, np.uint8)
    origin = rows.mean(axis=0).astype(np.float32)
    centers = rng.choice(rows, 600) + rng.normal(size=(600, dimension)) - origin

    labels = NearestCenterSearch(rows, origin).find_labels(centers)

    squared_distances = cdist(rows - origin, centers, "sqeuclidean")
    selected_distances = squared_distances[np.arange(len(rows)), labels]
    np.testing.assert_allclose(selected_distances, squared_distances.min(axis=1), rtol=1e-4, atol=0.05)
