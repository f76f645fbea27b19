"""The Netpbm formats: PBM, PGM, PPM and PAM are read, and PGM and PPM are written."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.file_utils import check_file_size, is_padding
from imgcompress.io.pixels import get_full_scale, normalize_dtype, scale_to_full_range, split_alpha
from imgcompress.options.types import ReadOptions
from imgcompress.utils.parallel import split_into_blocks

if TYPE_CHECKING:
    from netpbmfile import NetpbmFile

_ASCII_MAGIC_NUMBERS = ("P1", "P2", "P3")
_BITMAP_MAGIC_NUMBERS = ("P1", "P4")
_PACKED_BITMAP_MAGIC_NUMBER = "P4"
_STANDARD_TUPLE_TYPES = ("", "BLACKANDWHITE", "GRAYSCALE", "RGB")  # Each may have the suffix "_ALPHA".
_MAGIC_NUMBER_PATTERN = re.compile(rb"P[1-7]\s")
_COMMENT_PATTERN = re.compile(rb"#[^\r\n]*")
_WHITESPACE = b" \t\n\v\f\r"
_MAX_7_BIT_VALUE = 127
_MAX_8_BIT_VALUE = 255


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the header of a Netpbm file. Only the first image of the file is decoded."""
    from netpbmfile import NetpbmFile

    pnm_file = NetpbmFile(file)
    has_alpha = pnm_file.tupltype.endswith("_ALPHA")
    spec = StackSpec(
        (1, pnm_file.height, pnm_file.width, pnm_file.depth - has_alpha), pnm_file.dtype, has_alpha=has_alpha
    )
    if pnm_file.magicnumber not in _ASCII_MAGIC_NUMBERS:
        check_file_size(file, _compute_raster_end_offset(pnm_file, spec))

    def decode_image() -> ImageData:
        stack = _decode_first_image(pnm_file, has_alpha)
        discarded_features = _list_discarded_features(file, pnm_file, spec)
        if _MAX_8_BIT_VALUE < pnm_file.maxval < get_full_scale(stack.data.dtype):
            discarded_features.append(DiscardedFeature.WHITE_LEVEL)
        return ImageData(
            (stack,),
            discarded_features=tuple(discarded_features),
            is_palette_or_low_depth=pnm_file.maxval <= _MAX_7_BIT_VALUE,
            is_converted=DiscardedFeature.ADDITIONAL_IMAGES in discarded_features,
        )

    return DecoderSource([spec], decode_image)


def _compute_raster_end_offset(pnm_file: "NetpbmFile", spec: StackSpec) -> int:
    """Return the offset of the end of the first image in a binary file."""
    if pnm_file.magicnumber == _PACKED_BITMAP_MAGIC_NUMBER:
        row_bytes = (pnm_file.width + 7) // 8
        return pnm_file.dataoffset + pnm_file.height * row_bytes
    return pnm_file.dataoffset + spec.size_bytes


def _decode_first_image(pnm_file: "NetpbmFile", has_alpha: bool) -> FrameStack:
    frames = pnm_file.asarray().reshape(-1, pnm_file.height, pnm_file.width, pnm_file.depth)[:1]
    if pnm_file.magicnumber in _BITMAP_MAGIC_NUMBERS:
        return split_alpha(normalize_dtype(~frames), has_alpha)  # In PBM, 1 is black.

    samples = normalize_dtype(frames)
    is_8_bit = samples.itemsize == 1
    if is_8_bit and pnm_file.maxval < _MAX_8_BIT_VALUE and samples.max() > pnm_file.maxval:
        raise ValueError(f"a sample is {samples.max()}; expected at most the white level (maxval) {pnm_file.maxval}")
    stack = split_alpha(samples, has_alpha)
    # Samples of more than 8 bits are measurements and are not scaled. For up to 8 bits, white becomes 255.
    data = scale_to_full_range(stack.data, pnm_file.maxval) if is_8_bit else stack.data
    alpha = None if stack.alpha is None else scale_to_full_range(stack.alpha, pnm_file.maxval)
    return FrameStack(data, alpha)


def _list_discarded_features(file: BinaryIO, pnm_file: "NetpbmFile", spec: StackSpec) -> list[DiscardedFeature]:
    """Return the features of the file other than the samples of its first image."""
    file.seek(0)
    has_comment = b"#" in file.read(pnm_file.dataoffset)
    if pnm_file.magicnumber in _ASCII_MAGIC_NUMBERS:
        raster, comment_count = _COMMENT_PATTERN.subn(b"", file.read())
        has_comment |= comment_count > 0
        trailer = _extract_ascii_trailer(raster, pnm_file)
    else:
        file.seek(_compute_raster_end_offset(pnm_file, spec))
        trailer = file.read()
    features = [DiscardedFeature.COMMENT] if has_comment else []
    if pnm_file.tupltype.removesuffix("_ALPHA") not in _STANDARD_TUPLE_TYPES:
        features.append(DiscardedFeature.OTHER_CHUNKS)
    if _MAGIC_NUMBER_PATTERN.search(trailer):
        features.append(DiscardedFeature.ADDITIONAL_IMAGES)
    elif not is_padding(trailer.translate(None, _WHITESPACE)):
        features.append(DiscardedFeature.TRAILER)
    return features


def _extract_ascii_trailer(raster: bytes, pnm_file: "NetpbmFile") -> bytes:
    """Return the data after the samples of the first image in the ASCII `raster`, which has no comments."""
    sample_count = pnm_file.height * pnm_file.width * pnm_file.depth
    # The samples of a bitmap are single digits, and require no separator.
    sample_pattern = rb"\s*+\d" if pnm_file.magicnumber in _BITMAP_MAGIC_NUMBERS else rb"\s*+\d++"
    match = re.match(rb"(?:%b){0,%d}+" % (sample_pattern, sample_count), raster)
    assert match is not None
    return raster[match.end() :]


def write_image(source: ImageSource, file: BinaryIO, quality: int | None) -> Sequence[DiscardedFeature]:
    """Write one frame as a binary PGM or PPM file. `quality` is ignored."""
    (frame,) = source.read_frames().stacks[0].data
    height, width, channel_count = frame.shape
    magic_number = "P5" if channel_count == 1 else "P6"
    file.write(f"{magic_number}\n{width} {height}\n{get_full_scale(frame.dtype)}\n".encode())
    big_endian_dtype = frame.dtype.newbyteorder(">")
    for row_slice in split_into_blocks(height, width * channel_count):
        file.write(np.ascontiguousarray(frame[row_slice], big_endian_dtype).data)
    return ()
