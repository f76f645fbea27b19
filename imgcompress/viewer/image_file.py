"""One interface to a .lrk file and to an image file that an archive contains as a copy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from imgcompress.codecs.base import PayloadInfo
from imgcompress.exceptions import UnsupportedImageError, UsageError
from imgcompress.image.data import ImageData
from imgcompress.image.slabs import split_into_slabs
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.reader import open_image_file
from imgcompress.io.registry import identify_format
from imgcompress.options.methods import METHODS
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.decode import LrkSource, open_lrk
from imgcompress.pipeline.files import read_signature, translate_os_errors
from imgcompress.utils.caching import cached_property
from imgcompress.viewer.catalog import CatalogEntry


class ImageFile:
    """The header of a file, and the decoding of its frames.

    Attributes
    ----------
    lrk_source : LrkSource or None
        None unless the file is a .lrk file.
    specs : sequence of StackSpec
        The stacks as the header declares them.

    Raises
    ------
    InputError
        If the header is invalid, or if a .lrk file without slabs fails its checksum.
    """

    def __init__(self, entry: CatalogEntry, max_pixels: int) -> None:
        self.entry = entry
        self.max_pixels = max_pixels
        self.lrk_source: LrkSource | None = None
        self.specs: Sequence[StackSpec]
        self._path = Path(entry.path)
        if not entry.is_lrk:
            with self._open_copy() as source:
                self.specs = source.specs
                self._is_streamable = source.is_streamable
            return
        self.lrk_source = open_lrk(self._path, max_pixels)
        self._is_streamable = self.lrk_source.is_streamable
        # The `specs` of an embedded file require decoding, whereas its summary has the stored header.
        is_embedded = self.lrk_source.is_embedded
        self.specs = self.lrk_source.get_file_summary().header.specs if is_embedded else self.lrk_source.specs
        if not self.specs:
            raise UnsupportedImageError("the embedded file has a feature that imgcompress cannot decode")

    @property
    def frame_count(self) -> int:
        return sum(spec.frame_count for spec in self.specs)

    @property
    def has_encoded_samples(self) -> bool:
        """Whether the file is a .lrk file that does not embed its source file."""
        return self.lrk_source is not None and not self.lrk_source.is_embedded

    @cached_property
    def format_name(self) -> str:
        """The format of the source file, or an empty string if it is not recorded."""
        if self.lrk_source is None:
            return identify_format(read_signature(self._path))
        if restorable_file := self.lrk_source.restorable_file:
            return restorable_file.format_name
        return self.lrk_source.provenance.format if self.lrk_source.provenance else ""

    @cached_property
    def factorization(self) -> PayloadInfo | None:
        """The method, the layout and the ranks of a file from svd, pca, nmf or vq."""
        source = self.lrk_source
        if source is None or source.is_embedded:
            return None
        # This avoids reading the first slab, whose damage must not affect the other frames.
        if source.provenance and source.provenance.method_name is None:
            return None
        payload_info = source.lrk_file.process_slab(0, source.payload_decoder.get_payload_info)
        return payload_info if payload_info.method in METHODS else None

    def read_source_bytes(self) -> bytes:
        """Return the embedded file or the copy. Requires that `has_encoded_samples` is false."""
        if self.lrk_source is not None:
            return self.lrk_source.read_embedded_file()
        with translate_os_errors():
            return self._path.read_bytes()

    def get_frame_spec(self, frame_index: int) -> StackSpec:
        """Return the spec of the stack that contains a frame."""
        stop_index = 0
        for spec in self.specs:
            stop_index += spec.frame_count
            if frame_index < stop_index:
                return spec
        raise UsageError(f"frame is {frame_index}; expected 0 to {self.frame_count - 1}")

    def locate_block(self, frame_index: int) -> range:
        """Return the frames that are decoded at about the same cost as the frame `frame_index` alone."""
        spec = self.get_frame_spec(frame_index)
        if self.factorization:
            return range(frame_index, frame_index + 1)
        if not self._is_streamable:
            return range(self.frame_count)
        slab = next(slab for slab in split_into_slabs(spec.shape) if frame_index < slab.stop)
        return range(slab.start, slab.stop)

    def estimate_block_bytes(self, block: range) -> int:
        """Return the size of the decoded samples of the frames in `block`."""
        return sum(spec.size_bytes for spec in self.specs) * len(block) // self.frame_count

    def decode_block(self, block: range, rank: int | None) -> ImageData:
        """Decode the frames of a result of `locate_block`, from `rank` components if it is not None."""
        frames = None if len(block) == self.frame_count else slice(block.start, block.stop)
        if self.lrk_source is None:
            with self._open_copy() as source:
                return source.read_frames(frames)
        return open_lrk(self._path, self.max_pixels, rank=rank, frames=frames).read_frames()

    def _open_copy(self) -> AbstractContextManager[ImageSource]:
        return open_image_file(self._path, ReadOptions(max_pixels=self.max_pixels))
