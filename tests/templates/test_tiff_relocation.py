"""Restored TIFF files whose segments change their size: cloud-optimized layouts, and files that would grow."""

import io
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import ExifTags, Image

from tests.helpers.image_files import encode_with_pillow
from tests.io.test_scientific_metadata import make_measurements, write_geotiff
from tests.templates.raster_helpers import assert_mutations_are_handled, restore_losslessly
from tests.templates.test_tiff import PRIVATE_TAGS, TRAILER, encode_tiff, read_pages, restore_with_random_samples

pytestmark = pytest.mark.usefixtures("working_directory")

COG_OPTIONS = [
    {"compress": "lzw"},
    {"compress": "zstd", "level": 15, "resampling": "nearest"},
    {"compress": "deflate", "level": 1, "predictor": "yes", "bigtiff": "yes"},
    {"compress": "none"},
    {"compress": "lzw", "sparse_ok": True},
]


def encode_cog(size=300, **options):
    samples = make_measurements(3, size, size - 20, dtype="uint8")
    samples[:, :128, :128] = 0
    write_geotiff(samples)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("map.tif", "r+") as dataset:
        dataset.write_mask(samples[0] > 100)
    rasterio.shutil.copy("map.tif", "cog.tif", driver="COG", blocksize=128, **options)
    return Path("cog.tif").read_bytes()


def list_framed_segments(data):
    """Check every leader and trailer, and return the page and tile index of each segment in file order."""
    segments = []
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        header_bytes = max(tag.valueoffset + tag.valuebytecount for page in tiff.pages for tag in page.tags)
        for page in tiff.pages:
            for index, (offset, byte_count) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True)):
                if byte_count:
                    end_offset = offset + byte_count
                    assert offset > header_bytes
                    assert int.from_bytes(data[offset - 4 : offset], "little") == byte_count
                    assert data[end_offset - 4 : end_offset] == data[end_offset : end_offset + 4]
                    segments.append((offset, page.index, index))
    return [(page_index, index) for _, page_index, index in sorted(segments)]


def count_non_segment_bytes(data):
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return len(data) - sum(sum(page.databytecounts) for page in tiff.pages)


@pytest.mark.parametrize("options", COG_OPTIONS)
def test_lossless_cog_keeps_its_layout(options):
    data = encode_cog(**options) + TRAILER

    restored_data = restore_losslessly(data, "tiff")

    assert list_framed_segments(restored_data) == list_framed_segments(data)
    assert count_non_segment_bytes(restored_data) == count_non_segment_bytes(data)
    assert restored_data.endswith(TRAILER)
    for (actual_samples, _), (expected_samples, _) in zip(read_pages(restored_data), read_pages(data), strict=True):
        np.testing.assert_array_equal(actual_samples, expected_samples)


@pytest.mark.parametrize("options", [*COG_OPTIONS[:-1], {"compress": "jpeg"}])
def test_lossy_cog_keeps_its_layout(options):
    data = encode_cog(**options)

    restored_data, (stack,), _ = restore_with_random_samples(data)

    assert list_framed_segments(restored_data) == list_framed_segments(data)
    with rasterio.open(io.BytesIO(restored_data)) as dataset, rasterio.open("cog.tif") as source_dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        np.testing.assert_array_equal(np.moveaxis(dataset.read(), 0, 2), stack.data[0])
        np.testing.assert_array_equal(dataset.read_masks(), source_dataset.read_masks())


def test_mutated_cog_template_is_rejected_or_bounded():
    assert_mutations_are_handled(encode_cog(size=40, compress="deflate"), "tiff")


@pytest.mark.parametrize("compression", ["tiff_lzw", "zstd"])
def test_libtiff_file_is_restored_byte_for_byte(photo, compression):
    data = encode_with_pillow(photo[:200, :300], "TIFF", compression=compression)

    assert restore_losslessly(data, "tiff") == data


@pytest.mark.parametrize("page_count", [1, 3])
@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_grown_segments_leave_no_unused_ranges(small_photo, compression, page_count):
    image = Image.fromarray(small_photo // 4)
    buffer = io.BytesIO()
    options = {
        "save_all": True,
        "append_images": [image] * (page_count - 1),
        "tiffinfo": {ExifTags.Base.Artist: "Artist"},
    }
    image.save(buffer, "tiff", compression=compression, **options)

    restored_data, (stack,), _ = restore_with_random_samples(buffer.getvalue())
    restored_pages = read_pages(restored_data)

    assert count_non_segment_bytes(restored_data) <= count_non_segment_bytes(buffer.getvalue()) + 16 * page_count
    np.testing.assert_array_equal([samples for samples, _ in restored_pages], stack.data)
    assert [tags for _, tags in restored_pages] == [tags for _, tags in read_pages(buffer.getvalue())]


@pytest.mark.parametrize(("extra_tags", "is_moved"), [(PRIVATE_TAGS, False), ([], True)])
def test_only_a_file_without_private_tags_is_compacted(small_photo, extra_tags, is_moved):
    options = {"compression": "zlib", "metadata": None, "extratags": extra_tags}
    pages = [(small_photo // 4, {**options, "subifds": 1}), (small_photo[::3, ::3], {**options, "subfiletype": 1})]
    data = encode_tiff(*pages)

    restored_data, _, _ = restore_with_random_samples(data)

    with tifffile.TiffFile(io.BytesIO(restored_data)) as tiff, tifffile.TiffFile(io.BytesIO(data)) as source_tiff:
        assert (tiff.pages.first.subifds != source_tiff.pages.first.subifds) == is_moved
        np.testing.assert_array_equal(tiff.pages.first.pages[0].asarray(), small_photo[::3, ::3])
