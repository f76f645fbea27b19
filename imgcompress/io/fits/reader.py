"""Read the image HDUs of a FITS file. Rows are in the order of the file, as in astropy's arrays."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from astropy.io import fits

from imgcompress.exceptions import InputError, UnsupportedImageError
from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.raw_array import RawArray, SampleEncoding
from imgcompress.image.scaling import IDENTITY_SCALING, create_scaling
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.fits.hdus import DTYPES_BY_BITPIX, get_text, read_hdus
from imgcompress.io.instruments import (
    create_axes,
    create_empty_image,
    group_into_stacks,
    list_stack_scalings,
    open_raw_source,
)
from imgcompress.options.types import ReadOptions

# With these values of BZERO and a BSCALE of 1, an integer has the opposite signedness.
_SIGN_OFFSETS_BY_BITPIX = {8: -(2**7), 16: 2**15, 32: 2**31, 64: 2**63}
# The EXTNAME of a lookup table of the WCS, and of an integer HDU that contains flags or labels.
_DISTORTION_NAMES = ("WCSDVARR", "D2IMARR")
_MASK_NAME_PATTERN = re.compile(r"DQ|MASK|FLAG|QUAL|BPM|SEG|^(CON|CTX|CONTEXT)$")
_MAX_NAME_LIST_LENGTH = 80
# Only a single stack is streamable. A stack of at least this size is therefore selected without smaller HDUs.
_MIN_STREAMED_STACK_BYTES = 1 << 27
_MAX_AUXILIARY_BYTES = 1 << 26


class _ImageHdu(NamedTuple):
    """An image HDU with at least one sample."""

    number: int  # The index in the file, which is 0 for the primary HDU.
    hdu: Any
    axes: Axes
    array: RawArray  # The location is meaningless for a tile-compressed HDU.
    nodata: int | None

    @property
    def name(self) -> str:
        return get_text(self.hdu.header, "EXTNAME").upper() or ("" if self.number else "PRIMARY")

    @property
    def is_compressed(self) -> bool:
        return isinstance(self.hdu, fits.CompImageHDU)

    @property
    def is_auxiliary(self) -> bool:
        """Whether any change of a sample would invalidate the WCS or the flags of another HDU."""
        return self.name in _DISTORTION_NAMES or (
            self.array.spec.dtype.kind != "f" and bool(_MASK_NAME_PATTERN.search(self.name))
        )

    def matches_name(self, name: str) -> bool:
        """Return whether `name` is the index, the EXTNAME or "EXTNAME,EXTVER" of the HDU."""
        names = (str(self.number), self.name, f"{self.name},{self.hdu.ver}")
        return name.upper().replace(", ", ",") in names


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse all headers. `options.array` selects HDUs by their index, their EXTNAME, or "EXTNAME,EXTVER"."""
    all_images = [
        _describe_image_hdu(number, hdu)
        for number, hdu in enumerate(read_hdus(file))
        if isinstance(hdu, fits.PrimaryHDU | fits.ImageHDU)
        and not isinstance(hdu, fits.GroupsHDU)
        and hdu.shape
        and min(hdu.shape) > 0
    ]
    if not all_images:
        raise UnsupportedImageError("the FITS file has no image HDU")
    images = _select_images(all_images, options)
    if options.axes:
        images = [_rename_axes(images, options.axes)]
    arrays = [image.array for image in images]
    units = {get_text(image.hdu.header, "BUNIT") for image in images}
    empty_image = create_empty_image(
        options,
        list_stack_scalings(arrays),
        nodata=_find_nodata_value(images),
        unit=units.pop() if len(units) == 1 else "",
    )
    if len(images) == 1:
        empty_image = replace(empty_image, axes=images[0].axes)
    if len(images) < len(all_images):
        features = (*empty_image.discarded_features, DiscardedFeature.OTHER_HDUS)
        empty_image = replace(empty_image, discarded_features=features)
    if not options.array and all(image.is_auxiliary for image in images):
        empty_image = replace(empty_image, lossless_reason="its images are masks or distortion tables")
    if any(image.is_compressed for image in images):
        return _open_compressed_source(images, empty_image, options)
    return open_raw_source(file, arrays, empty_image)


