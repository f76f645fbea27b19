"""The subsets of a block to which the encoder fits its models. They consist of *runs* of consecutive samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.predictive.block_model import view_padded_rows
from imgcompress.codecs.predictive.kernels.constants import MARGIN_WIDTH, RUN_LENGTH, BlockLayout
from imgcompress.codecs.predictive.kernels.neighbors import gather_runs
from imgcompress.codecs.predictive.predictor import Offset

_FLAT_TEST_SAMPLE_COUNT = 24_000
_MIN_FLAT_FRACTION = 0.01
_MIN_FLAT_RULE_ACCURACY = 0.97  # Below this accuracy, the neighbors are noise that is equal by chance.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class RunSelection(NamedTuple):
    """The same number of runs for each group of rows."""

    row_indices: np.ndarray  # Groups × runs.
    columns: np.ndarray  # Groups × runs. The column of the first sample.
    is_included: np.ndarray  # Groups × runs × run length. It is false in flat neighborhoods.

    def select_groups(self, group_slice: slice) -> "RunSelection":
        """Return the runs of some groups."""
        return RunSelection(self.row_indices[group_slice], self.columns[group_slice], self.is_included[group_slice])


class BlockSampler:
    """A source of evenly distributed runs, which avoids the samples that the flat rule predicts.

    Parameters
    ----------
    levels : ndarray
        The padded buffer of the levels, with its margins filled.
    layout : BlockLayout
        The layout of `levels`. Its width is at least RUN_LENGTH.

    Attributes
    ----------
    uses_flat_rule : bool
        Whether the flat rule is expected to reduce the size.
    nonflat_fraction : float
        The fraction of the samples to which the flat rule does not apply.
    """

    def __init__(self, levels: np.ndarray, layout: BlockLayout) -> None:
        self.layout = layout
        self._runs_per_row = layout.width // RUN_LENGTH
        rows = view_padded_rows(levels, layout)
        self.uses_flat_rule = _is_flat_rule_accurate(rows)
        self.nonflat_fraction = 1.0
        self._is_nonflat = None
        if self.uses_flat_rule:
            self._is_nonflat = np.ones((layout.row_count, layout.width), bool)
            np.logical_not(_compute_flat_mask(rows[1:], rows[:-1]), out=self._is_nonflat[1:])
            self.nonflat_fraction = np.count_nonzero(self._is_nonflat) / self._is_nonflat.size

    def select_runs(self, row_indices: np.ndarray, row_counts: np.ndarray, sample_count: int) -> RunSelection:
        """Select about `sample_count` samples per group. The groups are `row_indices`, split into `row_counts`."""
        run_count = -(-sample_count // RUN_LENGTH)
        # The jitter prevents a stride that selects the same columns in all rows.
        run_numbers = np.arange(run_count)
        positions = (run_numbers + run_numbers * _GOLDEN_RATIO % 1) / run_count
        boundaries = np.append(0, row_counts.cumsum()) * self._runs_per_row
        candidates = None
        if self._is_nonflat is not None:
            centers = self._is_nonflat[:, RUN_LENGTH // 2 :: RUN_LENGTH]
            is_candidate = centers[row_indices, : self._runs_per_row].ravel()
            is_candidate[boundaries[:-1]] = True  # No group may be empty.
            candidates = np.flatnonzero(is_candidate)
            boundaries = candidates.searchsorted(boundaries)
        run_indices = boundaries[:-1, None] + (np.diff(boundaries)[:, None] * positions).astype(np.int64)
        if candidates is not None:
            run_indices = candidates[run_indices]
        row_positions, columns = np.divmod(run_indices, self._runs_per_row)
        columns *= RUN_LENGTH
        run_row_indices = row_indices[row_positions].astype(np.int64)
        if self._is_nonflat is None:
            is_included = np.ones((*columns.shape, RUN_LENGTH), bool)
        else:
            first_indices = run_row_indices * self.layout.width + columns
            is_included = self._is_nonflat.take(first_indices[..., None] + np.arange(RUN_LENGTH))
        return RunSelection(run_row_indices, columns, is_included)

    def gather_observations(
        self, buffer: np.ndarray, offsets: Sequence[Offset], runs: RunSelection, extra_variable_count: int = 0
    ) -> np.ndarray:
        """Return the output of `gather_runs`, followed by `extra_variable_count` uninitialized variables."""
        group_count, run_count, run_length = runs.is_included.shape
        observations = np.empty((group_count, len(offsets) + extra_variable_count, run_count, run_length))
        gather_runs(observations, buffer, self.layout, np.array(offsets, np.int64), runs.row_indices, runs.columns)
        return observations


def _compute_flat_mask(rows: np.ndarray, upper_rows: np.ndarray) -> np.ndarray:
    """Return where the left neighbor equals the upper and the upper right neighbor. The rows include their margins."""
    left_levels = rows[:, MARGIN_WIDTH - 1 : -MARGIN_WIDTH - 1]
    is_flat = left_levels == upper_rows[:, MARGIN_WIDTH:-MARGIN_WIDTH]
    is_flat &= left_levels == upper_rows[:, MARGIN_WIDTH + 1 : -MARGIN_WIDTH + 1]
    return is_flat


def _is_flat_rule_accurate(rows: np.ndarray) -> bool:
    if len(rows) == 1:
        return False
    sampled_row_count = min(-(-_FLAT_TEST_SAMPLE_COUNT // rows.shape[1]), len(rows) - 1)
    row_indices = 1 + ((np.arange(sampled_row_count) + 0.5) * (len(rows) - 1) / sampled_row_count).astype(np.intp)
    sampled_rows = rows[row_indices]
    is_flat = _compute_flat_mask(sampled_rows, rows[row_indices - 1])
    flat_count = np.count_nonzero(is_flat)
    if flat_count < _MIN_FLAT_FRACTION * is_flat.size:
        return False
    equals_left = sampled_rows[:, MARGIN_WIDTH:-MARGIN_WIDTH] == sampled_rows[:, MARGIN_WIDTH - 1 : -MARGIN_WIDTH - 1]
    return bool(np.count_nonzero(is_flat & equals_left) >= _MIN_FLAT_RULE_ACCURACY * flat_count)
