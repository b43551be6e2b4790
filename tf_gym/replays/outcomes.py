"""What became of each job in a replay, and the figures that sum it up."""

from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.replays.energy import J_PER_KWH, Energy, piece_gpus
from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.replays.limits import Limits
from tf_gym.replays.meter import Reading
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.timeline import History


class Outcome(NamedTuple):
    """One replay. Arrays are (jobs,).

    Attributes:
        submit_s: When the job arrived.
        start_s: When it first ran.
        end_s: When its work was done.
        run_s: For how long it held GPUs.
        preemptions: How often it lost them. A move is no preemption.
        gpu_s: The GPU time that it held.
        spanning_gpu_s: The part of that in runs that spanned racks.
        energy: The jobs' and the cluster's.
        meter: The cluster's, for each quarter of an hour.
        working_j: What the job's GPUs used beyond their idle draw.
        pauses: How often a site's cap paused it. It kept its GPUs meanwhile.
        served_gpu_s: The work that it did if it is a service, and otherwise 0.
        figures: Further figures for its row, by name.
        work_gpu_s: Under `recorded`, the work that it did.
        limits: In a row with control, the limits that it had.
        busy_share: With physics, the share of its time in which it computed.
        lowest_limit_w: The lowest to which a site's cap took any GPU, if it lowered one.
    """

    submit_s: np.ndarray
    start_s: np.ndarray
    end_s: np.ndarray
    run_s: np.ndarray
    preemptions: np.ndarray
    gpu_s: np.ndarray
    spanning_gpu_s: np.ndarray
    energy: Energy
    meter: Reading
    working_j: np.ndarray
    pauses: np.ndarray
    served_gpu_s: np.ndarray
    figures: dict[str, float]
    work_gpu_s: np.ndarray | None = None
    limits: Limits | None = None
    busy_share: np.ndarray | None = None
    lowest_limit_w: float | None = None

    @property
    def job_energy_j(self) -> float:
        """All the jobs' own energy: their GPUs', and their share of hosts."""
        return float(self.energy.own_j().sum())

    @property
    def wait_s(self) -> np.ndarray:
        """Each job's time without GPUs, before it started and while preempted."""
        return np.maximum(self.end_s - self.submit_s - self.run_s, 0.0)

    @property
    def edp_js(self) -> float:
        """The cluster's energy times makespan."""
        return self.energy.cluster_j * float(self.end_s.max())

    def slowdown(self, baseline: "Outcome") -> np.ndarray:
        """Each job's run time over the baseline's."""
        return np.divide(
            self.run_s, baseline.run_s, out=np.ones_like(self.run_s), where=baseline.run_s > 0
        )

    def kwh_saved(self, baseline: "Outcome", host_factor: float = 1.0) -> float:
        """The fall in the jobs' own energy, if hosts draw this multiple of what is assumed."""
        saved_j = baseline.energy.own_j(host_factor) - self.energy.own_j(host_factor)
        return float(saved_j.sum()) / J_PER_KWH

    def meter_kwh_saved(self, baseline: "Outcome") -> float:
        """The fall in the cluster's energy, if the one that ends first idles to the end."""
        return float(baseline.meter.above_idle_j.sum() - self.meter.above_idle_j.sum()) / J_PER_KWH

    def needed_gpu_s(self, baseline: "Outcome") -> np.ndarray:
        """The GPU time that each job's work takes here. A service holds less, and does less."""
        ratio, is_serving = np.ones_like(self.gpu_s), self.served_gpu_s > 0
        return self.gpu_s * np.divide(
            baseline.served_gpu_s, self.served_gpu_s, ratio, where=is_serving
        )

    def timed_out(self, baseline: "Outcome", jobs: np.ndarray) -> np.ndarray:
        """Which jobs pass their time limit here, and stay inside it in the baseline."""
        limit_s = jobs["time_limit_s"]
        # A job that its limit ended, as the record shows, would lose some work but not its life.
        return (self.run_s > limit_s) & (baseline.run_s < limit_s * (1 - 1e-9))