def _describe_image_hdu(number: int, hdu: Any) -> _ImageHdu:
    header = hdu.header
    bitpix = header["BITPIX"]
    dtype = np.dtype(DTYPES_BY_BITPIX[bitpix])
    scale = header.get("BSCALE", 1)
    offset = header.get("BZERO", 0)
    blank = header.get("BLANK")
    nodata = blank if isinstance(blank, int) and dtype.kind != "f" else None
    is_sign_flipped = scale == 1 and offset == _SIGN_OFFSETS_BY_BITPIX.get(bitpix)
    scaling = IDENTITY_SCALING if is_sign_flipped else create_scaling(scale, offset)
    if is_sign_flipped:
        dtype = np.dtype(f"{'i' if dtype.kind == 'u' else 'u'}{dtype.itemsize}")
        nodata = None if nodata is None else nodata + int(offset)

    shape = hdu.shape if len(hdu.shape) > 1 else (1, *hdu.shape)
    axes = create_axes(shape, "ZYX")
    location = hdu.fileinfo()
    encoding = SampleEncoding(is_big_endian=True, is_sign_flipped=is_sign_flipped)
    array = RawArray(location["datLoc"], StackSpec(axes.stack_shape, dtype), encoding, scaling, location["hdrLoc"])
    return _ImageHdu(number, hdu, axes, array, nodata)


def _select_images(all_images: Sequence[_ImageHdu], options: ReadOptions) -> list[_ImageHdu]:
    """Return the HDUs whose samples are read. A template retains all others."""
    images = [image for image in all_images if not options.array or image.matches_name(options.array)]
    if not images:
        names = ", ".join(f"{image.number} {image.name}".strip() for image in all_images)
        name_list = textwrap.shorten(names, _MAX_NAME_LIST_LENGTH, placeholder=" ...")
        raise InputError(f"the FITS file has no image HDU {options.array!r}; expected one of {name_list}")
    if options.is_lossy:
        images = [image for image in images if not image.is_auxiliary] or images
    if not options.physical:
        images = [image for image in images if not image.is_compressed] or images
    # An image has a single no-data value.
    nodata = _find_nodata_value(images)
    images = [image for image in images if image.nodata in (None, nodata)]

    first_spec = images[0].array.spec
    if options.frames_first and first_spec.frame_count > 1:
        return images[:1]  # Further cubes are variances or masks, which must not become rows of the same matrix.
    if options.frames_first and not options.resize:
        return [image for image in images if image.array.spec.shape == first_spec.shape]
    largest_stack = max(group_into_stacks([image.array for image in images]), key=_count_bytes)
    auxiliary_bytes = _count_bytes([image.array for image in images]) - _count_bytes(largest_stack)
    if _count_bytes(largest_stack) >= _MIN_STREAMED_STACK_BYTES and auxiliary_bytes <= _MAX_AUXILIARY_BYTES:
        return [image for image in images if image.array in largest_stack]
    return images


def _rename_axes(images: Sequence[_ImageHdu], letters: str) -> _ImageHdu:
    if len(images) > 1:
        raise InputError(f"--axes requires 1 image HDU, not {len(images)}; select one with --array")
    (image,) = images
    axes = Axes(letters, image.axes.lengths)
    spec = image.array.spec._replace(shape=axes.stack_shape)
    return image._replace(axes=axes, array=image.array._replace(spec=spec))


def _count_bytes(arrays: Sequence[RawArray]) -> int:
    return sum(array.spec.size_bytes for array in arrays)


def _find_nodata_value(images: Sequence[_ImageHdu]) -> int | None:
    return next((image.nodata for image in images if image.nodata is not None), None)


def _open_compressed_source(images: Sequence[_ImageHdu], empty_image: ImageData, options: ReadOptions) -> ImageSource:
    """Return a source that decodes the HDUs with astropy. It has no raw arrays, and therefore no template."""
    groups = group_into_stacks([image.array for image in images])
    images_by_offset = {image.array.offset: image for image in images}

    def read_samples(array: RawArray) -> np.ndarray:
        image = images_by_offset[array.offset]
        words = image.hdu.data.astype(image.hdu.data.dtype.newbyteorder(">")).view(array.spec.dtype)
        return image.axes.to_stack(array.encoding.decode_samples(words))

    def decode_image() -> ImageData:
        stacks = [FrameStack(np.concatenate(list(map(read_samples, group)))) for group in groups]
        lossless_reason = empty_image.lossless_reason if options.strip else "its images are tile-compressed"
        return replace(empty_image, stacks=tuple(stacks), lossless_reason=lossless_reason)

    return DecoderSource([image.array.spec for image in images], decode_image)
