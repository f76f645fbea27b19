"""The command-line interface. Only this package prints or exits. It imports NumPy only when a command runs."""

import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from imgcompress.cli.signals import install_signal_handlers


def main() -> NoReturn:
    """Run the command in `sys.argv` and terminate the process with its exit code."""
    install_signal_handlers()
    # Garbage collection during imports is 4% of the duration of a short command. `cli.planning` enables it again.
    gc.disable()
    # The pipeline limits BLAS to one thread, so starting more threads would only add start-up time.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    _configure_standard_streams()
    exit_code = run_cli(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # `sys.exit` would wait for Dask's threads and for any job that is still computing.
    os._exit(exit_code)


def run_cli(arguments: list[str]) -> int:
    """Run one command in the current process.

    Parameters
    ----------
    arguments : list of str
        Command-line arguments, without the program name.

    Returns
    -------
    int
        The exit code: 0 on success, 1 if an input failed, and 2 for a usage error.
    """
    # This import dominates the start-up time, so it follows the installation of the signal handlers in `main`.
    from imgcompress.cli.application import dispatch_command

    return dispatch_command(arguments)


def _configure_standard_streams() -> None:
    """Replace streams that the parent process closed with the null device, and escape unencodable characters."""
    for stream_name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, stream_name) is None:
            setattr(sys, stream_name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
