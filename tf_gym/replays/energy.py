"""Whose energy a replay's was: each job's own, and the whole cluster's."""

from typing import NamedTuple

import numpy as np

from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.replays.machines import SimulatedMachines
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.timeline import History
from tf_gym.sim.build import empty_world
from tf_gym.sim.hosts import hosts_of
from tf_gym.sim.meter import PowerChart
from tf_gym.sim.simulator import Simulator
from tf_gym.sim.state import World

J_PER_KWH = 3.6e6


class Energy(NamedTuple):
    """One run's. Arrays are (jobs,).

    Attributes:
        gpu_j: What the job's GPUs used, apart from
        unused_j: what those that it held and never used did, where the simulator books it apart.
        host_j: Its share of its hosts while it held them, with what its load added to them.
        cluster_j: GPUs', hosts' and switches', from the first arrival to the last completion.
        peak_w: The whole cluster's highest mean over one step.
        chart: Its power over time, unless the run was nominal.
    """

    gpu_j: np.ndarray
    unused_j: np.ndarray
    host_j: np.ndarray
    cluster_j: float
    peak_w: float
    chart: PowerChart | None

    def own_j(self, host_factor: float = 1.0) -> np.ndarray:
        """All that each job answers for, if hosts draw this multiple of what is assumed."""
        return self.gpu_j + self.unused_j + host_factor * self.host_j


def piece_gpus(history: History) -> np.ndarray:
    """How many GPUs each piece holds, (pieces,)."""
    return np.bitwise_count(history.pieces["mask"]).astype(np.int64)


def piece_runs(history: History) -> np.ndarray:
    """The run that each piece belongs to, (pieces,)."""
    return np.repeat(np.arange(len(history.timeline.job)), np.diff(history.first_piece))


def simulated_energy(history: History, machines: SimulatedMachines, simulator: Simulator) -> Energy:
    """The energy of a run on the simulator. Jobs that share a GPU share its host."""
    scenario, (job, start_s, stop_s) = machines.setup.scenario, history.timeline
    held_s = (stop_s - start_s) * machines.ledger.mean_adjustment(history, "gpu_share")
    run, node, gpus = piece_runs(history), history.pieces["node"], piece_gpus(history)
    # The GPUs that a job never uses are its last.
    held = np.cumsum(gpus)
    after = held[history.first_piece[1:] - 1][run] - held
    unused = np.clip(history.jobs["idle_gpus"][job[run]] - after, 0, gpus)
    unused_w = unused * gpu_figure_by_node(scenario, "idle_w")[node]
    chart, hosts = simulator.power_chart(), hosts_of(scenario)
    unused_j = np.bincount(job[run], unused_w * held_s[run])
    load_j = (hosts.wall_factor - 1) * (machines.job_energy_j + unused_j)
    return Energy(
        gpu_j=machines.job_energy_j,
        unused_j=unused_j,
        host_j=np.bincount(job[run], gpus * hosts.base_w[node] * held_s[run]) + load_j,
        cluster_j=simulator.totals["energy_j"],
        peak_w=float(chart.peak_w.max()),
        chart=chart,
    )


def nominal_energy(history: History, scenario: Scenario) -> Energy:
    """The energy of a run in which GPUs in use never waited on communication."""
    w, (job, start_s, stop_s) = World(empty_world(scenario)), history.timeline
    run, gpus = piece_runs(history), piece_gpus(history)
    jobs, node = history.jobs[job[run]], w.node[history.pieces["node"]]
    model_w = w.profile["demand_w"][jobs["model"] * w.head["gpu_types"] + node["gpu_type"]]
    demand_w = np.where(np.isnan(jobs["demand_w"]), model_w, jobs["demand_w"])
    busy_gpus = gpus * jobs["active_share"] * (1 - jobs["idle_gpus"] / jobs["gpus"])
    above_idle_w = busy_gpus * (np.minimum(demand_w, node["default_w"]) - node["idle_w"])
    hosts = hosts_of(scenario)
    base_w = float(w.head["fixed_w"] + hosts.wall_factor * (w.node["gpus"] @ w.node["idle_w"]))
    run_s, host_w = (stop_s - start_s)[run], hosts.base_w[history.pieces["node"]]
    run_w = hosts.wall_factor * np.bincount(run, above_idle_w)
    gpu_j = np.bincount(job[run], (above_idle_w + gpus * node["idle_w"]) * run_s)
    return Energy(
        gpu_j=gpu_j,
        unused_j=np.zeros(len(history.jobs)),
        host_j=np.bincount(job[run], gpus * host_w * run_s) + (hosts.wall_factor - 1) * gpu_j,
        cluster_j=float(base_w * stop_s.max() + hosts.wall_factor * (above_idle_w * run_s).sum()),
        peak_w=base_w + _peak_w(start_s, stop_s, run_w, scenario.control.step_s),
        chart=None,
    )


def _peak_w(start_s: np.ndarray, stop_s: np.ndarray, watts: np.ndarray, step_s: float) -> float:
    """The highest mean over a step of steady runs' power. It is in or just after some change."""
    times_s, moment = np.unique(np.append(start_s, stop_s), return_inverse=True)
    power_w = np.cumsum(np.bincount(moment, np.append(watts, -watts)))
    used_j = np.append(0.0, np.cumsum(power_w[:-1] * np.diff(times_s)))
    edges_s = (np.floor(times_s / step_s)[:, None] + np.arange(3)) * step_s
    return float(np.diff(np.interp(edges_s, times_s, used_j)).max() / step_s)
