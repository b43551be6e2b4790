"""The generators that `workload.generator` can name."""

import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np

from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.llms import Catalogue
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.workload import Workload
from tf_gym.workload.jobs import Draft
from tf_gym.workload.philly import PhillyGenerator
from tf_gym.workload.supercloud import SupercloudGenerator


class Generator(Protocol):
    """A source of jobs that offers one cluster the load that its workload asks for."""

    jobs_per_s: float
    mean_duration_s: float

    def draw(self, rng: np.random.Generator, count: int, *, warm: bool) -> np.ndarray:
        """Draws a table of `JOB`s, none larger than the cluster.

        Args:
            rng: The only source of chance.
            count: How many jobs arrive from time 0 on.
            warm: Whether to put before them the earlier jobs that would still be running.
        """

    def draft(self, rng: np.random.Generator, count: int, *, warm: bool) -> Draft:
        """The same jobs, for a caller that needs only a few of them in full."""


GENERATORS: dict[str, Callable[[Workload, int, Catalogue], Generator]] = {
    "philly": PhillyGenerator,
    "supercloud": SupercloudGenerator,
}


@functools.lru_cache(maxsize=16)
def make_generator(scenario: Scenario) -> Generator:
    """The scenario's generator, scaled to its cluster."""
    return GENERATORS[scenario.workload.generator](
        scenario.workload, scenario.cluster.gpus, models_of(scenario)
    )
