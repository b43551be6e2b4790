"""Plots completion time against energy for `powerflow` at several budgets, and for Tiresias.

Run as `python -m benchmarks.companions.powerflow`.
"""

import numpy as np
from matplotlib.figure import Figure

from benchmarks import page
from tf_gym.cli.common import print_table
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.jobs import Selection, choose_jobs
from tf_gym.replays.machines import SimulatedMachines
from tf_gym.replays.schedulers import SCHEDULERS
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.interface import Setup, play

SEEDS, JOBS = 3, 300
BUDGETS = (0.4, 0.5, 0.6, 0.8, 1.0)
LIMITS = (0.5, 0.625, 0.75, 1.0)


class MeteredMachines(SimulatedMachines):
    """Reads the simulator's energy counter at every event, and at least every `period_s`.

    Attributes:
        peak_share: The highest reading of all GPUs' power, over the sum of their default limits.
    """

    def __init__(self, setup, period_s, limit=1.0):
        cluster = ReplayedCluster(setup.scenario)
        super().__init__(setup, cluster)
        self.head, nodes = cluster.simulator.world.head, cluster.simulator.world.node
        self.peak_share, self._default_w = 0.0, nodes["gpus"] @ nodes["default_w"]
        self._period_s, self._limit = period_s, limit

    def start(self, job, pieces, work_scale=1.0):
        """Starts a job under the fixed limit."""
        super().start(job, pieces, work_scale)
        self.adjust(job, max_limit=self._limit)

    def advance(self, until_s):
        """Advances by one reading at most."""
        before_s, before_j = self.now_s, self.head["gpu_energy_j"]
        done = super().advance(min(until_s, self.now_s + self._period_s))
        if self.now_s - before_s > 1e-3:
            power_w = (self.head["gpu_energy_j"] - before_j) / (self.now_s - before_s)
            self.peak_share = max(self.peak_share, power_w / self._default_w)
        return done


def measure(name, budget=1.0, limit=1.0):
    """Means over seeds of JCT in minutes and of GPUs' and all kWh, and the highest power."""
    settings = {"workload": {"max_duration_s": 1800}, "scheduling": {"power_budget_share": budget}}
    scenario, results = load_scenario("small", settings), []
    for seed in range(SEEDS):
        setup = Setup(scenario, choose_jobs(scenario, Selection(jobs=JOBS, seed=seed), False).jobs)
        machines = MeteredMachines(setup, 1.0, limit)
        job, _, stop_s = play(SCHEDULERS[name](setup), machines).timeline
        end_s = np.zeros(JOBS)
        np.maximum.at(end_s, job, stop_s)
        kwh = [machines.head[key] / 3.6e6 for key in ("gpu_energy_j", "energy_j")]
        results.append(((end_s - setup.jobs["submit_s"]).mean() / 60, *kwh, machines.peak_share))
    return [*np.mean(results, axis=0)[:3], np.max(results, axis=0)[3]]


def main():
    """Prints the table and draws the picture."""
    lines = {
        "powerflow, by budget": {share: measure("powerflow", budget=share) for share in BUDGETS},
        "tiresias, by fixed limit": {share: measure("tiresias", limit=share) for share in LIMITS},
    }
    print_table(
        ("", "share", "mean JCT min", "GPU kWh", "cluster kWh", "peak share"),
        [
            (name, share, *(f"{value:.1f}" for value in point[:3]), f"{point[3]:.4f}")
            for name, points in lines.items()
            for share, point in points.items()
        ],
    )
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    for panel, column, title in zip(axes, (1, 2), ("GPUs'", "Cluster's"), strict=True):
        for name, points in lines.items():
            panel.plot(*np.array(list(points.values()))[:, [column, 0]].T, "o-", label=name)
            for share, point in points.items():
                at = point[column], point[0]
                panel.annotate(f"{share:.0%}", at, (4, 4), textcoords="offset points", fontsize=8)
        panel.set(xlabel=f"{title} energy (kWh)")
        panel.margins(0.1)
    axes[0].set(ylabel="Mean completion time (min)", ylim=(0, None))
    axes[0].legend()
    page.save(figure, "powerflow")


if __name__ == "__main__":
    main()
