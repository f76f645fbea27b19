"""Read the EXIF, XMP and IPTC data of a photo file without decoding its samples."""

import io
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from imgcompress.image.metadata import Metadata
from imgcompress.io.exif import DESCRIPTIVE_TAGS, extract_tiff_tags
from imgcompress.io.ifd import IfdParser
from imgcompress.io.jpeg_markers import APP1, APP13, XMP_SIGNATURE
from imgcompress.io.metadata import parse_metadata
from imgcompress.io.reader import open_image_file, translate_decoder_errors
from imgcompress.io.warning_filters import suppress_decoder_warnings
from imgcompress.options.types import ReadOptions

if TYPE_CHECKING:
    from PIL import ImageFile

# Other formats have no EXIF data. In particular, the header of a DICOM file is never read: it identifies a patient.
PHOTO_FORMATS = ("jpeg", "heic", "avif", "webp", "png", "tiff")

_TIFF_XMP_TAG = 700


class PhotoHeader(NamedTuple):
    """The arguments of `parse_description`."""

    metadata: Metadata = Metadata()
    jpeg_segment_data: bytes = b""


def read_photo_header(file: BinaryIO, format_name: str) -> PhotoHeader:
    """Read the metadata of a file whose format is in PHOTO_FORMATS. The EXIF orientation is not reset.

    Raises
    ------
    InputError
        If the header is damaged.
    """
    with suppress_decoder_warnings(), translate_decoder_errors(f"{format_name.upper()} file"):
        if format_name == "jpeg":
            return _read_jpeg_header(file)
        if format_name == "tiff":
            return _read_tiff_header(file)
        return PhotoHeader(parse_metadata(open_with_pillow(file.read(), format_name).info))


def open_with_pillow(file_bytes: bytes, format_name: str) -> "ImageFile.ImageFile":
    """Parse a JPEG, HEIC, AVIF, WebP or PNG header. Unlike `Image.open`, this applies no pixel limit."""
    from PIL import AvifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    if format_name == "heic":
        from pillow_heif import HeifImageFile

        # The reader rejects the headers on which pillow_heif would crash the interpreter.
        with open_image_file(file_bytes, ReadOptions()):
            return HeifImageFile(io.BytesIO(file_bytes))
    image_classes: dict[str, type[ImageFile.ImageFile]] = {
        "jpeg": JpegImagePlugin.JpegImageFile,
        "avif": AvifImagePlugin.AvifImageFile,
        "webp": WebPImagePlugin.WebPImageFile,
        "png": PngImagePlugin.PngImageFile,
    }
    return image_classes[format_name](io.BytesIO(file_bytes))


def _read_jpeg_header(file: BinaryIO) -> PhotoHeader:
    from imgcompress.io.jpeg_scans import find_payloads, list_exif_fragments, read_segments

    segments = list(read_segments(file))
    info = {
        "exif": b"".join(list_exif_fragments(segments)),
        "xmp": b"".join(find_payloads(segments, APP1, XMP_SIGNATURE)[:1]),
    }
    return PhotoHeader(parse_metadata(info), b"".join(find_payloads(segments, APP13, b"")))


def _read_tiff_header(file: BinaryIO) -> PhotoHeader:
    parser = IfdParser(file)
    xmp_entry = parser.read_ifd([_TIFF_XMP_TAG]).get(_TIFF_XMP_TAG)
    exif = extract_tiff_tags(parser, 0, DESCRIPTIVE_TAGS)
    return PhotoHeader(Metadata(exif=exif, xmp=xmp_entry.data if xmp_entry else None))
