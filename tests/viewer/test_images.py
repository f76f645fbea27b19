"""The thumbnails, frames and downloads that the server returns, compared with Pillow and NumPy."""

import io
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import imgcompress as ic
from imgcompress.viewer.memory import LruCache, MemoryBudget
from tests.helpers.descriptions import encode_photo, make_exif, make_thumbnail_exif
from tests.viewer.helpers import STACK_FRAME_COUNT, compute_mean_error

STORED_DIRECTORY = Path(__file__).parent.parent / "stored"
STORED_FILE_STRIDE = 5


def resize_like(pixels, reference_pixels):
    return np.asarray(Image.fromarray(pixels).resize(reference_pixels.shape[1::-1], Image.Resampling.BOX))


@pytest.fixture
def enable_small_drafts(monkeypatch):
    monkeypatch.setattr("imgcompress.viewer.drafts._MIN_PHOTO_PIXEL_COUNT", 0)
    monkeypatch.setattr("imgcompress.viewer.drafts._MIN_DRAFT_SIZE", 0)


def test_originals_are_downloaded_unchanged(client, originals):
    for path in originals.rglob("*.*"):
        response = client.request_file(path.name, "original")

        assert response.body == path.read_bytes()
        assert response.headers.get_filename() == path.name


@pytest.mark.parametrize("options", ["", "--photo-quality 70"])
@pytest.mark.parametrize("endpoint", ["jpeg?size=300", "frame", "thumbnail"])
def test_only_the_original_has_position_and_template(run_cli, serve_path, originals, options, endpoint):
    run_cli(f"compress -o a.jpg.lrk {options}", originals / "2009/IMG_2.jpg")
    client = serve_path("a.jpg.lrk")

    data = client.request_file("a.jpg", endpoint).body

    assert [marker for marker, _ in Image.open(io.BytesIO(data)).applist] == ["APP0"]
    assert data.endswith(b"\xff\xd9")
    original_data = client.request_file("a.jpg", "original").body
    assert b"private" in original_data
    assert original_data.endswith(b"trailer")


def test_resized_jpeg_has_the_requested_size_and_content(client, photo):
    response = client.request_file("IMG_2.jpg", "jpeg?size=300")

    assert response.headers.get_filename() == "IMG_2-resized.jpg"
    assert response.pixels.shape == (200, 300, 3)
    assert compute_mean_error(response.pixels, resize_like(photo, response.pixels)) < 4


def test_transparency_is_displayed_and_is_white_in_the_jpeg(run_cli, serve_path, small_photo):
    pixels = np.dstack([small_photo, np.zeros_like(small_photo[..., 0])])
    Image.fromarray(pixels).save("a.png")
    run_cli("compress a.png -o a.lrk")
    client = serve_path("a.lrk")

    assert np.array_equal(client.request_file("a", "frame").pixels, pixels)
    assert (client.request_file("a", "jpeg").pixels == 255).all()


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize("options", ["", "-q 80"])
def test_drafts_thumbnails_and_frames_are_upright(
    run_cli, serve_path, enable_small_drafts, photo, options, orientation
):
    # The inverted colors identify the embedded thumbnail, which has borders like that of a camera.
    thumbnail = np.pad(255 - photo[::4, ::4], [(6, 6), (0, 0), (0, 0)])
    Path("a.jpg").write_bytes(encode_photo(photo, exif=make_thumbnail_exif(thumbnail, orientation)))
    expected_pixels = np.asarray(ImageOps.exif_transpose(Image.open("a.jpg")))
    run_cli(f"compress a.jpg -o a.lrk {options}")
    client = serve_path("a.lrk")

    draft = client.request_file("a", "thumbnail?min_size=0")

    assert "X-Draft" in draft.headers
    assert sorted(draft.pixels.shape[:2]) == [100, 150]
    assert compute_mean_error(255 - draft.pixels, resize_like(expected_pixels, draft.pixels)) < 12
    for endpoint in ("thumbnail", "frame", "frame?white=0.999"):
        pixels = client.request_file("a", endpoint).pixels
        assert compute_mean_error(pixels, resize_like(expected_pixels, pixels)) < 5


