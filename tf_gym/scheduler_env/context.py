"""Building what a scheduler knows beside its queue: its site, and each job's profile."""

import math

import numpy as np

from tf_gym.compiled.jit import kernel
from tf_gym.replays.pauses import least_draw
from tf_gym.scheduler_env.features import Context
from tf_gym.scheduling.interface import Setup
from tf_gym.sim.build import empty_world
from tf_gym.sim.hosts import hosts_of
from tf_gym.sim.launching import set_ideal_time
from tf_gym.sim.power import throttle
from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.tasks.v0.actions import POWER_LEVELS, target_w
from tf_gym.workload.runs import JobRun, runs_of


def new_context(setup: Setup) -> np.ndarray:
    """The buffer of a `Context`."""
    scenario, caps = setup.scenario, setup.caps
    world = empty_world(scenario).copy()
    w = World(world)
    node = int(np.argmax(w.node["gpu_type"] == w.head["ideal_gpu_type"]))
    main, host_w = w.node[node], float(hosts_of(scenario).base_w[node])
    levels = POWER_LEVELS if w.head["power_lever"] else POWER_LEVELS[:1] * len(POWER_LEVELS)
    limits_w = np.array([target_w(main["floor_w"], main["default_w"], level) for level in levels])
    buffer = Context.allocate(
        profile=len(setup.jobs),
        cap_times_s=np.append(caps.times_s if caps else [], math.inf),
        caps_w=np.append(caps.caps_w if caps else [], math.inf),
        limit_share=limits_w / main["default_w"],
        rack_marks=len(w.link),
    )
    site = Context(buffer).site
    site["clock_s"], site["notice_s"] = setup.clock_s, caps.notice_s if caps else 0.0
    site["idle_w"], site["largest_w"] = least_draw(scenario).idle_w, w.head["largest_w"]
    uplinks = w.link["bytes_per_s"][len(w.node) :][: w.head["racks"]]
    _profile(world, runs_of(setup.jobs), buffer, node, host_w, float(uplinks.mean()))
    return buffer


@kernel
def _profile(
    world: np.ndarray,
    runs: Table[JobRun],
    context: np.ndarray,
    node: int,
    host_w: float,
    uplink_bytes_per_s: float,
) -> None:
    w, c = World(world), Context(context)
    main, default_w = w.node[node], w.node[node].default_w
    for index in range(len(runs)):
        run, job, ours = runs[index], w.job[0], c.profile[index]
        job.model, job.gpus, job.stages, job.ideal_fill_s = run.model, run.gpus, 0, 0.0
        set_ideal_time(w, job)
        bytes_per_s = job.gradient_bytes / job.ideal_s * (run.gpus > 1)
        ours.wait_share = 1.0 - job.ideal_compute_s / job.ideal_s
        ours.nic_time = bytes_per_s / w.head.ideal_nic_bytes_per_s
        ours.uplink_time = bytes_per_s / uplink_bytes_per_s
        model = w.profile[run.model * w.head.gpu_types + w.head.ideal_gpu_type]
        demand_w = model.demand_w if math.isnan(run.demand_w) else run.demand_w
        slowdown, draw_w = throttle(model.curve, demand_w, default_w)
        slower, less_w = throttle(model.curve, demand_w, c.limit_share[2] * default_w)
        waiting_w = min(main.wait_w, draw_w)
        busy_w = draw_w + ours.wait_share * (waiting_w - draw_w) - main.idle_w
        busy_share = run.active_share * (1.0 - run.idle_gpus / run.gpus)
        ours.ideal_w = host_w + w.head.wall_factor * (main.idle_w + busy_share * busy_w)
        ours.power_demand = draw_w / default_w
        ours.limit_slowdown, ours.limit_saving = slower / slowdown - 1.0, 1.0 - less_w / draw_w
