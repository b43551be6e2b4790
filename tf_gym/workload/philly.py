"""A generator of jobs whose durations and arrivals are fitted to the Philly trace."""

import math
from statistics import NormalDist

import numpy as np

from tf_gym.scenario.llms import Catalogue
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.workload import Workload
from tf_gym.workload.days import with_daily_cycle
from tf_gym.workload.jobs import Draft, draft_jobs, pick

# The shortest and longest jobs in the trace.
SHORTEST_S, LONGEST_S = 1.0, 4_628_226.0


class PhillyGenerator:
    """Log-normal durations, Weibull gaps between arrivals, and sizes independent of both."""

    def __init__(self, workload: Workload, cluster_gpus: int, models: Catalogue = MODELS) -> None:
        self._models = models
        self._workload = workload
        self._sizes, time_share = fold_sizes(workload, cluster_gpus)
        self._job_share = time_share / self._sizes
        self._longest_s = workload.max_duration_s or LONGEST_S
        self.mean_duration_s = _mean_duration_s(workload, self._longest_s)
        running = workload.load * cluster_gpus * self._job_share.sum()
        self.jobs_per_s = float(running / self.mean_duration_s)

    def draw(self, rng: np.random.Generator, count: int, *, warm: bool) -> np.ndarray:
        """Draws `count` jobs, the first at time 0. See `Generator.draw`."""
        return self.draft(rng, count, warm=warm).jobs(slice(None))

    def draft(self, rng: np.random.Generator, count: int, *, warm: bool) -> Draft:
        """See `Generator.draft`."""
        workload = self._workload
        submit_s = draw_arrivals(workload, self.jobs_per_s, rng, count)
        duration_s = rng.lognormal(
            math.log(workload.median_duration_s), workload.duration_sigma, count
        )
        if warm:
            age_s, length_s = self._under_way(rng)
            submit_s, duration_s = np.r_[-age_s, submit_s], np.r_[length_s, duration_s]
        gpus = self._sizes[pick(self._job_share, rng.random(len(submit_s)))]
        duration_s = duration_s.clip(SHORTEST_S, self._longest_s)
        return draft_jobs(workload, rng, submit_s, gpus, duration_s, self._models)

    def _under_way(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The ages and durations of the jobs that a steady state has running, oldest first."""
        median_s, sigma = self._workload.median_duration_s, self._workload.duration_sigma
        count = rng.poisson(self.jobs_per_s * median_s * math.exp(sigma**2 / 2))
        # A job is caught running in proportion to its length, which shifts a log-normal by σ².
        length_s = rng.lognormal(math.log(median_s) + sigma**2, sigma, count)
        age_s = length_s * rng.random(count)
        order = np.argsort(-age_s)
        order = order[age_s[order] < self._longest_s]
        return age_s[order], length_s[order]


def draw_arrivals(
    workload: Workload, jobs_per_s: float, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Times of submission with Weibull gaps, the first at 0."""
    shape = workload.arrival_shape
    gap_s = rng.weibull(shape, count) / (math.gamma(1 + 1 / shape) * jobs_per_s)
    return with_daily_cycle(gap_s.cumsum() - gap_s[0], workload)


def fold_sizes(workload: Workload, cluster_gpus: int) -> tuple[np.ndarray, np.ndarray]:
    """Sizes and their shares of GPU time. One that is too large becomes the largest that is not."""
    sizes, weights = np.array(sorted(workload.gpu_time_by_size.items())).T
    largest = workload.largest_size(cluster_gpus)
    return np.minimum(sizes, largest).astype(np.int64), weights / weights.sum()


def _mean_duration_s(workload: Workload, longest_s: float) -> float:
    """The mean of the log-normal, cut off at the longest duration."""
    median_s, sigma = workload.median_duration_s, workload.duration_sigma
    if sigma == 0:
        return min(median_s, longest_s)
    cut, below = math.log(longest_s / median_s) / sigma, NormalDist().cdf
    whole_s = median_s * math.exp(sigma**2 / 2) * below(cut - sigma)
    return whole_s + longest_s * below(-cut)
