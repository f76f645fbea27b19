"""Tests of the `made` chunk."""

import hashlib

import pytest

from imgcompress.lrk.provenance import Provenance


def test_file_records_source_and_options(run_cli, working_directory):
    expected_digest = hashlib.sha256((working_directory / "small.png").read_bytes()).hexdigest()[:16]

    (result_row,) = run_cli("nmf small.png -r 2 --seed 3 --strip --json").json_rows
    (info_row,) = run_cli("info --json", result_row["lrk"]).json_rows

    assert info_row["version"] == 2
    assert info_row["origin"] == {
        "target": "rank",
        "value": 2,
        "options": "nmf seed=3 strip",
        "format": "png",
        "digest": expected_digest,
    }


@pytest.mark.parametrize(
    ("options", "method_name", "is_gray", "axes", "loss"),
    [
        ("", None, False, "", "frobenius"),
        ("gray strip axes=ZYX", None, True, "ZYX", "frobenius"),
        ("nmf layout=patches loss=kl", "nmf", False, "", "kl"),
        ("svd axes=ZZ", "svd", False, "", "frobenius"),
    ],
)
def test_options_are_parsed_into_attributes(options, method_name, is_gray, axes, loss):
    provenance = Provenance("rank", 2, options, "png", b"")

    assert provenance.method_name == method_name
    assert provenance.is_gray == is_gray
    assert provenance.axes == axes
    assert provenance.loss == loss
