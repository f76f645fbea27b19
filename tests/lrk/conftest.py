import tracemalloc
from contextlib import contextmanager

import pytest


@pytest.fixture
def assert_peak_memory_below():
    """A context manager that asserts an upper bound, in bytes, on the peak memory that its body allocates."""

    @contextmanager
    def trace_allocations(max_bytes):
        tracemalloc.start()
        try:
            yield
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak_bytes < max_bytes

    return trace_allocations
