"""The public functions that compress and decompress an image."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, overload

import numpy as np

from imgcompress.api.display import PlotContext
from imgcompress.api.inputs import (
    FileLike,
    ImageLike,
    buffer_argument,
    get_display_name,
    open_argument,
    read_encoder_argument,
    resolve_file,
    resolve_layout,
)
from imgcompress.api.results import Result, ResultList
from imgcompress.exceptions import NotKeptWarning, UnsupportedImageError
from imgcompress.image.data import ImageData
from imgcompress.image.metadata import DiscardedFeature, format_loss_notes
from imgcompress.options.methods import COMPRESS_NAME, METHODS, is_rank_list
from imgcompress.options.parsing import parse_encode_options
from imgcompress.options.types import EncodeOptions
from imgcompress.options.values import parse_max_pixels
from imgcompress.pipeline.basis import load_basis
from imgcompress.pipeline.decode import open_lrk
from imgcompress.pipeline.embedding import can_embed_unsupported_file, embed_unsupported_file
from imgcompress.pipeline.encode import write_smallest
from imgcompress.pipeline.encoding_results import generate_results
from imgcompress.pipeline.files import read_file_info
from imgcompress.pipeline.slab_metrics import discards_transparent_color
from imgcompress.utils.parallel import limit_threads
from imgcompress.utils.units import parse_integer, parse_slice


@overload
def approximate(image: ImageLike, method: str = ..., *, rank: int | str | None = ..., **options: Any) -> Result: ...
@overload
def approximate(image: ImageLike, method: str = ..., *, rank: Iterable[int], **options: Any) -> ResultList: ...
def approximate(
    image: ImageLike,
    method: str = "svd",
    *,
    rank: int | str | Iterable[int] | None = None,
    variance: float | str | None = None,
    energy: float | str | None = None,
    psnr: float | None = None,
    size: int | str | None = None,
    ratio: float | None = None,
    quality: float | None = None,
    photo_quality: float | None = None,
    max_error: float | str | None = None,
    lossless: bool | None = None,
    layout: str | None = None,
    patch: int | None = None,
    using: FileLike | Result | None = None,
    seed: int | None = None,
    loss: str | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    standardize: bool = False,
    max_memory: int | str | None = None,
    factors: bool = False,
    gray: bool = False,
    strip: bool = False,
    axes: str | None = None,
    array: str | None = None,
    nodata: float | str | None = None,
    resize: tuple[int, int] | str | None = None,
    max_pixels: int | None = None,
    **unknown_options: object,
) -> Result | ResultList:
    """Compress an image, and measure the result.

    Specify at most one target: `rank`, `variance`, `energy`, `psnr`, `size`, `ratio`, `quality`, `photo_quality`,
    `max_error` or `lossless`. Without one, svd reaches 30 dB in each band, pca explains 95% of the variance, nmf and vq
    use rank 32, and compress is lossless.

    Parameters
    ----------
    image : path, bytes, binary file, PIL.Image.Image, array-like or list of these
        An array has the shape (height, width) or (height, width, band_count), with a leading frame axis if it has four
        axes. A list of images is a collection, whose images share one basis.
    method : {"svd", "pca", "nmf", "vq", "compress"}, default "svd"
        The factorization, or "compress" to select the codec with the smallest output.
    rank : int, "auto", "mle" or iterable of int, optional
        The number of components per matrix. "auto" is for svd and pca, and "mle" is for pca. A string such
        as "1-10" is a list of ranks.
    variance : float or str, optional
        The fraction of the variance to explain, such as 0.95 or "95%". For svd and pca.
    energy : float or str, optional
        The fraction of Σσ² to retain, such as 0.99 or "99%". For svd.
    psnr : float, optional
        The minimum PSNR in decibels. For svd, pca and compress.
    size : int or str, optional
        The maximum file size in bytes, or with a unit, such as "40KB".
    ratio : float, optional
        The minimum ratio of the uncompressed size to the file size.
    quality, photo_quality, max_error, lossless : optional
        For compress only; see `compress`.
    layout : {"planes", "patches", "pixels", "images"}, optional
        How the image is split into matrices. The default is "images" for a collection, else "patches" for vq and
        "planes" for the other methods.
    patch : int, optional
        The side length of a patch in pixels, for the layout "patches". The default is 4 for vq, else 8.
    using : path, bytes or Result, optional
        A .lrk file from the same method. The image is projected on its basis instead of being factorized.
    seed : int, default 0
        The seed of the solver's random initialization.
    loss, max_iter, tol : optional
        For nmf only; see `nmf`.
    standardize : bool, default False
        For pca only: whether to scale every column to unit variance.
    max_memory : int or str, optional
        The working memory of a factorization in bytes, or with a unit, such as "2GB". A larger input is processed in
        slabs. The default is half of the available memory.
    factors : bool, default False
        Whether to retain the unquantized factors as ``result.factors``.
    gray : bool, default False
        Whether to convert the image to grayscale first.
    strip : bool, default False
        Whether to discard all metadata other than color, no-data, and the scale and offset of the samples.
    axes : str, optional
        One letter per axis of an array or a TIFF file, such as "ZYX".
    array : str, optional
        The name of the array in an .npz file, or of the HDU in a FITS file.
    nodata : float, optional
        The value of missing samples. It replaces the value that the file declares.
    resize : tuple of int or str, optional
        The width and the height, such as (128, 96) or "128x96", to which each image is scaled and center-cropped.
    max_pixels : int, default 500,000,000
        The limit on the number of pixels that are in memory at once.
    **unknown_options
        Any other keyword raises a UsageError that lists the options of `method`.

    Returns
    -------
    Result or list of Result
        A list if `rank` is a list.

    Raises
    ------
    UsageError
        If an option is invalid, or is not supported by `method`.
    InputError
        If the image cannot be read, or exceeds a limit.
    TargetError
        If no file meets the target.
    """
    if using is None and str(method).lower() in METHODS:
        layout = resolve_layout(image, layout)
    option_values = {
        "rank": rank,
        "variance": variance,
        "energy": energy,
        "psnr": psnr,
        "size": size,
        "ratio": ratio,
        "quality": quality,
        "photo_quality": photo_quality,
        "max_error": max_error,
        "lossless": lossless,
        "layout": layout,
        "patch": patch,
        "using": using,
        "seed": seed,
        "loss": loss,
        "max_iter": max_iter,
        "tol": tol,
        "standardize": standardize or None,
        "max_memory": max_memory,
        "gray": gray,
        "strip": strip,
        "axes": axes,
        "array": array,
        "nodata": nodata,
        "resize": resize,
        "max_pixels": max_pixels,
    }
    options = parse_encode_options(method, option_values | unknown_options, keep_factors=factors, load_basis=load_basis)
    results = ResultList()
    with limit_threads():
        source = read_encoder_argument(image, options)
        if not isinstance(source, ImageData):
            options = options.retain_factors()  # They cannot be recomputed, because the slabs are temporary.
        for target, (original_image, result) in zip(options.targets, generate_results(source, options), strict=True):
            context = PlotContext(get_display_name(image), original_image, options.replace_targets(target))
            results.append(Result.from_encoding(result, context))
    return results if len(results) > 1 or is_rank_list(rank) else results[0]


def compress(
    image: ImageLike,
    *,
    quality: float | None = None,
    photo_quality: float | None = None,
    psnr: float | None = None,
    size: int | str | None = None,
    ratio: float | None = None,
    max_error: float | str | None = None,
    lossless: bool = False,
    gray: bool = False,
    strip: bool = False,
    axes: str | None = None,
    array: str | None = None,
    nodata: float | str | None = None,
    resize: tuple[int, int] | str | None = None,
    max_pixels: int | None = None,
) -> bytes:
    """Return the smallest .lrk file that meets one target.

    Without a target, the result is lossless. For a file, it then also stores everything other than the samples, so that
    the command `decompress` restores the input file.

    Parameters
    ----------
    image : path, bytes, binary file, PIL.Image.Image, array-like or list of these
        As for `approximate`. A long stack in a file or an array is encoded slab by slab.
    quality : float, optional
        The perceptual quality on JPEG's scale, from 1 to 100.
    photo_quality : float, optional
        The `quality` for an 8-bit JPEG, HEIC, AVIF or lossy WebP image. Any other image is lossless, and so is one
        whose lossy file would be less than 20% smaller or would discard non-sample content.
    psnr : float, optional
        The minimum PSNR in decibels.
    size : int or str, optional
        The maximum file size in bytes, or with a unit, such as "40KB".
    ratio : float, optional
        The minimum ratio of the uncompressed size to the file size.
    max_error : float or str, optional
        The maximum absolute error of any sample, or a percentage of each band's range, such as "0.5%".
    lossless : bool, default False
        Selects the default target explicitly.
    gray : bool, default False
        Whether to convert the image to grayscale first.
    strip : bool, default False
        Whether to discard all metadata other than color, no-data, and the scale and offset of the samples.
    axes : str, optional
        One letter per axis of an array or a TIFF file, such as "ZYX".
    array, nodata, resize : optional
        As for `approximate`.
    max_pixels : int, default 500,000,000
        The limit on the number of pixels that are in memory at once.

    Returns
    -------
    bytes
        The .lrk file.

    Raises
    ------
    UsageError
        If an option is invalid, or if there is more than one target.
    InputError
        If the image cannot be read, or exceeds a limit.
    TargetError
        If no file meets the target.

    Warns
    -----
    NotKeptWarning
        If the file omits a feature of the input.
    """
    option_values = {
        "quality": quality,
        "photo_quality": photo_quality,
        "psnr": psnr,
        "size": size,
        "ratio": ratio,
        "max_error": max_error,
        "lossless": lossless,
        "gray": gray,
        "strip": strip,
        "axes": axes,
        "array": array,
        "nodata": nodata,
        "resize": resize,
        "max_pixels": max_pixels,
    }
    options = parse_encode_options(COMPRESS_NAME, option_values)
    image = buffer_argument(image)
    with limit_threads():
        try:
            data, discarded_features = _compress_argument(image, options)
        except UnsupportedImageError:
            if not isinstance(image, bytes | Path) or not can_embed_unsupported_file(image, options):
                raise
            return embed_unsupported_file(read_file_info(image), options).data
    for note in format_loss_notes(discarded_features, ".lrk"):
        warnings.warn(note, NotKeptWarning, stacklevel=2)
    return data


def _compress_argument(image: ImageLike, options: EncodeOptions) -> tuple[bytes, list[DiscardedFeature]]:
    file = io.BytesIO()
    with open_argument(image, options.read_options) as source:
        discards_color_by_slab, preservation = write_smallest(source, options, file, discards_transparent_color)
    discarded_features = list(preservation.discarded_features)
    if any(discards_color_by_slab):
        discarded_features.append(DiscardedFeature.TRANSPARENT_COLOR)
    return file.getvalue(), discarded_features


def decompress(
    data: FileLike, rank: int | None = None, *, frames: slice | None = None, max_pixels: int | None = None
) -> np.ndarray | list[np.ndarray]:
    """Decode a .lrk file.

    Parameters
    ----------
    data : path or bytes
        The .lrk file.
    rank : int, optional
        Use only this many leading components. Requires a file from svd or pca.
    frames : slice, optional
        Decode only these frames. For a long stack, only the slabs that contain `frames` are read.
    max_pixels : int, default 500,000,000
        The limit on the number of pixels.

    Returns
    -------
    ndarray or list of ndarray
        The samples in the shape and dtype of the original, with alpha as the last channel. If the pages of a document
        differ in size, a list of frames.

    Raises
    ------
    DamagedFileError
        If the file violates the format or fails a checksum.
    InputError
        If the file cannot be read, exceeds a limit, or does not support `rank` or `frames`.
    """
    selected_rank = None if rank is None else parse_integer("rank", rank, 1)
    selected_frames = None if frames is None else parse_slice("frames", frames)
    with limit_threads(), resolve_file(data) as file:
        source = open_lrk(file, parse_max_pixels(max_pixels), rank=selected_rank, frames=selected_frames)
        return source.read_frames().to_array()
