"""A multi-lane rANS entropy coder (Duda, 2013). One *round* of NumPy calls codes one token in every lane.

The state of a lane is stored as an exponent and a mantissa. The encoder initializes both from `raw_bits`, which are
stored in any case, so a lane adds almost no overhead.
"""

import threading
from collections.abc import Iterable, Sequence

import numpy as np

from imgcompress.codecs.entropy.tokens import TOKEN_COUNT, BitReader, encode_bit_planes
from imgcompress.codecs.entropy.trellis import NEXT_STATE
from imgcompress.exceptions import DamagedFileError
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed, serialize_varint
from imgcompress.utils.caching import cached_property

PRECISION_BITS = 15  # The frequencies of a table sum to 2 ** PRECISION_BITS.
MAX_LANE_COUNT = 1 << 14
MAX_ROUND_COUNT = 1 << 12  # Bounds the decoding time of a damaged tile.

# A state is at least 2 ** _MIN_STATE_BITS and less than 2 ** _MAX_STATE_BITS.
_WORD_BITS = 16
_MIN_STATE_BITS = 24
_MAX_STATE_BITS = _MIN_STATE_BITS + _WORD_BITS
_EXPONENT_BITS = 4

# 0-D arrays for the decoder's inner loop, where converting a Python integer takes as long as the arithmetic.
_SLOT_MASK_ARRAY = np.array((1 << PRECISION_BITS) - 1)
_PRECISION_BITS_ARRAY = np.array(PRECISION_BITS)
_TOKEN_COUNT_ARRAY = np.array(TOKEN_COUNT)
_MIN_STATE_ARRAY = np.array(1 << _MIN_STATE_BITS)
_WORD_BITS_ARRAY = np.array(_WORD_BITS)

# A transition is TOKEN_COUNT × trellis state + token. A lane stores its trellis state as the transition of token 0.
_TRANSITION_STATES, _TRANSITION_TOKENS = np.divmod(np.arange(len(NEXT_STATE) * TOKEN_COUNT), TOKEN_COUNT)
_TRANSITION_TARGETS = NEXT_STATE[_TRANSITION_STATES, _TRANSITION_TOKENS & 1] * TOKEN_COUNT
_TRANSITION_QUANTIZERS = _TRANSITION_STATES & 1
_TRANSITION_CODES = (_TRANSITION_QUANTIZERS * TOKEN_COUNT + _TRANSITION_TOKENS).astype(np.uint8)

# The NumPy calls of a round are so short that concurrent threads would mostly contend for the GIL.
_DECODING_LOCK = threading.Lock()


class FrequencyTables:
    """Static token frequencies, grouped into families of tables.

    Parameters
    ----------
    frequencies : ndarray of shape (family_count, tables_per_family, TOKEN_COUNT)
        The frequencies. An *entry index* is a flat index into this array.

    Attributes
    ----------
    frequencies, cumulative_frequencies : ndarray of shape (entry_count,)
        The frequency of each entry, and the sum of the preceding frequencies in its table.
    bit_costs : ndarray of shape (family_count, tables_per_family, TOKEN_COUNT)
        The code length of each token in bits.
    """

    def __init__(self, frequencies: np.ndarray) -> None:
        self.tables_per_family = frequencies.shape[1]
        self.family_offset_by_transition = _TRANSITION_QUANTIZERS * self.tables_per_family
        self.frequencies = frequencies.astype(np.int64).ravel()
        inclusive_sums = frequencies.cumsum(axis=2, dtype=np.int64)
        self.cumulative_frequencies = (inclusive_sums - frequencies).ravel()
        self.bit_costs = PRECISION_BITS - np.log2(np.maximum(frequencies, 1), dtype=np.float32)

    def get_entry_indices(
        self, families: np.ndarray | int, table_indices: np.ndarray, tokens: np.ndarray
    ) -> np.ndarray:
        """Return the entry index of each token. `table_indices` are relative to the start of the family."""
        global_table_indices = np.multiply(families, self.tables_per_family, dtype=np.int16) + table_indices
        return global_table_indices * TOKEN_COUNT + tokens

    @cached_property
    def token_by_slot(self) -> np.ndarray:
        """The token of each of the 2 ** PRECISION_BITS slots of each table, flattened."""
        entry_tokens = np.resize(np.arange(TOKEN_COUNT, dtype=np.uint8), len(self.frequencies))
        return entry_tokens.repeat(self.frequencies)


