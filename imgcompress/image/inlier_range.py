"""The value range of an image's inliers: the samples that are neither hot pixels nor undeclared no-data values."""

import math

import numpy as np

_MAX_SUBSAMPLE_COUNT = 1 << 19
MAX_MAGNITUDE = 1e200  # Larger values count as no-data, so that products of samples cannot overflow.
_MAX_NODATA_VALUE_COUNT = 4  # At each end of the range.
# With fewer distinct values, the samples are labels or counts, which have no outliers.
_MIN_CONTINUOUS_VALUE_COUNT = 24

Interval = tuple[float, float]
_UNBOUNDED = (-math.inf, math.inf)


def compute_inlier_range(dtype: np.dtype, arrays: list[np.ndarray]) -> Interval:
    """Return the minimum and the maximum inlier of `arrays`, or the range of `dtype` for 8-bit data."""
    if dtype.itemsize == 1:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    values = arrays[0].ravel() if len(arrays) == 1 else np.concatenate([array.ravel() for array in arrays])
    values = _select_finite_values(values)
    subsample = _draw_finite_subsample(values, _MAX_SUBSAMPLE_COUNT)
    low, high = estimate_inlier_range(subsample)
    if not values.size or (low, high) == (subsample.min().item(), subsample.max().item()):
        return low, high
    inliers = values[(values >= np.float64(low)) & (values <= np.float64(high))]
    return inliers.min().item(), inliers.max().item()


