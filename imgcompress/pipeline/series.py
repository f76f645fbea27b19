"""The order of the members of a collection that contains DICOM series."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from imgcompress.exceptions import InputError
from imgcompress.io.registry import identify_format
from imgcompress.io.warning_filters import suppress_decoder_warnings
from imgcompress.pipeline.files import read_signature


def compute_slice_order(paths: Sequence[Path]) -> list[int]:
    """Return the indices of `paths` with the images of each series together and in slice order.

    Series remain in the order of their first files. Unless all files are readable DICOM files, no index moves.
    """
    indices = list(range(len(paths)))
    if len(paths) < 2 or not all(map(_is_dicom_file, paths)):
        return indices
    # Reading the collection reports a missing library or a damaged file, with the name of that file.
    with suppress(Exception), suppress_decoder_warnings():
        from imgcompress.io.dicom.series import read_slice_position

        positions = list(map(read_slice_position, paths))
        first_indices: dict[str, int] = {}
        sort_keys = []
        for index, (series_uid, distance, instance_number) in enumerate(positions):
            series_index = first_indices.setdefault(series_uid, index)
            sort_keys.append((series_index, distance, instance_number))
        indices.sort(key=sort_keys.__getitem__)
    return indices


def _is_dicom_file(path: Path) -> bool:
    try:
        return path.is_file() and identify_format(read_signature(path)) == "dicom"
    except (InputError, OSError):
        return False
