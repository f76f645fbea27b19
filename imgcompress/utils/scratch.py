"""Temporary files for blocks that do not fit in memory.

The files are readable only by their owner, and have no name, so the operating system removes them however the process
ends.
"""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from imgcompress.exceptions import OutputError


class _ScratchFile:
    """A temporary file that threads share. It is closed when the last reference is dropped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with _translate_os_errors():
            self._file = tempfile.TemporaryFile(prefix="imgcompress-")  # noqa: SIM115
        weakref.finalize(self, _close_file, self._file)

    @contextmanager
    def _lock_file(self) -> Iterator[Any]:
        with self._lock, _translate_os_errors():
            yield self._file


class ObjectFile(_ScratchFile):
    """An append-only list of picklable objects."""

    def __init__(self) -> None:
        super().__init__()
        self._offsets = [0]

    def append(self, value: object) -> None:
        """Store `value`. Pickle writes contiguous arrays without a copy."""
        with self._lock_file() as file:
            file.seek(self._offsets[-1])
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            self._offsets.append(file.tell())

    def __getitem__(self, index: int) -> Any:
        with self._lock_file() as file:
            file.seek(self._offsets[index])
            return pickle.load(file)


class ColumnBlockFile(_ScratchFile):
    """A matrix that is written in blocks of rows, and read in blocks of columns, which are contiguous in the file."""

    def __init__(self, row_count: int, column_slices: Sequence[slice]) -> None:
        super().__init__()
        self._row_count = row_count
        self._column_slices = column_slices
        self._written_row_count = 0

    def append_rows(self, rows: np.ndarray) -> None:
        """Store the next rows. All calls must pass the same dtype."""
        self._dtype = rows.dtype
        with self._lock_file() as file:
            for column_slice in self._column_slices:
                tile = np.ascontiguousarray(rows[:, column_slice])
                preceding_value_count = column_slice.start * self._row_count + self._written_row_count * tile.shape[1]
                file.seek(preceding_value_count * rows.itemsize)
                file.write(tile.reshape(-1).view(np.uint8))
        self._written_row_count += len(rows)

    def read_block(self, index: int) -> np.ndarray:
        """Return the columns ``column_slices[index]``."""
        column_slice = self._column_slices[index]
        block = np.empty((self._row_count, column_slice.stop - column_slice.start), self._dtype)
        with self._lock_file() as file:
            file.seek(column_slice.start * self._row_count * block.itemsize)
            file.readinto(block.reshape(-1).view(np.uint8))
        return block


def _close_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full file system, flushing the buffer fails again.
        file.close()


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"cannot use a temporary file in {tempfile.gettempdir()}: {error.strerror or error}; "
            "the environment variable TMPDIR selects another directory"
        ) from error
