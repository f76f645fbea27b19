"""Tests of the terminal tables."""

import numpy as np
import pytest

from imgcompress.report.formatting import format_saving


@pytest.mark.parametrize(
    "arguments",
    ["variance photo.png", "variance photo.png --method svd", "variance .", "compare small.png --ratio 9"],
)
def test_analysis_fits_80_columns_and_writes_no_files(run_cli, read_directory_tree, arguments):
    lines = run_cli(arguments).stdout.splitlines()

    assert max(map(len, lines)) <= 80
    assert len(lines) >= 5
    assert set(read_directory_tree(".")) == {"photo.png", "small.png"}


@pytest.mark.parametrize("arguments", ["svd small.png -r 2", "variance small.png"])
def test_stored_value_count_has_values_heading(run_cli, arguments):
    _, column_headings, *_ = run_cli(arguments).stdout.splitlines()

    assert "Values" in column_headings.split()


@pytest.mark.parametrize("command", ["svd -r 2", "nmf -r 2", "variance"])
@pytest.mark.parametrize(("shape", "expected_layout"), [((9, 16, 20, 1), "images"), ((16, 20, 6), "pixels")])
def test_long_stack_in_default_layout_has_one_note(run_cli, command, shape, expected_layout):
    np.save("stack.npy", np.random.default_rng(0).integers(0, 256, shape, np.uint8))

    assert run_cli(f"{command} stack.npy").stdout.count(f"separately; --layout {expected_layout}") == 1
    assert "separately" not in run_cli(f"{command} stack.npy --layout planes").stdout
    assert "separately" not in run_cli(f"{command} small.png").stdout


def test_compress_table_has_no_rank_column(run_cli):
    _, column_headings, *_ = run_cli("compress small.png -q 80").stdout.splitlines()

    assert column_headings.split()[0] == "Codec"
    assert "Rank" not in column_headings


def test_growth_is_always_a_percentage():
    texts = [format_saving(size_bytes, 1000) for size_bytes in (1003, 2300, 120_000)]

    assert texts == ["0.3% larger", "130% larger", "11,900% larger"]


@pytest.mark.parametrize("command", ["svd", "variance", "compare"])
def test_help_groups_options_and_explains_layouts(run_cli, command):
    lines = run_cli(f"{command} --help").stdout.splitlines()

    layouts_index = lines.index("Layouts:")
    layout_names = [line.split()[0] for line in lines[layouts_index + 1 : layouts_index + 5]]
    assert layout_names == ["planes", "patches", "pixels", "images"]
    assert {"Target:", "Input:", "Reports:"} <= set(lines)
    assert not any(line.startswith("  INPUT") for line in lines)
