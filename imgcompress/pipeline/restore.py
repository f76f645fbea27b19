"""Restoration of the source file of a .lrk file, from its template or from the embedded file."""

import io
import shutil
from typing import BinaryIO

from imgcompress.image.metadata import DiscardedFeature
from imgcompress.io.gzip_files import DEFAULT_HEADER, open_decompressed, open_gzip_writer
from imgcompress.io.gzip_signature import GZIP_SIGNATURE
from imgcompress.io.jpeg_stripping import strip_jpeg_metadata
from imgcompress.pipeline.decode import LrkSource


def write_source_file(
    source: LrkSource, file: BinaryIO, quality: int, *, strip: bool = False, use_gzip: bool | None = None
) -> tuple[DiscardedFeature, ...]:
    """Write the source file, and return the content that it lacks.

    Parameters
    ----------
    source : LrkSource
        A file with a `restorable_file`, opened without a rank or a frame selection.
    file : binary file
        Empty and seekable. It must be discarded after an error.
    quality : int
        The quality for a lossy format whose samples were encoded.
    strip : bool, default False
        Whether to remove the metadata. Requires an embedded JPEG file.
    use_gzip : bool, optional
        Whether to compress a FITS, DICOM or NIfTI file with gzip. By default, it is compressed if the source file was.

    Raises
    ------
    DamagedFileError
        If the template is invalid, or if the restored data does not match its digest.
    """
    if source.is_embedded:
        file_bytes = source.read_embedded_file()
        if use_gzip in (None, file_bytes.startswith(GZIP_SIGNATURE)):
            file.write(strip_jpeg_metadata(file_bytes) if strip else file_bytes)
            return ()
        gzip_header = DEFAULT_HEADER if use_gzip else b""
        with open_decompressed(io.BytesIO(file_bytes)) as content, open_gzip_writer(file, gzip_header) as output:
            shutil.copyfileobj(content, output)
        return ()
    # The import is deferred, because only a file with a template requires it.
    from imgcompress.templates.round_trip import restore_file

    template = source.lrk_file.parse_template()
    if use_gzip not in (None, template.summary.is_gzip):
        template = template._replace(gzip_header=DEFAULT_HEADER if use_gzip else b"")
    return restore_file(template, source, file, quality).discarded_features
