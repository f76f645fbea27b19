"""Outliers, no-data values, non-finite samples and transparent pixels do not degrade the other samples."""

import numpy as np
import pytest
from PIL import Image

import imgcompress as ic

METHODS_AND_OPTIONS = [("svd", {"rank": 10}), ("svd", {}), ("nmf", {"rank": 6}), ("compress", {"psnr": 36})]
MICROGRAPH_OFFSET = 300


@pytest.fixture(scope="module")
def micrograph(camera):
    """A uint16 array of shape (128, 128) that occupies a small fraction of the range of its dtype."""
    return camera[100:228, 150:278].astype(np.uint16) + MICROGRAPH_OFFSET


def compute_rmse(original_samples, decoded_samples):
    errors = decoded_samples.astype(float) - original_samples
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize(("method", "options"), METHODS_AND_OPTIONS)
@pytest.mark.parametrize(
    ("dtype", "outlier_value", "outlier_fraction"),
    [
        ("u2", 65535, 0),
        ("u2", 65535, 0.05),
        ("u2", 0, 0.05),
        ("i2", -9999, 0.05),
        ("f4", np.nan, 0.05),
        ("f4", -np.inf, 0.05),
        ("f4", np.finfo("f4").min, 0.05),
        ("f8", np.finfo("f8").min, 0.05),
    ],
)
def test_outliers_round_trip_without_reducing_psnr(micrograph, method, options, dtype, outlier_value, outlier_fraction):
    clean_image = micrograph.astype(dtype)
    outlier_mask = np.random.default_rng(0).random(clean_image.shape) < outlier_fraction
    outlier_mask[5, 5] = True
    image = np.where(outlier_mask, np.array(outlier_value, dtype), clean_image)
    clean_result = ic.approximate(clean_image, method, **options)

    result = ic.approximate(image, method, **options)

    for decoded_samples in (result.pixels, ic.decompress(result.data)):
        np.testing.assert_array_equal(decoded_samples[outlier_mask], image[outlier_mask])
        assert compute_rmse(clean_image[~outlier_mask], decoded_samples[~outlier_mask]) == pytest.approx(result.rmse)
    assert result.peak == pytest.approx(clean_result.peak, rel=0.02)
    assert result.psnr > clean_result.psnr - 0.3


def test_all_nan_image_round_trips():
    result = ic.approximate(np.full((9, 9), np.nan, np.float32), "pca")
    assert np.isnan(ic.decompress(result.data)).all()


@pytest.mark.parametrize(("method", "options"), METHODS_AND_OPTIONS)
def test_transparent_color_does_not_affect_output_or_metrics(small_photo, method, options):
    visible_region = np.s_[10:50, 20:70]
    alpha = np.zeros(small_photo.shape[:2], np.uint8)
    alpha[visible_region] = 200
    noise = np.random.default_rng(0).integers(0, 256, small_photo.shape, np.uint8)

    def approximate_image_with_background(background):
        rgb = np.where(alpha[..., None], small_photo, background)
        return ic.approximate(Image.fromarray(np.dstack([rgb, alpha])), method, **options)

    noise_result = approximate_image_with_background(noise)
    black_result = approximate_image_with_background(np.zeros_like(noise))

    assert noise_result.data == black_result.data
    visible_rgb = noise_result.pixels[visible_region][..., :3]
    assert noise_result.rmse == pytest.approx(compute_rmse(small_photo[visible_region], visible_rgb))


@pytest.mark.parametrize(
    "fractions_by_outlier_value",
    [
        {-9999: 0.05, -32768: 0.0002},
        {-999: 0.02, -9999: 0.02},
        {32000: 0.05, 32767: 0.0002},
        dict.fromkeys(range(3000, 32000, 700), 0.0001),
    ],
)
def test_multiple_distinct_outlier_values_are_masked(micrograph, fractions_by_outlier_value):
    rng = np.random.default_rng(0)
    image = micrograph.astype(np.int16)
    for outlier_value, fraction in fractions_by_outlier_value.items():
        outlier_indices = rng.integers(image.size, size=int(fraction * image.size))
        image.flat[outlier_indices] = outlier_value
    outlier_mask = image != micrograph

    result = ic.approximate(image)

    assert result.peak == pytest.approx(np.ptp(micrograph), rel=0.02)
    assert np.array_equal(result.pixels[outlier_mask], image[outlier_mask])
    assert f"{outlier_mask.sum():,} of 16,384 samples" in result.notes[0]


