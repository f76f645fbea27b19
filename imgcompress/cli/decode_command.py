"""The decompress command."""

import glob
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from imgcompress.batch.output_names import LRK_SUFFIX
from imgcompress.batch.output_options import DEFAULT_DECODE_DIRECTORY, OutputOptions, apply_destination
from imgcompress.cli.help import GroupedHelpCommand
from imgcompress.cli.options import (
    CommandOptions,
    create_flag,
    create_output_options,
    execution_options,
    inputs_argument,
    max_pixels_option,
    report_options,
)
from imgcompress.exceptions import UsageError
from imgcompress.io.registry import DEFAULT_QUALITY, ORIGINAL_FORMAT, infer_input_format, list_lossy_formats
from imgcompress.options.values import parse_max_pixels, parse_quality
from imgcompress.utils.units import parse_integer, parse_slice


@click.command("decompress", cls=GroupedHelpCommand)
@inputs_argument
@click.option("-r", "--rank", metavar="N", help="Use only the first N components (files from svd and pca).")
@click.option("--frames", metavar="A:B", help="Decode only these frames, as a Python slice: 100:110.")
@create_output_options(
    DEFAULT_DECODE_DIRECTORY,
    "The image format; original selects the format of the source file.  [default: original if it adds no loss]",
    example_formats="original|png|jpeg|...",
)
@click.option("-q", "--quality", metavar="1-100", help=f"The quality of a lossy format.  [default: {DEFAULT_QUALITY}]")
@click.option("--max-size", metavar="N", help="Limit the longest side to N pixels, for sharing. Implies --strip.")
@create_flag("--copy-others", "Also copy all other files. This is the default for an archive.")
@max_pixels_option
@execution_options
@report_options
def run_decompress_command(**parameters: Any) -> int:
    """Decode .lrk files to images.

    \b
    Examples:
      imgcompress decompress compressed/photo.png.lrk
      imgcompress decompress archive/photos --format original
      imgcompress decompress archive/photos --max-size 2048 -o share
      imgcompress decompress compressed/photo.png.svd-r20.lrk -r 3 -o rank3.png
    """
    rank = None if parameters["rank"] is None else parse_integer("rank", parameters["rank"], 1)
    frames = None if parameters["frames"] is None else parse_slice("frames", parameters["frames"])
    quality = None if parameters["quality"] is None else round(parse_quality(parameters["quality"]))
    max_pixels = parse_max_pixels(parameters["max_pixels"])
    max_size = None if parameters["max_size"] is None else parse_integer("--max-size", parameters["max_size"], 1)
    strip = parameters["strip"] or max_size is not None
    output_options = _build_output_options(parameters)
    if max_size and output_options.image_format is None:  # A resized photo would otherwise become a large PNG file.
        output_options = replace(output_options, image_format=ORIGINAL_FORMAT)
    arguments = parameters["inputs"]
    lossy_formats = list_lossy_formats()
    if quality and output_options.image_format not in (ORIGINAL_FORMAT, *lossy_formats):
        raise UsageError(
            f"-q {quality} requires a lossy format: add --format {', '.join(lossy_formats)} or {ORIGINAL_FORMAT}"
        )
    if not parameters["output"] and _ends_with_output_path(arguments):
        raise UsageError(f"{arguments[-1]} would be read as an input; to write to it, specify -o {arguments[-1]}")

    from imgcompress.batch.decode_task import DecodeTask
    from imgcompress.cli.execution import print_summary, run_batch
    from imgcompress.cli.planning import plan_batch
    from imgcompress.cli.summary import format_decode_summary
    from imgcompress.report.export import RESULT_COLUMNS

    task = DecodeTask(
        output_options, max_pixels, rank=rank, frames=frames, strip=strip, quality=quality, max_size=max_size
    )
    plan = plan_batch(task, arguments, CommandOptions.from_parameters(parameters), reads_lrk=True)
    outcome = run_batch(plan, RESULT_COLUMNS)
    print_summary(plan, outcome, partial(format_decode_summary, is_stripped=strip))
    return outcome.exit_code


def _build_output_options(parameters: dict[str, Any]) -> OutputOptions:
    output_options = OutputOptions(
        directory=DEFAULT_DECODE_DIRECTORY,
        image_format=parameters["format"],
        writes_lrk=False,
        force=parameters["force"],
        skip_existing=parameters["skip_existing"],
        dry_run=parameters["dry_run"],
        copy_others=parameters["copy_others"],
    )
    return apply_destination(output_options, parameters["output"], is_encoding=False)


def _ends_with_output_path(arguments: Sequence[str]) -> bool:
    """Return whether the last argument is probably intended as the output, as in `decompress a.lrk out.png`."""
    from imgcompress.batch.archive_names import is_in_archive
    from imgcompress.batch.previous_outputs import PreviousOutputDetector

    last_argument = arguments[-1]
    if len(arguments) == 1 or last_argument == "-" or last_argument.lower().endswith(LRK_SUFFIX):
        return False
    if not os.path.lexists(last_argument):
        is_glob_pattern = glob.escape(last_argument) != last_argument
        return not is_glob_pattern
    # The expansion of a shell pattern can also end with an image.
    may_be_shell_expansion = (
        len(arguments) > 2
        or is_in_archive(os.path.abspath(last_argument))
        or PreviousOutputDetector().is_encoder_output(last_argument)
    )
    is_image_file = bool(infer_input_format(last_argument)) and os.path.isfile(last_argument)
    return is_image_file and not may_be_shell_expansion
