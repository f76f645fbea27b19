"""Collections: several images that `--layout images` factorizes as one matrix."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.decomposition import PCA

from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack
from imgcompress.options.parsing import parse_encode_options
from imgcompress.pipeline.encode import encode_image
from tests.batch.helpers import read_pixels, run_with_skip_existing, write_image

FACE_COUNT = 12
FACE_HEIGHT = 20
FACE_WIDTH = 17
MIN_TILE_PIXELS = 9


@pytest.fixture
def faces(working_directory, camera):
    """The pixels of grayscale crops by path. The files are in two subdirectories of faces/."""
    pixels_by_path = {}
    start_column = 200
    for index in range(FACE_COUNT):
        start_row = 90 + 9 * index
        path = f"faces/s{index % 2}/{index}.pgm"
        pixels_by_path[path] = camera[start_row : start_row + FACE_HEIGHT, start_column : start_column + FACE_WIDTH]
        write_image(path, pixels_by_path[path])
    return pixels_by_path


def collect_colors(path):
    return {color for _, color in Image.open(path).convert("RGB").getcolors(1 << 16)}


def test_directory_round_trips_with_member_names(run_cli, read_directory_tree, faces):
    (row,) = run_cli("pca faces --layout images -r 12 --json").json_rows

    assert Path(row["lrk"]).name == "faces.pca-r12-images.lrk"
    assert row["frames"] == FACE_COUNT
    assert row["psnr"] is None
    assert row["input_bytes"] == sum(os.path.getsize(path) for path in faces)

    decompress_result = run_cli("decompress", row["lrk"])
    assert decompress_result.exit_code == 0
    assert set(read_directory_tree("restored")) == set(faces)
    for path, expected_pixels in faces.items():
        assert np.array_equal(read_pixels(f"restored/{path}"), expected_pixels)


def test_rank_of_image_array_matches_scikit_learn(run_cli, faces):
    stack = np.stack(list(faces.values()))
    np.save("stack.npy", stack)
    matrix = stack.reshape(FACE_COUNT, -1)
    expected_rank = PCA(0.9).fit(matrix).n_components_

    (row,) = run_cli("pca stack.npy --layout images --variance 0.9 --json").json_rows
    run_cli("decompress -o restored.npy", row["lrk"])

    assert row["ranks"] == [expected_rank]
    assert np.load("restored.npy").shape == stack.shape


def test_size_mismatch_error_names_member_and_size(run_cli, faces):
    Image.open("small.png").convert("L").save("faces/s1/mismatched.png")

    result = run_cli("pca faces --layout images")

    assert result.exit_code == 1
    assert "mismatched.png: the image is 83×61" in result.stderr


@pytest.mark.parametrize(
    "name_template", ["../escaped.png", "a/../../escaped.png", "{directory}/escaped.png", "", "link/escaped.png"]
)
def test_member_name_outside_output_directory_is_rejected(run_cli, working_directory, small_photo, name_template):
    os.mkdir("restored")
    os.symlink(working_directory, "restored/link")
    stack = FrameStack(np.stack([small_photo, small_photo]))
    collection = ImageData((stack,), frame_names=("valid.png", name_template.format(directory=working_directory)))
    (encoded_file,) = encode_image(collection, parse_encode_options("svd", {"rank": 1, "layout": "images"}))
    Path("traversal.lrk").write_bytes(encoded_file.data)

    result = run_cli("decompress traversal.lrk")

    assert "outside the output directory" in result.stderr
    assert os.listdir("restored") == ["link"]
    assert not os.path.exists("escaped.png")


def test_palette_basis_sheet_shows_colors_of_reconstruction(run_cli):
    (row,) = run_cli("vq small.png --layout pixels -r 4 --basis sheet.png --json").json_rows

    # The labels are gray, and the palette of the photo has no gray.
    sheet_colors = [color for color in collect_colors("sheet.png") if len(set(color)) > 1]
    np.testing.assert_allclose(sorted(sheet_colors), sorted(collect_colors(row["image"])), atol=1)


@pytest.mark.parametrize("method", ["svd", "pca", "nmf", "vq"])
@pytest.mark.parametrize(
    ("input_path", "layout"),
    [("faces", "images"), ("small.png", "planes"), ("small.png", "patches"), ("cube.npy", "pixels")],
)
def test_basis_sheet_shows_distinct_components(run_cli, faces, small_photo, method, input_path, layout):
    extra_bands = np.sqrt(small_photo * 99.0)
    np.save("cube.npy", np.dstack([small_photo, extra_bands]))

    result = run_cli(f"{method} {input_path} --layout {layout} -r 4 --basis sheet.png")

    assert result.exit_code == 0
    sheet = np.asarray(Image.open("sheet.png").convert("L"))
    # Text and curves are too thin to remain after a closing.
    region_labels, _ = ndimage.label(ndimage.grey_closing(sheet, MIN_TILE_PIXELS) < 255)
    distinct_tiles = {sheet[region].tobytes() for region in ndimage.find_objects(region_labels)}
    has_mean_tile = method == "pca" and layout == "images"
    assert len(distinct_tiles) == 4 + has_mean_tile


def test_skip_existing_detects_removed_member(run_cli, faces):
    encode_arguments = "pca faces --layout images -r 2 --force"
    first_statuses = run_with_skip_existing(run_cli, encode_arguments)
    second_statuses = run_with_skip_existing(run_cli, encode_arguments)
    assert first_statuses == ["ok"]
    assert second_statuses == ["skipped"]

    os.remove("faces/s0/0.pgm")

    first_statuses = run_with_skip_existing(run_cli, encode_arguments)
    second_statuses = run_with_skip_existing(run_cli, encode_arguments)
    assert first_statuses == ["ok"]
    assert second_statuses == ["skipped"]
    first_statuses = run_with_skip_existing(run_cli, "decompress compressed --force")
    second_statuses = run_with_skip_existing(run_cli, "decompress compressed --force")
    assert first_statuses == ["ok"]
    assert second_statuses == ["skipped"]


def test_collections_with_equal_member_names_are_rejected_before_writing(run_cli, read_directory_tree, faces):
    run_cli("pca faces --layout images -r 1,2")

    result = run_cli("decompress compressed --force")

    assert result.exit_code == 2
    assert read_directory_tree("restored") == {}


def test_multiple_image_arrays_are_concatenated(run_cli, faces):
    stack = np.stack(list(faces.values()))
    for name in ("first.npy", "second.npy"):
        np.save(name, stack)

    (row,) = run_cli("pca first.npy second.npy --layout images --json").json_rows
    run_cli("decompress", row["lrk"])

    assert row["frames"] == 2 * FACE_COUNT
    assert np.load("restored/second.npy").shape == (FACE_COUNT, FACE_HEIGHT, FACE_WIDTH)
