"""Preservation of the content of a source file other than its samples: by a template, or by embedding the file."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from imgcompress.exceptions import OutputError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.registry import is_instrument_format
from imgcompress.lrk.template import TEMPLATE_TAG, serialize_template
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.embedding import EmbeddedFile, embed_source
from imgcompress.pipeline.files import open_input
from imgcompress.templates.base import LossyEncoding, TemplateError
from imgcompress.templates.registry import TEMPLATE_CLASSES
from imgcompress.utils.parallel import get_thread_count, limit_threads

_RANDOM_ACCESS_FORMATS = ("tiff", "npy")


class Preservation(NamedTuple):
    """What a .lrk file stores of its source, in addition to the encoded samples and the common metadata."""

    discarded_features: tuple[DiscardedFeature, ...] = ()
    is_complete: bool = False  # Every stored sample and all other content of the source file is restored.
    template_content: bytes | None = None
    embedded_file: EmbeddedFile | None = None  # If set, it replaces the encoded samples.
    notes: tuple[str, ...] = ()

    @property
    def template_chunk(self) -> dict[bytes, bytes]:
        return {} if self.template_content is None else {TEMPLATE_TAG: self.template_content}


class _SharedSource(ImageSource):
    """A streamable source that several threads can read. Closing it ends the work of the other threads."""

    def __init__(self, source: ImageSource) -> None:
        self._source = source
        self._lock = threading.Lock()
        self.placeholder = source.placeholder
        self.is_closed = False

    @property
    def specs(self) -> Sequence[StackSpec]:
        return self._source.specs

    @property
    def is_streamable(self) -> bool:
        return True

    def read_frames(self, frames: slice | None = None) -> ImageData:
        if self.is_closed:
            raise OutputError("the source is closed, because encoding has ended")
        with self._lock:
            return self._source.read_frames(frames)


def preserve_all_content(source: ImageSource, options: EncodeOptions) -> Preservation:
    """Return an exact template for a lossless target, or else the embedded source file.

    Neither applies to an array, or if the options modify the image.
    """
    reason = None
    # Samples that were decoded from a lossy file are larger than that file.
    if not source.placeholder.is_lossy:
        if not _allows_template(source, options):
            return Preservation(source.discarded_features)
        try:
            return _create_template_preservation(source)
        except TemplateError as error:
            reason = str(error)
    embedded_file = embed_source(source, options, max_bytes=math.inf)
    if embedded_file is None:
        return Preservation(source.discarded_features)
    return describe_embedded_file(source, options, embedded_file, reason)


def can_preserve_concurrently(source: ImageSource) -> bool:
    """Return whether `preserve_all_content` should run beside the encoder. Both read the frames, in any order."""
    return source.is_streamable and source.file_info.format_name in _RANDOM_ACCESS_FORMATS and get_thread_count() > 1


@contextmanager
def start_preservation(
    source: ImageSource, options: EncodeOptions
) -> Iterator[tuple[ImageSource, Callable[[], Preservation]]]:
    """Run `preserve_all_content` on a thread, because it reads and hashes the file twice on one core.

    Yield the source that the caller must use instead of `source`, and a function that waits for the result.
    """
    shared_source = _SharedSource(source)
    thread_count = get_thread_count()

    def run_preservation() -> Preservation:
        with limit_threads(thread_count):
            return preserve_all_content(shared_source, options)

    with ThreadPoolExecutor(1) as executor:
        try:
            yield shared_source, executor.submit(run_preservation).result
        finally:
            shared_source.is_closed = True


def preserve_non_sample_content(
    source: ImageSource, options: EncodeOptions, payload_bytes: int, *, is_lossless: bool
) -> Preservation:
    """Return a template for a lossy target, if the file has one. The last two parameters describe the encoding."""
    if _allows_template(source, options):
        if is_lossless and not source.placeholder.is_lossy:
            with suppress(TemplateError):
                return _create_template_preservation(source)
        lossy_encoding = LossyEncoding(f"{options.target.kind} {options.target.value:.12g}", payload_bytes)
        try:
            return _create_template_preservation(source, lossy_encoding)
        except TemplateError as error:
            # Such a format has no writer, so the samples alone could not be restored to it.
            if is_instrument_format(source.file_info.format_name):
                embedded_file = embed_source(source, options, max_bytes=math.inf)
                assert embedded_file is not None
                return describe_embedded_file(source, options, embedded_file, str(error))
    return Preservation(source.discarded_features)


def describe_embedded_file(
    source: ImageSource, options: EncodeOptions, embedded_file: EmbeddedFile, reason: str | None = None
) -> Preservation:
    """Describe an embedded source file. `reason` explains why its samples are not encoded instead."""
    notes = () if reason is None else (format_embedding_note(reason),)
    if options.read_options.strip:
        return Preservation(source.discarded_features, embedded_file=embedded_file, notes=notes)
    return Preservation(is_complete=True, embedded_file=embedded_file, notes=notes)


def format_embedding_note(reason: str) -> str:
    """Return the note for a file that is embedded for `reason`."""
    return f"the source file is embedded losslessly, because {reason}"


def _allows_template(source: ImageSource, options: EncodeOptions) -> bool:
    # A template would restore the previous axes. It still takes precedence if any other content depends on it.
    if source.placeholder.are_axes_overridden and not source.discarded_features:
        return False
    return source.file_info.file is not None and not options.read_options.strip


def _create_template_preservation(source: ImageSource, lossy_encoding: LossyEncoding | None = None) -> Preservation:
    # The import is deferred, because decoding and the factorization methods do not require it.
    from imgcompress.templates.round_trip import create_template

    is_lossless = lossy_encoding is None
    file_info = source.file_info
    assert file_info.file is not None
    if file_info.format_name not in TEMPLATE_CLASSES:
        raise TemplateError(f"the {file_info.format_name.upper()} format has no template")
    with open_input(file_info.file) as stream:
        template, stored_template = create_template(
            stream, file_info.format_name, source, is_lossless=is_lossless, lossy_encoding=lossy_encoding
        )
    if is_lossless and not stored_template.summary.is_exact:
        raise TemplateError("its template does not preserve the layout of the samples")
    template_content = serialize_template(stored_template, source.metadata)
    return Preservation(template.discarded_features, is_lossless, template_content)
