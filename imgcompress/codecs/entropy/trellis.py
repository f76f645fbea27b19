"""Multi-lane trellis-coded quantization (Marcellin and Fischer, 1990).

Each lane of the entropy coder has a state that selects one of two coarse quantizers, and the parity of each index
determines the next state. The encoder searches for the minimum-cost path, which achieves nearly the combined accuracy
of both quantizers at the rate of one. Magnitudes are in quantization steps, and costs are in squared steps.
"""

from collections.abc import Sequence

import numpy as np

from imgcompress.codecs.entropy.tokens import EXTRA_BITS, tokenize_magnitudes

_COST_PER_BIT = 0.27  # The Lagrange multiplier of the rate.

# Ungerboeck's 32-state code for one dimension.
_STATE_COUNT = 32
_FEEDBACK_TAPS = 18
_INPUT_TAPS = 4


def _compute_next_state(state: int, parity: int) -> int:
    feedback_bits = (state & 1) * _FEEDBACK_TAPS
    input_bits = parity * _INPUT_TAPS
    return (state >> 1) ^ feedback_bits ^ input_bits


# The shape is states × parities. The least significant bit of a state is its quantizer.
NEXT_STATE = np.array([[_compute_next_state(state, parity) for parity in (0, 1)] for state in range(_STATE_COUNT)])

# The first incoming branch of every state, then the second. The subset of a branch is 2 × quantizer + parity.
_INCOMING_BRANCHES = np.argsort(NEXT_STATE.ravel(), kind="stable").reshape(_STATE_COUNT, 2).T.ravel()
_BRANCH_SOURCES, _BRANCH_PARITIES = np.divmod(_INCOMING_BRANCHES, 2)
_BRANCH_SUBSETS = 2 * (_BRANCH_SOURCES & 1) + _BRANCH_PARITIES

# The subsets are periodic, so magnitudes beyond the cost table reuse the costs of its last period.
_SUBSET_PERIOD = 4
_MAX_TABLE_MAGNITUDE = 24
_BINS_PER_STEP = 16
_BIN_COUNT = _MAX_TABLE_MAGNITUDE * _BINS_PER_STEP
_PERIOD_BIN_COUNT = _SUBSET_PERIOD * _BINS_PER_STEP
_LAST_PERIOD_START = _BIN_COUNT - _PERIOD_BIN_COUNT


