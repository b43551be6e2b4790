"""A counter's rate, also where the counter is refreshed less often than it is read.

A switch may refresh its counters every few seconds. The difference between two readings would
then be 0 most of the time, and several times too much in between.
"""

from collections import deque
from statistics import fmean

_CHANGES_KEPT = 16


class Rate:
    """Follows one counter.

    Args:
        may_be_stale: If False, a reading that repeats the last means that nothing was counted.
        least_span_s: Readings that come sooner than this after the last are passed over.

    Attributes:
        per_s: The latest rate. None at first, and after a reset or a failed reading.
        window_s: If that is not the rate since the last reading: the times between which it held.
    """

    per_s: float | None
    window_s: tuple[float, float] | None
    _count: float | None
    _readings: int  # Since the last change.
    _has_changed: bool
    _read_s: float
    _changed_s: float
    _gaps: deque[tuple[int, float]]  # Between changes: how many readings, and how long.

    def __init__(self, may_be_stale: bool = True, least_span_s: float = 1e-3) -> None:
        self._may_be_stale, self._least_span_s = may_be_stale, least_span_s
        self._forget(None, 0.0)

    def add(self, count: float | None, now_s: float) -> float | None:
        """Takes a reading, or None for one that failed. Returns `per_s`."""
        # A counter that has fallen was reset, or has wrapped.
        if count is None or self._count is None or not count >= self._count:
            self._forget(count, now_s)
        elif now_s - self._read_s >= self._least_span_s:
            self._readings += 1
            if count > self._count or not self._may_be_stale:
                self._change(count - self._count, now_s)
                self._count, self._changed_s, self._readings = count, now_s, 0
            elif self._gaps and self._is_overdue():
                self.per_s, self.window_s = 0.0, None
            self._read_s = now_s
        return self.per_s

    @property
    def is_new(self) -> bool:
        """Whether it has had only one reading since it began, or was reset."""
        return not (self._readings or self._has_changed)

    @property
    def _is_slow(self) -> bool:
        return any(readings > 1 for readings, _ in self._refreshes())

    def _is_overdue(self) -> bool:
        # A slow counter's next refresh may fall one reading later than any has so far.
        return self._readings >= max(readings for readings, _ in self._refreshes()) + self._is_slow

    def _change(self, counted: float, now_s: float) -> None:
        # The first reading may already have been old, so the first long gap says nothing.
        if self._has_changed or self._readings == 1:
            self._gaps.append((self._readings, now_s - self._changed_s))
            span_s, self.window_s = now_s - self._read_s, None
            if self._is_slow:
                span_s = fmean(gap_s for _, gap_s in self._refreshes())
                self.window_s = now_s - span_s, now_s
            self.per_s = counted / span_s
        self._has_changed = True

    def _refreshes(self) -> list[tuple[int, float]]:
        """The gaps that one refresh explains. In a longer one, the counter also stood still."""
        fewest = min(readings for readings, _ in self._gaps)
        return [gap for gap in self._gaps if gap[0] <= fewest + 1]

    def _forget(self, count: float | None, now_s: float) -> None:
        self.per_s = self.window_s = None
        self._count, self._readings, self._has_changed = count, 0, False
        self._read_s = self._changed_s = now_s
        self._gaps = deque(maxlen=_CHANGES_KEPT)
