"""The commands that write .lrk files: svd, pca, nmf, vq and compress."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgcompress.batch.output_options import DEFAULT_ENCODE_DIRECTORY, OutputOptions, apply_destination
from imgcompress.cli.component_outputs import ComponentOutputs, component_output_options
from imgcompress.cli.help import GroupedHelpCommand
from imgcompress.cli.options import (
    CommandOptions,
    create_factorization_options,
    create_flag,
    create_output_options,
    create_target_options,
    execution_options,
    expand_home_directory,
    inputs_argument,
    max_pixels_option,
    read_options,
    report_options,
)
from imgcompress.exceptions import UsageError
from imgcompress.io.registry import list_exact_formats
from imgcompress.options.methods import COMPRESS_NAME, COMPRESS_TARGET_KINDS, Method
from imgcompress.options.parsing import get_option_names, parse_encode_options
from imgcompress.options.target import Target, TargetKind
from imgcompress.options.types import BasisInfo, EncodeOptions

if TYPE_CHECKING:
    from imgcompress.batch.archive_update import ArchiveUpdate
    from imgcompress.cli.execution import BatchOutcome
    from imgcompress.cli.planning import BatchPlan

_METHOD_HELP_TEMPLATE = """{summary}.

Writes the compressed .lrk file and its reconstruction, and prints their metrics. Specify at most one target.

\b
Examples:
  imgcompress {name} photo.png -r 5
  imgcompress {name} photos/ --size 40KB
  imgcompress {name} faces/ --layout images -r 49 --basis basis.png
