"""The lapped transform: a PCA basis of the patches, and the lapping that maximizes its coding gain."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import block_diag, null_space
from scipy.optimize import minimize

from imgcompress.codecs.patch.transform import PATCH_SIZE

_HALF_PATCH_SIZE = PATCH_SIZE // 2
_SEGMENT_LENGTH = 2 * PATCH_SIZE  # The support of a lapped basis function.
_SEGMENT_ROW_STRIDE = 4
_SEGMENT_COLUMN_STRIDE = 5
_MIN_SEGMENT_STD = 1.0  # In levels. Smaller variations are rarely coded.
_SEGMENT_MEAN_VARIANCE = 1


class _TransformDesign(NamedTuple):
    """A one-dimensional lapped transform."""

    basis: np.ndarray  # The synthesis basis, with one component in each row.
    lapping: np.ndarray  # The synthesis filter across a patch boundary.
    component_variances: np.ndarray


def fit_transform(images: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Fit the transform to `images` of shape (height, width, channels), and return its model arrays by key."""
    covariance = _compute_segment_covariance(images)
    central_samples = slice(_HALF_PATCH_SIZE, -_HALF_PATCH_SIZE)
    patch_design = _optimize_design(covariance)
    half_patch_design = _optimize_design(covariance[central_samples, central_samples])
    return {
        "basis": patch_design.basis.astype(np.float32),
        "lapping": patch_design.lapping.astype(np.float32),
        "split": _compute_split_matrix(patch_design, half_patch_design).astype(np.float32),
    }


def _compute_segment_covariance(images: Iterable[np.ndarray]) -> np.ndarray:
    """Return the covariance of horizontal gray segments of `_SEGMENT_LENGTH` samples.

    Each segment is normalized by its standard deviation, so that a few high-contrast edges do not dominate.
    """
    scatter_matrix = np.zeros((_SEGMENT_LENGTH, _SEGMENT_LENGTH))
    segment_count = 0
    for image in images:
        windows = sliding_window_view(image.mean(axis=2), _SEGMENT_LENGTH, axis=1)
        segments = windows[::_SEGMENT_ROW_STRIDE, ::_SEGMENT_COLUMN_STRIDE].reshape(-1, _SEGMENT_LENGTH)
        segments = segments - segments.mean(axis=1, keepdims=True)
        segments /= np.sqrt(segments.var(axis=1, keepdims=True) + _MIN_SEGMENT_STD**2)
        scatter_matrix += segments.T @ segments
        segment_count += len(segments)
    symmetric_covariance = (scatter_matrix + scatter_matrix[::-1, ::-1]) / (2 * segment_count)
    # Centering removed the variance of the segment means.
    return symmetric_covariance + _SEGMENT_MEAN_VARIANCE


def _optimize_design(covariance: np.ndarray) -> _TransformDesign:
    """Return the transform with the highest coding gain. `covariance` spans twice the patch size."""

    def compute_log_variance_sum(mixing_parameters: np.ndarray) -> float:
        design = _compute_design(mixing_parameters, covariance)
        return float(np.log(design.component_variances).sum())

    initial_parameters = np.eye(len(covariance) // 4).ravel()
    solution = minimize(compute_log_variance_sum, initial_parameters, method="L-BFGS-B")
    return _compute_design(solution.x, covariance)


def _compute_design(mixing_parameters: np.ndarray, covariance: np.ndarray) -> _TransformDesign:
    """Compute the time-domain lapped transform of Tran, Liang and Tu (2003), with a PCA basis.

    `mixing_parameters` is the flattened matrix that the prefilter applies to the differences across a patch boundary.
    """
    patch_size = len(covariance) // 2
    overlap = patch_size // 2
    identity = np.eye(overlap)
    butterfly = np.block([[identity, identity[::-1]], [identity[::-1], -identity]]) / np.sqrt(2)
    prefilter = butterfly @ block_diag(identity, mixing_parameters.reshape(overlap, overlap)) @ butterfly
    lapping = np.linalg.inv(prefilter)
    segment_to_patch = block_diag(prefilter, prefilter)[overlap:-overlap]
    patch_covariance = segment_to_patch @ covariance @ segment_to_patch.T

    constant_component = np.full((1, patch_size), patch_size**-0.5)
    zero_mean_subspace = null_space(constant_component)
    eigenvectors = np.linalg.eigh(zero_mean_subspace.T @ patch_covariance @ zero_mean_subspace).eigenvectors
    zero_mean_components = (zero_mean_subspace @ eigenvectors).T[::-1]
    basis = np.vstack([constant_component, zero_mean_components])
    basis *= np.sign(basis[:, :1])
    norms = _compute_lapped_norms(basis.T, lapping)
    component_covariance = basis @ patch_covariance @ basis.T
    component_variances = np.diag(component_covariance) * norms**2
    return _TransformDesign(basis / norms[:, None], lapping, component_variances)


def _compute_split_matrix(patch_design: _TransformDesign, half_patch_design: _TransformDesign) -> np.ndarray:
    """Express the components of two half patches, lapped at their common boundary, in the basis of a patch.

    The components of the two halves are interleaved, which preserves the frequency order. The two means are replaced
    by their sum and their difference.
    """
    split_basis = np.zeros((PATCH_SIZE, PATCH_SIZE))
    split_basis[0::2, :_HALF_PATCH_SIZE] = half_patch_design.basis
    split_basis[1::2, _HALF_PATCH_SIZE:] = half_patch_design.basis
    split_basis[1] = split_basis[0] - split_basis[1]
    split_basis[0] = patch_design.basis[0]
    margin_identity = np.eye(_HALF_PATCH_SIZE // 2)
    components = block_diag(margin_identity, half_patch_design.lapping, margin_identity) @ split_basis.T
    normalized_components = components / _compute_lapped_norms(components, patch_design.lapping)
    return np.linalg.solve(patch_design.basis.T, normalized_components)


def _compute_lapped_norms(components: np.ndarray, lapping: np.ndarray) -> np.ndarray:
    """Return the norm of each column of `components` after `lapping` is applied at both patch boundaries."""
    overlap = len(lapping) // 2
    patch_to_segment = block_diag(lapping, lapping)[:, overlap:-overlap]
    return np.linalg.norm(patch_to_segment @ components, axis=0)
