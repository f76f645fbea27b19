"""The declared no-data value: missing samples retain it, and no valid sample may decode to it."""

import numpy as np

from imgcompress.image.metadata import Metadata


def parse_nodata_value(metadata: Metadata, dtype: np.dtype) -> np.generic | None:
    """Return the declared no-data value, or None if there is no finite one that `dtype` can represent."""
    if not metadata.nodata:
        return None
    try:
        text = metadata.nodata.decode().replace(",", ".")
        is_integer = text.strip().lstrip("-").isdigit()
        number = int(text) if is_integer else float(text)
        with np.errstate(over="ignore"):
            nodata_value = dtype.type(number)
    except (ValueError, OverflowError):
        return None
    is_representable = dtype.kind == "f" or nodata_value == number
    return nodata_value if np.isfinite(nodata_value) and is_representable else None


def restore_masked_samples(
    samples: np.ndarray,
    nodata_value: np.generic | None,
    high: float,
    mask: np.ndarray | None = None,
    masked_values: np.ndarray | None = None,
) -> None:
    """Postprocess the output of a lossy codec in place, for both the decoder and the error metrics.

    Samples that equal `nodata_value` move by the smallest step toward the value range, whose maximum is `high`. Then
    the 1-D `masked_values` are written where `mask` is true. This procedure is part of the format.
    """
    if nodata_value is not None:
        samples[samples == nodata_value] = _compute_adjacent_value(nodata_value, samples.dtype, high)
    if mask is not None:
        samples[mask] = masked_values


def _compute_adjacent_value(nodata_value: np.generic, dtype: np.dtype, high: float) -> np.generic | int:
    is_below_high = nodata_value.item() < high
    if dtype.kind == "f":
        direction = np.inf if is_below_high else -np.inf
        return np.nextafter(nodata_value, direction, dtype=dtype)
    if is_below_high or nodata_value == np.iinfo(dtype).min:
        return nodata_value.item() + 1
    return nodata_value.item() - 1
