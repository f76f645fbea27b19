"""The images that the viewer serves: thumbnails and frames, decoded on demand with bounded memory."""

from contextlib import AbstractContextManager
from typing import NamedTuple

from imgcompress.exceptions import DamagedFileError, InputError
from imgcompress.image.data import ImageData
from imgcompress.io.preview import (
    REDUCIBLE_FORMATS,
    Preview,
    composite_on_white,
    decode_reduced_photo,
    encode_preview,
)
from imgcompress.io.registry import list_lossy_formats
from imgcompress.utils.resources import get_available_memory
from imgcompress.viewer.catalog import CatalogEntry
from imgcompress.viewer.display import Contrast, Frame, compute_auto_contrast, has_display_range, render_frame_preview
from imgcompress.viewer.drafts import decode_draft
from imgcompress.viewer.image_file import ImageFile
from imgcompress.viewer.memory import LruCache, MemoryBudget

THUMBNAIL_SIZE = 480

_THUMBNAIL_QUALITY = 82
_FRAME_QUALITY = 92
_MAX_PNG_PIXEL_COUNT = 4_500_000  # Encoding a larger frame as PNG takes longer than decoding it.

_THUMBNAIL_CACHE_BYTES = 64 << 20
_BLOCK_CACHE_BYTES = 192 << 20
_MAX_DECODING_BYTES = 2 << 30
_PEAK_BYTES_PER_DECODED_BYTE = 6  # The approximate working memory of a decoder.


class FrameRequest(NamedTuple):
    """The frame to display, and how to display it."""

    max_size: int
    frame_index: int = 0
    rank: int | None = None
    band_index: int | None = None
    contrast: Contrast = Contrast()


class EncodedImage(NamedTuple):
    """The body of an image response."""

    data: bytes
    content_type: str
    draft_size: int = 0  # The longest side, if a slower request can return more pixels.


