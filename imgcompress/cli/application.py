"""The command group, and the conversion of exceptions to one-line messages and exit codes."""

import click

from imgcompress import __version__
from imgcompress.cli.analysis_commands import run_compare_command, run_info_command, run_variance_command
from imgcompress.cli.decode_command import run_decompress_command
from imgcompress.cli.encode_commands import create_method_command, run_compress_command
from imgcompress.cli.verify_command import run_verify_command
from imgcompress.cli.view_command import run_view_command
from imgcompress.exceptions import ImgcompressError, UsageError
from imgcompress.options.methods import METHODS
from imgcompress.report.formatting import escape_control_characters

_FAILURE_EXIT_CODE = 1
_USAGE_EXIT_CODE = 2

_HELP_TEXT = """Compress images by low-rank matrix factorization.

An INPUT is a file, a directory (searched recursively), or - for standard input.

\b
Examples:
  imgcompress svd photo.png -r 5
  imgcompress compress photos/ -q 90
"""


class _OrderedGroup(click.Group):
    """A group that lists its commands in registration order instead of alphabetically."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _create_command_group() -> click.Group:
    group = _OrderedGroup(
        "imgcompress",
        commands=[
            *map(create_method_command, METHODS.values()),
            run_compress_command,
            run_decompress_command,
            run_verify_command,
            run_info_command,
            run_view_command,
            run_variance_command,
            run_compare_command,
        ],
        help=_HELP_TEXT,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    add_version_option = click.version_option(__version__, prog_name="imgcompress")
    return add_version_option(group)


cli = _create_command_group()


def dispatch_command(arguments: list[str]) -> int:
    """Run the command specified by `arguments`, and return its exit code."""
    try:
        return cli.main(arguments, prog_name="imgcompress", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _USAGE_EXIT_CODE
    except SystemExit as error:
        return int(error.code or 0)
    except click.ClickException as error:
        _print_error(error.format_message())
        return error.exit_code
    except ImgcompressError as error:
        _print_error(str(error))
        return _USAGE_EXIT_CODE if isinstance(error, UsageError) else _FAILURE_EXIT_CODE
    except OSError as error:  # Standard output cannot be written, or the working directory was deleted.
        _print_error(str(error.strerror))
        return _FAILURE_EXIT_CODE


def _print_error(message: str) -> None:
    click.echo(f"Error: {escape_control_characters(message)}", err=True)
