"""The JSON documents of the viewer: the list of files, their descriptions, and the properties of one file."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from imgcompress.io.description import ImageDescription
from imgcompress.io.exif import has_gps_position
from imgcompress.pipeline.description import read_chunk_header, read_description
from imgcompress.report.formatting import escape_control_characters, format_dimensions, format_ranks
from imgcompress.utils.units import format_bytes
from imgcompress.viewer.catalog import Catalog, CatalogEntry
from imgcompress.viewer.image_file import ImageFile
from imgcompress.viewer.memory import LruCache
from imgcompress.viewer.renderer import Renderer

_DESCRIPTION_CACHE_BYTES = 64 << 20
_DESCRIPTION_OVERHEAD_BYTES = 1000  # The Python objects of a description and its key.
_DESCRIPTION_TIME_LIMIT_SECONDS = 0.25
_NANOSECONDS_PER_MILLISECOND = 10**6


def export_catalog(catalog: Catalog) -> dict[str, object]:
    """Scan the files, and return them without reading any."""
    files = [
        {
            "id": entry.id,
            "directory": escape_control_characters(entry.directory),
            "name": escape_control_characters(entry.original_name),
            "modified": entry.mtime_ns // _NANOSECONDS_PER_MILLISECOND,
            "isLrk": entry.is_lrk,
            "isImage": entry.is_image,
        }
        for entry in catalog.scan_entries()
    ]
    return {"title": escape_control_characters(catalog.title), "files": files}


class DescriptionIndex:
    """The descriptions of the files of a catalog, each of which is read on first use."""

    def __init__(self, catalog: Catalog, max_pixels: int) -> None:
        self._catalog = catalog
        self._max_pixels = max_pixels
        self._descriptions = LruCache[ImageDescription](_DESCRIPTION_CACHE_BYTES)

    def export_descriptions(self, entry_ids: Sequence[str]) -> dict[str, object]:
        """Return the descriptions of the leading `entry_ids` by ID: at least one, and more until the time limit."""
        deadline = time.monotonic() + _DESCRIPTION_TIME_LIMIT_SECONDS
        descriptions: dict[str, object] = {}
        for entry_id in entry_ids:
            entry = self._catalog.resolve_entry(entry_id)
            description = self._load_description(entry) if entry else ImageDescription()
            descriptions[entry_id] = {
                "dateTaken": description.date_taken,
                "camera": description.camera,
                "caption": description.caption,
                "keywords": description.keywords,
            }
            if time.monotonic() > deadline:
                break
        return descriptions

    def _load_description(self, entry: CatalogEntry) -> ImageDescription:
        description = self._descriptions.get_value(entry)
        if description is None:
            description = read_description(Path(entry.path), self._max_pixels)
            self._descriptions.store_value(entry, description, _DESCRIPTION_OVERHEAD_BYTES + len(repr(description)))
        return description


def export_details(entry: CatalogEntry, renderer: Renderer) -> dict[str, object]:
    """Return the properties to display, and the limits of the controls. A file that is not an image has no frames."""
    size_property = ("Stored size", format_bytes(entry.size_bytes))
    if not entry.is_image:
        return {"frameCount": 0, "properties": [size_property]}
    file = ImageFile(entry, renderer.max_pixels)
    spec = file.specs[0]
    factorization = file.factorization
    is_color_photo = file.frame_count == 1 and spec.dtype == "uint8" and spec.channel_count == 3
    frame_names = file.lrk_source.frame_names if file.lrk_source else ()
    return {
        "frameCount": file.frame_count,
        "frameNames": list(map(escape_control_characters, frame_names)),
        "isLossy": _is_lossy(file),
        "longestSide": max(max(spec.width, spec.height) for spec in file.specs),
        "bandCount": 0 if spec.channel_count in (1, 3) else min(spec.channel_count for spec in file.specs),
        "maxRank": max(factorization.ranks or [0]) if factorization and factorization.is_truncatable else 0,
        "contrast": None if is_color_photo else renderer.compute_default_contrast(file)._asdict(),
        "properties": [*_list_properties(file), size_property],
    }


def _list_properties(file: ImageFile) -> Iterator[tuple[str, str]]:
    spec = file.specs[0]
    yield "Image", f"{format_dimensions(spec.width, spec.height, spec.channel_count, file.frame_count)}, {spec.dtype}"
    if file.format_name:
        yield "Format", escape_control_characters(file.format_name.upper())
    yield "Stored as", _describe_storage(file)
    if file.lrk_source:
        metadata, _ = read_chunk_header(file.lrk_source.lrk_file.get_chunk, file.max_pixels)
        if has_gps_position(metadata):
            yield "Location", "The original contains a GPS position"


def _describe_storage(file: ImageFile) -> str:
    if file.lrk_source is None:
        return "An unchanged copy"
    if factorization := file.factorization:
        return f"{factorization.method} on {factorization.layout}, rank {format_ranks(factorization.ranks)}"
    return "Lossy" if _is_lossy(file) else "Lossless"


def _is_lossy(file: ImageFile) -> bool:
    source = file.lrk_source
    if source is None:
        return False
    if source.restorable_file:
        return not source.restorable_file.is_exact
    if source.is_streamable and source.provenance:  # `is_lossless` would read every slab.
        return source.provenance.target != "lossless"
    return not source.is_lossless
