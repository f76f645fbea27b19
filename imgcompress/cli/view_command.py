"""The view command."""

import gc
import time
from pathlib import Path

import click

from imgcompress.cli.help import GroupedHelpCommand
from imgcompress.cli.options import create_flag, max_pixels_option
from imgcompress.exceptions import InputError
from imgcompress.options.values import parse_max_pixels

_MAX_PORT = 65535
_SLEEP_SECONDS = 3600


@click.command("view", cls=GroupedHelpCommand)
@click.argument("path", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, _MAX_PORT),
    default=0,
    help="The TCP port.  [default: any unused port]",
)
@create_flag("--no-browser", "Only print the URL.")
@max_pixels_option
def run_view_command(path: Path, port: int, no_browser: bool, max_pixels: str | None) -> int:
    """Browse an archive or a .lrk file in a web browser.

    The server is reachable only from this computer, and changes no file. Ctrl+C stops it.

    \b
    Examples:
      imgcompress view archive
      imgcompress view stack.tif.lrk --port 8000 --no-browser
    """
    pixel_limit = parse_max_pixels(max_pixels)

    import webbrowser

    from imgcompress.viewer.server import ViewerServer

    gc.enable()  # `main` disables garbage collection for the imports.
    try:
        server = ViewerServer(path, port, pixel_limit)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    with server:
        click.echo(server.url)
        click.echo("Open this URL in a browser on this computer. Press Ctrl+C to stop.", err=True)
        if not no_browser:
            webbrowser.open(server.launch_url)
        while True:  # A signal ends the process. Unlike waiting for a thread, sleeping is interruptible on Windows.
            time.sleep(_SLEEP_SECONDS)
