"""The encoder of a block of levels: it fits the models, and runs the three passes of the kernels."""

import functools
from typing import NamedTuple

import numpy as np

from imgcompress.codecs.predictive.block_model import (
    build_block_model,
    build_entries,
    create_layout,
    create_padded_buffer,
    create_row_sums,
    get_bin_contexts,
    view_samples,
)
from imgcompress.codecs.predictive.contexts import TOKEN_BY_CODE, compute_frequencies, serialize_tables
from imgcompress.codecs.predictive.kernels.constants import TOKEN_COUNT, TokenTables
from imgcompress.codecs.predictive.kernels.encoding import compute_residuals, encode_symbols, tokenize_residuals
from imgcompress.codecs.predictive.kernels.neighbors import fill_margins
from imgcompress.codecs.predictive.model_selection import select_model, select_partition
from imgcompress.codecs.predictive.predictor import Predictor, serialize_predictor
from imgcompress.codecs.predictive.sampling import BlockSampler
from imgcompress.codecs.predictive.zone_fitting import ZoneFitter
from imgcompress.lrk.binary import serialize_varint

_CONTEXT_RESOLUTION_THRESHOLDS_BYTES = [3e3, 1e5]  # A larger block amortizes more frequency tables.
_SQRT_COUNT_STEP = 1.5


class _TokenizedBlock(NamedTuple):
    """The input of the entropy coder."""

    predictor: Predictor
    context_resolution: int
    symbols: np.ndarray  # TOKEN_COUNT × context + token, in raster order.
    symbol_counts: np.ndarray  # Contexts × tokens.
    raw_bits: bytes


def encode_levels(levels: np.ndarray, period: int) -> bytes:
    """Encode a block of levels losslessly.

    Parameters
    ----------
    levels : ndarray of shape (plane_count, height, width)
        Integers from 0 to 2³¹ - 1. `width` is at least RUN_LENGTH.
    period : int
        The number of planes per frame. It must divide `plane_count`.

    Returns
    -------
    bytes
        The input of `decode_levels`. It does not include the shape.
    """
    block = _tokenize_block(levels, period)
    used_contexts = np.flatnonzero(block.symbol_counts.any(axis=1))
    counts = block.symbol_counts[used_contexts]
    rounded_roots = np.rint(np.sqrt(counts) / _SQRT_COUNT_STEP)
    sqrt_counts = np.maximum(rounded_roots, counts > 0).astype(np.int64)
    frequencies = np.zeros_like(block.symbol_counts)
    frequencies[used_contexts] = compute_frequencies(sqrt_counts)
    entries = build_entries(get_bin_contexts(block.context_resolution).shifts, frequencies)
    words = np.empty(levels.size, np.uint32)
    state, first_word_index = encode_symbols(words, block.symbols, entries)
    sections = [
        serialize_predictor(block.predictor),
        serialize_varint(block.context_resolution),
        serialize_tables(used_contexts, sqrt_counts),
        serialize_varint(state),
        serialize_varint(len(words) - first_word_index),
        _serialize_words(words[first_word_index:]),
        block.raw_bits,
    ]
    return b"".join(sections)


def _tokenize_block(block_levels: np.ndarray, period: int) -> _TokenizedBlock:
    layout = create_layout(block_levels.shape)
    levels = create_padded_buffer(layout)
    view_samples(levels, layout)[...] = block_levels
    fill_margins(levels, layout)

    sampler = BlockSampler(levels, layout)
    selection = select_model(levels, sampler, period)
    fitter = ZoneFitter(levels, sampler, select_partition(layout, period, selection.bits_per_sample))
    predictor = fitter.fit_level_model(selection, max_level=int(block_levels.max()))

    # The raw bits of a sample fit in the word of its code, which is read first, so they share one array.
    words = np.empty(block_levels.size + 1, np.uint32)
    codes = words[1:]
    symbols = np.empty(block_levels.size, np.uint16)
    magnitudes = create_padded_buffer(layout)
    sums = create_row_sums(layout)
    compute_residuals(codes, symbols, magnitudes, sums, levels, layout, build_block_model(predictor, layout))
    fill_margins(magnitudes, layout)
    predictor = fitter.fit_scale_model(predictor, magnitudes)

    estimated_bytes = selection.bits_per_sample * block_levels.size / 8
    context_resolution = int(np.searchsorted(_CONTEXT_RESOLUTION_THRESHOLDS_BYTES, estimated_bytes))
    tables = _get_token_tables(context_resolution)
    symbol_counts = np.zeros(len(get_bin_contexts(context_resolution).shifts) * TOKEN_COUNT, np.int64)
    model = build_block_model(predictor, layout)
    bit_count = tokenize_residuals(
        symbols,
        symbol_counts,
        words,
        sums,
        codes,
        levels,
        magnitudes,
        layout,
        model,
        tables,
    )
    raw_byte_count = -(-bit_count // 8)
    raw_bits = _serialize_words(words[: raw_byte_count // words.itemsize + 1])[:raw_byte_count]
    return _TokenizedBlock(predictor, context_resolution, symbols, symbol_counts.reshape(-1, TOKEN_COUNT), raw_bits)


@functools.cache
def _get_token_tables(context_resolution: int) -> TokenTables:
    context_by_bin, shifts = get_bin_contexts(context_resolution)
    return TokenTables(
        first_symbol_by_bin=(context_by_bin * TOKEN_COUNT).astype(np.uint16),
        shift_by_bin=shifts[context_by_bin].astype(np.uint8),
        token_by_code=TOKEN_BY_CODE,
        entries=build_entries(shifts, np.zeros((len(shifts), TOKEN_COUNT), np.int64)),
    )


def _serialize_words(words: np.ndarray) -> bytes:
    return words.astype("<u4", copy=False).tobytes()
