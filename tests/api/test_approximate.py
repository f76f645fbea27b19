"""End-to-end tests of `approximate`, `compress` and `decompress`."""

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.decomposition import PCA

import imgcompress as ic
from imgcompress.options.methods import LAYOUTS, METHODS
from imgcompress.utils.parallel import limit_threads
from tests.helpers.lrk import parse_file_chunks

DEGENERATE_IMAGES = {
    "constant": np.full((40, 30, 3), 77, np.uint8),
    "constant zero": np.zeros((40, 30), np.uint8),
    "constant large": np.full((600, 700), 200, np.uint8),
    "constant float": np.full((20, 20), -0.1),
    "one pixel": np.array([[[1, 2, 3]]], np.uint8),
    "one row": np.arange(50, dtype=np.uint8)[None] * 5,
    "one column": np.arange(50, dtype=np.uint16)[:, None] * 500,
    "rank 2": np.outer(np.arange(300) % 7, np.arange(400) % 11).astype(np.uint8) + 9,
}


def round_to_uint8(values):
    return values.round().clip(0, 255).astype(np.uint8)


def make_image_variants(rgb_pixels):
    """Return versions of an 8-bit RGB array with other dtypes, channel counts and frame counts, by name."""
    height, width, _ = rgb_pixels.shape
    uint16_pixels = rgb_pixels.astype(np.uint16) * 16 + 100
    alpha_row = np.linspace(0, 255, width).astype(np.uint8)
    alpha = np.tile(alpha_row, (height, 1))
    return {
        "color": rgb_pixels,
        "gray": rgb_pixels[..., 1],
        "alpha": Image.fromarray(np.dstack([rgb_pixels, alpha])),
        "16-bit": uint16_pixels,
        "signed": uint16_pixels.astype(np.int16) - 2000,
        "float": (uint16_pixels[..., :1] / 7 - 50).astype(np.float32),
        "frames": np.stack([rgb_pixels, rgb_pixels[::-1], rgb_pixels[:, ::-1], 255 - rgb_pixels]),
    }


def test_svd_matches_numpy(photo):
    height, width, channel_count = photo.shape
    decompositions = [np.linalg.svd(plane, full_matrices=False) for plane in photo.transpose(2, 0, 1)]
    for rank in (1, 5, 20, 50, 200):
        expected_planes = [
            left[:, :rank] * singular_values[:rank] @ right[:rank] for left, singular_values, right in decompositions
        ]
        expected_pixels = round_to_uint8(np.dstack(expected_planes))
        expected_psnr = peak_signal_noise_ratio(photo, expected_pixels)

        result = ic.approximate(photo, "svd", rank=rank, factors=True)

        assert result.psnr == pytest.approx(expected_psnr, abs=0.05)
        unquantized_pixels = np.dstack([factors.reconstruct() for factors in result.factors])
        assert np.abs(result.pixels - unquantized_pixels.clip(0, 255)).max() < 2.5
        assert result.values_stored == channel_count * rank * (height + width + 1)
        if rank < 200:
            assert result.lrk_bytes < result.values_stored


