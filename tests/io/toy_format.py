"""A minimal image format, with which the registry tests show that one module and one entry add a format.

A file consists of the signature, the height and the width as little-endian uint16, and 8-bit gray samples.
"""

import struct

import numpy as np

from imgcompress.image.data import ImageData
from imgcompress.image.source import DecoderSource
from imgcompress.image.stack import FrameStack, StackSpec
from imgcompress.io.file_utils import read_exact

SIGNATURE = b"TOY1"
HEADER = struct.Struct("<4sHH")


def open_source(file, options):
    """Parse the header."""
    _, height, width = HEADER.unpack(read_exact(file, HEADER.size))
    spec = StackSpec((1, height, width, 1), np.dtype(np.uint8))

    def decode_image():
        samples = np.frombuffer(read_exact(file, spec.size_bytes), spec.dtype)
        return ImageData((FrameStack(samples.reshape(spec.shape)),))

    return DecoderSource([spec], decode_image)


def write_image(source, file, quality):
    """Write one gray frame."""
    (stack,) = source.read_frames().stacks
    file.write(HEADER.pack(SIGNATURE, stack.spec.height, stack.spec.width))
    file.write(stack.data.tobytes())
    return ()
