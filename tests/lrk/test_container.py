"""Tests of damage detection, forward compatibility and decoder robustness."""

import numpy as np
import pytest
from PIL import Image

import imgcompress as ic
from imgcompress.lrk.container import MAGIC, serialize_container
from imgcompress.pipeline.decode import open_lrk
from tests.helpers.lrk import CHECKSUM_BYTES, SIGNATURE_BYTES, append_crc32, iter_damaged_copies, parse_file_chunks

LRK_FILE_COUNT = 6
MUTATION_TRIAL_COUNT = 250


@pytest.fixture(scope="module")
def lrk_files(small_photo):
    """The contents of small files that cover all methods, the alpha and mask chunks, and metadata."""
    thumbnail = small_photo[::4, ::4]
    red_channel = thumbnail[..., 0]
    rgba_image = Image.fromarray(np.dstack([thumbnail, red_channel // 64 * 64]))
    rgba_image.info |= {"dpi": (72, 72), "xmp": b"<x/>"}
    array_with_nan = np.where(red_channel > 230, np.nan, red_channel - 99.0)
    return [
        ic.approximate(rgba_image, "svd", rank=2).data,
        ic.approximate(array_with_nan, "nmf", rank=2).data,
        ic.approximate(thumbnail.astype(np.uint16), "pca", rank=2, layout="patches").data,
        ic.approximate(np.stack([thumbnail, thumbnail]), "vq", rank=3).data,
        ic.compress(rgba_image),
        ic.compress(array_with_nan),
    ]


def mutate_file(data, rng):
    """Return `data` with one to three modified bytes, preferably in the headers, and with a valid checksum."""
    body = bytearray(data[:-CHECKSUM_BYTES])
    for _ in range(rng.integers(1, 4)):
        offset_limit = rng.choice([24, 80, len(body)])
        offset = rng.integers(SIGNATURE_BYTES, offset_limit)
        body[offset] = rng.choice([0, 1, 127, 128, 255, body[offset] ^ 1, rng.integers(256)])
    return append_crc32(body)


@pytest.mark.filterwarnings("ignore::imgcompress.NotKeptWarning")
def test_every_bit_flip_and_truncation_is_detected(lrk_files):
    for data in lrk_files:
        for damaged_data in iter_damaged_copies(data):
            with pytest.raises(ic.InputError):
                ic.decompress(damaged_data)


def test_appended_byte_is_detected(lrk_files):
    for data in lrk_files:
        with pytest.raises(ic.DamagedFileError):
            ic.decompress(data + b"\0")


def test_newer_format_version_error_suggests_upgrade(lrk_files):
    data = append_crc32(MAGIC + bytes([3]) + lrk_files[0][SIGNATURE_BYTES:-CHECKSUM_BYTES])

    with pytest.raises(ic.InputError, match=r"version 3, which is newer.*upgrade"):
        ic.decompress(data)


def test_unknown_optional_chunk_is_skipped(lrk_files):
    for data in lrk_files:
        extended_data = serialize_container({b"soon": b"abc", **parse_file_chunks(data)})

        np.testing.assert_array_equal(ic.decompress(extended_data), ic.decompress(data))


def test_unknown_required_chunk_requires_newer_version(lrk_files):
    for data in lrk_files:
        extended_data = serialize_container({b"SOON": b"abc", **parse_file_chunks(data)})

        with pytest.raises(ic.InputError, match=r"needs a newer imgcompress.*SOON") as exception_info:
            ic.decompress(extended_data)
        assert "damaged" not in str(exception_info.value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("file_index", range(LRK_FILE_COUNT))
def test_mutated_file_decodes_or_raises_imgcompress_error(lrk_files, file_index, assert_peak_memory_below):
    rng = np.random.default_rng(file_index)
    result_types = set()
    error_count = 0

    with assert_peak_memory_below(100e6):
        for _ in range(MUTATION_TRIAL_COUNT):
            data = mutate_file(lrk_files[file_index], rng)
            try:
                open_lrk(data, max_pixels=10**9).get_file_info()
                decoded_pixels = ic.decompress(data)
                result_types.add(type(decoded_pixels))
            except ic.ImgcompressError:
                error_count += 1

    assert result_types == {np.ndarray}
    assert error_count > 0
