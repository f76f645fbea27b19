"""Convert CMYK, Lab, YCbCr and profiled RGB samples to sRGB, and H.273 code points to a cICP payload."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import imagecodecs
import numpy as np

from imgcompress.image.metadata import Metadata
from imgcompress.io.pixels import get_full_scale
from imgcompress.utils.parallel import split_into_blocks

BT601_LUMA_COEFFICIENTS = (0.299, 0.587, 0.114)

_ICC_COLOR_SPACE_FIELD = slice(16, 20)

# These code points are defined by ITU-T H.273.
_UNSPECIFIED = 2
_SRGB_PRIMARIES = 1
_SRGB_TRANSFER = 13
_IDENTITY_MATRIX = 0
_FULL_RANGE = 1


def convert_cmyk_to_srgb(cmyk: np.ndarray, icc_profile: bytes | None) -> np.ndarray:
    """Convert CMYK samples of shape (..., 4) to sRGB samples of shape (..., 3) and the same dtype.

    Without a valid CMYK profile, the uncalibrated formula ``R = (1 - C) * (1 - K)`` is used.
    """
    if icc_profile and icc_profile[_ICC_COLOR_SPACE_FIELD] == b"CMYK":
        with suppress(imagecodecs.CmsError):
            # Little CMS expects floating-point CMYK values in percent.
            if cmyk.dtype.kind == "f":
                return _apply_profile(cmyk * 100, icc_profile, "cmyk")
            return _apply_profile(cmyk, icc_profile, "cmyk")
    return _apply_transform(cmyk, _convert_uncalibrated_cmyk)


def convert_lab_to_srgb(lab: np.ndarray, is_signed: bool = True) -> np.ndarray:
    """Convert CIELAB samples of shape (..., 3) to sRGB samples of the same shape and dtype.

    Integer a* and b* samples are in two's complement if `is_signed`, and otherwise offset by half their range.
    """
    if is_signed and lab.dtype.kind == "u":
        lab = lab ^ _compute_chroma_offsets(lab.dtype)
    return _apply_profile(lab, imagecodecs.cms_profile("lab4"), "lab")


def convert_ycbcr_to_rgb(
    ycbcr: np.ndarray, luma_coefficients: Sequence[float], reference_black_white: Sequence[float]
) -> np.ndarray:
    """Convert YCbCr samples of shape (..., 3) to RGB samples of the same shape and dtype.

    `luma_coefficients` and `reference_black_white` are the values of the TIFF tags YCbCrCoefficients and
    ReferenceBlackWhite. Empty sequences select full-range BT.601.
    """
    red_weight, green_weight, blue_weight = luma_coefficients or BT601_LUMA_COEFFICIENTS
    cb_gain = 2 - 2 * blue_weight
    cr_gain = 2 - 2 * red_weight
    matrix = np.array(
        [
            [1, 1, 1],
            [0, -cb_gain * blue_weight / green_weight, cb_gain],
            [cr_gain, -cr_gain * red_weight / green_weight, 0],
        ]
    )
    full_scale = get_full_scale(ycbcr.dtype)
    black_levels = _compute_chroma_offsets(ycbcr.dtype).astype(float)
    if reference_black_white:
        nominal_ranges = full_scale - black_levels
        black_levels, white_levels = np.reshape(reference_black_white, (3, 2)).T
        if (white_levels == black_levels).any():
            raise ValueError(f"ReferenceBlackWhite is {list(reference_black_white)}; expected distinct black and white")
        range_scales = nominal_ranges / (white_levels - black_levels)
        matrix *= range_scales[:, None]
    return _apply_transform(ycbcr, lambda block: (block - black_levels / full_scale) @ matrix)


def convert_rgb_to_srgb(rgb: np.ndarray, metadata: Metadata) -> np.ndarray:
    """Convert uint8 samples of shape (height, width, 3) from the RGB profile in `metadata` to sRGB.

    Plots need this conversion because they embed no profile. As in image viewers, an invalid profile is ignored.
    """
    if not metadata.icc or metadata.icc[_ICC_COLOR_SPACE_FIELD] != b"RGB ":
        return rgb
    try:
        return imagecodecs.cms_transform(
            np.ascontiguousarray(rgb), metadata.icc, imagecodecs.cms_profile("srgb"), colorspace="rgb"
        )
    except imagecodecs.CmsError:
        return rgb


def serialize_cicp(primaries: int, transfer: int) -> bytes | None:
    """Return the PNG cICP payload for full-range RGB with the H.273 codes `primaries` and `transfer`.

    Return None for sRGB, which is the default and needs no chunk.
    """
    if primaries == _UNSPECIFIED:
        primaries = _SRGB_PRIMARIES
    if transfer == _UNSPECIFIED:
        transfer = _SRGB_TRANSFER
    if primaries == _SRGB_PRIMARIES and transfer == _SRGB_TRANSFER:
        return None
    return bytes([primaries, transfer, _IDENTITY_MATRIX, _FULL_RANGE])


def is_full_range_rgb(cicp: bytes) -> bool:
    """Return whether the cICP payload `cicp` declares full-range RGB samples."""
    return cicp.endswith(bytes([_IDENTITY_MATRIX, _FULL_RANGE]))


def _convert_uncalibrated_cmyk(cmyk: np.ndarray) -> np.ndarray:
    complement = 1 - cmyk
    return complement[:, :3] * complement[:, 3:]


def _compute_chroma_offsets(dtype: np.dtype) -> np.ndarray:
    """Return the sample values that represent 0 in one luma channel and two chroma channels."""
    midpoint = (get_full_scale(dtype) + 1) // 2
    return np.array([0, midpoint, midpoint], dtype)


def _apply_profile(samples: np.ndarray, icc_profile: bytes, color_space: str) -> np.ndarray:
    """Convert `samples` from `icc_profile` to sRGB with Little CMS."""
    rows = np.ascontiguousarray(samples).reshape(-1, *samples.shape[-2:])
    rgb = imagecodecs.cms_transform(
        rows, icc_profile, imagecodecs.cms_profile("srgb"), colorspace=color_space, outcolorspace="rgb"
    )
    return rgb.reshape(*samples.shape[:-1], 3)


def _apply_transform(samples: np.ndarray, transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply `transform`, which maps (pixel_count, channel_count) to (pixel_count, 3) in [0, 1], block by block."""
    full_scale = get_full_scale(samples.dtype)
    pixels = samples.reshape(-1, samples.shape[-1])
    rgb = np.empty((len(pixels), 3), samples.dtype)
    for block_slice in split_into_blocks(*pixels.shape):
        normalized_rgb = transform(pixels[block_slice] / full_scale).clip(0, 1)
        rgb[block_slice] = normalized_rgb if rgb.dtype.kind == "f" else np.rint(normalized_rgb * full_scale)
    return rgb.reshape(*samples.shape[:-1], 3)
