"""The labels of the components in the plots of a basis."""

from collections.abc import Sequence

import numpy as np

from imgcompress.backends.factors import Factors
from imgcompress.report.formatting import format_percent


def format_component_labels(matrix_factors: Sequence[Factors]) -> tuple[list[str], str]:
    """Return a label such as "3: 5.2%" for each component of the first matrix, and a caption that explains the labels.

    The fractions are pooled over `matrix_factors`. They are fractions of the energy for svd, and otherwise of the
    variance.
    """
    first_factors = matrix_factors[0]
    uses_energy = first_factors.singular_values is not None and first_factors.mean is None
    rms_values = np.array([factors.rms if uses_energy else factors.centered_rms for factors in matrix_factors])
    sizes = [len(factors.codes) * factors.right.shape[1] for factors in matrix_factors]
    weights = np.square(rms_values / (rms_values.max() or 1)) * sizes
    pooled_fractions = np.zeros(first_factors.rank)
    for factors, weight in zip(matrix_factors, weights / (weights.sum() or 1), strict=True):
        fractions = factors.energy_ratio if uses_energy else factors.explained_variance_ratio
        pooled_fractions[: factors.rank] += weight * fractions[: first_factors.rank]
    labels = [
        f"{number}: {format_percent(fraction, 1 if abs(fraction) >= 0.01 else 2)}"
        for number, fraction in enumerate(pooled_fractions.tolist(), start=1)
    ]
    measure_name = "energy" if uses_energy else "variance"
    return labels, f"Each component has its number and its fraction of the {measure_name}."
