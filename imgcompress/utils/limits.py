"""Limits on the input size, which are checked against a header before any allocation."""

from collections.abc import Iterable

from imgcompress.exceptions import InputError

MAX_PIXELS = 500_000_000
MAX_SAMPLES = 2_000_000_000

# The following limits scale with `max_pixels`, so that every file that any release wrote can be opened.
MAX_FRAMES = 1_000_000
MAX_STREAMED_FRAMES = 100_000_000  # In a stack of which only one slab is in memory at a time.
MAX_DECODED_BYTES = 8_000_000_000
MAX_METADATA_BYTES = 256_000_000
# The decoding cost of a 12-megapixel photo at full rank.
MAX_MULTIPLICATION_COUNT = 120_000_000_000
# The additional decoding cost per byte of the file. It exceeds the cost of any factors that the encoder writes.
MULTIPLICATIONS_PER_BYTE = 100_000

_PIXELS_PER_MEGAPIXEL = 10**6


def check_image_size(shapes: Iterable[tuple[int, int, int, int]], max_pixels: int) -> None:
    """Raise InputError if a stack is empty, or if the stacks together exceed the pixel, sample or frame limit.

    Every shape is (frame_count, height, width, channel_count).
    """
    total_frame_count = 0
    pixel_count = 0
    sample_count = 0
    for frame_count, height, width, channel_count in shapes:
        if min(frame_count, height, width, channel_count) < 1:
            raise InputError(
                "the image has no pixels: frames × height × width × channels is "
                f"{frame_count} × {height} × {width} × {channel_count}; expected lengths of at least 1"
            )
        total_frame_count += frame_count
        pixel_count += frame_count * height * width
        sample_count += frame_count * height * width * channel_count
        if pixel_count > max_pixels:
            raise InputError(f"{pixel_count:,} pixels exceed the limit of {max_pixels:,}; --max-pixels raises it")
        if sample_count > MAX_SAMPLES:
            raise InputError(f"{sample_count:,} samples exceed the limit of {MAX_SAMPLES:,}")
        check_limit(total_frame_count, "frames", MAX_FRAMES, max_pixels)


def check_limit(count: int, unit: str, default_limit: int, max_pixels: int) -> None:
    """Raise InputError if `count` exceeds `default_limit`, scaled up by the ratio of `max_pixels` to its default.

    `unit` is the plural noun that the message uses, such as "frames".
    """
    limit = default_limit * max(max_pixels, MAX_PIXELS) // MAX_PIXELS
    if count > limit:
        divisor = default_limit * _PIXELS_PER_MEGAPIXEL
        required_megapixels = (count * MAX_PIXELS + divisor - 1) // divisor  # Ceiling division.
        raise InputError(
            f"{count:,} {unit} exceed the limit of {limit:,}; --max-pixels {required_megapixels}MP raises it"
        )
