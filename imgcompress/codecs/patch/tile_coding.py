"""Entropy coding of the quantized coefficients of one tile."""

from dataclasses import dataclass

import numpy as np

from imgcompress.codecs.entropy.rans import RansDecoder, encode_passes
from imgcompress.codecs.entropy.tokens import (
    LOG_MAGNITUDE,
    TOKEN_COUNT,
    decode_values,
    encode_raw_bits,
    tokenize_magnitudes,
)
from imgcompress.codecs.patch.context_model import TABLE_COUNT, traverse_tile
from imgcompress.codecs.patch.model import Model
from imgcompress.codecs.patch.tile import CodingPass, SymbolCoder, Tile
from imgcompress.codecs.patch.transform import PATCH_AREA, PATCH_SIZE
from imgcompress.lrk.binary import BinaryReader, cast_to_min_int_dtype

# Part of the format.
MAX_TILE_PATCH_COUNT = 1 << 16  # Over all planes.
# The family of frequency tables for each kind of side symbol. Families 0 and 1 belong to the two quantizers.
TABLE_FAMILIES = {"end_of_block": 2, "split": 2, "step_index": 3}


@dataclass(frozen=True, eq=False)
class TileCoefficients:
    """The decoded content of a tile."""

    values: np.ndarray  # In steps, with the shape (u, planes · patches, v) that the inverse transform requires.
    has_detail: np.ndarray  # Whether each patch of each plane has coefficients other than its mean.
    split_flags: np.ndarray
    step_indices: np.ndarray


@dataclass(frozen=True, eq=False)
class TileSideInfo:
    """The side information that the encoder selected for a tile."""

    tile: Tile
    plane_activity: np.ndarray
    last_bands: np.ndarray  # The last coded band of each patch of each plane.
    split_flags: np.ndarray
    step_indices: np.ndarray

    def get_side_symbols(self, coding_pass: CodingPass) -> np.ndarray:
        """Return the symbol of each patch in a pass of step indices, split flags or end-of-block flags."""
        if coding_pass.kind == "step_index":
            return self.step_indices.take(coding_pass.patch_indices)
        if coding_pass.kind == "split":
            return (self.split_flags.take(coding_pass.patch_indices) >> coding_pass.band_or_axis) & 1
        return self.last_bands.take(coding_pass.patch_indices) < coding_pass.band_or_axis

    def traverse_passes(self, model: Model, coder: SymbolCoder) -> None:
        """Call `coder` for each pass of the tile."""
        traverse_tile(self.tile, self.plane_activity, model.networks, coder, model.is_perceptual)


@dataclass(frozen=True, eq=False)
class QuantizedTile:
    """A tile that is ready for entropy coding."""

    side_info: TileSideInfo
    coefficients: TileCoefficients
    packed_quantizer_indices: np.ndarray  # One bit for each value, in coding order.
    lane_count: int


def compute_coefficient_indices(positions: np.ndarray, patch_indices: np.ndarray, tile: Tile) -> np.ndarray:
    """Return the flat indices of the values of a pass in `TileCoefficients.values`."""
    position_offsets = tile.position_offsets.take(positions)[:, None]
    patch_offsets = PATCH_SIZE * patch_indices.astype(np.int32)
    return (position_offsets + patch_offsets).ravel()


