"""Test the conversion of RGB samples from their ICC profile to sRGB, which plots use."""

import numpy as np
import pytest

from imgcompress.image.metadata import Metadata
from imgcompress.io.color import convert_rgb_to_srgb
from tests.helpers.image_files import (
    ADOBE_RGB_GAMMA,
    ADOBE_RGB_TO_XYZ,
    SRGB_PROFILE,
    make_adobe_rgb_profile,
    make_cmyk_profile,
    make_noise,
)

# This matrix converts linear sRGB to XYZ under D50, the white point of ICC profiles.
SRGB_TO_XYZ = np.array([[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]])


def apply_srgb_transfer_function(linear_rgb):
    power_segment = 1.055 * linear_rgb ** (1 / 2.4) - 0.055
    linear_segment = 12.92 * linear_rgb
    return np.where(linear_rgb > 0.0031308, power_segment, linear_segment)


def test_adobe_rgb_conversion_matches_matrix_formula():
    noncontiguous_rgb = make_noise(20, 30, 3)[:, ::2]
    conversion_matrix = np.linalg.solve(SRGB_TO_XYZ, ADOBE_RGB_TO_XYZ)
    linear_adobe_rgb = (noncontiguous_rgb / 255) ** ADOBE_RGB_GAMMA
    linear_srgb = (linear_adobe_rgb @ conversion_matrix.T).clip(0, 1)
    expected_srgb = 255 * apply_srgb_transfer_function(linear_srgb)

    srgb = convert_rgb_to_srgb(noncontiguous_rgb, Metadata(icc=make_adobe_rgb_profile()))

    assert np.abs(noncontiguous_rgb - expected_srgb).max() > 50
    np.testing.assert_allclose(srgb, expected_srgb, atol=1.5)


@pytest.mark.parametrize(
    "icc_profile", [None, SRGB_PROFILE[:100], make_cmyk_profile()], ids=["missing", "truncated", "cmyk"]
)
def test_samples_are_unchanged_without_valid_rgb_profile(icc_profile):
    srgb = convert_rgb_to_srgb(make_noise(4, 5, 3), Metadata(icc=icc_profile))

    np.testing.assert_array_equal(srgb, make_noise(4, 5, 3))
