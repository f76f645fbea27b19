"""The registry is the only description of the codecs that the higher layers use.

This module also implements the `Codec` protocol, for images with a single 8-bit value.
"""

import ast
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import imgcompress as ic
from imgcompress.codecs.base import DeferredCandidate, PayloadInfo
from imgcompress.codecs.registry import CODECS, CodecSpec
from imgcompress.options.target import TargetKind
from tests.helpers.arrays import make_smooth_array
from tests.helpers.lrk import parse_file_chunks

PACKAGE_DIRECTORY = Path(ic.__file__).parent
HIGHER_LAYERS = ["pipeline", "analysis", "report", "batch", "api", "cli"]
# The factorization methods do not use codec selection, so they import the low-rank codec directly.
ALLOWED_CODEC_MODULES = {"base", "registry", "lowrank"}

# For each chunk type, an input file from `codec_inputs` and the options for which that codec is selected.
ARGUMENTS_BY_CHUNK_TYPE = {
    b"PTCH": "small.png --psnr 30",
    b"STCK": "stack.npy --psnr 40",
    b"STRP": "tall.npy --max-error 40",
    b"GRD2": "stack.npy --max-error 1",
    b"PRD2": "stack.npy --lossless",
    b"WEBP": "graphic.bmp --lossless",
    b"JPXL": "graphic.bmp --lossless",
    b"JPEG": "photo.jpg --lossless",
    b"FILE": "photo.jpg --lossless",
    b"DEFL": "cmyk.tif",
}


def create_candidate(image, target):
    values = image.preprocessed_stacks[0].values
    constant_value = values.flat[0]
    if (values != constant_value).any():
        return None
    return DeferredCandidate(
        0, lambda: bytes([constant_value]), lambda payload: decode_payload(payload, image.specs, None)
    )


def decode_payload(payload, specs, rank):
    return [np.full(spec.shape, payload[0], spec.dtype) for spec in specs]


def get_payload_info(payload, specs):
    return PayloadInfo(details={"value": str(payload[0])})


def iterate_higher_layer_nodes():
    """Yield the path and each syntax tree node of all modules above the codecs."""
    for layer in HIGHER_LAYERS:
        paths = sorted((PACKAGE_DIRECTORY / layer).rglob("*.py"))
        assert paths, f"the layer {layer} has 0 modules; expected at least 1"
        for path in paths:
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield path, node


def list_imported_names(node):
    """Return the fully qualified names that a syntax tree node imports."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


@pytest.fixture
def mutable_registry():
    """The list of registered codecs, which is restored after the test."""
    original_codecs = CODECS.copy()
    yield CODECS
    CODECS[:] = original_codecs


@pytest.fixture
def codec_inputs(working_directory, photo, monkeypatch):
    """The working directory, with the input files of `ARGUMENTS_BY_CHUNK_TYPE`."""
    signal = make_smooth_array((6, 32, 32, 1), np.random.default_rng(0), noise_std=0.02)
    np.save("stack.npy", (signal * 1000).astype(np.int16))
    tall_signal = make_smooth_array((1, 256, 32, 2), np.random.default_rng(0))
    np.save("tall.npy", (tall_signal * 1000).astype(np.int16))
    monkeypatch.setattr("imgcompress.codecs.stack.bounded._MAX_UNSPLIT_SAMPLE_COUNT", 1000)
    square_parities = np.indices((8, 8)).sum(axis=0) % 2
    checkerboard = np.kron(square_parities, np.full((8, 8), 200)).astype(np.uint8)
    Image.fromarray(checkerboard).save("graphic.bmp")
    Image.fromarray(photo[:128, :128]).save("photo.jpg")
    Image.fromarray(checkerboard).convert("CMYK").save("cmyk.tif")
    return working_directory


def test_registry_entry_is_sufficient_to_add_codec(run_cli, mutable_registry):
    Image.new("L", (300, 200), 77).save("flat.png")
    mutable_registry.append(CodecSpec("constant", b"CNST", __name__, (TargetKind.PSNR,)))

    constant_image_result = run_cli("compress flat.png --psnr 40 --json")
    assert constant_image_result.json_rows[0]["codec"] == "constant"
    photo_result = run_cli("compress small.png --psnr 40 --json")
    assert photo_result.json_rows[0]["codec"] == "patch"
    decompress_result = run_cli("decompress compressed/flat.png.lrk")
    assert decompress_result.exit_code == 0
    assert np.array_equal(Image.open("restored/flat.png"), np.full((200, 300), 77))
    info_tokens = run_cli("info compressed/flat.png.lrk").stdout.split()
    assert "constant" in info_tokens
    assert "77" in info_tokens

    mutable_registry.pop()
    assert "needs a newer imgcompress" in run_cli("info compressed/flat.png.lrk").stderr


@pytest.mark.usefixtures("codec_inputs")
@pytest.mark.parametrize("codec", [codec for codec in CODECS if codec.target_kinds], ids=lambda codec: codec.chunk_type)
def test_codec_behavior_is_independent_of_name_and_chunk_type(run_cli, mutable_registry, codec):
    arguments = ARGUMENTS_BY_CHUNK_TYPE[codec.chunk_type]
    # Other codecs with the same `payload_kind` are removed, so that the codec under test is selected.
    other_codecs = [other_codec for other_codec in CODECS if other_codec.payload_kind != codec.payload_kind]
    mutable_registry[:] = [*other_codecs, codec]
    compress_result = run_cli(f"compress {arguments} -o original.lrk")
    assert compress_result.exit_code == 0
    expected_payload = parse_file_chunks(Path("original.lrk").read_bytes())[codec.chunk_type]
    expected_pixels = ic.decompress("original.lrk")

    mutable_registry[-1] = codec._replace(name="renamed", chunk_type=b"RNMD")
    (result_row,) = run_cli(f"compress {arguments} -o renamed.lrk --json").json_rows

    assert result_row["codec"] == "renamed"
    assert parse_file_chunks(Path("renamed.lrk").read_bytes())[b"RNMD"] == expected_payload
    assert np.array_equal(ic.decompress("renamed.lrk"), expected_pixels)
    assert run_cli("info renamed.lrk --json").json_rows[0]["codec"] == "renamed"


def test_higher_layers_do_not_import_selectable_codecs():
    for path, node in iterate_higher_layer_nodes():
        for imported_name in list_imported_names(node):
            if imported_name.startswith("imgcompress.codecs."):
                _, _, codec_module, *_ = imported_name.split(".")
                assert codec_module in ALLOWED_CODEC_MODULES, f"{path} imports {imported_name}"


def test_higher_layers_do_not_compare_with_codec_name_or_chunk_type():
    identifiers = {codec.name for codec in CODECS} | {codec.chunk_type for codec in CODECS}
    for path, node in iterate_higher_layer_nodes():
        if isinstance(node, ast.Compare):
            constants = {operand.value for operand in ast.walk(node) if isinstance(operand, ast.Constant)}
            assert not identifiers & constants, f"{path} contains the comparison {ast.unparse(node)}"
