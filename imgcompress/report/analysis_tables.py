"""Terminal tables of explained variance and of method comparisons."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType

from imgcompress.image.data import ImageData
from imgcompress.options.methods import COMPRESS_NAME
from imgcompress.options.target import TargetKind
from imgcompress.options.types import EncodeOptions
from imgcompress.pipeline.targets import compute_size_limit
from imgcompress.report.formatting import (
    NOT_APPLICABLE,
    format_dimensions,
    format_percent,
    format_psnr,
    format_ranks,
    format_significant_digits,
    format_ssim,
    format_ssimulacra2,
    format_threshold,
    format_title,
    format_value_count,
)
from imgcompress.report.grid import MetricsTable, TableRow, make_line
from imgcompress.report.tables import format_notes
from imgcompress.report.thresholds import group_thresholds, list_matrix_labels
from imgcompress.utils.units import format_bytes

if TYPE_CHECKING:
    from imgcompress.analysis.comparison import ComparisonEntry
    from imgcompress.analysis.spectrum import Curve, Spectrum, ThresholdRanks

# Above `_MAX_UNABRIDGED_RANK`, a table lists only the leading ranks, `_ROUND_RANKS` and the last rank.
_MAX_UNABRIDGED_RANK = 25
_LEADING_RANK_COUNT = 10
_ROUND_RANKS = (15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000, 2000)

# Widths are in terminal cells.
_METRIC_COLUMNS_WIDTH = 84
_MIN_BAR_WIDTH = 6
_MAX_BAR_WIDTH = 40
_BAR_COLUMN = ""
_PARTIAL_BLOCKS = " ▏▎▍▌▋▊▉"  # Indexed by the width in eighths of a cell.

_PCA_COLUMNS = ("Rank", "Explained", "Cumulative", _BAR_COLUMN, "RMSE", "PSNR dB", "σ(r+1)", "Values")
_SVD_COLUMNS = ("Rank", "σ", "Energy", "Cumulative", _BAR_COLUMN, "Variance", "RMSE", "PSNR dB", "Values")
_MAX_LABELED_MATRIX_COUNT = 4

_SIZE_COMPARISON_COLUMNS = ("Setting", "Size", "Score", "PSNR dB", "SSIM", "Seconds")
_BASIS_COMPARISON_COLUMNS = ("Rank", "Explained", "PSNR dB", "SSIM", "Values", "Size", "Seconds")


def format_spectrum(
    name: str, spectrum: "Spectrum", console_width: int, *, ascii_only: bool = False
) -> Iterator[RenderableType]:
    """Format the explained variance, and for svd the energy, of one input.

    Parameters
    ----------
    name : str
        Name of the input, or an empty string for an array.
    spectrum : Spectrum
        Spectrum of the input.
    console_width : int
        Available width in terminal cells, which determines the width of the bars.
    ascii_only : bool, default False
        Whether to draw the bars without Unicode block characters.

    Yields
    ------
    rich.console.RenderableType
        A heading, a table of metrics by rank, a table of the rank for each threshold, and footnotes.
    """
    dimensions = format_dimensions(spectrum.width, spectrum.height, spectrum.channels, spectrum.frames)
    yield make_line(format_title(name, f"{dimensions}; {spectrum.method} on {spectrum.layout}"), "bold")
    yield _build_component_table(spectrum, console_width, ascii_only)
    yield make_line("")
    for index, (kind, thresholds) in enumerate(group_thresholds(spectrum).items()):
        yield _build_threshold_table(spectrum, kind, thresholds, includes_auto=index == 0)
        yield make_line("")
    if spectrum.is_constant:
        yield make_line("All rows are the same, so there is no variance to explain: rank 1 is exact.")
    if spectrum.method == "svd":
        yield make_line("Energy is σ²/Σσ². Variance is the cumulative fraction about the column means.", "dim")
    if len(spectrum.curves) > 1:
        sigma_note = "; σ is the largest" if spectrum.method == "svd" else ""
        yield make_line(f"The metrics pool {len(spectrum.curves):,} matrices at the same rank{sigma_note}.", "dim")
    yield make_line("Auto keeps the components above the noise level; it is meant for noisy images.", "dim")


def format_spectra(named_spectra: Sequence[tuple[str, "Spectrum"]]) -> Iterator[RenderableType]:
    """Yield tables of the pooled rank for each threshold, with one row per pair of a name and a spectrum."""
    _, first_spectrum = named_spectra[0]
    for kind, first_thresholds in group_thresholds(first_spectrum).items():
        subject = f"{first_spectrum.method} needs on {first_spectrum.layout}"
        yield make_line(f"Ranks that {subject} for a fraction of the {kind}", "bold")
        rows = []
        for name, spectrum in named_spectra:
            cells = [str(threshold.pooled_rank) for threshold in group_thresholds(spectrum)[kind]]
            rows.append(TableRow(name, [*cells, format_ranks(spectrum.auto_ranks)]))
        columns = [format_threshold(threshold.target.value) for threshold in first_thresholds]
        yield MetricsTable([*columns, "Auto"], rows)


def _build_threshold_table(
    spectrum: "Spectrum", kind: TargetKind, thresholds: Sequence["ThresholdRanks"], *, includes_auto: bool
) -> MetricsTable:
    """Return the pooled rank for each threshold, followed by the ranks that the matrices need separately."""
    columns = [format_threshold(threshold.target.value) for threshold in thresholds]
    pooled_cells = [str(threshold.pooled_rank) for threshold in thresholds]
    ranks_by_column = [threshold.matrix_ranks for threshold in thresholds]
    matrix_count = len(spectrum.curves)
    if includes_auto:
        columns.append("Auto")
        pooled_cells.append(str(spectrum.auto_ranks[0]) if matrix_count == 1 else NOT_APPLICABLE)
        ranks_by_column.append(spectrum.auto_ranks)
    rows = [TableRow("Rank needed", pooled_cells)]
    if matrix_count > _MAX_LABELED_MATRIX_COUNT:
        rows.append(TableRow("  each matrix alone", [format_ranks(ranks) for ranks in ranks_by_column]))
    elif matrix_count > 1:
        for index, label in enumerate(list_matrix_labels(spectrum)):
            rows.append(TableRow(f"  {label} alone", [str(ranks[index]) for ranks in ranks_by_column]))
    return MetricsTable(columns, rows, name_heading=kind.capitalize())


def _build_component_table(spectrum: "Spectrum", console_width: int, ascii_only: bool) -> MetricsTable:
    curve = spectrum.pooled
    columns = _SVD_COLUMNS if spectrum.method == "svd" else _PCA_COLUMNS
    cumulative_fractions = curve.energy if spectrum.method == "svd" else curve.cumulative
    bar_width = min(max(console_width - _METRIC_COLUMNS_WIDTH, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH)
    rows = []
    for rank in _select_listed_ranks(curve):
        index = rank - 1
        cells_by_column = {
            "Rank": str(rank),
            "σ": format_significant_digits(curve.singular_value[index]),
            "Energy": format_percent(curve.energy_share[index]),
            "Explained": format_percent(curve.share[index]),
            "Cumulative": format_percent(cumulative_fractions[index]),
            _BAR_COLUMN: _format_bar(cumulative_fractions[index], bar_width, ascii_only),
            "Variance": format_percent(curve.cumulative[index]),
            "RMSE": format_significant_digits(curve.rmse[index]),
            "PSNR dB": format_psnr(curve.psnr[index]),
            "σ(r+1)": format_significant_digits(curve.spectral_norm[index]),
            "Values": format_value_count(curve.values_stored[index], spectrum.values_original),
        }
        rows.append(TableRow("", [cells_by_column[column] for column in columns]))
    return MetricsTable(columns, rows, left_aligned_columns=[_BAR_COLUMN])


def _select_listed_ranks(curve: "Curve") -> Sequence[int]:
    # The metrics are constant above the first rank with zero error.
    first_exact_rank = int((curve.rmse > 0).sum()) + 1
    last_rank = min(len(curve.share), first_exact_rank)
    if last_rank <= _MAX_UNABRIDGED_RANK:
        return range(1, last_rank + 1)
    round_ranks = [rank for rank in _ROUND_RANKS if rank < last_rank]
    return [*range(1, _LEADING_RANK_COUNT + 1), *round_ranks, last_rank]


def _format_bar(fraction: float, width: int, ascii_only: bool) -> str:
    steps_per_cell = len(_PARTIAL_BLOCKS)
    clipped_fraction = max(fraction, 0)
    step_count = round(clipped_fraction * width * steps_per_cell)
    full_cell_count, remainder = divmod(step_count, steps_per_cell)
    if ascii_only:
        return "#" * full_cell_count
    return ("█" * full_cell_count + _PARTIAL_BLOCKS[remainder]).rstrip()


def format_comparison(
    name: str, image: ImageData, options: EncodeOptions, entries: Sequence["ComparisonEntry"]
) -> Iterator[RenderableType]:
    """Format a comparison of methods.

    Parameters
    ----------
    name : str
        Name of the input, or an empty string for an array.
    image : ImageData
        The original image.
    options : EncodeOptions
        Options of the comparison. With factorization options, the entries have equal rank instead of equal size.
    entries : sequence of ComparisonEntry
        One entry per method.

    Yields
    ------
    rich.console.RenderableType
        A heading, a table with one row per entry, and footnotes.
    """
    if options.factorization:
        yield make_line(format_title(name, format_rank_comparison_subject(options)), "bold")
        rows = [TableRow(entry.method, _format_basis_comparison_cells(entry)) for entry in entries]
        yield MetricsTable(_BASIS_COMPARISON_COLUMNS, rows, name_heading="Method")
        named_notes = [(entry.method, entry.result.metrics.notes) for entry in entries if entry.result]
        yield from format_notes(named_notes, include_names=True)
        return

    max_bytes = compute_size_limit(image, options.target)
    title = format_title(name, f"each method's best within {format_bytes(max_bytes)}")
    yield make_line(title, "bold")
    rows = [TableRow(entry.method, _format_size_comparison_cells(entry)) for entry in entries]
    yield MetricsTable(_SIZE_COMPARISON_COLUMNS, rows, name_heading="Method", left_aligned_columns=["Setting"])
    yield make_line("Score is SSIMULACRA 2: at 80, viewers see no difference side by side.", "dim")
    yield make_line("Seconds include the search for the setting. Metadata is excluded.", "dim")
    for entry in entries:
        if entry.is_rank_limited:
            name = entry.method
            yield make_line(f"The rank of {name} is limited to save time; {name} --size tries higher ranks.", "dim")


def format_rank_comparison_subject(options: EncodeOptions) -> str:
    """Return the subject of a comparison that has factorization options."""
    assert options.factorization is not None
    if options.factorization.layout == "images":
        return "one basis for all images"
    rank = options.target.to_rank()
    return f"each method at rank {rank}, on {options.factorization.layout}"


def format_setting(entry: "ComparisonEntry") -> str:
    """Return the rank, the quality or the codec with which `entry` meets the size limit."""
    if entry.method == COMPRESS_NAME:
        return "patch PCA"
    if entry.quality:
        return f"quality {entry.quality}"
    ranks = entry.result.metrics.ranks if entry.result else None
    return f"rank {format_ranks(ranks)}"


def _format_size_comparison_cells(entry: "ComparisonEntry") -> list[str]:
    if entry.result is None:
        return [str(entry.problem)]
    metrics = entry.result.metrics
    return [
        format_setting(entry),
        format_bytes(metrics.lrk_bytes),
        format_ssimulacra2(entry.ssimulacra2),
        format_psnr(metrics.psnr),
        format_ssim(metrics.ssim),
        f"{entry.seconds:.2f}",
    ]


def _format_basis_comparison_cells(entry: "ComparisonEntry") -> list[str]:
    if entry.result is None:
        return [str(entry.problem)]
    metrics = entry.result.metrics
    return [
        format_ranks(metrics.ranks),
        format_percent(metrics.explained),
        format_psnr(metrics.psnr),
        format_ssim(metrics.ssim),
        format_value_count(metrics.values_stored, metrics.values_original),
        format_bytes(metrics.lrk_bytes),
        f"{entry.seconds:.2f}",
    ]
