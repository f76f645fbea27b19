"""Access to the standalone TIFF structures in which `Metadata` stores tags."""

from xml.etree import ElementTree

from imgcompress.io.ifd import IfdEntry, IfdParser

_TYPE_ASCII = 2


def read_text(tiff_structure: bytes, tag_code: int) -> bytes:
    """Return the value of a text tag without its terminator, or empty bytes if the tag is absent."""
    entry = IfdParser(tiff_structure).read_ifd([tag_code]).get(tag_code)
    return entry.data.rstrip(b"\0") if entry else b""


def create_entry(field_type: int, value_count: int, data: bytes) -> IfdEntry:
    """Return an entry that has no offset in any file."""
    return IfdEntry(field_type, value_count, data, offset=0, sub_ifd={})


def create_text_entry(text: bytes) -> IfdEntry:
    """Return an ASCII entry with `text` and its terminator."""
    return create_entry(_TYPE_ASCII, len(text) + 1, text + b"\0")


def parse_xml(text: bytes) -> ElementTree.Element:
    """Return the root element, or an empty element if `text` is not well-formed or could declare entities."""
    # Replacement keeps a document readable if it declares UTF-8, but has a Latin-1 character such as the micro sign.
    document = text.decode(errors="replace")
    try:
        return ElementTree.fromstring("" if "<!DOCTYPE" in document else document)
    except ElementTree.ParseError:
        return ElementTree.Element("")
