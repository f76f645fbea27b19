"""The TIFF writer. It stores pages of any size, dtype and band count, with their descriptive tags."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple, cast

import numpy as np
from tifffile import PHOTOMETRIC, PLANARCONFIG, TiffWriter

from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, Metadata
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import FrameStack
from imgcompress.io.exif import insert_tiff_tags
from imgcompress.io.ifd import IfdEntry, IfdParser
from imgcompress.io.tiff import ome, tags
from imgcompress.io.tiff.mask_band import write_mask_page

# Classic TIFF has 32-bit offsets. The margin covers the tags, and noise that expands under deflate.
_MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**28
_PAGE_OVERHEAD_BYTES = 512
_LITTLE_ENDIAN_HEADER = b"II"


class _PreservedTags(NamedTuple):
    """The GeoTIFF and stack description tags of the source file."""

    byte_order: Literal["<", ">"]  # The output has the same byte order, because the tag values are copied verbatim.
    entries: dict[int, IfdEntry]  # They override the tags that tifffile writes for the first page.
    photometric: list[float]  # The values of the PhotometricInterpretation tag; empty if it is absent.
    is_planar: bool


class _PageLayout(NamedTuple):
    page_count: int
    height: int
    width: int
    sample_count: int  # Per pixel, including alpha.


def write_image(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write a deflate-compressed TIFF file.

    Parameters
    ----------
    source : ImageSource
        A streamable source is read one slab at a time.
    file : binary file
        It must be seekable. It must also be readable if the image has EXIF, georeferencing or stack tags.
    quality : int or None
        Ignored.

    Returns
    -------
    sequence of DiscardedFeature
        Always empty.
    """
    image = source.placeholder
    metadata = image.metadata
    preserved_tags = _parse_preserved_tags(metadata)
    first_page_options = _build_first_page_options(image, preserved_tags.byte_order)
    with TiffWriter(
        cast(BinaryIO, _AnonymousFile(file)),
        bigtiff=_estimate_file_bytes(image) > _MAX_CLASSIC_TIFF_BYTES,
        byteorder=preserved_tags.byte_order,
        ome=False,
    ) as writer:
        for stack in image.stacks:
            layout = _compute_page_layout(stack, image.axes)
            is_planar = layout.sample_count > 1 and (preserved_tags.is_planar or _has_planar_axes(image.axes))
            slabs = source.iter_slabs() if source.is_streamable else [stack]
            writer.write(
                _iter_pages(slabs, image.axes, layout, is_planar),
                **_build_layout_options(stack, layout, is_planar, preserved_tags.photometric),
                compression="zlib",
                compressionargs={"level": 1},
                # Few readers support the predictors for floats and for 64-bit samples.
                predictor=stack.data.dtype.kind != "f" and stack.data.itemsize < 8,
                iccprofile=metadata.icc,
                resolution=metadata.dpi,
                software=False,
                metadata=None,
                maxworkers=1,
                **first_page_options,
            )
            first_page_options = {}
        if metadata.mask_band:
            write_mask_page(writer, metadata.mask_band, image.stacks[0].spec)
    if preserved_tags.entries or metadata.exif:
        insert_tiff_tags(file, metadata.exif, preserved_tags.entries)
    return ()


def _parse_preserved_tags(metadata: Metadata) -> _PreservedTags:
    parser = IfdParser(metadata.stack_tags or metadata.map_tags or metadata.exif or _LITTLE_ENDIAN_HEADER)
    entries = IfdParser(metadata.map_tags or b"").read_ifd()
    # A .lrk file may contain OME-XML that declares 1-bit samples, but the pages have at least 8 bits.
    stack_tags = ome.replace_bit_pixel_type(metadata.stack_tags or b"")
    entries |= IfdParser(stack_tags).read_ifd()
    photometric = parser.parse_values(entries.get(tags.PHOTOMETRIC_INTERPRETATION))
    planar_configuration_entry = entries.pop(tags.PLANAR_CONFIGURATION, None)
    planar_configuration = parser.parse_values(planar_configuration_entry)
    # Unless the source declared a palette, the pages remain gray: most programs replace palette indices with colors.
    if not (metadata.color_map and photometric == [PHOTOMETRIC.PALETTE]):
        entries.pop(tags.PHOTOMETRIC_INTERPRETATION, None)
    return _PreservedTags(parser.byte_order, entries, photometric, planar_configuration == [PLANARCONFIG.SEPARATE])


