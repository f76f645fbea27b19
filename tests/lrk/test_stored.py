"""Tests that the files of earlier releases in tests/stored/ decode to the recorded samples and properties."""

import json
from pathlib import Path

import numpy as np
import pytest

from imgcompress.codecs.patch.model import MSE_MODEL_PATH, PERCEPTUAL_MODEL_PATH, read_model
from imgcompress.codecs.registry import CODECS
from imgcompress.image.metadata import METADATA_FIELDS
from imgcompress.options.methods import LAYOUTS, METHODS
from imgcompress.pipeline.decode import open_lrk
from imgcompress.utils.limits import MAX_PIXELS
from tests.helpers.lrk import CHECKSUM_BYTES, SIGNATURE_BYTES, parse_chunk_list

STORED_DIRECTORY = Path(__file__).parent.parent / "stored"
DIRECTORY_BY_VERSION = {1: STORED_DIRECTORY, 2: STORED_DIRECTORY / "version2"}
PROPERTIES_BY_VERSION = {
    version: json.loads((directory / "facts.json").read_text(encoding="utf-8"))
    for version, directory in DIRECTORY_BY_VERSION.items()
}
STORED_FILES = [(version, name) for version, properties in PROPERTIES_BY_VERSION.items() for name in properties]
FLOATING_POINT_CODECS = ("lowrank", "patch", "stack")  # The other codecs are bit-exact on every platform.


@pytest.fixture(scope="module")
def version_2_chunks():
    """The (tag, content) pairs of all version 2 files, including those within slabs."""
    chunks = []
    for path in STORED_DIRECTORY.glob("*/*.lrk"):
        for tag, content in parse_chunk_list(path.read_bytes()[SIGNATURE_BYTES:-CHECKSUM_BYTES]):
            if tag == b"SLAB":
                chunks += parse_chunk_list(content[:-CHECKSUM_BYTES])
            else:
                chunks.append((tag, content))
    return chunks


def collect_properties(image, file_info):
    """Return the non-empty properties of a decoded file in the representation of facts.json."""
    properties = {
        "source": image.default_format,
        "durations": image.durations,
        "loop": image.loop_count,
        "names": image.frame_names,
        "channel_axis": image.has_channel_axis,
        "frame_axis": image.has_frame_axis,
    }
    for field in METADATA_FIELDS:
        properties[field.json_name] = getattr(image.metadata, field.attribute)
    if file_info.version > 1:
        properties["codec"] = file_info.codec
        if provenance := file_info.origin:
            properties["origin"] = [
                provenance.target,
                provenance.value,
                provenance.options,
                provenance.format,
                provenance.digest,
            ]
        if image.axes:
            properties["axes"] = [image.axes.letters, image.axes.lengths]
    non_empty_properties = {key: value for key, value in properties.items() if value}
    return json.loads(json.dumps(non_empty_properties, default=bytes.hex))


def assert_samples_close(samples, expected_samples, spec):
    """Assert that `samples` equals `expected_samples` up to the rounding of platform-dependent summation."""
    if spec.dtype.kind == "f":
        tolerance = max(1e-5, np.finfo(spec.dtype).eps) * spec.peak
    else:
        tolerance = 1
        assert np.count_nonzero(samples != expected_samples) <= 2 + expected_samples.size // 20
    np.testing.assert_allclose(samples.astype(float), expected_samples.astype(float), rtol=0, atol=tolerance)


@pytest.mark.parametrize("version", DIRECTORY_BY_VERSION)
def test_every_stored_file_has_expected_properties(version):
    file_names = {path.stem for path in DIRECTORY_BY_VERSION[version].glob("*.lrk")}

    assert file_names == set(PROPERTIES_BY_VERSION[version])


def test_stored_files_cover_every_method_and_layout():
    expected_names = {f"{method}-{layout}" for method in METHODS for layout in LAYOUTS}

    assert expected_names <= {name for _, name in STORED_FILES}


@pytest.mark.parametrize("chunk_type", [codec.chunk_type for codec in CODECS])
def test_stored_files_cover_every_codec(version_2_chunks, chunk_type):
    assert chunk_type in {tag for tag, _ in version_2_chunks}


@pytest.mark.parametrize("model_path", [MSE_MODEL_PATH, PERCEPTUAL_MODEL_PATH], ids=["mse", "perceptual"])
def test_stored_files_cover_every_patch_model(version_2_chunks, model_path):
    # A patch payload starts with the checksum of its model.
    model_checksums = {content[:CHECKSUM_BYTES] for tag, content in version_2_chunks if tag == b"PTCH"}

    assert read_model(model_path).checksum in model_checksums


@pytest.mark.parametrize(("version", "name"), STORED_FILES)
def test_stored_file_decodes_to_expected_samples_and_properties(version, name):
    directory = DIRECTORY_BY_VERSION[version]
    source = open_lrk((directory / f"{name}.lrk").read_bytes(), MAX_PIXELS)

    image = source.read_frames()
    file_info = source.get_file_info()

    assert file_info.version == version
    assert collect_properties(image, file_info) == PROPERTIES_BY_VERSION[version][name]
    with np.load(directory / "pixels.npz") as expected_arrays:
        assert f"{name} colour {len(image.stacks)}" not in expected_arrays
        for index, (stack, spec) in enumerate(zip(image.stacks, source.header.specs, strict=True)):
            expected_samples = expected_arrays[f"{name} colour {index}"]
            assert stack.data.shape == expected_samples.shape
            assert stack.data.dtype == expected_samples.dtype
            np.testing.assert_array_equal(stack.alpha, expected_arrays.get(f"{name} alpha {index}"))
            if file_info.codec in FLOATING_POINT_CODECS:
                assert_samples_close(stack.data, expected_samples, spec)
            else:
                assert stack.data.tobytes() == expected_samples.tobytes()


@pytest.mark.parametrize("name", ["shared-basis", "strips-standardized", "separate-slabs", "vq-model"])
def test_stored_lowrank_slabs_and_models_decode_to_expected_samples(name):
    directory = STORED_DIRECTORY / "lowrank"
    image = open_lrk(directory / f"{name}.lrk", MAX_PIXELS).read_frames()

    with np.load(directory / "samples.npz") as expected_arrays:
        assert_samples_close(image.to_array(), expected_arrays[name], image.specs[0])
