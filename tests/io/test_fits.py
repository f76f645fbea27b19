from pathlib import Path

import numpy as np
import pytest
import rasterio
from astropy.io import fits

import imgcompress as ic
from imgcompress.exceptions import InputError
from imgcompress.io.fits import reader as fits_reader
from tests.helpers.instrument_files import create_scaled_hdu, create_volume, write_fits

pytestmark = pytest.mark.filterwarnings("error::astropy.utils.exceptions.AstropyWarning")


@pytest.fixture
def observation_path(working_directory):
    """A file with two scalings, two BLANK values, a mask, a distortion table, a table and a tile-compressed HDU."""
    samples = create_volume((3, 41, 47))
    samples[:, :4] = -999
    hdus = [
        fits.PrimaryHDU(),
        create_scaled_hdu(samples[0], 0.25, 10.0, EXTNAME="SCI", EXTVER=1, BLANK=-999),
        create_scaled_hdu(samples[1], 0.5, -10.0, EXTNAME="SCI", EXTVER=2, BLANK=-999),
        create_scaled_hdu(samples[2], 0.5, 0.0, EXTNAME="SKY", BLANK=7),
        fits.ImageHDU(create_volume((41, 47), "uint16"), name="DQ"),
        fits.ImageHDU(create_volume((9, 9), "float32"), name="WCSDVARR"),
        fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=np.arange(9))], name="TABLE"),
        fits.CompImageHDU(samples[2], name="TILES"),
        fits.ImageHDU(create_volume((3, 41, 47), "float32"), name="ERR"),
    ]
    fits.HDUList(hdus).writeto("a.fits", checksum=True)
    return Path("a.fits")


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_every_dtype_is_read_and_restored(run_cli, dtype):
    samples = create_volume((1, 2, 40, 48), dtype, amplitude=50)
    fits.writeto("a.fits", samples)
    run_cli("compress a.fits")
    run_cli("decompress compressed/a.fits.lrk")

    np.testing.assert_array_equal(ic.decompress("compressed/a.fits.lrk"), samples, strict=True)
    assert Path("restored/a.fits").read_bytes() == Path("a.fits").read_bytes()


def test_all_hdus_are_restored(run_cli, observation_path):
    (row,) = run_cli("compress a.fits --json").json_rows
    run_cli("decompress compressed/a.fits.lrk")

    assert row["frames"] == 7
    assert Path("restored/a.fits").read_bytes() == observation_path.read_bytes()


@pytest.mark.parametrize(("options", "changed_indices"), [("", [1, 2, 8]), ("--array sci,2", [2]), ("--array 8", [8])])
def test_bound_changes_only_the_selected_images(run_cli, observation_path, options, changed_indices):
    (row,) = run_cli(f"compress a.fits --max-error 4 --json {options}").json_rows
    run_cli("decompress compressed/a.fits.lrk")

    max_errors = []
    with fits.open("a.fits") as hdus, fits.open("restored/a.fits", checksum=True) as restored_hdus:
        for index, (hdu, restored_hdu) in enumerate(zip(hdus, restored_hdus, strict=True)):
            assert fits.HeaderDiff(hdu.header, restored_hdu.header, ignore_keywords=["CHECKSUM", "DATASUM"]).identical
            if index in changed_indices:
                np.testing.assert_allclose(restored_hdu.data, hdu.data, atol=4, rtol=0)
                max_errors.append(np.nanmax(np.abs(restored_hdu.data - hdu.data)))
            else:
                np.testing.assert_array_equal(restored_hdu.data, hdu.data)
    assert min(max_errors) >= 1
    assert row["max_error"] == pytest.approx(max(max_errors))
    assert run_cli("verify a.fits compressed/a.fits.lrk").exit_code == 0


@pytest.mark.parametrize("seed", range(6))
def test_checksums_of_a_lossy_file_are_valid(run_cli, seed):
    fits.writeto("a.fits", create_volume((3, 41, 45 + seed), "u1", seed, amplitude=100), checksum=True)
    run_cli("compress a.fits --max-error 2")
    run_cli("decompress compressed/a.fits.lrk")

    with fits.open("restored/a.fits") as (hdu,):
        assert hdu.verify_checksum() == hdu.verify_datasum() == 1
        assert hdu.header["DATASUM"] != fits.getval("a.fits", "DATASUM")


