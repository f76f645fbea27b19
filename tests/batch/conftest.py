import numpy as np
import pytest

from imgcompress.batch import runner
from tests.batch.helpers import ALBUM_IMAGE_COUNT, write_image


@pytest.fixture
def thread_workers(monkeypatch):
    """Run all jobs on threads, because starting worker processes dominates the duration of a small command."""
    monkeypatch.setattr(runner, "start_process_pool", runner.start_thread_pool)


@pytest.fixture
def album_directory(working_directory, photo):
    """The directory album/, which contains distinct photos named <index>.bmp."""
    for index in range(ALBUM_IMAGE_COUNT):
        write_image(f"album/{index}.bmp", np.roll(photo, shift=7 * index, axis=1))
    return working_directory / "album"
