"""Per-thread suppression of the warnings and log records of image libraries."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from imgcompress.utils.parallel import ProcessWideSetting

_LIBRARY_LOGGERS = [logging.getLogger(name) for name in ("imagecodecs", "pydicom", "tifffile")]

_is_suppressing = ContextVar("is_suppressing", default=False)


class _SuppressedWarningMeta(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_suppressing.get()


class _SuppressedWarning(Warning, metaclass=_SuppressedWarningMeta):
    """A filter category that matches every warning in a suppressing thread, and no warning in other threads.

    `warnings.catch_warnings` would suppress the warnings of all threads, and revert their changes to the filters.
    """


def _should_emit_record(record: logging.LogRecord) -> bool:
    return not _is_suppressing.get()


@contextmanager
def _install_filters() -> Iterator[None]:
    warning_filters: list[object] = warnings.filters  # type: ignore[assignment]
    ignore_filter = ("ignore", None, _SuppressedWarning, None, 0)  # Action, message, category, module, line number.
    warning_filters.insert(0, ignore_filter)
    for logger in _LIBRARY_LOGGERS:
        logger.addFilter(_should_emit_record)
    yield
    for logger in _LIBRARY_LOGGERS:
        logger.removeFilter(_should_emit_record)
    if ignore_filter in warning_filters:
        warning_filters.remove(ignore_filter)


_installed_filters = ProcessWideSetting(_install_filters)


@contextmanager
def suppress_decoder_warnings() -> Iterator[None]:
    """Suppress all warnings, and the log records of the image libraries, in the calling thread only."""
    token = _is_suppressing.set(True)
    try:
        with _installed_filters:
            yield
    finally:
        _is_suppressing.reset(token)
