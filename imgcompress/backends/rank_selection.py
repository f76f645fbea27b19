"""Rules that select a rank of at least 1 from `energies`, the squared singular values in descending order."""

import math

import numpy as np

_MIN_RELATIVE_ENERGY = 1e-13  # An energy below this fraction of the largest is rounding error, not noise.
_MIN_RELATIVE_GAP = 1e-10
_QUADRATURE_INTERVAL_COUNT = 2000


def select_rank_by_residual(energies: np.ndarray, total_energy: float, max_residual: float) -> int:
    """Return the smallest rank whose residual is at most `max_residual`, or else ``len(energies)``."""
    residuals = total_energy - np.cumsum(energies)
    insufficient_rank_count = int(np.count_nonzero(residuals > max_residual))
    return max(1, min(insufficient_rank_count + 1, len(energies)))


def select_rank_by_rule(rule: str, energies: np.ndarray, shape: tuple[int, int]) -> int:
    """Apply the rule "auto" or "mle" to all energies of a matrix with the degrees of freedom in `shape`."""
    short_side, long_side = sorted(shape)
    select_rank = select_gavish_donoho_rank if rule == "auto" else select_minka_rank
    return select_rank(energies[: max(1, short_side)], long_side)


def select_gavish_donoho_rank(energies: np.ndarray, long_side: int) -> int:
    """Apply the optimal hard threshold for white noise of unknown level, a multiple of the median singular value.

    Gavish and Donoho, "The optimal hard threshold for singular values is 4/√3", 2014.
    """
    beta = len(energies) / long_side  # The aspect ratio of the matrix.
    discriminant = beta**2 + 14 * beta + 1
    denominator = beta + 1 + math.sqrt(discriminant)
    known_noise_coefficient = 2 * (beta + 1) + 8 * beta / denominator
    median_singular_value = np.median(np.sqrt(energies))
    threshold = known_noise_coefficient / _compute_marchenko_pastur_median(beta) * median_singular_value**2
    threshold = max(threshold, _MIN_RELATIVE_ENERGY * energies[0])
    rank = int(np.count_nonzero(energies > threshold))
    return max(1, rank)


def _compute_marchenko_pastur_median(beta: float) -> float:
    """Compute the median of the Marchenko–Pastur distribution with aspect ratio `beta`."""
    # With x = 1 + β − 2√β cos t, the density is proportional to sin²t / x: smooth enough for the midpoint rule.
    edges = np.linspace(0, np.pi, _QUADRATURE_INTERVAL_COUNT + 1)
    angles = (edges[1:] + edges[:-1]) / 2
    eigenvalues = 1 + beta - 2 * math.sqrt(beta) * np.cos(angles)
    densities = np.sin(angles) ** 2 / eigenvalues
    cumulative_mass = np.cumsum(densities)
    median_angle = np.interp(cumulative_mass[-1] / 2, cumulative_mass, edges[1:])
    return 1 + beta - 2 * math.sqrt(beta) * math.cos(median_angle)


def select_minka_rank(energies: np.ndarray, sample_count: int) -> int:
    """Return the rank that maximizes the Laplace approximation of the evidence under probabilistic PCA.

    Minka, "Automatic choice of dimensionality for PCA", 2000.
    """
    nonzero_count = int(np.count_nonzero(energies > _MIN_RELATIVE_ENERGY * energies[0]))
    if nonzero_count < len(energies) or len(energies) == 1:
        return max(1, nonzero_count)  # Without noise, the evidence is unbounded at the exact rank.
    log_evidence = _compute_log_evidence(energies / energies[0], sample_count)
    return max(log_evidence, key=log_evidence.__getitem__, default=1)


def _compute_log_evidence(eigenvalues: np.ndarray, sample_count: int) -> dict[int, float]:
    """Compute the log evidence of every admissible rank. The sum over eigenvalue pairs is updated incrementally."""
    dimension = len(eigenvalues)
    log_eigenvalues = np.log(eigenvalues)
    tail_sums = np.cumsum(eigenvalues[::-1])[::-1]
    log_sample_count = math.log(sample_count)
    log_prior = 0.0
    pair_sum = 0.0
    log_evidence = {}
    for rank in range(1, dimension):
        retained_eigenvalues = eigenvalues[:rank]
        last_retained_eigenvalue = eigenvalues[rank - 1]
        noise_dimension = dimension - rank
        noise_variance = tail_sums[rank] / noise_dimension
        gamma_argument = (noise_dimension + 1) / 2
        log_prior += math.lgamma(gamma_argument) - gamma_argument * math.log(math.pi) - math.log(2)
        tail_gaps = _sum_log_gaps(last_retained_eigenvalue, eigenvalues[rank:], sample_count)
        inverse_gaps = _sum_log_gaps(1 / last_retained_eigenvalue, 1 / retained_eigenvalues[:-1], sample_count)
        pair_sum += tail_gaps + inverse_gaps
        if last_retained_eigenvalue - eigenvalues[rank] <= _MIN_RELATIVE_ENERGY:
            continue  # A rank cannot separate two equal eigenvalues.
        parameter_count = dimension * rank - rank * (rank + 1) / 2
        noise_gaps = _sum_log_gaps(1 / noise_variance, 1 / retained_eigenvalues, sample_count)
        log_hessian = pair_sum + noise_dimension * noise_gaps + parameter_count * log_sample_count
        log_determinant = log_eigenvalues[:rank].sum() + noise_dimension * math.log(noise_variance)
        log_likelihood = -sample_count / 2 * log_determinant
        log_gaussian_constant = (parameter_count + rank) / 2 * math.log(2 * math.pi)
        log_volume = log_gaussian_constant - log_hessian / 2 - rank / 2 * log_sample_count
        log_evidence[rank] = log_prior + log_likelihood + log_volume
    return log_evidence


def _sum_log_gaps(upper_value: float, lower_values: np.ndarray, sample_count: int) -> float:
    """Sum ``log(upper_value - lower_values)``.

    A gap of 0 would make the evidence infinite, so the sampling error replaces it.
    """
    gaps = upper_value - lower_values
    sampling_gap = upper_value / math.sqrt(sample_count)
    nonzero_gaps = np.where(gaps > _MIN_RELATIVE_GAP * upper_value, gaps, sampling_gap)
    return float(np.log(nonzero_gaps).sum())
