"""The linear mapping from stored samples to physical values, as FITS, DICOM and NIfTI headers declare it."""

import math
from typing import NamedTuple

import numpy as np

from imgcompress.image.stack import StackSpec
from imgcompress.utils.parallel import split_into_blocks

# A reader rounds the product and the sum, for both the original and the decoded sample.
_ROUNDING_ERROR_COUNT = 4


class SampleScaling(NamedTuple):
    """The physical value of a sample is ``sample * scale + offset``."""

    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_valid(self) -> bool:
        return math.isfinite(self.scale) and math.isfinite(self.offset) and self.scale != 0

    def convert_samples(self, samples: np.ndarray, nodata_value: np.generic | None) -> np.ndarray:
        """Return the physical values of `samples`, with NaN for `nodata_value`."""
        values = np.empty(samples.shape, get_physical_dtype(samples.dtype))
        flat_samples = samples.reshape(-1)
        flat_values = values.reshape(-1)
        with np.errstate(over="ignore", invalid="ignore"):
            for block_slice in split_into_blocks(samples.size, 1):
                flat_values[block_slice] = flat_samples[block_slice] * np.float64(self.scale) + self.offset
        if nodata_value is not None:
            values[samples == nodata_value] = np.nan
        return values

    def convert_error_bound(self, physical_bound: float, spec: StackSpec) -> float:
        """Return the bound on stored samples that guarantees `physical_bound` despite the rounding of a reader."""
        if self == IDENTITY_SCALING:
            return physical_bound
        magnitude = max(abs(spec.low), abs(spec.high)) * abs(self.scale) + abs(self.offset)
        epsilon = float(np.finfo(get_physical_dtype(spec.dtype)).eps)
        # Every physical value of integer samples is a multiple of the reciprocal of this power of 2.
        denominator = max(self.scale.as_integer_ratio()[1], self.offset.as_integer_ratio()[1])
        is_exact = spec.dtype.kind != "f" and magnitude * epsilon <= 1 / denominator
        margin = 0 if is_exact else _ROUNDING_ERROR_COUNT * magnitude * epsilon / 2
        return max(physical_bound - margin, 0) / abs(self.scale)


IDENTITY_SCALING = SampleScaling()


def create_scaling(scale: float, offset: float) -> SampleScaling:
    """Return the scaling that a header declares. Raise ValueError if it is not invertible."""
    scaling = SampleScaling(float(scale), float(offset))
    if not scaling.is_valid:
        raise ValueError(f"the scale is {scale} and the offset {offset}; expected finite values and a nonzero scale")
    return scaling


def get_physical_dtype(stored_dtype: np.dtype) -> np.dtype:
    """Return the smallest of float32 and float64 that represents the stored samples, as astropy does."""
    return np.promote_types(stored_dtype, np.float32)
