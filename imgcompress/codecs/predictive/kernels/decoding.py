"""The kernel that decodes the levels of a block.

Its input is untrusted, and numba checks no bounds. The caller validates the model and builds complete tables. Every
index that depends on the coded words is clamped or masked here, so any words decode to some levels in linear time.
"""

import numpy as np

from imgcompress.codecs.predictive.kernels.compilation import compile_inline, compile_kernel
from imgcompress.codecs.predictive.kernels.constants import (
    BIT_WIDTH_COLUMN,
    DIRECT_TOKEN_COUNT,
    FIRST_CODE_COLUMN,
    FLAT_BIN,
    FREQUENCY_COLUMN,
    LOOKUP_BITS,
    MIN_STATE,
    SLOT_BITS,
    START_COLUMN,
    TOKEN_COUNT,
    WORD_BITS,
    BlockLayout,
    BlockModel,
    DecodingTables,
)
from imgcompress.codecs.predictive.kernels.modeling import (
    complete_sum,
    compute_bin,
    compute_magnitude,
    decode_residual,
    is_flat_neighborhood,
    split_prediction,
    start_level_row,
    start_scale_row,
)
from imgcompress.codecs.predictive.kernels.neighbors import (
    fill_left_margin,
    fill_right_margin,
    locate_reference_row,
    locate_row,
)
from imgcompress.codecs.predictive.kernels.primitives import load_element, load_entry_field, store_element

_SLOT_MASK = (1 << SLOT_BITS) - 1
_WORD_INDEX_SHIFT = WORD_BITS.bit_length() - 1


@compile_inline
def _load_end_slot(entries: np.ndarray, entry_index: int) -> int:
    start = load_entry_field(entries, entry_index, START_COLUMN)
    return start + load_entry_field(entries, entry_index, FREQUENCY_COLUMN)


@compile_inline
def _find_token(tables: DecodingTables, bin_index: int, slot: int) -> tuple[int, int]:
    """Return the token that contains `slot`, and its entry. The search ends in the table, which covers all slots."""
    lookup_start = load_element(tables.lookup_start_by_bin, bin_index)
    first_entry_index = (lookup_start >> LOOKUP_BITS) * TOKEN_COUNT
    token = load_element(tables.first_token_by_lookup, lookup_start + (slot >> (SLOT_BITS - LOOKUP_BITS)))
    while slot >= _load_end_slot(tables.entries, first_entry_index + token):
        token += 1
    return token, first_entry_index + token


@compile_inline
def _get_code_range(tables: DecodingTables, bin_index: int, token: int, entry_index: int) -> tuple[int, int]:
    """Return the first code of a token, and the number of its raw bits."""
    if token < DIRECT_TOKEN_COUNT:  # The next sample waits for the code, and a shift is faster than a load.
        shift = load_element(tables.shift_by_bin, bin_index)
        return token << shift, shift
    first_code = load_entry_field(tables.entries, entry_index, FIRST_CODE_COLUMN)
    return first_code, load_entry_field(tables.entries, entry_index, BIT_WIDTH_COLUMN)


@compile_inline
def _advance_state(state: int, start: int, frequency: int, words: np.ndarray, word_index: int) -> tuple[int, int]:
    """Remove one token from the rANS state, and return the state and the index of the next word."""
    state = frequency * (state >> SLOT_BITS) + (state & _SLOT_MASK) - start
    if state < MIN_STATE:
        word = load_element(words, min(word_index, len(words) - 1))
        return (state << WORD_BITS) | word, word_index + 1
    return state, word_index


@compile_inline
def _read_bit_field(words: np.ndarray, bit_offset: int, bit_width: int) -> int:
    """Return a field of at most WORD_BITS bits."""
    word_index = min(bit_offset >> _WORD_INDEX_SHIFT, len(words) - 2)
    window = load_element(words, word_index) | (load_element(words, word_index + 1) << WORD_BITS)
    return (window >> (bit_offset & (WORD_BITS - 1))) & ((1 << bit_width) - 1)


@compile_kernel
def decode_block(
    levels: np.ndarray,
    magnitudes: np.ndarray,
    level_sums: np.ndarray,
    scale_sums: np.ndarray,
    layout: BlockLayout,
    model: BlockModel,
    tables: DecodingTables,
    words: np.ndarray,
    state: int,
    bit_offset: int,
) -> tuple[int, int, int]:
    """Decode into the padded buffers `levels` and `magnitudes`.

    `words` has at least 2 elements: the rANS words, and from `bit_offset` the raw bits. The result is the final rANS
    state, the number of rANS words that were read, and the final bit offset; the caller must check all three.
    """
    word_index = 0
    for row_index in range(layout.row_count):
        fill_left_margin(levels, layout, row_index)
        fill_left_margin(magnitudes, layout, row_index)
        level_weights = start_level_row(level_sums, levels, layout, model, row_index)
        scale_weights = start_scale_row(scale_sums, levels, magnitudes, layout, model, row_index)
        row_start = locate_row(layout, row_index)
        reference_start = locate_reference_row(layout, row_index)
        level = previous_level = load_element(levels, row_start - 1)
        magnitude = previous_magnitude = load_element(magnitudes, row_start - 1)

        for column in range(layout.width):
            slot = state & _SLOT_MASK
            is_flat = model.uses_flat_rule and is_flat_neighborhood(levels, reference_start + column, level)
            if is_flat and slot < tables.flat_zero_frequency:
                # A constant region needs no prediction and no table lookup.
                state, word_index = _advance_state(state, 0, tables.flat_zero_frequency, words, word_index)
                next_level = level
                next_magnitude = 0
            else:
                if is_flat:
                    predicted_level = level
                    sign_mask = fraction_bin = 0
                    bin_index = FLAT_BIN
                else:
                    prediction = complete_sum(level_sums, column, level_weights, level, previous_level)
                    predicted_level, sign_mask, fraction_bin = split_prediction(prediction, model.max_level)
                    scale = complete_sum(scale_sums, column, scale_weights, magnitude, previous_magnitude)
                    bin_index = compute_bin(scale, fraction_bin)
                token, entry_index = _find_token(tables, bin_index, slot)
                start = load_entry_field(tables.entries, entry_index, START_COLUMN)
                frequency = load_entry_field(tables.entries, entry_index, FREQUENCY_COLUMN)
                first_code, bit_width = _get_code_range(tables, bin_index, token, entry_index)
                code = first_code + _read_bit_field(words, bit_offset, bit_width)
                bit_offset += bit_width
                next_level = decode_residual(code, predicted_level, sign_mask)
                next_magnitude = compute_magnitude(code, fraction_bin)
                state, word_index = _advance_state(state, start, frequency, words, word_index)
            previous_level = level
            previous_magnitude = magnitude
            level = next_level
            magnitude = next_magnitude
            store_element(levels, row_start + column, level)
            store_element(magnitudes, row_start + column, magnitude)

        fill_right_margin(levels, layout, row_index)
        fill_right_margin(magnitudes, layout, row_index)
    return state, word_index, bit_offset
