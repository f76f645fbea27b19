"""Options of the back ends, and validation of the arguments of the public factorization functions."""

from typing import NamedTuple

from imgcompress.exceptions import UsageError
from imgcompress.options.methods import DEFAULT_LOSS, DEFAULT_MAX_ITER, DEFAULT_TOL, LOSSES, METHODS, parse_ranks
from imgcompress.options.target import EnergyFraction, Rank
from imgcompress.utils.units import parse_choice, parse_fraction, parse_integer, parse_number


class BackendOptions(NamedTuple):
    """The options of all back ends. A back end ignores the options that do not apply to it."""

    seed: int = 0
    loss: str = DEFAULT_LOSS
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL


def parse_backend_options(
    *, seed: object, loss: object = None, max_iter: object = None, tol: object = None
) -> BackendOptions:
    """Validate options that are passed as numbers or as text. None selects the default."""
    options = BackendOptions()
    if seed is not None:
        options = options._replace(seed=parse_integer("seed", seed, 0))
    if loss is not None:
        options = options._replace(loss=parse_choice("loss", loss, LOSSES))
    if max_iter is not None:
        options = options._replace(max_iter=parse_integer("max_iter", max_iter, 0))
    if tol is not None:
        options = options._replace(tol=parse_number("tol", tol))
    if options.tol < 0:
        raise UsageError(f"tol must be at least 0, not {options.tol:g}")
    return options


def parse_rank_or_fraction(method_name: str, rank: object, variance: object, energy: object = None) -> Rank | None:
    """Return the rank, the variance fraction or the energy fraction, whichever is specified, or None if none is."""
    values_by_name = {"rank": rank, "variance": variance, "energy": energy}
    specified_targets = [f"{name} {value}" for name, value in values_by_name.items() if value is not None]
    if len(specified_targets) > 1:
        raise UsageError(f"specify one target, not both {specified_targets[0]} and {specified_targets[1]}")
    if variance is not None:
        return parse_fraction("variance", variance)
    if energy is not None:
        return EnergyFraction(parse_fraction("energy", energy))
    return None if rank is None else parse_rank(method_name, rank)


def parse_rank(method_name: str, rank: object) -> Rank:
    """Parse a positive integer, or the name of a rank selection rule that the method supports.

    A list, which `approximate` accepts, is valid if it contains one distinct rank.
    """
    if type(rank) is int:
        return parse_integer("rank", rank, 1)
    method = METHODS[method_name]
    targets = parse_ranks(method, rank)
    if len(targets) > 1:
        variance_hint = " or a variance" if method.is_truncatable else ""
        raise UsageError(f"{method_name}() requires one rank{variance_hint}, not the ranks {rank}")
    return targets[0].to_rank()