class Renderer:
    """Decodes and encodes images for display. Its methods are thread-safe, and raise InputError for an invalid file."""

    def __init__(self, max_pixels: int) -> None:
        self.max_pixels = max_pixels
        self._thumbnails = LruCache[EncodedImage](_THUMBNAIL_CACHE_BYTES)
        self._blocks = LruCache[ImageData](_BLOCK_CACHE_BYTES)
        self._budget = MemoryBudget(min(_MAX_DECODING_BYTES, get_available_memory() // 4))

    def render_thumbnail(self, entry: CatalogEntry, min_size: int) -> EncodedImage:
        """Return an image of at most THUMBNAIL_SIZE pixels per side, or a draft with at least `min_size` pixels."""
        thumbnail = self._thumbnails.get_value(entry)
        if thumbnail is None or (thumbnail.draft_size and thumbnail.draft_size < min_size):
            thumbnail = self._create_thumbnail(ImageFile(entry, self.max_pixels), min(min_size, THUMBNAIL_SIZE))
            self._thumbnails.store_value(entry, thumbnail, len(thumbnail.data))
        return thumbnail

    def render_frame(self, entry: CatalogEntry, request: FrameRequest) -> EncodedImage:
        """Return a frame as PNG, or as JPEG if it is a photo or is large."""
        file = ImageFile(entry, self.max_pixels)
        with self._reserve_memory(file, request.frame_index):
            preview = self._create_preview(file, request, is_cached=True)
            height, width, _ = preview.pixels.shape
            is_large = min(height * width, request.max_size**2) > _MAX_PNG_PIXEL_COUNT
            is_photo = file.format_name in ("heic", *list_lossy_formats())
            return _encode_image(preview, request.max_size, _FRAME_QUALITY if is_photo or is_large else None)

    def render_shareable_jpeg(self, entry: CatalogEntry, request: FrameRequest) -> bytes:
        """Return a frame as a JPEG file that has no metadata other than its color profile."""
        file = ImageFile(entry, self.max_pixels)
        with self._reserve_memory(file, request.frame_index):
            preview = composite_on_white(self._create_preview(file, request, is_cached=True))
            return encode_preview(preview, request.max_size, _FRAME_QUALITY)

    def compute_frame_contrast(self, entry: CatalogEntry, request: FrameRequest) -> Contrast:
        """Return the automatic contrast of a frame."""
        file = ImageFile(entry, self.max_pixels)
        with self._reserve_memory(file, request.frame_index):
            return compute_auto_contrast(self._decode_frame(file, request, is_cached=True), request.band_index)

    def compute_default_contrast(self, file: ImageFile) -> Contrast:
        """Return the contrast with which `file` opens, which is also that of its thumbnail."""
        if has_display_range(file.specs[0]):
            return Contrast()
        try:
            return self.compute_frame_contrast(file.entry, _create_thumbnail_request(file))
        except DamagedFileError:  # The other slabs may be intact.
            return Contrast()

    def _reserve_memory(self, file: ImageFile, frame_index: int) -> AbstractContextManager[None]:
        """Return a context that waits until there is memory to decode the frame `frame_index`."""
        block_bytes = file.estimate_block_bytes(file.locate_block(frame_index))
        return self._budget.reserve_bytes(_PEAK_BYTES_PER_DECODED_BYTE * block_bytes)

    def _create_thumbnail(self, file: ImageFile, min_size: int) -> EncodedImage:
        request = _create_thumbnail_request(file)
        with self._reserve_memory(file, request.frame_index):
            if draft := decode_draft(file, min_size):
                thumbnail = _encode_image(draft, THUMBNAIL_SIZE, _THUMBNAIL_QUALITY)
                draft_size = max(draft.pixels.shape)
                return thumbnail._replace(draft_size=draft_size) if draft_size < THUMBNAIL_SIZE else thumbnail
            if has_display_range(file.specs[0]):
                preview = self._create_preview(file, request, is_cached=False)
            else:
                frame = self._decode_frame(file, request, is_cached=False)
                preview = render_frame_preview(frame, THUMBNAIL_SIZE, compute_auto_contrast(frame, None), None)
            return _encode_image(preview, THUMBNAIL_SIZE, _THUMBNAIL_QUALITY)

    def _create_preview(self, file: ImageFile, request: FrameRequest, *, is_cached: bool) -> Preview:
        is_reducible = not file.has_encoded_samples and file.format_name in REDUCIBLE_FORMATS
        if is_reducible and request == FrameRequest(request.max_size):
            photo = decode_reduced_photo(file.read_source_bytes(), file.format_name, request.max_size, self.max_pixels)
            if photo is not None:
                return photo
        frame = self._decode_frame(file, request, is_cached=is_cached)
        return render_frame_preview(frame, request.max_size, request.contrast, request.band_index)

    def _decode_frame(self, file: ImageFile, request: FrameRequest, *, is_cached: bool) -> Frame:
        block = file.locate_block(request.frame_index)
        cache_key = (file.entry, block, request.rank)
        image = self._blocks.get_value(cache_key)
        if image is None:
            image = _apply_scalings(file.decode_block(block, request.rank))
            if is_cached:
                self._blocks.store_value(cache_key, image, sum(stack.spec.size_bytes for stack in image.stacks))
        index = request.frame_index - block.start
        spec = file.get_frame_spec(request.frame_index)
        for stack_index, stack in enumerate(image.stacks):
            if index < stack.frame_count:
                # Only the header of encoded samples is known to have the value range of the complete stack.
                if not file.has_encoded_samples or stack.data.dtype != spec.dtype:
                    spec = image.specs[stack_index]
                return Frame(stack.select_frames(slice(index, index + 1)), spec, image.metadata)
            index -= stack.frame_count
        raise InputError(f"frame {request.frame_index} is missing; the header declares {file.frame_count} frames")


def _apply_scalings(image: ImageData) -> ImageData:
    """Convert `image` to physical values, unless one increasing mapping applies to all of its samples."""
    scalings = set(image.metadata.scalings or ())
    is_increasing = len(scalings) <= 1 and all(scaling.scale > 0 for scaling in scalings)
    return image if is_increasing else image.convert_to_physical()


def _create_thumbnail_request(file: ImageFile) -> FrameRequest:
    """Select the first frame, or the middle frame of a measurement, because the ends of a volume are often empty."""
    is_measurement = len(file.specs) == 1 and not has_display_range(file.specs[0])
    return FrameRequest(THUMBNAIL_SIZE, file.frame_count // 2 if is_measurement else 0)


def _encode_image(preview: Preview, max_size: int, jpeg_quality: int | None) -> EncodedImage:
    if preview.has_alpha or jpeg_quality is None:
        return EncodedImage(encode_preview(preview, max_size, None), "image/png")
    return EncodedImage(encode_preview(preview, max_size, jpeg_quality), "image/jpeg")
