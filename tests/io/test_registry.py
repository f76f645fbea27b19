"""The format registry: derived lists, lazy references, and the addition of a format."""

from pathlib import Path

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.io import registry
from imgcompress.io.registry import FORMATS, FormatSpec, WriteCapabilities
from tests.io import toy_format

TOY_FORMAT_SPEC = FormatSpec(
    name="toy",
    signature=toy_format.SIGNATURE,
    suffixes=(".toy",),
    reader="tests.io.toy_format:open_source",
    writer="tests.io.toy_format:write_image",
    capabilities=WriteCapabilities(
        max_dimension=65535, supports_alpha=False, supports_multiple_frames=False, is_exact=True
    ),
)


def test_derived_format_lists_have_a_fixed_order():
    assert registry.list_output_formats() == ("png", "tiff", "webp", "jpeg", "npy", "avif", "gif", "bmp", "pnm", "jxl")
    assert registry.list_lossy_formats() == ("jpeg", "webp", "avif", "jxl")
    assert registry.list_exact_formats() == ("png", "tiff", "npy", "bmp", "pnm")
    assert registry.list_default_formats() == ("png", "tiff", "npy")


@pytest.mark.parametrize(
    ("path", "expected_input_format", "expected_output_format"),
    [
        ("a.JPG", "jpeg", "jpeg"),
        ("a.mpo", "jpeg", None),
        ("a.heif", "heic", None),
        ("a.NII.gz", "nifti", None),
        ("a.png.gz", "", None),
        ("a.txt", "", None),
    ],
)
def test_format_is_inferred_from_the_suffix(path, expected_input_format, expected_output_format):
    assert registry.infer_input_format(path) == expected_input_format
    assert registry.infer_output_format(path) == expected_output_format


@pytest.mark.parametrize("format_name", FORMATS)
def test_reader_reference_resolves(format_name):
    assert callable(registry.load_reader(format_name))


@pytest.mark.parametrize("format_name", registry.list_output_formats())
def test_writer_reference_resolves(format_name):
    assert callable(registry.load_writer(format_name))


@pytest.mark.parametrize("format_option", ["toy", "original"])
def test_registered_format_round_trips_through_the_cli(run_cli, monkeypatch, camera, format_option):
    monkeypatch.setitem(FORMATS, TOY_FORMAT_SPEC.name, TOY_FORMAT_SPEC)
    pixels = camera[:60, :80]
    toy_data = toy_format.HEADER.pack(toy_format.SIGNATURE, *pixels.shape) + pixels.tobytes()
    Path("inputs").mkdir()
    Path("inputs/camera.toy").write_bytes(toy_data)

    compress_result = run_cli("compress inputs -o compressed --lossless --json")
    decompress_result = run_cli(f"decompress compressed -o restored --format {format_option}")

    assert compress_result.exit_code == 0
    assert compress_result.json_rows[0]["codec"] != "stored"  # Otherwise the writer would not be called.
    (lrk_path,) = Path("compressed").rglob("camera.toy.lrk")
    np.testing.assert_array_equal(ic.decompress(lrk_path), pixels, strict=True)
    assert decompress_result.exit_code == 0
    (restored_path,) = Path("restored").rglob("camera.toy")
    assert restored_path.read_bytes() == toy_data
