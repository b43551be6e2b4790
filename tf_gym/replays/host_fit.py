"""Fitting what hosts draw to the energy that Slurm recorded for jobs, and testing the fit."""

import warnings
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.importers.jobs import JobLog
from tf_gym.replays.cases import Workers, run_plan
from tf_gym.replays.jobs import Chosen
from tf_gym.replays.ledger import host_w_by_node
from tf_gym.replays.plans import Plan
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.interface import Recording
from tf_gym.scheduling.recorded import match_recording
from tf_gym.workload.fitting import trace_jobs

FEWEST_JOBS = 4
# Slurm reads a node's counter about twice a minute, so a shorter job's figure is too coarse.
_SHORTEST_S = 120.0
# Each of at most so many jobs is simulated alone for so long, which gives its mean power.
_MOST_JOBS, _SIMULATED_S = 400, 120.0
# Assumed: what a host can draw for each of its GPUs.
_LEAST_HOST_W, _MOST_HOST_W = 20.0, 2000.0
# A job whose nodes' power is further than this factor from the usual has a counter that wrapped.
_GLITCH = 10.0


class HostFit(NamedTuple):
    """Errors are the model's energy over the recorded, less 1, on the jobs that were not fitted.

    Attributes:
        host_w_per_gpu: The setting of that name.
        total_error: Of their summed energy.
        median_error: Of one job's, whatever its sign.
    """

    host_w_per_gpu: float
    fitted_jobs: int
    tested_jobs: int
    total_error: float
    median_error: float


def fit_hosts(log: JobLog, energy_j: np.ndarray, scenario: Scenario) -> HostFit | None:
    """Fits the first half of the jobs that held whole nodes. If it cannot, it warns of why."""
    jobs, nodes = _metered_jobs(log, energy_j, scenario)
    if len(jobs) < FEWEST_JOBS:
        warnings.warn(
            f"Hosts' power is not fitted: a node's energy is a job's own only if it held the whole "
            f"node, and {len(jobs)} such jobs have an energy, of the {FEWEST_JOBS} needed. Check "
            "cluster.gpus_per_node, or export a longer period.",
            stacklevel=1,
        )
        return None
    gpu_w, host_w = _simulated_w(jobs, nodes, scenario)
    run_s, recorded_j = log.duration_s[jobs["job_id"]], energy_j[jobs["job_id"]]
    early, late = slice(len(jobs) // 2), slice(len(jobs) // 2, None)
    factor = (recorded_j - gpu_w * run_s)[early].sum() / (host_w * run_s)[early].sum()
    fitted_w = round(float(factor * host_w_by_node(scenario).mean()), 1)
    if not _LEAST_HOST_W <= fitted_w <= _MOST_HOST_W:
        warnings.warn(
            f"Hosts' power is not fitted: the recorded energy would put it at {fitted_w:,.0f} W a "
            "GPU. Slurm may count only GPUs or CPUs (see AcctGatherEnergyType), or cluster.gpu "
            "and the GPUs' power may be wrong: import telemetry first.",
            stacklevel=1,
        )
        return None
    model_j = ((gpu_w + factor * host_w) * run_s)[late]
    total_error = float(model_j.sum() / recorded_j[late].sum() - 1)
    median_error = float(np.median(abs(model_j / recorded_j[late] - 1)))
    return HostFit(fitted_w, len(jobs) - len(model_j), len(model_j), total_error, median_error)


def _metered_jobs(
    log: JobLog, energy_j: np.ndarray, scenario: Scenario
) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """A sample of the jobs whose nodes' energy was theirs alone, and those nodes if known."""
    fabric = build_fabric(scenario.cluster)
    with warnings.catch_warnings(action="ignore"):
        jobs = trace_jobs(log, scenario)
    power_w = energy_j / (log.gpus * log.duration_s)
    usual_w = np.median(power_w[power_w > 0])
    is_sound = (power_w > usual_w / _GLITCH) & (power_w < usual_w * _GLITCH)
    jobs = jobs[is_sound & (log.duration_s >= _SHORTEST_S) & (log.gpus <= fabric.gpus)]
    matched, recording, _ = match_recording(log, jobs, fabric)
    if len(matched):
        held = [fabric.node_gpus[list(nodes)].sum() for nodes in recording.nodes]
        jobs, whole = matched, np.flatnonzero(matched["gpus"] == held)
    else:
        whole = np.flatnonzero(jobs["gpus"] % fabric.node_gpus.max() == 0)
    sample = whole[:: 1 + len(whole) // _MOST_JOBS]
    return jobs[sample], [recording.nodes[job] for job in sample] if len(matched) else []


def _simulated_w(
    jobs: np.ndarray, nodes: list[tuple[int, ...]], scenario: Scenario
) -> tuple[np.ndarray, np.ndarray]:
    """Each job's mean power in a replay: its GPUs', and its hosts'."""
    jobs, blank = jobs.copy(), np.full(len(jobs), "")
    jobs["submit_s"], jobs["duration_s"] = 4 * _SIMULATED_S * np.arange(len(jobs)), _SIMULATED_S
    recording = Recording(jobs["submit_s"].tolist(), nodes) if nodes else None
    chosen = Chosen(jobs, blank, blank, blank, blank, None, 0.0, recording, {})
    plan = Plan(["recorded" if recording else "fifo"])
    (outcome,) = run_plan(scenario, plan, chosen, 0, Workers(), is_part=True).outcomes.values()
    return outcome.energy.own_j(0.0) / outcome.run_s, outcome.energy.host_j / outcome.run_s
