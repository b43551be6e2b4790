"""Ending a schedule that would never end by itself.

Arrivals and completions are finite, so such a schedule is stuck between two of them.
"""

from tf_gym.support.errors import InputError

_MOST_FRUITLESS_STOPS, _MOST_STOPS = 2_000, 250_000
# So many calls of a scheduler must move the clock by at least this much.
_CALLS, _LEAST_S = 10_000, 100.0


class Watchdog:
    """Counts what a scheduler does from one arrival or completion to the next."""

    def __init__(self, restart_s: float) -> None:
        self._restart_s = restart_s
        self.clear(0.0)

    def clear(self, now_s: float) -> None:
        """Notes an arrival or a completion."""
        self._stops = self._fruitless = self._calls = 0
        self._since_s = now_s

    def stopped(self, progressed: bool) -> None:
        """Notes that a run has ended."""
        self._stops, self._fruitless = self._stops + 1, self._fruitless + (not progressed)
        if self._fruitless > _MOST_FRUITLESS_STOPS or self._stops > _MOST_STOPS:
            raise InputError(
                f"The queue makes no progress: jobs were stopped "
                f"{self._stops:,} times, and none ended. A preempted job first repeats "
                f"{self._restart_s:g} s of work (scheduling.preemption_s), so let jobs run for "
                "much longer than that between preemptions."
            )

    def called(self, now_s: float) -> None:
        """Notes that the scheduler has been asked to decide."""
        self._calls += 1
        if self._calls == _CALLS:
            if now_s < self._since_s + _LEAST_S:
                raise InputError(
                    f"The queue makes no progress: the scheduler asked to be called {_CALLS:,} "
                    f"times within {_LEAST_S:g} s. Return times that are further ahead."
                )
            self._calls, self._since_s = 0, now_s
