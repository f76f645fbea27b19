"""A scalar decoder of the raster levels that follows docs/exact-streams.md. It shares only the field parsers."""

from itertools import accumulate, product

import numpy as np

from imgcompress.codecs.predictive.block_model import NEIGHBOR_RULES
from imgcompress.codecs.predictive.contexts import parse_tables
from imgcompress.codecs.predictive.predictor import parse_predictor
from imgcompress.lrk.binary import BinaryReader

FIRST_CODES = [*range(22), *(20 + 2 ** (index + 1) for index in range(16))]
EXTRA_BITS = [*[0] * 22, *range(1, 16), 32]


def list_context_counts(resolution):
    """Return the number of contexts of each class."""
    octaves = [scale_class >> resolution for scale_class in range(33 << resolution)]
    return [min(8 if octave < 5 else 2 if octave < 7 else 1, 2 << resolution) for octave in octaves]


def get_reference_value(values, plane, row, column):
    if row == 0 and plane == 0:
        return 0
    reference_row = values[plane][row - 1] if row else values[plane - 1][0]
    return reference_row[min(column, len(reference_row) - 1)]


def get_neighbor(values, position, offset):
    """Return the value of a neighbor, or None if it is unavailable."""
    plane, row, column = position
    planes_back, rows_down, columns_right = offset
    if (planes_back > 0 and plane == 0) or (planes_back == 0 and rows_down < 0 and row == 0):
        return None
    plane = max(plane - planes_back, 0)
    row = min(max(row + rows_down, 0), len(values[0]) - 1)
    if column + columns_right < 0:
        return get_reference_value(values, plane, row, 0)
    return values[plane][row][min(column + columns_right, len(values[0][0]) - 1)]


def sum_neighbors(values, position, offsets, weights, substitute):
    neighbors = (get_neighbor(values, position, offset) for offset in offsets)
    return sum(
        int(weight) * (substitute if neighbor is None else neighbor)
        for weight, neighbor in zip(weights, neighbors, strict=True)
    )


def compute_scale(predictor, zone, levels, magnitudes, position):
    period = predictor.partition.period
    offsets = [(0, 0, -1), (0, 0, -2), (0, -1, 0), (0, -1, -1), (0, -1, 1), (0, -2, 0), (0, -1, -2), (0, -1, 2)]
    if len(levels) == 1:
        offsets += [(0, -2, -1), (0, -2, 1)]
    else:
        offsets += [(1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 0, -1), (1, -1, 0), (max(period, 2), 0, 0)]
    left_magnitude = get_neighbor(magnitudes, position, (0, 0, -1))
    scale = sum_neighbors(magnitudes, position, offsets, predictor.scale_weights[zone], left_magnitude) << 14
    slope_offsets = [(0, -1, -1), (0, -1, 0), (0, -1, 1), (period, 0, 0) if len(levels) > period else (0, -1, 0)]
    slope = (int(predictor.scale_slopes[zone]) << 18) >> predictor.max_level.bit_length()
    scale += sum_neighbors(levels, position, slope_offsets, [slope] * 4, substitute=0)
    return scale + (int(predictor.scale_biases[zone]) << 16)


def decode_levels(data, shape):
    """Return the levels of a block of the coded `shape`."""
    reader = BinaryReader(data)
    predictor = parse_predictor(reader, shape[0], shape[1], NEIGHBOR_RULES)
    zones = predictor.partition.compute_zone_indices(shape[0], shape[1]).reshape(shape[:2])
    resolution = reader.read_varint("context_resolution")
    context_counts = list_context_counts(resolution)
    first_contexts = [0, *accumulate(context_counts)]
    contexts, frequencies = parse_tables(reader, first_contexts[-1] + 1)
    frequencies_by_context = dict(zip(contexts.tolist(), frequencies.tolist(), strict=True))
    state = reader.read_varint("rans_state")
    word_data = reader.read_bytes("rans_words", 4 * reader.read_varint("word_count"))
    words = iter(np.frombuffer(word_data, "<u4").tolist())
    raw_bits = int.from_bytes(reader.read_bytes("raw_bits", reader.remaining_bytes), "little")

    levels = np.zeros(shape, int).tolist()
    magnitudes = np.zeros(shape, int).tolist()
    for position in product(*map(range, shape)):
        plane, row, column = position
        zone = zones[plane, row]
        left_level = get_neighbor(levels, position, (0, 0, -1))
        upper_levels = {get_reference_value(levels, plane, row, column + distance) for distance in (0, 1)}
        is_flat = predictor.uses_flat_rule and upper_levels == {left_level}
        prediction = sum_neighbors(levels, position, predictor.offsets, predictor.weights[zone], left_level)
        prediction = (prediction << (16 - predictor.precision_bits)) + (int(predictor.biases[zone]) << 12)
        prediction = left_level << 16 if is_flat else min(max(prediction, 0), predictor.max_level << 16)
        rounded_prediction = (prediction + 2**15) >> 16
        fraction = prediction - (rounded_prediction << 16)
        fraction_bin = (fraction if fraction >= 0 else -fraction - 1) >> 12

        context = first_contexts[-1]
        shift = 0
        if not is_flat:
            scale = min(max(compute_scale(predictor, zone, levels, magnitudes, position), 2**18), 2**51 - 1)
            octave = scale.bit_length() - 19
            scale_class = (octave << resolution) + (scale >> (18 + octave - resolution)) % 2**resolution
            context = first_contexts[scale_class] + fraction_bin * context_counts[scale_class] // 8
            shift = max(octave - 7, 0)

        table = frequencies_by_context[context]
        slot = state % 2**15
        token = next(index for index, end_slot in enumerate(accumulate(table)) if slot < end_slot)
        state = table[token] * (state >> 15) + slot - sum(table[:token])
        if state < 2**31:
            state = (state << 32) + next(words)
        raw_bits, field = divmod(raw_bits, 2 ** min(EXTRA_BITS[token] + shift, 32))
        code = (FIRST_CODES[token] << shift) % 2**32 + field
        residual = -(code + 1) // 2 if code % 2 else code // 2
        level = rounded_prediction + residual if fraction < 0 else rounded_prediction - residual
        levels[plane][row][column] = level % 2**31
        magnitudes[plane][row][column] = min(8 * code + (7 - fraction_bin if code % 2 else fraction_bin), 2**31 - 1)
    assert state == 2**31
    return np.array(levels)
