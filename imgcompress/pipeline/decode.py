"""A .lrk file as an image source."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np

from imgcompress.codecs.base import PayloadInfo
from imgcompress.codecs.registry import CODECS, CodecSpec, PayloadKind
from imgcompress.exceptions import DamagedFileError, InputError, MissingExtraError, UnsupportedImageError
from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.slabs import resolve_frame_indices, select_frames
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack, StackSpec, concatenate_stacks
from imgcompress.io.exif import has_gps_position
from imgcompress.io.metadata_selection import has_georeferencing
from imgcompress.io.reader import open_image_file
from imgcompress.io.registry import FORMATS, SIGNATURE_BYTES, identify_format
from imgcompress.lrk.container import MAGIC, ByteSource
from imgcompress.lrk.header import EMPTY_HEADER, HEADER_TAG, Header, StackHeader, check_header_limits, parse_header
from imgcompress.lrk.reader import BASIS_TAG, LrkFile
from imgcompress.lrk.slab import Slab
from imgcompress.lrk.template import TemplateSummary
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.files import compute_digest, read_lrk_bytes
from imgcompress.pipeline.payloads import (
    PayloadDecoder,
    check_truncation_support,
    get_slab_codec,
)
from imgcompress.pipeline.results import FileInfo, FileSummary, merge_codec_names, merge_ranks
from imgcompress.utils.caching import cached_property
from imgcompress.utils.limits import MAX_DECODED_BYTES, check_limit
from imgcompress.utils.parallel import map_parallel


def open_lrk(
    file: Path | bytes, max_pixels: int, *, rank: int | None = None, frames: slice | None = None
) -> "LrkSource":
    """Open a .lrk file without decoding its payloads.

    Parameters
    ----------
    file : Path or bytes
        The file or its contents. If it embeds another .lrk file, the embedded file is opened.
    max_pixels : int
        The pixel limit, which also scales the other limits.
    rank : int, optional
        Decode only this many leading components.
    frames : slice, optional
        Decode only these frames. For a long stack, only the slabs that contain `frames` are read.
    """
    lrk_file = parse_lrk(read_lrk_bytes(file), max_pixels)
    while (embedded_payload := _find_embedded_payload(lrk_file)) is not None:
        codec, payload = embedded_payload
        if payload[: len(MAGIC)] != MAGIC:
            return EmbeddedFileSource(lrk_file, rank, frames, codec, payload)
        lrk_file = parse_lrk(payload, max_pixels)
    return LrkSource(lrk_file, rank, frames)


def parse_lrk(data: ByteSource, max_pixels: int) -> LrkFile:
    """Parse a container whose payloads may be from any registered codec."""
    return LrkFile(data, [codec.chunk_type for codec in CODECS], max_pixels)


def _find_embedded_payload(lrk_file: LrkFile) -> tuple[CodecSpec, memoryview] | None:
    for codec in CODECS:
        payload = lrk_file.get_chunk(codec.chunk_type)
        if payload and codec.payload_kind == PayloadKind.EMBEDDED_FILE:
            return codec, payload
    return None


class LrkSource(ImageSource):
    """The selected frames of a .lrk file, at the selected rank. `header` and `specs` describe all frames."""

    is_embedded = False

    def __init__(self, lrk_file: LrkFile, rank: int | None, frames: slice | None) -> None:
        self.lrk_file = lrk_file
        self.size_bytes = lrk_file.size_bytes
        self.provenance = lrk_file.provenance
        self.payload_decoder = PayloadDecoder(lrk_file)
        self._rank = rank
        self._frames = frames

    @property
    def header(self) -> Header:
        return self.lrk_file.header

    @property
    def specs(self) -> Sequence[StackSpec]:
        return self.header.specs

    @property
    def metadata(self) -> Metadata:
        """The stored metadata, which is available without decoding."""
        return self.lrk_file.metadata

    @property
    def frame_names(self) -> tuple[str, ...]:
        return self.lrk_file.parse_frame_names()

    @property
    def is_streamable(self) -> bool:
        return self.lrk_file.has_slabs and not self.has_row_access

    @property
    def has_row_access(self) -> bool:
        return self.lrk_file.has_strips

    @property
    def is_lossless(self) -> bool:
        """Whether the codecs of all slabs preserve every sample."""
        codecs = self.lrk_file.map_slabs(lambda slab, _: get_slab_codec(slab), range(self.header.frame_count))
        return all(codec.payload_kind == PayloadKind.LOSSLESS for codec in codecs)

    @property
    def restorable_file(self) -> TemplateSummary | None:
        """The source file that `write_source_file` restores, or None without a template or an embedded file."""
        return self.lrk_file.parse_template_summary()

    def read_embedded_file(self) -> bytes:
        """Return the bytes of the embedded source file. Requires `is_embedded`."""
        raise InputError("the file contains encoded samples; expected an embedded source file")

    @cached_property
    def placeholder(self) -> ImageData:
        if not self.is_streamable and not self.has_row_access:
            return self._image
        spec = self.specs[0]
        try:
            stack = FrameStack.from_spec(spec)
        except ValueError:
            raise DamagedFileError(
                f"shape {spec.shape} requires {spec.size_bytes:,} bytes; expected at most {sys.maxsize:,}"
            ) from None
        return select_frames(self.lrk_file.create_image([stack]), self._frames)

    def read_frames(self, frames: slice | None = None) -> ImageData:
        if not self.is_streamable:
            return self._image
        frame_indices = self._frame_indices[frames or slice(None)]
        spec = self.placeholder.stacks[0].spec.replace_frame_count(len(frame_indices))
        check_limit(spec.size_bytes, "bytes of pixels", MAX_DECODED_BYTES, self.lrk_file.max_pixels)
        data = np.empty(spec.shape, spec.dtype)
        alpha = np.empty(spec.shape[:3], spec.dtype) if spec.has_alpha else None
        start_index = 0
        for (stack,) in self.lrk_file.map_slabs(self._decode_slab, frame_indices):
            stop_index = start_index + stack.frame_count
            data[start_index:stop_index] = stack.data
            if alpha is not None:
                alpha[start_index:stop_index] = stack.alpha
            start_index = stop_index
        return self.placeholder.replace_stacks(FrameStack(data, alpha))

    def read_rows(self, rows: slice) -> ImageData:
        if not self.has_row_access:
            return super().read_rows(rows)
        spec = self.specs[0].replace_height(rows.stop - rows.start)
        check_header_limits(self.header._replace(stacks=(StackHeader(spec, has_mask=False),)), self.lrk_file.max_pixels)
        offsets = self.lrk_file.slab_offsets

        def decode_strip(index: int) -> FrameStack:
            (stack,) = self.lrk_file.process_slab(index, partial(self._decode_slab, frames=slice(None)))
            return stack.select_rows(slice(max(rows.start - offsets[index], 0), rows.stop - offsets[index]))

        strip_indices = range(bisect_right(offsets, rows.start) - 1, bisect_left(offsets, rows.stop))
        return self.placeholder.replace_stacks(concatenate_stacks(map_parallel(decode_strip, strip_indices), axis=1))

    def iter_slabs(self) -> Iterator[FrameStack]:
        """Yield the selected frames of each stored slab. The slabs are decoded in parallel."""
        if not self.is_streamable:
            return super().iter_slabs()
        return (stack for (stack,) in self.lrk_file.map_slabs(self._decode_slab, self._frame_indices))

    def get_file_summary(self) -> FileSummary:
        """Verify the checksums of the selected slabs, and summarize the file without decoding any samples."""
        return self._summarize_payloads(self._list_payload_infos())

    def get_file_info(self) -> FileInfo:
        """Return the summary with the metadata and the provenance."""
        named_payload_infos = self._list_payload_infos()
        summary = self._summarize_payloads(named_payload_infos)
        metadata, axes = self._get_metadata_and_axes()
        details = _collect_details(axes, [payload_info for _, payload_info in named_payload_infos])
        template = self.lrk_file.parse_template_summary()
        if template is not None:
            self.lrk_file.parse_template()  # Verifies its digest.
            details["template"] = f"of the {template.format_name.upper()} file"
        # The import is deferred, because decoding does not require the metadata parsers.
        from imgcompress.pipeline.description import describe_chunks

        description = describe_chunks(self.lrk_file.get_chunk, self.lrk_file.max_pixels)
        stacks = summary.header.stacks
        return FileInfo(
            **vars(summary),
            version=self.lrk_file.version,
            dtype=stacks[0].spec.dtype.name if stacks else "",
            alpha=any(stack.spec.has_alpha for stack in stacks),
            masked=any(stack.has_mask for stack in stacks),
            metadata=[field.json_name for field in metadata.list_present_fields()],
            gps=has_gps_position(metadata) or has_georeferencing(metadata),
            details=details,
            names=list(dict.fromkeys(self.frame_names)),
            origin=self.provenance,
            date_taken=description.date_taken or None,
            camera=description.camera or None,
            caption=description.caption or None,
            keywords=list(description.keywords),
        )

    def _get_summary_header(self) -> Header:
        return self.header

    def _get_metadata_and_axes(self) -> tuple[Metadata, Axes | None]:
        return self.metadata, self.lrk_file.parse_axes()

    def _summarize_payloads(self, named_payload_infos: Sequence[tuple[str, PayloadInfo]]) -> FileSummary:
        codec_names, payload_infos = zip(*named_payload_infos, strict=True)
        ranks = merge_ranks(payload_info.ranks for payload_info in payload_infos)
        if self.lrk_file.get_chunk(BASIS_TAG) is not None:
            ranks = payload_infos[0].ranks  # All slabs are rows of one matrix.
        notes: tuple[str, ...] = ()
        if self._rank is not None:
            max_rank = max(ranks or [0])
            if self._rank > max_rank:
                notes = (f"rank {self._rank} exceeds the stored rank, so {max_rank} was used",)
            if ranks is not None:
                ranks = [min(rank, self._rank) for rank in ranks]
        return FileSummary(
            header=self._get_summary_header(),
            lrk_bytes=self.size_bytes,
            codec=merge_codec_names(codec_names),
            method=payload_infos[0].method,
            layout=payload_infos[0].layout,
            ranks=ranks,
            notes=notes,
        )

    @property
    def _frame_indices(self) -> range:
        return resolve_frame_indices(self.header.frame_count, self._frames)

    @cached_property
    def _image(self) -> ImageData:
        return self._decode_selected_frames()

    def _decode_selected_frames(self) -> ImageData:
        if self.has_row_access:
            return self.read_rows(slice(0, self.specs[0].height))
        if self._frames is None or len(self.specs) > 1:
            stacks = self.lrk_file.process_slab(0, partial(self._decode_slab, frames=slice(None)))
            return select_frames(self.lrk_file.create_image(stacks), self._frames)
        placeholder = select_frames(self.lrk_file.create_image([FrameStack.from_spec(self.specs[0])]), self._frames)
        return placeholder.replace_stacks(
            *self.lrk_file.process_slab(0, partial(self._decode_slab, frames=self._frames))
        )

    def _list_payload_infos(self) -> list[tuple[str, PayloadInfo]]:
        """Return the codec name and the payload properties of each selected slab."""

        def describe_slab(slab: Slab, _frames: slice) -> tuple[str, PayloadInfo]:
            return get_slab_codec(slab).name, self.payload_decoder.get_payload_info(slab)

        return list(self.lrk_file.map_slabs(describe_slab, self._frame_indices))

    def _decode_slab(self, slab: Slab, frames: slice) -> list[FrameStack]:
        return self.payload_decoder.decode_slab(slab, self._rank, frames)


class EmbeddedFileSource(LrkSource):
    """A .lrk file that embeds its source file. It has no metadata chunks, so the metadata requires decoding."""

    is_embedded = True

    def __init__(
        self, lrk_file: LrkFile, rank: int | None, frames: slice | None, codec: CodecSpec, payload: memoryview
    ) -> None:
        super().__init__(lrk_file, rank, frames)
        self._codec = codec
        self._payload = payload

    @property
    def header(self) -> Header:
        return Header.from_image(self._embedded_image)

    @property
    def metadata(self) -> Metadata:
        return self._embedded_image.metadata

    @property
    def frame_names(self) -> tuple[str, ...]:
        return ()

    @property
    def restorable_file(self) -> TemplateSummary:
        format_name = self.provenance.format if self.provenance else ""
        if format_name not in FORMATS:
            format_name = identify_format(self._embedded_file[:SIGNATURE_BYTES])
        return TemplateSummary(format_name, is_exact=True, has_template_only_content=False)

    @property
    def is_streamable(self) -> bool:
        return False

    @property
    def is_lossless(self) -> bool:
        return True

    def read_embedded_file(self) -> bytes:
        return self._embedded_file

    @cached_property
    def _embedded_file(self) -> bytes:
        file_bytes = self._codec.load_file_codec().decode_file(self._payload, self.lrk_file.max_pixels)
        provenance = self.provenance
        if provenance is None or not provenance.digest or provenance.is_stripped:
            return file_bytes
        digest = compute_digest(file_bytes)
        if digest != provenance.digest:
            raise DamagedFileError(
                f"the embedded file has the digest {digest.hex()}; expected {provenance.digest.hex()}"
            )
        return file_bytes

    @cached_property
    def _embedded_image(self) -> ImageData:
        with self._open_embedded_file() as source:
            return source.read_frames()

    def _open_embedded_file(self) -> AbstractContextManager[ImageSource]:
        options = ReadOptions(max_pixels=self.lrk_file.max_pixels)
        if self.provenance:
            options = self.provenance.restore_read_options(options)
        return open_image_file(self._embedded_file, options)

    def _get_summary_header(self) -> Header:
        """Return the stored header. Without one, decode the file, and return EMPTY_HEADER if decoding fails."""
        header_content = self.lrk_file.get_chunk(HEADER_TAG)
        if header_content is not None:
            # As for slabs, the size limits do not apply, because no array of this shape is allocated.
            header = parse_header({HEADER_TAG: header_content}, self.lrk_file.max_pixels, has_slabs=True)
            if header.raw_bytes > sys.maxsize:
                raise DamagedFileError(f"HEAD declares {header.raw_bytes:,} bytes; expected at most {sys.maxsize:,}")
            return header
        try:
            return self.header
        except DamagedFileError:
            raise
        except InputError:
            return EMPTY_HEADER

    def _get_metadata_and_axes(self) -> tuple[Metadata, Axes | None]:
        try:
            with self._open_embedded_file() as source:
                return source.metadata, source.placeholder.axes
        except (UnsupportedImageError, MissingExtraError):
            return Metadata(), None

    def _decode_selected_frames(self) -> ImageData:
        check_truncation_support(PayloadInfo(), self._rank)
        if self._frames is None:
            return self._embedded_image
        with self._open_embedded_file() as source:
            return source.read_selected_frames(self._frames)

    def _list_payload_infos(self) -> list[tuple[str, PayloadInfo]]:
        details = {"holds": f"the embedded {self.restorable_file.format_name.upper()} file"}
        return [(self._codec.name, PayloadInfo(details=details))]


def _collect_details(axes: Axes | None, payload_infos: Sequence[PayloadInfo]) -> dict[str, str]:
    details = {}
    if axes is not None:
        details["axes"] = f"{axes.letters}, {'×'.join(map(str, axes.lengths))}"
    details.update((name, value) for name, value in payload_infos[0].details.items() if value)
    if len(payload_infos) > 1:
        details["slabs"] = str(len(payload_infos))
    return details
