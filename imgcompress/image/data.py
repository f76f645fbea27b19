"""An image in memory, independent of its file format."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgcompress.image import physical
from imgcompress.image.axes import Axes
from imgcompress.image.classification import ContentClassification, classify_content
from imgcompress.image.inlier_range import Interval
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.preprocessing import (
    PreprocessedStack,
    StackMasks,
    compute_inlier_ranges,
    compute_masks,
    compute_unmasked_range,
    preprocess_stack,
)
from imgcompress.image.raw_array import RawArray
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.utils.caching import cached_property


class SourceFileInfo(NamedTuple):
    """The file that an image was read from. The defaults describe an array or a Pillow image."""

    size_bytes: int | None = None
    format_name: str = ""
    digest: bytes = b""
    # The path or the contents. It is None unless the file stores exactly the requested samples.
    file: Path | bytes | None = None


@dataclass(frozen=True, eq=False)
class ImageData:
    """Decoded frames with their metadata: a complete image, or one slab of a long stack.

    The image is a still image, an animation, the pages of a document, or a collection, whose frames have names.
    """

    stacks: tuple[FrameStack, ...]
    metadata: Metadata = field(default_factory=Metadata)
    default_format: str = ""  # "tiff" or "npy" if the source had that format, because it is then restored in it.
    durations: tuple[float, ...] = ()  # In milliseconds, for each frame of an animation.
    loop_count: int = 0  # The number of times that an animation plays; 0 means indefinitely.
    frame_names: tuple[str, ...] = ()  # For each frame of a collection, its relative POSIX path.
    # `to_array` restores an axis of length 1 that the source array had, as in H×W×1 or 1×H×W.
    has_channel_axis: bool = False
    has_frame_axis: bool = False
    axes: Axes | None = None  # The named axes of the source array. Requires a single stack.

    # Set by the reader.
    read_warnings: tuple[str, ...] = ()  # Notes on how the axes were interpreted.
    discarded_features: tuple[DiscardedFeature, ...] = ()
    are_axes_overridden: bool = False  # `axes` was requested, and replaces the description of a TIFF file.
    is_scientific: bool = False  # The file declares georeferencing or microscope metadata.
    is_lossy: bool = False  # The samples were decoded from a lossy encoding.
    is_palette_or_low_depth: bool = False  # The file has a palette, or fewer than 8 bits per sample.
    is_converted: bool = False  # Samples were converted or dropped, other than by applying a palette or an orientation.
    raw_arrays: tuple[RawArray, ...] = ()  # The locations of the samples in a FITS, DICOM or NIfTI file.
    lossless_reason: str = ""  # If set, `compress` preserves every sample unless it has a size target.

    # Set by the pipeline.
    is_converted_to_gray: bool = False
    preserve_transparent_color: bool = False  # The color of transparent pixels is encoded and measured.
    masks_only_spikes: bool = False  # Outliers that are coherent in space or time are signal, and are not masked.
    file_info: SourceFileInfo = field(default_factory=SourceFileInfo)
    # For a slab whose masks and value range must be those of its complete stack.
    shared_inlier_range: Interval | None = None
    shared_stuck_indices: np.ndarray | None = None  # The flat indices of the defective pixels in a frame.
    shared_value_range: Interval | None = None

    @property
    def frame_count(self) -> int:
        return sum(stack.frame_count for stack in self.stacks)

    @property
    def is_gray(self) -> bool:
        return all(stack.channel_count == 1 for stack in self.stacks)

    @cached_property
    def specs(self) -> list[StackSpec]:
        """The spec of each stack, including the range of the unmasked samples of all stacks with its dtype."""
        value_ranges = {
            dtype: self._compute_value_range(dtype) for dtype in {stack.data.dtype for stack in self.stacks}
        }
        return [
            StackSpec(stack.data.shape, stack.data.dtype, *value_ranges[stack.data.dtype], stack.alpha is not None)
            for stack in self.stacks
        ]

    @cached_property
    def masks(self) -> list[StackMasks]:
        """The masks of the outliers and the transparent pixels of each stack."""
        return [
            compute_masks(
                stack,
                self.shared_inlier_range or self._inlier_ranges[stack.data.dtype],
                self.metadata,
                preserve_transparent_color=self.preserve_transparent_color,
                masks_only_spikes=self.masks_only_spikes,
                stuck_indices=self.shared_stuck_indices,
            )
            for stack in self.stacks
        ]

    @cached_property
    def preprocessed_stacks(self) -> list[PreprocessedStack]:
        """The stacks with outliers and transparent pixels masked and inpainted."""
        has_bands_as_frames = self.axes.has_bands_as_frames if self.axes else self.is_scientific
        return [
            preprocess_stack(stack, spec, masks, self.metadata, has_bands_as_frames=has_bands_as_frames)
            for stack, spec, masks in zip(self.stacks, self.specs, self.masks, strict=True)
        ]

    @cached_property
    def _inlier_ranges(self) -> dict[np.dtype, Interval]:
        return compute_inlier_ranges(self.stacks, self.metadata, self.preserve_transparent_color)

    def _compute_value_range(self, dtype: np.dtype) -> Interval:
        if self.shared_value_range is not None:
            return self.shared_value_range
        extrema = list(self._inlier_ranges[dtype])
        if self.masks_only_spikes and dtype.itemsize > 1:
            for stack, masks in zip(self.stacks, self.masks, strict=True):
                if stack.data.dtype == dtype:
                    extrema += compute_unmasked_range(stack.data, masks.excluded_mask)
        return min(extrema), max(extrema)

    @cached_property
    def content(self) -> ContentClassification:
        """The result of the content classifier."""
        has_planar_channels = self.axes is not None and "C" in self.axes.letters[:-1]
        is_scientific = self.is_scientific or has_planar_channels
        is_untimed_stack = self.frame_count > 1 and not self.durations
        is_tiff_or_array_stack = is_untimed_stack and bool(self.default_format)
        return classify_content(
            self.stacks,
            is_lossy_photo=self.is_lossy and not is_scientific and not is_tiff_or_array_stack,
            is_palette_or_low_depth=self.is_palette_or_low_depth,
            is_measurement=is_scientific or is_untimed_stack,
        )

    def replace_stacks(self, *stacks: FrameStack) -> "ImageData":
        """Return an image with the same properties and the frames of `stacks`, such as one slab or a reconstruction."""
        return replace(self, stacks=stacks)

    def convert_to_physical(self) -> "ImageData":
        """Return the image with its scalings applied. Scaled samples become floats, with NaN for no-data."""
        if not self.metadata.scalings:
            return self
        stacks = physical.convert_stacks(self.stacks, self.metadata)
        return replace(self, stacks=stacks, metadata=physical.convert_metadata(self.metadata))

    def remove_stack_tags(self) -> "ImageData":
        """Return the image without its microscope metadata, which is invalid after a change of frames or channels."""
        if not self.metadata.stack_tags:
            return self
        return replace(
            self,
            metadata=replace(self.metadata, stack_tags=None),
            discarded_features=(*self.discarded_features, DiscardedFeature.STACK_TAGS),
        )

    def to_array(self) -> np.ndarray | list[np.ndarray]:
        """Return the samples in the shape of the source array.

        The shape is ([frame_count,] height, width[, channel_count]) with alpha last, or that of `axes`. If the frames
        differ in shape or dtype, the result is a list of frames. Scaled samples are converted to physical values.
        """
        if self.metadata.scalings:
            return self.convert_to_physical().to_array()
        if self.axes:
            return self.axes.to_array(self.stacks[0].data)
        arrays = [stack.interleave_alpha() for stack in self.stacks]
        if not self.has_channel_axis:
            arrays = [array[..., 0] if array.shape[-1] == 1 else array for array in arrays]
        if len(arrays) > 1:
            return [frame for array in arrays for frame in array]
        return arrays[0] if self.frame_count > 1 or self.has_frame_axis else arrays[0][0]
