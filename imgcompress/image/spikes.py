"""The separation of outliers into signal, which a factorization must fit, and no-data codes and spikes."""

import math
import re
from functools import partial
from itertools import product

import numpy as np

from imgcompress.image.inlier_range import MAX_MAGNITUDE, Interval

_MAX_CODE_COUNT = 4  # On each side of the inlier range.
_MIN_FLOAT_CODE_MAGNITUDE = 1e19
_INTEGER_LIMITS = frozenset(
    sign * 2**bit_count + offset for bit_count in (15, 16, 31, 32, 63, 64) for sign in (-1, 1) for offset in (-1, 0, 1)
)
# A neighbor supports an outlier if it deviates from the baseline by at least this fraction of the outlier's deviation.
_MIN_SUPPORT_RATIO = 0.25
_MAX_EXPECTED_CHANCE_CLUSTER_COUNT = 0.01
MIN_STUCK_FRACTION = 0.95  # A pixel that is an outlier in this fraction of the frames or bands is a sensor defect.
_MIN_SPECTRAL_BAND_COUNT = 5  # Fewer channels are colors, which have no order.
_BASELINE_SAMPLE_COUNT = 10_000
_FRAME_AXIS = 0
_CHANNEL_AXIS = 3
_SPATIAL_OFFSETS: list[tuple[int, ...]] = [
    (0, row, column, 0) for row, column in product((-1, 0, 1), repeat=2) if row or column
]


def find_measured_outliers(
    samples: np.ndarray, outlier_mask: np.ndarray, inlier_range: Interval, nodata_value: np.generic | None
) -> np.ndarray:
    """Return the subset of `outlier_mask` that has neither non-finite values nor no-data codes."""
    measured_mask = outlier_mask & np.isfinite(samples)
    if samples.dtype == np.float64:
        measured_mask &= np.abs(samples) <= MAX_MAGNITUDE
    if nodata_value is not None:
        measured_mask &= samples != nodata_value
    for code in _find_nodata_codes(samples[measured_mask], inlier_range):
        measured_mask &= samples != code
    return measured_mask


def unmask_coherent_signal(
    samples: np.ndarray,
    outlier_mask: np.ndarray,
    inlier_range: Interval,
    nodata_value: np.generic | None,
    stuck_indices: np.ndarray | None,
) -> None:
    """Clear `outlier_mask` in place at the outliers that their neighbors in space, time or wavelength support.

    Non-finite values, no-data codes and isolated spikes remain masked. Both arrays have the 4-D shape of a stack. If
    they are a slab, `stuck_indices` has the flat indices in a frame that are stuck in the complete stack.
    """
    candidate_mask = find_measured_outliers(samples, outlier_mask, inlier_range, nodata_value)
    if not candidate_mask.any():
        return

    indices = np.array(np.nonzero(candidate_mask))
    baseline = _estimate_baseline(samples, outlier_mask, inlier_range)
    find_support = partial(_find_support, samples, candidate_mask | ~outlier_mask, baseline, indices)
    supports = {offset: find_support(offset) for offset in _SPATIAL_OFFSETS}
    # A defective pixel is one event, although it occurs in every frame or band.
    event_weights = np.ones(indices.shape[1])
    series_axes = [_FRAME_AXIS, _CHANNEL_AXIS] if samples.shape[3] >= _MIN_SPECTRAL_BAND_COUNT else [_FRAME_AXIS]
    for axis in series_axes:
        if axis == _FRAME_AXIS and stuck_indices is not None:
            is_stuck = np.isin(np.ravel_multi_index(tuple(indices[1:]), samples.shape[1:]), stuck_indices)
        else:
            stuck_mask = candidate_mask.mean(axis=axis, keepdims=True) >= MIN_STUCK_FRACTION
            is_stuck = np.broadcast_to(stuck_mask, samples.shape)[tuple(indices)]
        event_weights[is_stuck] /= samples.shape[axis]
        for step in (-1, 1):
            offset = tuple(step if offset_axis == axis else 0 for offset_axis in range(4))
            supports[offset] = find_support(offset) & ~is_stuck

    support_counts = np.sum(list(supports.values()), axis=0)
    is_isolated = support_counts == 0
    spike_density = np.count_nonzero(is_isolated) / samples.size
    min_support_count = _compute_min_support(event_weights[is_isolated].sum(), spike_density, len(supports))
    core_mask = np.zeros(samples.shape, bool)
    core_mask[tuple(indices)] = support_counts >= min_support_count
    outlier_mask &= ~core_mask
    # The border of a feature has fewer neighbors than its core.
    for offset, has_support in supports.items():
        supported_indices = indices[:, has_support]
        is_border = core_mask[tuple(supported_indices + np.array(offset)[:, None])]
        outlier_mask[tuple(supported_indices[:, is_border])] = False


def _estimate_baseline(samples: np.ndarray, outlier_mask: np.ndarray, inlier_range: Interval) -> float:
    """Return the median of a subsample of the inliers."""
    inliers = samples[~outlier_mask]
    if not inliers.size:
        return inlier_range[0]
    stride = inliers.size // _BASELINE_SAMPLE_COUNT + 1
    return float(np.median(inliers[::stride].astype(np.float64)))


def _find_nodata_codes(outliers: np.ndarray, inlier_range: Interval) -> list[np.generic]:
    """Return the distinct values among `outliers` that mark missing samples. Like signal, they form regions."""
    low, _ = inlier_range
    values = np.unique(outliers)
    low_values = values[values < low]
    extreme_values = [*values[:_MAX_CODE_COUNT], *values[-_MAX_CODE_COUNT:]]
    codes = [value for value in extreme_values if _is_customary_code(value)]
    if len(low_values) <= _MAX_CODE_COUNT:
        # Noisy signal would have more distinct values.
        codes += [value for value in low_values if value <= 0 <= low]
    return codes


def _is_customary_code(value: np.generic) -> bool:
    """Return whether `value` is a sequence of nines such as -9999, the limit of an integer type, or a huge float."""
    number = value.item()
    if re.fullmatch(r"-99(\.9*)?|-?999+(\.9*)?", f"{number:.7g}"):
        return True
    return number in _INTEGER_LIMITS or abs(number) >= _MIN_FLOAT_CODE_MAGNITUDE


def _find_support(
    samples: np.ndarray, is_measurement: np.ndarray, baseline: float, indices: np.ndarray, offset: tuple[int, ...]
) -> np.ndarray:
    """Return, for each column of `indices` (4, outlier_count), whether its neighbor at `offset` supports it."""
    neighbor_indices = indices + np.array(offset)[:, None]
    clipped_indices = neighbor_indices.clip(0, np.array(samples.shape)[:, None] - 1)
    is_inside = (clipped_indices == neighbor_indices).all(axis=0)
    with np.errstate(all="ignore"):  # A neighbor can be a no-data code of any magnitude.
        deviations = samples[tuple(indices)] - np.float64(baseline)
        neighbor_deviations = samples[tuple(clipped_indices)] - np.float64(baseline)
        is_comparable = neighbor_deviations / deviations >= _MIN_SUPPORT_RATIO
    return is_inside & is_comparable & is_measurement[tuple(clipped_indices)]


def _compute_min_support(spike_count: float, spike_density: float, neighbor_count: int) -> int:
    """Return the smallest number of supporting neighbors that `spike_count` random spikes rarely reach by chance."""
    for support_count in range(1, neighbor_count):
        cluster_probability = math.comb(neighbor_count, support_count) * spike_density**support_count
        if spike_count * cluster_probability < _MAX_EXPECTED_CHANCE_CLUSTER_COUNT:
            return support_count
    return neighbor_count
