"""The unquantized factors of a result with their conventional names, for `--factors`."""

import numpy as np

from imgcompress.backends.registry import BACKENDS
from imgcompress.pipeline.results import EncodingResult


def get_named_factors(result: EncodingResult) -> dict[str, np.ndarray]:
    """Return the factors by name. Factors of multiple matrices are zero-padded to one shape and stacked on axis 0."""
    backend = BACKENDS[result.metrics.method]
    arrays_by_matrix = [backend.export_factors(factors) for factors in result.factors]
    if any(result.shifts):
        for arrays, shift in zip(arrays_by_matrix, result.shifts, strict=True):
            arrays["shift"] = np.array(shift)
    if len(arrays_by_matrix) == 1:
        return arrays_by_matrix[0]
    return {name: _stack_with_padding([arrays[name] for arrays in arrays_by_matrix]) for name in arrays_by_matrix[0]}


def _stack_with_padding(arrays: list[np.ndarray]) -> np.ndarray:
    shapes = [array.shape for array in arrays]
    max_shape = [max(lengths) for lengths in zip(*shapes, strict=True)]
    dtype = np.result_type(*{array.dtype for array in arrays})
    stacked_arrays = np.zeros((len(arrays), *max_shape), dtype)
    for index, array in enumerate(arrays):
        region: tuple = (index, *map(slice, array.shape))
        stacked_arrays[region] = array
    return stacked_arrays
