import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_limits

from imgcompress import cli

SAMPLE_DIRECTORY = Path(__file__).parent.parent / "sample_images"


@pytest.fixture(autouse=True, scope="session")
def single_blas_thread():
    """On small matrices, the BLAS threads of the reference libraries only add synchronization overhead."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def photo():
    return np.asarray(Image.open(SAMPLE_DIRECTORY / "photo.png"))


@pytest.fixture(scope="session")
def camera():
    return np.asarray(Image.open(SAMPLE_DIRECTORY / "camera.png"))


@pytest.fixture(scope="session")
def small_photo(photo):
    """An array of shape (61, 83, 3), whose sides are not multiples of any patch size."""
    return np.asarray(Image.fromarray(photo).resize((83, 61)))


@pytest.fixture
def working_directory(tmp_path, monkeypatch, small_photo):
    """A temporary working directory that contains photo.png and small.png."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_DIRECTORY / "photo.png", tmp_path)
    Image.fromarray(small_photo).save("small.png")
    return tmp_path


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json_rows(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def run_cli(working_directory, capsys, monkeypatch):
    """A function that runs the CLI in this process. It splits `arguments` at spaces, but not `literal_arguments`."""
    monkeypatch.setenv("COLUMNS", "80")

    def run_command(arguments, *literal_arguments):
        exit_code = cli.run_cli([*arguments.split(), *map(str, literal_arguments)])
        stdout, stderr = capsys.readouterr()
        return CliResult(exit_code, stdout, stderr)

    return run_command


@pytest.fixture
def read_directory_tree():
    """A function that returns the contents of all files below a directory, including hidden files, by relative path."""

    def read_files(directory):
        paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}

    return read_files
