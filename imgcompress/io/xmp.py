"""Remove XMP properties that refer to auxiliary data of the source file, which no writer copies."""

import re
from xml.dom import XMLNS_NAMESPACE, minidom
from xml.parsers.expat import ExpatError

# Each alternative is a namespace prefix. A property name prefix follows if the namespace also has other properties.
_REFERENCE_PATTERN = re.compile(
    r"ns\.adobe\.com/(hdr-gain-map/|xmp/note/HasExtendedXMP)"
    r"|ns\.apple\.com/(HDRGainMap|depthData)/"
    r"|ns\.google\.com/photos/(dd/|1\.0/(container/|depthmap/|image/|audio/|camera/(MotionPhoto|MicroVideo)))"
)


def remove_dangling_references(xmp: bytes) -> bytes:
    """Return `xmp` without references to gain maps, depth maps, videos and extended XMP.

    Return `xmp` unchanged if it has no such reference, or if it is invalid XML, which viewers ignore.
    """
    try:
        root = minidom.parseString(xmp.rstrip(b"\0")).documentElement
        if root is None:
            return xmp
        is_modified = _prune_element(root)
        return root.toxml().encode() if is_modified else xmp
    except (ExpatError, LookupError, ValueError, RecursionError):
        return xmp


def _prune_element(element: minidom.Element) -> bool:
    """Remove the references from `element` and its descendants, and return whether any was removed."""
    is_modified = False
    for attribute in list(element.attributes.values()):
        if _is_reference(attribute):
            element.removeAttribute(attribute.name)
            is_modified = True
    child_elements = [child for child in element.childNodes if isinstance(child, minidom.Element)]
    for child in child_elements:
        if _is_reference(child):
            element.removeChild(child)
            is_modified = True
        else:
            is_modified |= _prune_element(child)
    return is_modified


def _is_reference(node: minidom.Element | minidom.Attr) -> bool:
    """Return whether `node` is a property that refers to auxiliary data, or declares a namespace of such properties."""
    if isinstance(node, minidom.Attr) and node.namespaceURI == XMLNS_NAMESPACE:
        uri = node.value
    else:
        uri = f"{node.namespaceURI}{node.localName}"
    return _REFERENCE_PATTERN.search(uri) is not None
