"""Baseline implementations that use scikit-learn, SciPy, Pillow and scikit-image instead of imgcompress.

    python -m benchmarks.baselines COMMAND RANK IMAGE_OR_DIRECTORY

The imports are deferred, so that the start-up time of a baseline includes only the packages that it uses.
"""

import io
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

_CHANNEL_COUNT = 3
_GREEN_CHANNEL = 1
_PATCH_SIZE = 4
_PATCH_ROW_LENGTH = _PATCH_SIZE * _CHANNEL_COUNT
_NMF_ITERATION_COUNT = 200


class FactorPair(NamedTuple):
    """Two matrices whose product approximates the input."""

    left: np.ndarray
    right: np.ndarray


class QualityMetrics(NamedTuple):
    """The similarity of a reconstruction to its original."""

    psnr: float
    ssim: float


class Approximation(NamedTuple):
    """A low-rank approximation of an image."""

    pixels: np.ndarray
    factors: list[np.ndarray]
    metrics: QualityMetrics


def read_rgb_image(path: Path) -> np.ndarray:
    """Return the image at `path` as a uint8 array of shape (height, width, 3)."""
    return np.asarray(Image.open(path).convert("RGB"))


def extract_green_plane(pixels: np.ndarray) -> np.ndarray:
    """Return the green channel of `pixels` as a float32 matrix."""
    return pixels[..., _GREEN_CHANNEL].astype(np.float32)