def outcome_of(
    history: History, scenario: Scenario, energy: Energy, meter: Reading, figures: dict[str, float]
) -> Outcome:
    """Adds up each job's runs, none of which was paused or served."""
    fabric = build_fabric(scenario.cluster)
    job, start_s, stop_s = history.timeline
    first, pieces = history.first_piece, history.pieces
    gpu_s = np.add.reduceat(piece_gpus(history), first[:-1]) * (stop_s - start_s)
    rack = fabric.node_rack[pieces["node"]]
    end_s = np.zeros(len(history.jobs))
    np.maximum.at(end_s, job, stop_s)
    return Outcome(
        submit_s=history.jobs["submit_s"],
        start_s=start_s[np.unique(job, return_index=True)[1]],
        end_s=end_s,
        run_s=np.bincount(job, stop_s - start_s),
        preemptions=np.bincount(job[~history.moved]) - 1,
        gpu_s=np.bincount(job, gpu_s),
        spanning_gpu_s=np.bincount(job, gpu_s * (rack[first[:-1]] != rack[first[1:] - 1])),
        energy=energy,
        meter=meter,
        working_j=working_j(history, scenario, energy),
        pauses=np.zeros(len(end_s), int),
        served_gpu_s=np.zeros(len(end_s)),
        figures=figures,
    )


def working_j(history: History, scenario: Scenario, energy: Energy) -> np.ndarray:
    """What each job's GPUs used beyond their idle draw, (jobs,)."""
    job, start_s, stop_s = history.timeline
    idle_w = piece_gpus(history) * gpu_figure_by_node(scenario, "idle_w")[history.pieces["node"]]
    run_w = np.add.reduceat(idle_w, history.first_piece[:-1])
    return energy.gpu_j + energy.unused_j - np.bincount(job, run_w * (stop_s - start_s))


def summarize(outcome: Outcome, baseline: Outcome, jobs: np.ndarray) -> dict[str, float | None]:
    """A row's figures. Savings, ratios and slowdowns are against `baseline`."""
    # Services keep their hours, so they would only dilute the others' slowdown.
    ending = ~jobs["service"] | jobs["service"].all()
    jct_s, slowdown = outcome.end_s - outcome.submit_s, outcome.slowdown(baseline)[ending]
    figures = {
        "mean_jct_s": jct_s.mean(),
        "p95_jct_s": np.quantile(jct_s, 0.95),
        "mean_wait_s": outcome.wait_s.mean(),
        "p95_wait_s": np.quantile(outcome.wait_s, 0.95),
        "makespan_s": outcome.end_s.max(),
        "energy_j": outcome.energy.cluster_j,
        "edp_js": outcome.edp_js,
        "edp_ratio": outcome.edp_js / baseline.edp_js,
        "kwh_saved": outcome.kwh_saved(baseline),
        "slowdown_p50": np.quantile(slowdown, 0.5),
        "slowdown_p95": np.quantile(slowdown, 0.95),
        "slowdown_p99": np.quantile(slowdown, 0.99),
        "cross_rack_gpu_share": outcome.spanning_gpu_s.sum() / outcome.gpu_s.sum(),
        **outcome.figures,
        "job_energy_j": outcome.job_energy_j,
        "saved_share": outcome.kwh_saved(baseline) * J_PER_KWH / max(baseline.job_energy_j, 1e-9),
        "peak_kw": outcome.energy.peak_w / 1000,
        "slowdown_mean": outcome.gpu_s[ending].sum() / baseline.gpu_s[ending].sum(),
        "meter_kwh_saved": outcome.meter_kwh_saved(baseline),
        "gpu_hours_added": (outcome.gpu_s - baseline.gpu_s).sum() / 3600,
    }
    served_gpu_s = baseline.served_gpu_s.sum()
    return {
        "jobs": len(jct_s),
        "preemptions": int(outcome.preemptions.sum()),
        **{name: float(value) for name, value in figures.items()},
        "pauses": int(outcome.pauses.sum()),
        "lowest_limit_w": outcome.lowest_limit_w,
        "timed_out": int(outcome.timed_out(baseline, jobs).sum()),
        "service_throughput": float(outcome.served_gpu_s.sum() / served_gpu_s)
        if served_gpu_s
        else None,
    }
