"""The proof of a template on a thread, while a long stack is encoded."""

import numpy as np
import pytest
import tifffile

import imgcompress as ic
from imgcompress.pipeline import preservation, selection
from imgcompress.templates.base import TemplateError
from imgcompress.utils.parallel import limit_threads
from tests.helpers.arrays import make_smooth_array
from tests.helpers.lrk import parse_file_chunks


@pytest.fixture
def stack_path(tmp_path, monkeypatch):
    """A TIFF file with several slabs."""
    monkeypatch.setattr("imgcompress.image.slabs.SLAB_SAMPLE_COUNT", 8000)
    signal = make_smooth_array((40, 30, 30), np.random.default_rng(0), noise_std=0.01)
    tifffile.imwrite(tmp_path / "stack.tif", (signal * 1000).astype(np.int16))
    return tmp_path / "stack.tif"


def compress_file(path, thread_count):
    with limit_threads(thread_count):
        return ic.compress(path)


def test_result_is_independent_of_thread_count(stack_path):
    data = compress_file(stack_path, thread_count=3)

    assert b"SLAB" in parse_file_chunks(data)
    assert data == compress_file(stack_path, thread_count=1)


def test_failed_proof_replaces_slabs_with_embedded_file(stack_path, monkeypatch):
    def fail_proof(*arguments, **options):
        raise TemplateError("the proof failed")

    monkeypatch.setattr(preservation, "_create_template_preservation", fail_proof)

    data = compress_file(stack_path, thread_count=3)

    assert b"SLAB" not in parse_file_chunks(data)
    assert data == compress_file(stack_path, thread_count=1)


def test_encoding_error_is_raised(stack_path, monkeypatch):
    def fail_encoding(*arguments):
        raise ic.TargetError("the encoding failed")

    monkeypatch.setattr(selection.SlabEncoder, "encode_slab", fail_encoding)

    with pytest.raises(ic.TargetError, match="the encoding failed"):
        compress_file(stack_path, thread_count=3)
