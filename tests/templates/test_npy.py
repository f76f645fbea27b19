"""Tests of the .npy template, with byte comparisons and NumPy as the reference reader."""

import io

import numpy as np
import pytest

from imgcompress.image import slabs
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.reader import open_image_file
from imgcompress.options.types import ReadOptions
from imgcompress.templates.round_trip import create_template, restore_file
from tests.helpers.image_files import encode_npy, make_noise
from tests.templates.raster_helpers import assert_mutations_are_handled, restore_losslessly, restore_with_noise


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "<u2", ">i2", ">u4", "<i8", ">f2", "<f4", ">f4", ">f8"])
def test_random_files_keep_their_bytes(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    for _ in range(40):
        shape = rng.integers(1, 5, rng.integers(2, 7))
        # Random bytes include NaN payloads.
        samples = np.frombuffer(rng.bytes(shape.prod() * np.dtype(dtype).itemsize), dtype)
        if dtype == "?":
            samples = samples.view(np.uint8) > 127
        data = encode_npy(samples.reshape(shape, order=rng.choice(["C", "F"]))) + rng.bytes(rng.integers(3))
        axes = None
        if len(shape) > 5 or rng.integers(2):
            letters = ["Y", "X", *rng.choice(list("ZTCS"), len(shape) - 2, replace=False)]
            axes = "".join(rng.permutation(letters))

        assert restore_losslessly(data, "npy", axes=axes) == data


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_version_and_additional_array_are_kept(version):
    file = io.BytesIO()
    np.lib.format.write_array(file, make_noise(5, 7), version)
    np.save(file, np.arange(3))

    assert restore_losslessly(file.getvalue(), "npy") == file.getvalue()


def test_long_stack_is_read_in_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 1000)
    data = encode_npy(make_noise(10, 10, 8, 9, dtype="uint16"))
    file = io.BytesIO()

    # Reading all 7,200 pixels at once would exceed `max_pixels`.
    with open_image_file(data, ReadOptions(axes="TZYX", max_pixels=2000)) as source:
        _, stored_template = create_template(io.BytesIO(data), "npy", source, is_lossless=True)
        restore_file(stored_template, source, file, quality=90)

    assert file.getvalue() == data


def test_lossy_target_keeps_byte_order_and_fortran_order():
    data = encode_npy(np.zeros((5, 7, 3), ">i2", order="F"))

    restored_data, expected_array, _ = restore_with_noise(data, "npy")

    assert restored_data == encode_npy(expected_array.astype(">i2", order="F"))


def test_lossy_target_converts_booleans_to_uint8():
    restored_data, expected_array, template = restore_with_noise(encode_npy(np.eye(5, dtype=bool)) + b"tail", "npy")

    assert restored_data == encode_npy(expected_array) + b"tail"
    assert template.discarded_features == (DiscardedFeature.BOOLEAN_DTYPE,)


@pytest.mark.parametrize("dtype", ["?", ">f4"])
def test_mutated_template_is_rejected_or_bounded(dtype):
    assert_mutations_are_handled(encode_npy(np.eye(5, dtype=dtype)), "npy")
