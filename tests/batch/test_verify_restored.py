"""Verification of restored image files, whose compressed data can differ from that of their originals."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

NAMES = ["a.png", "b.tif"]


@pytest.fixture
def restored_directory(run_cli, small_photo):
    """Create originals/ and restored/, whose files have a caption and a trailer, and differ in their compression."""
    Path("originals").mkdir()
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Title", "caption 1")
    Image.fromarray(small_photo).save("originals/a.png", pnginfo=png_info)
    options = {"compression": "zlib", "compressionargs": {"level": 1}, "extratags": [(65000, "s", 0, "caption 1")]}
    tifffile.imwrite("originals/b.tif", small_photo, **options)
    for name in NAMES:
        path = Path("originals", name)
        path.write_bytes(path.read_bytes() + b"trailer 1")
        run_cli(f"compress {path} -o {name}.lrk")
        run_cli(f"decompress {name}.lrk -o restored/")
        assert Path("restored", name).read_bytes() != path.read_bytes()


def test_recompressed_files_are_valid(run_cli, restored_directory):
    result = run_cli("verify originals restored --json")

    assert result.exit_code == 0
    assert [(row["verdict"], row["identical"], row["lost"]) for row in result.json_rows] == [("ok", False, [])] * 2


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("content", [b"caption", b"trailer"])
def test_changed_content_is_reported(run_cli, restored_directory, name, content):
    path = Path("restored", name)
    path.write_bytes(path.read_bytes().replace(content + b" 1", content + b" 2"))

    directory_rows = run_cli("verify originals restored --json").json_rows
    (file_row,) = run_cli(f"verify originals/{name} {path} --json").json_rows

    assert {row["verdict"] for row in directory_rows} == {"ok", "mismatched"}
    assert "differ from the original" in str(file_row["lost"])


@pytest.mark.parametrize("name", NAMES)
def test_lossy_restoration_differs_only_in_its_samples(run_cli, restored_directory, name):
    run_cli(f"compress originals/{name} --max-error 9 -o {name}.lrk --force")
    run_cli(f"decompress {name}.lrk -o restored/ --force")

    directory_result = run_cli("verify originals restored")
    (file_row,) = run_cli(f"verify originals/{name} restored/{name} --json").json_rows

    assert directory_result.exit_code == 1
    assert file_row["lost"] == []
    assert 0 < file_row["max_error"] <= 9


def test_changed_metadata_of_a_format_without_a_template_is_reported(run_cli):
    for name in ("a", "b"):
        Image.fromarray(np.zeros((8, 8, 3), "u1")).save(f"{name}.webp", lossless=True, xmp=f"<{name}/>".encode())

    assert run_cli("verify a.webp b.webp --json").json_rows[0]["lost"] == ["XMP"]
