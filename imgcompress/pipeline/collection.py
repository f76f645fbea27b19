"""Collections: many images of one size as a single stack whose frames have names."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData, SourceFileInfo
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack, StackSpec, concatenate_stacks
from imgcompress.io.metadata_selection import has_georeferencing, select_reconstruction_metadata, strip_metadata
from imgcompress.options.types import ReadOptions
from imgcompress.pipeline.files import compute_digest
from imgcompress.utils.caching import cached_property
from imgcompress.utils.limits import check_image_size
from imgcompress.utils.parallel import imap_parallel, split_into_blocks

_MAX_IN_MEMORY_GROUP_COUNT = 64


class CollectionMember(NamedTuple):
    """One image of a collection."""

    name: str  # Stored in the .lrk file, and used by `decompress`.
    label: str  # Identifies the image in error messages.
    read_image: Callable[[], ImageData]


class MemberGroup(NamedTuple):
    """The properties of consecutive members. It has no samples, so it is cheap to send between processes."""

    properties: ImageData  # Without stacks.
    file_infos: dict[str, SourceFileInfo]  # By member name.


class CollectionSource(ImageSource):
    """A source that concatenates the frames of its members."""

    def __init__(self, members: Sequence[CollectionMember], options: ReadOptions) -> None:
        self._members = members
        self._options = options

    @property
    def specs(self) -> Sequence[StackSpec]:
        return [stack.spec for stack in self._image.stacks]

    def read_frames(self, frames: slice | None = None) -> ImageData:
        return self._image

    def estimate_spec(self) -> StackSpec:
        """Return the spec of the collection if all members have the frame count of the first, which is decoded."""
        spec = self._first_spec
        return spec.replace_frame_count(spec.frame_count * len(self._members))

    def create_group_readers(self, max_group_count: int) -> list[Callable[[], tuple[FrameStack, MemberGroup]]]:
        """Return functions that each decode consecutive members. They are picklable if the members are."""
        _check_unique_names(self._members)
        group_length = math.ceil(len(self._members) / max_group_count)
        return [
            partial(_read_group, self._members[member_slice], self._first_spec)
            for member_slice in split_into_blocks(len(self._members), 1, group_length)
        ]

    def merge_groups(self, groups: Iterable[MemberGroup]) -> ImageData:
        """Return the properties of the collection, without stacks, from the results of all group readers."""
        properties, file_infos = _merge_groups(groups)
        return replace(properties, file_info=_merge_file_infos(file_infos))

    @cached_property
    def _first_spec(self) -> StackSpec:
        return _read_member(self._members[0]).stacks[0].spec

    @cached_property
    def _image(self) -> ImageData:
        check_image_size([self._first_spec.replace_frame_count(len(self._members)).shape], self._options.max_pixels)
        stacks = []

        def generate_groups() -> Iterator[MemberGroup]:
            frame_count = 0
            for stack, group in imap_parallel(operator.call, self.create_group_readers(_MAX_IN_MEMORY_GROUP_COUNT)):
                frame_count += stack.frame_count
                check_image_size([stack.spec.replace_frame_count(frame_count).shape], self._options.max_pixels)
                stacks.append(stack)
                yield group

        properties = self.merge_groups(generate_groups())
        return properties.replace_stacks(concatenate_stacks(stacks))


def _check_unique_names(members: Sequence[CollectionMember]) -> None:
    names = set()
    for member in members:
        if member.name in names:
            raise InputError(
                f"{member.label}: another image of the collection is also named {member.name}; expected unique names; "
                "specify their directories as inputs"
            )
        names.add(member.name)


def _read_member(member: CollectionMember, first_spec: StackSpec | None = None) -> ImageData:
    """Decode and validate an image. An error names it."""
    try:
        image = member.read_image()
        if first_spec is not None:
            _check_frame_format(image.stacks[0], FrameStack.from_spec(first_spec))
    except InputError as error:
        raise InputError(f"{member.label}: {error}") from error
    return image


def _check_frame_format(stack: FrameStack, first_stack: FrameStack) -> None:
    description = stack.describe_frame()
    expected_description = first_stack.describe_frame()
    if description != expected_description:
        has_equal_size = stack.data.shape[1:3] == first_stack.data.shape[1:3]
        hint = "" if has_equal_size else "; --resize equalizes sizes"
        raise InputError(f"the image is {description}; expected {expected_description}, as in the first image{hint}")


def _read_group(members: Sequence[CollectionMember], first_spec: StackSpec) -> tuple[FrameStack, MemberGroup]:
    images = [_read_member(member, first_spec) for member in members]
    group = _merge_groups(map(_describe_member, members, images))
    return concatenate_stacks([image.stacks[0] for image in images]), group


def _describe_member(member: CollectionMember, image: ImageData) -> MemberGroup:
    discarded_features = list(image.discarded_features)
    if image.metadata.stack_tags:
        discarded_features.append(DiscardedFeature.STACK_TAGS)
    if image.durations:
        discarded_features.append(DiscardedFeature.MEMBER_TIMING)
    properties = ImageData(
        stacks=(),
        metadata=replace(image.metadata, stack_tags=None),
        default_format=image.default_format,
        frame_names=(member.name,) * image.frame_count,
        has_channel_axis=image.has_channel_axis,
        discarded_features=tuple(discarded_features),
        is_converted=image.is_converted,
        preserve_transparent_color=image.preserve_transparent_color,
        masks_only_spikes=image.masks_only_spikes,
    )
    return MemberGroup(properties, {member.name: image.file_info._replace(file=None)})


def _merge_groups(groups: Iterable[MemberGroup]) -> MemberGroup:
    """Merge the groups one at a time, so that the metadata of at most two is in memory."""
    properties = None
    frame_names: list[str] = []
    file_infos: dict[str, SourceFileInfo] = {}
    for group in groups:
        frame_names += group.properties.frame_names
        file_infos |= group.file_infos
        properties = _merge_properties(properties or group.properties, group.properties)
    assert properties is not None
    return MemberGroup(replace(properties, frame_names=tuple(frame_names)), file_infos)


def _merge_properties(first: ImageData, second: ImageData) -> ImageData:
    metadata = first.metadata
    discarded_features = [*first.discarded_features, *second.discarded_features]
    if second.metadata != metadata:
        metadata, discarded_metadata = _merge_metadata([first, second])
        discarded_features += discarded_metadata
    return replace(
        first,
        metadata=metadata,
        discarded_features=tuple(dict.fromkeys(discarded_features)),
        is_converted=first.is_converted or second.is_converted,
    )


def _merge_metadata(images: Sequence[ImageData]) -> tuple[Metadata, list[DiscardedFeature]]:
    """Return the single set of metadata that a collection stores, and the features that it discards."""
    distinct_metadata = {image.metadata for image in images}
    merged_metadata = images[0].metadata
    discarded_features = []
    stripped_metadata = set(map(strip_metadata, distinct_metadata))
    color_fields = {replace(metadata, map_tags=None, stack_tags=None, mask_band=None) for metadata in stripped_metadata}
    if len(color_fields) > 1:
        discarded_features.append(DiscardedFeature.MEMBER_ICC_PROFILES)
    descriptive_fields = {
        (metadata.dpi, metadata.exif, metadata.xmp, metadata.map_tags) for metadata in distinct_metadata
    }
    if len(descriptive_fields) > 1:
        # The images of a time series often differ in their dates, but share their georeferencing or their scale.
        map_tags = _find_shared_map_tags(map(select_reconstruction_metadata, distinct_metadata))
        map_tags = map_tags or _find_shared_map_tags(stripped_metadata)
        merged_metadata = replace(strip_metadata(merged_metadata), map_tags=map_tags)
        discarded_features.append(DiscardedFeature.MEMBER_METADATA)
        if any(metadata.map_tags for metadata in distinct_metadata) and not has_georeferencing(merged_metadata):
            discarded_features.append(DiscardedFeature.MEMBER_GEOREFERENCING)
    if len({metadata.mask_band for metadata in distinct_metadata}) > 1:
        merged_metadata = replace(merged_metadata, mask_band=None)
        discarded_features.append(DiscardedFeature.MASK_BAND)
    return merged_metadata, discarded_features


def _find_shared_map_tags(member_metadata: Iterable[Metadata]) -> bytes | None:
    distinct_map_tags = {metadata.map_tags for metadata in member_metadata}
    return distinct_map_tags.pop() if len(distinct_map_tags) == 1 else None


def _merge_file_infos(file_infos: Mapping[str, SourceFileInfo]) -> SourceFileInfo:
    file_sizes = [file_info.size_bytes or 0 for file_info in file_infos.values()]
    digests = {name: file_info.digest for name, file_info in file_infos.items()}
    # The size is unknown if any member is an array.
    total_bytes = sum(file_sizes) if all(file_sizes) else None
    return SourceFileInfo(total_bytes, digest=compute_collection_digest(digests))


def compute_collection_digest(digests_by_name: Mapping[str, bytes]) -> bytes:
    """Return the digest of a collection from the names and the digests of its members (part of the format)."""
    entries = (name.encode(errors="surrogateescape") + b"\0" + digest for name, digest in digests_by_name.items())
    return compute_digest(b"".join(entries))


def split_collection(collection: ImageData) -> Iterator[tuple[str, ImageData]]:
    """Yield the name and the image of each member of a decoded collection, or of its placeholder."""
    if len(collection.stacks) > 1:
        raise InputError(f"the collection has images of {len(collection.stacks)} sizes; expected 1")
    (stack,) = collection.stacks
    start_index = 0
    for name, member_frame_names in groupby(collection.frame_names):
        frame_count = len(list(member_frame_names))
        frame_slice = slice(start_index, start_index + frame_count)
        member_stack = stack.select_frames(frame_slice)
        durations = collection.durations[frame_slice]
        yield name, replace(collection, stacks=(member_stack,), frame_names=(), durations=durations)
        start_index = frame_slice.stop
