"""Thunderfield's answers to the same cases, from the compiled simulator that environments run."""

import numpy as np

from benchmarks.simgrid.cases import Case, Job, Tree
from tf_gym.cluster.fabric import BYTES_PER_GBIT
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim.groupings import NONE
from tf_gym.sim.simulator import Simulator, hand_placed

# Everything that the player leaves out is switched off.
_CALM = {
    "traffic": {"share": 0.0},
    "stragglers": {"share": 0.0},
    "gpu_spread": 0.0,
    "compute_jitter": 0.0,
}


def flow_rates(fabric: Tree, pairs: list[tuple[int, int]]) -> list[float]:
    """Each pair's rate in bytes a second. A ring of two sends one whole gradient each way."""
    gradient_bytes = 1e13
    simulator = _simulator(fabric, len(pairs))
    for job_id, pair in enumerate(pairs):
        _start(simulator, job_id, Job((tuple(sorted(pair)),), gradient_bytes, 1, compute_s=1e-3))
    simulator.advance(1.0)
    return list(simulator.jobs["rate"] * gradient_bytes)


def started(case: Case, engine: str = "exact") -> Simulator:
    """A simulator at the moment when the last of the jobs starts. A job's id is its index."""
    simulator = _simulator(case.fabric, len(case.jobs), engine)
    for job_id, job in sorted(enumerate(case.jobs), key=lambda pair: pair[1].start_s):
        simulator.advance(job.start_s)
        _start(simulator, job_id, job)
    return simulator


def iteration_times(case: Case, engine: str = "exact") -> list[float]:
    """Each job's mean iteration time in seconds, over the whole iterations after the warm-up."""
    simulator = started(case, engine)
    simulator.advance(case.warm_s)
    before = simulator.jobs.copy()
    simulator.advance(case.span_s)
    after = simulator.jobs
    means_s = mean_iterations_s(before, after, engine)
    return list(means_s[np.argsort(after["job_id"])])


def mean_iterations_s(before: np.ndarray, after: np.ndarray, engine: str) -> np.ndarray:
    """Each job's mean iteration time between two copies of the jobs' records."""
    clock, count = ("began_s", "iterations") if engine == "exact" else ("flowed_s", "progress")
    return (after[clock] - before[clock]) / (after[count] - before[count])


def _simulator(fabric: Tree, jobs: int, engine: str = "exact") -> Simulator:
    cluster = {
        "racks": [
            {"nodes": fabric.node_rack.count(rack), "pod": pod}
            for rack, pod in enumerate(fabric.rack_pod)
        ],
        "gpus_per_node": 1,
        "hop_latency_s": 0.0,
    }
    scenario = load_scenario(
        {"cluster": cluster, "disturbances": _CALM, "control": {"engine": engine}}
    )
    simulator = Simulator(scenario, jobs_per_gpu=jobs)
    links = simulator.world.link
    gbps = np.array(fabric.node_gbps + fabric.rack_gbps + fabric.pod_gbps)
    links["bytes_per_s"] = links["capacity"] = gbps * BYTES_PER_GBIT
    return simulator


def _start(simulator: Simulator, job_id: int, job: Job) -> None:
    """Starts `job` in a catalogue model's place. It takes its groups at its second iteration."""
    world, window = simulator.world, hand_placed(("resnet50", dict.fromkeys(job.nodes, 1)))
    window.runs["job_id"] = job_id
    world.profile["gradient_bytes"], world.profile["compute_s"] = job.gradient_bytes, job.compute_s
    world.head["bucket_bytes"] = job.gradient_bytes / (job.buckets - 0.5)
    simulator.start(window)
    record = simulator.jobs[-1]
    slots = world.slot[record["first_slot"] :]
    for group in job.groups:
        members = [job.nodes.index(node) for node in group]
        slots["group"][members] = members[0]
    # An action cannot give two jobs on one node different groups. This has the job routed anew.
    record["grouping"] = NONE
    record["asked"] = True
