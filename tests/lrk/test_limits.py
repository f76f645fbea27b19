"""Tests that a small file which declares a large size or decoding cost is rejected before any large allocation."""

import zlib
from functools import partial

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.lrk.binary import serialize_integer_rows, serialize_length_prefixed, serialize_varint
from imgcompress.lrk.container import MAGIC, serialize_container
from imgcompress.utils import limits
from tests.helpers.lrk import CHECKSUM_BYTES, SIGNATURE_BYTES, append_crc32, parse_file_chunks

MAX_PEAK_BYTES = 20e6

# These values are specified in docs/format.md.
PLANES_LAYOUT = 0
PIXELS_LAYOUT = 2
TRUNCATABLE_FLAG = 4
# The dtype code, the stack flags and the value range.
UINT8_FIELDS = bytes([0, 0])
FLOAT64_FIELDS = bytes([10, 0]) + np.array([0.0, 1.0], "<f8").tobytes()


def serialize_version_1_file(chunks):
    body = serialize_container(chunks)[SIGNATURE_BYTES:-CHECKSUM_BYTES]
    return append_crc32(MAGIC + bytes([1]) + body)


def make_header_chunk(shape, dtype_fields=UINT8_FIELDS):
    default_format = 0
    axis_flags = 0
    stack_count = 1
    return b"".join(map(serialize_varint, (default_format, axis_flags, stack_count, *shape))) + dtype_fields


def make_lowrank_chunks(shape, rank, layout, dtype_fields=UINT8_FIELDS):
    """Return the chunks of a valid file whose factors are all zero."""
    frame_count, height, width, channel_count = shape
    if layout == PLANES_LAYOUT:
        matrix_count = frame_count * channel_count
        row_count = height
        column_count = width
    else:
        matrix_count = 1
        row_count = frame_count * height * width
        column_count = channel_count
    array_shapes = [(1, rank), (rank, row_count), (rank, column_count)]
    serialized_arrays = [serialize_integer_rows(np.zeros(array_shape, np.int8)) for array_shape in array_shapes]
    serialized_matrix = serialize_varint(rank) + b"".join(serialized_arrays)
    patch_size = 8
    is_shifted = False
    payload_header = serialize_length_prefixed(b"svd") + bytes([layout, patch_size, TRUNCATABLE_FLAG, is_shifted])
    return {b"HEAD": make_header_chunk(shape, dtype_fields), b"LOWR": payload_header + serialized_matrix * matrix_count}


def make_oversized_metadata_chunks():
    """Return chunks that declare 3 GiB of metadata. The declared size alone must cause the rejection."""
    deflate_stream = zlib.compress(bytes(99), wbits=-15)
    metadata_payload = serialize_varint(1 << 30) + serialize_length_prefixed(deflate_stream)
    chunks = parse_file_chunks(ic.approximate(np.eye(3), rank=1).data)
    return chunks | dict.fromkeys((b"ICCP", b"EXIF", b"XMPD"), metadata_payload)


CHUNK_FACTORY_BY_LIMIT_UNIT = {
    "bytes of metadata": make_oversized_metadata_chunks,
    "frames": partial(make_lowrank_chunks, (5_000_000, 1, 1, 1), rank=1, layout=PIXELS_LAYOUT),
    "multiplications": partial(make_lowrank_chunks, (1, 6000, 6000, 1), rank=6000, layout=PLANES_LAYOUT),
    "bytes of pixels": partial(
        make_lowrank_chunks, (1, 22_000, 22_000, 4), rank=1, layout=PLANES_LAYOUT, dtype_fields=FLOAT64_FIELDS
    ),
}


@pytest.mark.parametrize("limit_unit", CHUNK_FACTORY_BY_LIMIT_UNIT)
def test_file_that_exceeds_limit_is_rejected_before_decoding(limit_unit, assert_peak_memory_below):
    make_chunks = CHUNK_FACTORY_BY_LIMIT_UNIT[limit_unit]
    data = serialize_version_1_file(make_chunks())
    expected_message = f"{limit_unit} exceed the limit.*--max-pixels"

    with assert_peak_memory_below(MAX_PEAK_BYTES), pytest.raises(ic.InputError, match=expected_message):
        ic.decompress(data)


def test_max_pixels_value_in_error_message_allows_decoding(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAMES", 10)
    data = serialize_version_1_file(make_lowrank_chunks((25, 1, 1, 1), rank=1, layout=PIXELS_LAYOUT))

    with pytest.raises(ic.InputError, match="--max-pixels 1250MP"):
        ic.decompress(data)
    assert ic.decompress(data, max_pixels="1250MP").shape == (25, 1, 1)


@pytest.mark.parametrize(("method", "payload_tag"), [("svd", b"LOWR"), ("compress", b"PTCH")])
@pytest.mark.parametrize(
    ("shape", "expected_message"),
    [
        ((1, 30_000, 30_000, 1), "--max-pixels"),
        ((10**6, 100, 100, 1), "--max-pixels"),
        ((1, 10_000, 10_000, 100), "samples"),
        ((1, 20_000, 20_000, 3), "damaged"),
        ((400_000_000, 1, 1, 3), "frames"),
        ((1, 400_000_000, 1, 3), "damaged"),
    ],
)
def test_oversized_shape_is_rejected_before_allocation(
    small_photo, method, payload_tag, shape, expected_message, assert_peak_memory_below
):
    # The payload is valid for a small image, so only the shape can cause the rejection.
    valid_data = ic.approximate(small_photo, method, psnr=25).data
    payload = parse_file_chunks(valid_data)[payload_tag]
    data = serialize_container({b"HEAD": make_header_chunk(shape), payload_tag: payload})

    with assert_peak_memory_below(MAX_PEAK_BYTES), pytest.raises(ic.InputError, match=expected_message):
        ic.decompress(data)