def draw_subsample(samples: np.ndarray, part_count: int) -> np.ndarray:
    """Return the contribution of `samples`, which is one of `part_count` parts, to `estimate_inlier_range`."""
    return _draw_finite_subsample(_select_finite_values(samples.ravel()), _MAX_SUBSAMPLE_COUNT // part_count + 1)


def estimate_inlier_range(subsample: np.ndarray) -> Interval:
    """Return the fences of a finite subsample that includes the extrema, clipped to those extrema."""
    if not subsample.size:
        return 0, 0
    # For 16-bit integers, the stable algorithm is a radix sort, which is several times as fast as the default.
    sorted_values = np.sort(subsample, kind="stable" if subsample.dtype in ("uint16", "int16") else None)
    with np.errstate(over="ignore", invalid="ignore"):  # A no-data value can be the largest float.
        lower_fence, upper_fence = _compute_fences(sorted_values.astype(np.float64))
    return max(sorted_values[0].item(), lower_fence), min(sorted_values[-1].item(), upper_fence)


def _draw_finite_subsample(values: np.ndarray, max_count: int) -> np.ndarray:
    if values.size <= max_count:
        return values
    indices = np.random.default_rng(0).integers(values.size, size=max_count)
    return np.append(values[indices], [values.min(), values.max()])


def _select_finite_values(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values
    is_finite = np.abs(values) <= MAX_MAGNITUDE if values.itemsize == 8 else np.isfinite(values)
    return values if is_finite.all() else values[is_finite]


def _compute_fences(sorted_values: np.ndarray) -> Interval:
    """Return the interval outside of which a value is an outlier.

    One outlier can mask another, so the fences are recomputed until an iteration no longer halves the range.
    """
    lower_fence, upper_fence = _compute_near_outlier_fences(sorted_values)
    while True:
        sorted_values = _select_interval(sorted_values, (lower_fence, upper_fence))
        candidate_fences = (_compute_near_outlier_fences(sorted_values), _compute_far_outlier_fences(sorted_values))
        tightest_fences = min(candidate_fences, key=lambda fences: _compute_half_range(sorted_values, fences))
        current_half_range = _compute_half_range(sorted_values, _UNBOUNDED)
        if not _compute_half_range(sorted_values, tightest_fences) < current_half_range / 2:
            return lower_fence, upper_fence
        lower_fence = max(lower_fence, tightest_fences[0])
        upper_fence = min(upper_fence, tightest_fences[1])


def _compute_near_outlier_fences(sorted_values: np.ndarray) -> Interval:
    """Return fences that exclude one no-data value at each end, and up to 0.1% of hot pixels."""
    distinct_values = _list_extreme_distinct_values(sorted_values)
    if len(distinct_values) < 3:
        return _UNBOUNDED
    inner_values = _select_interval(sorted_values, (distinct_values[1], distinct_values[-2]))
    lower_fence, upper_fence = _compute_percentile_fences(inner_values, percent=0.1, range_multiple=1)

    # 0 is the most common no-data value, and in unsigned data it cannot be far from the valid samples.
    # If most samples are 0, it is a background value instead.
    half_range = (upper_fence - lower_fence) / 6
    median = sorted_values[len(sorted_values) // 2]
    is_zero_isolated = distinct_values[0] == 0 and distinct_values[1] > half_range
    if is_zero_isolated and median > 0 and len(distinct_values) >= _MIN_CONTINUOUS_VALUE_COUNT:
        lower_fence = max(lower_fence, half_range)
    return lower_fence, upper_fence


def _compute_far_outlier_fences(sorted_values: np.ndarray) -> Interval:
    """Return fences that exclude several distant no-data values at each end, and up to 1% of distant hot pixels."""
    distinct_values = _list_extreme_distinct_values(sorted_values)
    if len(distinct_values) < _MIN_CONTINUOUS_VALUE_COUNT:
        return _UNBOUNDED
    inner_interval = (distinct_values[_MAX_NODATA_VALUE_COUNT], distinct_values[-_MAX_NODATA_VALUE_COUNT - 1])
    return _compute_percentile_fences(_select_interval(sorted_values, inner_interval), percent=1, range_multiple=4)


def _compute_percentile_fences(sorted_values: np.ndarray, percent: float, range_multiple: int) -> Interval:
    """Return the two symmetric percentiles, each moved outward by `range_multiple` times their distance."""
    lower_percentile = _compute_percentile(sorted_values, percent)
    upper_percentile = _compute_percentile(sorted_values, 100 - percent)
    margin = range_multiple * (upper_percentile - lower_percentile)
    fences = (lower_percentile - margin, upper_percentile + margin)
    if not math.isfinite(margin) or not len(_select_interval(sorted_values, fences)):
        return _UNBOUNDED
    return fences


def _compute_percentile(sorted_values: np.ndarray, percent: float) -> float:
    """Return the same value as `np.percentile`, without sorting again."""
    last_index = len(sorted_values) - 1
    index, fraction = divmod(last_index * percent / 100, 1)
    lower_value = sorted_values[int(index)].item()
    upper_value = sorted_values[min(int(index) + 1, last_index)].item()
    return lower_value + fraction * (upper_value - lower_value)


def _list_extreme_distinct_values(sorted_values: np.ndarray) -> np.ndarray:
    """Return up to _MIN_CONTINUOUS_VALUE_COUNT distinct values in ascending order, half from each end."""
    extreme_values: list[float] = []
    start = 0
    stop = len(sorted_values)
    while start < stop and len(extreme_values) < _MIN_CONTINUOUS_VALUE_COUNT:
        minimum = sorted_values[start]
        maximum = sorted_values[stop - 1]
        extreme_values += [minimum, maximum]
        start = int(sorted_values.searchsorted(minimum, "right"))
        stop = int(sorted_values.searchsorted(maximum))
    return np.array(sorted(set(extreme_values)))


def _select_interval(sorted_values: np.ndarray, interval: Interval) -> np.ndarray:
    low, high = interval
    return sorted_values[sorted_values.searchsorted(low) : sorted_values.searchsorted(high, "right")]


def _compute_half_range(sorted_values: np.ndarray, interval: Interval) -> float:
    """Return half the range of the values in `interval`. Halving each operand avoids overflow."""
    selected_values = _select_interval(sorted_values, interval)
    return selected_values[-1] / 2 - selected_values[0] / 2
