"""The constraint that an encoding must satisfy."""

from enum import StrEnum
from typing import NamedTuple

# Like scikit-learn's n_components: a component count, a fraction of the variance, or the rule "auto" or "mle".
Rank = int | float | str


class EnergyFraction(float):
    """A `Rank` that is a fraction of the energy Σσ². A plain float is a fraction of the variance."""


class TargetKind(StrEnum):
    """The quantity that a target constrains. The values are stored in the `made` chunk, and are part of the format."""

    RANK = "rank"
    AUTO = "auto"  # The rank at the Gavish-Donoho threshold.
    MLE = "mle"  # The rank with Minka's maximum likelihood.
    VARIANCE = "variance"  # The fraction of the sum of squares about the column means.
    ENERGY = "energy"  # The fraction of Σσ², the sum of squares about 0.
    PSNR = "psnr"
    BAND_PSNR = "band_psnr"  # The PSNR of each band relative to the range of that band.
    SIZE = "size"
    RATIO = "ratio"
    QUALITY = "quality"
    MAX_ERROR = "max_error"  # In the units of the samples.
    MAX_RELATIVE_ERROR = "max_share"  # As a fraction of the range of each band.
    LOSSLESS = "lossless"
    PHOTO_QUALITY = "photo_quality"  # A quality for 8-bit images from a lossy format, and otherwise lossless.


RANK_RULES = (TargetKind.AUTO, TargetKind.MLE)
RANK_KINDS = (TargetKind.RANK, *RANK_RULES, TargetKind.VARIANCE, TargetKind.ENERGY)
ERROR_BOUND_KINDS = (TargetKind.MAX_ERROR, TargetKind.MAX_RELATIVE_ERROR)
# These constrain every sample, including the color of transparent pixels.
PER_SAMPLE_KINDS = (TargetKind.LOSSLESS, *ERROR_BOUND_KINDS)


class Target(NamedTuple):
    """A constraint on rank, distortion or size. `value` is 0 for the kinds that have no parameter."""

    kind: TargetKind
    value: float = 0

    def to_rank(self) -> Rank:
        """Return the back end's rank argument for a target whose kind is in RANK_KINDS."""
        if self.kind == TargetKind.RANK:
            return int(self.value)
        if self.kind == TargetKind.VARIANCE:
            return self.value
        if self.kind == TargetKind.ENERGY:
            return EnergyFraction(self.value)
        if self.kind in RANK_RULES:
            return self.kind.value
        raise ValueError(f"target kind is {self.kind}; expected one of {', '.join(RANK_KINDS)}")
