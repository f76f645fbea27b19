"""The mask band of a TIFF file: a 1-bit page whose zeros mark the invalid pixels of the image, as GDAL writes it."""

import numpy as np
from tifffile import FILETYPE, PHOTOMETRIC, TiffPage, TiffWriter

from imgcompress.image.stack import StackSpec


def find_mask_page(pages: list[TiffPage], all_pages: list[TiffPage]) -> TiffPage | None:
    """Return the full-resolution mask of the only decoded page, if there is one. `all_pages` is the IFD chain."""
    if len(pages) > 1 or pages[0].is_mask:
        return None
    shape = (pages[0].imagelength, pages[0].imagewidth)
    masks = (page for page in all_pages if page.is_mask and not page.is_reduced and page.bitspersample == 1)
    return next((page for page in masks if page.shape == shape), None)


def read_mask_band(page: TiffPage) -> bytes | None:
    """Return the value of `Metadata.mask_band`, or None if the page cannot be decoded."""
    try:
        return np.packbits(page.asarray(maxworkers=1), axis=1).tobytes()
    except (ValueError, RuntimeError):  # imagecodecs raises subclasses of RuntimeError.
        return None


def write_mask_page(writer: TiffWriter, mask_band: bytes, spec: StackSpec) -> None:
    """Append `mask_band` as the mask of the previous page, which has the size of `spec`."""
    packed_rows = np.frombuffer(mask_band, np.uint8).reshape(spec.height, -1)
    writer.write(
        np.unpackbits(packed_rows, axis=1, count=spec.width).view(bool),
        photometric=PHOTOMETRIC.MASK,
        subfiletype=FILETYPE.MASK,
        compression="zlib",
        software=False,
        metadata=None,
        maxworkers=1,
    )
