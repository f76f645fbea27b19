"""The `tmpl` chunk, independent of any file format."""

import numpy as np
import pytest

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.metadata import Metadata
from imgcompress.lrk.template import StoredTemplate, parse_stored_template, serialize_template


def make_template(data):
    return StoredTemplate("tiff", data, sample_digest=b"12345678", has_template_only_content=True)


def round_trip_template(template, metadata):
    content = serialize_template(template, metadata)
    return parse_stored_template(memoryview(content), metadata)


def test_metadata_in_template_is_not_stored_twice():
    rng = np.random.default_rng(0)
    metadata = Metadata(icc=rng.bytes(90_000), exif=rng.bytes(40_000))
    rotated_exif = metadata.exif[:30] + b"\x06" + metadata.exif[31:]
    segmented_icc = metadata.icc[:65_519] + b"segment header" + metadata.icc[65_519:]
    template = make_template(b"header" + rotated_exif + segmented_icc + b"trailer")

    assert len(serialize_template(template, metadata)) < 1500
    assert round_trip_template(template, metadata) == template


@pytest.mark.parametrize("seed", range(20))
def test_template_round_trips_with_overlapping_metadata(seed):
    rng = np.random.default_rng(seed)
    blocks = [rng.bytes(256), rng.bytes(256), bytes(256), rng.bytes(7)]

    def concatenate_random_blocks():
        block_indices = rng.integers(len(blocks), size=rng.integers(12))
        return b"".join(blocks[index] for index in block_indices)

    metadata = Metadata(icc=concatenate_random_blocks(), exif=concatenate_random_blocks(), xmp=blocks[0])
    template = make_template(concatenate_random_blocks())

    assert round_trip_template(template, metadata) == template


def test_modified_chunk_never_parses_to_another_template():
    metadata = Metadata(exif=np.random.default_rng(0).bytes(600))
    template = make_template(b"header" + metadata.exif + b"trailer")
    content = serialize_template(template, metadata)
    rejected_count = 0

    for offset in range(len(content)):
        modified_content = bytearray(content)
        modified_content[offset] ^= 1
        try:
            parsed_template = parse_stored_template(memoryview(modified_content), metadata)
        except DamagedFileError:
            rejected_count += 1
        else:
            assert parsed_template == template

    assert rejected_count >= len(content) - 2  # A deflate stream ends with padding bits.


def test_template_is_rejected_if_referenced_metadata_changes():
    metadata = Metadata(exif=np.random.default_rng(0).bytes(600))
    content = serialize_template(make_template(metadata.exif), metadata)

    with pytest.raises(DamagedFileError, match="digest"):
        parse_stored_template(memoryview(content), Metadata(exif=bytes(600)))
