"""Simulated seconds a second, against SimGrid on the same jobs.

The jobs are the multi-node ones that run when an episode of `default` begins, on their launch
rings. Only time spent simulating is counted.
"""

import time
from dataclasses import asdict

from benchmarks.simgrid import ours, reference
from benchmarks.simgrid.cases import Case, Job, Tree
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.pools import episode_pool
from tf_gym.sim.simulator import Simulator
from tf_gym.workload.runs import Window

EPISODES = 8
# Playing every ring step is slow, so SimGrid does it for only this long.
STEPWISE_SPAN_S = 2.0


def episode_case(episode: int) -> Case:
    """The multi-node jobs at the start of an episode of `default`, for an episode's length."""
    scenario = load_scenario("default")
    runs, pieces, _ = episode_pool(scenario, "tiresias", "train").window(episode)
    simulator = Simulator(scenario)
    simulator.start(Window(runs[(runs["start_s"] <= 0) & (runs["pieces"] > 1)], pieces))
    nodes = simulator.world.slot["node"].tolist()
    jobs = tuple(
        Job(
            (tuple(nodes[job["first_slot"] :][: job["nodes"]]),),
            float(job["gradient_bytes"]),
            int(job["buckets"]),
            float(job["pace_s"]),
        )
        for job in simulator.jobs
    )
    cluster = scenario.cluster
    gbps = cluster.nic_gbps, cluster.rack_uplink_gbps, cluster.pod_uplink_gbps
    fabric = Tree.even(cluster.pods, cluster.racks_per_pod, cluster.nodes_per_rack, gbps)
    return Case(fabric, jobs, scenario.control.episode_steps * scenario.control.step_s)


def _our_cpu_s(case: Case) -> float:
    simulator = ours.started(case)
    began_s = time.process_time()
    simulator.advance(case.span_s)
    return time.process_time() - began_s


def rates(episodes: int = EPISODES) -> tuple[float, float]:
    """Simulated seconds for each CPU second: ours, and SimGrid's with whole gradients as flows."""
    span_s = our_s = simgrid_s = 0.0
    for case in filter(lambda case: case.jobs, map(episode_case, range(episodes))):
        span_s += case.span_s
        our_s += _our_cpu_s(case)
        simgrid_s += reference.play(asdict(case) | {"lumped": True})["cpu_s"]
    return span_s / our_s, span_s / simgrid_s


def stepwise_rate(episodes: int = EPISODES) -> float:
    """SimGrid's simulated seconds for each CPU second, when it plays every bucket's ring steps."""
    cases = [asdict(episode_case(episode)) for episode in range(episodes)]
    cpu_s = sum(reference.play(case | {"span_s": STEPWISE_SPAN_S})["cpu_s"] for case in cases)
    return episodes * STEPWISE_SPAN_S / cpu_s