@pytest.mark.parametrize("target", [{"quality": 80}, {"psnr": 32}])
def test_draft_without_thumbnail_has_the_patch_means(tmp_path, serve_path, enable_small_drafts, photo, target):
    pixels = np.asarray(Image.fromarray(photo).resize((960, 640)))
    data = ic.compress(pixels, **target)
    (tmp_path / "a.lrk").write_bytes(data)

    draft_pixels = serve_path(tmp_path).request_file("a", "thumbnail?min_size=0").pixels

    assert ic.info(data).codec == "patch"
    assert draft_pixels.shape == (40, 60, 3)
    assert compute_mean_error(draft_pixels, resize_like(pixels, draft_pixels)) < 8


def test_factorization_does_not_show_the_embedded_thumbnail(run_cli, serve_path, enable_small_drafts, small_photo):
    Path("a.jpg").write_bytes(encode_photo(small_photo, exif=make_thumbnail_exif(255 - small_photo)))
    run_cli("svd a.jpg -r 1 -o a.lrk")

    pixels = serve_path("a.lrk").request_file("a", "thumbnail?min_size=0").pixels

    assert compute_mean_error(pixels, ic.decompress("a.lrk")) < 4


@pytest.mark.parametrize(("black", "white"), [(0, 1), (0.25, 0.5)])
def test_frames_share_the_value_range_of_the_stack(client, originals, black, white):
    stack = tifffile.imread(originals / "stack.tif")
    expected_frames = 255 * ((stack / stack.max() - black) / (white - black)).clip(0, 1)

    for frame_index in range(STACK_FRAME_COUNT):
        pixels = client.request_file("stack.tif", f"frame?frame={frame_index}&black={black}&white={white}").pixels
        assert np.abs(pixels - expected_frames[frame_index]).max() <= 0.51


def test_auto_contrast_spans_the_frame(client):
    contrast = client.request_file("stack.tif", "contrast?frame=2").json

    assert contrast == pytest.approx({"black": 2 / STACK_FRAME_COUNT, "white": 3 / STACK_FRAME_COUNT}, abs=0.001)


def test_damaged_slab_does_not_affect_other_frames(run_cli, serve_path, monkeypatch):
    monkeypatch.setattr("imgcompress.image.slabs.SLAB_SAMPLE_COUNT", 8 * 32 * 32)
    stack = np.random.default_rng(0).integers(0, 64, (32, 32, 32), np.uint8)
    np.save("a.npy", stack)
    run_cli("compress a.npy --axes ZYX -o a.lrk")
    data = bytearray(Path("a.lrk").read_bytes())
    data[100] ^= 1
    Path("a.lrk").write_bytes(data)
    client = serve_path("a.lrk")

    assert client.request_file("a", "frame?frame=3").status == 422
    assert client.request_file("a", "original").status == 422
    assert client.request_file("a", "details").json["frameCount"] == 32
    for frame_index in (8, 21, 31):
        assert np.array_equal(client.request_file("a", f"frame?frame={frame_index}").pixels, stack[frame_index])


def test_bands_and_missing_values(run_cli, serve_path):
    cube = np.random.default_rng(0).uniform(-1, 1, (12, 10, 7)).astype(np.float32)
    cube[0, :3] = [[np.nan], [-1], [1]]
    np.save("a.npy", cube)
    run_cli("compress a.npy --axes YXS -o a.lrk")
    client = serve_path("a.lrk")

    assert client.request_file("a", "details").json["bandCount"] == 7
    assert client.request_file("a", "frame").pixels.shape == (12, 10, 3)
    expected_pixels = 255 * (np.nan_to_num(cube[..., 4], nan=-1) + 1) / 2
    assert np.abs(client.request_file("a", "frame?band=4").pixels - expected_pixels).max() <= 0.51


