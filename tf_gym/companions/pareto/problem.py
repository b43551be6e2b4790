"""What a search may know: the candidates, a way to run one, and other jobs' runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tf_gym.support.errors import InputError

Floats = NDArray[np.float64]

WINDOWS = 8
"""Every run's telemetry is averaged into this many windows of equal length."""

MAX_CANDIDATES = 2048


@dataclass(frozen=True)
class Trial:
    """One measurement of a job.

    Attributes:
        runtime_s: Time to finish the job's work.
        power_w: Mean power of everything the job holds.
        telemetry: What was logged on the way, shape (WINDOWS, channels).
    """

    runtime_s: float
    power_w: float
    telemetry: Floats


@dataclass(frozen=True)
class Sweep:
    """Runs of one job, with the settings of each: shape (runs, knobs), all positive."""

    settings: Floats
    runs: Sequence[Trial]


@dataclass(frozen=True)
class Problem:
    """One job to tune.

    Attributes:
        job: The job's name.
        knobs: What each column of `settings` is.
        settings: The candidates, shape (candidates, knobs), all positive.
        measure: Runs the candidate of this index: the only way to learn about the job.
        other_jobs: Gives runs of other jobs on the same knobs, for the encoder to learn from.
    """

    job: str
    knobs: tuple[str, ...]
    settings: Floats
    measure: Callable[[int], Trial]
    other_jobs: Callable[[], Sequence[Sweep]]

    def measure_all(self) -> list[Trial]:
        """Runs every candidate, to judge a search afterwards."""
        return [self.measure(index) for index in range(len(self.settings))]


def check_candidates(count: int) -> None:
    """Raises if a job has too many settings to search."""
    if count > MAX_CANDIDATES:
        raise InputError(
            f"{count:,} settings are over the limit of {MAX_CANDIDATES:,}. Choose from fewer."
        )


def log_costs(runs: Sequence[Trial]) -> Floats:
    """Returns log runtime and log power, shape (runs, 2).

    Both span orders of magnitude over node counts, so the search models and scores ratios.
    """
    return np.log([(run.runtime_s, run.power_w) for run in runs])


def to_windows(samples: Floats) -> Floats:
    """Averages evenly spaced samples, shape (time, channels), into (WINDOWS, channels)."""
    count = len(samples)
    return np.repeat(samples, WINDOWS, axis=0).reshape(WINDOWS, count, -1).mean(axis=1)