def split_into_rounds(pass_sizes: Iterable[int], lane_count: int) -> list[slice]:
    """Split consecutive passes into slices of at most `lane_count` tokens. Every pass starts a new round."""
    rounds = []
    pass_start = 0
    for pass_size in pass_sizes:
        pass_end = pass_start + pass_size
        rounds += [slice(start, min(start + lane_count, pass_end)) for start in range(pass_start, pass_end, lane_count)]
        pass_start = pass_end
    return rounds


def encode_passes(
    tables: FrequencyTables, passes: Sequence[np.ndarray], lane_count: int, raw_bits: np.ndarray
) -> bytes:
    """Encode tokens and raw bits as an rANS stream.

    Parameters
    ----------
    tables : FrequencyTables
        The token frequencies.
    passes : sequence of ndarray
        The entry indices of each pass, in decoding order.
    lane_count : int
        The number of interleaved coders, from 1 to `MAX_LANE_COUNT`.
    raw_bits : ndarray of shape (bit_count,)
        Bits that are stored without entropy coding, one per element.

    Returns
    -------
    bytes
        The input of `RansDecoder`.
    """
    padding = np.zeros(lane_count * (_EXPONENT_BITS + _MAX_STATE_BITS), np.uint8)
    raw_bit_reader = BitReader(np.concatenate([raw_bits, padding]))
    states = _read_states(raw_bit_reader, lane_count)
    round_words = []
    for entry_indices in reversed(passes):
        frequencies = tables.frequencies.take(entry_indices)
        cumulative_frequencies = tables.cumulative_frequencies.take(entry_indices)
        state_limits = frequencies << (_MAX_STATE_BITS - PRECISION_BITS)
        frequency_complements = (1 << PRECISION_BITS) - frequencies
        for round_slice in reversed(split_into_rounds([len(entry_indices)], lane_count)):
            active_states = states[: round_slice.stop - round_slice.start]
            (overflow_lane_indices,) = (active_states >= state_limits[round_slice]).nonzero()
            overflow_states = active_states[overflow_lane_indices]
            round_words.append(overflow_states)  # Truncated to the low word below.
            active_states[overflow_lane_indices] = overflow_states >> _WORD_BITS
            quotients = active_states // frequencies[round_slice]
            active_states += quotients * frequency_complements[round_slice] + cumulative_frequencies[round_slice]
    trailing_bits = np.concatenate([_encode_states(states), raw_bit_reader.remaining_bits[: -len(padding)]])
    words = np.concatenate(round_words[::-1]).astype("<u2")
    header = serialize_varint(lane_count)
    word_data = serialize_length_prefixed(words.tobytes())
    trailing_data = np.packbits(trailing_bits).tobytes()
    return header + word_data + trailing_data


