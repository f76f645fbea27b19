"""Error bounds, and the uniform scalar quantizer with which the error-bounded codecs guarantee them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.preprocessing import PreprocessedStack, compute_range_width
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_exact_values, serialize_varint
from imgcompress.options.target import Target, TargetKind
from imgcompress.utils.parallel import split_into_blocks

# These constants are part of the format.
_MAX_LEVEL = (1 << 31) - 1
_MAX_UINT16_LEVEL = 65535
_MAX_STEP_TO_PEAK_RATIO = 4
_INTEGER_PEAK_LIMIT = 2.0**50  # Below this limit, float64 arithmetic on integer samples is exact.
_PER_FRAME_FLAG = 1
_PER_CHANNEL_FLAG = 2

_BLOCK_SAMPLE_COUNT = 1 << 16  # A block of this size fits in the CPU cache.
_MAX_BAND_FRAME_COUNT = 8  # Up to this count, frames may be microscopy channels that are stored as pages.
_FLOAT64_RELATIVE_MARGIN = 2e-15
_SCALAR_SHAPE = (1, 1, 1, 1)


def compute_band_ranges(stack: PreprocessedStack) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the maximum inlier of each band, in a shape that broadcasts against the stack."""
    lows, highs = stack.plane_extrema
    if stack.excluded_mask is not None:
        is_included = ~stack.excluded_mask
        lows = stack.values.min(axis=1, where=is_included, initial=stack.spec.high).min(axis=1)
        highs = stack.values.max(axis=1, where=is_included, initial=stack.spec.low).max(axis=1)
    if len(lows) > _MAX_BAND_FRAME_COUNT and not stack.has_bands_as_frames:
        lows = lows.min(axis=0, keepdims=True)
        highs = highs.max(axis=0, keepdims=True)
    return np.minimum(lows, highs)[:, None, None], highs[:, None, None]


def compute_error_bounds(stack: PreprocessedStack, target: Target) -> np.ndarray:
    """Return the maximum absolute error of each band, in a shape that broadcasts against the stack.

    The bounds never exceed the peak, and they are integral for an integer dtype.
    """
    spec = stack.spec
    if target.kind == TargetKind.MAX_RELATIVE_ERROR:
        lows, highs = compute_band_ranges(stack)
        bounds = target.value * compute_range_width(lows, highs)
    else:
        bounds = np.full(_SCALAR_SHAPE, min(target.value, spec.peak), np.float64)
    is_float = spec.dtype.kind == "f"
    if not is_float:
        bounds = np.floor(bounds * (1 + 1e-15))
    # A decoded sample that equals the no-data value is changed to an adjacent value, which can increase its error.
    nodata_value = stack.nodata_value
    if nodata_value is None or not spec.low < nodata_value.item() < spec.high:
        return bounds
    if is_float:
        nodata_spacing = float(np.spacing(np.asarray(nodata_value)))
        return bounds - 2 * abs(nodata_spacing)
    return np.maximum(bounds - 1, 0)


