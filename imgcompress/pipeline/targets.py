"""Resolution of the targets that depend on the image."""

from imgcompress.image.data import ImageData
from imgcompress.lrk.binary import serialize_varint
from imgcompress.lrk.container import Chunks, serialize_container
from imgcompress.options.target import Target, TargetKind


def resolve_target(image: ImageData, target: Target) -> Target:
    """Replace a ratio with a size, and a photo quality with a quality or with lossless."""
    if target.kind in (TargetKind.SIZE, TargetKind.RATIO):
        return Target(TargetKind.SIZE, compute_size_limit(image, target))
    if target.kind == TargetKind.PHOTO_QUALITY:
        return Target(TargetKind.QUALITY, target.value) if _is_lossy_photo(image) else Target(TargetKind.LOSSLESS)
    return target


def convert_to_stored_units(image: ImageData, target: Target) -> Target:
    """Replace a bound on physical values with a bound on the stored samples that is sufficient for every stack."""
    if target.kind != TargetKind.MAX_ERROR or not image.metadata.scalings:
        return target
    pairs = zip(image.metadata.scalings, image.specs, strict=True)
    bound = min(scaling.convert_error_bound(target.value, spec) for scaling, spec in pairs)
    return Target(TargetKind.MAX_ERROR, bound) if bound else Target(TargetKind.LOSSLESS)


def _is_lossy_photo(image: ImageData) -> bool:
    """Return whether `image` has 8 bits, and comes from JPEG, HEIC, AVIF or lossy WebP. Its content is irrelevant."""
    # A TIFF file can be lossy too, but typically contains geospatial data or a scanned document.
    is_photo_format = image.is_lossy and image.default_format != "tiff"
    return is_photo_format and all(stack.data.dtype == "uint8" for stack in image.stacks)


def compute_max_lossless_bytes(target: Target, lossy_bytes: float) -> float:
    """Return the size up to which a lossless encoding is preferred. For a size target, this is `target.value`."""
    return target.value if target.kind == TargetKind.SIZE else lossy_bytes


def compute_size_limit(image: ImageData, target: Target) -> int:
    """Return the maximum file size, in bytes, for a size or a ratio target."""
    if target.kind == TargetKind.SIZE:
        return int(target.value)
    return int(count_raw_bytes(image) / target.value)


def count_raw_bytes(image: ImageData) -> int:
    """Return the size of the uncompressed samples, including alpha."""
    return sum(stack.spec.size_bytes for stack in image.stacks)


def compute_payload_target(target: Target, non_payload_chunks: Chunks) -> Target:
    """Subtract the container and `non_payload_chunks` from a size target, because a codec measures only its payload."""
    if target.kind != TargetKind.SIZE:
        return target
    # The payload's length prefix has a variable size, so the one byte of the empty chunk's prefix is not counted.
    overhead_bytes = compute_file_size(non_payload_chunks, payload_bytes=0) - 1
    available_bytes = int(target.value) - overhead_bytes
    max_payload_bytes = max(available_bytes - 1, 0)
    prefix_bytes = len(serialize_varint(max_payload_bytes))
    return Target(TargetKind.SIZE, available_bytes - prefix_bytes)


def compute_file_size(non_payload_chunks: Chunks, payload_bytes: int) -> int:
    """Return the size of a single-slab file that consists of `non_payload_chunks` and a payload chunk."""
    chunks = {**non_payload_chunks, b"SIZE": bytes(payload_bytes)}
    return len(serialize_container(chunks))
