"""The interface to every input: an image file, an array, a collection or a .lrk file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from imgcompress.image import physical
from imgcompress.image.data import ImageData, SourceFileInfo
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.scaling import get_physical_dtype
from imgcompress.image.slabs import SLAB_SAMPLE_COUNT, resolve_frame_indices, select_frames, split_into_slabs
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.utils.caching import cached_property


class ImageSource(ABC):
    """An open input whose samples are decoded on request.

    A *streamable* source is one stack with several slabs that can be read separately, so its size may exceed the
    available memory. Any other source is decoded completely, once, on the first access to its samples or properties.
    """

    @property
    @abstractmethod
    def specs(self) -> Sequence[StackSpec]:
        """The stacks as the header declares them, before orientation and color conversion."""

    @property
    def is_streamable(self) -> bool:
        return False

    @property
    def has_row_access(self) -> bool:
        """Whether the source is a single frame, of which `read_rows` decodes only the requested rows."""
        return False

    def read_rows(self, rows: slice) -> ImageData:
        """Decode a range ``slice(start, stop)`` of the rows of a single frame, with the complete image's properties."""
        image = self.read_frames()
        return image.replace_stacks(image.stacks[0].select_rows(rows))

    @abstractmethod
    def read_frames(self, frames: slice | None = None) -> ImageData:
        """Decode all frames, or a range ``slice(start, stop)`` of the frames of a streamable source.

        A range has the axes and the metadata of the complete image.
        """

    @cached_property
    def placeholder(self) -> ImageData:
        """The complete image with exact properties, shapes and dtypes. Its sample values must not be used."""
        if self.has_row_access:
            first_row = self.read_rows(slice(0, 1))
            spec = first_row.stacks[0].spec.replace_height(self.specs[0].height)
            return first_row.replace_stacks(FrameStack.from_spec(spec))
        if not self.is_streamable:
            return self.read_frames()
        first_frame = self.read_frames(slice(0, 1))
        spec = first_frame.stacks[0].spec.replace_frame_count(self.specs[0].frame_count)
        return first_frame.replace_stacks(FrameStack.from_spec(spec))

    @property
    def metadata(self) -> Metadata:
        return self.placeholder.metadata

    @property
    def file_info(self) -> SourceFileInfo:
        return self.placeholder.file_info

    @property
    def discarded_features(self) -> tuple[DiscardedFeature, ...]:
        return self.placeholder.discarded_features

    def iter_slabs(self) -> Iterator[FrameStack]:
        """Yield all frames in order, one slab at a time."""
        if self.is_streamable:
            for frame_slice in split_into_slabs(self.specs[0].shape):
                yield self.read_frames(frame_slice).stacks[0]
            return
        for stack in self.read_frames().stacks:
            for frame_slice in split_into_slabs(stack.data.shape):
                yield stack.select_frames(frame_slice)

    def read_selected_frames(self, frames: slice) -> ImageData:
        """Return any slice of the frames as a complete image. A streamable source decodes only the enclosing range."""
        if not self.is_streamable:
            return select_frames(self.read_frames(), frames)
        frame_indices = resolve_frame_indices(self.placeholder.frame_count, frames)
        enclosing_range = slice(min(frame_indices), max(frame_indices) + 1)
        (stack,) = self.read_frames(enclosing_range).stacks
        selected_stack = stack.select_frames(slice(None, None, frame_indices.step))
        return select_frames(self.placeholder, frames).replace_stacks(selected_stack)

    def replace_metadata(self, metadata: Metadata) -> "ImageSource":
        """Return a source with the same frames whose metadata is `metadata`."""
        return _MetadataOverrideSource(self, metadata)

    def convert_to_physical(self) -> "ImageSource":
        """Return a source whose frames have their scalings applied; see `ImageData.convert_to_physical`."""
        if not self.metadata.scalings:
            return self
        return _PhysicalSource(self) if self.is_streamable else MemorySource(self.read_frames().convert_to_physical())


class DecoderSource(ImageSource):
    """A source that consists of a parsed header and decoding callbacks. File format modules return it.

    Parameters
    ----------
    specs : sequence of StackSpec
        The stacks as the header declares them. The reader checks them against the limits before decoding.
    decode : callable
        Returns the complete image. It is called at most once, while the file is open.
    decode_frames : callable, optional
        Returns the image with only a range of the frames. Requires a single stack.
    decode_rows : callable, optional
        Returns the image with only a range of the rows. Requires a single frame.
    """

    def __init__(
        self,
        specs: Sequence[StackSpec],
        decode: Callable[[], ImageData],
        decode_frames: Callable[[slice], ImageData] | None = None,
        decode_rows: Callable[[slice], ImageData] | None = None,
    ) -> None:
        self._decode_rows = decode_rows
        self._specs = specs
        self._decode = decode
        self._decode_frames = decode_frames

    @property
    def specs(self) -> Sequence[StackSpec]:
        return self._specs

    @property
    def is_streamable(self) -> bool:
        if self._decode_frames is None:
            return False
        shape = self._specs[0].shape
        return min(shape) > 0 and len(split_into_slabs(shape)) > 1

    @property
    def has_row_access(self) -> bool:
        return self._decode_rows is not None and self._specs[0].sample_count > SLAB_SAMPLE_COUNT

    def read_rows(self, rows: slice) -> ImageData:
        return self._decode_rows(rows) if self._decode_rows and self.has_row_access else super().read_rows(rows)

    def read_frames(self, frames: slice | None = None) -> ImageData:
        if frames is None:
            return self._image
        assert self._decode_frames is not None
        return self._decode_frames(frames)

    @cached_property
    def _image(self) -> ImageData:
        return self._decode()


class MemorySource(DecoderSource):
    """A source for an image that is already in memory."""

    def __init__(self, image: ImageData) -> None:
        super().__init__([stack.spec for stack in image.stacks], lambda: image)


class _PhysicalSource(ImageSource):
    def __init__(self, streamable_source: ImageSource) -> None:
        self._source = streamable_source

    @property
    def specs(self) -> Sequence[StackSpec]:
        spec = self._source.placeholder.stacks[0].spec
        return [spec._replace(dtype=get_physical_dtype(spec.dtype))]

    @property
    def is_streamable(self) -> bool:
        return True

    def read_frames(self, frames: slice | None = None) -> ImageData:
        return self._source.read_frames(frames).convert_to_physical()

    def iter_slabs(self) -> Iterator[FrameStack]:
        for stack in self._source.iter_slabs():
            yield from physical.convert_stacks([stack], self._source.metadata)


class _MetadataOverrideSource(ImageSource):
    def __init__(self, source: ImageSource, metadata: Metadata) -> None:
        self._source = source
        self._metadata = metadata

    @property
    def specs(self) -> Sequence[StackSpec]:
        return self._source.specs

    @property
    def is_streamable(self) -> bool:
        return self._source.is_streamable

    def read_frames(self, frames: slice | None = None) -> ImageData:
        return replace(self._source.read_frames(frames), metadata=self._metadata)

    @property
    def has_row_access(self) -> bool:
        return self._source.has_row_access

    def read_rows(self, rows: slice) -> ImageData:
        return replace(self._source.read_rows(rows), metadata=self._metadata)

    @cached_property
    def placeholder(self) -> ImageData:
        return replace(self._source.placeholder, metadata=self._metadata)

    def iter_slabs(self) -> Iterator[FrameStack]:
        return self._source.iter_slabs()
