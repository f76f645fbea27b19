"""The HTML page with a rank slider. It embeds the factors and the metrics of each rank, and reconstructs the image."""

import html
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from string import Template

import numpy as np

from imgcompress.analysis.rank_files import RankFiles, encode_rank_files
from imgcompress.analysis.spectrum import Curve, Spectrum, ThresholdRanks
from imgcompress.image.data import ImageData
from imgcompress.metrics.distortion import compute_psnr
from imgcompress.options.target import TargetKind
from imgcompress.options.types import EncodeOptions
from imgcompress.report.formatting import (
    NOT_APPLICABLE,
    escape_control_characters,
    format_dimensions,
    format_percent,
    format_psnr,
    format_ranks,
    format_saving,
    format_significant_digits,
    format_value_count,
)
from imgcompress.report.signature import GENERATOR_NAME
from imgcompress.report.slider_images import build_image_model
from imgcompress.report.thresholds import (
    format_threshold_rank,
    get_cumulative_fractions,
    group_thresholds,
    list_matrix_labels,
)
from imgcompress.utils.units import format_bytes

# The slider has one position per rank up to `_MAX_CONSECUTIVE_RANK`, followed by geometrically spaced positions.
_MAX_CONSECUTIVE_RANK = 20
_GEOMETRIC_POSITION_COUNT = 60

# The budget of stored values for the files that are encoded only to measure their sizes.
_MAX_ENCODED_VALUES = 12_000_000
_MAX_BUDGET_FRACTION_PER_FILE = 0.25
_SELECTION_STRIDES = (16, 8, 4, 2, 1)
# Thresholds up to this value are encoded regardless of `_MAX_ENCODED_VALUES`. For a large photo, encoding at a higher
# threshold can dominate the rendering time of the page.
_MAX_UNCONDITIONAL_THRESHOLD = 0.95
# Above this PSNR in dB, the file size is not monotonic in the rank, so interpolation is unreliable.
_MAX_INTERPOLATED_PSNR = 45
_MAX_DECODED_SAMPLES = 200_000_000  # The budget for the files that are decoded to measure their error.
_MAX_LISTED_MATRIX_COUNT = 4

_THRESHOLD_HEADINGS = {TargetKind.ENERGY: "Energy", TargetKind.VARIANCE: "Variance explained"}


def render_slider_page(name: str, image: ImageData, options: EncodeOptions, spectrum: Spectrum) -> bytes:
    """Render a self-contained HTML page that shows the approximation of an image at a selectable rank.

    Parameters
    ----------
    name : str
        Name of the input, or an empty string for an array.
    image : ImageData
        The original image.
    options : EncodeOptions
        Options with the factorization, svd or pca, from which `spectrum` was computed.
    spectrum : Spectrum
        Spectrum of `image`.

    Returns
    -------
    bytes
        Contents of the HTML file, in UTF-8.
    """
    assert options.factorization is not None
    curve = spectrum.pooled
    max_rank = len(spectrum.curves[0].share)
    thresholds_by_kind = group_thresholds(spectrum)
    leading_kind = next(iter(thresholds_by_kind))
    threshold_ranks = {threshold.pooled_rank for threshold in spectrum.thresholds}
    # The 95% rank, or the rank of a threshold that the user has specified.
    required_rank = max(curve.find_rank(_MAX_UNCONDITIONAL_THRESHOLD), min(threshold_ranks))
    model, view_note = build_image_model(image, options.factorization, max_rank, required_rank)
    slider_ranks = _select_slider_ranks(len(curve.share))
    encoded_ranks = _select_encoded_ranks(curve, slider_ranks, threshold_ranks)
    decoding_stride = math.ceil(len(encoded_ranks) * spectrum.values_original / _MAX_DECODED_SAMPLES)
    rank_files = encode_rank_files(image, options, encoded_ranks, {*encoded_ranks[::decoding_stride], *threshold_ranks})
    original_bytes = image.file_info.size_bytes or spectrum.raw_bytes

    model["fractionByRank"] = get_cumulative_fractions(curve, leading_kind).round(6).tolist()
    model["sliderRanks"] = sorted({*slider_ranks, *threshold_ranks})
    model["metricsByRank"] = [
        _format_spectrum_metrics(spectrum, rank)
        | _format_error_metrics(spectrum, rank_files, rank)
        | _format_size_metrics(rank_files.sizes_by_rank, rank, psnr, original_bytes)
        for rank, psnr in enumerate(curve.psnr, start=1)
    ]
    dimensions = format_dimensions(spectrum.width, spectrum.height, spectrum.channels, spectrum.frames)
    display_name = escape_control_characters(name or "An image")
    summary = f"{spectrum.method.upper()} on {spectrum.layout}; {dimensions}. {view_note}"
    model_json = json.dumps(model, separators=(",", ":"))
    template = Template(_read_asset("page.html"))
    page = template.substitute(
        generator=GENERATOR_NAME,
        name=html.escape(display_name),
        summary=html.escape(summary),
        method=spectrum.method,
        original_size=format_bytes(original_bytes),
        thresholds="\n".join(_format_thresholds(spectrum, *entry) for entry in thresholds_by_kind.items()),
        curve_name=_THRESHOLD_HEADINGS[leading_kind],
        energy_attribute="" if spectrum.method == "svd" else "hidden",
        style=_read_asset("page.css"),
        script=_read_asset("page.js"),
        model=model_json.replace("<", "\\u003c"),
    )
    return page.encode()


def _read_asset(file_name: str) -> str:
    return (files(__package__) / "assets" / file_name).read_text(encoding="utf-8")


