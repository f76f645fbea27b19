"""The common interface of the back ends, and the table that maps method names to implementations.

This module imports every solver, so decoders must not import it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.backends import nmf, pca, svd, vq
from imgcompress.backends.factors import Factors
from imgcompress.backends.matrix import ScaledMatrix
from imgcompress.backends.parameters import BackendOptions
from imgcompress.backends.solver import TruncatedSvdSolver
from imgcompress.options.target import Rank


class Backend(NamedTuple):
    """The functions that implement a factorization method.

    Attributes
    ----------
    factorize : callable
        ``factorize(matrix, ranks, options)`` returns one Factors per rank. A rank above the maximum is clipped.
    count_stored_values : callable
        ``count_stored_values(shape, rank)`` returns the number of values in the unquantized factors.
    export_factors : callable
        ``export_factors(factors)`` returns the factor arrays by their conventional names, such as "U" or "W".
    create_solver : callable or None
        ``create_solver(matrix, seed)`` returns a solver that computes further components on demand. Only truncatable
        methods have one.
    """

    factorize: Callable[[ScaledMatrix, Sequence[Rank], BackendOptions], list[Factors]]
    count_stored_values: Callable[[tuple[int, ...], int], int]
    export_factors: Callable[[Factors], dict[str, np.ndarray]]
    create_solver: Callable[[ScaledMatrix, int], TruncatedSvdSolver] | None = None


BACKENDS = {
    "svd": Backend(svd.factorize_matrix, svd.count_stored_values, svd.export_factors, svd.create_solver),
    "pca": Backend(pca.factorize_matrix, pca.count_stored_values, pca.export_factors, pca.create_solver),
    "nmf": Backend(nmf.factorize_matrix, nmf.count_stored_values, nmf.export_factors),
    "vq": Backend(vq.factorize_matrix, vq.count_stored_values, vq.export_factors),
}


def create_solver(method_name: str, matrix: ScaledMatrix, seed: int) -> TruncatedSvdSolver:
    """Create the solver of a truncatable method for `matrix`."""
    solver_factory = BACKENDS[method_name].create_solver
    if solver_factory is None:
        raise ValueError(f"method_name is {method_name!r}; expected a truncatable method (svd or pca)")
    return solver_factory(matrix, seed)
