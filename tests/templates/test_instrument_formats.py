"""The behavior that FITS, DICOM and NIfTI share. The expected values come from their libraries."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgcompress as ic
from imgcompress.exceptions import DamagedFileError, InputError
from imgcompress.image import slabs
from imgcompress.image.scaling import SampleScaling
from imgcompress.image.stack import StackSpec
from imgcompress.io.reader import open_image_file
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.decode import open_lrk
from imgcompress.templates.round_trip import restore_file
from imgcompress.templates.scratch_file import create_scratch_file
from imgcompress.utils.limits import MAX_PIXELS
from tests.helpers.instrument_files import PATIENT_NAME, WRITERS_BY_NAME, create_volume, read_physical_values

pytestmark = pytest.mark.filterwarnings("error")

STORED_DIRECTORY = Path(__file__).parent.parent / "stored" / "instruments"
HIDE_LIBRARIES = "import sys; sys.modules.update(dict.fromkeys(['astropy', 'nibabel', 'pydicom']))"


@pytest.fixture(params=WRITERS_BY_NAME)
def path(request, working_directory):
    Path("data").mkdir()
    return WRITERS_BY_NAME[request.param](Path("data", request.param), create_volume())


@pytest.fixture(params=[False, True], ids=["one_slab", "several_slabs"])
def slab_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(slabs, "SLAB_SAMPLE_COUNT", 2000)


def read_content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def run_without_libraries(*arguments):
    script = f"{HIDE_LIBRARIES}; from imgcompress.cli import main; main()"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


def test_directory_is_restored_with_its_names_and_content(run_cli, path, slab_size):
    (row,) = run_cli("compress data --json").json_rows
    run_cli("decompress compressed/data")

    assert row["codec"] == "predictive"
    assert read_content("restored" / path) == read_content(path)
    assert run_cli("verify data compressed").exit_code == 0
    assert run_cli("verify", path, "restored" / path).exit_code == 0


def test_bound_and_metrics_are_in_physical_units(run_cli, path, slab_size):
    (row,) = run_cli("compress data --max-error 0.5 --json").json_rows
    run_cli("decompress compressed/data")
    (verified_row,) = run_cli("verify data compressed --json").json_rows

    values = read_physical_values(path)
    errors = read_physical_values("restored" / path) - values
    assert 0.3 < np.abs(errors).max() <= 0.5
    for metrics in (row, verified_row):
        assert metrics["max_error"] == pytest.approx(np.abs(errors).max(), rel=1e-3)
        assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert row["peak"] == pytest.approx(np.ptp(values), rel=1e-3)


def test_converted_outputs_have_physical_values(run_cli, path, slab_size):
    run_cli("compress -o a.lrk", path)
    run_cli("decompress a.lrk --frames 1:4 -o frames.tif")
    run_cli("decompress a.lrk -o all.npy")

    values = read_physical_values(path)
    np.testing.assert_allclose(tifffile.imread("frames.tif"), values[1:4], rtol=1e-6)
    np.testing.assert_allclose(np.load("all.npy"), values, rtol=1e-6)
    np.testing.assert_allclose(ic.decompress("a.lrk"), values, rtol=1e-6)


def test_methods_factorize_physical_values(run_cli, path):
    (row,) = run_cli("pca --layout images -r 2 --json", path).json_rows

    errors = tifffile.imread(row["image"]) - read_physical_values(path)
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert row["rmse"] < 1
    assert PATIENT_NAME.encode() not in Path(row["image"]).read_bytes()
    assert run_cli("verify", path, row["lrk"]).exit_code == 0


def test_header_is_private(run_cli, path):
    run_cli("compress -o full.lrk", path)
    run_cli("compress --strip -o stripped.lrk", path)

    assert PATIENT_NAME not in run_cli("info full.lrk").stdout + run_cli("info full.lrk --json").stdout
    assert open_lrk(Path("stripped.lrk"), MAX_PIXELS).restorable_file is None
    np.testing.assert_allclose(ic.decompress("stripped.lrk"), read_physical_values(path), rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 40, 48), (1, 2, 2)], ids=["template", "embedded"])
@pytest.mark.parametrize(("name", "output_name"), [("a.nii", "b.nii.gz"), ("a.nii.gz", "b.nii")])
def test_output_suffix_selects_gzip(run_cli, name, output_name, shape):
    path = WRITERS_BY_NAME[name](name, create_volume(shape))
    run_cli("compress -o a.lrk", path)
    run_cli("decompress a.lrk -o", output_name)

    assert read_content(Path(output_name)) == read_content(path)


def test_gzip_name_and_time_are_restored(run_cli):
    content = WRITERS_BY_NAME["a.nii"]("a.nii", create_volume()).read_bytes()
    with open("a.nii.gz", "wb") as file, gzip.GzipFile("scan.nii", "wb", fileobj=file, mtime=12345) as writer:
        writer.write(content)
    run_cli("compress a.nii.gz")
    run_cli("decompress compressed")

    assert Path("restored/compressed/a.nii.gz").read_bytes()[:19] == Path("a.nii.gz").read_bytes()[:19]


@pytest.mark.parametrize("kept_fraction", [0.03, 0.5, 0.85])
def test_truncated_file_is_one_error_line(run_cli, path, kept_fraction):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * kept_fraction)])

    result = run_cli("compress", path)

    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == 1
    assert not Path("compressed").exists()


def test_mutated_header_is_read_or_refused(path):
    rng = np.random.default_rng(0)
    content = np.frombuffer(read_content(path), np.uint8)
    refused_count = 0
    for _ in range(60):
        mutated_content = content.copy()
        mutated_content[rng.integers(0, 640, 4)] = rng.choice(list(b"\0\xff-19 "), 4)
        try:
            with open_image_file(mutated_content.tobytes(), ReadOptions()) as source:
                assert source.read_frames().frame_count
        except InputError as error:
            assert "\n" not in str(error)
            refused_count += 1
    assert refused_count


def test_mutated_template_is_restored_or_refused(path):
    source = open_lrk(ic.compress(path, max_error=1), MAX_PIXELS)
    template = source.lrk_file.parse_template()
    refused_count = 0
    for index in (*range(4), *range(-8, 0)):
        for value in (0, 1, 127, 255):
            data = bytearray(template.data)
            data[index] = value
            with create_scratch_file() as file:
                try:
                    restore_file(template._replace(data=bytes(data)), source, file)
                except DamagedFileError:
                    refused_count += 1
                assert file.tell() < 2 * len(read_content(path))
    assert refused_count


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
def test_converted_bound_holds_after_rounding(dtype):
    rng = np.random.default_rng(0)
    samples = rng.integers(-30000, 30000, 2000).astype(dtype)
    spec = StackSpec((1, 1, 2000, 1), np.dtype(dtype), -31000, 31000)
    for _ in range(50):
        scaling = SampleScaling(rng.choice([-1, 1]) * 10.0 ** rng.integers(-4, 2), rng.uniform(-1000, 1000))
        bound = abs(scaling.scale) * rng.integers(1, 100)
        changed_samples = samples + np.floor(scaling.convert_error_bound(bound, spec)).astype(dtype)
        values = scaling.convert_samples(samples, None).astype(float)
        assert np.abs(scaling.convert_samples(changed_samples, None) - values).max() <= bound


def test_bound_is_not_reduced_for_an_exact_scaling():
    spec = StackSpec((1, 1, 1, 1), np.dtype("int16"), 0, 4095)

    assert SampleScaling(0.5, -1024.0).convert_error_bound(2, spec) == 4


def test_stored_files_are_restored_without_the_libraries(working_directory):
    process = run_without_libraries("decompress", *STORED_DIRECTORY.glob("*.lrk"), "-j", "1")

    assert process.returncode == 0, process.stderr
    source_paths = [lrk_path.with_suffix("") for lrk_path in STORED_DIRECTORY.glob("*.lrk")]
    assert len(source_paths) == 5
    for source_path in source_paths:
        assert read_content(Path("restored", source_path.name)) == read_content(source_path)


def test_missing_library_names_the_extra():
    process = run_without_libraries("variance", STORED_DIRECTORY / "hdus.fits")

    assert process.returncode == 1
    assert process.stderr.endswith(
        "requires astropy: in the imgcompress source directory, run pip install '.[science]'\n"
    )
