"""Serialization and parsing of the LOWR, BASE and COEF chunks. See "The low-rank payload" in docs/format.md."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.lowrank.batching import split_into_batches
from imgcompress.codecs.lowrank.layout import Layout, MatrixShape, PlaneRanges
from imgcompress.codecs.lowrank.quantized_factors import MAX_EXPONENT, QuantizedFactors
from imgcompress.exceptions import DamagedFileError
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import (
    BinaryReader,
    serialize_exact_values,
    serialize_integer_arrays,
    serialize_integer_rows,
    serialize_length_prefixed,
    serialize_varint,
)
from imgcompress.options.methods import MAX_PATCH_SIZE
from imgcompress.options.types import FactorizationOptions
from imgcompress.utils.parallel import map_parallel

# These constants are part of the format. A layout is stored as its index.
_LAYOUT_NAMES = ("planes", "patches", "pixels", "images")
_MAX_METHOD_NAME_BYTES = 32
_LABEL_FACTOR_FLAG = 1
_CENTERED_FLAG = 2
_TRUNCATABLE_FLAG = 4
_PER_PLANE_FLAG = 8
_STANDARDIZED_FLAG = 16
_COLUMN_SCALE_DTYPE = np.dtype(np.float32)


class PayloadHeader(NamedTuple):
    """The fields of a payload that precede its stacks."""

    method_name: str  # Informational; decoding does not depend on it.
    layout: Layout
    has_label_factor: bool
    is_centered: bool
    is_truncatable: bool
    plane_ranges: Sequence[PlaneRanges]  # One entry per stack of the image in per-plane mode; otherwise empty.
    is_standardized: bool = False

    @classmethod
    def from_factors(
        cls, options: FactorizationOptions, factors: QuantizedFactors, plane_ranges: Sequence[PlaneRanges] = ()
    ) -> "PayloadHeader":
        """Create the header of a payload whose matrices have the same kinds of arrays as `factors`."""
        return cls(
            method_name=options.method.name,
            layout=Layout(options.layout, options.patch_size),
            has_label_factor=factors.has_label_factor,
            is_centered=factors.mean is not None,
            is_truncatable=options.method.is_truncatable,
            plane_ranges=plane_ranges,
            is_standardized=factors.column_scales is not None,
        )


class QuantizedStack(NamedTuple):
    """The factors of all matrices of a stack, or of one plane in per-plane mode."""

    spec: StackSpec
    is_shifted: bool  # The matrices approximate the samples minus `spec.low`.
    matrices: list[QuantizedFactors]

    def reduce_to_mean_rows(self) -> "QuantizedStack":
        """Return the stack with one row in each left factor. `spec` is unchanged, because it is not serialized."""
        return self._replace(matrices=[matrix.reduce_to_mean_row() for matrix in self.matrices])


class CompressedFactors(NamedTuple):
    """The rank of one matrix, and functions that decompress its arrays once."""

    rank: int
    has_label_factor: bool
    decode_exponents: Callable[[], np.ndarray]
    decode_left: Callable[[], np.ndarray]
    decode_right: Callable[[], np.ndarray]
    decode_mean: Callable[[], np.ndarray] | None
    column_scales: np.ndarray | None

    def decode_factors(self, max_rank: int | None) -> QuantizedFactors:
        """Decompress and validate the arrays. If `max_rank` is not None, retain only the leading components."""
        (exponents,) = self.decode_exponents()
        left = self.decode_left()
        right = self.decode_right()
        mean = self.decode_mean() if self.decode_mean else None
        _check_value_range("gain_exponents", exponents, -MAX_EXPONENT, MAX_EXPONENT)
        if self.has_label_factor:
            _check_value_range("labels", left, 0, self.rank - 1)
        if max_rank:
            exponents = np.delete(exponents, slice(max_rank, self.rank))  # The exponent of the mean is last.
        return QuantizedFactors(
            exponents, left[:max_rank], right[:max_rank], mean, self.has_label_factor, self.column_scales
        )


class CompressedStack(NamedTuple):
    """A `QuantizedStack` whose arrays are not decompressed yet."""

    spec: StackSpec
    is_shifted: bool
    matrices: list[CompressedFactors]

    def decode_matrices(self, max_rank: int | None = None) -> QuantizedStack:
        """Decompress the factors of all matrices. If `max_rank` is not None, retain only the leading components."""
        matrices = [matrix.decode_factors(max_rank) for matrix in self.matrices]
        return QuantizedStack(self.spec, self.is_shifted, matrices)


def serialize_payload(header: PayloadHeader, stacks: Sequence[QuantizedStack]) -> bytes:
    """Return the content of the LOWR chunk."""
    first_matrix = stacks[0].matrices[0]
    values_per_matrix = first_matrix.left.size + first_matrix.right.size
    fields = [_serialize_header(header)]
    for stack in stacks:
        fields.append(serialize_varint(int(stack.is_shifted)))
        matrix_size = stack.matrices[0].left.shape[1] * stack.matrices[0].right.shape[1]
        batches = [stack.matrices[batch_slice] for batch_slice in split_into_batches(len(stack.matrices), matrix_size)]
        fields += map_parallel(_serialize_batch, batches, values_per_matrix)
    return b"".join(fields)


def parse_payload(payload: memoryview, specs: Sequence[StackSpec]) -> tuple[PayloadHeader, list[CompressedStack]]:
    """Parse the structure of a LOWR chunk for the stacks in `specs`, without decompressing the factors."""
    reader = BinaryReader(payload)
    header = _read_header(reader, specs)
    if header.plane_ranges:
        specs = [spec for ranges in header.plane_ranges for spec in ranges.create_plane_specs()]
    stacks = []
    for spec in specs:
        is_shifted = bool(reader.read_varint("is_shifted", 0, 1))
        shape = header.layout.get_matrix_shape(spec.shape)
        matrices = [_read_factors(reader, header, shape) for _ in range(shape.matrix_count)]
        stacks.append(CompressedStack(spec, is_shifted, matrices))
    reader.check_end("LOWR payload")
    return header, stacks


def parse_shared_basis(content: memoryview, spec: StackSpec) -> tuple[PayloadHeader, list[CompressedStack]]:
    """Parse the BASE chunk of a file with `spec`. It is the LOWR chunk of one row of a single matrix."""
    layout = _read_header(BinaryReader(content), specs=[]).layout
    header, stacks = parse_payload(content, [layout.get_row_spec(spec)])
    if layout.name == "planes" or header.plane_ranges:
        raise DamagedFileError("the BASE chunk has one matrix per plane; expected a single matrix")
    return header, stacks


def serialize_coefficients(factors: QuantizedFactors) -> bytes:
    """Return the content of the COEF chunk, which is the left factor."""
    return serialize_integer_rows(factors.left)


def parse_coefficients(
    payload: memoryview, spec: StackSpec, header: PayloadHeader, basis_stacks: Sequence[CompressedStack]
) -> CompressedStack:
    """Combine the COEF chunk of a slab with `spec`, and the result of `parse_shared_basis`."""
    (basis_stack,) = basis_stacks
    expected_spec = basis_stack.spec
    if header.layout.get_row_spec(spec) != expected_spec:
        raise DamagedFileError(
            f"the slab has the shape {spec.shape} and the range {spec.low} to {spec.high}; expected rows "
            f"of {expected_spec.shape[1:]} and the range {expected_spec.low} to {expected_spec.high}"
        )
    (basis,) = basis_stack.matrices
    reader = BinaryReader(payload)
    row_count = header.layout.get_matrix_shape(spec.shape).row_count
    decode_left = reader.read_deferred_integer_rows(
        "left_factor", 1 if basis.has_label_factor else basis.rank, row_count
    )
    reader.check_end("COEF payload")
    return CompressedStack(spec, basis_stack.is_shifted, [basis._replace(decode_left=decode_left)])


def _serialize_header(header: PayloadHeader) -> bytes:
    flags = 0
    if header.has_label_factor:
        flags |= _LABEL_FACTOR_FLAG
    if header.is_centered:
        flags |= _CENTERED_FLAG
    if header.is_truncatable:
        flags |= _TRUNCATABLE_FLAG
    if header.plane_ranges:
        flags |= _PER_PLANE_FLAG
    if header.is_standardized:
        flags |= _STANDARDIZED_FLAG
    fields = [
        serialize_length_prefixed(header.method_name.encode()),
        serialize_varint(_LAYOUT_NAMES.index(header.layout.name)),
        serialize_varint(header.layout.patch_size),
        serialize_varint(flags),
        *(serialize_exact_values(ranges.extrema) for ranges in header.plane_ranges),
    ]
    return b"".join(fields)


def _serialize_batch(batch: Sequence[QuantizedFactors]) -> bytes:
    """Serialize the factors of consecutive matrices."""
    fields_by_array = [
        serialize_integer_arrays([factors.exponents[None] for factors in batch]),
        serialize_integer_arrays([factors.left for factors in batch]),
        serialize_integer_arrays([factors.right for factors in batch]),
        serialize_integer_arrays([factors.mean for factors in batch if factors.mean is not None]),
        [serialize_exact_values(factors.column_scales) for factors in batch if factors.column_scales is not None],
    ]
    rank_fields = [serialize_varint(factors.rank) for factors in batch]
    fields_by_matrix = zip(rank_fields, *filter(None, fields_by_array), strict=True)
    return b"".join(chain.from_iterable(fields_by_matrix))


def _read_header(reader: BinaryReader, specs: Sequence[StackSpec]) -> PayloadHeader:
    method_name = bytes(reader.read_length_prefixed("method_name"))
    if len(method_name) > _MAX_METHOD_NAME_BYTES:
        raise DamagedFileError(f"method_name has {len(method_name)} bytes; expected 1 to {_MAX_METHOD_NAME_BYTES}")
    if not method_name.isalnum():
        raise DamagedFileError(f"method_name is {method_name!r}; expected ASCII letters and digits")
    layout_index = reader.read_varint("layout", 0, len(_LAYOUT_NAMES) - 1)
    layout_name = _LAYOUT_NAMES[layout_index]
    patch_size = reader.read_varint("patch", 1, MAX_PATCH_SIZE)
    flags = reader.read_varint("flags", 0, _STANDARDIZED_FLAG | _PER_PLANE_FLAG | _TRUNCATABLE_FLAG | _CENTERED_FLAG)
    if flags & _LABEL_FACTOR_FLAG and flags & (_CENTERED_FLAG | _TRUNCATABLE_FLAG | _STANDARDIZED_FLAG):
        raise DamagedFileError(f"flags is {flags}; expected only the per-plane flag with a label factor")
    plane_ranges = [_read_plane_ranges(reader, spec) for spec in specs] if flags & _PER_PLANE_FLAG else []
    return PayloadHeader(
        method_name=method_name.decode(),
        layout=Layout(layout_name, patch_size),
        has_label_factor=bool(flags & _LABEL_FACTOR_FLAG),
        is_centered=bool(flags & _CENTERED_FLAG),
        is_truncatable=bool(flags & _TRUNCATABLE_FLAG),
        plane_ranges=plane_ranges,
        is_standardized=bool(flags & _STANDARDIZED_FLAG),
    )


def _read_plane_ranges(reader: BinaryReader, spec: StackSpec) -> PlaneRanges:
    plane_count = spec.frame_count * spec.channel_count
    if plane_count > reader.remaining_bytes:
        raise DamagedFileError(
            f"plane_count is {plane_count}; expected at most {reader.remaining_bytes}, the number of remaining bytes"
        )
    extrema = reader.read_exact_values("plane_ranges", 2 * plane_count, spec.dtype).reshape(2, plane_count)
    min_values, max_values = extrema
    is_valid = (spec.low <= min_values) & (min_values <= max_values) & (max_values <= spec.high)
    if not is_valid.all():
        plane_index = int(is_valid.argmin())
        raise DamagedFileError(
            f"the range of plane {plane_index} is {min_values[plane_index]} to {max_values[plane_index]}; "
            f"expected an ordered range within {spec.low} to {spec.high}"
        )
    return PlaneRanges(spec, extrema)


def _read_factors(reader: BinaryReader, header: PayloadHeader, shape: MatrixShape) -> CompressedFactors:
    if header.has_label_factor:
        rank = reader.read_varint("rank", 1)
        left_vector_count = 1
    else:
        rank = reader.read_varint("rank", 1, shape.column_count)
        left_vector_count = rank
    exponent_count = left_vector_count + 1 if header.is_centered else left_vector_count

    def defer_rows(field_name: str, row_count: int, column_count: int) -> Callable[[], np.ndarray]:
        return _OnceDecoder(reader.read_deferred_integer_rows(field_name, row_count, column_count))

    return CompressedFactors(
        rank,
        header.has_label_factor,
        decode_exponents=defer_rows("gain_exponents", 1, exponent_count),
        decode_left=defer_rows("left_factor", left_vector_count, shape.row_count),
        decode_right=defer_rows("right_factor", rank, shape.column_count),
        decode_mean=defer_rows("mean", 1, shape.column_count) if header.is_centered else None,
        column_scales=_read_column_scales(reader, shape.column_count) if header.is_standardized else None,
    )


def _read_column_scales(reader: BinaryReader, column_count: int) -> np.ndarray:
    column_scales = reader.read_exact_values("column_scales", column_count, _COLUMN_SCALE_DTYPE)
    if not (np.isfinite(column_scales) & (column_scales > 0)).all():
        raise DamagedFileError("column_scales has a value that is not positive and finite; expected none")
    return column_scales


class _OnceDecoder:
    """A function whose result is retained. It is smaller than `functools.cache`, and a file can have millions."""

    __slots__ = ("_decode", "_rows")

    def __init__(self, decode: Callable[[], np.ndarray]) -> None:
        self._decode = decode
        self._rows: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        if self._rows is None:
            self._rows = self._decode()
        return self._rows


def _check_value_range(field_name: str, values: np.ndarray, min_value: int, max_value: int) -> None:
    if values.min() < min_value or values.max() > max_value:
        raise DamagedFileError(
            f"{field_name} range from {values.min()} to {values.max()}; expected {min_value} to {max_value}"
        )
