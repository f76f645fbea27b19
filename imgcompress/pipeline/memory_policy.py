"""The decision whether a factorization loads its input, or processes it in slabs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imgcompress.exceptions import InputError
from imgcompress.image.data import ImageData
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.options.target import RANK_KINDS, TargetKind
from imgcompress.options.types import EncodeOptions, FactorizationOptions
from imgcompress.pipeline.collection import CollectionSource
from imgcompress.utils.limits import MAX_FRAMES, MAX_SAMPLES
from imgcompress.utils.resources import get_available_memory
from imgcompress.utils.units import format_bytes

if TYPE_CHECKING:
    from imgcompress.pipeline.slab_set import SlabSet, SlabStorage

# From this size, slabs are at least as fast as one matrix, and allow random access to the frames of the result.
_MIN_PREFERRED_SAMPLE_COUNT = 1 << 25
_MIN_DEFAULT_MEMORY_BYTES = 200_000_000  # For a smaller input, querying the system would only delay the start.
_FLOAT_COPY_BYTES = 4
_SAMPLE_COPY_COUNT = 3  # The original, its inpainted copy and the reconstruction.
# Separate planes meet these targets together if every slab meets them.
_PLANE_TARGET_KINDS = (*RANK_KINDS, TargetKind.BAND_PSNR, TargetKind.PSNR)


def read_for_factorization(
    source: ImageSource,
    options: EncodeOptions,
    *,
    prefers_memory: bool = False,
    cluster: "SlabStorage | None" = None,
) -> "ImageData | SlabSet":
    """Decode the input of svd, pca, nmf, vq or `variance`.

    Parameters
    ----------
    source : ImageSource
        It is not used after the call.
    options : EncodeOptions
    prefers_memory : bool, default False
        Whether to load every input that is within the limits.
    cluster : SlabStorage, optional
        Stores the slabs of a collection on a cluster, regardless of its size.

    Raises
    ------
    InputError
        If the input exceeds an explicit memory limit, and the options require it in memory.
    """
    factorization = options.factorization
    assert factorization is not None
    max_pixels = options.read_options.max_pixels
    specs = [source.estimate_spec()] if isinstance(source, CollectionSource) else source.specs
    required_bytes = sum(spec.sample_count * _FLOAT_COPY_BYTES + spec.size_bytes * _SAMPLE_COPY_COUNT for spec in specs)
    max_memory_bytes = factorization.max_memory_bytes or _MIN_DEFAULT_MEMORY_BYTES
    if factorization.max_memory_bytes is None and required_bytes > max_memory_bytes:
        max_memory_bytes = max(get_available_memory() // 2, max_memory_bytes)

    spec = specs[0]
    exceeds_limits = spec.pixel_count > max_pixels or spec.sample_count > MAX_SAMPLES or spec.frame_count > MAX_FRAMES
    is_large = spec.sample_count > _MIN_PREFERRED_SAMPLE_COUNT and spec.frame_count > 1
    is_preferred = is_large and factorization.layout != "planes" and not prefers_memory
    if not (required_bytes > max_memory_bytes or exceeds_limits or is_preferred or cluster):
        return source.read_frames()

    obstacle = _find_input_obstacle(specs, factorization) or find_option_obstacle(options)
    if obstacle is None:
        from imgcompress.pipeline.slab_set import store_slabs

        return store_slabs(source, max_memory_bytes, max_pixels, cluster)
    if factorization.max_memory_bytes is not None and required_bytes > max_memory_bytes:
        raise InputError(
            f"the input requires about {format_bytes(required_bytes)} of memory, but --max-memory is "
            f"{format_bytes(max_memory_bytes)}; it cannot be processed in parts, because {obstacle}"
        )
    try:
        return source.read_frames()
    except InputError as error:
        if not exceeds_limits or spec.frame_count == 1:
            raise
        raise InputError(f"{error}; the input cannot be processed in parts, because {obstacle}") from None


def find_option_obstacle(options: EncodeOptions) -> str | None:
    """Return the reason why `options` require any input to be in memory, or None."""
    factorization = options.factorization
    assert factorization is not None
    if factorization.method.has_label_factor:
        return f"{factorization.method.name} clusters all rows at once"
    if options.target.kind not in (_PLANE_TARGET_KINDS if factorization.layout == "planes" else RANK_KINDS):
        return "the target is not a rank or a fraction of the variance"
    return None


def _find_input_obstacle(specs: Sequence[StackSpec], factorization: FactorizationOptions) -> str | None:
    if len(specs) > 1:
        return "the pages differ in size"
    if specs[0].frame_count == 1 and factorization.layout != "pixels":
        return f"it is one frame in the layout {factorization.layout}, not pixels"
    return None
