"""Default targets preserve every band, frame and mask, and the metrics report the band with the lowest PSNR."""

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import imgcompress as ic
from imgcompress.options.methods import METHODS


@pytest.fixture(scope="module")
def stacks_by_name(photo):
    """Arrays of shape (frame_count, height, width, channel_count) with small or unequal value ranges."""
    bands = np.stack([photo[100:196, 150:270, 0], photo[200:296, 300:420, 1], photo[:96, :120, 2]], axis=-1) / 255
    sparse_mask = np.zeros((1, 200, 200, 1), np.uint8)
    sparse_mask[0, [20, 90, 91, 150], [170, 30, 31, 99]] = 1
    frames = np.moveaxis(bands, -1, 0)[..., None]
    frame_gains = np.reshape([40000, 9000, 300], (3, 1, 1, 1))
    return {
        "mask": (bands[None, ..., :1] > 0.6).astype(np.uint8),
        "sparse mask": sparse_mask,
        "low-range band": (bands[None] * [40000, 300, 9000]).astype(np.uint16),
        "low-range frame": (frames * frame_gains).astype(np.uint16),
        "mixed units": (bands[None] * [3000, 40, 0.7] + [99000, 260, -0.2]).astype(np.float32),
    }


def split_into_planes(stack):
    """Return a float array of shape (frame_count * channel_count, height, width)."""
    _, height, width, _ = stack.shape
    return np.moveaxis(stack, -1, 1).reshape(-1, height, width).astype(float)


def compute_plane_psnrs(original_stack, decoded_stack):
    """Return the PSNR of each plane in dB, relative to the range of that plane."""
    plane_pairs = zip(split_into_planes(original_stack), split_into_planes(decoded_stack), strict=True)
    with np.errstate(divide="ignore"):
        return [
            peak_signal_noise_ratio(original_plane, decoded_plane, data_range=np.ptp(original_plane))
            for original_plane, decoded_plane in plane_pairs
        ]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stack_name", ["mask", "sparse mask", "low-range band", "low-range frame", "mixed units"])
def test_default_target_preserves_variance_of_every_plane(stacks_by_name, method, stack_name):
    original_stack = stacks_by_name[stack_name]

    result = ic.approximate(original_stack, method)

    decoded_stack = ic.decompress(result.data)
    assert np.array_equal(decoded_stack, result.pixels)
    for original_plane, decoded_plane in zip(
        split_into_planes(original_stack), split_into_planes(decoded_stack), strict=True
    ):
        plane_mse = np.mean((original_plane - decoded_plane) ** 2)
        assert plane_mse < 0.15 * original_plane.var()
    assert result.worst_psnr == pytest.approx(min(compute_plane_psnrs(original_stack, decoded_stack)))
    assert result.exact == np.array_equal(original_stack, decoded_stack)


@pytest.mark.parametrize("layout", ["planes", "patches", "pixels"])
@pytest.mark.parametrize("stack_name", ["mask", "low-range band", "low-range frame", "mixed units"])
def test_svd_default_reaches_30_db_in_every_plane(stacks_by_name, stack_name, layout):
    original_stack = stacks_by_name[stack_name]
    result = ic.approximate(original_stack, layout=layout)
    assert min(compute_plane_psnrs(original_stack, result.pixels)) >= 30


def test_svd_default_does_not_overshoot_30_db(photo):
    result = ic.approximate(photo)
    for psnr in compute_plane_psnrs(photo[None], result.pixels[None]):
        assert 30 <= psnr < 30.2


def test_table_shows_worst_band_only_if_far_below_overall_psnr(run_cli, stacks_by_name):
    np.save("bands.npy", stacks_by_name["low-range band"])

    (row,) = run_cli("svd bands.npy --psnr 35 --json").json_rows
    table = run_cli("svd bands.npy --psnr 35").stdout

    assert row["worst_psnr"] < 20
    assert "Worst band" in table
    assert f"{row['worst_psnr']:.2f}" in table
    assert "Worst band" not in run_cli("svd small.png").stdout


def test_basis_plot_supports_bands_with_unequal_ranges(run_cli, stacks_by_name):
    np.save("bands.npy", stacks_by_name["low-range band"])
    assert run_cli("vq bands.npy --basis basis.png").exit_code == 0


def test_result_is_not_exact_if_transparent_color_is_discarded(small_photo):
    alpha = np.where(small_photo[..., 0] > 128, 255, 0).astype(np.uint8)

    result = ic.approximate(Image.fromarray(np.dstack([small_photo, alpha])), rank=99)

    assert result.max_error == 0
    assert result.exact is False
    assert "color of transparent pixels" in result.notes[-1]
