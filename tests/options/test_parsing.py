"""Parsing of option values from command-line text, and the output name tags that result."""

import pytest

from imgcompress.batch.output_names import format_name_tag, format_target_tag
from imgcompress.exceptions import UsageError
from imgcompress.options.parsing import parse_encode_options


@pytest.mark.parametrize(
    ("option_name", "text", "expected_value", "expected_tag"),
    [
        ("variance", "95%", 0.95, "v95"),
        ("variance", "0,95", 0.95, "v95"),
        ("variance", "99.9 %", 0.999, "v99.9"),
        ("variance", ".57", 0.57, "v57"),
        ("variance", "0,950", 0.95, "v95"),
        ("size", "40 kb", 40_000, "40KB"),
        ("size", "40k", 40_000, "40KB"),
        ("size", "1.5MB", 1_500_000, "1.5MB"),
        ("size", "1,5 MB", 1_500_000, "1.5MB"),
        ("size", "64KiB", 65_536, "64KiB"),
        ("size", "40,000", 40_000, "40KB"),
        ("size", "1 234 bytes", 1234, "1234B"),
        ("size", "8.2kB", 8200, "8.2KB"),
        ("psnr", "35 dB", 35, "35dB"),
        ("psnr", "32,5", 32.5, "32.5dB"),
        ("ratio", "20:1", 20, "20x"),
        ("ratio", "20X", 20, "20x"),
        ("rank", " 5 ", 5, "r5"),
        ("rank", "AUTO", 0, "auto"),
    ],
)
def test_target_accepts_units_and_separators(option_name, text, expected_value, expected_tag):
    (target,) = parse_encode_options("svd", {option_name: text}).targets

    assert target.value == expected_value
    assert format_target_tag(target) == expected_tag


@pytest.mark.parametrize(
    ("option_name", "text", "expected_message"),
    [
        ("variance", "95", "0.95 or 95%"),
        ("variance", "0", "above 0"),
        ("size", "1,500KB", "ambiguous"),
        ("size", "40.000", "ambiguous"),
        ("size", "1.5", "add a unit"),
        ("size", "40 parsecs", "such as 40KB"),
        ("rank", "1,000", "ambiguous"),
        ("rank", "", "needs a number"),
        ("rank", "-3", "at least 1"),
        ("ratio", "0.05", "at least 1"),
        ("psnr", "inf", "needs a number"),
    ],
)
def test_invalid_or_ambiguous_target_raises_usage_error(option_name, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_encode_options("svd", {option_name: text})


def test_rank_list_is_deduplicated_in_order():
    options = parse_encode_options("pca", {"rank": "1, 2,5,2,100,mle,"})
    assert [format_target_tag(target) for target in options.targets] == ["r1", "r2", "r5", "r100", "mle"]


def test_name_tag_includes_non_default_options():
    options = parse_encode_options("vq", {"rank": 16, "layout": "pixels", "gray": True})
    assert format_name_tag(options, options.target) == "vq-r16-pixels-gray"


@pytest.mark.parametrize(("method", "expected_tag"), [("svd", "30dB"), ("pca", "v95"), ("nmf", "r32"), ("vq", "r32")])
def test_default_target_depends_on_method(method, expected_tag):
    (target,) = parse_encode_options(method, {}).targets
    assert format_target_tag(target) == expected_tag
