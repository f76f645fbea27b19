"""An image in slabs, in a temporary file or on a cluster, for factorizations that exceed the memory limit."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.inlier_range import draw_subsample, estimate_inlier_range
from imgcompress.image.preprocessing import compute_unmasked_range, count_outlier_frames, select_valid_samples
from imgcompress.image.source import ImageSource
from imgcompress.image.spikes import MIN_STUCK_FRACTION
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.pipeline.collection import CollectionSource, MemberGroup
from imgcompress.utils.blocks import Blocks, LocalBlocks
from imgcompress.utils.parallel import get_thread_count, limit_threads, split_into_blocks
from imgcompress.utils.progress import report_progress

_SLAB_SAMPLE_COUNT = 1 << 22
_MEMORY_BYTES_PER_SLAB_SAMPLE = 128  # A lower memory limit reduces the slab size.
_WORKING_BYTES_PER_SAMPLE = 12  # Of a slab that a thread processes, in addition to its samples.
# Every slab converts the complete basis, so a slab of large frames may be this many times as large.
_MIN_SLAB_FRAME_COUNT = 8
_MIN_STRIP_HEIGHT = 16  # SSIM omits the windows that span two strips.
_MIN_SLABS_PER_WORKER_THREAD = 4


class SlabStorage(NamedTuple):
    """The location of the slabs of a collection."""

    create_blocks: Callable[[Sequence[Any]], Blocks[Any]]  # Returns blocks whose values are the given tasks.
    worker_thread_count: int = 0  # Of a cluster.


class SlabSet(NamedTuple):
    """The slabs of one stack: ranges of frames, or horizontal strips if it has a single frame.

    All slabs are masked with the outlier limits of the complete stack, and have its value range.
    """

    images: Blocks[ImageData]
    slab_specs: list[StackSpec]
    placeholder: ImageData  # The complete image, without samples.
    has_mask: bool
    outlier_count: int
    min_value: float  # Of the unmasked samples.
    max_memory_bytes: int

    @property
    def spec(self) -> StackSpec:
        """The spec of the complete stack."""
        return self.placeholder.specs[0]

    @property
    def has_strips(self) -> bool:
        return self.spec.frame_count == 1 and len(self.slab_specs) > 1

    def limit_threads(self) -> AbstractContextManager[None]:
        """Return a context in which the slabs of all threads occupy at most half of the memory limit."""
        return _limit_slab_threads(self.slab_specs[0], self.max_memory_bytes)


class _SlabSummary(NamedTuple):
    spec: StackSpec
    subsample: np.ndarray


def _create_local_blocks(tasks: Sequence[Any]) -> Blocks[Any]:
    return LocalBlocks(tasks.__getitem__, len(tasks))


def store_slabs(source: ImageSource, max_memory_bytes: int, max_pixels: int, cluster: SlabStorage | None) -> SlabSet:
    """Decode `source` once, and determine its masks and its value range.

    The slabs are stored in a temporary file, or for a collection on `cluster`, whose workers decode the members.
    """
    spec = source.estimate_spec() if isinstance(source, CollectionSource) else source.specs[0]
    slices = _split_stack(spec, max_memory_bytes, max_pixels)
    slab_sample_count = spec.sample_count // len(slices)
    report_progress("Reading", 0, len(slices))
    with _limit_slab_threads(spec._replace(shape=(1, 1, 1, slab_sample_count)), max_memory_bytes):
        if isinstance(source, CollectionSource):
            stacks, summaries, properties = _store_collection(
                source, len(slices), cluster or SlabStorage(_create_local_blocks)
            )
        else:
            stacks, summaries, properties = _store_stack(source, slices)
        return _create_slab_set(stacks, summaries, properties, spec.frame_count == 1, max_memory_bytes)


def _limit_slab_threads(slab_spec: StackSpec, max_memory_bytes: int) -> AbstractContextManager[None]:
    thread_bytes = slab_spec.sample_count * (slab_spec.dtype.itemsize + _WORKING_BYTES_PER_SAMPLE)
    max_thread_count = max(max_memory_bytes // 2 // thread_bytes, 1)
    return limit_threads(min(get_thread_count(), max_thread_count))


def _split_stack(spec: StackSpec, max_memory_bytes: int, max_pixels: int) -> list[slice]:
    """Return the frames of each slab, or for a single frame the rows of each strip."""
    slab_sample_count = min(_SLAB_SAMPLE_COUNT, max_memory_bytes // _MEMORY_BYTES_PER_SLAB_SAMPLE)
    if spec.frame_count == 1:
        item_count = spec.height
        min_length = _MIN_STRIP_HEIGHT
    else:
        item_count = spec.frame_count
        frame_sample_count = spec.sample_count // spec.frame_count
        min_length = min(_MIN_SLAB_FRAME_COUNT, _MIN_SLAB_FRAME_COUNT * slab_sample_count // frame_sample_count)
    length = max(slab_sample_count * item_count // spec.sample_count, min_length)
    length = min(length, max_pixels * item_count // spec.pixel_count)
    slab_count = math.ceil(item_count / max(length, 1))
    return split_into_blocks(item_count, 1, math.ceil(item_count / slab_count))


def _store_stack(source: ImageSource, slices: list[slice]) -> tuple[Blocks[FrameStack], list[_SlabSummary], ImageData]:
    properties = source.placeholder.replace_stacks()
    lock = threading.Lock()  # The slabs share one file position.

    def read_slab(item_slice: slice) -> tuple[FrameStack, _SlabSummary]:
        with lock:
            if source.specs[0].frame_count == 1:
                (stack,) = source.read_rows(item_slice).stacks
            elif source.is_streamable:
                (stack,) = source.read_frames(item_slice).stacks
            else:
                stack = source.read_frames().stacks[0].select_frames(item_slice)
        return stack, _summarize_slab(stack, properties, len(slices))

    stacks, summaries = _create_local_blocks(slices).store_and_reduce(read_slab, list)
    return stacks, summaries, properties


def _store_collection(
    source: CollectionSource, slab_count: int, storage: SlabStorage
) -> tuple[Blocks[FrameStack], list[_SlabSummary], ImageData]:
    readers = source.create_group_readers(max(slab_count, _MIN_SLABS_PER_WORKER_THREAD * storage.worker_thread_count))
    summaries = []

    def merge_groups(results: Iterator[tuple[MemberGroup, _SlabSummary]]) -> ImageData:
        def generate_groups() -> Iterator[MemberGroup]:
            for group, summary in results:
                summaries.append(summary)
                yield group

        return source.merge_groups(generate_groups())

    stacks, properties = storage.create_blocks(readers).store_and_reduce(
        partial(_read_group, len(readers)), merge_groups
    )
    return stacks, summaries, properties


def _read_group(
    slab_count: int, read_group: Callable[[], tuple[FrameStack, MemberGroup]]
) -> tuple[FrameStack, tuple[MemberGroup, _SlabSummary]]:
    stack, group = read_group()
    return stack, (group, _summarize_slab(stack, group.properties, slab_count))


def _summarize_slab(stack: FrameStack, properties: ImageData, slab_count: int) -> _SlabSummary:
    if stack.data.dtype == np.uint8:  # It has a fixed range, and no negative values.
        return _SlabSummary(stack.spec, np.zeros(1, np.uint8))
    samples = select_valid_samples(stack, properties.metadata, properties.preserve_transparent_color)
    return _SlabSummary(stack.spec, draw_subsample(samples, slab_count).copy())


def _create_slab_set(
    stacks: Blocks[FrameStack],
    summaries: list[_SlabSummary],
    properties: ImageData,
    is_split_by_rows: bool,
    max_memory_bytes: int,
) -> SlabSet:
    first_spec = summaries[0].spec
    subsample = np.concatenate([summary.subsample for summary in summaries])
    inlier_range = estimate_inlier_range(subsample)
    # These fields grow with the frame count, and would be sent with every task.
    slab_properties = replace(properties, frame_names=(), durations=(), shared_inlier_range=inlier_range)
    if first_spec.dtype.itemsize > 1 and not is_split_by_rows:
        report_progress("Finding defective pixels", 0, len(stacks))
        count_frames = partial(count_outlier_frames, inlier_range=inlier_range, metadata=properties.metadata)
        stuck_indices = _find_stuck_indices(stacks.iterate(count_frames), [summary.spec for summary in summaries])
        slab_properties = replace(slab_properties, shared_stuck_indices=stuck_indices)
    has_mask = False
    outlier_count = 0
    extrema = []
    if first_spec.dtype.itemsize > 1 or first_spec.has_alpha or properties.metadata.nodata:
        report_progress("Finding no-data", 0, len(stacks))
        for slab_has_mask, slab_outlier_count, slab_extrema in stacks.iterate(partial(_inspect_masks, slab_properties)):
            has_mask |= slab_has_mask
            outlier_count += slab_outlier_count
            extrema += slab_extrema
    low = min(extrema, default=0)
    high = max(extrema, default=0)
    if first_spec.dtype.itemsize == 1:
        low = np.iinfo(first_spec.dtype).min
        high = np.iinfo(first_spec.dtype).max

    slab_specs = [summary.spec._replace(low=low, high=high) for summary in summaries]
    if is_split_by_rows:
        spec = first_spec.replace_height(sum(slab_spec.height for slab_spec in slab_specs))
    else:
        spec = first_spec.replace_frame_count(sum(slab_spec.frame_count for slab_spec in slab_specs))
    placeholder = replace(properties, stacks=(FrameStack.from_spec(spec),), shared_value_range=(low, high))
    images = stacks.transform(replace(slab_properties, shared_value_range=(low, high)).replace_stacks)
    min_value = low if first_spec.dtype.itemsize > 1 else inlier_range[0]
    return SlabSet(images, slab_specs, placeholder, has_mask, outlier_count, min_value, max_memory_bytes)


def _find_stuck_indices(slab_counts: Iterator[tuple[np.ndarray, ...]], slab_specs: list[StackSpec]) -> np.ndarray:
    """Return the flat indices in a frame that are outliers in nearly all frames. A transient can fill one slab."""
    outlier_frame_counts = np.zeros(math.prod(slab_specs[0].shape[1:]), np.int32)
    for indices, counts in slab_counts:
        outlier_frame_counts[indices] += counts
    frame_count = sum(spec.frame_count for spec in slab_specs)
    return np.flatnonzero(outlier_frame_counts >= MIN_STUCK_FRACTION * frame_count)


def _inspect_masks(properties: ImageData, stack: FrameStack) -> tuple[bool, int, list[float]]:
    """Return whether the slab has excluded samples, its number of outliers, and the extrema of the other samples."""
    (masks,) = properties.replace_stacks(stack).masks
    outlier_count = 0 if masks.outlier_mask is None else int(np.count_nonzero(masks.outlier_mask))
    return masks.excluded_mask is not None, outlier_count, compute_unmasked_range(stack.data, masks.excluded_mask)
