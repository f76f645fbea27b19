"""The stack codec for a large stack under an error bound (chunk type STRP).

Strips of rows are coded one after the other as STCK payloads, so the working memory does not grow with the height.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from imgcompress.codecs.base import Candidate, DeferredCandidate, PayloadInfo
from imgcompress.codecs.patch.transform import PATCH_SIZE
from imgcompress.codecs.quantization import UniformQuantizer
from imgcompress.codecs.stack import codec
from imgcompress.codecs.stack.bounded import create_corrected_candidate, needs_strips, select_quantizer
from imgcompress.exceptions import TargetError
from imgcompress.image.data import ImageData
from imgcompress.image.stack import StackSpec
from imgcompress.lrk.binary import BinaryReader, serialize_length_prefixed, serialize_varint
from imgcompress.options.target import Target
from imgcompress.utils.parallel import split_into_blocks

_MIN_STRIP_HEIGHT = 64  # Part of the format. It bounds the decoding time, because each strip has a fixed cost.
_STRIP_SAMPLE_COUNT = 5_000_000
_TRIAL_HEIGHT_DIVISOR = 8  # The size estimate uses one in this many groups of _TRIAL_GROUP_HEIGHT rows.
_TRIAL_GROUP_HEIGHT = 2 * PATCH_SIZE


def create_candidate(image: ImageData, target: Target) -> Candidate | None:
    """Create an encoding within the error bound `target`, which is computed on demand.

    Return None unless `image` is a single large stack, and the bound is loose enough for the stack codec.
    """
    if len(image.stacks) > 1 or not needs_strips(image.specs[0]):
        return None
    (stack,) = image.preprocessed_stacks
    quantizer = select_quantizer(stack, target)
    if quantizer is None:
        return None
    height = stack.spec.height
    strip_count = -(-stack.spec.sample_count // _STRIP_SAMPLE_COUNT)
    strip_height = max(PATCH_SIZE * -(-height // (strip_count * PATCH_SIZE)), _MIN_STRIP_HEIGHT)

    group_indices = np.arange(height) // _TRIAL_GROUP_HEIGHT
    divisor = min(max(_TRIAL_HEIGHT_DIVISOR, strip_count), height // _TRIAL_GROUP_HEIGHT)
    trial_values = stack.values[:, group_indices % divisor == divisor // 2]
    trial_candidate = _create_strip_candidate(trial_values, quantizer)
    if trial_candidate is None:
        return None

    def encode_payload() -> bytes:
        row_slices = split_into_blocks(height, 1, strip_height)
        strips = [_encode_strip(stack.values[:, row_slice], quantizer) for row_slice in row_slices]
        return b"".join([serialize_varint(strip_height), *strips])

    estimated_min_bytes = trial_candidate.estimated_min_bytes * height / trial_values.shape[1]
    specs = image.specs
    return DeferredCandidate(estimated_min_bytes, encode_payload, lambda payload: decode_payload(payload, specs, None))


def decode_payload(payload: memoryview, specs: Sequence[StackSpec], rank: int | None) -> list[np.ndarray]:
    """Return the samples of the only stack of `specs`, without alpha. `rank` is unused."""
    spec = codec.get_single_spec(specs)
    strips = list(_parse_strips(payload, spec))
    samples = np.empty(spec.shape, spec.dtype)
    for row_slice, strip_payload, strip_spec in strips:
        (samples[:, row_slice],) = codec.decode_payload(strip_payload, [strip_spec], None)
    return [samples]


def get_payload_info(payload: memoryview, specs: Sequence[StackSpec]) -> PayloadInfo:
    """Return the properties of the first strip."""
    _, strip_payload, strip_spec = next(_parse_strips(payload, codec.get_single_spec(specs)))
    return codec.get_payload_info(strip_payload, [strip_spec])


def _create_strip_candidate(values: np.ndarray, quantizer: UniformQuantizer) -> Candidate | None:
    strip_spec = _replace_height(quantizer.spec, values.shape[1])
    return create_corrected_candidate(values, replace(quantizer, spec=strip_spec))


def _encode_strip(values: np.ndarray, quantizer: UniformQuantizer) -> bytes:
    candidate = _create_strip_candidate(values, quantizer)
    if candidate is None:
        raise TargetError("a strip spans too many quantizer steps for the stack codec")
    return serialize_length_prefixed(candidate.payload)


def _parse_strips(payload: memoryview, spec: StackSpec) -> Iterator[tuple[slice, memoryview, StackSpec]]:
    """Yield the rows, the payload and the spec of each strip."""
    reader = BinaryReader(payload)
    strip_height = reader.read_varint("strip_height", _MIN_STRIP_HEIGHT)
    for start in range(0, spec.height, strip_height):
        stop = min(start + strip_height, spec.height)
        yield slice(start, stop), reader.read_length_prefixed("strip"), _replace_height(spec, stop - start)
    reader.check_end("STRP payload")


def _replace_height(spec: StackSpec, height: int) -> StackSpec:
    return spec._replace(shape=(spec.frame_count, height, spec.width, spec.channel_count))
