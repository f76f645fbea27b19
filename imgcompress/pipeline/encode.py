"""The two encoder entry points: `encode_lowrank` for svd, pca, nmf and vq, and `write_smallest` for `compress`."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from imgcompress.codecs.registry import LOWRANK_CODEC
from imgcompress.exceptions import SizeError, TargetError
from imgcompress.image.data import ImageData
from imgcompress.image.slabs import split_into_slabs
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.image.stack import FrameStack
from imgcompress.io.metadata_selection import strip_metadata
from imgcompress.lrk.container import SlabWriter, serialize_container
from imgcompress.lrk.header import HEADER_TAG, Header, check_header_limits, serialize_header
from imgcompress.lrk.metadata import check_metadata_size, serialize_metadata_chunks
from imgcompress.lrk.slab import serialize_side_chunks
from imgcompress.options.target import PER_SAMPLE_KINDS, Target, TargetKind
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.embedding import embed_source
from imgcompress.pipeline.files import check_file_unchanged
from imgcompress.pipeline.preservation import (
    Preservation,
    can_preserve_concurrently,
    describe_embedded_file,
    preserve_all_content,
    preserve_non_sample_content,
    start_preservation,
)
from imgcompress.pipeline.provenance import serialize_provenance_chunk
from imgcompress.pipeline.selection import ChunkDict, CodecCandidate, EncodedSlab, SlabEncoder, create_encoded_slab
from imgcompress.pipeline.slab_metrics import discards_transparent_color
from imgcompress.pipeline.targets import (
    compute_file_size,
    compute_max_lossless_bytes,
    compute_payload_target,
    count_raw_bytes,
    resolve_target,
)
from imgcompress.utils.limits import MAX_SAMPLES
from imgcompress.utils.parallel import imap_parallel
from imgcompress.utils.units import format_bytes

# If each slab meets one of these targets, so does the image. PSNR and size targets use a single slab.
_SLAB_TARGET_KINDS = (TargetKind.QUALITY, *PER_SAMPLE_KINDS)
# For these requested targets, a streamable source is never loaded completely.
STREAMING_TARGET_KINDS = (TargetKind.PHOTO_QUALITY, *PER_SAMPLE_KINDS)
# `--photo-quality` selects the lossy file only up to this fraction of the lossless file's size.
_MAX_LOSSY_PHOTO_RATIO = 0.8

SlabResultT = TypeVar("SlabResultT")
SlabProcessor = Callable[[EncodedSlab], SlabResultT]


class WrittenFile(NamedTuple, Generic[SlabResultT]):
    """The outcome of `write_smallest`."""

    slab_results: list[SlabResultT]  # Empty if the source file is embedded.
    preservation: Preservation


class EncodedFile(NamedTuple):
    """A .lrk file in memory, and the encodings of its slabs."""

    data: bytes
    slabs: list[EncodedSlab]  # Empty if the source file is embedded.
    preservation: Preservation


def encode_image(image: ImageData, options: EncodeOptions) -> Iterator[EncodedFile]:
    """Yield one file per target of `options`. Each is encoded when it is requested."""
    if options.factorization:
        yield from encode_lowrank(image, options)
        return
    file = io.BytesIO()
    slabs, preservation = write_smallest(MemorySource(image), options, file, lambda slab: slab)
    yield EncodedFile(file.getvalue(), slabs, preservation)


def encode_lowrank(image: ImageData, options: EncodeOptions) -> Iterator[EncodedFile]:
    """Factorize `image` once, and yield one file per target. These methods have one codec, so nothing is selected."""
    # The import is deferred, because decoding does not require the solvers.
    from imgcompress.codecs.lowrank.encoder import create_candidates

    assert options.factorization is not None
    metadata_chunks = serialize_checked_metadata(image, options)
    side_chunks = serialize_side_chunks(image)
    non_payload_chunks = (
        side_chunks | metadata_chunks | serialize_provenance_chunk(image.file_info, options, options.target)
    )
    payload_targets = [
        compute_payload_target(resolve_target(image, target), non_payload_chunks) for target in options.targets
    ]
    try:
        candidates = create_candidates(image, payload_targets, options.factorization)
    except SizeError as error:
        min_file_bytes = compute_file_size(non_payload_chunks, error.min_bytes)
        raise _create_size_error(image, options.target, min_file_bytes) from None

    for target, candidate in zip(options.targets, candidates, strict=True):
        slab = create_encoded_slab(image, CodecCandidate(LOWRANK_CODEC, candidate), side_chunks)
        chunks = slab.chunks | metadata_chunks | serialize_provenance_chunk(image.file_info, options, target)
        yield EncodedFile(serialize_container(chunks), [slab], Preservation(image.discarded_features))


def write_smallest(
    source: ImageSource, options: EncodeOptions, file: BinaryIO, process_slab: SlabProcessor[SlabResultT]
) -> WrittenFile[SlabResultT]:
    """Write the smallest .lrk file that meets the target.

    Parameters
    ----------
    source : ImageSource
        The input. If it is streamable and the target allows it, only a few slabs are in memory at a time.
    options : EncodeOptions
        The options of `compress`.
    file : binary file
        Empty and seekable. On return, its position is the size of the .lrk file.
    process_slab : callable
        Extracts what the caller needs from a slab before the slab is released. It may run on a worker thread.

    Returns
    -------
    WrittenFile
        The result of `process_slab` for each slab, and what the file preserves of its source. A photo is one slab.
    """
    if options.target.kind not in STREAMING_TARGET_KINDS:
        source = MemorySource(source.read_frames())
    target = resolve_target(source.placeholder, options.target)
    if target.kind == TargetKind.QUALITY and options.target.kind == TargetKind.PHOTO_QUALITY:
        return _write_photo(source, options, target, file, process_slab)

    if target.kind == TargetKind.LOSSLESS and can_preserve_concurrently(source):
        with start_preservation(source, options) as (shared_source, wait_for_preservation):
            return _SampleWriter(shared_source, options, target, wait_for_preservation).write_file(file, process_slab)

    preservation = None
    if target.kind == TargetKind.LOSSLESS:
        preservation = preserve_all_content(source, options)
    elif source.placeholder.lossless_reason and target.kind != TargetKind.SIZE:
        target = Target(TargetKind.LOSSLESS)
        note = f"the file is stored losslessly, because {source.placeholder.lossless_reason}"
        preservation = preserve_all_content(source, options)
        preservation = preservation._replace(notes=preservation.notes or (note,))
    if preservation is not None and preservation.embedded_file is not None:
        return _write_embedded_file(preservation, file)
    return _SampleWriter(source, options, target, lambda: preservation).write_file(file, process_slab)


def _write_photo(
    source: ImageSource,
    options: EncodeOptions,
    target: Target,
    file: BinaryIO,
    process_slab: SlabProcessor[SlabResultT],
) -> WrittenFile[SlabResultT]:
    """Write a photo at `target`, or embed its source file.

    The file is embedded if the lossy encoding discards a feature or its size ratio exceeds `_MAX_LOSSY_PHOTO_RATIO`.
    """
    embedded_file = embed_source(source, options, max_bytes=math.inf)
    slabs, preservation = _SampleWriter(source, options, target).write_file(file, lambda slab: slab)
    if embedded_file is not None:
        reason = None
        if preservation.discarded_features and not options.read_options.strip:
            reason = f"a lossy file would not keep: {', '.join(preservation.discarded_features)}"
        elif any(map(discards_transparent_color, slabs)):
            reason = "a lossy file would not keep the color of transparent pixels"
        elif file.tell() > _MAX_LOSSY_PHOTO_RATIO * len(embedded_file.data):
            reason = f"a lossy file would be less than {1 - _MAX_LOSSY_PHOTO_RATIO:.0%} smaller"
        if reason is not None:
            return _write_embedded_file(describe_embedded_file(source, options, embedded_file, reason), file)
    return WrittenFile(list(map(process_slab, slabs)), preservation)


def _write_embedded_file(preservation: Preservation, file: BinaryIO) -> WrittenFile[SlabResultT]:
    """Replace the contents of `file` with the .lrk file that embeds the source file."""
    assert preservation.embedded_file is not None
    file.seek(0)
    file.truncate()
    file.write(preservation.embedded_file.data)
    return WrittenFile([], preservation)


class _SampleWriter:
    """Encodes the samples of a source for a resolved target, or embeds its file if embedding is preferable.

    `get_preservation` returns the exact template of a lossless target, or None if it depends on the selected codecs.
    """

    def __init__(
        self,
        source: ImageSource,
        options: EncodeOptions,
        target: Target,
        get_preservation: Callable[[], Preservation | None] = lambda: None,
    ) -> None:
        self._source = source
        self._options = options
        self._target = target
        self._get_preservation = get_preservation
        metadata_chunks = serialize_checked_metadata(source.placeholder, options)
        provenance_chunk = serialize_provenance_chunk(source.file_info, options, options.target)
        self._encoder = SlabEncoder(target, metadata_chunks | provenance_chunk, options.allow_external_codecs)

    def write_file(self, file: BinaryIO, process_slab: SlabProcessor[SlabResultT]) -> WrittenFile[SlabResultT]:
        """Write the .lrk file. The parameters are those of `write_smallest`."""
        specs = self._source.specs
        is_long_stack = len(specs) == 1 and len(split_into_slabs(specs[0].shape)) > 1
        if is_long_stack and self._target.kind in _SLAB_TARGET_KINDS:
            return self._write_multiple_slabs(file, process_slab)
        return self._write_single_slab(file, process_slab)

    def _write_single_slab(self, file: BinaryIO, process_slab: SlabProcessor[SlabResultT]) -> WrittenFile[SlabResultT]:
        """Write all frames as one slab, without SLAB framing."""
        image = self._source.read_frames()
        try:
            slab = self._encoder.encode_slab(image)
        except SizeError as error:
            embedded_preservation = self._try_embed_source(max_bytes=self._target.value)
            if embedded_preservation is None:
                raise _create_size_error(image, self._options.target, error.min_bytes) from None
            return _write_embedded_file(embedded_preservation, file)
        preservation = self._preserve_source(slab.is_lossless, sum(map(len, slab.chunks.values())))
        if preservation.embedded_file is not None:
            return _write_embedded_file(preservation, file)
        data = serialize_container(slab.chunks | self._encoder.metadata_chunks | preservation.template_chunk)
        max_embedded_bytes = self._compute_max_embedded_bytes(len(data), slab.is_lossless)
        embedded_preservation = self._try_embed_source(max_embedded_bytes)
        if embedded_preservation is not None:
            return _write_embedded_file(embedded_preservation, file)
        file.write(data)
        return WrittenFile([process_slab(slab)], preservation)

    def _write_multiple_slabs(
        self, file: BinaryIO, process_slab: SlabProcessor[SlabResultT]
    ) -> WrittenFile[SlabResultT]:
        """Encode the slabs in parallel, each with its own value range, and write them in order."""
        placeholder = self._source.placeholder

        def encode_stack(stack: FrameStack) -> tuple[Header, ChunkDict, bool, SlabResultT]:
            slab = self._encoder.encode_slab(placeholder.replace_stacks(stack))
            return slab.header, slab.chunks, slab.is_lossless, process_slab(slab)

        writer = SlabWriter(file)
        headers = []
        slab_results = []
        is_lossless = True
        for header, chunks, is_slab_lossless, slab_result in imap_parallel(encode_stack, self._source.iter_slabs()):
            check_header_limits(header, self._options.read_options.max_pixels)
            writer.write_slab(header.frame_count, chunks)
            headers.append(header)
            slab_results.append(slab_result)
            is_lossless &= is_slab_lossless
        preservation = self._preserve_source(is_lossless, writer.written_bytes)
        if self._source.is_streamable:
            check_file_unchanged(self._source.file_info)
        if preservation.embedded_file is not None:
            return _write_embedded_file(preservation, file)
        file_header = Header.from_slab_headers(headers)
        header_chunk = {HEADER_TAG: serialize_header(file_header)}
        writer.write_trailer(header_chunk | self._encoder.metadata_chunks | preservation.template_chunk)

        max_embedded_bytes = self._compute_max_embedded_bytes(writer.written_bytes, is_lossless)
        embedded_preservation = self._try_embed_source(max_embedded_bytes)
        if embedded_preservation is not None:
            return _write_embedded_file(embedded_preservation, file)
        return WrittenFile(slab_results, preservation)

    def _preserve_source(self, is_lossless: bool, payload_bytes: int) -> Preservation:
        preservation = self._get_preservation()
        if preservation is not None:
            return preservation
        if self._target.kind == TargetKind.SIZE:  # A template would use the bytes that the target reserves for samples.
            return Preservation(self._source.discarded_features)
        return preserve_non_sample_content(self._source, self._options, payload_bytes, is_lossless=is_lossless)

    def _compute_max_embedded_bytes(self, size_bytes: int, is_lossless: bool) -> float:
        """Return the size up to which the embedded source file is preferable to an encoding of `size_bytes`."""
        return size_bytes - 1 if is_lossless else compute_max_lossless_bytes(self._target, size_bytes)

    def _try_embed_source(self, max_bytes: float) -> Preservation | None:
        """Embed the source file and return its `Preservation`, or None if it cannot be embedded within `max_bytes`."""
        source = self._source
        if source.is_streamable:
            # Embedding loads the file, and its frames can then only be decoded together.
            spec = source.specs[0]
            exceeds_limits = spec.pixel_count > self._options.read_options.max_pixels or spec.sample_count > MAX_SAMPLES
            if exceeds_limits or (source.file_info.size_bytes or 0) > max_bytes:
                return None
        embedded_file = embed_source(source, self._options, max_bytes)
        return None if embedded_file is None else describe_embedded_file(source, self._options, embedded_file)


def serialize_checked_metadata(image: ImageData, options: EncodeOptions) -> ChunkDict:
    """Return the metadata chunks of `image`. Raise InputError if a reader would reject their size."""
    chunks = serialize_metadata_chunks(image)
    check_metadata_size(chunks, options.read_options.max_pixels)
    return chunks


def _compute_metadata_bytes(image: ImageData) -> int:
    """Return the size of a container with only the metadata chunks of `image`."""
    chunks = serialize_metadata_chunks(image)
    return len(serialize_container(chunks))


def _create_size_error(image: ImageData, target: Target, min_bytes: int) -> TargetError:
    """Return the error for a size or ratio `target` that the smallest possible file, of `min_bytes`, exceeds."""
    if target.kind == TargetKind.RATIO:
        max_ratio = math.floor(100 * count_raw_bytes(image) / min_bytes) / 100
        message = f"a ratio of {target.value:g} cannot be reached; the highest is {max_ratio:g}"
    else:
        message = str(SizeError(int(target.value), min_bytes))
    stripped_image = replace(image, metadata=strip_metadata(image.metadata))
    strippable_bytes = _compute_metadata_bytes(image) - _compute_metadata_bytes(stripped_image)
    if strippable_bytes > min_bytes / 10:
        message += f" (--strip would save {format_bytes(strippable_bytes)} of metadata)"
    return TargetError(message)
