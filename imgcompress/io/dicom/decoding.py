"""Decoding of pixel data with pydicom. This module is also its plugin for the codecs of imagecodecs."""

from collections.abc import Callable

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

# The interface of a plugin requires this constant and `is_available`.
DECODER_DEPENDENCIES: dict[str, tuple[str, ...]] = {}

# pydicom decodes the other transfer syntaxes itself, or with Pillow.
_CODECS_BY_SYNTAX: dict[str, Callable[[bytes], np.ndarray]] = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
}


def decode_pixel_data(dataset: pydicom.Dataset, transfer_syntax: uid.UID) -> np.ndarray:
    """Return the stored values of all frames, with YCbCr converted to RGB."""
    if transfer_syntax in _CODECS_BY_SYNTAX:
        decoder = Decoder(transfer_syntax)  # A private instance leaves the decoders of the application unchanged.
        decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    else:
        decoder = get_decoder(transfer_syntax)
    pixel_options = as_pixel_options(dataset, allow_excess_frames=False)
    samples, _ = decoder.as_array(dataset, **pixel_options)
    return samples


def is_available(transfer_syntax: str) -> bool:
    """Return whether the plugin decodes `transfer_syntax`."""
    return transfer_syntax in _CODECS_BY_SYNTAX


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    """Decode one frame, and describe its samples to `runner`."""
    samples = _CODECS_BY_SYNTAX[runner.transfer_syntax](data)
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
        is_jpeg = runner.transfer_syntax in uid.JPEGTransferSyntaxes
        if is_jpeg or runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # The codec has converted them.
            runner.set_option("photometric_interpretation", "RGB")
    return samples.tobytes()