@pytest.mark.parametrize("name", ["TILES", "SKY", "DQ"])
def test_array_selects_the_hdu_of_a_method(observation_path, name):
    result = ic.approximate(observation_path, "svd", rank=41, array=name)

    np.testing.assert_allclose(ic.decompress(result.data), fits.getdata("a.fits", name), atol=20)


def test_unknown_array_lists_the_image_hdus(observation_path):
    with pytest.raises(InputError, match="no image HDU 'TABLE'; expected one of 1 SCI, 2 SCI, 3 SKY"):
        ic.compress(observation_path, array="TABLE")


def test_rows_come_from_the_first_cube_only(run_cli):
    fits.HDUList([fits.PrimaryHDU(create_volume()), fits.ImageHDU(create_volume(), name="STAT")]).writeto("a.fits")

    (row,) = run_cli("pca a.fits --layout images -r 2 --json").json_rows

    assert row["frames"] == 5


def test_large_cube_is_selected_without_small_images(run_cli, monkeypatch):
    monkeypatch.setattr(fits_reader, "_MIN_STREAMED_STACK_BYTES", 10_000)
    fits.HDUList([fits.PrimaryHDU(np.ones((3, 3))), fits.ImageHDU(create_volume())]).writeto("a.fits")

    (row,) = run_cli("compress a.fits --json").json_rows
    run_cli("decompress compressed/a.fits.lrk")

    assert row["frames"] == 5
    assert Path("restored/a.fits").read_bytes() == Path("a.fits").read_bytes()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_stripped_file_keeps_unit_and_blank(run_cli):
    samples = create_volume((40, 48))
    samples[0, 0] = -1
    write_fits("a.fits", samples, BUNIT="Jy/beam", BLANK=-1)
    run_cli("compress a.fits --strip")
    run_cli("decompress compressed/a.fits.lrk")

    with rasterio.open("restored/a.fits.tif") as dataset:
        assert dataset.units == ("Jy/beam",)
        np.testing.assert_allclose(dataset.read(1), fits.getdata("a.fits"), rtol=1e-6)


@pytest.mark.parametrize("removed_bytes", [10_000, 26_500, 31_000, 32_000])
def test_truncated_extension_is_refused(observation_path, removed_bytes):
    with pytest.raises(InputError, match="truncated"):
        ic.compress(observation_path.read_bytes()[:-removed_bytes])


@pytest.mark.parametrize(
    ("keyword", "value", "message"),
    [
        ("NAXIS2", 10**9, "truncated"),
        ("NAXIS2", -2880, "NAXIS2 of HDU 0 is -2880"),
        ("NAXIS1", "text", "expected an integer"),
        ("NAXIS", 10**9, "from 0 to 999"),
        ("BITPIX", 12, "BITPIX of HDU 0 is 12"),
        ("BSCALE", 0, "nonzero scale"),
    ],
)
def test_invalid_header_is_refused(keyword, value, message):
    header = fits.PrimaryHDU(np.zeros((4, 4), "i2")).header
    header[keyword] = value

    with pytest.raises(InputError, match=message):
        ic.compress(header.tostring().encode() + bytes(2880))


@pytest.mark.parametrize(("removed_bytes", "trailer"), [(1920, b""), (0, b"trailer"), (0, bytes(2880))])
def test_nonstandard_end_and_cards_are_restored(run_cli, removed_bytes, trailer):
    data = (
        write_fits("a.fits", create_volume((40, 48)), BUNIT="ab cd").read_bytes().replace(b"'ab cd   '", b" ab cd    ")
    )
    Path("a.fits").write_bytes(data[: len(data) - removed_bytes] + trailer)

    (row,) = run_cli("compress a.fits --json").json_rows
    run_cli("decompress compressed/a.fits.lrk")

    assert row["codec"] == "predictive"
    assert Path("restored/a.fits").read_bytes() == Path("a.fits").read_bytes()


def test_directory_search_identifies_fit_files_by_content(run_cli):
    Path("data").mkdir()
    write_fits("data/stars.fit", create_volume())
    Path("data/run.fit").write_bytes(b"\x0e\x10\0\0\0\0\0\0.FIT")

    assert run_cli("compress data").exit_code == 0
    run_cli("decompress compressed/data")

    assert [path.name for path in Path("restored/data").iterdir()] == ["stars.fit"]
