"""Tests of the TIFF template, with tifffile and Pillow as reference decoders."""

import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgcompress as ic
from imgcompress.exceptions import DamagedFileError
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import MemorySource
from imgcompress.image.stack import FrameStack
from imgcompress.templates.base import TemplateError
from imgcompress.templates.round_trip import create_template, restore_file
from imgcompress.templates.sparse_file import ByteRange
from imgcompress.templates.tiff.allocator import RangeAllocator
from tests.helpers.arrays import make_smooth_array
from tests.helpers.image_files import decode_image, encode_with_pillow
from tests.templates.raster_helpers import assert_mutations_are_handled, restore_losslessly

PRIVATE_TAGS = [(65000, "s", 0, "calibration 0.25", False), (65001, "d", 2, (1.5, -2.0), False)]
SEGMENT_TABLE_TAGS = {273, 279, 324, 325}
TRAILER = b"vendor data after the last structure"


def encode_tiff(*pages, **file_options):
    """Write pages that are pairs of samples and `TiffWriter.write` options."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer, **file_options) as writer:
        for samples, options in pages:
            writer.write(samples, **options)
    return buffer.getvalue()


def read_pages(data):
    """Return the samples and the tags of each page, without the segment tables."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return [
            (page.asarray(), {tag.code: repr(tag.value) for tag in page.tags if tag.code not in SEGMENT_TABLE_TAGS})
            for page in tiff.pages
        ]


def assert_pages_equal(actual_data, expected_data):
    page_pairs = zip(read_pages(actual_data), read_pages(expected_data), strict=True)
    for (actual_samples, actual_tags), (expected_samples, expected_tags) in page_pairs:
        np.testing.assert_array_equal(actual_samples, expected_samples, strict=True)
        assert actual_tags == expected_tags


def restore_with_random_samples(data):
    """Restore a template for a lossy target with random samples. Return the file, its stacks and the template."""
    image = decode_image(data)
    template, stored_template = create_template(io.BytesIO(data), "tiff", MemorySource(image), is_lossless=False)
    rng = np.random.default_rng(1)
    stacks = [
        FrameStack(rng.integers(0, 256, stack.data.shape).astype(stack.data.dtype), stack.alpha)
        for stack in image.stacks
    ]
    file = io.BytesIO()
    restore_file(stored_template, MemorySource(image.replace_stacks(*stacks)), file)
    return file.getvalue(), stacks, template


def make_random_page(rng):
    dtype = np.dtype(rng.choice(["u1", "u1", "u2", "i2", "u4", "f4", "f8", "?"]))
    channel_count = 1 if dtype.kind == "b" else int(rng.choice([1, 1, 2, 3, 4, 6]))
    height, width = rng.integers(7, 60, 2)
    samples = rng.integers(0, 2 if dtype.kind == "b" else 100, (height, width, channel_count)).astype(dtype)
    compression = rng.choice([None, None, "lzw", "zlib", "packbits", "zstd", "lzma"])
    options = {
        "metadata": None,
        "compression": compression,
        "predictor": bool(compression and dtype.kind != "b" and rng.integers(2)),
        "photometric": "rgb" if channel_count in (3, 4) else rng.choice(["minisblack", "miniswhite"]),
        "extratags": [
            (int(rng.integers(60000, 65000)), "B", 40, rng.bytes(40), False),
            (274, "H", 1, int(rng.integers(1, 9)), False),
        ],
    }
    if rng.integers(2):
        options["tile"] = (16, int(rng.choice([16, 32])))
    else:
        options["rowsperstrip"] = int(rng.integers(1, height + 1))
    if channel_count == 1:
        if dtype == np.uint8 and rng.integers(2):
            options.update(photometric="palette", colormap=257 * rng.permuted(np.indices((3, 256))[1], axis=1))
        return samples[..., 0], options
    if channel_count == 6:
        options["extrasamples"] = [0, 2, 0, 0, 0]
    if rng.integers(2):
        return np.moveaxis(samples, -1, 0), {**options, "planarconfig": "separate"}
    return samples, {**options, "planarconfig": "contig"}


@pytest.mark.parametrize("seed", range(60))
def test_random_files_keep_samples_tags_and_trailer(seed):
    rng = np.random.default_rng(seed)
    pages = [make_random_page(rng) for _ in range(rng.integers(1, 4))]
    trailer = rng.bytes(rng.integers(40))
    data = encode_tiff(*pages, bigtiff=bool(rng.integers(2)), byteorder=rng.choice(["<", ">"])) + trailer

    restored_data = restore_losslessly(data, "tiff")

    assert_pages_equal(restored_data, data)
    assert restored_data.endswith(trailer)
    if not any(options["compression"] for _, options in pages):
        assert restored_data == data


