"""What whole days of a queue add to jobs: a daily cycle of arrivals, and users' time limits."""

from zlib import crc32

import numpy as np

from tf_gym.scenario.workload import Workload

DAY_S = 86_400.0
# Assumed: arrivals peak at two in the afternoon. Time 0 is midnight.
PEAK_S = 14 * 3600.0
# Assumed: a user's limit is the duration times e^|x|, with x normal and of this deviation.
LIMIT_SIGMA = 1.3
_DAY_S = np.linspace(0, DAY_S, 289)


def with_daily_cycle(even_s: np.ndarray, workload: Workload) -> np.ndarray:
    """Moves arrivals within their days, so that their rate swings round its mean as a cosine."""
    if not workload.daily_swing:
        return even_s
    turn = 2 * np.pi / DAY_S
    wave = np.sin(turn * (_DAY_S - PEAK_S)) + np.sin(turn * PEAK_S)
    days, within_s = np.divmod(even_s, DAY_S)
    return DAY_S * days + np.interp(within_s, _DAY_S + workload.daily_swing / turn * wave, _DAY_S)


def with_time_limits(jobs: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """A copy of a table of `JOB`s, in which those without a time limit have a drawn one.

    By default, the same jobs always get the same limits.
    """
    # Keyed by what no scheduler sees, so that none can work the durations out from the limits.
    jobs, rng = jobs.copy(), rng or np.random.default_rng(crc32(jobs["duration_s"].tobytes()))
    drawn_s = jobs["duration_s"] * np.exp(np.abs(rng.normal(0, LIMIT_SIGMA, len(jobs))))
    jobs["time_limit_s"] = np.where(np.isnan(jobs["time_limit_s"]), drawn_s, jobs["time_limit_s"])
    return jobs
