"""Lossless mapping of samples of any dtype to *levels*, which are nonnegative integers below 2³¹.

The side information of a mapping starts with its mode. The modes are part of the format, but the heuristics that select
among them are not.
"""

import math
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.entropy.bit_fields import parse_wide_fields, serialize_wide_fields
from imgcompress.codecs.predictive.kernels.constants import LEVEL_BITS
from imgcompress.codecs.predictive.sort_keys import (
    decode_keys,
    delinearize_floats,
    encode_keys,
    get_key_dtype,
    linearize_floats,
)
from imgcompress.exceptions import DamagedFileError
from imgcompress.image.inlier_range import compute_inlier_range
from imgcompress.lrk.binary import (
    BinaryReader,
    serialize_exact_values,
    serialize_integer_rows,
    serialize_masked_values,
    serialize_varint,
)
from imgcompress.utils.parallel import split_into_blocks

_OFFSET_MODE = 0  # A level is a key minus the minimum key, shifted right to at most LEVEL_BITS bits.
_PALETTE_MODE = 1  # A level is an index into the sorted distinct keys.
_OUTLIER_MODE = 2  # Isolated outliers are stored separately. Another mode follows.
_LINEARIZED_MODE = 3  # The offset mode, applied to the keys of `linearize_floats`.
_FLOAT32_MODE = 4  # The float64 samples are exactly representable in float32. Another mode follows.

_SUBSAMPLE_SIZE = 1 << 14
_SLICE_SAMPLE_COUNT = 1 << 17  # The 64-bit indices of this many samples fit in the CPU cache.
_OUTLIER_MARGIN_FACTOR = 4  # In widths of the inlier range.
_MAX_SAMPLES_PER_OUTLIER = 1 << 14
_MAX_MEAN_OUTLIER_RUN_LENGTH = 3
_MAX_HISTOGRAM_ITEMSIZE = 2  # Keys up to this width are counted in a dense table instead of being sorted.
_MIN_PALETTE_SAVING_PER_SAMPLE_BYTES = 0.005
_MIN_SAVING_TO_PALETTE_SIZE_RATIO = 2
_DISTANT_KEY_GAP_FACTOR = 16  # In multiples of the palette length.
# Floats are linearized only if the fraction of negative samples is between these limits.
_MIN_NEGATIVE_FRACTION = 0.002
_MAX_NEGATIVE_FRACTION = 0.998
_THRESHOLD_QUANTILE = 0.98


class LevelMapping(NamedTuple):
    """Levels, and the side information that restores the samples from them."""

    levels: np.ndarray
    side_info: bytes


def map_to_levels(values: np.ndarray) -> LevelMapping:
    """Map the 1-D array `values` to levels."""
    outlier_mask = _detect_isolated_outliers(values)
    if outlier_mask is None:
        return _map_inliers(values)
    # An outlier would degrade the predictions of all its neighbors, so the preceding inlier replaces it.
    first_inlier_index = outlier_mask.argmin()
    source_indices = np.where(outlier_mask, first_inlier_index, np.arange(len(values)))
    source_indices = np.maximum.accumulate(source_indices)
    levels, side_info = _map_inliers(values[source_indices])
    outlier_data = serialize_masked_values(values, outlier_mask)
    return LevelMapping(levels, serialize_varint(_OUTLIER_MODE) + outlier_data + side_info)


def restore_from_levels(levels: np.ndarray, reader: BinaryReader, output: np.ndarray) -> None:
    """Invert `map_to_levels` into `output`, which has the 3-D shape of `levels`. `reader` has the side information."""
    mode = reader.read_varint("mapping_mode")
    if mode != _OUTLIER_MODE:
        _restore_inliers(mode, levels, reader, output)
        return
    outlier_mask, outlier_values = reader.read_masked_values("outliers", levels.shape, output.dtype)
    _restore_inliers(reader.read_varint("mapping_mode"), levels, reader, output)
    output[outlier_mask] = outlier_values


