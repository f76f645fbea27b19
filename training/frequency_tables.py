"""The frequency tables of the entropy coder, fitted to token counts of shape (families, tables, tokens)."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from imgcompress.codecs.entropy.rans import PRECISION_BITS
from imgcompress.codecs.entropy.tokens import FIRST_INDEX, TOKEN_COUNT
from imgcompress.codecs.patch.context_model import CENTER_TABLE_INDEX, TABLE_COUNT, TABLES_PER_OCTAVE
from imgcompress.codecs.patch.masking import STEP_INDEX_COUNT

_FLAG_TOKEN_COUNT = 2
# The families are the values of the two quantizers, the flags and the step indices.
_FAMILY_TOKEN_COUNTS = np.array([TOKEN_COUNT, TOKEN_COUNT, _FLAG_TOKEN_COUNT, STEP_INDEX_COUNT])
_FREQUENCY_SUM = 1 << PRECISION_BITS

_CENTER_STEP_INDEX = 3  # The mean of the prior at the center table.
_TABLES_PER_STEP_INDEX = 8
# The weights of the prior, in tokens per table.
_FREQUENCY_PSEUDOCOUNT = 30
_GRADIENT_PSEUDOCOUNT = 300
_SMOOTHING_SIGMA = 1  # In tables.
_MAX_COST_GRADIENT = 1.5  # In nats per table. The limit prevents rare outliers from destabilizing the weights.


def _compute_prior() -> np.ndarray:
    """Return the prior probabilities, with shape (families, tables, tokens).

    Depending on the family, the table index determines the mean quantization index of a value, the odds of a flag, or
    the mean step index.
    """
    table_offsets = np.arange(TABLE_COUNT)[:, None] + 0.5 - CENTER_TABLE_INDEX
    odds = 2 ** (table_offsets / TABLES_PER_OCTAVE)
    probabilities = odds / (1 + odds)

    # Values have a geometric distribution. Each pair of tokens covers the even and the odd indices of one range.
    tail_probabilities = probabilities ** np.append(FIRST_INDEX[::2], np.inf)
    range_probabilities = -np.diff(tail_probabilities)
    even_token_probabilities = range_probabilities / (1 + probabilities)
    value_prior = even_token_probabilities.repeat(2, axis=1)
    value_prior[:, 1::2] *= probabilities

    flag_prior = np.zeros(value_prior.shape)
    flag_prior[:, :_FLAG_TOKEN_COUNT] = np.hstack([1 - probabilities, probabilities])

    deviations = np.arange(STEP_INDEX_COUNT) - _CENTER_STEP_INDEX - table_offsets / _TABLES_PER_STEP_INDEX
    step_index_prior = np.zeros(value_prior.shape)
    step_index_prior[:, :STEP_INDEX_COUNT] = np.exp(-np.square(deviations) / 2)
    step_index_prior /= step_index_prior.sum(axis=1, keepdims=True)
    return np.array([value_prior, value_prior, flag_prior, step_index_prior])


PRIOR_PROBABILITIES = _compute_prior()


def compute_frequencies(token_counts: np.ndarray) -> np.ndarray:
    """Return uint16 frequencies that sum to `2 ** PRECISION_BITS` in each table, and are positive for valid tokens.

    The prior determines the tables that have few tokens in `token_counts`.
    """
    posterior_counts = token_counts + _FREQUENCY_PSEUDOCOUNT * PRIOR_PROBABILITIES
    probabilities = posterior_counts / posterior_counts.sum(axis=2, keepdims=True)
    is_valid_token = np.broadcast_to(np.arange(TOKEN_COUNT) < _FAMILY_TOKEN_COUNTS[:, None, None], probabilities.shape)
    unreserved_frequency = _FREQUENCY_SUM - is_valid_token.sum(axis=2, keepdims=True)
    proportional_frequencies = (probabilities * unreserved_frequency).astype(np.int64)
    frequencies = is_valid_token + proportional_frequencies

    # The most frequent token of each table receives the rounding remainder.
    remainders = _FREQUENCY_SUM - frequencies.sum(axis=2)
    family_indices, table_indices = np.indices(remainders.shape)
    frequencies[family_indices, table_indices, posterior_counts.argmax(axis=2)] += remainders
    return frequencies.astype(np.uint16)


def compute_cost_gradients(token_counts: np.ndarray) -> np.ndarray:
    """Return the float32 derivative of the cost of each token with respect to the table index, in nats per table."""
    smoothed_counts = gaussian_filter1d(token_counts, _SMOOTHING_SIGMA, axis=1)
    posterior_counts = smoothed_counts + _GRADIENT_PSEUDOCOUNT * PRIOR_PROBABILITIES
    with np.errstate(all="ignore"):
        costs = np.log(posterior_counts.sum(axis=2, keepdims=True) / posterior_counts)
        gradients = np.gradient(costs, axis=1)
    gradients = np.nan_to_num(gradients, nan=-_MAX_COST_GRADIENT)
    gradients = gradients.clip(-_MAX_COST_GRADIENT, _MAX_COST_GRADIENT).astype(np.float32)
    # Table indices are clipped, so an output beyond the first or the last table cannot reduce the cost.
    gradients[:, 0] = np.minimum(gradients[:, 0], 0)
    gradients[:, -1] = np.maximum(gradients[:, -1], 0)
    return gradients
