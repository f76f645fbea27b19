"""The verify command."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from imgcompress.cli.help import GroupedHelpCommand
from imgcompress.cli.options import CommandOptions, execution_options, max_pixels_option, report_options
from imgcompress.options.values import parse_max_pixels

if TYPE_CHECKING:
    from imgcompress.cli.planning import BatchPlan


@click.command("verify", cls=GroupedHelpCommand)
@click.argument("original", metavar="ARCHIVE|ORIGINAL", type=click.Path(readable=False))
@click.argument("result", required=False, type=click.Path(readable=False))
@max_pixels_option
@execution_options
@report_options
def run_verify_command(original: str, result: str | None, **parameters: Any) -> int:
    """Check that an archive or a result is complete and valid.

    An ARCHIVE is checked against its manifests, without the originals. For two directories, the exit code is 0 only if
    every file in ORIGINAL has a valid corresponding file in RESULT. For two files, RESULT may be any image.

    \b
    Examples:
      imgcompress verify archive
      imgcompress verify photos archive
      imgcompress verify clean.png denoised.png
    """
    max_pixels = parse_max_pixels(parameters["max_pixels"])
    command_options = CommandOptions.from_parameters(parameters)
    if result is None:
        return _check_archive(original, command_options)
    compares_directories = os.path.isdir(original)

    from imgcompress.batch.pairing import plan_verify_jobs
    from imgcompress.batch.verify_task import VerifyTask
    from imgcompress.cli.execution import print_summary, run_batch
    from imgcompress.cli.planning import plan_verification
    from imgcompress.cli.verify_summary import format_verify_summary
    from imgcompress.report.export import VERIFY_COLUMNS

    task = VerifyTask(max_pixels, accepts_any_image=not compares_directories)
    plan = plan_verification(partial(plan_verify_jobs, task, original, result), command_options)
    outcome = run_batch(plan, VERIFY_COLUMNS)
    is_archive_nested = compares_directories and _has_output_under(plan, Path(original).resolve())
    format_summary = partial(
        format_verify_summary,
        compares_directories=compares_directories,
        is_archive_nested=is_archive_nested,
    )
    print_summary(plan, outcome, format_summary)
    return outcome.exit_code


def _check_archive(archive_path: str, command_options: CommandOptions) -> int:
    from imgcompress.batch.archive_check import plan_archive_check
    from imgcompress.cli.execution import print_summary, run_batch
    from imgcompress.cli.planning import plan_verification
    from imgcompress.cli.verify_summary import format_archive_summary
    from imgcompress.report.export import VERIFY_COLUMNS

    plan = plan_verification(lambda _: plan_archive_check(archive_path), command_options)
    outcome = run_batch(plan, VERIFY_COLUMNS)
    print_summary(plan, outcome, format_archive_summary)
    return outcome.exit_code


def _has_output_under(plan: "BatchPlan", directory: Path) -> bool:
    output_files = (output_file for job in plan.jobs for output_file in job.input_files[1:])
    return any(Path(output_file.absolute_path).is_relative_to(directory) for output_file in output_files)
