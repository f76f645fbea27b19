"""The thresholds and the matrix names of a spectrum, as the table, the plot and the page present them."""

from typing import TYPE_CHECKING

from imgcompress.options.target import TargetKind
from imgcompress.report.formatting import format_threshold

if TYPE_CHECKING:
    import numpy as np

    from imgcompress.analysis.spectrum import Curve, Spectrum, ThresholdRanks

RGB_LABELS = ("red", "green", "blue")


def group_thresholds(spectrum: "Spectrum") -> dict[TargetKind, list["ThresholdRanks"]]:
    """Return the thresholds by kind. The first key is the measure that a report leads with."""
    thresholds_by_kind: dict[TargetKind, list[ThresholdRanks]] = {}
    for threshold in spectrum.thresholds:
        thresholds_by_kind.setdefault(threshold.target.kind, []).append(threshold)
    return thresholds_by_kind


def get_cumulative_fractions(curve: "Curve", kind: TargetKind) -> "np.ndarray":
    """Return the fraction of the energy or of the variance at each rank."""
    return curve.energy if kind == TargetKind.ENERGY else curve.cumulative


def format_threshold_rank(threshold: "ThresholdRanks") -> str:
    """Return the fraction and the pooled rank, such as "95% at rank 38"."""
    return f"{format_threshold(threshold.target.value)} at rank {threshold.pooled_rank}"


def list_matrix_labels(spectrum: "Spectrum") -> list[str]:
    """Return a name for each matrix. Numbers start at 1."""
    matrix_count = len(spectrum.curves)
    if spectrum.frames == 1 and matrix_count == len(RGB_LABELS):
        return list(RGB_LABELS)
    noun = "matrix"
    if spectrum.frames == 1:
        noun = "band"
    elif spectrum.frames == matrix_count:
        noun = "frame"
    return [f"{noun} {number}" for number in range(1, matrix_count + 1)]
