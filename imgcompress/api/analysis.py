"""The public functions that write no file: `variance`, `compare` and `info`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from imgcompress.analysis.comparison import ComparisonEntry, compare_methods
from imgcompress.analysis.spectrum import Spectrum, compute_spectrum, list_thresholds, require_loaded_image
from imgcompress.api.display import DisplayMixin, PlotContext, format_file_summary
from imgcompress.api.inputs import (
    FileLike,
    ImageLike,
    get_display_name,
    read_argument,
    read_encoder_argument,
    resolve_file,
    resolve_layout,
)
from imgcompress.image.data import ImageData
from imgcompress.options.parsing import parse_comparison_options, parse_spectrum_options
from imgcompress.options.values import parse_max_pixels
from imgcompress.pipeline.decode import open_lrk
from imgcompress.pipeline.results import FileInfo
from imgcompress.report.thresholds import format_threshold_rank, group_thresholds
from imgcompress.utils.parallel import limit_threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import RenderableType


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Variance(DisplayMixin, Spectrum):
    """The explained variance and the distortion at every rank.

    Attributes
    ----------
    pooled_rank_for : dict of str to int
        For each fraction of the variance, such as "0.95", the smallest rank at which all matrices together reach it.
    ranks_for : dict of str to list of int
        For each fraction of the variance, the smallest rank at which each matrix reaches it on its own.
    pooled_energy_rank_for, energy_ranks_for : dict
        The same for fractions of the energy Σσ². They are empty for pca.
    auto_ranks : list of int
        The rank of each matrix at the Gavish-Donoho threshold.
    curves : list of Curve
        The metrics of each matrix at ranks 1, 2, and so on.
    pooled : Curve
        The metrics of all matrices at the same rank.
    """

    _context: PlotContext

    def __repr__(self) -> str:
        kind, thresholds = next(iter(group_thresholds(self).items()))
        threshold_ranks = ", ".join(map(format_threshold_rank, thresholds))
        return f"<Variance: {self.method} on {self.layout}; {kind} {threshold_ranks}>"

    def _format_table(self) -> Iterable["RenderableType"]:
        from imgcompress.report.analysis_tables import format_spectrum
        from imgcompress.report.notebook import CONSOLE_WIDTH

        return format_spectrum(self._context.name, self, CONSOLE_WIDTH)

    def plot(self) -> "Figure":
        """Plot the scree curve, and the cumulative variance or energy.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from imgcompress.report.spectrum_plot import plot_spectra

        return plot_spectra({self._context.name: self})

    def page(self) -> bytes:
        """Render a self-contained HTML page with a rank slider.

        Returns
        -------
        bytes
            The contents of the file that `variance --html` writes.
        """
        from imgcompress.report.slider import render_slider_page

        display_name, image, options = self._context
        with limit_threads():
            return render_slider_page(display_name, require_loaded_image(image), options, self)


