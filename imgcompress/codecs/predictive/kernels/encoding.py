"""The three passes of the encoder over a block. `codes` and `symbols` have one element per sample, without padding."""

import numpy as np

from imgcompress.codecs.predictive.kernels.compilation import compile_inline, compile_kernel
from imgcompress.codecs.predictive.kernels.constants import (
    BIT_WIDTH_COLUMN,
    FIRST_CODE_COLUMN,
    FLAT_BIN,
    FREQUENCY_COLUMN,
    MIN_STATE,
    SLOT_BITS,
    START_COLUMN,
    WORD_BITS,
    BlockLayout,
    BlockModel,
    TokenTables,
)
from imgcompress.codecs.predictive.kernels.modeling import (
    complete_sum,
    compute_bin,
    compute_magnitude,
    encode_residual,
    is_flat_neighborhood,
    split_prediction,
    start_level_row,
    start_scale_row,
)
from imgcompress.codecs.predictive.kernels.neighbors import locate_reference_row, locate_row
from imgcompress.codecs.predictive.kernels.primitives import load_element, load_entry_field, store_element

_MAX_STATE_BITS = MIN_STATE.bit_length() - 1 + WORD_BITS


@compile_inline
def _complete_stored_sum(
    sums: np.ndarray, column: int, weights: tuple[int, int], buffer: np.ndarray, row_start: int
) -> int:
    left = load_element(buffer, row_start + column - 1)
    second_left = load_element(buffer, row_start + column - 2)
    return complete_sum(sums, column, weights, left, second_left)


@compile_kernel
def compute_residuals(
    codes: np.ndarray,
    symbols: np.ndarray,
    magnitudes: np.ndarray,
    sums: np.ndarray,
    levels: np.ndarray,
    layout: BlockLayout,
    model: BlockModel,
) -> None:
    """Write the residual codes, the magnitudes without margins, and to `symbols` the fraction bins or FLAT_BIN."""
    for row_index in range(layout.row_count):
        weights = start_level_row(sums, levels, layout, model, row_index)
        row_start = locate_row(layout, row_index)
        reference_start = locate_reference_row(layout, row_index)
        output_start = row_index * layout.width
        for column in range(layout.width):
            prediction = _complete_stored_sum(sums, column, weights, levels, row_start)
            predicted_level, sign_mask, fraction_bin = split_prediction(prediction, model.max_level)
            left_level = load_element(levels, row_start + column - 1)
            is_flat = is_flat_neighborhood(levels, reference_start + column, left_level) & model.uses_flat_rule
            # Masks instead of a branch keep this loop vectorized.
            nonflat_mask = is_flat - 1
            predicted_level = left_level + ((predicted_level - left_level) & nonflat_mask)
            sign_mask &= nonflat_mask
            fraction_bin &= nonflat_mask
            code = encode_residual(load_element(levels, row_start + column), predicted_level, sign_mask)
            store_element(codes, output_start + column, code)
            store_element(symbols, output_start + column, fraction_bin | (FLAT_BIN & ~nonflat_mask))
            store_element(magnitudes, row_start + column, compute_magnitude(code, fraction_bin))


@compile_kernel
def tokenize_residuals(
    symbols: np.ndarray,
    symbol_counts: np.ndarray,
    raw_words: np.ndarray,
    sums: np.ndarray,
    codes: np.ndarray,
    levels: np.ndarray,
    magnitudes: np.ndarray,
    layout: BlockLayout,
    model: BlockModel,
    tables: TokenTables,
) -> int:
    """Replace the fraction bins in `symbols` by symbols, count those, write the raw bits, and return the bit count."""
    word_count = 0
    pending_bits = 0
    pending_bit_count = 0
    flat_zero_symbol = load_element(tables.first_symbol_by_bin, FLAT_BIN)
    flat_zero_count = 0
    for row_index in range(layout.row_count):
        weights = start_scale_row(sums, levels, magnitudes, layout, model, row_index)
        row_start = locate_row(layout, row_index)
        for column in range(layout.width):
            sample_index = row_index * layout.width + column
            code = load_element(codes, sample_index)
            bin_index = load_element(symbols, sample_index)
            if bin_index != FLAT_BIN:
                bin_index = compute_bin(_complete_stored_sum(sums, column, weights, magnitudes, row_start), bin_index)
            elif code == 0:  # A constant region needs no table lookup and has no raw bits.
                store_element(symbols, sample_index, flat_zero_symbol)
                flat_zero_count += 1
                continue
            shifted_code = min(code >> load_element(tables.shift_by_bin, bin_index), len(tables.token_by_code) - 1)
            token = load_element(tables.token_by_code, shifted_code)
            symbol = load_element(tables.first_symbol_by_bin, bin_index) + token
            store_element(symbols, sample_index, symbol)
            store_element(symbol_counts, symbol, load_element(symbol_counts, symbol) + 1)

            pending_bits |= (code - load_entry_field(tables.entries, symbol, FIRST_CODE_COLUMN)) << pending_bit_count
            pending_bit_count += load_entry_field(tables.entries, symbol, BIT_WIDTH_COLUMN)
            # An incomplete word is written too, and overwritten later, which avoids an unpredictable branch.
            store_element(raw_words, word_count, pending_bits)
            flushed_bit_count = pending_bit_count & WORD_BITS
            word_count += flushed_bit_count != 0
            pending_bits >>= flushed_bit_count
            pending_bit_count -= flushed_bit_count
    store_element(symbol_counts, flat_zero_symbol, flat_zero_count)
    store_element(raw_words, word_count, pending_bits)
    return word_count * WORD_BITS + pending_bit_count


@compile_kernel
def encode_symbols(words: np.ndarray, symbols: np.ndarray, entries: np.ndarray) -> tuple[int, int]:
    """Write the rANS words to the end of `words`, and return the final state and the index of the first word.

    `words` must have as many elements as `symbols`.
    """
    state = MIN_STATE
    word_index = len(words)
    for sample_index in range(len(symbols) - 1, -1, -1):
        symbol = load_element(symbols, sample_index)
        frequency = load_entry_field(entries, symbol, FREQUENCY_COLUMN)
        if state >> (_MAX_STATE_BITS - SLOT_BITS) >= frequency:
            word_index -= 1
            store_element(words, word_index, state)
            state >>= WORD_BITS
        quotient = int(np.int64(np.uint64(state) // np.uint64(frequency)))
        state += quotient * ((1 << SLOT_BITS) - frequency) + load_entry_field(entries, symbol, START_COLUMN)
    return state, word_index
