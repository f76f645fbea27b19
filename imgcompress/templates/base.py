"""The interface of a file template.

A template stores every byte of a source file other than its sample data, whether imgcompress parses it or not. A
format module only locates the sample data, and converts between decoded frames and *sample data*: the bytes that the
file stores for them, after decompression.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, Self

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import ImageSource

Buffer = bytes | memoryview


class TemplateError(Exception):
    """No template can represent a file. The message is the reason, which follows "because" in a note."""


class LossyEncoding(NamedTuple):
    """The properties of a lossy encoding that a restored file may have to declare."""

    description: str  # The target, such as "max_error 2".
    payload_bytes: int


class FileTemplate(ABC):
    """The template of one file.

    If `preserves_layout` is true, the restored file stores its samples as the source file did, and `write_file` writes
    it. Otherwise, `write_converted_file` chooses a layout for the decoded frames, and keeps all non-sample content.
    """

    preserves_layout = True
    # The content of the source file that a restored file lacks. It is empty if the layout is preserved.
    discarded_features: tuple[DiscardedFeature, ...] = ()

    @classmethod
    @abstractmethod
    def from_file(cls, file: BinaryIO, source: ImageSource, *, is_lossless: bool) -> Self:
        """Create the template of a file.

        Parameters
        ----------
        file : binary file
            The source file, open for reading and seekable.
        source : ImageSource
            The frames that the format's reader decodes from `file`.
        is_lossless : bool
            If true, exactly these frames will be restored, and the template must preserve the layout. If false, it
            must accept any sample values of the same shape and dtype, and store them without further loss unless the
            format is lossy.

        Raises
        ------
        TemplateError
            If the format module does not support the layout of the file.
        """

    def mark_lossy(self, source: ImageSource, encoding: LossyEncoding) -> Self:
        """Return the template of a file that is valid and truthful although the samples of `source` have changed."""
        return self

    @abstractmethod
    def serialize(self) -> bytes:
        """Return the template as uncompressed bytes. The container compresses them."""

    @classmethod
    @abstractmethod
    def parse(cls, data: bytes, image: ImageData) -> Self:
        """Invert `serialize`. `image` has the shapes, dtypes and properties of the frames, but not their values.

        `data` is untrusted. Raise DamagedFileError unless it matches `image`, and unless the time, the memory and the
        output size of restoring are proportional to the sizes of `data` and of the frames.
        """

    def iter_sample_data(self, source: ImageSource) -> Iterator[Buffer]:
        """Convert decoded frames to sample data, by inverting the reader. Requires `preserves_layout`.

        The frames are read with `iter_slabs` if the layout allows it. The digest covers the concatenated buffers.
        Raises TemplateError if the layout cannot represent a sample.
        """
        raise NotImplementedError

    def read_sample_data(self, file: BinaryIO) -> Iterator[Buffer]:
        """Read the sample data from the source file, without interpreting it. Requires `preserves_layout`."""
        raise NotImplementedError

    def write_file(self, sample_data: Iterable[Buffer], file: BinaryIO) -> None:
        """Write the file from the buffers of `iter_sample_data`, compressing them as in the source file.

        Only `write`, `seek` and `tell` of `file` may be used, and each offset is written exactly once.
        """
        raise NotImplementedError

    def write_converted_file(self, source: ImageSource, file: BinaryIO, quality: int) -> None:
        """Write the file with the frames of `source` in a new layout. Used unless `preserves_layout` is true."""
        raise NotImplementedError
