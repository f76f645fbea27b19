"""Round trips between output names and their components: the input name and the tag."""

from pathlib import Path

import pytest

from imgcompress.batch.output_names import (
    derive_decoded_stem,
    ensure_format_suffix,
    ensure_image_suffix,
    format_name_tag,
    format_output_stem,
    format_target_tag,
    list_possible_input_names,
    parse_method_output_name,
)
from imgcompress.options.parsing import parse_encode_options

INPUT_NAMES = ["photo.png", "no_suffix", "a.b.c.tif", "my photo (1).JPG", "photo.png.svd-r5.png"]
METHOD_CASES = [
    ("svd", {}, "svd-30dB"),
    ("pca", {}, "pca-v95"),
    ("nmf", {}, "nmf-r32"),
    ("vq", {}, "vq-r32"),
    ("svd", {"rank": 5}, "svd-r5"),
    ("svd", {"rank": "auto"}, "svd-auto"),
    ("pca", {"rank": "mle"}, "pca-mle"),
    ("pca", {"variance": "99.9%"}, "pca-v99.9"),
    ("svd", {"psnr": 32.5}, "svd-32.5dB"),
    ("svd", {"ratio": "20:1"}, "svd-20x"),
    ("svd", {"size": 1234}, "svd-1234B"),
    ("svd", {"size": "8.2kB"}, "svd-8.2KB"),
    ("svd", {"size": "64KiB"}, "svd-64KiB"),
    ("svd", {"size": "1.5MB"}, "svd-1.5MB"),
    ("svd", {"size": "2MiB"}, "svd-2MiB"),
    ("nmf", {"rank": 49, "layout": "images"}, "nmf-r49-images"),
    ("vq", {"rank": 16, "layout": "pixels", "gray": True}, "vq-r16-pixels-gray"),
]


@pytest.mark.parametrize("suffix", [".lrk", ".png", ".npz"])
@pytest.mark.parametrize(("method_name", "option_values", "expected_tag"), METHOD_CASES)
def test_method_output_name_round_trips(method_name, option_values, expected_tag, suffix):
    options = parse_encode_options(method_name, option_values)

    for input_name in INPUT_NAMES:
        file_name = format_output_stem(input_name, options, options.target) + suffix
        parsed_name = parse_method_output_name(file_name)

        assert parsed_name.input_name == input_name
        assert parsed_name.tag == expected_tag
        assert parsed_name.has_images_layout == (option_values.get("layout") == "images")


def test_basis_tag_round_trips():
    options = parse_encode_options("pca", {"rank": 5, "gray": True})
    factorization = options.factorization._replace(basis=object())
    options = options._replace(factorization=factorization)

    file_name = format_output_stem("photo.png", options, options.target) + ".lrk"
    parsed_name = parse_method_output_name(file_name)

    assert parsed_name == ("photo.png", "pca-r5-using-gray")


@pytest.mark.parametrize(
    ("method_name", "option_values", "expected_names"),
    [
        ("compress", {}, ["photo.png"]),
        ("compress", {"gray": True}, ["photo.png.gray", "photo.png"]),
        ("svd", {"rank": 5}, ["photo.png.svd-r5", "photo.png"]),
    ],
)
def test_possible_input_names_include_actual_input(method_name, option_values, expected_names):
    options = parse_encode_options(method_name, option_values)

    file_name = format_output_stem("photo.png", options, options.target) + ".lrk"

    assert list_possible_input_names(file_name) == expected_names


def test_only_lrk_files_have_possible_input_names():
    assert list_possible_input_names("photo.png.svd-r5.png") == []


def test_compress_tag_omits_target():
    options = parse_encode_options("compress", {"quality": 90})

    assert format_name_tag(options, options.target) == ""


def test_rank_list_has_one_tag_per_distinct_rank():
    options = parse_encode_options("pca", {"rank": "1, 2,5,2,100,mle,"})

    assert [format_target_tag(target) for target in options.targets] == ["r1", "r2", "r5", "r100", "mle"]


@pytest.mark.parametrize("file_name", ["photo.png", "photo.png.lrk", "svd-r5.png", "a.svd-notes.txt", "a.jpeg-r5.lrk"])
def test_name_without_method_tag_is_not_parsed(file_name):
    assert parse_method_output_name(file_name) is None


@pytest.mark.parametrize(
    ("relative_path", "expected_stem"),
    [("a/photo.png.lrk", "a/photo.png"), ("PHOTO.LRK", "PHOTO"), ("stdin", "stdin"), ("a/...lrk", "a/...lrk")],
)
def test_decoded_stem_removes_lrk_suffix_unless_result_names_directory(relative_path, expected_stem):
    assert derive_decoded_stem(relative_path) == expected_stem


@pytest.mark.parametrize(("stem", "expected_name"), [("a.png", "a.png"), ("a.jpg", "a.jpg.png"), ("a", "a.png")])
def test_format_suffix_is_appended_unless_format_matches(stem, expected_name):
    assert ensure_format_suffix(Path(stem), "png") == Path(expected_name)


@pytest.mark.parametrize(("stem", "expected_name"), [("a.png", "a.png"), ("a.jpg", "a.jpg"), ("a", "a.png")])
def test_image_suffix_is_appended_unless_any_image_suffix_is_present(stem, expected_name):
    assert ensure_image_suffix(Path(stem), "png") == Path(expected_name)
