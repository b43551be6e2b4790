"""A job on the simulator as a search problem: running a candidate simulates four minutes of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tf_gym.companions.pareto.problem import (
    WINDOWS,
    Floats,
    Problem,
    Sweep,
    Trial,
    check_candidates,
)
from tf_gym.importers.trace import read_trace
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.simulator import Simulator, hand_placed
from tf_gym.support.errors import InputError, unknown
from tf_gym.workload.fitting import drop_oversized, trace_jobs

DEFAULT_MODEL = "gpt2"
DEFAULT_BATCHES = 1_000_000
WINDOW_S = 30.0
NODE_COUNTS = 32
POWER_LIMITS = 9
RUNS_PER_OTHER_JOB = 48


@dataclass(frozen=True)
class Training:
    """A fixed amount of training. Each GPU keeps its batch size, so more GPUs need fewer steps.

    Attributes:
        name: What to call it.
        model: A name in the model catalogue.
        batches: Its work: iterations times GPUs.
        demand_w: A GPU's power while computing, or NaN for the model's own.
    """

    name: str
    model: str
    batches: float = DEFAULT_BATCHES
    demand_w: float = math.nan


def find_job(scenario: Scenario, name: str | None) -> Training:
    """A model of the catalogue or, if the scenario has a trace, the job with that id.

    Without a name, a trace gives its job with the most GPU time among those that fit.
    """
    models = models_of(scenario)
    if scenario.workload.trace is None or name in models:
        name = DEFAULT_MODEL if name is None else name
        if name not in models:
            raise unknown("model", name, models)
        return Training(name, name)
    trace = read_trace(scenario.workload.trace)
    jobs = trace_jobs(trace, scenario)
    if name is not None:
        jobs = jobs[trace.job_id[jobs["job_id"]] == name]
        if len(jobs) == 0:
            raise InputError(f"The trace has no job {name!r}. Give a job's id or a model's name.")
    jobs, _ = drop_oversized(jobs, scenario.cluster.gpus)
    job = jobs[np.argmax(jobs["gpus"] * jobs["duration_s"])]
    model, gpus = list(models)[job["model"]], int(job["gpus"])
    batches = gpus * float(job["duration_s"]) / _ideal_iteration_s(scenario, model, gpus)
    label = f"{trace.job_id[job['job_id']]} ({model})"
    return Training(label, model, batches, float(job["demand_w"]))


def simulated_problem(
    scenario: Scenario,
    job: Training,
    seed: int = 0,
    nodes: Sequence[float] = (),
    limits_w: Sequence[float] = (),
) -> Problem:
    """The problem of `job` alone on the cluster's first nodes. The other jobs are other models.

    Args:
        scenario: The cluster.
        job: What to run.
        seed: Keys the disturbances, which every candidate meets alike.
        nodes: Node counts to choose from, by default up to the whole cluster.
        limits_w: GPU power limits to choose from, by default the range that an action reaches.
    """
    settings = _candidates(scenario, nodes, limits_w)

    def other_jobs() -> list[Sweep]:
        rng = np.random.default_rng(seed)
        sweeps = []
        for model in (*MODELS, *scenario.models):
            if model in (job.model, "serving"):
                continue
            sample = rng.permutation(settings)[:RUNS_PER_OTHER_JOB]
            other = Training(model, model)
            runs = [run_job(scenario, other, *setting, seed=seed) for setting in sample]
            sweeps.append(Sweep(sample, runs))
        return sweeps

    return Problem(
        job=job.name,
        knobs=("nodes", "power_limit_w"),
        settings=settings,
        measure=lambda index: run_job(scenario, job, *settings[index], seed=seed),
        other_jobs=other_jobs,
    )


def run_job(
    scenario: Scenario, job: Training, nodes: float, limit_w: float, *, seed: int = 0
) -> Trial:
    """Samples `job` on whole nodes and extends its pace to all of its work.

    Its power is that of its GPUs, plus its share by GPU count of the hosts and switches. Its
    telemetry is a GPU's log power, that power over the limit, the share of time spent waiting
    on communication, and the log of the iteration time.
    """
    simulator = Simulator(scenario, seed)
    node = simulator.world.node[: int(nodes)]
    node["limit_w"] = node["next_limit_w"] = np.clip(limit_w, node["floor_w"], node["default_w"])
    window = hand_placed(
        (job.model, dict(enumerate(node["gpus"].tolist()))), models=models_of(scenario)
    )
    window.runs["demand_w"] = job.demand_w
    simulator.start(window)
    record, gpus = simulator.jobs[0], int(node["gpus"].sum())
    totals = np.zeros((WINDOWS + 1, 3))
    for index in range(1, WINDOWS + 1):
        simulator.advance(index * WINDOW_S)
        totals[index] = record["energy_j"], record["waited_s"], record["work_gpu_s"]
    power_w, waiting, work_rate = np.diff(totals, axis=0).T / WINDOW_S
    # A window can pass with next to no progress on a fabric that is far too slow for the job.
    batches_per_s = np.maximum(work_rate / record["ideal_s"], 1e-12)
    gpu_w = power_w / gpus
    telemetry = [np.log(gpu_w), gpu_w / limit_w, waiting, np.log(gpus / batches_per_s)]
    shared_w = simulator.world.head["fixed_w"] * gpus / scenario.cluster.gpus
    return Trial(
        runtime_s=float(job.batches / batches_per_s.mean()),
        power_w=float(power_w.mean() * simulator.world.head["wall_factor"] + shared_w),
        telemetry=np.column_stack(telemetry),
    )


def _ideal_iteration_s(scenario: Scenario, model: str, gpus: int) -> float:
    simulator = Simulator(scenario)
    held = np.diff(np.minimum(np.cumsum(simulator.world.node["gpus"]), gpus), prepend=0)
    simulator.start(
        hand_placed((model, dict(enumerate(held[held > 0].tolist()))), models=models_of(scenario))
    )
    return float(simulator.jobs[0]["ideal_s"])


def _candidates(scenario: Scenario, nodes: Sequence[float], limits_w: Sequence[float]) -> Floats:
    node = Simulator(scenario).world.node
    most, low_w, high_w = len(node), node["floor_w"].min(), node["default_w"].max()
    if not all(1 <= count <= most and count == int(count) for count in nodes):
        raise InputError(f"The cluster has {most} nodes. Give whole counts from 1 to {most}.")
    if not all(low_w <= limit_w <= high_w for limit_w in limits_w):
        raise InputError(f"A power limit is out of range. Give {low_w:g} to {high_w:g} W.")
    every = np.arange(1.0, most + 1) if most <= NODE_COUNTS else np.geomspace(1, most, NODE_COUNTS)
    counts = np.unique(nodes or every.round())
    limits = np.unique(limits_w or np.linspace(low_w, high_w, POWER_LIMITS))
    check_candidates(len(counts) * len(limits))
    return np.array(list(product(counts, limits)), float)