def _format_thresholds(spectrum: Spectrum, kind: TargetKind, thresholds: Sequence[ThresholdRanks]) -> str:
    """Return a paragraph with one button per threshold, and one with the ranks that the matrices need separately."""
    buttons = "\n".join(
        f'<button data-rank="{threshold.pooled_rank}">{format_threshold_rank(threshold)}</button>'
        for threshold in thresholds
    )
    paragraph = f'<p class="thresholds" id="{kind}-thresholds">{_THRESHOLD_HEADINGS[kind]}:\n{buttons}\n</p>'
    if len(spectrum.curves) == 1:
        return paragraph
    ranks_by_label = {"each matrix": [format_ranks(threshold.matrix_ranks) for threshold in thresholds]}
    if len(spectrum.curves) <= _MAX_LISTED_MATRIX_COUNT:
        ranks_by_label = {
            label: [str(threshold.matrix_ranks[index]) for threshold in thresholds]
            for index, label in enumerate(list_matrix_labels(spectrum))
        }
    rank_lists = "; ".join(f"{label} alone {', '.join(ranks)}" for label, ranks in ranks_by_label.items())
    return f'{paragraph}\n<p class="matrix-ranks">Ranks for {rank_lists}.</p>'


def _select_slider_ranks(max_rank: int) -> list[int]:
    first_geometric_rank = min(max_rank, _MAX_CONSECUTIVE_RANK)
    geometric_ranks = np.geomspace(first_geometric_rank, max_rank, _GEOMETRIC_POSITION_COUNT).round().astype(int)
    return sorted({*range(1, first_geometric_rank), *geometric_ranks.tolist()})


def _select_encoded_ranks(curve: Curve, slider_ranks: Sequence[int], threshold_ranks: Iterable[int]) -> list[int]:
    """Return the ranks, in ascending order, whose file sizes are measured by encoding."""
    max_unconditional_rank = curve.find_rank(_MAX_UNCONDITIONAL_THRESHOLD)
    encoded_threshold_ranks = [
        rank
        for rank in threshold_ranks
        if rank <= max_unconditional_rank or curve.values_stored[rank - 1] <= _MAX_ENCODED_VALUES
    ]
    return sorted({1, *encoded_threshold_ranks, *_select_ranks_within_budget(curve, slider_ranks)})


def _select_ranks_within_budget(curve: Curve, slider_ranks: Sequence[int]) -> set[int]:
    """Return all `slider_ranks` for a small image, and an evenly spaced subset for a large image."""
    selected_ranks = set()
    remaining_value_count = _MAX_ENCODED_VALUES
    max_values_per_file = _MAX_ENCODED_VALUES * _MAX_BUDGET_FRACTION_PER_FILE
    for stride in _SELECTION_STRIDES:
        # The negative stride includes the highest rank for every `stride`.
        for rank in reversed(slider_ranks[::-stride]):
            value_count = curve.values_stored[rank - 1]
            if rank not in selected_ranks and value_count <= min(remaining_value_count, max_values_per_file):
                selected_ranks.add(rank)
                remaining_value_count -= value_count
    return selected_ranks


def _format_spectrum_metrics(spectrum: Spectrum, rank: int) -> dict[str, str]:
    """Return the texts of the metrics that need no encoding, by element ID."""
    curve = spectrum.pooled
    index = rank - 1
    return {
        "energy": format_percent(curve.energy[index]),
        "explained": format_percent(curve.cumulative[index]),
        "values": format_value_count(int(curve.values_stored[index]), spectrum.values_original),
    }


def _format_error_metrics(spectrum: Spectrum, rank_files: RankFiles, rank: int) -> dict[str, str]:
    """Return the texts of the PSNR and the RMSE of the decoded image, by element ID.

    Clipping and rounding change the error that the singular values predict by a factor that varies slowly with the
    rank. That factor is interpolated for a rank whose file was not decoded.
    """
    predicted_mse = np.square(spectrum.pooled.rmse / spectrum.peak)
    mse = rank_files.mse_by_rank.get(rank, predicted_mse[rank - 1])
    is_estimate = rank not in rank_files.mse_by_rank and mse > 0
    factors_by_rank = {
        decoded_rank: decoded_mse / predicted_mse[decoded_rank - 1]
        for decoded_rank, decoded_mse in rank_files.mse_by_rank.items()
        if predicted_mse[decoded_rank - 1] > 0
    }
    if is_estimate and factors_by_rank:
        mse *= np.interp(rank, list(factors_by_rank), list(factors_by_rank.values()))
    prefix = "≈ " if is_estimate else ""
    psnr_unit = " dB" if mse else ""
    return {
        "psnr": prefix + format_psnr(compute_psnr(mse)) + psnr_unit,
        "rmse": prefix + format_significant_digits(math.sqrt(mse) * spectrum.peak),
    }


def _format_size_metrics(
    sizes_by_rank: Mapping[int, int], rank: int, psnr: float, original_bytes: int
) -> dict[str, str]:
    """Return the texts of the file size and the saving, by element ID. Unmeasured sizes are interpolated log-log."""
    is_measured = rank in sizes_by_rank
    if not is_measured and (rank > max(sizes_by_rank) or psnr > _MAX_INTERPOLATED_PSNR):
        return {"size": "not computed", "saving": NOT_APPLICABLE}
    log_ranks = np.log(list(sizes_by_rank))
    log_sizes = np.log(list(sizes_by_rank.values()))
    log_size = np.interp(math.log(rank), log_ranks, log_sizes)
    size_bytes = round(math.exp(log_size))
    prefix = "" if is_measured else "≈ "
    return {"size": prefix + format_bytes(size_bytes), "saving": prefix + format_saving(size_bytes, original_bytes)}
