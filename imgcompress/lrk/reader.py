"""Access to the header, the metadata and the slabs of a .lrk file."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import Metadata
from imgcompress.image.slabs import EMPTY_SLICE, intersect_frames
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.lrk.container import (
    ByteSource,
    SlabIndexEntry,
    parse_container,
    parse_slab_chunks,
    parse_version,
    verify_checksum,
)
from imgcompress.lrk.header import Header, parse_header
from imgcompress.lrk.metadata import (
    METADATA_TAGS,
    TIMING_TAG,
    check_metadata_size,
    parse_axes,
    parse_frame_names,
    parse_metadata,
    parse_timing,
)
from imgcompress.lrk.provenance import PROVENANCE_TAG, Provenance, parse_provenance
from imgcompress.lrk.slab import SIDE_CHUNK_TAGS, Slab
from imgcompress.lrk.template import (
    TEMPLATE_TAG,
    StoredTemplate,
    TemplateSummary,
    parse_stored_template,
    parse_template_summary,
)
from imgcompress.utils.caching import cached_property
from imgcompress.utils.limits import MAX_FRAMES, check_limit
from imgcompress.utils.parallel import imap_parallel

ResultT = TypeVar("ResultT")

# These constants are part of the format.
BASIS_TAG = b"BASE"
CENTER_TAG = b"cntr"


class LrkFile:
    """An open .lrk file whose payloads are not decoded.

    The header and the metadata are parsed on first access, because a file that embeds its source file has neither.

    Parameters
    ----------
    data : ByteSource
        The complete file.
    payload_tags : collection of bytes
        The chunk types of all codecs.
    max_pixels : int
        The pixel limit, from which the other size limits are derived.

    Attributes
    ----------
    size_bytes : int
        The size of the file.
    version : int
        The format version.
    has_slabs : bool
        Whether the frames are stored in SLAB chunks.
    provenance : Provenance or None
        The content of the `made` chunk, if the file has one.

    Raises
    ------
    InputError
        If `data` is not a .lrk file, is damaged, exceeds a limit, or requires a newer version of imgcompress.
    """

    def __init__(self, data: ByteSource, payload_tags: Collection[bytes], max_pixels: int) -> None:
        self._data = data
        self._payload_tags = payload_tags
        known_tags = (
            *SIDE_CHUNK_TAGS,
            *payload_tags,
            PROVENANCE_TAG,
            TEMPLATE_TAG,
            BASIS_TAG,
            CENTER_TAG,
            *METADATA_TAGS,
        )
        self._chunks, self._slab_index = parse_container(data, known_tags)
        check_metadata_size(self._chunks, max_pixels)
        self.max_pixels = max_pixels
        self.size_bytes = len(data)
        self.version = parse_version(data)
        self.has_slabs = bool(self._slab_index)
        self.provenance: Provenance | None = None
        if PROVENANCE_TAG in self._chunks:
            self.provenance = parse_provenance(self._chunks[PROVENANCE_TAG])

    @cached_property
    def header(self) -> Header:
        """The file-level header, which describes all frames."""
        return parse_header(self._chunks, self.max_pixels, has_slabs=self.has_slabs)

    @cached_property
    def metadata(self) -> Metadata:
        """The metadata of the image."""
        return parse_metadata(self._chunks, lambda: self.header)

    @property
    def has_strips(self) -> bool:
        """Whether the slabs are horizontal strips of a single frame. The slab index then counts rows."""
        return len(self._slab_index) > 1 and self.header.frame_count == 1

    @cached_property
    def slab_offsets(self) -> list[int]:
        """The index of the first frame or row of each slab, followed by the total count."""
        if not self.has_slabs:
            return [0, self.header.frame_count]
        offsets = list(accumulate((entry.frame_count for entry in self._slab_index), initial=0))
        header = self.header
        if len(header.stacks) > 1:
            raise DamagedFileError(f"stack_count is {len(header.stacks)}; expected 1 in a file with slabs")
        expected_count = header.specs[0].height if self.has_strips else header.frame_count
        if offsets[-1] != expected_count:
            raise DamagedFileError(f"the slabs have {offsets[-1]} {self._slab_unit}; expected {expected_count}")
        return offsets

    @property
    def _slab_unit(self) -> str:
        return "rows" if self.has_strips else "frames"

    def get_chunk(self, tag: bytes) -> memoryview | None:
        """Return the content of the file-level chunk of type `tag`, or None if it is absent."""
        return self._chunks.get(tag)

    def parse_frame_names(self) -> tuple[str, ...]:
        """Return the name of each frame of a collection, or an empty tuple for any other image."""
        return parse_frame_names(self._chunks, self.header.frame_count)

    def parse_axes(self) -> Axes | None:
        """Return the named axes of the source array, or None if none are stored."""
        return parse_axes(self._chunks, self.header)

    def parse_template_summary(self) -> TemplateSummary | None:
        """Return the format and the flags of the template, or None if the file has no template."""
        return parse_template_summary(self._chunks[TEMPLATE_TAG]) if TEMPLATE_TAG in self._chunks else None

    def parse_template(self) -> StoredTemplate:
        """Decompress and verify the template, which the file must have."""
        return parse_stored_template(self._chunks[TEMPLATE_TAG], self.metadata)

    def create_image(self, stacks: Sequence[FrameStack]) -> ImageData:
        """Combine decoded `stacks` with the metadata of the file."""
        header = self.header
        if TIMING_TAG in self._chunks:  # The durations of all frames are in memory at once.
            check_limit(header.frame_count, "frames", MAX_FRAMES, self.max_pixels)
        durations, loop_count = parse_timing(self._chunks, header.frame_count)
        return ImageData(
            tuple(stacks),
            axes=self.parse_axes(),
            metadata=self.metadata,
            default_format=header.default_format,
            durations=durations,
            loop_count=loop_count,
            frame_names=self.parse_frame_names(),
            has_channel_axis=header.has_channel_axis,
            has_frame_axis=header.has_frame_axis,
        )

    def map_slabs(self, function: Callable[[Slab, slice], ResultT], frame_indices: range) -> Iterator[ResultT]:
        """Verify the slabs that contain `frame_indices`, and yield ``function(slab, frame_slice)`` for each.

        The results are in the order of `frame_indices`, and `frame_slice` selects those frames within the slab. A file
        without SLAB chunks is a single slab. For it and for strips, `frame_slice` selects all frames.
        """
        if not self.has_slabs:
            yield self.process_slab(0, lambda slab: function(slab, slice(None)))
            return
        frame_slices = [
            slice(None) if self.has_strips else intersect_frames(frame_indices, start, stop - start)
            for start, stop in pairwise(self.slab_offsets)
        ]

        def process_selected_frames(index: int) -> ResultT:
            return self.process_slab(index, lambda slab: function(slab, frame_slices[index]))

        selected_indices = [index for index, frame_slice in enumerate(frame_slices) if frame_slice != EMPTY_SLICE]
        if frame_indices.step < 0:
            selected_indices.reverse()
        yield from imap_parallel(process_selected_frames, selected_indices)
        if len(frame_indices) == self.header.frame_count:
            verify_checksum(self._data)

    def process_slab(self, index: int, function: Callable[[Slab], ResultT]) -> ResultT:
        """Verify the slab at `index`, and return ``function(slab)``. An error message names the slab."""
        if not self.has_slabs:
            return function(Slab(self._chunks, self.header, self._payload_tags))
        start, stop = self.slab_offsets[index : index + 2]
        try:
            return function(self._open_slab(self._slab_index[index]))
        except DamagedFileError as error:
            raise DamagedFileError(f"in the slab of {self._slab_unit} {start}:{stop}, {error.args[0]}") from None

    def _open_slab(self, entry: SlabIndexEntry) -> Slab:
        """Read and verify a slab, and check its header against the file-level header."""
        chunks = parse_slab_chunks(self._data[entry.byte_range], (*SIDE_CHUNK_TAGS, *self._payload_tags))
        header = parse_header(chunks, self.max_pixels)
        if len(header.stacks) > 1:
            raise DamagedFileError(f"stack_count is {len(header.stacks)}; expected 1")
        file_spec = self.header.stacks[0].spec
        replace_length = file_spec.replace_height if self.has_strips else file_spec.replace_frame_count
        _check_slab_spec(header.stacks[0].spec, replace_length(entry.frame_count))
        return Slab(chunks, header, self._payload_tags)


def _check_slab_spec(spec: StackSpec, expected_spec: StackSpec) -> None:
    """Compare the fields that a slab has in common with its file. The value range is specific to each slab."""
    if spec.shape != expected_spec.shape:
        raise DamagedFileError(f"shape is {spec.shape}; expected {expected_spec.shape}")
    if spec.dtype != expected_spec.dtype:
        raise DamagedFileError(f"dtype is {spec.dtype}; expected {expected_spec.dtype}")
    if spec.has_alpha != expected_spec.has_alpha:
        raise DamagedFileError(f"has_alpha is {spec.has_alpha}; expected {expected_spec.has_alpha}")
