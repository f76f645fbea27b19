"""Fixtures of the patch codec tests."""

import pytest


@pytest.fixture(scope="session")
def cropped_photo(photo):
    """An array of shape (256, 320, 3)."""
    return photo[100:356, 120:440]


@pytest.fixture(params=[False, True], ids=["mse", "perceptual"])
def is_perceptual(request):
    """Whether the test uses the perceptual model or the MSE model."""
    return request.param