class Comparison(DisplayMixin, dict[str, ComparisonEntry]):
    """The entry of each method by its name, in the order of the table."""

    def __init__(self, entries: Iterable[ComparisonEntry], context: PlotContext) -> None:
        super().__init__((entry.method, entry) for entry in entries)
        self._context = context

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self)}>"

    def _format_table(self) -> Iterable["RenderableType"]:
        from imgcompress.report.analysis_tables import format_comparison

        display_name, image, options = self._context
        return format_comparison(display_name, image, options, list(self.values()))

    def plot(self) -> "Figure":
        """Plot each result with a magnified crop, or for a collection, each basis with one reconstruction.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from imgcompress.report.comparison_plots import plot_comparison

        display_name, image, options = self._context
        return plot_comparison(display_name, image, options, list(self.values()))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Info(DisplayMixin, FileInfo):
    """The properties of a .lrk file. The attributes have the names of the keys of `info --json`."""

    _name: str

    def __repr__(self) -> str:
        return f"<Info: {format_file_summary(self)}>"

    def _format_table(self) -> Iterable["RenderableType"]:
        from imgcompress.report.tables import format_file_info

        return format_file_info(self._name or "A .lrk file", self)


def variance(
    image: ImageLike,
    method: str | None = None,
    *,
    variance: float | str | None = None,
    energy: float | str | None = None,
    layout: str | None = None,
    patch: int | None = None,
    seed: int = 0,
    standardize: bool = False,
    max_memory: int | str | None = None,
    gray: bool = False,
    axes: str | None = None,
    array: str | None = None,
    nodata: float | str | None = None,
    resize: tuple[int, int] | str | None = None,
    max_pixels: int | None = None,
) -> Variance:
    """Compute the fraction of the variance that each rank explains.

    Parameters
    ----------
    image : path, bytes, binary file, PIL.Image.Image, array-like or list of these
        As for `approximate`.
    method : {"pca", "svd"}, optional
        Whether the column means are subtracted before the decomposition. The default is "pca", or "svd" with `energy`.
    variance : float or str, optional
        The threshold to report ranks for, such as 0.95 or "95%". The default is 80%, 90%, 95%, 99% and 99.9%,
        for svd of both the energy and the variance.
    energy : float or str, optional
        The alternative to `variance` for svd: a fraction of Σσ².
    layout, patch, seed, standardize, max_memory, gray, axes, array, nodata, resize, max_pixels : optional
        As for `approximate`.

    Returns
    -------
    Variance
        The ranks for each threshold, and the metrics at every rank.

    Raises
    ------
    UsageError
        If an option is invalid.
    InputError
        If `image` cannot be read, or exceeds a size limit such as `max_pixels`.
    """
    option_values = {
        "variance": variance,
        "energy": energy,
        "layout": resolve_layout(image, layout),
        "patch": patch,
        "seed": seed,
        "standardize": standardize or None,
        "max_memory": max_memory,
        "gray": gray,
        "axes": axes,
        "array": array,
        "nodata": nodata,
        "resize": resize,
        "max_pixels": max_pixels,
    }
    options = parse_spectrum_options(method, option_values)
    assert options.factorization is not None
    thresholds = list_thresholds(options, variance is not None or energy is not None)
    with limit_threads():
        source = read_encoder_argument(image, options, prefers_memory=True)
        spectrum = compute_spectrum(source, options.factorization, thresholds)
    # Slabs are temporary, so only their properties are retained.
    original_image = source if isinstance(source, ImageData) else source.placeholder.replace_stacks()
    context = PlotContext(get_display_name(image), original_image, options)
    return Variance(**vars(spectrum), _context=context)


def compare(
    image: ImageLike,
    *,
    size: int | str | None = None,
    ratio: float | None = None,
    layout: str | None = None,
    rank: int | None = None,
    gray: bool = False,
    axes: str | None = None,
    array: str | None = None,
    nodata: float | str | None = None,
    resize: tuple[int, int] | str | None = None,
    max_pixels: int | None = None,
) -> Comparison:
    """Compare every method with JPEG, WebP, AVIF and JPEG XL at one file size.

    With `rank`, compare svd, pca, nmf and vq at that rank. For a collection, compare the bases of vq, pca and nmf.

    Parameters
    ----------
    image : path, bytes, binary file, PIL.Image.Image, array-like or list of these
        As for `approximate`.
    size : int or str, optional
        The maximum file size in bytes, or with a unit, such as "30KB".
    ratio : float, default 30
        The alternative to `size`: the ratio of the uncompressed size to the file size.
    layout : {"planes", "patches", "pixels", "images"}, optional
        The layout of all methods at one rank. The default is "images" for a list of images, and otherwise "planes".
    rank : int, optional
        The alternative to `size`: the rank of each method. The default for the layout "images" is 49.
    gray, axes, array, nodata, resize, max_pixels : optional
        As for `approximate`.

    Returns
    -------
    dict of str to ComparisonEntry
        For each method, its `result`, `ssimulacra2`, `quality` and `seconds`, or the `problem` that prevented a result.

    Raises
    ------
    UsageError
        If an option is invalid.
    InputError
        If `image` cannot be read, or exceeds a size limit such as `max_pixels`.
    """
    option_values = {
        "size": size,
        "ratio": ratio,
        "layout": resolve_layout(image, layout),
        "rank": rank,
        "gray": gray,
        "axes": axes,
        "array": array,
        "nodata": nodata,
        "resize": resize,
        "max_pixels": max_pixels,
    }
    options = parse_comparison_options(option_values)
    with limit_threads():
        original_image = read_argument(image, options.read_options)
        entries = compare_methods(original_image, options)
    context = PlotContext(get_display_name(image), original_image, options)
    return Comparison(entries, context)


def info(data: FileLike, *, max_pixels: int | None = None) -> Info:
    """Describe a .lrk file, and verify its checksums.

    Parameters
    ----------
    data : path or bytes
        The .lrk file.
    max_pixels : int, default 500,000,000
        The limit on the number of pixels.

    Returns
    -------
    Info
        The dimensions, method, ranks, metadata and provenance of the file.

    Raises
    ------
    DamagedFileError
        If the file violates the format or fails a checksum.
    InputError
        If `data` cannot be read, or exceeds a size limit such as `max_pixels`.
    """
    with limit_threads(), resolve_file(data) as file:
        lrk_source = open_lrk(file, parse_max_pixels(max_pixels))
        file_info = lrk_source.get_file_info()
    return Info(**vars(file_info), _name=get_display_name(data))
