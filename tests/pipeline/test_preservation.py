"""The choice between a template and the embedded source file, and the checks that protect a lossless result."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import imgcompress as ic
from imgcompress.image.stack import FrameStack
from imgcompress.io import npy
from imgcompress.templates.npy import NpyTemplate
from tests.helpers.arrays import make_smooth_array
from tests.helpers.image_files import encode_npy, encode_with_pillow, make_noise
from tests.helpers.lrk import append_crc32, parse_file_chunks


@pytest.fixture
def array_path(working_directory):
    """A .npy file whose samples are much smaller when encoded than when embedded."""
    samples = make_smooth_array((60, 70), np.random.default_rng(0))
    np.save("array.npy", (1000 * samples).astype("int16"))
    return Path("array.npy")


def round_trip_file(run_cli, path):
    """Compress, verify and restore `path`. Return the JSON row of compress, and the restored bytes."""
    (compress_row,) = run_cli(f"compress {path} -o result.lrk --json").json_rows
    (verify_row,) = run_cli(f"verify {path} result.lrk --json").json_rows
    assert verify_row["verdict"] == "ok"
    assert verify_row["lost"] == []
    decompress_result = run_cli("decompress result.lrk -o restored/ --json")
    return compress_row, Path(decompress_result.json_rows[0]["image"]).read_bytes()


def test_samples_are_encoded_with_template_by_default(run_cli, array_path):
    row, restored_bytes = round_trip_file(run_cli, array_path)

    assert row["codec"] == "predictive"
    assert row["notes"] == []
    assert restored_bytes == array_path.read_bytes()


def test_reader_fault_causes_embedding(run_cli, array_path, monkeypatch):
    create_image = npy._create_image

    def create_faulty_image(*arguments):
        image = create_image(*arguments)
        return image.replace_stacks(FrameStack(image.stacks[0].data & ~1))

    monkeypatch.setattr(npy, "_create_image", create_faulty_image)

    row, restored_bytes = round_trip_file(run_cli, array_path)

    assert row["codec"] in ("stored", "deflate")
    assert "embedded" in row["notes"][0]
    assert restored_bytes == array_path.read_bytes()


def test_template_writer_fault_causes_embedding(run_cli, array_path, monkeypatch):
    write_file = NpyTemplate.write_file

    def write_reversed_sample_data(template, sample_data, file):
        write_file(template, (bytes(buffer)[::-1] for buffer in sample_data), file)

    monkeypatch.setattr(NpyTemplate, "write_file", write_reversed_sample_data)

    row, restored_bytes = round_trip_file(run_cli, array_path)

    assert row["codec"] in ("stored", "deflate")
    assert restored_bytes == array_path.read_bytes()


@pytest.mark.parametrize("name", ["complex.npy", "complex.tif"])
def test_valid_file_with_unsupported_feature_is_embedded(run_cli, name):
    samples = np.arange(600).reshape(20, 30) * (1 + 2j)
    write_samples = np.save if name.endswith(".npy") else tifffile.imwrite
    write_samples(name, samples)

    row, restored_bytes = round_trip_file(run_cli, name)
    info_result = run_cli("info result.lrk")
    lossy_result = run_cli(f"compress {name} -q 85")

    assert restored_bytes == Path(name).read_bytes()
    assert row["width"] is None
    assert "complex128" in row["notes"][0]
    assert "cannot decode" in info_result.stdout
    assert lossy_result.exit_code == 1
    assert ic.info(ic.compress(name)).codec == "deflate"
    with pytest.raises(ic.InputError, match="complex128"):
        ic.decompress("result.lrk")


def test_truncated_file_with_unsupported_feature_is_rejected(run_cli):
    Path("complex.npy").write_bytes(encode_npy(np.zeros((20, 30), complex))[:-100])

    result = run_cli("compress complex.npy")

    assert result.exit_code == 1
    assert "truncated" in result.stderr


def test_embedded_file_is_restored_without_decoding(run_cli, small_photo, monkeypatch):
    file_bytes = encode_with_pillow(small_photo, "WEBP")
    Path("photo.webp.lrk").write_bytes(ic.compress(file_bytes))
    monkeypatch.delattr("imgcompress.io.webp.open_source")

    (row,) = run_cli("decompress photo.webp.lrk --json").json_rows

    assert row["width"] == 83
    assert Path("restored/photo.webp").read_bytes() == file_bytes


def test_modified_embedded_file_fails_digest_check(run_cli):
    data = ic.compress(encode_npy(make_noise(40, 40)))
    modified_body = bytearray(data[:-4])
    modified_body[1000] ^= 1
    Path("noise.npy.lrk").write_bytes(append_crc32(modified_body))

    result = run_cli("decompress noise.npy.lrk")

    assert result.exit_code == 1
    assert "digest" in result.stderr
    assert not list(Path().glob("restored/*"))


def test_every_modified_template_byte_is_detected_or_harmless(run_cli, array_path):
    data = ic.compress(array_path)
    template_content = parse_file_chunks(data)[b"tmpl"]
    template_offset = data.index(template_content)

    for offset in range(template_offset, template_offset + len(template_content), 3):
        modified_body = bytearray(data[:-4])
        modified_body[offset] ^= 0x10
        Path("modified.lrk").write_bytes(append_crc32(modified_body))
        Path("restored.npy").unlink(missing_ok=True)

        result = run_cli("decompress modified.lrk -o restored.npy")

        if result.exit_code == 0:
            assert Path("restored.npy").read_bytes() == array_path.read_bytes()
        else:
            assert len(result.stderr.splitlines()) == 1
            assert "internal error" not in result.stderr
            assert not Path("restored.npy").exists()


def test_frames_of_embedded_stack_are_limited_separately():
    frames = make_noise(900, 40, 40, 1)
    data = ic.compress(encode_npy(frames))

    selected_frames = ic.decompress(data, frames=slice(9, 2, -3), max_pixels=100_000)

    assert ic.info(data).codec == "stored"
    np.testing.assert_array_equal(selected_frames, frames[9:2:-3])


@pytest.mark.parametrize("option", ["--strip", "--size 30KB", "--gray"])
def test_option_omits_template(run_cli, option):
    Path("private.png").write_bytes(Path("small.png").read_bytes() + b"private trailer")

    run_cli(f"compress private.png {option} -o result.lrk")
    chunks = parse_file_chunks(Path("result.lrk").read_bytes())

    assert b"tmpl" not in chunks


@pytest.mark.parametrize("arguments", ["svd private.png -r 2", "compress private.png --format png"])
def test_reconstruction_omits_template(run_cli, arguments):
    Path("private.png").write_bytes(Path("small.png").read_bytes() + b"private trailer")

    (row,) = run_cli(f"{arguments} --json").json_rows

    assert b"private trailer" not in Path(row["image"]).read_bytes()


def test_conversion_reports_content_that_only_template_stores(run_cli):
    Path("private.png").write_bytes(Path("small.png").read_bytes() + b"private trailer")
    run_cli("compress private.png -o result.lrk")

    result = run_cli("decompress result.lrk -o converted.tif")

    assert "--format original restores it" in result.stdout


def test_lossless_run_on_photos_suggests_lossy_option_once(run_cli):
    Image.open("photo.png").save("photo.jpg")

    lossless_result = run_cli("compress small.png photo.jpg -o lossless/")
    lossy_result = run_cli("compress small.png photo.jpg -o lossy/ --photo-quality 85")

    assert lossless_result.stdout.count("--photo-quality 85") == 1
    assert "--photo-quality" not in lossy_result.stdout


@pytest.mark.parametrize("format_name", ["PNG", "JPEG"])
def test_missing_jpeg_xl_codec_is_skipped(small_photo, monkeypatch, format_name):
    def raise_import_error(*_arguments, **_options):
        raise ImportError("could not import name 'jpegxl_encode' from 'imagecodecs'")

    monkeypatch.setattr(imagecodecs, "jpegxl_encode", raise_import_error)
    monkeypatch.setattr(imagecodecs, "jpegxl_encode_jpeg", raise_import_error)
    file_bytes = encode_with_pillow(small_photo, format_name)

    data = ic.compress(file_bytes)

    assert ic.info(data).codec != "jpegxl"
    np.testing.assert_array_equal(ic.decompress(data), np.asarray(Image.open(io.BytesIO(file_bytes))))


def test_lossless_photo_payload_is_at_most_jpeg_xl_size(photo):
    chunks = parse_file_chunks(ic.compress(photo))
    payload_bytes = max(map(len, chunks.values()))
    length_prefix_bytes = 3

    assert payload_bytes <= len(imagecodecs.jpegxl_encode(photo, lossless=True, effort=7)) + length_prefix_bytes