"""

_skip_if_larger_option = create_flag(
    "--skip-if-larger", "Write nothing if the .lrk file is not smaller than the input."
)


def create_method_command(method: Method) -> click.Command:
    """Return the command for a factorization method."""

    @click.command(
        method.name, cls=GroupedHelpCommand, help=_METHOD_HELP_TEMPLATE.format(summary=method.summary, name=method.name)
    )
    @inputs_argument
    @create_target_options(method.target_kinds, method.default_target)
    @create_factorization_options(method)
    @read_options
    @click.option(
        "--using",
        metavar="BASIS.lrk",
        type=expand_home_directory,
        help="Project onto the basis in this file, with its layout and rank, instead of fitting one.",
    )
    @create_output_options(DEFAULT_ENCODE_DIRECTORY, "The format of the reconstruction.  [default: lossless]")
    @_skip_if_larger_option
    @create_flag("--no-image", "Do not write the reconstruction.")
    @create_flag("--no-lrk", "Do not write the .lrk file.")
    @create_flag("--factors", "Also write the unquantized factors, as .npz.")
    @max_pixels_option
    @execution_options
    @report_options
    @component_output_options
    def run_method_command(**parameters: Any) -> int:
        return _factorize_inputs(method, parameters)

    return run_method_command


@click.command(
    COMPRESS_NAME,
    cls=GroupedHelpCommand,
    short_help="Write the smallest file: lossless, or for a quality or an error bound.",
)
@inputs_argument
@create_target_options(COMPRESS_TARGET_KINDS, Target(TargetKind.LOSSLESS))
@read_options
@create_output_options(DEFAULT_ENCODE_DIRECTORY, "Also write the reconstruction, in this format.")
@create_flag("--copy-others", "Also copy all other files, so that the output is a complete archive.")
@_skip_if_larger_option
@max_pixels_option
@execution_options
@report_options
def run_compress_command(**parameters: Any) -> int:
    """Write the smallest .lrk file for one target.

    Without a target, compression is lossless: decompress restores every sample, tag and segment of the file. The input
    file can be embedded, so without --gray or --strip no file grows by more than 100 bytes.

    \b
    Examples:
      imgcompress compress photo.png
      imgcompress compress photos/ --photo-quality 85 --skip-existing
      imgcompress compress photos/ -o archive --copy-others
      imgcompress compress stack.tif --max-error 0.5%
    """
    options = _parse_options(COMPRESS_NAME, parameters, keep_factors=False)
    output_options = _build_output_options(
        parameters, writes_image=parameters["format"] is not None, copy_others=parameters["copy_others"]
    )
    if output_options.file_path and output_options.image_format not in (None, *list_exact_formats()):
        raise UsageError(
            f"-o {output_options.file_path} would re-encode the image as {output_options.image_format}, which changes"
            " the requested size and quality; compress writes .lrk files, and decompress converts them to images"
        )
    if output_options.copy_others and output_options.writes_image:
        raise UsageError(
            f"--format {output_options.image_format} conflicts with --copy-others, because reconstructions would be"
            " indistinguishable from copied files; omit --format"
        )

    from imgcompress.batch.archive_update import create_archive_update
    from imgcompress.batch.encode_task import EncodeTask
    from imgcompress.cli.planning import plan_batch

    plan = plan_batch(
        EncodeTask(output_options, options), parameters["inputs"], CommandOptions.from_parameters(parameters)
    )
    if output_options.copy_others and any(job.protected_paths for job in plan.jobs):
        raise UsageError(
            f"--copy-others would write the archive among the originals in {output_options.directory};"
            " specify another directory with -o"
        )
    archive_update = create_archive_update(output_options, options, plan.discovery)
    return _run_encode_plan(plan, options, archive_update).exit_code


def _factorize_inputs(method: Method, parameters: dict[str, Any]) -> int:
    component_outputs = ComponentOutputs.from_parameters(parameters)
    keep_factors = component_outputs.requires_factors or parameters["factors"]
    options = _parse_options(method.name, parameters, keep_factors=keep_factors)
    component_outputs.check_layout(options)
    output_options = _build_output_options(
        parameters,
        writes_image=not parameters["no_image"],
        writes_lrk=not parameters["no_lrk"],
        writes_factors=parameters["factors"],
    )
    _check_output_conflicts(output_options, options, parameters)

    from imgcompress.batch.encode_task import EncodeTask
    from imgcompress.cli.planning import plan_batch

    plan = plan_batch(
        EncodeTask(output_options, options, retains_images=any(component_outputs)),
        parameters["inputs"],
        CommandOptions.from_parameters(parameters),
        as_collection=options.read_options.frames_first,
        extra_report_paths=component_outputs,
        basis_path=parameters["using"],
    )
    component_outputs.check_job_count(len(plan.jobs))
    outcome = _run_encode_plan(plan, options, has_default_layout=not (parameters["layout"] or parameters["using"]))
    component_outputs.write_files(plan, outcome, options)
    return outcome.exit_code


def _parse_options(method_name: str, parameters: dict[str, Any], *, keep_factors: bool) -> EncodeOptions:
    values = {name: parameters[name] for name in get_option_names(method_name)}
    return parse_encode_options(method_name, values, keep_factors=keep_factors, load_basis=_load_basis)


def _load_basis(basis_file: object, method: Method, max_pixels: int) -> BasisInfo:
    """Load the basis of `--using`. The import is deferred because it loads NumPy."""
    from imgcompress.pipeline.basis import load_basis

    return load_basis(basis_file, method, max_pixels)


def _build_output_options(
    parameters: dict[str, Any],
    *,
    writes_image: bool,
    writes_lrk: bool = True,
    writes_factors: bool = False,
    copy_others: bool = False,
) -> OutputOptions:
    output_options = OutputOptions(
        directory=DEFAULT_ENCODE_DIRECTORY,
        image_format=parameters["format"],
        writes_image=writes_image,
        writes_lrk=writes_lrk,
        writes_factors=writes_factors,
        force=parameters["force"],
        skip_existing=parameters["skip_existing"],
        skip_if_larger=parameters["skip_if_larger"],
        dry_run=parameters["dry_run"],
        copy_others=copy_others,
    )
    return apply_destination(output_options, parameters["output"], is_encoding=True)


def _check_output_conflicts(output_options: OutputOptions, options: EncodeOptions, parameters: dict[str, Any]) -> None:
    """Raise UsageError if `-o` conflicts with a rank list, `--no-image` or `--no-lrk`."""
    if output_options.is_single_file and len(options.targets) > 1:
        raise UsageError(
            f"-o {parameters['output']} names one file, but there are {len(options.targets)} ranks;"
            " expected a directory"
        )
    if output_options.writes_image and parameters["no_image"]:
        raise UsageError(f"-o {parameters['output']} contradicts --no-image; expected a directory or a .lrk path")
    if output_options.writes_lrk and parameters["no_lrk"]:
        raise UsageError(f"-o {parameters['output']} contradicts --no-lrk; expected a directory or an image path")


def _run_encode_plan(
    plan: "BatchPlan",
    options: EncodeOptions,
    archive_update: "ArchiveUpdate | None" = None,
    *,
    has_default_layout: bool = False,
) -> "BatchOutcome":
    from imgcompress.cli.execution import print_summary, run_batch
    from imgcompress.report.export import RESULT_COLUMNS

    outcome = run_batch(plan, RESULT_COLUMNS, archive_update=archive_update)

    # The summary loads rich, so it is imported only after the jobs have run.
    from imgcompress.cli.summary import format_encode_summary

    format_summary = partial(
        format_encode_summary, is_stripped=options.read_options.strip, has_default_layout=has_default_layout
    )
    print_summary(plan, outcome, format_summary)
    return outcome
