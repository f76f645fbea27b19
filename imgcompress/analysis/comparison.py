"""Comparison of every method with JPEG, WebP, AVIF and JPEG XL at one file size, and of the methods at one rank."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from imgcompress.analysis.quality_search import encode_at_max_quality
from imgcompress.codecs.base import EncoderStats
from imgcompress.exceptions import (
    ImgcompressError,
    InputError,
    OutputError,
    TargetError,
    UnsupportedFormatError,
)
from imgcompress.image.data import ImageData
from imgcompress.image.grayscale import convert_to_gray
from imgcompress.io.reference_codecs import REFERENCE_CODECS, decode_reference
from imgcompress.metrics.ssimulacra2 import compute_image_ssimulacra2_scores
from imgcompress.options.methods import COMPRESS_NAME, METHODS
from imgcompress.options.parsing import parse_encode_options
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.encode import encode_image
from imgcompress.pipeline.measure import create_result, measure_result
from imgcompress.pipeline.preservation import Preservation
from imgcompress.pipeline.results import EncodingResult
from imgcompress.pipeline.slab_metrics import measure_stacks
from imgcompress.pipeline.targets import compute_size_limit
from imgcompress.utils.progress import report_progress

_BASIS_METHOD_NAMES = ("vq", "pca", "nmf")  # In the order of Lee and Seung's figure.
# The cost of NMF is proportional to the sample count times the rank. This limit binds above about 6 megapixels.
_MAX_NMF_COST = 6e9
_MIN_NMF_RANK_LIMIT = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class ComparisonEntry:
    """The best result of one method. If the method has none, `problem` states the reason and `result` is None."""

    method: str
    problem: str | None = None
    seconds: float = 0  # The time of the parameter search and the encoding, without decoding and measuring.
    quality: int | None = None  # Only for a reference codec.
    result: EncodingResult | None = None
    ssimulacra2: float | None = None
    is_rank_limited: bool = False  # The rank is limited to save time, so the method's own command can do better.


def compare_methods(image: ImageData, options: EncodeOptions) -> list[ComparisonEntry]:
    """Encode `image` with every method.

    Parameters
    ----------
    image : ImageData
        The image or the collection, with its metadata stripped.
    options : EncodeOptions
        The result of `parse_comparison_options`.

    Returns
    -------
    list of ComparisonEntry
        For a size, all methods and reference codecs, best first. For a rank, the four methods. For the layout
        "images", vq, pca and nmf.
    """
    if options.factorization is None:
        return _compare_at_size(image, compute_size_limit(image, options.target))
    is_collection = options.factorization.layout == "images"
    if is_collection and image.frame_count < 2:
        raise InputError(
            "the layout images requires a collection of at least 2 images, but the input is a single image"
        )
    method_names = _BASIS_METHOD_NAMES if is_collection else tuple(METHODS)
    return _evaluate_methods(method_names, lambda name: _evaluate_basis(name, image, options), len(method_names))


def _evaluate_methods(
    names: Sequence[str], evaluate_method: Callable[[str], ComparisonEntry], step_count: int
) -> list[ComparisonEntry]:
    """Evaluate the methods sequentially, so that each has all cores and the times are comparable."""
    entries = []
    for index, name in enumerate(names):
        report_progress(name, index, step_count)
        entries.append(evaluate_method(name))
    return entries


def _compare_at_size(image: ImageData, max_bytes: int) -> list[ComparisonEntry]:
    names = (*METHODS, COMPRESS_NAME, *REFERENCE_CODECS)
    step_count = len(names) + 1
    entries = _evaluate_methods(names, lambda name: _evaluate_at_size(name, image, max_bytes), step_count)
    report_progress("SSIMULACRA 2", len(names), step_count)
    decoded_images = {entry.method: entry.result.image for entry in entries if entry.result}
    scores = compute_image_ssimulacra2_scores(image, list(decoded_images.values()))
    scores_by_method = dict(zip(decoded_images, scores, strict=True))
    scored_entries = [replace(entry, ssimulacra2=scores_by_method.get(entry.method)) for entry in entries]
    return sorted(scored_entries, key=_get_sort_score, reverse=True)


def _get_sort_score(entry: ComparisonEntry) -> float:
    """Return SSIMULACRA 2, or the PSNR for an image on which it is undefined."""
    if entry.result is None:
        return -math.inf
    return entry.result.metrics.psnr if entry.ssimulacra2 is None else entry.ssimulacra2


def _evaluate_basis(method_name: str, image: ImageData, options: EncodeOptions) -> ComparisonEntry:
    assert options.factorization is not None
    factorization = options.factorization._replace(method=METHODS[method_name])
    try:
        return _evaluate_method(image, options._replace(factorization=factorization))
    except TargetError as error:
        return ComparisonEntry(method=method_name, problem=str(error))


def _evaluate_at_size(name: str, image: ImageData, max_bytes: int) -> ComparisonEntry:
    try:
        if name in REFERENCE_CODECS:
            return _evaluate_reference_codec(name, image, max_bytes)
        options = parse_encode_options(name, {"size": max(max_bytes, 1)})._replace(allow_external_codecs=False)
        return _evaluate_nmf(image, options) if name == "nmf" else _evaluate_method(image, options)
    except UnsupportedFormatError as error:
        return ComparisonEntry(method=name, problem=error.reason)
    except ImgcompressError as error:
        return ComparisonEntry(method=name, problem=str(error))


def _evaluate_nmf(image: ImageData, options: EncodeOptions) -> ComparisonEntry:
    """Evaluate NMF with a limit on its rank. Without one, it takes as long as all other methods on a large photo."""
    assert options.factorization is not None
    sample_count = sum(spec.sample_count for spec in image.specs)
    max_rank = max(int(_MAX_NMF_COST / sample_count), _MIN_NMF_RANK_LIMIT)
    method = options.factorization.method._replace(max_search_rank=max_rank)
    factorization = options.factorization._replace(method=method)
    entry = _evaluate_method(image, options._replace(factorization=factorization))
    assert entry.result is not None
    return replace(entry, is_rank_limited=max_rank in (entry.result.metrics.ranks or ()))


def _evaluate_method(image: ImageData, options: EncodeOptions) -> ComparisonEntry:
    start_time = time.perf_counter()
    encoded_file = next(encode_image(image, options))
    seconds = time.perf_counter() - start_time
    return ComparisonEntry(method=options.method_name, seconds=seconds, result=measure_result(image, encoded_file))


def _evaluate_reference_codec(codec_name: str, image: ImageData, max_bytes: int) -> ComparisonEntry:
    start_time = time.perf_counter()
    quality, data = encode_at_max_quality(codec_name, image, max_bytes)
    seconds = time.perf_counter() - start_time

    decoded_image = decode_reference(data, codec_name, image)
    if image.stacks[0].channel_count == 1:  # WebP has no grayscale mode.
        decoded_image = convert_to_gray(decoded_image)
    expected_layouts = [(stack.data.shape, stack.data.dtype) for stack in image.stacks]
    decoded_layouts = [(stack.data.shape, stack.data.dtype) for stack in decoded_image.stacks]
    if decoded_layouts != expected_layouts:
        raise OutputError(
            f"{codec_name} decodes to the shapes and dtypes {_format_layouts(decoded_layouts)}; "
            f"expected {_format_layouts(expected_layouts)}"
        )
    metrics = measure_stacks(image, decoded_image.stacks, codec_name, EncoderStats(method=codec_name))
    result = create_result(image, data, decoded_image.stacks, [metrics], Preservation(image.discarded_features))
    return ComparisonEntry(method=codec_name, seconds=seconds, quality=quality, result=result)


def _format_layouts(layouts: list[tuple[tuple[int, ...], np.dtype]]) -> str:
    return ", ".join(f"{shape} {dtype}" for shape, dtype in layouts)