@pytest.mark.parametrize(("option_name", "value"), [("rank", 1), ("rank", 20), ("rank", 200), ("variance", 0.95)])
def test_pca_matches_scikit_learn(camera, option_name, value):
    height, width = camera.shape
    reference_pca = PCA(value, svd_solver="full").fit(camera)
    reference_scores = reference_pca.transform(camera)
    expected_pixels = round_to_uint8(reference_pca.inverse_transform(reference_scores))

    result = ic.approximate(camera, "pca", **{option_name: value})

    assert result.ranks == [reference_pca.n_components_]
    assert result.explained == pytest.approx(reference_pca.explained_variance_ratio_.sum(), abs=1e-4)
    assert result.psnr == pytest.approx(peak_signal_noise_ratio(camera, expected_pixels), abs=0.05)
    assert result.values_stored == reference_pca.n_components_ * (height + width) + width


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("variant", ["color", "gray", "alpha", "16-bit", "signed", "float", "frames"])
def test_round_trip_preserves_shape_and_dtype(small_photo, method, layout, variant):
    image = make_image_variants(small_photo)[variant]
    if layout == "images" and variant != "alpha" and image.ndim == 3:
        image = image[None]  # Without a frame axis, this layout would treat the rows as images.
    original_pixels = np.asarray(image)

    low_rank_result = ic.approximate(image, method, rank=2, layout=layout)
    full_rank_result = ic.approximate(image, method, rank=10**6, layout=layout)

    for result in (low_rank_result, full_rank_result):
        assert result.pixels.shape == original_pixels.shape
        assert result.pixels.dtype == original_pixels.dtype
        assert np.array_equal(ic.decompress(result.data), result.pixels)
    assert low_rank_result.psnr > 10
    is_visible = np.ones(original_pixels.shape, bool)
    if variant == "alpha":
        is_visible = original_pixels[..., 3] > 0
        assert np.array_equal(low_rank_result.pixels[..., 3], original_pixels[..., 3])
    tolerance = 1e-6 * full_rank_result.peak
    np.testing.assert_allclose(full_rank_result.pixels[is_visible], original_pixels[is_visible], rtol=0, atol=tolerance)
    assert "above the largest possible" in full_rank_result.notes[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("image_name", DEGENERATE_IMAGES)
def test_degenerate_image_has_finite_metrics(method, image_name):
    image = DEGENERATE_IMAGES[image_name]

    results = [ic.approximate(image, method, **options) for options in ({"rank": 1}, {}, {"size": 3000})]
    rank_3_result = ic.approximate(image, method, rank=3)

    for result in (*results, rank_3_result):
        assert np.isfinite([result.explained, result.rmse, result.max_error, result.ssim or 0]).all()
        assert result.pixels.shape == image.shape
    if METHODS[method].is_truncatable or image_name.startswith("constant"):
        assert np.array_equal(rank_3_result.pixels, image)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("method", ["svd", "pca", "nmf"])
def test_noise_round_trips_at_full_rank(dtype, method):
    rng = np.random.default_rng(0)
    is_float = np.dtype(dtype).kind == "f"
    if is_float:
        image = rng.normal(size=(30, 40)).astype(dtype)
    else:
        dtype_info = np.iinfo(dtype)
        lower_bound = max(dtype_info.min, -(2**36))
        upper_bound = min(dtype_info.max, 2**36)
        image = rng.integers(lower_bound, upper_bound, (30, 40), dtype)

    result = ic.approximate(image, method, rank=30)

    assert result.pixels.dtype == image.dtype
    tolerance = 1e-6 * result.peak if is_float else 0
    assert result.max_error <= tolerance
    np.testing.assert_allclose(result.pixels, image, rtol=0, atol=result.max_error)


@pytest.mark.parametrize("variant", ["color", "gray", "16-bit", "signed", "float"])
def test_metrics_match_scikit_image(photo, variant):
    image = photo if variant == "color" else make_image_variants(photo[:61, :83])[variant]

    result = ic.approximate(image, "svd", rank=7)

    original_pixels = image.astype(float)
    decoded_pixels = result.pixels.astype(float)
    channel_axis = 2 if image.ndim == 3 else None
    expected_ssim = structural_similarity(
        original_pixels, decoded_pixels, data_range=result.peak, channel_axis=channel_axis
    )
    expected_peak = 255 if image.dtype == np.uint8 else np.ptp(original_pixels)
    expected_psnr = peak_signal_noise_ratio(original_pixels, decoded_pixels, data_range=result.peak)
    errors = original_pixels - decoded_pixels
    expected_rmse = np.sqrt(np.mean(errors**2))
    assert result.peak == expected_peak
    assert result.psnr == pytest.approx(expected_psnr, abs=1e-9)
    assert result.ssim == pytest.approx(expected_ssim, abs=1e-5)
    assert result.rmse == pytest.approx(expected_rmse)
    assert result.max_error == np.abs(errors).max()
    assert result.raw_bytes == image.nbytes
    assert result.lrk_bytes == len(result.data)


def test_ssim_is_averaged_over_frames(small_photo):
    frames = np.stack([small_photo[..., :1], small_photo[..., 1:2] // 2])

    result = ic.approximate(frames, "svd", rank=3)

    frame_ssims = [
        structural_similarity(original_pixels, decoded_pixels, channel_axis=2)
        for original_pixels, decoded_pixels in zip(frames, result.pixels, strict=True)
    ]
    assert result.ssim == pytest.approx(np.mean(frame_ssims), abs=1e-5)


def test_ssim_is_none_for_image_smaller_than_window(small_photo):
    assert ic.approximate(small_photo[:6], "svd", rank=1).ssim is None


@pytest.mark.parametrize("method", ["svd", "pca"])
@pytest.mark.parametrize("layout", ["planes", "patches", "pixels"])
@pytest.mark.parametrize("target_psnr", [20, 30, 45])
def test_psnr_target_is_met_within_tolerance(photo, method, layout, target_psnr):
    result = ic.approximate(photo[::2, ::2], method, psnr=target_psnr, layout=layout)
    assert 0 <= result.psnr - target_psnr <= 0.1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_bytes", [3000, 12_000])
def test_size_target_is_met_within_tolerance(photo, method, max_bytes):
    result = ic.approximate(photo[::2, ::2], method, size=max_bytes)
    assert 0.9 * max_bytes <= result.lrk_bytes <= max_bytes


def test_size_target_has_higher_psnr_than_fixed_rank_of_equal_size(photo):
    fixed_rank_result = ic.approximate(photo, "svd", rank=10)
    size_target_result = ic.approximate(photo, "svd", size=fixed_rank_result.lrk_bytes)
    assert size_target_result.psnr > fixed_rank_result.psnr + 2


def test_ratio_target_is_met_within_tolerance(photo):
    assert 20 <= ic.approximate(photo, "svd", ratio=20).ratio < 20.5


@pytest.mark.parametrize("method", [*METHODS, "compress"])
def test_unreachable_size_error_reports_reachable_size(small_photo, method):
    with pytest.raises(ic.TargetError, match="smallest file") as error_info:
        ic.approximate(small_photo, method, size=20)

    message_words = str(error_info.value).split()
    min_bytes = int(message_words[-2])
    assert ic.approximate(small_photo, method, size=min_bytes).lrk_bytes <= min_bytes


def test_decoding_at_lower_rank_matches_encoding_at_that_rank(photo):
    rank_30_data = ic.approximate(photo, "pca", rank=30).data
    expected_pixels = ic.approximate(photo, "pca", rank=4).pixels
    truncated_pixels = ic.decompress(rank_30_data, rank=4)
    errors = truncated_pixels.astype(int) - expected_pixels
    assert np.abs(errors).max() <= 2


def test_decoding_at_lower_rank_requires_ordered_components(photo):
    nmf_data = ic.approximate(photo, "nmf", rank=3).data
    with pytest.raises(ic.InputError, match="ordered components"):
        ic.decompress(nmf_data, rank=2)


def test_grayscale_conversion_matches_pillow(photo):
    result = ic.approximate(photo, "svd", rank=400, gray=True)
    assert np.array_equal(result.pixels, Image.fromarray(photo).convert("L"))


@pytest.mark.parametrize("method", [*METHODS, "compress"])
def test_output_is_independent_of_thread_count(photo, method):
    large_photo = np.tile(photo, (3, 2, 1))
    options = {"rank": 12} if method in METHODS else {}

    with limit_threads(1):
        single_thread_data = ic.approximate(large_photo, method, **options).data
    with limit_threads(3):
        multi_thread_data = ic.approximate(large_photo, method, **options).data

    assert multi_thread_data == single_thread_data


@pytest.mark.parametrize("color_count", [16, 256])
def test_vq_palette_has_higher_psnr_than_pillow(photo, color_count):
    pillow_image = Image.fromarray(photo).quantize(color_count, dither=Image.Dither.NONE).convert("RGB")

    result = ic.approximate(photo, "vq", layout="pixels", rank=color_count)

    distinct_colors = np.unique(result.pixels.reshape(-1, 3), axis=0)
    assert len(distinct_colors) <= color_count
    assert result.psnr > peak_signal_noise_ratio(photo, np.asarray(pillow_image))


def test_output_is_independent_of_argument_type(working_directory, small_photo):
    path = working_directory / "small.png"
    file_arguments = (path, "small.png", path.read_bytes())
    pixel_arguments = (Image.open(path), small_photo, np.asfortranarray(small_photo))

    file_outputs = {ic.compress(argument, psnr=33) for argument in file_arguments}
    pixel_outputs = {ic.compress(argument, psnr=33) for argument in pixel_arguments}

    assert len(file_outputs) == 1
    assert len(pixel_outputs) == 1
    # The provenance and the template describe the input file, so they are expected to differ.
    empty_source_chunks = {b"made": b"", b"tmpl": b""}
    (file_output,) = file_outputs
    (pixel_output,) = pixel_outputs
    file_chunks = parse_file_chunks(file_output) | empty_source_chunks
    pixel_chunks = parse_file_chunks(pixel_output) | empty_source_chunks
    assert file_chunks == pixel_chunks


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"method": "jpeg"}, "method must be one of"),
        ({"rank": 0}, "at least 1"),
        ({"rank": 2.5}, "must be an integer"),
        ({"rank": []}, "needs a number"),
        ({"rank": 2, "psnr": 30}, "one target"),
        ({"rnk": 2}, "no option 'rnk'"),
        ({"method": "nmf", "variance": 0.9}, "no option 'variance'"),
        ({"rank": "mle"}, "is for pca"),
        ({"patch": 4}, "requires the layout patches"),
        ({"psnr": float("nan")}, "needs a number"),
    ],
)
def test_invalid_option_raises_usage_error(small_photo, options, expected_message):
    with pytest.raises(ic.UsageError, match=expected_message):
        ic.approximate(small_photo, **options)