def test_rank_matches_numpy_svd(client, small_photo):
    left, singular_values, right = np.linalg.svd(small_photo.transpose(2, 0, 1), full_matrices=False)
    expected_planes = left[..., :3] * singular_values[:, None, :3] @ right[:, :3]

    pixels = client.request_file("svd", "frame?rank=3").pixels

    assert client.request_file("svd", "details").json["maxRank"] == 20
    assert compute_mean_error(pixels, expected_planes.transpose(1, 2, 0).clip(0, 255)) < 1.5


def test_copied_images_are_displayed(tmp_path, serve_path, small_photo):
    data = encode_photo(small_photo, exif=make_exif(caption="Copy", orientation=3))
    (tmp_path / "a.jpg").write_bytes(data)
    (tmp_path / "truncated.jpg").write_bytes(data[: len(data) // 2])
    client = serve_path(tmp_path)
    entry_id = client.ids_by_name["a.jpg"]

    assert compute_mean_error(client.request_file("a.jpg", "frame").pixels, small_photo[::-1, ::-1]) < 6
    assert client.request_path(f"descriptions?ids={entry_id}").json[entry_id]["caption"] == "Copy"
    assert b"truncated" in client.request_file("truncated.jpg", "thumbnail").body


def test_shortened_name_is_restored_from_the_manifest(run_cli, serve_path):
    name = "n" * 251 + ".png"
    Path("photos").mkdir()
    shutil.copy("small.png", Path("photos", name))
    run_cli("compress photos -o archive --copy-others")

    client = serve_path("archive")

    assert client.request_file(name, "original").headers.get_filename() == name


def test_modified_file_is_not_served_from_the_cache(tmp_path, serve_path, archive):
    shutil.copy(archive / "svd.lrk", tmp_path / "a.lrk")
    client = serve_path(tmp_path)
    assert client.request_file("a", "thumbnail").status == 200

    (tmp_path / "a.lrk").write_bytes(b"")

    assert client.request_file("a", "thumbnail").status == 422


@pytest.mark.parametrize(
    "query", ["frame=6", "frame=-1", "size=0", "size=x", "rank=0", "band=1", "black=1", "white=nan"]
)
def test_invalid_parameter_is_a_one_line_error(client, query):
    response = client.request_file("stack.tif", f"frame?{query}")

    assert response.status == 400
    assert query.partition("=")[0].encode() in response.body


def test_pixel_limit_applies(serve_path, archive):
    client = serve_path(archive, 100)

    for name in ("IMG_2.jpg", "stack.tif", "svd"):
        assert b"--max-pixels" in client.request_file(name, "thumbnail").body


def test_stored_files_of_all_versions_are_displayed(serve_path):
    client = serve_path(STORED_DIRECTORY)
    lrk_files = sorted((file for file in client.files if file["isLrk"]), key=lambda file: file["id"])

    assert len(lrk_files) > 50
    for file in lrk_files[::STORED_FILE_STRIDE]:
        details = client.request_path(f"files/{file['id']}/details").json
        for endpoint in ("thumbnail?min_size=0", f"frame?frame={details['frameCount'] - 1}", "original"):
            response = client.request_path(f"files/{file['id']}/{endpoint}")
            assert response.status == 200, (file["name"], endpoint, response.body)


def test_cache_evicts_the_least_recently_used_values():
    cache = LruCache(max_bytes=10)
    cache.store_value("a", 1, 4)
    cache.store_value("b", 2, 4)
    cache.get_value("a")
    cache.store_value("c", 3, 4)

    assert [cache.get_value(key) for key in "abc"] == [1, None, 3]


def test_budget_delays_a_reservation_that_does_not_fit():
    budget = MemoryBudget(max_bytes=10)
    has_reserved = threading.Event()

    def reserve_excess():
        with budget.reserve_bytes(100):
            has_reserved.set()

    with budget.reserve_bytes(1):
        threading.Thread(target=reserve_excess, daemon=True).start()
        assert not has_reserved.wait(0.05)
    assert has_reserved.wait(30)
