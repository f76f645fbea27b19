"""The search for the highest quality at which a reference codec meets a size limit."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from imgcompress.exceptions import SizeError
from imgcompress.image.data import ImageData
from imgcompress.image.stack import FrameStack
from imgcompress.io.reference_codecs import encode_reference

_INITIAL_QUALITY = 60
_MAX_QUALITY = 100
_DEFAULT_LOG_SIZE_SLOPE = 0.025  # Per quality step, until two trials bracket the size limit.
_SUBSAMPLE_PIXEL_COUNT = 1 << 20
_STRIP_HEIGHT = 64  # A multiple of the block size of every reference codec.
_MIN_STRIP_COUNT = 4
_MIN_STRIP_STRIDE = 3
# These codecs need seconds for a large image, so a file that almost fills the limit ends their search. One quality step
# changes their size by about as much. The seams between the strips enlarge their subsample by `_SEAM_OVERHEAD`.
_SLOW_CODEC_NAMES = ("avif", "jpegxl")
_MIN_LIMIT_FRACTION = 0.95
_SEAM_OVERHEAD = 1.03


def encode_at_max_quality(codec_name: str, image: ImageData, max_bytes: int) -> tuple[int, bytes]:
    """Return the highest quality whose file fits in `max_bytes`, and that file.

    Encodings of a subsample predict the file sizes of a large image, and each complete encoding corrects them.
    """
    files_by_quality: dict[int, bytes] = {}
    subsample = _subsample_rows(image)
    encode_subsample = cache(partial(encode_reference, subsample, codec_name))
    size_ratio = image.stacks[0].data.size / subsample.stacks[0].data.size
    is_slow = subsample is not image and codec_name in _SLOW_CODEC_NAMES
    if is_slow:
        size_ratio /= _SEAM_OVERHEAD

    def predict_size(quality: int) -> float:
        if quality in files_by_quality:
            return len(files_by_quality[quality])
        return size_ratio * len(encode_subsample(quality))

    quality = _search_max_quality(predict_size, max_bytes, _INITIAL_QUALITY)
    while quality not in files_by_quality:
        data = encode_subsample(quality) if subsample is image else encode_reference(image, codec_name, quality)
        if is_slow and _MIN_LIMIT_FRACTION * max_bytes <= len(data) <= max_bytes:
            return quality, data
        files_by_quality[quality] = data
        size_ratio = len(data) / len(encode_subsample(quality))
        quality = _search_max_quality(predict_size, max_bytes, quality)
    data = files_by_quality[quality]
    if len(data) > max_bytes:
        raise SizeError(max_bytes, len(data))
    return quality, data


def _subsample_rows(image: ImageData) -> ImageData:
    """Return evenly spaced strips of a large image, or `image` itself if it is small or has several stacks."""
    stack = image.stacks[0]
    _, height, width, _ = stack.data.shape
    stride = min(height * width // _SUBSAMPLE_PIXEL_COUNT, height // (_STRIP_HEIGHT * _MIN_STRIP_COUNT))
    if len(image.stacks) > 1 or stride < _MIN_STRIP_STRIDE:
        return image
    strip_indices = np.arange(height) // _STRIP_HEIGHT
    row_mask = strip_indices % stride == stride // 2
    alpha = None if stack.alpha is None else stack.alpha[:, row_mask]
    return image.replace_stacks(FrameStack(stack.data[:, row_mask], alpha))


def _search_max_quality(get_size: Callable[[int], float], max_bytes: int, initial_quality: int) -> int:
    """Return the highest quality whose size is at most `max_bytes`, or 1 if there is none.

    Size is approximately exponential in quality, so interpolating its logarithm needs fewer trials than bisection.
    """
    lower_quality = 0  # The highest quality that is known to fit.
    upper_quality = _MAX_QUALITY + 1  # The lowest quality that is known to exceed the limit.
    quality = initial_quality
    while upper_quality - lower_quality > 1:
        if get_size(quality) <= max_bytes:
            lower_quality = quality
        else:
            upper_quality = quality
        slope = _DEFAULT_LOG_SIZE_SLOPE
        if lower_quality > 0 and upper_quality <= _MAX_QUALITY:
            log_size_range = math.log(get_size(upper_quality) / get_size(lower_quality))
            slope = log_size_range / (upper_quality - lower_quality)
        log_size_ratio = math.log(max(max_bytes, 1) / get_size(quality))
        quality += round(log_size_ratio / slope)
        quality = min(max(quality, lower_quality + 1), upper_quality - 1)
    return max(lower_quality, 1)
