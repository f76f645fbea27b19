"""Handling of SIGINT and SIGTERM: exit with code 128 plus the signal number, without a traceback, at any time."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SIGNAL_EXIT_CODE_BASE = 128
_CLEANUP_TIMEOUT_SECONDS = 10

_signal_exit_code = 0  # Nonzero once a signal has been received.
_is_cleanup_required = False


def install_signal_handlers() -> None:
    """Install the handler for SIGINT and SIGTERM."""
    for signal_number in _TERMINATION_SIGNALS:
        signal.signal(signal_number, _handle_signal)


def _handle_signal(received_signal: int, _frame: object) -> None:
    global _signal_exit_code
    _signal_exit_code = _SIGNAL_EXIT_CODE_BASE + received_signal
    if not _is_cleanup_required:
        os._exit(_signal_exit_code)
    for signal_number in _TERMINATION_SIGNALS:  # A second signal must not interrupt the cleanup.
        signal.signal(signal_number, signal.SIG_IGN)
    sys.unraisablehook = lambda _: None
    threading.Timer(_CLEANUP_TIMEOUT_SECONDS, os._exit, [_signal_exit_code]).start()
    exit_if_signaled()


def exit_if_signaled() -> None:
    """Raise SystemExit after a signal. A finalizer or a library may have suppressed the handler's SystemExit."""
    if _signal_exit_code:
        sys.exit(_signal_exit_code)


@contextmanager
def unwind_on_signal() -> Iterator[None]:
    """Make a signal unwind the stack before the process exits, which stops workers and deletes temporary files."""
    global _is_cleanup_required
    _is_cleanup_required = True
    try:
        yield
    except BaseException:
        # After a signal, a library may have converted the SystemExit to any other exception.
        if not _signal_exit_code:
            raise
    finally:
        _is_cleanup_required = False
    if _signal_exit_code:
        os._exit(_signal_exit_code)