@pytest.mark.parametrize("seed", range(40))
def test_random_files_store_lossy_samples_exactly(seed):
    rng = np.random.default_rng(seed)
    samples, options = make_random_page(rng)
    options["extratags"] += PRIVATE_TAGS
    data = encode_tiff((samples, options), byteorder=rng.choice(["<", ">"])) + TRAILER

    restored_data, (stack,), _ = restore_with_random_samples(data)
    ((_, restored_tags),) = read_pages(restored_data)

    np.testing.assert_array_equal(decode_image(restored_data).stacks[0].data, stack.data)
    assert restored_tags[65000] == repr("calibration 0.25")
    assert restored_data.endswith(TRAILER)


@pytest.mark.parametrize(
    ("shape", "file_options", "page_options"),
    [
        ((3, 4, 2, 20, 30), {"imagej": True}, {"metadata": {"axes": "TZCYX"}}),
        ((5, 20, 30), {"imagej": True}, {"truncate": True}),
        ((2, 5, 20, 30), {"ome": True}, {"metadata": {"axes": "CZYX"}}),
        ((5, 3, 20, 30), {}, {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}),
    ],
)
def test_stack_is_restored_byte_for_byte(shape, file_options, page_options):
    samples = np.random.default_rng(0).integers(0, 4000, shape).astype(np.uint16)
    data = encode_tiff((samples, page_options), **file_options)

    assert restore_losslessly(data, "tiff") == data


@pytest.mark.parametrize("bit_depth", [2, 4, 6, 12, 14])
def test_packed_samples_are_restored_byte_for_byte(bit_depth):
    samples = np.random.default_rng(0).integers(0, 2**bit_depth, (9, 13)).astype("u1" if bit_depth < 8 else "u2")
    data = encode_tiff((samples, {"bitspersample": bit_depth}))

    assert restore_losslessly(data, "tiff") == data


def test_group_4_scan_is_restored(small_photo):
    bitmap = Image.fromarray(small_photo).convert("1")
    buffer = io.BytesIO()
    bitmap.save(buffer, "tiff", compression="group4", strip_size=200)

    restored_data = restore_losslessly(buffer.getvalue(), "tiff")

    assert restored_data == buffer.getvalue()


def test_thumbnail_and_absent_tiles_are_retained():
    tiles = iter([np.ones((16, 16), "u2"), None, None, np.full((16, 16), 7, "u2")])
    thumbnail = (np.eye(8, dtype="u1"), {"subfiletype": 1, "metadata": None})
    page_options = {"shape": (32, 32), "dtype": "u2", "tile": (16, 16), "compression": "zlib", "metadata": None}
    data = encode_tiff((tiles, page_options), thumbnail)

    assert restore_losslessly(data, "tiff") == data


def encode_pyramid(samples, overviews):
    options = {"metadata": None, "compression": "zlib", "tile": (16, 16), "photometric": "rgb"}
    return encode_tiff((samples, options), *((overview, {**options, "subfiletype": 1}) for overview in overviews))


