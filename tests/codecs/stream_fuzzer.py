"""A seeded fuzzer of the raster streams. It mutates the payload of a small file, and repairs the checksum.

NUMBA_BOUNDSCHECK=1 python -m tests.codecs.stream_fuzzer CASE_COUNT [FIRST_SEED]

An out-of-range access then raises IndexError. The process fails on any exception other than InputError, and on a hang.
"""

import faulthandler
import random
import sys
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numba
import numpy as np

import imgcompress as ic
from imgcompress.codecs.predictive import decoder
from imgcompress.lrk.container import serialize_container
from tests.helpers.lrk import parse_file_chunks

RASTER_DIRECTORY = Path(__file__).parent.parent / "stored" / "raster"
PAYLOAD_TAGS = (b"PRD2", b"GRD2")
PARAMETER_BYTES = 300  # Most parameters are within this distance from the start of a payload.
BOUNDARY_BYTES = (0, 1, 2, 0x3F, 0x7F, 0x80, 0xFF)
TIMEOUT_SECONDS = 60
EXTREME_PARAMETER_PROBABILITY = 0.2
PARAMETER_TABLE_NAMES = ("weights", "biases", "scale_weights", "scale_biases", "scale_slopes")


def mutate_payload(payload, rng):
    """Return `payload` with up to three mutations. Most preserve its length, so that they reach the kernel."""
    payload = bytearray(payload)
    for _ in range(rng.choice([1, 1, 2, 3])):
        offset = rng.randrange(min(len(payload), rng.choice([40, PARAMETER_BYTES, len(payload), len(payload)])))
        length = min(rng.choice([1, 4, 64]), len(payload) - offset)
        mutation = rng.choices(["flip", "boundary", "random", "fill", "insert", "delete"], [8, 4, 4, 2, 1, 1])[0]
        if mutation == "flip":
            payload[offset] ^= 1 << rng.randrange(8)
        elif mutation == "boundary":
            payload[offset] = rng.choice(BOUNDARY_BYTES)
        elif mutation == "random":
            payload[offset : offset + length] = rng.randbytes(length)
        elif mutation == "fill":
            payload[offset : offset + length] = bytes([rng.choice(BOUNDARY_BYTES)]) * length
        elif mutation == "insert":
            payload[offset:offset] = rng.randbytes(length)
        else:
            del payload[offset : offset + length]
    return bytes(payload)


def inject_extreme_parameters(rng):
    """Return a patch that replaces a table of the parsed predictor, which byte mutations of deflated data rarely do."""
    build_block_model = decoder.build_block_model

    def build_mutated_model(predictor, layout):
        name = rng.choice(PARAMETER_TABLE_NAMES)
        max_bit_count = {"weights": 17, "scale_weights": 7}.get(name, 44)
        limit = 1 << rng.randint(0, max_bit_count)
        table = np.random.default_rng(rng.getrandbits(32)).choice([-limit, 0, limit], getattr(predictor, name).shape)
        max_level = rng.choice([0, predictor.max_level, (1 << 31) - 1])
        return build_block_model(replace(predictor, max_level=max_level, **{name: table}), layout)

    return mock.patch.object(decoder, "build_block_model", build_mutated_model)


def run_case(chunks, rng):
    """Decode a mutated file, and return "decoded" or "rejected"."""
    (tag,) = chunks.keys() & PAYLOAD_TAGS
    try:
        if rng.random() < EXTREME_PARAMETER_PROBABILITY:
            with inject_extreme_parameters(rng):
                ic.decompress(serialize_container(chunks))
        else:
            ic.decompress(serialize_container(chunks | {tag: mutate_payload(chunks[tag], rng)}))
    except ic.InputError:
        return "rejected"
    return "decoded"


def run_cases(seeds):
    """Return the number of cases with each outcome, and the number of kernel calls."""
    files = [parse_file_chunks(path.read_bytes()) for path in sorted(RASTER_DIRECTORY.glob("*.lrk"))]
    files = [chunks for chunks in files if chunks.keys() & PAYLOAD_TAGS]
    counts = Counter()
    decode_block = decoder.decode_block

    def count_kernel_call(*arguments):
        counts["kernel_calls"] += 1
        return decode_block(*arguments)

    with mock.patch.object(decoder, "decode_block", count_kernel_call):
        for seed in seeds:
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            rng = random.Random(seed)
            try:
                counts[run_case(rng.choice(files), rng)] += 1
            except Exception as error:
                error.add_note(f"The seed of the case is {seed}.")
                raise
    faulthandler.cancel_dump_traceback_later()
    return counts


def main():
    assert numba.config.BOUNDSCHECK, "NUMBA_BOUNDSCHECK is not set; expected 1"
    warnings.simplefilter("error", RuntimeWarning)
    case_count = int(sys.argv[1])
    first_seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    for name, count in sorted(run_cases(range(first_seed, first_seed + case_count)).items()):
        print(name, count)


if __name__ == "__main__":
    main()
