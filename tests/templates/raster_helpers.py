"""Round trips and fuzzing for the templates of PNG, .npy, Netpbm and BMP files."""

import io

import numpy as np

from imgcompress.exceptions import DamagedFileError
from imgcompress.image.source import MemorySource
from imgcompress.image.stack import FrameStack
from imgcompress.templates.round_trip import create_template, restore_file
from tests.helpers.image_files import decode_image

_QUALITY = 90
_MUTATION_COUNT = 300
_MAX_SIZE_RATIO = 8


def restore_losslessly(data, format_name, **read_options):
    """Return the file that the template of `data` restores. Raise TemplateError instead of embedding `data`."""
    source = MemorySource(decode_image(data, **read_options))
    _, stored_template = create_template(io.BytesIO(data), format_name, source, is_lossless=True)
    return _restore_to_bytes(stored_template, source)


def restore_with_noise(data, format_name):
    """Restore a template for a lossy target with random colors. Return the file, its pixels and the template."""
    image = decode_image(data)
    template, stored_template = create_template(io.BytesIO(data), format_name, MemorySource(image), is_lossless=False)
    (stack,) = image.stacks
    noise = np.random.default_rng(0).integers(0, 256, stack.data.shape).astype(stack.data.dtype)
    noisy_image = image.replace_stacks(FrameStack(noise, stack.alpha))
    return _restore_to_bytes(stored_template, MemorySource(noisy_image)), noisy_image.to_array(), template


def assert_mutations_are_handled(data, format_name, *, is_lossless=True):
    """Assert that each mutated template either raises DamagedFileError or restores a file of bounded size."""
    source = MemorySource(decode_image(data))
    _, stored_template = create_template(io.BytesIO(data), format_name, source, is_lossless=is_lossless)
    max_bytes = _MAX_SIZE_RATIO * (len(stored_template.data) + source.specs[0].size_bytes)
    rng = np.random.default_rng(0)
    error_count = 0
    for _ in range(_MUTATION_COUNT):
        # Without a digest, only the validation of the template can reject it.
        mutated_template = stored_template._replace(data=_mutate_bytes(stored_template.data, rng), sample_digest=b"")
        try:
            restored_data = _restore_to_bytes(mutated_template, source)
        except DamagedFileError:
            error_count += 1
        else:
            assert len(restored_data) <= max_bytes
    assert error_count > 0


def pack_bits(samples, bit_depth, row_bytes, rng=None):
    """Pack 2-D `samples` into rows of `row_bytes` bytes. The padding bits are random with `rng`, and otherwise 0."""
    sample_bits = (samples[..., None] >> np.arange(bit_depth)[::-1]) & 1
    sample_bits = sample_bits.reshape(len(samples), -1)
    shape = (len(samples), 8 * row_bytes)
    bits = np.zeros(shape, int) if rng is None else rng.integers(0, 2, shape)
    bits[:, : sample_bits.shape[1]] = sample_bits
    return np.packbits(bits, axis=1)


def _restore_to_bytes(stored_template, source):
    file = io.BytesIO()
    restore_file(stored_template, source, file, _QUALITY)
    return file.getvalue()


def _mutate_bytes(data, rng):
    """Overwrite, insert or delete up to 4 bytes. Half of the mutations are in the first 64 bytes."""
    max_offset = rng.choice([min(len(data), 64), len(data)])
    offset = rng.integers(max_offset)
    deleted_bytes = rng.integers(5)
    inserted_bytes = rng.choice([deleted_bytes, deleted_bytes, rng.integers(5)])
    replacement = rng.choice([0, 1, 2, 3, 4, 8, 16, 32, 127, 255, rng.integers(256)], inserted_bytes)
    return data[:offset] + bytes(replacement.tolist()) + data[offset + deleted_bytes :]
