"""Tests of the values that the compare command reports."""

import io

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from ssimulacra2 import compute_ssimulacra2


def encode_jpeg(pixels, quality):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "jpeg", optimize=True, progressive=True, quality=quality)
    return buffer.getvalue()


def test_methods_meet_size_limit_and_jpeg_matches_reference(run_cli, photo):
    crop = photo[100:260, 200:440]
    Image.fromarray(crop).save("crop.png")

    rows = run_cli("compare crop.png --size 4KB --json").json_rows

    rows_by_method = {row["method"]: row for row in rows}
    assert set(rows_by_method) == {"svd", "pca", "nmf", "vq", "compress", "jpeg", "webp", "avif", "jpegxl"}
    scores = [row["ssimulacra2"] for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert all(3000 < row["lrk_bytes"] <= 4000 for row in rows)

    jpeg_row = rows_by_method["jpeg"]
    jpeg_data = encode_jpeg(crop, jpeg_row["quality"])
    assert len(jpeg_data) == jpeg_row["lrk_bytes"]
    assert len(encode_jpeg(crop, jpeg_row["quality"] + 1)) > 4000
    decoded_image = Image.open(io.BytesIO(jpeg_data))
    decoded_image.save("decoded.png")
    assert jpeg_row["psnr"] == pytest.approx(peak_signal_noise_ratio(crop, np.asarray(decoded_image)))
    assert jpeg_row["ssimulacra2"] == pytest.approx(compute_ssimulacra2("crop.png", "decoded.png"), abs=0.05)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "I;16"])
def test_jpeg_xl_round_trips_and_unscored_rows_are_sorted_by_psnr(run_cli, small_photo, mode):
    Image.fromarray(small_photo).convert("L").convert(mode).save("input.png")

    rows = run_cli("compare input.png --size 2KB --json").json_rows

    rows_by_method = {row["method"]: row for row in rows if row["lrk_bytes"]}
    assert rows_by_method["jpegxl"]["psnr"] > 30
    assert {row["ssimulacra2"] for row in rows_by_method.values()} == {None}
    psnrs = [row["psnr"] or np.inf for row in rows_by_method.values()]
    assert psnrs == sorted(psnrs, reverse=True)


def test_table_reports_unreachable_size(run_cli):
    result = run_cli("compare small.png --size 200 --gray --plot compare.png")

    jpeg_line = next(line for line in result.stdout.splitlines() if line.startswith("jpeg"))
    assert result.exit_code == 0
    assert "cannot be reached" in jpeg_line


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code"),
    [("-r 5,6", 2), ("--layout planes", 2), ("--layout images -r 1,2", 2), ("--layout images", 1)],
)
def test_rank_comparison_requires_collection_and_single_rank(run_cli, arguments, expected_exit_code):
    assert run_cli(f"compare small.png {arguments}").exit_code == expected_exit_code
