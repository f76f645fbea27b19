"""Tests of the serialization primitives."""

import numpy as np
import pytest

from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import (
    BinaryReader,
    decode_zigzag,
    encode_zigzag,
    serialize_deflated,
    serialize_integer_arrays,
    serialize_integer_rows,
    serialize_length_prefixed,
)

DEFLATE_STREAM = serialize_deflated(bytes(8))[1:]  # Without the one-byte length prefix.


def test_arrays_have_the_same_bytes_together_and_separately():
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-(2**bit_count), 2**bit_count, rng.integers(1, 5, 2)) for bit_count in range(60)]

    assert serialize_integer_arrays(arrays) == list(map(serialize_integer_rows, arrays))


@pytest.mark.parametrize("seed", range(20))
def test_integer_rows_round_trip(seed):
    rng = np.random.default_rng(seed)
    shape = (3, 400_000) if seed == 0 else rng.integers(1, 60, 2)  # The shape of seed 0 has two row groups.
    max_magnitude = 2 ** int(rng.integers(1, 56))
    rows = rng.integers(-max_magnitude, max_magnitude, shape)
    if seed % 2:
        rows = rows.cumsum(axis=1)  # Cumulative rows are stored as differences.

    reader = BinaryReader(serialize_integer_rows(rows))

    np.testing.assert_array_equal(reader.read_integer_rows("rows", *rows.shape), rows)
    assert reader.remaining_bytes == 0


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_zigzag_coding_covers_the_range_of_the_dtype(dtype):
    dtype_info = np.iinfo(dtype)
    values = np.array([0, -1, 1, -2, dtype_info.max, dtype_info.min], dtype)
    max_code = 2**dtype_info.bits - 1

    codes = encode_zigzag(values)

    assert codes.tolist() == [0, 1, 2, 3, max_code - 1, max_code]
    np.testing.assert_array_equal(decode_zigzag(codes), values, strict=True)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        pytest.param(b"\x00", "lane_count at offset 0 is 0; expected 1 to 100", id="below-minimum"),
        pytest.param(b"\x65", "lane_count at offset 0 is 101; expected 1 to 100", id="above-maximum"),
        pytest.param(b"\x81" * 9 + b"\x00", "lane_count at offset 0 is a varint longer than 9 bytes", id="too-long"),
        pytest.param(b"\x81", "lane_count at offset 1 has length 1; expected 0 to 0", id="truncated"),
    ],
)
def test_invalid_varint_error_names_field_and_offset(data, expected_message):
    with pytest.raises(DamagedFileError, match=expected_message):
        BinaryReader(data).read_varint("lane_count", 1, 100)


@pytest.mark.parametrize(
    ("stream", "expected_bytes", "expected_message"),
    [
        pytest.param(DEFLATE_STREAM, 7, "more than the expected 7 bytes", id="too-long"),
        pytest.param(DEFLATE_STREAM, 9, "8 bytes; expected 9", id="too-short"),
        pytest.param(DEFLATE_STREAM + b"ab", 8, "2 bytes after its deflate stream", id="trailing-bytes"),
        pytest.param(b"", 0, "without a final block", id="unterminated"),
        pytest.param(b"\xff", 8, "not a valid deflate stream", id="invalid-block-type"),
    ],
)
def test_invalid_deflate_stream_is_rejected(stream, expected_bytes, expected_message):
    with pytest.raises(DamagedFileError, match=f"mask .*{expected_message}"):
        BinaryReader(serialize_length_prefixed(stream)).read_deflated("mask", expected_bytes)
