"""Tests of the Netpbm template, with byte comparisons."""

import numpy as np
import pytest

from imgcompress.templates.base import TemplateError
from tests.templates.raster_helpers import assert_mutations_are_handled, restore_losslessly, restore_with_noise

TUPLE_TYPES = {1: "GRAYSCALE", 2: "GRAYSCALE_ALPHA", 3: "RGB", 4: "RGB_ALPHA", 5: "BANDS"}
SECOND_IMAGE = b"P5 1 1 255 x"


def make_random_pnm(magic_number, max_value, rng):
    height, width = rng.integers(2, 20, 2)
    if magic_number == "P4":
        return f"P4\n# comment\n{width} {height}\n".encode() + rng.bytes(height * ((width + 7) // 8))
    if magic_number == "P7":
        depth = rng.integers(1, 6)
        header = f"P7\n# comment\nWIDTH {width}\nHEIGHT {height}\nDEPTH {depth}\nMAXVAL {max_value}\n"
        header += f"TUPLTYPE {TUPLE_TYPES[depth]}\nENDHDR\n"
    else:
        depth = 1 if magic_number == "P5" else 3
        header = f"{magic_number}\n# comment\n{width}  {height}\n{max_value}\n"
    samples = rng.integers(0, max_value + 1, (height, width, depth))
    return header.encode() + samples.astype("u1" if max_value < 256 else ">u2").tobytes()


@pytest.mark.parametrize("magic_number", ["P4", "P5", "P6", "P7"])
def test_random_files_keep_their_bytes(magic_number):
    rng = np.random.default_rng(list(magic_number.encode()))
    for max_value in [1, 2, 100, 254, 255, 256, 4095, 65534, 65535, *rng.integers(1, 256, 30)]:
        data = make_random_pnm(magic_number, max_value, rng) + SECOND_IMAGE * rng.integers(2)

        assert restore_losslessly(data, "pnm") == data


def test_ascii_file_has_no_template():
    with pytest.raises(TemplateError, match="magic number is P2"):
        restore_losslessly(b"P2\n2 1\n255\n1 2\n", "pnm")


@pytest.mark.parametrize(
    ("header", "raster_bytes", "expected_header"),
    [
        (b"P6 # note\n3 2 255\n", 18, b"P6 # note\n3 2 255\n"),
        (b"P5 # note\n3 2 100\n", 6, b"P5\n# note\n3 2\n255\n"),
        (b"P4 # note\n3 2\n", 2, b"P5\n# note\n3 2\n255\n"),
        (
            b"P7\n# note\nWIDTH 3\nHEIGHT 2\nDEPTH 1\nMAXVAL 1\nTUPLTYPE BLACKANDWHITE\nENDHDR\n",
            6,
            b"P7\n# note\nWIDTH 3\nHEIGHT 2\nDEPTH 1\nMAXVAL 255\nTUPLTYPE GRAYSCALE\nENDHDR\n",
        ),
    ],
    ids=["ppm", "low_maxval", "pbm", "pam"],
)
def test_lossy_target_stores_any_samples_and_keeps_non_sample_content(header, raster_bytes, expected_header):
    restored_data, expected_pixels, _ = restore_with_noise(header + bytes(raster_bytes) + SECOND_IMAGE, "pnm")

    assert restored_data == expected_header + expected_pixels.tobytes() + SECOND_IMAGE


@pytest.mark.parametrize(("magic_number", "max_value"), [("P4", 1), ("P6", 100), ("P7", 4095)])
def test_mutated_template_is_rejected_or_bounded(magic_number, max_value):
    assert_mutations_are_handled(make_random_pnm(magic_number, max_value, np.random.default_rng(0)), "pnm")
