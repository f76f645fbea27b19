"""The decoder of a block of levels: it validates the parameters, runs the kernel, and validates the result."""

import numpy as np

from imgcompress.codecs.predictive.block_model import (
    NEIGHBOR_RULES,
    build_block_model,
    build_entries,
    create_layout,
    create_padded_buffer,
    create_row_sums,
    get_bin_contexts,
    view_padded_rows,
    view_samples,
)
from imgcompress.codecs.predictive.contexts import MAX_CONTEXT_RESOLUTION, parse_tables
from imgcompress.codecs.predictive.kernels.constants import (
    LOOKUP_BITS,
    MIN_STATE,
    SLOT_BITS,
    TOKEN_COUNT,
    WORD_BITS,
    DecodingTables,
)
from imgcompress.codecs.predictive.kernels.decoding import decode_block
from imgcompress.codecs.predictive.predictor import parse_predictor
from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader

_WORD_BYTES = WORD_BITS // 8
_PADDING_WORD_COUNT = 2  # The kernel reads the raw bits through a window of two words.


def decode_levels(data: memoryview, shape: tuple[int, ...]) -> np.ndarray:
    """Decode the output of `encode_levels` into an int32 array of `shape`, which is (planes, height, width)."""
    reader = BinaryReader(data)
    layout = create_layout(shape)
    model = build_block_model(parse_predictor(reader, shape[0], layout.height, NEIGHBOR_RULES), layout)
    tables = _parse_decoding_tables(reader)
    initial_state = reader.read_varint("rans_state", MIN_STATE)
    word_count = reader.read_varint("word_count", 0, reader.remaining_bytes // _WORD_BYTES)
    coded_data = reader.read_bytes("rans_words", reader.remaining_bytes)
    words = np.zeros(len(coded_data) // _WORD_BYTES + _PADDING_WORD_COUNT, "<u4")
    words.view(np.uint8)[: len(coded_data)] = np.frombuffer(coded_data, np.uint8)

    levels = create_padded_buffer(layout)
    final_state, read_word_count, end_bit_offset = decode_block(
        levels,
        create_padded_buffer(layout),
        create_row_sums(layout),
        create_row_sums(layout),
        layout,
        model,
        tables,
        words.astype(np.uint32, copy=False),
        initial_state,
        word_count * WORD_BITS,
    )
    if final_state != MIN_STATE or read_word_count != word_count:
        raise DamagedFileError(
            f"the rANS stream ends in state {final_state} after {read_word_count} words; "
            f"expected state {MIN_STATE} after {word_count} words"
        )
    read_bytes = -(-end_bit_offset // 8)
    if read_bytes != len(coded_data):
        raise DamagedFileError(f"the raw bits end at byte {read_bytes}; expected byte {len(coded_data)}")
    max_level = view_padded_rows(levels, layout).max()
    if max_level > model.max_level:
        raise DamagedFileError(f"the largest decoded level is {max_level}; expected at most {model.max_level}")
    return view_samples(levels, layout)


def _parse_decoding_tables(reader: BinaryReader) -> DecodingTables:
    context_by_bin, shifts = get_bin_contexts(reader.read_varint("context_resolution", 0, MAX_CONTEXT_RESOLUTION))
    used_contexts, frequencies = parse_tables(reader, len(shifts))
    table_count = len(used_contexts)
    # A context without a table occurs only in a damaged block. It uses the next table, or the last one.
    table_by_bin = np.minimum(used_contexts.searchsorted(context_by_bin), table_count - 1)
    # With the slots of all tables numbered consecutively, each entry covers the lookups before its end.
    slots_per_lookup = 1 << (SLOT_BITS - LOOKUP_BITS)
    end_lookups = -(-frequencies.cumsum() // slots_per_lookup)
    tokens = np.tile(np.arange(TOKEN_COUNT, dtype=np.uint8), table_count)
    flat_table_index = table_by_bin[-1]
    has_flat_table = used_contexts[flat_table_index] == context_by_bin[-1]
    return DecodingTables(
        lookup_start_by_bin=(table_by_bin << LOOKUP_BITS).astype(np.uint32),
        shift_by_bin=shifts[used_contexts[table_by_bin]].astype(np.uint8),
        first_token_by_lookup=tokens.repeat(np.diff(end_lookups, prepend=0)),
        entries=build_entries(shifts[used_contexts], frequencies),
        flat_zero_frequency=int(frequencies[flat_table_index, 0]) if has_flat_table else 0,
    )
