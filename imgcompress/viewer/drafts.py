"""Small approximations of a photo that are much faster to obtain than its samples."""

from imgcompress.codecs.patch.decoder import decode_patch_means
from imgcompress.codecs.patch.transform import PATCH_SIZE
from imgcompress.image.stack import StackSpec
from imgcompress.io.exif import read_orientation
from imgcompress.io.ifd import IfdParser
from imgcompress.io.preview import Preview, decode_exif_thumbnail, decode_reduced_photo, orient_preview
from imgcompress.pipeline.description import read_chunk_header
from imgcompress.templates.jpeg import parse_template_orientation
from imgcompress.viewer.image_file import ImageFile

_PATCH_TAG = b"PTCH"
_MIN_DRAFT_SIZE = 120  # The longest side of a standard EXIF thumbnail is 160 pixels.
_MIN_PHOTO_PIXEL_COUNT = 2_000_000  # A smaller image is decoded about as fast as a draft.


def decode_draft(file: ImageFile, min_size: int) -> Preview | None:
    """Return the embedded thumbnail or the patch means of a large photo, if either has `min_size` pixels on a side."""
    min_size = max(min_size, _MIN_DRAFT_SIZE)
    spec = file.specs[0]
    is_8_bit_photo = file.frame_count == 1 and spec.dtype == "uint8" and not spec.has_alpha
    # A factorization differs visibly from the thumbnail of its source file.
    if not is_8_bit_photo or spec.pixel_count < _MIN_PHOTO_PIXEL_COUNT or file.factorization:
        return None
    if file.format_name == "heic" and not file.has_encoded_samples:
        return decode_reduced_photo(file.read_source_bytes(), "heic", min_size, file.max_pixels)
    thumbnail = _read_exif_thumbnail(file)
    if thumbnail and max(thumbnail.pixels.shape) >= min_size:
        return thumbnail
    return _decode_means(file) if max(spec.width, spec.height) >= min_size * PATCH_SIZE else None


def _read_exif_thumbnail(file: ImageFile) -> Preview | None:
    source = file.lrk_source
    # Without a template, the orientation of the thumbnail is unknown, because the stored EXIF data has orientation 1.
    if source is None or file.format_name != "jpeg" or source.restorable_file is None:
        return None
    metadata, _ = read_chunk_header(source.lrk_file.get_chunk, file.max_pixels)
    thumbnail = decode_exif_thumbnail(metadata.exif or b"")
    if thumbnail is None:
        return None
    if source.is_embedded:
        orientation = read_orientation(IfdParser(metadata.exif or b""))
    else:
        orientation = parse_template_orientation(source.lrk_file.parse_template().data)
    thumbnail = orient_preview(thumbnail._replace(icc=thumbnail.icc or metadata.icc), orientation)
    return _crop_borders(thumbnail, file.specs[0])


def _crop_borders(thumbnail: Preview, spec: StackSpec) -> Preview:
    """Crop `thumbnail` to the aspect ratio of `spec`. Cameras pad the thumbnail of a 3:2 photo to 4:3."""
    height, width, _ = thumbnail.pixels.shape
    scale = min(height / spec.height, width / spec.width)
    top = int(height - scale * spec.height) // 2
    left = int(width - scale * spec.width) // 2
    return thumbnail._replace(pixels=thumbnail.pixels[top : height - top, left : width - left])


def _decode_means(file: ImageFile) -> Preview | None:
    if file.lrk_source is None or file.specs[0].channel_count not in (1, 3):
        return None
    payload = file.lrk_source.lrk_file.get_chunk(_PATCH_TAG)
    if payload is None or file.lrk_source.is_embedded:
        return None
    pixels = decode_patch_means(payload, file.specs[0])
    return None if pixels is None else Preview(pixels, file.lrk_source.metadata.icc)
