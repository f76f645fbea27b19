"""Allocation of file space for segments whose size has changed by recompression."""

from bisect import bisect_left, insort
from collections import deque

from imgcompress.templates.sparse_file import ByteRange


class RangeAllocator:
    """Allocates from free ranges in file order, so that segments of unchanged size keep their source offsets.

    A range that is too small for a segment is skipped, and remains available for smaller segments.
    """

    def __init__(self, free_ranges: list[ByteRange]) -> None:
        self._pending_ranges = deque(free_ranges)
        self._skipped_ranges: list[tuple[int, int]] = []  # Sorted pairs of size and offset.

    def allocate_range(self, size_bytes: int) -> int | None:
        """Return the offset of a range of `size_bytes` bytes, or None if no free range is large enough."""
        while True:
            if self._pending_ranges and self._pending_ranges[0].size_bytes >= size_bytes:
                offset, free_bytes = self._pending_ranges.popleft()
                if free_bytes > size_bytes:
                    self._pending_ranges.appendleft(ByteRange(offset + size_bytes, free_bytes - size_bytes))
                return offset
            best_fit_index = bisect_left(self._skipped_ranges, (size_bytes, 0))
            if best_fit_index < len(self._skipped_ranges):
                free_bytes, offset = self._skipped_ranges.pop(best_fit_index)
                insort(self._skipped_ranges, (free_bytes - size_bytes, offset + size_bytes))
                return offset
            if not self._pending_ranges:
                return None
            offset, free_bytes = self._pending_ranges.popleft()
            insort(self._skipped_ranges, (free_bytes, offset))

    def list_free_ranges(self) -> list[ByteRange]:
        """Return the ranges that have not been allocated."""
        return [*self._pending_ranges, *(ByteRange(offset, size_bytes) for size_bytes, offset in self._skipped_ranges)]
