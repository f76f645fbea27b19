"""Date taken, camera, caption and keywords in `info`."""

import csv
import json
import random
import shutil
import subprocess
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image
from pydicom import examples

import imgcompress as ic
from imgcompress.image.metadata import Metadata
from imgcompress.io.description import ImageDescription, parse_description
from imgcompress.pipeline.description import read_description
from imgcompress.utils.limits import MAX_PIXELS
from tests.helpers.descriptions import encode_photo, insert_iptc, make_exif, make_xmp

EXIF = make_exif(date="2009:07:14 16:05:09", make="NIKON CORPORATION", model="NIKON D90")
XMP = make_xmp("Großmutter am See", ["lake", "summer"])
EXPECTED_DESCRIPTION = ImageDescription("2009-07-14T16:05:09", "NIKON D90", "Großmutter am See", ("lake", "summer"))
DESCRIPTION_KEYS = ("date_taken", "camera", "caption", "keywords")


def describe_exif(**fields):
    return parse_description(Metadata(exif=make_exif(**fields).removeprefix(b"Exif\0\0")))


def read_info_description(run_cli, path):
    (row,) = run_cli(f"info {path} --json").json_rows
    return ImageDescription(row["date_taken"] or "", row["camera"] or "", row["caption"] or "", tuple(row["keywords"]))


@pytest.mark.parametrize("options", ["", "-q 80"])
@pytest.mark.parametrize("format_name", ["jpeg", "webp", "avif", "heic"])
def test_info_and_header_reader_report_description(run_cli, photo, format_name, options):
    path = Path(f"a.{format_name}")
    if format_name == "heic":
        pillow_heif.from_pillow(Image.fromarray(photo[:96, :128])).save(path, exif=EXIF, xmp=XMP)
    else:
        path.write_bytes(encode_photo(photo[:96, :128], format_name, exif=EXIF, xmp=XMP))
    run_cli(f"compress {path} -o a.lrk {options}")

    assert read_info_description(run_cli, "a.lrk") == EXPECTED_DESCRIPTION
    assert read_description(Path("a.lrk"), MAX_PIXELS) == EXPECTED_DESCRIPTION
    assert read_description(path, MAX_PIXELS) == EXPECTED_DESCRIPTION


@pytest.mark.parametrize(("options", "expected_codec"), [("", "jpegxl"), ("--photo-quality 60", "patch")])
def test_iptc_caption_of_transcoded_and_lossy_jpeg(run_cli, photo, options, expected_codec):
    datasets = [(120, "Café".encode("cp1252")), (25, b"street"), (25, "Köln".encode()), (55, b"19980302")]
    Path("a.jpg").write_bytes(insert_iptc(encode_photo(photo), datasets))

    (row,) = run_cli(f"compress a.jpg -o a.lrk --json {options}").json_rows

    assert row["codec"] == expected_codec
    assert read_info_description(run_cli, "a.lrk") == ImageDescription("1998-03-02", "", "Café", ("street", "Köln"))


@pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not on the PATH")
@pytest.mark.parametrize(
    ("suffix", "caption_tag", "keyword_tag"),
    [
        ("jpg", "IPTC:Caption-Abstract", "IPTC:Keywords"),
        ("png", "XMP:Title", "XMP:Subject"),
        ("tif", "ImageDescription", "XMP:Subject"),
        ("jpeg", "XPTitle", "XPKeywords"),
    ],
)
def test_description_matches_exiftool(run_cli, small_photo, suffix, caption_tag, keyword_tag):
    Image.fromarray(small_photo).save(f"a.{suffix}")
    tags = [f"-{caption_tag}=Harbor", f"-{keyword_tag}=boat", "-DateTimeOriginal=2001:02:03 04:05:06", "-Model=X1"]
    subprocess.run(["exiftool", "-q", *tags, f"a.{suffix}"], check=True)
    run_cli(f"compress a.{suffix} -o a.lrk")

    assert read_info_description(run_cli, "a.lrk") == ("2001-02-03T04:05:06", "X1", "Harbor", ("boat",))


def test_table_and_csv_show_caption_as_text(run_cli, small_photo):
    Path("a.jpg").write_bytes(encode_photo(small_photo, exif=make_exif(caption="=1+1 [red]\x1b[2J", model="X1")))
    run_cli("compress a.jpg -o a.lrk")

    stdout = run_cli("info a.lrk --csv info.csv").stdout

    assert "=1+1 [red]\\x1b[2J" in stdout
    (row,) = csv.DictReader(Path("info.csv").read_text().splitlines())
    assert [row[key] for key in DESCRIPTION_KEYS] == ["", "X1", "'=1+1 [red]\\x1b[2J", ""]
    assert ic.info("a.lrk").camera == "X1"


def test_info_shows_no_patient_data(run_cli):
    dataset = examples.ct
    dataset.ImageComments = "Jane Doe"
    dataset.save_as("scan.dcm")
    run_cli("compress scan.dcm -o a.lrk")

    (row,) = run_cli("info a.lrk --json").json_rows

    assert [row[key] for key in DESCRIPTION_KEYS] == [None, None, None, []]
    for text in ("Jane", str(dataset.PatientName), dataset.PatientID, dataset.StudyDate):
        assert text not in json.dumps(row)


@pytest.mark.parametrize(
    ("fields", "expected_description"),
    [
        ({"date": "0000:00:00 00:00:00"}, ImageDescription()),
        ({"caption": "OLYMPUS DIGITAL CAMERA   "}, ImageDescription()),
        ({"caption": '{"shape": [3, 4]}'}, ImageDescription()),
        ({"caption": " two\nlines "}, ImageDescription(caption="two lines")),
        ({"make": "Apple", "model": "iPhone 8"}, ImageDescription(camera="Apple iPhone 8")),
    ],
)
def test_exif_fields_are_normalized(fields, expected_description):
    assert describe_exif(**fields) == expected_description


@pytest.mark.parametrize("options", ["", "-q 60"])
def test_header_reader_tolerates_random_damage(run_cli, photo, options):
    Path("a.jpg").write_bytes(insert_iptc(encode_photo(photo[:128, :128], exif=EXIF, xmp=XMP), [(25, b"lake")]))
    run_cli(f"compress a.jpg -o a.lrk {options}")
    rng = random.Random(0)

    for data in (Path("a.lrk").read_bytes(), Path("a.jpg").read_bytes()):
        descriptions = set()
        for _ in range(100):
            damaged_data = bytearray(data[: rng.choice([len(data), rng.randrange(1, len(data))])])
            damaged_data[rng.randrange(min(len(damaged_data), 1000))] = rng.randrange(256)
            Path("damaged").write_bytes(damaged_data)
            descriptions.add(read_description(Path("damaged"), MAX_PIXELS))
        assert {EXPECTED_DESCRIPTION, ImageDescription()} <= descriptions