def _map_inliers(values: np.ndarray) -> LevelMapping:
    if values.dtype == np.float64 and _is_exact_in_float32(values):
        levels, side_info = _map_inliers(values.astype(np.float32))
        return LevelMapping(levels, serialize_varint(_FLOAT32_MODE) + side_info)
    keys = encode_keys(values)
    palette_mapping = _map_to_palette_indices(keys)
    if palette_mapping is not None:
        return palette_mapping

    mode_data = serialize_varint(_OFFSET_MODE)
    linearization_data = b""
    threshold_exponent = _select_threshold_exponent(values)
    if threshold_exponent:
        mode_data = serialize_varint(_LINEARIZED_MODE) + serialize_varint(threshold_exponent)
        keys, linearization_data = linearize_floats(values, threshold_exponent)

    min_key = keys.min()
    keys = keys - min_key
    low_bit_count = max(int(keys.max()).bit_length() - LEVEL_BITS, 0)
    offset_data = serialize_exact_values(min_key[None]) + serialize_varint(low_bit_count)
    if low_bit_count:
        low_bit_mask = (1 << low_bit_count) - 1
        offset_data += serialize_wide_fields(keys & low_bit_mask, np.full(len(keys), low_bit_count))
        keys >>= low_bit_count
    return LevelMapping(keys, b"".join([mode_data, offset_data, linearization_data]))


def _restore_inliers(mode: int, levels: np.ndarray, reader: BinaryReader, output: np.ndarray) -> None:
    dtype = output.dtype
    if mode == _OFFSET_MODE:
        output[...] = decode_keys(_restore_offset_keys(levels, reader, dtype), dtype)
    elif mode == _PALETTE_MODE:
        (key_deltas,) = reader.read_integer_rows("palette", 1, int(levels.max()) + 1)
        palette_keys = key_deltas.astype(np.int64).cumsum().astype(get_key_dtype(dtype))
        _look_up_values(decode_keys(palette_keys, dtype), levels, output)
    elif mode == _LINEARIZED_MODE and dtype.kind == "f":
        threshold_exponent = reader.read_varint("threshold_exponent", 1, (1 << np.finfo(dtype).nexp) - 1)
        keys = _restore_offset_keys(levels, reader, dtype)
        output[...] = delinearize_floats(keys.ravel(), threshold_exponent, reader, dtype).reshape(output.shape)
    elif mode == _FLOAT32_MODE and dtype == np.float64:
        float32_values = np.empty(output.shape, np.float32)
        _restore_inliers(reader.read_varint("mapping_mode"), levels, reader, float32_values)
        with np.errstate(invalid="ignore"):
            output[...] = float32_values
    else:
        raise DamagedFileError(
            f"mapping_mode is {mode} for dtype {dtype}; expected {_OFFSET_MODE}, {_PALETTE_MODE}, "
            f"{_LINEARIZED_MODE} (floats only) or {_FLOAT32_MODE} (float64 only)"
        )


def _restore_offset_keys(levels: np.ndarray, reader: BinaryReader, dtype: np.dtype) -> np.ndarray:
    key_dtype = get_key_dtype(dtype)
    min_key = reader.read_exact_values("min_key", 1, key_dtype)
    low_bit_count = reader.read_varint("low_bit_count", 0, max(8 * dtype.itemsize - LEVEL_BITS, 0))
    keys = levels.astype(key_dtype)
    if low_bit_count:
        keys <<= low_bit_count
        keys |= parse_wide_fields(reader, np.full(keys.size, low_bit_count)).astype(key_dtype).reshape(keys.shape)
    keys += min_key
    return keys