@pytest.mark.usefixtures("working_directory")
def test_input_error_starts_with_path():
    with pytest.raises(ic.InputError, match=r"^missing\.png: .*[Nn]o such file"):
        ic.approximate("missing.png")
    with pytest.raises(ic.InputError, match=r"^small\.png: not a \.lrk file"):
        ic.decompress("small.png")


@pytest.mark.parametrize(("rank", "layout"), [(3, "pixels"), (12, "pixels"), (3, "patches")])
def test_vq_size_target_matches_psnr_of_fixed_rank(photo, rank, layout):
    fixed_rank_result = ic.approximate(photo, "vq", rank=rank, layout=layout)
    size_target_result = ic.approximate(photo, "vq", size=fixed_rank_result.lrk_bytes + 200, layout=layout)
    assert size_target_result.psnr > fixed_rank_result.psnr - 0.6


def test_psnr_target_on_low_contrast_image_adds_note(camera):
    binary_mask = (camera > 128).astype(np.uint8)
    assert "low contrast" in ic.approximate(binary_mask, psnr=30).notes[0]


@pytest.mark.parametrize("max_bytes", range(1500, 9000, 1100))
def test_vq_meets_size_target_on_bilevel_image(camera, max_bytes):
    # The size of a bilevel codebook is nearly independent of the quantization step.
    bilevel_image = np.where(camera[::2, ::2] > 100, 255, 0).astype(np.uint8)
    assert ic.approximate(bilevel_image, "vq", size=max_bytes).lrk_bytes <= max_bytes
