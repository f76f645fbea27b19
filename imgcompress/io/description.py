"""Parse the date taken, the camera, the caption and the keywords of a photo from EXIF, XMP and IPTC data."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple
from xml.etree import ElementTree

from imgcompress.image.metadata import Metadata
from imgcompress.io.exif import DESCRIPTION_TAG
from imgcompress.io.ifd import EXIF_IFD_TAG, IfdParser

PHOTOSHOP_SIGNATURE = b"Photoshop 3.0\0"

_MAX_TEXT_LENGTH = 2000  # The limit of an IPTC caption.
_MAX_KEYWORD_COUNT = 256

_MAKE_TAG = 271
_MODEL_TAG = 272
_DATE_ORIGINAL_TAG = 36867
_DATE_DIGITIZED_TAG = 36868
_WINDOWS_TITLE_TAG = 40091
_WINDOWS_COMMENT_TAG = 40092
_WINDOWS_KEYWORDS_TAG = 40094
_WINDOWS_TAGS = (_WINDOWS_TITLE_TAG, _WINDOWS_COMMENT_TAG, _WINDOWS_KEYWORDS_TAG)  # Their text is UTF-16LE.
_TEXT_TAGS = (DESCRIPTION_TAG, _MAKE_TAG, _MODEL_TAG, _DATE_ORIGINAL_TAG, _DATE_DIGITIZED_TAG, *_WINDOWS_TAGS)

_RDF_ITEM = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"
_XMP_DESCRIPTION = "{http://purl.org/dc/elements/1.1/}description"
_XMP_TITLE = "{http://purl.org/dc/elements/1.1/}title"
_XMP_SUBJECT = "{http://purl.org/dc/elements/1.1/}subject"
_XMP_MAKE = "{http://ns.adobe.com/tiff/1.0/}Make"
_XMP_MODEL = "{http://ns.adobe.com/tiff/1.0/}Model"
_XMP_DATE_ORIGINAL = "{http://ns.adobe.com/exif/1.0/}DateTimeOriginal"
_XMP_DATE_CREATED = "{http://ns.adobe.com/photoshop/1.0/}DateCreated"
_XMP_DATE_DIGITIZED = "{http://ns.adobe.com/xap/1.0/}CreateDate"
_XMP_ELEMENTS = (
    _XMP_DESCRIPTION,
    _XMP_TITLE,
    _XMP_SUBJECT,
    _XMP_MAKE,
    _XMP_MODEL,
    _XMP_DATE_ORIGINAL,
    _XMP_DATE_CREATED,
    _XMP_DATE_DIGITIZED,
)

# Photoshop's image resource 0x0404 with an empty name. The size of the IPTC data follows.
_IPTC_RESOURCE_PATTERN = re.compile(rb"8BIM\x04\x04\0\0(.{4})", re.DOTALL)
_IPTC_HEADER_STRUCT = struct.Struct(">BBBH")  # The tag marker, the record, the dataset and the size.
_IPTC_TAG_MARKER = 0x1C
_IPTC_TITLE = (2, 5)
_IPTC_KEYWORDS = (2, 25)
_IPTC_DATE_CREATED = (2, 55)
_IPTC_CAPTION = (2, 120)

_DATE_PATTERN = re.compile(r"(\d{4})[:-]?(\d\d)[:-]?(\d\d)(?:[ T](\d\d):(\d\d)(?::(\d\d))?)?", re.ASCII)
# Cameras and array libraries write these values into the field of the caption.
_GENERATED_CAPTION_PATTERN = re.compile(
    r"[A-Z ]*DIGITAL CAMERA$|SONY DSC$|default$|File written by Adobe|ImageJ=|<\?xml|<OME|\{\""
)


class ImageDescription(NamedTuple):
    """The descriptive metadata of an image. A field is empty if the file does not have it."""

    date_taken: str = ""  # ISO 8601 in the local time of the camera, with the time of day if it is known.
    camera: str = ""
    caption: str = ""
    keywords: tuple[str, ...] = ()


def parse_description(metadata: Metadata, jpeg_segment_data: bytes = b"") -> ImageDescription:
    """Return the description of an image. Invalid metadata is ignored.

    Parameters
    ----------
    metadata : Metadata
        Provides the EXIF and XMP data.
    jpeg_segment_data : bytes, optional
        Data that may contain the Photoshop segment of a JPEG file, which stores the IPTC datasets.

    Returns
    -------
    ImageDescription
    """
    exif = _parse_exif_texts(metadata.exif or b"")
    xmp = _parse_xmp_texts(metadata.xmp or b"")
    iptc = _parse_iptc_texts(jpeg_segment_data)
    dates = [
        *exif[_DATE_ORIGINAL_TAG],
        *xmp[_XMP_DATE_ORIGINAL],
        *xmp[_XMP_DATE_CREATED],
        *iptc[_IPTC_DATE_CREATED],
        *exif[_DATE_DIGITIZED_TAG],
        *xmp[_XMP_DATE_DIGITIZED],
    ]
    captions = [
        *xmp[_XMP_DESCRIPTION],
        *iptc[_IPTC_CAPTION],
        *exif[DESCRIPTION_TAG],
        *xmp[_XMP_TITLE],
        *iptc[_IPTC_TITLE],
        *exif[_WINDOWS_TITLE_TAG],
        *exif[_WINDOWS_COMMENT_TAG],
    ]
    windows_keywords = _select_first_text(exif[_WINDOWS_KEYWORDS_TAG]).split(";")
    keywords = map(_normalize_text, [*xmp[_XMP_SUBJECT], *iptc[_IPTC_KEYWORDS], *windows_keywords])
    make = _select_first_text(exif[_MAKE_TAG] + xmp[_XMP_MAKE])
    model = _select_first_text(exif[_MODEL_TAG] + xmp[_XMP_MODEL])
    return ImageDescription(
        date_taken=_select_first_text(map(_normalize_date, dates)),
        camera=_format_camera(make, model),
        caption=_select_first_text(text for text in captions if not _GENERATED_CAPTION_PATTERN.match(text.strip())),
        keywords=tuple(dict.fromkeys(filter(None, keywords)))[:_MAX_KEYWORD_COUNT],
    )


def _normalize_text(text: str) -> str:
    return " ".join(text[:_MAX_TEXT_LENGTH].split())


def _select_first_text(texts: Iterable[str]) -> str:
    """Return the first of `texts` that is not blank, as one line, or an empty string."""
    return next(filter(None, map(_normalize_text, texts)), "")


def _normalize_date(text: str) -> str:
    """Return an EXIF, XMP or IPTC date in ISO 8601, or an empty string if it is invalid."""
    match = _DATE_PATTERN.match(text.strip())
    if match is None:
        return ""
    year, month, day, hour, minute, second = map(int, match.groups("0"))
    try:
        timestamp = datetime(year, month, day, hour, minute, second)
    except ValueError:  # A camera whose clock is not set writes zeros.
        return ""
    return timestamp.isoformat() if match[4] else timestamp.date().isoformat()


def _format_camera(make: str, model: str) -> str:
    """Join `make` and `model`, unless the model starts with the brand, as in "NIKON CORPORATION" and "NIKON D90"."""
    brand, _, _ = make.partition(" ")
    if model and model.casefold().startswith(brand.casefold()):
        return model
    return f"{make} {model}".strip()


def _decode_text(data: bytes) -> str:
    """Decode a field whose encoding is not declared reliably. Older software wrote Windows-1252."""
    text_data, _, _ = data.partition(b"\0")
    try:
        return text_data.decode()
    except UnicodeDecodeError:
        return text_data.decode("cp1252", errors="replace")


def _parse_exif_texts(exif: bytes) -> dict[int, list[str]]:
    entries = IfdParser(exif).read_ifd((*_TEXT_TAGS, EXIF_IFD_TAG))
    if EXIF_IFD_TAG in entries:
        entries |= entries[EXIF_IFD_TAG].sub_ifd
    texts_by_tag = defaultdict(list)
    for tag in entries.keys() & _TEXT_TAGS:
        data = entries[tag].data
        text = data.decode("utf-16-le", errors="replace") if tag in _WINDOWS_TAGS else _decode_text(data)
        texts_by_tag[tag].append(text.rstrip("\0"))
    return texts_by_tag


def _parse_xmp_texts(xmp: bytes) -> dict[str, list[str]]:
    """Return the values of the XMP properties, each of which is an attribute, a text element or an array."""
    texts_by_name: dict[str, list[str]] = defaultdict(list)
    if not xmp or b"<!DOCTYPE" in xmp:  # XMP has no DTD, whose entities could expand to any size.
        return texts_by_name
    try:
        root = ElementTree.fromstring(xmp.rstrip(b"\0"))
    except (ElementTree.ParseError, LookupError, ValueError):
        return texts_by_name
    for element in root.iter():
        for name, value in element.attrib.items():
            texts_by_name[name].append(value)
        if element.tag in _XMP_ELEMENTS:
            value_elements = element.findall(f"*/{_RDF_ITEM}") or [element]
            texts_by_name[element.tag] += [value_element.text or "" for value_element in value_elements]
    return texts_by_name


def _parse_iptc_texts(jpeg_segment_data: bytes) -> dict[tuple[int, int], list[str]]:
    """Return the values of the IPTC datasets by record and dataset number."""
    texts_by_dataset: dict[tuple[int, int], list[str]] = defaultdict(list)
    _, _, resources = jpeg_segment_data.partition(PHOTOSHOP_SIGNATURE)
    match = _IPTC_RESOURCE_PATTERN.search(resources)
    if match is None:
        return texts_by_dataset
    offset = match.end()
    end_offset = min(offset + int.from_bytes(match[1]), len(resources))
    while offset + _IPTC_HEADER_STRUCT.size <= end_offset and resources[offset] == _IPTC_TAG_MARKER:
        _, record_number, dataset_number, value_bytes = _IPTC_HEADER_STRUCT.unpack_from(resources, offset)
        value_offset = offset + _IPTC_HEADER_STRUCT.size
        offset = value_offset + value_bytes
        texts_by_dataset[record_number, dataset_number].append(_decode_text(resources[value_offset:offset]))
    return texts_by_dataset
