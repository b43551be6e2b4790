"""Days of arrivals, for a whole scheduler: generated, or a window of a trace."""

import math

import numpy as np

from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.workload.days import DAY_S, with_time_limits
from tf_gym.workload.generators import make_generator

# For a scenario that does not set `workload.days` or `workload.max_duration_s`.
DAYS, LONGEST_S = 3.0, 43_200.0
MOST_JOBS = 200_000


def in_days(scenario: Scenario) -> Scenario:
    """A scenario whose jobs arrive for some days, and are cut to some length."""
    workload = scenario.workload
    if workload.days and workload.max_duration_s:
        return scenario
    unset = {"days": workload.days or DAYS, "max_duration_s": workload.max_duration_s or LONGEST_S}
    return load_scenario(scenario, {"workload": unset})


def span_s(scenario: Scenario) -> float:
    """For how long jobs arrive."""
    return (scenario.workload.days or DAYS) * DAY_S


def draw_days(scenario: Scenario, seed: int) -> np.ndarray:
    """A table of `JOB`s with time limits, of which the first comes at time 0, at midnight."""
    generator, until_s = make_generator(in_days(scenario)), span_s(scenario)
    check_count(until_s * generator.jobs_per_s)
    rng, count = np.random.default_rng([seed, 0]), math.ceil(1.3 * until_s * generator.jobs_per_s)
    # Arrivals are bursty, so even that many may fall short.
    while (jobs := generator.draw(rng, count + 50, warm=False))["submit_s"][-1] < until_s:
        count = 2 * count + 50
    return with_time_limits(jobs[jobs["submit_s"] < until_s], rng)


def check_count(jobs: float) -> None:
    """Refuses an episode of too many jobs."""
    if jobs > MOST_JOBS:
        raise InputError(
            f"An episode would have about {jobs:,.0f} jobs, over the limit of {MOST_JOBS:,}. Lower "
            "workload.days, or use longer or larger jobs, or a smaller cluster."
        )
