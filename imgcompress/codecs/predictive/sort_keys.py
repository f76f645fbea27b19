"""Order-preserving conversion between samples and *keys*, which are unsigned integers of the same width.

The conversions are part of the format.
"""

import numpy as np

from imgcompress.codecs.entropy.bit_fields import parse_wide_fields, serialize_wide_fields
from imgcompress.lrk.binary import BinaryReader, serialize_exact_values

_MAX_SHIFT = 63


def get_key_dtype(dtype: np.dtype) -> np.dtype:
    """Return the unsigned dtype that has the width of `dtype`."""
    return np.dtype(f"u{dtype.itemsize}")


def encode_keys(values: np.ndarray) -> np.ndarray:
    """Return the key of each element of `values`."""
    bits = values.view(get_key_dtype(values.dtype))
    sign_mask = _get_sign_mask(values.dtype)
    if values.dtype.kind == "f":
        return np.where(bits >= sign_mask, ~bits, bits | sign_mask)
    return bits ^ sign_mask if values.dtype.kind == "i" else bits


def decode_keys(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Invert `encode_keys` for samples of `dtype`."""
    sign_mask = _get_sign_mask(dtype)
    if dtype.kind == "f":
        return np.where(keys >= sign_mask, keys ^ sign_mask, ~keys).view(dtype)
    bits = keys ^ sign_mask if dtype.kind == "i" else keys
    return bits.view(dtype)


def linearize_floats(values: np.ndarray, threshold_exponent: int) -> tuple[np.ndarray, bytes]:
    """Return keys that are evenly spaced below a threshold, and the serialized bits that these keys discard.

    Floats are dense near 0, so their ordinary keys have a large discontinuity at a change of sign. The linearized keys
    are those of a floating-point type whose subnormal range ends at the biased exponent `threshold_exponent`.
    """
    mantissa_bit_count = np.finfo(values.dtype).nmant
    key_dtype = get_key_dtype(values.dtype)
    sign_mask = _get_sign_mask(values.dtype)
    bits = values.view(key_dtype)
    magnitudes = (bits & ~sign_mask).astype(np.int64)
    exponents = np.clip(magnitudes >> mantissa_bit_count, 1, threshold_exponent)
    significands = magnitudes - ((exponents - 1) << mantissa_bit_count)
    shifts = np.minimum(threshold_exponent - exponents, _MAX_SHIFT)
    linear_magnitudes = significands >> shifts

    is_truncated = (linear_magnitudes > 0) & (shifts > 0)
    discarded_bits = (significands - (linear_magnitudes << shifts))[is_truncated]
    side_info = serialize_wide_fields(discarded_bits, shifts[is_truncated])
    del discarded_bits
    is_underflow = linear_magnitudes == 0
    if is_underflow.any():
        side_info += serialize_exact_values(magnitudes[is_underflow].astype(key_dtype))
    linear_bits = linear_magnitudes.astype(key_dtype) | (bits & sign_mask)
    return encode_keys(linear_bits.view(values.dtype)), side_info


def delinearize_floats(keys: np.ndarray, threshold_exponent: int, reader: BinaryReader, dtype: np.dtype) -> np.ndarray:
    """Invert `linearize_floats`, reading the discarded bits from `reader`."""
    mantissa_bit_count = np.finfo(dtype).nmant
    key_dtype = get_key_dtype(dtype)
    sign_mask = _get_sign_mask(dtype)
    bits = decode_keys(keys, dtype).view(key_dtype)
    linear_magnitudes = (bits & ~sign_mask).astype(np.int64)
    # The exponent that frexp returns for an integer is its bit length.
    shifts = mantissa_bit_count + 1 - np.frexp(linear_magnitudes)[1]
    shifts = shifts.clip(0, threshold_exponent - 1).astype(np.int64)
    magnitudes = linear_magnitudes << shifts
    magnitudes += (threshold_exponent - shifts - 1) << mantissa_bit_count

    is_truncated = (linear_magnitudes > 0) & (shifts > 0)
    magnitudes[is_truncated] += parse_wide_fields(reader, shifts[is_truncated])
    is_underflow = linear_magnitudes == 0
    if is_underflow.any():
        underflow_count = int(np.count_nonzero(is_underflow))
        magnitudes[is_underflow] = reader.read_exact_values("underflow_magnitudes", underflow_count, key_dtype)
    return (magnitudes.astype(key_dtype) | (bits & sign_mask)).view(dtype)


def _get_sign_mask(dtype: np.dtype) -> np.unsignedinteger:
    return get_key_dtype(dtype).type(1 << (8 * dtype.itemsize - 1))
