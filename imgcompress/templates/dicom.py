"""The template of a DICOM file. Only marking it as lossy requires pydicom."""

import io
import uuid
from typing import TYPE_CHECKING, Self

from imgcompress.image.source import ImageSource
from imgcompress.templates.base import LossyEncoding
from imgcompress.templates.raw import RawTemplate
from imgcompress.templates.sparse_file import SparseFile

if TYPE_CHECKING:
    from pydicom import Dataset

_COMPRESSION_METHOD = "IMGCOMPRESS"
_MAX_DESCRIPTION_LENGTH = 1024
_UUID_ROOT = "2.25"  # PS3.5, section B.2.


class DicomTemplate(RawTemplate):
    """A raw template whose single hole is the value of the pixel data element."""

    def mark_lossy(self, source: ImageSource, encoding: LossyEncoding) -> Self:
        import pydicom

        (hole,) = self._sparse_file.holes
        retained_data = self._sparse_file.retained_data
        prefix_file = io.BytesIO(retained_data[: hole.offset])
        dataset = pydicom.dcmread(prefix_file, stop_before_pixels=True, force=True)
        pixel_element_offset = prefix_file.tell()

        ratio = hole.size_bytes / encoding.payload_bytes
        _describe_derivation(dataset, f"Lossy compression with imgcompress ({encoding.description})", ratio)
        # The same input and options yield the same UID, and thus the same bytes.
        seed = f"{source.file_info.digest.hex()} {encoding.description} {encoding.payload_bytes}"
        _replace_instance_uid(dataset, f"{_UUID_ROOT}.{uuid.uuid5(uuid.NAMESPACE_OID, seed).int}")

        header_file = io.BytesIO()
        dataset.save_as(header_file)
        header = header_file.getvalue()
        shifted_hole = hole._replace(offset=hole.offset + len(header) - pixel_element_offset)
        return type(self)(SparseFile([shifted_hole], header + retained_data[pixel_element_offset:]), self._encodings)


def _describe_derivation(dataset: "Dataset", description: str, ratio: float) -> None:
    """Set the attributes of PS3.3, section C.7.6.1.1.5. Each lossy step appends one ratio and one method."""
    was_lossy = dataset.get("LossyImageCompression") == "01"
    previous_ratios = _list_values(dataset, "LossyImageCompressionRatio") if was_lossy else []
    previous_methods = _list_values(dataset, "LossyImageCompressionMethod") if was_lossy else []
    dataset.LossyImageCompression = "01"
    dataset.LossyImageCompressionRatio = [*previous_ratios, f"{ratio:.4g}"]
    dataset.LossyImageCompressionMethod = [*previous_methods, _COMPRESSION_METHOD]

    dataset.ImageType = ["DERIVED", *(_list_values(dataset, "ImageType")[1:] or ["SECONDARY"])]
    # In an enhanced image, the image type summarizes the types of the frames.
    for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for groups in dataset.get(keyword) or []:
            for element in groups.iterall():
                if element.keyword == "FrameType" and element.VM > 1:
                    element.value = ["DERIVED", *element.value[1:]]
    descriptions = [*_list_values(dataset, "DerivationDescription"), description]
    dataset.DerivationDescription = "; ".join(descriptions)[:_MAX_DESCRIPTION_LENGTH]


def _replace_instance_uid(dataset: "Dataset", instance_uid: str) -> None:
    """Give `dataset` a new SOP instance UID, and a reference to its previous one."""
    import pydicom

    if dataset.get("SOPClassUID") and dataset.get("SOPInstanceUID"):
        reference = pydicom.Dataset()
        reference.ReferencedSOPClassUID = dataset.SOPClassUID
        reference.ReferencedSOPInstanceUID = dataset.SOPInstanceUID
        dataset.SourceImageSequence = [*(dataset.get("SourceImageSequence") or []), reference]
    dataset.SOPInstanceUID = instance_uid
    if dataset.file_meta:
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID


def _list_values(dataset: "Dataset", keyword: str) -> list[str]:
    if keyword not in dataset or dataset[keyword].is_empty:
        return []
    element = dataset[keyword]
    return list(element.value) if element.VM > 1 else [element.value]
