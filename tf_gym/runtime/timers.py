"""A rank's iteration times, by its device's own clock, without ever making it wait."""

import math
import time
from collections import deque
from typing import Any, NamedTuple

import torch

_KEPT = 64


class Times(NamedTuple):
    """Means of the latest iterations, and the shortest so far."""

    iteration_s: float
    wait_s: float
    best_iteration_s: float


class _HostEvent:
    """What `torch.Event` is to an accelerator."""

    def __init__(self) -> None:
        self._ms = 1e3 * time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, later: "_HostEvent") -> float:
        return later._ms - self._ms


class Timers:
    """Training marks the moments, and reads them once they have passed.

    Other threads take only `latest`: a query from one would spoil a CUDA graph's capture.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.restart()

    def restart(self) -> None:
        """Forgets every iteration so far."""
        self._computed = self._ended = None
        self._marks: deque[tuple[Any, Any, Any, int]] = deque(maxlen=_KEPT)
        self._skipped = 0
        self.latest: Times | None = None

    def mark_computed(self) -> None:
        """The last gradient is ready."""
        self._computed = self._event()

    def skip(self) -> None:
        """An iteration has passed unmarked. It counts towards the next one's mean."""
        self._skipped += 1

    def mark_ended(self) -> None:
        """The last gradient is averaged."""
        began, self._ended = self._ended, self._event()
        if began is not None:
            self._marks.append((began, self._computed, self._ended, 1 + self._skipped))
        self._skipped = 0

    def read(self) -> Times | None:
        """Takes in the iterations that have ended. None until there is one."""
        span_s, iterations, waits_s = 0.0, 0, []
        while self._marks and self._marks[0][2].query():
            began, computed, ended, count = self._marks.popleft()
            span_s, iterations = span_s + began.elapsed_time(ended) / 1e3, iterations + count
            waits_s.append(max(0.0, computed.elapsed_time(ended) / 1e3))
        if iterations:
            iteration_s = max(1e-6, span_s / iterations)
            wait_s = min(iteration_s, sum(waits_s) / len(waits_s))
            best_s = self.latest.best_iteration_s if self.latest else math.inf
            self.latest = Times(iteration_s, wait_s, min(best_s, iteration_s))
        return self.latest

    def _event(self) -> Any:
        if self._device.type == "cpu":
            return _HostEvent()
        accelerator = torch.get_device_module(self._device)
        event = accelerator.Event(enable_timing=True)
        event.record(accelerator.current_stream(self._device))
        return event