class TrellisCostTable:
    """The optimal quantized magnitude and its rate-distortion cost, for each subset, frequency table and input bin.

    Parameters
    ----------
    bit_costs : ndarray of shape (family_count, table_count, TOKEN_COUNT)
        The code length of each token in bits. Families 0 and 1 belong to the two quantizers.

    Attributes
    ----------
    costs, magnitudes : ndarray of shape (4, table_count * bin_count)
        The minimum cost in squared steps, and the quantized magnitude that has this cost.
    """

    def __init__(self, bit_costs: np.ndarray) -> None:
        bin_centers = (np.arange(_BIN_COUNT) + 0.5) / _BINS_PER_STEP
        subset_costs = []
        subset_magnitudes = []
        for quantizer, parity in np.ndindex(2, 2):
            level_indices = np.arange(parity, _MAX_TABLE_MAGNITUDE // 2 + 4, 2)
            subset_levels = np.maximum(2 * level_indices - quantizer, 0)
            # The candidates are the nearest levels of the subset below and above each bin center.
            upper_indices = np.maximum(np.searchsorted(subset_levels, bin_centers), 1)
            candidates = subset_levels[[upper_indices - 1, upper_indices]]
            tokens = tokenize_magnitudes(candidates.ravel()).reshape(candidates.shape)
            sign_bits = candidates > 0
            rates = bit_costs[quantizer][:, tokens] + EXTRA_BITS[tokens] + sign_bits
            costs = (candidates - bin_centers) ** 2 + _COST_PER_BIT * rates
            subset_costs.append(costs.min(axis=1).ravel())
            best_magnitudes = np.where(costs[:, 0] <= costs[:, 1], candidates[0], candidates[1])
            subset_magnitudes.append(best_magnitudes.ravel())
        self.costs = np.array(subset_costs, np.float32)
        self.magnitudes = np.array(subset_magnitudes, np.uint8)


def quantize_magnitudes(
    magnitudes: np.ndarray, table_indices: np.ndarray, rounds: Sequence[slice], cost_table: TrellisCostTable
) -> tuple[np.ndarray, np.ndarray]:
    """Quantize magnitudes along the minimum-cost path of each lane.

    Parameters
    ----------
    magnitudes : ndarray of shape (value_count,)
        Nonnegative values in quantization steps, in coding order.
    table_indices : ndarray of shape (value_count,)
        The frequency table of each value.
    rounds : sequence of slice
        Consecutive slices of the values. Element i of a round belongs to lane i.
    cost_table : TrellisCostTable
        The rate-distortion costs of the frequency tables.

    Returns
    -------
    quantized_magnitudes, quantizers : ndarray of shape (value_count,)
        The integer magnitudes, and the quantizer (0 or 1) of each one.
    """
    large_positions = np.flatnonzero(magnitudes >= _MAX_TABLE_MAGNITUDE)
    large_bins = (magnitudes[large_positions] * _BINS_PER_STEP).astype(np.int64)
    period_counts, bins_in_period = np.divmod(large_bins - _LAST_PERIOD_START, _PERIOD_BIN_COUNT)
    del large_bins
    bins = (magnitudes.clip(0, _MAX_TABLE_MAGNITUDE) * _BINS_PER_STEP).astype(np.int32)
    bins[large_positions] = _LAST_PERIOD_START + bins_in_period
    bins += table_indices.astype(np.int32) * _BIN_COUNT
    subsets = _find_min_cost_path(cost_table.costs, bins, rounds)
    bins += subsets.astype(np.int32) * cost_table.magnitudes.shape[1]
    magnitude_limit = _SUBSET_PERIOD * int(period_counts.max(initial=0)) + 2 * _MAX_TABLE_MAGNITUDE
    quantized_magnitudes = cost_table.magnitudes.take(bins).astype(np.min_scalar_type(-magnitude_limit))
    quantized_magnitudes[large_positions] += _SUBSET_PERIOD * period_counts
    return quantized_magnitudes, subsets >> 1


def _find_min_cost_path(costs: np.ndarray, bins: np.ndarray, rounds: Sequence[slice]) -> np.ndarray:
    """Return the subset of each value, by the Viterbi algorithm in all lanes. `costs` has shape subsets × bins."""
    lane_count = max(round_slice.stop - round_slice.start for round_slice in rounds)
    path_costs = np.full((_STATE_COUNT, lane_count), np.inf, np.float32)
    path_costs[0] = 0
    decisions = []
    for round_slice in rounds:
        active_costs = path_costs[:, : round_slice.stop - round_slice.start]
        branch_costs = active_costs.take(_BRANCH_SOURCES, axis=0)
        branch_costs += costs.take(bins[round_slice], axis=1).take(_BRANCH_SUBSETS, axis=0)
        first_branch_costs = branch_costs[:_STATE_COUNT]
        second_branch_costs = branch_costs[_STATE_COUNT:]
        decisions.append(np.packbits(second_branch_costs < first_branch_costs))
        np.minimum(first_branch_costs, second_branch_costs, out=active_costs)

    states = path_costs.argmin(axis=0)
    lane_indices = np.arange(lane_count)
    branches = np.empty(len(bins), np.uint8)
    for round_slice, packed_decisions in zip(reversed(rounds), reversed(decisions), strict=True):
        active_count = round_slice.stop - round_slice.start
        active_states = states[:active_count]
        decision_indices = active_states * active_count + lane_indices[:active_count]
        uses_second_branch = np.unpackbits(packed_decisions).take(decision_indices)
        round_branches = uses_second_branch * np.uint8(_STATE_COUNT) + active_states
        branches[round_slice] = round_branches
        _BRANCH_SOURCES.take(round_branches, out=active_states, mode="wrap")
    return _BRANCH_SUBSETS.astype(np.uint8).take(branches)
