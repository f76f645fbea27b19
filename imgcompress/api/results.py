"""The return values of `approximate`, which add the command's tables and plots to the pipeline's result."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from imgcompress.api.display import DisplayMixin, PlotContext, format_file_summary
from imgcompress.exceptions import UsageError
from imgcompress.options.types import FactorizationOptions
from imgcompress.pipeline.basis import serialize_model
from imgcompress.pipeline.encode import encode_lowrank
from imgcompress.pipeline.measure import measure_result
from imgcompress.pipeline.results import EncodingResult
from imgcompress.report.formatting import format_count, format_psnr, format_ranks, format_truncated_list
from imgcompress.utils.caching import cached_property
from imgcompress.utils.parallel import limit_threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import RenderableType

    from imgcompress.pipeline.components import ComponentTable


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(DisplayMixin, EncodingResult):
    """A compressed image with its measured size and distortion.

    Attributes
    ----------
    data : bytes
        The .lrk file.
    pixels : ndarray or list of ndarray
        The samples that `data` decodes to, in the shape and dtype of the original.
    factors : tuple of Factors
        The unquantized factors of each matrix. Empty unless `approximate` was called with ``factors=True``.
    ranks : list of int or None
        The rank of each matrix.
    explained : float
        The fraction of the variance that the approximation explains.
    rmse, max_error, psnr, ssim : float
        The distortion of `pixels`. `psnr` is infinite if they equal the original.
    lrk_bytes, bpp, ratio : int, float, float
        The size of `data` in bytes, in bits per pixel, and as a compression ratio.
    notes : tuple of str
        The notes that the command prints, such as the features that the file omits.

    Notes
    -----
    The other metrics of the command's JSON output are also attributes. A result references its original for its plots;
    retain only `data` or `figures()` to release it.
    """

    _context: PlotContext

    @classmethod
    def from_encoding(cls, result: EncodingResult, context: PlotContext) -> "Result":
        """Create a Result from the fields of `result` and the plot inputs in `context`."""
        return cls(
            data=result.data,
            image=result.image,
            open_data=result.open_data,
            factors=result.factors,
            shifts=result.shifts,
            metrics=result.metrics,
            _context=context,
        )

    def __repr__(self) -> str:
        unit = " dB" if self.metrics.rmse else ""
        return f"<Result: {format_file_summary(self.metrics)}, {format_psnr(self.metrics.psnr)}{unit}>"

    def _format_table(self) -> Iterable["RenderableType"]:
        return ResultList([self])._format_table()

    def plot(self) -> "Figure":
        """Plot the original next to the reconstruction.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return ResultList([self]).plot()

    def plot_basis(self) -> "Figure":
        """Plot the components as a contact sheet. If the factors were not retained, they are recomputed.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        UsageError
            If the result is from "compress", which has no basis.
        """
        from imgcompress.report.result_plots import plot_basis

        factorization = self._get_factorization("plot_basis")
        return plot_basis(self._context.name, self.create_placeholder(), factorization, self._result_with_factors)

    @cached_property
    def component_images(self) -> np.ndarray:
        """The spatial factor as float32, with NaN for no-data. The layout must not be "planes".

        For "images" and "patches", it has the shape (rank, height, width[, channel_count]) of eigenimages. For
        "pixels", it has the shape (rank, [frame_count,] height, width) of score maps. Named axes retain their order.
        """
        from imgcompress.pipeline.components import get_component_images

        patch_size = self._get_factorization("component_images").patch_size
        return get_component_images(self._result_with_factors, patch_size)

    @cached_property
    def component_table(self) -> "ComponentTable":
        """The other factor: `names` and `values`, with one row per image, frame, band or patch."""
        from imgcompress.pipeline.components import get_component_table

        patch_size = self._get_factorization("component_table").patch_size
        return get_component_table(self._result_with_factors, patch_size)

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the basis alone as a .lrk file, for `using`.

        Parameters
        ----------
        path : path
            An existing file is replaced.

        Raises
        ------
        UsageError
            If the result is from "compress", which has no basis.
        """
        self._get_factorization("save_model")
        Path(path).write_bytes(serialize_model(self.data, self._context.options.read_options.max_pixels))

    def _get_factorization(self, attribute_name: str) -> FactorizationOptions:
        if self._context.options.factorization is None:
            raise UsageError(f"{attribute_name} is unsupported for method compress; expected svd, pca, nmf or vq")
        return self._context.options.factorization

    @property
    def _result_with_factors(self) -> EncodingResult:
        return self if self.factors else self._recomputed_result

    @cached_property
    def _recomputed_result(self) -> EncodingResult:
        _, image, options = self._context
        with limit_threads():
            return measure_result(image, next(encode_lowrank(image, options.retain_factors())))


class ResultList(DisplayMixin, list[Result]):
    """The results of a list of ranks, in the same order."""

    def __repr__(self) -> str:
        rank_list = format_truncated_list([f"rank {format_ranks(result.metrics.ranks)}" for result in self])
        return f"<ResultList of {format_count(len(self), 'result')}: {rank_list}>"

    def _format_table(self) -> Iterable["RenderableType"]:
        from imgcompress.report.tables import format_results

        display_name = self[0]._context.name if self else ""
        return format_results(display_name, [result.metrics for result in self])

    def plot(self) -> "Figure":
        """Plot the original next to each reconstruction.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from imgcompress.report.result_plots import plot_results

        context = self[0]._context
        return plot_results(context.name, context.image, self)
