"""The record of the input and the options from which a .lrk file was encoded."""

from collections.abc import Callable
from pathlib import Path

from imgcompress.image.data import SourceFileInfo
from imgcompress.lrk.container import verify_checksum
from imgcompress.lrk.provenance import PROVENANCE_TAG, Provenance, serialize_provenance
from imgcompress.lrk.reader import LrkFile
from imgcompress.options.target import Target
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.decode import parse_lrk
from imgcompress.pipeline.files import read_lrk_bytes


def serialize_provenance_chunk(file_info: SourceFileInfo, options: EncodeOptions, target: Target) -> dict[bytes, bytes]:
    """Return the `made` chunk of the file for `target`."""
    provenance = Provenance(
        target.kind.value, target.value, options.format_tokens(), file_info.format_name, file_info.digest
    )
    return {PROVENANCE_TAG: serialize_provenance(provenance)}


def read_provenance(file: Path | bytes, max_pixels: int) -> Provenance | None:
    """Verify all checksums of a .lrk file, and return its provenance. Format version 1 has none."""
    return _open_verified_file(file, max_pixels).provenance


def is_result_of(path: Path, options: EncodeOptions, target: Target, get_digest: Callable[[], bytes]) -> bool:
    """Return whether the provenance of the file at `path` matches `options`, `target` and `get_digest()`.

    A file of format version 1 has none, and never matches. `get_digest` reads the input, so it is called only if
    `options` and `target` match.
    """
    provenance = read_provenance(path, options.read_options.max_pixels)
    return (
        provenance is not None
        and provenance.target == target.kind
        and provenance.value == target.value
        and provenance.options == options.format_tokens()
        and provenance.digest == get_digest()
    )


def _open_verified_file(file: Path | bytes, max_pixels: int) -> LrkFile:
    """Open the outermost container, even if it embeds another .lrk file."""
    data = read_lrk_bytes(file)
    lrk_file = parse_lrk(data, max_pixels)
    if lrk_file.has_slabs:  # Parsing verifies only the index of such a file.
        verify_checksum(data)
    return lrk_file
