"""The entry point of the low-rank encoder, which dispatches on the kind of target."""

from collections.abc import Iterable, Sequence
from typing import cast

from imgcompress.codecs.base import Candidate
from imgcompress.codecs.lowrank.fixed_rank import encode_at_ranks
from imgcompress.codecs.lowrank.matrices import MatrixSet
from imgcompress.codecs.lowrank.rate_allocation import encode_at_band_psnr, encode_at_size_or_psnr
from imgcompress.image.data import ImageData
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.options.target import Target, TargetKind
from imgcompress.options.types import FactorizationOptions

_POOLED_TARGET_KINDS = (TargetKind.PSNR, TargetKind.SIZE)  # These constrain a total over all planes.
_LOW_DYNAMIC_RANGE_THRESHOLD = 1 / 8  # The range of a plane divided by the peak of its stack.


def create_candidates(
    image: ImageData, targets: Sequence[Target], options: FactorizationOptions
) -> Iterable[Candidate]:
    """Encode `image` with svd, pca, nmf or vq.

    Parameters
    ----------
    image : ImageData
        The image to encode.
    targets : sequence of Target
        One target, or several ranks. A size target limits the payload alone.
    options : FactorizationOptions
        The method and its options. If `options.basis` is set, it must be the result of `create_basis`, and the image is
        projected on it instead of being factorized.

    Returns
    -------
    iterable of Candidate
        One candidate per target. The candidates for ranks are created during iteration.

    Raises
    ------
    SizeError
        If the smallest payload exceeds a size target.
    TargetError
        If the finest step does not reach a PSNR target.
    InputError
        During iteration, if the matrices of the image do not match the basis.
    """
    stacks = image.preprocessed_stacks
    if options.basis is not None:
        from imgcompress.codecs.lowrank.projection import Basis, encode_projections

        basis = cast(Basis, options.basis)
        matrix_set = MatrixSet(stacks, options, per_plane=basis.is_per_plane)
        return encode_projections(matrix_set, basis, targets)
    target = targets[0]
    matrix_set = MatrixSet(stacks, options, per_plane=_should_encode_per_plane(stacks, target, options))
    if target.kind == TargetKind.BAND_PSNR:
        return [encode_at_band_psnr(matrix_set, target.value)]
    if target.kind in _POOLED_TARGET_KINDS:
        return [encode_at_size_or_psnr(matrix_set, target)]
    return encode_at_ranks(matrix_set, targets)


def _should_encode_per_plane(
    stacks: Sequence[PreprocessedStack], target: Target, options: FactorizationOptions
) -> bool:
    """Return whether to encode the planes separately, which a pooled target or a requested layout can prevent."""
    if target.kind in _POOLED_TARGET_KINDS or options.layout not in ("planes", options.method.default_layout):
        return False
    return target.kind == TargetKind.BAND_PSNR or any(map(_has_low_dynamic_range_plane, stacks))


def _has_low_dynamic_range_plane(stack: PreprocessedStack) -> bool:
    plane_ranges = stack.relative_plane_ranges
    has_low_dynamic_range = (plane_ranges > 0) & (plane_ranges < _LOW_DYNAMIC_RANGE_THRESHOLD)
    return bool(has_low_dynamic_range.any())
