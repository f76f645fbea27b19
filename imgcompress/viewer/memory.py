"""Bounds on the memory of the caches and of concurrent decoding."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

ValueT = TypeVar("ValueT")


class LruCache(Generic[ValueT]):
    """A thread-safe cache of at most `max_bytes`, which evicts the least recently used values.

    The most recent value is kept even if it is larger, because the next request usually needs it.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._total_bytes = 0
        self._items: OrderedDict[Hashable, tuple[ValueT, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get_value(self, key: Hashable) -> ValueT | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def store_value(self, key: Hashable, value: ValueT, size_bytes: int) -> None:
        with self._lock:
            _, replaced_bytes = self._items.pop(key, (None, 0))
            self._items[key] = (value, size_bytes)
            self._total_bytes += size_bytes - replaced_bytes
            while self._total_bytes > self._max_bytes and len(self._items) > 1:
                _, (_, evicted_bytes) = self._items.popitem(last=False)
                self._total_bytes -= evicted_bytes


class MemoryBudget:
    """Delays threads until their estimated memory fits in `max_bytes`. A larger reservation runs alone."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._reserved_bytes = 0
        self._condition = threading.Condition()

    @contextmanager
    def reserve_bytes(self, size_bytes: int) -> Iterator[None]:
        size_bytes = min(size_bytes, self._max_bytes)
        with self._condition:
            self._condition.wait_for(lambda: self._reserved_bytes + size_bytes <= self._max_bytes)
            self._reserved_bytes += size_bytes
        try:
            yield
        finally:
            with self._condition:
                self._reserved_bytes -= size_bytes
                self._condition.notify_all()
