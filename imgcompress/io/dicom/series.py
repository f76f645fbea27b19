"""The position of a DICOM image in its series."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom

from imgcompress.io.dicom.dataset import get_frame_attributes
from imgcompress.io.gzip_files import open_decompressed

_POSITION_DECIMALS = 3


class SlicePosition(NamedTuple):
    """The sort key of an image. `distance` is measured along the normal of the image plane, in millimeters."""

    series_uid: str
    distance: float
    instance_number: int


def read_slice_position(path: Path) -> SlicePosition:
    """Parse the header of a DICOM file. Missing attributes count as empty or 0."""
    with path.open("rb") as stream, open_decompressed(stream) as file:
        dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    position = get_frame_attributes(dataset, "PlanePositionSequence").get("ImagePositionPatient")
    orientation = get_frame_attributes(dataset, "PlaneOrientationSequence").get("ImageOrientationPatient")
    distance = 0.0
    if position and orientation:
        row_direction, column_direction = np.array(orientation, float).reshape(2, 3)
        normal = np.cross(row_direction, column_direction)
        distance = round(float(normal @ np.array(position, float)), _POSITION_DECIMALS)
    return SlicePosition(str(dataset.get("SeriesInstanceUID", "")), distance, int(dataset.get("InstanceNumber") or 0))
