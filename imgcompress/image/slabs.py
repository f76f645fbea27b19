"""Subsets of frames: the partition of a long stack into slabs, and the selection that `--frames` requests."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack, concatenate_stacks
from imgcompress.utils.parallel import split_into_blocks

SLAB_SAMPLE_COUNT = 1 << 22
# Inter-frame prediction needs this frame count. To reach it, a slab may contain 2 * SLAB_SAMPLE_COUNT samples.
_MIN_SLAB_FRAME_COUNT = 8
# A stack with at least this frame count has shorter slabs, which makes random access to its frames faster.
_MIN_SERIES_FRAME_COUNT = 800
_SERIES_SLAB_FRAME_COUNT = 20

EMPTY_SLICE = slice(0, 0)


def split_into_slabs(shape: Sequence[int]) -> list[slice]:
    """Return the frame slice of each slab of a stack with the 4-D `shape`. The slices cover all frames."""
    frame_count = shape[0]
    frame_sample_count = math.prod(shape[1:])
    min_slab_frame_count = min(_MIN_SLAB_FRAME_COUNT, 2 * SLAB_SAMPLE_COUNT // frame_sample_count)
    slab_frame_count = max(SLAB_SAMPLE_COUNT // frame_sample_count, min_slab_frame_count, 1)
    if frame_count >= _MIN_SERIES_FRAME_COUNT:
        series_slab_frame_count = max(_SERIES_SLAB_FRAME_COUNT, SLAB_SAMPLE_COUNT // 8 // frame_sample_count)
        slab_frame_count = min(slab_frame_count, series_slab_frame_count)
    slab_count = max(frame_count // slab_frame_count, 1)
    return split_into_blocks(frame_count, 1, math.ceil(frame_count / slab_count))


def resolve_frame_indices(frame_count: int, frames: slice | None) -> range:
    """Return the indices that `frames` selects; None selects all. Raise InputError if it selects no frame."""
    if frames is None:
        return range(frame_count)
    frame_indices = range(frame_count)[frames]
    if not frame_indices:
        raise InputError(
            f"frames {_format_slice(frames)} selects no frame; expected at least 1 of the frames 0:{frame_count}"
        )
    return frame_indices


def _format_slice(frames: slice) -> str:
    """Return `frames` as "start:stop", or as "start:stop:step" if it has a step."""
    components = [frames.start, frames.stop]
    if frames.step is not None:
        components.append(frames.step)
    component_texts = ["" if component is None else str(component) for component in components]
    return ":".join(component_texts)


def intersect_frames(frame_indices: range, start: int, frame_count: int) -> slice:
    """Return the `frame_indices` among the `frame_count` frames from `start`, relative to `start`, or EMPTY_SLICE."""
    step = frame_indices.step
    ascending_indices = frame_indices if step > 0 else frame_indices[::-1]
    start_index = bisect_left(ascending_indices, start)
    end_index = bisect_left(ascending_indices, start + frame_count)
    if start_index == end_index:
        return EMPTY_SLICE
    min_index = ascending_indices[start_index] - start
    max_index = ascending_indices[end_index - 1] - start
    if step > 0:
        return slice(min_index, max_index + 1, step)
    stop_index = min_index - 1 if min_index else None
    return slice(max_index, stop_index, step)


def regroup_frames(slabs: Iterator[FrameStack], frame_counts: Iterable[int]) -> Iterator[FrameStack]:
    """Yield the frames of `slabs` in stacks of `frame_counts` frames."""
    buffered_stacks: list[FrameStack] = []
    for frame_count in frame_counts:
        while sum(stack.frame_count for stack in buffered_stacks) < frame_count:
            buffered_stacks.append(next(slabs))
        stack = concatenate_stacks(buffered_stacks)
        has_remainder = stack.frame_count > frame_count
        buffered_stacks = [stack.select_frames(slice(frame_count, None))] if has_remainder else []
        yield stack.select_frames(slice(frame_count))
    next(slabs, None)  # The checksum of a file is verified after its last slab.


def select_frames(image: ImageData, frames: slice | None) -> ImageData:
    """Return the frames in the slice as a complete image, with matching axes, durations and names."""
    frame_indices = resolve_frame_indices(image.frame_count, frames)
    if frames is None or frame_indices == range(image.frame_count):
        return image

    if len(image.stacks) > 1:  # The scalings correspond to the stacks.
        image = image.convert_to_physical()
    selected_stacks = []
    start = 0
    for stack in image.stacks:
        frame_slice = intersect_frames(frame_indices, start, stack.frame_count)
        if frame_slice != EMPTY_SLICE:
            selected_stacks.append(stack.select_frames(frame_slice))
        start += stack.frame_count
    if frame_indices.step < 0:
        selected_stacks.reverse()
    selected_axes = image.axes.replace_frame_count(len(frame_indices)) if image.axes else None
    return replace(
        image.remove_stack_tags(),
        stacks=tuple(selected_stacks),
        axes=selected_axes,
        durations=image.durations[frames],
        frame_names=image.frame_names[frames],
        has_frame_axis=True,
    )
