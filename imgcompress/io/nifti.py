"""Read single-file NIfTI-1 and NIfTI-2. The axes are in the order of the file, which is the reverse of nibabel's."""

import math
from dataclasses import replace
from typing import Any, BinaryIO

import nibabel
import numpy as np

from imgcompress.image.axes import Axes
from imgcompress.image.raw_array import RawArray, SampleEncoding
from imgcompress.image.scaling import IDENTITY_SCALING, create_scaling
from imgcompress.image.slabs import SLAB_SAMPLE_COUNT
from imgcompress.image.source import ImageSource
from imgcompress.image.stack import StackSpec
from imgcompress.io.file_utils import check_file_size, read_exact
from imgcompress.io.instruments import create_axes, create_empty_image, open_raw_source
from imgcompress.io.pixels import check_sample_dtype
from imgcompress.options.types import ReadOptions

_MAX_DIMENSION_COUNT = 7
_SPATIAL_UNIT_MASK = 7
_MILLIMETERS_BY_UNIT_CODE = {1: 1000, 2: 1, 3: 0.001}
_NIFTI2_MAGIC_FIELD = slice(4, 7)


def open_source(file: BinaryIO, options: ReadOptions) -> ImageSource:
    """Parse the header. Each volume of a 4-D file is one frame whose bands are slices."""
    header = _read_header(file)
    shape = _get_array_shape(header)
    stored_dtype = _get_stored_dtype(header)
    offset = max(header.get_data_offset(), header.single_vox_offset)
    # Truncation is checked first, because UnsupportedImageError implies a complete file.
    check_file_size(file, offset + math.prod(shape) * stored_dtype.itemsize)

    # As a frame, a volume is one row of the layout images, and is predicted from the previous volume.
    fits_in_slab = math.prod(shape[-3:]) <= SLAB_SAMPLE_COUNT
    prefers_volumes = options.frames_first or (fits_in_slab and not options.gray)  # `gray` would average the slices.
    has_volume_frames = prefers_volumes and math.prod(shape[:-3]) > 1
    letters = "TCYX" if has_volume_frames else "TZYX"
    if stored_dtype.names:  # RGB or RGBA.
        shape += (len(stored_dtype.names),)
        letters += "S"
        stored_dtype = stored_dtype[0]
    check_sample_dtype(stored_dtype)
    axes = Axes(options.axes, shape) if options.axes else create_axes(shape, letters)

    slope, intercept = header.get_slope_inter()
    scaling = IDENTITY_SCALING if slope is None else create_scaling(slope, intercept)
    spec = StackSpec(axes.stack_shape, stored_dtype.newbyteorder("="))
    array = RawArray(offset, spec, SampleEncoding(is_big_endian=header.endianness == ">"), scaling)
    image = create_empty_image(options, [scaling], pixel_size_millimeters=_get_pixel_size_millimeters(header))
    label_codes = (nibabel.nifti1.intent_codes.code["label"], nibabel.nifti1.intent_codes.code["neuroname"])
    lossless_reason = "its samples are labels" if header["intent_code"] in label_codes else ""
    return open_raw_source(file, [array], replace(image, axes=axes, lossless_reason=lossless_reason))


def _read_header(file: BinaryIO) -> Any:
    is_nifti2 = file.read(_NIFTI2_MAGIC_FIELD.stop)[_NIFTI2_MAGIC_FIELD] == b"n+2"
    header_class = nibabel.Nifti2Header if is_nifti2 else nibabel.Nifti1Header
    file.seek(0)
    # The checks of nibabel would print their findings, and reject fields that do not affect the samples.
    return header_class(read_exact(file, header_class.sizeof_hdr), check=False)


def _get_array_shape(header: Any) -> tuple[int, ...]:
    """Return the shape in row-major order, with at least two axes."""
    dimension_count = int(header["dim"][0])
    if not 1 <= dimension_count <= _MAX_DIMENSION_COUNT:
        raise ValueError(f"dim[0] is {dimension_count}; expected 1 to {_MAX_DIMENSION_COUNT}")
    lengths = [int(length) for length in header.get_data_shape()]
    if min(lengths) < 1:
        raise ValueError(f"the shape is {tuple(lengths)}; expected positive lengths")
    if lengths[:2] == [1, 1]:  # CIFTI and spectroscopy files would have one frame per sample.
        lengths = [length for length in lengths if length > 1]
    lengths += [1] * (2 - len(lengths))
    return tuple(reversed(lengths))


def _get_stored_dtype(header: Any) -> np.dtype:
    datatype_code = int(header["datatype"])
    if datatype_code not in nibabel.nifti1.data_type_codes.value_set():
        raise ValueError(f"datatype is {datatype_code}; expected a code of the NIfTI standard")
    return header.get_data_dtype()


def _get_pixel_size_millimeters(header: Any) -> list[float]:
    millimeters_per_unit = _MILLIMETERS_BY_UNIT_CODE.get(int(header["xyzt_units"]) & _SPATIAL_UNIT_MASK, 0)
    return [float(size) * millimeters_per_unit for size in header["pixdim"][1:3]]