def _look_up_values(table: np.ndarray, indices: np.ndarray, output: np.ndarray) -> None:
    """Write ``table[indices]`` to `output` in slices, because NumPy first converts the indices to 64 bits."""
    for index_slice in split_into_blocks(len(indices), indices.size // len(indices), _SLICE_SAMPLE_COUNT):
        output[index_slice] = table.take(indices[index_slice])


def _subsample_values(values: np.ndarray) -> np.ndarray:
    """Return about `_SUBSAMPLE_SIZE` elements of `values`, at an odd stride."""
    return values[:: (len(values) // _SUBSAMPLE_SIZE) | 1]


def _detect_isolated_outliers(values: np.ndarray) -> np.ndarray | None:
    """Return the mask of scattered NaNs, no-data values and hot pixels, or None if masking would not reduce the size.

    Outliers that form contiguous regions are coded more efficiently by the flat rule.
    """
    if values.itemsize == 1:
        return None
    low, high = compute_inlier_range(values.dtype, [_subsample_values(values)])
    margin = _OUTLIER_MARGIN_FACTOR * (high - low)
    if margin == 0:
        return None
    with np.errstate(all="ignore"):
        outlier_mask = ~((values >= low - margin) & (values <= high + margin))
    outlier_count = np.count_nonzero(outlier_mask)
    run_count = np.count_nonzero(outlier_mask[1:] > outlier_mask[:-1])
    if len(values) // _MAX_SAMPLES_PER_OUTLIER < outlier_count < _MAX_MEAN_OUTLIER_RUN_LENGTH * run_count:
        return outlier_mask
    return None


@np.errstate(all="ignore")
def _is_exact_in_float32(values: np.ndarray) -> bool:
    """Return whether float64 `values` round-trip through float32. Only the canonical NaN does so on all platforms."""
    float32_values = np.where(np.isnan(values), np.float32("nan"), values.astype(np.float32))
    return np.array_equal(float32_values.astype(np.float64).view(np.uint64), values.view(np.uint64))


def _count_distinct_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct keys and the number of occurrences of each."""
    if keys.itemsize > _MAX_HISTOGRAM_ITEMSIZE:
        return np.unique(keys, return_counts=True)
    histogram = np.zeros(int(keys.max()) + 1, np.intp)
    for key_slice in split_into_blocks(len(keys), 1, _SLICE_SAMPLE_COUNT):
        histogram += np.bincount(keys[key_slice], minlength=len(histogram))
    distinct_keys = np.flatnonzero(histogram)
    return distinct_keys, histogram[distinct_keys]


def _compute_nearest_gaps(gaps: np.ndarray) -> np.ndarray:
    """Return the distance of each palette key to its nearest neighbor, from the `gaps` between consecutive keys."""
    next_gaps = np.append(gaps, gaps[-1])
    previous_gaps = np.append(gaps[0], gaps)
    return np.minimum(next_gaps, previous_gaps)


def _map_to_palette_indices(keys: np.ndarray) -> LevelMapping | None:
    """Return the palette mapping, or None if its estimated size reduction is too small for the palette size."""
    palette, occurrence_counts = _count_distinct_keys(keys)
    if not 1 < len(palette) <= len(keys) // 2:
        return None
    key_deltas = np.diff(palette.astype(np.uint64), prepend=np.uint64(0))
    gaps = key_deltas[1:]
    # Each repetition of a key saves the logarithm of the distance to its nearest neighbor in the palette.
    saved_bits = np.log2(_compute_nearest_gaps(gaps), dtype=np.float64)
    saved_bytes = float(saved_bits @ (occurrence_counts - 1)) / 8
    # A single distant key, such as a no-data value, also degrades the predictions of its neighbors.
    has_distant_key = gaps.max() > _DISTANT_KEY_GAP_FACTOR * len(palette) and np.median(key_deltas) == 1
    if not has_distant_key and saved_bytes < _MIN_PALETTE_SAVING_PER_SAMPLE_BYTES * len(keys):
        return None
    palette_data = serialize_integer_rows(key_deltas.view(np.int64)[None], run_length_only=False)
    if not has_distant_key and saved_bytes < _MIN_SAVING_TO_PALETTE_SIZE_RATIO * len(palette_data):
        return None

    side_info = serialize_varint(_PALETTE_MODE) + palette_data
    if keys.itemsize > _MAX_HISTOGRAM_ITEMSIZE:
        return LevelMapping(palette.searchsorted(keys), side_info)
    index_by_key = np.zeros(int(palette[-1]) + 1, keys.dtype)
    index_by_key[palette] = np.arange(len(palette))
    levels = np.empty_like(keys)
    _look_up_values(index_by_key, keys, levels)
    return LevelMapping(levels, side_info)


def _select_threshold_exponent(values: np.ndarray) -> int:
    """Return the biased exponent of the `_THRESHOLD_QUANTILE` of the magnitudes, or 0 to disable linearization."""
    if values.dtype.kind != "f":
        return 0
    subsample = _subsample_values(values)
    with np.errstate(invalid="ignore"):
        subsample = subsample[np.isfinite(subsample) & (subsample != 0)]
    if not len(subsample) or not _MIN_NEGATIVE_FRACTION < np.mean(subsample < 0) < _MAX_NEGATIVE_FRACTION:
        return 0
    quantile_index = math.floor(_THRESHOLD_QUANTILE * len(subsample))
    threshold = np.sort(np.abs(subsample))[quantile_index]
    threshold_bits = int(threshold.view(get_key_dtype(values.dtype)))
    return threshold_bits >> np.finfo(values.dtype).nmant