def extract_patches(pixels: np.ndarray) -> np.ndarray:
    """Return a float32 matrix with one row for each complete 4×4 patch of `pixels`."""
    pixels = _crop_to_complete_patches(pixels)
    patch_grid = pixels.reshape(len(pixels) // _PATCH_SIZE, _PATCH_SIZE, -1, _PATCH_ROW_LENGTH)
    patches = patch_grid.swapaxes(1, 2).reshape(-1, _PATCH_SIZE * _PATCH_ROW_LENGTH)
    return patches.astype(np.float32)


def _crop_to_complete_patches(pixels: np.ndarray) -> np.ndarray:
    height, width, _ = pixels.shape
    return pixels[: height - height % _PATCH_SIZE, : width - width % _PATCH_SIZE]


def compute_randomized_svd(matrix: np.ndarray, rank: int) -> FactorPair:
    """Compute a truncated SVD with scikit-learn. The left factor includes the singular values."""
    from sklearn.utils.extmath import randomized_svd

    left_vectors, singular_values, right_vectors = randomized_svd(matrix, rank, random_state=0)
    return FactorPair(left_vectors * singular_values, right_vectors)


def compute_propack_svd(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the left vectors, the singular values and the right vectors with SciPy's PROPACK solver."""
    from scipy.sparse.linalg import svds

    return svds(matrix, rank, solver="propack", rng=0)


def fit_pca(matrix: np.ndarray, variance_fraction: float | None = 0.95) -> Any:
    """Return a fitted scikit-learn `PCA`. If `variance_fraction` is None, it has all components."""
    from sklearn.decomposition import PCA

    return PCA(variance_fraction).fit(matrix)


def compute_nmf(matrix: np.ndarray, rank: int) -> FactorPair:
    """Compute an NMF with `_NMF_ITERATION_COUNT` of scikit-learn's multiplicative updates."""
    from sklearn.decomposition import NMF

    estimator = NMF(rank, solver="mu", max_iter=_NMF_ITERATION_COUNT, tol=0, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        left = estimator.fit_transform(matrix)
    return FactorPair(left, estimator.components_)


def fit_kmeans(matrix: np.ndarray, rank: int) -> Any:
    """Return a scikit-learn `KMeans` with `rank` clusters, fitted from one initialization."""
    from sklearn.cluster import KMeans

    return KMeans(rank, n_init=1, random_state=0).fit(matrix)


def encode_with_pillow(pixels: np.ndarray, format_name: str, **save_options: Any) -> bytes:
    """Return `pixels` as a file in the Pillow format `format_name`."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format_name, **save_options)
    return buffer.getvalue()


def decode_with_pillow(data: bytes) -> np.ndarray:
    """Return the pixels of the image file `data`."""
    return np.asarray(Image.open(io.BytesIO(data)))


def get_jpeg_2000_options(compression_ratio: float) -> dict[str, Any]:
    """Return Pillow's options for lossy JPEG 2000 with the color transform."""
    return {"irreversible": True, "mct": 1, "quality_layers": [compression_ratio]}


def encode_jpeg_2000(pixels: np.ndarray, target_bytes: int) -> bytes:
    """Return `pixels` as a JPEG 2000 file of approximately `target_bytes`."""
    save_options = get_jpeg_2000_options(compression_ratio=pixels.size / target_bytes)
    return encode_with_pillow(pixels, "JPEG2000", **save_options)


def compute_quality_metrics(original_pixels: np.ndarray, reconstruction: np.ndarray) -> QualityMetrics:
    """Compute the PSNR and the SSIM with scikit-image."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    return QualityMetrics(
        psnr=peak_signal_noise_ratio(original_pixels, reconstruction),
        ssim=structural_similarity(original_pixels, reconstruction, channel_axis=2),
    )


def approximate_image(original_pixels: np.ndarray, method_name: str, rank: int) -> Approximation:
    """Approximate an RGB image by "svd", "pca", "nmf" or "vq". PCA ignores `rank`, and retains 95% of the variance."""
    if method_name == "vq":
        original_pixels = _crop_to_complete_patches(original_pixels)
        reconstruction, factors = _quantize_patches(original_pixels, rank)
    else:
        reconstruction, factors = _factorize_planes(original_pixels, method_name, rank)
    pixels = reconstruction.round().clip(0, 255).astype(np.uint8)
    return Approximation(pixels, factors, compute_quality_metrics(original_pixels, pixels))


def _quantize_patches(pixels: np.ndarray, rank: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the floating-point reconstruction of `pixels` by k-means, and the labels and the cluster centers."""
    kmeans = fit_kmeans(extract_patches(pixels), rank)
    patches = kmeans.cluster_centers_[kmeans.labels_]
    patch_grid = patches.reshape(len(pixels) // _PATCH_SIZE, -1, _PATCH_SIZE, _PATCH_ROW_LENGTH)
    reconstruction = patch_grid.swapaxes(1, 2).reshape(pixels.shape)
    return reconstruction, [kmeans.labels_, kmeans.cluster_centers_]


def _factorize_planes(pixels: np.ndarray, method_name: str, rank: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the floating-point reconstruction of `pixels`, and the left and the right factor of each channel."""
    factors: list[np.ndarray] = []
    reconstructed_planes = []
    for plane in pixels.transpose(2, 0, 1).astype(np.float32, order="C"):
        column_means = 0
        if method_name == "pca":
            pca = fit_pca(plane)
            factor_pair = FactorPair(pca.transform(plane), pca.components_)
            column_means = pca.mean_
        elif method_name == "svd":
            factor_pair = compute_randomized_svd(plane, rank)
        else:
            factor_pair = compute_nmf(plane, rank)
        factors.extend(factor_pair)
        reconstructed_planes.append(factor_pair.left @ factor_pair.right + column_means)
    return np.dstack(reconstructed_planes), factors


def execute_command(command_name: str, rank: int, input_path: Path) -> object:
    """Execute the equivalent of an imgcompress command, and return the values that the command would print.

    The output files are written to the working directory. The equivalent of `compress` writes AVIF.
    """
    original_pixels = read_rgb_image(input_path)
    if command_name == "variance":
        planes = (original_pixels[..., channel].astype(np.float32) for channel in range(_CHANNEL_COUNT))
        return [fit_pca(plane, variance_fraction=None).n_components_ for plane in planes]
    if command_name == "decompress":
        Image.fromarray(original_pixels).save("restored.png")
        return None
    if command_name == "compress":
        avif_data = encode_with_pillow(original_pixels, "AVIF")
        Path("compressed.avif").write_bytes(avif_data)
        return compute_quality_metrics(original_pixels, decode_with_pillow(avif_data))
    approximation = approximate_image(original_pixels, command_name, rank)
    Image.fromarray(approximation.pixels).save(f"{input_path.name}.png")
    np.savez(f"{input_path.name}.npz", *approximation.factors)
    return approximation.metrics


def main() -> None:
    """Execute one command on an image, or on each file of a directory."""
    command_name, rank, input_name = sys.argv[1:]
    input_path = Path(input_name)
    image_paths = sorted(input_path.iterdir()) if input_path.is_dir() else [input_path]
    for image_path in image_paths:
        command_output = execute_command(command_name, int(rank), image_path)
        print(command_output)


if __name__ == "__main__":
    main()