def test_sparse_poisson_counts_are_not_masked():
    counts = np.random.default_rng(0).poisson(0.05, (100, 100)).astype(np.uint16)
    result = ic.approximate(counts, "svd", rank=20)
    assert result.rmse == pytest.approx(compute_rmse(counts, result.pixels))


@pytest.mark.parametrize(("method", "offset"), [("nmf", 3000), ("nmf", -3000), ("svd", 1e9), ("pca", 1e12)])
def test_constant_offset_does_not_reduce_psnr(micrograph, method, offset):
    image = micrograph.astype(float) - MICROGRAPH_OFFSET
    baseline_result = ic.approximate(image, method, rank=15)

    offset_result = ic.approximate(image + offset, method, rank=15)

    assert offset_result.psnr > baseline_result.psnr - 0.5
    assert np.array_equal(ic.decompress(offset_result.data), offset_result.pixels)


@pytest.mark.filterwarnings("error")
def test_range_wider_than_float32_maximum_does_not_overflow(micrograph):
    signed_samples = micrograph / micrograph.max() - 0.75
    image = (signed_samples * 1.1e39).astype(np.float32)
    assert ic.approximate(image, "nmf", rank=10).psnr > 20


@pytest.mark.filterwarnings("error")
def test_values_near_float64_maximum_are_stored_exactly(micrograph):
    image = micrograph * 1e300  # Values of this magnitude are treated as no-data.
    assert np.array_equal(ic.approximate(image).pixels, image)


def create_noisy_movie(dtype):
    return np.random.default_rng(0).normal(100, 3, (200, 32, 32)).astype(dtype)


def get_outlier_count(result):
    notes = [note for note in result.notes if "outliers" in note]
    return int(notes[0].split()[0].replace(",", "")) if notes else 0


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize(
    "region", [np.s_[100, 15:18, 15:18], np.s_[100:104, 16, 16], np.s_[100:110, 14:19, 14:19]], ids=str
)
def test_transient_that_is_coherent_in_space_or_time_is_fitted(dtype, region):
    movie = create_noisy_movie(dtype)
    movie[region] += 1000
    movie[:, 3, 3] = 50_000
    movie[7, 20, 5] = 900

    result = ic.approximate(movie, "pca", layout="images", rank=1, factors=True)

    assert get_outlier_count(result) == len(movie) + 1
    fitted_movie = result.factors[0].reconstruct().reshape(movie.shape)
    assert fitted_movie[100, 16, 16] == pytest.approx(1100, abs=15)


@pytest.mark.parametrize("code", [-9999, -999.9, -1234, 0, 9999, 65535, 9.96921e36, -3.4e38])
def test_region_of_undeclared_nodata_code_is_masked(code):
    movie = create_noisy_movie("f4")
    movie[:, :8, :8] = code
    movie[100, 15:18, 15:18] += 1000

    result = ic.approximate(movie, "pca", layout="images", rank=1)

    assert get_outlier_count(result) == len(movie) * 64
    assert result.rmse < 3.1


def test_adjacent_hot_pixels_are_masked_if_chance_explains_them():
    rng = np.random.default_rng(0)
    image = rng.normal(1000, 20, (400, 400)).astype(np.uint16)
    is_hot = rng.random(image.shape) < 0.005
    image[is_hot] = rng.integers(30_000, 60_000, is_hot.sum())
    image[200:204, 200:204] = 5000
    is_hot[200:204, 200:204] = False

    result = ic.approximate(image, "svd", rank=5)

    assert get_outlier_count(result) == is_hot.sum()
