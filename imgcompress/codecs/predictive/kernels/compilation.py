"""The decorators that compile kernels on first use, and cache their machine code."""

import functools
import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core import event

from imgcompress.utils.cache_directory import create_cache_directory

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_LOGGER = logging.getLogger(__name__)
_PACKAGE_DIRECTORY = Path(__file__).parent
# Kernels allocate no arrays. Without numba's runtime, passing an array does not update an atomic reference count.
_JIT_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL_JIT_OPTIONS: dict[str, Any] = _JIT_OPTIONS | {"no_cpython_wrapper": True}
_NUMBA_CONFIG: Any = numba.config  # Its attributes are created at run time.
_COMPILATION_LOCK = threading.Lock()
_LOCK_TIMEOUT_SECONDS = 60
_IMPORT_TIME = time.time()


class _CompilationLogger(event.Listener):
    """A listener that logs the first compilation of the process. Loading a cached kernel raises no event."""

    has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        if self.has_logged:
            return
        self.has_logged = True
        cache_directory = _get_cache_directory()
        if cache_directory is None:
            _LOGGER.warning("Compiling the predictive codec. To cache it, set NUMBA_CACHE_DIR to a private directory.")
        # A newer cache index is from a concurrent worker, which has logged the message.
        elif not any(path.stat().st_mtime > _IMPORT_TIME for path in cache_directory.rglob("*.nbi")):
            _LOGGER.warning("Compiling the predictive codec. This takes a few seconds, and happens only once.")

    def on_end(self, compile_event: event.Event) -> None:
        pass


_COMPILATION_LOGGER = _CompilationLogger()


def compile_inline(function: FunctionT) -> FunctionT:
    """Decorate a function that is inlined into kernels, and that Python code cannot call."""
    return cast(FunctionT, numba.njit(function, forceinline=True, **_INTERNAL_JIT_OPTIONS))


def compile_subroutine(function: FunctionT) -> FunctionT:
    """Decorate a large function that kernels call. It is not inlined, so it is optimized only once."""
    return cast(FunctionT, numba.njit(function, **_INTERNAL_JIT_OPTIONS))


def compile_kernel(function: FunctionT) -> FunctionT:
    """Decorate a function that runs without the GIL. All calls must pass the same argument types."""
    dispatcher = numba.njit(function, **_JIT_OPTIONS)

    @functools.wraps(function)
    def run_kernel(*arguments: Any) -> Any:
        with _COMPILATION_LOCK:
            if not dispatcher.overloads:
                _load_or_compile(dispatcher, tuple(map(numba.typeof, arguments)))
                dispatcher.disable_compile()
        return dispatcher(*arguments)

    return cast(FunctionT, run_kernel)


def _load_or_compile(dispatcher: Any, argument_types: tuple[Any, ...]) -> None:
    cache_directory = _get_cache_directory()
    with event.install_listener("numba:compile", _COMPILATION_LOGGER):
        if cache_directory is not None:
            # The lock makes concurrent processes load the result of the first one. An unreadable cache file or a full
            # file system can raise many types of exception; an error in the kernel itself is raised again below.
            with suppress(Exception), FileLock(cache_directory / "lock", timeout=_LOCK_TIMEOUT_SECONDS):
                with _override_cache_directory(cache_directory):
                    dispatcher.enable_caching()
                _compile_with_cache(dispatcher, argument_types)
        if not dispatcher.overloads:
            dispatcher.compile(argument_types)


def _compile_with_cache(dispatcher: Any, argument_types: tuple[Any, ...]) -> None:
    """Load or compile the kernel. If loading fails, empty the cache index, so that the next attempt compiles."""
    try:
        dispatcher.compile(argument_types)
    except Exception:
        if not dispatcher.overloads:
            dispatcher.recompile()
        raise


@contextmanager
def _override_cache_directory(cache_directory: Path) -> Iterator[None]:
    """Set numba's cache directory temporarily. A dispatcher reads it once, so other libraries are not affected."""
    previous_directory = _NUMBA_CONFIG.CACHE_DIR
    _NUMBA_CONFIG.CACHE_DIR = str(cache_directory)
    try:
        yield
    finally:
        _NUMBA_CONFIG.CACHE_DIR = previous_directory


@functools.cache
def _get_cache_directory() -> Path | None:
    """Return a directory that is specific to the kernel sources, or None if no private directory is writable."""
    # The cache key of numba includes neither the sources of inlined functions nor the bounds checking option.
    digest = hashlib.sha256(f"{numba.__version__} {bool(_NUMBA_CONFIG.BOUNDSCHECK)}".encode())
    for source_path in sorted(_PACKAGE_DIRECTORY.glob("*.py")):
        digest.update(source_path.read_bytes())
    parent_directories = [_PACKAGE_DIRECTORY / "__pycache__"]
    if _NUMBA_CONFIG.CACHE_DIR:
        parent_directories.insert(0, Path(_NUMBA_CONFIG.CACHE_DIR))
    return create_cache_directory(f"kernels-{digest.hexdigest()[:16]}", parent_directories)