class RansDecoder:
    """A decoder for the output of `encode_passes`.

    It also tracks the trellis state of each lane, because that state selects the table family of a value.

    Parameters
    ----------
    tables : FrequencyTables
        The token frequencies that the encoder used.
    reader : BinaryReader
        A reader at the start of the stream. All of its remaining bytes are consumed.
    """

    def __init__(self, tables: FrequencyTables, reader: BinaryReader) -> None:
        self._tables = tables
        self.lane_count = reader.read_varint("lane_count", 1, MAX_LANE_COUNT)
        word_data = reader.read_length_prefixed("rans_words")
        if len(word_data) % 2:
            raise DamagedFileError(f"rans_words has {len(word_data)} bytes; expected a multiple of 2")
        self._words = np.frombuffer(word_data, "<u2").astype(np.int64)
        trailing_data = reader.read_bytes("raw_bits", reader.remaining_bytes)
        trailing_bytes = np.frombuffer(trailing_data, np.uint8)
        self._bit_reader = BitReader(np.unpackbits(trailing_bytes))
        self._states = _read_states(self._bit_reader, self.lane_count)
        self._round_count = 0
        self._trellis_states = np.zeros(self.lane_count, np.int64)

    def decode_tokens(self, family: int, table_indices: np.ndarray) -> np.ndarray:
        """Decode a pass of tokens with the tables of `family`. The trellis states do not change."""
        lane_count = self.lane_count
        # Each round overwrites its table indices with its tokens.
        buffer = table_indices.astype(np.int64)
        buffer += family * self._tables.tables_per_family
        with _DECODING_LOCK:
            for start in self._begin_pass(len(buffer)):
                buffer[start : start + lane_count] = self.decode_round(buffer[start : start + lane_count])
        return buffer

    def decode_codes(self, table_indices: np.ndarray) -> np.ndarray:
        """Decode a pass of trellis-coded values, and return their codes (TOKEN_COUNT × quantizer + token)."""
        lane_count = self.lane_count
        family_offsets = self._tables.family_offset_by_transition
        # Each round overwrites its table indices with its transitions.
        buffer = table_indices.astype(np.int64)
        with _DECODING_LOCK:
            for start in self._begin_pass(len(buffer)):
                round_buffer = buffer[start : start + lane_count]
                trellis_states = self._trellis_states[: len(round_buffer)]
                round_buffer += family_offsets.take(trellis_states)
                # The output arrays are passed by position, which is faster than by keyword.
                tokens = self.decode_round(round_buffer)
                transitions = np.add(trellis_states, tokens, round_buffer)
                _TRANSITION_TARGETS.take(transitions, None, trellis_states, "wrap")
        return _TRANSITION_CODES.take(buffer)

    def decode_round(self, table_indices: np.ndarray) -> np.ndarray:
        """Decode one token from each of the first lanes. `table_indices` count the tables of all families."""
        tables = self._tables
        states = self._states[: len(table_indices)]
        slots = states & _SLOT_MASK_ARRAY
        slot_indices = (table_indices << _PRECISION_BITS_ARRAY) + slots
        tokens = tables.token_by_slot.take(slot_indices).astype(np.int64)
        entry_indices = table_indices * _TOKEN_COUNT_ARRAY + tokens
        states >>= _PRECISION_BITS_ARRAY
        states *= tables.frequencies.take(entry_indices)
        states += slots - tables.cumulative_frequencies.take(entry_indices)
        (underflow_lane_indices,) = (states < _MIN_STATE_ARRAY).nonzero()
        word_count = len(underflow_lane_indices)
        if word_count > len(self._words):
            raise DamagedFileError(f"rANS stream has {len(self._words)} words left; expected at least {word_count}")
        states[underflow_lane_indices] = (states.take(underflow_lane_indices) << _WORD_BITS_ARRAY) | self._words[
            :word_count
        ]
        self._words = self._words[word_count:]
        return tokens

    def check_end(self) -> None:
        """Raise DamagedFileError if any word of the stream is unread."""
        if len(self._words):
            raise DamagedFileError(f"rANS stream has {len(self._words)} unread words after its last pass; expected 0")

    def read_raw_bits(self, include_exponents: bool = True) -> BitReader:
        """Return a reader of the raw bits. Call this after the last pass, when all lanes have their initial state.

        In format version 1, the exponents of the initial states contain no raw bits; pass ``include_exponents=False``.
        """
        self.check_end()
        state_bits = _encode_states(self._states)
        if not include_exponents:
            state_bits = state_bits[self.lane_count * _EXPONENT_BITS :]
        return BitReader(np.concatenate([state_bits, self._bit_reader.remaining_bits]))

    def _begin_pass(self, token_count: int) -> range:
        """Count the rounds of a pass against `MAX_ROUND_COUNT`, and return their start indices."""
        round_starts = range(0, token_count, self.lane_count)
        self._round_count += len(round_starts)
        if self._round_count > MAX_ROUND_COUNT:
            raise DamagedFileError(
                f"lane_count {self.lane_count} is too small: the tile requires at least {self._round_count} rounds; "
                f"expected at most {MAX_ROUND_COUNT}"
            )
        return round_starts


def _encode_states(states: np.ndarray) -> np.ndarray:
    """Return the bits of all exponents, then of all mantissas without their leading 1, one bit per element."""
    mantissa_widths = np.frexp(states)[1] - 1
    exponent_bits = encode_bit_planes(mantissa_widths - _MIN_STATE_BITS, np.full(len(states), _EXPONENT_BITS))
    return np.concatenate([exponent_bits, encode_bit_planes(states, mantissa_widths)])


def _read_states(bit_reader: BitReader, lane_count: int) -> np.ndarray:
    """Read `lane_count` states in the representation of `_encode_states`."""
    mantissa_widths = bit_reader.read_integers(np.full(lane_count, _EXPONENT_BITS)) + _MIN_STATE_BITS
    return bit_reader.read_integers(mantissa_widths) + (1 << mantissa_widths)