def scatter_coefficients(tile: Tile, coefficient_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the dense (u, planes · patches, v) array that has `values` at the flat `coefficient_indices`."""
    values = cast_to_min_int_dtype(values)
    dense_values = np.zeros(PATCH_AREA * tile.plane_count * tile.patch_count, values.dtype)
    dense_values[coefficient_indices] = values
    return dense_values.reshape(PATCH_SIZE, -1, PATCH_SIZE)


class _SymbolEncoder:
    """The symbol coder that collects the frequency table entries of a quantized tile."""

    def __init__(self, model: Model, quantized_tile: QuantizedTile) -> None:
        self._frequency_tables = model.frequency_tables
        self._side_info = quantized_tile.side_info
        self._values = quantized_tile.coefficients.values
        self._remaining_quantizer_indices = np.unpackbits(quantized_tile.packed_quantizer_indices)
        # Each list has one array for each pass.
        self.entry_indices: list[np.ndarray] = []
        self.nonzero_values: list[np.ndarray] = []
        self.nonzero_tokens: list[np.ndarray] = []

    def code_side_symbols(self, coding_pass: CodingPass) -> np.ndarray:
        symbols = self._side_info.get_side_symbols(coding_pass)
        family = TABLE_FAMILIES[coding_pass.kind]
        self.entry_indices.append(self._frequency_tables.get_entry_indices(family, coding_pass.table_indices, symbols))
        return symbols

    def code_values(self, coding_pass: CodingPass, positions: np.ndarray) -> np.ndarray:
        tile = self._side_info.tile
        values = self._values.take(compute_coefficient_indices(positions, coding_pass.patch_indices, tile))
        quantizer_indices = self._remaining_quantizer_indices[: len(values)]
        self._remaining_quantizer_indices = self._remaining_quantizer_indices[len(values) :]
        tokens = tokenize_magnitudes(np.abs(values, dtype=np.int64))
        (nonzero_indices,) = (tokens > 0).nonzero()
        self.nonzero_values.append(values.take(nonzero_indices))
        self.nonzero_tokens.append(tokens.take(nonzero_indices))
        entry_indices = self._frequency_tables.get_entry_indices(quantizer_indices, coding_pass.table_indices, tokens)
        self.entry_indices.append(entry_indices)
        codes = quantizer_indices * np.uint8(TOKEN_COUNT) + tokens
        return LOG_MAGNITUDE.take(codes).reshape(len(positions), -1)


def encode_tile(model: Model, quantized_tile: QuantizedTile) -> bytes:
    """Return the entropy-coded data of a tile."""
    encoder = _SymbolEncoder(model, quantized_tile)
    quantized_tile.side_info.traverse_passes(model, encoder)
    raw_bits = encode_raw_bits(np.concatenate(encoder.nonzero_values), np.concatenate(encoder.nonzero_tokens))
    rans_data = encode_passes(model.frequency_tables, encoder.entry_indices, quantized_tile.lane_count, raw_bits)
    return quantized_tile.side_info.plane_activity.tobytes() + rans_data


class _SymbolDecoder:
    """The symbol coder that decodes a tile. It stores the coefficient index and the code of each nonzero value."""

    def __init__(self, model: Model, tile: Tile, reader: BinaryReader) -> None:
        self._tile = tile
        self._has_exponents = not model.is_version_1
        self._rans_decoder = RansDecoder(model.frequency_tables, reader)
        self._has_detail = np.zeros(tile.plane_count * tile.patch_count, bool)
        self._split_flags = np.zeros(tile.patch_count, np.uint8)
        self._step_indices = np.zeros(tile.patch_count, np.uint8)
        # Each list has one array for each pass.
        self._coefficient_indices: list[np.ndarray] = []
        self._nonzero_codes: list[np.ndarray] = []

    def code_side_symbols(self, coding_pass: CodingPass) -> np.ndarray:
        symbols = self._rans_decoder.decode_tokens(TABLE_FAMILIES[coding_pass.kind], coding_pass.table_indices)
        if coding_pass.kind == "step_index":
            self._step_indices[coding_pass.patch_indices] = symbols
        elif coding_pass.kind == "split":
            self._split_flags[coding_pass.patch_indices] |= symbols.astype(np.uint8) << coding_pass.band_or_axis
        elif coding_pass.band_or_axis == 1:
            self._has_detail[coding_pass.patch_indices] = symbols == 0
        return symbols

    def code_values(self, coding_pass: CodingPass, positions: np.ndarray) -> np.ndarray:
        codes = self._rans_decoder.decode_codes(coding_pass.table_indices)
        log_magnitudes = LOG_MAGNITUDE.take(codes)
        (nonzero_indices,) = log_magnitudes.astype(bool).nonzero()
        coefficient_indices = compute_coefficient_indices(positions, coding_pass.patch_indices, self._tile)
        self._coefficient_indices.append(coefficient_indices.take(nonzero_indices))
        self._nonzero_codes.append(codes.take(nonzero_indices))
        return log_magnitudes.reshape(len(positions), -1)

    def assemble_coefficients(self) -> TileCoefficients:
        """Read the signs and the extra bits after the last pass, and return the content of the tile."""
        bit_reader = self._rans_decoder.read_raw_bits(include_exponents=self._has_exponents)
        values = decode_values(np.concatenate(self._nonzero_codes), bit_reader)
        del bit_reader
        dense_values = scatter_coefficients(self._tile, np.concatenate(self._coefficient_indices), values)
        return TileCoefficients(dense_values, self._has_detail, self._split_flags, self._step_indices)


def decode_tile(model: Model, tile: Tile, data: bytes | memoryview) -> TileCoefficients:
    """Decode the entropy-coded `data` of a tile."""
    reader = BinaryReader(data)
    if model.is_version_1:
        # Imported on demand, because only files of format version 1 need it.
        from imgcompress.codecs.patch.context_model_v1 import traverse_tile_v1

        initial_table_index = reader.read_varint("initial_table_index", 0, TABLE_COUNT - 1)
        decoder = _SymbolDecoder(model, tile, reader)
        traverse_tile_v1(tile, initial_table_index, model.network_weights, decoder)
    else:
        plane_activity = np.frombuffer(reader.read_bytes("plane_activity", tile.plane_count), np.uint8)
        decoder = _SymbolDecoder(model, tile, reader)
        traverse_tile(tile, plane_activity, model.networks, decoder, model.is_perceptual)
    return decoder.assemble_coefficients()
