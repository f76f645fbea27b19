"""Creation of a verified template, and restoration of a file from it."""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, cast

from imgcompress.exceptions import DamagedFileError, ImgcompressError, InputError, OutputError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource
from imgcompress.io.gzip_files import open_decompressed, open_gzip_writer, read_gzip_header
from imgcompress.io.registry import DEFAULT_QUALITY, is_instrument_format
from imgcompress.io.warning_filters import suppress_decoder_warnings
from imgcompress.lrk.provenance import DIGEST_BYTES
from imgcompress.lrk.template import StoredTemplate
from imgcompress.templates.base import Buffer, FileTemplate, LossyEncoding, TemplateError
from imgcompress.templates.comparing_writer import ComparingWriter, ContentMismatchError
from imgcompress.templates.registry import TEMPLATE_CLASSES, load_template_class
from imgcompress.templates.scratch_file import create_scratch_file
from imgcompress.utils.limits import MAX_METADATA_BYTES

# imagecodecs raises subclasses of RuntimeError.
_INCONSISTENCY_ERRORS = (
    TemplateError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    struct.error,
    zlib.error,
)


def create_template(
    file: BinaryIO,
    format_name: str,
    source: ImageSource,
    *,
    is_lossless: bool,
    lossy_encoding: LossyEncoding | None = None,
) -> tuple[FileTemplate, StoredTemplate]:
    """Create the template of `file`, and verify that it reproduces the sample data from the frames of `source`.

    The verification compares bytes, and does not interpret samples, so it detects a fault in the reader or in the
    template. For a lossless encoding, it restores the complete file.

    Parameters
    ----------
    file : binary file
        The source file.
    format_name : str
        A key of TEMPLATE_CLASSES.
    source : ImageSource
        The frames that are encoded.
    is_lossless : bool
        Whether decoding will return exactly these frames.
    lossy_encoding : LossyEncoding, optional
        If present, the template declares this encoding as its format requires.

    Returns
    -------
    template : FileTemplate
    stored_template : StoredTemplate
        The content of its chunk.

    Raises
    ------
    TemplateError
        If the file has no template, or if the verification fails.
    """
    gzip_header = read_gzip_header(file)
    with _translate_creation_errors(), suppress_decoder_warnings(), open_decompressed(file) as content:
        template_class = load_template_class(format_name)
        data = template_class.from_file(content, source, is_lossless=is_lossless).serialize()
        if len(data) > MAX_METADATA_BYTES:
            raise TemplateError(f"its template of {len(data):,} bytes exceeds the limit of {MAX_METADATA_BYTES:,}")
        template = template_class.parse(data, source.placeholder)
        stored_template = StoredTemplate(
            format_name, data, b"", has_template_only_content=bool(source.discarded_features)
        )
        if not template.preserves_layout:
            return template, stored_template
        sample_digest = compute_sample_digest(template.read_sample_data(content))
        if is_lossless:
            stored_template = stored_template._replace(sample_digest=sample_digest)
            compare_restored_file(stored_template, source, content)
        elif compute_sample_digest(template.iter_sample_data(source)) != sample_digest:
            raise TemplateError("its stored samples cannot be reproduced from the decoded pixels")
        if lossy_encoding is not None:
            template = template.mark_lossy(source, lossy_encoding)
            stored_template = stored_template._replace(data=template.serialize())
    return template, stored_template._replace(gzip_header=gzip_header)


def compare_restored_file(stored_template: StoredTemplate, source: ImageSource, original_file: BinaryIO) -> bool:
    """Restore the file from an exact template, and return whether it has the same bytes as `original_file`.

    Raises
    ------
    DamagedFileError
        Unless the two files are identical, or their decompressed sample data is.
    """
    if stored_template.gzip_header:
        with open_decompressed(original_file) as content:
            compare_restored_file(stored_template._replace(gzip_header=b""), source, content)
        return False
    if _restores_same_bytes(stored_template, source, original_file):
        return True

    # Recompression has changed the file, so it is written and parsed again.
    with create_scratch_file() as restored_file:
        template = restore_file(stored_template, source, restored_file)
        with _translate_restoration_errors(), suppress_decoder_warnings():
            restored_file.seek(0)
            restored_template = type(template).from_file(restored_file, source, is_lossless=True)
            restored_digest = compute_sample_digest(restored_template.read_sample_data(restored_file))
            original_digest = compute_sample_digest(template.read_sample_data(original_file))
    if restored_digest != original_digest:
        raise DamagedFileError(
            f"the restored sample data has the digest {restored_digest.hex()}; expected {original_digest.hex()}"
        )
    return False


