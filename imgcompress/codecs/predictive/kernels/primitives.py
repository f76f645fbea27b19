"""Array access and bit operations for kernels."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from imgcompress.codecs.predictive.kernels.compilation import compile_inline
from imgcompress.codecs.predictive.kernels.constants import ENTRY_COLUMN_COUNT


@compile_inline
def load_element(array: np.ndarray, index: int) -> Any:
    """Return an element as int64. An unsigned index omits the test for negative indices, which prevents SIMD code."""
    return np.int64(array[np.uint64(index)])


@compile_inline
def store_element(array: np.ndarray, index: int, value: int) -> None:
    """Set an element, truncating `value` to the dtype of `array`."""
    array[np.uint64(index)] = value


@compile_inline
def load_entry_field(entries: np.ndarray, entry_index: int, column: int) -> int:
    """Return one column of a flattened table of entries."""
    return load_element(entries, entry_index * ENTRY_COLUMN_COUNT + column)


@compile_inline
def clamp_value(value: int, min_value: int, max_value: int) -> int:
    """Return the nearest value in the inclusive range."""
    return min(max(value, min_value), max_value)


def _define_floor_log2(typing_context: Any, value_type: Any) -> Any:
    """Return the signature and the code generator of `compute_floor_log2`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        leading_zero_count = builder.ctlz(arguments[0], context.get_constant(types.boolean, False))
        return builder.xor(leading_zero_count, context.get_constant(types.int64, 63))

    return types.int64(types.int64), generate_code


# The index of the highest set bit of a positive int64, which takes one instruction on most CPUs.
compute_floor_log2: Any = intrinsic(_define_floor_log2)
