"""A generator of jobs like those of MIT Supercloud (Li et al., HPCA 2022).

The study gives summaries and no distributions, so each one here is a few quantiles, joined by
straight lines. docs/companions.md says which are the study's and which are assumed.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tf_gym.scenario.llms import Catalogue
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.workload import Workload
from tf_gym.workload.jobs import Draft, draft_of, new_jobs, pick
from tf_gym.workload.philly import draw_arrivals, fold_sizes


class JobClass(NamedTuple):
    """A stage in the life of a project.

    Attributes:
        percent: Its share of all jobs.
        minutes: The shortest run time, the quartiles and the longest.
        activity: The band of all jobs, from least to most active, that its jobs fall in.
    """

    percent: float
    minutes: tuple[float, ...]
    activity: tuple[float, float]


CLASSES = {
    "mature": JobClass(60, (0.5, 5, 36, 300, 900), (0.224, 1)),
    "exploratory": JobClass(18, (0.5, 8, 62, 480, 2880), (0.224, 1)),
    "development": JobClass(19, (0.5, 1.3, 5, 30, 1440), (0.035, 0.224)),
    "ide": JobClass(3.5, (720, 720, 1080, 1440, 1440), (0, 0.035)),
}
QUARTILES = np.linspace(0, 1, 5)
ACTIVE_SHARE = (0.0, 0.14, 0.84, 0.95, 1.0)
# This share of multi-GPU jobs leave half of their GPUs idle.
IDLE_GPU_JOBS = 0.4
# Log-normal weights, under which the busiest fifth of the users submit four jobs in five.
USERS, USER_SIGMA = 191, 1.7

_PERCENT = np.array([kind.percent for kind in CLASSES.values()])
_USER_WEIGHTS = np.exp([NormalDist(0, USER_SIGMA).inv_cdf((i + 0.5) / USERS) for i in range(USERS)])


class SupercloudGenerator:
    """Run times and activity by class. Sizes, power and arrivals come from the settings."""

    def __init__(self, workload: Workload, cluster_gpus: int, models: Catalogue = MODELS) -> None:
        self._models = models
        self._workload = workload
        self._sizes, time_share = fold_sizes(workload, cluster_gpus)
        self._job_share = time_share / self._sizes
        ranks = (np.arange(2000) + 0.5) / 2000
        grid_s = np.array([self._duration_s(kind, ranks) for kind in CLASSES.values()])
        self._longest_s = float(grid_s.max())
        self.mean_duration_s = float(np.average(grid_s.mean(axis=1), weights=_PERCENT))
        running = workload.load * cluster_gpus * self._job_share.sum()
        self.jobs_per_s = float(running / self.mean_duration_s)

    def draw(self, rng: np.random.Generator, count: int, *, warm: bool) -> np.ndarray:
        """Draws `count` jobs, the first at time 0. See `Generator.draw`."""
        return self.draw_with_classes(rng, count, warm=warm)[0]

    def draft(self, rng: np.random.Generator, count: int, *, warm: bool) -> Draft:
        """See `Generator.draft`."""
        jobs = self.draw(rng, count, warm=warm)
        return draft_of(jobs, np.arange(len(jobs)))

    def draw_with_classes(
        self, rng: np.random.Generator, count: int, *, warm: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `draw`, with each job's position in `CLASSES`, (jobs,)."""
        submit_s = draw_arrivals(self._workload, self.jobs_per_s, rng, count)
        if warm:
            age_s = self._longest_s * rng.random(rng.poisson(self.jobs_per_s * self._longest_s))
            submit_s = np.r_[np.sort(-age_s), submit_s]
        classes = pick(_PERCENT, rng.random(len(submit_s)))
        duration_s, activity = rng.random((2, len(submit_s)))
        for index, kind in enumerate(CLASSES.values()):
            ours = classes == index
            duration_s[ours] = self._duration_s(kind, duration_s[ours])
            activity[ours] = np.interp(activity[ours], (0, 1), kind.activity)
        kept = submit_s + duration_s > 0
        gpus = self._sizes[pick(self._job_share, rng.random(kept.sum()))]
        jobs = new_jobs(self._workload, rng, submit_s[kept], gpus, duration_s[kept], self._models)
        jobs["active_share"] = np.interp(activity[kept], QUARTILES, ACTIVE_SHARE)
        jobs["idle_gpus"] = gpus // 2 * (rng.random(len(jobs)) < IDLE_GPU_JOBS)
        jobs["tenant"] = pick(_USER_WEIGHTS[::-1], rng.random(len(jobs)))
        return jobs, classes[kept]

    def _duration_s(self, kind: JobClass, ranks: np.ndarray) -> np.ndarray:
        duration_s = 60 * np.exp(np.interp(ranks, QUARTILES, np.log(kind.minutes)))
        return np.minimum(duration_s, self._workload.max_duration_s or np.inf)