def _estimate_file_bytes(image: ImageData) -> int:
    """Return the approximate size of the file without compression."""
    sample_bytes = sum(stack.spec.size_bytes for stack in image.stacks)
    page_count = sum(_compute_page_layout(stack, image.axes).page_count for stack in image.stacks)
    return sample_bytes + page_count * (_PAGE_OVERHEAD_BYTES + len(image.metadata.icc or b""))


def _has_planar_axes(axes: Axes | None) -> bool:
    return axes is not None and axes.letters.endswith("SYX")


def _compute_page_layout(stack: FrameStack, axes: Axes | None) -> _PageLayout:
    if axes is None:
        return _PageLayout(*stack.spec.interleave_alpha().shape)
    if _has_planar_axes(axes):
        *outer_lengths, sample_count, height, width = axes.lengths
    elif axes.letters.endswith(("YXS", "YXC")):
        *outer_lengths, height, width, sample_count = axes.lengths
    else:
        *outer_lengths, height, width = axes.lengths
        sample_count = 1
    return _PageLayout(math.prod(outer_lengths), height, width, sample_count)


def _iter_pages(
    slabs: Iterable[FrameStack], axes: Axes | None, layout: _PageLayout, is_planar: bool
) -> Iterator[np.ndarray]:
    """Yield contiguous pages of shape (height, width, sample_count), or with the samples first if `is_planar`."""
    for slab in slabs:
        array = axes.replace_frame_count(slab.frame_count).to_array(slab.data) if axes else slab.interleave_alpha()
        if _has_planar_axes(axes):
            array = np.moveaxis(array, -3, -1)
        for page in array.reshape(-1, layout.height, layout.width, layout.sample_count):
            stored_page = np.moveaxis(page, 2, 0) if is_planar else page
            yield np.ascontiguousarray(stored_page)


def _build_layout_options(
    stack: FrameStack, layout: _PageLayout, is_planar: bool, source_photometric: list[float]
) -> dict[str, Any]:
    """Return the arguments of `TiffWriter.write` that define the shape and the interpretation of the samples."""
    page_count, height, width, sample_count = layout
    shape: tuple[int, ...]
    if sample_count == 1:
        shape = (page_count, height, width)
        planar_configuration = None
    elif is_planar:
        shape = (page_count, sample_count, height, width)
        planar_configuration = "separate"
    else:
        shape = (page_count, height, width, sample_count)
        planar_configuration = "contig"

    has_alpha = stack.alpha is not None
    band_count = sample_count - has_alpha
    if source_photometric:
        is_rgb = band_count >= 3 and source_photometric != [PHOTOMETRIC.MINISBLACK]
    else:
        is_rgb = band_count == 3
    photometric = "rgb" if is_rgb else "minisblack"
    color_band_count = 3 if is_rgb else 1
    extra_samples = ["unspecified"] * (band_count - color_band_count)
    if has_alpha:
        extra_samples.append("unassalpha")

    return {
        "shape": shape,
        "dtype": stack.data.dtype,
        "photometric": photometric,
        "planarconfig": planar_configuration,
        "extrasamples": extra_samples or None,
    }


def _build_first_page_options(image: ImageData, byte_order: str) -> dict[str, Any]:
    """Return the arguments of `TiffWriter.write` for the tags that only the first page has."""
    metadata = image.metadata
    # An extra tag is (code, type, value count, value, first page only).
    extra_tags: list[tuple[int, str, int, bytes, bool]] = []
    if metadata.xmp:
        extra_tags.append((tags.XMP, "B", len(metadata.xmp), metadata.xmp, True))
    if metadata.color_map:
        color_map = np.frombuffer(metadata.color_map, "<u2").astype(byte_order + "u2")
        extra_tags.append((tags.COLOR_MAP, "H", len(color_map), color_map.tobytes(), True))
    if metadata.nodata:
        extra_tags.append((tags.GDAL_NODATA, "s", 0, metadata.nodata, True))

    description = None
    if image.axes and not metadata.stack_tags:  # Stack tags include the original description.
        description = json.dumps({"shape": image.axes.lengths, "axes": image.axes.letters})
    return {"extratags": extra_tags, "description": description}


class _AnonymousFile(io.RawIOBase):
    """A proxy that hides the name and the descriptor of a file.

    tifffile interprets the name as a path, and loses the errno of a failed write if it uses the descriptor.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.write = file.write  # type: ignore[method-assign,assignment]
        self.seek = file.seek  # type: ignore[method-assign]
        self.tell = file.tell  # type: ignore[method-assign]
