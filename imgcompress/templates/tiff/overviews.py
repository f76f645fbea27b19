"""Overviews (pyramid levels) that are nearest-neighbor reductions of the previous page, as GDAL creates by default.

Such an overview is computed when the file is restored. Any other overview remains in the retained data.
"""

from collections.abc import Iterator

import numpy as np
from tifffile import TiffPage

from imgcompress.templates.tiff.segment_layout import SegmentLayout


def reduce_planes(planes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample `planes` of shape (plane_count, source_height, source_width, channel_count) to `height` × `width`."""
    _, source_height, source_width, _ = planes.shape
    row_indices = _compute_source_indices(source_height, height)
    column_indices = _compute_source_indices(source_width, width)
    return planes.take(row_indices, axis=1).take(column_indices, axis=2)


def is_valid_overview(layout: SegmentLayout, source_layout: SegmentLayout) -> bool:
    """Return whether `layout` has the sample format of `source_layout`, and at most half of its samples."""
    return (
        layout.plane_count == source_layout.plane_count
        and layout.channel_count == source_layout.channel_count
        and layout.bit_depth == source_layout.bit_depth
        and layout.height <= source_layout.height
        and layout.width <= source_layout.width
        and 2 * layout.sample_count <= source_layout.sample_count
    )


def iter_reproducible_overviews(full_page: TiffPage, candidate_pages: list[TiffPage]) -> Iterator[TiffPage]:
    """Yield the leading `candidate_pages` whose samples equal the reduction of the previous page bit for bit."""
    if not candidate_pages:
        return
    planes = _read_planes(full_page)
    for page in candidate_pages:
        planes = reduce_planes(planes, page.imagelength, page.imagewidth)
        if _read_planes(page).tobytes() != planes.tobytes():
            return
        yield page


def _compute_source_indices(source_length: int, length: int) -> np.ndarray:
    """Return ``index * source_length / length`` for each index, rounded half up (part of the format)."""
    return (2 * np.arange(length) * source_length + length) // (2 * length)


def _read_planes(page: TiffPage) -> np.ndarray:
    return page.asarray(squeeze=False, maxworkers=1)[:, 0]
