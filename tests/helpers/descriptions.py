"""Photo files with descriptive metadata."""

import io
import struct
from xml.sax.saxutils import escape

import numpy as np
from PIL import ExifTags, Image

_APP13_MARKER = b"\xff\xed"
_THUMBNAIL_OFFSET_TAG = 513
_THUMBNAIL_SIZE_TAG = 514
_LONG_TYPE = 4


def make_exif(*, date="", make="", model="", caption="", orientation=1, latitude=None):
    """Return EXIF data with its prefix."""
    exif = Image.Exif()
    texts = {ExifTags.Base.Make: make, ExifTags.Base.Model: model, ExifTags.Base.ImageDescription: caption}
    exif.update({tag: text.encode() for tag, text in texts.items() if text})
    exif[ExifTags.Base.Orientation] = orientation
    if date:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = date
    if latitude:
        exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (latitude, 0.0, 0.0)
    return exif.tobytes()


def make_thumbnail_exif(thumbnail_pixels, orientation=1):
    """Return EXIF data whose second IFD has `thumbnail_pixels` as a JPEG thumbnail."""
    thumbnail = encode_photo(thumbnail_pixels)
    first_ifd = struct.pack("<HHHIII", 1, ExifTags.Base.Orientation, 3, 1, orientation, 26)
    second_ifd = struct.pack("<H", 2)
    second_ifd += struct.pack("<HHII", _THUMBNAIL_OFFSET_TAG, _LONG_TYPE, 1, 56)
    second_ifd += struct.pack("<HHIII", _THUMBNAIL_SIZE_TAG, _LONG_TYPE, 1, len(thumbnail), 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + first_ifd + second_ifd + thumbnail


def make_xmp(caption, keywords=()):
    items = "".join(f"<rdf:li>{escape(keyword)}</rdf:li>" for keyword in keywords)
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/">'
        f'<dc:description><rdf:Alt><rdf:li xml:lang="x-default">{escape(caption)}</rdf:li></rdf:Alt></dc:description>'
        f"<dc:subject><rdf:Bag>{items}</rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def insert_iptc(jpeg_data, values_by_dataset):
    """Return the JPEG file with a Photoshop segment that has these datasets of IPTC record 2."""
    iptc = b"".join(struct.pack(">BBBH", 0x1C, 2, number, len(value)) + value for number, value in values_by_dataset)
    payload = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(iptc).to_bytes(4) + iptc + bytes(len(iptc) % 2)
    return jpeg_data[:2] + _APP13_MARKER + (len(payload) + 2).to_bytes(2) + payload + jpeg_data[2:]


def encode_photo(pixels, format_name="jpeg", **options):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(buffer, format_name, **({"quality": 95} | options))
    return buffer.getvalue()
