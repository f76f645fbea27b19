"""Parsing of a DICOM dataset, and the attributes that interpret its pixel data. No other attribute is ever read."""

from typing import Any, BinaryIO

import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement

from imgcompress.exceptions import InputError
from imgcompress.image.scaling import SampleScaling, create_scaling
from imgcompress.io.file_utils import TRUNCATED_MESSAGE, check_file_size, get_file_size, has_content

UNDEFINED_LENGTH = 0xFFFFFFFF

_PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_MAX_LOADED_VALUE_BYTES = 1 << 16
_TRANSFER_SYNTAXES_BY_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def read_dataset(file: BinaryIO) -> pydicom.FileDataset:
    """Parse a file without loading large values. Raise InputError if it is truncated, which pydicom tolerates."""
    file.seek(0)
    try:
        dataset = pydicom.dcmread(file, defer_size=_MAX_LOADED_VALUE_BYTES, force=True)
    except EOFError as error:
        raise InputError(f"{TRUNCATED_MESSAGE}: a value of undefined length has no delimiter") from error
    # pydicom would reopen the file by its name to load a deferred value.
    if dataset.buffer is None:
        dataset.buffer = file
    dataset.filename = None
    if get_transfer_syntax(dataset) != uid.DeflatedExplicitVRLittleEndian:
        _check_last_element(dataset, file)
    return dataset


def _check_last_element(dataset: pydicom.Dataset, file: BinaryIO) -> None:
    if not dataset:
        raise InputError(f"{TRUNCATED_MESSAGE}: it has no complete dataset in its {get_file_size(file):,} bytes")
    element = dataset.get_item(max(dataset.keys()), keep_deferred=True)
    if isinstance(element, RawDataElement) and element.length != UNDEFINED_LENGTH:
        end_offset = element.value_tell + element.length
        check_file_size(file, end_offset)
        if find_pixel_element(dataset) is None and has_content(file, end_offset):
            raise InputError(f"{TRUNCATED_MESSAGE}: the element at offset {end_offset:,} is incomplete")


def get_transfer_syntax(dataset: pydicom.FileDataset) -> uid.UID:
    """Return the declared transfer syntax, or else the one that pydicom has detected."""
    return dataset.file_meta.get("TransferSyntaxUID") or _TRANSFER_SYNTAXES_BY_ENCODING[dataset.original_encoding]  # type: ignore[index]


def find_pixel_element(dataset: pydicom.Dataset) -> Any:
    """Return the raw element with the pixel data without loading its value, or None."""
    keyword = next((keyword for keyword in _PIXEL_DATA_KEYWORDS if keyword in dataset), None)
    return None if keyword is None else dataset.get_item(keyword, keep_deferred=True)


def get_frame_attributes(dataset: pydicom.Dataset, sequence_keyword: str, frame_index: int = 0) -> pydicom.Dataset:
    """Return the functional group `sequence_keyword` of a frame of an enhanced image, or else `dataset`."""
    frame_groups = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame_index : frame_index + 1]
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    for groups in (*frame_groups, *shared_groups):
        if groups.get(sequence_keyword):
            return groups.get(sequence_keyword)[0]
    return dataset


def get_frame_scaling(dataset: pydicom.Dataset, frame_index: int) -> SampleScaling:
    """Return the rescale slope and intercept of a frame, or the scaling of a dose grid."""
    attributes = get_frame_attributes(dataset, "PixelValueTransformationSequence", frame_index)
    slope = dataset.get("DoseGridScaling") or attributes.get("RescaleSlope") or 1
    return create_scaling(slope, attributes.get("RescaleIntercept") or 0)


def get_unit(dataset: pydicom.Dataset) -> str:
    """Return the unit of the rescaled values, or an empty string if it is unspecified."""
    attributes = get_frame_attributes(dataset, "PixelValueTransformationSequence")
    unit = attributes.get("RescaleType") or dataset.get("DoseUnits") or dataset.get("Units")
    if not unit and dataset.get("Modality") == "CT" and "RescaleSlope" in attributes:
        return "HU"  # The CT Image module requires RescaleType for any other unit.
    # These are the defined terms. The attribute also allows free text, which could identify a patient.
    known_units = ("HU", "OD", "MGML", "Z_EFF", "ED", "EDW", "HU_MOD", "PCT", "GY", "BQML", "GML", "CNTS", "CPS")
    return unit if unit in known_units else ""
