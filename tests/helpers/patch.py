"""Utilities that call the patch codec directly, without the pipeline."""

import io

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from imgcompress.codecs.patch.decoder import decode_stacks
from imgcompress.codecs.patch.encoder import create_encoder
from imgcompress.image.preprocessing import PreprocessedStack
from imgcompress.image.stack import StackSpec


def make_stack(values):
    """Return `values` as a stack, with leading axes of length 1 added up to four dimensions."""
    values = values.reshape((1,) * (4 - values.ndim) + values.shape)
    if values.dtype == np.uint8:
        min_value = 0
        max_value = 255
    else:
        min_value = values.min().item()
        max_value = values.max().item()
    return PreprocessedStack(values, StackSpec(values.shape, values.dtype, min_value, max_value))


def encode_and_decode(step, *arrays, is_perceptual=False):
    """Return the payload of `arrays`, followed by each decoded array. A `step` of None selects the minimum step.

    Also assert that the decoder output equals the reconstruction of the encoder.
    """
    stacks = [make_stack(array) for array in arrays]
    encoder = create_encoder(stacks, is_perceptual=is_perceptual)
    if step is None:
        step = encoder.min_step
    candidate = encoder.encode_at_step(step)
    decoded_stacks = decode_stacks(memoryview(candidate.payload), [stack.spec for stack in stacks])
    for decoded_samples, reconstruction, stack in zip(decoded_stacks, candidate.reconstruction, stacks, strict=True):
        assert decoded_samples.shape == stack.values.shape
        assert decoded_samples.dtype == stack.values.dtype
        np.testing.assert_array_equal(decoded_samples, reconstruction)
    decoded_arrays = [
        decoded_samples.reshape(array.shape) for decoded_samples, array in zip(decoded_stacks, arrays, strict=True)
    ]
    return candidate.payload, *decoded_arrays


def encode_and_decode_jpeg(image, quality):
    """Return the bytes of Pillow's JPEG of `image`, and the decoded array."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue(), np.asarray(Image.open(buffer))


def make_noise(*shape):
    """Return reproducible uniform uint8 noise."""
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def measure_psnr(original_samples, decoded_samples, peak=255):
    """Return the PSNR in dB according to scikit-image, which is infinite for equal arrays."""
    with np.errstate(divide="ignore"):
        return peak_signal_noise_ratio(original_samples.astype(float), decoded_samples.astype(float), data_range=peak)
