"""The read-only commands: info, variance and compare."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from imgcompress.cli.help import GroupedHelpCommand
from imgcompress.cli.options import (
    CommandOptions,
    create_factorization_options,
    create_plot_option,
    create_report_option,
    execution_options,
    inputs_argument,
    max_pixels_option,
    read_options,
    report_options,
)
from imgcompress.exceptions import UsageError
from imgcompress.options.methods import METHODS
from imgcompress.options.parsing import (
    DEFAULT_COMPARISON_RANK,
    DEFAULT_COMPARISON_RATIO,
    INPUT_OPTION_NAMES,
    parse_comparison_options,
    parse_spectrum_options,
)
from imgcompress.options.types import EncodeOptions
from imgcompress.options.values import parse_max_pixels

if TYPE_CHECKING:
    from imgcompress.cli.execution import BatchOutcome
    from imgcompress.cli.planning import BatchPlan

_VARIANCE_OPTION_NAMES = ("variance", "energy", *METHODS["pca"].option_names, *INPUT_OPTION_NAMES)
_COMPARE_OPTION_NAMES = ("size", "ratio", "layout", "rank", *INPUT_OPTION_NAMES)


@click.command("info", cls=GroupedHelpCommand)
@inputs_argument
@max_pixels_option
@execution_options
@report_options
@create_plot_option("Plot a contact sheet with file names")
def run_info_command(**parameters: Any) -> int:
    """Show the properties of .lrk files, and verify their checksums.

    \b
    Examples:
      imgcompress info compressed/photo.png.svd-r5.lrk
      imgcompress info archive --plot sheet.png
    """
    max_pixels = parse_max_pixels(parameters["max_pixels"])
    plot_path = parameters["plot"]

    from imgcompress.batch.analysis_tasks import InfoTask
    from imgcompress.cli.execution import print_summary, run_batch, write_plot
    from imgcompress.cli.planning import plan_batch
    from imgcompress.cli.summary import format_info_summary, format_info_totals, plot_thumbnails
    from imgcompress.report.export import INFO_COLUMNS

    command_options = CommandOptions.from_parameters(parameters)
    task = InfoTask(max_pixels)
    plan = plan_batch(task, parameters["inputs"], command_options, reads_lrk=True, extra_report_paths=[plot_path])
    if plot_path:
        plan = _enable_thumbnails(plan, max_pixels)
    outcome = run_batch(plan, INFO_COLUMNS)
    format_summary = format_info_totals if plot_path and len(plan.jobs) > 1 else format_info_summary
    print_summary(plan, outcome, format_summary)
    if plot_path and any(result.thumbnail is not None for result in outcome.job_results):
        write_plot(plan, plot_path, plot_thumbnails(outcome.job_results))
    return outcome.exit_code


def _enable_thumbnails(plan: "BatchPlan", max_pixels: int) -> "BatchPlan":
    """Return `plan` with thumbnails for all jobs, or for MAX_THUMBNAIL_COUNT evenly spaced jobs if there are more."""
    from imgcompress.batch.analysis_tasks import InfoTask
    from imgcompress.report.rendering import MAX_THUMBNAIL_COUNT

    thumbnail_task = InfoTask(max_pixels, renders_thumbnail=True)
    jobs = list(plan.jobs)
    job_indices = {thumbnail_index * len(jobs) // MAX_THUMBNAIL_COUNT for thumbnail_index in range(MAX_THUMBNAIL_COUNT)}
    for job_index in job_indices:
        jobs[job_index] = replace(jobs[job_index], task=thumbnail_task)
    return plan._replace(jobs=jobs)


@click.command("variance", cls=GroupedHelpCommand)
@inputs_argument
@click.option(
    "--method",
    type=click.Choice(["pca", "svd"], case_sensitive=False),
    help="Whether to subtract the column means (pca) or not (svd).  [default: pca]",
)
@click.option(
    "--energy",
    metavar="FRACTION",
    help="List the rank with this fraction of the squared singular values. Implies --method svd.",
)
@click.option(
    "--variance",
    metavar="FRACTION",
    help="List the rank that explains this variance.  [default: 80, 90, 95, 99, 99.9%]",
)
@create_factorization_options(METHODS["pca"])
@read_options
@max_pixels_option
@execution_options
@report_options
@create_plot_option("Plot the scree and cumulative curves")
@create_report_option(
    "--html", "Write a page with a rank slider, for one image.", (".html", ".htm"), allow_streams=True
)
def run_variance_command(**parameters: Any) -> int:
    """Show how much variance or energy each rank retains.

    \b
    Examples:
      imgcompress variance photo.png --plot scree.png
      imgcompress variance photo.png --method svd --html slider.html
    """
    option_values = {name: parameters[name] for name in _VARIANCE_OPTION_NAMES}
    options = parse_spectrum_options(parameters["method"], option_values)
    plan = _plan_variance_jobs(options, parameters)

    from imgcompress.cli.execution import create_console, print_summary, run_batch
    from imgcompress.cli.rows import build_component_rows, build_spectrum_row
    from imgcompress.cli.summary import format_variance_summary
    from imgcompress.report.export import COMPONENT_COLUMNS

    outcome = run_batch(plan, COMPONENT_COLUMNS, build_spectrum_row, build_component_rows)
    console = create_console(plan)
    format_summary = partial(
        format_variance_summary,
        console_width=console.width,
        ascii_only=console.options.ascii_only,
        has_default_layout=parameters["layout"] is None,
    )
    print_summary(plan, outcome, format_summary)
    if parameters["plot"]:
        _write_spectrum_plot(plan, outcome, parameters["plot"])
    if parameters["html"]:
        _write_slider_page(plan, outcome, options, parameters["html"])
    return outcome.exit_code


def _plan_variance_jobs(options: EncodeOptions, parameters: dict[str, Any]) -> "BatchPlan":
    from imgcompress.analysis.spectrum import list_thresholds
    from imgcompress.batch.analysis_tasks import VarianceTask
    from imgcompress.cli.planning import plan_batch

    html_path = parameters["html"]
    thresholds = list_thresholds(options, parameters["variance"] is not None or parameters["energy"] is not None)
    plan = plan_batch(
        VarianceTask(options, thresholds, retains_original=bool(html_path)),
        parameters["inputs"],
        CommandOptions.from_parameters(parameters),
        as_collection=options.read_options.frames_first,
        extra_report_paths=[parameters["plot"], html_path],
    )
    if html_path and len(plan.jobs) > 1:
        raise UsageError(
            f"--html requires one image, not {len(plan.jobs):,}; add --layout images to analyze them as one collection"
        )
    return plan


def _write_spectrum_plot(plan: "BatchPlan", outcome: "BatchOutcome", path: Path) -> None:
    jobs_and_results = zip(plan.jobs, outcome.job_results, strict=True)
    spectra = {job.relative_path: result.payload for job, result in jobs_and_results if result.payload is not None}
    if not spectra:
        return

    from imgcompress.cli.execution import write_plot
    from imgcompress.report.spectrum_plot import plot_spectra

    write_plot(plan, path, plot_spectra(spectra))


def _write_slider_page(plan: "BatchPlan", outcome: "BatchOutcome", options: EncodeOptions, path: Path) -> None:
    result = outcome.job_results[0]
    if result.original_image is None or result.payload is None:
        return

    from imgcompress.cli.execution import write_report
    from imgcompress.report.slider import render_slider_page
    from imgcompress.utils.parallel import limit_threads

    with limit_threads(plan.command_options.cpu_count):
        page = render_slider_page(plan.jobs[0].relative_path, result.original_image, options, result.payload)
    write_report(plan, path, page)


@click.command("compare", cls=GroupedHelpCommand)
@click.argument("input_path", metavar="INPUT", type=click.Path(readable=False))
@click.option("--size", metavar="BYTES", help="The size limit for each method: 30KB.")
@click.option(
    "--ratio", metavar="N", help=f"Limit the size to the raw size divided by N.  [default: {DEFAULT_COMPARISON_RATIO}]"
)
@click.option(
    "-r",
    "--rank",
    metavar="N",
    help=f"Compare the four methods at this rank.  [default for --layout images: {DEFAULT_COMPARISON_RANK}]",
)
@click.option(
    "--layout",
    metavar="NAME",
    help="The layout of all methods at one rank. With images, compare the bases of VQ, PCA and NMF.  [default: planes]",
)
@read_options
@max_pixels_option
@report_options
@create_plot_option("Plot the results with a magnified crop")
def run_compare_command(input_path: str, **parameters: Any) -> int:
    """Compare every method with JPEG, WebP, AVIF and JPEG XL at one size.

    With a rank, compare SVD, PCA, NMF and VQ at that rank instead.

    \b
    Examples:
      imgcompress compare photo.png --size 30KB --plot compare.png
      imgcompress compare photo.png -r 20 --plot rank20.png
      imgcompress compare faces/ --layout images --plot bases.png
    """
    options = parse_comparison_options({name: parameters[name] for name in _COMPARE_OPTION_NAMES})
    plot_path = parameters["plot"]

    from imgcompress.batch.analysis_tasks import CompareTask
    from imgcompress.cli.execution import print_summary, run_batch, write_plot
    from imgcompress.cli.planning import plan_batch
    from imgcompress.cli.summary import format_compare_summary
    from imgcompress.report.export import COMPARE_COLUMNS

    plan = plan_batch(
        CompareTask(options),
        [input_path],
        CommandOptions.from_parameters(parameters),
        as_collection=options.read_options.frames_first,
        extra_report_paths=[plot_path],
    )
    if len(plan.jobs) > 1:
        raise UsageError(
            f"compare requires one image, not {len(plan.jobs):,}; add --layout images to compare them as one collection"
        )
    outcome = run_batch(plan, COMPARE_COLUMNS)
    original_image = outcome.job_results[0].original_image
    if original_image is None:  # The job failed.
        return outcome.exit_code
    print_summary(plan, outcome, partial(format_compare_summary, image=original_image, options=options))
    if plot_path:
        from imgcompress.report.comparison_plots import plot_comparison

        entries = [result.payload for result in outcome.job_results if result.payload is not None]
        figure = plot_comparison(plan.jobs[0].relative_path, original_image, options, entries)
        write_plot(plan, plot_path, figure)
    return outcome.exit_code