@dataclass(frozen=True, eq=False)
class UniformQuantizer:
    """Evenly spaced reconstruction values for each band: ``low + level * step``.

    `lows` and `steps` have the same shape, which broadcasts against the stack. A *scaled value* is an unrounded level.
    """

    spec: StackSpec
    lows: np.ndarray
    steps: np.ndarray

    @classmethod
    def from_error_bound(cls, stack: PreprocessedStack, target: Target) -> "UniformQuantizer":
        """Create the quantizer with the largest steps whose error, including all rounding, is within the bound."""
        spec = stack.spec
        bounds = compute_error_bounds(stack, target)
        if target.kind == TargetKind.MAX_RELATIVE_ERROR:
            lows, highs = compute_band_ranges(stack)
        else:
            lows, highs = np.array([spec.low, spec.high], spec.dtype).reshape(2, *_SCALAR_SHAPE)
        if spec.dtype.kind != "f":
            return cls(spec, lows, 2 * bounds + 1)
        # The margin covers the rounding of a reconstruction value to the dtype, and the float64 arithmetic before it.
        dtype_info = np.finfo(spec.dtype)
        max_magnitudes = np.maximum(np.abs(lows), np.abs(highs)).astype(np.float64) + bounds
        relative_margin = float(dtype_info.eps) / 2 + _FLOAT64_RELATIVE_MARGIN
        margins = max_magnitudes * relative_margin + float(dtype_info.smallest_subnormal)
        steps = np.where(lows == highs, spec.peak, 2 * (bounds - margins))
        return cls(spec, lows, steps)

    @classmethod
    def from_relative_step(cls, spec: StackSpec, relative_step: float) -> "UniformQuantizer":
        """Create a quantizer with one step for all bands. `relative_step` is a fraction of the peak."""
        min_step = 0 if spec.dtype.kind == "f" else 1
        step = min(max(relative_step * spec.peak, min_step), 2 * spec.peak)
        return cls(spec, np.full(_SCALAR_SHAPE, spec.low, spec.dtype), np.full(_SCALAR_SHAPE, step, np.float64))

    @property
    def level_dtype(self) -> np.dtype:
        max_level = self.spec.peak / self.steps.min()
        return np.dtype(np.uint16) if max_level < _MAX_UINT16_LEVEL else np.dtype(np.uint32)

    @property
    def is_valid(self) -> bool:
        """Whether the format can represent this quantizer."""
        return _find_format_violation(self) is None

    def scale_samples(self, values: np.ndarray) -> np.ndarray:
        """Return the scaled values of a stack as float32."""
        scaled_values = np.empty(values.shape, np.float32)
        for region, quantizer in self._iterate_blocks():
            scaled_values[region] = quantizer._scale_block(values[region])
        return scaled_values

    def quantize_samples(self, values: np.ndarray) -> np.ndarray:
        """Return the nearest level of each sample of a stack."""
        levels = np.empty(values.shape, self.level_dtype)
        for region, quantizer in self._iterate_blocks():
            levels[region] = np.rint(quantizer._scale_block(values[region]))
        return levels

    def reconstruct_samples(self, scaled_values: np.ndarray) -> np.ndarray:
        """Convert levels or scaled values to samples, with one product and one sum, which are platform-independent."""
        dtype = self.spec.dtype
        high = np.array([self.spec.high], dtype)
        samples = np.empty(scaled_values.shape, dtype)
        for region, quantizer in self._iterate_blocks():
            range_widths = compute_range_width(quantizer.lows, high)
            offsets = (scaled_values[region] * quantizer.steps).clip(0, range_widths)
            if dtype.kind != "f":
                np.rint(offsets, out=offsets)
                offsets = offsets.astype(f"u{dtype.itemsize}").view(dtype)
            samples[region] = quantizer.lows + offsets
        return samples

    def _scale_block(self, values: np.ndarray) -> np.ndarray:
        """Return float64 scaled values. An inpainted sample can be below `lows`, and is clipped to that bound."""
        offsets = compute_range_width(self.lows, np.maximum(values, self.lows))
        return np.divide(offsets, self.steps, out=offsets)

    def _iterate_blocks(self) -> Iterator[tuple[tuple[slice, slice], "UniformQuantizer"]]:
        """Yield the (frames, rows) slices of each block, and the quantizer of its frames."""
        frame_count, height, width, channel_count = self.spec.shape
        for frame_slice in split_into_blocks(frame_count, height * width * channel_count, _BLOCK_SAMPLE_COUNT):
            quantizer = self
            if len(self.lows) > 1:
                quantizer = UniformQuantizer(self.spec, self.lows[frame_slice], self.steps[frame_slice])
            for row_slice in split_into_blocks(height, width * channel_count, _BLOCK_SAMPLE_COUNT):
                yield (frame_slice, row_slice), quantizer


def serialize_quantizer(quantizer: UniformQuantizer) -> bytes:
    """Serialize `quantizer` as a grid; see docs/exact-streams.md."""
    frame_count, _, _, channel_count = quantizer.lows.shape
    flags = 0
    if frame_count > 1:
        flags |= _PER_FRAME_FLAG
    if channel_count > 1:
        flags |= _PER_CHANNEL_FLAG
    return serialize_varint(flags) + serialize_exact_values(quantizer.lows) + serialize_exact_values(quantizer.steps)


def parse_quantizer(reader: BinaryReader, spec: StackSpec) -> UniformQuantizer:
    """Parse and validate the output of `serialize_quantizer`."""
    flags = reader.read_varint("quantizer_flags", 0, _PER_FRAME_FLAG | _PER_CHANNEL_FLAG)
    frame_count = spec.frame_count if flags & _PER_FRAME_FLAG else 1
    channel_count = spec.channel_count if flags & _PER_CHANNEL_FLAG else 1
    shape = (frame_count, 1, 1, channel_count)
    lows = reader.read_exact_values("quantizer_lows", math.prod(shape), spec.dtype)
    steps = reader.read_exact_values("quantizer_steps", math.prod(shape), np.dtype(np.float64))
    quantizer = UniformQuantizer(spec, lows.reshape(shape), steps.reshape(shape))
    violation = _find_format_violation(quantizer)
    if violation is not None:
        raise DamagedFileError(violation)
    return quantizer


def _find_format_violation(quantizer: UniformQuantizer) -> str | None:
    """Return a description of the first parameter that is outside the range of the format, or None."""
    spec = quantizer.spec
    min_step = spec.peak / _MAX_LEVEL
    max_step = _MAX_STEP_TO_PEAK_RATIO * spec.peak
    is_valid_step = (quantizer.steps > min_step) & (quantizer.steps <= max_step)
    if not is_valid_step.all():
        step = quantizer.steps[~is_valid_step][0]
        return f"quantizer step is {step}; expected more than {min_step:g} and at most {max_step:g}"
    is_valid_low = (quantizer.lows >= spec.low) & (quantizer.lows <= spec.high)
    if not is_valid_low.all():
        return f"quantizer low is {quantizer.lows[~is_valid_low][0]}; expected {spec.low} to {spec.high}"
    if spec.dtype.kind != "f" and spec.peak >= _INTEGER_PEAK_LIMIT:
        return f"peak of a quantized {spec.dtype} stack is {spec.peak:g}; expected less than {_INTEGER_PEAK_LIMIT:g}"
    return None
