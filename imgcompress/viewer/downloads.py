"""The download of an original: the file that `decompress --format original` would write."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from imgcompress.batch.output_formats import choose_output_format
from imgcompress.batch.output_names import ensure_image_suffix
from imgcompress.io.registry import DEFAULT_QUALITY, ORIGINAL_FORMAT, infer_input_format
from imgcompress.pipeline.decode import LrkSource, open_lrk
from imgcompress.pipeline.files import translate_os_errors
from imgcompress.pipeline.restore import write_source_file
from imgcompress.viewer.catalog import CatalogEntry


class Download(NamedTuple):
    """A file to send. The recipient must close `file`."""

    name: str
    file: BinaryIO


def open_original(entry: CatalogEntry, max_pixels: int) -> Download:
    """Open a copy, or restore a .lrk file to an unnamed temporary file.

    The file is restored completely before it is sent, so that a damaged file never yields a partial download.
    """
    if not entry.is_lrk:
        with translate_os_errors():
            return Download(entry.original_name, Path(entry.path).open("rb"))
    source = open_lrk(Path(entry.path), max_pixels)
    with ExitStack() as exit_stack:
        file = cast(BinaryIO, exit_stack.enter_context(tempfile.TemporaryFile()))
        path = _write_original(source, Path(entry.original_name), file)
        file.seek(0)
        exit_stack.pop_all()
    return Download(path.name, file)


def _write_original(source: LrkSource, stem: Path, file: BinaryIO) -> Path:
    """Write the source file, or the samples in the nearest format, and return the path with the matching suffix."""
    if source.restorable_file is not None:
        write_source_file(source, file, DEFAULT_QUALITY)
        return ensure_image_suffix(stem, source.restorable_file.format_name)
    recorded_format = source.provenance.format if source.provenance else ""
    original_format = infer_input_format(stem) if recorded_format in ("", "lrk") else recorded_format
    choice = choose_output_format(
        source.placeholder, ORIGINAL_FORMAT, None, original_format, is_lossless=source.is_lossless
    )
    choice.write_source(source, file)
    return choice.build_path(stem)
