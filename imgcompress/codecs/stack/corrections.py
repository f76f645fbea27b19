"""Serialization of a sparse integer array as the lengths of its zero runs and its nonzero values."""

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_deflated, serialize_integer_rows, serialize_varint

_ESCAPE_GAP = 255  # Part of the format. The excess of a gap over this length is stored separately.


def serialize_corrections(corrections: np.ndarray) -> bytes:
    """Serialize the 1-D integer array `corrections`, without its length."""
    indices = np.flatnonzero(corrections)
    if not len(indices):
        return serialize_varint(0)
    gaps = np.diff(indices, prepend=-1) - 1
    clipped_gaps = np.minimum(gaps, _ESCAPE_GAP).astype(np.uint8)
    sections = [serialize_varint(len(indices)), serialize_deflated(clipped_gaps.data, run_length_only=True)]
    gap_excesses = gaps[gaps >= _ESCAPE_GAP] - _ESCAPE_GAP
    if len(gap_excesses):
        sections.append(serialize_integer_rows(gap_excesses[None]))
    values = corrections[indices]
    sections.append(np.packbits(values < 0).tobytes())
    sections.append(serialize_integer_rows(np.abs(values)[None] - 1))
    return b"".join(sections)


def parse_corrections(reader: BinaryReader, sample_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the float64 values of the nonzero elements of an array of length `sample_count`."""
    correction_count = reader.read_varint("correction_count", 0, sample_count)
    if not correction_count:
        return np.zeros(0, np.intp), np.zeros(0)
    gap_data = reader.read_deflated("correction_gaps", correction_count)
    gaps = np.frombuffer(gap_data, np.uint8).astype(np.int64)
    del gap_data
    escape_indices = np.flatnonzero(gaps == _ESCAPE_GAP)
    if len(escape_indices):
        (gap_excesses,) = reader.read_integer_rows("correction_gap_excesses", 1, len(escape_indices))
        gaps[escape_indices] += gap_excesses.astype(np.int64).clip(0, sample_count)
    indices = (gaps + 1).cumsum() - 1
    if indices[-1] >= sample_count:
        raise DamagedFileError(f"the last correction index is {indices[-1]}; expected less than {sample_count}")
    sign_data = reader.read_bytes("correction_signs", -(-correction_count // 8))
    sign_bits = np.unpackbits(np.frombuffer(sign_data, np.uint8), count=correction_count)
    (magnitudes,) = reader.read_integer_rows("correction_magnitudes", 1, correction_count)
    magnitudes = magnitudes + 1.0
    return indices, magnitudes * (1 - 2.0 * sign_bits)
