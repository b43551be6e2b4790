"""What a job would take and draw at each size and power limit: what PowerFlow plans by."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tf_gym.companions.powerflow import Option, Options, PowerFlow
from tf_gym.scheduling.interface import Setup
from tf_gym.sim.build import empty_world
from tf_gym.sim.llm_timing import packed_step_s
from tf_gym.sim.power import Profile, throttle
from tf_gym.sim.records import Head, Node
from tf_gym.sim.state import World
from tf_gym.sim.timing import bucket_count, flat_allreduce_s, iteration_s
from tf_gym.support.records import with_attributes

LIMITS = 5
# Assumed: a job converges as well on fewer GPUs, and on up to this many times as many.
MOST_GROWTH = 2


def planned_powerflow(setup: Setup) -> PowerFlow:
    """The `powerflow` scheduler, planning by the scenario's closed forms."""
    w = World(empty_world(setup.scenario))
    cached = functools.lru_cache(maxsize=4096)(functools.partial(job_options, w))
    jobs = setup.jobs
    # A job that leaves its GPUs idle is not plain training, and would not run faster on more.
    # A resize is a restart, which a service must not have.
    rigid = (jobs["idle_gpus"] > 0) | (jobs["active_share"] < 1) | jobs["service"]
    columns = (
        jobs["model"],
        jobs["gpus"],
        np.nan_to_num(jobs["demand_w"]),
        rigid,
        jobs["is_mean"] != 0,
    )
    asked = list(zip(*(column.tolist() for column in columns), strict=True))
    return PowerFlow(setup, lambda job: cached(*asked[job]))


def job_options(
    w: World, model: int, gpus: int, demand_w: float, rigid: bool, is_mean: bool = False
) -> Options:
    """Times are for a job alone on the main type of GPU. Power is for the type that draws most.

    Args:
        w: An empty cluster.
        model: A position in the catalogue.
        gpus: The size that the job asks for.
        demand_w: Its own power while computing, or 0 for its model's.
        rigid: Whether it must keep its size.
        is_mean: Whether `demand_w` is a measured mean.
    """
    head = w.head
    kinds, main = int(head["gpu_types"]), int(head["ideal_gpu_type"])
    nodes = w.node[np.unique(w.node["gpu_type"], return_index=True)[1]]
    profiles = w.profile[model * kinds : (model + 1) * kinds]
    largest = min(MOST_GROWTH * gpus, int(w.node["gpus"].sum()))
    # An LLM's degrees fix its size.
    rigid = rigid or bool(profiles[main]["llm"]["stages"])
    sizes = {gpus} if rigid else {gpus, *(2**power for power in range(largest.bit_length()))}
    compute_s, ideal_s = _timing(w, profiles[main], gpus)
    options: Options = [[] for _ in sizes]
    for limit in np.linspace((nodes["floor_w"] / nodes["default_w"]).max(), 1, LIMITS).tolist():
        slowdown, draw_w = np.transpose(
            [_under(limit, *pair, demand_w) for pair in zip(nodes, profiles, strict=True)]
        )
        # Behind a mean over compute and waits, compute may draw anything up to the limit.
        hidden = (gpus > 1) & (is_mean | (profiles["includes_waits"] != 0) & (not demand_w))
        computing_w = np.where(hidden, limit * nodes["default_w"], draw_w)
        # A resting job draws idle power, and under the paper's assumption a burst draws extra.
        peak_w = np.maximum(computing_w, nodes["idle_w"]) * max(1.0, head["burst_power_ratio"])
        extra_w = float((peak_w - nodes["idle_w"]).max())
        busy_s, wait_w = compute_s * slowdown[main], min(nodes["wait_w"][main], draw_w[main])
        for row, size in zip(options, sorted(sizes), strict=True):
            time_s = ideal_s(size, busy_s)
            energy_j = busy_s * draw_w[main] + (time_s - busy_s) * wait_w
            work_scale = ideal_s(size, compute_s) / ideal_s(gpus, compute_s)
            row.append(Option(size, limit, work_scale, time_s / size, energy_j, size * extra_w))
    return options


def _under(limit: float, node: Node, profile: Profile, demand_w: float) -> tuple[float, float]:
    """The slowdown over that at the default limit, and the power while computing."""
    curve, demand_w = with_attributes(profile["curve"]), demand_w or profile["demand_w"]
    slowdown, draw_w = throttle(curve, demand_w, limit * node["default_w"])
    return slowdown / throttle(curve, demand_w, node["default_w"])[0], draw_w


def _timing(w: World, profile: Profile, gpus: int) -> tuple[float, Callable[[int, float], float]]:
    """A job's compute time, and its iteration's as a function of its size and its compute time."""
    head, llm = with_attributes(w.head), with_attributes(profile["llm"])
    if not llm.stages:
        return profile["compute_s"], functools.partial(
            _iteration_s, head, profile["gradient_bytes"]
        )
    links = head.ideal_nic_bytes_per_s, head.ideal_nvlink_bytes_per_s, head.ring_over
    stages_s = w.stage_s[profile["first_stage"] :]
    compute_s, burst_s, buckets = packed_step_s(llm, stages_s, gpus, head.ideal_node_gpus, *links)
    return compute_s, lambda _, busy_s: iteration_s(busy_s, burst_s, 0.0, buckets)


def _iteration_s(head: Head, gradient_bytes: float, gpus: int, compute_s: float) -> float:
    buckets, node_gpus = bucket_count(gradient_bytes, head["bucket_bytes"]), head["ideal_node_gpus"]
    names = ("ideal_nic_bytes_per_s", "ideal_nvlink_bytes_per_s", "hop_s", "nvlink_hop_s")
    links = (head[name] for name in (*names, "sharp_bytes_per_s", "ring_over"))
    shape = (math.ceil(gpus / node_gpus), gpus, min(gpus, node_gpus))
    times_s = flat_allreduce_s(gradient_bytes / buckets, buckets, *shape, *links)
    return float(iteration_s(compute_s, *times_s, buckets))
