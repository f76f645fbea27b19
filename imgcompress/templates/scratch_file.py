"""Private temporary files for the restoration of a file."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from imgcompress.exceptions import OutputError

MAX_IN_MEMORY_BYTES = 1 << 26


@contextmanager
def create_scratch_file() -> Iterator[BinaryIO]:
    """Yield a private temporary file, to which every lack of space within the context is attributed."""
    with translate_no_space_error(), open_scratch_file() as scratch_file:
        yield scratch_file


def open_scratch_file() -> BinaryIO:
    """Return a private temporary file. It is in memory while it is small."""
    return cast(BinaryIO, tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BYTES))


@contextmanager
def translate_no_space_error() -> Iterator[None]:
    """Convert ENOSPC to an OutputError that names the temporary directory."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OutputError(
            f"{tempfile.gettempdir()} has no space for a temporary copy of the file; set TMPDIR to another directory"
        ) from error
