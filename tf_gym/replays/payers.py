"""Who pays for a row: each tenant's jobs, against the same jobs with no control."""

from typing import NamedTuple

import numpy as np

from tf_gym.replays.energy import J_PER_KWH
from tf_gym.replays.jobs import Chosen
from tf_gym.replays.outcomes import Outcome


class Payers(NamedTuple):
    """Arrays are (tenants,).

    Attributes:
        names: Empty for the jobs that have no tenant.
        gpu_s: The GPU time that its jobs held with no control.
        needed_gpu_s: What the same work takes in the row. For a service it is more than it holds.
        extra_wait_s: Summed over its jobs.
        worst_slowdown: How many times longer the work of its job that is slowed most takes.
    """

    names: np.ndarray
    jobs: np.ndarray
    gpu_s: np.ndarray
    needed_gpu_s: np.ndarray
    kwh_saved: np.ndarray
    extra_wait_s: np.ndarray
    timed_out: np.ndarray
    worst_slowdown: np.ndarray

    @property
    def slowdown(self) -> np.ndarray:
        """How much longer each tenant's work takes, as a ratio."""
        ones = np.ones(len(self.names))
        return np.divide(self.needed_gpu_s, self.gpu_s, out=ones, where=self.gpu_s > 0)


def payers_of(chosen: Chosen, outcome: Outcome, baseline: Outcome) -> Payers:
    """Sums a row's jobs by tenant."""
    names, tenant = np.unique(chosen.tenants.astype(object), return_inverse=True)
    by_job = (
        *(None, baseline.gpu_s, outcome.needed_gpu_s(baseline)),
        (baseline.energy.own_j() - outcome.energy.own_j()) / J_PER_KWH,
        *(outcome.wait_s - baseline.wait_s, outcome.timed_out(baseline, chosen.jobs)),
    )
    worst = np.ones(len(names))
    np.maximum.at(worst, tenant, outcome.needed_gpu_s(baseline) / np.maximum(baseline.gpu_s, 1e-9))
    return Payers._make((names, *(np.bincount(tenant, values) for values in by_job), worst))
