"""The quantizer of the Zarr codec, whose error bound holds after any number of repeated encodings."""

import math

import numpy as np

_CONVENTIONAL_NODATA_VALUES = (
    *(-32768, -32767, 32767, 65535),
    *(-99, -999, -9999, -99999, -999999),
    *(99, 999, 9999, 99999, 999999),
)


def quantize_chunk(values: np.ndarray, max_error: float, fill_value: np.ndarray) -> np.ndarray:
    """Round `values` to a grid that depends only on `max_error`, and preserve the possible no-data values.

    xarray's `_FillValue` is an attribute, which a codec cannot read. A no-data value is usually the minimum or the
    maximum, so these stay exact and all other samples stay strictly between them. Non-finite values, `fill_value` and
    the conventional no-data values stay exact too, and are excluded from the minimum and the maximum.

    Zarr encodes a chunk again after each partial write. A sample only moves toward its nearest grid point and never
    past it, so errors do not accumulate.
    """
    nodata_values = _list_possible_nodata_values(values.dtype, fill_value)
    is_data = np.isfinite(values) & ~np.isin(values, nodata_values)
    data_values = values[is_data]
    if not data_values.size:
        return values
    minimum, maximum = data_values.min(), data_values.max()
    is_interior = is_data & (values > minimum) & (values < maximum)
    interior_values = values[is_interior]
    if not interior_values.size:
        return values

    if values.dtype.kind == "f":
        rounded_values = _round_floats(interior_values, max_error)
        with np.errstate(under="ignore"):  # The neighbors of 0 are subnormal.
            lower_limit, upper_limit = np.nextafter(minimum, maximum), np.nextafter(maximum, minimum)
    else:
        rounded_values = _round_integers(interior_values, max_error)
        lower_limit, upper_limit = minimum + 1, maximum - 1
    rounded_values = rounded_values.clip(lower_limit, upper_limit)

    creates_nodata = np.isin(rounded_values, nodata_values[nodata_values != 0])
    quantized_values = values.copy()
    quantized_values[is_interior] = np.where(creates_nodata, interior_values, rounded_values)
    return quantized_values


@np.errstate(all="ignore")
def _round_floats(values: np.ndarray, max_error: float) -> np.ndarray:
    """Return the nearest grid points, or an infinity for a grid point outside the range of the dtype."""
    _, exponent = math.frexp(max_error)
    step = np.float64(2.0 ** min(exponent, 1023))  # A power of two makes the arithmetic exact.
    grid_indices = np.rint(values / step)
    rounded_values = (grid_indices * step + 0.0).astype(values.dtype)  # Adding 0.0 converts -0.0 to 0.0.
    is_on_grid = np.isinf(grid_indices)  # The index overflows only if `step` is far below the value's precision.
    return np.where(is_on_grid, values, rounded_values)


def _round_integers(values: np.ndarray, max_error: float) -> np.ndarray:
    """Return the nearest grid points, saturated to the range of the dtype."""
    limits = np.iinfo(values.dtype)
    half_step = min(int(max_error), limits.max // 2)
    step = 2 * half_step + 1
    remainders = values % step
    rounds_up = remainders > half_step
    rounded_values = np.where(rounds_up, values + (step - remainders), values - remainders)
    rounded_values[rounds_up & (rounded_values < values)] = limits.max
    rounded_values[~rounds_up & (rounded_values > values)] = limits.min
    return rounded_values


def _list_possible_nodata_values(dtype: np.dtype, fill_value: np.ndarray) -> np.ndarray:
    """Return the values that stay exact even if they are neither the minimum nor the maximum."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    nodata_values = [fill_value.item(), limits.min, limits.max]
    if dtype.kind == "i":
        nodata_values.append(limits.min + 1)
    nodata_values += [value for value in _CONVENTIONAL_NODATA_VALUES if float(limits.min) <= value <= float(limits.max)]
    return np.array(nodata_values, dtype)
