"""Read the pixel data of a DICOM file. Native samples are read in place; pydicom decodes all others."""

import math
from dataclasses import replace
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut

from imgcompress.exceptions import UnsupportedImageError
from imgcompress.image.axes import Axes
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature
from imgcompress.image.raw_array import RawArray, SampleEncoding
from imgcompress.image.scaling import IDENTITY_SCALING, SampleScaling
from imgcompress.image.source import DecoderSource, ImageSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.dicom.dataset import (
    UNDEFINED_LENGTH,
    find_pixel_element,
    get_frame_attributes,
    get_frame_scaling,
    get_transfer_syntax,
    get_unit,
    read_dataset,
)
from imgcompress.io.instruments import create_empty_image, open_raw_source
from imgcompress.io.pixels import normalize_dtype, scale_to_full_range
from imgcompress.options.types import ReadOptions

_NATIVE_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_PALETTE_COLOR = "PALETTE COLOR"
_ALLOCATED_BIT_COUNTS = (1, 8, 16, 32, 64)

# A frame count and the scaling of these consecutive frames.
_ScalingRun = tuple[int, SampleScaling]


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the dataset. Lookup tables are applied only if `options` request physical values or no header."""
    dataset = read_dataset(file)
    pixel_element = find_pixel_element(dataset)
    if pixel_element is None:
        raise UnsupportedImageError("the DICOM file has no pixel data")
    spec = _get_stack_spec(dataset)
    transfer_syntax = get_transfer_syntax(dataset)
    is_encapsulated = pixel_element.length == UNDEFINED_LENGTH
    if not is_encapsulated:
        _check_pixel_data_length(dataset, spec, pixel_element.length)
    scaling_runs = _list_scaling_runs(dataset, spec.frame_count)
    image = _create_empty_image(dataset, spec, [scaling for _, scaling in scaling_runs], options)

    has_lookup_table = _has_palette(dataset) or bool(dataset.get("ModalityLUTSequence"))
    applies_lookup_table = has_lookup_table and (options.physical or options.strip)
    if is_encapsulated or transfer_syntax not in _NATIVE_SYNTAXES:
        embedding_reason = "its pixel data is already compressed"
    elif applies_lookup_table or not _has_plain_samples(dataset, pixel_element):
        embedding_reason = "its pixel data is bit-packed, byte-swapped or YCbCr"
    else:
        return open_raw_source(file, _locate_arrays(dataset, pixel_element, spec, scaling_runs), image)

    def decode_image() -> ImageData:
        samples = _decode_samples(dataset, spec, applies_lookup_table)
        boundaries = np.cumsum([frame_count for frame_count, _ in scaling_runs[:-1]], dtype=int)
        stacks = tuple(map(FrameStack, np.split(samples, boundaries)))
        axes = _create_axes(stacks[0].spec) if image.axes else None
        lossless_reason = image.lossless_reason if options.strip else embedding_reason
        return replace(image, stacks=stacks, axes=axes, lossless_reason=lossless_reason)

    return DecoderSource([spec], decode_image)


def _get_stack_spec(dataset: pydicom.Dataset) -> StackSpec:
    for keyword in ("Rows", "Columns", "BitsAllocated"):
        if not dataset.get(keyword):
            raise ValueError(f"{keyword} is missing or 0; expected a positive value")
    bit_count = dataset.BitsAllocated
    if bit_count not in _ALLOCATED_BIT_COUNTS:
        raise UnsupportedImageError(f"BitsAllocated is {bit_count}; expected one of {_ALLOCATED_BIT_COUNTS}")
    if not 1 <= _get_stored_bit_count(dataset) <= bit_count:
        raise ValueError(f"BitsStored is {dataset.BitsStored}; expected 1 to {bit_count} (BitsAllocated)")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if frame_count < 1:
        raise ValueError(f"NumberOfFrames is {frame_count}; expected at least 1")
    integer_kind = "i" if dataset.get("PixelRepresentation") else "u"
    kind = integer_kind if "PixelData" in dataset else "f"
    shape = (frame_count, dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel") or 1)
    return StackSpec(shape, np.dtype(f"{kind}{math.ceil(bit_count / 8)}"))


def _get_stored_bit_count(dataset: pydicom.Dataset) -> int:
    return dataset.get("BitsStored") or dataset.BitsAllocated


def _has_palette(dataset: pydicom.Dataset) -> bool:
    return dataset.get("PhotometricInterpretation") == _PALETTE_COLOR


def _check_pixel_data_length(dataset: pydicom.Dataset, spec: StackSpec, length: int) -> None:
    is_subsampled = str(dataset.get("PhotometricInterpretation")).endswith("_422")
    sample_count = 2 * spec.pixel_count if is_subsampled else spec.sample_count
    expected_bytes = (sample_count * dataset.BitsAllocated + 7) // 8
    if length < expected_bytes:
        shape = " × ".join(map(str, spec.shape))
        raise ValueError(f"the pixel data has {length:,} bytes; expected {expected_bytes:,} for {shape} samples")


def _has_plain_samples(dataset: pydicom.FileDataset, pixel_element: Any) -> bool:
    """Return whether each sample is a whole number of consecutive bytes, and needs no color conversion."""
    is_big_endian = get_transfer_syntax(dataset) == uid.ExplicitVRBigEndian
    is_swapped = is_big_endian and dataset.BitsAllocated == 8 and pixel_element.VR == "OW"
    is_ycbcr = str(dataset.get("PhotometricInterpretation")).startswith("YBR")
    return dataset.BitsAllocated > 1 and not is_swapped and not is_ycbcr


def _list_scaling_runs(dataset: pydicom.Dataset, frame_count: int) -> list[_ScalingRun]:
    if dataset.get("ModalityLUTSequence") or _has_palette(dataset):
        return [(frame_count, IDENTITY_SCALING)]
    if len(dataset.get("PerFrameFunctionalGroupsSequence") or []) != frame_count:
        return [(frame_count, get_frame_scaling(dataset, 0))]
    scalings = (get_frame_scaling(dataset, frame_index) for frame_index in range(frame_count))
    return [(len(list(run)), scaling) for scaling, run in groupby(scalings)]


def _create_empty_image(
    dataset: pydicom.Dataset, spec: StackSpec, scalings: list[SampleScaling], options: ReadOptions
) -> ImageData:
    spacing = get_frame_attributes(dataset, "PixelMeasuresSequence").get("PixelSpacing")
    has_spacing = isinstance(spacing, pydicom.multival.MultiValue) and all(spacing)
    image = create_empty_image(
        options,
        scalings,
        nodata=_get_padding_value(dataset, spec),
        unit=get_unit(dataset),
        pixel_size_millimeters=spacing[::-1] if has_spacing else (),  # The distance between rows is first.
    )
    metadata = image.metadata
    if options.frames_first and "RescaleSlope" in dataset and spec.channel_count == 1:
        # All images of a series must have one dtype, even if only some of them have a slope other than 1.
        metadata = replace(metadata, scalings=tuple(scalings))
    if _has_palette(dataset) and not (options.physical or options.strip):
        metadata = replace(metadata, color_map=_create_color_map(dataset, spec))
    features = image.discarded_features
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1":
        features += (DiscardedFeature.WHITE_IS_ZERO,)
    return replace(
        image,
        metadata=replace(metadata, icc=dataset.get("ICCProfile")),
        axes=_create_axes(spec) if spec.frame_count > 1 and len(scalings) == 1 else None,
        discarded_features=features,
        lossless_reason=_find_lossless_reason(dataset, options),
    )


def _create_axes(spec: StackSpec) -> Axes:
    return Axes("ZYXS", spec.shape) if spec.channel_count > 1 else Axes("ZYX", spec.shape[:3])


def _get_padding_value(dataset: pydicom.Dataset, spec: StackSpec) -> float | None:
    if spec.dtype.kind == "f":
        return dataset.get("FloatPixelPaddingValue", dataset.get("DoubleFloatPixelPaddingValue"))
    value = dataset.get("PixelPaddingValue")
    if not isinstance(value, int) or dataset.get("ModalityLUTSequence"):
        return None
    # Some devices write a negative value with the unsigned VR.
    return value - 2**16 if spec.dtype.kind == "i" and value >= 2**15 else value


def _create_color_map(dataset: pydicom.Dataset, spec: StackSpec) -> bytes | None:
    if spec.dtype not in (np.uint8, np.uint16):
        return None
    indices = np.arange(2 ** (8 * spec.dtype.itemsize), dtype=spec.dtype)
    colors = apply_color_lut(indices, dataset)[:, :3]
    full_range_colors = scale_to_full_range(colors.astype(np.uint16), np.iinfo(colors.dtype).max)
    return full_range_colors.T.astype("<u2").tobytes()


def _find_lossless_reason(dataset: pydicom.Dataset, options: ReadOptions) -> str:
    """Return why a lossy codec must not change the stored values, or an empty string."""
    if not options.strip and (_has_palette(dataset) or dataset.get("ModalityLUTSequence")):
        return "its samples are indices of a lookup table"
    if dataset.get("SegmentationType") in ("BINARY", "LABELMAP"):
        return "its samples are labels"
    if dataset.get("PixelPaddingRangeLimit") not in (None, dataset.get("PixelPaddingValue")):
        return "a range of its values marks padding"
    if _get_stored_bit_count(dataset) < 8:  # Decoded 8-bit samples are clipped only to the range of their dtype.
        return "its samples have fewer than 8 bits"
    return ""


def _locate_arrays(
    dataset: pydicom.FileDataset, pixel_element: Any, spec: StackSpec, scaling_runs: list[_ScalingRun]
) -> list[RawArray]:
    encoding = SampleEncoding(
        is_big_endian=get_transfer_syntax(dataset) == uid.ExplicitVRBigEndian,
        is_planar=spec.channel_count > 1 and dataset.get("PlanarConfiguration") == 1,
        unused_bit_count=0 if spec.dtype.kind == "f" else dataset.BitsAllocated - _get_stored_bit_count(dataset),
    )
    arrays = []
    offset = pixel_element.value_tell
    for frame_count, scaling in scaling_runs:
        arrays.append(RawArray(offset, spec.replace_frame_count(frame_count), encoding, scaling))
        offset += arrays[-1].spec.size_bytes
    return arrays


def _decode_samples(dataset: pydicom.FileDataset, spec: StackSpec, applies_lookup_table: bool) -> np.ndarray:
    """Return an array of shape (frame_count, height, width, channel_count)."""
    from imgcompress.io.dicom.decoding import decode_pixel_data

    transfer_syntax = get_transfer_syntax(dataset)
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    try:
        samples = decode_pixel_data(dataset, transfer_syntax)
    except (RuntimeError, ValueError, AttributeError) as error:
        # The file is complete, so it can be embedded.
        reason = str(error).splitlines()[-1].strip()
        raise UnsupportedImageError(f"the pixel data ({transfer_syntax.name}) cannot be decoded: {reason}") from error
    if applies_lookup_table:
        apply_lookup_table = apply_color_lut if _has_palette(dataset) else apply_modality_lut
        samples = apply_lookup_table(samples, dataset)
    return np.ascontiguousarray(normalize_dtype(samples).reshape(*spec.shape[:3], -1))
