"""The values that the pipeline returns. Attribute names that are also JSON keys are public."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource, MemorySource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.lrk.header import Header
from imgcompress.lrk.provenance import Provenance
from imgcompress.utils.caching import cached_property


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageDimensions:
    """Base class of results. Width, height, channels and peak are those of the first frame.

    All dimensions are 0 for an embedded file with an unsupported feature.
    """

    header: Header = field(repr=False)
    sample_scale: float = field(default=1, repr=False)  # The physical value of one unit of a stored sample.

    @property
    def _first_spec(self) -> StackSpec:
        return self.header.stacks[0].spec if self.header.stacks else StackSpec((0, 0, 0, 0), np.dtype(np.uint8))

    @property
    def frames(self) -> int:
        return self.header.frame_count

    @property
    def height(self) -> int:
        return self._first_spec.height

    @property
    def width(self) -> int:
        return self._first_spec.width

    @property
    def channels(self) -> int:
        """The number of channels, including alpha."""
        return self._first_spec.interleave_alpha().channel_count

    @property
    def peak(self) -> float:
        """The width of the value range, which PSNR is relative to. It is an int for unscaled integer samples."""
        spec = self._first_spec
        peak = spec.peak * self.sample_scale
        return peak if spec.dtype.kind == "f" or self.sample_scale != 1 else int(peak)

    @property
    def values_original(self) -> int:
        """The number of samples, excluding alpha."""
        return sum(spec.sample_count for spec in self.header.specs)

    @property
    def raw_bytes(self) -> int:
        """The size of the uncompressed samples, including alpha."""
        return self.header.raw_bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class FileSummary(ImageDimensions):
    """The dimensions, the codec and the size of a .lrk file."""

    lrk_bytes: int
    codec: str
    method: str
    layout: str | None
    ranks: list[int] | None  # One per matrix. None if the codec has no ranks, or if they require decoding.
    notes: tuple[str, ...] = ()

    @property
    def bpp(self) -> float:
        """The file size in bits per pixel."""
        return 8 * self.lrk_bytes / self.header.pixel_count if self.header.stacks else math.nan

    @property
    def ratio(self) -> float:
        """The compression ratio relative to the uncompressed samples."""
        return self.raw_bytes / self.lrk_bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class FileInfo(FileSummary):
    """The output of `info`."""

    version: int
    dtype: str
    alpha: bool
    masked: bool
    metadata: list[str]  # The JSON names of the metadata fields that are present.
    gps: bool  # The file contains a GPS position or georeferencing.
    names: list[str]  # The members of a collection.
    details: Mapping[str, str]
    origin: Provenance | None
    date_taken: str | None  # ISO 8601, in the local time of the camera.
    camera: str | None
    caption: str | None
    keywords: list[str]


@dataclass(frozen=True, kw_only=True, eq=False)
class CompressionMetrics(FileSummary):
    """The size and the distortion of a .lrk file. All but `explained` and `energy` are measured after decoding.

    It contains no samples, so it is cheap to send between processes.
    """

    explained: float
    energy: float | None = None  # The fraction of Σσ², for svd.
    rmse: float
    max_error: float
    psnr: float  # Infinite if the samples are identical.
    worst_psnr: float  # The minimum over all bands and frames, each relative to its own range.
    exact: bool  # Every sample of the source is restored.
    ssim: float | None
    content: str | None  # The classification by `compress`: photo, unclear, graphic or measurement.
    values_stored: int | None
    input_bytes: int | None  # None if the input was not a file.

    @property
    def saving(self) -> float | None:
        """The size reduction as a fraction of the input file."""
        return 1 - self.lrk_bytes / self.input_bytes if self.input_bytes else None


@dataclass(frozen=True, kw_only=True, eq=False)
class EncodingResult:
    """A .lrk file, its decoded image and its metrics. Each attribute of `metrics` is also one of the result."""

    data: bytes = field(repr=False)
    image: ImageData = field(repr=False)  # With `open_data`, it has only some frames, possibly at a reduced size.
    open_data: Callable[[bytes], ImageSource] | None = field(default=None, repr=False)  # Set if encoded in slabs.
    factors: tuple[Factors, ...] = field(repr=False)  # One per matrix, if `keep_factors` was set.
    shifts: tuple[float, ...] = field(repr=False)  # The constant subtracted from each matrix before factorization.
    metrics: CompressionMetrics

    @cached_property
    def pixels(self) -> np.ndarray | list[np.ndarray]:
        """The decoded samples in the shape and dtype of the original; a list of frames if pages differ in size."""
        return self.open_decoded_image().read_frames().to_array()

    def open_decoded_image(self) -> ImageSource:
        """Return the complete reconstruction. If it was encoded in slabs, it is decoded on access."""
        return MemorySource(self.image) if self.open_data is None else self.open_data(self.data)

    def create_placeholder(self) -> ImageData:
        """Return an image with the properties and the specs of the complete image, but without samples."""
        specs = self.metrics.header.specs
        stacks = tuple(map(FrameStack.from_spec, specs))
        return replace(self.image, stacks=stacks, shared_value_range=(specs[0].low, specs[0].high))

    def figures(self) -> CompressionMetrics:
        """Return the metrics alone, which do not reference any samples."""
        return self.metrics

    def __getattr__(self, name: str) -> Any:
        # Unpickling looks up attributes before `metrics` is set.
        if name == "metrics" or name.startswith("_") or not hasattr(self.metrics, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.metrics, name)

    def __dir__(self) -> Iterable[str]:
        metric_names = [name for name in dir(self.metrics) if not name.startswith("_")]
        return [*super().__dir__(), *metric_names]


def merge_codec_names(slab_codec_names: Iterable[str]) -> str:
    """Return the codec name of a file whose slabs may use different codecs, such as "stack+predictive"."""
    return "+".join(dict.fromkeys(slab_codec_names))


def merge_ranks(slab_ranks: Iterable[list[int] | None]) -> list[int] | None:
    """Return the ranks of the matrices of all slabs, or None if no slab has any."""
    return [rank for ranks in slab_ranks for rank in ranks or ()] or None
