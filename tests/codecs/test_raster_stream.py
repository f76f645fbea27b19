"""The stored files, the specification, the robustness and the compilation of the raster stream."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.codecs.predictive import decoder, volume
from imgcompress.lrk.binary import BinaryReader, serialize_varint
from tests.codecs import reference_decoder

REPOSITORY_DIRECTORY = Path(__file__).parent.parent.parent
RASTER_DIRECTORY = REPOSITORY_DIRECTORY / "tests" / "stored" / "raster"
STORED_NAMES = sorted(path.stem for path in RASTER_DIRECTORY.glob("*.lrk") if not path.stem.startswith("strips"))
FUZZER_CASE_COUNT = 1000
DECODING_SCRIPT = """
import sys, numpy, imgcompress
with numpy.load(f"{sys.argv[1]}/samples.npz") as arrays:
    for name in sys.argv[2:]:
        assert imgcompress.decompress(f"{sys.argv[1]}/{name}.lrk").tobytes() == arrays[name].tobytes(), name
"""
KERNEL_SCRIPT = """
import numpy
from imgcompress.codecs.predictive.kernels.encoding import encode_symbols
encode_symbols(numpy.zeros(0, "u4"), numpy.zeros(0, "u2"), numpy.zeros(0, "u4"))
"""


def start_python(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=REPOSITORY_DIRECTORY,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def read_output(process):
    """Wait until `process` succeeds, and return its standard output and standard error."""
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


def assert_stored_file_decodes(name):
    samples = ic.decompress(RASTER_DIRECTORY / f"{name}.lrk")
    with np.load(RASTER_DIRECTORY / "samples.npz") as expected_arrays:
        np.testing.assert_array_equal(samples, expected_arrays[name], strict=True)
        assert samples.tobytes() == expected_arrays[name].tobytes()


@pytest.mark.parametrize("name", STORED_NAMES)
def test_stored_file_decodes_to_expected_bits(name):
    assert_stored_file_decodes(name)


@pytest.mark.parametrize("name", STORED_NAMES)
def test_specification_decodes_stored_file(monkeypatch, name):
    decoded_shapes = []

    def decode_levels(data, shape):
        decoded_shapes.append(shape)
        return reference_decoder.decode_levels(data, shape)

    monkeypatch.setattr(decoder, "decode_levels", decode_levels)

    assert_stored_file_decodes(name)
    assert decoded_shapes


def test_stored_files_decode_to_same_bits_on_generic_cpu():
    read_output(start_python("-c", DECODING_SCRIPT, RASTER_DIRECTORY, *STORED_NAMES, NUMBA_CPU_NAME="generic"))


def test_mutated_streams_cause_no_out_of_range_access():
    output = read_output(start_python("-m", "tests.codecs.stream_fuzzer", FUZZER_CASE_COUNT, NUMBA_BOUNDSCHECK="1"))

    counts = {name: int(count) for name, count in map(str.split, output.splitlines()[-3:])}
    assert counts["decoded"] + counts["rejected"] == FUZZER_CASE_COUNT
    assert counts["kernel_calls"] > FUZZER_CASE_COUNT / 2


@pytest.mark.parametrize(
    ("block_shape", "message"), [((1, 1, 1), "has 9000000 blocks"), ((1, 3000, 3000), "has 9000000 samples")]
)
def test_excessive_block_count_or_size_is_rejected(block_shape, message):
    data = b"".join(map(serialize_varint, block_shape)) + bytes(100)

    with pytest.raises(ic.InputError, match=message):
        volume.decode_volume(BinaryReader(data), (1, 3000, 3000, 1), np.dtype("u1"))


def test_concurrent_processes_compile_once_and_damaged_cache_is_rebuilt(tmp_path):
    def count_compilations(process_count):
        processes = [start_python("-c", KERNEL_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(process_count)]
        return "".join(map(read_output, processes)).count("Compiling the predictive codec")

    assert count_compilations(process_count=3) == 1
    (code_path,) = tmp_path.rglob("*.nbc")
    code_path.write_bytes(b"damaged")
    count_compilations(process_count=1)
    assert code_path.read_bytes() != b"damaged"


def test_photo_commands_do_not_import_numba(working_directory):
    commands = [
        *(f"{method} small.png -r 5" for method in ("svd", "pca", "nmf", "vq")),
        *(f"compress photo.png -q {quality}" for quality in (50, 85, 95)),
        f"compress {working_directory / 'photo.jpg'}",
    ]
    script = f"""
import os, sys
from PIL import Image
from imgcompress.cli import run_cli
os.chdir({str(working_directory)!r})
Image.open("photo.png").save("photo.jpg")
for command in {commands!r}:
    assert run_cli([*command.split(), "--force", "--quiet"]) == 0, command
    assert "numba" not in sys.modules, command
"""
    read_output(start_python("-c", script))
