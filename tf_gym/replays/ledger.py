"""What a history of runs leaves out: the limits that each had, and its share of its GPUs."""

from collections.abc import Mapping

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.timeline import History
from tf_gym.sim.hosts import hosts_of


def gpu_figure_by_node(scenario: Scenario, name: str) -> np.ndarray:
    """One of `Gpu`'s figures for each node, (nodes,)."""
    fabric, gpus = build_fabric(scenario.cluster), gpus_of(scenario)
    return np.array([getattr(gpus[gpu], name) for gpu in fabric.gpu_types])[fabric.node_gpu_type]


def host_w_by_node(scenario: Scenario) -> np.ndarray:
    """Each host's power for one of its GPUs, with those at their limit, (nodes,)."""
    hosts = hosts_of(scenario)
    return hosts.base_w + (hosts.wall_factor - 1) * gpu_figure_by_node(scenario, "default_w")


class Ledger:
    """Follows runs, which it numbers in order of start, as a `History` does.

    Args:
        limits_w: Each node's limit at time 0, (nodes,).
    """

    def __init__(self, limits_w: np.ndarray) -> None:
        self._first_w, self._runs = limits_w.copy(), 0
        # Each node's change from its first limit: now, and summed over time up to `_since_s`.
        self._change_w, self._change_j = np.zeros(len(limits_w)), np.zeros(len(limits_w))
        self._since_s, self._changed = 0.0, False
        self._open: dict[int, tuple[int, np.ndarray, np.ndarray | float]] = {}
        self._run_change_j: dict[int, np.ndarray] = {}
        self._adjustments: list[tuple[int, float, Mapping[str, float]]] = []

    def begin(self, job: int, now_s: float, pieces: np.ndarray) -> None:
        """Notes that a job starts a run."""
        before_j = self._summed_j(pieces, now_s) if self._changed else 0.0
        self._open[job] = self._runs, pieces, before_j
        self._runs += 1

    def end(self, job: int, now_s: float) -> None:
        """Notes that its run ends."""
        run, pieces, before_j = self._open.pop(job)
        if self._changed:
            self._run_change_j[run] = self._summed_j(pieces, now_s) - before_j

    def adjust(self, job: int, now_s: float, values: Mapping[str, float]) -> None:
        """Notes a scheduler's change to a running job."""
        self._adjustments.append((self._open[job][0], now_s, values))

    def set_limits(self, now_s: float, limits_w: np.ndarray) -> None:
        """Notes every node's new limit."""
        self._change_j += self._change_w * (now_s - self._since_s)
        self._change_w, self._since_s, self._changed = limits_w - self._first_w, now_s, True

    def mean_adjustment(self, history: History, name: str) -> np.ndarray:
        """The mean over each run of a condition that starts at 1, such as `gpu_share`, (runs,)."""
        _, start_s, stop_s = history.timeline
        means, latest = np.ones(len(start_s)), np.ones(len(start_s))
        for run, now_s, values in self._adjustments:
            if name in values and stop_s[run] > now_s:
                share_left = (stop_s[run] - now_s) / (stop_s[run] - start_s[run])
                means[run] += (values[name] - latest[run]) * share_left
                latest[run] = values[name]
        return means

    def mean_limits_w(self, history: History) -> np.ndarray:
        """The mean of its node's limit over each piece of each run, (pieces,)."""
        _, start_s, stop_s = history.timeline
        means_w, first = self._first_w[history.pieces["node"]], history.first_piece
        for run, change_j in self._run_change_j.items():
            if stop_s[run] > start_s[run]:
                means_w[first[run] : first[run + 1]] += change_j / (stop_s[run] - start_s[run])
        return means_w

    def _summed_j(self, pieces: np.ndarray, now_s: float) -> np.ndarray:
        nodes = pieces["node"]
        return self._change_j[nodes] + self._change_w[nodes] * (now_s - self._since_s)