def has_same_content(
    original_file: BinaryIO, result_file: BinaryIO, format_name: str, result: ImageSource, *, is_lossless: bool
) -> bool:
    """Return whether `result_file`, whose frames are `result`, differs from `original_file` only in its sample data.

    If `is_lossless` is true, the decompressed sample data must also be equal. Offsets can differ only as restoring
    changes them. Raises TemplateError if `original_file` has no template for the frames of `result`.
    """
    with (
        _translate_creation_errors(),
        suppress_decoder_warnings(),
        open_decompressed(original_file) as original_file,
        open_decompressed(result_file) as result_file,
    ):
        template_class = load_template_class(format_name)
        template = template_class.from_file(original_file, result, is_lossless=is_lossless)
        sample_digest = compute_sample_digest(template.read_sample_data(original_file)) if is_lossless else b""
        stored_template = StoredTemplate(
            format_name, template.serialize(), sample_digest, has_template_only_content=True
        )
        result_template = template_class.from_file(result_file, result, is_lossless=is_lossless)
        if result_template.serialize() != stored_template.data:
            return _restores_same_bytes(stored_template, result, result_file)
        return not is_lossless or compute_sample_digest(result_template.read_sample_data(result_file)) == sample_digest


def _restores_same_bytes(stored_template: StoredTemplate, source: ImageSource, expected_file: BinaryIO) -> bool:
    writer = ComparingWriter(expected_file)
    with suppress(ContentMismatchError):
        restore_file(stored_template, source, cast(BinaryIO, writer))
        return writer.is_complete
    return False


def parse_template(stored_template: StoredTemplate, image: ImageData) -> FileTemplate:
    """Parse and validate a stored template for the frames of `image`, which may be a placeholder."""
    if stored_template.format_name not in TEMPLATE_CLASSES:
        raise InputError(
            f"the file needs a newer imgcompress: this version has no template for {stored_template.format_name!r}"
        )
    if stored_template.gzip_header and not is_instrument_format(stored_template.format_name):
        raise DamagedFileError(f"the template has a gzip header; expected none for {stored_template.format_name}")
    with _translate_restoration_errors():
        template = load_template_class(stored_template.format_name).parse(stored_template.data, image)
    if stored_template.sample_digest and not template.preserves_layout:
        raise DamagedFileError("the template has a sample digest, but does not preserve the layout of the samples")
    return template


def restore_file(
    stored_template: StoredTemplate, source: ImageSource, file: BinaryIO, quality: int = DEFAULT_QUALITY
) -> FileTemplate:
    """Write the source file from its template and the decoded frames, and return the template.

    Raises
    ------
    DamagedFileError
        If the template is invalid, or if the sample data does not have the stored digest. The caller must then discard
        `file`.
    """
    with open_gzip_writer(file, stored_template.gzip_header) as content:
        return _restore_content(stored_template, source, content, quality)


def _restore_content(
    stored_template: StoredTemplate, source: ImageSource, file: BinaryIO, quality: int
) -> FileTemplate:
    template = parse_template(stored_template, source.placeholder)
    if not template.preserves_layout:
        with _translate_restoration_errors(), suppress_decoder_warnings():
            template.write_converted_file(source, file, quality)
        return template

    hasher = hashlib.sha256()

    def iter_hashed_sample_data() -> Iterator[Buffer]:
        for buffer in template.iter_sample_data(source):
            hasher.update(buffer)
            yield buffer

    sample_data = iter_hashed_sample_data()
    with _translate_restoration_errors():
        template.write_file(sample_data, file)
        # Exhausting the frames also verifies the checksum of a file with slabs.
        unused_bytes = sum(map(len, sample_data))
    if unused_bytes:
        raise DamagedFileError(f"the template has no location for {unused_bytes:,} bytes of sample data; expected 0")
    digest = hasher.digest()[:DIGEST_BYTES]
    if stored_template.sample_digest not in (b"", digest):
        raise DamagedFileError(
            f"the decoded pixels produce sample data with the digest {digest.hex()}; "
            f"expected {stored_template.sample_digest.hex()}"
        )
    return template


def compute_sample_digest(sample_data: Iterable[Buffer]) -> bytes:
    """Return the truncated SHA-256 digest of the concatenated buffers."""
    hasher = hashlib.sha256()
    for buffer in sample_data:
        hasher.update(buffer)
    return hasher.digest()[:DIGEST_BYTES]


@contextmanager
def _translate_creation_errors() -> Iterator[None]:
    """Convert the exceptions of a format module to TemplateError, so that the file is embedded instead."""
    try:
        yield
    except InputError as error:  # If the file is damaged, embedding it raises the reader's error.
        raise TemplateError(f"restoring it from a template failed: {error.args[0]}") from error
    except (TemplateError, OutputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise TemplateError(f"its structure is not supported ({type(error).__name__}: {error})") from error


@contextmanager
def _translate_restoration_errors() -> Iterator[None]:
    """Convert the exceptions that inconsistent template fields cause to DamagedFileError."""
    try:
        yield
    except ImgcompressError:
        raise
    except ImportError as error:
        raise InputError(f"restoring the file requires a codec that is not installed: {error}") from error
    except _INCONSISTENCY_ERRORS as error:
        raise DamagedFileError(f"the template does not match the samples: {error}") from error
