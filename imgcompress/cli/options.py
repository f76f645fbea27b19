"""Click options that several commands use. `imgcompress.options` validates their values, as for the Python API."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click

from imgcompress.batch.writer import is_stream
from imgcompress.io.registry import ORIGINAL_FORMAT, infer_output_format, list_output_formats
from imgcompress.options.methods import DEFAULT_LOSS, DEFAULT_MAX_ITER, DEFAULT_TOL, LAYOUTS, LOSSES, Method
from imgcompress.options.target import RANK_RULES, Target, TargetKind

Decorator = Callable[[Any], Any]

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class _TargetOption(NamedTuple):
    names: tuple[str, ...]
    metavar: str
    description: str


# In the order of the help text.
_TARGET_OPTIONS = {
    TargetKind.RANK: _TargetOption(("-r", "--rank"), "N", "A rank, a list such as 1,5,20, a range such as 1-10"),
    TargetKind.ENERGY: _TargetOption(
        ("--energy",), "FRACTION", "The smallest rank with this fraction of the squared singular values: 0.99 or 99%"
    ),
    TargetKind.VARIANCE: _TargetOption(
        ("--variance",), "FRACTION", "The smallest rank that explains this variance: 0.95 or 95%"
    ),
    TargetKind.QUALITY: _TargetOption(("-q", "--quality"), "1-100", "The perceptual quality of JPEG at this setting"),
    TargetKind.PHOTO_QUALITY: _TargetOption(
        ("--photo-quality",), "1-100", "This quality for JPEG, HEIC, AVIF and lossy WebP photos; otherwise lossless"
    ),
    TargetKind.PSNR: _TargetOption(("--psnr",), "DB", "The smallest file that reaches this PSNR"),
    TargetKind.SIZE: _TargetOption(("--size",), "BYTES", "The best quality within this size: 40KB, 1.5MB, 64KiB"),
    TargetKind.RATIO: _TargetOption(("--ratio",), "N", "The best quality within the raw size divided by N"),
    TargetKind.MAX_ERROR: _TargetOption(
        ("--max-error",), "N", "The maximum error of any sample: 2, or 0.5% of its band's range"
    ),
}


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to stacking `decorators` in this order."""

    def apply_decorators(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators


def create_flag(name: str, help_text: str) -> Decorator:
    """Return a Boolean option."""
    return click.option(name, is_flag=True, help=help_text)


def create_report_option(
    name: str, help_text: str, suffixes: tuple[str, ...], *, allow_streams: bool = False
) -> Decorator:
    """Return an option for the path of a report, which must have one of `suffixes`.

    If `allow_streams` is True, a device or pipe may have any name. The report's format must not depend on the suffix.
    """

    def validate_path(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> Path | None:
        if path is None:
            return None
        if path == Path("-"):
            raise click.BadParameter("expected a file name, not -; --json writes to standard output")
        path = expand_home_directory(path)
        if path.suffix.lower() not in suffixes and not (allow_streams and is_stream(path)):
            raise click.BadParameter(f"{path} does not end in {' or '.join(suffixes)}")
        return path

    return click.option(name, type=click.Path(dir_okay=False, path_type=Path), callback=validate_path, help=help_text)


def create_plot_option(description: str) -> Decorator:
    """Return the option `--plot`, whose help text starts with `description`."""
    return create_report_option("--plot", f"{description}: .png, .svg or .pdf.", _PLOT_SUFFIXES)


def expand_home_directory(path: str | Path) -> Path:
    """Expand a leading "~". Unlike `Path.expanduser`, leave the name of an unknown user unchanged."""
    return Path(os.path.expanduser(path))


def create_target_options(target_kinds: tuple[TargetKind, ...], default_target: Target) -> Decorator:
    """Return one option for each of `target_kinds`."""
    default_kind, default_text = _describe_default_target(default_target)
    decorators: list[Decorator] = []
    for kind, option in _TARGET_OPTIONS.items():
        if kind not in target_kinds:
            continue
        help_text = option.description
        if kind == TargetKind.RANK:
            help_text += "".join(f", or {rule}" for rule in RANK_RULES if rule in target_kinds)
        help_text += f".  [{default_text}]" if kind == default_kind else "."
        decorators.append(
            click.option(
                *option.names, metavar=option.metavar, help=help_text, multiple=True, callback=_merge_target_values
            )
        )
    if TargetKind.LOSSLESS in target_kinds:
        decorators.append(create_flag("--lossless", "Preserve every sample and all other content.  [default]"))
    return combine_decorators(*decorators)


def _describe_default_target(target: Target) -> tuple[TargetKind, str]:
    """Return the kind of the option whose help text shows the default `target`, and the text."""
    if target.kind == TargetKind.BAND_PSNR:
        return TargetKind.PSNR, f"default target: {target.value:g} relative to each band's range"
    return target.kind, f"default target: {target.value:g}"


def _merge_target_values(_context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Join repeated ranks, as in `-r 5 -r 10`, into a list. Reject different values for any other target."""
    unique_values = list(dict.fromkeys(values))
    if len(unique_values) > 1 and parameter.name != "rank":
        raise click.BadParameter(f"specify one target, not {' and '.join(values)}")
    return ",".join(unique_values) if unique_values else None


def create_factorization_options(method: Method) -> Decorator:
    """Return the options in `method.option_names`."""
    decorators_by_name: dict[str, Decorator] = {
        "layout": click.option(
            "--layout",
            type=click.Choice(LAYOUTS, case_sensitive=False),
            metavar="NAME",
            help=f"How the image is arranged as matrix rows; see Layouts.  [default: {method.default_layout}]",
        ),
        "patch": click.option(
            "--patch", metavar="N", help=f"The side length of a patch.  [default: {method.default_patch_size}]"
        ),
        "seed": click.option("--seed", metavar="N", help="The seed of the random initialization.  [default: 0]"),
        "standardize": click.option(
            "--standardize", is_flag=True, default=None, help="Scale every column to unit variance, for mixed units."
        ),
        "max_memory": click.option(
            "--max-memory",
            metavar="BYTES",
            help="Process a larger input in slabs: 2GB.  [default: half of the available memory]",
        ),
        "loss": click.option(
            "--loss",
            type=click.Choice(LOSSES, case_sensitive=False),
            help=f"The loss function to minimize.  [default: {DEFAULT_LOSS}]",
        ),
        "max_iter": click.option(
            "--max-iter", metavar="N", help=f"The maximum number of iterations.  [default: {DEFAULT_MAX_ITER}]"
        ),
        "tol": click.option(
            "--tol",
            metavar="X",
            help="Stop when an iteration reduces the loss by less than this fraction of the estimated optimality gap."
            f"  [default: {DEFAULT_TOL}]",
        ),
    }
    return combine_decorators(*(decorators_by_name[name] for name in method.option_names))


def create_output_options(
    default_directory: Path, format_help_text: str, example_formats: str = "png|tiff|jpeg|npy|..."
) -> Decorator:
    """Return the options that all commands with output files have."""
    return combine_decorators(
        click.option(
            "-o",
            "--output",
            type=click.Path(readable=False),
            help="A directory, the file name of a single output, or - for standard output."
            f"  [default: {default_directory}/]",
        ),
        click.option("--format", metavar=f"[{example_formats}]", callback=_parse_format_name, help=format_help_text),
        create_flag("--strip", "Keep only color, no-data, scale and offset: no EXIF, XMP or georeferencing."),
        create_flag("--skip-existing", "Skip inputs whose outputs are up to date."),
        create_flag("--dry-run", "List the files that would be written."),
    )


def _parse_format_name(context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    """Return the format for a format name or a suffix, such as "jpeg", "jpg" or ".tif"."""
    if value is None:
        return None
    if value.lower() == ORIGINAL_FORMAT and context.command.name == "decompress":
        return ORIGINAL_FORMAT
    output_formats = list_output_formats()
    if value.lower() in output_formats:
        return value.lower()
    format_name = infer_output_format(f"image.{value.lstrip('.')}")
    if format_name is None:
        raise click.BadParameter(f"{value!r} is not one of {', '.join(output_formats)}")
    return format_name


inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(readable=False))
read_options = combine_decorators(
    create_flag("--gray", "Convert to grayscale first."),
    click.option("--axes", metavar="LETTERS", help="The axis names of an array or a TIFF, such as ZYX or TZCYX."),
    click.option("--array", metavar="NAME", help="The array of an .npz file, or the HDU of a FITS file."),
    click.option("--nodata", metavar="VALUE", help="The value of missing samples, if the file does not declare it."),
    click.option("--resize", metavar="WxH", help="Scale and center-crop each image to this size first: 128x128."),
)
max_pixels_option = click.option(
    "--max-pixels", metavar="N", help="Hold at most N pixels in memory at once.  [default: 500MP]"
)
execution_options = combine_decorators(
    click.option(
        "-j", "--jobs", metavar="N", type=click.IntRange(1), help="The number of CPUs to use.  [default: all]"
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
)
report_options = combine_decorators(
    create_flag("--json", "Print one JSON object per line instead of the table."),
    create_report_option("--csv", "Write the metrics to this .csv file.", (".csv",), allow_streams=True),
    create_flag("--force", "Replace existing files that have different contents."),
    create_flag("--quiet", "Print only errors."),
)


class CommandOptions(NamedTuple):
    """The values of `execution_options` and `report_options`."""

    prints_json: bool
    csv_path: Path | None
    force: bool
    quiet: bool
    cpu_count: int | None
    scheduler_address: str | None

    @classmethod
    def from_parameters(cls, parameters: dict[str, Any]) -> "CommandOptions":
        """Create the options from Click's parameters. `compare` has neither `--jobs` nor `--scheduler`."""
        return cls(
            prints_json=parameters["json"],
            csv_path=parameters["csv"],
            force=parameters["force"],
            quiet=parameters["quiet"],
            cpu_count=parameters.get("jobs"),
            scheduler_address=parameters.get("scheduler"),
        )

    @property
    def prints_summary(self) -> bool:
        """Whether the command prints its table and status lines."""
        return not (self.prints_json or self.quiet)
