"""The process-wide BLAS thread limit under concurrent calls."""

import subprocess
import sys

# Two calls overlap, and the first returns while the second is still running.
OVERLAPPING_CALLS_SCRIPT = """
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import imgcompress as ic

TIMEOUT_SECONDS = 30


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info()]


class BlockingArray:
    def __init__(self):
        self.conversion_started = threading.Event()
        self.conversion_released = threading.Event()

    def __array__(self, dtype=None, copy=None):
        self.conversion_started.set()
        self.conversion_released.wait(TIMEOUT_SECONDS)
        return np.eye(9, dtype=np.uint8)


with ThreadPoolExecutor(1) as executor:
    executor.submit(threadpool_limits, 2).result()
assert get_blas_thread_counts() == [2], get_blas_thread_counts()

with ThreadPoolExecutor(2) as executor:
    images = [BlockingArray(), BlockingArray()]
    futures = []
    for image in images:
        futures.append(executor.submit(ic.approximate, image, rank=1))
        image.conversion_started.wait(TIMEOUT_SECONDS)
    for image, future in zip(images, futures):
        assert get_blas_thread_counts() == [1], get_blas_thread_counts()
        image.conversion_released.set()
        future.result()
    assert get_blas_thread_counts() == [2], get_blas_thread_counts()
"""


def test_overlapping_calls_restore_blas_thread_count():
    # A subprocess is required, because the test session limits BLAS to one thread.
    subprocess.run([sys.executable, "-c", OVERLAPPING_CALLS_SCRIPT], check=True)