@pytest.mark.parametrize(("start_index", "is_computed"), [(0, True), (1, False)])
def test_only_nearest_neighbor_overviews_are_computed(start_index, is_computed):
    samples = np.random.default_rng(0).integers(0, 256, (128, 96, 3), "u1")
    overview = samples[start_index::2, start_index::2]
    data = encode_pyramid(samples, [overview, overview[::2, ::2]])

    _, stored_template = create_template(io.BytesIO(data), "tiff", MemorySource(decode_image(data)), is_lossless=True)

    assert restore_losslessly(data, "tiff") == data
    assert (len(stored_template.data) < overview.nbytes // 4) == is_computed


def test_mutated_overview_is_rejected_or_bounded():
    samples = np.random.default_rng(0).integers(0, 256, (32, 32, 3), "u1")

    assert_mutations_are_handled(encode_pyramid(samples, [samples[::2, ::2]]), "tiff")


def test_segment_size_field_is_widened():
    samples = np.zeros((250, 260), "u1")
    data = encode_tiff((samples, {"compression": "lzw", "rowsperstrip": 250, "metadata": None}))
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        type_offset = tiff.pages.first.tags[279].offset + 2
    short_count_data = data[:type_offset] + b"\x03\0" + data[type_offset + 2 :]

    restored_data, (stack,), _ = restore_with_random_samples(short_count_data)

    assert len(restored_data) > 0xFFFF
    np.testing.assert_array_equal(tifffile.imread(io.BytesIO(restored_data)), stack.data[0, ..., 0])


@pytest.mark.parametrize(
    ("channel_count", "options", "expected_features"),
    [
        (3, {"compression": "jpeg", "tile": (16, 16)}, (DiscardedFeature.YCBCR,)),
        (3, {"photometric": "ycbcr", "subsampling": (1, 1)}, (DiscardedFeature.YCBCR,)),
        (3, {"compression": "lerc"}, ()),
        (4, {"photometric": "separated"}, (DiscardedFeature.CMYK,)),
    ],
)
def test_lossy_target_converts_layout_and_keeps_tags(channel_count, options, expected_features):
    samples = (255 * make_smooth_array((40, 50, channel_count), np.random.default_rng(0))).astype("u1")
    page_options = {"photometric": "rgb", "metadata": None, "extratags": PRIVATE_TAGS, **options}
    data = encode_tiff((samples, page_options), (samples, page_options))

    restored_data, (stack,), template = restore_with_random_samples(data)
    restored_pages = read_pages(restored_data)

    assert template.discarded_features == expected_features
    np.testing.assert_array_equal([page_samples for page_samples, _ in restored_pages], stack.data)
    np.testing.assert_array_equal(Image.open(io.BytesIO(restored_data)), stack.data[0])
    assert [tags[65001] for _, tags in restored_pages] == [repr((1.5, -2.0))] * 2
    with pytest.raises(TemplateError):
        restore_losslessly(data, "tiff")


@pytest.mark.parametrize("target", ["--max-error 9", "--size 2KB"])
@pytest.mark.parametrize(
    ("channel_count", "options", "expected_note"),
    [(3, {"photometric": "ycbcr"}, "YCbCr"), (4, {"photometric": "rgb", "extrasamples": [1]}, "premultiplied")],
)
def test_converted_samples_are_reported(run_cli, small_photo, target, channel_count, options, expected_note):
    samples = np.dstack([small_photo, np.full(small_photo.shape[:2], 255, "u1")])
    tifffile.imwrite("page.tif", samples[..., :channel_count], **options)

    (row,) = run_cli(f"compress page.tif {target} -o page.lrk --json").json_rows
    (verify_row,) = run_cli("verify page.tif page.lrk --json").json_rows

    assert expected_note in str(row["notes"])
    assert expected_note in str(verify_row["lost"])


@pytest.mark.parametrize("photometric", [0, 1])
@pytest.mark.parametrize(("compression", "has_gray_page"), [("group3", False), ("raw", True)])
def test_exact_bilevel_page_keeps_its_bit_depth(run_cli, camera, compression, has_gray_page, photometric):
    gray_page = Image.fromarray(camera).resize((201, 200))
    bitmap = gray_page.point(lambda value: 255 * (value > 100)).convert("1")
    options = {"save_all": True, "append_images": [gray_page] * has_gray_page, "tiffinfo": {262: photometric}}
    bitmap.save("scan.tif", compression=compression, **options)

    run_cli("compress scan.tif --max-error 1 -o scan.lrk")
    run_cli("decompress scan.lrk -o restored.tif")

    with Image.open("restored.tif") as restored_image, Image.open("scan.tif") as source_image:
        assert restored_image.mode == "1"
        assert restored_image.tag_v2[262] == photometric
        np.testing.assert_array_equal(restored_image, source_image)


def test_bounded_error_keeps_tags_of_every_page(run_cli):
    samples = (4000 * make_smooth_array((60, 70), np.random.default_rng(0))).astype("u2")
    pages = [(samples + index, {"description": f"exposure {index}", "metadata": None}) for index in range(3)]
    data = encode_tiff(*pages)
    Path("pages.tif").write_bytes(data)

    run_cli("compress pages.tif --max-error 5 -o pages.lrk")
    run_cli("decompress pages.lrk -o restored.tif")
    restored_pages = read_pages(Path("restored.tif").read_bytes())

    assert ic.info("pages.lrk").codec != "stored"
    for (actual_samples, actual_tags), (samples, tags) in zip(restored_pages, read_pages(data), strict=True):
        assert np.abs(actual_samples.astype(int) - samples).max() <= 5
        assert actual_tags == tags


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("mode", ["RGB", "P"])
@pytest.mark.parametrize("is_lossless", [True, False])
def test_mutated_template_is_rejected_or_bounded(small_photo, compression, mode, is_lossless):
    buffer = io.BytesIO()
    Image.fromarray(small_photo[:20, :24]).convert(mode).save(buffer, "tiff", compression=compression, strip_size=300)

    assert_mutations_are_handled(buffer.getvalue(), "tiff", is_lossless=is_lossless)


def test_template_with_mismatched_frame_shape_is_rejected(small_photo):
    data = encode_with_pillow(small_photo, "TIFF")
    _, stored_template = create_template(io.BytesIO(data), "tiff", MemorySource(decode_image(data)), is_lossless=False)
    cropped_image = decode_image(encode_with_pillow(small_photo[:-1], "TIFF"))

    with pytest.raises(DamagedFileError, match="a page has the shape"):
        restore_file(stored_template, MemorySource(cropped_image), io.BytesIO())


def test_allocator_reuses_skipped_ranges():
    allocator = RangeAllocator([ByteRange(0, 10), ByteRange(20, 30)])

    offsets = [allocator.allocate_range(size_bytes) for size_bytes in (25, 8, 9, 5)]

    assert offsets == [20, 0, None, 45]
    assert sum(size_bytes for _, size_bytes in allocator.list_free_ranges()) == 2
