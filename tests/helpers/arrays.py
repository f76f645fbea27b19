"""Seeded test arrays of every dtype, with the values and shapes of measurement data and their edge cases."""

import numpy as np

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
SHAPES = [
    (1, 1, 1, 1),
    (1, 1, 300, 1),
    (1, 200, 1, 2),
    (70, 1, 1, 1),
    (1, 37, 53, 1),
    (1, 24, 31, 3),
    (5, 20, 18, 2),
    (24, 17, 19, 1),
    (1, 9, 11, 40),
    (3, 2, 2, 7),
    (1, 3, 5000, 1),
]

_SINUSOID_COUNT = 4
_MAX_ANGULAR_FREQUENCY = 0.15
_RANDOM_BITS_PROBABILITY = 0.1
_SCATTERED_MASK_PROBABILITY = 0.6


def make_smooth_array(shape, rng, noise_std=0.0):
    """Return a float64 sum of plane waves between -1 and 1, plus Gaussian noise."""
    coordinates = np.meshgrid(*map(np.arange, shape), indexing="ij", sparse=True)
    sinusoids = []
    for _ in range(_SINUSOID_COUNT):
        phases = sum(rng.uniform(-_MAX_ANGULAR_FREQUENCY, _MAX_ANGULAR_FREQUENCY) * axis for axis in coordinates)
        sinusoids.append(np.sin(phases + rng.uniform(0, 6)))
    signal = sum(sinusoids) / _SINUSOID_COUNT
    noise = noise_std * rng.normal(size=shape)
    return signal + noise


def make_edge_case_array(seed):
    """Return a 4-D array whose dtype, shape, value range and special values depend on `seed`."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(DTYPES[seed % len(DTYPES)])
    shape = SHAPES[rng.integers(len(SHAPES))]
    if rng.random() < _RANDOM_BITS_PROBABILITY:
        byte_shape = (*shape[:3], shape[3] * dtype.itemsize)
        return rng.integers(0, 256, byte_shape, np.uint8).view(dtype)

    signal = _make_signal(shape, rng)
    values = _scale_to_floats(signal, dtype, rng) if dtype.kind == "f" else _scale_to_integers(signal, dtype, rng)
    special_values = _list_special_values(dtype)
    for _ in range(rng.integers(3)):
        is_scattered = rng.random() < _SCATTERED_MASK_PROBABILITY
        mask = rng.random(shape) < 0.02 if is_scattered else make_smooth_array(shape, rng) > 0.3
        values[mask] = special_values[rng.integers(len(special_values))]
    return values


def _make_signal(shape, rng):
    """Return a smooth, posterized, rectified or zero signal between -1 and 1."""
    signal = make_smooth_array(shape, rng, noise_std=rng.choice([0, 0.002, 0.2])).clip(-1, 1)
    posterized_signal = np.rint(3 * signal) / 3
    rectified_signal = np.maximum(signal, 0)
    variants = [signal, signal, posterized_signal, rectified_signal, 0 * signal]
    return variants[rng.integers(len(variants))]


def _scale_to_floats(signal, dtype, rng):
    dtype_info = np.finfo(dtype)
    scale = rng.choice([1, 100, float(dtype_info.tiny), float(dtype_info.max) / 2000])
    channel_gains = 10.0 ** -rng.integers(0, 3, signal.shape[3])
    offset = rng.choice([0, 0, 500])
    return ((signal * channel_gains + offset) * scale).astype(dtype)


def _scale_to_integers(signal, dtype, rng):
    dtype_info = np.iinfo(dtype)
    bit_depth = int(rng.integers(1, dtype_info.bits + 1))
    level_count = 2 ** min(bit_depth, 63)
    range_width = int(level_count * 0.99)
    possible_minima = [dtype_info.min, dtype_info.max - range_width, max(dtype_info.min, -range_width // 2)]
    min_value = possible_minima[rng.integers(len(possible_minima))]
    normalized_signal = (signal + 1) / 2
    levels = (normalized_signal * range_width).astype(np.uint64)
    # The sum is computed modulo 2 ** 64, which is exact for all integer dtypes.
    unsigned_offset = np.uint64(min_value % 2**64)
    return (levels + unsigned_offset).astype(dtype)


def _list_special_values(dtype):
    if dtype.kind != "f":
        return [0, np.iinfo(dtype).min, np.iinfo(dtype).max]
    dtype_info = np.finfo(dtype)
    nonfinite_values = [np.nan, -np.nan, np.inf, -np.inf]
    return [*nonfinite_values, -0.0, -9999, dtype_info.max, dtype_info.min, dtype_info.smallest_subnormal]
