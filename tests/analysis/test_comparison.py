"""The quality search for the reference codecs, compared with an exhaustive search."""

import numpy as np
import pytest

import imgcompress as ic
from imgcompress.analysis import comparison, quality_search
from imgcompress.exceptions import SizeError
from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack
from imgcompress.io.reference_codecs import encode_reference
from imgcompress.utils.progress import JobProgress


@pytest.mark.parametrize(
    ("subsample_pixel_count", "is_subsampled"), [(1 << 20, False), (1 << 16, True)], ids=["full image", "subsampled"]
)
def test_quality_search_matches_exhaustive_search(photo, monkeypatch, subsample_pixel_count, is_subsampled):
    monkeypatch.setattr(quality_search, "_SUBSAMPLE_PIXEL_COUNT", subsample_pixel_count)
    mirrored_pixels = np.vstack([photo, photo[::-1]])
    stack = FrameStack(mirrored_pixels[None, :, :300])
    image = ImageData((stack,))
    search_image = quality_search._subsample_rows(image)
    assert (search_image is not image) == is_subsampled
    sizes_by_quality = {quality: len(encode_reference(image, "jpeg", quality)) for quality in range(1, 101)}
    quality_tolerance = 1 if is_subsampled else 0

    for max_bytes in (9000, 30_000, 100_000, 10**7):
        expected_quality = max(quality for quality, size_bytes in sizes_by_quality.items() if size_bytes <= max_bytes)
        selected_quality, data = quality_search.encode_at_max_quality("jpeg", image, max_bytes)
        assert len(data) == sizes_by_quality[selected_quality]
        assert len(data) <= max_bytes
        assert selected_quality >= expected_quality - quality_tolerance
    with pytest.raises(SizeError, match="smallest"):
        quality_search.encode_at_max_quality("jpeg", image, 500)


def test_comparison_reports_progress_and_limited_rank_of_nmf(small_photo, monkeypatch):
    reports = []
    monkeypatch.setattr(comparison, "report_progress", lambda *values: reports.append(JobProgress(*values)))
    monkeypatch.setattr(comparison, "_MAX_NMF_COST", 0)
    monkeypatch.setattr(comparison, "_MIN_NMF_RANK_LIMIT", 5)

    entries = ic.compare(small_photo, size=3000)

    assert [report.completed_count for report in reports] == list(range(reports[0].total_count))
    assert [name for name, entry in entries.items() if entry.is_rank_limited] == ["nmf"]
    assert "nmf --size tries higher ranks" in str(entries)
    result = entries["nmf"].result
    assert result.ranks == [5, 5, 5]
    assert len(result.data) == result.lrk_bytes <= 3000
    assert np.array_equal(ic.decompress(result.data), result.pixels)
