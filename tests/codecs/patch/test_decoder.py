"""The response of the patch decoder to invalid payloads."""

import numpy as np
import pytest

from imgcompress.codecs.patch.decoder import decode_stacks
from imgcompress.exceptions import DamagedFileError, InputError
from tests.helpers.patch import encode_and_decode, make_stack

pytestmark = pytest.mark.filterwarnings("error")

CHECKSUM_BYTES = 4


@pytest.fixture
def image(small_photo):
    return small_photo[:30, :40]


@pytest.fixture
def spec(image):
    return make_stack(image).spec


@pytest.fixture
def payload(image, is_perceptual):
    step = 0.05 if is_perceptual else 0.15
    payload, _ = encode_and_decode(step, image, is_perceptual=is_perceptual)
    return payload


def test_unknown_model_raises_input_error_with_checksum(payload, spec):
    with pytest.raises(InputError, match="needs the model 01020304") as exception_info:
        decode_stacks(memoryview(b"\1\2\3\4" + payload[CHECKSUM_BYTES:]), [spec])

    assert not isinstance(exception_info.value, DamagedFileError)


def test_corrupted_byte_decodes_to_declared_shape_or_raises_damaged_file_error(payload, spec):
    rng = np.random.default_rng(3)
    offsets = [*range(CHECKSUM_BYTES, 50), *rng.integers(50, len(payload), 60)]
    decoded_shapes = set()
    error_count = 0

    for offset in offsets:
        corrupted_payload = bytearray(payload)
        corrupted_payload[offset] ^= rng.integers(1, 256)
        try:
            (decoded_samples,) = decode_stacks(memoryview(corrupted_payload), [spec])
        except DamagedFileError:
            error_count += 1
        else:
            decoded_shapes.add(decoded_samples.shape)

    assert decoded_shapes == {spec.shape}
    assert error_count > 0


@pytest.mark.parametrize("stop_offset", [3, 20, -1])
def test_truncated_payload_raises(payload, spec, stop_offset):
    with pytest.raises(DamagedFileError):
        decode_stacks(memoryview(payload[:stop_offset]), [spec])


def test_trailing_byte_raises(payload, spec):
    with pytest.raises(DamagedFileError):
        decode_stacks(memoryview(payload + b"\0"), [spec])


@pytest.mark.parametrize(
    "shape", [(1, 20_000, 20_000, 3), (10**6, 30, 40, 3), (1, 3, 4, 3), (1, 30, 40, 2), (1, 30, 40, 10**6)]
)
def test_mismatched_stack_shape_raises(payload, spec, shape):
    with pytest.raises(DamagedFileError):
        decode_stacks(memoryview(payload), [spec._replace(shape=shape)])
